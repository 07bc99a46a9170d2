"""The passes that quantize with the user's data. They import torch only when they run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Protocol

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops, methods
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices
from fxdsl.proof.inputs import Samples
from fxdsl.quantization.datasets import Dataset, check_coverage
from fxdsl.quantization.formats import DEFAULT_GOALS, IntegerFormats, scheme_named
from fxdsl.quantization.groups import Plan
from fxdsl.quantization.inputs import absorb_normalization, find_normalizations
from fxdsl.quantization.positions import tabulate_positions
from fxdsl.quantization.precision import Precision


class QuantizedTarget(Protocol):
    """What the quantizer needs to know of a target."""

    @property
    def rules(self) -> RuleSet: ...

    integers: ClassVar[IntegerFormats]


@dataclass
class Quantizer:
    """The quantization of one compile."""

    scheme: str
    samples: Samples
    target: QuantizedTarget | None = None
    precision: Mapping[str, str] = field(default_factory=dict)
    """The scheme that the user pinned for the modules whose paths match each pattern."""
    examples: Samples = field(default_factory=dict)
    """The inputs that the model was exported with, where they are known."""
    min_snr: float | None = None
    metric: Callable[..., float] | None = None
    choices: Choices | None = None
    """The precisions to replay. After the passes have run, those that they used."""
    margin: float = 0.0
    """How many dB above the goal to aim, where that can be reached."""
    goal: float = math.nan
    """After the passes have run, the SQNR in dB that the search met."""
    report: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        scheme_named(self.scheme)
        is_number = isinstance(self.min_snr, int | float) and math.isfinite(self.min_snr)
        if self.min_snr is not None and not is_number:
            raise CompileError(f"min_snr must be a number of dB, not {self.min_snr!r}")
        if self.metric is not None and not callable(self.metric):
            raise CompileError("metric must be a function of the float and the quantized outputs")

    def passes(self) -> list[Pass]:
        steps = (Pass(name, partial(run, self), run.__doc__ or "") for name, run in STEPS.items())
        return [Pass.sequence("quantize", steps)]

    @property
    def _formats(self) -> IntegerFormats:
        return self.target.integers if self.target else IntegerFormats()

    def _dataset(self, module: ModuleOp) -> Dataset:
        from fxdsl.quantization.spilling import keep_weights

        for op in all_ops(module):
            if op.is_quantized:
                message = "the model is quantized already: compile it without quantize="
                raise CompileError(message, op.source)
        keep_weights(module)
        return Dataset.split(module, self.samples)

    def tabulate_positions(self, module: ModuleOp) -> None:
        """Looks up what is computed from a position, so that it is right beyond the calibration.

        A position at which a cache is written gets a table with a row for each. Any other has its
        sines and cosines looked up by the angle modulo a turn.
        """
        tabulate_positions(module, self._formats.has_wide_lookups)

    def split_powers(self, module: ModuleOp) -> None:
        """Splits a sum of squares before a logarithm into bands, each with a scale of its own.

        `log(p)` becomes `logaddexp(log(min(p, t)), log(max(p - t, 0)))`, also through a mel filter
        bank. A target without lookup tables computes these ops in float instead.
        """
        from fxdsl.quantization.logarithms import split_powers

        if self._formats.has_tables:
            split_powers(module, self._dataset(module))

    def rotate_residuals(self, module: ModuleOp) -> None:
        """Rotates a pre-norm transformer's residual stream if it has outlier channels (QuaRot).

        The orthogonal matrix folds into the weights, and layer norms become RMS norms.
        """
        from fxdsl.quantization.rotation import rotate_residuals

        rotate_residuals(module, self._dataset(module))

    def equalize_channels(self, module: ModuleOp) -> None:
        """Scales channels so that they fill their tensor's range (equalization, SmoothQuant).

        The factors fold into the layers and norms that write the channels and those that read them.
        """
        from fxdsl.quantization.equalization import equalize_channels

        equalize_channels(module, self._dataset(module), scheme_named(self.scheme))

    def choose_types(self, module: ModuleOp) -> None:
        """Gives tensors and weights integer types, with more bits where the outputs need them."""
        from fxdsl.quantization.effects import NoiseMeter
        from fxdsl.quantization.execution import Executor
        from fxdsl.quantization.observation import choose_ranges, observe_extremes
        from fxdsl.quantization.retyping import Retyper
        from fxdsl.quantization.simulation import Simulation
        from fxdsl.quantization.weights import Weights
        from fxdsl.quantization.widening import Widening, default_goal

        data, rules = self._dataset(module), self.target.rules if self.target else None
        check_coverage(module, self.samples, self.examples)
        precision = Precision(self.scheme, self.precision, rules, self._formats)
        precision.prepare(module)
        plan, floats = Plan(module, precision), Executor(module)
        weights = Weights((op for op, scheme in plan.schemes.items() if scheme), plan.formats)
        observe_extremes(plan, weights, floats, data)
        choose_ranges(plan, floats, data)

        simulation = Simulation(plan, weights, floats, data.tested, self.metric)
        aim = DEFAULT_GOALS[self.scheme]
        goal = default_goal(aim, self.min_snr, self.margin, self.metric is not None)
        search = Widening(plan, simulation, NoiseMeter(plan, weights, floats, data.tested), goal)
        search.run(self.choices, data.holds_out)
        self.choices, self.goal = search.choices, search.goal
        self.report = {
            "scheme": self.scheme,
            "samples": sum(map(len, data.fitted.values())),
            "held_out": sum(map(len, data.tested.values())) if data.holds_out else 0,
            **search.report(),
        }
        Retyper(plan, weights, self.choices).run()
        apply_rules(module, RuleSet("merge-conversions"))
        for function in methods(module) if plan.formats.has_tables else ():
            for step in find_normalizations(function):
                absorb_normalization(step)


STEPS: dict[str, Callable[[Quantizer, ModuleOp], None]] = {
    "tabulate-positions": Quantizer.tabulate_positions,
    "split-powers": Quantizer.split_powers,
    "rotate-residuals": Quantizer.rotate_residuals,
    "equalize-channels": Quantizer.equalize_channels,
    "choose-types": Quantizer.choose_types,
}
"""The passes in order, by name. All but the last keep the module in float."""
