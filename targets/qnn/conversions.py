"""Lowering casts, and the ways into and out of quantized types."""

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import (
    BF16,
    BOOL,
    DTYPE_NAMES,
    F16,
    F32,
    I8,
    I16,
    I32,
    I64,
    U8,
    DType,
    TensorType,
    finite_range,
    tensor,
)
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.encodings import has_full_range, in_float, native, real_range
from fxdsl.targets.qnn.limits import require_ranks, require_sizes

CONVERSIONS = RuleSet("lower-conversions-to-qnn")

_FLOATS = (F16, BF16, F32)


def _cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else qnn.Cast(x, out=tensor(x.shape, dtype))


@CONVERSIONS.rule(nn.cast)
def lower_cast(x: Value, dtype: DType, op: TensorOp) -> Value:
    """`nn.cast` becomes a Cast, for most pairs of types through int32.

    QNN's Cast saturates, so a cast to 8 bits first takes a modulus. A cast to bool is `x != 0`.
    """
    require(x.dtype in (*_FLOATS, BOOL, U8, I8, I16, I32, I64), "HTP cannot read this type")
    require(dtype in (*_FLOATS, BOOL, U8, I8, I32, I64), f"HTP cannot give {DTYPE_NAMES[dtype]}")
    require_sizes(op)  # casts among integers work on flat tensors, so at any rank
    if x.dtype in (I8, I64):
        return nn.cast(_cast(x, I32), dtype=dtype)
    if dtype == I64:
        return _cast(nn.cast(x, dtype=I32), I64)
    if (x.dtype, dtype) != (I32, I8):
        require_ranks(op)
    if dtype == BOOL:
        x = x if x.is_float else _cast(x, I32)
        return qnn.NotEqual(x, 0, out=op.output.type)
    if x.dtype == BOOL:
        return _cast(x, dtype)
    if not x.is_float:
        x = _cast(x, I32)
    elif dtype in (U8, I8):
        x = nn.cast(x, dtype=I32)
    if dtype in (U8, I8):
        lowest = finite_range(dtype)[0]
        flat = nn.reshape(x - lowest, shape=(x.size,))
        x = nn.reshape(qnn.Mod(flat, 256, out=flat.type), shape=x.shape) + lowest
    return _cast(x, dtype)


def require_quantizable(op: TensorOp) -> None:
    (require_sizes if op.inputs[0].quant else require_ranks)(op)  # a Convert takes flat tensors too
    require(op.output.quant and native(op.output.quant), "HTP's activations have 8 or 16 bits")


@CONVERSIONS.rule(quant.quantize, quantized=True)
def lower_quantize(x: Value, op: TensorOp) -> Value:
    """`quant.quantize` becomes a Quantize, or a Convert if its operand is quantized too."""
    require_quantizable(op)
    return quantize(x, op.output.type)


def quantize(x: Value, type_: TensorType) -> Value:
    """HTP saturates at the limits of the storage, so narrower limits take a clamp."""
    goal, kind = type_.quant, qnn.Convert if x.quant else qnn.Quantize
    assert goal is not None
    if has_full_range(goal):
        return kind(x, out=type_)
    low, high = real_range(goal)
    whole = kind(x, out=type_.with_quant(native(goal)))
    return qnn.Convert(
        qnn.ReluMinMax(whole, min_value=low, max_value=high, out=whole.type), out=type_
    )


@CONVERSIONS.rule(quant.dequantize, quantized=True)
def lower_dequantize(x: Value, op: TensorOp) -> Value:
    """`quant.dequantize` becomes a Dequantize, or a float constant if its operand is constant."""
    if x.constant is not None:
        return in_float(x)
    require_ranks(op)
    require(x.quant and native(x.quant), "HTP's activations have 8 or 16 bits")
    return qnn.Dequantize(x, out=op.output.type)


@CONVERSIONS.rule(quant.storage_cast, quantized=True)
def lower_storage_cast(x: Value, op: TensorOp) -> Value:
    """`quant.storage_cast` becomes `(n - zero_point) * scale` or its inverse, in float.

    That is exact for bytes, and QNN has no op that only reinterprets them.
    """
    grid = x.quant or op.output.quant
    assert grid is not None
    require(grid.per_tensor and grid.storage.itemsize == 1, "HTP has this only for plain bytes")
    scale, zero_point = float(grid.scale), int(grid.zero_point)
    if x.quant is None:
        real = (nn.cast(x, dtype=op.output.dtype) - zero_point) * scale
        return quant.quantize(real, quant=grid)
    return nn.cast(nn.round(quant.dequantize(x) / scale) + zero_point, dtype=op.output.dtype)
