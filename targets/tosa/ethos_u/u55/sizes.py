"""Transposes, sums and windows that are too large for these NPUs, in pieces that are not."""

import math
from collections.abc import Callable
from typing import cast

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import I32, Shape
from fxdsl.lowering.decompose.convolutions import unfold_kernel
from fxdsl.lowering.decompose.pieces import around, like, padded, part, reshaped
from fxdsl.lowering.decompose.windows import kernel_of, span_of, window_of, without_axis
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.movement import simplified_transpose
from fxdsl.targets.tosa.ethos_u.npus import MAX_AXIS
from fxdsl.targets.tosa.ethos_u.pools import average_by_convolution
from fxdsl.targets.tosa.ethos_u.reductions import halved_to_extreme
from fxdsl.targets.tosa.ethos_u.u55.constraints import (
    has_filter,
    has_pool,
    has_sum,
    has_transpose,
)

SIZES = RuleSet("split-large-ops")

_SWAP_SPACE = (0, 2, 1, 3)


def _pieces(x: Value, axis: int, longest: int) -> list[Value]:
    size = x.shape[axis]
    length = math.ceil(size / math.ceil(size / longest))
    return [part(x, axis, start, min(length, size - start)) for start in range(0, size, length)]


@SIZES.rule(nn.transpose)
def split_transpose(x: Value, perm: Shape, op: TensorOp) -> Value | None:
    """A large transpose becomes ones of three axes, and those are cut along an axis past 65,536."""
    if not x.size or has_transpose(x.shape, perm, x.type.storage):
        return None
    sizes, order = simplified_transpose(x.shape, perm)
    if order == sorted(order):
        return reshaped(x, *op.output.shape)
    if x.rank == 3 and perm == (0, 2, 1):
        axis = x.shape.index(max(x.shape))
        moved = [nn.transpose(piece, perm=perm) for piece in _pieces(x, axis, MAX_AXIS)]
        return nn.concat(*moved, axis=perm[axis])
    if has_transpose(sizes, tuple(order), x.type.storage):
        return reshaped(nn.transpose(reshaped(x, *sizes), perm=order), *op.output.shape)
    current = sorted(order)
    in_place = next(i for i in range(1, len(order)) if order[i] < order[i - 1])
    for group in order[in_place:]:
        before = math.prod(sizes[other] for other in current[: current.index(group)])
        x = reshaped(x, before, sizes[group], x.size // (before * sizes[group]))
        x = nn.transpose(x, perm=(0, 2, 1))
        current.append(current.pop(current.index(group)))
    return reshaped(x, *op.output.shape)


@SIZES.rule(tosa.reduce_sum, quantized=True)
def split_sum(x: Value, axis: int, op: TensorOp) -> Value | None:
    """A sum of over 65,536 elements becomes a sum of sums; so many columns are transposed."""
    if has_sum(x.shape, axis):
        return None
    if x.shape[axis] > MAX_AXIS:
        sums = [tosa.reduce_sum(piece, axis=axis) for piece in _pieces(x, axis, MAX_AXIS)]
        return tosa.reduce_sum(nn.concat(*sums, axis=axis), axis=axis)
    rows = nn.transpose(around(x, axis), perm=(0, 2, 1))
    return reshaped(tosa.reduce_sum(rows, axis=2), *op.output.shape)


@SIZES.rule(nn.amax, nn.amin)
def wide_extreme_by_halves(x: Value, axes: Shape, op: TensorOp) -> Value | None:
    """An int32 REDUCE_MAX or REDUCE_MIN becomes a MAXIMUM or MINIMUM of halves, over and over."""
    if x.dtype != I32 or not x.size:
        return None
    for axis in axes:
        x = halved_to_extreme(x, axis, op.kind is nn.amax)
    return x


def _fits(op: TensorOp) -> Callable[[Shape], bool]:
    if op.kind is nn.conv:
        return has_filter
    is_padded = op.kind is nn.avg_pool and any(op.attrs["before"] + op.attrs["after"])
    return lambda kernel: has_pool(kernel, is_padded)


@SIZES.rule(nn.conv, nn.max_pool, quantized=True)
def lay_kernel_flat(x: Value, weight: Value | None, op: TensorOp) -> Value | None:
    """A kernel that is too tall becomes a wide one, between transposes of the rows and columns.

    If it is too large either way, a pool goes axis by axis, and a convolution takes im2col.
    """
    if x.rank != 4 or not x.quant or (fits := _fits(op))(kernel := kernel_of(op)):
        return None
    _, *parameters = op.inputs
    if fits(kernel[::-1]):
        image, *weights = (nn.transpose(v, perm=_SWAP_SPACE) for v in (x, weight) if v)
        window = {name: sizes[::-1] for name, sizes in window_of(op).items()}
        return nn.transpose(like(op, image, *weights, *parameters[1:], **window), perm=_SWAP_SPACE)
    if op.kind is nn.conv:
        bias = parameters[1] if parameters[1:] else None
        return cast(Value, unfold_kernel.body(x, weight, bias, op))
    require(min(kernel) > 1, "its window has one axis")
    return like(op, like(op, x, **without_axis(op, 1)), **without_axis(op, 2))


@SIZES.rule(nn.avg_pool, quantized=True)
def large_average_by_convolution(x: Value, kernel: Shape, op: TensorOp) -> Value | None:
    """An average pool of a batch, or with a large window, becomes depthwise convolutions."""
    if x.rank != 4 or not x.quant or (x.shape[0] == 1 and _fits(op)(kernel)):
        return None
    return average_by_convolution(x, op)


@SIZES.rule(nn.max_pool, nn.avg_pool, quantized=True)
def split_long_pool(x: Value, op: TensorOp) -> Value | None:
    """A pool along an axis past 65,536 becomes one for each half of its result."""
    if x.rank != 4 or max(x.shape[1:]) <= MAX_AXIS:
        return None
    if (axis := x.shape.index(max(x.shape[1:]), 1)) == 3:
        return nn.concat(*(like(op, piece) for piece in _pieces(x, 3, MAX_AXIS)), axis=3)
    count, stride = op.output.shape[axis], op.attrs["strides"][axis - 1]
    require(count > 1, "it has one window")
    start = count // 2 * stride - op.attrs["before"][axis - 1]
    stop = start - stride + span_of(op)[axis - 1]
    require(0 <= start < x.shape[axis] >= stop, "its halves meet in the padding")
    unpadded = {side: resized(op.attrs[side], [axis - 1], 0) for side in ("before", "after")}
    first = like(op, part(x, axis, 0, stop), after=unpadded["after"])
    second = like(op, padded(x, axis, -start, 0), before=unpadded["before"])
    return nn.concat(first, second, axis=axis)
