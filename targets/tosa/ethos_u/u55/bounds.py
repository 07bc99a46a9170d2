"""Proven bounds on the integers of a value, from the few ops that lead to it."""

import operator
from itertools import product

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.constants import compact
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I64, Array, finite_range
from fxdsl.lowering.decompose.intervals import Interval
from fxdsl.targets.tosa import dialect as tosa

_DEPTH = 8
_MONOTONE = {
    tosa.add: operator.add,
    tosa.sub: operator.sub,
    tosa.mul: operator.mul,
    tosa.maximum: max,
    tosa.minimum: min,
}
_KEEPS_BOUNDS = (tosa.identity, tosa.cast, nn.reshape, nn.transpose, nn.broadcast, nn.slice)


def is_plain_rescale(value: Value) -> bool:
    special = ("per_channel", "input_unsigned", "output_unsigned")
    return value.kind is tosa.rescale and not any(value.attrs[name] for name in special)


def rescaled(op: TensorOp, inputs: Array) -> Array:
    """What a plain RESCALE makes of `inputs` of up to 32 bits (TOSA 1.0, `apply_scale_32`)."""
    multiplier, shift, x_zp, y_zp = (int(v.array.item()) for v in tuple(op.inputs)[1:])
    exact = ((inputs.astype(I64) - x_zp) * multiplier + (1 << (shift - 1))) >> shift
    return np.clip(exact + y_zp, *finite_range(op.output.type.storage))


def bounds(value: Value, depth: int = _DEPTH) -> Interval:
    lowest, highest = finite_range(value.type.storage)
    whole = Interval(int(lowest), int(highest))
    if value.constant:
        return Interval(int(compact(value.array).min()), int(compact(value.array).max()))
    if depth == 0 or value.kind is None:
        return whole
    found = whole
    if value.kind in _KEEPS_BOUNDS:
        # A CAST reads unsigned bits as signed ones.
        if value.inputs[0].type.storage.kind == "i" or value.kind is not tosa.cast:
            found = bounds(value.inputs[0], depth - 1)
    elif is_plain_rescale(value) and value.inputs[0].type.storage != I64:
        ends = np.array(bounds(value.inputs[0], depth - 1)[:2])
        found = Interval(*rescaled(value.producer, ends).tolist())
    elif value.kind in _MONOTONE and not (value.kind is tosa.mul and value.inputs[2].array.any()):
        a, b = (bounds(operand, depth - 1)[:2] for operand in tuple(value.inputs)[:2])
        corners = [_MONOTONE[value.kind](*pair) for pair in product(a, b)]
        found = Interval(min(corners), max(corners))
    return found if found.within(whole[:2]) else whole
