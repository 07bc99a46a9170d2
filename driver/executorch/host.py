"""The program on the CPU that calls a target for each part of a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, OutputKind
from torch.fx import Interpreter, Node
from torch.fx.node import map_arg

from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.dialects.types import TensorType
from fxdsl.driver.executorch.partitions import Part, Plan, computing_nodes
from fxdsl.driver.io.samples import Spool
from fxdsl.frontend.tensors import TORCH_DTYPES, to_numpy, to_torch
from fxdsl.frontend.torch_internals import tracing_lock
from fxdsl.proof.inputs import Sample

Tensors = Sequence[torch.Tensor]


class Buffer(NamedTuple):
    """A mutable buffer. Methods share it if it has one `name`, whatever they call it themselves."""

    name: str
    tensor: torch.Tensor

    @classmethod
    def of(cls, index: int, initial: torch.Tensor) -> Self:
        return cls(f"state_{index}", initial.detach().clone(memory_format=torch.contiguous_format))


State = Mapping[str, Buffer]
"""By the names that one program has for them."""


def copied(*states: State) -> list[State]:
    """Buffers with the same values, which are shared as these are."""
    buffers = {buffer.name: buffer.tensor for state in states for buffer in state.values()}
    copies = {name: Buffer(name, tensor.clone()) for name, tensor in buffers.items()}
    return [{target: copies[buffer.name] for target, buffer in state.items()} for state in states]


class Host(torch.nn.Module):
    """A functional program as a module on flat tensors, which has `call` run its parts.

    As in a compiled method, the new values of written inputs lead the outputs.
    """

    def __init__(
        self,
        program: ExportedProgram,
        state: State,
        steps: Sequence[Node | Part] | None = None,
        call: Callable[[Part, Tensors], Tensors] = lambda part, operands: (),
    ) -> None:
        super().__init__()
        self.program, self.call = program, call
        self.mutable = {target: buffer.name for target, buffer in state.items()}
        self.names = dict(self.mutable)
        self.steps = computing_nodes(program) if steps is None else steps
        placeholders = program.graph.find_nodes(op="placeholder")
        self.specs = dict(zip(placeholders, program.graph_signature.input_specs))
        delegated = {node for step in self.steps if isinstance(step, Part) for node in step.nodes}
        data = {**program.constants, **program.state_dict}
        for index, (node, spec) in enumerate(self.specs.items()):
            if spec.target and spec.target in state:
                self.register_buffer(*state[spec.target])
            elif spec.target and not delegated.issuperset(node.users):
                self.names[spec.target] = name = f"weight_{index}"
                self.register_buffer(name, data[spec.target].detach().contiguous())

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return self.finish(self.values(inputs))

    def values(self, inputs: Tensors) -> dict[Node, Any]:
        """Runs the steps, and gives the value of each node that the CPU sees."""
        interpreter, remaining = Interpreter(self.program.graph_module), iter(inputs)
        values = interpreter.env
        for node, spec in self.specs.items():
            if isinstance(spec.arg, ConstantArgument):
                values[node] = spec.arg.value
            elif spec.target is None:
                values[node] = next(remaining)
            elif spec.target in self.names:
                buffer = getattr(self, self.names[spec.target])
                values[node] = buffer.clone() if spec.target in self.mutable else buffer
        for step in self.steps:
            if isinstance(step, Part):
                operands = [values[node] for node in step.inputs]
                values.update(zip(step.outputs, self.call(step, operands)))
            else:
                values[step] = interpreter.run_node(step)
        return values

    def finish(self, values: Mapping[Node, Any]) -> list[torch.Tensor]:
        """Writes the buffers, and gives the outputs."""
        results: Any = map_arg(self.program.graph.output_node().args[0], values.__getitem__)
        written, outputs = {}, []
        for spec, result in zip(self.program.graph_signature.output_specs, results):
            if spec.kind == OutputKind.BUFFER_MUTATION:
                getattr(self, self.mutable[str(spec.target)]).copy_(result)
            elif spec.kind == OutputKind.USER_INPUT_MUTATION:
                written[spec.target] = result
            elif not isinstance(spec.arg, ConstantArgument):
                outputs.append(result)
        return [*(written[node.name] for node in self.specs if node.name in written), *outputs]

    def run_arrays(self, inputs: Sample) -> Sample:
        with torch.no_grad():
            outputs = self.forward(*map(to_torch, inputs))
        return [to_numpy(torch.as_tensor(output)) for output in outputs]

    def export(self, types: Sequence[TensorType]) -> ExportedProgram:
        examples = tuple(torch.zeros(t.shape, dtype=TORCH_DTYPES[t.dtype]) for t in types)
        with tracing_lock:
            return torch.export.export(self, examples)


@dataclass
class _Columns(Sequence[Sample]):
    """Some of the arrays of each sample."""

    rows: Sequence[Sample]
    columns: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        row = self.rows[index]
        if isinstance(index, slice):
            return _Columns(row, self.columns)
        return [row[column] for column in self.columns]


@dataclass
class Recording:
    """The values that reach the parts of a program when PyTorch runs it on `calls`, in order."""

    program: ExportedProgram
    state: State
    calls: Sequence[Sample]
    is_required: bool = True
    """If not, a program that PyTorch cannot run gives no values instead of an error."""
    _columns: dict[Node, int] = field(default_factory=dict)
    _rows: Sequence[Sample] = ()

    def inputs_of(self, part: Part, plan: Plan) -> Sequence[Sample]:
        """One run records the inputs of all the parts that `plan` has so far."""
        if not self._columns.keys() >= set(part.inputs):
            nodes = dict.fromkeys(node for each in plan.parts for node in each.inputs)
            self._columns = {node: index for index, node in enumerate(nodes)}
            try:
                self._rows = Spool(self._values())
            except Exception as error:  # custom ops run the user's own code
                if self.is_required:
                    reason = first_line(error)
                    raise CompileError(f"PyTorch cannot run the model: {reason}") from error
                self._rows = ()
        return _Columns(self._rows, [self._columns[node] for node in part.inputs])

    def _values(self) -> Iterator[Sample]:
        host = Host(self.program, copied(self.state)[0])
        for inputs in self.calls:
            with torch.no_grad():
                values = host.values([*map(to_torch, inputs)])
                host.finish(values)
            yield [to_numpy(values[node]) for node in self._columns]
