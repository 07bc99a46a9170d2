"""Converting arrays between a model's types and the types that its compiled form carries."""

from collections.abc import Sequence

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.types import DTYPE_NAMES, FLOATS, INTEGERS, Array, TensorType, finite_range


def to_target(
    arrays: Sequence[Array], source: Sequence[TensorType], target: Sequence[TensorType]
) -> list[Array]:
    """Checks the model's inputs, and quantizes or narrows them as the target takes them."""
    check_inputs(arrays, source)
    return [_carried(i, array, type_) for i, (array, type_) in enumerate(zip(arrays, target))]


def _carried(index: int, array: Array, type_: TensorType) -> Array:
    if type_.quant is not None and array.dtype in FLOATS:
        return type_.quant.quantize(array).reshape(type_.shape)
    if array.dtype in INTEGERS and array.dtype != type_.storage and array.size:
        lowest, highest = finite_range(type_.storage)
        if array.min() < lowest or array.max() > highest:
            carried = DTYPE_NAMES[type_.storage]
            raise CompileError(
                f"input {index} has values beyond {carried}, the target's type for it"
            )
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
