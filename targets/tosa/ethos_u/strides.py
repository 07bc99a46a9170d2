"""Strides above 3, for which Vela would emit one operation for each output pixel."""

import math
from typing import cast

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import Shape
from fxdsl.lowering.decompose.pieces import like, padded, part, reshaped
from fxdsl.lowering.decompose.windows import (
    COMMON_STRIDE,
    POINTWISE,
    kernel_of,
    shorten_strides,
    span_of,
)
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.tosa.ethos_u.layers import is_plain_layer, weight_like
from fxdsl.targets.tosa.ethos_u.pools import by_axes

STRIDES = RuleSet("lower-long-strides")


def _acts_on(op: TensorOp, axis: int) -> bool:
    return max(kernel_of(op)[axis - 1], op.attrs["strides"][axis - 1]) > 1 or (
        op.output.shape[axis] != op.inputs[0].shape[axis]
    )


def _tiled_pool(op: TensorOp, axis: int) -> Value:
    """A pool of one axis whose windows lie side by side: each is a row of its own."""
    x, size, count = op.inputs[0], op.attrs["kernel"][axis - 1], op.output.shape[axis]
    inner = math.prod(x.shape[axis + 1 :])
    rows = reshaped(part(x, axis, 0, count * size), 1, op.output.size // inner, size, inner)
    return reshaped(like(op, rows, kernel=(1, size), strides=(1, 1)), *op.output.shape)


def _polyphase(op: TensorOp) -> Value:
    """A convolution of one row, with each stride's pixels as a row that the kernel spans."""
    x, weight, *bias = op.inputs
    stride, before, count = op.attrs["strides"][1], op.attrs["before"][1], op.output.shape[2]
    taps = math.ceil(weight.shape[2] / stride)
    rows = count + taps - 1
    image = padded(x, 2, before, rows * stride - before - x.shape[2])
    image = reshaped(image, math.prod(x.shape[:2]), rows, stride, x.shape[3])
    kernel = padded(nn.const(weight.array), 2, 0, taps * stride - weight.shape[2])
    kernel = weight_like(kernel.array.reshape(weight.shape[0], taps, stride, -1), weight)
    return reshaped(like(op, image, kernel, *bias, **POINTWISE), *op.output.shape)


@STRIDES.rule(nn.conv, nn.max_pool, nn.avg_pool, quantized=True)
def lower_long_stride(x: Value, strides: Shape, op: TensorOp) -> Value | None:
    """A stride above 3 becomes a reshape if the windows allow, or else a slice of the result."""
    if x.rank != 4 or max(strides) <= COMMON_STRIDE or not x.quant:
        return None
    if op.attrs.get("groups", 1) not in (1, x.shape[3]):
        return None
    axis = 1 if strides[0] > COMMON_STRIDE else 2
    before, after = (op.attrs[side][axis - 1] for side in ("before", "after"))
    if op.output.shape[axis] == 1 and before + x.shape[axis] + after == span_of(op)[axis - 1]:
        return like(op, *op.inputs, strides=resized(strides, [axis - 1], 1))
    is_dense = span_of(op) == kernel_of(op)
    if op.kind is nn.conv:
        if is_dense and is_plain_layer(op) and not _acts_on(op, 1):
            return _polyphase(op)
    elif _acts_on(op, 3 - axis):
        return by_axes(op)
    elif is_dense and kernel_of(op) == strides and not before + after:
        return _tiled_pool(op, axis)
    return cast(Value, shorten_strides.body(x, strides, op))
