"""Arithmetic, comparisons, logic and activations."""

import math
from collections.abc import Callable
from typing import Any

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import BOOL, FLOATS, HALVES, I32, TensorType, finite_range, tensor
from fxdsl.frontend.aten.division import divide_down, divide_to_zero, truncate
from fxdsl.frontend.operands import (
    Operand,
    along,
    broadcast,
    cast,
    compute,
    promoted,
    result_dtype,
)
from fxdsl.frontend.table import imports

Formula = Callable[..., Value]


def _step(names: str, formula: Formula) -> None:
    """An op that is one `nn` op in the dtype of its result."""
    imports(with_prims(names))(lambda *xs, out: compute(formula, out.dtype, *xs))


def with_prims(names: str) -> str:
    return " ".join(f"{name} prims::{name}" for name in names.split())


for _name in "neg abs exp log sqrt rsqrt reciprocal sin cos tanh erf sigmoid silu".split():  # noqa: SIM905
    _step(_name, getattr(nn, _name))
_step("hardsigmoid", nn.hardsigmoid)
_step("hardswish", nn.hardswish)
_step("maximum max.other", nn.maximum)
_step("minimum min.other", nn.minimum)
_step("pow", nn.pow)
_step("square", lambda x: x * x)
_step("relu", lambda x: nn.clamp(x, min=0))
_step("relu6", lambda x: nn.clamp(x, min=0, max=6))
_step("bitwise_left_shift __lshift__ shift_left", nn.shift_left)
_step("bitwise_right_shift __rshift__ shift_right_arithmetic", nn.shift_right)


def _in_result(formula: Formula, a: Operand, b: Operand, out: TensorType) -> Value:
    """Computes in the promoted dtype, which an in-place op then converts to its own."""
    dtype = result_dtype(a, b)
    return compute(formula, dtype if dtype in FLOATS else out.dtype, a, b)


def scaled(x: Operand, factor: float, out: TensorType) -> Any:
    if factor == 1:
        return x
    return x * factor if isinstance(x, int | float) else compute(nn.mul, out.dtype, x, factor)


def _sum(formula: Formula, a: Operand, b: Operand, out: TensorType) -> Value:
    """A tiny term, such as an epsilon, loses no more in a 16-bit float than the sum itself does."""
    dtype = result_dtype(a, b)
    if dtype in HALVES:
        a, b = (cast(x, dtype) if isinstance(x, float) and abs(x) < 1 else x for x in (a, b))
    return _in_result(formula, a, b, out)


@imports("mul multiply prims::mul")
def mul(a: Operand, b: Operand, out: TensorType) -> Value:
    return _in_result(nn.mul, a, b, out)


@imports("add prims::add")
def add(a: Operand, b: Operand, alpha: float = 1, *, out: TensorType) -> Value:
    return _sum(nn.add, a, scaled(b, alpha, out), out)


@imports("sub subtract prims::sub")
def sub(a: Operand, b: Operand, alpha: float = 1, *, out: TensorType) -> Value:
    return _sum(nn.sub, a, scaled(b, alpha, out), out)


@imports("rsub")
def rsub(a: Operand, b: Operand, alpha: float = 1, *, out: TensorType) -> Value:
    return sub(b, a, alpha, out=out)


@imports("div true_divide prims::div")
def div(a: Operand, b: Operand, *, rounding_mode: str | None = None, out: TensorType) -> Value:
    formula = {None: nn.div, "trunc": divide_to_zero, "floor": divide_down}[rounding_mode]
    return _in_result(formula, a, b, out)


_step("floor_divide", divide_down)


def _rounding(names: str, formula: Formula) -> None:
    imports(with_prims(names))(lambda x: formula(x) if x.is_float else nn.identity(x))


_rounding("floor", nn.floor)
_rounding("ceil", nn.ceil)
_rounding("round.default", nn.round)
_rounding("trunc", truncate)


def _comparison(names: str, formula: Formula) -> None:
    @imports(with_prims(names))
    def entry(a: Operand, b: Operand) -> Value:
        dtype = result_dtype(a, b)
        return formula(*(cast(x, I32 if dtype == BOOL else dtype) for x in (a, b)))


_comparison("eq", nn.equal)
_comparison("ne", lambda a, b: ~nn.equal(a, b))
_comparison("gt", lambda a, b: a > b)
_comparison("ge", lambda a, b: a >= b)
_comparison("lt", lambda a, b: a < b)
_comparison("le", lambda a, b: a <= b)


def _logic(name: str, formula: Formula) -> None:
    bitwise = f"bitwise_{name} __{name}__ prims::bitwise_{name}"
    imports(bitwise)(lambda *xs: formula(*promoted(*xs)))
    imports(f"logical_{name}")(lambda *xs: formula(*(cast(x, BOOL) for x in xs)))


_logic("and", nn.and_)
_logic("or", nn.or_)
_logic("xor", nn.xor)
_logic("not", nn.not_)


@imports("where.self where.ScalarSelf where.ScalarOther where.Scalar prims::where")
def where(condition: Value, a: Operand, b: Operand, out: TensorType) -> Value:
    return nn.select(cast(condition, BOOL), cast(a, out.dtype), cast(b, out.dtype))


@imports("masked_fill")
def masked_fill(x: Value, mask: Value, value: Operand, out: TensorType) -> Value:
    return where(mask, value, x, out)


@imports("clamp clip")
def clamp(x: Value, low: Any = None, high: Any = None, *, out: TensorType) -> Value:
    if out.dtype == BOOL:
        return cast(clamp(x, low, high, out=tensor(out.shape, I32)), BOOL)
    x = cast(x, out.dtype)
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    if all(isinstance(bound, int | float) for bound in bounds) and bounds[0] <= bounds[1]:
        return nn.clamp(x, min=bounds[0], max=bounds[1])
    if low is not None:
        x = nn.maximum(x, cast(low, x.dtype))
    return x if high is None else nn.minimum(x, cast(high, x.dtype))


imports("clamp_min")(lambda x, low, out: clamp(x, low, out=out))
imports("clamp_max")(lambda x, high, out: clamp(x, None, high, out=out))


@imports("hardtanh")
def hardtanh(x: Value, low: float = -1, high: float = 1, *, out: TensorType) -> Value:
    return clamp(x, low, high, out=out) if x.is_float else clamp(x, int(low), int(high), out=out)


@imports("gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return nn.gelu(x, approximate=approximate == "tanh")


@imports("leaky_relu")
def leaky_relu(x: Value, slope: float = 0.01) -> Value:
    return nn.leaky_relu(x, slope=slope)


@imports("prelu")
def prelu(x: Value, slopes: Value) -> Value:
    return nn.select(
        x > 0, x, x * (along(slopes, 1, x.rank) if x.rank else nn.reshape(slopes, shape=()))
    )


@imports("elu")
def elu(
    x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1, *, out: TensorType
) -> Any:
    if input_scale <= 0:
        return NotImplemented
    result = nn.elu(scaled(x, input_scale, out), alpha=alpha * input_scale)
    return scaled(result, scale / input_scale, out)


@imports("softplus")
def softplus(x: Value, beta: float = 1, threshold: float = 20, *, out: TensorType) -> Value:
    inner = cast(scaled(x, beta, out), x.dtype)
    result = cast(scaled(nn.softplus(inner), 1 / beta, out), x.dtype)
    # From PyTorch's default threshold on, the two sides are equal in float32.
    return result if threshold >= 20 else nn.select(inner > threshold, x, result)


@imports("isnan")
def isnan(x: Value) -> Value:
    return ~nn.equal(x, x) if x.is_float else broadcast(nn.const(False), x.shape)


@imports("isinf")
def isinf(x: Value) -> Value:
    if not x.is_float:
        return isnan(x)
    return nn.abs(x) > finite_range(x.dtype)[1]
