"""The canonical form: no no-ops, constants folded, formulas normalized, composites recomposed."""

from fxdsl.lowering.recompose import RECOMPOSITIONS
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.simplify.cleanup import CLEANUP
from fxdsl.lowering.simplify.folding import FOLDING
from fxdsl.lowering.simplify.fusion import FUSION
from fxdsl.lowering.simplify.layout import SINKING
from fxdsl.lowering.simplify.noops import NOOPS
from fxdsl.lowering.simplify.views import RESHAPES, VIEWS

RECOMPOSE = RuleSet.of(
    "recompose",
    NOOPS,
    FOLDING,
    VIEWS,
    *RECOMPOSITIONS,
    doc="Finds norms, activations, linears and attention, clearing away what hides them.",
)
CANONICAL = RuleSet.of(
    "canonicalize",
    RECOMPOSE,
    FUSION,
    doc="Removes no-ops, folds constants, merges equal ops, recomposes and folds into layers.",
)
PARTS = (NOOPS, FOLDING, VIEWS, RESHAPES, CLEANUP, RECOMPOSE, *RECOMPOSITIONS, FUSION, SINKING)
"""The rule sets that also run alone, as passes."""
