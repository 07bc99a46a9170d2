"""Lowerings for the sums and extremes whose plain TOSA form an Ethos-U runs slowly."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, I16, I32, Shape
from fxdsl.lowering.decompose.pieces import part, reshaped
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.integer.fixed import Fixed, rescale, to_int32, total
from fxdsl.targets.tosa.integer.products import fixed_filter
from fxdsl.targets.tosa.integer.rules import is_integer_op
from fxdsl.targets.tosa.integer.values import as_image, is_narrow, read, write
from fxdsl.targets.tosa.limits import MAX_RANK

REDUCTIONS = RuleSet("lower-reductions")

_LONGEST_ROW = 128
"""So many int8 add up exactly in int16."""


@REDUCTIONS.rule(nn.sum, nn.mean, quantized=True)
def sum_by_convolution(x: Value, axes: Shape, op: TensorOp) -> Value | None:
    """A sum over pixels becomes a depthwise kernel of ones over each row, and a sum of the rows.

    Vela would transpose the whole image. A row of 16-bit pixels is rounded to its mean.
    """
    if x.rank != 4 or axes != (1, 2) or not is_integer_op(op):
        return None
    batch, height, width, channels = x.shape
    pixels = height * width
    if not 1 < width <= _LONGEST_ROW:
        width = max(n for n in range(1, _LONGEST_ROW + 1) if pixels % n == 0)
    if width == 1:
        return None
    image = read(x, (batch, pixels // width, width, channels))
    rows = fixed_filter(
        tosa.depthwise_conv2d, image, np.ones((1, width, channels, 1), I8), channels
    )
    sums = total(rescale(rows, I16, rows.scale * (1 if is_narrow(x) else width)), (1,))
    return write(sums.times(1 / pixels if op.kind is nn.mean else 1), op.output)


def halved_to_extreme(x: Value, axis: int, is_maximum: bool) -> Value:
    compare = tosa.maximum if is_maximum else tosa.minimum
    while (length := x.shape[axis]) > 1:
        half = math.ceil(length / 2)  # the halves of an odd row overlap
        halves = (part(x, axis, start, half) for start in (0, length - half))
        best = compare(*(to_int32(Fixed(data, 1.0)).data for data in halves))
        x = rescale(Fixed(best, 1.0), x.dtype, 1.0).data
    return x


@REDUCTIONS.rule(nn.amax, nn.amin)
def extreme_by_halves(x: Value, axes: Shape, op: TensorOp) -> Value | None:
    """A row's extreme becomes that of its two halves, over and over. Vela would transpose."""
    if axes != (x.rank - 1,) or x.dtype not in (I8, I16, I32) or x.rank > MAX_RANK or not x.size:
        return None
    rows = reshaped(x, *as_image(x.shape))
    return reshaped(halved_to_extreme(rows, rows.rank - 1, op.kind is nn.amax), *op.output.shape)
