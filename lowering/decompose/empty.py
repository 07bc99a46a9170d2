"""Ops on tensors with no elements, which no target has."""

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.evaluation import evaluate
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Array, TensorType
from fxdsl.lowering.rules import RuleSet, any_op, require
from fxdsl.lowering.simplify.views import drop_empty_parts

EMPTY = RuleSet.of("remove-empty-tensors", drop_empty_parts)


def _zeros(type_: TensorType) -> Array:
    return np.broadcast_to(np.zeros((), type_.storage), type_.shape)


def _constant(array: Array, type_: TensorType) -> Value:
    return nn.constant(value=Constant(array), out=type_)


@EMPTY.rule(any_op(lambda kind: kind.reference), quantized=True)
def fold_empty(op: TensorOp) -> Value | None:
    """An op with an empty result, or on empty operands alone (an empty sum), becomes a constant."""
    if len(op.outputs) != 1:
        return None
    type_ = op.output.type
    if type_.size == 0:
        return _constant(_zeros(type_), type_)
    if any(operand.size != 0 for operand in op.inputs):
        return None
    types = [operand.type for operand in op.inputs]
    return _constant(evaluate(op.kind, [*map(_zeros, types)], types, type_, op.attrs), type_)


@EMPTY.rule(nn.scatter, nn.scatter_elements)
def scatter_nothing(x: Value, updates: Value) -> Value:
    """A scatter of no updates into `x` becomes `x`."""
    require(updates.size == 0, "there are updates")
    return x


@EMPTY.rule(nn.linear, nn.conv, nn.conv_transpose, nn.attention)
def weigh_nothing(bias: Value | None, op: TensorOp) -> Value:
    """A linear, convolution or attention with no terms to sum becomes its bias, or zeros."""
    require(op.inputs[1].size == 0, "there are terms")
    return nn.broadcast(bias or nn.const(0, op.output.dtype), shape=op.output.shape)
