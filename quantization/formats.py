"""The schemes that users choose from, and the integer formats that a target has for them."""

from dataclasses import dataclass
from typing import NamedTuple

from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.types import F32, I8, I16, DType, Quantization, finite_range

NARROW, WIDE = 8, 16
BLOCK_LEVELS = 16
"""A block's scale is its channel's step times an integer from 1 to this."""
TINY = 1e-30
"""A range below this counts as empty."""


class Scheme(NamedTuple):
    """How many bits activations and weights have."""

    activation_bits: int
    weight_bits: int


SCHEMES = {"int8": Scheme(NARROW, 8), "a16w8": Scheme(WIDE, 8), "a16w4": Scheme(WIDE, 4)}


def scheme_named(name: str) -> Scheme:
    if not isinstance(name, str) or name not in SCHEMES:
        raise unknown_name("quantization scheme", str(name), SCHEMES)
    return SCHEMES[name]


@dataclass(frozen=True)
class IntegerFormats:
    """What the quantizer must know of a target, beyond what its rules accept."""

    wide: DType = I16
    """The storage of 16-bit activations. Signed ones have no zero point, unsigned ones have."""
    has_float: bool = True
    """Whether an op that the target lacks in integers can run in float."""
    wide_sums: bool = False
    """Whether 16 bits cost so little in sums and norms that a residual stream always gets them."""
    block_size: int = 0
    """How many inputs share a scale in a 4-bit weight; 0 for a whole channel."""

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


def _single(scale: float) -> float:
    """Targets store scales in float32, so the IR holds the very same numbers."""
    return float(F32.type(scale))
