"""Other shapes for windows and wide layers, with the same integers in fewer cycles."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import Shape
from fxdsl.lowering.decompose.pieces import like, padded, part, reshaped
from fxdsl.lowering.decompose.windows import COMMON_STRIDE, POINTWISE, without_axis
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa.ethos_u.layers import require_dense_layer, weight_like
from fxdsl.targets.tosa.ethos_u.npus import BRICK, MAX_AXIS

WINDOWS = RuleSet("reshape-windows", "Rewrites the windows that Ethos-U runs slowly.")


def _in_channels(x: Value, axis: int, factor: int) -> Value:
    """Each `factor` neighbours along a spatial axis of an image, side by side in the channels."""
    outer, between = math.prod(x.shape[: axis + 1]) // factor, math.prod(x.shape[axis + 1 : 3])
    moved = reshaped(x, outer, factor, between, x.shape[3])
    moved = nn.transpose(moved, perm=(0, 2, 1, 3)) if between > 1 else moved
    space = resized(x.shape[:3], [axis], x.shape[axis] // factor)
    return reshaped(moved, *space, factor * x.shape[3])


def _space_to_depth(op: TensorOp, axis: int) -> Value:
    """The convolution with the pixels within one axis's stride moved into channels."""
    x, weight, *bias = op.inputs
    stride, before = op.attrs["strides"][axis - 1], op.attrs["before"][axis - 1]
    lead = -before % stride
    taps = math.ceil((lead + weight.shape[axis]) / stride)
    # In folded pixels, the windows cover some padding, the image, and some more padding.
    outside, covered = (before + lead) // stride, op.output.shape[axis] + taps - 1
    inside = min(covered - outside, math.ceil(x.shape[axis] / stride))
    require(inside > 0, "the windows read only padding")
    image = _in_channels(padded(x, axis, 0, inside * stride - x.shape[axis]), axis, stride)
    kernel = padded(nn.const(weight.array), axis, lead, taps * stride - lead - weight.shape[axis])
    folded = weight_like(_in_channels(kernel, axis, stride).array, weight)
    changed = {"strides": 1, "before": outside, "after": covered - outside - inside}
    window = {name: resized(op.attrs[name], [axis - 1], size) for name, size in changed.items()}
    return like(op, image, folded, *bias, **window)


def _passes(taps: int, channels: int) -> int:
    """The passes over a kernel of few channels: the NPU takes four taps of eight at a time."""
    return math.ceil(taps / 4) * math.ceil(channels / 8)


@WINDOWS.rule(nn.conv, quantized=True)
def fold_width_stride(
    x: Value, weight: Value, strides: Shape, before: Shape, op: TensorOp
) -> Value:
    """A convolution of `[w, c]` with stride s becomes one of `[w / s, s * c]` with stride 1.

    Along the width, this space-to-depth moves no data. It fills the MACs that a stem leaves idle.
    """
    require_dense_layer(op)
    (_, height, width, channels), stride = weight.shape, strides[1]
    taps = math.ceil((-before[1] % stride + width) / stride)
    saves_passes = _passes(height * taps, channels * stride) < _passes(height * width, channels)
    is_stem = channels * stride <= BRICK and saves_passes and x.shape[2] % stride == 0
    require(is_stem or stride > COMMON_STRIDE, "the NPU has this stride, and enough channels")
    return _space_to_depth(op, 2)


@WINDOWS.rule(nn.conv, quantized=True)
def fold_height_stride(x: Value, weight: Value, strides: Shape, op: TensorOp) -> Value:
    """A vertical stride above 3 becomes space-to-depth, or a batch of the rows of patches.

    Vela would emit one operation for each output pixel.
    """
    require_dense_layer(op)
    require(strides[0] > COMMON_STRIDE, "the NPU has this stride")
    if (weight.shape[1], op.attrs["before"][0], op.attrs["after"][0]) != (strides[0], 0, 0):
        return _space_to_depth(op, 1)
    rows = part(x, 1, 0, op.output.shape[1] * strides[0])
    patches = reshaped(rows, math.prod(op.output.shape[:2]), strides[0], *x.shape[2:])
    result = like(op, patches, *tuple(op.inputs)[1:], strides=(1, strides[1]))
    return reshaped(result, *op.output.shape)


@WINDOWS.rule(nn.linear, quantized=True)
def spread_wide_linear(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A linear layer with over 65,536 inputs becomes a convolution whose kernel spans them."""
    (outputs, inputs), taps = weight.shape, math.ceil(weight.shape[1] / MAX_AXIS)
    require(taps > 1, "the NPU has this many channels")
    require_dense_layer(op)
    spare = -inputs % taps
    image = reshaped(padded(x, x.rank - 1, 0, spare), 1, x.size // inputs, taps, -(-inputs // taps))
    kernel = np.pad(weight.array, ((0, 0), (0, spare))).reshape(outputs, 1, taps, -1)
    result = nn.conv(image, weight_like(kernel, weight), bias, quant=op.output.quant, **POINTWISE)
    return reshaped(result, *op.output.shape)


@WINDOWS.rule(nn.max_pool, quantized=True)
def separate_max_pool(x: Value, kernel: Shape, strides: Shape, op: TensorOp) -> Value:
    """A max pool whose windows overlap much becomes one down the columns and one along the rows."""
    require(x.rank == 4 and min(kernel) > 1, "the window is not 2-D")
    apart = kernel[0] * strides[1] + kernel[1]
    require(math.prod(kernel) > 1.4 * apart, "the windows overlap too little")
    rows = rebuild(op, x, quant=x.quant, **without_axis(op, 2))
    return like(op, rows, **without_axis(op, 1))


@WINDOWS.rule(nn.avg_pool, quantized=True)
def oversized_pool_to_mean(x: Value, kernel: Shape, before: Shape, op: TensorOp) -> Value:
    """An average pool whose one window is larger than the image becomes a mean.

    Vela would sum the padding too.
    """
    space = x.shape[1:-1]
    covers = kernel != space and (np.subtract(kernel, before) >= space).all()
    require(covers and set(op.output.shape[1:-1]) == {1}, "it is not one oversized window")
    return nn.mean(x, axes=range(1, x.rank - 1), out=op.output.type)
