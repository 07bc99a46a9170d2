"""Quantized layer, RMS and group norms.

For a row of N elements, `y = d / sqrt(mean(d**2) + eps)`, where `d = x - mean(x)` or, in an RMS
norm, `d = x`. Each step has the type below, and gives up the bits that it names.

1. `x`, int16. An int8 input is shifted up by 7 bits.
2. `d`, int16. The row is summed in int32, and its mean rounded to int16. The difference has twice
   the range of `x`, which costs one bit.
3. `S = sum(d**2 >> k)`, int32. A square has 30 bits, so `k = ceil(log2(N))` keeps the sum in 30.
   Squares below `2**k` round away: for N = 1024, those of a row with an RMS under 32 LSBs. That
   is at most half an LSB of an int8 input, so for one of those, step 5 follows.
4. A 16-bit input can have such rows, as beside a massive activation. No `d**2` exceeds
   `(S + 1) * 2**k`, so the leading zeros of `S + 1` give a power of two, `g`, with `g * d` still in
   int16. Step 3 is repeated on `g * d`, with `g**2 * eps`. The quotient does not depend on `g`.
5. `r = 1 / sqrt(S)`, int16, from `powers.inverse_root`. Its scale holds the faintest row that
   step 3 or 4 resolves.
6. `y = d * r`, int32, exact. With a scale or shift, it is rounded to int16, and so are they.
"""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I16, I32, Shape
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.integer import fixed
from fxdsl.targets.tosa.integer.fixed import Fixed, integer, narrowed
from fxdsl.targets.tosa.integer.powers import inverse_root, spare_bits
from fxdsl.targets.tosa.integer.values import (
    as_rows,
    is_narrow,
    magnitude_of,
    read,
    real_constant,
    write,
)

NORMS = RuleSet("integer-norms")

_LEAST_RMS = 32
"""In LSBs of int16, the faintest row of an int8 input that is normalized in full."""


def _centered(x: Fixed) -> Fixed:
    mean = fixed.total(x, (3,)).times(1 / x.data.shape[3])
    return narrowed(fixed.subtract(x, fixed.rescale(mean, I16, x.scale)), 2 * x.magnitude)


def _mean_square(x: Fixed, eps: float) -> Fixed:
    """Without epsilon, but in a scale that leaves room for it."""
    length, squares = x.data.shape[3], fixed.multiply(x, x)
    shift = max(2, math.ceil(math.log2(length * (1 + eps / x.magnitude**2))))
    return fixed.total(fixed.rescale(squares, I32, squares.scale * 2**shift), (3,)).times(
        1 / length
    )


def _amplified(x: Fixed, eps: float) -> tuple[Fixed, Fixed]:
    """Each row times a power of two that fills its 16 bits, and its mean square with epsilon.

    The squares of a faint row would otherwise round to nothing.
    """
    rough = _mean_square(x, eps)
    one = integer(1, rough.data)
    bound = tosa.add(rough.data, integer(math.ceil(eps / rough.scale) + 1, one))
    # Each element is at most `sqrt(bound) * 2**spent`, so that many bits are not free to fill.
    spent = math.ceil(math.log2(rough.scale * x.data.shape[3] / x.scale**2) / 2 - 1e-9) + 1
    doublings = tosa.sub(spare_bits(bound, 2), integer(spent, one))
    gain = Fixed(tosa.logical_left_shift(one, tosa.maximum(doublings, integer(0, one))), 1.0)
    x = fixed.rescale(fixed.multiply(x, fixed.rescale(gain, I16, 1.0)), I16, x.scale)
    if eps == 0:
        return x, _mean_square(x, eps)
    return x, fixed.add(_mean_square(x, eps), fixed.multiply(gain, gain).times(eps))


def _normalized(x: Value, shape: Shape, op: TensorOp) -> Fixed:
    """The rows of `x` in `shape`, with a mean square of one, in int32."""
    rows, eps = fixed.to_int16(read(x, shape)), op.attrs["eps"]
    if op.kind is not nn.rms_norm:
        rows = _centered(rows)
    if is_narrow(x):
        power, least_rms = _mean_square(rows, eps), _LEAST_RMS
        power = power.holding(tosa.add(power.data, integer(round(eps / power.scale), power.data)))
    else:
        (rows, power), least_rms = _amplified(rows, eps), 2**12 / math.sqrt(shape[3])
    least = max(1, round(max((least_rms * rows.scale) ** 2, eps) / power.scale))
    factor = narrowed(inverse_root(power, 2, least), (least * power.scale) ** -0.5)
    return fixed.multiply(rows, factor)


def _parameter(value: Value) -> Fixed:
    shape = (1, 1, 1, value.size)
    if value.constant:
        return fixed.constant(np.broadcast_to(real_constant(value), value.shape).ravel(), I16, 4)
    return read(value, shape)


def _useful_magnitude(
    length: int, scale: Value | None, shift: Value | None, result: Value
) -> float:
    """How large a normalized value can be before the result saturates."""
    faintest = 1 if scale is None else np.abs(real_constant(scale)).min() if scale.constant else 0
    magnitude = _magnitude_before(shift, result)
    return magnitude / faintest if faintest * math.sqrt(length) > magnitude else math.sqrt(length)


def _magnitude_before(shift: Value | None, result: Value) -> float:
    if shift is None:
        return magnitude_of(result)
    most = float(np.abs(real_constant(shift)).max()) if shift.constant else magnitude_of(shift)
    return magnitude_of(result) + most


def _affine(x: Fixed, scale: Value, shift: Value | None, result: Value) -> Value:
    x = fixed.multiply(x, _parameter(scale))
    if shift is not None:
        x = fixed.add(narrowed(x, _magnitude_before(shift, result)), _parameter(shift))
    return write(x, result)


def _require_norm(op: TensorOp) -> None:
    require(op.attrs["eps"] >= 0, "epsilon is negative")
    constants = [real_constant(value) for value in op.inputs if value.constant]
    require(all(np.isfinite(array).all() for array in constants), "a parameter is not finite")


@NORMS.rule(nn.layer_norm, nn.rms_norm, quantized=True)
def integer_norm(
    x: Value, scale: Value | None, shift: Value | None, axes: Shape, op: TensorOp
) -> Value:
    """A quantized layer or RMS norm becomes int32 sums of squares, an inverse root and a MUL."""
    _require_norm(op)
    require(axes == tuple(range(x.rank - len(axes), x.rank)), "its axes are not the last")
    shape = as_rows(x.shape, len(axes))
    unit = _normalized(x, shape, op)
    if scale is None:
        return write(unit, op.output)
    unit = narrowed(unit, _useful_magnitude(shape[3], scale, shift, op.output))
    return _affine(unit, scale, shift, op.output)


@NORMS.rule(nn.group_norm, quantized=True)
def integer_group_norm(
    x: Value, scale: Value | None, shift: Value | None, groups: int, op: TensorOp
) -> Value:
    """A quantized group norm becomes an integer layer norm with each group as a row."""
    _require_norm(op)
    batch, channels = x.shape[0], x.shape[-1]
    places, members = math.prod(x.shape[1:-1]), channels // groups
    rows = nn.transpose(nn.reshape(x, shape=(batch, places, groups, members)), perm=(0, 2, 1, 3))
    unit = _normalized(rows, (1, 1, batch * groups, places * members), op)
    unit = narrowed(unit, _useful_magnitude(places * members, scale, shift, op.output))
    unit = unit.holding(nn.transpose(unit.reshaped(rows.shape).data, perm=(0, 2, 1, 3)))
    unit = unit.reshaped(as_rows(x.shape))
    return write(unit, op.output) if scale is None else _affine(unit, scale, shift, op.output)
