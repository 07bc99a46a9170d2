"""Calibration: running the user's data through a module, and the passes that quantize with it."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.function import methods
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.types import FLOATS, Array
from fxdsl.driver.arrays import read_arrays, samples
from fxdsl.driver.registry import find_target
from fxdsl.lowering.passes import Pass, define_pass
from fxdsl.lowering.quantization.passes import quantize
from fxdsl.lowering.quantization.precision import Precision
from fxdsl.lowering.quantization.ranges import Histogram
from fxdsl.targets.base import Target

if TYPE_CHECKING:
    from fxdsl.driver.calling import Convention

_NO_DATA = (
    "needs calibration data: a few typical inputs, as calibration=[(x,), ...] or an .npz file"
)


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


def quantizer_for(
    scheme: str,
    calibration: Any,
    conventions: Mapping[str, "Convention"],
    target: Target | None,
    overrides: Mapping[str, str],
) -> Pass:
    """The `quantize` pass of one compile.

    `calibration` is an iterable of inputs, a dict of those by method, or the path of an .npz file.
    """
    precision = Precision(scheme, overrides, target and target.rules, target and target.integers)
    data = _by_method(calibration, conventions)

    def calibrate(interpreter: Interpreter) -> None:
        for method, inputs in data.items():
            _run_samples(interpreter, method, conventions[method], inputs)

    return Pass("quantize", lambda module: quantize(module, precision, calibrate, TorchaoObserver))


@define_pass("quantize")
def QUANTIZE(
    module: ModuleOp, calibration: str, scheme: str = "int8", target: str = "", precision: str = ""
) -> None:
    """Quantizes with ranges from an .npz file. `precision` lists PATTERN=SCHEME, with commas."""
    from fxdsl.driver.calling import Convention

    conventions = {function.name: Convention.of(function, None) for function in methods(module)}
    items = (item.partition("=") for item in precision.split(",") if item)
    overrides = {pattern: name for pattern, _, name in items}
    device = find_target(target) if target else None
    quantizer_for(scheme, calibration, conventions, device, overrides)(module)


def flat_samples(calibration: Any, conventions: Mapping[str, "Convention"]) -> dict[str, list[Any]]:
    """Each method's samples, as lists of arrays."""
    by_method = _by_method(calibration, conventions).items()
    return {name: [_arrays(s, conventions[name]) for s in inputs] for name, inputs in by_method}


def _by_method(calibration: Any, conventions: Mapping[str, "Convention"]) -> Mapping[str, Any]:
    if isinstance(calibration, str | Path):
        calibration = _read_samples(str(calibration), conventions)
    if not isinstance(calibration, Mapping):
        calibration = {next(iter(conventions)): calibration}
    for method in calibration:
        if method not in conventions:
            raise unknown_name("method to calibrate", str(method), conventions)
    for method in conventions:
        if not isinstance(calibration.get(method), Iterable):
            several = f"method '{method}' has no calibration data: pass a dict of inputs by method"
            raise CompileError(several if len(conventions) > 1 else f"quantize {_NO_DATA}")
    return calibration


def _run_samples(
    interpreter: Interpreter, method: str, convention: "Convention", inputs: Iterable[Any]
) -> None:
    from tqdm import tqdm

    count = 0
    # The bar shows only on a terminal, and only once there is something to wait for.
    with tqdm(inputs, f"calibrating {method}", leave=False, disable=None, delay=1) as progress:
        for count, sample in enumerate(progress, 1):
            try:
                interpreter.run(_arrays(sample, convention), method)
            except CompileError as error:
                message = f"calibration sample {count} of '{method}': {error.message}"
                raise CompileError(message, error.location) from None
    if count == 0:
        raise CompileError(f"the data for '{method}' is empty; quantize {_NO_DATA}")


def _arrays(sample: Any, convention: "Convention") -> list[Array]:
    """A sample is a tuple of arguments, a dict of keyword arguments, or the only argument."""
    tree = convention.input_tree
    if isinstance(sample, Mapping) and tree is not None and tree.child(1).num_leaves:
        arrays = convention.flatten((), sample)
    else:
        arrays = convention.flatten(sample if isinstance(sample, Sequence) else (sample,), {})
    for index, array in enumerate(arrays):
        if array.dtype in FLOATS and np.isnan(array).any():
            raise CompileError(f"input {index} holds NaN")
    return arrays


def _read_samples(path: str, conventions: Mapping[str, "Convention"]) -> dict[str, list[Any]]:
    """A file has one array per input, in order. For several methods, name them METHOD/NAME."""
    stacks: dict[str, list[Array]] = {}
    for name, array in read_arrays([path]).items():
        method = name.partition("/")[0] if len(conventions) > 1 else next(iter(conventions))
        if method not in conventions:
            raise unknown_name(f"method in {path}:", method, conventions)
        stacks.setdefault(method, []).append(array)
    found = {}
    for method, arrays in stacks.items():
        found[method] = [*map(list, samples(arrays, conventions[method].input_types))]
        for index, value in (conventions[method].fixed_inputs or {}).items():
            for sample in found[method]:
                sample.insert(index, value)
    return found
