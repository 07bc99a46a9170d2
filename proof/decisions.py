"""Ops that jump, such as argmax, a comparison or floor: at a near tie, rounding may tip them."""

from collections.abc import Callable

from fxdsl.dialects import nn
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Array

RANKINGS = (nn.argmax, nn.argsort)
_ROUNDINGS = (nn.floor, nn.ceil, nn.round)


def is_decision(op: TensorOp) -> bool:
    if not (op.inputs and op.outputs and op.inputs[0].is_float):
        return False
    return op.kind in _ROUNDINGS or not (op.output.is_float or op.kind.is_view)


def is_mask(array: Array) -> bool:
    """Targets may use any number that is low enough to hide a score."""
    lowest, highest = float(array.min(initial=0)), float(array.max(initial=0))
    return lowest <= -1e30 or (lowest <= -1e4 and highest <= 0)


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
