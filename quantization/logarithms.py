"""A power spectrum before its logarithm, which spans more decades than 16 bits hold."""

import math
from functools import reduce
from itertools import pairwise

import numpy as np
from torch import Tensor
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.engine import erase_dead
from fxdsl.quantization.datasets import Dataset
from fxdsl.quantization.execution import Executor
from fxdsl.quantization.formulas import find_formulas, is_square, power_before_log

_SAMPLES, _MOST_BANDS = 16, 3
_BAND = 2.0**10
"""The ratio of powers that a band covers. At its lower end, 16 bits still leave 16 levels."""


def split_powers(module: ModuleOp, data: Dataset) -> None:
    formulas = find_formulas([op for op in all_ops(module) if not op.kind.is_constant])
    powers = [power for formula in formulas if (power := power_before_log(formula))]
    if not powers:
        return
    peaks = {op.output: 0.0 for power in powers for op in power}
    faint = {power[-1].output: math.inf for power in powers}

    def watch(value: Value, x: Tensor) -> None:
        if value in peaks and value.size:
            peaks[value] = max(peaks[value], float(x.max()))
        if value in faint and (positive := x[x > 0].float().numpy()).size:
            faint[value] = min(faint[value], float(np.quantile(positive, 0.05)))

    executor = Executor(module)
    for method, _, sample in executor.calls(data.at_most(_SAMPLES), "measuring powers in"):
        executor.forward(method, sample, watch)
    for power in powers:
        ratio = peaks[power[-1].output] / faint[power[-1].output]
        if _BAND < ratio < math.inf:
            _split(power, peaks, min(math.ceil(math.log(ratio, _BAND)), _MOST_BANDS))


def _split(power: list[TensorOp], peaks: dict[Value, float], bands: int) -> None:
    total, peak = power[-1].output, max(peaks[op.output] for op in power if is_square(op))
    edges = [0.0, *(peak / _BAND**band for band in range(bands - 1, 0, -1)), math.inf]
    # Below the lowest band's LSB, so that each logarithm is finite.
    floor = peaks[total] / _BAND ** (bands - 1) / 2**18
    with Builder(power[-1]):
        logs = [nn.log(nn.clamp(_band(power, *ends), min=floor)) for ends in pairwise(edges)]
        total.replace_all_uses_with(nn.exp(reduce(_log_of_sum, logs)))
    erase_dead([power[-1]])


def _band(power: list[TensorOp], low: float, high: float) -> Value:
    """The ops of `power`, on the part of each square that lies between `low` and `high`."""
    copies: dict[Value, Value] = {}
    for op in power:
        if is_square(op):
            part = nn.clamp(nn.abs(op.inputs[0]), min=math.sqrt(low), max=math.sqrt(high))
            copies[op.output] = nn.clamp(part * part - low, min=0)
        else:
            copies[op.output] = rebuild(op, *(copies.get(value, value) for value in op.inputs))
    return copies[power[-1].output]


def _log_of_sum(a: Value, b: Value) -> Value:
    return nn.maximum(a, b) + nn.softplus(-nn.abs(a - b))
