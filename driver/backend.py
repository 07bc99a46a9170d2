"""The second half of a compile, which the search runs many times: from legal `nn` to a binary."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import verify
from fxdsl.lowering.alternatives import apply_choices
from fxdsl.lowering.passes import Pass, run_passes
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices
from fxdsl.targets.base import Target


@dataclass(frozen=True)
class Backend:
    target: Target
    passes: Sequence[Pass]
    """Those of the pipeline that follow the choice of alternatives."""
    alternatives: RuleSet
    """Every rule that a choice may name: the target's, the user's and the repairs."""

    def lower(self, module: ModuleOp, choices: Choices) -> ModuleOp:
        """A copy of `module` in the target's dialect."""
        lowered = module.clone()
        choosing = Pass("apply-choices", lambda m: apply_choices(m, self.alternatives, choices))
        run_passes(lowered, [choosing, *self.passes] if choices else self.passes)
        verify(lowered)
        return lowered
