"""The second half of a compile, which the search runs many times: from legal `nn` to a binary."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import function_named, verify
from fxdsl.driver.search.emulation import Emulation
from fxdsl.lowering.alternatives import apply_choices
from fxdsl.lowering.disabling import disabled_names, disabling
from fxdsl.lowering.passes import Pass, run_passes, walk
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices
from fxdsl.proof.calls import Results
from fxdsl.proof.inputs import Sample
from fxdsl.targets.base import Target


@dataclass(frozen=True)
class Backend:
    target: Target
    passes: Sequence[Pass]
    """Those of the pipeline that follow the choice of alternatives."""
    alternatives: RuleSet
    """Every rule that a choice may name: the user's, the target's and the repairs."""

    @property
    def name(self) -> str:
        return self.target.name

    def lower(self, module: ModuleOp, choices: Choices, in_place: bool = False) -> ModuleOp:
        """`module`, or by default a copy of it, in the target's dialect."""
        lowered = module if in_place else module.clone()
        choosing = partial(apply_choices, alternatives=self.alternatives, choices=choices)
        passes = _enabled(self.passes)
        run_passes(lowered, [Pass("apply-choices", choosing), *passes] if choices else passes)
        verify(lowered)
        return lowered

    def run(self, module: ModuleOp, choices: Choices, calls: Sequence[Sample]) -> list[Results]:
        """Compiles a module, and runs its first method on the vendor's tool."""
        lowered = self.lower(module, choices)
        emulation = Emulation(self.target.emit(lowered), module, lowered)
        return emulation.run(function_named(module).name, calls)

    def extensions(self) -> list[str]:
        """The names of the rules and passes here that are not fxdsl's own."""
        own = {step.name for step, _ in walk(self.target.lowering_passes())}
        rules = (*self.target.rules.rules, *self.alternatives.rules)
        names = [rule.name for rule in rules if not rule.is_built_in]
        return [*names, *(step.name for step, _ in walk(self.passes) if step.name not in own)]

    def without_each_extension(self) -> Iterator[tuple[str, AbstractContextManager[None]]]:
        return ((name, disabling([name])) for name in self.extensions())


def _enabled(passes: Sequence[Pass]) -> Sequence[Pass]:
    if not (names := disabled_names.get()):
        return passes
    kept = (step for step in passes if step.name not in names)
    return [step.with_steps(_enabled(step.steps)) if step.is_sequence else step for step in kept]
