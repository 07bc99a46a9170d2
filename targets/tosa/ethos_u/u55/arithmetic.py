"""Shifts, casts and masks, from the rounding shift and the saturation that these NPUs have."""

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import BOOL, I32, finite_range, tensor
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.u55.bounds import bounds
from fxdsl.targets.tosa.integer.fixed import integer

ARITHMETIC = RuleSet("emulate-arithmetic")


def limited(x: Value, low: int, high: int) -> Value:
    """A CLAMP, which TOSA does not have on int32."""
    return tosa.minimum(tosa.maximum(x, integer(low, x)), integer(high, x))


def _rounded_shift(x: Value, amount: Value) -> Value:
    return tosa.arithmetic_right_shift(x, amount, round=True)


@ARITHMETIC.rule(tosa.arithmetic_right_shift, quantized=True)
def shift_down_by_rounding(a: Value, b: Value, op: TensorOp) -> Value:
    """`a >> n` becomes a rounding shift of `a - 2**(n - 1)`, since these NPUs always round.

    Where that could overflow, the negative part of `a` is shifted apart, after adding instead.
    """
    require(not op.attrs["round"] and a.dtype == I32, "it rounds, or is narrow")
    is_shifted = nn.minimum(b, 1)
    half = nn.shift_left(is_shifted, b - is_shifted)
    if bounds(a).low >= -(1 << 30):
        return _rounded_shift(tosa.sub(a, half), b)
    positive = _rounded_shift(tosa.sub(tosa.maximum(a, integer(0, a)), half), b)
    negative = _rounded_shift(tosa.add(tosa.minimum(a, integer(0, a)), half), b)
    return tosa.sub(tosa.add(positive, negative), is_shifted)


def _less_multiples(x: Value, down: int, up: int) -> Value:
    multiples = tosa.logical_left_shift(_rounded_shift(x, integer(down, x)), integer(up, x))
    return tosa.sub(x, multiples)


@ARITHMETIC.rule(tosa.cast, quantized=True)
def wrap_before_narrowing(x: Value, op: TensorOp) -> Value:
    """A cast to n bits becomes `x - round(x / 2**n) * 2**n` and a RESCALE, as a CAST saturates."""
    dtype = op.output.type.storage
    require(dtype != BOOL and dtype.itemsize < x.type.storage.itemsize, "it does not narrow")
    signed, bits = tosa.signless(dtype), 8 * dtype.itemsize
    x = x if x.dtype == I32 else tosa.cast(x, out=tensor(x.shape, I32))
    if not (known := bounds(x)).within(finite_range(signed)):
        if known.high >= 1 << 30:  # whose nearest multiple may lie beyond int32
            x = _less_multiples(x, bits + 1, bits)
        x = _less_multiples(x, bits, bits)
    one, zero_points = (tosa.single(1 << 30, I32), tosa.single(30)), (I32, dtype)
    return tosa.rescale(x, *one, *(tosa.single(0, t) for t in zero_points), out=op.output.type)


@ARITHMETIC.rule(tosa.bitwise_and, quantized=True)
def mask_by_shifts(a: Value, b: Value) -> Value:
    """`a & (2**n - 1)` becomes `a - (a >> n << n)`. That is how unsigned integers are widened."""
    x, mask = (b, a) if a.constant else (a, b)
    ones = int(mask.scalar or 0)
    require(x.dtype == I32 and ones > 0 and ones & (ones + 1) == 0, "it is no mask of low bits")
    bits = integer(ones.bit_length(), x)
    return tosa.sub(x, tosa.logical_left_shift(tosa.arithmetic_right_shift(x, bits), bits))
