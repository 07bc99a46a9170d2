"""16-bit tables and small gathers, from 8-bit tables that each hold one byte of the result."""

from functools import reduce

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, I16, I32, I64, Array, DType
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.u55.bounds import bounds, is_plain_rescale, rescaled
from fxdsl.targets.tosa.integer.fixed import Fixed, integer, rescale, to_int32
from fxdsl.targets.tosa.integer.tables import SEGMENT

TABLES = RuleSet("emulate-tables")

_ENTRIES = 256
_MOST_ENTRIES = 4 * _ENTRIES
"""Of a table that is looked up directly. Each further 256 cost as many passes again."""


def _as(x: Fixed, dtype: DType) -> Value:
    return rescale(x, dtype, 1.0).data


def _window(index: Value, first: int, values: Array) -> Value:
    """`values[index - first]` in int32, for up to 256 values. Beyond them, their ends repeat."""
    if 0 <= first + _ENTRIES - 1 < _ENTRIES:  # the offset fits a zero point
        place = rescale(Fixed(index, 1.0), I8, 1.0, -128 - first).data
    else:
        wide = to_int32(Fixed(index, 1.0)).data
        place = _as(Fixed(tosa.sub(wide, integer(first + 128, wide)), 1.0), I8)
    rest, planes = np.pad(values, (0, _ENTRIES - len(values)), "edge"), []
    while rest.any():
        digits = rest.astype(I8)
        planes.append(Fixed(tosa.table(place, nn.const(digits)), 256.0 ** len(planes)))
        rest = (rest - digits) >> 8
    return reduce(tosa.add, (_as(plane, I32) for plane in planes))


def _looked_up(index: Value, first: int, values: Array) -> Value:
    """`values[index - first]` in int32: the sum of what each window of 256 adds to the last."""
    changes, terms, start = np.flatnonzero(np.diff(values)), [], 0
    while (ahead := changes[changes >= start]).size:
        start = int(ahead[0])
        window = values[start : start + _ENTRIES]
        terms.append(_window(index, first + start, window - window[0] * bool(terms)))
        start += _ENTRIES - 1
    return reduce(tosa.add, terms) if terms else nn.const(np.full(index.shape, values[0], I32))


def _interpolated(entries: Array, inputs: Array) -> Array:
    """TOSA 1.0, `apply_lookup_s`."""
    segment, fraction = np.divmod(inputs + 32768, SEGMENT)
    return entries[segment] * SEGMENT + np.diff(entries)[segment] * fraction


@TABLES.rule(tosa.rescale, quantized=True)
def table_by_bytes(x: Value, op: TensorOp) -> Value:
    """A 16-bit TABLE becomes 8-bit ones for the bytes of each segment's base and slope.

    Where the input takes few values, they hold the result's bytes. Either way, it is exact.
    """
    is_table = x.kind is tosa.table and x.dtype == I32
    require(is_table and is_plain_rescale(op.output), "it does not follow a 16-bit table")
    inputs, entries = x.inputs[0], x.inputs[1].array.astype(I64)
    if is_plain_rescale(inputs) and (span := bounds(inputs.inputs[0])).magnitude < _ENTRIES:
        possible = rescaled(inputs.producer, np.arange(span.low, span.high + 1))
        results = rescaled(op, _interpolated(entries, possible))
        return _as(Fixed(_looked_up(inputs.inputs[0], span.low, results), 1.0), op.output.dtype)
    wide = to_int32(Fixed(inputs, 1.0)).data
    segment = _as(Fixed(tosa.sub(wide, integer(SEGMENT // 2, wide)), 1 / SEGMENT), I16)
    fraction = tosa.sub(wide, _as(Fixed(segment, SEGMENT), I32))
    base, slope = (_looked_up(segment, -256, part) for part in (entries[:-1], np.diff(entries)))
    exact = tosa.add(_as(Fixed(base, SEGMENT), I32), tosa.mul(slope, fraction, tosa.single(0)))
    return tosa.rescale(exact, *tuple(op.inputs)[1:], **op.attrs, out=op.output.type)


@TABLES.rule(nn.gather)
def gather_by_tables(x: Value, indices: Value, op: TensorOp) -> Value | None:
    """`constants[indices]` of a short vector becomes 8-bit TABLEs, since there is no GATHER."""
    is_short = x.constant and x.rank == 1 and x.size <= _MOST_ENTRIES and x.type.storage.kind == "i"
    if not is_short or indices.constant or np.abs(x.array.astype(I64)).max() >= 1 << 22:
        return None
    index = nn.cast(nn.reshape(indices, shape=(1, 1, 1, indices.size)), dtype=I32)
    picked = _as(Fixed(_looked_up(index, 0, x.array.astype(I64)), 1.0), x.type.storage)
    return tosa.identity(nn.reshape(picked, shape=op.output.shape), out=op.output.type)
