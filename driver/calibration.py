"""Calibration: running the user's data through a module, and the passes that quantize with it."""

import logging
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.files import file_errors
from fxdsl.dialects.function import methods
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.types import FLOATS, Array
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
    samples = _by_method(calibration, conventions)

    def calibrate(interpreter: Interpreter) -> None:
        for method, inputs in samples.items():
            _run_samples(interpreter, method, conventions[method], inputs)

    return Pass("quantize", lambda module: quantize(module, precision, calibrate, TorchaoObserver))


@define_pass("quantize")
def QUANTIZE(
    module: ModuleOp, calibration: str, scheme: str = "int8", target: str = "", precision: str = ""
) -> None:
    """Quantizes with ranges from an .npz file. `precision` lists PATTERN=SCHEME, with commas."""
    from fxdsl.driver.calling import Convention

    conventions = {function.name: Convention.of(function, None) for function in methods(module)}
    overrides = dict(item.partition("=")[::2] for item in precision.split(",") if item)
    device = find_target(target) if target else None
    quantizer_for(scheme, calibration, conventions, device, overrides)(module)


def flat_samples(calibration: Any, conventions: Mapping[str, "Convention"]) -> dict[str, list[Any]]:
    """Each method's samples, as lists of arrays."""
    by_method = _by_method(calibration, conventions).items()
    return {name: [_arrays(s, conventions[name]) for s in samples] for name, samples in by_method}


def _by_method(calibration: Any, conventions: Mapping[str, "Convention"]) -> Mapping[str, Any]:
    if isinstance(calibration, str | Path):
        calibration = _read_samples(Path(calibration), conventions)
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
    interpreter: Interpreter, method: str, convention: "Convention", samples: Iterable[Any]
) -> None:
    from tqdm import tqdm

    count = 0
    # The bar shows only on a terminal, and only once there is something to wait for.
    with tqdm(samples, f"calibrating {method}", leave=False, disable=None, delay=1) as progress:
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
    if isinstance(sample, Mapping) and convention.keywords:
        arrays = convention.flatten((), sample)
    else:
        arrays = convention.flatten(sample if isinstance(sample, Sequence) else (sample,), {})
    for index, array in enumerate(arrays):
        if array.dtype in FLOATS and np.isnan(array).any():
            raise CompileError(f"input {index} holds NaN")
    return arrays


def _read_samples(path: Path, conventions: Mapping[str, "Convention"]) -> dict[str, Iterable[Any]]:
    """An .npz file has one array per input, in order, with the samples along a new first axis.

    With several methods, the arrays are named METHOD/ANYTHING.
    """
    try:
        with file_errors("read", path), np.lib.npyio.NpzFile(path) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise CompileError(f"cannot read {path} as an .npz file: {error}") from None
    if len(conventions) == 1:
        return {name: _unstacked([*arrays.values()], c) for name, c in conventions.items()}
    stacks: dict[str, list[Array]] = {}
    for name, array in arrays.items():
        stacks.setdefault(name.partition("/")[0], []).append(array)
    for method in stacks.keys() - conventions.keys():
        raise unknown_name(f"method in {path}:", method, conventions)
    return {method: _unstacked(stack, conventions[method]) for method, stack in stacks.items()}


def _unstacked(arrays: list[Array], convention: "Convention") -> Iterator[tuple[Any, ...]]:
    types = convention.input_types
    stacks = [a if a.ndim == t.rank + 1 else a[None] for a, t in zip(arrays, types)]
    if len(arrays) != len(types) or len({len(stack) for stack in stacks}) > 1:
        shapes = ", ".join(str(list(array.shape)) for array in arrays)
        raise CompileError(
            f"calibration needs one array per input ({', '.join(map(str, types))}), each with "
            f"the same number of samples along a new first axis, but the file has {shapes}"
        )
    for sample in map(list, zip(*stacks)):
        for index, value in (convention.fixed_inputs or {}).items():
            sample.insert(index, value)
        yield tuple(sample)
