"""Reciprocals, inverse roots and logarithms of positive int32 values of any size.

A shift brings each value to the top of its word, where a 16-bit table is accurate.
"""

import math

import numpy as np

from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import I16, I32
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.integer.fixed import MAX_I16, ROOMY, Fixed, integer, rescale
from fxdsl.targets.tosa.integer.tables import table


def _in_one_row(x: Fixed) -> Fixed:
    """These values are mostly one per row. NPUs would pad each to sixteen channels."""
    return x.reshaped((1, 1, 1, x.data.size))


def _shift_right(data: Value, amount: Value) -> Value:
    return tosa.arithmetic_right_shift(data, amount, round=True)  # Ethos-U55 always rounds


def spare_bits(data: Value, root: int) -> Value:
    """How often the `root`th root of a positive value can double before the value overflows."""
    zeros = tosa.sub(tosa.clz(data), integer(root, data))
    return zeros if root == 1 else _shift_right(zeros, integer(1, data))


def _mantissa(data: Value, spare: Value, root: int) -> Fixed:
    """The value shifted to between 1 and 2**root, in int16."""
    shifted = tosa.logical_left_shift(data, spare if root == 1 else tosa.add(spare, spare))
    return rescale(Fixed(shifted, 2.0 ** (root - 31)), I16, 2.0 ** (root - 15))


def inverse_root(x: Fixed, root: int, least: int) -> Fixed:
    """`1 / x` or `1 / sqrt(x)` in int32, up to 2**29. Integers below `least` count as `least`."""
    data = _in_one_row(x).data
    data = tosa.maximum(data, integer(least, data))
    spare, most_spare = spare_bits(data, root), (31 - least.bit_length()) // root
    mantissa = table(
        _mantissa(data, spare, root), lambda m: np.maximum(m, 1) ** (-1 / root), 1 / MAX_I16
    )
    largest = rescale(mantissa, I32, mantissa.scale / 2**14)
    result = _shift_right(largest.data, tosa.sub(integer(most_spare, data), spare))
    scale = largest.scale * 2.0**most_spare * (x.scale * 2.0 ** (31 - root)) ** (-1 / root)
    return Fixed(result, scale).reshaped(x.data.shape)


def logarithm(x: Fixed, scale: float) -> Fixed:
    """The natural logarithm in int32, with the given `scale`."""
    data = _in_one_row(x).data
    spare = spare_bits(data, 1)
    fraction = table(_mantissa(data, spare, 1), lambda m: np.log(np.maximum(m, 1)), 1 / MAX_I16)
    largest = round(math.log(x.scale * 2**30) / scale)
    assert abs(largest) < ROOMY
    whole = tosa.sub(integer(largest, data), rescale(Fixed(spare, math.log(2)), I32, scale).data)
    result = tosa.add(whole, rescale(fraction, I32, scale).data)
    return Fixed(result, scale).reshaped(x.data.shape)
