"""Keeping index and coordinate arithmetic exact, where an error of one LSB moves a whole index."""

from collections.abc import Sequence

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.constants import compact
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I32, I64, INTEGERS, DType
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.quantization.roles import floats, picks

INDEX_ARITHMETIC = RuleSet(
    "integer-index-arithmetic", "Computes indices in integers from where they are whole numbers."
)

_ROUNDINGS = frozenset({nn.floor, nn.ceil, nn.round})
_KEEPS_WHOLE = frozenset({nn.add, nn.sub, nn.mul, nn.neg, nn.abs, nn.minimum, nn.maximum, nn.clamp})
_LARGEST = 2**24
"""Up to here, float32 holds every whole number."""
_DEEPEST = 12


def _are_whole(numbers: object) -> bool:
    array = np.asarray(numbers, float)
    return bool(((array == np.rint(array)) & (np.abs(array) < _LARGEST)).all())


def _is_whole_constant(value: Value) -> bool:
    constant = value.constant
    is_cheap = constant is not None and (constant.is_small or constant.repeats)
    return is_cheap and _are_whole(compact(value.array))


def _makes_whole(op: TensorOp) -> bool:
    return op.kind in _ROUNDINGS or (op.kind is nn.cast and not op.inputs[0].is_float)


def _keeps_whole(op: TensorOp) -> bool:
    numbers = [n for n in op.attrs.values() if isinstance(n, float) and np.isfinite(n)]
    return (op.kind in _KEEPS_WHOLE or picks(op)) and _are_whole(numbers)


def _is_whole(value: Value, depth: int = 0) -> bool:
    if value.kind is None or value.constant or depth > _DEEPEST:
        return _is_whole_constant(value)
    op = value.producer
    if _makes_whole(op):
        return True
    return _keeps_whole(op) and all(_is_whole(v, depth + 1) for v in floats(op.inputs))


@INDEX_ARITHMETIC.rule(nn.cast)
def cast_whole_numbers_early(x: Value, dtype: DType) -> Value | None:
    """`int(floor(y) * w + floor(x))` becomes `int(floor(y)) * w + int(floor(x))`.

    A flat index soon has more values than 16 bits can tell apart.
    """
    if dtype not in (I32, I64) or not x.is_float or x.kind is None or x.kind in _ROUNDINGS:
        return None
    if x.kind is nn.cast and not x.inputs[0].is_float:
        return nn.cast(x.inputs[0], dtype=dtype)
    require(x.kind is not nn.cast and _is_whole(x), "the operand may have a fraction")
    return rebuild(x.producer, *(nn.cast(v, dtype=dtype) if v.is_float else v for v in x.inputs))


def whole_numbers(ops: Sequence[TensorOp]) -> set[Value]:
    """The floats that hold only whole numbers."""
    whole: set[Value] = set()
    for op in (op for op in ops if len(op.outputs) == 1 and op.output.is_float):
        operands = (v in whole or _is_whole_constant(v) for v in floats(op.inputs))
        if _makes_whole(op) or (_keeps_whole(op) and all(operands)):
            whole.add(op.output)
    return whole


def coordinates(ops: Sequence[TensorOp]) -> set[Value]:
    """The floats that are rounded to whole numbers, with the elementwise arithmetic before that."""
    found: set[Value] = set()
    for op in reversed(ops):
        if op.kind in _ROUNDINGS or (op.kind is nn.cast and op.output.dtype in INTEGERS):
            found.update(floats((*op.inputs, op.output)))
        elif not found.isdisjoint(op.outputs) and (op.kind.elementwise or picks(op)):
            found.update(floats(op.inputs))
    return found
