"""An exported program on flat arrays, as PyTorch itself runs it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function
from fxdsl.dialects.types import Array
from fxdsl.frontend.tensors import to_numpy, to_torch


def _arrays(tree: object) -> list[Array]:
    return [to_numpy(leaf) for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def example_arrays(program: ExportedProgram) -> list[Array]:
    return _arrays(program.example_inputs)


def all_arguments(program: ExportedProgram, tensors: Sequence[object]) -> list[object]:
    """`tensors`, with the arguments that export made constants back in their places."""
    specs, remaining = program.graph_signature.input_specs, iter(tensors)
    arguments = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]
    return [a.value if isinstance(a, ConstantArgument) else next(remaining) for a in arguments]


def run_eagerly(
    program: ExportedProgram, function: Function, inputs: Sequence[Array]
) -> list[Array]:
    """What `function` should give. The program and the inputs are left as they are."""
    tensors = [to_torch(np.array(array)) for array in inputs]
    leaves = all_arguments(program, tensors)
    args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)  # pyright: ignore
    module = program.module(check_guards=False)
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    try:
        with torch.no_grad():
            outputs = torch.func.functional_call(module, buffers, tuple(args), kwargs)
    except (RuntimeError, IndexError, AssertionError) as error:
        raise CompileError(f"PyTorch cannot run the model on these inputs: {error}") from error
    return _arrays(([tensors[index] for index in function.written_inputs], outputs))
