"""Fixed-point tensors: integers with a scale, and the arithmetic that all rules are made of.

Each function emits the RESCALE, op, RESCALE pattern that Arm's NPUs run as one operation.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import I8, I16, I32, I64, Array, DType, Shape, finite_range, tensor
from fxdsl.targets.tosa import dialect as tosa

MAX_I16 = 32767
ROOMY = 1 << 28
"""The size to which int32 values are scaled: two may be added, and RESCALE takes the sum."""


@dataclass(frozen=True)
class Fixed:
    """`real = (data - zero_point) * scale`. Only int8 has a zero point."""

    data: Value
    scale: Any
    """A number, or one per element of the last axis."""
    zero_point: int = 0

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def extent(self) -> int:
        """How far the integers can lie from the zero point."""
        lowest, highest = finite_range(self.dtype)
        return int(max(highest - self.zero_point, self.zero_point - lowest))

    @property
    def magnitude(self) -> float:
        return self.extent * self.scale

    def holding(self, data: Value) -> Self:
        return replace(self, data=data)

    def times(self, factor: Any) -> Self:
        """Multiplied by a positive constant, which takes no op."""
        return replace(self, scale=self.scale * factor)

    def reshaped(self, shape: Shape) -> Self:
        return self.holding(nn.reshape(self.data, shape=shape))


def constant(real: Array, dtype: DType, rank: int) -> Fixed:
    """Finite numbers, in the finest scale of `dtype` that holds them."""
    scale = float(np.abs(real).max()) / finite_range(dtype)[1] or 1.0
    data = np.rint(real / scale).astype(dtype)
    return Fixed(nn.const(data.reshape(padded_to(data.shape, rank))), scale)


def integer(number: int, like: Value) -> Value:
    """One number, in the type and rank that TOSA wants beside `like`."""
    return nn.const(np.full((1,) * like.rank, number, like.type.storage))


def rescale(x: Fixed, dtype: DType, scale: Any, zero_point: int = 0) -> Fixed:
    """`x` in another type and scale. It rounds to nearest, and saturates."""
    factors = np.atleast_1d(x.scale / scale)
    if (x.dtype, x.zero_point) == (dtype, zero_point) and np.abs(factors - 1).max() < 1e-6:
        return replace(x, scale=scale)
    # Past this factor even one LSB saturates anyway.
    factors = np.minimum(factors, 2.0 ** min(8 * dtype.itemsize, 28))
    multipliers, shifts = _multipliers(factors, I16 if x.dtype == I64 else I32)
    data = tosa.rescale(
        x.data,
        nn.const(multipliers),
        nn.const(shifts),
        tosa.single(x.zero_point, x.dtype),
        tosa.single(zero_point, dtype),
        scale32=x.dtype != I64,
        per_channel=factors.size > 1,
    )
    return Fixed(data, scale, zero_point)


def _multipliers(factors: Array, dtype: DType) -> tuple[Array, Array]:
    """Each factor as `multiplier / 2**shift`, with the shifts from 2 to 62 that TOSA allows."""
    bits = 8 * dtype.itemsize - 1
    shifts = np.clip(bits - np.frexp(factors * (1 + 2.0**-bits))[1], 2, 62)
    multipliers = np.minimum(np.rint(np.ldexp(factors, shifts)), 2**bits - 1)
    return multipliers.astype(dtype), shifts.astype(I8)


def to_int16(x: Fixed) -> Fixed:
    """int8 as int16 with seven more bits of fraction, which loses nothing."""
    return rescale(x, I16, x.scale / 128) if x.dtype == I8 else x


def to_int32(x: Fixed) -> Fixed:
    return rescale(x, I32, x.scale)


def narrowed(x: Fixed, magnitude: float) -> Fixed:
    """`x` in the int16 that holds magnitudes up to `magnitude`."""
    return rescale(x, I16, magnitude / MAX_I16)


def same_width(a: Fixed, b: Fixed) -> tuple[Fixed, Fixed]:
    return (a, b) if a.dtype == b.dtype else (to_int16(a), to_int16(b))


def aligned(a: Fixed, b: Fixed) -> tuple[Fixed, Fixed]:
    """Both in int32 with one scale. If `a` is int32 already, its scale must leave room for `b`."""
    if a.dtype == I32:
        return a, rescale(b, I32, a.scale)
    a, b = same_width(a, b)
    # Ethos-U55 fuses only these shifts of the coarser operand, and none where both are alike
    # (`SupportsAdvancedAddSubIFMScaling` in Vela's ethos_u55_constraints.cpp).
    shift = 0 if a.scale == b.scale else 19 if a.dtype == I8 else 14
    scale = max(a.scale, b.scale) / 2**shift
    return rescale(a, I32, scale), rescale(b, I32, scale)


def add(a: Fixed, b: Fixed) -> Fixed:
    a, b = aligned(a, b)
    return a.holding(tosa.add(a.data, b.data))


def subtract(a: Fixed, b: Fixed) -> Fixed:
    a, b = aligned(a, b)
    return a.holding(tosa.sub(a.data, b.data))


def multiply(a: Fixed, b: Fixed, shift: int = 0) -> Fixed:
    """The product in int32. Two int32 operands need a `shift` that makes it fit."""
    a, b = same_width(a, b)
    if a.dtype != b.dtype or a.zero_point or b.zero_point:
        a, b = to_int32(a), to_int32(b)
    return Fixed(tosa.mul(a.data, b.data, tosa.single(shift)), a.scale * b.scale * 2**shift)


def total(x: Fixed, axes: Shape) -> Fixed:
    """The sum over `axes`, in int32. An int32 operand must leave room for it."""
    count = math.prod(x.data.shape[axis] for axis in axes)
    coarser = 1 if x.dtype == I32 else max(1, math.ceil(count * x.extent / 2**30))
    sums = rescale(x, I32, x.scale * coarser)
    for axis in reversed(axes):
        sums = sums.holding(tosa.reduce_sum(sums.data, axis=axis))
    return sums


def matrix_product(a: Fixed, b: Fixed) -> Fixed:
    """The product of two stacks of matrices, in int32 or int48."""
    a, b = same_width(a, b)
    zero_points = tosa.single(a.zero_point, a.dtype), tosa.single(b.zero_point, b.dtype)
    result = tensor((*a.data.shape[:2], b.data.shape[2]), I32 if a.dtype == I8 else I64)
    return Fixed(tosa.matmul(a.data, b.data, *zero_points, out=result), a.scale * b.scale)
