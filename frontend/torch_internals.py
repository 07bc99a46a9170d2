"""The one home of what the importer needs from PyTorch's private names.

`tests/frontend/test_torch_internals.py` fails when one of them stops holding. The serializer's
names are in `serde.py`, since they are slow to import.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from traceback import FrameSummary, StackSummary
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.export import ExportedProgram, ExportGraphSignature
from torch.fx import GraphModule
from torch.fx.proxy import TracerBase
from torch.utils import _pytree as pytree

__all__ = ["HigherOrderOperator", "OpOverload", "OpOverloadPacket", "pytree"]

tracing_lock = threading.RLock()
"""Held to trace, and to call an `nn.Module`: a trace patches `Module.__call__` for all threads."""


def schema_of(op: OpOverload) -> Any:
    return op._schema


def qualified_name(op: OpOverload | OpOverloadPacket) -> str:
    """`aten::add.Tensor` for an overload, and `aten::add` for all of them."""
    if isinstance(op, OpOverloadPacket):
        return op._qualified_op_name
    return f"{op._schema.name}.{op._overloadname}"


def unwrapped_op(target: Any) -> Any:
    """What an FX node calls. ExecuTorch's edge ops each wrap one of PyTorch's."""
    wrapped = getattr(target, "_op", None)
    return wrapped if isinstance(wrapped, OpOverload) else target


def is_vmap_marker(target: Any) -> bool:
    """Export keeps a `vmap` as calls that add and remove a hidden batch axis."""
    return getattr(target, "__module__", "") == "torch._functorch.predispatch"


def symbol_names(size: torch.SymInt) -> dict[str, Any]:
    """The symbols in a dynamic size, by the names of their `torch.export.Dim`s."""
    known = size.node.shape_env
    return {
        known.source_name_to_debug_name.get(source.name, ""): symbol
        for symbol in size.node.expr.free_symbols
        for source in known.var_to_sources.get(symbol, ())
    }


def registered_decomposition(op: OpOverload) -> Callable[..., Any] | None:
    from torch._decomp import decomposition_table

    return decomposition_table.get(op)


def fake_tensor_mode() -> Any:
    from torch._subclasses import FakeTensorMode

    return FakeTensorMode(allow_non_fake_inputs=True)


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether a tensor only stands for data, as a fake or a torchao tensor does."""
    return torch._C._dispatch_keys(tensor).has(torch.DispatchKey.Python)


def guards_of(program: ExportedProgram) -> Sequence[str]:
    """What export assumed of the dynamic sizes, as Python expressions."""
    return program._guards_code


def with_graph(
    program: ExportedProgram, module: GraphModule, signature: ExportGraphSignature
) -> ExportedProgram:
    """A program with the weights of `program` and another graph."""
    return program._update(module, signature)


def was_loaded(program: ExportedProgram) -> bool:
    """Whether it was read from a file. Only the deserializer leaves this key."""
    return "treespec_namedtuple_fields" in program.graph_module.meta


@contextmanager
def recording_frames(choose: Callable[[], list[FrameSummary]]) -> Iterator[None]:
    """Lets `choose` pick each node's stack trace. Export keeps only frames named `forward`."""
    with tracing_lock:
        usual = TracerBase._filter_traceback_frames

        def chosen(self: TracerBase, user_stack_summary: StackSummary) -> StackSummary:
            frames = choose()
            return StackSummary.from_list(frames) if frames else usual(self, user_stack_summary)

        TracerBase._filter_traceback_frames = chosen
        try:
            yield
        finally:
            TracerBase._filter_traceback_frames = usual
