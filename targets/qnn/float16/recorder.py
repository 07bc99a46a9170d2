"""One run of a function on its samples, which records all that float16 fitting needs."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.frontend.kernels import TorchInterpreter, dequantize
from fxdsl.frontend.kernels.interpreter import KeptTensors
from fxdsl.frontend.tensors import to_torch
from fxdsl.proof.inputs import Sample
from fxdsl.targets.qnn.float16.homogeneity import has_pole_at_zero
from fxdsl.targets.qnn.float16.precision import is_fused_activation
from fxdsl.targets.qnn.float16.statistics import Observations, Scores, Seen

_SAMPLED_QUERIES = 16
_MASKED = -1e4


def observe(module: ModuleOp, function: Function, samples: Sequence[Sample]) -> Observations:
    """Runs samples up to the first typical one. A sample that cannot run is passed over."""
    recorder = _Recorder(module)
    for sample in samples:
        try:
            recorder.record(function, sample)
        except CompileError:
            continue
        if _is_typical(sample):
            break
    return recorder.found


def _is_typical(sample: Sample) -> bool:
    """Examples are often all zeros or ones, which say nothing about magnitudes."""
    arrays = [array for array in sample if array.size > 1]
    floats = [array for array in arrays if array.dtype.kind not in "biu"]
    varies = [bool((array != array.flat[0]).any()) for array in floats or arrays]
    return all(varies) if floats else any(varies)


class _Recorder(TorchInterpreter):
    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module, constants=KeptTensors(room=0))  # no second copy of the model
        self.found = Observations({}, {}, {})
        self.probes: dict[TensorOp, Tensor] = {}
        """For each fused activation, zeros that scale its table's error in each channel."""

    def record(self, function: Function, sample: Sample) -> None:
        inputs = [dequantize(to_torch(x), value.type) for x, value in zip(sample, function.inputs)]
        with torch.inference_mode(False), torch.enable_grad():
            self.probes = {}
            outputs = self.call(function, inputs)
            if self.probes:
                self.found.table_noise.update(_noise_by_probe(outputs, self.probes))

    def compute(self, op: TensorOp, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        results = super().compute(op, operands)
        if op.kind in (nn.softmax, nn.attention) and op.output.size and not op.is_quantized:
            self.found.scores[op] = _scores(op, [x.detach().float() for x in operands[:2]])
        elif is_fused_activation(op):
            probe = torch.zeros(op.output.shape[-1:], dtype=results[0].dtype, requires_grad=True)
            self.probes[op] = probe
            return [torch.addcmul(results[0], probe, _table_error(op, operands[0].detach()))]
        return results

    def observe(self, value: Value, held: Tensor) -> Tensor:
        if value.is_float and value.size and not value.quant:
            new = _measure(held.detach(), value)
            old = self.found.values.get(value, new)
            peak, least = max(new.peak, old.peak), min(new.least, old.least)
            self.found.values[value] = old._replace(peak=peak, least=least)
        return held


def _measure(held: Tensor, value: Value) -> Seen:
    least = math.inf
    if any(isinstance(user, TensorOp) and has_pole_at_zero(user, value) for user in value.users):
        least = float(torch.where(held.abs() > 0, held.abs(), math.inf).min())
    in_memory_order = held.permute(np.argsort(held.stride())[::-1].tolist())
    low, high = map(float, in_memory_order.aminmax())
    if math.isfinite(low) and math.isfinite(high):
        return Seen(max(-low, high), least, max(-low, high), False, False)
    peak = float(held.abs().nan_to_num(0, 0, 0).max())
    return Seen(peak, least, peak, bool(held.isnan().any()), bool(held.isinf().any()))


def _scores(op: TensorOp, operands: Sequence[Tensor]) -> Scores:
    def size(scores: Tensor, axis: int = -1) -> float:
        best = scores.amax(axis)
        return float(best[best > _MASKED].square().mean().sqrt().nan_to_num())

    if op.kind is nn.softmax:
        return Scores(*[size(operands[0], op.attrs["axis"])] * 2)
    query, key = operands
    query = query[..., :: max(1, query.shape[-2] // _SAMPLED_QUERIES), :] * op.attrs["scale"]
    scores = query.reshape(*key.shape[:-2], -1, key.shape[-1]) @ key.mT
    return Scores(size(scores), size(scores - scores.mean(-1, keepdim=True)))


def _table_error(op: TensorOp, x: Tensor) -> Tensor:
    """A ripple of the size and period of the error that the emulator shows."""
    if op.kind is nn.tanh:
        return (4 * x).sin_().mul_(x.abs() < 3.5).mul_(6e-3)
    if op.kind is nn.gelu:
        return (4 * x).sin_().mul_(x.abs() < 4).mul_(3e-3)
    ripple = (2 * x).sin_().mul_(x.abs() < 7).mul_(3e-3)
    return ripple.mul_(x) if op.kind is nn.silu else ripple


def _noise_by_probe(
    outputs: Sequence[Tensor], probes: dict[TensorOp, Tensor]
) -> dict[TensorOp, float]:
    """One backward pass from a random direction of the outputs gives the effect of every error."""
    random = torch.Generator().manual_seed(0)
    projections = [
        (x * torch.randn(x.shape, generator=random)).sum() / norm
        for x in (output.float() for output in outputs if output.requires_grad)
        if 0 < (norm := float(x.detach().norm())) < math.inf
    ]
    if not projections:
        return {}
    slopes = torch.autograd.grad(projections, [*probes.values()], materialize_grads=True)
    return {op: float(g.float().square().sum().nan_to_num()) for op, g in zip(probes, slopes)}
