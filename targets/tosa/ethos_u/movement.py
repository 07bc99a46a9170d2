"""Lowerings for the transposes whose plain TOSA form an Ethos-U runs slowly."""

import math

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import I8, I16, Array, Shape, tensor
from fxdsl.lowering.decompose.pieces import merged, reshaped, runs
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.npus import BRICK
from fxdsl.targets.tosa.integer.fixed import Fixed, rescale
from fxdsl.targets.tosa.integer.products import fixed_filter

MOVEMENT = RuleSet("lower-transposes")

_MAX_PLANES = 8
_LEAST_PIXELS = 256
_LONGEST_SHUFFLE = 512


def simplified_transpose(shape: Shape, perm: Shape) -> tuple[Shape, list[int]]:
    """A transpose without the axes of size one, and with those merged that stay neighbours."""
    order = [axis for axis in perm if shape[axis] != 1]
    if not order:
        return (), []
    groups = runs(shape, lambda axis: order.index(axis) - sorted(order).index(axis))
    places = [order.index(group[0]) for group in groups]
    return merged(shape, groups), sorted(range(len(groups)), key=places.__getitem__)


@MOVEMENT.rule(nn.transpose)
def interleave_planes(x: Value, perm: Shape, op: TensorOp) -> Value | None:
    """A transpose of a few planes to channels-last becomes a convolution by zeros and ones.

    It sees the planes as rows, and runs of pixels as channels, and so moves whole bricks.
    """
    (sizes, order), dtype = simplified_transpose(x.shape, perm), x.type.storage
    if dtype not in (I8, I16) or order not in ([1, 0], [0, 2, 1]) or not x.size:
        return None
    batch, planes, pixels = padded_to(sizes, 3)
    run = math.gcd(pixels, BRICK)
    if planes > _MAX_PLANES or run < BRICK // 2 or pixels < _LEAST_PIXELS:
        return None
    picks = np.eye(planes * run, dtype=I8).reshape(-1, run, planes, 1).transpose(0, 2, 3, 1)
    return _picked(reshaped(x, batch, planes, pixels // run, run), picks, op.output)


@MOVEMENT.rule(nn.transpose)
def shuffle_channels(x: Value, perm: Shape, op: TensorOp) -> Value | None:
    """A transpose within short rows becomes a 1x1 convolution by a permutation matrix."""
    sizes, order = simplified_transpose(x.shape, perm)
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
    sums = fixed_filter(tosa.conv2d, Fixed(image, 1.0), picks, len(picks))
    picked = reshaped(rescale(sums, dtype, 1.0).data, *like.shape)
    return quant.storage_cast(picked, out=like.type) if like.quant else picked


@MOVEMENT.rule(nn.transpose)
def transpose_by_three_axes(x: Value, perm: Shape, op: TensorOp) -> Value | None:
    """A transpose of four or more axes becomes one of three for each axis that moves.

    Vela would make up to five passes over the tensor.
    """
    sizes, wanted = simplified_transpose(x.shape, perm)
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
