"""Running a module as a set of choices would quantize it, and judging it against float."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from fxdsl.dialects.function import methods
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F32, Array
from fxdsl.frontend.kernels import rounded_to
from fxdsl.frontend.kernels.interpreter import KeptTensors
from fxdsl.frontend.tensors import to_numpy, to_torch
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices
from fxdsl.proof.inputs import Samples
from fxdsl.proof.judge import Tally, Verdict
from fxdsl.quantization.execution import Executor, gives_index, judged_values, logits_behind
from fxdsl.quantization.groups import ENDLESS, Plan
from fxdsl.quantization.retyping import Retyper
from fxdsl.quantization.weights import Weights

Metric = Callable[[list[Any], list[Any]], float | bool]
"""Takes the float and the quantized outputs, one entry per sample. True or at least 0 passes."""


class Trial(NamedTuple):
    """How one set of choices did on the samples."""

    tallies: dict[str, Tally]
    margin: float | None
    """What the user's metric says."""

    def verdict(self, min_snr: float) -> Verdict:
        return Verdict([tally.figures(name, min_snr) for name, tally in self.tallies.items()])


class Simulation:
    """Indices are replayed from the float run, since a near tie may tip them either way.

    The floats that they are computed from are judged in their place.
    """

    def __init__(
        self,
        plan: Plan,
        weights: Weights,
        floats: Executor,
        samples: Samples,
        metric: Metric | None,
    ) -> None:
        self.plan, self.weights, self.samples, self.metric = plan, weights, samples, metric
        self.functions = {function.name: function for function in methods(plan.module)}
        outputs = [value for function in self.functions.values() for value in function.outputs]
        self.logits = set(filter(None, map(logits_behind, outputs))).difference(outputs)
        self.judged = {name: self._named(name) for name in self.functions}
        ops = [op for function in self.functions.values() for op in function.ops]
        self.indices = {op.output for op in ops if gives_index(op)}
        self.kept = self.indices.union(*self.judged.values())
        self.kept.update(outputs)
        self.expected = [arrays for _, arrays in self._run(floats, {v: v for v in self.kept}, [])]
        self._constants = KeptTensors()
        self._trials: dict[Hashable, Trial] = {}

    def _named(self, method: str) -> dict[Value, str]:
        function, names = self.functions[method], {}
        prefix = f"{method} " * (len(self.functions) > 1)
        for value in judged_values(function):
            group = self.plan.groups[value]
            if value in function.outputs:
                names[value] = f"{prefix}output {function.outputs.index(value)}"
            elif value in self.logits or not group.is_score:
                names[value] = f"{prefix}tensor {len(names)} ({group.name})"
        return names

    def trial(self, choices: Choices) -> Trial:
        if (key := frozenset(choices.items())) not in self._trials:
            self._trials[key] = self._trial(choices)
        return self._trials[key]

    def _trial(self, choices: Choices) -> Trial:
        plan, twins = self.plan.cloned()
        Retyper(plan, self.weights, choices).run()
        apply_rules(plan.module, RuleSet("remove-float-weights"), merge=False)
        executor, originals = (
            Executor(plan.module, self._constants),
            {twins[v]: v for v in self.kept},
        )
        tallies: dict[str, Tally] = {}
        for (method, actual), expected in zip(
            self._run(executor, originals, self.expected), self.expected
        ):
            for value, name in self.judged[method].items():
                pair = expected[value], actual.get(value, expected[value])
                want, got = (x.astype(F32, copy=False) for x in pair)
                if value in self.logits:  # further out, they change no probability
                    want, got = (x.clip(*self.plan.groups[value].seen) for x in (want, got))
                if not -ENDLESS < want.min() <= want.max() < ENDLESS:  # these saturate, by design
                    want, got = (np.where(np.abs(want) < ENDLESS, x, 0) for x in (want, got))
                got = np.nan_to_num(got, nan=ENDLESS, posinf=ENDLESS, neginf=-ENDLESS)
                tallies.setdefault(name, Tally()).add(want, got)
        return Trial(tallies, self._margin(executor, originals) if self.metric else None)

    def _margin(self, executor: Executor, originals: Mapping[Value, Value]) -> float:
        assert self.metric is not None
        wanted, got = [], []
        for (method, actual), expected in zip(self._run(executor, originals, []), self.expected):
            for side, arrays in ((wanted, expected), (got, expected | actual)):
                outputs = self.functions[method].outputs
                tensors = [
                    to_torch(np.array(v.array if v.constant else arrays[v])) for v in outputs
                ]
                side.append(tensors[0] if len(tensors) == 1 else tuple(tensors))
        result = self.metric(wanted, got)
        is_flag = np.asarray(result).dtype == bool
        return float(bool(result)) - 0.5 if is_flag else float(np.nan_to_num(result, nan=-np.inf))

    def _run(
        self,
        executor: Executor,
        originals: Mapping[Value, Value],
        replayed: Sequence[Mapping[Value, Array]],
    ) -> Iterator[tuple[str, dict[Value, Array]]]:
        arrays: dict[Value, Array] = {}
        index = 0

        def watch(value: Value, x: Tensor) -> Tensor | None:
            if (original := originals.get(value)) is None:
                return None
            if replayed and original in self.indices:
                x = rounded_to(to_torch(replayed[index][original]), value.type)
            arrays[original] = to_numpy(x)
            return x

        for index, (method, _, sample) in enumerate(executor.calls(self.samples, "measuring")):  # noqa: B007
            arrays = {}
            executor.forward(method, sample, watch)
            yield method, arrays
