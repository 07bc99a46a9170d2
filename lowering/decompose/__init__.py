"""Decompositions: what an op becomes on a target that lacks it. Each is written once."""

from fxdsl.lowering.decompose.composites import COMPOSITES
from fxdsl.lowering.rules import RuleSet

DECOMPOSITIONS = RuleSet.of("decompose", COMPOSITES)
