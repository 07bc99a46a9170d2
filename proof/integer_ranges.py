"""Targets compute int64 in int32. Where no analysis can show that this is safe, the samples do."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import Refusal, Unsupported
from fxdsl.dialects.function import Function
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I32, I64, Array, finite_range
from fxdsl.lowering.decompose.intervals import intervals
from fxdsl.lowering.extraction import extract
from fxdsl.proof.inputs import Sample

_GROWING = {nn.add, nn.sub, nn.mul, nn.pow, nn.shift_left, nn.cast, nn.matmul, nn.conv}
_GROWING |= {nn.sum, nn.prod, nn.cumsum, nn.scatter_elements}
_UNDEFINED = 2.0**62
"""An infinity or NaN, cast to int64, lies beyond this. A model that has one discards it."""


def unbounded_values(function: Function) -> list[Value]:
    """The int64 results that may leave int32 although their operands do not."""
    varying, wide = set(function.inputs), list[Value]()
    for op in function.ops:
        if op.kind is nn.read_state or not varying.isdisjoint(op.inputs):  # the others fold
            varying.update(op.outputs)
            grows = op.kind in _GROWING and (op.kind is not nn.cast or op.inputs[0].is_float)
            wide += [value for value in op.outputs if grows and value.dtype == I64]
    ranges = intervals(function) if wide else {}
    return [value for value in wide if not ranges[value].proven]


def check_integer_ranges(
    function: Function, values: Sequence[Value], calls: Sequence[Sample]
) -> None:
    """Computes just `values` on each call, and refuses the first that does not fit."""
    module, cut = _ancestry(function, values)
    interpreter, (lowest, highest) = Interpreter(module), finite_range(I32)
    for inputs in calls:
        given: dict[Value, Array] = dict(zip(function.inputs, inputs))
        for value, array in zip(values, interpreter.run([given[value] for value in cut])):
            array = array[np.abs(array.astype(float)) < _UNDEFINED]
            if array.size and not lowest <= array.min() <= array.max() <= highest:
                worst = max(int(array.min()), int(array.max()), key=abs)
                reason = f"on the sample inputs it reaches {worst}, which overflows int32"
                refusal = Refusal(value.producer.signature, reason, value.producer.source)
                advice = "Keep these values within int32, or compute them outside the model."
                raise Unsupported("a 32-bit target", [refusal], advice)


def _ancestry(function: Function, values: Sequence[Value]) -> tuple[ModuleOp, list[Value]]:
    needed, ops = set(values), list[TensorOp]()
    for op in reversed(function.ops):
        if not op.kind.is_constant and not needed.isdisjoint(op.outputs):
            ops.append(op)
            needed.update(op.inputs)
    return extract(ops[::-1], values)
