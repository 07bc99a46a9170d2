"""Lowering changes of element type, and the ways between floats and quantized values."""

from typing import cast

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import (
    BOOL,
    F32,
    FLOATS,
    HALVES,
    I32,
    U8,
    U16,
    Array,
    DType,
    Quantization,
    Shape,
    finite_range,
    tensor,
)
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.elementwise import aligned
from fxdsl.targets.tosa.limits import STORED_TYPES, require_legal, require_type

CASTS = RuleSet("lower-casts")
FLOAT_CONVERSIONS = RuleSet("lower-float-conversions")


def convert(x: Value, dtype: DType) -> Value:
    """CAST, in as many steps as TOSA needs. Floats round to the nearest integer, ties to even."""
    source = x.type.storage
    if source == dtype:
        return x
    if source in (U8, U16):
        mask = nn.const(finite_range(source)[1], I32)
        return convert(tosa.bitwise_and(*aligned(_cast(x, I32), mask)), dtype)
    if (source, dtype) not in tosa.SIGNATURES[tosa.cast]:
        x = convert(x, F32 if {source, dtype} == HALVES else I32)
    return _cast(x, dtype)


def _cast(x: Value, dtype: DType) -> Value:
    return tosa.cast(x, out=tensor(x.shape, dtype))


@CASTS.rule(nn.cast)
def lower_cast(x: Value, dtype: DType, op: TensorOp) -> Value:
    """A cast becomes CASTs. A float is truncated first, since CAST rounds and PyTorch does not."""
    require_legal(op, x, STORED_TYPES)
    require_type(op.output, STORED_TYPES)
    if not x.is_float or dtype in FLOATS:
        return convert(x, dtype)
    if dtype == BOOL:
        return ~nn.equal(x, 0)
    if x.kind not in (tosa.floor, tosa.ceil):
        x = nn.select(x >= 0, nn.floor(x), nn.ceil(x))
    return convert(convert(x, I32), dtype)


@CASTS.rule(quant.storage_cast)
def lower_storage_cast(x: Value, op: TensorOp) -> Value:
    """A storage cast becomes IDENTITY, which is removed once everything is lowered."""
    require_legal(op, x, STORED_TYPES)
    return tosa.identity(x, out=op.output.type)


def _in_blocks(shape: Shape, scheme: Quantization) -> tuple[Shape, Array, Array]:
    """A shape in which each block has an axis, and the scale and zero point to go with it."""
    sizes, counts = [], []
    for size, count in zip(shape, scheme.scale.shape or (1,) * len(shape)):
        split = count not in (1, size)
        sizes += [count, size // count] if split else [size]
        counts += [count, 1] if split else [count]
    scale, zero_point = scheme.scale.reshape(counts), scheme.zero_point.reshape(counts)
    return tuple(sizes), scale, zero_point


@FLOAT_CONVERSIONS.rule(quant.quantize)
def lower_quantize(x: Value, op: TensorOp) -> Value:
    """`quantize(x)` becomes `cast(clamp(x * (1 / scale))) + zero_point`, in PyTorch's order."""
    require(not x.quant, "the operand is not float")
    scheme = cast(Quantization, op.output.quant)
    require_legal(op, x, STORED_TYPES)
    require_type(op.output, STORED_TYPES)
    shape, scale, zero_point = _in_blocks(x.shape, scheme)
    units = nn.reshape(nn.cast(x, dtype=F32), shape=shape) * (1 / scale)
    # A cast from floats saturates, but one from i32 wraps.
    through_i32 = zero_point.any() or scheme.storage in (U8, U16)
    if through_i32 or (scheme.lowest, scheme.highest) != finite_range(scheme.storage):
        units = nn.minimum(
            nn.maximum(units, scheme.lowest - zero_point), scheme.highest - zero_point
        )
    if through_i32:
        units = convert(units, I32) + zero_point
    stored = nn.reshape(convert(units, scheme.storage), shape=x.shape)
    return quant.storage_cast(stored, out=op.output.type)


@FLOAT_CONVERSIONS.rule(quant.dequantize)
def lower_dequantize(x: Value, op: TensorOp) -> Value:
    """`dequantize(x)` becomes `(cast(x) - zero_point) * scale`: a weight stays integers."""
    require_legal(op, x, STORED_TYPES)
    require_type(op.output, STORED_TYPES)
    shape, scale, zero_point = _in_blocks(x.shape, cast(Quantization, x.quant))
    units = nn.reshape(convert(x, F32), shape=shape)
    real = (units - zero_point if zero_point.any() else units) * scale
    return nn.cast(nn.reshape(real, shape=x.shape), dtype=op.output.dtype)
