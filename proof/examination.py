"""Judging a binary's results, and telling a fault of the vendor's from honest rounding."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import function_named
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F64, FLOATS, Array
from fxdsl.lowering.extraction import count_ops
from fxdsl.proof import decisions
from fxdsl.proof.calls import Call, Results, buffer_result, hidden_state
from fxdsl.proof.errors import Imprecise, WrongNumbers
from fxdsl.proof.judge import Figures, error_power, judge
from fxdsl.proof.simulation import Simulation
from fxdsl.proof.standards import Standard
from fxdsl.proof.ties import Rankings

_FEW_OPS = 40
_NO_SIGNAL = 3.0
_MOST_TIPPED = 0.1
"""If a larger share of an output crosses a threshold, those were no near ties."""


@dataclass
class Examination:
    """Some calls of one method of legal `nn` IR, and what the original model gives on them."""

    module: ModuleOp
    method: str
    calls: Sequence[Call]
    expected: Sequence[Results]
    rankings: Rankings
    standard: Standard
    notes: list[str] = field(default_factory=list)
    """What the latest `examine` could not show."""
    suspicion: WrongNumbers | None = None
    """A fault of the vendor's that it saw, but that leaves the results good enough."""

    def __post_init__(self) -> None:
        self.function = function_named(self.module, self.method)
        inputs = [call.inputs for call in self.calls]
        self.simulation = Simulation(self.module, self.method, inputs, self.standard.precision)

    def examine(self, actual: Sequence[Results]) -> list[list[Figures]]:
        """The figures of each call's results, or else `WrongNumbers` or `Imprecise`."""
        self.notes, self.suspicion = [], None
        found = [list(self._figures(index, results)) for index, results in enumerate(actual)]
        for index, figures in enumerate(found):
            for each in (f for f in figures if f.flaw or f.sqnr < self._trusted_snr):
                fault = self._vendor_fault(index, each.name, actual[index][each.name])
                if fault and not each.passes:
                    raise fault
                self.suspicion = self.suspicion or fault
        hidden = hidden_state(self.function) if self.standard.is_calibrated else ()
        has_no_goal = {buffer_result(name) for name in hidden}
        for index, figures in enumerate(found):
            for each in (f for f in figures if not f.passes and f.name not in has_no_goal):
                self._check_rounding(index, each, actual[index][each.name])
        return found

    @cached_property
    def _trusted_snr(self) -> float:
        return self.standard.trusted_snr(is_deep=count_ops(self.module) > _FEW_OPS)

    def _figures(self, index: int, actual: Results) -> Iterator[Figures]:
        for name, want in self.expected[index].items():
            if (got := actual.get(name)) is None:
                continue
            if not self.calls[index].is_typical and want.dtype in FLOATS:
                got = np.where(np.isfinite(want), got, want)  # such as 0 / 0 on an input of zeros
            yield from judge([([want], [got])], self.standard.min_snr, [name]).outputs

    def _vendor_fault(self, index: int, name: str, actual: Array) -> WrongNumbers | None:
        if self._only_ties_differ(index, name, actual):
            return None
        expected = self.expected[index]
        wrong = self.simulation.mismatch(index, {name: actual}, self._trusted_snr, expected)
        return wrong and WrongNumbers(f"on the {self.calls[index].origin}, {wrong}", wrong.sqnr)

    def _check_rounding(self, index: int, figures: Figures, actual: Array) -> None:
        call, name = self.calls[index], figures.name
        want = self.expected[index][name]
        is_rounding = (
            self.standard.is_quantized
            or self.simulation.explains(index, figures, want, actual)
            or self.simulation.beyond_range(index)
        )
        if is_rounding and self.standard.tolerates(figures):
            return
        if self._only_ties_differ(index, name, actual) or self._ties_tipped(index, figures, actual):
            self.notes.append(f"on the {call.origin}, near ties fall otherwise in {name}")
        elif self._is_hard_sample(index, figures, actual):
            self.notes.append(f"accuracy on the {call.origin}, which is below the mean: {figures}")
        elif is_rounding and not call.is_typical:
            self.notes.append(f"accuracy on the {call.origin}, which may be atypical: {figures}")
        else:
            op, cause = self._cause(index, name)
            message = f"on the {call.origin}, {figures}\n{cause}"
            raise Imprecise(message, op and op.source, figures.shortfall)

    def _is_hard_sample(self, index: int, figures: Figures, actual: Array) -> bool:
        """Whether the binary is as good as its IR here. Single samples spread by 15 dB."""
        if not self.standard.is_calibrated or not self.standard.tolerates_flaw(figures.flaw):
            return False
        want, simulated = self.expected[index][figures.name], self.simulation.results[index]
        is_faithful = error_power(want, actual) <= 2 * error_power(want, simulated[figures.name])
        return is_faithful and figures.sqnr > _NO_SIGNAL

    @cached_property
    def _outputs(self) -> dict[str, Value]:
        return {f"output {index}": value for index, value in enumerate(self.function.outputs)}

    def _only_ties_differ(self, index: int, name: str, actual: Array) -> bool:
        calls, expected = self.simulation.calls[: index + 1], self.expected[index][name]
        return self.rankings.only_ties_differ(name, calls, expected, actual)

    def _ties_tipped(self, index: int, figures: Figures, actual: Array) -> bool:
        """Whether the error comes from decisions whose operands are themselves accurate."""
        value, expected = self._outputs.get(figures.name), self.expected[index][figures.name]
        if (
            value not in decisions.decided_values(self.function)
            or figures.name in self.rankings.indices
        ):
            return False
        if figures.name not in self.rankings.followers:
            want, got = expected.astype(F64), actual.astype(F64)
            limit = 0.1 * np.sqrt(np.square(want).mean()) * (expected.dtype in FLOATS)
            if np.count_nonzero(~(np.abs(got - want) <= limit)) > 1 + _MOST_TIPPED * want.size:
                return False
        operands = decisions.continuous_outputs(self.function)
        return self.simulation.explains(index, figures, expected, actual, only_ties=True) and all(
            self.standard.tolerates(figures) for figures in self._rounded(index, operands).values()
        )

    def _rounded(self, index: int, values: Sequence[Value]) -> dict[Value, Figures]:
        """What rounding does to each of `values`, in the order in which they are computed."""
        exact, found = self.simulation.numbers_in(index, values), {}

        def measure(value: Value, array: Array) -> None:
            if value in exact and not decisions.is_mask(exact[value]):
                (found[value],) = judge([([exact[value]], [array])], self.standard.min_snr).outputs

        self.simulation.watch_rounded(index, measure)
        return found

    def _cause(self, index: int, name: str) -> tuple[TensorOp | None, str]:
        """The op at which the result is lost, and what the user can do."""
        if overflow := self.simulation.beyond_range(index):
            op, largest = overflow[0].producer, overflow[1]
            reason = f"reaches {largest:.3g}, beyond {self.standard.precision}. Scale it down"
            if not math.isfinite(largest):
                reason = "gives an infinity or NaN, which the target loses. Keep it in its domain"
            return op, f"{op.signature} {reason}, or give examples that are typical."
        computed = (op for op in self.function.ops if not op.kind.is_constant)
        values = [value for op in computed for value in op.outputs if value.is_float]
        rounded = self._rounded(index, values).items()
        lost = next((v for v, f in rounded if not self.standard.tolerates(f)), None)
        if (lost := lost or self._outputs.get(name)) is None or lost.kind is None:
            return None, self._advice
        return lost.producer, f"The accuracy is lost by {lost.producer.signature}. {self._advice}"

    @property
    def _advice(self) -> str:
        wider = "Keep it wider with precision=" if self.standard.is_quantized else "Reformulate it"
        return f"{wider}, or accept less with min_snr= (--min-snr)."
