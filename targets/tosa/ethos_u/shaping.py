"""Other shapes for convolutions and linear layers, with the same integers in fewer cycles."""

import math
from collections.abc import Iterable

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import Shape
from fxdsl.lowering.decompose.composites import swap_last_axes
from fxdsl.lowering.decompose.pieces import like, padded, part, reshaped
from fxdsl.lowering.decompose.windows import COMMON_STRIDE, POINTWISE, without_axis
from fxdsl.lowering.rules import RuleSet, captures, named, require, shared
from fxdsl.quantization.weights import real_array
from fxdsl.targets.tosa.ethos_u.layers import require_dense_layer, weight_like
from fxdsl.targets.tosa.ethos_u.npus import BRICK

WINDOWS = RuleSet("reshape-windows", "Rewrites the windows that Ethos-U runs slowly.")
HEADS = RuleSet("reshape-heads", "Lets linear layers split and merge attention's heads.")

_DEPTH = 64
"""The channels that an Ethos-U85 sums at a time in a 1x1 convolution."""

_SWAP_HEADS = (0, 2, 1, 3)
x, heads, weight, bias = captures("x heads weight bias")


def _in_channels(x: Value, axis: int, factor: int) -> Value:
    """Each `factor` neighbours along a spatial axis of an image, side by side in the channels."""
    outer, between = math.prod(x.shape[: axis + 1]) // factor, math.prod(x.shape[axis + 1 : 3])
    moved = reshaped(x, outer, factor, between, x.shape[3])
    moved = nn.transpose(moved, perm=_SWAP_HEADS) if between > 1 else moved
    space = resized(x.shape[:3], [axis], x.shape[axis] // factor)
    return reshaped(moved, *space, factor * x.shape[3])


def _space_to_depth(op: TensorOp, axis: int) -> Value:
    """The convolution with the pixels that one axis's stride steps over moved into channels."""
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


def _steps(taps: int, channels: int) -> int:
    """With few channels, the NPU takes four taps of eight channels at a time."""
    return math.ceil(taps / 4) * math.ceil(channels / 8)


@WINDOWS.rule(nn.conv, quantized=True)
def fold_width_stride(
    x: Value, weight: Value, strides: Shape, before: Shape, op: TensorOp
) -> Value:
    """Along the width, space-to-depth moves no data."""
    require_dense_layer(op)
    (_, height, width, channels), stride = weight.shape, strides[1]
    taps = math.ceil((-before[1] % stride + width) / stride)
    saves_steps = _steps(height * taps, channels * stride) < _steps(height * width, channels)
    is_stem = channels * stride <= BRICK and saves_steps and x.shape[2] % stride == 0
    require(is_stem or stride > COMMON_STRIDE, "the NPU has this stride, and enough channels")
    return _space_to_depth(op, 2)


@WINDOWS.rule(nn.conv, quantized=True)
def fold_height_stride(x: Value, weight: Value, strides: Shape, op: TensorOp) -> Value:
    """Vela would compute each output on its own. Rows of patches become images of a batch."""
    require_dense_layer(op)
    require(strides[0] > COMMON_STRIDE, "the NPU has this stride")
    if (weight.shape[1], op.attrs["before"][0], op.attrs["after"][0]) != (strides[0], 0, 0):
        return _space_to_depth(op, 1)
    rows = part(x, 1, 0, op.output.shape[1] * strides[0])
    patches = reshaped(rows, math.prod(op.output.shape[:2]), strides[0], *x.shape[2:])
    result = like(op, patches, *tuple(op.inputs)[1:], strides=(1, strides[1]))
    return reshaped(result, *op.output.shape)


@WINDOWS.rule(nn.max_pool, quantized=True)
def separate_max_pool(x: Value, kernel: Shape, strides: Shape, op: TensorOp) -> Value:
    """Overlapping windows read less as a maximum over rows and then one over columns."""
    require(x.rank == 4 and min(kernel) > 1, "the window is not 2-D")
    apart = kernel[0] * strides[1] + kernel[1]
    require(math.prod(kernel) > 1.4 * apart, "the windows overlap too little")
    rows = rebuild(op, x, quant=x.quant, **without_axis(op, 2))
    return like(op, rows, **without_axis(op, 1))


@WINDOWS.rule(nn.avg_pool, quantized=True)
def oversized_pool_to_mean(x: Value, kernel: Shape, before: Shape, op: TensorOp) -> Value:
    """Vela would sum all of a window that stands out over the whole image."""
    space = x.shape[1:-1]
    covers = kernel != space and (np.subtract(kernel, before) >= space).all()
    require(covers and set(op.output.shape[1:-1]) == {1}, "it is not one oversized window")
    return nn.mean(x, axes=range(1, x.rank - 1), out=op.output.type)


@HEADS.rule(
    nn.linear(nn.reshape(nn.transpose(heads, perm=_SWAP_HEADS)), weight, bias),
    quantized=True,
)
def merge_heads_in_linear(heads: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A linear layer on merged heads is a convolution whose kernel spans the heads."""
    require_dense_layer(op)
    _, count, _, size = heads.shape
    require(weight.shape[1] == count * size and size % BRICK == 0, "its rows are not whole heads")
    # The NPU rounds the taps up to four. The transpose costs as much as 128 MACs an element.
    require(weight.shape[0] * (-count % 4) / count < 128, "the transpose is cheaper")
    kernel = reshaped(weight, weight.shape[0], count, 1, size)
    result = nn.conv(heads, kernel, bias, quant=op.output.quant, **POINTWISE)
    return reshaped(result, *op.output.shape)


def _projection_behind(heads: Value) -> Value | None:
    """The linear layer that only `heads` reads, if that just splits its result into heads."""
    if heads.kind is not nn.transpose or heads.attrs["perm"] != _SWAP_HEADS or heads.shape[0] != 1:
        return None
    split = heads.inputs[0]
    if split.kind is not nn.reshape or (layer := split.inputs[0]).kind is not nn.linear:
        return None
    is_private = all(v.has_one_use() and v.quant == heads.quant for v in (heads, split, layer))
    return layer if is_private and layer.shape[-1] == math.prod(split.shape[2:]) else None


def _some_outputs(layer: Value, x: Value, parts: Iterable[slice]) -> list[Value]:
    """For each of `parts`, a linear layer on `x` that gives those outputs of `layer`."""
    require_dense_layer(layer.producer)
    _, weight, *bias = layer.inputs
    stored, offsets = weight.array, [real_array(b).astype(b.dtype) for b in bias]
    return [
        like(
            layer.producer,
            x,
            weight_like(stored[own], weight, own),
            *(nn.const(b[own]) for b in offsets),
        )
        for own in parts
    ]


@HEADS.rule(nn.slice(named("layer", shared(nn.linear(x, weight, bias)))), quantized=True)
def split_fused_linear(layer: Value, x: Value, op: TensorOp) -> Value:
    """One layer for Q, K and V is no faster than three, and its slices would be copied."""
    slices = [user for user in layer.users if isinstance(user, nn.slice.op_class)]
    by_channel = all(user.attrs["axis"] == layer.rank - 1 for user in slices)
    require(by_channel and len(slices) == len(layer.users), "it is not only cut into channels")
    require(sum(user.output.size for user in slices) <= layer.size, "the slices overlap")
    require(op.output.quant == layer.quant and op.output.shape[-1] >= _DEPTH, "the slice is narrow")
    own = slice(op.attrs["start"], op.attrs["stop"], op.attrs["step"])
    with Builder(layer.producer):  # so that the part keeps the layer's source location
        return _some_outputs(layer, x, [own])[0]


def _head_by_head(heads: Value) -> Value:
    """One linear layer per head, each of which writes its own part of the result."""
    if (layer := _projection_behind(heads)) is None or heads.shape[3] % _DEPTH:
        return heads
    _, count, length, size = heads.shape
    with Builder(layer.producer):
        rows = reshaped(layer.inputs[0], 1, 1, length, layer.inputs[0].shape[-1])
        parts = [slice(start, start + size) for start in range(0, count * size, size)]
        return nn.concat(*_some_outputs(layer, rows, parts), axis=1)


def _transposed_by_layer(heads: Value) -> Value:
    """Vela transposes a MATMUL's second operand. This cancels that, and the layer does it free."""
    if (layer := _projection_behind(heads)) is None:
        return heads
    _, count, length, size = heads.shape
    columns = swap_last_axes(reshaped(layer, 1, 1, length, count * size))
    return swap_last_axes(nn.reshape(columns, shape=(1, count, size, length)))


@HEADS.rule(nn.attention, quantized=True)
def split_heads_in_linear(query: Value, key: Value, value: Value, op: TensorOp) -> Value:
    """Lets the projections write their heads where attention reads them."""
    operands = _head_by_head(query), key, _transposed_by_layer(value)
    require(operands != (query, key, value), "no operand comes straight from a projection")
    return like(op, *operands, *tuple(op.inputs)[3:])
