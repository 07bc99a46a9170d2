"""Convolutions, pools and resizing. A channels-last tensor reaches torch's kernels as a view."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fxdsl.dialects.types import Shape

_MAX_RANK = 5
"""Torch has kernels for up to three spatial axes."""


def padded(x: Tensor, before: Shape, after: Shape, value: float = 0) -> Tensor:
    """`x` with padding on its last axes. A negative amount crops."""
    amounts = [amount for pair in zip(before[::-1], after[::-1]) for amount in pair]
    return functional.pad(x, amounts, value=value) if amounts else x


def _apply(name: str, x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """Calls such as `conv2d`, for as many spatial axes as `x` has."""
    kernel = getattr(functional, f"{name}{x.ndim - 2}d")
    return kernel(x.movedim(-1, 1), *arguments, **keywords).movedim(1, -1)


def _pad_space(x: Tensor, before: Shape, after: Shape, value: float = 0) -> Tensor:
    return padded(x, (*before, 0), (*after, 0), value)


def _where_torch_has_it(kernel: Callable[..., Tensor]) -> Callable[..., Any]:
    def guarded(x: Tensor, *operands: Tensor, **attrs: Any) -> Any:
        if x.ndim > _MAX_RANK:
            return NotImplemented
        if x.is_floating_point():
            return kernel(x, *operands, **attrs)
        return kernel(x.long(), *(operand.long() for operand in operands), **attrs)

    return guarded


@_where_torch_has_it
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Shape,
    before: Shape,
    after: Shape,
    dilations: Shape,
    groups: int,
) -> Tensor:
    if before != after:
        x, before = _pad_space(x, before, after), (0,) * len(before)
    return _apply("conv", x, weight.movedim(-1, 1), bias, strides, before, dilations, groups)


@_where_torch_has_it
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Shape,
    before: Shape,
    after: Shape,
    dilations: Shape,
    groups: int,
) -> Tensor:
    if not x.is_floating_point():
        return NotImplemented
    # From [outputs, *kernel, inputs / groups] to [inputs, outputs / groups, *kernel].
    weight = weight.unflatten(0, (groups, -1)).movedim(-1, 1).flatten(0, 1)
    extra = [low - high for low, high in zip(before, after)]
    if all(0 <= amount < stride for amount, stride in zip(extra, strides)):
        return _apply("conv_transpose", x, weight, bias, strides, before, extra, groups, dilations)
    full = _apply("conv_transpose", x, weight, None, strides, 0, 0, groups, dilations)
    result = _pad_space(full, tuple(-n for n in before), tuple(-n for n in after))
    return result if bias is None else result + bias


def _pool_can_pad(kernel: Shape, before: Shape, after: Shape) -> bool:
    return before == after and all(2 * amount <= size for amount, size in zip(before, kernel))


@_where_torch_has_it
def max_pool(
    x: Tensor, *, kernel: Shape, strides: Shape, before: Shape, after: Shape, dilations: Shape
) -> Tensor:
    if not x.is_floating_point():
        return NotImplemented
    if not _pool_can_pad(kernel, before, after):
        x, before = _pad_space(x, before, after, -math.inf), (0,) * len(before)
    return _apply("max_pool", x, kernel, strides, before, dilations)


@_where_torch_has_it
def avg_pool(x: Tensor, *, kernel: Shape, strides: Shape, before: Shape, after: Shape) -> Tensor:
    # avg_pool3d refuses a kernel that is larger than the unpadded input.
    if _pool_can_pad(kernel, before, after) and not (x.ndim == 5 and any(before)):
        return _apply("avg_pool", x, kernel, strides, before, count_include_pad=False)

    def with_zeros(values: Tensor) -> Tensor:
        return _apply("avg_pool", _pad_space(values, before, after), kernel, strides)

    return with_zeros(x) / with_zeros(x.new_ones((1, *x.shape[1:-1], 1)))


@_where_torch_has_it
def resize(x: Tensor, *, space: Shape, mode: str) -> Tensor:
    options: dict[str, Any] = {"mode": "nearest"}
    if mode != "nearest":
        name = ("linear", "bilinear", "trilinear")[len(space) - 1]
        options = {"mode": name, "align_corners": mode == "aligned"}
    elif any(new != 2 * old for old, new in zip(x.shape[1:-1], space)):
        # Torch multiplies by a float32 ratio, which can pick the element before the right one.
        for axis, size in enumerate(space, 1):
            x = x.index_select(axis, torch.arange(size) * x.shape[axis] // size)
        return x
    return functional.interpolate(x.movedim(-1, 1), space, **options).movedim(1, -1)
