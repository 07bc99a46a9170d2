"""Ops that move elements without changing them. They keep a per-tensor quantization."""

import builtins
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import define_op
from fxdsl.dialects.nn.shapes import broadcasts_to, check_axes, common_dtype, resized
from fxdsl.dialects.types import BOOL, INTEGERS, Array, Shape, TensorType, tensor

_MOVES: dict[str, Any] = {"moves_data": True}
# Such an op changes nothing exactly when its result has the operand's type, which is checked too.
_RESIZES: dict[str, Any] = {**_MOVES, "changes_nothing": lambda *_, **__: True}


def _moved(x: Value, shape: Shape) -> TensorType:
    check(not any(isinstance(n, int) and n < 0 for n in shape), "a size cannot be negative")
    return tensor(shape, x.dtype, x.quant if x.quant and x.quant.per_tensor else None)


def _moved_along(x: Value, axes: Collection[int], shape: Shape) -> TensorType:
    """Scales per channel stay too, as long as their own axes are left alone."""
    untouched = x.quant is not None and not set(axes).intersection(x.quant.axes)
    return _moved(x, shape).with_quant(x.quant if untouched else None)


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (builtins.slice(None),) * axis + (index,)


def _reshape_type(x: Value, shape: Shape) -> TensorType:
    check(math.prod(shape) == x.size, "the number of elements must stay the same")
    return _moved(x, shape).with_quant(x.quant and x.quant.reshaped(x.shape, shape))


@define_op("nn.reshape", _reshape_type, is_view=True, **_RESIZES)
def reshape(x: Array, *, shape: Shape) -> Array:
    """The same elements in the same order, in another shape."""
    return x.reshape(shape)


def _transpose_type(x: Value, perm: Shape) -> TensorType:
    check(sorted(perm) == list(range(x.rank)), "perm must name each axis once")
    return tensor((x.shape[axis] for axis in perm), x.dtype, x.quant and x.quant.transposed(perm))


@define_op(
    "nn.transpose",
    _transpose_type,
    is_view=True,
    changes_nothing=lambda x, perm: perm == tuple(range(x.rank)),
    **_MOVES,
)
def transpose(x: Array, *, perm: Shape) -> Array:
    """Axis i of the result is axis perm[i] of x."""
    return x.transpose(perm)


def _broadcast_type(x: Value, shape: Shape) -> TensorType:
    check(broadcasts_to(x.shape, shape), "the operand does not broadcast to this shape")
    return _moved(x, shape)


@define_op("nn.broadcast", _broadcast_type, is_view=True, **_RESIZES)
def broadcast(x: Array, *, shape: Shape) -> Array:
    """Repeats x along new leading axes and along those of size one."""
    return np.broadcast_to(x, shape)


def _slice_type(x: Value, axis: int, start: int, stop: int, step: int) -> TensorType:
    check_axes(x, axis)
    check(step > 0, "the step must be positive")
    if all(isinstance(bound, int) for bound in (start, stop, x.shape[axis])):
        check(0 <= start <= stop <= x.shape[axis], "the range must lie within the axis")
    shape = resized(x.shape, [axis], (stop - start + step - 1) // step)
    if (q := x.quant) and axis in q.axes and q.scale.shape[axis] == x.shape[axis] and start < stop:
        index, limits = _along(axis, builtins.slice(start, stop, step)), (q.lowest, q.highest)
        return tensor(shape, x.dtype, q.of(q.storage, q.scale[index], q.zero_point[index], limits))
    return _moved_along(x, [axis], shape)


@define_op("nn.slice", _slice_type, is_view=True, **_RESIZES)
def slice(x: Array, *, axis: int, start: int, stop: int, step: int = 1) -> Array:
    """Every step-th element from start up to stop, along one axis."""
    return x[_along(axis, builtins.slice(start, stop, step))]


def _reverse_type(x: Value, axis: int) -> TensorType:
    check_axes(x, axis)
    return _moved_along(x, [axis], x.shape)


@define_op(
    "nn.reverse", _reverse_type, changes_nothing=lambda x, axis: x.shape[axis] == 1, **_MOVES
)
def reverse(x: Array, *, axis: int) -> Array:
    """Reverses one axis."""
    return np.flip(x, axis)


def _concat_type(*parts: Value, axis: int) -> TensorType:
    common_dtype(parts)
    check_axes(parts[0], axis)
    others = {resized(part.shape, [axis]) for part in parts}
    check(len(others) == 1, "the parts must agree on all other axes")
    return _moved(parts[0], resized(parts[0].shape, [axis], sum(p.shape[axis] for p in parts)))


@define_op("nn.concat", _concat_type, **_RESIZES)
def concat(*parts: Array, axis: int) -> Array:
    """Joins tensors along one axis."""
    return np.concatenate(parts, axis)


def _pad_type(x: Value, before: Shape, after: Shape, value: float) -> TensorType:
    check(len(before) == len(after) == x.rank, "before and after need one entry per axis")
    check(
        not any(isinstance(n, int) and n < 0 for n in before + after), "padding is never negative"
    )
    return _moved(x, tuple(map(sum, zip(before, x.shape, after))))


@define_op("nn.pad", _pad_type, **_RESIZES)
def pad(x: Array, *, before: Shape, after: Shape, value: float = 0.0) -> Array:
    """Surrounds x with one value."""
    fill = np.array(value).astype(x.dtype)
    return np.pad(x, list(zip(before, after)), constant_values=fill) if x.ndim else x


def _check_indices(x: Value, indices: Value, axis: int) -> None:
    check_axes(x, axis)
    check(indices.dtype in INTEGERS, "indices must be integers")


def _in_range(indices: Array) -> Array:
    if indices.size and indices.min() < 0:
        raise IndexError(f"index {indices.min()} is negative")
    return indices


def _gather_type(x: Value, indices: Value, axis: int) -> TensorType:
    _check_indices(x, indices, axis)
    return _moved(x, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@define_op("nn.gather", _gather_type, **_MOVES)
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    """Picks whole slices along an axis, as an embedding does. Indices are never negative."""
    return np.take(x, _in_range(indices), axis)


def _gather_elements_type(x: Value, indices: Value, axis: int) -> TensorType:
    _check_indices(x, indices, axis)
    agree = resized(x.shape, [axis]) == resized(indices.shape, [axis])
    check(agree, "x and the indices must agree on all other axes")
    return _moved(x, indices.shape)


@define_op("nn.gather_elements", _gather_elements_type, **_MOVES)
def gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    """Picks one element per index along an axis. Indices are never negative."""
    return np.take_along_axis(x, _in_range(indices), axis)


def _scatter_type(x: Value, indices: Value, updates: Value, axis: int) -> TensorType:
    common_dtype((x, updates))
    check(indices.rank == 1, "the indices must have rank 1")
    check(updates.shape == _gather_type(x, indices, axis).shape, "each index needs one slice")
    return _moved(x, x.shape)


@define_op("nn.scatter", _scatter_type, **_MOVES)
def scatter(x: Array, indices: Array, updates: Array, *, axis: int) -> Array:
    """x with whole slices replaced, as a cache is written.

    Indices are never negative. Of several replacements of one slice, the last one stays.
    """
    result = x.copy()
    result[_along(axis, _in_range(indices))] = updates
    return result


_COMBINERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _scatter_elements_type(
    x: Value, indices: Value, updates: Value, axis: int, reduce: str
) -> TensorType:
    check(reduce in ("none", *_COMBINERS), "reduce must be none, add, mul, max or min")
    check(common_dtype((x, updates)) != BOOL or reduce == "none", "it cannot reduce i1")
    shape = _gather_elements_type(x, indices, axis).shape
    check(updates.shape == shape, "each index needs one update")
    return tensor(x.shape, x.dtype)


@define_op("nn.scatter_elements", _scatter_elements_type)
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, reduce: str = "none"
) -> Array:
    """x with one element per index replaced, or combined with its update by add, mul, max or min.

    Indices are never negative. Of several replacements of one element, the last one stays.
    """
    result, places = x.copy(), list(np.indices(indices.shape, sparse=True))
    places[axis] = _in_range(indices)
    if reduce == "none":
        result[*places] = updates
    else:
        _COMBINERS[reduce].at(result, tuple(places), updates)
    return result
