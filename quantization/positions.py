"""Floats that are computed from positions, which must be right where calibration never got to.

A scale that fits the rotary angles of a short prompt would saturate on every later token.
"""

import math
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.function import Function, functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import inverse, padded_to, resized
from fxdsl.dialects.types import I32, INTEGERS, Shape
from fxdsl.lowering.decompose.angles import angle_levels
from fxdsl.lowering.decompose.intervals import Interval, intervals
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.rules import RuleSet, rule
from fxdsl.quantization.precision import OUTER_PRODUCTS

_MOST_ENTRIES = 1 << 24
_LEVELS = 1 << 12


class _Table(NamedTuple):
    """A value for each number that `position` may hold."""

    position: Value
    rows: Value
    """A constant: [numbers, *the value's shape with `axes` cut to 1]."""
    axes: Shape
    """Where the value has each of the position's axes that is longer than 1."""


def tabulate_positions(module: ModuleOp, has_long_tables: bool = True) -> None:
    apply_rules(module, OUTER_PRODUCTS, merge=False)
    for function in functions(module):
        _tabulate(function)
    rules = RuleSet.of("look-up-angles", *[look_up_angle] * has_long_tables)
    apply_rules(module, rules, merge=False)


def _tabulate(function: Function) -> None:
    bounds = _position_bounds(function)
    tables: dict[Value, _Table] = {}
    for op in function.ops if bounds else ():
        with Builder(op):
            if op.kind is nn.cast and op.inputs[0] in bounds and op.output.is_float:
                low, high, _ = bounds[index := op.inputs[0]]
                rows = nn.const(np.arange(low, high + 1).reshape(-1, *[1] * index.rank))
                axes = tuple(axis for axis, size in enumerate(index.shape) if size > 1)
                tables[op.output] = _Table(index, rebuild(op, rows), axes)
            elif not tables.keys().isdisjoint(op.inputs) and (table := _table_of(op, tables)):
                tables[op.output] = table
    for value, table in tables.items():
        uses = [use for use in value.uses if tables.keys().isdisjoint(use.operation.results)]
        if uses:
            with Builder(value.producer):
                found = _looked_up(value, table, bounds[table.position].low)
            for use in uses:
                use.operation.operands[use.index] = found


def _position_bounds(function: Function) -> dict[Value, Interval]:
    """The integers that are bounded only because a call writes at them, as into a KV cache."""
    given: dict[Value, Interval] = {}
    for op in function.ops:
        if op.kind in (nn.scatter, nn.scatter_elements) and not op.inputs[1].constant:
            given.update(_sources(op.inputs[1], 0, op.inputs[0].shape[op.attrs["axis"]] - 1))
    if not given:
        return {}
    before = intervals(function)
    return {
        value: bound
        for value, bound in intervals(function, given).items()
        if bound.proven and not before[value].proven and bound.high - bound.low < _MOST_ENTRIES
    }


def _sources(value: Value, low: int, high: int) -> Iterator[tuple[Value, Interval]]:
    """`value`, and those that it is computed from and that its bounds thus bound."""
    if value.dtype not in INTEGERS:
        return
    yield value, Interval(low, high)
    is_exact_cast = value.kind is nn.cast and value.dtype.itemsize >= I32.itemsize
    if is_exact_cast or value.kind in (nn.reshape, nn.transpose, nn.broadcast):
        yield from _sources(value.inputs[0], low, high)
    elif offset := _as_offset(value):
        yield from _sources(offset[0], low - offset[2], high - offset[1])
    elif value.kind is nn.select and (offset := _as_offset(value.inputs[1])):
        x, least, most = offset
        if x is value.inputs[2]:  # as where a negative index counts from the end
            yield from _sources(x, low - max(most, 0), high - min(least, 0))


def _as_offset(value: Value) -> tuple[Value, int, int] | None:
    """The x of `x + constant`, and that constant's least and largest number."""
    for x, constant in permutations(value.inputs) if value.kind is nn.add else ():
        if constant.constant and constant.size:
            return x, int(constant.array.min()), int(constant.array.max())
    return None


def _table_of(op: TensorOp, tables: dict[Value, _Table]) -> _Table | None:
    """The op on its operands' tables, if it treats all elements of the index alike."""
    if not all(value.constant or value in tables for value in op.inputs) or len(op.outputs) != 1:
        return None
    result, given = op.output, [value for value in op.inputs if value in tables]
    index, rows, axes = tables[given[0]]
    if any(tables[value].position is not index for value in given):
        return None
    if rows.shape[0] * result.size > _MOST_ENTRIES * index.size or not result.size:
        return None
    if op.kind is nn.reshape:
        places = {(math.prod(result.shape[:a]), n): a for a, n in enumerate(result.shape)}
        old = given[0].shape
        axes = tuple(places.get((math.prod(old[:axis]), old[axis]), -1) for axis in axes)
        shape = (rows.shape[0], *resized(result.shape, axes))
        return None if -1 in axes else _Table(index, nn.reshape(rows, shape=shape), axes)
    if op.kind is nn.transpose:
        perm = op.attrs["perm"]
        rows = nn.transpose(rows, perm=(0, *(axis + 1 for axis in perm)))
        return _Table(index, rows, tuple(map(perm.index, axes)))
    axes, *others = {tuple(a + result.rank - v.rank for a in tables[v].axes) for v in given}
    moves = op.kind in (nn.concat, nn.slice) and op.attrs["axis"] not in axes
    if others or not (op.kind.elementwise or (moves and len(given) == len(op.inputs))):
        return None
    operands = []
    for value in op.inputs:
        shape = padded_to(value.shape, result.rank)
        if value.constant and shape != resized(shape, axes):
            return None
        source = tables[value].rows if value in tables else value
        count = rows.shape[0] if value in tables else 1
        operands.append(nn.reshape(source, shape=(count, *resized(shape, axes))))
    rows = rebuild(op, *operands, **({"axis": op.attrs["axis"] + 1} if moves else {}))
    return _Table(index, rows, axes) if rows.constant else None


def _looked_up(value: Value, table: _Table, lowest: int) -> Value:
    index, rows, axes = table
    perm = (*axes, *(axis for axis in range(value.rank) if axis not in axes))
    places = nn.reshape(nn.cast(index, dtype=I32), shape=(index.size,))
    entries = nn.reshape(rows, shape=(rows.shape[0], value.size // index.size))
    found = nn.gather(entries, places - lowest if lowest else places, axis=0)
    found = nn.reshape(found, shape=tuple(value.shape[axis] for axis in perm))
    return nn.transpose(found, perm=inverse(perm))


@rule(nn.sin, nn.cos)
def look_up_angle(x: Value, op: TensorOp) -> Value | None:
    """`sin(float(position) * rate)` becomes a lookup of the angle, taken modulo a turn."""
    if not _is_angle(x):
        return None
    angles = np.arange(-_LEVELS, _LEVELS) * (math.tau / _LEVELS)
    table = nn.cast(rebuild(op, nn.const(angles)), dtype=x.dtype)
    return nn.gather(table, _levels(x) + _LEVELS, axis=0)


def _as_product(angle: Value) -> tuple[Value, Value] | None:
    """The integer and the constant of `float(position) * rate`."""
    for x, rate in permutations(angle.inputs) if angle.kind is nn.mul else ():
        if rate.constant and x.kind is nn.cast and x.inputs[0].dtype in INTEGERS:
            return x.inputs[0], rate
    return None


def _is_angle(value: Value) -> bool:
    if value.kind in (nn.reshape, nn.transpose, nn.concat, nn.slice, nn.broadcast, nn.cast):
        return all(x.is_float and _is_angle(x) for x in value.inputs)
    return _as_product(value) is not None


def _levels(angle: Value) -> Value:
    if product := _as_product(angle):
        return angle_levels(nn.cast(product[0], dtype=I32), product[1].array, _LEVELS)
    operands = [*map(_levels, angle.inputs)]
    return operands[0] if angle.kind is nn.cast else rebuild(angle.producer, *operands)
