"""What the decompositions are built from."""

import math
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import inverse
from fxdsl.dialects.types import FLOATS, I32, DType, Shape, finite_range
from fxdsl.lowering.rules import require

COMMON_RANK = 4
"""The rank up to which every target has every op that it has at all."""

MAX_PAIRS = 1 << 26
"""A decomposition that pairs each element with each other one stops at this many pairs."""


def has_high_rank(op: TensorOp) -> bool:
    return any(value.rank > COMMON_RANK for value in (*op.inputs, *op.outputs))


def require_one_scale(x: Value) -> None:
    require(x.quant is None or x.quant.per_tensor, "it has several scales")


def like(op: TensorOp, *operands: Value | None, **attrs: Any) -> Value:
    """`op` on other operands, with `attrs` changed. It keeps the result's quantization."""
    require_one_scale(op.output)
    return rebuild(op, *operands, quant=op.output.quant, **attrs)


def reshaped(x: Value, *shape: int) -> Value:
    """A reshape that takes over the one before it, whose rank the target may not have."""
    if x.kind is nn.reshape and x.quant == x.inputs[0].quant:
        x = x.inputs[0]
    result = nn.reshape(x, shape=shape)
    require((result.quant is None) == (x.quant is None), "the scales cannot follow a reshape")
    return result


def around(x: Value, axis: int, *middle: int) -> Value:
    """x as [all axes before, the axis, all axes after], with the axis split into `middle`."""
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    return reshaped(x, before, *(middle or [x.shape[axis]]), after)


def runs(shape: Shape, key: Callable[[int], Hashable]) -> list[list[int]]:
    """The axes that are longer than one, in runs of neighbours with the same key."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    return [list(run) for _, run in groupby(axes, key)] or [[0]]


def merged(shape: Shape, groups: Sequence[Sequence[int]]) -> Shape:
    return tuple(math.prod(shape[axis] for axis in group) for group in groups)


def on_last_axes(x: Value, axes: Sequence[int], compute: Callable[[Value], Value]) -> Value:
    """Moves `axes` to the end, computes, and moves them back."""
    perm = (*(axis for axis in range(x.rank) if axis not in axes), *axes)
    return nn.transpose(compute(nn.transpose(x, perm=perm)), perm=inverse(perm))


def swap_last_axes(x: Value) -> Value:
    return nn.transpose(x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2))


def part(x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    return nn.slice(x, axis=axis, start=start, stop=start + (count - 1) * step + 1, step=step)


def padded(x: Value, axis: int, before: int, after: int, value: float = 0) -> Value:
    """Pads one axis. A negative amount cuts it, after the other end is padded."""
    low, high = ([max(n, 0) * (a == axis) for a in range(x.rank)] for n in (before, after))
    grown = nn.pad(x, before=low, after=high, value=value)
    return part(grown, axis, max(-before, 0), before + x.shape[axis] + after)


def positions(count: int, axis: int = 0, rank: int = 1) -> Value:
    """0, 1, 2... along one axis."""
    return nn.const(np.arange(count, dtype=I32).reshape(-1, *[1] * (rank - axis - 1)))


def extremes(dtype: DType) -> tuple[float, float]:
    """What loses every maximum, and what loses every minimum."""
    return (-math.inf, math.inf) if dtype in FLOATS else finite_range(dtype)


def is_nan(x: Value) -> Value:
    return ~nn.equal(x, x)
