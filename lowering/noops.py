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


@NOOPS.rule(x + 0, x - 0, x * 1, x / 1, x**1)
def remove_neutral_operand(x: Value, op: TensorOp) -> Value:
    """x + 0, x * 1 and their like."""
    return nn.broadcast(x, shape=op.output.shape)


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
