"""Other forms of pools, which an Ethos-U has or runs faster."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I16, Quantization, Shape
from fxdsl.lowering.decompose.pieces import like
from fxdsl.lowering.decompose.windows import window_of, without_axis
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa.ethos_u.layers import plain_weight
from fxdsl.targets.tosa.integer.fixed import MAX_I16
from fxdsl.targets.tosa.integer.values import magnitude_of

POOLS = RuleSet("reshape-pools")

_LARGEST_SQUARE = 25
"""The taps of a box filter past which two passes of one axis each are faster."""


def in_16_bits(x: Value) -> Quantization:
    """For an average of `x` that is rounded again later."""
    return Quantization.of(I16, magnitude_of(x) / MAX_I16)


def box_filter(x: Value, result: Quantization | None, kernel: Shape, **window: Shape) -> Value:
    """The mean of each window, padding included, as a depthwise convolution."""
    ones = plain_weight(np.ones((x.shape[3], *kernel, 1)), x, 1 / math.prod(kernel))
    return nn.conv(x, ones, groups=x.shape[3], dilations=(1, 1), quant=result, **window)


def average_by_convolution(x: Value, op: TensorOp) -> Value:
    """An average pool as box filters, and a product that makes up for the padding in them."""
    window, gains = window_of(op), np.ones((1, 1, 1, 1))
    axes = zip(window["kernel"], window["strides"], window["before"])
    for axis, (size, stride, before) in enumerate(axes, 1):
        starts = np.arange(op.output.shape[axis]) * stride - before
        counts = np.minimum(starts + size, x.shape[axis]) - np.maximum(starts, 0)
        if (counts != size).any():
            gains = gains * (size / counts.clip(1)).reshape(-1, *[1] * (3 - axis))
    finer = in_16_bits(x)
    if min(window["kernel"]) > 1 and math.prod(window["kernel"]) > _LARGEST_SQUARE:
        x, window = box_filter(x, finer, **without_axis(op, 1)), without_axis(op, 2)
    if (gains == 1).all():
        return box_filter(x, op.output.quant, **window)
    return nn.mul(box_filter(x, finer, **window), gains, quant=op.output.quant)


@POOLS.rule(nn.avg_pool, quantized=True)
def fold_padding_into_average(x: Value, op: TensorOp) -> Value | None:
    """`avg_pool(pad(x))` becomes a padded depthwise convolution, which also counts zeros."""
    if x.kind is not nn.pad or x.rank != 4 or x.attrs["value"] != 0 or not x.quant:
        return None
    window, sides = window_of(op), {side: x.attrs[side] for side in ("before", "after")}
    is_spatial = not any(sizes[0] or sizes[3] or any(window[s]) for s, sizes in sides.items())
    if not is_spatial or x.quant != x.inputs[0].quant:
        return None
    if math.prod(window["kernel"]) > _LARGEST_SQUARE:
        return None
    window |= {side: sizes[1:3] for side, sizes in sides.items()}
    return box_filter(x.inputs[0], op.output.quant, **window)


def by_axes(op: TensorOp) -> Value:
    """A pool as one down the columns, and one along the rows."""
    x = op.inputs[0]
    require(x.quant, "it is not quantized")
    between = x.quant if op.kind is nn.max_pool else in_16_bits(x)
    return like(op, rebuild(op, x, quant=between, **without_axis(op, 2)), **without_axis(op, 1))
