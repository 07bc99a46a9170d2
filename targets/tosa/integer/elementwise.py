"""Quantized elementwise ops, and conversions between quantizations."""

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import BOOL, I8, I16, I32, U8, Array, DType
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.integer import fixed
from fxdsl.targets.tosa.integer.fixed import Fixed, integer
from fxdsl.targets.tosa.integer.powers import inverse_root
from fxdsl.targets.tosa.integer.tables import chain_to, exact_lookup, look_up
from fxdsl.targets.tosa.integer.values import (
    as_image,
    flip_sign,
    magnitude_of,
    quantization_of,
    read,
    real_constant,
    scale_of,
    write,
)

ELEMENTWISE = RuleSet("integer-elementwise")

_ALIGNED = {nn.add: tosa.add, nn.sub: tosa.sub, nn.maximum: tosa.maximum, nn.minimum: tosa.minimum}
_COMPARISONS = {
    nn.equal: tosa.equal,
    nn.greater: tosa.greater,
    nn.greater_equal: tosa.greater_equal,
}


def _operand(value: Value, op: TensorOp) -> Fixed:
    return read(value, padded_to(value.shape, len(as_image(op.output.shape))))


def _constant(real: Array, beside: Fixed, tolerance: float) -> Fixed:
    """A constant operand. It stays in 8 bits like the other if that is within `tolerance`."""
    lsb = np.abs(real).max() / 127 or 1
    error = np.abs(real - np.rint(real / lsb) * lsb).max()
    dtype = I8 if beside.dtype == I8 and error <= tolerance else I16
    return fixed.constant(real, dtype, beside.data.rank)


def _write_broadcast(x: Fixed, like: Value) -> Value:
    """`write` for a result that lacks the axes along which a constant only repeated."""
    return write(x.holding(nn.broadcast(x.data, shape=as_image(like.shape))), like)


@ELEMENTWISE.rule(quant.quantize, nn.identity, quantized=True)
def requantize(x: Value, op: TensorOp) -> Value:
    """A change of quantization becomes a RESCALE."""
    return write(_operand(x, op), op.output)


@ELEMENTWISE.rule(*_ALIGNED, quantized=True)
def integer_sum_or_extreme(a: Value, b: Value, op: TensorOp) -> Value:
    """A quantized add, sub, maximum or minimum becomes that op in int32, between RESCALEs."""
    varying = b if a.constant else a
    x, result = _operand(varying, op), op.output

    def operand(value: Value) -> Fixed:
        if not value.constant:
            return x if value is varying else _operand(value, op)
        # Beyond this, as in a mask, the result saturates.
        limit = magnitude_of(varying) + magnitude_of(result)
        real = np.clip(real_constant(value), -limit, limit)
        return _constant(real, x, scale_of(result) / 2)

    left, right = fixed.aligned(operand(a), operand(b))
    return _write_broadcast(left.holding(_ALIGNED[op.kind](left.data, right.data)), result)


def _times_constant(x: Value, factor: Array, op: TensorOp) -> Value:
    require(np.isfinite(factor).all(), "a constant factor is not finite")
    left = _operand(x, op)
    if factor.size == 1 and factor.item() > 0:
        return _write_broadcast(left.times(factor.item()), op.output)
    rounding = max(scale_of(op.output), left.scale * np.median(np.abs(factor)))
    right = _constant(factor, left, rounding / left.magnitude)
    return _write_broadcast(fixed.multiply(left, right), op.output)


@ELEMENTWISE.rule(nn.mul, quantized=True)
def integer_mul(a: Value, b: Value, op: TensorOp) -> Value:
    """A quantized product becomes a MUL of the integers, whose scale is the product of theirs."""
    if a.constant or b.constant:
        x, factor = (b, a) if a.constant else (a, b)
        return _times_constant(x, real_constant(factor), op)
    return write(fixed.multiply(_operand(a, op), _operand(b, op)), op.output)


@ELEMENTWISE.rule(nn.neg, quantized=True)
def integer_neg(x: Value, op: TensorOp) -> Value:
    """A quantized `-x` becomes a product with minus one."""
    return _times_constant(x, np.array(-1.0), op)


@ELEMENTWISE.rule(nn.div, quantized=True)
def integer_div(a: Value, b: Value, op: TensorOp) -> Value:
    """A quantized `a / b` becomes `a * (1 / b)`. A divisor of zero counts as one LSB."""
    if b.constant:
        with np.errstate(divide="ignore"):
            return _times_constant(a, 1 / real_constant(b), op)
    require(not a.constant or np.isfinite(real_constant(a)).all(), "the dividend is not finite")
    divisor = fixed.to_int32(_operand(b, op))
    data = divisor.data
    odd = tosa.add(tosa.add(data, data), integer(1, data))
    sign = tosa.minimum(tosa.maximum(odd, integer(-1, data)), integer(1, data))
    inverse = fixed.multiply(inverse_root(divisor.holding(tosa.abs(data)), 1, 1), Fixed(sign, 1))
    dividend = fixed.constant(real_constant(a), I16, data.rank) if a.constant else _operand(a, op)
    # The quotient gets four more bits than the result, as far as int32 has room.
    wanted = scale_of(op.output) / 16 / (dividend.scale * inverse.scale)
    shift = int(np.clip(np.log2(wanted), dividend.extent.bit_length() - 2, 62))
    return _write_broadcast(fixed.multiply(fixed.to_int32(dividend), inverse, shift), op.output)


@ELEMENTWISE.rule(*_COMPARISONS, quantized=True)
def integer_comparison(a: Value, b: Value, op: TensorOp) -> Value:
    """A quantized comparison becomes one of int32 values in a common scale.

    A constant between two integers stays between them.
    """
    if not (a.constant or b.constant):
        left, right = (side.data for side in fixed.aligned(_operand(a, op), _operand(b, op)))
    else:
        real = real_constant(a if a.constant else b)
        require(not np.isnan(real).any(), "a constant is NaN")
        x = _operand(b if a.constant else a, op)
        lsbs = np.clip(real / x.scale, -(2**20), 2**20)
        lsbs = np.where(np.isclose(lsbs, np.rint(lsbs), 1e-6, 0), np.rint(lsbs), lsbs)
        halves = (np.floor(lsbs) + np.ceil(lsbs)).astype(I32)
        bound = nn.const(halves.reshape(padded_to(halves.shape, x.data.rank)))
        doubled = fixed.rescale(x, I32, x.scale / 2).data
        left, right = (bound, doubled) if a.constant else (doubled, bound)
    flags = nn.broadcast(_COMPARISONS[op.kind](left, right), shape=as_image(op.output.shape))
    return nn.reshape(flags, shape=op.output.shape)


@ELEMENTWISE.rule(nn.clamp, quantized=True)
def integer_clamp(x: Value, min: float, max: float, op: TensorOp) -> Value:
    """A quantized clamp becomes a RESCALE, and a CLAMP unless saturation already does it."""
    q = quantization_of(op.output)
    low, high = q.quantize(np.array([min, max])).tolist()
    result = read(write(_operand(x, op), op.output), as_image(x.shape))
    if (low, high) != (q.lowest, q.highest):
        result = result.holding(tosa.clamp(result.data, min_val=low, max_val=high))
    return write(result, op.output)


@ELEMENTWISE.rule(nn.cast, quantized=True)
def integer_cast(x: Value, dtype: DType, op: TensorOp) -> Value:
    """A cast from plain integers or booleans becomes a RESCALE, and one to integers a lookup."""
    if not x.is_float:
        image = nn.reshape(x, shape=as_image(x.shape))
        if x.dtype == U8:
            return write(Fixed(flip_sign(image), 1.0, -128), op.output)
        signed = {BOOL: I8, I8: I8, I16: I16}.get(x.dtype, I32)
        return write(Fixed(nn.cast(image, dtype=signed), 1.0), op.output)
    if op.output.is_float:
        return write(_operand(x, op), op.output)
    if dtype == BOOL:
        return ~nn.equal(x, 0)
    return nn.cast(exact_lookup(read(x), np.trunc, I32, 1).data, dtype=dtype)


@ELEMENTWISE.rule(nn.select, quantized=True)
def integer_select(condition: Value, a: Value, b: Value, op: TensorOp) -> Value:
    """A quantized select becomes a SELECT of integers that are rescaled to the result's type."""
    left, right = (read(quant.quantize(v, quant=op.output.quant)) for v in (a, b))
    return write(left.holding(rebuild(op, condition, left.data, right.data)), op.output)


@ELEMENTWISE.rule(*nn.ELEMENTWISE_OPS, quantized=True)
def integer_table(op: TensorOp) -> Value:
    """Any other elementwise function of one quantized tensor becomes a TABLE."""
    chain = chain_to(op, {})
    require(chain and op.output.quant, "in integers, it can have only one operand that varies")
    assert chain is not None
    return look_up(chain.source, chain.curve, op.output)
