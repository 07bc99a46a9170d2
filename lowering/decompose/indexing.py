"""Gathering and scattering in terms of the plain gather."""

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import I32
from fxdsl.lowering.decompose.pieces import MAX_PAIRS, around, extremes, positions, reshaped
from fxdsl.lowering.rules import RuleSet, require

INDEXING = RuleSet("simplify-indexing")


def _flat_indices(x: Value, indices: Value, axis: int) -> Value:
    """Where in the flattened x each index of an elementwise gather or scatter points."""
    indices = nn.cast(around(indices, axis), dtype=I32)
    outer, _, inner = indices.shape
    starts = positions(outer, 0, 3) * (x.shape[axis] * inner)
    return reshaped(indices * inner + starts + positions(inner), indices.size)


@INDEXING.rule(nn.gather_elements)
def gather_elements_to_gather(x: Value, indices: Value, axis: int) -> Value:
    """One gather from the flattened tensor."""
    picked = nn.gather(reshaped(x, x.size), _flat_indices(x, indices, axis), axis=0)
    return reshaped(picked, *indices.shape)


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
    """Each slice is picked from x or from the updates."""
    both = nn.concat(x, updates, axis=axis)
    return nn.gather(both, _sources(indices, 0, x.shape[axis]), axis=axis)


@INDEXING.rule(nn.scatter_elements)
def scatter_elements_to_gather(
    x: Value, indices: Value, updates: Value, axis: int, reduce: str
) -> Value:
    """Each element is picked from x or from the updates."""
    require(reduce == "none", "it combines elements")
    both = nn.concat(x, updates, axis=axis)
    return nn.gather_elements(both, _sources(indices, axis, x.shape[axis]), axis=axis)


@INDEXING.rule(nn.scatter_elements)
def scatter_elements_to_reduction(
    x: Value, indices: Value, updates: Value, axis: int, reduce: str
) -> Value:
    """Each place reduces all updates, with those for other places made neutral."""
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
