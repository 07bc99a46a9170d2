"""Activations, as people write them by hand and as PyTorch decomposes them."""

import math

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.recompose.canonical_forms import product
from fxdsl.lowering.rules import RuleSet, captures, either, require

ACTIVATIONS = RuleSet("recompose-activations", "Finds GELU, SiLU and the other activations.")
x, factor, threshold = captures("x factor threshold")


def _like(op: TensorOp, value: Value) -> Value:
    """A constant in the pattern may have added axes of size one."""
    return nn.broadcast(value, shape=op.output.shape)


def _gated_by(step: Value) -> tuple[Value, Value]:
    """x * (1 + step) / 2"""
    return product(x, step + 1, 0.5), x * (product(step, 0.5) + 0.5)


@ACTIVATIONS.rule(*_gated_by(nn.erf(product(x, math.sqrt(0.5)))))
def fuse_gelu(x: Value, op: TensorOp) -> Value:
    """`x * (1 + erf(x / sqrt(2))) / 2` becomes `gelu(x)`."""
    return _like(op, nn.gelu(x))


_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_polynomial = either(
    product(x + product(x, x, x, _CUBIC), _SLOPE),
    product(x, product(x, x, _CUBIC) + 1, _SLOPE),
    x * (product(x, x, _CUBIC * _SLOPE) + _SLOPE),
)


@ACTIVATIONS.rule(*_gated_by(nn.tanh(_polynomial)))
def fuse_tanh_gelu(x: Value, op: TensorOp) -> Value:
    """`x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2` becomes an approximate `gelu`."""
    return _like(op, nn.gelu(x, approximate=True))


@ACTIVATIONS.rule(nn.reciprocal(nn.exp(-x) + 1))
def fuse_sigmoid(x: Value, op: TensorOp) -> Value:
    """`1 / (1 + exp(-x))` becomes `sigmoid(x)`."""
    return _like(op, nn.sigmoid(x))


@ACTIVATIONS.rule(x * nn.sigmoid(x), x / (nn.exp(-x) + 1))
def fuse_silu(x: Value, op: TensorOp) -> Value:
    """`x * sigmoid(x)` and `x / (1 + exp(-x))` become `silu(x)`."""
    return _like(op, nn.silu(x))


_ramp = nn.clamp(x + 3, min=0, max=6)


@ACTIVATIONS.rule(product(_ramp, 1 / 6), nn.clamp(product(x, 1 / 6) + 0.5, min=0, max=1))
def fuse_hardsigmoid(x: Value, op: TensorOp) -> Value:
    """`clamp(x + 3, 0, 6) / 6` becomes `hardsigmoid(x)`."""
    require(x.is_float, "it divides integers")
    return _like(op, nn.hardsigmoid(x))


@ACTIVATIONS.rule(x * nn.hardsigmoid(x), product(x, _ramp, 1 / 6))
def fuse_hardswish(x: Value, op: TensorOp) -> Value:
    """`x * hardsigmoid(x)` becomes `hardswish(x)`."""
    require(x.is_float, "it divides integers")
    return _like(op, nn.hardswish(x))


def _where_positive(otherwise: Value) -> tuple[Value, Value]:
    """x where it is positive. These activations are continuous, so either branch may take zero."""
    return nn.select(either(x > 0, x >= 0), x, otherwise), nn.select(
        either(x < 0, x <= 0), otherwise, x
    )


def _number(factor: Value | None, x: Value) -> float:
    number = 1.0 if factor is None else factor.scalar
    require(x.is_float and number is not None, "the factor is not one float constant")
    return float(number or 0)


@ACTIVATIONS.rule(*_where_positive(x * factor), nn.maximum(x, x * factor))
def fuse_leaky_relu(x: Value, factor: Value, op: TensorOp) -> Value:
    """`select(x > 0, x, x * c)` and `maximum(x, x * c)` become `leaky_relu(x, slope=c)`."""
    slope = _number(factor, x)
    require(op.kind is nn.select or 0 < slope <= 1, "the multiple is not the smaller one")
    return _like(op, nn.leaky_relu(x, slope=slope))


@ACTIVATIONS.rule(*_where_positive(x * factor))
def prelu_to_maximum(x: Value, factor: Value, op: TensorOp) -> Value:
    """`select(x > 0, x, x * slopes)` becomes `maximum(x, x * slopes)`, for slopes up to one."""
    require(x.is_float and factor.constant, "the slopes are not float constants")
    require(((factor.array != 0) & (factor.array <= 1)).all(), "a slope is zero, or above one")
    return _like(op, nn.maximum(x, x * factor))


@ACTIVATIONS.rule(*_where_positive(either(nn.exp(x) - 1, (nn.exp(x) - 1) * factor)))
def fuse_elu(x: Value, factor: Value | None, op: TensorOp) -> Value:
    """`select(x > 0, x, (exp(x) - 1) * alpha)` becomes `elu(x)`."""
    return _like(op, nn.elu(x, alpha=_number(factor, x)))


@ACTIVATIONS.rule(nn.log(nn.exp(x) + 1), nn.select(x > threshold, x, nn.softplus(x)))
def fuse_softplus(x: Value, threshold: Value | None, op: TensorOp) -> Value:
    """`log(1 + exp(x))` becomes `softplus(x)`, as does PyTorch's switch to `x` for a large `x`."""
    require(threshold is None or _number(threshold, x) >= 20, "the threshold changes the result")
    return _like(op, nn.softplus(x))
