"""Choosing the scales of constants. Their integers are only computed when they are emitted."""

import numpy as np

from fxdsl.dialects import quant
from fxdsl.dialects.constants import compact
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F32, I8, Array, DType, Quantization
from fxdsl.lowering.quantization.formats import IntegerFormats, covering

_MAX_BIAS_STEPS = 1 << 30
"""Half of what a 32-bit accumulator holds; the products get the other half."""


def real_array(constant: Value) -> Array:
    """The numbers that a constant stands for, whether it is quantized or not."""
    return real_values(constant.array, constant.type)


def quantize_constant(constant: Value, storage: DType, symmetric: bool = False) -> Value:
    """A float or quantized constant in `storage`, with one scale that covers it."""
    array = compact(real_array(constant))
    low, high = float(array.min(initial=0)), float(array.max(initial=0))
    _require_finite(constant, high - low)
    return quant.quantize(constant, quant=covering(storage, low, high, symmetric))


def weight_quantization(
    weight: Value, bits: int, formats: IntegerFormats, bias_reach: Array | None
) -> Quantization:
    """Symmetric scales per output channel, or per block of inputs for 4 bits.

    `bias_reach` is the size of each channel's bias, in steps of the input.
    """
    highest, (channels, *_, inputs) = 2 ** (bits - 1) - 1, weight.shape
    block = formats.block_size if bits == 4 and weight.size == channels * inputs else 0
    blocks = inputs // block if block and inputs % block == 0 else 1
    array = real_array(weight).reshape(channels, blocks, -1)
    scale = np.maximum(array.max(-1, initial=0), -array.min(-1, initial=0)) / highest
    _require_finite(weight, scale)
    levels = formats.block_levels if blocks > 1 else 1
    step = scale.max(-1, keepdims=True) / levels
    # A channel of zeros is exact at any scale. A usual one keeps the target's multipliers in range.
    step = np.where(step > 1e-30, step, step.max() if step.max() > 1e-30 else 1)
    if bias_reach is not None:
        step = np.maximum(step, bias_reach[:, None] / _MAX_BIAS_STEPS)
    step = step.astype(F32)
    multiples = np.clip(np.ceil(scale / step), 1, levels)
    multiples[np.arange(channels), scale.argmax(-1)] = levels
    scale = (step * multiples.astype(float)).reshape(channels, *[1] * (weight.rank - 2), blocks)
    return Quantization.of(I8, scale, 0, (-highest, highest))


def _require_finite(constant: Value, figures: Array | float) -> None:
    if not np.isfinite(figures).all():
        name = constant.attrs["value"].name or constant.type
        message = f"the constant {name} holds NaN or infinity, which integers cannot hold"
        raise CompileError(message, constant.producer.source)
