"""Converting arrays between a model's types and the types that its compiled form carries."""

from collections.abc import Sequence

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.nn.shapes import inverse
from fxdsl.dialects.types import FLOATS, I32, I64, INTEGERS, Array, TensorType, finite_range
from fxdsl.targets.dim_orders import ports_of


def stored_inputs(
    arrays: Sequence[Array], source: Sequence[TensorType], lowered: Function
) -> list[Array]:
    """A call's inputs, whose types are `source`, as a runner of the lowered method takes them."""
    ports = ports_of(lowered)[0]
    carried = to_target(arrays, source, [port.declared_type for port in ports])
    return [x.transpose(p.dim_order) if p.dim_order else x for x, p in zip(carried, ports)]


def model_outputs(
    arrays: Sequence[Array], source: Sequence[TensorType], lowered: Function
) -> list[Array]:
    """What a runner of the lowered method gives, in the model's own types, which are `source`."""
    ports = ports_of(lowered)[1]
    declared = [
        x.reshape(port.type.shape).transpose(inverse(port.dim_order)) if port.dim_order else x
        for x, port in zip(arrays, ports, strict=True)
    ]
    return from_target(declared, source, [port.declared_type for port in ports])


def to_port_types(arrays: Sequence[Array], ports: Sequence[TensorType]) -> list[Array]:
    """Inputs or outputs that a call has had, in the types that the compiled method has."""
    return [
        x if (x.dtype, x.ndim) == (type_.storage, type_.rank) else _carried(index, x, type_)
        for index, (x, type_) in enumerate(zip(arrays, ports))
    ]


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
