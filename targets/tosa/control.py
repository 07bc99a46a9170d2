"""Lowering state and control flow, through TOSA's extensions for them."""

from collections.abc import Sequence

from fxdsl.dialects import nn
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.limits import MAX_OPERANDS, STORED_TYPES, require_legal

CONTROL = RuleSet("lower-control")


@CONTROL.rule(nn.cond, nn.while_loop, quantized=True)
def lower_control_flow(op: TensorOp) -> Sequence[Value]:
    """The functions that it calls become regions of the file."""
    require(max(len(op.inputs), len(op.outputs)) <= MAX_OPERANDS, "it has more than 64 tensors")
    kind = tosa.cond_if if op.kind is nn.cond else tosa.while_loop
    return kind.results(*op.inputs, **op.attrs, out=[value.type for value in op.outputs])


@CONTROL.rule(nn.read_state, quantized=True)
def lower_read_state(value: Constant, name: str, op: TensorOp) -> Value:
    """A variable with its initial value, and a read of it."""
    require_legal(op, op.output, STORED_TYPES)
    tosa.variable.results(value=value, name=name)
    return tosa.variable_read(name=name, out=op.output.type)


@CONTROL.rule(nn.write_state, quantized=True)
def lower_write_state(x: Value, name: str, op: TensorOp) -> Sequence[Value]:
    """A write of a variable."""
    require_legal(op, x, STORED_TYPES)
    return tosa.variable_write.results(x, name=name)
