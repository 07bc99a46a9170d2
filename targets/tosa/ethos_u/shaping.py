"""Other shapes for convolutions and linear layers, with the same integers in fewer cycles."""

import math

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import Array, Quantization, Shape, tensor
from fxdsl.lowering.decompose.composites import swap_last_axes
from fxdsl.lowering.decompose.pieces import like, padded, part, reshaped
from fxdsl.lowering.decompose.windows import COMMON_STRIDE
from fxdsl.lowering.quantization.weights import real_array
from fxdsl.lowering.rules import RuleSet, captures, require

STEMS = RuleSet("reshape-stems", "Rewrites long strides, and strides over few channels.")
U85_LAYERS = RuleSet("reshape-for-u85", "Fills the MAC array, and lets layers do the transposes.")

BRICK = 16
"""The NPU stores and moves channels in groups of this many."""

_DEPTH = 64
"""The channels that an Ethos-U85 sums at a time in a 1x1 convolution."""

_SWAP_HEADS = (0, 2, 1, 3)


def _require_plain_weight(op: TensorOp) -> None:
    x, weight, *bias = op.inputs
    require(x.quant and op.output.quant, "it is not quantized")
    require(all(v.constant for v in (weight, *bias)), "the weight or the bias varies")
    q = weight.quant
    require(q and q.axes in ((), (0,)) and not q.zero_point.any(), "the weight is not symmetric")
    is_dense = op.attrs.get("groups", 1) == 1 and op.attrs.get("dilations", (1, 1)) == (1, 1)
    require(is_dense, "it is not a dense 2-D convolution")


def _weight(stored: Array, like: Value, outputs: slice | Array = slice(None)) -> Value:
    """Integers as a weight, with the scales that `like` has for these `outputs`."""
    q = like.quant
    assert q is not None
    scale = np.broadcast_to(q.scale.ravel(), like.shape[:1])[outputs]
    scale = scale.reshape(-1, *[1] * (stored.ndim - 1))
    own = Quantization.of(q.storage, scale, 0, (q.lowest, q.highest))
    return quant.storage_cast(nn.const(stored), out=tensor(stored.shape, like.dtype, own))


def _in_channels(x: Value, axis: int, factor: int) -> Value:
    """Each `factor` neighbours along a spatial axis of an image, side by side in the channels."""
    outer, between = math.prod(x.shape[: axis + 1]) // factor, math.prod(x.shape[axis + 1 : 3])
    moved = nn.transpose(reshaped(x, outer, factor, between, x.shape[3]), perm=_SWAP_HEADS)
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
    folded = _weight(_in_channels(kernel, axis, stride).array, weight)
    changed = {"strides": 1, "before": outside, "after": covered - outside - inside}
    window = {name: resized(op.attrs[name], [axis - 1], size) for name, size in changed.items()}
    return like(op, image, folded, *bias, **window)


def _steps(taps: int, channels: int) -> int:
    """With few channels, the NPU takes four taps of eight channels at a time."""
    return math.ceil(taps / 4) * math.ceil(channels / 8)


@STEMS.rule(nn.conv, quantized=True)
def fold_width_stride(weight: Value, strides: Shape, before: Shape, op: TensorOp) -> Value:
    """Along the width, space-to-depth moves no data."""
    _require_plain_weight(op)
    (_, height, width, channels), stride = weight.shape, strides[1]
    taps = math.ceil((-before[1] % stride + width) / stride)
    saves_steps = _steps(height * taps, channels * stride) < _steps(height * width, channels)
    is_stem = channels * stride <= BRICK and saves_steps
    require(is_stem or stride > COMMON_STRIDE, "the NPU has this stride, and enough channels")
    return _space_to_depth(op, 2)


@STEMS.rule(nn.conv, quantized=True)
def fold_height_stride(x: Value, weight: Value, strides: Shape, op: TensorOp) -> Value:
    """Vela would compute each output on its own. Rows of patches become images of a batch."""
    _require_plain_weight(op)
    require(strides[0] > COMMON_STRIDE, "the NPU has this stride")
    if (weight.shape[1], op.attrs["before"][0], op.attrs["after"][0]) != (strides[0], 0, 0):
        return _space_to_depth(op, 1)
    rows = part(x, 1, 0, op.output.shape[1] * strides[0])
    patches = reshaped(rows, math.prod(op.output.shape[:2]), strides[0], *x.shape[2:])
    result = like(op, patches, *tuple(op.inputs)[1:], strides=(1, strides[1]))
    return reshaped(result, *op.output.shape)


@U85_LAYERS.rule(nn.conv, quantized=True)
def pair_pixels(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A 1x1 convolution of 17 to 32 channels takes as long for two pixels as for one."""
    _require_plain_weight(op)
    is_pointwise = weight.shape[1:3] == (1, 1) and op.output.shape[:3] == x.shape[:3]
    require(is_pointwise and op.attrs["strides"] == (1, 1), "it is not 1x1")
    require(BRICK < x.shape[3] <= _DEPTH // 2, "it has too few or too many channels")
    require(x.shape[2] % 2 == 0, "the width is odd")
    pairs = np.kron(np.eye(2, dtype=weight.type.storage), weight.array[:, 0, 0])
    twice = _weight(pairs[:, None, None], weight, np.tile(np.arange(weight.shape[0]), 2))
    biases = bias and nn.const(np.tile(real_array(bias), 2), bias.dtype)
    return reshaped(like(op, _in_channels(x, 2, 2), twice, biases), *op.output.shape)


heads, weight, bias = captures("heads weight bias")


@U85_LAYERS.rule(
    nn.linear(nn.reshape(nn.transpose(heads, perm=_SWAP_HEADS)), weight, bias),
    quantized=True,
)
def merge_heads_in_linear(heads: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A linear layer on merged heads is a convolution whose kernel spans the heads."""
    _require_plain_weight(op)
    _, count, _, size = heads.shape
    require(weight.shape[1] == count * size and size % BRICK == 0, "its rows are not whole heads")
    # The NPU rounds the taps up to four. The transpose costs as much as 128 MACs an element.
    require(weight.shape[0] * (-count % 4) / count < 128, "the transpose is cheaper")
    window = {"strides": (1, 1), "before": (0, 0), "after": (0, 0), "dilations": (1, 1)}
    kernel = reshaped(weight, weight.shape[0], count, 1, size)
    result = nn.conv(heads, kernel, bias, quant=op.output.quant, **window)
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


def _head_by_head(heads: Value) -> Value:
    """One linear layer per head, each of which writes its own part of the result."""
    layer, size = _projection_behind(heads), heads.shape[3]
    if layer is None or size % _DEPTH or heads.shape[1] == 1:
        return heads
    _require_plain_weight(layer.producer)
    x, weight, *bias = layer.inputs
    with Builder(layer.producer):  # so that the parts keep the layer's source location
        stored, rows, parts = weight.array, reshaped(x, 1, 1, heads.shape[2], x.shape[-1]), []
        for start in range(0, weight.shape[0], size):
            own = slice(start, start + size)
            offsets = [nn.const(real_array(b)[own], b.dtype) for b in bias]
            parts.append(like(layer.producer, rows, _weight(stored[own], weight, own), *offsets))
    return nn.concat(*parts, axis=1)


def _transposed_by_layer(heads: Value) -> Value:
    """Vela transposes a MATMUL's second operand. This cancels that, and the layer does it free."""
    if (layer := _projection_behind(heads)) is None:
        return heads
    _, count, length, size = heads.shape
    columns = swap_last_axes(reshaped(layer, 1, 1, length, count * size))
    return swap_last_axes(nn.reshape(columns, shape=(1, count, size, length)))


@U85_LAYERS.rule(nn.attention, quantized=True)
def split_heads_in_linear(query: Value, key: Value, value: Value, op: TensorOp) -> Value:
    """Lets the projections write their heads where attention reads them."""
    operands = _head_by_head(query), _head_by_head(key), _transposed_by_layer(value)
    require(operands != (query, key, value), "no operand comes straight from a projection")
    return like(op, *operands, *tuple(op.inputs)[3:])
