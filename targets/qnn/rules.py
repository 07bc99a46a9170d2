"""All the rules that lower `nn` to `qnn`, put together for one SoC."""

from functools import cache
from typing import NamedTuple

from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.qnn.conversions import CONVERSIONS
from fxdsl.targets.qnn.elementwise import ELEMENTWISE
from fxdsl.targets.qnn.encodings import ENCODINGS
from fxdsl.targets.qnn.errata import catalog
from fxdsl.targets.qnn.float16 import FLOAT16
from fxdsl.targets.qnn.layers import LAYERS, stay_on_rows
from fxdsl.targets.qnn.movement import MOVEMENT
from fxdsl.targets.qnn.repairs import REPAIRS
from fxdsl.targets.qnn.soc_limits import INTEGERS_ONLY, NARROW_FACTORS
from fxdsl.targets.qnn.socs import Soc
from fxdsl.targets.qnn.sorting import SORTING
from fxdsl.targets.qnn.windows import WINDOWS

NAME = "lower-to-qnn"
_IN_FLOAT = {"log-in-float", "round-before-quantize"}
"""Workarounds in float16 for slight faults. Without float16, the proof judges the fault."""


class QnnRules(NamedTuple):
    legal: RuleSet
    """`Target.rules`: an op that these all refuse is decomposed."""
    preparations: RuleSet
    """They run to a fixpoint first, and fit constants and encodings to HTP."""
    lowering: RuleSet
    """Everything that `lower-to-qnn` applies."""
    repairs: RuleSet
    """`Target.repairs()`."""


@cache
def rules_for(soc: Soc) -> QnnRules:
    errata = catalog.ALL
    plain = RuleSet.of(NAME, ELEMENTWISE, CONVERSIONS, LAYERS, WINDOWS, MOVEMENT, SORTING)
    own = [NARROW_FACTORS] * (not soc.has_16_bit_factors) + [INTEGERS_ONLY] * soc.keeps_to_integers
    first, rewrites = (
        [rule for rule in rules.rules if not (soc.keeps_to_integers and rule.name in _IN_FLOAT)]
        for rules in (errata.preparations, errata.rewrites)
    )
    legal = RuleSet.of(NAME, *rewrites, errata.guard(plain))
    preparations = RuleSet.of("prepare-for-qnn", FLOAT16, *own, *first, ENCODINGS)
    lowering = RuleSet.of(NAME, preparations, stay_on_rows, legal)
    return QnnRules(legal, preparations, lowering, REPAIRS)
