"""Enlarging images by whole factors. These NPUs only have the nearest pixel, by 2, 4 or 8."""

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import Array, Shape
from fxdsl.lowering.decompose.pieces import part, reshaped
from fxdsl.lowering.decompose.windows import POINTWISE
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.tosa.ethos_u.layers import plain_weight
from fxdsl.targets.tosa.ethos_u.pools import in_16_bits
from fxdsl.targets.tosa.ethos_u.u55.constraints import MAX_FILTER_HEIGHT, RESIZE_FACTORS

RESIZING = RuleSet("emulate-resizing")


def whole_factors(op: TensorOp) -> Shape | None:
    """By how much a resize enlarges an image, if it is one that these rules or the NPU have."""
    x, space, mode = op.inputs[0], op.attrs["space"], op.attrs["mode"]
    if x.rank != 4 or not x.size or any(new % old for old, new in zip(x.shape[1:], space)):
        return None
    factors = tuple(new // old for old, new in zip(x.shape[1:], space))
    is_filtered = mode == "linear" and max(factors) < MAX_FILTER_HEIGHT
    return factors if mode == "nearest" or is_filtered else None


def _repeated(x: Value, factors: Shape) -> Value:
    batch, height, width, channels = x.shape
    rows, columns = factors
    while height * width > 1 and rows % 2 == columns % 2 == 0:
        step = max(n for n in RESIZE_FACTORS if rows % n == columns % n == 0)
        image = reshaped(x, 1, batch * height, width, channels)
        height, width, rows, columns = height * step, width * step, rows // step, columns // step
        x = nn.resize(image, space=(batch * height, width), mode="nearest", quant=x.quant)
    x = nn.concat(*[reshaped(x, 1, batch * height, width, channels)] * columns, axis=3)
    x = nn.concat(*[x] * rows, axis=2)
    return reshaped(x, batch, height * rows, width * columns, channels)


def _tent(factor: int) -> Array:
    """The taps that make a linear ramp of repeated pixels, with the centres of pixels aligned."""
    return np.ones(factor) if factor % 2 else np.convolve(np.ones(factor), [1, 1])


@RESIZING.rule(nn.resize, quantized=True)
def resize_by_repeating(x: Value, mode: str, op: TensorOp) -> Value | None:
    """A resize by whole factors becomes steps of 2, 4 or 8 and copies of rows and columns.

    A bilinear one then smooths each axis with a depthwise convolution, over a repeated edge.
    """
    if not x.quant or (factors := whole_factors(op)) is None:
        return None
    if mode == "nearest":
        is_native = factors[0] == factors[1] in RESIZE_FACTORS and x.shape[0] == 1
        if is_native and x.size > x.shape[3]:
            return None
        return quant.quantize(_repeated(x, factors), quant=op.output.quant)
    for axis in (1, 2):
        first, last = (part(x, axis, start, 1) for start in (0, x.shape[axis] - 1))
        x = nn.concat(first, x, last, axis=axis)
    x = _repeated(x, factors)
    for axis, factor in enumerate(factors, 1):
        taps = _tent(factor)
        x = part(x, axis, factor - len(taps) // 2, op.output.shape[axis] + len(taps) - 1)
    for axis, result in ((1, in_16_bits(x)), (2, op.output.quant)):
        taps = _tent(factors[axis - 1])
        kernel = np.tile(taps, x.shape[3]).reshape(resized((x.shape[3], 1, 1, 1), [axis], -1))
        weight = plain_weight(kernel, x, 1 / taps.sum())
        x = nn.conv(x, weight, groups=x.shape[3], quant=result, **POINTWISE)
    return x
