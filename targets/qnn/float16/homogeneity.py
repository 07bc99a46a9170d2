"""How scaling an op's operands scales its result."""

import math

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value

SUMS = {nn.add, nn.sub, nn.sum, nn.cumsum}
COMPARISONS = {nn.equal, nn.greater, nn.greater_equal, nn.argmax, nn.argsort}
NORMS = {nn.layer_norm, nn.rms_norm, nn.group_norm}
WEIGHTED = {nn.linear, nn.conv, nn.conv_transpose}
SATURATING = {nn.sigmoid, nn.tanh, nn.erf, nn.atan, nn.exp}
"""Their result is right for an operand that has overflowed, if float16 holds it at all."""

_LINEAR = SUMS | {nn.maximum, nn.minimum, nn.select, nn.clamp, nn.neg, nn.abs, nn.leaky_relu}
_LINEAR |= {nn.mean, nn.amax, nn.amin, nn.avg_pool, nn.max_pool, nn.resize, nn.identity, nn.cast}
_DEGREES = {nn.mul: (1, 1), nn.matmul: (1, 1), nn.div: (1, -1), nn.reciprocal: (-1,)}
_DEGREES |= {nn.sqrt: (0.5,), nn.rsqrt: (-0.5,)} | dict.fromkeys(WEIGHTED, (1, 1))


def float_operands(op: TensorOp) -> list[Value]:
    return [value for value in op.inputs if value.is_float]


def is_linear(op: TensorOp) -> bool:
    """Whether `op(k * a, k * b) == k * op(a, b)` for any positive `k`, its bounds scaled too."""
    if op.kind is nn.scatter_elements:
        return op.attrs["reduce"] != "mul"
    return op.kind in _LINEAR or op.kind.moves_data


def degrees(op: TensorOp) -> dict[Value, float] | None:
    """For a product, the power of each operand's scale in the result's. A bias is not listed."""
    if op.kind is nn.pow:
        powers = (exponent,) if (exponent := op.inputs[1].scalar) else None
    elif op.kind is nn.prod:
        powers = (op.inputs[0].size // max(op.output.size, 1),)
    else:
        powers = _DEGREES.get(op.kind)
    if not powers or not all(map(math.isfinite, powers)):
        return None
    found: dict[Value, float] = {}
    for value, power in zip(op.inputs, powers):
        found[value] = found.get(value, 0) + power
    return found


def is_scalable(op: TensorOp, operand: Value) -> bool:
    """Whether `op` can work on a multiple of `operand`."""
    if op.is_quantized or op.kind.has_effect:
        return False
    if op.kind in NORMS:
        return operand is op.inputs[0]
    if op.kind is nn.cast:
        return op.output.is_float
    return op.kind is nn.log or op.kind in COMPARISONS or is_linear(op) or degrees(op) is not None


def has_pole_at_zero(op: TensorOp, operand: Value) -> bool:
    """Whether the smallest elements of `operand` decide the result."""
    return op.kind is nn.log or (degrees(op) or {}).get(operand, 0) < 0
