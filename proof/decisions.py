"""Ops that jump, such as argmax, a comparison or floor: at a near tie, rounding may tip them."""

from collections.abc import Callable

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import inverse
from fxdsl.dialects.types import F64, Array

_RANKINGS = (nn.argmax, nn.argsort)
_ROUNDINGS = (nn.floor, nn.ceil, nn.round)
TIE_MARGIN = 6.0
"""By how many dB the scores of a healthy ranking exceed the least that would pass."""
_TIE_IN_SIGMAS = 8
"""Two scores tie within this many standard deviations of the noise that is allowed in each."""


def is_decision(op: TensorOp) -> bool:
    if not (op.inputs and op.outputs and op.inputs[0].is_float):
        return False
    return op.kind in _ROUNDINGS or not (op.output.is_float or op.kind.is_view)


def is_ranking(op: TensorOp) -> bool:
    return op.kind in _RANKINGS


def is_mask(array: Array) -> bool:
    """Targets may use any number that is low enough to hide a score."""
    lowest, highest = array.min(initial=0), array.max(initial=0)
    return bool(lowest <= -1e30 or (lowest <= -1e4 and highest <= 0))


def decided_values(
    function: Function, decides: Callable[[TensorOp], bool] = is_decision
) -> set[Value]:
    """The values that depend on a decision."""
    decided: set[Value] = set()
    for op in function.ops:
        if decides(op) or not decided.isdisjoint(op.inputs):
            decided.update(op.outputs)
    return decided


def continuous_outputs(function: Function) -> list[Value]:
    """The outputs, with the floats behind each decided one in its place.

    Rounding moves these only a little, so their SQNR means something.
    """
    decided, found = decided_values(function), {}
    pending, seen = list(reversed(function.outputs)), set()
    while pending:
        if (value := pending.pop()) in decided and value not in seen:
            seen.add(value)
            pending += reversed(tuple(value.inputs))
        elif value not in decided and value.is_float and value.constant is None:
            found[value] = None
    return list(found)


def ranking_behind(value: Value) -> TensorOp | None:
    """The argmax or argsort whose indices `value` holds."""
    while value.kind in (nn.reshape, nn.transpose, nn.cast) and not value.is_float:
        value = value.inputs[0]
    return value.producer if value.kind in _RANKINGS and value.inputs[0].is_float else None


def only_ties_differ(
    output: Value, expected: Array, actual: Array, scores: Array, min_snr: float
) -> bool:
    """Whether two results of a ranking pick scores that noise at `min_snr` dB could swap."""
    while output.kind not in _RANKINGS:
        undo = inverse(output.attrs["perm"]) if output.kind is nn.transpose else None
        expected, actual = (
            array.reshape(output.inputs[0].shape) if undo is None else array.transpose(undo)
            for array in (expected, actual)
        )
        output = output.inputs[0]
    axis, scores = output.attrs["axis"], scores.astype(F64)
    in_order = np.sort(actual, axis)
    if actual.min() < 0 or actual.max() >= scores.shape[axis]:
        return False
    if not np.diff(in_order, axis=axis).all():  # an index stands twice
        return False
    wanted, picked = (np.take_along_axis(scores, a.astype(int), axis) for a in (expected, actual))
    finite = np.abs(scores) < 1e4 * (1 + np.median(np.abs(wanted)))  # not masked out
    offsets = np.where(finite, scores, 0).sum(axis, keepdims=True) / finite.sum(axis, keepdims=True)
    spread = np.sqrt(np.square(scores - offsets)[finite].mean())
    tie = _TIE_IN_SIGMAS * spread * 10 ** (-min_snr / 20)
    return bool(np.isclose(wanted, picked, rtol=0, atol=tie).all())
