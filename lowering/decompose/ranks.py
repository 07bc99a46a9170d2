"""Lowering the rank of an op, by merging the axes that it treats alike."""

import math

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to, resized
from fxdsl.dialects.types import I64, Shape
from fxdsl.lowering.decompose.pieces import (
    COMMON_RANK,
    around,
    has_high_rank,
    like,
    merged,
    reshaped,
    runs,
)
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.lowering.simplify.views import PER_ELEMENT_OPS, merge_reshapes

RANKS = RuleSet.of("lower-ranks", merge_reshapes)


def _require_high_rank(op: TensorOp) -> None:
    require(has_high_rank(op), "its rank is low already")
    require(all(value.size for value in op.inputs), "it is empty")


@RANKS.rule(*PER_ELEMENT_OPS, quantized=True)
def lower_elementwise_rank(op: TensorOp) -> Value:
    """An elementwise op above rank 4 becomes one on fewer axes: those that broadcast alike merge.

    If too many are left, the operands are broadcast first and then flattened.
    """
    _require_high_rank(op)
    shape, operands = op.output.shape, op.inputs
    require(I64 not in (operands[0].dtype, op.output.dtype), "int64 cannot be reshaped")
    shapes = [padded_to(operand.shape, len(shape)) for operand in operands]
    groups = runs(shape, lambda axis: tuple(sizes[axis] == 1 for sizes in shapes))
    if len(groups) > COMMON_RANK:
        flat = [v if v.size == 1 else nn.broadcast(v, shape=shape) for v in operands]
        flat = [reshaped(v, v.size) for v in flat]
    else:
        flat = [reshaped(v, *merged(sizes, groups)) for v, sizes in zip(operands, shapes)]
    return reshaped(like(op, *flat), *shape)


@RANKS.rule(nn.broadcast)
def lower_broadcast_rank(x: Value, shape: Shape, op: TensorOp) -> Value:
    """A broadcast above rank 4 becomes one of rank 3 for each run of repeated axes."""
    _require_high_rank(op)
    sizes = padded_to(x.shape, len(shape))
    groups = runs(shape, lambda axis: sizes[axis] == 1)
    old, new = merged(sizes, groups), merged(shape, groups)
    for axis, size in enumerate(new):
        before, after = math.prod(new[:axis]), math.prod(old[axis + 1 :])
        x = nn.broadcast(reshaped(x, before, old[axis], after), shape=(before, size, after))
    return reshaped(x, *shape)


@RANKS.rule(nn.transpose)
def lower_transpose_rank(x: Value, perm: Shape, op: TensorOp) -> Value:
    """A transpose above rank 4 becomes one on fewer axes: those that stay neighbours merge.

    If too many are left, it becomes several that each move one run of axes.
    """
    _require_high_rank(op)
    shape = x.shape
    long_axes = [axis for axis, size in enumerate(shape) if size != 1]
    places = {axis: place for place, axis in enumerate(a for a in perm if a in long_axes)}
    groups = runs(shape, lambda axis: places[axis] - long_axes.index(axis))
    order = sorted(range(len(groups)), key=lambda group: places.get(groups[group][0], 0))
    sizes = dict(enumerate(merged(shape, groups)))
    done = 1
    while len(sizes) + (done > 1) > COMMON_RANK:
        waiting, group = list(sizes.values()), order.pop(0)
        place = list(sizes).index(group)
        passed, rest = math.prod(waiting[:place]), math.prod(waiting[place + 1 :])
        if passed > 1:
            x = nn.transpose(reshaped(x, done, passed, sizes[group], rest), perm=(0, 2, 1, 3))
        done *= sizes.pop(group)
    first = [done] * (done > 1)
    last_perm = [*range(len(first)), *(len(first) + list(sizes).index(group) for group in order)]
    x = nn.transpose(reshaped(x, *first, *sizes.values()), perm=last_perm)
    return reshaped(x, *op.output.shape)


@RANKS.rule(
    *(nn.slice, nn.reverse, nn.concat, nn.gather_elements, nn.scatter_elements),
    *(nn.softmax, nn.log_softmax, nn.cumsum, nn.argmax, nn.argsort),
    quantized=True,
)
def lower_axis_rank(axis: int, op: TensorOp) -> Value:
    """An op along one axis above rank 4 becomes the same op on `[before, axis, after]`."""
    _require_high_rank(op)
    operands = [around(operand, axis) for operand in op.inputs]
    if operands[0].shape[2] == 1:
        operands = [reshaped(operand, *operand.shape[:2]) for operand in operands]
    return reshaped(like(op, *operands, axis=1), *op.output.shape)


@RANKS.rule(nn.gather, nn.scatter, quantized=True)
def lower_indexing_rank(
    x: Value, indices: Value, updates: Value | None, axis: int, op: TensorOp
) -> Value:
    """A gather or scatter above rank 4 becomes one on `[before, axis, after]`, at flat indices."""
    _require_high_rank(op)
    flat = around(x, axis), reshaped(indices, indices.size), updates and around(updates, axis)
    return reshaped(like(op, *flat, axis=1), *op.output.shape)


@RANKS.rule(nn.pad, quantized=True)
def lower_pad_rank(x: Value, before: Shape, after: Shape, op: TensorOp) -> Value:
    """A pad above rank 4 becomes one of `[before, axis, after]` for each padded axis."""
    _require_high_rank(op)
    shape = x.shape
    for axis, (low, high) in enumerate(zip(before, after)):
        flat = reshaped(x, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
        x = like(op, flat, before=(0, low, 0), after=(0, high, 0))
        shape = resized(shape, [axis], x.shape[1])
    return reshaped(x, *shape)


@RANKS.rule(nn.sum, nn.mean, nn.prod, nn.amax, nn.amin, quantized=True)
def lower_reduction_rank(x: Value, axes: Shape, op: TensorOp) -> Value:
    """A reduction above rank 4 becomes one on fewer axes: reduced or kept neighbours merge."""
    _require_high_rank(op)
    groups = runs(x.shape, axes.__contains__)
    require(len(groups) < x.rank, "reduced and kept axes alternate")
    reduced = [index for index, group in enumerate(groups) if group[0] in axes]
    result = like(op, reshaped(x, *merged(x.shape, groups)), axes=reduced)
    return reshaped(result, *op.output.shape)


@RANKS.rule(nn.linear, quantized=True)
def lower_linear_rank(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A linear above rank 4 becomes one on the matrix of its rows."""
    _require_high_rank(op)
    rows = reshaped(x, math.prod(x.shape[:-1]), x.shape[-1])
    return reshaped(like(op, rows, weight, bias), *op.output.shape)


@RANKS.rule(nn.matmul, quantized=True)
def matmul_to_one_batch_axis(a: Value, b: Value, op: TensorOp) -> Value:
    """A matmul of any rank becomes one of rank 3, whose operands have an equal batch axis.

    If the whole batch shares the right operand, the batch becomes rows of the left one.
    """
    require(not a.rank == b.rank == 3 or a.shape[0] != b.shape[0], "it has one batch axis already")
    batch = op.output.shape[:-2]
    if math.prod(b.shape[:-2]) == 1:
        a, b = reshaped(a, 1, math.prod(a.shape[:-1]), a.shape[-1]), reshaped(b, 1, *b.shape[-2:])
    else:
        a, b = (nn.broadcast(v, shape=(*batch, *v.shape[-2:])) for v in (a, b))
        a, b = (reshaped(v, math.prod(batch), *v.shape[-2:]) for v in (a, b))
    return reshaped(like(op, a, b), *op.output.shape)
