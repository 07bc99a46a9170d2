"""Quantized softmax and attention.

For a row of N scores, `p = e / sum(e)`, where `e = exp(x - max(x))`.

1. `x - max(x)`, int32, exact. It is at most zero, so `e` is at most one and never overflows.
2. That, rescaled to int16 over `[-16 * log(2), 0]`. Lower scores saturate, as their `e` rounds to
   zero anyway. One LSB changes `e` by 0.03%.
3. `e`, int16 from 0 to 32,767, by an interpolated TABLE. In 8-bit attention, it is int8 from a
   table over `[-log(512), 0]` instead, because MATMUL needs both factors in one width.
4. `sum(e)`, int32, of 15 + log2(N) bits. Past N = 32,768, the terms are first scaled down.
5. `1 / sum(e)`, int32 of up to 29 bits, from `powers.inverse_root`. The sum is at least one, since
   the maximum is in the row, and at most N.
6. `p`, int32. The product has `28 - log2(N)` bits for its precision, as the reciprocal spans a
   factor of N. For an 8-bit result with N up to 4,096, each factor gets half of those. Otherwise
   both keep them all, and MUL shifts the 64-bit product.

Attention multiplies `e` by the values between steps 3 and 6, into int32 or int48, and divides last.
So the largest weight of each row uses the whole range of its type, however flat the row is.
"""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import I8, I16, I32, DType
from fxdsl.lowering.decompose.pieces import swap_last_axes
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.quantization.needs import MASK_DEPTH
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.integer import fixed
from fxdsl.targets.tosa.integer.fixed import MAX_I16, ROOMY, Fixed, rescale
from fxdsl.targets.tosa.integer.powers import inverse_root, logarithm
from fxdsl.targets.tosa.integer.tables import table
from fxdsl.targets.tosa.integer.values import (
    as_rows,
    is_narrow,
    magnitude_of,
    quantization_of,
    read,
    real_constant,
    scale_of,
    write,
)

SOFTMAX = RuleSet("integer-softmax")

_MAX_INT16_SCORE = 2048
"""Up to here, one LSB of int16 changes an exponential by at most 3% either way."""

_MAX_SHORT_ROW = 4096
"""Up to here, a weighted sum and its normalizer have 8 bits each within one int32."""


def _below_maximum(scores: Fixed) -> Fixed:
    highest = scores.holding(nn.amax(scores.data, axes=[3]))
    difference = tosa.sub(fixed.to_int32(scores).data, fixed.to_int32(highest).data)
    return Fixed(difference, scores.scale)


def _exponentials(differences: Fixed, dtype: DType) -> Fixed:
    """From 0 to 1, over all of `dtype`. Differences saturate where the result rounds to 0."""
    if dtype == I8:
        return table(rescale(differences, I8, math.log(512) / 255, 127), np.exp, 1 / 255, -128)
    return table(rescale(differences, I16, math.log(2**16) / 2**15), np.exp, 1 / MAX_I16)


def _averaged(sums: Fixed, weights: Fixed, magnitude: float, result: Value) -> Value:
    """`sums` of weighted values up to `magnitude`, over the total of each row of `weights`."""
    length, totals = weights.data.shape[-1], fixed.total(weights, (weights.data.rank - 1,))
    inverse = inverse_root(totals, 1, max(1, math.floor(0.99 / totals.scale)))
    bits = math.floor(math.log2(ROOMY / length))
    is_short = is_narrow(result) and length <= _MAX_SHORT_ROW
    bits, shift = (bits // 2 + 1, 0) if is_short else (bits, bits)
    sums = rescale(sums, I32, magnitude / 2**bits)
    # A power of two is the only factor that an NPU applies to an int32 product for free.
    lsb = scale_of(result)
    product_scale = lsb * 2.0 ** math.ceil(math.log2(magnitude / ROOMY / lsb))
    inverse = rescale(inverse, I32, product_scale / sums.scale / 2**shift)
    return write(fixed.multiply(sums, inverse, shift), result)


@SOFTMAX.rule(nn.softmax, nn.log_softmax, quantized=True)
def integer_softmax(x: Value, axis: int, op: TensorOp) -> Value:
    """A quantized softmax becomes `exp(x - max(x))` by a 16-bit TABLE, times `1 / sum`.

    A log-softmax becomes `x - max(x)` less the logarithm of that sum.
    """
    require(axis == x.rank - 1, "its axis is not the last")
    differences = _below_maximum(read(x, as_rows(x.shape)))
    powers = _exponentials(differences, I16)
    if op.kind is nn.softmax:
        return _averaged(powers, powers, 1, op.output)
    scale = max(2 * magnitude_of(x), 64) / ROOMY
    offset = logarithm(fixed.total(powers, (3,)), scale)
    return write(fixed.subtract(rescale(differences, I32, scale), offset), op.output)


def _read_mask(mask: Value, query: Value) -> Fixed:
    """The mask as [batch, heads, queries, keys], where any of these may be one."""
    *batch, heads, queries, keys = padded_to(mask.shape, query.rank)
    if math.prod(batch) > 1:
        mask = nn.broadcast(mask, shape=(*query.shape[:-3], heads, queries, keys))
    mask = nn.reshape(mask, shape=(mask.size // (heads * queries * keys), heads, queries, keys))
    if mask.constant:
        return fixed.constant(np.maximum(real_constant(mask), -MASK_DEPTH), I16, 4)
    return read(mask)


def _stacked(value: Value, stacks: int) -> Fixed:
    return read(value, (stacks, value.size // (stacks * value.shape[-1]), value.shape[-1]))


@SOFTMAX.rule(nn.attention, quantized=True)
def integer_attention(
    query: Value, key: Value, value: Value, mask: Value | None, scale: float, op: TensorOp
) -> Value:
    """Quantized attention becomes two MATMULs around an exponential TABLE, and a division last.

    The scores take the widest range that the operands allow, and need no calibration.
    """
    require(all(v.quant and v.quant.per_tensor for v in (query, key, value)), "a factor is float")
    require(scale > 0, "its scale is not positive")
    *_, heads, queries, size = query.shape
    stacks, keys = math.prod(key.shape[:-2]), key.shape[-2]
    magnitude = magnitude_of(query) * magnitude_of(key) * size * scale
    bias = mask and _read_mask(mask, query)
    magnitude += bias.magnitude if bias else 0
    is_short = all(map(is_narrow, (query, key, value))) and magnitude <= _MAX_INT16_SCORE
    dtype, lsb = (I16, magnitude / MAX_I16) if is_short else (I32, max(magnitude / ROOMY, 2**-16))

    # Query heads that share a key are just more rows.
    scores = fixed.matrix_product(_stacked(query, stacks), _stacked(swap_last_axes(key), stacks))
    shape = scores.data.shape
    scores = rescale(scores.times(scale), dtype, lsb)
    scores = scores.reshaped((math.prod(query.shape[:-3]), heads, queries, keys))
    if bias:
        scores = rescale(fixed.add(scores, bias), dtype, lsb)
    weights = _exponentials(_below_maximum(scores), quantization_of(value).storage).reshaped(shape)
    sums = fixed.matrix_product(weights, _stacked(value, stacks))
    return _averaged(sums, weights, magnitude_of(value), op.output)
