"""Gathering and scattering in terms of the plain gather."""

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import I32
from fxdsl.lowering.decompose.pieces import MAX_PAIRS, around, extremes, padded, positions, reshaped
from fxdsl.lowering.rules import RuleSet, require

INDEXING = RuleSet("simplify-indexing")


def flat_indices(x: Value, indices: Value, axis: int) -> Value:
    """Where in the flattened x each index of an elementwise gather or scatter points."""
    indices = nn.cast(around(indices, axis), dtype=I32)
    outer, _, inner = indices.shape
    starts = positions(outer, 0, 3) * (x.shape[axis] * inner)
    return reshaped(indices * inner + starts + positions(inner), indices.size)


@INDEXING.rule(nn.gather_elements)
def gather_elements_to_gather(x: Value, indices: Value, axis: int) -> Value:
    """`gather_elements(x, i)` becomes one `gather` from the flattened `x`, at flat indices."""
    picked = nn.gather(reshaped(x, x.size), flat_indices(x, indices, axis), axis=0)
    return reshaped(picked, *indices.shape)


def are_distinct(indices: Value) -> bool:
    """Whether no index can repeat: there is one, or they are constants, perhaps plus one offset."""
    if indices.size <= 1:
        return True
    if indices.constant is not None:
        return np.unique(indices.array).size == indices.size
    name = indices.kind.name.partition(".")[2] if indices.kind else ""
    # A target's own add may stand here, since lowering goes from the inputs to the outputs.
    if name in ("add", "reshape", "identity"):
        varying = [value for value in indices.inputs if value.size == indices.size]
        others = [value for value in indices.inputs if value.size not in (1, indices.size)]
        return len(varying) == 1 and not (others and name == "add") and are_distinct(varying[0])
    return False


def without_repeats(indices: Value, size: int) -> Value:
    """A vector of int32 indices, in which one that comes again later is `size` + its position."""
    count, places = indices.size, positions(indices.size)
    if count * count <= MAX_PAIRS // 16:
        same = nn.equal(reshaped(indices, count, 1), indices)
        last = reshaped(nn.amax(nn.select(same, places, 0), axes=[1]), count)
        return nn.select(nn.equal(last, places), indices, places + size)
    order = nn.argsort(indices, axis=0, count=count, dtype=I32)  # stable: the last stays last
    ordered = nn.gather(indices, order, axis=0)
    repeats = nn.equal(ordered, padded(ordered, 0, -1, 1, -1))
    ranks = nn.argsort(order, axis=0, count=count, dtype=I32)
    return nn.gather(nn.select(repeats, order + size, ordered), ranks, axis=0)


def _hits(indices: Value, axis: int, size: int) -> Value:
    """[outer, size, update, inner]: whether this update goes to this place."""
    require(indices.size, "there are no updates")
    require(indices.size * size <= MAX_PAIRS, f"it compares more than {MAX_PAIRS} pairs")
    indices = nn.cast(around(indices, axis, 1, indices.shape[axis]), dtype=I32)
    return nn.equal(indices, positions(size, 1, 4))


def _sources(indices: Value, axis: int, size: int) -> Value:
    """For each place of a scatter's result, its index in x followed by the updates."""
    count, shape = indices.shape[axis], (*indices.shape[:axis], size, *indices.shape[axis + 1 :])
    if indices.constant is not None:  # the same, without comparing every pair
        places = np.indices(shape, I32)[axis]
        updates = np.indices(indices.shape, I32)[axis] + size
        return nn.scatter_elements(nn.const(places), indices, nn.const(updates), axis=axis)
    hits = _hits(indices, axis, size)
    latest = nn.select(hits, positions(count, 2, 4) + size, positions(size, 1, 4))
    return reshaped(nn.amax(latest, axes=[2]), *shape)


@INDEXING.rule(nn.scatter)
def scatter_to_gather(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """`scatter(x, i, updates)` becomes a `gather` of each slice from `concat(x, updates)`."""
    both = nn.concat(x, updates, axis=axis)
    return nn.gather(both, _sources(indices, 0, x.shape[axis]), axis=axis)


@INDEXING.rule(nn.scatter_elements)
def scatter_elements_to_gather(
    x: Value, indices: Value, updates: Value, axis: int, reduce: str
) -> Value:
    """A replacing `scatter_elements` becomes a `gather_elements` from `concat(x, updates)`."""
    require(reduce == "none", "it combines elements")
    both = nn.concat(x, updates, axis=axis)
    return nn.gather_elements(both, _sources(indices, axis, x.shape[axis]), axis=axis)


@INDEXING.rule(nn.scatter_elements)
def scatter_elements_to_reduction(
    x: Value, indices: Value, updates: Value, axis: int, reduce: str
) -> Value:
    """A combining `scatter_elements` becomes a reduction over all updates for each element.

    The updates for other elements are replaced by the reduction's neutral value.
    """
    require(reduce != "none", "it replaces elements")
    lowest, highest = extremes(x.dtype)
    combine, reduction, neutral = {
        "add": (nn.add, nn.sum, 0),
        "mul": (nn.mul, nn.prod, 1),
        "max": (nn.maximum, nn.amax, lowest),
        "min": (nn.minimum, nn.amin, highest),
    }[reduce]
    hits, spread = (
        _hits(indices, axis, x.shape[axis]),
        around(updates, axis, 1, updates.shape[axis]),
    )
    return combine(x, reshaped(reduction(nn.select(hits, spread, neutral), axes=[2]), *x.shape))
