"""How close to the original a binary must be."""

from dataclasses import dataclass
from typing import Self

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import all_ops
from fxdsl.dialects.types import F16, F32, DType
from fxdsl.proof.judge import MIN_QUANTIZED_SNR, MIN_SNR, Figures, Flaw

_TRUSTED_MARGIN = 12.0
_ROUNDING_SLACK, _OFFSET_SLACK, _SMALL_SLACK = 5.0, 15.0, 6.0


@dataclass(frozen=True)
class Standard:
    precision: DType
    """The widest float of the target."""
    is_quantized: bool
    min_snr: float
    is_strict: bool = False
    """Whether the user set `min_snr`, so that it holds whatever the cause of an error."""
    is_calibrated: bool = False
    """Whether the quantizer has shown, over many samples, that the IR meets its goal."""

    @classmethod
    def of(cls, module: ModuleOp, precision: DType, min_snr: float | None = None) -> Self:
        """By default, the standard of the narrowest arithmetic in `module`."""
        ops = list(all_ops(module))
        is_quantized = any(v.quant and not v.constant for op in ops for v in op.outputs)
        if min_snr is not None:
            return cls(precision, is_quantized, min_snr, is_strict=True)
        dtypes = {F32, precision, *(value.dtype for op in ops for value in op.outputs)}
        floor = min(snr for dtype, snr in MIN_SNR.items() if dtype in dtypes)
        return cls(precision, is_quantized, MIN_QUANTIZED_SNR if is_quantized else floor)

    def trusted_snr(self, is_deep: bool = False) -> float:
        """From here on, a result needs no explanation. Below it, the vendor is under suspicion.

        In a deep model the vendor's approximations add up, so less is expected of it.
        """
        if self.is_quantized:
            return max(self.min_snr, MIN_SNR[F16] + _TRUSTED_MARGIN * (not is_deep))
        return self.min_snr + _TRUSTED_MARGIN * (not is_deep and not self.is_strict)

    def tolerates(self, figures: Figures) -> bool:
        """Whether an output is good enough, given that rounding alone has made its error.

        No format resolves a small variation around a large offset well, so there it is lenient.
        """
        if not self.tolerates_flaw(figures.flaw):
            return False
        if self.is_strict or self.is_quantized:
            return figures.sqnr >= self.min_snr
        return min(figures.raw_sqnr + _ROUNDING_SLACK, figures.sqnr + _OFFSET_SLACK) >= self.min_snr

    def tolerates_flaw(self, flaw: Flaw | None) -> bool:
        """Quantization clips a few outliers, and may leave a small range a little short."""
        if flaw is None:
            return True
        is_slight = flaw.kind == "stray" or (flaw.kind == "small" and flaw.shortfall < _SMALL_SLACK)
        return self.is_quantized and is_slight
