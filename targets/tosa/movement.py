"""Lowering constants, and the ops that only move elements. Quantized values move as stored."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import I32, I64, Shape
from fxdsl.lowering.decompose.indexing import are_distinct, without_repeats
from fxdsl.lowering.decompose.pieces import padded, part
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.limits import (
    MAX_OPERANDS,
    STORED_TYPES,
    moved_types,
    require_legal,
    require_sizes,
    require_type,
)
from fxdsl.targets.tosa.windows import interleaved

MOVEMENT = RuleSet("lower-movement")


@MOVEMENT.rule(nn.constant)
def lower_constant(value: Constant, op: TensorOp) -> Value:
    """A constant becomes CONST. An empty one can only be an output, which the file leaves out."""
    require_type(op.output, STORED_TYPES | {I64})
    if value.size:
        require_sizes(op.output)
    return tosa.const(value=value, out=op.output.type)


@MOVEMENT.rule(nn.reshape)
def lower_reshape(x: Value, shape: Shape, op: TensorOp) -> Value:
    """A reshape becomes RESHAPE, merged with those that only a change of type kept from it."""
    require_legal(op, x, STORED_TYPES)
    while x.kind in (tosa.reshape, tosa.identity):
        x = x.inputs[0]
    if x.shape == shape:
        return tosa.identity(x, out=op.output.type)
    return tosa.reshape(x, tosa.shape(shape), out=op.output.type)


@MOVEMENT.rule(nn.transpose)
def lower_transpose(x: Value, perm: Shape, op: TensorOp) -> Value:
    """A transpose becomes TRANSPOSE."""
    require_legal(op, x, STORED_TYPES)
    return tosa.transpose(x, perms=perm, out=op.output.type)


@MOVEMENT.rule(nn.broadcast)
def lower_broadcast(x: Value, shape: Shape, op: TensorOp) -> Value:
    """A broadcast becomes a TILE of the axes of size one."""
    require_legal(op, x, STORED_TYPES)
    x = nn.reshape(x, shape=padded_to(x.shape, len(shape)))
    multiples = [new // old for old, new in zip(x.shape, shape)]
    return tosa.tile(x, tosa.shape(multiples), out=op.output.type)


@MOVEMENT.rule(nn.slice)
def lower_slice(x: Value, axis: int, start: int, step: int, op: TensorOp) -> Value:
    """A slice becomes SLICE, merged with one before it, since SLICE cuts all axes at once."""
    require_legal(op, x, STORED_TYPES)
    require(step == 1 or op.output.shape[axis] == 1, "TOSA's slices have no step")
    starts = [0] * x.rank
    if x.kind is tosa.slice:
        x, starts = x.inputs[0], x.inputs[1].array.tolist()
    starts[axis] += start
    return tosa.slice(x, tosa.shape(starts), tosa.shape(op.output.shape), out=op.output.type)


@MOVEMENT.rule(nn.reverse)
def lower_reverse(x: Value, axis: int, op: TensorOp) -> Value:
    """A reverse becomes REVERSE."""
    require_legal(op, x, STORED_TYPES)
    return tosa.reverse(x, axis=axis, out=op.output.type)


@MOVEMENT.rule(nn.concat)
def lower_concat(parts: tuple[Value, ...], axis: int, op: TensorOp) -> Value:
    """A concat becomes CONCAT, or a tree of them if it has more parts than one takes."""
    require_legal(op, op.output, STORED_TYPES)
    if len(parts) <= MAX_OPERANDS:
        return tosa.concat(*parts, axis=axis, out=op.output.type)
    runs = [parts[start : start + MAX_OPERANDS] for start in range(0, len(parts), MAX_OPERANDS)]
    return nn.concat(*[nn.concat(*run, axis=axis) for run in runs], axis=axis)


@MOVEMENT.rule(nn.pad)
def lower_pad(x: Value, before: Shape, after: Shape, value: float, op: TensorOp) -> Value:
    """A pad becomes PAD, whose fill is a stored value."""
    require_legal(op, x, STORED_TYPES)
    stored = value if x.quant is None else x.quant.quantize(np.array(value)).item()
    padding, fill = tosa.shape(interleaved(before, after)), tosa.single(stored, x.type.storage)
    return tosa.pad(x, padding, fill, out=op.output.type)


def _rows(x: Value, axis: int) -> Value:
    """`x` as [batch, rows, columns], with a row for each index of `axis`."""
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    return nn.reshape(x, shape=shape)


def _for_each_batch(indices: Value, batches: int) -> Value:
    flat = nn.reshape(nn.cast(indices, dtype=I32), shape=(1, indices.size))
    return nn.broadcast(flat, shape=(batches, indices.size))


def _gather(rows: Value, indices: Value, shape: Shape) -> Value:
    picked = tosa.gather(rows, indices, out=rows.type.with_shape((*indices.shape, rows.shape[2])))
    return nn.reshape(picked, shape=shape)


@MOVEMENT.rule(nn.gather)
def lower_gather(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """A gather becomes GATHER, with the axes before its own as the batch."""
    require_legal(op, x, moved_types(tosa.gather))
    rows = _rows(x, axis)
    return _gather(rows, _for_each_batch(indices, rows.shape[0]), op.output.shape)


@MOVEMENT.rule(nn.gather_elements)
def lower_gather_elements(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """`gather_elements` along the last axis becomes a GATHER of rows with one element."""
    require_legal(op, x, moved_types(tosa.gather))
    require(math.prod(x.shape[axis + 1 :]) == 1, "the axis is not the last")
    rows = _rows(x, axis)
    picks = nn.reshape(nn.cast(indices, dtype=I32), shape=(rows.shape[0], indices.shape[axis]))
    return _gather(rows, picks, op.output.shape)


@MOVEMENT.rule(nn.scatter)
def lower_scatter(x: Value, indices: Value, updates: Value, axis: int, op: TensorOp) -> Value:
    """A scatter becomes SCATTER. Updates that a later one overwrites go to spare rows.

    TOSA 1.0 leaves SCATTER undefined if an index repeats.
    """
    require_legal(op, x, moved_types(tosa.scatter))
    rows, size = _rows(x, axis), x.shape[axis]
    if not are_distinct(indices):
        rows = padded(rows, 1, 0, indices.size)
        indices = without_repeats(nn.cast(indices, dtype=I32), size)
    places = _for_each_batch(indices, rows.shape[0])
    written = tosa.scatter(rows, places, _rows(updates, axis), out=rows.type)
    return nn.reshape(part(written, 1, 0, size), shape=x.shape)
