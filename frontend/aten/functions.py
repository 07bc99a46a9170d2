"""Mathematical functions that `nn` has no op for."""

import math
from collections.abc import Sequence

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import TensorType
from fxdsl.frontend.aten.division import fmod, remainder
from fxdsl.frontend.aten.elementwise import Formula, with_prims
from fxdsl.frontend.operands import Operand, cast, opmath, result_dtype
from fxdsl.frontend.table import imports


def function(names: str, formula: Formula) -> None:
    """An op of several steps, whose result PyTorch rounds to a 16-bit float only once."""

    @imports(with_prims(names))
    def entry(*operands: Operand, out: TensorType) -> Value:
        dtype = opmath(result_dtype(*operands) if out.dtype.kind == "b" else out.dtype)
        return cast(formula(*(cast(x, dtype) for x in operands)), out.dtype)


def _near_zero(x: Value, series: Sequence[float], elsewhere: Value) -> Value:
    """Takes x + series[0] * x**2 + ... where the plain formula would lose its digits."""
    total = x * series[-1]
    for coefficient in reversed(series[:-1]):
        total = (total + coefficient if coefficient else total) * x
    return nn.select(nn.abs(x) < 0.125, (total + 1) * x, elsewhere)


def _log1p(x: Value) -> Value:
    if x.kind is nn.exp:  # as PyTorch decomposes softplus, which the series would hide
        return nn.softplus(x.inputs[0])
    return _near_zero(x, [(-1) ** n / (n + 1) for n in range(1, 7)], nn.log(x + 1))


def _expm1(x: Value) -> Value:
    return _near_zero(x, [1 / math.factorial(n) for n in range(2, 6)], nn.exp(x) - 1)


def _half_exp(x: Value) -> Value:
    return nn.exp(x - math.log(2))


def sinh(x: Value) -> Value:
    return _near_zero(x, [0, 1 / 6, 0, 1 / 120], _half_exp(x) - _half_exp(-x))


def cosh(x: Value) -> Value:
    return _half_exp(x) + _half_exp(-x)


def _asinh(x: Value) -> Value:
    size = nn.abs(x)
    result = nn.log(size + _hypot(size, cast(1, x.dtype)))
    return _near_zero(x, [0, -1 / 6, 0, 3 / 40], nn.select(x < 0, -result, result))


def _atanh(x: Value) -> Value:
    return _near_zero(x, [0, 1 / 3, 0, 1 / 5], nn.log((1 + x) / (1 - x)) * 0.5)


def _hypot(a: Value, b: Value) -> Value:
    """Divides by the larger side first, so that no square overflows."""
    a, b = nn.abs(a), nn.abs(b)
    larger = nn.maximum(a, b)
    ratio = nn.select(nn.equal(a, b), 1, nn.minimum(a, b) / larger)
    return larger * nn.sqrt(ratio * ratio + 1)


def _is_negative(x: Value) -> Value:
    """Whether the sign bit is set, as it is in -0.0."""
    return nn.select(nn.equal(x, 0), nn.reciprocal(x), x) < 0 if x.is_float else x < 0


def _copysign(x: Value, sign: Value) -> Value:
    return nn.select(_is_negative(sign), -nn.abs(x), nn.abs(x))


def atan2(y: Value, x: Value) -> Value:
    rise, run = nn.abs(y), nn.abs(x)
    # Two zeros have the slope 0, and two infinities the slope 1.
    angle = nn.atan(nn.select(nn.equal(rise, run), cast(rise > 0, x.dtype), rise / run))
    return _copysign(nn.select(_is_negative(x), math.pi - angle, angle), y)


def _unless_nan(extreme: Formula) -> Formula:
    return lambda a, b: nn.select(nn.equal(a, a), nn.select(nn.equal(b, b), extreme(a, b), a), b)


function("log1p", _log1p)
function("expm1", _expm1)
function("log2", lambda x: nn.log(x) * (1 / math.log(2)))
function("log10", lambda x: nn.log(x) * (1 / math.log(10)))
function("exp2", lambda x: nn.pow(2, x))
function("erfc", lambda x: 1 - nn.erf(x))
function("tan", lambda x: nn.sin(x) / nn.cos(x))
function("atan", nn.atan)
function("atan2", atan2)
function("asin", lambda x: nn.atan(x / nn.sqrt((1 - x) * (1 + x))))
function("acos", lambda x: nn.atan(nn.sqrt((1 - x) / (1 + x))) * 2)
function("sinh", sinh)
function("cosh", cosh)
function("asinh", _asinh)
function("acosh", lambda x: nn.log(x + nn.sqrt(x - 1) * nn.sqrt(x + 1)))
function("atanh", _atanh)
function("hypot", _hypot)
function("mish", lambda x: x * nn.tanh(nn.softplus(x)))
function("log_sigmoid", lambda x: -nn.softplus(-x))
function("sign sgn", lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype))
function("signbit", _is_negative)
function("copysign", _copysign)
function("fmod", fmod)
function("remainder", remainder)
function("fmax", _unless_nan(nn.maximum))
function("fmin", _unless_nan(nn.minimum))
function("angle", lambda x: nn.select(x >= 0, 0, nn.select(x < 0, math.pi, x)))
