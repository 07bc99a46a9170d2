"""Choosing a tensor's range by the error that rounding and saturation cause at the outputs."""

import numpy as np

from fxdsl.dialects.types import F32, U32, Array

BIN_SHIFT = 19
BINS = 1 << (32 - BIN_SHIFT)
"""A float32's bin is its sign, its exponent and four bits of mantissa: bins are 6% wide at most,
whatever the range turns out to be."""

_HALF = BINS // 2
_EDGES = np.nan_to_num((np.arange(_HALF, dtype=U32) << BIN_SHIFT).view(F32), posinf=3e38, nan=3e38)
_EDGES = _EDGES.astype(float)
_CENTRES = (_EDGES + np.append(_EDGES[1:], _EDGES[-1])) / 2
_CANDIDATES = 80
"""How many bin edges are tried at each end: down to 1/32 of the largest value."""
_GROWTH = np.linspace(1.05, 2, 20)
_LEVELS = 255


class Histogram:
    """A tensor's values, weighted by the squares of their gradients.

    For each end of the range, it keeps the output noise that saturating at each candidate causes.
    """

    def __init__(self, low: float, high: float) -> None:
        self.ends = max(high, 0.0), max(-low, 0.0)
        tops = [int(np.searchsorted(_EDGES, end)) for end in self.ends]
        self.bins = [np.arange(max(top - _CANDIDATES, 0), top) for top in tops]
        self.limits = [np.append(_EDGES[bins], end) for bins, end in zip(self.bins, self.ends)]
        self.saturation = [np.zeros(len(limits)) for limits in self.limits]
        self.weight = 0.0
        """The sum over the nonzero values. Zero is exact, and after a ReLU it is most of them."""
        self.count = 0

    def add(self, weights: Array, gradients: Array, count: int) -> None:
        """Takes in one sample: the sums of the weights and of the gradients in each bin."""
        self.count += count
        for side, start in enumerate((0, _HALF)):
            self.weight += float(weights[start + 1 : start + _HALF].sum())
            excess = self._excess(side)
            bins = start + self.bins[side]
            # Saturation errors have one sign, so they can add up as amplitudes, not only as powers.
            coherent = np.square(excess @ gradients[bins])
            self.saturation[side] += np.maximum(np.square(excess) @ weights[bins], coherent)

    def _excess(self, side: int) -> Array:
        centres = np.minimum(_CENTRES[self.bins[side]], self.ends[side])
        return np.maximum(centres - self.limits[side][:, None], 0)

    def best_range(self, may_clip: bool, may_grow: tuple[bool, bool]) -> tuple[float, float]:
        """The 8-bit range with the least noise at the outputs. `may_grow` is for low and high."""
        if not 0 < self.weight < np.inf:
            return -self.ends[1], self.ends[0]
        (highs, above), (lows, below) = (
            self._candidates(side, may_clip, may_grow[1 - side]) for side in (0, 1)
        )
        rounding = self.weight * np.square((highs + lows[:, None]) / _LEVELS) / 12
        noise = below[:, None] + above + rounding
        row, column = np.unravel_index(noise.argmin(), noise.shape)
        return -float(lows[row]), float(highs[column])

    def _candidates(self, side: int, may_clip: bool, may_grow: bool) -> tuple[Array, Array]:
        """The limits to try at one end, and the noise of saturating there."""
        end, share = self.ends[side], self.weight / self.count
        limits = self.limits[side][0 if may_clip else -1 :]
        # The extreme may come from a sample that is not in the histogram.
        noise = self.saturation[side][-len(limits) :] + share * np.square(end - limits)
        if not (may_grow and end):
            return limits, noise
        # As many values again would go past the extreme about once. For normal values, the excess
        # is exponential with this mean, so a range from few values needs room to spare.
        excess = end / (2 * np.log(self.count + 1))
        limits, noise = np.append(limits, end * _GROWTH), np.append(noise, 0 * _GROWTH)
        return limits, noise + 2 * share * excess**2 * np.exp(-np.maximum(limits - end, 0) / excess)
