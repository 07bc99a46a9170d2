"""Convolutions, pools and resizing in any number of dimensions, on [batch, *space, channels]."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import define_op
from fxdsl.dialects.nn.shapes import NUMBERS, common_dtype
from fxdsl.dialects.types import FLOATS, Array, Shape, TensorType, finite_range, tensor


def receptive_field(kernel: Shape, dilations: Shape) -> Shape:
    """How many elements a window spans."""
    return tuple((size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations))


def window_counts(
    space: Shape, kernel: Shape, strides: Shape, before: Shape, after: Shape, dilations: Shape
) -> Shape:
    """How many windows fit along each axis. What is left over at the end is not read."""
    axes = zip(space, receptive_field(kernel, dilations), strides, before, after)
    return tuple((n + low + high - span) // stride + 1 for n, span, stride, low, high in axes)


def _check_window(x: Value, steps: tuple[Shape, ...], paddings: tuple[Shape, ...]) -> None:
    check(x.rank >= 3, "x must be [batch, *space, channels]")
    lengths = {len(sizes) for sizes in steps + paddings}
    check(lengths == {x.rank - 2}, "each attribute needs one entry per spatial axis")
    check(min(map(min, steps)) > 0, "kernel, strides and dilations must be positive")


def _windowed_space(
    x: Value, kernel: Shape, strides: Shape, before: Shape, after: Shape, dilations: Shape
) -> Shape:
    _check_window(x, (kernel, strides, dilations), (before, after))
    check(min(before + after) >= 0, "padding cannot be negative")
    space = window_counts(x.shape[1:-1], kernel, strides, before, after, dilations)
    check(not any(isinstance(n, int) and n < 1 for n in space), "the window must fit the input")
    return space


def _taps(
    x: Array,
    fill: float,
    kernel: Shape,
    strides: Shape,
    before: Shape,
    after: Shape,
    dilations: Shape,
) -> Iterator[tuple[Shape, Array]]:
    """For each position in the kernel, the element of every window that lies under it."""
    counts = window_counts(x.shape[1:-1], kernel, strides, before, after, dilations)
    padded = np.pad(x, [(0, 0), *zip(before, after), (0, 0)], constant_values=fill)
    for tap in np.ndindex(*kernel):
        yield tap, padded[_tap_index(tap, counts, strides, dilations)]


def _tap_index(tap: Shape, counts: Shape, strides: Shape, dilations: Shape) -> tuple[slice, ...]:
    axes = zip(tap, counts, strides, dilations)
    return slice(None), *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in axes)


def _mix_channels(x: Array, weight: Array, groups: int) -> Array:
    """Applies one tap's [outputs, inputs / groups] weight to the last axis of x."""
    if weight.shape == (groups, 1):
        return x * weight[:, 0]
    rows = x.reshape(-1, groups, weight.shape[1]).swapaxes(0, 1)
    mixed = rows @ np.ascontiguousarray(weight).reshape(groups, -1, weight.shape[1]).swapaxes(1, 2)
    return mixed.swapaxes(0, 1).reshape(*x.shape[:-1], weight.shape[0])


def _filtered_type(
    x: Value, weight: Value, bias: Value | None, groups: int, space: Shape
) -> TensorType:
    check(groups > 0 and weight.shape[0] % groups == 0, "the groups must divide the outputs")
    check(x.shape[-1] == weight.shape[-1] * groups, "the weight must be [out, *kernel, in/groups]")
    check(bias is None or bias.shape == weight.shape[:1], "the bias must be [outputs]")
    return tensor((x.shape[0], *space, weight.shape[0]), common_dtype((x, weight, bias), NUMBERS))


def _conv_type(
    x: Value, weight: Value, bias: Value | None = None, *, groups: int, **window: Shape
) -> TensorType:
    return _filtered_type(x, weight, bias, groups, _windowed_space(x, weight.shape[1:-1], **window))


@define_op("nn.conv", _conv_type)
def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    strides: Shape,
    before: Shape,
    after: Shape,
    dilations: Shape,
    groups: int = 1,
) -> Array:
    """A convolution with a [outputs, *kernel, inputs / groups] weight, padded with zeros."""
    taps = _taps(x, 0, weight.shape[1:-1], strides, before, after, dilations)
    result = reduce(np.add, (_mix_channels(under, weight[:, *tap], groups) for tap, under in taps))
    return result if bias is None else result + bias


def _spread(space: Shape, kernel: Shape, strides: Shape, dilations: Shape) -> Shape:
    return tuple(
        (n - 1) * s + span for n, s, span in zip(space, strides, receptive_field(kernel, dilations))
    )


def _conv_transpose_type(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Shape,
    before: Shape,
    after: Shape,
    dilations: Shape,
    groups: int,
) -> TensorType:
    _check_window(x, (weight.shape[1:-1], strides, dilations), (before, after))
    check(min(before) >= 0, "before cannot be negative")
    full = _spread(x.shape[1:-1], weight.shape[1:-1], strides, dilations)
    space = tuple(n - low - high for n, low, high in zip(full, before, after))
    check(not any(isinstance(n, int) and n < 1 for n in space), "nothing is left after cropping")
    return _filtered_type(x, weight, bias, groups, space)


@define_op("nn.conv_transpose", _conv_transpose_type)
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    strides: Shape,
    before: Shape,
    after: Shape,
    dilations: Shape,
    groups: int = 1,
) -> Array:
    """A transposed convolution with a [outputs, *kernel, inputs / groups] weight.

    `before` and `after` are cropped from the full result; a negative `after` extends it.
    """
    full = _spread(x.shape[1:-1], weight.shape[1:-1], strides, dilations)
    extended = (n + max(0, -high) for n, high in zip(full, after))
    result = np.zeros((x.shape[0], *extended, weight.shape[0]), np.result_type(x, weight))
    for tap in np.ndindex(*weight.shape[1:-1]):
        index = _tap_index(tap, x.shape[1:-1], strides, dilations)
        result[index] += _mix_channels(x, weight[:, *tap], groups)
    result = result[:, *(slice(low, n - high) for n, low, high in zip(full, before, after))]
    return result if bias is None else result + bias


def _pool_type(x: Value, kernel: Shape, **window: Shape) -> TensorType:
    allowed = NUMBERS if "dilations" in window else FLOATS
    space = _windowed_space(x, kernel, **{"dilations": (1,) * len(kernel), **window})
    return tensor((x.shape[0], *space, x.shape[-1]), common_dtype((x,), allowed))


@define_op("nn.max_pool", _pool_type)
def max_pool(
    x: Array, *, kernel: Shape, strides: Shape, before: Shape, after: Shape, dilations: Shape
) -> Array:
    """The maximum of each window. Padding never wins."""
    lowest = -np.inf if x.dtype in FLOATS else finite_range(x.dtype)[0]
    taps = _taps(x, lowest, kernel, strides, before, after, dilations)
    return reduce(np.maximum, (under for _, under in taps))


@define_op("nn.avg_pool", _pool_type)
def avg_pool(x: Array, *, kernel: Shape, strides: Shape, before: Shape, after: Shape) -> Array:
    """The mean of each window. Padding is not counted."""

    def total(values: Array) -> Array:
        taps = _taps(values, 0, kernel, strides, before, after, (1,) * len(kernel))
        return reduce(np.add, (under for _, under in taps))

    return total(x) / total(np.ones((1, *x.shape[1:-1], 1), x.dtype))


def sample_points(old: int, new: int, mode: str) -> tuple[Array, Array, Array]:
    """For each element of a resized axis: its two neighbours, and the weight of the second."""
    steps = np.arange(new)
    if mode == "nearest":
        places = steps * old // new
    elif mode == "linear":
        places = np.maximum((steps + 0.5) * old / new - 0.5, 0)
    else:
        places = steps * (old - 1) / max(new - 1, 1)
    first = places.astype(np.int32)
    return first, np.minimum(first + 1, old - 1), places - first


def _resize_type(x: Value, space: Shape, mode: str) -> TensorType:
    check(x.rank == len(space) + 2 >= 3, "x must be [batch, *space, channels]")
    check(mode in ("nearest", "linear", "aligned"), "mode must be nearest, linear or aligned")
    sizes = (*space, *x.shape[1:-1])
    check(not any(isinstance(n, int) and n < 1 for n in sizes), "a spatial axis cannot be empty")
    return tensor((x.shape[0], *space, x.shape[-1]), common_dtype((x,), FLOATS))


@define_op("nn.resize", _resize_type, changes_nothing=lambda x, space, mode: True)
def resize(x: Array, *, space: Shape, mode: str) -> Array:
    """Samples x on another grid. Element i of an axis that goes from n to m elements lies at:

    `nearest`: floor(i * n / m); `linear`: (i + 0.5) * n / m - 0.5, held within the axis;
    `aligned`: i * (n - 1) / (m - 1). The last two interpolate linearly.
    """
    for axis, size in enumerate(space, 1):
        first, second, weight = sample_points(x.shape[axis], size, mode)
        if mode == "nearest":
            x = x.take(first, axis)
        else:
            weight = weight.astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
            x = x.take(first, axis) * (1 - weight) + x.take(second, axis) * weight
    return x
