"""Ops that move data in terms of each other, down to reshapes, plain slices and concats."""

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to, resized
from fxdsl.dialects.types import I32, Shape
from fxdsl.lowering.decompose.pieces import around, padded, part, require_one_scale, reshaped
from fxdsl.lowering.rules import RuleSet, require

MOVEMENT = RuleSet("simplify-movement")

MAX_PARTS = 1024
"""The most slices that one gather becomes."""


@MOVEMENT.rule(nn.slice)
def unstride_slice(x: Value, axis: int, start: int, step: int, op: TensorOp) -> Value:
    """A slice with a step becomes a reshape to `[..., count, step, ...]` and a plain slice."""
    require(step > 1, "it has no stride")
    require_one_scale(x)
    count = op.output.shape[axis]
    if count == 1:
        return part(x, axis, start, 1)
    first = max(0, min(start, x.shape[axis] - count * step))
    whole = padded(x, axis, -first, first + count * step - x.shape[axis])
    return reshaped(part(around(whole, axis, count, step), 2, start - first, 1), *op.output.shape)


@MOVEMENT.rule(nn.reverse)
def reverse_to_gather(x: Value, axis: int) -> Value:
    """`reverse(x)` becomes a `gather` at descending constant indices."""
    require_one_scale(x)
    return nn.gather(x, nn.const(np.arange(x.shape[axis])[::-1], I32), axis=axis)


@MOVEMENT.rule(nn.gather)
def gather_to_slices(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """A `gather` at constant indices becomes a `concat` of one slice per consecutive run."""
    require(indices.constant and indices.size, "the indices are not constant")
    picks = indices.array.ravel()
    require(0 <= picks.min() <= picks.max() < x.shape[axis], "an index is out of range")
    breaks = np.flatnonzero(np.diff(picks) != 1) + 1
    require(len(breaks) < MAX_PARTS, f"it would take more than {MAX_PARTS} slices")
    parts = [part(x, axis, int(run[0]), len(run)) for run in np.split(picks, breaks)]
    return reshaped(nn.concat(*parts, axis=axis), *op.output.shape)


@MOVEMENT.rule(nn.pad)
def pad_to_concat(x: Value, before: Shape, after: Shape, value: float) -> Value:
    """`pad(x)` becomes a `concat` of `x` with constants, one axis at a time."""
    fill = x.quant.quantize(np.array(value)) if x.quant else np.array(value).astype(x.dtype)

    def border(axis: int, size: int) -> list[Value]:
        type_ = x.type.with_shape(resized(x.shape, [axis], size))
        data = Constant(np.broadcast_to(fill, type_.shape))
        return [nn.constant(value=data, out=type_)] if size else []

    for axis, (low, high) in enumerate(zip(before, after)):
        x = nn.concat(*border(axis, low), x, *border(axis, high), axis=axis)
    return x


@MOVEMENT.rule(nn.broadcast)
def broadcast_to_concat(x: Value, shape: Shape) -> Value:
    """`broadcast(x)` becomes `concat`s that double each axis until it is long enough."""
    require(0 not in shape, "the result is empty")
    x = reshaped(x, *padded_to(x.shape, len(shape)))
    for axis, size in enumerate(shape):
        while (missing := size - x.shape[axis]) > 0:
            x = nn.concat(x, part(x, axis, 0, min(missing, x.shape[axis])), axis=axis)
    return x
