"""Operations on the bits of an int32, in terms of its arithmetic."""

from functools import reduce

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I32
from fxdsl.lowering.decompose.pieces import part, reshaped
from fxdsl.lowering.rules import RuleSet, require

INTEGER_BITS = RuleSet("simplify-integers")

_PLACES = (1 << np.arange(32)).astype(I32)
"""What each bit of an int32 is worth. The last one is negative."""


def _require_int32(x: Value) -> None:
    require(x.dtype == I32, "it is not on int32")


def _floor_div(x: Value, divisor: np.ndarray | int) -> Value:
    """Rounds down, for a positive divisor."""
    negative = nn.cast(x < 0, dtype=I32)
    return (x + negative) / divisor - negative


def _bits(x: Value) -> Value:
    """The 32 bits of x as zeros and ones along a new last axis, the lowest first."""
    x = reshaped(x, *x.shape, 1)
    shifted = nn.concat(_floor_div(x, _PLACES[:31]), -nn.cast(x < 0, dtype=I32), axis=x.rank - 1)
    return shifted - _floor_div(shifted, 2) * 2


def _total(terms: Value) -> Value:
    return reshaped(nn.sum(terms, axes=[terms.rank - 1]), *terms.shape[:-1])


@INTEGER_BITS.rule(nn.not_)
def not_to_sub(x: Value) -> Value:
    """`~x` on int32 becomes `-1 - x`."""
    _require_int32(x)
    return -1 - x


@INTEGER_BITS.rule(nn.and_, nn.or_, nn.xor)
def bitwise_by_bits(a: Value, b: Value, op: TensorOp) -> Value:
    """And, or and xor on int32 become arithmetic on the operands' 32 bits, and a weighted sum."""
    _require_int32(a)
    first, second = _bits(a), _bits(b)
    if op.kind is nn.xor:
        bits = nn.abs(first - second)
    else:
        bits = (nn.minimum if op.kind is nn.and_ else nn.maximum)(first, second)
    return _total(bits * _PLACES)


@INTEGER_BITS.rule(nn.shift_left, nn.shift_right)
def shift_by_bits(a: Value, b: Value, op: TensorOp) -> Value:
    """A shift of an int32 becomes the sum of what each bit is worth after it: no step overflows."""
    _require_int32(a)
    counts = np.arange(33, dtype=I32)[:, None]
    worth = _PLACES << counts if op.kind is nn.shift_left else _PLACES >> counts
    # As in PyTorch, a negative count is a very large one.
    moved = nn.gather(nn.const(worth), nn.select(b < 0, 32, nn.minimum(b, 32)), axis=0)
    return _total(_bits(a) * moved)


@INTEGER_BITS.rule(nn.pow)
def integer_pow_by_bits(base: Value, exponent: Value) -> Value:
    """`x ** n` on int32 becomes the product of the squares of `x` that the bits of `n` pick.

    A negative `n` gives zero, unless `x` is 1 or -1.
    """
    _require_int32(base)
    bits, factors, square = _bits(nn.abs(exponent)), [], base
    for place in range(31):
        bit = reshaped(part(bits, exponent.rank, place, 1), *exponent.shape)
        factors.append(nn.select(bit > 0, square, 1))
        square = square * square
    result = reduce(nn.mul, factors)
    return nn.select((exponent < 0) & ~nn.equal(nn.abs(base), 1), 0, result)
