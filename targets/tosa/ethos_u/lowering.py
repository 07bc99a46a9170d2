"""Lowerings for the ops whose plain TOSA form an Ethos-U runs slowly."""

import math

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import I8, I16, I32, I64, Array, Shape, tensor
from fxdsl.lowering.decompose.pieces import merged, part, reshaped, runs
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.shaping import BRICK
from fxdsl.targets.tosa.integer.fixed import Fixed, rescale, to_int32, total
from fxdsl.targets.tosa.integer.products import POINTWISE
from fxdsl.targets.tosa.integer.rules import is_integer_op
from fxdsl.targets.tosa.integer.values import as_image, is_narrow, read, write
from fxdsl.targets.tosa.limits import MAX_RANK

FASTER = RuleSet("lower-for-ethos-u", "Lowers the ops whose plain TOSA form is slow on Ethos-U.")

_MAX_PLANES = 8
_LEAST_PIXELS = 256
_LONGEST_SHUFFLE = 512
_LONGEST_ROW = 128
"""So many int8 add up exactly in int16."""


def _simplified(shape: Shape, perm: Shape) -> tuple[Shape, list[int]]:
    """A transpose without the axes of size one, and with those merged that stay neighbours."""
    order = [axis for axis in perm if shape[axis] != 1]
    if not order:
        return (), []
    groups = runs(shape, lambda axis: order.index(axis) - sorted(order).index(axis))
    places = [order.index(group[0]) for group in groups]
    return merged(shape, groups), sorted(range(len(groups)), key=places.__getitem__)


@FASTER.rule(nn.transpose)
def interleave_planes(x: Value, perm: Shape, op: TensorOp) -> Value | None:
    """Makes a few planes channels-last by a convolution whose weights pick elements.

    It sees the planes as rows, and runs of pixels as channels, and so moves whole bricks.
    """
    (sizes, order), dtype = _simplified(x.shape, perm), x.type.storage
    if dtype not in (I8, I16) or order not in ([1, 0], [0, 2, 1]) or not x.size:
        return None
    batch, planes, pixels = padded_to(sizes, 3)
    run = math.gcd(pixels, BRICK)
    if planes > _MAX_PLANES or run < BRICK // 2 or pixels < _LEAST_PIXELS:
        return None
    picks = np.eye(planes * run, dtype=I8).reshape(-1, run, planes, 1).transpose(0, 2, 3, 1)
    return _picked(reshaped(x, batch, planes, pixels // run, run), picks, op.output)


@FASTER.rule(nn.transpose)
def shuffle_channels(x: Value, perm: Shape, op: TensorOp) -> Value | None:
    """A transpose within short rows is a 1x1 convolution whose weights pick elements."""
    sizes, order = _simplified(x.shape, perm)
    if x.type.storage not in (I8, I16) or len(order) < 3 or order[0] != 0 or not x.size:
        return None
    if (row := math.prod(sizes[1:])) > _LONGEST_SHUFFLE or sizes[0] < BRICK:
        return None
    sources = np.arange(row).reshape(1, *sizes[1:]).transpose(order).ravel()
    picks = np.eye(row, dtype=I8)[sources].reshape(row, 1, 1, row)
    return _picked(reshaped(x, 1, 1, sizes[0], row), picks, op.output)


def _picked(image: Value, picks: Array, like: Value) -> Value:
    """The stored integers of `image`, convolved with zeros and ones."""
    dtype = image.type.storage
    image = quant.storage_cast(image, out=tensor(image.shape, dtype)) if image.quant else image
    sums = _sums(tosa.conv2d, Fixed(image, 1.0), picks, len(picks))
    picked = reshaped(rescale(sums, dtype, 1.0).data, *like.shape)
    return quant.storage_cast(picked, out=like.type) if like.quant else picked


def _sums(kind: OpKind, image: Fixed, weight: Array, outputs: int) -> Fixed:
    wide = I32 if image.dtype == I8 else I64
    zero_points = tosa.single(image.zero_point, image.dtype), tosa.single(0)
    operands = image.data, nn.const(weight), nn.const(np.zeros(outputs, wide)), *zero_points
    return Fixed(kind(*operands, **POINTWISE, acc_type=wide), image.scale)


@FASTER.rule(nn.sum, nn.mean, quantized=True)
def sum_by_convolution(x: Value, axes: Shape, op: TensorOp) -> Value | None:
    """Vela transposes an image to sum its pixels. A depthwise kernel of ones sums its rows."""
    if x.rank != 4 or axes != (1, 2) or not is_integer_op(op):
        return None
    _, height, width, channels = x.shape
    if not 1 < width <= _LONGEST_ROW or not is_narrow(x):
        return None
    rows = _sums(tosa.depthwise_conv2d, read(x), np.ones((1, width, channels, 1), I8), channels)
    sums = total(rescale(rows, I16, rows.scale), (1,))
    return write(sums.times(1 / (height * width) if op.kind is nn.mean else 1), op.output)


@FASTER.rule(nn.transpose)
def transpose_by_three_axes(x: Value, perm: Shape, op: TensorOp) -> Value | None:
    """Vela makes up to five passes of a transpose of four axes. This moves one axis per pass."""
    sizes, wanted = _simplified(x.shape, perm)
    current = sorted(wanted)
    if len(sizes) < 4 or wanted[-1] != current[-1] or sizes[-1] < BRICK // 2 or not x.size:
        return None
    last_moved = max((i for i in current[:-1] if wanted[i] > wanted[i + 1]), default=-1)
    for group in reversed(wanted[: last_moved + 1]):
        before = math.prod(sizes[other] for other in current[: current.index(group)])
        x = reshaped(x, before, sizes[group], x.size // (before * sizes[group]))
        x = nn.transpose(x, perm=(1, 0, 2))
        current.insert(0, current.pop(current.index(group)))
    return reshaped(x, *op.output.shape)


@FASTER.rule(nn.amax, nn.amin)
def extreme_by_halves(x: Value, axes: Shape, op: TensorOp) -> Value | None:
    """The extreme over the channels, by comparing one half of each row with the other."""
    if axes != (x.rank - 1,) or x.dtype not in (I8, I16, I32) or x.rank > MAX_RANK or not x.size:
        return None
    compare = tosa.maximum if op.kind is nn.amax else tosa.minimum
    rows = reshaped(x, *as_image(x.shape))
    while (length := rows.shape[-1]) > 1:
        half = (length + 1) // 2  # the halves of an odd row overlap
        halves = (part(rows, rows.rank - 1, start, half) for start in (0, length - half))
        best = compare(*(to_int32(Fixed(data, 1.0)).data for data in halves))
        rows = rescale(Fixed(best, 1.0), x.dtype, 1.0).data
    return reshaped(rows, *op.output.shape)
