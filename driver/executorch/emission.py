"""Writing a `.pte` in which ExecuTorch's CPU kernels run between our delegates."""

import json
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import executorch.kernels.quantized  # noqa: F401  (defines the out variants of quantize ops)
import torch
from executorch import exir
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.delegate import executorch_call_delegate, get_lowered_module_name
from executorch.exir.lowered_backend_module import LoweredBackendModule
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.exir.tensor import TensorSpec, contiguous_stride_from_shape
from torch.export import ExportedProgram
from torch.fx import GraphModule

from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.dialects.function import function_named
from fxdsl.dialects.nn.shapes import inverse
from fxdsl.dialects.types import TensorType
from fxdsl.driver.executorch import internals
from fxdsl.driver.executorch.host import Host, Tensors
from fxdsl.driver.executorch.partitions import Part
from fxdsl.driver.executorch.split_methods import SplitMethod
from fxdsl.frontend.tensors import TORCH_DTYPES
from fxdsl.frontend.torch_internals import pytree, tracing_lock, unwrapped_op
from fxdsl.targets.pte.editing import with_dim_orders
from fxdsl.targets.pte.reader import Program


def _empty_results(operands: list[torch.Tensor], part: int, results: str) -> list[torch.Tensor]:
    ports = json.loads(results)
    return [torch.empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in ports]


_call = torch.library.custom_op("fxdsl::call", _empty_results, mutates_args=())
"""Holds the place of a delegate while ExecuTorch lowers the CPU's ops."""
_call.register_fake(_empty_results)


def _carried(tensor: torch.Tensor, type_: TensorType) -> torch.Tensor:
    """`io_types.to_target`, in ops that every ExecuTorch runtime has."""
    if (quant := type_.quant) is not None and tensor.is_floating_point():
        whole = (tensor.float() * (1 / quant.scale.item())).round() + quant.zero_point.item()
        tensor = whole.clamp(quant.lowest, quant.highest)
    return tensor.to(TORCH_DTYPES[type_.storage]).reshape(type_.shape)


def _restored(tensor: torch.Tensor, type_: TensorType, like: torch.Tensor) -> torch.Tensor:
    if (quant := type_.quant) is not None and like.is_floating_point():
        tensor = (tensor.float() - quant.zero_point.item()) * quant.scale.item()
    return tensor.to(like.dtype).reshape(like.shape)


def _trace_call(parts: Sequence[Part], part: Part, operands: Tensors) -> Tensors:
    lowered = function_named(part.compiled.module)
    carried = [_carried(tensor, value.type) for tensor, value in zip(operands, lowered.inputs)]
    ports = [(value.shape, value.type.storage.name) for value in lowered.outputs]
    results = zip(_call(carried, parts.index(part), json.dumps(ports)), lowered.outputs)
    return [_restored(t, v.type, n.meta["val"]) for (t, v), n in zip(results, part.outputs)]


class _Signature(torch.nn.Module):
    """What ExecuTorch traces to learn a delegate's result types."""

    def __init__(self, results: str) -> None:
        super().__init__()
        self.results = results

    def forward(self, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(_call(list(operands), 0, self.results))


def _delegate_calls(program: ExportedProgram, parts: Sequence[Part]) -> None:
    graph = program.graph
    for node in list(graph.nodes):
        if unwrapped_op(node.target) is not torch.ops.fxdsl.call.default:
            continue
        operands, index, results = node.args
        delegate = parts[index].compiled.binary.delegate
        examples = (torch.empty(x.meta["val"].shape, dtype=x.meta["val"].dtype) for x in operands)
        signature = torch.export.export(_Signature(results), tuple(examples))
        specs = [CompileSpec(key, value) for key, value in delegate.specs.items()]
        lowered = LoweredBackendModule(signature, delegate.backend, bytes(delegate.blob), specs)
        with graph.inserting_before(node):
            holder = graph.get_attr(get_lowered_module_name(program.graph_module, lowered))
        node.target, node.args = executorch_call_delegate, (holder, *operands)
    program.graph_module.recompile()


class _RowMajorPlanning(MemoryPlanningPass):
    """Lays every tensor out as delegates and the CPU's kernels assume, whatever PyTorch chose."""

    def run(self, graph_module: GraphModule, graph_signature: Any = None) -> Any:
        for body in (m for m in graph_module.modules() if isinstance(m, GraphModule)):
            for node in body.graph.nodes:
                for spec in pytree.tree_leaves(node.meta.get("spec")):
                    if isinstance(spec, TensorSpec):
                        spec.dim_order = tuple(range(len(spec.shape)))  # pyright: ignore
                        spec.stride = contiguous_stride_from_shape(torch.Size(spec.shape))
                if order := node.kwargs.get("dim_order"):
                    node.update_kwarg("dim_order", sorted(order))
        return super().run(graph_module, graph_signature)


class _StoredHost(Host):
    """Takes and gives channels-last tensors with the axes that they have in memory."""

    def __init__(self, method: SplitMethod) -> None:
        plan, self.orders = method.plan, method.dim_orders
        super().__init__(plan.program, method.state, plan.steps, partial(_trace_call, plan.parts))
        self.stored_types = [
            type_.with_shape(type_.shape[axis] for axis in order) if order else type_
            for type_, order in zip(method.input_types, self.orders.inputs)
        ]

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        pairs = zip(inputs, self.orders.inputs)
        outputs = super().forward(
            *(x.permute(inverse(order)) if order else x for x, order in pairs)
        )
        return [x.permute(order) if order else x for x, order in zip(outputs, self.orders.outputs)]


def write_program(methods: Mapping[str, SplitMethod]) -> bytes:
    hosts = {name: _StoredHost(method) for name, method in methods.items()}
    buffers = [buffer.name for method in methods.values() for buffer in method.state.values()]
    config = exir.ExecutorchBackendConfig(
        passes=[InitializedMutableBufferPass(buffers)],
        memory_planning_pass=_RowMajorPlanning(
            share_mutable_buffers=len(methods) > 1 and bool(buffers)
        ),
        emit_mutable_buffer_names=True,
    )
    try:
        with tracing_lock, warnings.catch_warnings(action="ignore"):
            programs = {name: host.export(host.stored_types) for name, host in hosts.items()}
            edge = exir.to_edge(programs, compile_config=internals.unchecked_edge_config())
            for name, method in methods.items():
                _delegate_calls(edge.exported_program(name), method.plan.parts)
            pte = edge.to_executorch(config).buffer
    except Exception as error:  # ExecuTorch has no error type of its own
        reason = first_line(error.__cause__ or error)
        raise CompileError(f"ExecuTorch cannot run the ops left to the CPU: {reason}") from error
    _require_kernels(Program(pte))
    return with_dim_orders(pte, {name: method.dim_orders for name, method in methods.items()})


def _require_kernels(program: Program) -> None:
    """An ATen op that the stock runtime lacks would fail only when the file is loaded."""
    used = {name for method in program.methods.values() for name in method.operators}
    missing = {name for name in used if name.startswith("aten::")}
    if missing := missing.difference(internals.kernel_names()):
        names = ", ".join(sorted(missing))
        raise CompileError(f"neither the target nor ExecuTorch's CPU kernels have {names}")
