"""The user's calibration data, in whatever form it comes, as flat arrays for each method."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.types import FLOATS, Array
from fxdsl.driver.io.arrays import in_order, read_arrays, samples
from fxdsl.driver.io.calling_convention import Convention
from fxdsl.proof.inputs import Sample, Samples

_NO_DATA = (
    "needs calibration data: a few typical inputs, as calibration=[(x,), ...] or an .npz file"
)


class Spool(Sequence[Sample]):
    """Samples in a temporary file, so that memory does not grow with their number."""

    def __init__(self, source: Iterable[Sample]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (closed with this object)
        self._offsets = [0]
        for sample in source:
            pickle.dump([np.asarray(array, order="C") for array in sample], self._file)
            self._offsets.append(self._file.tell())
        self._file.flush()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(places := range(len(self))[index], range):
            return [self[place] for place in places]
        start, stop = self._offsets[places : places + 2]
        return pickle.loads(os.pread(self._file.fileno(), stop - start, start))

    def __del__(self) -> None:
        self._file.close()


def calibration_samples(calibration: Any, conventions: Mapping[str, Convention]) -> Samples:
    """As `flat_samples`, with samples for every method."""
    found = flat_samples(calibration, conventions, "calibration sample")
    for method in conventions:
        if method not in found:
            several = f"method '{method}' has no calibration data: pass a dict of inputs by method"
            raise CompileError(several if len(conventions) > 1 else f"quantize {_NO_DATA}")
    return found


def flat_samples(data: Any, conventions: Mapping[str, Convention], what: str = "sample") -> Samples:
    """`data` is an iterable of inputs, a dict of those by method, or an .npz file's path.

    It is read once. An iterator may reuse its buffers, so its samples are copied as they come.
    """
    if isinstance(data, str | os.PathLike):
        data = _read_samples(os.fspath(data), conventions)
    found: dict[str, Sequence[Sample]] = {}
    for method, inputs in by_method(data, conventions).items():
        if method not in conventions:
            raise unknown_name(f"method for the {what}s:", str(method), conventions)
        if isinstance(inputs, Iterable):
            places = (f"{what} {number} of '{method}'" for number in count(1))
            flat = map(partial(_checked, conventions[method]), inputs, places)
            found[method] = list(flat) if isinstance(inputs, list | tuple) else Spool(flat)
            if not found[method]:
                raise CompileError(f"the data for '{method}' is empty: give at least one {what}")
    return found


def by_method(data: Any, conventions: Mapping[str, Convention]) -> Mapping[str, Any]:
    """What is not given by method is for the first one."""
    return data if isinstance(data, Mapping) else {next(iter(conventions)): data}


def _checked(convention: Convention, sample: Any, place: str) -> Sample:
    try:
        arrays = convention.flatten_sample(sample)
        check_inputs(arrays, convention.input_types)
        for index, array in enumerate(arrays):
            if array.dtype in FLOATS and np.isnan(array).any():
                raise CompileError(f"input {index} holds NaN")
    except CompileError as error:
        raise CompileError(f"{place}: {error.message}") from None
    return arrays


def _read_samples(path: str, conventions: Mapping[str, Convention]) -> dict[str, list[Any]]:
    """A file has one array per input. For several methods, they are named METHOD/NAME."""
    stacks: dict[str, dict[str, Array]] = {}
    for name, array in read_arrays([path]).items():
        method = next(iter(conventions))
        if len(conventions) > 1:
            method, _, name = name.partition("/")
        if method not in conventions:
            raise unknown_name(f"method in {path}:", method, conventions)
        stacks.setdefault(method, {})[name] = array
    found = {}
    for method, arrays in stacks.items():
        convention = conventions[method]
        columns = samples(in_order(arrays, convention.input_names), convention.input_types)
        found[method] = [convention.with_fixed_inputs(sample) for sample in columns]
    return found
