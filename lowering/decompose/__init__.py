"""Decompositions: what an op becomes on a target that lacks it. Each is written once.

A rule cannot know why the target refused an op, so the mildest change comes first: another shape,
then a composite's parts, then a wider type, and only then other primitives. No rule leads back to
an op that an earlier step got rid of, so rewriting ends whatever the target refuses.
"""

from fxdsl.lowering.decompose.arithmetic import ARITHMETIC
from fxdsl.lowering.decompose.axes import AXES
from fxdsl.lowering.decompose.composites import COMPOSITES
from fxdsl.lowering.decompose.convolutions import CONVOLUTIONS
from fxdsl.lowering.decompose.empty import EMPTY
from fxdsl.lowering.decompose.indexing import INDEXING
from fxdsl.lowering.decompose.integers import INTEGER_BITS
from fxdsl.lowering.decompose.movement import MOVEMENT
from fxdsl.lowering.decompose.pools import POOLS
from fxdsl.lowering.decompose.ranks import RANKS
from fxdsl.lowering.decompose.reductions import REDUCTIONS
from fxdsl.lowering.decompose.sorting import SORTING
from fxdsl.lowering.decompose.widening import UNFUSING, WIDENING
from fxdsl.lowering.decompose.windows import WINDOWS
from fxdsl.lowering.rules import RuleSet

DECOMPOSITIONS = RuleSet.of(
    "decompose",
    *(EMPTY, RANKS, AXES, WINDOWS, CONVOLUTIONS, POOLS),
    *(COMPOSITES, WIDENING),
    *(MOVEMENT, INDEXING, REDUCTIONS, SORTING, ARITHMETIC, INTEGER_BITS),
    UNFUSING,
)
