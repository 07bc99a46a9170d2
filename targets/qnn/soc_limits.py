"""Lowering around what some SoCs lack: float16, and products of two 16-bit operands."""

import math

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import Refusal, Unsupported
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import FLOATS, I32, INTEGERS, U8, U16, Array, Quantization
from fxdsl.lowering.decompose.pieces import has_high_rank
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.quantization.constants import real_array
from fxdsl.quantization.formats import covering
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.encodings import is_wide, real_range

NARROW_FACTORS = RuleSet("narrow-factors")
"""For V68 and V69."""
INTEGERS_ONLY = RuleSet("compute-in-integers")
"""For SoCs without float16."""

_MOVES = nn.reshape, nn.transpose, nn.slice, nn.reverse, nn.broadcast
_LONGEST_TABLE = 1 << 16
_AT_THE_PORTS = {qnn.Quantize, qnn.Dequantize, qnn.Reshape}


@NARROW_FACTORS.rule(nn.matmul, quantized=True)
def split_second_factor(a: Value, b: Value, op: TensorOp) -> Value | None:
    """`a @ b` in 16 bits becomes `a @ high + a @ (b - high)`, where both parts of b have 8 bits.

    Before V73, a MatMul's second operand has at most 8 bits, and the two parts keep all 16.
    """
    result = op.output.quant
    if not (a.quant and result and b.quant and b.quant.per_tensor and is_wide(b)):
        return None
    high = quant.quantize(b, quant=(coarse := covering(U8, *real_range(b.quant))))
    lsb = float(coarse.scale)
    rest = nn.sub(b, high, quant=covering(U16, -lsb, lsb, symmetric=True))
    low = quant.quantize(rest, quant=covering(U8, -lsb, lsb, symmetric=True))
    # The product of the low part is small, and has either sign.
    centred = Quantization.of(U16, result.scale, 1 << 15)
    products = nn.matmul(a, high, quant=result), nn.matmul(a, low, quant=centred)
    return nn.add(*products, out=op.output.type)


@NARROW_FACTORS.rule(nn.layer_norm, quantized=True)
def scale_after_layer_norm(
    x: Value, scale: Value | None, shift: Value | None, op: TensorOp
) -> Value | None:
    """`layer_norm(x, gamma, beta)` in 16 bits becomes `layer_norm(x) * gamma + beta`.

    Before V73, a LayerNorm's gamma has at most 8 bits, which hold only a gamma of one exactly.
    """
    result, is_fixed = op.output.quant, all(value.constant for value in op.inputs[1:])
    if not (x.quant and result and is_fixed and (is_wide(x) or is_wide(op.output))):
        return None
    if op.attrs["axes"] != (x.rank - 1,) or (scale and scale.type.storage.itemsize == 1):
        return None
    ones = quant.quantize(nn.const(np.ones(x.shape[-1], x.dtype)), quant=covering(U8, 0, 1))
    if scale is None:
        return rebuild(op, x, ones, shift, out=op.output.type)
    bound = math.sqrt(x.shape[-1])  # of a normalized element
    unit = rebuild(op, x, ones, quant=covering(U16, -bound, bound))
    if shift is None:
        return nn.mul(unit, scale, out=op.output.type)
    (low, high), beta = real_range(result), real_array(shift)
    scaled = nn.mul(unit, scale, quant=covering(U16, low - beta.max(), high - beta.min()))
    return nn.add(scaled, shift, out=op.output.type)


@INTEGERS_ONLY.rule(nn.clamp, quantized=True)
def clamp_by_extremes(x: Value, min: float, max: float, op: TensorOp) -> Value | None:
    """A 16-bit `clamp(x, low, high)` becomes `minimum(maximum(x, low), high)`.

    HTP may drop a 16-bit ReluMinMax, and there is no float16 to compute it in.
    """
    result = op.output.quant
    if not (x.quant and result and (is_wide(x) or is_wide(op.output))) or (min, max) == (0, np.inf):
        return None
    low, high = np.clip([min, max], *real_range(result)).tolist()
    return nn.minimum(nn.maximum(x, low, quant=result), high, out=op.output.type)


def _require_low_rank(move: TensorOp) -> None:
    """A conversion of a higher rank is decomposed into just such reshapes."""
    require(move.kind is not nn.reshape or not has_high_rank(move), "its rank is above 4")


@INTEGERS_ONLY.rule(*_MOVES)
def move_before_dequantize(x: Value, op: TensorOp) -> Value | None:
    """`transpose(dequantize(x))` becomes `dequantize(transpose(x))`, as do the other moves."""
    if x.kind is not quant.dequantize or (source := x.inputs[0]).constant:
        return None
    _require_low_rank(op)
    return quant.dequantize(rebuild(op, source, quant=source.quant))


@INTEGERS_ONLY.rule(quant.quantize, quantized=True)
def move_after_quantize(x: Value, op: TensorOp) -> Value | None:
    """`quantize(transpose(x))` becomes `transpose(quantize(x))`, as do the other moves."""
    if x.kind not in _MOVES or x.quant or not (grid := op.output.quant) or not grid.per_tensor:
        return None
    _require_low_rank(x.producer)
    return rebuild(x.producer, quant.quantize(x.inputs[0], quant=grid), quant=grid)


@INTEGERS_ONLY.rule(nn.greater, nn.greater_equal, nn.equal, quantized=True)
def round_bound(a: Value, b: Value, op: TensorOp) -> Value | None:
    """`x > c` becomes `x > d`, where d is the number next below c that x can have.

    So it compares integers, with the same result. Other comparisons round their own way, and the
    result is a constant where all numbers that x can have give the same.
    """
    x, bound = (b, a) if a.constant else (a, b)
    if not (grid := x.quant) or not grid.per_tensor or bound.quant or not bound.constant:
        return None

    def holds(levels: Array) -> Array:
        pair = grid.dequantize(levels), real_array(bound)
        return np.asarray(op.kind.reference(*(pair if x is a else pair[::-1])))  # pyright: ignore

    nearest = grid.quantize(np.nan_to_num(real_array(bound))).astype(I32)
    if op.kind is nn.equal:
        varies, always = holds(nearest), np.False_
    else:
        ends = [holds(np.array(end)) for end in (grid.lowest, grid.highest)]
        varies, always = ends[0] != ends[1], ends[0] & ends[1]
        is_off = holds(nearest) != (op.kind is nn.greater_equal)  # as x compares with itself
        away = np.sign(real_array(bound) - grid.dequantize(nearest)).astype(I32)
        nearest = np.where(is_off & varies, nearest + away, nearest)
    if not varies.any():
        return nn.broadcast(nn.const(always), shape=op.output.shape)
    stored = Constant(np.asarray(nearest, grid.storage))
    fitted = nn.constant(value=stored, out=bound.type.with_quant(grid))
    result = op.kind(x, fitted) if x is a else op.kind(fitted, x)
    return result if varies.all() else (result & nn.const(varies)) | nn.const(always)


@INTEGERS_ONLY.rule(nn.cast, quant.quantize, quantized=True)
def look_up_integers(x: Value, op: TensorOp) -> Value | None:
    """`quantize(cast(n))` becomes `table[clamp(n)]`, with the whole numbers of the range."""
    n = x.inputs[0] if x.kind is nn.cast else x
    if n.dtype not in INTEGERS or n.quant or not (grid := op.output.quant) or not grid.per_tensor:
        return None
    low, high = map(round, real_range(grid))
    require(high - low <= _LONGEST_TABLE, "the range has too many whole numbers")
    table = quant.quantize(nn.const(np.arange(low, high + 1, dtype=op.output.dtype)), quant=grid)
    return nn.gather(table, nn.clamp(nn.cast(n, dtype=I32), min=low, max=high) - low, axis=0)


@INTEGERS_ONLY.rule(nn.log, quantized=True)
def log_in_full_range(x: Value, op: TensorOp) -> Value | None:
    """A 16-bit `log(x)` gets a result that holds the logarithm of one LSB, and then a Convert.

    HTP's Log is wrong with a narrower result, and there is no float16 to compute it in.
    """
    if not (x.quant and op.output.quant and x.quant.per_tensor and is_wide(x)):
        return None
    lsb = float(x.quant.scale)
    full = covering(U16, math.log(lsb / 16), math.log(lsb * (1 << 16)))
    if op.output.quant == full:
        return None
    return quant.quantize(nn.log(x, quant=full), out=op.output.type)


def require_integers(module: ModuleOp, target: str) -> None:
    """Refuses the `qnn` ops that would compute in float16."""
    refusals = [
        Refusal(op.signature, "this SoC has no float16", op.source)
        for op in all_ops(module)
        if op.kind in qnn.PACKAGES and op.kind not in _AT_THE_PORTS
        if any(value.type.storage in FLOATS for value in (*op.inputs, *op.outputs))
    ]
    if refusals:
        advice = "Change these lines, since HTP has no integer form of them."
        if not any(value.quant for op in all_ops(module) for value in op.outputs):
            advice = "Quantize the model, as with quantize='a16w8' and calibration=."
        raise Unsupported(target, refusals, advice)
