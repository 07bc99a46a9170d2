"""What a binary should give if it computes its IR, and how far honest rounding could move that."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import function_named
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import FLOATS, Array, DType, finite_range
from fxdsl.frontend.kernels import TorchInterpreter
from fxdsl.frontend.tensors import to_numpy
from fxdsl.proof.calls import Results, named_results
from fxdsl.proof.decisions import decided_values, is_mask
from fxdsl.proof.inputs import Sample
from fxdsl.proof.judge import Figures, error_power, judge
from fxdsl.proof.rounding import Noisy, numbers

_EXCESS = 4
"""An error of more than this many times the power of the simulated noise is no rounding."""
_MOST_RUNS, _ELEMENTS_PER_RUN = 16, 1 << 22
"""A small model is run many times, since one run's noise says little about few elements."""


class Simulation:
    """Some calls of one method, on a machine whose widest float is `precision`."""

    def __init__(
        self, module: ModuleOp, method: str, calls: Sequence[Sample], precision: DType
    ) -> None:
        self.module, self.calls, self.precision = module, calls, precision
        self.function = function_named(module, method)
        size = sum(v.size for op in self.function.ops for v in op.outputs if not v.constant)
        self._runs = min(max(_ELEMENTS_PER_RUN // (size + 1), 2), _MOST_RUNS)
        self._noisy: dict[bool, list[list[Results]]] = {False: [], True: []}

    @cached_property
    def results(self) -> list[Results]:
        return self._run(self.calls)

    @cached_property
    def _decided(self) -> set[str]:
        """The names of the outputs that depend on a decision."""
        decided, outputs = decided_values(self.function), enumerate(self.function.outputs)
        return {f"output {index}" for index, value in outputs if value in decided}

    def watch(self, call: int, watcher: Callable[[Value, Array], None]) -> None:
        """Shows `watcher` the numbers in each value of one call."""
        self._run(self.calls[: call + 1], watcher)

    def numbers_in(self, call: int, values: Iterable[Value]) -> dict[Value, Array]:
        wanted, found = set(values), {}
        self.watch(
            call, lambda value, array: found.update({value: array} if value in wanted else {})
        )
        return found

    def beyond_range(self, call: int) -> tuple[Value, float] | None:
        """The first computed value that the target's floats cannot hold, and its magnitude."""
        found, highest = [], finite_range(self.precision)[1]

        def check(value: Value, array: Array) -> None:
            if value.is_float and value.kind and not (value.constant or value.quant or found):
                largest = float(np.abs(array).max(initial=0))
                is_kept = value in self.function.outputs or not is_mask(array)
                found.extend([(value, largest)] * (is_kept and not largest <= highest))

        self.watch(call, check)
        return next(iter(found), None)

    def _run(
        self, calls: Sequence[Sample], watcher: Callable[[Value, Array], None] | None = None
    ) -> list[Results]:
        interpreter, results = TorchInterpreter(self.module), []
        for count, inputs in enumerate(calls, 1):
            if watcher and count == len(calls):
                interpreter.hook = lambda value, tensor: watcher(value, to_numpy(tensor))
            with torch.no_grad():
                outputs = interpreter.run_arrays(inputs, self.function.name)
            state = {name: to_numpy(tensor) for name, tensor in interpreter.state.items()}
            results.append(named_results(self.function, outputs, state))
        return results

    def explains(
        self,
        call: int,
        figures: Figures,
        expected: Array,
        actual: Array,
        only_ties: bool = False,
    ) -> bool:
        """Whether rounding makes errors as large as these, in all and in the flawed part.

        With `only_ties`, nothing is rounded after a decision, such as a comparison or an argmax.
        """
        parts = [..., figures.flaw.where] if figures.flaw and not only_ties else [...]
        unexplained = [(part, error_power(expected, actual, part)) for part in parts]
        for noisy in self._noisy_runs(only_ties):
            pair = self.results[call][figures.name], noisy[call][figures.name]
            unexplained = [(p, e) for p, e in unexplained if e > _EXCESS * error_power(*pair, p)]
            if not unexplained:
                return True
        return False

    def mismatch(
        self, call: int, actual: Results, min_snr: float, original: Results | None = None
    ) -> Figures | None:
        """The first result that is below `min_snr` dB against the IR's, and not by rounding.

        Rounding is at least as large as the distance from the `original` model to the IR.
        """
        for name, got in actual.items():
            want = self.results[call][name]
            got = np.where(np.isfinite(want), got, want) if want.dtype in FLOATS else got
            (figures,) = judge([([want], [got])], min_snr, [name]).outputs
            distance = error_power(original[name], want) if original and name in original else 0
            if figures.passes or (
                not figures.flaw and error_power(want, got) <= _EXCESS * distance
            ):
                continue
            modes = (False, True) if name in self._decided else (False,)
            if not any(self.explains(call, figures, want, got, only_ties) for only_ties in modes):
                overflow = self.beyond_range(call)
                return None if overflow and math.isfinite(overflow[1]) else figures
        return None

    def watch_rounded(self, call: int, watcher: Callable[[Value, Array], None]) -> None:
        """As `watch`, with noise for the rounding of each op."""
        interpreter = Noisy(self.module, self.precision, seed=0, dither=0.5)
        for index, inputs in enumerate(self.calls[: call + 1]):
            if index == call:
                interpreter.watch = lambda value, array: watcher(value, numbers(array, value.type))
            with suppress(CompileError):
                interpreter.run(inputs, self.function.name)

    def _noisy_runs(self, only_ties: bool) -> Iterator[list[Results]]:
        yield from (done := self._noisy[only_ties])
        decided = decided_values(self.function) if only_ties else set()
        dither = 2.0 if only_ties else 0.5  # ties must also allow for the weights' rounding

        def is_rounded(op: TensorOp) -> bool:
            return decided.isdisjoint(op.inputs)

        for seed in range(len(done), self._runs):
            interpreter, runs = Noisy(self.module, self.precision, seed, dither, is_rounded), []
            try:
                for inputs in self.calls:
                    outputs = interpreter.run(inputs, self.function.name)
                    runs.append(named_results(self.function, outputs, interpreter.real_state()))
            except CompileError:  # the noise pushed an index out of range
                runs = self.results
            done.append(runs)
            yield runs
