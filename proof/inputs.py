"""Inputs for a function of which only the types are known."""

from collections.abc import Mapping, Sequence

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import BOOL, INTEGERS, Array, finite_range

Sample = Sequence[Array]
"""The flat inputs of one call."""
Samples = Mapping[str, Sequence[Sample]]
"""Calls in order, by the name of the method."""

INDEXED = {nn.gather, nn.gather_elements, nn.scatter, nn.scatter_elements}
"""The ops whose second operand holds places along an axis of the first."""


def seeded_inputs(function: Function, seed: int = 0) -> list[Array]:
    """Normal floats; integers that are valid where they index, and 0 or 1 where they mask."""
    random = np.random.default_rng(seed)
    return [seeded_array(value, random) for value in function.inputs]


def given_or_seeded(
    function: Function, inputs: Sequence[Array] | None, seed: int = 0
) -> list[Array]:
    if inputs is None:
        return seeded_inputs(function, seed)
    arrays = [np.asarray(array) for array in inputs]
    check_inputs(arrays, [value.type for value in function.inputs])
    return arrays


def seeded_array(value: Value, random: np.random.Generator) -> Array:
    if not isinstance(value.size, int):
        raise CompileError(f"cannot run on {value.type}: give its dynamic dimensions sizes")
    if (quant := value.quant) is not None:
        return np.asarray(
            random.integers(quant.lowest, quant.highest + 1, value.shape), quant.storage
        )
    if value.is_float:
        return np.asarray(random.standard_normal(value.shape), value.dtype)
    choices = _plausible_integers(value)
    # Distinct if they can be, as the places of a scatter must be.
    drawn = random.choice(len(choices), value.shape, replace=value.size > len(choices))
    return np.asarray(drawn + choices.start, value.dtype)


def _plausible_integers(value: Value) -> range:
    limits, is_mask = [], value.dtype == BOOL
    reached, stack = {value}, [] if is_mask else [(value, False)]
    while stack:
        current, is_offset = stack.pop()
        for op in current.users:
            if not isinstance(op, TensorOp):
                continue
            if op.kind in INDEXED and op.inputs[1] is current:
                size = op.inputs[0].shape[op.attrs["axis"]]
                limits.append(size // 2 if is_offset else size)
                continue
            is_mask = is_mask or (op.kind is nn.cast and op.output.dtype not in INTEGERS)
            for result in op.outputs:
                if result.dtype in INTEGERS and result not in reached:
                    reached.add(result)
                    stack.append((result, is_offset or op.kind is nn.add))
    if limits:
        return range(max(1, min(*limits, int(finite_range(value.dtype)[1]))))
    return range(2) if is_mask else range(max(-9, int(finite_range(value.dtype)[0])), 10)
