"""The numbers in constants, and quantizing them with one scale."""

import numpy as np

from fxdsl.dialects import quant
from fxdsl.dialects.constants import by_rows, compact
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F32, Array, DType
from fxdsl.quantization.formats import covering


def real_array(constant: Value) -> Array:
    """The numbers that a constant stands for, whether it is quantized or not."""
    return real_values(constant.array, constant.type)


def extremes(array: Array) -> tuple[float, float]:
    """The least and the largest of zero and the numbers in `array`, or NaN if it has one."""
    array = np.atleast_1d(compact(array))

    def ends(rows: slice) -> Array:
        block = array[rows].astype(F32, copy=False).reshape(len(array[rows]), -1)
        return np.stack([block.min(1, initial=0), block.max(1, initial=0)], 1)

    found = by_rows(ends, array.shape) if array.ndim > 1 and array.size else array.astype(F32)
    return float(found.min(initial=0)), float(found.max(initial=0))


def quantize_constant(constant: Value, storage: DType, symmetric: bool = False) -> Value:
    """A float or quantized constant in `storage`, with one scale that covers it."""
    low, high = extremes(real_array(constant) if constant.quant else constant.array)
    require_finite(constant, high - low)
    return quant.quantize(constant, quant=covering(storage, low, high, symmetric))


def require_finite(constant: Value, figures: Array | float) -> None:
    if not np.isfinite(figures).all():
        name = constant.attrs["value"].name or constant.type
        message = f"the constant {name} holds NaN or infinity, which integers cannot hold"
        raise CompileError(message, constant.producer.source)
