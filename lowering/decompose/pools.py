"""Pools and resizing in terms of simpler ops. Both work on each axis separately."""

import math
from functools import partial, reduce

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Array, Shape
from fxdsl.lowering.decompose.composites import in_float32
from fxdsl.lowering.decompose.pieces import extremes, like, require_one_scale, reshaped
from fxdsl.lowering.decompose.windows import STILL, span_of, taps, window_of
from fxdsl.lowering.rules import RuleSet, require

POOLS = RuleSet("simplify-pools")


def _requantized(x: Value, op: TensorOp) -> Value:
    wanted = op.output.quant
    if x.quant == wanted:
        return x
    return quant.quantize(x, quant=wanted) if wanted else quant.dequantize(x)


@POOLS.rule(nn.max_pool, nn.avg_pool, quantized=True)
def pool_to_reduction(x: Value, kernel: Shape, before: Shape, after: Shape, op: TensorOp) -> Value:
    """A pool whose one window is the whole image becomes `amax` or `mean`."""
    require(kernel == x.shape[1:-1] and not any(before + after), "there are several windows")
    reduction = nn.amax if op.kind is nn.max_pool else nn.mean
    return reduction(x, axes=range(1, x.rank - 1), quant=op.output.quant)


@POOLS.rule(nn.max_pool, nn.avg_pool, nn.resize, quantized=True)
def pool_3d_to_2d(x: Value, op: TensorOp) -> Value:
    """A 3-D pool or resize becomes one along the depth, and one over each plane."""
    require(x.rank > 4 and x.size, "it is not 3-D, or is empty")
    require_one_scale(x)
    batch, depth, *plane, channels = x.shape
    columns = reshaped(x, batch, depth, math.prod(plane), channels)
    still = {**STILL, "space": math.prod(plane)}
    window = {name: (sizes[0], still[name]) for name, sizes in window_of(op).items()}
    columns = rebuild(op, columns, quant=columns.quant, **window)
    planes = reshaped(columns, batch * columns.shape[1], *plane, channels)
    window = {name: sizes[1:] for name, sizes in window_of(op).items()}
    return reshaped(like(op, planes, **window), *op.output.shape)


@POOLS.rule(nn.max_pool, quantized=True)
def pad_before_max_pool(x: Value, before: Shape, after: Shape, op: TensorOp) -> Value:
    """A padded max pool becomes `max_pool(pad(x))`, with a fill that never wins."""
    require(any(before + after), "it has no padding")
    x = nn.pad(x, before=(0, *before, 0), after=(0, *after, 0), value=extremes(x.dtype)[0])
    return like(op, x, before=[0] * len(before), after=[0] * len(after))


@POOLS.rule(nn.max_pool, quantized=True)
def max_pool_to_maximum(x: Value, op: TensorOp) -> Value:
    """A max pool becomes the `maximum` of one shifted slice for each tap, axis by axis."""
    for axis in range(1, x.rank - 1):
        x = reduce(partial(nn.maximum, quant=x.quant), taps(op, x, axis, extremes(x.dtype)[0]))
    return _requantized(x, op)


def _along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape(-1, *[1] * (rank - axis - 1))


@POOLS.rule(nn.avg_pool)
@in_float32
def avg_pool_to_sum(x: Value, strides: Shape, before: Shape, op: TensorOp) -> Value:
    """An average pool becomes a sum of shifted slices, over the count that are not padding."""
    for axis, (stride, low, span) in enumerate(zip(strides, before, span_of(op)), 1):
        starts = np.arange(op.output.shape[axis]) * stride - low
        counts = np.minimum(starts + span, x.shape[axis]) - np.maximum(starts, 0)
        x = reduce(nn.add, taps(op, x, axis, 0)) / _along(counts.clip(0), axis, x.rank)
    return x


@POOLS.rule(nn.resize, quantized=True)
def resize_nearest_to_gather(x: Value, space: Shape, mode: str, op: TensorOp) -> Value:
    """A resize to the nearest pixel becomes one gather by constant indices for each axis."""
    require(mode == "nearest", "it interpolates")
    for axis, size in enumerate(space, 1):
        x = nn.gather(x, nn.const(nn.sample_points(x.shape[axis], size, mode)[0]), axis=axis)
    return _requantized(x, op)


@POOLS.rule(nn.resize)
@in_float32
def resize_linear_to_gather(x: Value, space: Shape, mode: str) -> Value:
    """A linear resize becomes, for each axis, the weighted sum of two gathers."""
    require(mode != "nearest", "it does not interpolate")
    for axis, size in enumerate(space, 1):
        if size != x.shape[axis]:
            *neighbours, weight = nn.sample_points(x.shape[axis], size, mode)
            first, second = (nn.gather(x, nn.const(n), axis=axis) for n in neighbours)
            weight = _along(weight, axis, x.rank)
            x = first * (1 - weight) + second * weight
    return x
