"""Dividing the calibration samples, and checking that they are like the example input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops, function_named, functions
from fxdsl.dialects.types import F64, Array
from fxdsl.proof.inputs import Sample, Samples
from fxdsl.quantization.needs import Need, find_needs
from fxdsl.quantization.roles import PRODUCTS, WEIGHTED, macs

_FEWEST_TO_SPLIT, _HELD_OUT_EVERY, _MOST_HELD_OUT = 8, 4, 16
_FEWEST_KEPT, _TYPICAL_MACS = 4, 1_500_000_000
_MISMATCH = 32
"""The ratio of magnitudes from which calibration data and example cannot be of one kind."""


class _Picked(Sequence[Sample]):
    """Some of the samples, which are read only when they are needed."""

    def __init__(self, samples: Sequence[Sample], indices: Sequence[int]) -> None:
        self.samples, self.indices = samples, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.samples[self.indices[index]]


class Dataset(NamedTuple):
    """The calibration samples: all of them, those to fit to, and those to measure on."""

    everything: Samples
    fitted: Samples
    tested: Samples
    is_sequence: bool
    """State carries over from each sample to the next, or a branch may need any one of them."""
    macs: int

    @classmethod
    def split(cls, module: ModuleOp, samples: Samples) -> "Dataset":
        """Holds out every fourth sample from the last one back, if there are enough."""
        is_sequence = any(f.is_private for f in functions(module)) or any(
            op.kind is nn.read_state for op in all_ops(module)
        )
        fitted, tested = dict(samples), {}
        for method, inputs in samples.items():
            held_out = range(min(len(inputs), _MOST_HELD_OUT))
            if len(inputs) >= _FEWEST_TO_SPLIT and not is_sequence:
                every = max(_HELD_OUT_EVERY, -(-len(inputs) // _MOST_HELD_OUT))
                held_out = range(len(inputs))[::-every][: len(inputs) // _HELD_OUT_EVERY][::-1]
                others = [index for index in range(len(inputs)) if index not in held_out]
                fitted[method] = _Picked(inputs, others)
            tested[method] = _Picked(inputs, held_out)
        work = sum(macs(op) for op in all_ops(module) if op.kind in PRODUCTS)
        return cls(samples, fitted, tested, is_sequence, work)

    @property
    def holds_out(self) -> bool:
        return all(self.fitted[name] is not inputs for name, inputs in self.everything.items())

    def is_fitted(self, method: str, index: int) -> bool:
        tested = self.tested[method]
        assert isinstance(tested, _Picked)
        return self.fitted[method] is self.everything[method] or index not in tested.indices

    def at_most(self, count: int) -> Samples:
        """Up to `count` fitted samples per method, for the passes that also run backward.

        A large model gets fewer, since each of its samples holds more values.
        """
        count = min(count, max(_FEWEST_KEPT, count * _TYPICAL_MACS // max(self.macs, 1)))

        def pick(inputs: Sequence[Sample]) -> Sequence[Sample]:
            kept = min(count, len(inputs))
            stride = 1 if self.is_sequence else len(inputs) / kept
            return _Picked(inputs, [int(index * stride) for index in range(kept)])

        return {method: pick(inputs) for method, inputs in self.fitted.items()}


def check_coverage(module: ModuleOp, samples: Samples, examples: Samples) -> None:
    """Refuses calibration data of another magnitude than the example, as from other preprocessing.

    An example of one number, such as zeros, is a placeholder and says nothing.
    """
    for method, inputs in samples.items():
        function = function_named(module, method)
        needs = find_needs(function)
        peaks = np.array([[_peak(array) for array in sample] for sample in inputs])
        has_layers = any(op.kind in WEIGHTED for op in function.ops)
        is_blank = not any(array.any() for sample in inputs for array in sample)
        if has_layers and is_blank and any(value.is_float for value in function.inputs):
            raise CompileError(f"the calibration data of '{method}' is all zeros: {_ADVICE}")
        for example in examples.get(method, ()):
            for index, (value, array) in enumerate(zip(function.inputs, example)):
                may_mask = needs.get(value, Need()).is_score
                is_data = value.is_float and value in needs and array.size and not may_mask
                if is_data and array.min() != array.max():
                    _check_input(f"input {index} of '{method}'", _peak(array), peaks[:, index])


_ADVICE = "calibrate on typical inputs, preprocessed as they will be on the device"


def _peak(array: Array) -> float:
    magnitudes = np.abs(array.astype(F64))
    return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))


def _check_input(name: str, example: float, peaks: Array) -> None:
    if example > _MISMATCH * peaks.max():
        found = f"reaches only {peaks.max():.3g}" if peaks.any() else "is all zeros"
    elif 0 < _MISMATCH * example < peaks.min(initial=peaks.max(), where=peaks > 0):
        found = f"reaches {peaks.max():.3g}, {peaks.max() / example:.0f} times as far"
    else:
        return
    raise CompileError(
        f"the calibration data does not cover the example: {name} reaches {example:.3g} in the "
        f"example, but the calibration data {found}; {_ADVICE}, and export with one of them"
    )
