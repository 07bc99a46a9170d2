"""Bringing an op's axes to where targets have it, before it is given up as a whole."""

import math

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Shape
from fxdsl.lowering.decompose.pieces import COMMON_RANK, like, on_last_axes, reshaped
from fxdsl.lowering.rules import RuleSet, require

AXES = RuleSet("move-axes-last")


@AXES.rule(nn.softmax, nn.log_softmax, nn.argsort, quantized=True)
def move_axis_last(x: Value, axis: int, op: TensorOp) -> Value:
    """A softmax or sort along an inner axis becomes one along the last, between two transposes."""
    require(axis != x.rank - 1, "the axis is the last already")
    return on_last_axes(x, [axis], lambda moved: like(op, moved, axis=x.rank - 1))


@AXES.rule(nn.layer_norm, nn.rms_norm, quantized=True)
def normalize_last_axis(x: Value, axes: Shape, op: TensorOp) -> Value:
    """A norm over any axes becomes one over the last axis, into which they are moved and merged."""
    require(axes != (x.rank - 1,) or x.rank > COMMON_RANK, "it is on the last axis already")
    size = math.prod(x.shape[axis] for axis in axes)
    parameters = [reshaped(parameter, size) for parameter in tuple(op.inputs)[1:]]

    def normalize(moved: Value) -> Value:
        kept = moved.shape[: -len(axes)]
        rows = reshaped(moved, *(kept if len(kept) < COMMON_RANK else [math.prod(kept)]), size)
        return reshaped(like(op, rows, *parameters, axes=[rows.rank - 1]), *moved.shape)

    return on_last_axes(x, axes, normalize)


@AXES.rule(nn.group_norm, quantized=True)
def group_norm_to_2d(x: Value, scale: Value | None, shift: Value | None, op: TensorOp) -> Value:
    """A group norm over any spatial axes becomes one over an image of a single row."""
    require(x.rank != 4, "it is 2-D already")
    image = reshaped(x, x.shape[0], 1, math.prod(x.shape[1:-1]), x.shape[-1])
    return reshaped(like(op, image, scale, shift), *x.shape)
