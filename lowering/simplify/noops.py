"""Removing ops that change nothing."""

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import is_noop
from fxdsl.dialects.ir import KINDS, TensorOp, Value
from fxdsl.lowering.rules import RuleSet, captures, require, shared

NOOPS = RuleSet("eliminate-noops", "Removes ops that give back their operand.")
(x,) = captures("x")


def _remove(op: TensorOp) -> Value:
    """Removes the op where its result is its operand."""
    require(is_noop(op.kind, op.inputs, [op.output.type], op.attrs), "it changes its operand")
    return op.inputs[0]


for _kind in [kind for kind in KINDS.values() if kind.changes_nothing]:
    NOOPS.rule(_kind, name=f"remove-noop-{_kind.name.partition('.')[2].replace('_', '-')}")(_remove)


_NEUTRAL = {nn.add: 0, nn.sub: 0, nn.mul: 1, nn.div: 1, nn.pow: 1}


@NOOPS.rule(*_NEUTRAL)
def remove_neutral_operand(op: TensorOp) -> Value | None:
    """x + 0, x * 1 and their like."""
    a, b = op.inputs
    if b.scalar == _NEUTRAL[op.kind]:
        return nn.broadcast(a, shape=op.output.shape)
    if op.kind.commutative and a.scalar == _NEUTRAL[op.kind]:
        return nn.broadcast(b, shape=op.output.shape)
    return None


@NOOPS.rule(nn.maximum(x, x), nn.minimum(x, x))
def remove_extreme_of_equals(x: Value) -> Value:
    """The larger or smaller of x and x."""
    return x


@NOOPS.rule(quant.storage_cast(shared(quant.storage_cast(x))))
def remove_storage_cast_pair(x: Value, op: TensorOp) -> Value:
    """A quantization that is taken off and put on again."""
    require(x.type == op.output.type, "the two quantizations differ")
    return x


@NOOPS.rule(quant.quantize(shared(quant.dequantize(x))))
def remove_dequantize_quantize_pair(x: Value, op: TensorOp) -> Value:
    """A dequantize and a quantize with equal parameters."""
    require(x.type == op.output.type, "their scales, zero points or limits differ")
    return x
