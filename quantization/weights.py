"""Quantizing the weights of layers."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import torch

from fxdsl.dialects import nn
from fxdsl.dialects.constants import Constant, by_rows
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, I8, Array, Quantization
from fxdsl.frontend.tensors import to_torch
from fxdsl.quantization.constants import extremes, real_array, require_finite
from fxdsl.quantization.formats import BLOCK_LEVELS, TINY, IntegerFormats
from fxdsl.quantization.rounding import InputMoments, round_with_feedback
from fxdsl.quantization.spilling import kept

_MAX_BIAS = 1 << 30
"""Half of what a 32-bit accumulator holds; the products get the other half."""
_OVERSHOOT = 0.4


class Rounded(NamedTuple):
    """A weight in integers, and what that adds to each output channel on average."""

    stored: Constant
    quantization: Quantization
    offset: Array | None


class Weights:
    """Quantizes the weights of layers. A weight that several ops share is rounded once for all."""

    def __init__(self, layers: Iterable[TensorOp], formats: IntegerFormats) -> None:
        self.formats = formats
        self.moments: dict[Constant, InputMoments] = {}
        self.readers: dict[Value, dict[InputMoments, TensorOp]] = {}
        self.lacks_bias: set[Constant] = set()
        self._peaks: dict[tuple[Constant, int], Array] = {}
        self._known_scales: dict[Hashable, Quantization] = {}
        self._rounded: dict[tuple[Constant, Quantization], Rounded] = {}
        layers = [op for op in layers if op.kind in (nn.linear, nn.conv) and op.inputs[1].constant]
        uses = Counter(op.inputs[1].constant for op in layers)
        shared: dict[Hashable, InputMoments] = {}
        for op in (op for op in layers if op.inputs[1].size and op.output.size):
            x, weight, *bias = op.inputs
            source = weight.attrs["value"]
            # Queries, keys and values are computed from the same rows.
            key = x if op.kind is nn.linear and uses[source] == 1 else source
            if key not in shared:
                shared[key] = InputMoments(op.attrs.get("groups", 1), math.prod(weight.shape[1:]))
            self.moments[source] = shared[key]
            self.readers.setdefault(x, {})[shared[key]] = op
            if not (bias and bias[0].constant):
                self.lacks_bias.add(source)

    def watch(self, value: Value, array: Array) -> None:
        for moments, op in self.readers[value].items():
            moments.add(op, array)

    def parameters(self, op: TensorOp, x: Quantization, bits: int) -> list[Value]:
        """The weight of `op`, whose input is quantized as `x`, and its corrected bias."""
        _, weight, *bias = op.inputs
        stored, quantization, offset = self.rounded(op, x, bits)
        if offset is not None:
            bias = [nn.const(real_array(bias[0]) - offset, bias[0].dtype)]
        return [nn.constant(value=stored, out=weight.type.with_quant(quantization)), *bias]

    def rounded(self, op: TensorOp, x: Quantization, bits: int) -> Rounded:
        _, weight, *bias = op.inputs
        least = 0.0
        if bias and bias[0].constant:
            least = np.abs(real_array(bias[0]))[:, None] / (x.scale * _MAX_BIAS)
            require_finite(bias[0], least)
        request = weight.constant, bits, np.asarray(least).tobytes()
        if request not in self._known_scales:
            self._known_scales[request] = self._scales(weight, bits, least)
        key = weight.attrs["value"], self._known_scales[request]
        if key not in self._rounded:
            self._rounded[key] = self._round(*key)
        return self._rounded[key]

    def _round(self, source: Constant, scales: Quantization) -> Rounded:
        real, moments = source.array, self.moments.get(source)
        has_bias = source not in self.lacks_bias
        # A filter bank or a pooling matrix must stay non-negative, and keep its zeros.
        if moments and moments.count and any(extremes(part)[0] < 0 for part in (real[:1], real)):
            stored, offset = round_with_feedback(real, scales, moments, has_bias)
        else:
            stored = by_rows(lambda rows: scales.of_rows(rows).quantize(real[rows]), real.shape)
            offset = None
        return Rounded(Constant(kept(stored), source.name), scales, offset)

    def _scales(self, weight: Value, bits: int, least: Array | float) -> Quantization:
        """Symmetric, per output channel or, for 4 bits, per block of inputs."""
        highest, (channels, *_, inputs) = 2 ** (bits - 1) - 1, weight.shape
        block = self.formats.block_size if bits == 4 and weight.rank == 2 else 0
        blocks = inputs // block if block and inputs % block == 0 else 1
        if (peaks := self._peaks.get(key := (weight.attrs["value"], blocks))) is None:
            peaks = self._peaks[key] = kept(_peaks(weight.array, blocks))
            require_finite(weight, peaks)
        lowest, up, down = -highest, highest, highest
        if bits == 4:  # every level counts, and the largest weights may as well saturate a little
            lowest, up, down = -highest - 1, highest + _OVERSHOOT, highest + 1 + _OVERSHOOT
        wanted = np.maximum(peaks[..., 0] / up, peaks[..., 1] / down)
        levels = BLOCK_LEVELS if blocks > 1 else 1
        unit = wanted.max(-1, keepdims=True) / levels
        # Zeros are exact at any scale, and a usual one keeps the target's multipliers in range.
        unit = np.where(unit > TINY, unit, unit.max() if unit.max() > TINY else 1)
        unit = np.maximum(unit, least).astype(F32)
        multiples = np.clip(np.ceil(wanted / unit - 0.25), 1, levels).astype(float)
        multiples[np.arange(channels), wanted.argmax(-1)] = levels  # even if the bias set the unit
        scale = (unit * multiples).reshape(channels, *[1] * (weight.rank - 2), blocks)
        return Quantization.of(I8, kept(scale), 0, (lowest, highest))


def _peaks(weight: Array, blocks: int) -> Array:
    """How far each block of each channel reaches above and below zero, as [channels, blocks, 2]."""

    if not weight.size:
        return np.zeros((len(weight), blocks, 2), F32)

    def compute(rows: slice) -> Array:
        part = to_torch(weight[rows]).float().flatten(1).unflatten(1, (blocks, -1))
        return torch.stack([part.amax(-1), -part.amin(-1)], -1).clamp_(min=0).numpy()

    return by_rows(compute, weight.shape)
