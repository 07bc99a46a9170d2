"""Calling a compiled method the way that the PyTorch model is called."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function
from fxdsl.dialects.types import Array, Shape, TensorType
from fxdsl.frontend.sizes import user_inputs
from fxdsl.frontend.tensors import as_complex, to_numpy, to_torch
from fxdsl.frontend.torch_internals import pytree


class FlatArguments(list[Any]):
    """Arguments that are known to stand in export's flat order."""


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
    argument_names: Sequence[str] = ()
    """Those of the positional arguments, and then the keywords in the order of the export call."""
    complex_outputs: Sequence[int] = ()
    """The flat results that are complex. The IR gives them a last axis of two."""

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
            getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or (),
            _complex_outputs(program),
        )

    @property
    def input_shapes(self) -> list[Shape]:
        return [type_.shape for type_ in self.input_types]

    def _leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """A call's arguments in export's order: dicts go by their keys, not by their own order."""
        if self.input_tree is None:
            return pytree.tree_leaves(args)
        positional = self.input_tree.child(0).num_children
        if len(args) > positional:
            self._refuse_unordered_keywords(kwargs)
        if not kwargs and not any(isinstance(arg, Mapping | Sequence) for arg in args):
            return pytree.tree_leaves(args)
        args, kwargs = list(args), dict(kwargs)
        for name in self.argument_names[len(args) : positional]:
            if name not in kwargs:
                break
            args.append(kwargs.pop(name))
        unnamed = [key for key in self.input_tree.child(1).context if key not in kwargs]
        if len(args) - positional == len(unnamed):
            args, kwargs = args[:positional], kwargs | dict(zip(unnamed, args[positional:]))
        try:
            return self.input_tree.flatten_up_to((tuple(args), kwargs))
        except (ValueError, TypeError) as error:
            raise CompileError(f"the inputs are not arranged as at export: {error}") from None

    def _refuse_unordered_keywords(self, given: Mapping[str, Any]) -> None:
        """A program does not record where its keywords stand in the signature of `forward`.

        So they may come by position only if a swap would not fit their types.
        """
        assert self.input_tree is not None
        types = self.with_fixed_inputs(self.input_types)
        keywords = pytree.tree_unflatten(types, self.input_tree)[1]
        by_type = {}
        for name in (name for name in keywords if name not in given):
            other = by_type.setdefault(repr(pytree.tree_leaves(keywords[name])), name)
            if other != name:
                raise CompileError(
                    f"'{other}' and '{name}' were exported as keywords, so their order is not "
                    "known: pass them by keyword, and give a sample as a dict"
                )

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
        if isinstance(sample, FlatArguments):
            return [leaf for i, leaf in enumerate(sample) if i not in (self.fixed_inputs or {})]
        return self.flatten(sample if isinstance(sample, Sequence) else (sample,), {})

    def with_fixed_inputs(self, arrays: Sequence[Any]) -> FlatArguments:
        """`arrays`, with the arguments that export made constants back in their places."""
        arguments = FlatArguments(arrays)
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
        for index in self.complex_outputs:
            leaves[index] = as_complex(leaves[index])
        if self.output_tree is None:
            return leaves[0] if len(leaves) == 1 else tuple(leaves)
        return pytree.tree_unflatten(leaves, self.output_tree)


def _fixed(arguments: Sequence[object]) -> dict[int, Any]:
    return {i: arg.value for i, arg in enumerate(arguments) if isinstance(arg, ConstantArgument)}


def _complex_outputs(program: ExportedProgram) -> list[int]:
    pairs = zip(program.graph.output_node().args[0], program.graph_signature.output_specs)  # pyright: ignore
    nodes = [node for node, spec in pairs if spec.kind == OutputKind.USER_OUTPUT]
    examples = [node.meta.get("val") if isinstance(node, Node) else None for node in nodes]
    return [i for i, x in enumerate(examples) if isinstance(x, torch.Tensor) and x.is_complex()]
