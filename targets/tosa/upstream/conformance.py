"""What upstream allows, and torch-mlir writes, but the TOSA 1.0 specification does not."""

import numpy as np
from xdsl.rewriter import Rewriter

from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant, compact
from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, F64, I32, I64, DType, finite_range
from fxdsl.targets.tosa import dialect as tosa

NARROWER = {I64: I32, F64: F32}
"""torch-mlir uses 64-bit types for indices, and for the variances of a float32 model."""


def as_stored(data: Constant, dtype: DType) -> Constant:
    """Signless data with its sign, and 64-bit data in 32 bits."""
    if data.dtype in NARROWER and NARROWER[data.dtype] == dtype:
        wide = compact(data.array)
        narrow = np.clip(wide, *finite_range(dtype)).astype(dtype)
        if dtype == F32:
            narrow = np.where(np.isinf(wide), wide, narrow).astype(F32)
        else:  # an extreme of int64 stands for "no bound"
            fits = (narrow == wide) | np.isin(wide, finite_range(I64))
            check(fits.all(), "TOSA 1.0 has no int64, and this constant does not fit int32")
        return Constant(np.broadcast_to(narrow, data.shape), data.name)
    if data.dtype == dtype or tosa.signless(dtype) != data.dtype:
        return data
    if data.held is not None:
        return Constant(data.held.view(dtype), data.name)
    return Constant.deferred(data.shape, dtype, lambda: data.array.view(dtype), name=data.name)


def conform(op: TensorOp) -> None:
    """Rewrites an op that was just read, and is not verified yet."""
    if (
        len(op.inputs) < 2
        or len(op.outputs) != 1
        or not all(isinstance(v, Value) for v in op.inputs)
    ):
        return
    x, last = op.inputs[0], op.inputs[-1]
    with Builder(op):
        # -1 stands for a size that the result type gives.
        if op.kind in (tosa.reshape, tosa.slice):
            if last.kind is tosa.const_shape and -1 in last.array:
                op.operands = [*op.inputs[:-1], tosa.shape(op.output.shape)]
        # POW is undefined on a negative base, but torch-mlir writes `x ** 2` with it.
        elif op.kind is tosa.pow and x.kind is not tosa.abs and x.type == op.output.type:
            exponent = last.scalar
            if exponent and float(exponent).is_integer():
                power = _power(x, abs(int(exponent)))
                Rewriter.replace_op(op, [], [power if exponent > 0 else tosa.reciprocal(power)])


def _power(x: Value, exponent: int) -> Value:
    """By repeated squaring."""
    if exponent == 1:
        return x
    shift, half = tosa.single(0), _power(x, exponent // 2)
    square = tosa.mul(half, half, shift, out=x.type)
    return tosa.mul(square, x, shift, out=x.type) if exponent % 2 else square
