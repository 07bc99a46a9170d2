"""Forms that HTP runs faster: rules that always pay, and alternatives that its estimate picks."""

from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet

ALTERNATIVES = RuleSet("htp-alternatives")
BEFORE_QUANTIZATION: list[Pass] = []
BEFORE_LOWERING: list[Pass] = []
