"""Reading and writing parts of a tensor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.fx import Node

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import inverse, resized
from fxdsl.dialects.types import BOOL, I32, I64, U8, Array, TensorType
from fxdsl.frontend.aten.division import divide_down
from fxdsl.frontend.aten.elementwise import add
from fxdsl.frontend.aten.reductions import vector_norm
from fxdsl.frontend.operands import (
    Operand,
    Scalar,
    along,
    at_least_1d,
    axis_of,
    broadcast,
    cast,
    fixed,
    full,
    iota,
    known,
    narrow,
    promoted,
    reshape,
    transpose,
)
from fxdsl.frontend.table import imports, refuse_unless

Indices = Sequence[Value | None]


def _position(index: int | None, size: int) -> int:
    """Where a slice starts, by Python's rules."""
    return 0 if index is None else max(index + size, 0) if index < 0 else index


def _from_start(indices: Value, size: int) -> Value:
    """Negative indices count from the end."""
    return nn.select(indices < 0, indices + cast(size, indices.dtype), indices)


def _run_of(start: int | Scalar | None, count: int, step: int, size: int) -> Value:
    """The indices that a slice takes."""
    if isinstance(start, Scalar):
        return iota(count) * step + _from_start(cast(start, I64), size)
    return iota(count) * step + cast(_position(start, size), I64)


@imports("slice")
def slice_(
    x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1, *, out: TensorType
) -> Value:
    axis = axis_of(x, dim)
    if isinstance(start, Scalar):
        return nn.gather(x, _run_of(start, out.shape[axis], step, x.shape[axis]), axis=axis)
    start = _position(start, x.shape[axis])
    stop = start + (out.shape[axis] - 1) * step + 1
    return nn.slice(x, axis=axis, start=start, stop=stop, step=step)


@imports("narrow")
def narrow_(x: Value, dim: int, start: Any, length: int, out: TensorType) -> Value:
    return slice_(x, dim, Scalar(start) if isinstance(start, Value) else start, out=out)


@imports("select")
def select(x: Value, dim: int, index: Any, out: TensorType) -> Value:
    kept = x.type.with_shape(resized(x.shape, [axis_of(x, dim)]))
    return reshape(slice_(x, dim, index, out=kept), out.shape)


@imports("slice_scatter")
def slice_scatter(
    x: Value, source: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    axis, source = axis_of(x, dim), cast(source, x.dtype)
    size, count = x.shape[axis], source.shape[axis]
    if count == 0:
        return x
    if step != 1 or isinstance(start, Scalar):
        return nn.scatter(x, _run_of(start, count, step, size), source, axis=axis)
    start = _position(start, size)
    head = [narrow(x, axis, 0, start)] if start != 0 else []
    tail = [narrow(x, axis, start + count, size - start - count)] if start + count != size else []
    return nn.concat(*head, source, *tail, axis=axis)


@imports("select_scatter")
def select_scatter(x: Value, source: Value, dim: int, index: Any) -> Value:
    return slice_scatter(x, reshape(source, resized(x.shape, [axis_of(x, dim)])), dim, index)


def _offsets(shape: Sequence[int], strides: Sequence[int], first: int) -> Array:
    steps = np.indices(shape, sparse=True)
    return np.broadcast_to(sum(map(np.multiply, steps, strides), first), shape)


def _strided(node: Node, shape: Sequence[int], strides: Sequence[int], first: int | None) -> Array:
    """The flat indices, in the node's first operand, of a view of that operand's memory."""
    source: Any = node.all_input_nodes[0].meta["val"]
    refuse_unless(type(source.numel()) is int, "its operand must have a static shape")
    held = _offsets(source.shape, source.stride(), source.storage_offset()).ravel()
    wanted = _offsets(shape, strides, source.storage_offset() if first is None else first)
    order = np.argsort(held)
    indices = order[np.searchsorted(held, wanted, sorter=order).clip(max=held.size - 1)]
    refuse_unless((held[indices] == wanted).all(), "it reads memory outside of its operand")
    return indices


@imports("as_strided prims::as_strided")
def as_strided(x: Value, shape: Any, strides: Any, first: Any = None, *, node: Node) -> Value:
    return nn.gather(reshape(x, [x.size]), nn.const(_strided(node, shape, strides, first)), axis=0)


@imports("as_strided_scatter prims::as_strided_scatter")
def as_strided_scatter(
    x: Value, source: Value, shape: Any, strides: Any, first: Any = None, *, node: Node
) -> Value:
    return _put_flat(x, _strided(node, shape, strides, first), source)


@imports("diagonal_scatter")
def diagonal_scatter(x: Value, source: Value, *diagonal: int) -> Value:
    return _put_flat(x, np.arange(x.size).reshape(x.shape).diagonal(*diagonal), source)


def _put_flat(x: Value, indices: Array, source: Value) -> Value:
    refuse_unless(np.unique(indices).size == indices.size, "it writes an element twice")
    flat, source = reshape(x, [x.size]), reshape(cast(source, x.dtype), [source.size])
    return reshape(nn.scatter(flat, nn.const(indices.ravel()), source, axis=0), x.shape)


@imports("embedding")
def embedding(table: Value, indices: Value, *_training: Any) -> Value:
    return nn.gather(table, indices, axis=0)


@imports("embedding_renorm")
def embedding_renorm(table: Value, indices: Value, limit: float, p: float) -> Value:
    """Shrinks the rows that are looked up, where their norm exceeds the limit."""
    rows = table.shape[0]
    norms = vector_norm(table, p, 1, out=table.type.with_shape((rows, 1)))
    is_used = scatter(full((rows,), 0, I32), 0, reshape(indices, [indices.size]), 1) > 0
    shrinks = reshape(is_used, (rows, 1)) & (norms > limit)
    return nn.select(shrinks, table * (limit / (norms + 1e-7)), table)


@imports("index_select")
def index_select(x: Value, dim: int, indices: Value, out: TensorType) -> Value:
    return reshape(nn.gather(at_least_1d(x), at_least_1d(indices), axis=axis_of(x, dim)), out.shape)


@imports("index_copy")
def index_copy(x: Value, dim: int, indices: Value, source: Value) -> Value:
    operands = map(at_least_1d, (x, indices, source))
    return reshape(nn.scatter(*operands, axis=axis_of(x, dim)), x.shape)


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


_REDUCE = {None: "none", "add": "add", "sum": "add", "mean": "add", "multiply": "mul"}
_REDUCE |= {"prod": "mul", "amax": "max", "amin": "min"}


@imports("scatter")
def scatter(x: Value, dim: int, indices: Value, source: Operand, *, reduce: Any = None) -> Value:
    if indices.size == 0:
        return x
    if x.dtype == BOOL and reduce is not None:
        return cast(scatter(cast(x, I32), dim, indices, source, reduce=reduce), BOOL)
    whole, indices, axis = at_least_1d(x), at_least_1d(indices), axis_of(x, dim)
    source = _trimmed(at_least_1d(source), indices) if isinstance(source, Value) else source
    operands = _trimmed(whole, indices, but=axis), indices, full(indices.shape, source, x.dtype)
    result = nn.scatter_elements(*operands, axis=axis, reduce=_REDUCE[reduce])
    for other in range(whole.rank):  # puts the corner back, one axis at a time
        if result.shape[other] != whole.shape[other]:
            result = slice_scatter(_trimmed(whole, result, but=other), result, other)
    return reshape(result, x.shape)


imports("scatter_add")(lambda *operands: scatter(*operands, reduce="add"))


@imports("scatter_reduce")
def scatter_reduce(
    x: Value, dim: int, indices: Value, source: Value, reduce: str, *, include_self: bool = True
) -> Value:
    if not include_self:  # any of its updates is a neutral start for an extreme
        x = scatter(x, dim, indices, {"sum": 0, "mean": 0, "prod": 1}.get(reduce, source))
    result = scatter(x, dim, indices, source, reduce=reduce)
    if reduce != "mean":
        return result
    counts = scatter(full(x.shape, int(include_self), x.dtype), dim, indices, 1, reduce="add")
    return (nn.div if x.is_float else divide_down)(result, nn.clamp(counts, min=1))


@imports("index_reduce")
def index_reduce(x: Value, dim: int, indices: Value, source: Value, *how: Any, **kw: Any) -> Value:
    indices = broadcast(along(indices, axis_of(x, dim), x.rank), at_least_1d(source).shape)
    return scatter_reduce(x, dim, indices, source, *how, **kw)


@imports("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value, out: TensorType) -> Value:
    if source.size == 0:
        return broadcast(x, out.shape)
    taken = nn.cumsum(cast(reshape(broadcast(mask, out.shape), [out.size]), I32), axis=0)
    values = nn.gather(reshape(source, [source.size]), nn.clamp(taken - 1, min=0), axis=0)
    return nn.select(mask, reshape(values, out.shape), x)


class _Indexed:
    """`x[indices]` as one index along one axis, into which the indexed axes are merged."""

    def __init__(self, x: Value, indices: Indices) -> None:
        by_axis = {axis: i for axis, i in enumerate(_without_masks(indices)) if i is not None}
        axes = list(by_axis)
        # Index axes stay in place if the indexed ones are neighbours, and otherwise come first.
        self.axis = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        others = [axis for axis in range(x.rank) if axis not in by_axis]
        self.perm = (*others[: self.axis], *axes, *others[self.axis :])
        sizes = [x.shape[axis] for axis in others]
        self.outer, self.inner = sizes[: self.axis], sizes[self.axis :]
        merged = math.prod(x.shape[axis] for axis in axes)
        self.data = reshape(transpose(x, self.perm), (*self.outer, merged, *self.inner))
        self.index = _from_start(by_axis[axes[0]], x.shape[axes[0]])
        for axis in axes[1:]:
            rows = self.index * cast(x.shape[axis], self.index.dtype)
            self.index = nn.add(*promoted(rows, _from_start(by_axis[axis], x.shape[axis])))


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (BOOL, U8)


def _without_masks(indices: Indices) -> Indices:
    result: list[Value | None] = []
    for index in indices:
        if _is_mask(index):
            result += map(nn.const, np.nonzero(fixed(index, "a mask that selects elements")))
        else:
            result.append(index)
    return result


@imports("index _unsafe_index")
def index(x: Value, indices: Indices) -> Value:
    indexed = _Indexed(x, indices)
    return nn.gather(indexed.data, indexed.index, axis=indexed.axis)


@imports("index_put _unsafe_index_put")
def index_put(x: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    values = cast(values, x.dtype)
    (axis, first), *more = ((axis, i) for axis, i in enumerate(indices) if i is not None)
    if _is_mask(first) and not more and known(first) is None:
        if accumulate:
            return add(x, index_put(full(x.shape, 0, x.dtype), indices, values), out=x.type)
        return _put_where(x, axis, cast(first, BOOL), values)
    indexed = _Indexed(x, indices)
    outer, inner, flat = indexed.outer, indexed.inner, reshape(indexed.index, [indexed.index.size])
    picked = (*outer, *indexed.index.shape, *inner)
    values = broadcast(reshape(values, values.shape[-len(picked) :] if picked else ()), picked)
    values = reshape(values, (*outer, flat.size, *inner))
    if accumulate:
        result = index_reduce(indexed.data, indexed.axis, flat, values, "sum")
    else:
        result = nn.scatter(indexed.data, flat, values, axis=indexed.axis)
    result = reshape(result, (x.shape[axis] for axis in indexed.perm))
    return transpose(result, inverse(indexed.perm))


def _put_where(x: Value, axis: int, mask: Value, values: Value) -> Value:
    """`x[mask] = values`, for a mask that begins at `axis` and is not known until run time."""
    inner = x.rank - axis - mask.rank
    mask = reshape(mask, (*mask.shape, *[1] * inner))
    rows = values.shape[: max(values.rank - inner, 0)]
    if math.prod(rows) == 1:
        return nn.select(mask, reshape(values, values.shape[len(rows) :]), x)
    refuse_unless(axis == 0, "a mask that depends on the inputs must index the first axes")
    values = broadcast(values, (*rows, *x.shape[x.rank - inner :]))
    return masked_scatter(x, mask, values, x.type)


@imports("put")
def put(x: Value, indices: Value, source: Value, accumulate: bool = False) -> Value:
    if indices.size == 0:
        return x
    flat, places, values = (reshape(v, [v.size]) for v in (x, indices, source))
    return reshape(index_put(flat, [places], values, accumulate), x.shape)


def _within_bounds(x: Value, indices: Indices) -> Indices:
    pairs = zip(indices, x.shape)
    return [index and nn.clamp(index, min=-size, max=size - 1) for index, size in pairs]


@imports("_unsafe_masked_index")
def masked_index(x: Value, mask: Value, indices: Indices, fill: float, out: TensorType) -> Value:
    """Where the mask is false, an index may be out of range."""
    picked = index(x, _within_bounds(x, indices)) if x.size else cast(fill, x.dtype)
    return broadcast(nn.select(mask, picked, cast(fill, x.dtype)), out.shape)


@imports("_unsafe_masked_index_put_accumulate")
def masked_index_add(x: Value, mask: Value, indices: Indices, values: Value) -> Value:
    values = nn.select(mask, values, cast(0, values.dtype))
    return index_put(x, _within_bounds(x, indices), values, accumulate=True)
