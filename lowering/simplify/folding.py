"""Constant folding."""

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.evaluation import fold
from fxdsl.dialects.ir import KINDS, TensorOp, Value
from fxdsl.lowering.rules import RuleSet, captures, require, shared

FOLDING = RuleSet("fold-constants", "Computes ops on constants, large ones only when emitted.")
x, a, b, condition = captures("x a b condition")


def _fold_constant(op: TensorOp) -> Value | None:
    """Replaces an op on constants by its result."""
    data = fold(op.kind, op.inputs, [result.type for result in op.outputs], op.attrs)
    return data and nn.constant(value=data, out=op.output.type)


_FOLDABLE = [kind for kind in KINDS.values() if kind.meaning and kind.folds]
FOLDING.rule(*_FOLDABLE, quantized=True)(_fold_constant)

_stored = shared(quant.dequantize(x))


@FOLDING.rule(nn.transpose(_stored), nn.reshape(_stored), nn.slice(_stored))
def fold_move_of_quantized_weight(x: Value, op: TensorOp) -> Value:
    """Moves a quantized weight's integers, so that it stays one constant and one dequantize."""
    require(x.constant, "the operand is not constant")
    moved = rebuild(op, x)
    require(moved.quant, "the scales cannot follow this move")
    return quant.dequantize(moved)


@FOLDING.rule(nn.select(condition, a, b))
def fold_select(condition: Value, a: Value, b: Value, op: TensorOp) -> Value:
    """A select whose condition is the same everywhere."""
    require(condition.scalar is not None, "the condition is not one constant")
    return nn.broadcast(a if condition.scalar else b, shape=op.output.shape)
