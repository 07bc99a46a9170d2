"""Lowering casts, and the ways into and out of quantized types."""

import numpy as np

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
    finite_range,
    tensor,
)
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.encodings import has_full_range, in_float, native
from fxdsl.targets.qnn.float16 import FIRST_WHOLE, ends_in
from fxdsl.targets.qnn.limits import require_ranks, require_sizes

CONVERSIONS = RuleSet("lower-conversions-to-qnn")

_MAY_VANISH = {quant.quantize, nn.clamp, nn.identity, nn.cast}
_READERS_OF_INTEGERS = {None, *(k for k in nn.COMPUTING_OPS if not k.moves_data)} - _MAY_VANISH
_FLOATS = (F16, BF16, F32)


def _cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else qnn.Cast(x, out=tensor(x.shape, dtype))


@CONVERSIONS.rule(nn.cast)
def lower_cast(x: Value, dtype: DType, op: TensorOp) -> Value:
    """Most pairs go through int32. QNN's Cast saturates, and to bool it is not `!= 0`."""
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
    elif dtype not in _FLOATS:
        # Cast truncates or rounds, by shape. Large numbers are whole, and float16 would move them.
        whole = nn.select(x < 0, nn.ceil(x), nn.floor(x))
        x = nn.select(nn.abs(x) < FIRST_WHOLE, _cast(whole, I32), _cast(x, I32))
    if dtype in (U8, I8):
        lowest = finite_range(dtype)[0]
        flat = nn.reshape(x - lowest, shape=(x.size,))
        x = nn.reshape(qnn.Mod(flat, 256, out=flat.type), shape=x.shape) + lowest
    return _cast(x, dtype)


@CONVERSIONS.rule(quant.quantize, quantized=True)
def lower_quantize(x: Value, op: TensorOp) -> Value:
    """HTP saturates at the limits of the storage, so narrower ones take a clamp."""
    type_, goal = op.output.type, op.output.quant
    assert goal is not None
    (require_sizes if x.quant else require_ranks)(op)  # a Convert works on flat tensors too
    require(native(goal), "HTP's activations have 8 or 16 bits")
    kind = qnn.Convert if x.quant else qnn.Quantize
    low, high = goal.dequantize(np.array([goal.lowest, goal.highest])).tolist()
    if x.quant is None and not ends_in(op, _READERS_OF_INTEGERS, _MAY_VANISH):
        x = nn.clamp(x, min=low, max=high)  # HTP drops a Quantize that only a Dequantize reads
        if goal.storage.itemsize == 1:
            x = nn.round(x / float(goal.scale)) * float(goal.scale)
    if has_full_range(goal):
        return kind(x, out=type_)
    whole = kind(x, out=type_.with_quant(native(goal)))
    return qnn.Convert(
        qnn.ReluMinMax(whole, min_value=low, max_value=high, out=whole.type), out=type_
    )


@CONVERSIONS.rule(quant.dequantize, quantized=True)
def lower_dequantize(x: Value, op: TensorOp) -> Value:
    """A constant that float ops read is stored as floats."""
    if x.constant is not None:
        return in_float(x)
    require_ranks(op)
    require(x.quant and native(x.quant), "HTP's activations have 8 or 16 bits")
    return qnn.Dequantize(x, out=op.output.type)


@CONVERSIONS.rule(quant.storage_cast, quantized=True)
def lower_storage_cast(x: Value, op: TensorOp) -> Value:
    """By arithmetic, which is exact for bytes. HTP would merge a Cast with its neighbours."""
    steps = x.quant or op.output.quant
    assert steps is not None
    require(steps.per_tensor and steps.storage.itemsize == 1, "HTP has this only for plain bytes")
    scale, zero_point = float(steps.scale), int(steps.zero_point)
    if x.quant is None:
        real = (nn.cast(x, dtype=op.output.dtype) - zero_point) * scale
        return quant.quantize(real, quant=steps)
    return nn.cast(nn.round(quant.dequantize(x) / scale) + zero_point, dtype=op.output.dtype)
