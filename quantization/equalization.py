"""Evening out the ranges of channels, with factors that fold into the neighbouring weights.

Cross-layer equalization (Nagel et al., 2019) and SmoothQuant (Xiao et al., 2023) each choose such
factors by a formula. Here they minimize a model of the noise at the outputs. A tensor whose
channels have the peaks `r` and the summed squared gradients `g` adds, with the factors `s`,

    max(r * s)**2 * sum(g / s**2)

since its scale follows its largest channel. A weight adds the same with `1 / s` in place of `s`,
its columns' peaks for `r`, and the power of its inputs for `g`.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, I8, Array
from fxdsl.quantization.channels import FIXED, Channels
from fxdsl.quantization.constants import real_array
from fxdsl.quantization.datasets import Dataset
from fxdsl.quantization.execution import Executor, Probe
from fxdsl.quantization.formats import NARROW, Scheme, covering
from fxdsl.quantization.roles import NORMS, floats, picks

_SAMPLES, _ITERATIONS, _WEIGHT_ROWS = 12, 30, 256
_NORM = 6
"""This norm stands in for the maximum. It is smooth, and leaves minor channels some headroom."""
_LARGEST_FACTOR = 128.0
_LEAST_GAIN = 1.25
"""The model is left as it is unless its noise is predicted to fall by this factor."""
_WIDE_NOISE = 2.0**-10
"""The noise of 16-bit activations relative to 8-bit ones, overstated to keep their ranges sane."""


class _Term(NamedTuple):
    """`max(peaks * s)**2 * sum(weights / s**2)`, where `s = factors[variables] ** sign`."""

    variables: Array
    peaks: Array
    weights: Array
    sign: int


@dataclass
class _Statistics:
    """For each entry in the label of a tensor that an op reads."""

    peaks: list[Array | float] = field(default_factory=lambda: [0.0, 0.0])
    """In the even and in the odd samples."""
    power: Array | float = 0.0
    """By the index along the last axis."""
    gradient: Array | float = 0.0
    count: int = 0

    def add(self, shape: tuple[int, ...], x: Tensor, gradient: Tensor) -> None:
        axes = [axis + 1 for axis, size in enumerate(shape) if size == 1]
        squares, weights = x[None].square(), gradient[None].square()
        peak = squares.amax([0, *axes]).sqrt().double().numpy().ravel()
        self.peaks = [self.peaks[1], np.maximum(self.peaks[0], peak)]
        self.power += squares.flatten(0, -2).mean(0).double().numpy()
        weights.mul_(squares.sign_().add_(0.05))  # zeros are exact, as long as they stay zeros
        self.gradient += weights.sum([0, *axes]).double().numpy().ravel()
        self.count += x.numel() // int(np.prod(shape))

    def likely_peaks(self) -> Array:
        """The peaks to expect on other inputs.

        A channel may be faint only because the samples lack its feature. What the faint channels of
        one half of the samples reach in the other half shows how often that is so.
        """
        even, odd = np.broadcast_arrays(*self.peaks)
        peaks = likely = np.maximum(even, odd)
        for seen, unseen in ((even, odd), (odd, even)) if even.any() and odd.any() else ():
            order = np.argsort(seen)
            reached = (np.cumsum(unseen[order] ** 4) / np.arange(1, len(order) + 1)) ** 0.25
            likely = np.maximum(likely, np.interp(peaks, seen[order], reached))
        return likely + peaks.max() * 1.5 / np.sqrt(self.count)


def _stored_as(value: Value) -> Value:
    """The tensor whose range `value` shares."""
    while value.kind is nn.clamp or (value.kind and picks(value.producer)):
        if len(floats(value.inputs)) > 1:
            break
        value = value.inputs[0]
    return value


def equalize_channels(module: ModuleOp, data: Dataset, scheme: Scheme) -> None:
    channels = Channels(module)
    if channels.count == 1:
        return
    found: dict[tuple[Value, TensorOp], _Statistics] = {}
    labelled = {_stored_as(value) for value in channels.labels}

    def tap(value: Value, reader: TensorOp | None) -> Probe | None:
        if reader is None or value.constant or (root := _stored_as(value)) not in labelled:
            return None
        if reader.outputs and _stored_as(reader.output) is root:
            return None
        shape = channels.labels[value].shape if value in channels.labels else (1,) * value.rank
        return lambda x, g: found.setdefault((value, reader), _Statistics()).add(shape, x, g)

    count = Executor(module).backpropagate(data.at_most(_SAMPLES), tap, "equalizing")
    terms = _activation_terms(channels, found, scheme)
    for (value, reader), statistics in found.items():
        if reader in channels.sinks and value in channels.labels and reader.inputs[1].shape[-1] > 1:
            terms.append(_weight_term(channels.sinks[reader], reader, statistics, count, scheme))
    terms = [t for t in terms if t.peaks.any() and np.isfinite([t.peaks, t.weights]).all()]
    if terms and (factors := _minimize(terms, channels.count)) is not None:
        _snap_norm_scales(channels, factors)
        channels.apply(factors.astype(F32))


def _activation_terms(
    channels: Channels, found: dict[tuple[Value, TensorOp], _Statistics], scheme: Scheme
) -> list[_Term]:
    parts: dict[Value, list[tuple[Array, Array, Array]]] = {}
    noise = 0.5 if scheme.activation_bits == NARROW else _WIDE_NOISE
    for (value, _), seen in found.items():
        variables = channels.labels.get(value, np.array(FIXED)).ravel()
        peaks = seen.likely_peaks()
        weights = np.asarray(seen.gradient) * noise
        parts.setdefault(_stored_as(value), []).append((variables, peaks, weights))
    return [_Term(*map(np.concatenate, zip(*reads)), sign=1) for reads in parts.values()]  # pyright: ignore


def _weight_term(
    variables: Array, layer: TensorOp, seen: _Statistics, samples: int, scheme: Scheme
) -> _Term:
    """The gradient at the layer's input stands in for that at its outputs, times their norms."""
    weight, groups = layer.inputs[1], layer.attrs.get("groups", 1)
    rows = weight.array.reshape(groups, weight.shape[0] // groups, -1, weight.shape[-1])
    rows = np.abs(real_values(rows[:, :: -(-rows.shape[1] // _WEIGHT_ROWS)], weight.type))
    taps, norms = rows.shape[2], np.sqrt(np.square(rows).sum((2, 3)))[..., None] + 1e-30
    squares = np.square(rows.max(2) / norms, dtype=float)
    peaks = (squares * squares * squares).mean(1).ravel() ** (1 / _NORM)
    noise = (127 / (2 ** (scheme.weight_bits - 1) - 1)) ** 2 / 2  # error feedback halves it
    weights = np.sum(seen.gradient) * noise * taps / groups * seen.power / samples
    return _Term(variables, peaks, np.broadcast_to(weights, peaks.shape), -1)


def _minimize(terms: list[_Term], count: int) -> Array | None:
    """Moves each factor by the ratio of the derivatives that pull it up and down."""
    variables, peaks, weights = (np.concatenate([term[i] for term in terms]) for i in range(3))
    owner = np.repeat(np.arange(len(terms)), [len(term.peaks) for term in terms])
    signs = np.array([term.sign for term in terms])[owner]
    factors, totals = np.ones(count), []
    for _ in range(_ITERATIONS):
        scales = factors[variables] ** signs
        powers, noises = (peaks * scales) ** _NORM, weights / np.square(scales)
        sums, noise = np.bincount(owner, powers) + 1e-300, np.bincount(owner, noises)
        ranges = sums ** (2 / _NORM)
        totals.append(ranges @ noise)
        shrink, grow = powers * (ranges * noise / sums)[owner], noises * ranges[owner]
        up = np.bincount(variables, np.where(signs > 0, grow, shrink), count)
        down = np.bincount(variables, np.where(signs > 0, shrink, grow), count)
        inertia = 1e-9 * totals[0] / count + 1e-300
        factors *= ((up + inertia) / (down + inertia)) ** (1 / (_NORM + 2))
        factors = factors.clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)
        factors[FIXED] = 1
    return factors if totals[0] > _LEAST_GAIN * totals[-1] else None


def _snap_norm_scales(channels: Channels, factors: Array) -> None:
    """Nudges the factors so that a norm's scale is exact in 8 bits, as HTP stores it."""
    for op, variables in channels.sources.items():
        if op.kind in NORMS and variables.all():
            scale = real_array(op.inputs[1]) * factors[variables]
            step = float(covering(I8, scale.min(), scale.max()).scale)
            levels = np.abs(scale) / step
            is_free = levels > 1 / _LARGEST_FACTOR
            factors[variables[is_free]] *= np.maximum(np.rint(levels), 1)[is_free] / levels[is_free]
