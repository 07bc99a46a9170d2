"""An exported program on flat arrays, as PyTorch itself runs it."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.dialects.types import Array
from fxdsl.frontend.tensors import like_example, to_numpy, to_torch
from fxdsl.frontend.torch_internals import pytree, tracing_lock


def example_arrays(program: ExportedProgram) -> list[Array]:
    """The tensors that the program was exported with, as far as they hold data."""
    leaves = pytree.tree_leaves(program.example_inputs)
    try:
        return [to_numpy(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
    except CompileError:
        return []


def all_arguments(program: ExportedProgram, tensors: Sequence[object]) -> list[object]:
    """`tensors`, with the arguments that export made constants back in their places."""
    specs, remaining = program.graph_signature.input_specs, iter(tensors)
    arguments = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]
    return [a.value if isinstance(a, ConstantArgument) else next(remaining) for a in arguments]


class EagerModel:
    """Keeps its own copy of the buffers in `state`, so the program is left as it is.

    As in a compiled method, the new values of the `written_inputs` lead the outputs.
    """

    def __init__(
        self, program: ExportedProgram, written_inputs: Sequence[int], state: Collection[str]
    ) -> None:
        self.program, self.written_inputs, self._names = program, written_inputs, state
        self._data: dict[str, Any] = {**program.constants, **program.state_dict}
        if state:  # which may also go by other names
            kept = set(program.graph_signature.parameters).difference(state)
            copies: dict[int, torch.Tensor] = {}
            for name, tensor in self._data.items():
                if name not in kept and isinstance(tensor, torch.Tensor):
                    self._data[name] = copies.setdefault(id(tensor), tensor.detach().clone())

    @property
    def state(self) -> dict[str, Array]:
        return {n: to_numpy(self._data[n]).copy() for n in self._names if n in self._data}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        tensors = [to_torch(np.array(array)) for array in inputs]
        arguments, outputs = self._arguments(tensors), []
        try:
            with tracing_lock, torch.no_grad():
                results = [_copied(x) for x in self.program.graph_module(*arguments.values())]
                for spec, result in zip(self.program.graph_signature.output_specs, results):
                    if spec.kind != OutputKind.USER_OUTPUT:  # the new value of an input or buffer
                        {**self._data, **arguments}[spec.target or ""].copy_(result)
                    elif not isinstance(spec.arg, ConstantArgument):
                        outputs.append(torch.as_tensor(result))
        except Exception as error:  # custom ops run the user's own code
            raise CompileError(f"PyTorch cannot run the model: {first_line(error)}") from error
        return [to_numpy(x) for x in (*(tensors[i] for i in self.written_inputs), *outputs)]

    def _arguments(self, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        """For each placeholder of the graph, by its name."""
        given, arguments = iter(all_arguments(self.program, tensors)), {}
        placeholders = self.program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, self.program.graph_signature.input_specs):
            is_given = spec.kind == InputKind.USER_INPUT
            value: Any = next(given) if is_given else self._data.get(spec.target or "")
            if is_given and torch.is_tensor(value):
                example = node.meta["val"]
                value = like_example(value, example) if torch.is_tensor(example) else value.item()
            arguments[node.name] = value
        return arguments


def _copied(result: Any) -> Any:
    """A result may be a view of a buffer that is written later."""
    return result.clone() if torch.is_tensor(result) else result
