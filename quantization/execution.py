"""Running a module on samples with torch, and backpropagating from its outputs.

If `r` is a random vector of signs and `g` the gradient of `r . output` at some tensor, then
`(g . e)**2` is an unbiased estimate of the output noise that an error `e` in that tensor causes
(Hutchinson's estimator). So one backward pass gives the sensitivity of every tensor at once.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from tqdm import tqdm
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function, methods
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.frontend.kernels import TorchInterpreter
from fxdsl.frontend.kernels.interpreter import KeptTensors
from fxdsl.frontend.tensors import to_torch
from fxdsl.proof.calls import hidden_state
from fxdsl.proof.decisions import continuous_outputs, is_decision
from fxdsl.proof.inputs import Sample, Samples
from fxdsl.quantization.needs import MASKED
from fxdsl.quantization.roles import COMPARISONS, WEIGHTED, before_views

Watcher = Callable[[Value, Tensor], Tensor | None]
Probe = Callable[[Tensor, Tensor], None]
"""Receives a tensor and the gradient at it."""
Tap = Callable[[Value, TensorOp | None], Probe | None]
"""Chooses the probe for a value as an op reads it, or (for None) as it leaves the model."""
ResultTap = Callable[[TensorOp, Sequence[Tensor]], Probe | None]
"""Chooses the probe for the one result of an op, given its operands."""

_FAINT, _VISIBLE, _FEWEST = 1e-3, 0.05, 4
"""A slice of an output with this share of the power, this peak and this many elements is weighed
at its own scale, as the judge does with scores beside coordinates."""
_LONG_ROW = 100
"""In rows this long, such as logits, an error in a large offset counts relative to that offset."""


def judged_values(function: Function) -> list[Value]:
    """The floats whose error counts: outputs, state that none shows, and what gives indices."""
    found = [*function.outputs, *filter(None, map(logits_behind, function.outputs))]
    if not all(value.is_float for value in found):
        found += continuous_outputs(function)
    hidden = hidden_state(function)
    for op in function.ops:
        if gives_index(op) or (op.kind is nn.write_state and op.attrs["name"] not in hidden):
            found.append(op.inputs[0])
    return [v for v in dict.fromkeys(found) if v.is_float and v.size and not v.constant]


def logits_behind(output: Value) -> Value | None:
    """The layer's result that `output` turns into probabilities.

    On confident samples, probabilities hide an error that would tip a close call.
    """
    if (output := before_views(output)).kind not in (nn.softmax, nn.sigmoid):
        return None
    return output.inputs[0] if before_views(output.inputs[0]).kind in WEIGHTED else None


def gives_index(op: TensorOp) -> bool:
    return is_decision(op) and op.kind not in COMPARISONS


class Executor(TorchInterpreter):
    """Runs one module many times."""

    def __init__(self, module: ModuleOp, constants: KeptTensors | None = None) -> None:
        super().__init__(module, constants=constants)
        self.tap: Tap | None = None
        self.result_tap: ResultTap | None = None

    def compute(self, op: TensorOp, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        if self.tap is None:
            return super().compute(op, operands)
        operands = [self._tapped(value, op, x) for value, x in zip(op.inputs, operands)]
        results = super().compute(op, operands)
        if self.result_tap and (probe := self.result_tap(op, [x.detach() for x in operands])):
            return [_probed(results[0], probe)]
        return results

    def calls(self, samples: Samples, activity: str) -> Iterator[tuple[str, int, Sample]]:
        """Each method, sample number and sample, starting from the initial state."""
        self.state = {}
        for method, inputs in samples.items():
            # The bar shows only on a terminal, and only once there is something to wait for.
            with tqdm(inputs, f"{activity} {method}", leave=False, disable=None, delay=1) as bar:
                for number, sample in enumerate(bar, 1):
                    yield method, number, sample

    def forward(self, method: str, sample: Sample, watch: Watcher, number: int = 0) -> None:
        """Runs one call. `watch` sees every value but the constants, and may replace it."""
        self.hook = lambda value, x: None if value.constant else watch(value, x)
        try:
            with torch.inference_mode(False), torch.set_grad_enabled(self.tap is not None):
                self.run([to_torch(array) for array in sample], method)
        except CompileError as error:
            place = f"calibration sample {number}" if number else "a calibration sample"
            raise CompileError(f"{place} of '{method}': {error.message}", error.location) from None
        finally:
            self.hook = None

    def backpropagate(
        self, samples: Samples, tap: Tap, activity: str, result_tap: ResultTap | None = None
    ) -> int:
        """Calls the probes for each sample, and gives the number of samples.

        The gradients are scaled so that the noise estimates are relative to the outputs' power.
        """
        random, count = torch.Generator().manual_seed(0), 0
        sinks = {function.name: _sinks(function) for function in methods(self.module)}
        results: list[Tensor] = []
        for method, _, sample in self.calls(samples, activity):

            def keep(value: Value, x: Tensor, wanted: set[Value] = sinks[method]) -> None:
                if value in wanted:
                    results.append(self._tapped(value, None, x))

            self.tap, self.result_tap, count = tap, result_tap, count + 1
            self.forward(method, sample, keep)
            self.tap = None
            if reached := [x for x in results if x.requires_grad]:
                with torch.inference_mode(False):
                    torch.autograd.backward(reached, [_projection(x, random) for x in reached])
            results.clear()
        return count

    def _tapped(self, value: Value, reader: TensorOp | None, x: Tensor) -> Tensor:
        assert self.tap is not None
        if not (value.is_float and value.size) or (probe := self.tap(value, reader)) is None:
            return x
        return _probed(x, probe)


def _probed(x: Tensor, probe: Probe) -> Tensor:
    numbers = x.detach()

    def receive(gradient: Tensor) -> Tensor:
        if not math.isfinite(gradient.sum()):  # as from the unused side of a select
            gradient = gradient.nan_to_num(0, 0, 0)
        probe(numbers.float(), gradient.float())
        return gradient

    alias = x.view_as(x) if x.requires_grad else x.detach().requires_grad_().view_as(x)
    alias.register_hook(receive)
    return alias


def _sinks(function: Function) -> set[Value]:
    """No gradient passes through a comparison, so what it reads counts as an output too."""
    compared = (v for op in function.ops if op.kind in COMPARISONS for v in op.inputs)
    return {*judged_values(function), *(v for v in compared if v.is_float and v.size)}


def _projection(output: Tensor, random: torch.Generator) -> Tensor:
    """Random signs over the norm of `output`, which leaves out masks and the rows' offsets."""
    x = output.detach().float()
    if not x.abs().max() < MASKED**3:
        x = x.masked_fill(~(x.abs() < MASKED**3), 0)
    squares = x.square()
    power, signs = squares.mean(), torch.empty(x.shape).bernoulli_(generator=random) * 2 - 1
    if x.ndim and x.shape[-1] >= _FEWEST:
        offsets = x.mean(-1).square()
        power = (power - offsets.mean() + offsets.clamp(max=1).mean()).clamp(min=1e-6 * power)
        if x.shape[-1] >= _LONG_ROW:
            signs -= signs.mean(-1, True) * (1 - offsets.clamp(min=1).rsqrt())[..., None]
    visible = _VISIBLE**2 * squares.max().clamp(max=1)
    for axis, size in enumerate(x.shape):
        if size > 1 and x.numel() >= _FEWEST * size:
            others = [other for other in range(x.ndim) if other != axis]
            own, peak = squares.mean(others, True), squares.amax(others, True)
            is_faint = (own < _FAINT * own.max()) & (peak > visible)
            power = power.minimum(own.where(is_faint, math.inf)) if is_faint.any() else power
    return (signs * (power * x.numel()).rsqrt().nan_to_num(0, 0, 0)).to(output.dtype)


def noise_gains(module: ModuleOp, samples: Samples) -> dict[Value, float]:
    """How much each float value of a float module matters to the outputs.

    White noise in a value, with squares that sum to E, gives the outputs a noise-to-signal ratio of
    about E times its gain.
    """
    gains: dict[Value, float] = {}

    def tap(value: Value, _: TensorOp | None) -> Probe | None:
        def probe(_: Tensor, gradient: Tensor) -> None:
            gains[value] = gains.get(value, 0.0) + float(gradient.square().mean())

        return None if value.constant else probe

    count = Executor(module).backpropagate(samples, tap, "ranking")
    return {value: gain / count for value, gain in gains.items()}
