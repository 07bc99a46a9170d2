"""Qualcomm's SoCs, and what the HTP of each can compute.

Model numbers, architectures and VTCM sizes follow ExecuTorch's
`backends/qualcomm/serialization/qc_schema.py`. The rest is what HTP's validator accepts.
"""

from typing import NamedTuple

from fxdsl.dialects.types import U16
from fxdsl.quantization.formats import IntegerFormats


class Soc(NamedTuple):
    model: int
    architecture: int
    """The Hexagon version, such as 75 for V75."""
    vtcm_megabytes: int
    has_float16: bool = True
    lacks_float_ops: bool = False
    """HTP's validator takes floats, but its compiler then fails on some, such as Log and Select."""

    @property
    def keeps_to_integers(self) -> bool:
        """Whether a quantized model should not fall back on floats."""
        return self.lacks_float_ops or not self.has_float16

    @property
    def has_16_bit_factors(self) -> bool:
        """Whether both factors of a MatMul, or a LayerNorm's input and gamma, can have 16 bits.

        See `validate_16a16w_support` in ExecuTorch's `quantizer/annotators/htp_rules.py`.
        """
        return self.architecture >= 73

    @property
    def has_block_scales(self) -> bool:
        """Whether 4-bit weights can have a scale per block. See `validate_lpbq_support` there."""
        return self.architecture >= 69

    @property
    def integers(self) -> IntegerFormats:
        block_size = 32 if self.has_block_scales else 0
        return IntegerFormats(wide=U16, has_float=not self.keeps_to_integers, block_size=block_size)


SOCS = {
    "SM8350": Soc(30, 68, 4, lacks_float_ops=True),
    "SM8450": Soc(36, 69, 8),
    "SM8475": Soc(42, 69, 8),
    "SM8550": Soc(43, 73, 8),
    "SM8650": Soc(57, 75, 8),
    "SM8750": Soc(69, 79, 8),
    "SM8845": Soc(97, 81, 8),
    "SM8850": Soc(87, 81, 8),
    "SA8255": Soc(52, 73, 8),
    "SA8295": Soc(39, 68, 8),
    "SA8797": Soc(72, 81, 16),
    "SAR2230P": Soc(95, 81, 4, has_float16=False),
    "SSG2115P": Soc(46, 73, 2, has_float16=False),
    "SSG2125P": Soc(58, 73, 2, has_float16=False),
    "SW6100": Soc(96, 81, 4, has_float16=False),
    "SXR1230P": Soc(45, 73, 2, has_float16=False),
    "SXR2230P": Soc(53, 69, 8),
    "SXR2330P": Soc(75, 79, 8),
    "QCM6490": Soc(93, 68, 2, has_float16=False),
    "QCS9100": Soc(77, 73, 8),
}
DEFAULT_SOC = "SM8650"
