"""Lowering elementwise ops."""

import math

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import finite_range
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.encodings import scalar_like
from fxdsl.targets.qnn.float16 import (
    float16_bound,
    saturated,
)
from fxdsl.targets.qnn.limits import require_native

ELEMENTWISE = RuleSet("lower-elementwise-to-qnn")

_DIRECT = {
    nn.add: qnn.Add,
    nn.sub: qnn.Subtract,
    nn.mul: qnn.Multiply,
    nn.maximum: qnn.Maximum,
    nn.minimum: qnn.Minimum,
    nn.equal: qnn.Equal,
    nn.greater: qnn.Greater,
    nn.greater_equal: qnn.GreaterEqual,
    nn.and_: qnn.And,
    nn.or_: qnn.Or,
    nn.xor: qnn.Xor,
    nn.not_: qnn.Not,
    nn.select: qnn.Select,
    nn.neg: qnn.Neg,
    nn.abs: qnn.Abs,
    nn.div: qnn.Divide,
    nn.pow: qnn.Power,
    nn.exp: qnn.Exp,
    nn.log: qnn.Log,
    nn.sqrt: qnn.SquareRoot,
    nn.rsqrt: qnn.Rsqrt,
    nn.sin: qnn.Sin,
    nn.cos: qnn.Cos,
    nn.atan: qnn.Atan,
    nn.floor: qnn.Floor,
    nn.ceil: qnn.Ceil,
    nn.round: qnn.Round,
    nn.tanh: qnn.Tanh,
    nn.sigmoid: qnn.Sigmoid,
    nn.hardswish: qnn.HardSwish,
    nn.gelu: qnn.Gelu,  # the two forms of GELU differ by less than HTP's own error
}
_FLOAT_ONLY = {nn.pow, nn.round}


def direct(kind: OpKind, op: TensorOp, **parameters: object) -> Value:
    """`op` as one QNN op on the same operands."""
    require_native(kind, op)
    return kind(*map(saturated, op.inputs), out=op.output.type, **parameters)


@ELEMENTWISE.rule(*_DIRECT, quantized=True)
def lower_elementwise(op: TensorOp) -> Value:
    """An elementwise op that QNN has as it is, such as `nn.add`, becomes that op."""
    require(op.kind not in _FLOAT_ONLY or not op.is_quantized, "HTP has it only in float")
    return direct(_DIRECT[op.kind], op)


@ELEMENTWISE.rule(nn.reciprocal)
def lower_reciprocal(x: Value) -> Value:
    """`reciprocal(x)` becomes `1 / x`, because HTP refuses QNN's reciprocal."""
    return 1 / x


def clamp(op: TensorOp, low: float, high: float) -> Value:
    """`op` as a ReluMinMax with these bounds."""
    return direct(qnn.ReluMinMax, op, min_value=float16_bound(low), max_value=float16_bound(high))


@ELEMENTWISE.rule(nn.clamp, quantized=True)
def lower_clamp(x: Value, min: float, max: float, op: TensorOp) -> Value:
    """A clamp becomes a Relu or a ReluMinMax.

    On integers it becomes a maximum and a minimum, because ReluMinMax has float32 bounds.
    """
    if not x.is_float:
        lowest, highest = finite_range(x.dtype)
        x = nn.maximum(x, min) if min > lowest else x
        return nn.minimum(x, max) if max < highest else x
    return direct(qnn.Relu, op) if (min, max) == (0, math.inf) else clamp(op, min, max)


@ELEMENTWISE.rule(nn.elu, quantized=True)
def lower_elu(alpha: float, op: TensorOp) -> Value:
    """`nn.elu` becomes an Elu."""
    return direct(qnn.Elu, op, alpha=alpha)


@ELEMENTWISE.rule(nn.hardsigmoid, quantized=True)
def lower_hardsigmoid(op: TensorOp) -> Value:
    """`nn.hardsigmoid` becomes an ElementWiseNeuron, whose operation 2 it is."""
    return direct(qnn.Neuron, op, operation=2, alpha=1 / 6, beta=0.5)


@ELEMENTWISE.rule(nn.leaky_relu, quantized=True)
def lower_leaky_relu(x: Value, slope: float, op: TensorOp) -> Value:
    """`nn.leaky_relu` becomes a Prelu with one slope."""
    require_native(qnn.Prelu, op)
    slopes = nn.reshape(scalar_like(x, slope), shape=(1,) if x.rank else ())
    return qnn.Prelu(x, slopes, out=op.output.type)
