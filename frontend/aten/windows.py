"""Convolutions and pools. Each is built channels-last, between two transposes."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.windows import receptive_field
from fxdsl.dialects.types import I64, Array, Shape, TensorType
from fxdsl.frontend.operands import move_axis, reshape
from fxdsl.frontend.table import imports

Sizes = int | Sequence[int]


def _each(sizes: Sizes, count: int) -> Shape:
    """One size per spatial axis, where PyTorch lets one stand for all."""
    sizes = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return sizes * count if len(sizes) == 1 else sizes


def channels_last(x: Value, count: int, build: Callable[[Value], Value]) -> Value:
    """Applies `build` to `x`, which has `count` spatial axes and may lack the batch axis."""
    if x.rank == count + 1:
        result = channels_last(reshape(x, (1, *x.shape)), count, build)
        return reshape(result, result.shape[1:])
    return move_axis(build(move_axis(x, 1, -1)), -1, 1)


@imports("conv1d conv2d conv3d")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Value:
    count = weight.rank - 2
    window = {"strides": _each(stride, count), "dilations": _each(dilation, count)}
    if padding == "same":
        spans = receptive_field(weight.shape[2:], window["dilations"])
        before, after = tuple((n - 1) // 2 for n in spans), tuple(n // 2 for n in spans)
    else:
        before = after = _each(0 if isinstance(padding, str) else padding, count)
    window |= {"before": before, "after": after}
    weight = move_axis(weight, 1, -1)
    return channels_last(x, count, lambda x: nn.conv(x, weight, bias, groups=groups, **window))


@imports("conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Value:
    inputs, outputs, *kernel = weight.shape
    count = len(kernel)
    if groups == 1:
        weight = move_axis(weight, 0, -1)
    else:
        grouped = reshape(weight, (groups, inputs // groups, outputs, *kernel))
        weight = reshape(move_axis(grouped, 1, -1), (groups * outputs, *kernel, inputs // groups))
    before = _each(padding, count)
    after = tuple(low - extra for low, extra in zip(before, _each(output_padding, count)))
    window = {"strides": _each(stride, count), "dilations": _each(dilation, count)}
    window |= {"before": before, "after": after, "groups": groups}
    return channels_last(x, count, lambda x: nn.conv_transpose(x, weight, bias, **window))


@imports("convolution _convolution")
def convolution(x: Value, weight: Value, bias: Value | None, *window: Any) -> Value:
    stride, padding, dilation, transposed, output_padding, groups, *_ = window
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)


class _Window:
    """A pool's window. In ceil mode the last one may stick out past the padding, by `overhang`."""

    def __init__(self, x: Value, out: TensorType, count: int, *sizes: Sizes) -> None:
        kernel, stride, padding, dilation, ceil_mode = sizes
        self.kernel, self.strides = _each(kernel, count), _each(stride or kernel, count)
        self.padding, self.dilations = _each(padding, count), _each(dilation, count)
        self.space, self.counts = x.shape[-count:], out.shape[-count:]
        spans = receptive_field(self.kernel, self.dilations)
        axes = zip(self.counts, self.strides, spans, self.space, self.padding)
        self.overhang = [
            max((n - 1) * s + k - size - 2 * p, 0) if ceil_mode else 0 for n, s, k, size, p in axes
        ]

    @property
    def attrs(self) -> dict[str, Shape]:
        after = tuple(map(sum, zip(self.padding, self.overhang)))
        return {
            "kernel": self.kernel,
            "strides": self.strides,
            "before": self.padding,
            "after": after,
        }

    def positions(self) -> list[Array]:
        """For each spatial axis, the [window, tap] positions in the input, padding included."""
        axes = zip(self.counts, self.strides, self.padding, self.kernel, self.dilations)
        return [np.arange(n)[:, None] * s - p + np.arange(k) * d for n, s, p, k, d in axes]


def max_pool(
    count: int,
    x: Value,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    out: Any,
) -> Any:
    has_indices = isinstance(out, list)
    window = _Window(
        x, out[0] if has_indices else out, count, kernel, stride, padding, dilation, ceil_mode
    )
    result = channels_last(
        x, count, partial(nn.max_pool, dilations=window.dilations, **window.attrs)
    )
    return (
        [result, lambda: _where_largest(x, window.positions(), out[1])] if has_indices else result
    )


def _window_elements(x: Value, positions: list[Array]) -> tuple[Value, Array]:
    """The elements of each window as [..., window, tap], and their flat spatial positions."""
    count = len(positions)
    flat = np.zeros((1, 1), I64)
    for taps, size in zip(positions, x.shape[-count:]):
        # A tap in the padding repeats a real one, so the first maximum stays the first.
        inside = np.ma.masked_outside(taps, 0, size - 1)
        taps = np.clip(taps, inside.min(1).data[:, None], inside.max(1).data[:, None])
        flat = flat[:, None, :, None] * size + taps[None, :, None, :]
        flat = flat.reshape(-1, flat.shape[2] * flat.shape[3])
    rows = reshape(x, (math.prod(x.shape[:-count]), math.prod(x.shape[-count:])))
    return nn.gather(rows, nn.const(flat), axis=1), flat


def _where_largest(x: Value, positions: list[Array], out: TensorType) -> Value:
    elements, flat = _window_elements(x, positions)
    first_taps = nn.const(np.arange(len(flat))[:, None] * flat.shape[1])
    taps = nn.argmax(elements, axis=2) + first_taps
    return reshape(nn.gather(nn.const(flat.ravel()), taps, axis=0), out.shape)


def avg_pool(
    count: int,
    x: Value,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
    *,
    out: TensorType,
) -> Value:
    window = _Window(x, out, count, kernel, stride, padding, 1, ceil_mode)
    if not x.is_float:
        return _integer_mean(x, window, _divisors(window, count_padding, divisor), out)
    result = channels_last(x, count, partial(nn.avg_pool, **window.attrs))
    if divisor is None and not (count_padding and any(window.padding)):
        return result
    return result * (_divisors(window, False, None) / _divisors(window, count_padding, divisor))


def _divisors(window: _Window, count_padding: bool, divisor: int | None) -> Array:
    """What the sum of each window is divided by."""
    margins = [padding * count_padding for padding in window.padding]
    axes = zip(window.positions(), margins, window.space)
    counts = [((at >= -margin) & (at < size + margin)).sum(1) for at, margin, size in axes]
    return np.asarray(divisor or reduce(np.multiply.outer, counts))


def _integer_mean(x: Value, window: _Window, divisors: Array, out: TensorType) -> Value:
    others = (0,) * (x.rank - len(window.space))
    x = nn.pad(x, before=others + window.padding, after=others + window.attrs["after"])
    elements, _ = _window_elements(x, [at + n for at, n in zip(window.positions(), window.padding)])
    return reshape(nn.sum(elements, axes=[2]), out.shape) / divisors


def _adaptive_positions(size: int, count: int) -> tuple[Array, Array]:
    """Where each of `count` windows starts, and where it stops."""
    windows = np.arange(count)
    return windows * size // count, -(-(windows + 1) * size // count)


def _even_kernel(x: Value, out: TensorType, count: int) -> Shape | None:
    pairs = list(zip(x.shape[-count:], out.shape[-count:]))
    return (
        tuple(size // n for size, n in pairs) if all(size % n == 0 for size, n in pairs) else None
    )


def adaptive_avg_pool(count: int, x: Value, _: Sizes, *, out: TensorType) -> Value:
    axes = range(x.rank - count, x.rank)
    if all(out.shape[axis] == 1 for axis in axes):
        return nn.mean(x, axes=axes)
    if kernel := _even_kernel(x, out, count):
        return avg_pool(count, x, kernel, out=out)
    for axis in axes:
        starts, stops = _adaptive_positions(x.shape[axis], out.shape[axis])
        at = np.arange(x.shape[axis])[:, None]
        x = mix_along(x, axis, ((starts <= at) & (at < stops)) / (stops - starts))
    return x


def mix_along(x: Value, axis: int, weights: Array) -> Value:
    """Multiplies one axis of `x` by an [old size, new size] matrix."""
    return move_axis(move_axis(x, axis, -1) @ nn.const(weights, x.dtype), -1, axis)


def adaptive_max_pool(count: int, x: Value, _: Sizes, *, out: list[TensorType]) -> list[Any]:
    if kernel := _even_kernel(x, out[0], count):
        return max_pool(count, x, kernel, out=out)
    positions = []
    for size, windows in zip(x.shape[-count:], out[0].shape[-count:]):
        starts, stops = _adaptive_positions(size, windows)
        taps = starts[:, None] + np.arange((stops - starts).max())
        positions.append(np.minimum(taps, stops[:, None] - 1))
    result = reshape(nn.amax(_window_elements(x, positions)[0], axes=[2]), out[0].shape)
    return [result, lambda: _where_largest(x, positions, out[1])]


for _n in (1, 2, 3):
    imports(f"max_pool{_n}d max_pool{_n}d_with_indices")(partial(max_pool, _n))
    imports(f"avg_pool{_n}d")(partial(avg_pool, _n))
    imports(f"adaptive_avg_pool{_n}d _adaptive_avg_pool{_n}d")(partial(adaptive_avg_pool, _n))
    imports(f"adaptive_max_pool{_n}d")(partial(adaptive_max_pool, _n))
