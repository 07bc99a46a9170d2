"""An exported program on flat arrays, as PyTorch itself runs it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import Array
from fxdsl.driver.calling import Convention
from fxdsl.frontend.tensors import to_numpy, to_torch


def _arrays(tree: object) -> list[Array]:
    return [to_numpy(leaf) for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def example_arrays(program: ExportedProgram) -> list[Array]:
    return _arrays(program.example_inputs)


def run_eagerly(
    program: ExportedProgram, convention: Convention, inputs: Sequence[Array]
) -> list[Array]:
    """What `Artifact.run_arrays` should give. The program and the inputs are left as they are."""
    tensors = [to_torch(np.array(array)) for array in inputs]
    leaves: list[object] = list(tensors)
    for index, value in (convention.fixed_inputs or {}).items():
        leaves.insert(index, value)
    args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)  # pyright: ignore
    module = program.module(check_guards=False)
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    try:
        with torch.no_grad():
            outputs = torch.func.functional_call(module, buffers, tuple(args), kwargs)
    except (RuntimeError, IndexError, AssertionError) as error:
        raise CompileError(f"PyTorch cannot run the model on these inputs: {error}") from error
    return _arrays(([tensors[index] for index in convention.written_inputs], outputs))
