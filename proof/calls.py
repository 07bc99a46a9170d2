"""The calls that a proof makes, and what they give."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fxdsl.dialects.function import Function
from fxdsl.dialects.types import FLOATS, Array
from fxdsl.proof.inputs import Sample, seeded_array
from fxdsl.proof.rounding import numbers

Results = dict[str, Array]
"""The numbers in each output of one call, and after the last call in each buffer, by name."""


class Call(NamedTuple):
    inputs: Sample
    origin: str
    is_typical: bool
    """Whether the model is meant for such inputs, so that rounding must keep them accurate too."""


def named_results(
    function: Function, outputs: Sequence[Array], state: Mapping[str, Array] | None = None
) -> Results:
    """`outputs` hold stored values, or numbers already."""
    pairs = enumerate(zip(outputs, function.outputs, strict=True))
    results = {f"output {index}": numbers(array, value.type) for index, (array, value) in pairs}
    return results | {f"buffer '{name}'": array for name, array in (state or {}).items()}


def is_varied(inputs: Sample) -> bool:
    """Whether the inputs are data, and no placeholders such as zeros."""
    floats = [array for array in inputs if array.dtype in FLOATS]
    return any(map(_varies, floats or inputs))


def _varies(array: Array) -> bool:
    return bool(array.min() != array.max() if array.size > 1 else array.any())


def varied_inputs(function: Function, example: Sample | None) -> Iterator[Sample]:
    """Inputs unlike the example, boldest first: the model may not take them all."""
    random = np.random.default_rng(0)
    seeded = [seeded_array(value, random) for value in function.inputs]
    shuffled = [
        random.permutation(given.ravel()).reshape(given.shape) if _varies(given) else drawn
        for given, drawn in zip(example or seeded, seeded)
    ]
    yield shuffled
    # Such as for a logarithm, and with the example's indices and lengths.
    yield [
        np.asarray(np.abs(new)) if new.dtype in FLOATS else old
        for old, new in zip(example or seeded, shuffled)
    ]
