"""Calling a compiled method the way that the PyTorch model is called."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function
from fxdsl.dialects.types import Array, Shape, TensorType
from fxdsl.frontend.sizes import user_inputs
from fxdsl.frontend.tensors import to_numpy, to_torch


@dataclass(frozen=True)
class Convention:
    """How a method's flat tensors relate to the model's own arguments and results."""

    input_types: Sequence[TensorType]
    output_types: Sequence[TensorType]
    written_inputs: Sequence[int]
    input_tree: pytree.TreeSpec | None = None
    fixed_inputs: Mapping[int, Any] | None = None
    """The flat arguments that export turned into constants, by position."""
    fixed_outputs: Mapping[int, Any] | None = None
    output_tree: pytree.TreeSpec | None = None
    input_names: Sequence[str] = ()

    @classmethod
    def of(cls, function: Function, program: ExportedProgram | None) -> Self:
        flat = [v.type for v in function.inputs], [v.type for v in function.outputs]
        if program is None:
            names = [value.name_hint or "" for value in function.inputs]
            return cls(*flat, function.written_inputs, input_names=names)
        signature, (input_tree, output_tree) = program.graph_signature, program.call_spec
        return cls(
            *flat,
            function.written_inputs,
            input_tree,
            _fixed([s.arg for s in signature.input_specs if s.kind == InputKind.USER_INPUT]),
            _fixed([s.arg for s in signature.output_specs if s.kind == OutputKind.USER_OUTPUT]),
            output_tree,
            [name for name, x in user_inputs(program).items() if hasattr(x, "shape")],
        )

    @property
    def input_shapes(self) -> list[Shape]:
        return [type_.shape for type_ in self.input_types]

    def _leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """A call's arguments in export's order: dicts go by their keys, not by their own order."""
        flat = not kwargs and not any(isinstance(arg, Mapping | Sequence) for arg in args)
        if self.input_tree is None or flat:
            return pytree.tree_leaves(args)
        try:
            return self.input_tree.flatten_up_to((tuple(args), dict(kwargs)))
        except (ValueError, TypeError) as error:
            raise CompileError(f"the inputs are not arranged as at export: {error}") from None

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Array]:
        """The arrays of a call. They share the tensors' memory."""
        arrays, fixed = [], self.fixed_inputs or {}
        for index, leaf in enumerate(self._leaves(args, kwargs)):
            if index not in fixed:
                arrays.append(
                    to_numpy(leaf) if isinstance(leaf, torch.Tensor) else np.asarray(leaf)
                )
            elif isinstance(leaf, torch.Tensor) or leaf != fixed[index]:
                raise CompileError(f"export fixed argument {index} at {fixed[index]!r}")
        return arrays

    def flatten_sample(self, sample: Any) -> list[Array]:
        """A sample is a tuple of arguments, a dict of keyword arguments, or the only argument."""
        tree = self.input_tree
        if isinstance(sample, Mapping) and tree is not None and tree.child(1).num_leaves:
            return self.flatten((), sample)
        return self.flatten(sample if isinstance(sample, Sequence) else (sample,), {})

    def with_fixed_inputs(self, arrays: Sequence[Any]) -> list[Any]:
        """`arrays`, with the arguments that export made constants back in their places."""
        arguments = list(arrays)
        for index, value in (self.fixed_inputs or {}).items():
            arguments.insert(index, value)
        return arguments

    def finish(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Any:
        """Writes changed inputs back, and gives the other outputs in the model's own structure."""
        leaves: list[Any] = [to_torch(np.array(a)) for a in outputs[len(self.written_inputs) :]]
        for index, array in zip(self.written_inputs, outputs):
            np.copyto(inputs[index], array)
        for index, value in (self.fixed_outputs or {}).items():
            leaves.insert(index, value)
        if self.output_tree is None:
            return leaves[0] if len(leaves) == 1 else tuple(leaves)
        return pytree.tree_unflatten(leaves, self.output_tree)


def _fixed(arguments: Sequence[object]) -> dict[int, Any]:
    return {i: arg.value for i, arg in enumerate(arguments) if isinstance(arg, ConstantArgument)}
