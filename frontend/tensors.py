"""PyTorch's tensors and dtypes as NumPy's, and back, without copying."""

import warnings

import numpy as np
import torch

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import BF16, DTYPES, Array, DType
from fxdsl.frontend.torch_internals import is_wrapper

TORCH_DTYPES: dict[DType, torch.dtype] = {d: getattr(torch, d.name) for d in DTYPES.values()}
_NUMPY_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def to_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _NUMPY_DTYPES:
        raise CompileError(f"tensors of {dtype} are not supported")
    return _NUMPY_DTYPES[dtype]


def to_numpy(tensor: torch.Tensor) -> Array:
    """An array over the tensor's own memory, if that is on the CPU.

    A complex tensor gets a last axis of two, as in the IR.
    """
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    dtype = to_dtype(tensor.dtype)
    if tensor.is_meta or tensor.layout != torch.strided or is_wrapper(tensor):
        kind = f"{type(tensor).__name__} ({tensor.layout}, on '{tensor.device}')"
        raise CompileError(f"expected a dense tensor that holds data, but got a {kind}")
    if dtype == BF16:  # which NumPy itself lacks
        return tensor.detach().view(torch.int16).numpy(force=True).view(BF16)
    return tensor.numpy(force=True)


def to_torch(array: Array) -> torch.Tensor:
    """A tensor over the array's own memory. Do not write to it if the array is read-only."""
    array = np.asarray(array)
    if array.dtype == BF16:
        return to_torch(array.view(np.int16)).view(torch.bfloat16)
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about read-only arrays
        return torch.from_numpy(array)


def like_example(tensor: torch.Tensor, example: object) -> torch.Tensor:
    """Makes the pairs in the last axis complex again, if `example` is complex."""
    is_complex = isinstance(example, torch.Tensor) and example.is_complex()
    return as_complex(tensor) if is_complex else tensor


def as_complex(pairs: torch.Tensor) -> torch.Tensor:
    """`torch.view_as_complex`, which copies if the strides allow no view."""
    is_viewable = pairs.stride(-1) == 1 and all(n % 2 == 0 for n in pairs.stride()[:-1])
    return torch.view_as_complex(pairs) if is_viewable else torch.complex(*pairs.unbind(-1))
