"""Fourier transforms, as products with constant bases. PyTorch reduces `torch.fft` to three ops."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import Array, DType, TensorType
from fxdsl.frontend.aten.complex import as_complex
from fxdsl.frontend.aten.movement import pad
from fxdsl.frontend.aten.patches import frames, overlap_add
from fxdsl.frontend.complex_values import Complex, ComplexType
from fxdsl.frontend.operands import (
    broadcast,
    cast,
    full,
    known,
    move_axis,
    narrow,
    pad_axis,
    reshape,
)
from fxdsl.frontend.table import imports, imports_complex, refuse_unless

MAX_DENSE = 512
"""The longest transform with one basis, which then has half a million elements."""

FORWARD, INVERSE = -1, 1
"""The sign of the exponent."""


def _roots(exponents: Array, n: int, sign: int) -> Array:
    """Powers of the nth root of unity. Rounding makes the parts that should be zero exactly so."""
    return np.exp(sign * 2j * np.pi / n * (exponents % n)).round(15) + 0


def _constant(array: Array, dtype: DType) -> Complex:
    return Complex(nn.const(array.real, dtype), nn.const(array.imag, dtype))


@lru_cache(maxsize=16)
def _basis(n: int, count: int, sign: int, weights: tuple[float, ...], dtype: DType) -> list[Array]:
    """Cached, so that all layers of a model share one constant."""
    basis = _roots(np.outer(np.arange(count), np.arange(len(weights))), n, sign) * weights
    return [basis.real.astype(dtype), basis.imag.astype(dtype)]


def dft(z: Complex, n: int, count: int, sign: int, weights: Any = 1.0) -> Complex:
    """The first `count` bins of the n-point transform of `z * weights`, along the last axis.

    That axis may be shorter than n: the rest counts as zeros.
    """
    weights = np.broadcast_to(np.asarray(weights, float), z.shape[-1:])
    if z.shape[-1] * count <= MAX_DENSE**2:
        basis = _basis(n, count, sign, tuple(weights.tolist()), z.dtype)
        return z.times(Complex(*map(nn.const, basis)), nn.linear)
    rows = z.map(reshape, (z.size // z.shape[-1], z.shape[-1]))
    factor = next(f for f in range(math.isqrt(n), 0, -1) if n % f == 0)
    if factor == 1:
        result = _by_convolution(rows, n, count, sign, weights)
    elif (weights == weights[0]).all():
        result = _by_factors(rows, factor, n // factor, count, sign, weights[0])
    else:
        weighted = rows * _constant(weights, z.dtype)
        result = _by_factors(weighted, factor, n // factor, count, sign, 1.0)
    return result.map(reshape, (*z.shape[:-1], count))


def _by_factors(z: Complex, a: int, b: int, count: int, sign: int, scale: float) -> Complex:
    """Cooley-Tukey for n = a * b: transforms of length a, twiddle factors, then of length b."""
    rows, used = z.shape[0], -(-z.shape[1] // b)
    grid = z.map(pad_axis, 1, 0, used * b - z.shape[1]).map(reshape, (rows, used, b))
    first = dft(grid.map(move_axis, 1, 2), a, a, sign, scale)
    first = first * _constant(_roots(np.outer(np.arange(b), np.arange(a)), a * b, sign), z.dtype)
    second = dft(first.map(move_axis, 1, 2), b, -(-count // a), sign).map(move_axis, 1, 2)
    return second.map(reshape, (rows, second.size // rows)).map(narrow, 1, 0, count)


def _by_convolution(z: Complex, n: int, count: int, sign: int, weights: Array) -> Complex:
    """Bluestein's algorithm for a prime n: a convolution with a chirp, at a power of two."""
    length, size = z.shape[1], 1 << (2 * n - 2).bit_length()
    chirp, places = _roots(np.arange(n) ** 2, 2 * n, sign), np.arange(1 - n, n)
    kernel = np.zeros(size, complex)
    kernel[places] = chirp[np.abs(places)].conj()
    spectrum = dft(z * _constant(chirp[:length] * weights, z.dtype), size, size, FORWARD)
    product = spectrum * _constant(np.fft.fft(kernel) / size, z.dtype)
    return dft(product, size, count, INVERSE) * _constant(chirp[:count], z.dtype)


def _inverse_real(z: Complex, n: int, scale: float) -> Value:
    """Each bin of a one-sided spectrum stands for its mirror image too, but the two at the ends."""
    z = z.map(narrow, z.rank - 1, 0, min(z.shape[-1], n // 2 + 1))
    weights = np.where(np.arange(z.shape[-1]) * 2 % n == 0, scale, 2 * scale)
    return dft(z, n, n, INVERSE, weights).real


def _scale(n: int, normalization: int) -> float:
    """ATen's `fft_norm_mode`: none, by the root of n, or by n."""
    return n ** (-normalization / 2)


def _along(z: Complex, axes: Sequence[int], shape: Any, sign: int, normalization: int) -> Complex:
    for axis in reversed(axes):
        n = z.shape[axis]
        moved = dft(z.map(move_axis, axis, -1), n, shape[axis], sign, _scale(n, normalization))
        z = moved.map(move_axis, -1, axis)
    return z


@imports_complex("_fft_r2c prims::fft_r2c")
def real_to_complex(
    x: Value, dim: Sequence[int], normalization: int = 0, onesided: bool = True, *, out: ComplexType
) -> Complex:
    return _along(as_complex(x, x.dtype), dim, out.part.shape, FORWARD, normalization)


@imports_complex("_fft_c2c prims::fft_c2c")
def complex_to_complex(
    z: Complex, dim: Sequence[int], normalization: int = 0, forward: bool = True
) -> Complex:
    return _along(z, dim, z.shape, FORWARD if forward else INVERSE, normalization)


@imports_complex("_fft_c2r prims::fft_c2r")
def complex_to_real(
    z: Complex, dim: Sequence[int], normalization: int = 0, last_dim_size: int = 0
) -> Value:
    z = _along(z, dim[:-1], z.shape, INVERSE, normalization).map(move_axis, dim[-1], -1)
    result = _inverse_real(z, last_dim_size, _scale(last_dim_size, normalization))
    return move_axis(result, -1, dim[-1])


def _centered_window(window: Any, length: int | None, n: int, dtype: DType) -> Any:
    window = full((length or n,), 1, dtype) if window is None else window
    before, after = (n - window.size) // 2, (n - window.size + 1) // 2
    if isinstance(window, Complex):
        return window.map(pad_axis, 0, before, after)
    return pad_axis(cast(window, dtype), 0, before, after)


@imports("stft.default")
@imports_complex("stft.default")
def stft(
    x: Value | Complex,
    n: int,
    hop: int | None = None,
    length: int | None = None,
    window: Any = None,
    normalized: bool = False,
    onesided: Any = None,
    return_complex: Any = None,
    align_to_window: bool | None = None,
    *,
    out: Any,
) -> Value | Complex:
    shape = out.part.shape if isinstance(out, ComplexType) else out.shape[:-1]
    z = as_complex(x, x.dtype).map(reshape, (x.size // x.shape[-1], x.shape[-1], 1))
    if align_to_window:
        z = z.map(pad_axis, 1, *[(n - (length or n)) // 2] * 2)
    z = z.map(frames, n, hop or n // 4) if isinstance(x, Complex) else _real_frames(z, n, hop)
    z = z.map(narrow, 1, 0, shape[-1]).map(reshape, (*shape[:-2], shape[-1], n))
    window = _centered_window(window, length, n, x.dtype)
    if isinstance(window, Complex) or (weights := known(window)) is None:
        z, weights = z * as_complex(window, x.dtype), 1.0
    spectrum = dft(z, n, shape[-2], FORWARD, weights * _scale(n, normalized))
    spectrum = spectrum.map(move_axis, -1, -2)
    return spectrum if isinstance(out, ComplexType) else spectrum.pairs()


def _real_frames(z: Complex, n: int, hop: int | None) -> Complex:
    return as_complex(frames(z.real, n, hop or n // 4), z.dtype)


@imports_complex("istft")
def istft(
    z: Complex,
    n: int,
    hop: int | None = None,
    window_length: int | None = None,
    window: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
    *,
    out: Any,
) -> Value | Complex:
    refuse_unless(not isinstance(window, Complex), "its window must be real")
    shape, (bins, count) = getattr(out, "part", out).shape, z.shape[-2:]
    window, scale = _centered_window(window, window_length, n, z.dtype), _scale(n, 2 - normalized)
    z = z.map(reshape, (z.size // (bins * count), bins, count)).map(move_axis, 1, 2)

    def added(pieces: Value) -> Value:
        total = overlap_add(reshape(pieces, (*pieces.shape, 1)), hop or n // 4)
        start = n // 2 if center else 0
        kept = min(shape[-1], total.shape[1] - start)
        return reshape(narrow(total, 1, start, kept), (total.shape[0], kept))

    def signal(pieces: Value) -> Value:
        result = added(pieces * window) / added(broadcast(window * window, (1, count, n)))
        return reshape(pad_axis(result, 1, 0, shape[-1] - result.shape[1]), shape)

    if return_complex:
        return dft(z, n, n, INVERSE, scale).map(signal)
    return signal(_inverse_real(z, n, scale))


@imports("stft.center")
@imports_complex("stft.center")
def centered_stft(
    x: Any,
    n: int,
    hop: int | None = None,
    length: int | None = None,
    window: Any = None,
    center: bool = True,
    mode: str = "reflect",
    *options: Any,
    out: TensorType | ComplexType,
) -> Value | Complex:
    border = [n // 2 * center] * 2, mode
    x = x.map(pad, *border) if isinstance(x, Complex) else pad(x, *border)
    return stft(x, n, hop, length, window, *options, out=out)
