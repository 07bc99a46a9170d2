"""Reading and writing parts of a tensor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import BOOL, U8, TensorType
from fxdsl.frontend.operands import (
    at_least_1d,
    axis_of,
    broadcast,
    cast,
    fixed,
    narrow,
    promoted,
    reshape,
    transpose,
)
from fxdsl.frontend.table import imports


def _position(index: int | None, size: int) -> int:
    """Where a slice starts, by Python's rules."""
    return 0 if index is None else max(index + size, 0) if index < 0 else index


@imports("slice")
def slice_(
    x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1, *, out: TensorType
) -> Value:
    axis = axis_of(x, dim)
    start = _position(start, x.shape[axis])
    stop = start + (out.shape[axis] - 1) * step + 1
    return nn.slice(x, axis=axis, start=start, stop=stop, step=step)


@imports("narrow.default")
def narrow_(x: Value, dim: int, start: int, length: int, out: TensorType) -> Value:
    return slice_(x, dim, start, out=out)


@imports("select")
def select(x: Value, dim: int, index: int, out: TensorType) -> Value:
    axis = axis_of(x, dim)
    return reshape(narrow(x, axis, _position(index, x.shape[axis]), 1), out.shape)


@imports("slice_scatter")
def slice_scatter(
    x: Value, source: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    axis, source = axis_of(x, dim), cast(source, x.dtype)
    size, count = x.shape[axis], source.shape[axis]
    if count == 0:
        return x
    start = _position(start, size)
    if step != 1:
        return nn.scatter(x, nn.const(start + step * np.arange(count)), source, axis=axis)
    spans = (0, start), None, (start + count, size - start - count)
    parts = [
        narrow(x, axis, *span) if span else source for span in spans if not span or span[1] != 0
    ]
    return nn.concat(*parts, axis=axis)


@imports("select_scatter")
def select_scatter(x: Value, source: Value, dim: int, index: int) -> Value:
    return slice_scatter(x, reshape(source, resized(x.shape, [axis_of(x, dim)])), dim, index)


@imports("embedding")
def embedding(table: Value, indices: Value, *_training: Any) -> Value:
    return nn.gather(table, indices, axis=0)


@imports("index_select")
def index_select(x: Value, dim: int, indices: Value, out: TensorType) -> Value:
    return reshape(nn.gather(at_least_1d(x), at_least_1d(indices), axis=axis_of(x, dim)), out.shape)


def _trimmed(x: Value, like: Value, but: int | None = None) -> Value:
    """The corner of `x` that is as large as `like`, on all axes but one."""
    for axis in range(x.rank):
        x = x if axis == but else narrow(x, axis, 0, like.shape[axis])
    return x


@imports("gather")
def gather(x: Value, dim: int, indices: Value, *, out: TensorType) -> Value:
    axis, indices = axis_of(x, dim), at_least_1d(indices)
    x = _trimmed(at_least_1d(x), indices, but=axis)
    return reshape(nn.gather_elements(x, indices, axis=axis), out.shape)


def _from_start(indices: Value, size: int) -> Value:
    """Negative indices count from the end."""
    return nn.select(indices < 0, indices + size, indices)


class _Indexed:
    """`x[indices]` as one index along one axis, into which the indexed axes are merged."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        by_axis = {axis: i for axis, i in enumerate(_without_masks(indices)) if i is not None}
        axes = list(by_axis)
        # Index axes stay in place if the indexed ones are neighbours, and otherwise come first.
        self.axis = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        others = [axis for axis in range(x.rank) if axis not in by_axis]
        self.perm = [*others[: self.axis], *axes, *others[self.axis :]]
        sizes = [x.shape[axis] for axis in others]
        self.outer, self.inner = sizes[: self.axis], sizes[self.axis :]
        merged = math.prod(x.shape[axis] for axis in axes)
        self.data = reshape(transpose(x, self.perm), (*self.outer, merged, *self.inner))
        self.index = _from_start(by_axis[axes[0]], x.shape[axes[0]])
        for axis in axes[1:]:
            index = _from_start(by_axis[axis], x.shape[axis])
            self.index = nn.add(*promoted(self.index * x.shape[axis], index))


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (BOOL, U8)


def _without_masks(indices: Sequence[Value | None]) -> list[Value | None]:
    result: list[Value | None] = []
    for index in indices:
        if _is_mask(index):
            result += map(nn.const, np.nonzero(fixed(index, "a mask that selects elements")))
        else:
            result.append(index)
    return result


@imports("index _unsafe_index")
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    indexed = _Indexed(x, indices)
    return nn.gather(indexed.data, indexed.index, axis=indexed.axis)


@imports("index_put _unsafe_index_put")
def index_put(
    x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    values = cast(values, x.dtype)
    indexed = _Indexed(x, indices)
    outer, inner, flat = indexed.outer, indexed.inner, reshape(indexed.index, [indexed.index.size])
    values = broadcast(values, (*outer, *indexed.index.shape, *inner))
    values = reshape(values, (*outer, flat.size, *inner))
    if accumulate:
        return NotImplemented
    result = nn.scatter(indexed.data, flat, values, axis=indexed.axis)
    result = reshape(result, (x.shape[axis] for axis in indexed.perm))
    return transpose(result, np.argsort(indexed.perm).tolist())


@imports("index_copy")
def index_copy(x: Value, dim: int, indices: Value, source: Value) -> Value:
    operands = map(at_least_1d, (x, indices, source))
    return reshape(nn.scatter(*operands, axis=axis_of(x, dim)), x.shape)
