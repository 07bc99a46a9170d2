"""Constant folding."""

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.evaluation import fold
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.rules import RuleSet, any_op, captures, require, shared

FOLDING = RuleSet("fold-constants", "Computes ops on constants, large ones only when emitted.")
x, a, b, condition = captures("x a b condition")


@FOLDING.rule(any_op(lambda kind: kind.reference and kind.folds), quantized=True)
def fold_constant(op: TensorOp) -> Value | None:
    """An op whose operands are all constants becomes the constant that it computes."""
    data = fold(op.kind, op.inputs, [result.type for result in op.outputs], op.attrs)
    return data and nn.constant(value=data, out=op.output.type)


_stored = shared(quant.dequantize(x))


@FOLDING.rule(nn.transpose(_stored), nn.reshape(_stored), nn.slice(_stored))
def fold_move_of_quantized_weight(x: Value, op: TensorOp) -> Value:
    """`transpose(dequantize(w))` becomes `dequantize(transpose(w))` for a constant `w`, and so do
    reshapes and slices, so that the weight stays one constant and one dequantize."""
    require(x.constant, "the operand is not constant")
    moved = rebuild(op, x)
    require(moved.quant, "the scales cannot follow this move")
    return quant.dequantize(moved)


@FOLDING.rule(nn.select(condition, a, b))
def fold_select(condition: Value, a: Value, b: Value, op: TensorOp) -> Value:
    """`select(c, a, b)` becomes `a` if the constant `c` is true everywhere, and `b` if nowhere."""
    require(condition.scalar is not None, "the condition is not one constant")
    return nn.broadcast(a if condition.scalar else b, shape=op.output.shape)
