"""The `quant` dialect: the ways into and out of `!quant.uniform` tensor types.

Any `nn` op may also take and give such types. It then means: dequantize, compute, quantize.
"""

from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import define_op
from fxdsl.dialects.types import FLOATS, Array, TensorType, tensor


def _real_type(x: Value) -> TensorType:
    check(x.dtype in FLOATS, "the operand must stand for floats")
    return tensor(x.shape, x.dtype)


@define_op(
    "quant.quantize",
    _real_type,
    check=lambda op: check(op.output.quant, "the result must be quantized"),
    changes_nothing=bool,
)
def quantize(x: Array) -> Array:
    """Rounds floats, or values of another quantization, to the result's. Build with `quant=`."""
    return x


def _check_dequantize(op: TensorOp) -> None:
    check(op.inputs[0].quant and not op.output.quant, "it goes from a quantized type to floats")


@define_op("quant.dequantize", _real_type, check=_check_dequantize, folds=False)
def dequantize(x: Array) -> Array:
    """The floats that quantized values stand for. It is never folded: weights stay integers."""
    return x


def _check_storage_cast(op: TensorOp) -> None:
    check(len(op.outputs) == 1, "it has one result")
    before, after = op.inputs[0].type, op.output.type
    same = (before.shape, before.storage) == (after.shape, after.storage)
    check(same, "the shape and the stored integer type must stay the same")
    check((before.quant is None) != (after.quant is None), "exactly one side must be quantized")


@define_op("quant.storage_cast", check=_check_storage_cast, is_view=True)
def storage_cast(x: Array) -> Array:
    """The same stored integers, with a quantization put on or taken off. Build with `out=`."""
    return x
