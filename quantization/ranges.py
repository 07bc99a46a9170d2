"""Choosing a range from a histogram."""

from typing import NamedTuple, Protocol

import numpy as np

from fxdsl.dialects.types import Array

_STEPS = 255
_LEAST_SIGNAL_TO_NOISE = 100  # 20 dB
_CANDIDATES = np.linspace(1, 0.1, 46)
"""The shares of the observed range that are tried at each end."""


class Histogram(NamedTuple):
    """Counts of values, in equal bins from `low` to `high`."""

    low: float
    high: float
    counts: Array

    @property
    def centres(self) -> Array:
        size = len(self.counts)
        return self.low + (np.arange(size) + 0.5) * ((self.high - self.low) / size)


class RangeObserver(Protocol):
    """Collects the distribution of the finite float32 values that it is shown."""

    def observe(self, array: Array) -> None: ...

    def histogram(self) -> Histogram: ...


def best_range(histogram: Histogram) -> tuple[float, float]:
    """The 8-bit range with the least squared error of rounding and saturating."""
    low, high = min(histogram.low, 0.0), max(histogram.high, 0.0)
    filled = histogram.counts > 0
    centres, counts = histogram.centres[filled], histogram.counts[filled].astype(float)
    lows, highs = low * _CANDIDATES, high * _CANDIDATES
    below = np.square(np.maximum(lows[:, None] - centres, 0)) @ counts
    above = np.square(np.maximum(centres - highs[:, None], 0)) @ counts
    # Zero is exact, and after a ReLU it is most of the tensor.
    rounded = counts[np.abs(centres) > (high - low) / len(histogram.counts)].sum()
    rounding = rounded * np.square((highs - lows[:, None]) / _STEPS) / 12
    errors = below[:, None] + above + rounding
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[row]), float(highs[column])


def has_outliers(histogram: Histogram) -> bool:
    """Whether, in 8 bits, the largest hundredth of the values would drown the others."""
    order = np.argsort(np.abs(histogram.centres))
    centres, counts = histogram.centres[order], histogram.counts[order].astype(float)
    typical = np.cumsum(counts) - counts < 0.99 * counts.sum()
    signal = np.average(np.square(centres[typical]), weights=counts[typical])
    low, high = best_range(histogram)
    return bool(signal < _LEAST_SIGNAL_TO_NOISE * ((high - low) / _STEPS) ** 2 / 12)


def with_headroom(histogram: Histogram) -> tuple[float, float]:
    """A 16-bit range. It leaves room for inputs that go further, if there is a bit to spare."""
    factor = 1.125 if has_outliers(histogram) else 2
    return histogram.low * factor, histogram.high * factor
