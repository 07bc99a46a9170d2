"""The canonical form: no no-ops, constants folded, one spelling, composites recomposed."""

from fxdsl.lowering.cleanup import CLEANUP
from fxdsl.lowering.folding import FOLDING
from fxdsl.lowering.fusion import FUSION
from fxdsl.lowering.layout import SINKING
from fxdsl.lowering.noops import NOOPS
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.views import VIEWS

CANONICAL = RuleSet.of(
    "canonicalize",
    CLEANUP,
    FUSION,
    doc="Removes no-ops, folds constants, merges equal ops and recomposes.",
)
PARTS = (NOOPS, FOLDING, VIEWS, CLEANUP, FUSION, SINKING)
