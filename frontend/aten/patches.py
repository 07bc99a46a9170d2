"""Cutting a tensor into overlapping frames or patches (im2col), and adding those up again.

Both are slices, pads and reshapes, which every target has. An index per element would need a
gather, and as much memory again.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import BOOL, I32, TensorType
from fxdsl.frontend.operands import (
    at_least_1d,
    axis_of,
    cast,
    move_axis,
    narrow,
    pad_axis,
    reshape,
    transpose,
)
from fxdsl.frontend.table import imports

_MAX_SLICES = 64
"""Frames that overlap more often than this are gathered."""


def frames(x: Value, size: int, step: int, dilation: int = 1) -> Value:
    """[outer, length, inner] as [outer, frame, size, inner], with a frame every `step` elements."""
    (outer, length, inner), span = x.shape, (size - 1) * dilation + 1
    count, hops = (length - span) // step + 1, -(-span // step)
    if hops > _MAX_SLICES:
        places = np.arange(count)[:, None] * step + np.arange(size) * dilation
        picked = nn.gather(x, nn.const(places.ravel()), axis=1)
        return reshape(picked, (outer, count, size, inner))
    rows = count + hops - 1
    grid = reshape(pad_axis(x, 1, 0, rows * step - length), (outer, rows, step, inner))
    pieces = [
        nn.slice(narrow(grid, 1, hop, count), axis=2, start=first, stop=stop, step=dilation)
        for hop in range(hops)
        if (first := -hop * step % dilation) < (stop := min(step, span - hop * step))
    ]
    return nn.concat(*pieces, axis=2)


def overlap_add(x: Value, step: int, dilation: int = 1) -> Value:
    """[outer, frame, size, inner] as [outer, length, inner]: the adjoint of `frames`."""
    outer, count, size, inner = x.shape
    span = (size - 1) * dilation + 1
    if dilation > 1:
        spread = pad_axis(reshape(x, (outer * count, size, 1, inner)), 2, 0, dilation - 1)
        x = reshape(spread, (outer, count, size * dilation, inner))
    hops = -(-span // step)
    x = pad_axis(x, 2, 0, hops * step - x.shape[2])
    shifted = (pad_axis(narrow(x, 2, i * step, step), 1, i, hops - 1 - i) for i in range(hops))
    total = reshape(reduce(nn.add, shifted), (outer, (count + hops - 1) * step, inner))
    return narrow(total, 1, 0, (count - 1) * step + span)


@imports("unfold")
def unfold(x: Value, dim: int, size: int, step: int, out: TensorType) -> Value:
    x, axis = at_least_1d(x), axis_of(x, dim)
    rows = reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
    return reshape(move_axis(frames(rows, size, step), 2, 3), out.shape)


@imports("unfold_backward")
def unfold_backward(
    x: Value, shape: Sequence[int], dim: int, size: int, step: int, out: TensorType
) -> Value:
    axis = dim % len(shape)
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    total = overlap_add(move_axis(reshape(x, (outer, x.shape[axis], inner, size)), 3, 2), step)
    return reshape(pad_axis(total, 1, 0, shape[axis] - total.shape[1]), out.shape)


def _pairs(*sizes: Sequence[int]) -> list[tuple[int, int]]:
    return [(pair[0], pair[-1]) for pair in sizes]


@imports("im2col")
def im2col(x: Value, *window: Sequence[int], out: TensorType) -> Value:
    kernel, dilation, padding, stride = _pairs(*window)
    planes = math.prod(x.shape[:-2])
    x = nn.pad(reshape(x, (planes, *x.shape[-2:])), before=(0, *padding), after=(0, *padding))
    x = frames(x, kernel[0], stride[0], dilation[0])
    rows, width = x.shape[1], x.shape[3]
    x = frames(reshape(x, (x.size // width, width, 1)), kernel[1], stride[1], dilation[1])
    x = reshape(x, (planes, rows, kernel[0], x.shape[1], kernel[1]))
    return reshape(transpose(x, (0, 2, 4, 1, 3)), out.shape)


@imports("col2im")
def col2im(x: Value, *window: Sequence[int], out: TensorType) -> Value:
    space, kernel, dilation, padding, stride = _pairs(*window)
    axes = zip(space, kernel, dilation, padding, stride)
    rows, columns = ((n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, d, p, s in axes)
    planes = math.prod(out.shape[:-2])
    # The planes go last, so that the slices move long rows.
    x = reshape(cast(x, I32) if x.dtype == BOOL else x, (planes, *kernel, rows, columns))
    x = reshape(transpose(x, (3, 1, 4, 2, 0)), (rows * kernel[0], columns, kernel[1], planes))
    x = overlap_add(x, stride[1], dilation[1])
    width = x.shape[1]
    x = overlap_add(reshape(x, (1, rows, kernel[0], width * planes)), stride[0], dilation[0])
    x = reshape(x, (x.shape[1], width, planes))
    for axis in (0, 1):
        x = pad_axis(x, axis, -padding[axis], space[axis] + padding[axis] - x.shape[axis])
    return cast(reshape(move_axis(x, 2, 0), out.shape), out.dtype)
