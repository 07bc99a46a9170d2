"""Errata of float functions and activations."""

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.elementwise import direct
from fxdsl.targets.qnn.errata.erratum import Errata
from fxdsl.targets.qnn.errata.reproducer import Reproducer, floats, normal
from fxdsl.targets.qnn.float16 import FIRST_WHOLE, LARGEST
from fxdsl.targets.qnn.limits import require_native

ERRATA = Errata()

_LARGEST_EXPONENT = 5  # a power takes the exponential of up to this times the base's logarithm


def _within(limit: float, kind: OpKind, op: TensorOp) -> Value:
    require_native(kind, op)
    return kind(nn.clamp(op.inputs[0], min=-limit, max=limit), out=op.output.type)


@ERRATA.rewrite(nn.exp, on=Reproducer(nn.exp, floats(0, 1, -90, -200, -1000, -3e4, -6e4)))
def clamp_before_exp(op: TensorOp) -> Value:
    """Exp gives arbitrary numbers for operands beyond ±88.

    `exp(x)` becomes `exp(clamp(x, -80, 80))`, which is the same in float16.
    """
    return _within(80, qnn.Exp, op)


@ERRATA.rewrite(nn.atan, on=Reproducer(nn.atan, floats(1, 2e4, -3e4, 6e4)))
def clamp_before_atan(op: TensorOp) -> Value:
    """Atan is wrong for operands beyond ±16384.

    `atan(x)` becomes `atan(clamp(x, -16384, 16384))`, which is the same in float16.
    """
    return _within(1 << 14, qnn.Atan, op)


@ERRATA.rewrite(nn.log, on=Reproducer(lambda x: nn.clamp(nn.log(x), min=-20), floats(0, 1, 2)))
def select_log_of_zero(x: Value, op: TensorOp) -> Value:
    """The float Log of zero is -7.6, above that of small numbers.

    `log(x)` becomes `select(x > 0, log(x), -65504)`.
    """
    result = direct(qnn.Log, op)
    return nn.select(x > 0, result, -LARGEST)


@ERRATA.rewrite(nn.round, on=Reproducer(lambda x: nn.round(x) - x, floats(0.25, 1025, -2047)))
def keep_whole_numbers(x: Value, op: TensorOp) -> Value:
    """Round moves odd numbers from 1024 on, which are whole already, to even ones.

    `round(x)` becomes `select(|x| < 1024, round(x), x)`.
    """
    result = direct(qnn.Round, op)
    return nn.select(nn.abs(x) < FIRST_WHOLE, result, x)


@ERRATA.veto(nn.pow, on=Reproducer(nn.pow, floats(0, 0, -2, -2, 3), floats(0, 2, 3, -1, 0)))
def decompose_power(exponent: Value) -> bool:
    """Power is wrong around a base of zero, and where its result leaves float32's range.

    `x ** y` becomes products or `exp(y * log(x))`, unless y is a constant fraction below 5.
    """
    power = exponent.scalar or 0
    return not (0 < power < _LARGEST_EXPONENT and power % 1)


@ERRATA.rewrite(nn.sigmoid, on=Reproducer(lambda x, y: nn.sigmoid(x * y), (3, 32, 32), (32, 1)))
def sigmoid_by_tanh(x: Value) -> Value | None:
    """A float Sigmoid is fused with the Multiply before it, wrongly if one factor is broadcast.

    `sigmoid(a * b)` becomes `tanh(a * b / 2) / 2 + 1/2`.
    """
    product = x.inputs[0] if x.kind is nn.reshape else x
    if product.kind is not qnn.Multiply or all(v.size in (1, x.size) for v in product.inputs):
        return None
    return nn.tanh(x * 0.5) * 0.5 + 0.5


@ERRATA.veto(
    nn.hardsigmoid,
    on=Reproducer(lambda x: nn.hardsigmoid(nn.clamp(x, min=0)), normal(9, 7, 8, scale=3)),
)
def decompose_hardsigmoid(op: TensorOp) -> bool:
    """The float hard sigmoid is wrong after a ReLU.

    `hardsigmoid(x)` becomes `clamp(x / 6 + 1/2, 0, 1)`.
    """
    return not op.is_quantized
