"""Sorting, searching and running extremes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import BOOL, F32, I32, TensorType
from fxdsl.frontend.operands import (
    along,
    at_least_1d,
    axis_of,
    cast,
    full,
    iota,
    narrow,
    opmath,
    pad_axis,
    promoted,
    reshape,
)
from fxdsl.frontend.table import imports

Types = list[TensorType]


def _order(x: Value, dim: int, count: int | None, descending: bool) -> Value:
    x = at_least_1d(cast(x, I32) if x.dtype == BOOL else x)
    axis = axis_of(x, dim)
    count = x.shape[axis] if count is None else count
    return nn.argsort(x, axis=axis, count=count, descending=descending)


def _picked(x: Value, dim: int, indices: Value, out: Types) -> list[Any]:
    def values() -> Value:
        return nn.gather_elements(at_least_1d(x), indices, axis=axis_of(x, dim))

    return [lambda: reshape(values(), out[0].shape), lambda: reshape(indices, out[1].shape)]


@imports("sort")
def sort(
    x: Value, dim: int = -1, descending: bool = False, *, stable: Any = None, out: Types
) -> Any:
    return _picked(x, dim, _order(x, dim, None, descending), out)


@imports("topk")
def topk(
    x: Value, k: int, dim: int = -1, largest: bool = True, _: bool = True, *, out: Types
) -> Any:
    return _picked(x, dim, _order(x, dim, k, largest), out)


def _kth(x: Value, k: int, dim: int) -> Value:
    return narrow(_order(x, dim, k, False), axis_of(x, dim), k - 1, 1)


@imports("kthvalue")
def kthvalue(x: Value, k: int, dim: int = -1, keepdim: bool = False, *, out: Types) -> Any:
    return _picked(x, dim, _kth(x, k, dim), out)


@imports("median.dim")
def median_along(x: Value, dim: int, keepdim: bool = False, *, out: Types) -> Any:
    x, axis = at_least_1d(x), axis_of(x, dim)
    indices = _kth(x, (x.shape[axis] + 1) // 2, dim)
    if x.is_float:  # a NaN anywhere is the median
        is_nan = ~nn.equal(x, x)
        first_nan = nn.argmax(cast(is_nan, I32), axis=axis)
        indices = nn.select(nn.amax(is_nan, axes=[axis]), first_nan, indices)
    return _picked(x, dim, indices, out)


@imports("nanmedian.dim")
def nanmedian_along(x: Value, dim: int, keepdim: bool = False, *, out: Types) -> Any:
    """NaN sorts last, so the median lies halfway through the others."""
    x, axis = at_least_1d(x), axis_of(x, dim)
    count = nn.sum(cast(nn.equal(x, x), I32), axes=[axis])
    middle = nn.clamp(count - 1, min=0) / 2
    return _picked(x, dim, nn.gather_elements(_order(x, dim, None, False), middle, axis=axis), out)


def _of_all(along_axis: Callable[..., Any], x: Value, out: TensorType) -> Value:
    if x.size == 0:
        return full((), np.nan, out.dtype)
    return along_axis(reshape(x, [x.size]), 0, out=[out, out])[0]()


imports("median.default")(lambda x, out: _of_all(median_along, x, out))
imports("nanmedian.default")(lambda x, out: _of_all(nanmedian_along, x, out))


@imports("mode")
def mode(x: Value, dim: int = -1, keepdim: bool = False, *, out: Types) -> Any:
    """The least of the most frequent values, at its last place: where the longest run ends."""
    x, axis = at_least_1d(x), axis_of(x, dim)
    order, size = _order(x, dim, None, False), x.shape[axis]
    values = nn.gather_elements(cast(x, opmath(x.dtype)), order, axis=axis)
    places = along(iota(size), axis, x.rank)
    starts = nn.select(nn.equal(values, pad_axis(values, axis, 1, -1)), 0, places)
    ends = nn.argmax(places - _scan(starts, axis, nn.maximum), axis=axis)
    return _picked(x, dim, nn.gather_elements(order, ends, axis=axis), out)


@imports("nonzero_static")
def nonzero_static(x: Value, *, size: int, fill_value: int = -1, out: TensorType) -> Value:
    """Result k lies at the number of elements whose running count of nonzeros is at most k."""
    if x.size == 0:
        return full(out.shape, fill_value, out.dtype)
    counts = nn.cumsum(cast(cast(reshape(x, [x.size]), BOOL), I32), axis=0)
    flat = nn.sum(cast(counts <= np.arange(size)[:, None], I32), axes=[1])
    strides = np.array([math.prod(x.shape[axis + 1 :]) for axis in range(x.rank)])
    places = flat / strides
    places = places - places / np.array(x.shape) * np.array(x.shape)
    return cast(nn.select(flat < x.size, places, fill_value), out.dtype)


@imports("searchsorted")
def searchsorted(
    edges: Value, x: Any, *, out: TensorType, right: bool = False, side: Any = None, **_: Any
) -> Value:
    """Counts the edges below each element, so their order, and with it `sorter`, is no matter."""
    edges, x = promoted(edges, x)
    x = reshape(x, (*x.shape, 1))
    edges = edges if edges.rank == 1 else reshape(edges, (*edges.shape[:-1], 1, edges.shape[-1]))
    above = edges > x if right or side == "right" else edges >= x
    return reshape(nn.sum(cast(~above, out.dtype), axes=[above.rank - 1]), out.shape)


imports("bucketize")(lambda x, edges, *, out, **options: searchsorted(edges, x, out=out, **options))


@imports("histc")
def histc(x: Value, bins: int = 100, low: float = 0, high: float = 0) -> Value:
    if x.size == 0:
        return full((bins,), 0, x.dtype)
    values = reshape(cast(x, F32), (1, x.size))
    least, most = cast(low, F32), cast(high, F32)
    if low == high:  # the range of the data, made wider if that is one point
        least, most = nn.amin(values, axes=[1]), nn.amax(values, axes=[1])
        margin = cast(nn.equal(least, most), F32)
        least, most = least - margin, most + margin
    places = nn.clamp(nn.floor((values - least) * bins / (most - least)), max=bins - 1)
    hits = nn.equal(places, np.arange(bins)[:, None]) & (values <= most)
    return reshape(cast(nn.sum(cast(hits, I32), axes=[1]), x.dtype), [bins])


def _scan(x: Value, axis: int, combine: Callable[[Value, Value], Value]) -> Value:
    """Combines each element with all before it, in steps that double the distance."""
    size, distance = x.shape[axis], 1
    while distance < size:
        earlier, later = (narrow(x, axis, start, size - distance) for start in (0, distance))
        x = nn.concat(narrow(x, axis, 0, distance), combine(earlier, later), axis=axis)
        distance *= 2
    return x


@imports("cumprod")
def cumprod(x: Value, dim: int, *, dtype: Any = None, out: TensorType) -> Value:
    x = at_least_1d(cast(cast(x, out.dtype), opmath(out.dtype)))
    return reshape(cast(_scan(x, axis_of(x, dim), nn.mul), out.dtype), out.shape)


@imports("logcumsumexp _logcumsumexp")
def logcumsumexp(x: Value, dim: int, out: TensorType) -> Value:
    def combine(a: Value, b: Value) -> Value:  # two equal infinities have no distance
        return nn.maximum(a, b) + nn.softplus(nn.select(nn.equal(a, b), 0, -nn.abs(a - b)))

    x = at_least_1d(cast(x, opmath(out.dtype)))
    return reshape(cast(_scan(x, axis_of(x, dim), combine), out.dtype), out.shape)


def _running_extreme(name: str, extreme: Callable[[Value, Value], Value]) -> None:
    @imports(name)
    def entry(x: Value, dim: int, out: Types) -> list[Any]:
        x, axis = at_least_1d(cast(x, opmath(x.dtype))), axis_of(x, dim)
        values = _scan(x, axis, extreme)

        def indices() -> Value:
            places = along(iota(x.shape[axis]), axis, x.rank)
            is_record = nn.equal(x, values) | ~nn.equal(x, x)
            return _scan(nn.select(is_record, places, 0), axis, nn.maximum)

        shape = out[0].shape
        return [reshape(cast(values, out[0].dtype), shape), lambda: reshape(indices(), shape)]


_running_extreme("cummax", nn.maximum)
_running_extreme("cummin", nn.minimum)
