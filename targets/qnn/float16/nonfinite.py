"""Tests for NaN and infinity, which HTP can answer only in part.

An input's NaN and infinity both arrive as 131008, for which `x == x` is false. Arithmetic treats
that as a number, and makes none: `0 / 0` is zero. So HTP knows whether an input is finite, and
where a mask is infinite, and nothing more.
"""

import math
from collections.abc import Mapping
from typing import cast

from fxdsl.dialects import nn
from fxdsl.dialects.errors import Refusal
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import finite_range
from fxdsl.targets.qnn.float16.constants import is_huge
from fxdsl.targets.qnn.float16.statistics import Seen

_KEEPS_INFINITY = {nn.abs, nn.neg, nn.cast, nn.select, nn.add, nn.sub, nn.amax, nn.amin}
_NAN = "HTP has no NaN: it takes an input's for infinity, and computes numbers in place of others"
_INFINITY = "HTP takes an input's NaN for infinity, and computes numbers in place of infinities"


def wrong_finiteness_tests(function: Function, seen: Mapping[Value, Seen]) -> list[Refusal]:
    """The tests that HTP could answer wrongly, but for guards that the samples never trigger."""
    return [
        Refusal(op.signature, reason, op.source)
        for op in function.ops
        if (reason := _refusal(op, seen))
    ]


def _refusal(op: TensorOp, seen: Mapping[Value, Seen]) -> str | None:
    x = _tested_for_nan(op) or _tested_for_infinity(op)
    if x is None or x not in seen or _is_half_of_isfinite(op, x):
        return None
    is_input = all(map(_is_port, _sources(x, set())))
    if _tested_for_nan(op):
        is_misread = seen[x].has_infinity if is_input else seen[x].has_nan
        return _NAN if is_misread or _is_answer(op.output) else None
    # Comparing with minus infinity is how a mask is read, also one that is an input.
    reads_mask = any(value.scalar == -math.inf for value in op.inputs)
    if any(is_huge(v) or (reads_mask and _is_port(v)) for v in _sources(x, _KEEPS_INFINITY)):
        return _INFINITY if seen[x].has_nan else None
    is_misread = is_input or seen[x].has_nan or seen[x].has_infinity
    return _INFINITY if is_misread or _is_answer(op.output) else None


def _is_answer(flags: Value) -> bool:
    """Whether the model returns these flags, or a count of them, and not just acts on them."""
    pending, visited = [flags], {flags}
    while pending:
        for user in pending.pop().users:
            if not isinstance(user, TensorOp) or not user.outputs:
                return True
            if user.kind is nn.select:
                passes_on = all(value.scalar is not None for value in tuple(user.inputs)[1:])
            else:
                mixes_with_data = len(user.inputs) > 1 and user.output.is_float
                passes_on = not mixes_with_data and user.kind is not nn.argmax
            if passes_on and user.output not in visited:
                visited.add(user.output)
                pending.append(user.output)
    return False


def _tested_for_nan(op: TensorOp) -> Value | None:
    is_test = op.kind is nn.equal and op.inputs[0] is op.inputs[1]
    return op.inputs[0] if is_test and op.inputs[0].is_float else None


def _tested_for_infinity(op: TensorOp) -> Value | None:
    if op.kind not in (nn.equal, nn.greater) or not op.inputs[0].is_float:
        return None
    x, bound = op.inputs[::-1] if op.kind is nn.equal and op.inputs[0].constant else op.inputs
    if op.kind is nn.greater:
        is_test = x.kind is nn.abs and (bound.scalar or 0) >= finite_range(x.dtype)[1] * 0.999
    else:
        is_test = abs(bound.scalar or 0) == math.inf
    return None if not is_test else x.inputs[0] if x.kind is nn.abs else x


def _is_port(value: Value) -> bool:
    return value.kind in (None, nn.read_state)


def _sources(x: Value, through: set[OpKind]) -> set[Value]:
    """The float values that `x` is made from by moves and by ops of the kinds `through`."""
    seen, pending, sources = {x}, [x], set()
    while pending:
        value = pending.pop()
        if value.kind is None or not (value.kind in through or value.kind.moves_data):
            sources.add(value)
            continue
        operands = {operand for operand in value.inputs if operand.is_float} - seen
        seen |= operands
        pending += operands
    return sources


def _joined(test: TensorOp) -> tuple[object, bool]:
    """The op that combines a test with another, and whether it gets the test negated."""
    value, is_negated = test.output, False
    while value.has_one_use() and getattr(user := value.users[0], "kind", 0) in (nn.not_, nn.cast):
        user = cast(TensorOp, user)
        value, is_negated = user.output, is_negated ^ (user.kind is nn.not_)
    return value.users[0] if value.has_one_use() else None, is_negated


def _is_half_of_isfinite(op: TensorOp, x: Value) -> bool:
    """Whether `op` is part of `~isnan(x) & ~isinf(x)` or `isnan(x) | isinf(x)`, on an input."""
    if not all(map(_is_port, _sources(x, set()))):
        return False
    readers = [user for user in x.users if isinstance(user, TensorOp)]
    of_magnitude = [u for r in readers if r.kind is nn.abs for u in r.output.users]
    for nan in filter(_tested_for_nan, readers):
        for infinity in (u for u in of_magnitude if isinstance(u, TensorOp)):
            if op not in (nan, infinity) or _tested_for_infinity(infinity) is None:
                continue
            (joint, is_nan), (other, is_bounded) = _joined(nan), _joined(infinity)
            kinds = (nn.or_,) if is_nan else (nn.and_, nn.mul)
            if joint is other and is_nan != is_bounded and getattr(joint, "kind", 0) in kinds:
                return True
    return False
