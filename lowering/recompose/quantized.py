"""Quantized layers, from the integer and float steps that torchao and QAT write them in."""

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import (
    F32,
    I8,
    I32,
    INTEGERS,
    U8,
    Quantization,
    Shape,
    finite_range,
    tensor,
)
from fxdsl.lowering.rules import RuleSet, captures, either, named, require, shared
from fxdsl.lowering.simplify.fusion import in_layout, per_channel

QUANTIZED = RuleSet(
    "recompose-quantized", "Finds quantized layers in the steps that torchao takes."
)
x, weight, bias, perm, amount, divisor, offset = captures(
    "x weight bias perm amount divisor offset"
)

_stored = quant.dequantize(weight)
_layer = named("layer", either(nn.linear(x, _stored, bias), nn.conv(x, _stored, bias)))
_output = either(_layer, nn.transpose(_layer, perm=perm))


def _rescaled(weight: Value, factors: np.ndarray) -> Value:
    """The same stored integers, dequantized with each row's scale times its factor."""
    old = weight.quant
    assert old is not None
    scale = old.scale * factors.reshape(-1, *[1] * (weight.rank - 1))
    new = Quantization.of(old.storage, scale, old.zero_point, (old.lowest, old.highest))
    return quant.dequantize(nn.constant(value=weight.constant, out=weight.type.with_quant(new)))


@QUANTIZED.rule(_output * amount)
def fold_scale_into_quantization(
    layer: Value, x: Value, weight: Value, bias: Value | None, perm: Shape | None, amount: Value
) -> Value:
    """`linear(x, dequantize(w)) * c` becomes `linear(x, dequantize(w))` with w's scales times c."""
    constants = amount, weight, bias or amount
    require(all(value.constant for value in constants), "the scale or weight is not constant")
    require((np.isfinite(amount.array) & (amount.array > 0)).all(), "a factor is not positive")
    counts = weight.quant.scale.shape[:1] if weight.quant else ()
    require(counts in ((), (1,), weight.shape[:1]), "several rows share a scale")
    scale = per_channel(amount, layer, perm)
    factors = amount.array.astype(float) if amount.size == 1 else scale.array.astype(float)
    scaled = rebuild(layer.producer, x, _rescaled(weight, factors), bias and bias * scale)
    return in_layout(scaled, perm)


@QUANTIZED.rule(
    either(named("y", _output) / divisor, named("y", _output) / divisor + offset) * amount
)
def cancel_batch_norm_scale(y: Value, divisor: Value, offset: Value | None, amount: Value) -> Value:
    """`(y / s + b) * c` becomes `y * (c / s) + b * c`, after a layer with a quantized weight.

    QAT folds a batch norm's scale `s` into the weight, and divides it out again before the norm.
    """
    require(all(v.constant for v in (divisor, offset or divisor, amount)), "a term is not constant")
    scaled = y * (amount / divisor)
    return scaled if offset is None else scaled + offset * amount


_wide = nn.cast(x, dtype=I32)
_unsigned = named("unsigned", nn.cast(nn.cast(_wide + 128, dtype=U8), dtype=I32))


@QUANTIZED.rule(nn.cast(either(_wide @ weight, _unsigned @ weight - offset), dtype=F32) * amount)
def int8_matmul_to_linear(
    x: Value, weight: Value, unsigned: Value | None, offset: Value | None, amount: Value
) -> Value:
    """`float(int32(q) @ w) * s` becomes `linear(float(q) * s, dequantize(w))`, for a scale per row.

    Targets multiply floats, and the unscaled sums would overflow float16. On x86, torchao adds 128
    to `q` first and takes that off the sums again.
    """
    require(x.dtype == I8 and weight.constant and weight.rank == 2, "it is no int8 layer")
    require(amount.shape[-1:] in ((), (1,)), "the scale varies along the outputs")
    rows = weight.array.T.astype(I8)
    require((rows == weight.array.T).all(), "the weight does not fit int8")
    if unsigned is not None:
        undoes = offset and offset.constant and (offset.array == 128 * weight.array.sum(0)).all()
        require(undoes, "the offset does not undo the shift by 128")
    type_ = tensor(rows.shape, F32, Quantization.of(I8, 1.0))
    stored = quant.storage_cast(nn.const(rows), out=type_)
    return nn.linear(nn.cast(x, dtype=F32) * amount, quant.dequantize(stored))


def _is_whole(x: Value) -> bool:
    if x.constant is not None:
        return x.constant.is_small and bool((x.array % 1 == 0).all())
    if x.kind is nn.cast:
        return x.inputs[0].dtype in INTEGERS
    if x.kind is nn.clamp and any(bound % 1 != 0 for bound in x.attrs.values()):
        return False
    keeps = x.kind in (nn.add, nn.sub, nn.neg, nn.clamp, nn.reshape)
    return x.kind is nn.round or (keeps and all(map(_is_whole, x.inputs)))


_integers = named("integers", shared(nn.cast(named("clamped", shared(nn.clamp(x))))))


@QUANTIZED.rule(nn.cast(either(_integers, shared(nn.reshape(_integers)))))
def cancel_integer_round_trip(integers: Value, clamped: Value, op: TensorOp) -> Value:
    """`float(int8(clamp(round(x), -128, 127)))` becomes the clamp, whose numbers int8 holds."""
    is_trip = clamped.is_float and op.output.dtype == clamped.dtype and integers.dtype in INTEGERS
    require(is_trip, "the casts are no round trip through integers")
    lowest, highest = finite_range(integers.dtype)
    require(lowest <= clamped.attrs["min"] <= clamped.attrs["max"] <= highest, "it may wrap around")
    require(_is_whole(clamped), "the cast may cut off a fraction")
    return nn.reshape(clamped, shape=op.output.shape)
