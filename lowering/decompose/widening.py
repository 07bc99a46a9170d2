"""An op that a target lacks on a narrow type runs on int32 or float32."""

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import BOOL, F32, HALVES, I8, I16, I32, U8, U16, DType
from fxdsl.lowering.decompose.pieces import has_high_rank
from fxdsl.lowering.matching import computes_on_integers
from fxdsl.lowering.rules import RuleSet, require

WIDENING = RuleSet("widen-types")

_WIDER = {**dict.fromkeys((BOOL, I8, I16, U8, U16), I32), **dict.fromkeys(HALVES, F32)}
_LOGIC = (nn.not_, nn.and_, nn.or_, nn.xor)


@WIDENING.rule(*(kind for kind in nn.COMPUTING_OPS if kind is not nn.cast))
def widen(op: TensorOp) -> Value:
    """An op on a narrow type becomes the same op on int32 or float32, between casts.

    Integers wrap around in the last cast, as they would have in the op.
    """
    first = int(op.kind is nn.select)  # its condition stays a condition
    data = tuple(op.inputs)[first:]
    require(not op.is_quantized, "it is quantized")
    require(any(value.dtype in _WIDER for value in data), "its types are wide")
    require(not has_high_rank(op), "its rank is lowered first, and would be again for the casts")
    require(op.kind not in _LOGIC or op.output.dtype != BOOL, "it is logic")
    wide = [nn.cast(value, dtype=_WIDER.get(value.dtype, value.dtype)) for value in data]
    return nn.cast(rebuild(op, *tuple(op.inputs)[:first], *wide), dtype=op.output.dtype)


@WIDENING.rule(nn.cast)
def cast_from_bool(x: Value, dtype: DType) -> Value:
    """A cast from bool becomes `select(x, 1, 0)`."""
    require(x.dtype == BOOL and dtype in (I32, F32), "it is not from bool to a wide type")
    return nn.select(x, nn.const(1, dtype), 0)


@WIDENING.rule(nn.cast)
def cast_to_bool(x: Value, dtype: DType) -> Value:
    """A cast to bool becomes `x != 0`."""
    require(dtype == BOOL != x.dtype, "it is not from a number to bool")
    return ~nn.equal(x, 0)


UNFUSING = RuleSet("compute-in-floats")


@UNFUSING.rule(*nn.COMPUTING_OPS, quantized=True)
def compute_in_floats(op: TensorOp) -> Value:
    """An op on quantized types becomes what it stands for: dequantize, the float op, quantize."""
    require(computes_on_integers(op), "it does not compute on quantized values")
    result = rebuild(op, *(quant.dequantize(v) if v.quant else v for v in op.inputs))
    return quant.quantize(result, quant=op.output.quant) if op.output.quant else result
