"""Sorting with comparisons alone."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I32, I64, DType
from fxdsl.lowering.decompose.pieces import extremes, is_nan, padded, part, positions, reshaped
from fxdsl.lowering.rules import RuleSet, require

SORTING = RuleSet("simplify-sorting")

MAX_PAIRWISE = 256
"""Up to this length, comparing all pairs at once is cheaper than a network's many steps."""


def _keys(x: Value, descending: bool) -> tuple[Value, Value]:
    """The rows of x as keys to sort upward, and distinct numbers that break their ties.

    NaN becomes infinity, and its tie-breaker puts it beyond the real ones.
    """
    require(x.size and x.dtype != I64, "it is empty, or has not been narrowed")
    size = x.shape[-1]
    keys, ties = reshaped(x, x.size // size, size), positions(size)
    if x.is_float:
        nans = is_nan(keys)
        ties = nn.select(nans, ties + (-size if descending else size), ties)
        keys = nn.select(nans, math.inf, keys)
    if descending:
        keys = -keys if x.is_float else ~keys
    return keys, nn.broadcast(ties, shape=keys.shape)


def _precedes(key: Value, tie: Value, other_key: Value, other_tie: Value) -> Value:
    return (key < other_key) | (nn.equal(key, other_key) & (tie < other_tie))


@SORTING.rule(nn.argsort)
def argsort_by_ranks(
    x: Value, axis: int, count: int, descending: bool, dtype: DType, op: TensorOp
) -> Value:
    """A short `argsort` becomes comparisons of all pairs, which count each element's place."""
    require(axis == x.rank - 1 and x.shape[axis] <= MAX_PAIRWISE, "it is not a short last axis")
    pair = _keys(x, descending)
    rows, size = pair[0].shape
    down, across = ([reshaped(v, rows, *s) for v in pair] for s in ((size, 1), (1, size)))
    ranks = nn.sum(nn.cast(_precedes(*down, *across), dtype=I32), axes=[1])
    found = nn.select(nn.equal(ranks, positions(count, 1, 3)), positions(size), 0)
    return nn.cast(reshaped(nn.amax(found, axes=[2]), *op.output.shape), dtype=dtype)


@SORTING.rule(nn.argsort)
def argsort_by_network(
    x: Value, axis: int, count: int, descending: bool, dtype: DType, op: TensorOp
) -> Value:
    """A long `argsort` becomes a bitonic network, of `log2(n) * (log2(n) + 1) / 2` stages."""
    require(axis == x.rank - 1, "it is not the last axis")
    size, levels = x.shape[axis], (x.shape[axis] - 1).bit_length()
    keys, ties = _keys(x, descending)
    keys = padded(keys, 1, 0, (1 << levels) - size, extremes(x.dtype)[1])
    ties = padded(ties, 1, 0, (1 << levels) - size, 2 * size)
    for level in range(1, levels + 1):
        for bit in reversed(range(level)):
            keys, ties = _exchange(keys, ties, 1 << bit, 1 << level)
    ties = part(ties, 1, 0, count)
    order = nn.select(ties < 0, ties + size, nn.select(ties >= size, ties - size, ties))
    return nn.cast(reshaped(order, *op.output.shape), dtype=dtype)


def _exchange(keys: Value, ties: Value, distance: int, block: int) -> list[Value]:
    """Orders the elements that lie `distance` apart: upward in even blocks, downward in odd."""
    rows, size = keys.shape
    pairs = [reshaped(v, rows, size // (2 * distance), 2, distance) for v in (keys, ties)]
    firsts, seconds = ([part(v, 2, half, 1) for v in pairs] for half in (0, 1))
    downward = np.arange(0, size, 2 * distance).reshape(-1, 1, 1) & block != 0
    stay = nn.xor(_precedes(*firsts, *seconds), nn.const(downward))
    return [
        reshaped(nn.concat(nn.select(stay, a, b), nn.select(stay, b, a), axis=2), rows, size)
        for a, b in zip(firsts, seconds)
    ]
