"""Choosing the scales of constants. Their integers are only computed when they are emitted."""

from collections.abc import Iterable

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.constants import Constant, compact
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, I8, Array, DType, Quantization
from fxdsl.quantization.formats import BLOCK_LEVELS, TINY, IntegerFormats, covering
from fxdsl.quantization.rounding import InputSketch, is_matrix_product, round_with_feedback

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


class Weights:
    """Quantizes the weights of layers. A weight that several ops share is rounded once for all."""

    def __init__(self, layers: Iterable[TensorOp], formats: IntegerFormats) -> None:
        self.formats = formats
        self.sketches: dict[Constant, InputSketch] = {}
        self.readers: dict[Value, list[tuple[TensorOp, InputSketch]]] = {}
        for op in filter(is_matrix_product, layers):
            x, weight, *_ = op.inputs
            if weight.constant and weight.size:
                new = InputSketch(weight.size // weight.shape[0])
                sketch = self.sketches.setdefault(weight.constant, new)
                self.readers.setdefault(x, []).append((op, sketch))

    def watch(self, value: Value, array: Array) -> None:
        for op, sketch in self.readers.get(value, ()):
            sketch.add(op, array)

    def quantized(self, op: TensorOp, x: Quantization, bits: int) -> Value:
        """The weight of `op`, whose input is quantized as `x`."""
        _, weight, *bias = op.inputs
        least = 0.0
        if bias and bias[0].constant:
            least = np.abs(real_array(bias[0]))[:, None] / (x.scale * _MAX_BIAS_STEPS)
            _require_finite(bias[0], least)
        scales, source = self._scales(weight, bits, least), weight.attrs["value"]
        if (sketch := self.sketches.get(source)) is None:
            return quant.quantize(weight, quant=scales)

        def compute() -> Array:
            return round_with_feedback(source.array, scales, sketch)

        stored = Constant.deferred(weight.shape, I8, compute, (sketch, scales), source.name)
        return nn.constant(value=stored, out=weight.type.with_quant(scales))

    def _scales(self, weight: Value, bits: int, least: Array | float) -> Quantization:
        """Symmetric, per output channel or, for 4 bits, per block of inputs."""
        highest, (channels, *_, inputs) = 2 ** (bits - 1) - 1, weight.shape
        block = self.formats.block_size if bits == 4 and weight.rank == 2 else 0
        blocks = inputs // block if block and inputs % block == 0 else 1
        array = real_array(weight).reshape(channels, blocks, -1)
        peaks = np.maximum(array.max(-1, initial=0), -array.min(-1, initial=0))
        _require_finite(weight, peaks)
        levels = BLOCK_LEVELS if blocks > 1 else 1
        step = peaks.max(-1, keepdims=True) / (highest * levels)
        # Zeros are exact at any scale, and a usual one keeps the target's multipliers in range.
        step = np.where(step > TINY, step, step.max() if step.max() > TINY else 1)
        step = np.maximum(step, least).astype(F32)
        multiples = np.clip(np.ceil(peaks / (highest * step)), 1, levels).astype(float)
        multiples[np.arange(channels), peaks.argmax(-1)] = levels  # even if the bias set the step
        scale = (step * multiples).reshape(channels, *[1] * (weight.rank - 2), blocks)
        return Quantization.of(I8, scale, 0, (-highest, highest))


def _require_finite(constant: Value, figures: Array | float) -> None:
    if not np.isfinite(figures).all():
        name = constant.attrs["value"].name or constant.type
        message = f"the constant {name} holds NaN or infinity, which integers cannot hold"
        raise CompileError(message, constant.producer.source)
