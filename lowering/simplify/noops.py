"""Removing ops that change nothing."""

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import is_noop
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.lowering.rules import RuleSet, any_op, captures, require, shared

NOOPS = RuleSet("eliminate-noops", "Removes ops that give back their operand.")
(x,) = captures("x")


def _remove(op: TensorOp) -> Value:
    """`op(x)` becomes `x` where the types and attributes of the op make it the identity."""
    require(is_noop(op.kind, op.inputs, [op.output.type], op.attrs), "it changes its operand")
    return op.inputs[0]


_BUILT_IN = [
    kind
    for kind in (*vars(nn).values(), *vars(quant).values())
    if isinstance(kind, OpKind) and kind.changes_nothing
]
for _kind in _BUILT_IN:
    NOOPS.rule(_kind, name=f"remove-noop-{_kind.name.partition('.')[2].replace('_', '-')}")(_remove)
_ADDED_LATER = any_op(lambda kind: kind.changes_nothing and kind not in _BUILT_IN)
NOOPS.rule(_ADDED_LATER, name="remove-noop-custom-op")(_remove)


_NEUTRAL = {nn.add: 0, nn.sub: 0, nn.mul: 1, nn.div: 1, nn.pow: 1}


@NOOPS.rule(*_NEUTRAL)
def remove_neutral_operand(op: TensorOp) -> Value | None:
    """`x + 0`, `x - 0`, `x * 1`, `x / 1` and `x ** 1` become `x`."""
    a, b = op.inputs
    if b.scalar == _NEUTRAL[op.kind]:
        return nn.broadcast(a, shape=op.output.shape)
    if op.kind.commutative and a.scalar == _NEUTRAL[op.kind]:
        return nn.broadcast(b, shape=op.output.shape)
    return None


@NOOPS.rule(nn.maximum(x, x), nn.minimum(x, x))
def remove_extreme_of_equals(x: Value) -> Value:
    """`maximum(x, x)` and `minimum(x, x)` become `x`."""
    return x


@NOOPS.rule(quant.storage_cast(shared(quant.storage_cast(x))))
def remove_storage_cast_pair(x: Value, op: TensorOp) -> Value:
    """`storage_cast(storage_cast(x))` becomes `x` if it ends with the type that `x` has."""
    require(x.type == op.output.type, "the two quantizations differ")
    return x


@NOOPS.rule(quant.quantize(shared(quant.dequantize(x))))
def remove_dequantize_quantize_pair(x: Value, op: TensorOp) -> Value:
    """`quantize(dequantize(x))` becomes `x` if scale, zero point and limits are those of `x`."""
    require(x.type == op.output.type, "their scales, zero points or limits differ")
    return x
