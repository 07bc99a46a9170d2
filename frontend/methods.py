"""A program as one method: what it writes, and which buffers it shares with the others."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec

from fxdsl.dialects.constants import Constant, address
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import Array
from fxdsl.frontend.mutation import Writes, functionalized
from fxdsl.frontend.observers import is_observer_buffer
from fxdsl.frontend.steps import FlatGraph
from fxdsl.frontend.subclasses import has_inner_tensors
from fxdsl.frontend.tensors import to_numpy
from fxdsl.frontend.torch_internals import was_loaded


class Method:
    """One program, with every write to an input or buffer made plain."""

    def __init__(self, program: ExportedProgram) -> None:
        self.was_loaded = was_loaded(program)
        self._read(program)
        if not self.writes.are_plain:
            self._read(functionalized(program))
        signature = self.program.graph_signature
        self.inputs = dict(zip(self.graph.placeholders, signature.input_specs))
        by_name = {spec.target or spec.arg.name: node for node, spec in self.inputs.items()}
        self.returned = {
            by_name[spec.target]: index
            for index, spec in enumerate(signature.output_specs)
            if spec.kind.name.endswith("_MUTATION")
            and spec.target
            and not is_observer_buffer(self.graph.outputs[index])
        }
        """The placeholders whose new values are among the graph's outputs, and where."""
        self.written = {*self.returned, *self.writes.written} & self.inputs.keys()
        if self.written:
            self._refuse_overlapping_state()

    def _read(self, program: ExportedProgram) -> None:
        self.program, self.graph = program, FlatGraph(program.graph_module)
        self.writes = Writes(self.graph)

    def _refuse_overlapping_state(self) -> None:
        """The graph does not show that a write to one buffer changes another."""
        by_storage = defaultdict(list)
        for node, spec in self.inputs.items():
            is_plain = torch.is_tensor(data := self.data(spec)) and not has_inner_tensors(data)
            if is_plain and (node.users or node in self.written):
                with about(spec.target or node.name):
                    array = to_numpy(data)
                by_storage[data.untyped_storage().data_ptr()].append((node, array))
        for views in by_storage.values():
            for (one, first), (other, second) in permutations(views, 2):
                if one in self.written and np.shares_memory(first, second):
                    names = " and ".join(f"'{self.inputs[node].target}'" for node in (one, other))
                    raise CompileError(f"{names} overlap and one is written: make them one buffer")

    def data(self, spec: InputSpec) -> Any:
        """The weight, buffer or constant behind a placeholder."""
        name, weights = spec.target or "", self.program.state_dict
        return weights[name] if name in weights else self.program.constants.get(name)


@contextmanager
def about(name: str) -> Iterator[None]:
    """Names a tensor in the errors that its conversion raises."""
    try:
        yield
    except CompileError as error:
        raise CompileError(f"'{name}': {error.message}") from None


class States:
    """The buffers that some method writes. Methods share a buffer if it is one tensor.

    A file does not keep that identity. So a loaded program shares a buffer by its name, unless its
    weights show that it is another model.
    """

    def __init__(self, methods: Mapping[str, Method]) -> None:
        self._weights_agree = cache(_weights_agree)
        self._by_address: dict[Hashable, Constant] = {}
        self._by_name: dict[str, list[tuple[Method, Constant]]] = defaultdict(list)
        for method_name, method in methods.items():
            for node, spec in method.inputs.items():
                if node in method.written and spec.kind != InputKind.USER_INPUT:
                    self._declare(method_name, method, spec)

    def _declare(self, method_name: str, method: Method, spec: InputSpec) -> None:
        name = spec.target or ""
        with about(name):
            array = to_numpy(method.data(spec))
        if (state := self.find(method, array, name)) is None:
            # A copy, because running the model in PyTorch changes the buffer.
            state = Constant(array.copy(), f"{method_name}.{name}" if self._by_name[name] else name)
        self._by_address[address(array), array.shape] = state
        self._by_name[name].append((method, state))

    def find(self, method: Method, array: Array, name: str) -> Constant | None:
        """The state that the tensor `name` of `method` is, if any method writes it."""
        if state := self._by_address.get((address(array), array.shape)):
            return state
        for other, state in self._by_name.get(name, ()):
            if (method.was_loaded or other.was_loaded) and self._weights_agree(method, other):
                if not _equal(state.array, array):
                    raise CompileError(
                        f"the methods start the buffer '{name}' from different values"
                    )
                return state
        return None


def _equal(a: Array, b: Array) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()


def _weights_agree(first: Method, second: Method) -> bool:
    ours, theirs = (dict(method.program.named_parameters()) for method in (first, second))
    return all(torch.equal(ours[name], theirs[name]) for name in ours.keys() & theirs.keys())
