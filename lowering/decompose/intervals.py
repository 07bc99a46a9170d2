"""Interval analysis: the range of each integer value in a function."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import NamedTuple

from fxdsl.dialects import nn
from fxdsl.dialects.constants import compact
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import BOOL, I64, INTEGERS, finite_range


class Interval(NamedTuple):
    """Bounds on a value. They are `proven`, or else hold for inputs of a modest size."""

    low: int
    high: int
    proven: bool = True

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def clamped(self, low: float, high: float) -> "Interval":
        first, last = (int(min(max(end, low), high)) for end in (self.low, self.high))
        return Interval(first, last, self.proven)

    def within(self, bounds: tuple[float, float]) -> bool:
        return bounds[0] <= self.low and self.high <= bounds[1]


MODEST = Interval(-(1 << 15), 1 << 15, proven=False)
"""What is taken for an input. Only constants scale it: sums and products of inputs start anew."""

_LONGEST_POWER = 64  # past this exponent, any base that grows at all has left int64


def intervals(
    function: Function, given: Mapping[Value, Interval] | None = None
) -> dict[Value, Interval]:
    """The interval of every integer and bool value. Those that are `given` hold as they are."""
    found = {value: _unknown(value) for value in function.inputs if not value.is_float}
    found |= given or {}
    for op in function.ops:
        for value in op.outputs:
            if not value.is_float and value not in found:
                operands = [found.get(operand, MODEST) for operand in op.inputs]
                interval = _result(op, operands) if value.dtype in INTEGERS else None
                found[value] = _wrapped(interval, value) if interval else _unknown(value)
    return found


def _unknown(value: Value) -> Interval:
    low, high = map(int, finite_range(value.dtype))
    return Interval(low, high) if value.dtype.itemsize <= 2 else MODEST


def _wrapped(interval: Interval, value: Value) -> Interval:
    """A narrow type wraps around, as it does in PyTorch; int64 is only kept from growing."""
    bounds = finite_range(value.dtype)
    if value.dtype == I64:
        return interval.clamped(*bounds)
    return interval if interval.within(bounds) else _unknown(value)


def _hull(parts: Iterable[Interval]) -> Interval:
    lows, highs, proofs = zip(*parts)
    return Interval(min(lows), max(highs), all(proofs))


def _corners(apply: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    ends = [apply(*pair) for pair in product(a[:2], b[:2])]
    return Interval(min(ends), max(ends), a.proven and b.proven)


def _signed(magnitude: int, like: Interval) -> Interval:
    return Interval(-magnitude if like.low < 0 else 0, magnitude, like.proven)


def _power(base: Interval, exponent: int) -> Interval:
    return _signed(max(base.magnitude, 1) ** min(max(exponent, 0), _LONGEST_POWER), base)


def _doubled(value: int, times: int) -> int:
    return value << min(max(times, 0), _LONGEST_POWER)


_MONOTONE = {
    nn.add: operator.add,
    nn.sub: operator.sub,
    nn.mul: operator.mul,
    nn.maximum: max,
    nn.minimum: min,
    nn.shift_left: _doubled,
}


def _result(op: TensorOp, operands: list[Interval]) -> Interval | None:
    kind, attrs = op.kind, op.attrs
    if kind.is_constant or kind is nn.read_state:
        array = compact(attrs["value"].array)
        data = Interval(int(array.min()), int(array.max())) if array.size else Interval(0, 0)
        return data if kind.is_constant else _hull([data, _unknown(op.output)])
    if kind in (nn.argmax, nn.argsort):
        return Interval(0, _count(op.inputs[0].shape[attrs["axis"]]) - 1)
    if kind is nn.pad:
        return _hull([operands[0], Interval(int(attrs["value"]), int(attrs["value"]))])
    if kind in (nn.concat, nn.select):
        return _hull(v for v, operand in zip(operands, op.inputs) if operand.dtype != BOOL)
    if kind is nn.scatter or attrs.get("reduce") in ("none", "max", "min"):
        return _hull(operands[::2])
    if kind.moves_data or kind in (nn.cast, nn.identity, nn.amax, nn.amin, nn.max_pool):
        return operands[0]
    if kind.elementwise:
        return _elementwise(op, *operands)
    return _accumulated(op, *operands) if operands and all(v.proven for v in operands) else None


def _elementwise(op: TensorOp, a: Interval, b: Interval = MODEST) -> Interval | None:
    kind = op.kind
    if kind is nn.sub and (divisor := _divisor_of_remainder(*op.inputs)) is not None:
        return _signed(abs(divisor), a)._replace(proven=True)
    if kind is nn.clamp:
        low, high = op.attrs["min"], op.attrs["max"]
        if not a.proven and math.isfinite(high - low) and high - low < MODEST.high:
            return Interval(int(low), int(high))
        return a.clamped(low, high)
    if kind in (nn.neg, nn.not_):
        return Interval(-a.high - (kind is nn.not_), -a.low, a.proven)
    if kind is nn.abs:
        return Interval(0, a.magnitude, a.proven)
    if kind in (nn.div, nn.shift_right):
        least = max(b.low, 1) if kind is nn.div and b.proven else 1
        return _signed(-(-a.magnitude // least), a._replace(low=min(a.low, b.low)))
    if kind is nn.and_ and (masks := [v for v in (a, b) if v.proven and v.low >= 0]):
        return Interval(0, min(mask.high for mask in masks))
    if kind in (nn.and_, nn.or_, nn.xor):
        both = _hull([a, b])
        return _signed((1 << both.magnitude.bit_length()) - 1, both)
    if kind is nn.pow:
        return _power(a, b.high) if a.proven and b.proven else None
    compounds = kind is nn.shift_left or (kind is nn.mul and not a.proven)
    return None if compounds and not b.proven else _corners(_MONOTONE[kind], a, b)


def _divisor_of_remainder(a: Value, b: Value) -> int | None:
    """n, where a - b is a - a / n * n, whose two terms cancel as no intervals can show."""
    for quotient, n in (b.inputs, tuple(b.inputs)[::-1]) if b.kind is nn.mul else ():
        if quotient.kind is nn.div and tuple(quotient.inputs) == (a, n) and n.scalar:
            return int(n.scalar)
    return None


def _count(size: int) -> int:
    return size if isinstance(size, int) else 1


def _accumulated(op: TensorOp, x: Interval, *others: Interval) -> Interval | None:
    """The bounds of an op that adds or multiplies many elements."""
    kind, shape = op.kind, op.inputs[0].shape
    if kind is nn.matmul:
        x, count = _corners(operator.mul, x, others[0]), shape[-1]
    elif kind is nn.scatter_elements:
        x, count = _hull([x, others[1]]), op.inputs[1].shape[op.attrs["axis"]] + 1
    elif kind in (nn.sum, nn.prod, nn.cumsum):
        count = math.prod(shape[axis] for axis in op.attrs.get("axes") or [op.attrs["axis"]])
    else:
        return None
    if kind is nn.prod or op.attrs.get("reduce") == "mul":
        return _power(x, _count(count))
    return _corners(operator.mul, x, Interval(min(_count(count), 1), _count(count)))
