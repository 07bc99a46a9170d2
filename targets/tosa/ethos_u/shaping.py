"""Other forms of `nn` ops, which give the same integers in fewer cycles of an Ethos-U."""

import math

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import I8, I16, I32, Quantization, Shape, tensor, without_ones
from fxdsl.lowering.decompose.pieces import like, merged, padded, part, reshaped
from fxdsl.lowering.decompose.windows import COMMON_STRIDE
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.integer.fixed import Fixed, rescale, to_int32
from fxdsl.targets.tosa.integer.values import as_image

SHAPING = RuleSet("shape-for-ethos-u")

_BRICK = 16
"""The NPU stores and moves channels in groups of this many."""


def _in_channels(x: Value, axis: int, factor: int) -> Value:
    """Each `factor` neighbours along a spatial axis of an image, side by side in the channels."""
    outer, between = math.prod(x.shape[: axis + 1]) // factor, math.prod(x.shape[axis + 1 : 3])
    moved = nn.transpose(reshaped(x, outer, factor, between, x.shape[3]), perm=(0, 2, 1, 3))
    return reshaped(moved, *resized(x.shape, [axis], x.shape[axis] // factor)[:3], factor * x.shape[3])


def _steps_per_output(taps: int, channels: int) -> int:
    """With few channels, the NPU takes four taps of eight channels at a time."""
    return math.ceil(taps / 4) * math.ceil(channels / 8)


def _is_worth_folding(kernel: Shape, channels: int, axis: int, stride: int, taps: int) -> bool:
    if stride > COMMON_STRIDE:  # Vela would compute each output on its own
        return True
    folded = _steps_per_output(kernel[0] * taps, channels * stride)
    is_free = axis == 2 and channels * stride <= _BRICK
    return is_free and folded < _steps_per_output(math.prod(kernel), channels)


def _is_plain_conv(op: TensorOp) -> bool:
    x, weight, *_ = op.inputs
    is_plain = op.attrs["groups"] == 1 and op.attrs["dilations"] == (1, 1)
    has_weights = weight.constant and weight.quant and weight.quant.axes in ((), (0,))
    return bool(is_plain and has_weights and x.quant and op.output.quant)


@SHAPING.rule(nn.conv, quantized=True)
def space_to_depth(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value | None:
    """Moves the pixels that a stride steps over into the channels, in stems and patch layers."""
    if not _is_plain_conv(op):
        return None
    window = {name: list(op.attrs[name]) for name in ("strides", "before", "after")}
    for axis in (2, 1):
        stride, before, size = window["strides"][axis - 1], window["before"][axis - 1], x.shape[axis]
        lead = -before % stride
        taps = math.ceil((lead + weight.shape[axis]) / stride)
        if _is_worth_folding(weight.shape[1:3], x.shape[3], axis, stride, taps):
            break
    else:
        return None
    # The folded pixels that the windows cover: padding before, the image, padding after.
    outside, covered = (before + lead) // stride, op.output.shape[axis] + taps - 1
    inside = min(covered - outside, math.ceil(size / stride))
    if inside < 1:
        return None
    image = _in_channels(padded(x, axis, 0, inside * stride - size), axis, stride)
    stored = quant.storage_cast(weight, out=tensor(weight.shape, weight.type.storage))
    rest = taps * stride - lead - weight.shape[axis]
    zeros = np.unique(weight.quant.zero_point)
    if zeros.size > 1:
        return None
    folded = _in_channels(padded(stored, axis, lead, rest, zeros.item()), axis, stride)
    for name, value in zip(window, (1, outside, covered - outside - inside)):
        window[name][axis - 1] = value
    weight = quant.storage_cast(folded, out=weight.type.with_shape(folded.shape))
    return like(op, image, weight, bias, **window)


@SHAPING.rule(nn.transpose)
def interleave_planes(x: Value, perm: Shape, op: TensorOp) -> Value | None:
    """Makes a few planes channels-last by a convolution whose weights pick elements.

    It sees the planes as rows, and runs of pixels as channels, and so moves whole bricks.
    """
    order = [axis for axis in perm if x.shape[axis] != 1]
    if x.type.storage not in (I8, I16) or len(order) < 2 or order[:-1] != sorted(order)[1:]:
        return None
    planes = x.shape[order[-1]]
    run = math.gcd(x.size // planes, _BRICK)
    if planes > 8 or run < 8 or x.size < 1024:
        return None
    plain = tensor(x.shape, x.type.storage)
    stored = quant.storage_cast(x, out=plain) if x.quant else x
    picks = np.eye(planes * run, dtype=I8).reshape(-1, run, planes, 1).transpose(0, 2, 3, 1)
    accumulator = I32 if plain.dtype == I8 else np.dtype("int64")
    sums = tosa.conv2d(
        reshaped(stored, 1, planes, x.size // (planes * run), run),
        nn.const(picks),
        nn.const(np.zeros(planes * run, accumulator)),
        tosa.single(0, plain.dtype),
        tosa.single(0),
        pad=(0,) * 4,
        stride=(1, 1),
        dilation=(1, 1),
        acc_type=accumulator,
    )
    pixels = reshaped(rescale(Fixed(sums, 1.0), plain.dtype, 1.0).data, *op.output.shape)
    return quant.storage_cast(pixels, out=op.output.type) if x.quant else pixels


@SHAPING.rule(nn.amax, nn.amin)
def extreme_by_halves(x: Value, axes: Shape, op: TensorOp) -> Value | None:
    """The extreme of the channels by comparing halves, 14 times faster than REDUCE_MAX there."""
    if axes != (x.rank - 1,) or x.dtype not in (I8, I16, I32) or x.shape[-1] == 1:
        return None
    compare, rows = tosa.maximum if op.kind is nn.amax else tosa.minimum, reshaped(x, *as_image(x.shape))
    while (length := rows.shape[-1]) > 1:
        half = (length + 1) // 2  # the halves of an odd row overlap
        halves = (part(rows, rows.rank - 1, start, half) for start in (0, length - half))
        best = compare(*(to_int32(Fixed(data, 1.0)).data for data in halves))
        rows = rescale(Fixed(best, 1.0), x.dtype, 1.0).data
    return reshaped(rows, *op.output.shape)
