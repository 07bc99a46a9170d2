"""HTP computes every float in float16. This package keeps a model's values within that."""

from fxdsl.targets.qnn.float16.bfloat16 import widen_bfloat16
from fxdsl.targets.qnn.float16.constants import (
    ends_in,
    float16_bound,
    is_huge,
    largest,
    require_float16_constants,
    saturated,
)
from fxdsl.targets.qnn.float16.format import FIRST_WHOLE, LARGEST
from fxdsl.targets.qnn.float16.rules import FLOAT16

__all__ = [
    "FIRST_WHOLE",
    "FLOAT16",
    "LARGEST",
    "ends_in",
    "float16_bound",
    "is_huge",
    "largest",
    "require_float16_constants",
    "saturated",
    "widen_bfloat16",
]
