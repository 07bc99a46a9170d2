"""Lowering elementwise ops."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import I32, finite_range
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.encodings import scalar_like
from fxdsl.targets.qnn.float16 import (
    FIRST_WHOLE,
    LARGEST,
    float16_bound,
    inner_range,
    largest,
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
    nn.exp: qnn.Exp,
    nn.sqrt: qnn.SquareRoot,
    nn.rsqrt: qnn.Rsqrt,
    nn.sin: qnn.Sin,
    nn.cos: qnn.Cos,
    nn.atan: qnn.Atan,
    nn.floor: qnn.Floor,
    nn.ceil: qnn.Ceil,
    nn.tanh: qnn.Tanh,
    nn.sigmoid: qnn.Sigmoid,
    nn.hardswish: qnn.HardSwish,
    nn.gelu: qnn.Gelu,  # the two forms of GELU differ by less than HTP's own error
}
# Beyond these magnitudes HTP's float results are nonsense, and the true ones no longer change.
_DOMAINS = {nn.exp: 80, nn.atan: 1 << 14}
_LARGEST_EXPONENT = 5  # a power takes the exponential of up to this times the base's logarithm


def direct(kind: OpKind, op: TensorOp, **parameters: object) -> Value:
    """`op` as one QNN op on the same operands."""
    require_native(kind, op)
    return kind(*map(saturated, op.inputs), out=op.output.type, **parameters)


@ELEMENTWISE.rule(*_DIRECT, quantized=True)
def lower_elementwise(op: TensorOp) -> Value:
    """The ops that QNN has as they are."""
    kind, limit = _DIRECT[op.kind], _DOMAINS.get(op.kind)
    if limit is None or op.is_quantized:
        return direct(kind, op)
    require_native(kind, op)
    return kind(nn.clamp(op.inputs[0], min=-limit, max=limit), out=op.output.type)


@ELEMENTWISE.rule(nn.div, quantized=True)
def lower_div(a: Value, b: Value, op: TensorOp) -> Value:
    """HTP multiplies by a float16 reciprocal, which is zero for divisors from 16384 on."""
    require_native(qnn.Divide, op)
    if not a.is_float and b.constant and (b.array > 0).any():
        sign = nn.select(b > 0, nn.const(-1, I32), 1)  # by a positive constant, it may round down
        return qnn.Divide(a, b * sign, out=op.output.type) * sign
    if a.is_float and not op.is_quantized and not (b.constant and largest(b) < 1 << 14):
        shrink = nn.select(nn.abs(b) > 1, nn.const(0.25, b.dtype), 1)
        a, b = a * shrink, b * shrink
    return qnn.Divide(a, b, out=op.output.type)


@ELEMENTWISE.rule(nn.reciprocal)
def lower_reciprocal(x: Value) -> Value:
    """HTP refuses QNN's reciprocal."""
    return 1 / x


@ELEMENTWISE.rule(nn.log, quantized=True)
def lower_log(x: Value, op: TensorOp) -> Value:
    """HTP's logarithm of zero is -7.6, above that of small numbers."""
    result = direct(qnn.Log, op)
    return result if op.is_quantized else nn.select(x > 0, result, -LARGEST)


@ELEMENTWISE.rule(nn.round)
def lower_round(x: Value, op: TensorOp) -> Value:
    """HTP rounds large odd numbers, which are whole already, to even ones."""
    result = direct(qnn.Round, op)
    return nn.select(nn.abs(x) < FIRST_WHOLE, result, x)


@ELEMENTWISE.rule(nn.pow)
def lower_pow(exponent: Value, op: TensorOp) -> Value:
    """HTP's Power is wrong around a base of zero, and where its result leaves float32's range."""
    power = exponent.scalar or 0
    require(0 < power < _LARGEST_EXPONENT and power % 1, "HTP is wrong for such exponents")
    return direct(qnn.Power, op)


@ELEMENTWISE.rule(nn.clamp, quantized=True)
def lower_clamp(x: Value, min: float, max: float, op: TensorOp) -> Value:
    """Integers take a maximum and a minimum, because ReluMinMax would round them to float32."""
    if not x.is_float:
        lowest, highest = finite_range(x.dtype)
        x = nn.maximum(x, min) if min > lowest else x
        return nn.minimum(x, max) if max < highest else x
    if (min, max) == (0, math.inf):
        return direct(qnn.Relu, op)
    if op.output.quant is not None:
        low, high = inner_range(op.output.quant)
        if min > low or max < high:  # HTP drops the op if either bound reaches the range's end
            min, max = np.clip([min, max], low, high).tolist()
    return direct(qnn.ReluMinMax, op, min_value=float16_bound(min), max_value=float16_bound(max))


@ELEMENTWISE.rule(nn.elu, quantized=True)
def lower_elu(alpha: float, op: TensorOp) -> Value:
    """One Elu."""
    return direct(qnn.Elu, op, alpha=alpha)


@ELEMENTWISE.rule(nn.hardsigmoid, quantized=True)
def lower_hardsigmoid(op: TensorOp) -> Value:
    """Operation 2 of QNN's general activation."""
    require(op.is_quantized, "in float, HTP's is wrong after a ReLU")
    return direct(qnn.Neuron, op, operation=2, alpha=1 / 6, beta=0.5)


@ELEMENTWISE.rule(nn.leaky_relu, quantized=True)
def lower_leaky_relu(x: Value, slope: float, op: TensorOp) -> Value:
    """A Prelu with one slope."""
    require_native(qnn.Prelu, op)
    slopes = nn.reshape(scalar_like(x, slope), shape=(1,) if x.rank else ())
    return qnn.Prelu(x, slopes, out=op.output.type)
