"""Elementwise ops. Operands have one dtype and broadcast as in NumPy."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import OpKind, declare_op, define_op
from fxdsl.dialects.nn.shapes import NUMBERS, broadcast_shapes, broadcasting, common_dtype
from fxdsl.dialects.types import BOOL, FLOATS, INTEGERS, Array, DType, TensorType, tensor

_BITS = INTEGERS | {BOOL}


def _op(
    name: str,
    operands: str,
    reference: Callable[..., Any],
    allowed: Collection[DType],
    doc: str,
    result: DType | None = None,
    **traits: Any,
) -> OpKind:
    infer = broadcasting(allowed, result)
    fields = {"doc": doc, "infer": infer, "reference": reference, "elementwise": True}
    return declare_op(f"nn.{name}", operands, **fields, **traits)


def _activation(name: str) -> Callable[[Callable[..., Any]], OpKind]:
    return define_op(f"nn.{name}", broadcasting(FLOATS), elementwise=True)


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype in FLOATS else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Array:
    if a.dtype in FLOATS:
        return np.power(a, b)
    # NumPy refuses negative integer exponents; PyTorch truncates the quotient.
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.abs(b)))


def _erf(x: Array) -> Array:
    from scipy.special import erf  # slow to import, and seldom needed

    return erf(x)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


add = _op("add", "a b", np.add, NUMBERS, "a + b", commutative=True)
sub = _op("sub", "a b", np.subtract, NUMBERS, "a - b")
mul = _op("mul", "a b", np.multiply, NUMBERS, "a * b", commutative=True)
div = _op("div", "a b", _divide, NUMBERS, "a / b. Integers round toward zero.")
pow = _op("pow", "base exponent", _power, NUMBERS, "A power. The base may be negative.")
maximum = _op("maximum", "a b", np.maximum, NUMBERS, "The larger, or NaN.", commutative=True)
minimum = _op("minimum", "a b", np.minimum, NUMBERS, "The smaller, or NaN.", commutative=True)

equal = _op("equal", "a b", np.equal, NUMBERS, "a == b", BOOL, commutative=True)
greater = _op("greater", "a b", np.greater, NUMBERS, "a > b", BOOL)
greater_equal = _op("greater_equal", "a b", np.greater_equal, NUMBERS, "a >= b", BOOL)

and_ = _op("and", "a b", np.bitwise_and, _BITS, "Logical or bitwise and.", commutative=True)
or_ = _op("or", "a b", np.bitwise_or, _BITS, "Logical or bitwise or.", commutative=True)
xor = _op("xor", "a b", np.bitwise_xor, _BITS, "Logical or bitwise xor.", commutative=True)
not_ = _op("not", "x", np.invert, _BITS, "Logical or bitwise not.")
shift_left = _op("shift_left", "a b", np.left_shift, INTEGERS, "a << b")
shift_right = _op("shift_right", "a b", np.right_shift, INTEGERS, "a >> b, keeping the sign.")

neg = _op("neg", "x", np.negative, NUMBERS, "-x")
abs = _op("abs", "x", np.abs, NUMBERS, "|x|")
exp = _op("exp", "x", np.exp, FLOATS, "e to the power x.")
log = _op("log", "x", np.log, FLOATS, "The natural logarithm.")
sqrt = _op("sqrt", "x", np.sqrt, FLOATS, "The square root.")
rsqrt = _op("rsqrt", "x", lambda x: 1 / np.sqrt(x), FLOATS, "1 / sqrt(x)")
reciprocal = _op("reciprocal", "x", np.reciprocal, FLOATS, "1 / x")
sin = _op("sin", "x", np.sin, FLOATS, "The sine.")
cos = _op("cos", "x", np.cos, FLOATS, "The cosine.")
atan = _op("atan", "x", np.arctan, FLOATS, "The inverse tangent.")
tanh = _op("tanh", "x", np.tanh, FLOATS, "The hyperbolic tangent.")
erf = _op("erf", "x", _erf, FLOATS, "The error function.")
sigmoid = _op("sigmoid", "x", _sigmoid, FLOATS, "1 / (1 + exp(-x))")
floor = _op("floor", "x", np.floor, FLOATS, "Rounds down.")
ceil = _op("ceil", "x", np.ceil, FLOATS, "Rounds up.")
round = _op("round", "x", np.rint, FLOATS, "Rounds to the nearest integer, ties to even.")
identity = _op(
    "identity", "x", lambda x: x, (), "A clone, or dropout at inference.", changes_nothing=bool
)


@define_op(
    "nn.cast",
    lambda x, dtype: tensor(x.shape, dtype),
    elementwise=True,
    changes_nothing=lambda x, dtype: True,
)
def cast(x: Array, *, dtype: DType) -> Array:
    """Converts the element type. Floats become integers by rounding toward zero."""
    return x.astype(dtype)


def _select_type(condition: Value, a: Value, b: Value) -> TensorType:
    check(condition.dtype == BOOL, "the condition must be i1")
    return tensor(broadcast_shapes(condition.shape, a.shape, b.shape), common_dtype((a, b)))


@define_op("nn.select", _select_type, elementwise=True)
def select(condition: Array, a: Array, b: Array) -> Array:
    """a where the condition holds, and b elsewhere."""
    return np.where(condition, a, b)


def _clamp_type(x: Value, min: float, max: float) -> TensorType:
    check(min <= max, "min must not exceed max")
    return tensor(x.shape, common_dtype((x,), NUMBERS))


@define_op(
    "nn.clamp",
    _clamp_type,
    elementwise=True,
    changes_nothing=lambda x, min, max: (min, max) == (-math.inf, math.inf),
)
def clamp(x: Array, *, min: float = -math.inf, max: float = math.inf) -> Array:
    """Limits x to [min, max]. ReLU is a clamp from zero."""
    if x.dtype in INTEGERS:  # with float bounds, NumPy would round large integers
        limits = np.iinfo(x.dtype)
        min, max = (int(sorted((limits.min, bound, limits.max))[1]) for bound in (min, max))
    return np.clip(x, min, max)


@_activation("gelu")
def gelu(x: Array, *, approximate: bool = False) -> Array:
    """x times the normal distribution function, or the tanh approximation of that."""
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + _erf(x * math.sqrt(0.5)))


@_activation("silu")
def silu(x: Array) -> Array:
    """x * sigmoid(x)"""
    return x * _sigmoid(x)


@_activation("hardsigmoid")
def hardsigmoid(x: Array) -> Array:
    """clamp(x + 3, 0, 6) / 6"""
    return np.clip(x + 3, 0, 6) / 6


@_activation("hardswish")
def hardswish(x: Array) -> Array:
    """x * hardsigmoid(x)"""
    return x * np.clip(x + 3, 0, 6) / 6


@_activation("leaky_relu")
def leaky_relu(x: Array, *, slope: float) -> Array:
    """x where it is positive, and x * slope elsewhere."""
    return np.where(x > 0, x, x * slope)


@_activation("elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return np.where(x > 0, x, alpha * np.expm1(x))


@_activation("softplus")
def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    return np.logaddexp(x, 0)
