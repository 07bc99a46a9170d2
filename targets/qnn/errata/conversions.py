"""Errata of casts, of Quantize, and of clamps."""

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, F64, I8, I32, I64, DType, Quantization, tensor
from fxdsl.lowering.rules import require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.conversions import quantize, require_quantizable
from fxdsl.targets.qnn.elementwise import clamp
from fxdsl.targets.qnn.encodings import real_range
from fxdsl.targets.qnn.errata.erratum import Errata
from fxdsl.targets.qnn.errata.reproducer import (
    Reproducer,
    floats,
    integers,
    rounded,
    weights,
    window,
)
from fxdsl.targets.qnn.float16 import FIRST_WHOLE, ends_in
from fxdsl.targets.qnn.limits import require_ranks, require_sizes

ERRATA = Errata()

_MAY_VANISH = {quant.quantize, nn.clamp, nn.identity, nn.cast}
_READERS_OF_INTEGERS = {None, *(k for k in nn.COMPUTING_OPS if not k.moves_data)} - _MAY_VANISH


@ERRATA.rewrite(nn.cast, on=Reproducer(lambda x: nn.cast(x, dtype=I64), floats(0.7, -1.6, 2.5)))
def truncate_before_cast(x: Value, dtype: DType, op: TensorOp) -> Value | None:
    """A Cast from float to int32 truncates or rounds, depending on the shape.

    `cast(x)` becomes `cast(trunc(x))` below 1024. Larger numbers, which float16 would move, are
    cast as they are.
    """
    if not x.is_float or dtype != I32:
        return None
    require(x.dtype != F64, "HTP cannot read this type")
    require_ranks(op)
    whole = nn.select(x < 0, nn.ceil(x), nn.floor(x))
    small, large = (qnn.Cast(value, out=op.output.type) for value in (whole, x))
    return nn.select(nn.abs(x) < FIRST_WHOLE, small, large)


@ERRATA.rewrite(
    nn.reshape,
    on=Reproducer(
        lambda n: nn.cast(nn.reshape(n, shape=(6, 6, 1, 4, 2)), dtype=F32),
        integers(6, 6, 4, 2, least=-12, below=12, dtype=I8),
    ),
)
def reshape_int8_as_int32(x: Value, op: TensorOp) -> Value | None:
    """A Reshape of plain int8 shifts the numbers by 128.

    `reshape(x)` becomes `cast(reshape(cast(x, i32)), i8)`.
    """
    if x.dtype != I8:
        return None
    require_sizes(op)
    wide = nn.reshape(qnn.Cast(x, out=tensor(x.shape, I32)), shape=op.output.shape)
    return qnn.Cast(wide, out=op.output.type)


@ERRATA.rewrite(
    quant.quantize, quantized=True, on=Reproducer(lambda x: nn.abs(rounded(x + 1, 0.05)), (4, 8))
)
def round_before_quantize(x: Value, op: TensorOp) -> Value | None:
    """A Quantize that only a Dequantize reads is dropped, with its rounding and its saturation.

    `dequantize(quantize(x))` first clamps x to the range and, for 8 bits, rounds it in float.
    """
    goal = op.output.quant
    if x.quant or goal is None or ends_in(op, _READERS_OF_INTEGERS, _MAY_VANISH):
        return None
    require_quantizable(op)
    low, high = real_range(goal)
    x = nn.clamp(x, min=low, max=high)
    if goal.storage.itemsize == 1:
        x = nn.round(x / float(goal.scale)) * float(goal.scale)
    return quantize(x, op.output.type)


def _in_bytes(x: Value) -> Value:
    return rounded(x, 0.03, 0, I8)


def _inner_range(grid: Quantization) -> list[float]:
    """The numbers one LSB inside both ends of a quantization."""
    return grid.dequantize(np.array([grid.lowest + 1, grid.highest - 1])).tolist()


@ERRATA.rewrite(
    nn.clamp,
    quantized=True,
    on=Reproducer(
        lambda x: rounded(
            nn.clamp(
                nn.conv(*map(_in_bytes, (x, weights(4, 3, 3, 3))), **window(x, dilations=1)),
                min=0,
                max=6,
            ),
            0.03,
            128,
        ),
        (1, 6, 6, 3),
    ),
)
def keep_bounds_inside_range(min: float, max: float, op: TensorOp) -> Value | None:
    """A quantized ReluMinMax is dropped whole if either bound reaches the end of the range.

    The bounds of `clamp(x, low, high)` move to one LSB inside the result's range.
    """
    if op.output.quant is None or (min, max) == (0, np.inf):
        return None
    low, high = _inner_range(op.output.quant)
    if min <= low and max >= high:
        return None
    return clamp(op, *np.clip([min, max], low, high).tolist())


@ERRATA.prepare(
    nn.clamp, on=Reproducer(lambda x: rounded(nn.clamp(rounded(x, 0.01), min=2.6), 0.01), ())
)
def clamp_to_one_number(x: Value, op: TensorOp) -> Value | None:
    """Two clamps are fused, and the result cannot run if its bounds meet.

    `clamp(clamp(x, min=6), max=3)` becomes the constant 3.
    """
    inner = x.attrs if x.kind is nn.clamp else op.attrs
    low, high = np.clip([inner["min"], inner["max"]], op.attrs["min"], op.attrs["max"])
    ends = [_inner_range(value.quant) for value in (x, op.output) if value.quant]
    if low != high and not any(low >= most or high <= least for least, most in ends):
        return None
    low = np.clip(sum(ends[0]) / 2 if ends else low, low, high)
    filled = nn.const(np.broadcast_to(np.array(low, x.dtype), x.shape))
    return quant.quantize(filled, out=op.output.type) if op.output.quant else filled
