"""The schemes that users choose from, and the integer formats that a target has for them."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.types import F32, I8, I16, DType, Quantization, finite_range

NARROW, WIDE = 8, 16
BLOCK_LEVELS = 16
"""A block's scale is its channel's scale times an integer from 1 to this."""
TINY = 1e-30
"""A range below this counts as empty."""


class Scheme(NamedTuple):
    """How many bits activations and weights have."""

    activation_bits: int
    weight_bits: int


SCHEMES = {"int8": Scheme(NARROW, 8), "a16w8": Scheme(WIDE, 8), "a16w4": Scheme(WIDE, 4)}
DEFAULT_GOALS = {"int8": 19.0, "a16w8": 22.0, "a16w4": 22.0}
"""The SQNR in dB at which the pretrained models of docs/accuracy.md keep their tasks."""


def scheme_named(name: str) -> Scheme:
    if not isinstance(name, str) or name not in SCHEMES:
        raise unknown_name("quantization scheme", str(name), SCHEMES)
    return SCHEMES[name]


class Costs(NamedTuple):
    """What work on 8 bits costs, in multiply-accumulates of a large convolution."""

    depthwise_mac: float = 12
    element: float = 48
    """One element that an op reads or writes."""
    conversion: float = 96
    """One element that goes from one width to the other."""
    weight_byte: float = 32
    wide_factor: float = 2
    """How many times as much each costs on 16 bits."""


@dataclass(frozen=True)
class IntegerFormats:
    """What the quantizer must know of a target, beyond what its rules accept."""

    wide: DType = I16
    """The storage of 16-bit activations. Signed ones have no zero point, unsigned ones have."""
    has_float: bool = True
    """Whether an op that the target lacks in integers can run in float."""
    mixes_widths: bool = False
    """Whether an op's tensors may differ in width. Otherwise it runs at the widest that it has."""
    has_tables: bool = False
    """Whether a chain of elementwise ops on one tensor becomes one lookup table."""
    has_wide_lookups: bool = True
    """Whether it has functions with a jump or a pole, such as floor and log, on 16 bits."""
    compresses_weights: bool = False
    """Whether an int8 weight that uses fewer levels is fetched faster."""
    block_size: int = 0
    """How many inputs share a scale in a 4-bit weight; 0 for a whole channel."""
    costs: Costs = field(default_factory=Costs)
    """Guides the search for the cheapest tensors to widen."""

    def storage(self, bits: int) -> DType:
        return I8 if bits == NARROW else self.wide


def covering(storage: DType, low: float, high: float, symmetric: bool = False) -> Quantization:
    """The finest per-tensor quantization that holds `low`, `high` and an exact zero."""
    lowest, highest = finite_range(storage)
    low, high = min(low, 0.0), max(high, 0.0)
    if high - low < TINY:
        low, high = -1.0, 1.0
    if symmetric or storage == I16:
        middle = (lowest + highest + 1) // 2
        return Quantization.of(storage, _single(max(-low, high) / (highest - middle)), middle)
    scale = _single((high - low) / (highest - lowest))
    return Quantization.of(storage, scale, lowest + round(-low / scale))


def dyadic(storage: DType, low: float, high: float) -> Quantization:
    """As `covering`, with a scale that is a power of two, so that whole numbers stay exact."""
    finest = covering(storage, low, high)
    scale = 2.0 ** math.ceil(math.log2(finest.scale) - 1e-6)
    return Quantization.of(storage, scale, finest.zero_point)


def _single(scale: float) -> float:
    """Targets store scales in float32, so the IR holds the very same numbers."""
    return float(F32.type(scale))
