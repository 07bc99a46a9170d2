"""Which magnitudes of each value must survive, given those that it has on the samples."""

import math
from collections.abc import Mapping

from fxdsl.dialects import nn
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.targets.qnn.float16.constants import MASKING, ends_in, is_huge, is_mask
from fxdsl.targets.qnn.float16.format import LARGEST
from fxdsl.targets.qnn.float16.homogeneity import WEIGHTED, degrees, has_pole_at_zero, is_linear
from fxdsl.targets.qnn.float16.rescaling import Span
from fxdsl.targets.qnn.float16.statistics import Seen

_MASK_LEVEL = 1e8
"""From this magnitude on, an input or a constant is taken for a mask."""
_MASK_CONTRAST = 2.0**10
"""A smaller constant is a mask too if it is this many times the data that it meets."""
_DETAIL = 2.0**-2
"""By default, a value needs full precision from its peak down to this share of it."""


def _exempt(function: Function, seen: Mapping[Value, Seen]) -> set[Value]:
    """Masks, which may saturate, and integer angles, which `reduce-angle` takes care of."""
    exempt = {v for v in function.inputs if v in seen and seen[v].peak > _MASK_LEVEL}
    for op in function.ops:
        if not op.outputs:
            continue
        if op.kind is nn.cast and not op.inputs[0].is_float:
            is_exempt = ends_in(op, {nn.sin, nn.cos}, {nn.mul})
        elif not exempt.isdisjoint(op.inputs) or _brings_in_mask(op, seen):
            is_huge_too = op.output in seen and seen[op.output].peak > LARGEST
            is_exempt = op.kind in MASKING or op.kind.moves_data or is_huge_too
        else:
            continue
        if is_exempt:
            exempt.add(op.output)
    return exempt


def _brings_in_mask(op: TensorOp, seen: Mapping[Value, Seen]) -> bool:
    """Whether `op` has a constant that is huge in the way of a mask, not merely large data."""
    if op.kind in WEIGHTED:
        return False
    huge = [value for value in op.inputs if value in seen and is_huge(value)]
    if not huge or not is_mask(op):
        return False
    others = max((seen[v].peak for v in op.inputs if v in seen and v not in huge), default=0)
    if op.kind in (nn.mul, nn.div):
        return others in (0, 1)  # flags, as in `(1 - keep) * -1e9`
    return not 0 < seen[huge[0]].peak <= min(others * _MASK_CONTRAST, _MASK_LEVEL)


def spans(function: Function, seen: Mapping[Value, Seen]) -> dict[Value, Span]:
    """For each value that may be rescaled, its peak and the smallest magnitude that matters.

    That is found from the outputs backwards: a tiny term of a large sum does not matter, while the
    smallest element before a logarithm does, and so does its square root before a square.
    """
    exempt = _exempt(function, seen)
    floors = {v: seen[v].peak * _DETAIL for v in function.outputs if v in seen}
    for op in reversed(function.ops):
        for value in op.inputs:
            if value in seen:
                floors[value] = min(floors.get(value, math.inf), _floor(op, value, seen, floors))
    return {
        value: Span(found.peak, floors.get(value, math.inf), found.first_peak)
        for value, found in seen.items()
        if value not in exempt
    }


def _floor(
    op: TensorOp, operand: Value, seen: Mapping[Value, Seen], floors: Mapping[Value, float]
) -> float:
    own = seen[operand]
    if has_pole_at_zero(op, operand):
        return own.least
    if not op.outputs or op.output not in floors or not seen[op.output].peak:
        return own.peak * _DETAIL
    needed, peak = floors[op.output], seen[op.output].peak
    if is_linear(op):
        return needed
    if degree := (degrees(op) or {}).get(operand):
        # A sum of products, or an element of one, is as far below its peak as a factor is.
        share = min(needed / peak, 2.0**32) ** (1 / max(degree, 0.5))
        return own.peak * (share if op.kind.elementwise else max(share, _DETAIL))
    return own.peak * _DETAIL
