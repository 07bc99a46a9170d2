"""Calibration: running the user's data through a module, and the passes that quantize with it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Protocol

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.types import Array
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices
from fxdsl.proof.inputs import Samples
from fxdsl.quantization.formats import IntegerFormats
from fxdsl.quantization.passes import quantize
from fxdsl.quantization.precision import Precision
from fxdsl.quantization.ranges import Histogram


@cache
def _histogram_observer() -> type:
    """Importing torchao logs warnings about GPU kernels, which calibration does not use."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        from torchao.quantization.pt2e.observer import HistogramObserver
    finally:
        logging.disable(level)
    return HistogramObserver


class TorchaoObserver:
    """torchao's histogram observer, on arrays."""

    def __init__(self) -> None:
        self.observer = _histogram_observer()()

    def observe(self, array: Array) -> None:
        from fxdsl.frontend.tensors import to_torch

        self.observer.forward(to_torch(array.ravel("K")))

    def histogram(self) -> Histogram:
        low, high = float(self.observer.min_val), float(self.observer.max_val)
        return Histogram(low, high, self.observer.histogram.numpy())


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
    report: dict[str, Any] = field(default_factory=dict)

    def passes(self) -> list[Pass]:
        target = self.target
        rules, formats = (target.rules, target.integers) if target else (None, None)
        precision = Precision(self.scheme, self.precision, rules, formats)
        return [
            Pass("quantize", lambda m: quantize(m, precision, self._calibrate, TorchaoObserver))
        ]

    def _calibrate(self, interpreter: Interpreter) -> None:
        from tqdm import tqdm

        for method, inputs in self.samples.items():
            # The bar shows only on a terminal, and only once there is something to wait for.
            with tqdm(inputs, f"calibrating {method}", leave=False, disable=None, delay=1) as bar:
                for count, sample in enumerate(bar, 1):
                    try:
                        interpreter.run(sample, method)
                    except CompileError as error:
                        message = f"calibration sample {count} of '{method}': {error.message}"
                        raise CompileError(message, error.location) from None
