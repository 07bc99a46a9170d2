"""One spelling for each small formula, so that a single pattern covers them all."""

import math
from itertools import combinations
from typing import Any

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Shape
from fxdsl.lowering.matching import is_number
from fxdsl.lowering.rules import RuleSet, captures, either, named, require, shared

SPELLINGS = RuleSet("normalize-spellings", "Brings powers, roots, means and clamps to one form.")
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


@SPELLINGS.rule(x**exponent)
def spell_power(x: Value, exponent: Value, op: TensorOp) -> Value:
    """Squares, cubes, roots and inverses."""
    power = exponent.scalar
    require(power is not None, "the exponent is not one constant")
    known = power in _POWERS and (x.is_float or power in (2, 3))
    require(known, f"the exponent is {power}, the rule needs 2, 3, 0.5, -0.5 or -1")
    return nn.broadcast(_POWERS[power](x), shape=op.output.shape)


@SPELLINGS.rule(nn.reciprocal(shared(nn.sqrt(x))))
def spell_rsqrt(x: Value) -> Value:
    """1 / sqrt(x)"""
    return nn.rsqrt(x)


@SPELLINGS.rule(x / shared(nn.sqrt(y)))
def spell_division_by_root(x: Value, y: Value) -> Value:
    """x / sqrt(y) is x * rsqrt(y)."""
    return x * nn.rsqrt(y)


@SPELLINGS.rule(1 / x)
def spell_reciprocal(x: Value, op: TensorOp) -> Value:
    """1 / x"""
    require(x.is_float, "it divides integers")
    return nn.broadcast(nn.reciprocal(x), shape=op.output.shape)


@SPELLINGS.rule(x * -1)
def spell_negation(x: Value, op: TensorOp) -> Value:
    """x * -1"""
    return nn.broadcast(-x, shape=op.output.shape)


@SPELLINGS.rule(x + -y)
def spell_subtraction(x: Value, y: Value) -> Value:
    """x + -y"""
    return x - y


@SPELLINGS.rule(nn.abs(x) * nn.abs(x))
def spell_square(x: Value) -> Value:
    """|x| * |x|"""
    return x * x


_root = nn.sqrt(named("total", x * x + y * y))


@SPELLINGS.rule(shared(_root) * shared(_root))
def cancel_root_of_squares(total: Value) -> Value:
    """`sqrt(x * x + y * y)`, squared, becomes `x * x + y * y`: a power spectrum needs no root."""
    return total


@SPELLINGS.rule(nn.sum(x, axes=axes) / count, nn.sum(x, axes=axes) * factor)
def spell_mean(
    x: Value, axes: Shape, count: Value | None, factor: Value | None, op: TensorOp
) -> Value:
    """A sum, divided by the number of its terms."""
    terms = math.prod(x.shape[axis] for axis in axes)
    require(x.is_float and isinstance(terms, int) and terms, "it is no mean of floats")
    fits = is_number(factor, 1 / terms) if factor else count and is_number(count, terms)
    require(fits, f"the sum has {terms} terms, and is scaled by something else")
    return nn.broadcast(nn.mean(x, axes=axes), shape=op.output.shape)


@SPELLINGS.rule(nn.avg_pool, nn.max_pool)
def spell_global_pool(x: Value, kernel: Shape, before: Shape, op: TensorOp) -> Value:
    """One window that covers the whole image is a reduction."""
    covers = all(k - low >= size for k, low, size in zip(kernel, before, x.shape[1:]))
    is_dense = set(op.attrs.get("dilations", ())) <= {1}
    is_single = set(op.output.shape[1:-1]) == {1} and x.size
    require(is_single and covers and is_dense, "it is not one window over the whole image")
    reduce = nn.mean if op.kind is nn.avg_pool else nn.amax
    return reduce(x, axes=range(1, x.rank - 1))


@SPELLINGS.rule(nn.maximum(x, bound), nn.minimum(x, bound))
def spell_clamp(x: Value, bound: Value, op: TensorOp) -> Value:
    """A maximum or minimum with one number."""
    limit = bound.scalar
    require(x.is_float and limit is not None and not math.isnan(limit), "the bound is no number")
    side = "min" if op.kind is nn.maximum else "max"
    return nn.broadcast(nn.clamp(x, **{side: limit}), shape=op.output.shape)


@SPELLINGS.rule(nn.clamp(named("inner", nn.clamp(x))))
def merge_clamps(x: Value, inner: Value, op: TensorOp) -> Value:
    """Two clamps whose ranges overlap."""
    lowest = max(inner.attrs["min"], op.attrs["min"])
    highest = min(inner.attrs["max"], op.attrs["max"])
    require(lowest <= highest, "their ranges do not overlap")
    return nn.clamp(x, min=lowest, max=highest)


@SPELLINGS.rule(nn.reshape)
def cancel_reshapes_around_elementwise(x: Value, shape: Shape) -> Value | None:
    """A reduced axis that is dropped, and put back a few steps later."""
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
