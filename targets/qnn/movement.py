"""Lowering constants, state and the ops that move data."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import BOOL, I8, I32, U8, Shape, tensor
from fxdsl.lowering.decompose.indexing import flat_indices
from fxdsl.lowering.decompose.pieces import MAX_PAIRS, around, positions, reshaped
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.elementwise import direct
from fxdsl.targets.qnn.float16 import saturated
from fxdsl.targets.qnn.limits import require_native, require_sizes

MOVEMENT = RuleSet("lower-movement-to-qnn")

_FEW_PAIRS = 1 << 16
"""Up to so many pairs of a place and an update, comparing them all is quick, and sums best."""
_ADD = 1  # a reduction of ScatterNd
_HELD = {nn.constant: qnn.constant, nn.read_state: qnn.read_state, nn.write_state: qnn.write_state}


@MOVEMENT.rule(*_HELD, quantized=True)
def lower_held_data(op: TensorOp) -> tuple[Value, ...]:
    """Constants, and reads and writes of state, become their namesakes in `qnn`."""
    return tuple(_HELD[op.kind].results(*op.inputs, **op.attrs, out=[v.type for v in op.outputs]))


@MOVEMENT.rule(nn.reshape, quantized=True)
def lower_reshape(x: Value, op: TensorOp) -> Value:
    """`nn.reshape` becomes a Reshape at any rank, since a high rank is emitted as flat."""
    require(x.is_float or x.dtype in (BOOL, I8, U8, I32), "HTP cannot move this type")
    require_sizes(op)
    return qnn.Reshape(x, out=op.output.type)


@MOVEMENT.rule(nn.transpose, quantized=True)
def lower_transpose(perm: Shape, op: TensorOp) -> Value:
    """`nn.transpose` becomes a Transpose."""
    return direct(qnn.Transpose, op, perm=perm)


@MOVEMENT.rule(nn.broadcast, quantized=True)
def lower_broadcast(x: Value, shape: Shape, op: TensorOp) -> Value:
    """`nn.broadcast` becomes a Tile."""
    require_native(qnn.Tile, op)
    x = nn.reshape(x, shape=padded_to(x.shape, len(shape)))
    return qnn.Tile(
        x, multiples=[new // old for old, new in zip(x.shape, shape)], out=op.output.type
    )


@MOVEMENT.rule(nn.slice, nn.reverse, quantized=True)
def lower_slice(x: Value, axis: int, start: int, stop: int, step: int, op: TensorOp) -> Value:
    """`nn.slice` becomes a StridedSlice, and `nn.reverse` one that steps backward."""
    require(x.is_float or step in (None, 1), "HTP cannot step through integers")
    ranges = [(0, size, 1) for size in x.shape]
    ranges[axis] = (start, stop, step) if op.kind is nn.slice else (x.shape[axis] - 1, -1, -1)
    return direct(qnn.StridedSlice, op, ranges=[bound for row in ranges for bound in row])


@MOVEMENT.rule(nn.concat, quantized=True)
def lower_concat(axis: int, op: TensorOp) -> Value:
    """`nn.concat` becomes a Concat. So does padding, once it is decomposed."""
    return direct(qnn.Concat, op, axis=axis)


def as_table(x: Value, indices: Value, axis: int) -> tuple[Value, Value]:
    """x as a matrix whose rows are its slices along an axis, and the rows that `indices` name."""
    outer, length = math.prod(x.shape[:axis]), x.shape[axis]
    rows = nn.reshape(nn.cast(indices, dtype=I32), shape=(indices.size,))
    if outer > 1:
        rows = nn.reshape(rows + np.arange(outer)[:, None] * length, shape=(outer * rows.size,))
    return nn.reshape(x, shape=(outer * length, x.size // (outer * length))), rows


@MOVEMENT.rule(nn.gather, quantized=True)
def lower_gather(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """`nn.gather` becomes a Gather, with a vector for a single index."""
    require_native(qnn.Gather, op)
    if indices.rank:
        return qnn.Gather(x, nn.cast(indices, dtype=I32), axis=axis, out=op.output.type)
    return nn.reshape(nn.gather(*as_table(x, indices, axis), axis=0), shape=op.output.shape)


@MOVEMENT.rule(nn.gather_elements, quantized=True)
def lower_gather_elements(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """`nn.gather_elements` becomes a GatherElements."""
    require_native(qnn.GatherElements, op)
    return qnn.GatherElements(x, nn.cast(indices, dtype=I32), axis=axis, out=op.output.type)


@MOVEMENT.rule(nn.scatter, quantized=True)
def lower_scatter(x: Value, indices: Value, updates: Value, axis: int, op: TensorOp) -> Value:
    """`nn.scatter` becomes a ScatterNd of the rows of a matrix."""
    require_native(qnn.ScatterNd, op)
    table, rows = as_table(saturated(x), indices, axis)
    updates = nn.reshape(saturated(updates), shape=(rows.size, table.shape[1]))
    rows = nn.reshape(rows, shape=(rows.size, 1))
    return nn.reshape(qnn.ScatterNd(table, rows, updates, out=table.type), shape=x.shape)


@MOVEMENT.rule(nn.scatter_elements, quantized=True)
def lower_scatter_elements(
    x: Value, indices: Value, updates: Value, axis: int, reduce: str, op: TensorOp
) -> Value:
    """`nn.scatter_elements` becomes a ScatterElements."""
    require(reduce == "none", "HTP's scatter does not combine")
    require_native(qnn.ScatterElements, op)
    operands = saturated(x), nn.cast(indices, dtype=I32), saturated(updates)
    return qnn.ScatterElements(*operands, axis=axis, out=op.output.type)


@MOVEMENT.rule(nn.scatter_elements)
def lower_scatter_add(
    x: Value, indices: Value, updates: Value, axis: int, reduce: str, op: TensorOp
) -> Value | None:
    """A large `nn.scatter_elements` that adds floats becomes a ScatterNd on the flat tensor."""
    if reduce != "add" or not x.is_float or indices.size * x.shape[axis] <= _FEW_PAIRS:
        return None
    require_native(qnn.ScatterNd, op)
    columns = (reshaped(v, v.size, 1) for v in (x, flat_indices(x, indices, axis), updates))
    return reshaped(
        qnn.ScatterNd(*columns, reduction=_ADD, out=tensor((x.size, 1), x.dtype)), *x.shape
    )


@MOVEMENT.rule(nn.scatter_elements)
def combine_updates_first(
    x: Value, indices: Value, updates: Value, axis: int, reduce: str, op: TensorOp
) -> Value | None:
    """A scatter that combines few updates into a large x becomes a gather, and two small scatters.

    The updates with one index all go to the first of them, so the work does not grow with x.
    """
    size, count = x.shape[axis], indices.shape[axis]
    if reduce == "none" or size <= count or indices.size * size <= _FEW_PAIRS:
        return None
    require(indices.size * count <= MAX_PAIRS, f"it compares more than {MAX_PAIRS} pairs")
    indices = nn.cast(indices, dtype=I32)
    same = nn.equal(around(indices, axis, count, 1), around(indices, axis, 1, count))
    firsts = nn.amin(nn.select(same, positions(count, 2, 4), count), axes=[2])
    firsts = reshaped(firsts, *indices.shape)
    totals = rebuild(op, nn.gather_elements(x, indices, axis=axis), firsts, updates)
    return rebuild(op, x, indices, nn.gather_elements(totals, firsts, axis=axis), reduce="none")
