"""Constants beyond float16: which of them are only masks, and how HTP is given those."""

import math
from collections.abc import Collection
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.constants import Constant, compact
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import F32, finite_range
from fxdsl.lowering.rules import require
from fxdsl.targets.qnn.float16.format import LARGEST, SMALLEST, SMALLEST_NORMAL

_SECOND_LARGEST = LARGEST - 32

_ORDERING = {nn.greater, nn.greater_equal, nn.equal, nn.maximum, nn.minimum, nn.argmax, nn.argsort}
_SATURATING = _ORDERING | {nn.softmax, nn.exp, nn.sigmoid, nn.tanh, nn.clamp, nn.attention}
_SATURATING |= {nn.amax, nn.amin, nn.max_pool, quant.quantize}
"""Ops to which a huge operand is as good as a merely large one, or which pick another."""
MASKING = {nn.add, nn.sub, nn.mul, nn.div, nn.neg, nn.select, nn.cast, nn.log_softmax}
_WITH_CONSTANTS = {*nn.ELEMENTWISE_OPS, nn.concat, nn.scatter, nn.scatter_elements}

_magnitudes: WeakKeyDictionary[Constant, tuple[float, bool]] = WeakKeyDictionary()


def _magnitude(value: Value) -> tuple[float, bool]:
    """The largest finite magnitude in a float constant, and whether all of it is finite."""
    if (constant := value.constant) is None or not value.is_float or value.quant:
        return 0.0, True
    if constant not in _magnitudes:
        sizes = np.abs(compact(constant.array).astype(F32, copy=False))
        finite = np.isfinite(sizes)
        _magnitudes[constant] = float(sizes.max(initial=0, where=finite)), bool(finite.all())
    return _magnitudes[constant]


def largest(constant: Value) -> float:
    return _magnitude(constant)[0]


def is_huge(value: Value) -> bool:
    """Whether this is a constant with a number that float16 arithmetic cannot keep."""
    size, is_finite = _magnitude(value)
    return size > LARGEST or not is_finite


def ends_in(op: TensorOp, ends: Collection[OpKind | None], through: set[OpKind]) -> bool:
    """Whether all that `op` makes reaches `ends`, by moves and by ops of the kinds `through`."""
    pending, seen = [op], {op}
    while pending:
        if (kind := getattr(user := pending.pop(), "kind", None)) in ends:
            continue
        if kind is None or not (user is op or kind in through or kind.moves_data):
            return False
        following = cast(set[TensorOp], set(user.output.users)) - seen
        seen |= following
        pending += following
    return True


def is_mask(op: TensorOp) -> bool:
    """Whether the size of a huge number that `op` brings in is lost before any output."""
    return ends_in(op, _SATURATING, MASKING)


def extreme_factor(op: TensorOp) -> tuple[Value, float] | None:
    """An op as x * factor, if its constant is one finite number that float16 holds badly."""
    if op.kind not in (nn.mul, nn.div) or not op.output.is_float or op.is_quantized:
        return None
    a, b = op.inputs
    x, number = (b, a.scalar) if op.kind is nn.mul and a.constant else (a, b.scalar)
    if not number or SMALLEST_NORMAL <= abs(number) <= LARGEST or x.shape != op.output.shape:
        return None
    factor = number if op.kind is nn.mul else 1 / number
    return (x, factor) if SMALLEST_NORMAL**2 <= abs(factor) <= LARGEST**2 else None


def require_float16_constants(op: TensorOp) -> None:
    has_huge = op.kind in _WITH_CONSTANTS and any(map(is_huge, op.inputs))
    if has_huge and not op.is_quantized and not is_mask(op):
        reason = "HTP computes in float16, where a number beyond 65504 can only serve as a mask"
        require(extreme_factor(op), reason)


def saturated(value: Value) -> Value:
    """A mask constant within float16: infinity is its last number, and huge ones the one before."""
    size, is_finite = _magnitude(value)
    if is_finite and size < LARGEST:
        return value
    finite = nn.clamp(value, min=-_SECOND_LARGEST, max=_SECOND_LARGEST)
    ends = nn.clamp(value, min=-LARGEST, max=LARGEST)
    return nn.select(nn.equal(nn.abs(value), math.inf), ends, finite)


def float16_bound(bound: float) -> float:
    """A clamp's bound as HTP can take it: finite, and zero only if it was."""
    if abs(bound) > LARGEST:
        return math.copysign(finite_range(F32)[1], bound)
    return math.copysign(max(abs(bound), SMALLEST), bound) if bound else bound
