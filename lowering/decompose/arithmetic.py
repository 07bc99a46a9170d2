"""Elementwise functions in terms of those that every target has. No rule leads back to itself."""

import math

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.polynomials import polynomial
from fxdsl.dialects.types import finite_range
from fxdsl.lowering.rules import RuleSet, require

ARITHMETIC = RuleSet("simplify-arithmetic")

# Fitted for relative error, which is about 1e-7 for both; lowest power first. The coefficients
# are of a size that float16 holds too.
_ERF = (1.12837927, 0.411076218, -0.00306921922, -0.039666588, 0.0224359099, -0.00580516366)
_ERF = (*_ERF, 0.000581216812)
_ATAN = (0.999999886, -0.33331847, 0.199674821, -0.140062916, 0.098771835, -0.0589488029)
_ATAN = (*_ATAN, 0.0238653744, -0.00458363017)

MAX_MULTIPLIED_POWER = 64
"""Past this exponent, repeated multiplication of floats gathers too much rounding."""


@ARITHMETIC.rule(nn.neg)
def neg_to_mul(x: Value) -> Value:
    """`-x` becomes `x * -1`."""
    return x * -1


@ARITHMETIC.rule(nn.abs)
def abs_to_maximum(x: Value) -> Value:
    """`abs(x)` becomes `maximum(x, -x)`, or `x` itself if it is unsigned."""
    return x if finite_range(x.dtype)[0] == 0 else nn.maximum(x, -x)


@ARITHMETIC.rule(nn.clamp)
def clamp_to_maximum(x: Value, min: float, max: float) -> Value:
    """`clamp(x, a, b)` becomes `minimum(maximum(x, a), b)`, less any bound that cannot matter."""
    lowest, highest = finite_range(x.dtype)
    x = nn.maximum(x, min) if min >= lowest else x
    return nn.minimum(x, max) if max <= highest else x


@ARITHMETIC.rule(nn.div)
def div_to_reciprocal(a: Value, b: Value, op: TensorOp) -> Value:
    """`a / b` becomes `a * reciprocal(b)`.

    If the quotient is then rounded, one that should be whole is made exactly so.
    """
    require(a.is_float, "it is on integers")
    quotient = a * nn.reciprocal(b)
    rounding = (nn.floor, nn.ceil, nn.cast, nn.abs)
    if all(getattr(user, "kind", None) not in rounding for user in op.output.users):
        return quotient
    whole = nn.floor(quotient + 0.5)
    return nn.select(nn.equal(whole * b, a), whole, quotient)


@ARITHMETIC.rule(nn.sqrt)
def sqrt_to_rsqrt(x: Value) -> Value:
    """`sqrt(x)` becomes `reciprocal(rsqrt(x))`: `x * rsqrt(x)` is wrong at zero and infinity."""
    return nn.reciprocal(nn.rsqrt(x))


@ARITHMETIC.rule(nn.ceil)
def ceil_to_floor(x: Value) -> Value:
    """`ceil(x)` becomes `-floor(-x)`."""
    return -nn.floor(-x)


def _is_odd(whole: Value) -> Value:
    return nn.equal(whole - nn.floor(whole * 0.5) * 2, 1)


@ARITHMETIC.rule(nn.round)
def round_to_floor(x: Value) -> Value:
    """`round(x)` becomes `floor(x)`, plus one if that is nearer, or as near and even."""
    low = nn.floor(x)
    rest = x - low
    return nn.select((rest > 0.5) | (nn.equal(rest, 0.5) & _is_odd(low)), low + 1, low)


@ARITHMETIC.rule(nn.erf)
def erf_to_tanh(x: Value) -> Value:
    """`erf(x)` becomes `tanh` of an odd polynomial in `x`. Beyond 4, erf is 1 in float32."""
    x = nn.clamp(x, min=-4, max=4)
    return nn.tanh(x * polynomial(x * x * 0.25, _ERF))


@ARITHMETIC.rule(nn.atan)
def atan_to_polynomial(x: Value) -> Value:
    """`atan(x)` becomes an odd polynomial `p(x)` on [-1, 1], and `±pi/2 - p(1 / x)` outside."""
    outside = nn.abs(x) > 1
    near = nn.select(outside, nn.reciprocal(x), x)
    angle = near * polynomial(near * near, _ATAN)
    quarter = nn.select(x > 0, nn.const(math.pi / 2, x.dtype), -math.pi / 2)
    return nn.select(outside, quarter - angle, angle)


@ARITHMETIC.rule(nn.pow)
def pow_by_squaring(base: Value, exponent: Value, op: TensorOp) -> Value | None:
    """`x ** n` becomes repeated squaring, for a constant whole `n`."""
    power = exponent.scalar
    if power is None or not float(power).is_integer():
        return None
    require(abs(power) <= MAX_MULTIPLIED_POWER if base.is_float else power >= 0, "out of range")
    base, result = nn.reciprocal(base) if power < 0 else base, None
    for bit in reversed(f"{abs(int(power)):b}"):
        if bit == "1":
            result = base if result is None else result * base
        base = base * base
    return nn.broadcast(result or nn.const(1, base.dtype), shape=op.output.shape)


@ARITHMETIC.rule(nn.pow)
def pow_to_exp(base: Value, exponent: Value) -> Value:
    """`x ** y` becomes `exp(y * log(abs(x)))`, with the sign and the special cases of C's `pow`."""
    require(base.is_float, "it is on integers")
    is_real = nn.equal(nn.floor(exponent), exponent) | nn.equal(base, -math.inf)
    size = nn.select(is_real, nn.abs(base), base)  # elsewhere, a negative base makes the log NaN
    result = nn.exp(exponent * nn.log(size))
    result = nn.select(nn.equal(exponent, 0) | nn.equal(size, 1), 1, result)
    return nn.select((base < 0) & _is_odd(exponent), -result, result)
