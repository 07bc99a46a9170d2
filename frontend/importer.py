"""Exported programs as the methods of one module: inputs, weights, state and outputs."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, InputSpec, OutputKind
from torch.fx import Node
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant, address
from fxdsl.dialects.errors import CompileError, Unsupported, first_line
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import tensor
from fxdsl.frontend.graphs import GraphImporter
from fxdsl.frontend.mutation import Writes
from fxdsl.frontend.sizes import Sizes
from fxdsl.frontend.steps import FlatGraph
from fxdsl.frontend.tensors import to_numpy

Programs = ExportedProgram | Mapping[str, ExportedProgram]

_ADVICE = "Change the model at these lines, or register an entry with @fxdsl.imports."


def import_program(programs: Programs, sizes: Mapping[str, int] | None = None) -> ModuleOp:
    """The `nn` IR of a program, or of several by method name. `sizes` fixes dynamic dimensions."""
    importer = ProgramImporter(programs, sizes)
    if importer.refusals:
        raise Unsupported("the importer", importer.refusals.values(), _ADVICE)
    return importer.module


class Method:
    """One program, with every write to an input or buffer made plain."""

    def __init__(self, program: ExportedProgram) -> None:
        self._read(program)
        if not self.writes.are_plain:
            self._read(_functionalized(program))
        signature = self.program.graph_signature
        self.inputs = dict(zip(self.graph.placeholders, signature.input_specs))
        by_name = {spec.target or spec.arg.name: node for node, spec in self.inputs.items()}
        self.returned = {
            by_name[spec.target]: index
            for index, spec in enumerate(signature.output_specs)
            if spec.kind.name.endswith("_MUTATION") and spec.target
        }
        """The placeholders whose new values are among the graph's outputs, and where."""
        self.written = {*self.returned, *self.writes.original.values()}

    def _read(self, program: ExportedProgram) -> None:
        self.program, self.graph = program, FlatGraph(program.graph_module)
        self.writes = Writes(self.graph)

    def data(self, spec: InputSpec) -> Any:
        """The weight, buffer or constant behind a placeholder."""
        name, weights = spec.target or "", self.program.state_dict
        return weights[name] if name in weights else self.program.constants.get(name)


def _functionalized(program: ExportedProgram) -> ExportedProgram:
    try:
        return program.run_decompositions({})
    except Exception as error:  # tracing runs the user's own ops
        reason = first_line(error)
        raise CompileError(f"PyTorch cannot remove the model's in-place ops: {reason}") from error


class ProgramImporter(GraphImporter):
    """Imports programs into `module`, which is sound only if there are no `refusals`."""

    def __init__(self, programs: Programs, sizes: Mapping[str, int] | None = None) -> None:
        super().__init__()
        named = programs if isinstance(programs, Mapping) else {"forward": programs}
        methods = {name: Method(program) for name, program in named.items()}
        self._weights: dict[Hashable, Constant] = {}
        self._state: dict[Hashable, Constant] = {}
        for method in methods.values():
            for node, spec in method.inputs.items():
                if node in method.written and spec.kind != InputKind.USER_INPUT:
                    self._declare_state(method.data(spec), spec.target or "")
        for name, method in methods.items():
            self.sizes = Sizes(method.program, sizes)
            self.module.body.block.add_op(self._method(name, method).op)

    def _declare_state(self, buffer: torch.Tensor, name: str) -> None:
        """Methods share a buffer if they know it by one name, or if it is one tensor."""
        array = to_numpy(buffer)
        state = self._state.get(address(array)) or self._state.get(name)
        # A copy, because running the model in PyTorch changes the buffer.
        self._state[address(array)] = self._state[name] = state or Constant(array.copy(), name)

    def _method(self, name: str, method: Method) -> Function:
        inputs = [
            node
            for node, spec in method.inputs.items()
            if spec.kind == InputKind.USER_INPUT and isinstance(node.meta["val"], torch.Tensor)
        ]
        function = Function.create(name, [self.sizes.type_of(node.meta["val"]) for node in inputs])
        values: dict[Node, Any] = dict(zip(inputs, function.inputs))
        for node, value in values.items():
            value.name_hint = node.name if Value.is_valid_name(node.name) else None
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
                value if isinstance(value, Value) else nn.const(value)
                for value, spec in zip(outputs, method.program.graph_signature.output_specs)
                if spec.kind == OutputKind.USER_OUTPUT
                and not isinstance(spec.arg, ConstantArgument)
            ]
        function.written_inputs = [i for i, node in enumerate(inputs) if node in method.written]
        function.set_outputs([*(values[inputs[i]] for i in function.written_inputs), *results])
        return function

    def _placeholder(self, node: Node, spec: InputSpec, data: Any) -> Any:
        if isinstance(spec.arg, ConstantArgument):
            return spec.arg.value
        if not isinstance(data, torch.Tensor):
            return data
        self.locate(node)
        name = spec.target or node.name
        try:
            array = to_numpy(data)
        except CompileError as error:
            raise CompileError(f"'{name}': {error.message}") from None
        type_ = tensor(array.shape, array.dtype)
        if state := self._state.get(address(array)) or self._state.get(name):
            if (state.shape, state.dtype) != (array.shape, array.dtype):
                raise CompileError(f"the methods disagree on the type of the buffer '{name}'")
            return nn.read_state(value=state, name=state.name, out=type_)
        return nn.const(self._weights.setdefault((address(array), type_), Constant(array, name)))
