"""All rules from `nn` to `tosa`."""

from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.tosa.casts import CASTS, FLOAT_CONVERSIONS
from fxdsl.targets.tosa.control import CONTROL
from fxdsl.targets.tosa.elementwise import ELEMENTWISE
from fxdsl.targets.tosa.integer.rules import INTEGER
from fxdsl.targets.tosa.movement import MOVEMENT
from fxdsl.targets.tosa.windows import WINDOWS

RULES = RuleSet.of(
    "lower-to-tosa", INTEGER, ELEMENTWISE, WINDOWS, MOVEMENT, CASTS, FLOAT_CONVERSIONS, CONTROL
)
