"""All rules for quantized ops."""

from fxdsl.dialects import quant
from fxdsl.dialects.ir import TensorOp
from fxdsl.lowering.matching import computes_on_integers
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa.integer.elementwise import ELEMENTWISE
from fxdsl.targets.tosa.integer.norms import NORMS
from fxdsl.targets.tosa.integer.products import PRODUCTS
from fxdsl.targets.tosa.integer.reductions import REDUCTIONS
from fxdsl.targets.tosa.integer.softmax import SOFTMAX
from fxdsl.targets.tosa.integer.values import is_fixed_point
from fxdsl.targets.tosa.limits import require_sizes


def is_integer_op(op: TensorOp) -> bool:
    """Whether `op` computes on quantized values. Those must then be ones that TOSA has."""
    requantizes = op.kind is quant.quantize and op.inputs[0].quant is not None
    if not (requantizes or computes_on_integers(op)):
        return False
    require_sizes(*op.inputs, *op.outputs)
    for value in (*op.inputs, *op.outputs):
        if value.is_float and not value.constant:
            require(value.quant, "it has both float and quantized tensors")
            require(is_fixed_point(value), "an activation has several scales, or over 16 bits")
    return True


INTEGER = RuleSet.of("integer", ELEMENTWISE, PRODUCTS, REDUCTIONS, NORMS, SOFTMAX).guarded(
    is_integer_op
)
