"""Angles in fixed point, which lose nothing as they grow."""

import math

import numpy as np

from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F64, Array

# Two digits of a position times half a turn stay within int32, for positions up to 2**18.
_DIGIT, _TURN = 1 << 9, 1 << 21


def angle_levels(position: Value, rates: Array, levels: int) -> Value:
    """An int32 `position` times `rates` in radians, as less than `levels` to a turn either way."""
    turns, high = rates.astype(F64) / math.tau, position / _DIGIT

    def part(digit: Value, weight: int) -> Value:
        return digit * np.rint((turns * weight - np.rint(turns * weight)) * _TURN)

    angle = part(position - high * _DIGIT, 1) + part(high, _DIGIT)
    return (angle - angle / _TURN * _TURN) / (_TURN // levels)
