"""The pipeline as the user has it: passes by name, with their own put in and others left out."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.function import verify
from fxdsl.driver.catalog import all_passes, find_pass, not_among
from fxdsl.driver.passes import CANONICALIZE, Stages, default_stages
from fxdsl.driver.registry import EXAMPLE_TARGETS, find_target
from fxdsl.lowering.disabling import SWITCHES, disabled_names
from fxdsl.lowering.observers import active_observers
from fxdsl.lowering.passes import Pass, parse_pipeline, run_passes, walk
from fxdsl.lowering.user_passes import PassLike, Rules, as_pass, with_rules
from fxdsl.proof.inputs import Samples
from fxdsl.targets.base import Target

Pipeline = str | PassLike | Iterable[str | PassLike]


def resolve(pipeline: Pipeline | None) -> list[Pass]:
    if isinstance(pipeline, str) or not isinstance(pipeline, Iterable):
        pipeline = [] if pipeline is None else [pipeline]
    return [
        step
        for item in pipeline
        for step in (parse_pipeline(item, find_pass) if isinstance(item, str) else [as_pass(item)])
    ]


def run_pipeline(module: ModuleOp, pipeline: Pipeline) -> None:
    """Runs passes on `module` in place: `"canonicalize,cse"`, or a list of passes and rules."""
    [passes] = Customization().apply(resolve(pipeline))
    run_passes(module, passes)
    verify(module)


@dataclass(frozen=True)
class Customization:
    """What the user adds to a pipeline. Applying it also leaves out the disabled passes."""

    rules: Sequence[Rules] = ()
    """They join `canonicalize`."""
    passes: Pipeline = ()
    """They follow a compile's `canonicalize`."""
    before: Mapping[str, Pipeline] = field(default_factory=dict)
    """By the name of a pass, which stands for each of its runs; `NAME#2` is the second."""
    after: Mapping[str, Pipeline] = field(default_factory=dict)

    def apply(self, *stages: Sequence[Pass], target: Target | None = None) -> list[list[Pass]]:
        """The stages of one pipeline, as the user wants them."""
        whole = [step for stage in stages for step in stage]
        self._check_places(whole)
        _check_disabled({step.name for step, _ in walk(whole)}, target)
        runs = Counter[str]()
        edited = [list(self._edited(stage, runs)) for stage in stages]
        for observer in active_observers.get():
            observer.planned([step for stage in edited for step in stage])
        return edited

    def _edited(self, passes: Sequence[Pass], runs: Counter[str]) -> Iterator[Pass]:
        for step in passes:
            runs[step.name] += 1
            places = step.name, f"{step.name}#{runs[step.name]}"
            if step.is_sequence:
                step = step.with_steps(list(self._edited(step.steps, runs)))
            elif step.name == CANONICALIZE.name and step.rules and self.rules:
                step = with_rules(step, self.rules)
            before, after = (
                [added for place in places for added in resolve(side.get(place))]
                for side in (self.before, self.after)
            )
            yield from (s for s in (*before, step, *after) if s.name not in disabled_names.get())

    def _check_places(self, passes: Sequence[Pass]) -> None:
        runs = Counter(step.name for step, _ in walk(passes))
        for side, added in (("before", self.before), ("after", self.after)):
            if not isinstance(added, Mapping):
                raise CompileError(f"{side} must be a dict, such as {{'decompose': [my_rule]}}")
            for place in added:
                name, mark, number = str(place).partition("#")
                if name not in runs:
                    hint = unknown_name("pass", name, runs).message.partition("; ")[2]
                    message = f"cannot add passes {side} '{name}', which is not in this pipeline"
                    raise CompileError(f"{message}; {hint}")
                if mark and number not in map(str, range(1, runs[name] + 1)):
                    raise CompileError(f"there is no '{place}': {name} runs {runs[name]} time(s)")


def _check_disabled(passes: Collection[str], target: Target | None) -> None:
    unknown = disabled_names.get().difference(SWITCHES, passes)
    if unknown := unknown.difference(target.workarounds() if target else ()):
        known = {*all_passes(), *passes}  # this imports every target, with its rules
        known.update(*(find_target(name).workarounds() for name in EXAMPLE_TARGETS), SWITCHES)
        for name in sorted(unknown - known):
            listing = "--statistics lists the rules that fire, and --print-pipeline the passes"
            raise not_among("rule, pass or workaround to disable", name, known, listing)


def stages_for(
    target: Target,
    quantization: Sequence[Pass] = (),
    custom: Customization | None = None,
    samples: Samples | None = None,
) -> Stages:
    custom = custom or Customization()
    stages = default_stages(target, quantization, samples, resolve(custom.passes))
    return Stages(*custom.apply(*stages, target=target))


def passes_for(
    target: Target, quantization: Sequence[Pass] = (), custom: Customization | None = None
) -> list[Pass]:
    """A compile's whole pipeline, with no alternatives chosen."""
    return [step for stage in stages_for(target, quantization, custom) for step in stage]
