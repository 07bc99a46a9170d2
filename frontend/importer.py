"""Exported programs as the methods of one module: inputs, weights, state and outputs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, permutations, product
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, InputSpec, OutputKind
from torch.fx import Node
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.collector import paused_garbage_collection
from fxdsl.dialects.constants import Constant, address
from fxdsl.dialects.errors import CompileError, Unsupported, unknown_name
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import Array, TensorType, tensor
from fxdsl.frontend.graphs import GraphImporter, as_tensor
from fxdsl.frontend.mutation import Writes, functionalized
from fxdsl.frontend.operands import Scalar
from fxdsl.frontend.scalars import scalar_type
from fxdsl.frontend.sizes import Sizes, dimensions
from fxdsl.frontend.steps import FlatGraph
from fxdsl.frontend.tensors import to_numpy

Programs = ExportedProgram | Mapping[str, ExportedProgram]
GivenSizes = Mapping[str, int | Sequence[int]]

_ADVICE = "Change the model at these lines, or register an entry with @fxdsl.imports."


def import_program(programs: Programs, sizes: GivenSizes | None = None) -> ModuleOp:
    """The `nn` IR of a program, or of several by method name.

    `sizes` fixes dynamic dimensions by name. A list of sizes gives one method for each.
    """
    importer = ProgramImporter(programs, sizes)
    if importer.refusals:
        raise Unsupported("the importer", importer.refusals.values(), _ADVICE)
    return importer.module


def specializations(
    programs: Programs, sizes: GivenSizes | None = None
) -> dict[str, tuple[ExportedProgram, dict[str, int]]]:
    """The program and the sizes of each method: `forward`, or for a list `forward_batch4`."""
    named = programs if isinstance(programs, Mapping) else {"forward": programs}
    if not named or not all(isinstance(p, ExportedProgram) for p in named.values()):
        raise CompileError("expected an ExportedProgram, or a dict of them by method name")
    choices = {name: _choices(name, size) for name, size in (sizes or {}).items()}
    known = {method: dimensions(program) if choices else {} for method, program in named.items()}
    for name in choices.keys() - chain(*known.values()):
        raise unknown_name("dynamic dimension", name, set(chain(*known.values())))
    result = {}
    for method, program in named.items():
        names = [name for name in choices if name in known[method]]
        for values in product(*map(choices.get, names)):  # pyright: ignore
            suffix = "".join(f"_{k}{n}" for k, n in zip(names, values) if len(choices[k]) > 1)
            result[method + suffix] = program, dict(zip(names, values))
    return result


def _choices(name: str, size: Any) -> list[int]:
    sizes = list(size) if isinstance(size, list | tuple | range) else [size]
    if not sizes or not all(isinstance(n, Integral) and int(n) >= 0 for n in sizes):
        raise CompileError(f"the size of '{name}' must be a whole number or a list of them")
    return list(dict.fromkeys(map(int, sizes)))


class Method:
    """One program, with every write to an input or buffer made plain."""

    def __init__(self, program: ExportedProgram) -> None:
        self._read(program)
        if not self.writes.are_plain:
            self._read(functionalized(program))
        signature = self.program.graph_signature
        self.inputs = dict(zip(self.graph.placeholders, signature.input_specs))
        by_name = {spec.target or spec.arg.name: node for node, spec in self.inputs.items()}
        self.returned = {
            by_name[spec.target]: index
            for index, spec in enumerate(signature.output_specs)
            if spec.kind.name.endswith("_MUTATION") and spec.target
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
            if (node.users or node in self.written) and torch.is_tensor(data := self.data(spec)):
                with _about(spec.target or node.name):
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
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise CompileError(f"'{name}': {error.message}") from None


class ProgramImporter(GraphImporter):
    """Imports programs into `module`, which is sound only if there are no `refusals`."""

    @paused_garbage_collection()
    def __init__(self, programs: Programs, sizes: GivenSizes | None = None) -> None:
        super().__init__()
        wanted = specializations(programs, sizes)
        read = cache(Method)
        methods = {name: read(program) for name, (program, _) in wanted.items()}
        self._weights: dict[Hashable, Constant] = {}
        self._state: dict[Hashable, Constant] = {}
        for method in methods.values():
            for node, spec in method.inputs.items():
                if node in method.written and spec.kind != InputKind.USER_INPUT:
                    self._declare_state(method.data(spec), spec.target or "")
        for name, method in methods.items():
            self.sizes = Sizes(method.program, wanted[name][1])
            self.module.body.block.add_op(self._method(name, method).op)

    def _declare_state(self, buffer: torch.Tensor, name: str) -> None:
        with _about(name):
            array = to_numpy(buffer)
        # A copy, because running the model in PyTorch changes the buffer.
        state = self._state_of(array, name) or Constant(array.copy(), name)
        self._state[address(array), array.shape] = self._state[name] = state

    def _state_of(self, array: Array, name: str) -> Constant | None:
        """Methods share a buffer if it is one tensor, or if they know it by one name."""
        if state := self._state.get((address(array), array.shape)):
            return state
        if (state := self._state.get(name)) is not None:
            same_type = (state.shape, state.dtype) == (array.shape, array.dtype)
            if not (same_type and state.array.tobytes() == array.tobytes()):
                raise CompileError(f"the methods start the buffer '{name}' from different values")
        return state

    def _method(self, name: str, method: Method) -> Function:
        inputs = [
            node
            for node, spec in method.inputs.items()
            if spec.kind == InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument)
        ]
        function = Function.create(name, [self._input_type(node) for node in inputs])
        values: dict[Node, Any] = {}
        for node, value in zip(inputs, function.inputs):
            value.name_hint = node.name if Value.is_valid_name(node.name) else None
            values[node] = value if isinstance(node.meta["val"], torch.Tensor) else Scalar(value)
        with Builder(function.block, simplify=False):
            for node, spec in method.inputs.items():
                if node not in values and (node.users or node in method.written):
                    values[node] = self._placeholder(node, spec, method.data(spec))
            before = dict(values)
            outputs = self.walk(method.graph, values, method.writes)
            values.update({node: outputs[index] for node, index in method.returned.items()})
            for node, value in before.items():
                if node in method.written and value.kind is nn.read_state:
                    nn.write_state.results(values[node], name=value.attrs["name"])
            results = [
                as_tensor(value)
                for value, spec in zip(outputs, method.program.graph_signature.output_specs)
                if spec.kind == OutputKind.USER_OUTPUT
                and not isinstance(spec.arg, ConstantArgument)
            ]
        function.written_inputs = [i for i, node in enumerate(inputs) if node in method.written]
        function.set_outputs([*(values[inputs[i]] for i in function.written_inputs), *results])
        return function

    def _input_type(self, node: Node) -> TensorType:
        with _about(node.name):
            return self.sizes.type_of(node.meta["val"]) or scalar_type(node.meta["val"])

    def _placeholder(self, node: Node, spec: InputSpec, data: Any) -> Any:
        if isinstance(spec.arg, ConstantArgument):
            return spec.arg.value
        if not isinstance(data, torch.Tensor):
            return data
        self.locate(node)
        name = spec.target or node.name
        with _about(name):
            array = to_numpy(data)
        type_ = tensor(array.shape, array.dtype)
        if state := self._state_of(array, name):
            return nn.read_state(value=state, name=state.name, out=type_)
        return nn.const(self._weights.setdefault((address(array), type_), Constant(array, name)))
