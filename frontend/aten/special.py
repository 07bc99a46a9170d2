"""Special functions, from series and from polynomials that are fitted to PyTorch's own values."""

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import torch
from numpy.polynomial import chebyshev

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.polynomials import polynomial
from fxdsl.dialects.types import TensorType
from fxdsl.frontend.aten.division import truncate
from fxdsl.frontend.aten.functions import function, sinh
from fxdsl.frontend.operands import cast, opmath
from fxdsl.frontend.table import imports

Reference = Callable[[torch.Tensor], torch.Tensor]


def _fitted(reference: Reference, degree: int) -> Callable[[Value], Value]:
    """The polynomial that interpolates `reference` at the Chebyshev points of [-1, 1]."""

    @cache
    def coefficients() -> list[float]:
        points = chebyshev.chebpts1(degree + 1)
        series = chebyshev.chebfit(points, reference(torch.tensor(points)).numpy(), degree)
        return chebyshev.cheb2poly(series).tolist()

    return lambda t: polynomial(t, coefficients())


def _from_unit(t: torch.Tensor, middle: float) -> torch.Tensor:
    """Maps [-1, 1] onto [0, inf], with 0 going to `middle`."""
    return middle * (1 + t) / (1 - t)


def _to_unit(x: Value, middle: float) -> Value:
    return 1 - 2 * middle * nn.reciprocal(x + middle)


def _quantile_ratio(t: torch.Tensor) -> torch.Tensor:
    w = 2 * torch.exp(2 * (t + 1)) - 2
    x = (-torch.expm1(-w)).sqrt()
    return -torch.special.ndtri(torch.exp(-w) / (2 + 2 * x)) / (x * (w + 2).sqrt())


_QUANTILE_RATIO = _fitted(_quantile_ratio, 14)


def _normal_quantile(x: Value, tails: Value) -> Value:
    """The quantile at (1 + x) / 2, given `tails` = 1 - x * x without its cancellation.

    Divided by x * sqrt(w + 2), with w = -log(tails), it is nearly constant in log(w + 2).
    """
    w = 2 - nn.log(tails)
    t = nn.clamp(nn.log(w) * 0.5 - (1 + math.log(2) / 2), max=1)
    return x * nn.sqrt(w) * _QUANTILE_RATIO(t)


_ERFCX = _fitted(lambda t: torch.special.erfcx(x := _from_unit(t, 3)) * (1 + 2 * x), 10)


def _erfcx(x: Value) -> Value:
    size = nn.abs(x)
    positive = _ERFCX(_to_unit(size, 3)) / (size * 2 + 1)
    return nn.select(x < 0, nn.exp(x * x) * 2 - positive, positive)


_I0E = _fitted(lambda t: torch.special.i0e(x := _from_unit(t, 4)) * (1 + x).sqrt(), 16)
_I1E = _fitted(lambda t: torch.special.i1e(x := _from_unit(t, 4)) * (1 + x) ** 1.5 / x, 16)


def _i0e(x: Value) -> Value:
    return _I0E(_to_unit(nn.abs(x), 4)) * nn.rsqrt(nn.abs(x) + 1)


def _i1e(x: Value) -> Value:
    return _I1E(_to_unit(nn.abs(x), 4)) * nn.rsqrt(nn.abs(x) + 1) * (x / (nn.abs(x) + 1))


_SHIFT = 4
"""The asymptotic series below are good to float32 from here on (DLMF 5.11.1, 5.11.2, 25.11.5)."""
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30)
"""B(2), B(4), B(6), B(8)."""


def _off_whole(x: Value) -> Value:
    """pi times the distance to the nearest integer, which sines of pi * x depend on."""
    return (x - nn.floor(x + 0.5)) * math.pi


def _lgamma(x: Value) -> Value:
    mirrored = nn.select(x < 0, 1 - x, x)
    z = mirrored + _SHIFT
    inverse = nn.reciprocal(z)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    stirling = (z - 0.5 - _SHIFT) * nn.log(z) - z + math.log(2 * math.pi) / 2
    shift = reduce(nn.mul, ((mirrored + k) * inverse for k in range(_SHIFT)))
    result = stirling + polynomial(inverse * inverse, terms) * inverse - nn.log(shift)
    return nn.select(
        x < 0, math.log(math.pi) - nn.log(nn.abs(nn.sin(_off_whole(x)))) - result, result
    )


def _digamma(x: Value) -> Value:
    mirrored = nn.select(x < 0, 1 - x, x)
    inverse = nn.reciprocal(mirrored + _SHIFT)
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    result = -nn.log(inverse) - inverse * 0.5 - polynomial(inverse * inverse, terms)
    result = reduce(nn.sub, (nn.reciprocal(mirrored + k) for k in range(_SHIFT)), result)
    angle = _off_whole(x)
    mirror = nn.select(
        nn.equal(angle, 0), math.nan, result - nn.cos(angle) / nn.sin(angle) * math.pi
    )
    return nn.select(x < 0, mirror, result)


def _hurwitz_zeta(s: Value, q: Value) -> Value:
    """For q >= 0, by the Euler-Maclaurin formula."""
    z, last = q + 2 * _SHIFT, nn.pow(q + 2 * _SHIFT, -s)
    total = reduce(nn.add, (nn.pow(q + k, -s) for k in range(2 * _SHIFT)))
    total, term = total + last * (z / (s - 1) + 0.5), last * s / z
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        total = total + term * (bernoulli / math.factorial(2 * k))
        term = term * ((s + (2 * k - 1)) / z) * ((s + 2 * k) / z)
    return total


@imports("polygamma special_polygamma")
def polygamma(n: int, x: Value, out: TensorType) -> Value:
    x = cast(x, opmath(out.dtype))
    if n == 0:
        return cast(_digamma(x), out.dtype)
    s = cast(n + 1, x.dtype)
    zeta = nn.select(x < 0, _mirrored_zeta(s, x), _hurwitz_zeta(s, x))
    return cast(zeta * ((-1) ** (n + 1) * math.factorial(n)), out.dtype)


def _mirrored_zeta(s: Value, q: Value) -> Value:
    """For q < 0 with the fraction r, the terms of zeta(r) and zeta(1 - r), less zeta(1 - q)."""
    rest = q - nn.floor(q)
    return _hurwitz_zeta(s, rest) + (_hurwitz_zeta(s, 1 - rest) - _hurwitz_zeta(s, 1 - q)) * nn.pow(
        -1, s
    )


def _zeta(s: Value, q: Value) -> Value:
    """With PyTorch's poles, and its NaN where the sum diverges or is not real."""
    is_whole, rest = nn.equal(nn.floor(s), s), q - nn.floor(q)
    result = nn.select(
        q < 0, nn.select(is_whole, _mirrored_zeta(s, q), math.nan), _hurwitz_zeta(s, q)
    )
    result = nn.select((q <= 0) & nn.equal(rest, 0), math.inf, result)
    return nn.select(s > 1, result, nn.select(nn.equal(s, 1), cast(math.inf, s.dtype), math.nan))


def _sinc(x: Value) -> Value:
    return nn.select(nn.equal(x, 0), 1, nn.sin(x) / x)


def _second_kind(x: Value, n: Value) -> Value:
    """Chebyshev's U(n), for n >= -2: sin((n + 1) * t) / sin(t) at x = cos(t), or with sinh."""
    size, count = nn.abs(x), n + 1
    sine = nn.sqrt(nn.abs((1 - size) * (1 + size)))
    inside, outside = nn.sin(count * nn.atan(sine / size)), sinh(count * nn.log(size + sine))
    result = nn.select(sine > 0, nn.select(size < 1, inside, outside) / sine, count)
    return nn.select((x < 0) & (n * 0.5 > nn.floor(n * 0.5)), -result, result)


_CHEBYSHEV: dict[str, Callable[[Value], Any]] = {
    "t": lambda x: -x,
    "u": lambda x: 0,
    "v": lambda x: -1,
    "w": lambda x: 1,
}
"""Each kind of Chebyshev polynomial is U(n) + U(n - 1) times this (DLMF 18.9)."""


def _chebyshev(factor: Callable[[Value], Any], x: Value, n: Value) -> Value:
    n = truncate(n)
    return nn.select(n < 0, 0, _second_kind(x, n) + _second_kind(x, n - 1) * factor(x))


function("erfinv erf_inv", lambda x: _normal_quantile(x, (1 - x) * (1 + x)) * math.sqrt(0.5))
function("special_ndtri ndtri", lambda p: _normal_quantile(p * 2 - 1, p * (1 - p) * 4))
function("special_erfcx erfcx", _erfcx)
function("special_i0e bessel_i0e", _i0e)
function("special_i1e bessel_i1e", _i1e)
function("i0 special_modified_bessel_i0 bessel_i0", lambda x: _i0e(x) * nn.exp(nn.abs(x)))
function("special_i1 special_modified_bessel_i1 bessel_i1", lambda x: _i1e(x) * nn.exp(nn.abs(x)))
function("lgamma", _lgamma)
function("digamma", _digamma)
function("special_zeta zeta", _zeta)
function("special_spherical_bessel_j0 spherical_bessel_j0", _sinc)
for _kind, _formula in _CHEBYSHEV.items():
    function(f"special_chebyshev_polynomial_{_kind}", partial(_chebyshev, _formula))
    function(
        f"special_shifted_chebyshev_polynomial_{_kind}",
        lambda x, n, formula=_formula: _chebyshev(formula, x * 2 - 1, n),
    )
