"""Lowering constants, state and the ops that move data."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import BOOL, FLOATS, I8, I32, U8, Shape, tensor, without_ones
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.elementwise import direct
from fxdsl.targets.qnn.float16 import saturated
from fxdsl.targets.qnn.limits import require_native, require_sizes

MOVEMENT = RuleSet("lower-movement-to-qnn")

_WINDOWS = {nn.conv, nn.conv_transpose, nn.avg_pool}
_WINDOWS |= {qnn.Conv2d, qnn.DepthWiseConv2d, qnn.TransposeConv2d, qnn.PoolAvg2d}
_NEW_LAYOUT = {nn.transpose, nn.linear, nn.matmul, qnn.Transpose, qnn.FullyConnected, qnn.MatMul}
_SEARCH_BUDGET = 200
_NARROW_ROW = 64
_HELD = {nn.constant: qnn.constant, nn.read_state: qnn.read_state, nn.write_state: qnn.write_state}


@MOVEMENT.rule(*_HELD, quantized=True)
def lower_held_data(op: TensorOp) -> tuple[Value, ...]:
    """Constants and state."""
    return tuple(_HELD[op.kind].results(*op.inputs, **op.attrs, out=[v.type for v in op.outputs]))


@MOVEMENT.rule(nn.reshape, quantized=True)
def lower_reshape(x: Value, op: TensorOp) -> Value:
    """A Reshape of any rank: the emitter writes a tensor of too high a rank as a flat one."""
    require(x.is_float or x.dtype in (BOOL, I8, U8, I32), "HTP cannot move this type")
    require_sizes(op)
    if x.dtype == I8:  # which HTP's Reshape shifts by 128
        wide = nn.reshape(qnn.Cast(x, out=tensor(x.shape, I32)), shape=op.output.shape)
        return qnn.Cast(wide, out=op.output.type)
    return qnn.Reshape(x, out=op.output.type)


def _has_odd_windows(x: Value) -> bool:
    if x.kind not in (qnn.Conv2d, qnn.DepthWiseConv2d):
        return False
    usual = [(1, 1), (2, 2)] if x.kind is qnn.Conv2d else [(1, 1)]
    return x.attrs["stride"] not in usual or x.attrs["dilation"] != (1, 1)


@MOVEMENT.rule(nn.transpose, quantized=True)
def lower_transpose(x: Value, perm: Shape, op: TensorOp) -> Value:
    """HTP takes a transpose for a reshape if the shapes differ only in their axes of size one."""
    shape, sizes = op.output.shape, without_ones(x.shape)
    if shape != x.shape and without_ones(shape) == sizes:
        kept = [axis for axis in perm if x.shape[axis] != 1]
        bare = nn.transpose(nn.reshape(x, shape=sizes), perm=map(sorted(kept).index, kept))
        return nn.reshape(bare, shape=shape)
    if perm == (0, 3, 1, 2) and _has_odd_windows(x):  # after which HTP cannot compile this form
        pixels = nn.reshape(x, shape=(x.shape[0], x.shape[1] * x.shape[2], x.shape[3]))
        return nn.reshape(nn.transpose(pixels, perm=(0, 2, 1)), shape=shape)
    return direct(qnn.Transpose, op, perm=perm)


@MOVEMENT.rule(nn.broadcast, quantized=True)
def lower_broadcast(x: Value, shape: Shape, op: TensorOp) -> Value:
    """One Tile."""
    require_native(qnn.Tile, op)
    x = nn.reshape(x, shape=padded_to(x.shape, len(shape)))
    return qnn.Tile(
        x, multiples=[new // old for old, new in zip(x.shape, shape)], out=op.output.type
    )


def _feeds_window(op: TensorOp) -> bool:
    """Whether a convolution or pool may read the result before HTP lays it out anew."""
    pending, budget = [op], _SEARCH_BUDGET
    while pending and budget:
        budget -= 1
        for user in pending.pop().output.users:
            if (kind := getattr(user, "kind", None)) in _WINDOWS:
                return True
            if kind is not None and kind not in _NEW_LAYOUT and user.results:
                pending.append(user)  # pyright: ignore[reportArgumentType]
    return bool(pending)


@MOVEMENT.rule(nn.slice, nn.concat, quantized=True)
def move_pixels_as_rows(axis: int, op: TensorOp) -> Value | None:
    """HTP's windows misread an image that was cut or joined in space, but not a flat copy."""
    shape = op.output.shape
    if axis == len(shape) - 1 or not op.output.is_float or op.attrs.get("step", 1) > 1:
        return None
    if op.attrs.get("start") == 0 or not op.output.size or not _feeds_window(op):
        return None
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    rows = [nn.reshape(value, shape=(outer, value.size // outer)) for value in op.inputs]
    bounds = {name: op.attrs[name] * inner for name in ("start", "stop") if name in op.attrs}
    return nn.reshape(rebuild(op, *rows, axis=1, **bounds), shape=shape)


@MOVEMENT.rule(nn.slice, nn.reverse, quantized=True)
def lower_slice(x: Value, axis: int, start: int, stop: int, step: int, op: TensorOp) -> Value:
    """One StridedSlice, backwards for a reverse."""
    require(x.is_float or step in (None, 1), "HTP cannot step through integers")
    ranges = [(0, size, 1) for size in x.shape]
    ranges[axis] = (start, stop, step) if op.kind is nn.slice else (x.shape[axis] - 1, -1, -1)
    return direct(qnn.StridedSlice, op, ranges=[bound for row in ranges for bound in row])


def _is_uniform(part: Value) -> bool:
    return part.constant is not None and part.constant.splat is not None


def _speckled(part: Value) -> Value:
    data = part.array.copy()
    data.flat[0] = data.flat[0] == 0
    return nn.constant(value=Constant(data), out=part.type)


@MOVEMENT.rule(nn.concat, quantized=True)
def lower_concat(parts: tuple[Value, ...], axis: int, op: TensorOp) -> Value:
    """One Concat. It also serves for padding, because HTP's Pad may leave garbage or fail.

    HTP itself makes a Pad of a part that is one number. So such a part goes in with one element
    changed, and a Select puts the number back.
    """
    require_native(qnn.Concat, op)
    operands = [saturated(_speckled(part) if _is_uniform(part) else part) for part in parts]
    result = qnn.Concat(*operands, axis=axis, out=op.output.type)
    owners = np.repeat(np.arange(len(parts)), [part.shape[axis] for part in parts])
    places: dict[Constant, list[int]] = {}
    for index, part in enumerate(parts):
        if _is_uniform(part):
            places.setdefault(Constant(np.array(part.array.flat[0])), []).append(index)
    for number, indices in places.items():
        fill = nn.constant(value=number, out=result.type.with_shape(()))
        kept = np.isin(owners, indices, invert=True).reshape(-1, *[1] * (result.rank - axis - 1))
        result = nn.select(nn.const(kept), result, fill, out=result.type)
    return result


def _as_table(x: Value, indices: Value, axis: int) -> tuple[Value, Value]:
    """x as a matrix whose rows are its slices along an axis, and the rows that `indices` name."""
    outer, length = math.prod(x.shape[:axis]), x.shape[axis]
    rows = nn.reshape(nn.cast(indices, dtype=I32), shape=(indices.size,))
    if outer > 1:
        rows = nn.reshape(rows + np.arange(outer)[:, None] * length, shape=(outer * rows.size,))
    return nn.reshape(x, shape=(outer * length, x.size // (outer * length))), rows


@MOVEMENT.rule(nn.gather, quantized=True)
def lower_gather(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """A Gather along the first or last axis. HTP's errs on the others and on narrow int rows."""
    require_native(qnn.Gather, op)
    row_bytes = math.prod(x.shape[axis + 1 :]) * x.type.storage.itemsize
    is_narrow = axis < x.rank - 1 and x.type.storage not in FLOATS and row_bytes <= _NARROW_ROW
    if axis in (0, x.rank - 1) and indices.rank and not is_narrow:
        return qnn.Gather(x, nn.cast(indices, dtype=I32), axis=axis, out=op.output.type)
    table, rows = _as_table(x, indices, axis)
    if is_narrow:  # of such rows, HTP gives zeros for the last ones
        columns = nn.gather(nn.transpose(table, perm=(1, 0)), rows, axis=1)
        return nn.reshape(nn.transpose(columns, perm=(1, 0)), shape=op.output.shape)
    return nn.reshape(nn.gather(table, rows, axis=0), shape=op.output.shape)


@MOVEMENT.rule(nn.gather_elements, quantized=True)
def lower_gather_elements(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """One GatherElements."""
    require_native(qnn.GatherElements, op)
    return qnn.GatherElements(x, nn.cast(indices, dtype=I32), axis=axis, out=op.output.type)


@MOVEMENT.rule(nn.scatter, quantized=True)
def lower_scatter(x: Value, indices: Value, updates: Value, axis: int, op: TensorOp) -> Value:
    """A ScatterNd of rows."""
    require_native(qnn.ScatterNd, op)
    table, rows = _as_table(saturated(x), indices, axis)
    updates = nn.reshape(saturated(updates), shape=(rows.size, table.shape[1]))
    rows = nn.reshape(rows, shape=(rows.size, 1))
    return nn.reshape(qnn.ScatterNd(table, rows, updates, out=table.type), shape=x.shape)


@MOVEMENT.rule(nn.scatter_elements, quantized=True)
def lower_scatter_elements(
    x: Value, indices: Value, updates: Value, axis: int, reduce: str, op: TensorOp
) -> Value:
    """One ScatterElements."""
    require(reduce == "none", "HTP's scatter does not combine")
    require_native(qnn.ScatterElements, op)
    operands = saturated(x), nn.cast(indices, dtype=I32), saturated(updates)
    return qnn.ScatterElements(*operands, axis=axis, out=op.output.type)
