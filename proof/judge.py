"""The one judge of whether a result is right, on arrays alone.

One SQNR figure over a whole output hides too much, so the judge also looks at each slice along
each axis, and at each element.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from fxdsl.dialects.types import BF16, F16, F32, F64, FLOATS, Array, DType

MIN_SNR: dict[DType, float] = {F32: 60.0, F16: 30.0, BF16: 20.0}
MIN_QUANTIZED_SNR = 10.0
"""The SQNR in dB below which an output is wrong, by the narrowest arithmetic behind it."""

_MASK = 1e30
"""A number this large stands for infinity, and would drown out all the others."""
_LONG_ROW = 100
"""From this length on, a row with a large offset is taken for logits."""
_FEWEST = 4
"""Fewer elements than this say nothing about a slice's range or a row's offset."""
_SMALL_RANGE, _SMALL_SHARE, _GAP, _SMALL_SNR = 1 / 32, 1 / 16, 4, 20.0
"""Slices are a range of their own if they are this small, this many, and this far from the rest."""
_VISIBLE = 0.05
"""A slice matters if it reaches this share of the largest value, or of one."""
_DEAD_EXCESS, _STRAY_EXCESS, _ELEMENT_EXCESS = 10, 1_000, 10_000
"""How many times the noise power of the rest marks a constant slice, any slice, or one element."""


FlawKind = Literal["shape", "integers", "special", "small", "dead", "stray"]
_GRAVEST_FIRST = get_args(FlawKind)


def sqnr(signal: float, noise: float) -> float:
    """The ratio of two powers in dB."""
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if 0 < signal / noise < math.inf else -math.inf


def error_power(expected: Array, actual: Array, where: Any = ...) -> float:
    """The sum of squared errors where a number is expected; of integers, how many differ."""
    expected, actual = expected[where], actual[where]
    if expected.dtype not in FLOATS:
        return float(np.count_nonzero(expected != actual))
    with np.errstate(all="ignore"):
        expected = expected.astype(F64)
        errors = np.square(actual.astype(F64) - expected)
        return float(np.where(np.isnan(errors), np.inf, errors).sum(where=np.isfinite(expected)))


@dataclass(frozen=True)
class Flaw:
    """A part of an output that is wrong, whatever the whole's SQNR is."""

    kind: FlawKind
    text: str
    where: Any = ...
    """The index of that part."""
    shortfall: float = 1.0
    """By how many dB it misses its goal, or 1 where that has no measure."""


@dataclass(frozen=True)
class Figures:
    """How close one output is, over all calls."""

    name: str
    min_snr: float
    sqnr: float
    """In dB, without the credit for a large offset that a row's elements have in common."""
    raw_sqnr: float
    top1: float | None = None
    """The share of rows whose largest element is in the same place; of integers, that are equal."""
    flaw: Flaw | None = None

    @property
    def shortfall(self) -> float:
        missing = self.min_snr - self.sqnr
        return max(missing, self.flaw.shortfall) if self.flaw else missing

    @property
    def passes(self) -> bool:
        return self.shortfall <= 0

    def __str__(self) -> str:
        parts = [f"{self.sqnr:.1f} dB SQNR (needs {self.min_snr:g})"] * (self.sqnr < math.inf)
        if self.top1 is not None and (parts or self.top1 < 1):
            parts.append(f"{'top-1 ' * len(parts)}agreement {self.top1:.1%}")
        parts += [self.flaw.text] if self.flaw else []
        return f"{self.name}: {', '.join(parts) or 'exact'}"

    def summary(self) -> dict[str, Any]:
        """As plain data, in which an exact result has no SQNR."""
        figure = round(self.sqnr, 1) if math.isfinite(self.sqnr) else None
        return {"sqnr": figure, "top1": self.top1} | ({"flaw": self.flaw.text} if self.flaw else {})


@dataclass(frozen=True)
class Verdict:
    outputs: Sequence[Figures]

    @property
    def shortfall(self) -> float:
        return max((output.shortfall for output in self.outputs), default=-math.inf)

    @property
    def passes(self) -> bool:
        return self.shortfall <= 0

    @property
    def sqnr(self) -> float:
        """That of the worst output, in dB."""
        return min((output.sqnr for output in self.outputs), default=math.inf)

    @property
    def top1(self) -> float | None:
        return min((o.top1 for o in self.outputs if o.top1 is not None), default=None)

    def excusing(self, names: Collection[str]) -> "Verdict":
        """This verdict, given that only near ties differ in some integer outputs."""
        return Verdict([replace(f, flaw=None) if f.name in names else f for f in self.outputs])

    def __bool__(self) -> bool:
        return self.passes

    def __str__(self) -> str:
        return "\n".join(map(str, self.outputs))


def judge(
    calls: Iterable[tuple[Sequence[Array], Sequence[Array]]],
    min_snr: float,
    names: Sequence[str] = (),
) -> Verdict:
    """Judges the expected and actual outputs of each call. Memory does not grow with the calls."""
    tallies: list[Tally] = []
    for expected, actual in calls:
        tallies = tallies or [Tally() for _ in expected]
        for tally, want, got in zip(tallies, expected, actual, strict=True):
            tally.add(want, got)
    names = [*names, *(f"output {index}" for index in range(len(names), len(tallies)))]
    return Verdict([tally.figures(name, min_snr) for name, tally in zip(names, tallies)])


@dataclass
class _Slices:
    """Sums and extremes for each index along one axis."""

    axis: int
    signal: Any = 0.0
    noise: Any = 0.0
    peak: Any = 0.0
    lowest: Any = math.inf
    highest: Any = -math.inf
    count: int = 0

    def add(self, power: Array, errors: Array, actual: Array) -> None:
        others = tuple(axis for axis in range(power.ndim) if axis != self.axis)
        self.signal = self.signal + power.sum(others)
        self.noise = self.noise + errors.sum(others)
        self.peak = np.maximum(self.peak, np.sqrt(power.max(others)))
        self.lowest = np.minimum(self.lowest, actual.min(others))
        self.highest = np.maximum(self.highest, actual.max(others))
        self.count += power.size // power.shape[self.axis]

    def flaws(self, min_snr: float) -> Iterator[Flaw]:
        if self.count >= _FEWEST:
            yield from self._wrong_slices(min_snr)
            yield from self._small_slices(min(min_snr, _SMALL_SNR))

    def _wrong_slices(self, min_snr: float) -> Iterator[Flaw]:
        signal, noise = self.signal, self.noise
        rest = (noise.sum() - noise) / (len(noise) - 1)
        is_constant = (self.lowest == self.highest) & (2 * noise >= signal)
        is_dead = is_constant & (noise > _DEAD_EXCESS * rest) & self._is_visible
        is_stray = (noise > _STRAY_EXCESS * rest) & (noise > signal * 10 ** (-min_snr / 10))
        if (is_wrong := is_dead if is_dead.any() else is_stray & self._is_heard).any():
            index = int(np.argmax(noise * is_wrong))
            kind, what = ("dead", "is dead") if is_dead.any() else ("stray", "is wrong")
            text = f"{self._name([index])} {what} ({sqnr(signal[index], noise[index]):.1f} dB)"
            yield Flaw(kind, text, self._at([index]))

    def _small_slices(self, min_snr: float) -> Iterator[Flaw]:
        """Such as scores beside pixel coordinates, which must be right at their own scale."""
        limit = _SMALL_RANGE * math.sqrt(self.signal.max() / self.count)
        is_small = (self.peak > 0) & (self.peak < limit)
        if is_small.mean() < _SMALL_SHARE or not (is_small & self._is_visible).any():
            return
        if self.peak[self.peak >= limit].min() > _GAP * self.peak[is_small].max():
            figure = sqnr(self.signal[is_small].sum(), self.noise[is_small].sum())
            if figure < min_snr:
                indices = np.flatnonzero(is_small).tolist()
                text = f"the small values in {self._name(indices)} are lost ({figure:.1f} dB)"
                yield Flaw("small", text, self._at(indices), min(min_snr - figure, min_snr))

    @property
    def _is_visible(self) -> Array:
        """Not like the probability of an absent class, which may well round to zero."""
        return self.peak >= _VISIBLE * min(self.peak.max(), 1)

    @property
    def _is_heard(self) -> Array:
        """Whether the error itself is visible."""
        return self.noise >= self.count * (_VISIBLE**2 * min(self.peak.max(), 1)) ** 2

    def _at(self, indices: list[int]) -> Any:
        return (*[slice(None)] * self.axis, indices)

    def _name(self, indices: list[int]) -> str:
        more = f" and {len(indices) - 1} more" * (len(indices) > 1)
        return f"slice {indices[0]}{more} of axis {self.axis}"


@dataclass
class Tally:
    """What the judge keeps of one output from call to call."""

    signal: float = 0.0
    raw_signal: float = 0.0
    noise: float = 0.0
    raw_noise: float = 0.0
    rows: int = 0
    agreeing: int = 0
    flaw: Flaw | None = None
    slices: list[_Slices] = field(default_factory=list)

    def add(self, expected: Array, actual: Array) -> None:
        if expected.shape != actual.shape:
            self._note(Flaw("shape", f"its shape is {[*actual.shape]}, not {[*expected.shape]}"))
        elif expected.size and expected.dtype in FLOATS:
            self._add_floats(*self._finite(expected.astype(F64), actual.astype(F64)))
        elif expected.size:
            self._add_integers(expected, actual)

    def figures(self, name: str, min_snr: float) -> Figures:
        flaws = [flaw for slices in self.slices if self.noise for flaw in slices.flaws(min_snr)]
        flaws += [self.flaw] if self.flaw else []
        flaw = min(flaws, key=lambda flaw: _GRAVEST_FIRST.index(flaw.kind), default=None)
        top1 = self.agreeing / self.rows if self.rows else None
        figures = sqnr(self.signal, self.noise), sqnr(self.raw_signal, self.raw_noise)
        return Figures(name, min_snr, *figures, top1, flaw)

    def _note(self, flaw: Flaw) -> None:
        self.flaw = self.flaw or flaw

    def _add_integers(self, expected: Array, actual: Array) -> None:
        differing = int(np.count_nonzero(expected != actual))
        self.rows += expected.size
        self.agreeing += expected.size - differing
        if differing:
            self._note(Flaw("integers", f"{differing} of {expected.size} elements differ"))

    def _finite(self, expected: Array, actual: Array) -> tuple[Array, Array]:
        """Both with zeros in place of NaNs, infinities and masks, which must agree."""
        special = ~((np.abs(expected) < _MASK) & (np.abs(actual) < _MASK))
        if not special.any():
            return expected, actual
        wrong = special & ~np.isclose(actual, expected, rtol=0.01, equal_nan=True)
        if wrong.any():
            self._note(Flaw("special", _worst(expected, actual, wrong, wrong), wrong))
        return np.where(special, 0, expected), np.where(special, 0, actual)

    def _add_floats(self, expected: Array, actual: Array) -> None:
        power, errors = np.square(expected), np.square(actual - expected)
        noise, raw_signal = float(errors.sum()), float(power.sum())
        self.noise += max(noise - _offset_noise(expected, actual), 0.0)
        self.raw_signal, self.raw_noise = self.raw_signal + raw_signal, self.raw_noise + noise
        self.signal += _without_offset(expected) or raw_signal
        if expected.ndim and expected.shape[-1] > 1:
            self.rows += expected.size // expected.shape[-1]
            self.agreeing += int(np.count_nonzero(expected.argmax(-1) == actual.argmax(-1)))
        axes = (axis for axis, size in enumerate(expected.shape) if size > 1)
        self.slices = self.slices or [_Slices(axis) for axis in axes]
        for slices in self.slices:
            slices.add(power, errors, actual)
        # An element is wrong if it is off by a quarter of its own and the typical magnitude.
        wrong = 16 * errors > power + raw_signal / power.size
        if wrong.any() and not wrong.all():
            wrong &= errors > _ELEMENT_EXCESS * errors[~wrong].mean()
            if wrong.any():
                self._note(Flaw("stray", _worst(expected, actual, wrong, errors * wrong), wrong))


def _without_offset(expected: Array) -> float:
    """The power of the rows if each one's mean counts for at most one, or 0 if none varies."""
    rows = expected if expected.shape[-1:] >= (_FEWEST,) else expected.reshape(1, -1)
    if rows.shape[-1] < _FEWEST or (rows == rows[..., :1]).all():
        return 0.0
    mean = rows.mean(-1, keepdims=True)
    return float(np.square(rows - mean).sum() + np.minimum(mean * mean, 1).sum() * rows.shape[-1])


def _offset_noise(expected: Array, actual: Array) -> float:
    """The noise that does not count: an error in a long row's large offset is relative to it.

    The signal gets no credit for the offset of a row of logits, which changes no class either.
    """
    if expected.shape[-1:] < (_LONG_ROW,):
        return 0.0
    mean, shift = expected.mean(-1), (actual - expected).mean(-1)
    return float((shift**2 * (1 - 1 / np.maximum(mean**2, 1))).sum() * expected.shape[-1])


def _worst(expected: Array, actual: Array, wrong: Array, weights: Array) -> str:
    index = tuple(map(int, np.unravel_index(np.argmax(weights), expected.shape)))
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements are wrong"
    return f"{count} ({expected[index]:.6g} became {actual[index]:.6g} at {[*index]})"
