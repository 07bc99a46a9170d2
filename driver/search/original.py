"""The model as the user gave it, and the calls on which its binary is proven."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import function_named
from fxdsl.dialects.types import FLOATS
from fxdsl.frontend.eager import EagerModel
from fxdsl.frontend.kernels import TorchInterpreter
from fxdsl.frontend.tensors import to_numpy
from fxdsl.proof.calls import Call, Results, is_varied, named_results, varied_inputs
from fxdsl.proof.inputs import Sample


@dataclass
class Original:
    """One method. `module` is the IR as it was imported, which no pass may change."""

    module: ModuleOp
    method: str
    program: ExportedProgram | None
    example: Sample | None
    calibration: Sequence[Sample] = ()
    given: Sequence[Sample] = ()
    """The user's own calls, which take the place of all others."""

    def __post_init__(self) -> None:
        self.function = function_named(self.module, self.method)
        ops = self.function.ops
        self.state = [op.attrs["name"] for op in ops if op.kind is nn.write_state]

    @property
    def authority(self) -> str:
        return "the interpreter" if self.program is None else "PyTorch"

    def results(self, calls: Sequence[Sample]) -> Iterator[Results]:
        """What each call gives, from the initial state."""
        if self.program is not None:
            model = EagerModel(self.program, self.function.written_inputs, self.state)
            for inputs in calls:
                yield named_results(self.function, model.run(inputs), model.state)
            return
        interpreter = TorchInterpreter(self.module)
        for inputs in calls:
            with torch.no_grad():
                outputs = interpreter.run_arrays(inputs, self.method)
            state = {name: to_numpy(tensor) for name, tensor in interpreter.state.items()}
            yield named_results(self.function, outputs, state)

    @cached_property
    def trial(self) -> tuple[list[Call], list[Results]]:
        """The calls to prove, and their results. There are none if the model takes none of them."""
        for _ in range(2):
            for calls in self._candidates():
                try:
                    results = list(self.results([call.inputs for call in calls]))
                except CompileError:
                    continue
                if calls[-1].origin != "varied input" or _are_finite(results[-1]):
                    return calls, results
            self.program = None  # a custom op may have no kernel on the CPU
        return [], []

    def _candidates(self) -> Iterator[list[Call]]:
        example = [] if self.example is None else [self.example]
        if self.given:
            yield [Call(inputs, "given input", True) for inputs in self.given]
        elif self.calibration:
            # Only calibration data is sure to lie within the quantized ranges.
            chosen = self.calibration[:2] if self.state else self.calibration[-1:]
            calls = [Call(inputs, "calibration sample", True) for inputs in chosen]
            if len(calls) == 1 and example and (self.state or not _are_equal(chosen[0], *example)):
                yield [*calls, Call(example[0], "example input", False)]
            yield calls
        else:
            first = [Call(inputs, "example input", is_varied(inputs)) for inputs in example]
            varied = list(varied_inputs(self.function, self.example))
            for start in (first, []) if first else ([Call(varied[0], "seeded input", False)], []):
                yield from ([*start, Call(inputs, "varied input", False)] for inputs in varied)
                if start:
                    yield [*start, Call(varied[0], "seeded input", False)]
                    yield start * 2


def _are_finite(results: Mapping[str, Any]) -> bool:
    return all(np.isfinite(array).all() for array in results.values() if array.dtype in FLOATS)


def _are_equal(first: Sample, second: Sample) -> bool:
    return all(map(np.array_equal, first, second))
