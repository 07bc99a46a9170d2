"""Exported programs as the methods of one module: inputs, weights, state and outputs."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache, partial
from itertools import chain, product
from numbers import Integral
from typing import Any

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
from fxdsl.dialects.types import TensorType, tensor
from fxdsl.frontend.complex_values import restored, stored
from fxdsl.frontend.control_flow import bodies_in
from fxdsl.frontend.graphs import GraphImporter
from fxdsl.frontend.methods import Method, States, about
from fxdsl.frontend.operands import Scalar, as_tensor
from fxdsl.frontend.scalars import scalar_type
from fxdsl.frontend.sizes import Sizes, dimensions
from fxdsl.frontend.subclasses import Wrapper, has_inner_tensors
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
    if not isinstance(sizes, Mapping | None):
        raise CompileError("sizes must be a dict by dimension name, such as sizes={'batch': 4}")
    choices = {str(name): _choices(name, size) for name, size in (sizes or {}).items()}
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


class ProgramImporter(GraphImporter):
    """Imports programs into `module`, which is sound only if there are no `refusals`."""

    @paused_garbage_collection()
    def __init__(self, programs: Programs, sizes: GivenSizes | None = None) -> None:
        super().__init__()
        wanted = specializations(programs, sizes)
        read = cache(Method)
        methods = {name: read(program) for name, (program, _) in wanted.items()}
        self._weights: dict[Hashable, Constant] = {}
        self._states = States(methods)
        for name, method in methods.items():
            self.sizes = Sizes(method.program, wanted[name][1])
            self.module.body.block.add_op(self._method(name, method).op)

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
        with Builder(function.block, simplify=False), bodies_in(self.module):
            for node, spec in method.inputs.items():
                if node not in values and (node.users or node in method.written):
                    values[node] = self._placeholder(method, node, spec)
            before = dict(values)
            for node, value in before.items():
                if isinstance(value, Value):
                    values[node] = restored(value, self.sizes.type_of(node.meta["val"]))
            outputs = self.walk(method.graph, values, method.writes)
            values.update({node: outputs[index] for node, index in method.returned.items()})
            for node, value in before.items():
                if node in method.written and value.kind is nn.read_state:
                    nn.write_state.results(as_tensor(values[node]), name=value.attrs["name"])
            results = [
                as_tensor(value)
                for value, spec in zip(outputs, method.program.graph_signature.output_specs)
                if spec.kind == OutputKind.USER_OUTPUT
                and not isinstance(spec.arg, ConstantArgument)
            ]
            written = [as_tensor(values[node]) for node in inputs if node in method.written]
        function.written_inputs = [i for i, node in enumerate(inputs) if node in method.written]
        function.set_outputs([*written, *results])
        return function

    def _input_type(self, node: Node) -> TensorType:
        with about(node.name):
            return stored(self.sizes.type_of(node.meta["val"])) or scalar_type(node.meta["val"])

    def _placeholder(self, method: Method, node: Node, spec: InputSpec) -> Any:
        data = method.data(spec)
        if isinstance(spec.arg, ConstantArgument):
            return spec.arg.value
        if not isinstance(data, torch.Tensor):
            return data
        self.locate(node)
        return self._tensor(method, data, spec.target or node.name)

    def _tensor(self, method: Method, data: torch.Tensor, name: str) -> Value | Wrapper:
        if has_inner_tensors(data):
            return Wrapper(data, name, partial(self._tensor, method))
        with about(name):
            array = to_numpy(data)
        type_ = tensor(array.shape, array.dtype)
        if state := self._states.find(method, array, name):
            return nn.read_state(value=state, name=state.name, out=type_)
        return nn.const(self._weights.setdefault((address(array), type_), Constant(array, name)))
