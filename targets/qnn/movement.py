"""Lowering constants, state and the ops that move data."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import I32, Shape
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.elementwise import direct
from fxdsl.targets.qnn.float16 import LARGEST
from fxdsl.targets.qnn.limits import require_native, require_sizes

MOVEMENT = RuleSet("lower-movement-to-qnn")

_HELD = {nn.constant: qnn.constant, nn.read_state: qnn.read_state, nn.write_state: qnn.write_state}


def pad_amount(before: Shape, after: Shape) -> Shape:
    return tuple(size for pair in zip(before, after) for size in pair)


@MOVEMENT.rule(*_HELD, quantized=True)
def lower_held_data(op: TensorOp) -> tuple[Value, ...]:
    """Constants and state."""
    return tuple(_HELD[op.kind].results(*op.inputs, **op.attrs, out=[v.type for v in op.outputs]))


@MOVEMENT.rule(nn.reshape, quantized=True)
def lower_reshape(x: Value, op: TensorOp) -> Value:
    """A Reshape of any rank: the emitter writes a tensor above rank 5 as a flat one."""
    require(x.is_float or x.dtype.itemsize == 1 or x.dtype == I32, "HTP cannot move this type")
    require_sizes(op)
    return qnn.Reshape(x, out=op.output.type)


@MOVEMENT.rule(nn.transpose, quantized=True)
def lower_transpose(perm: Shape, op: TensorOp) -> Value:
    """One Transpose."""
    return direct(qnn.Transpose, op, perm=perm)


@MOVEMENT.rule(nn.broadcast, quantized=True)
def lower_broadcast(x: Value, shape: Shape, op: TensorOp) -> Value:
    """One Tile."""
    require_native(qnn.Tile, op)
    x = nn.reshape(x, shape=padded_to(x.shape, len(shape)))
    return qnn.Tile(
        x, multiples=[new // old for old, new in zip(x.shape, shape)], out=op.output.type
    )


@MOVEMENT.rule(nn.slice, nn.reverse, quantized=True)
def lower_slice(x: Value, axis: int, start: int, stop: int, step: int, op: TensorOp) -> Value:
    """One StridedSlice, backwards for a reverse."""
    ranges = [(0, size, 1) for size in x.shape]
    ranges[axis] = (start, stop, step) if op.kind is nn.slice else (x.shape[axis] - 1, -1, -1)
    return direct(qnn.StridedSlice, op, ranges=[bound for row in ranges for bound in row])


@MOVEMENT.rule(nn.concat, quantized=True)
def lower_concat(axis: int, op: TensorOp) -> Value:
    """One Concat."""
    return direct(qnn.Concat, op, axis=axis)


@MOVEMENT.rule(nn.pad, quantized=True)
def lower_pad(before: Shape, after: Shape, value: float, op: TensorOp) -> Value:
    """One Pad, in its constant scheme."""
    fill = min(max(value, -LARGEST), LARGEST)
    amount = pad_amount(before, after)
    return direct(qnn.Pad, op, scheme=0, pad_amount=amount, pad_constant_value=fill)


@MOVEMENT.rule(nn.gather, nn.gather_elements, quantized=True)
def lower_gather(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """One Gather or GatherElements."""
    require_native(kind := qnn.Gather if op.kind is nn.gather else qnn.GatherElements, op)
    indices, shape = nn.cast(indices, dtype=I32), op.output.shape
    if indices.rank == 0:
        indices, shape = nn.reshape(indices, shape=(1,)), (*shape[:axis], 1, *shape[axis:])
    result = kind(x, indices, axis=axis, out=op.output.type.with_shape(shape))
    return nn.reshape(result, shape=op.output.shape)


@MOVEMENT.rule(nn.scatter, quantized=True)
def lower_scatter(x: Value, indices: Value, updates: Value, axis: int, op: TensorOp) -> Value:
    """A ScatterNd of rows, with the axes before `axis` merged into the index."""
    require_native(qnn.ScatterNd, op)
    outer, length = math.prod(x.shape[:axis]), x.shape[axis]
    starts = np.arange(outer).reshape(outer, 1) * length
    rows = nn.reshape(nn.cast(indices, dtype=I32) + starts, shape=(outer * indices.size, 1))
    table = nn.reshape(x, shape=(outer * length, x.size // (outer * length)))
    updates = nn.reshape(updates, shape=(rows.size, table.shape[1]))
    result = qnn.ScatterNd(table, rows, updates, out=op.output.type.with_shape(table.shape))
    return nn.reshape(result, shape=x.shape)


@MOVEMENT.rule(nn.scatter_elements, quantized=True)
def lower_scatter_elements(
    x: Value, indices: Value, updates: Value, axis: int, reduce: str, op: TensorOp
) -> Value:
    """One ScatterElements."""
    require(reduce == "none", "HTP's scatter does not combine")
    require_native(qnn.ScatterElements, op)
    indices = nn.cast(indices, dtype=I32)
    return qnn.ScatterElements(x, indices, updates, axis=axis, out=op.output.type)
