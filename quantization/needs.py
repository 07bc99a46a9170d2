"""Which part of a tensor's values its users can tell apart. The rest need not be in its range."""

import math
from typing import NamedTuple

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.constants import compact
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, Array
from fxdsl.quantization.roles import COMPARISONS, PRODUCTS, before_views, floats, picks

MASKED = 9000.0
"""On the way to a softmax, a number of this size stands for infinity. Old models use -10000."""

MASK_DEPTH = 512.0
"""What such a number becomes: enough to hide any score, and small enough for 16 bits."""

_SOFTMAX_MARGIN = 10.0
"""Scores that lie this far (and the log of their count) below a row's best add nothing to it."""

_FLAT_OUTSIDE = {
    nn.gelu: (-5.0, math.inf),
    nn.silu: (-12.0, math.inf),
    nn.hardswish: (-3.0, math.inf),
    nn.hardsigmoid: (-3.0, 3.0),
    nn.sigmoid: (-12.0, 12.0),
    nn.tanh: (-6.0, 6.0),
    nn.erf: (-4.0, 4.0),
    nn.atan: (-128.0, 128.0),
}
_BUILDS_MASKS = frozenset(
    {nn.add, nn.sub, nn.mul, nn.div, nn.neg, nn.minimum, nn.maximum, nn.log_softmax}
)


class Need(NamedTuple):
    """Values outside `low` to `high` may saturate."""

    low: float = -math.inf
    high: float = math.inf
    is_score: bool = False
    """It only ends up in exponentials, where any very low number is as good as -inf."""
    softmax_axis: int | None = None
    """Set if a softmax is the only user."""

    def __or__(self, other: "Need") -> "Need":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Need(low, high, self.is_score and other.is_score)

    def relevant(self, array: Array) -> Array:
        """`array`, without the differences that do not matter."""
        if self.softmax_axis is not None:
            best = array.max(self.softmax_axis)
            best = best[best > -MASKED]
            margin = _SOFTMAX_MARGIN + math.log(array.shape[self.softmax_axis])
            if not best.size:
                return np.zeros(1, F32)
            least = -math.inf if self.is_score else array.min()  # a mask may come later
            return np.array([max(best.min() - margin, least), best.max()], F32)
        if self.is_score:
            array = soften(array)
        bounded = self.low > -math.inf or self.high < math.inf
        return np.clip(array, self.low, self.high) if bounded else array


def soften(array: Array) -> Array:
    """A mask with finite entries of moderate size."""
    return np.where(np.abs(array) >= MASKED, np.sign(array) * MASK_DEPTH, array).astype(array.dtype)


def is_mask_constant(value: Value) -> bool:
    return value.constant is not None and bool((np.abs(compact(value.array)) >= MASKED).any())


def operand_need(op: TensorOp, index: int, needs: dict[Value, Need]) -> Need:
    """What `op` needs of one operand, given what is needed of its result."""
    kind = op.kind
    result = needs.get(op.output, Need()) if op.outputs else Need()
    if picks(op):
        return result._replace(softmax_axis=None)
    if kind is nn.softmax:
        return Need(is_score=True, softmax_axis=op.attrs["axis"])
    if kind is nn.clamp:
        return Need(op.attrs["min"], op.attrs["max"], result.is_score)
    if kind in COMPARISONS:  # a test for rows that are masked all over
        return Need(is_score=any(abs(v.scalar or 0) > 1e30 for v in op.inputs))
    if kind in _FLAT_OUTSIDE:
        return Need(*_FLAT_OUTSIDE[kind])
    is_mask = kind is nn.attention and index == 3
    return Need(is_score=is_mask or kind is nn.exp or (kind in _BUILDS_MASKS and result.is_score))


def _is_never_masked(value: Value) -> bool:
    return before_views(value).kind in (*PRODUCTS, nn.mean, nn.avg_pool)


def find_needs(function: Function) -> dict[Value, Need]:
    """The need of each float value, from the function's outputs upward."""
    needs = dict.fromkeys(function.outputs, Need())
    for op in reversed(function.ops):
        for index, value in enumerate(op.inputs):
            if value.is_float:
                need = operand_need(op, index, needs)
                if _is_never_masked(value):
                    need = need._replace(is_score=False)
                needs[value] = needs[value] | need if value in needs else need
    return needs


def find_masked(function: Function, needs: dict[Value, Need]) -> dict[Value, float]:
    """The scores that a mask can reach, whether or not the calibration data makes it do so.

    With each comes how high the mask can take it: zero, unless it is one that is subtracted.
    """
    masked: dict[Value, float] = {}
    for op in function.ops:
        if not (picks(op) or op.kind in _BUILDS_MASKS) or not needs.get(op.output, Need()).is_score:
            continue
        heights = [masked[value] for value in op.inputs if value in masked]
        for constant in filter(is_mask_constant, floats(op.inputs)):
            heights.append(MASK_DEPTH if constant.array.max() >= MASKED else 0)
        if heights:
            masked[op.output] = max(heights)
    return masked
