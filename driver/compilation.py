"""The course of one compile: legalize, tune, lower, prove."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.collector import paused_garbage_collection
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.evaluation import stored_values
from fxdsl.dialects.function import methods
from fxdsl.dialects.types import F32
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.execution import run_module
from fxdsl.driver.pipeline import Customization, passes_for, stages_for
from fxdsl.driver.request import Source
from fxdsl.driver.search.backend import Backend
from fxdsl.driver.search.choices import alternatives_of
from fxdsl.driver.search.original import Original
from fxdsl.driver.search.proving import Build, Prover
from fxdsl.driver.search.tuning import Tuned, tune_lowering
from fxdsl.lowering.disabling import disabling
from fxdsl.lowering.extraction import is_interpretable
from fxdsl.lowering.observers import active_observers, observing
from fxdsl.lowering.passes import Pass, run_passes
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices
from fxdsl.proof.errors import Imprecise
from fxdsl.proof.inputs import Samples
from fxdsl.proof.integer_ranges import check_integer_ranges, unbounded_values
from fxdsl.proof.standards import Standard
from fxdsl.proof.verifier import NumericMismatch, NumericVerifier
from fxdsl.quantization.calibration import Quantizer
from fxdsl.targets.base import Target

_SAMPLE_SLACK, _STRICT_SAMPLE_SLACK = 6.0, 3.0
"""By how many dB one sample may miss a goal that the quantizer met over many."""


@dataclass
class Compilation:
    """Its fields are the arguments of `fxdsl.compile`, checked."""

    source: Source
    target: Target
    _: KW_ONLY
    custom: Customization = field(default_factory=Customization)
    disable: Collection[str] = ()
    alternatives: RuleSet = field(default_factory=lambda: RuleSet("alternatives"))
    scheme: str | None = None
    calibration: Samples = field(default_factory=dict)
    precision: Mapping[str, str] = field(default_factory=dict)
    min_snr: float | None = None
    metric: Callable[..., float] | None = None
    check: bool | Literal["always"] = True
    samples: Samples = field(default_factory=dict)
    choices: Mapping[str, Choices] = field(default_factory=dict)

    def run(self) -> Artifact:
        with paused_garbage_collection(), disabling(self.disable):
            if self.check:
                self._check_integers()
            try:
                return self._attempt(margin=0)
            except Imprecise as error:
                if self.scheme is None or "precision" in self.choices:
                    raise
                shortfall = min(error.shortfall, _SAMPLE_SLACK)
            # The vendor's integer ops round more often than the IR's, so the quantizer aims higher.
            return self._attempt(margin=shortfall + _STRICT_SAMPLE_SLACK)

    @cached_property
    def originals(self) -> dict[str, Original]:
        """For each method. IR in a target's dialect has none."""
        source = self.source
        return {
            name: Original(
                source.module,
                name,
                source.programs.get(name),
                source.examples.get(name),
                self.calibration.get(name, ()),
                self.samples.get(name, ()),
            )
            for name in (source.conventions if is_interpretable(source.module) else ())
        }

    def _attempt(self, margin: float) -> Artifact:
        quantizer, module = self._quantizer(margin), self.source.module
        if not (self._why_not_run and self.source.programs):  # the proof or the caller needs it
            module = module.clone()
        quantization = quantizer.passes() if quantizer else ()
        stages = stages_for(self.target, quantization, self.custom, self._typical_samples())
        run_passes(module, stages.legalization)
        backend = Backend(
            self.target, stages.lowering, alternatives_of(self.target) + self.alternatives
        )
        tuned = Tuned(dict(self.choices.get("lowering", {})))
        if "lowering" not in self.choices:
            tuned = tune_lowering(module, backend, self.alternatives)
        build = self._build(module, backend, self._standard(module, quantizer), tuned)
        artifact = Artifact(self.target, build.lowered, build.binary, self.source.conventions)
        artifact.choices = {"lowering": build.choices}
        artifact.examples = {name: [arrays] for name, arrays in self.source.examples.items()}
        artifact.proven_calls = self._proven_calls(build)
        if quantizer:
            artifact.choices["precision"] = quantizer.choices or {}
            artifact.details["quantization"] = quantizer.report
        artifact.details |= {"tuning": tuned.report} if tuned.report else {}
        artifact.details["proof"] = build.proof
        for observer in active_observers.get():
            observer.measured(artifact.report())
        return artifact

    def _quantizer(self, margin: float) -> Quantizer | None:
        if self.scheme is None:
            return None
        examples = {name: [arrays] for name, arrays in self.source.examples.items()}
        goal = self.min_snr, self.metric, self.choices.get("precision")
        quantizer = Quantizer(
            self.scheme, self.calibration, self.target, self.precision, examples, *goal
        )
        return replace(quantizer, margin=margin)

    def _typical_samples(self) -> Samples:
        """What the target fits its number ranges to. The first sample is the one that must work."""
        if self.check and not self.target.is_exact_in_float:
            trials = ((name, original.trial[0]) for name, original in self.originals.items())
            return {name: [call.inputs for call in calls] for name, calls in trials if calls}
        examples = {name: [arrays] for name, arrays in self.source.examples.items()}
        return {name: data[:1] for name, data in {**examples, **self.calibration}.items()}

    def _standard(self, module: ModuleOp, quantizer: Quantizer | None) -> Standard:
        standard = Standard.of(module, self.target.precision, self.min_snr)
        if quantizer is None:
            return standard
        standard = replace(standard, is_calibrated=True)
        if not math.isfinite(goal := quantizer.goal):
            return standard
        slack = _SAMPLE_SLACK if self.min_snr is None else _STRICT_SAMPLE_SLACK
        return replace(standard, min_snr=goal - slack, is_quantized=True)

    def _build(self, module: ModuleOp, backend: Backend, standard: Standard, tuned: Tuned) -> Build:
        if self.check and self._is_extended and not self.originals:
            self._verify_lowered()
        if self._why_not_run:
            lowered = backend.lower(module, tuned.choices, in_place=True)
            build = Build(lowered, tuned.binary or self.target.emit(lowered), tuned.choices)
            build.proof["unproven"].append(self._why_not_run)
        else:
            prover = Prover(module, self.originals, backend, standard)
            try:
                build = prover.build(tuned.choices, tuned.binary)
            except Imprecise:
                if self._is_extended or not standard.is_quantized:
                    self._name_wrong_rewrite()
                raise
            if self._is_extended and prover.has_excused_a_miss:  # a user's rule may be the cause
                self._name_wrong_rewrite()
        build.proof["min_snr"] = standard.min_snr
        return build

    @cached_property
    def _is_extended(self) -> bool:
        """Whether rules or passes that are not fxdsl's own take part."""
        rules = (*self.target.rules.rules, *self.alternatives.rules)
        return any(vars(self.custom).values()) or not all(rule.is_built_in for rule in rules)

    @cached_property
    def _why_not_run(self) -> str:
        if not self.check:
            return "nothing was run, since check=False"
        if not self.originals:
            return "the binary, since IR in a target's dialect has no original to compare it with"
        is_asked = self.check == "always" or self.min_snr is not None or self._is_extended
        is_float = self.target.is_exact_in_float and self.target.integers.has_float
        if (
            is_asked
            or self.scheme
            or not is_float
            or Standard.of(self.source.module, F32).is_quantized
        ):
            return ""
        return "nothing was run, since the target's specification fixes its float results"

    def _check_integers(self) -> None:
        for function in methods(self.source.module) if self.originals else ():
            if values := unbounded_values(function):
                original = self.originals[function.name]
                given = original.given or original.calibration or [original.example]
                check_integer_ranges(function, values, [s for s in given if s is not None])

    def _name_wrong_rewrite(self) -> None:
        """Raises the verifier's error, if a rule or pass on float `nn` changes the numbers."""
        quantizer = self._quantizer(margin=0)
        # The user's passes may be placed around the quantizer's, which here leave the floats alone.
        idle = [
            whole.with_steps([Pass(step.name, lambda module: None) for step in whole.steps])
            for whole in (quantizer.passes() if quantizer else ())
        ]
        passes = stages_for(self.target, idle, self.custom).legalization
        for call in next(iter(self.originals.values())).trial[0]:
            try:
                with observing(NumericVerifier(call.inputs), alone=True):
                    run_passes(self.source.module.clone(), passes)
            except NumericMismatch:
                raise
            except CompileError:  # a pass that needs the quantized model
                return

    def _verify_lowered(self) -> None:
        """IR in a target's dialect must give the same after the user's passes as before."""
        passes = passes_for(self.target, custom=self.custom)
        verifier = NumericVerifier(run=partial(run_module, target=self.target))
        with observing(verifier, alone=True):
            run_passes(self.source.module.clone(), passes)

    def _proven_calls(self, build: Build) -> dict[str, list[Any]]:
        """The proof's inputs, and what the binary gave on them in the model's own types."""
        proven = {}
        for name, calls in build.calls.items():
            types = self.source.conventions[name].output_types
            proven[name] = [
                (list(inputs), [stored_values(a, t) for a, t in zip(results.values(), types)])
                for inputs, results in calls
            ]
        return proven
