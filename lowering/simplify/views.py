"""Merging and cancelling the ops that only move data."""

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.constants import Constant, compact
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import BOOL, FLOATS, I64, Shape, finite_range
from fxdsl.lowering.rules import RuleSet, captures, named, require, shared

PER_ELEMENT_OPS = (*nn.ELEMENTWISE_OPS, quant.quantize, quant.dequantize)

VIEWS = RuleSet("merge-views", "Merges and cancels reshapes, transposes, slices and casts.")
x, first, second, axis = captures("x first second axis")


@VIEWS.rule(nn.reshape(shared(nn.reshape(x))), nn.broadcast(shared(nn.broadcast(x))))
def merge_reshapes(x: Value, op: TensorOp) -> Value:
    """`reshape(reshape(x))` becomes one reshape of `x`, and likewise two broadcasts."""
    return rebuild(op, x)


@VIEWS.rule(nn.transpose(shared(nn.transpose(x, perm=first)), perm=second))
def merge_transposes(x: Value, first: Shape, second: Shape) -> Value:
    """`transpose(transpose(x))` becomes one transpose, or `x` if they cancel."""
    return nn.transpose(x, perm=[first[axis] for axis in second])


@VIEWS.rule(nn.broadcast)
def broadcast_to_reshape(x: Value, shape: Shape, op: TensorOp) -> Value:
    """`broadcast(x)` becomes `reshape(x)` if it only adds axes of size one."""
    require(x.size == op.output.size != 0, "it repeats elements")
    return nn.reshape(x, shape=shape)


RESHAPES = RuleSet("transposes-to-reshapes", "Turns transposes that move no data into reshapes.")


def keeps_order(shape: Shape, perm: Shape) -> bool:
    """Whether this transpose of such a tensor leaves its elements in their order."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


@RESHAPES.rule(nn.transpose)
def transpose_to_reshape(x: Value, perm: Shape, op: TensorOp) -> Value:
    """`transpose(x)` becomes `reshape(x)` if it moves only axes of size one."""
    require(keeps_order(x.shape, perm), "it changes the order of elements")
    return nn.reshape(x, shape=op.output.shape)


@VIEWS.rule(nn.slice(named("inner", shared(nn.slice(x, axis=axis))), axis=axis))
def merge_slices(x: Value, inner: Value, axis: int, op: TensorOp) -> Value:
    """`x[a:b][c:d]` becomes one slice of `x`, where both slice the same axis."""
    require(isinstance(op.output.size * x.size, int), "a size is symbolic")
    taken = range(x.shape[axis])[_python_slice(inner.producer)][_python_slice(op)]
    require(taken, "nothing is left")
    return nn.slice(x, axis=axis, start=taken[0], stop=taken[-1] + 1, step=taken.step)


def _python_slice(op: TensorOp) -> slice:
    return slice(op.attrs["start"], op.attrs["stop"], op.attrs["step"])


@VIEWS.rule(nn.slice)
def slice_of_concat(x: Value, axis: int, start: int, stop: int, step: int) -> Value | None:
    """`slice(concat(a, b))` becomes `slice(a)` or `slice(b)` if it lies within that part."""
    if x.kind is not nn.concat or x.attrs["axis"] != axis or not isinstance(x.size + stop, int):
        return None
    for part in x.inputs:
        if start >= 0 and stop <= part.shape[axis] and part.quant == x.quant:
            return nn.slice(part, axis=axis, start=start, stop=stop, step=step)
        start, stop = start - part.shape[axis], stop - part.shape[axis]
    return None


@VIEWS.rule(nn.concat)
def drop_empty_parts(parts: tuple[Value, ...], axis: int) -> Value:
    """`concat(a, empty, b)` becomes `concat(a, b)`."""
    kept = [part for part in parts if part.shape[axis] != 0]
    require(0 < len(kept) < len(parts), "no part is empty")
    return nn.concat(*kept, axis=axis)


@VIEWS.rule(nn.gather)
def gather_to_slice(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """`gather(x, [1, 3, 5])` becomes `x[1:6:2]`: evenly spaced constant indices are a slice."""
    require(indices.constant and indices.size, "the indices are not constant")
    picks = indices.array.ravel()
    step = int(picks[1]) - int(picks[0]) if picks.size > 1 else 1
    require(step > 0 and (np.diff(picks) == step).all(), "the indices are not evenly spaced")
    require(isinstance(x.size, int) and 0 <= picks[0] <= picks[-1] < x.shape[axis], "out of range")
    taken = nn.slice(x, axis=axis, start=picks[0], stop=int(picks[-1]) + 1, step=step)
    return nn.reshape(taken, shape=op.output.shape)


@VIEWS.rule(nn.cast(named("wide", shared(nn.cast(x)))))
def merge_casts(x: Value, wide: Value, op: TensorOp) -> Value:
    """`cast(cast(x))` becomes one cast of `x` if the first loses nothing, as f16 to f32 does."""
    (lowest, highest), (least, most) = finite_range(x.dtype), finite_range(wide.dtype)
    same_family = (x.dtype in FLOATS) == (wide.dtype in FLOATS)
    widens = same_family and wide.dtype.itemsize > x.dtype.itemsize
    require(x.dtype == BOOL or (widens and least <= lowest and highest <= most), "it may lose data")
    return rebuild(op, x)


def require_movable(op: TensorOp) -> None:
    """No target moves 64-bit data, so the cast that widens a result for the caller stays last."""
    require(op.kind is not nn.cast or op.output.dtype != I64, "it is a cast to i64")


@VIEWS.rule(*nn.ELEMENTWISE_OPS)
def broadcast_late(op: TensorOp) -> Value | None:
    """`f(broadcast(x), y)` becomes `broadcast(f(x, y))` for an elementwise `f`, which then works
    on fewer elements. The outer broadcast is dropped if `y` has the full shape."""
    if not any(_is_stretched(operand) for operand in op.inputs):
        return None
    require_movable(op)
    operands = [_unstretched(v) if _is_stretched(v) else v for v in op.inputs]
    small = rebuild(op, *operands)
    return nn.broadcast(small, shape=op.output.shape)


def _is_stretched(value: Value) -> bool:
    if (constant := value.constant) is None:
        return value.kind is nn.broadcast
    return value.quant is None and value.size > 1 and (constant.repeats or value.scalar is not None)


def _unstretched(value: Value) -> Value:
    if (constant := value.constant) is None:
        return value.inputs[0]
    if constant.splat is not None:
        return nn.const(constant.splat)
    return nn.const(Constant(compact(constant.array), constant.name))
