"""Forms that HTP runs faster: rules that always pay, and alternatives that its estimate picks."""

from xdsl.dialects.builtin import ModuleOp

from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.qnn.estimates import is_modelled
from fxdsl.targets.qnn.socs import Soc

ALTERNATIVES = RuleSet("htp-alternatives")
BEFORE_QUANTIZATION: list[Pass] = []
BEFORE_LOWERING: list[Pass] = []


def tunes_by_default(module: ModuleOp, soc: Soc) -> bool:
    return is_modelled(soc)
