"""Convolutions whose images leave most of HTP's tiles empty, in shapes that fill them."""

import math
from collections.abc import Callable

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I32, Array, Quantization, tensor
from fxdsl.lowering.decompose.pieces import like, part, reshaped
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.quantization.constants import real_array
from fxdsl.targets.qnn.tuning.tiles import CHANNELS, ROWS

PLAIN, ALTERNATIVES = RuleSet("reshape-windows-for-htp"), RuleSet("window-alternatives")

_MOST_COLOURS = 4
_SHORTEST_SEQUENCE = 64


def _planes(x: Value) -> Value | None:
    """The channels-first image that `x` is a transpose of, with or without its quantization."""
    inner = x.inputs[0] if x.kind is quant.quantize else x
    is_image = inner.kind is nn.transpose and inner.attrs["perm"] == (0, 2, 3, 1)
    return inner.inputs[0] if is_image and x.shape[0] == 1 and x.shape[3] <= _MOST_COLOURS else None


def _require_plain_weight(op: TensorOp) -> None:
    require(all(value.constant for value in op.inputs[1:]), "the weight or the bias varies")
    q = op.inputs[1].quant
    require(not q or (q.axes in ((), (0,)) and not q.zero_point.any()), "the weight has offsets")


def _weight_like(weight: Value, stored: Array) -> Value:
    """A weight whose outputs are those of `weight`, repeated as a whole."""
    if (q := weight.quant) is not None and q.axes:
        scale = np.tile(q.scale, (len(stored) // weight.shape[0], 1, 1, 1))
        q = Quantization.of(q.storage, scale, 0, (q.lowest, q.highest))
    return nn.constant(value=Constant(stored), out=tensor(stored.shape, weight.dtype, q))


def _fold_pixels(op: TensorOp, pixels: int) -> Value:
    """A first convolution on blocks of `pixels` neighbours, each of which gives several outputs."""
    x, weight, *bias = op.inputs
    planes = _planes(x)
    require(planes, "it does not read a channels-first image of few channels")
    require(op.attrs["groups"] == 1 and op.attrs["dilations"] == (1, 1), "it is not dense")
    _require_plain_weight(op)
    assert planes is not None
    (_, height, width, colours), (outputs, rows, taps, _) = x.shape, weight.shape
    (down, stride), (top, left) = op.attrs["strides"], op.attrs["before"]
    require(width % pixels == 0 and pixels % stride == 0, "the blocks do not divide the image")
    require(op.output.shape[2] * stride == width >= ROWS * pixels, "it is cropped or narrow")
    lead, phases = math.ceil(left / pixels), pixels // stride
    blocks = math.ceil((lead * pixels - left + pixels - stride + taps) / pixels)
    require(blocks > lead, "the windows read only padding")
    spread = np.zeros((phases, outputs, rows, blocks * pixels, colours), weight.type.storage)
    for phase, stored in enumerate([weight.array] * phases):
        start = lead * pixels - left + phase * stride
        spread[phase, :, :, start : start + taps] = stored
    spread = spread.reshape(-1, rows, blocks, pixels, colours).swapaxes(3, 4)
    kernel = _weight_like(weight, spread.reshape(-1, rows, blocks, colours * pixels))
    planes = quant.quantize(planes, quant=x.quant) if x.quant else planes
    image = nn.transpose(
        reshaped(planes, colours, height, width // pixels, pixels), perm=(1, 2, 0, 3)
    )
    image = reshaped(image, 1, height, width // pixels, colours * pixels)
    offsets = [nn.const(np.tile(real_array(b), phases), b.dtype) for b in bias]
    window = {"before": (top, lead), "after": (op.attrs["after"][0], blocks - 1 - lead)}
    return reshaped(
        like(op, image, kernel, *offsets, strides=(down, 1), **window), *op.output.shape
    )


def _usual_pixels(op: TensorOp) -> int | None:
    """The block that pays whatever the image's size, if one does."""
    taps, stride = op.inputs[1].shape[2], op.attrs["strides"][-1]
    is_odd_and_strided = stride == 2 and taps % 2
    if not op.is_quantized:
        return 4 if is_odd_and_strided and taps >= 5 else None
    if op.inputs[0].type.storage.itemsize > 1:
        return None
    return 8 if is_odd_and_strided else max(stride, 16) if taps == stride > 2 else None


@PLAIN.rule(nn.conv, quantized=True)
def fold_stem_pixels(op: TensorOp) -> Value | None:
    """`conv(transpose(image))` becomes a convolution with neighbouring pixels in its channels.

    Transposing a channels-first image then moves runs of pixels and not single ones, and three
    colours no longer take a tile of 32 channels.
    """
    pixels = op.output.rank == 4 and _usual_pixels(op)
    return _fold_pixels(op, pixels) if pixels else None


def _folding(pixels: int) -> Callable[[TensorOp], Value]:
    def fold(op: TensorOp) -> Value:
        require(op.output.rank == 4 and _usual_pixels(op) != pixels, "the plain rule does this")
        return _fold_pixels(op, pixels)

    fold.__doc__ = f"As `fold-stem-pixels`, with {pixels} pixels to a block."
    return fold


for _pixels in (4, 8, 16):
    ALTERNATIVES.rule(nn.conv, quantized=True, name=f"fold-{_pixels}-pixels")(_folding(_pixels))


def _repays_the_copy(op: TensorOp) -> bool:
    """Whether folding a sequence pays whatever its length."""
    x, weight, stride = op.inputs[0], op.inputs[1], op.attrs["strides"][-1]
    uses_per_element = weight.size // (x.shape[-1] * stride)
    return not op.is_quantized and (stride == 1 or uses_per_element >= 512)


@PLAIN.rule(nn.conv, quantized=True)
def fold_sequence_into_rows(op: TensorOp) -> Value | None:
    """A 1-D convolution becomes one on eight rows, each with a margin from its neighbours.

    As a single row, the sequence would use an eighth of each tile.
    """
    return _fold_sequence(op) if _repays_the_copy(op) else None


@ALTERNATIVES.rule(nn.conv, quantized=True)
def fold_light_sequence(op: TensorOp) -> Value | None:
    """As `fold-sequence-into-rows`, for integer and light layers, whose copy may cost more."""
    return None if _repays_the_copy(op) else _fold_sequence(op)


def _fold_sequence(op: TensorOp) -> Value:
    x, weight, *_ = op.inputs
    require(x.rank == 4 and x.shape[:2] == op.output.shape[:2] == (1, 1), "it is not one row")
    require(op.output.shape[2] >= _SHORTEST_SEQUENCE and weight.shape[1] == 1, "it is short")
    require(x.shape[3] >= CHANNELS and weight.constant, "it is shallow, or its weight varies")
    stride, left, length = op.attrs["strides"][1], op.attrs["before"][1], x.shape[2]
    field = (weight.shape[2] - 1) * op.attrs["dilations"][1] + 1
    count = math.ceil(op.output.shape[2] / ROWS)
    width = (count - 1) * stride + field
    require(field > 1 and 2 * width <= 3 * count * stride, "the margins would outweigh the rows")
    places = np.arange(ROWS)[:, None] * count * stride + np.arange(width) - left
    inside = places.clip(0, length - 1)
    pixels = nn.gather(reshaped(x, length, x.shape[3]), nn.const(inside.ravel(), I32), axis=0)
    rows = reshaped(pixels, 1, ROWS, width, x.shape[3])
    if any((left, op.attrs["after"][1])):
        rows = nn.mul(rows, (places == inside)[None, :, :, None], quant=x.quant)
    window = {"strides": (1, stride), "before": (0, 0), "after": (0, 0)}
    result = like(op, rows, *tuple(op.inputs)[1:], **window)
    flat = reshaped(result, ROWS * count, op.output.shape[3])
    return reshaped(part(flat, 0, 0, op.output.shape[2]), *op.output.shape)


def _convolved_behind(x: Value) -> Value | None:
    """The result of a convolution, or of activations on one, that `x` is a private view of."""
    source = x
    while source.kind in (nn.reshape, nn.slice) and source.has_one_use():
        source = source.inputs[0]
    layer = source
    while layer.kind is not None and layer.kind.elementwise and layer.inputs[0].rank == 4:
        layer = layer.inputs[0]
    return source if source is not x and layer.kind is nn.conv and source.has_one_use() else None


@PLAIN.rule(*(k for k in nn.ELEMENTWISE_OPS if len(k.operand_names) == 1), quantized=True)
def activate_before_reshape(op: TensorOp) -> Value | None:
    """`f(reshape(conv))` becomes `reshape(f(conv))`, so that HTP runs `f` on the layer's tiles."""
    views, x = [], op.inputs[0]
    if (source := _convolved_behind(x)) is None or 8 * x.size < 7 * source.size:
        return None
    while x is not source:
        views.append(x.producer)
        x = x.inputs[0]
    if any(view.output.quant != source.quant for view in views):
        return None
    result = like(op, source)
    for view in reversed(views):
        result = view.kind(result, **view.attrs)
    return result
