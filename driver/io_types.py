"""Converting arrays between a model's types and the types that its compiled form carries."""

from collections.abc import Sequence

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.types import FLOATS, I32, I64, INTEGERS, Array, TensorType, finite_range


def to_target(
    arrays: Sequence[Array], source: Sequence[TensorType], target: Sequence[TensorType]
) -> list[Array]:
    """Checks the model's inputs, and quantizes or narrows them as the target takes them."""
    check_inputs(arrays, source)
    return [_carried(i, array, type_) for i, (array, type_) in enumerate(zip(arrays, target))]


def _carried(index: int, array: Array, type_: TensorType) -> Array:
    if type_.quant is not None and array.dtype in FLOATS:
        if np.isnan(array).any():
            raise CompileError(f"input {index} has NaN, for which a quantized input has no value")
        return type_.quant.quantize(array).reshape(type_.shape)
    # Every target computes on int32 at most, even where its file takes int64.
    carried = I32 if type_.storage == I64 else type_.storage
    if array.dtype in INTEGERS and array.dtype != carried and array.size:
        lowest, highest = finite_range(carried)
        if array.min() < lowest or array.max() > highest:
            raise CompileError(f"input {index} has values that do not fit {carried.name}")
    return array.astype(type_.storage, copy=False).reshape(type_.shape)


def from_target(
    arrays: Sequence[Array], source: Sequence[TensorType], target: Sequence[TensorType]
) -> list[Array]:
    """The target's outputs in the model's own types."""
    return [
        (carried.quant.dequantize(array) if carried.quant and type_.storage in FLOATS else array)
        .astype(type_.storage, copy=False)
        .reshape(type_.shape)
        for array, type_, carried in zip(arrays, source, target, strict=True)
    ]
