"""Inputs whose features have unlike ranges, and which the model normalizes itself.

One scale cannot serve a pressure in pascals and a concentration of 0.001. So the input is rounded
only after its normalization: in float on a target that has floats, and otherwise on the host, by a
scale and a zero point for each feature.
"""

from typing import NamedTuple

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import Array, Quantization, tensor
from fxdsl.lowering.engine import erase_dead

_UNLIKE = 8.0
"""From this ratio between the features' factors, three bits or more would be lost."""


class Normalization(NamedTuple):
    """The ops that compute `input * factor + offset`."""

    input: Value
    ops: list[TensorOp]
    factor: Array
    offset: Array


def find_normalizations(function: Function) -> list[Normalization]:
    found = (_normalization(value) for value in function.inputs if value.is_float and value.size)
    return [] if function.is_private else [step for step in found if step is not None]


def _normalization(source: Value) -> Normalization | None:
    value, ops, best = source, list[TensorOp](), None
    factor, offset = np.ones((1,) * source.rank), np.zeros((1,) * source.rank)
    while value.has_one_use() and isinstance(op := value.users[0], TensorOp):
        if op.kind not in (nn.add, nn.sub, nn.mul, nn.div) or op.output.shape != source.shape:
            break
        other = op.inputs[op.inputs[0] is value]
        is_second = other is op.inputs[1] or op.kind.commutative
        if not (other.constant and other.constant.is_small and is_second):
            break
        amount = other.array.astype(float).reshape(padded_to(other.shape, source.rank))
        with np.errstate(all="ignore"):
            if op.kind in (nn.mul, nn.div):
                amount = amount if op.kind is nn.mul else 1 / amount
                factor, offset = factor * amount, offset * amount
            else:
                offset = offset + (amount if op.kind is nn.add else -amount)
        value, ops = op.output, [*ops, op]
        axes = [size for size in np.broadcast_shapes(factor.shape, offset.shape) if size > 1]
        if len(axes) > 1 or not (factor.min() > 0 and np.isfinite(factor + offset).all()):
            break
        if factor.max() > _UNLIKE * factor.min():
            best = Normalization(source, ops, factor, offset)
    return best


def absorb_normalization(step: Normalization) -> None:
    """`quantize(x * k + c)` becomes `storage_cast(quantize(x))`, with parameters per feature."""
    for user in step.ops[-1].output.users:
        if isinstance(user, TensorOp) and (given := user.output.quant) is not None:
            zero_point = given.zero_point + np.rint(step.offset / given.scale)
            own = Quantization.of(given.storage, given.scale / step.factor, zero_point)
            with Builder(user):
                port = quant.quantize(step.input, quant=own)
                stored = quant.storage_cast(port, out=tensor(port.shape, own.storage))
                user.output.replace_all_uses_with(quant.storage_cast(stored, out=user.output.type))
            erase_dead([user])
