"""16-bit tables and small gathers, from 8-bit tables that each hold one byte of the result."""

from functools import reduce

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, I16, I32, I64, Array, DType
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.u55.arithmetic import limited
from fxdsl.targets.tosa.ethos_u.u55.bounds import bounds, is_plain_rescale, rescaled
from fxdsl.targets.tosa.integer.fixed import MAX_I16, Fixed, integer, rescale, to_int32
from fxdsl.targets.tosa.integer.tables import SEGMENT

TABLES = RuleSet("emulate-tables")

_MOST_DEGREES, _MOST_JUMPS = 7, 256
_ENTRIES = 256
_MOST_ENTRIES = 4 * _ENTRIES
"""Of a table that is looked up directly. Each further 256 cost as many passes again."""


def _as(x: Fixed, dtype: DType) -> Value:
    return rescale(x, dtype, 1.0).data


def _digits(values: Array) -> list[Array]:
    """In base 256, from -128 to 127, the lowest first."""
    lowest = values.astype(I8)
    return [lowest, *(_digits(rest) if (rest := (values - lowest) >> 8).any() else ())]


def _window(index: Value, first: int, values: Array) -> Value:
    """`values[index - first]` in int32, for up to 256 values. Beyond them, their ends repeat."""
    if 0 <= first + _ENTRIES - 1 < _ENTRIES:  # the offset fits a zero point
        place = rescale(Fixed(index, 1.0), I8, 1.0, -128 - first).data
    else:
        wide = to_int32(Fixed(index, 1.0)).data
        place = _as(Fixed(tosa.sub(wide, integer(first + 128, wide)), 1.0), I8)
    # An offset saves a byte of values that lie far from zero.
    middle = int(values.min() + values.max() + 1) // 2
    offset = min((0, middle), key=lambda offset: len(_digits(values - offset)))
    digits = _digits(np.pad(values - offset, (0, _ENTRIES - len(values)), "edge"))
    planes = [
        _as(Fixed(tosa.table(place, nn.const(digit)), 256.0**power), I32)
        for power, digit in enumerate(digits)
    ]
    total = reduce(tosa.add, planes)
    if len(planes) == 2 and np.abs(values - offset).max() <= MAX_I16:
        total = to_int32(Fixed(_as(Fixed(total, 1.0), I16), 1.0)).data  # which Vela fuses
    return tosa.add(total, integer(offset, total)) if offset else total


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


def _polynomial(x: Value, entries: Array) -> Value | None:
    """What the table gives, by Horner's rule, if a low degree meets every entry within one LSB."""
    if not (changes := np.flatnonzero(np.diff(entries))).size:
        return None
    knots = np.arange(changes[0], changes[-1] + 2)
    low, high = (int(knot) * SEGMENT - 32768 for knot in knots[[0, -1]])
    middle, bits = (low + high) // 2, (high - low - 1).bit_length() - 1
    places = (knots * SEGMENT - 32768 - middle) / 2**bits
    for degree in range(1, min(_MOST_DEGREES + 1, len(knots) // 4)):
        fit = np.polyfit(places, entries[knots], degree)
        is_close = np.abs(np.polyval(fit, places) - entries[knots]).max() <= 1
        if is_close and np.abs(fit).sum() * SEGMENT < 1 << 30:
            place = tosa.sub(limited(x, low, high), integer(middle, x))
            total, *terms = (integer(round(term * SEGMENT), x) for term in fit)
            for term in terms:
                total = tosa.add(tosa.mul(place, total, tosa.single(bits)), term)
            return total
    return None


@TABLES.rule(tosa.rescale, quantized=True)
def table_by_bytes(x: Value, op: TensorOp) -> Value:
    """A 16-bit TABLE becomes 8-bit ones for the bytes of each segment's base and slope.

    Where the input takes few values, they hold the result's bytes. Both forms are exact.
    A table as smooth as a reciprocal's becomes a polynomial, which is within one LSB.
    """
    is_table = x.kind is tosa.table and x.dtype == I32
    require(is_table and is_plain_rescale(op.output), "it does not follow a 16-bit table")
    inputs, entries = x.inputs[0], x.inputs[1].array.astype(I64)
    if is_plain_rescale(inputs) and (span := bounds(inputs.inputs[0])).magnitude < _ENTRIES:
        possible = rescaled(inputs.producer, np.arange(span.low, span.high + 1))
        results = rescaled(op, _interpolated(entries, possible))
        return _as(Fixed(_looked_up(inputs.inputs[0], span.low, results), 1.0), op.output.dtype)
    wide = to_int32(Fixed(inputs, 1.0)).data
    if smooth := _polynomial(wide, entries):
        return tosa.rescale(smooth, *tuple(op.inputs)[1:], **op.attrs, out=op.output.type)
    segment = _as(Fixed(tosa.sub(wide, integer(SEGMENT // 2, wide)), 1 / SEGMENT), I16)
    fraction = tosa.sub(wide, _as(Fixed(segment, SEGMENT), I32))
    base, slope = (_looked_up(segment, -256, part) for part in (entries[:-1], np.diff(entries)))
    exact = tosa.add(_as(Fixed(base, SEGMENT), I32), tosa.mul(slope, fraction, tosa.single(0)))
    return tosa.rescale(exact, *tuple(op.inputs)[1:], **op.attrs, out=op.output.type)


def _staircase(index: Value, values: Array) -> Value:
    """`values[index]` in int32, as the sum of its jumps up to `index`."""
    total, jumps = integer(int(values[0]), index), np.diff(values)
    for place in np.flatnonzero(jumps):
        is_past = limited(tosa.sub(index, integer(int(place), index)), 0, 1)
        total = tosa.add(
            tosa.mul(is_past, integer(int(jumps[place]), index), tosa.single(0)), total
        )
    return total


@TABLES.rule(nn.gather)
def gather_by_tables(x: Value, indices: Value, op: TensorOp) -> Value | None:
    """`constants[indices]` becomes 8-bit TABLEs for a short vector, since there is no GATHER.

    A long one with few jumps, as `floor` has on 16 bits, becomes a sum of those jumps.
    """
    if not x.constant or x.rank != 1 or x.type.storage.kind != "i" or indices.constant:
        return None
    values = x.array.astype(I64)
    is_short = len(values) <= _MOST_ENTRIES
    is_stepped = 0 < np.count_nonzero(np.diff(values)) <= _MOST_JUMPS
    if not (is_short or is_stepped) or np.abs(values).max() >= 1 << 22:
        return None
    index = nn.cast(nn.reshape(indices, shape=(1, 1, 1, indices.size)), dtype=I32)
    wide = _looked_up(index, 0, values) if is_short else _staircase(index, values)
    picked = nn.reshape(_as(Fixed(wide, 1.0), x.type.storage), shape=op.output.shape)
    return tosa.identity(picked, out=op.output.type)
