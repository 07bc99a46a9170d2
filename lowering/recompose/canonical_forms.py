"""One canonical form for each small formula, so that a single pattern covers them all."""

import math
from itertools import combinations
from typing import Any

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Shape
from fxdsl.lowering.matching import is_number
from fxdsl.lowering.rules import RuleSet, captures, either, named, require, shared

FORMS = RuleSet("normalize-spellings", "Brings powers, roots, means and clamps to one form.")
x, y, exponent, axes, count, factor, bound = captures("x y exponent axes count factor bound")


def product(*factors: Any) -> Any:
    """A pattern for these factors in any grouping. A number may be a division by its inverse."""
    if len(factors) == 1:
        return factors[0]
    options = {}
    for size in range(1, len(factors) // 2 + 1):
        for picked in combinations(range(len(factors)), size):
            left = [factor for index, factor in enumerate(factors) if index not in picked]
            right = [factors[index] for index in picked]
            split = frozenset(tuple(sorted(map(id, side))) for side in (left, right))
            options.setdefault(split, _times(product(*left), product(*right)))
    return either(*options.values())


def _times(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        a, b = b, a
    return either(a * b, a / (1 / b)) if isinstance(b, float) else a * b


_POWERS = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: nn.sqrt,
    -0.5: nn.rsqrt,
    -1: nn.reciprocal,
}


@FORMS.rule(x**exponent)
def spell_power(x: Value, exponent: Value, op: TensorOp) -> Value:
    """`x ** c` becomes products, `sqrt`, `rsqrt` or `reciprocal`, for `c` of 2, 3, ±0.5 or -1."""
    power = exponent.scalar
    require(power is not None, "the exponent is not one constant")
    known = power in _POWERS and (x.is_float or power in (2, 3))
    require(known, f"the exponent is {power}, the rule needs 2, 3, 0.5, -0.5 or -1")
    return nn.broadcast(_POWERS[power](x), shape=op.output.shape)


@FORMS.rule(nn.reciprocal(shared(nn.sqrt(x))))
def spell_rsqrt(x: Value) -> Value:
    """`reciprocal(sqrt(x))` becomes `rsqrt(x)`."""
    return nn.rsqrt(x)


@FORMS.rule(x / shared(nn.sqrt(y)))
def spell_division_by_root(x: Value, y: Value) -> Value:
    """`x / sqrt(y)` becomes `x * rsqrt(y)`."""
    return x * nn.rsqrt(y)


@FORMS.rule(1 / x)
def spell_reciprocal(x: Value, op: TensorOp) -> Value:
    """`1 / x` becomes `reciprocal(x)`."""
    require(x.is_float, "it divides integers")
    return nn.broadcast(nn.reciprocal(x), shape=op.output.shape)


@FORMS.rule(x * -1)
def spell_negation(x: Value, op: TensorOp) -> Value:
    """`x * -1` becomes `-x`."""
    return nn.broadcast(-x, shape=op.output.shape)


@FORMS.rule(x + -y)
def spell_subtraction(x: Value, y: Value) -> Value:
    """`x + -y` becomes `x - y`."""
    return x - y


@FORMS.rule(nn.abs(x) * nn.abs(x))
def spell_square(x: Value) -> Value:
    """`abs(x) * abs(x)` becomes `x * x`."""
    return x * x


_root = nn.sqrt(named("total", x * x + y * y))


@FORMS.rule(shared(_root) * shared(_root))
def cancel_root_of_squares(total: Value) -> Value:
    """`sqrt(x * x + y * y)`, squared, becomes `x * x + y * y`: a power spectrum needs no root."""
    return total


@FORMS.rule(nn.sum(x, axes=axes) / count, nn.sum(x, axes=axes) * factor)
def spell_mean(
    x: Value, axes: Shape, count: Value | None, factor: Value | None, op: TensorOp
) -> Value:
    """`sum(x) / n` and `sum(x) * (1 / n)` become `mean(x)`, where the sum has `n` terms."""
    terms = math.prod(x.shape[axis] for axis in axes)
    require(x.is_float and isinstance(terms, int) and terms, "it is no mean of floats")
    fits = is_number(factor, 1 / terms) if factor else count and is_number(count, terms)
    require(fits, f"the sum has {terms} terms, and is scaled by something else")
    return nn.broadcast(nn.mean(x, axes=axes), shape=op.output.shape)


@FORMS.rule(nn.avg_pool, nn.max_pool)
def spell_global_pool(x: Value, kernel: Shape, before: Shape, op: TensorOp) -> Value:
    """A pool whose one window covers the whole image becomes `mean` or `amax`."""
    covers = all(k - low >= size for k, low, size in zip(kernel, before, x.shape[1:]))
    is_dense = set(op.attrs.get("dilations", ())) <= {1}
    is_single = set(op.output.shape[1:-1]) == {1} and x.size
    require(is_single and covers and is_dense, "it is not one window over the whole image")
    reduce = nn.mean if op.kind is nn.avg_pool else nn.amax
    return reduce(x, axes=range(1, x.rank - 1))


@FORMS.rule(nn.maximum(x, bound), nn.minimum(x, bound))
def spell_clamp(x: Value, bound: Value, op: TensorOp) -> Value:
    """`maximum(x, c)` and `minimum(x, c)` become `clamp(x)`, for a number `c`."""
    limit = bound.scalar
    require(x.is_float and limit is not None and not math.isnan(limit), "the bound is no number")
    side = "min" if op.kind is nn.maximum else "max"
    return nn.broadcast(nn.clamp(x, **{side: limit}), shape=op.output.shape)


@FORMS.rule(nn.clamp(named("inner", nn.clamp(x))))
def merge_clamps(x: Value, inner: Value, op: TensorOp) -> Value:
    """`clamp(clamp(x, a, b), c, d)` becomes one clamp to the range that the two have in common."""
    lowest = max(inner.attrs["min"], op.attrs["min"])
    highest = min(inner.attrs["max"], op.attrs["max"])
    require(lowest <= highest, "their ranges do not overlap")
    return nn.clamp(x, min=lowest, max=highest)


@FORMS.rule(nn.reshape)
def cancel_reshapes_around_elementwise(x: Value, shape: Shape) -> Value | None:
    """`reshape(f(reshape(x)))` becomes `f(x)`, if `f` is elementwise and the shape returns.

    A reduction without `keepdim` and a later `unsqueeze` leave such a pair.
    """
    steps: list[tuple[TensorOp, Value]] = []
    while x.kind is not None and x.kind.elementwise and x.has_one_use() and x.quant is None:
        varying = [v for v in x.inputs if v.rank > 0]
        if len(varying) != 1:
            return None
        steps.append((x.producer, x := varying[0]))
    if not steps or x.kind is not nn.reshape or x.inputs[0].shape != shape:
        return None
    result = x.inputs[0]
    for step, operand in reversed(steps):
        result = rebuild(step, *(result if v is operand else v for v in step.inputs))
    return result
