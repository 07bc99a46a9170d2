"""The rules that are safe at every stage: they only ever make the graph smaller."""

from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.simplify.folding import FOLDING
from fxdsl.lowering.simplify.noops import NOOPS
from fxdsl.lowering.simplify.views import RESHAPES, VIEWS

CLEANUP = RuleSet.of(
    "cleanup",
    NOOPS,
    FOLDING,
    VIEWS,
    RESHAPES,
    doc="Removes no-ops, folds constants and merges views.",
)
