"""Sampling an image at coordinates that are known only at run time.

The image becomes a table with a row of channels per pixel, so that one index picks a whole pixel.
Whole positions are int32 from the start, and only the fractions are floats.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import I32, Array, TensorType
from fxdsl.frontend.operands import (
    broadcast,
    cast,
    move_axis,
    narrow,
    opmath,
    reshape,
    transpose,
)
from fxdsl.frontend.table import imports

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
"""ATen's `GridSamplerInterpolation` and `GridSamplerPadding`."""


class _Tap(NamedTuple):
    """One of the neighbours along an axis that a sample mixes."""

    position: Value
    weight: Value | None


def _flat(x: Value) -> Value:
    return reshape(x, (x.size,))


def _linear_taps(at: Value, base: Any = None) -> list[_Tap]:
    """The neighbours of `at`, plus the whole numbers `base`."""
    low = nn.floor(at)
    position = cast(low, I32) if base is None else cast(low, I32) + base
    return [_Tap(position, None), _Tap(position + 1, at - low)]


def _sample(image: Value, batch: Value, taps: Sequence[list[_Tap]], zeros: bool) -> Value:
    """[sample, channel] from a channels-last image. Outside lie zeros, or else its border."""
    if zeros:
        margins = (0, *[1] * len(taps), 0)
        image = nn.pad(image, before=margins, after=margins)
    table = reshape(image, (image.size // image.shape[-1], image.shape[-1]))

    def mixed(rows: Value, axis: int) -> Value:
        if axis == len(taps):
            return nn.gather(table, rows, axis=0)
        size, values, weights = image.shape[axis + 1], [], []
        for position, weight in taps[axis]:
            position = nn.clamp(_flat(position) + int(zeros), min=0, max=size - 1)
            values.append(mixed(rows * size + position, axis + 1))
            weights.append(weight and reshape(cast(weight, image.dtype), (weight.size, 1)))
        # The weights add up to one, so the first is implied.
        result = values[0]
        for value, weight in zip(values[1:], weights[1:]):
            result = result + (value - values[0]) * weight
        return result

    return mixed(_flat(batch), 0)


def _reflected(at: Value, low: float, high: float) -> Value:
    """Folds `at` back and forth between the two."""
    if (span := high - low) == 0:
        return at * 0
    at = at - low
    return nn.abs(at - nn.floor(at * (0.5 / span) + 0.5) * (2 * span)) + low


def _cubic_taps(at: Value, size: int, padding: int, mirrors: tuple[float, float]) -> list[_Tap]:
    """Keys' cubic convolution with a = -0.75. PyTorch pads each neighbour, not the sample."""
    low = nn.floor(at)
    t, rest = at - low, 1 - (at - low)
    inner = [(x * 1.25 - 2.25) * x * x + 1 for x in (t, rest)]
    weights = [None, *inner, t * t * rest * -0.75]
    places = [low + step for step in (-1, 0, 1, 2)]
    if padding == _REFLECTION:
        places = [nn.round(_reflected(place, *mirrors)) for place in places]
    return [_Tap(cast(nn.clamp(x, min=-1, max=size), I32), w) for x, w in zip(places, weights)]


@imports("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(
    x: Value, grid: Value, mode: int, padding: int, aligned: bool, out: TensorType
) -> Value:
    count, taps = grid.shape[-1], []
    points = reshape(cast(grid, opmath(grid.dtype)), (grid.size // count, count))
    for axis, size in enumerate(x.shape[2:]):
        at = _flat(narrow(points, 1, count - 1 - axis, 1))
        at = at * ((size - aligned) / 2) + (size - 1) / 2
        mirrors = (0.0, size - 1.0) if aligned else (-0.5, size - 0.5)
        if mode == _BICUBIC:
            taps.append(_cubic_taps(at, size, padding, mirrors))
            continue
        at = _reflected(at, *mirrors) if padding == _REFLECTION else at
        at = nn.clamp(at, min=-1, max=size)
        taps.append([_Tap(cast(nn.round(at), I32), None)] if mode == _NEAREST else _linear_taps(at))
    batch = np.arange(x.shape[0], dtype=I32).repeat(points.shape[0] // x.shape[0])
    batch = nn.const(batch if x.shape[0] > 1 else batch[:1])
    rows = _sample(move_axis(x, 1, -1), batch, taps, padding == _ZEROS)
    return move_axis(reshape(rows, (*grid.shape[:-1], x.shape[1])), -1, 1)


@imports("torchvision::deform_conv2d")
def deform_conv2d(
    x: Value, weight: Value, offset: Value, mask: Value, bias: Value, *options: Any
) -> Value:
    """im2col by sampling, and then a 1x1 convolution."""
    strides, paddings, dilations = options[0:2], options[2:4], options[4:6]
    groups, fields, has_mask = options[6:]
    (batch, channels, *space), kernel = x.shape, weight.shape[2:]
    shape = batch, *offset.shape[2:], fields, *kernel
    offset = reshape(move_axis(cast(offset, opmath(x.dtype)), 1, -1), (math.prod(shape), 2))
    index, taps = np.indices(shape, I32, sparse=True), []
    for axis, size in enumerate(space):
        base = index[1 + axis] * strides[axis] + index[4 + axis] * dilations[axis] - paddings[axis]
        limit = size + 2 * paddings[axis]
        at = nn.clamp(_flat(narrow(offset, 1, axis, 1)), min=-limit, max=limit)
        taps.append(_linear_taps(at, np.broadcast_to(base, shape).ravel()))
    images = move_axis(reshape(x, (batch * fields, channels // fields, *space)), 1, -1)
    image = nn.const(np.broadcast_to(index[0] * fields + index[3], shape).ravel())
    columns = _sample(images, image, taps, zeros=True)
    if has_mask:
        columns = columns * reshape(move_axis(mask, 1, -1), (mask.size, 1))
    blocks = math.prod(kernel), channels // fields
    if groups == 1:  # the weight can take the order of the samples
        weight = move_axis(reshape(weight, (weight.shape[0] * fields, *blocks[::-1])), 1, 2)
    else:
        columns = move_axis(reshape(columns, (columns.shape[0] // blocks[0], *blocks)), 1, 2)
    columns = reshape(columns, (*shape[:3], channels * blocks[0]))
    weight = reshape(weight, (bias.size, 1, 1, weight.size // bias.size))
    window = {"strides": (1, 1), "dilations": (1, 1), "before": (0, 0), "after": (0, 0)}
    return move_axis(nn.conv(columns, weight, bias, groups=groups, **window), -1, 1)


@imports("torchvision::roi_align")
def roi_align(
    x: Value, rois: Value, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Value:
    rois, count = cast(rois, opmath(rois.dtype)), rois.shape[0]
    batch = cast(nn.round(narrow(rois, 1, 0, 1)), I32)
    starts, steps = [], []
    for column, bins in ((2, height), (1, width)):
        low, high = (narrow(rois, 1, i, 1) * scale - 0.5 * aligned for i in (column, column + 2))
        starts.append(low)
        steps.append((high - low if aligned else nn.clamp(high - low, min=1)) * (1 / bins))
    if ratio <= 0:
        axes = zip(starts, steps, (height, width), x.shape[2:])
        return _pool_by_products(x, batch, *(_adaptive_weights(*axis) for axis in axes))
    shape = count, height * ratio, width * ratio
    taps, inside = [], []
    for axis, size in enumerate(x.shape[2:]):
        at = starts[axis] + steps[axis] * ((np.arange(shape[axis + 1]) + 0.5) / ratio)
        at = reshape(at, (count, 1, shape[2]) if axis else (count, shape[1], 1))
        inside.append(cast((at >= -1) & (at <= size), x.dtype))
        line = _linear_taps(nn.clamp(at, min=0, max=size - 1))
        taps.append([_Tap(broadcast(p, shape), w and broadcast(w, shape)) for p, w in line])
    batch = broadcast(reshape(batch, (count, 1, 1)), shape)
    samples = _sample(move_axis(x, 1, -1), batch, taps, zeros=False)
    samples = samples * reshape(inside[0] * inside[1], (samples.shape[0], 1))
    bins = nn.mean(reshape(samples, (count * height, ratio, width * ratio, x.shape[1])), axes=[1])
    bins = nn.mean(reshape(bins, (count * height, width, ratio, x.shape[1])), axes=[2])
    return move_axis(reshape(bins, (count, height, width, x.shape[1])), -1, 1)


_NEAR_SAMPLES: Array = np.arange(6).reshape(-1, 1, 1, 1)
"""Adaptive samples lie over half a pixel apart, so no more than these come near one pixel."""


def _adaptive_weights(start: Value, step: Value, bins: int, size: int) -> Value:
    """[region, bin, pixel]: each pixel's share in a bin that takes ceil(step) samples."""
    start, step = (reshape(x, (x.size, 1, 1)) for x in (start, step))
    start, pixels = start + step * np.arange(bins)[:, None], np.arange(size)
    count = nn.ceil(step)
    share = nn.reciprocal(nn.clamp(count, min=1))
    gap = step * share
    first = nn.floor((pixels - 1 - start) / nn.clamp(gap, min=0.5) - 0.5)
    sample = nn.clamp(first, min=0) + _NEAR_SAMPLES
    at = start + (sample + 0.5) * gap
    weights = nn.clamp(1 - nn.abs(nn.clamp(at, min=0, max=size - 1) - pixels), min=0)
    weights = nn.select((sample < count) & (at >= -1) & (at <= size), weights, 0)
    return reshape(nn.sum(weights, axes=[0]), weights.shape[1:]) * share


def _pool_by_products(x: Value, batch: Value, rows: Value, columns: Value) -> Value:
    """Bilinear sampling is separable, so a bin is rows @ image @ columns."""
    (images, channels, height, width), (count, bins, _) = x.shape, rows.shape
    chosen = cast(nn.equal(batch, np.arange(images)), x.dtype)
    rows = reshape(cast(rows, x.dtype), (count, bins, 1, height))
    rows = rows * reshape(chosen, (count, 1, images, 1)) if images > 1 else rows
    table = reshape(transpose(x, (0, 2, 1, 3)), (images * height, channels * width))
    lines = reshape(rows, (count * bins, images * height)) @ table
    pooled = reshape(lines, (count, bins * channels, width)) @ move_axis(
        cast(columns, x.dtype), 1, 2
    )
    return move_axis(reshape(pooled, (count, bins, channels, columns.shape[1])), 2, 1)
