"""Division that rounds, and what it leaves over.

`0.5 / 0.1` rounds to 5, but 0.1 goes into 0.5 only 4 times. So a float quotient is checked against
its exact remainder, as PyTorch's is.
"""

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F16, HALVES, DType, finite_range
from fxdsl.frontend.operands import cast, opmath


def truncate(x: Value) -> Value:
    return nn.select(x < 0, nn.ceil(x), nn.floor(x))


def divide_to_zero(a: Value, b: Value) -> Value:
    return truncate(a / b) if a.is_float else a / b


def divide_down(a: Value, b: Value) -> Value:
    return _divmod(a, b)[0]


def remainder(a: Value, b: Value) -> Value:
    """What `divide_down` leaves over, which has the sign of b."""
    return _divmod(a, b)[1]


def fmod(a: Value, b: Value) -> Value:
    """The remainder with the sign of a."""
    if not a.is_float:
        return a - a / b * b
    rest = remainder(nn.abs(a), nn.abs(b))
    return nn.select(a < 0, -rest, rest)


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    if a.dtype in HALVES:
        quotient, rest = _divmod(cast(a, opmath(a.dtype)), cast(b, opmath(b.dtype)))
        return cast(quotient, a.dtype), cast(rest, a.dtype)
    if a.is_float:
        # The nearest whole number is the quotient or one above it, however the target divides.
        quotient = nn.floor(a / b + 0.5)
        rest = _less_product(a, quotient, b)
    else:
        quotient = a / b
        rest = a - quotient * b
    overshoots = nn.select(b < 0, rest > 0, rest < 0)
    return quotient - cast(overshoots, a.dtype), nn.select(overshoots, rest + b, rest)


def _less_product(a: Value, count: Value, b: Value) -> Value:
    """a - count * b, from partial products that are short enough not to round."""
    b = _within(b, b.dtype)  # 0 * infinity would be NaN
    leading_bits = cast(cast(_within(b, F16), F16), b.dtype)
    thousands = truncate(count * 2.0**-11) * 2.0**11
    for left in (thousands, count - thousands):
        for right in (leading_bits, b - leading_bits):
            a = a - left * right
    return a


def _within(x: Value, dtype: DType) -> Value:
    lowest, highest = finite_range(dtype)
    return nn.clamp(x, min=lowest, max=highest)
