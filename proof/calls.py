"""The calls that a proof makes, and what they give."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F32, FLOATS, Array
from fxdsl.proof.decisions import is_mask
from fxdsl.proof.inputs import Sample, seeded_array
from fxdsl.proof.rounding import numbers

Results = dict[str, Array]
"""The numbers in each output of one call, and after the last call in each buffer, by name."""

_CONVERSIONS = (nn.identity, nn.cast, nn.reshape, nn.transpose, quant.quantize, quant.dequantize)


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
    return results | {buffer_result(name): array for name, array in (state or {}).items()}


def buffer_result(name: str) -> str:
    return f"buffer '{name}'"


def hidden_state(function: Function) -> set[str]:
    """The buffers from whose new value the same call computes an output, as from a KV cache.

    Like any inner tensor, such a buffer need be only as precise as that output asks.
    """
    needed = set(function.outputs)
    for op in reversed(function.ops):
        if not needed.isdisjoint(op.outputs):
            needed.update(op.inputs)

    def is_needed(value: Value) -> bool:
        return value in needed or (value.kind in _CONVERSIONS and is_needed(value.inputs[0]))

    writes = (op for op in function.ops if op.kind is nn.write_state)
    return {op.attrs["name"] for op in writes if is_needed(op.inputs[0])}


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
    yield [_noise_like(array, random) if array.dtype in FLOATS else array for array in shuffled]
    yield shuffled
    # Such as for a logarithm, and with the example's indices and lengths.
    yield [
        np.asarray(np.abs(new)) if new.dtype in FLOATS else old
        for old, new in zip(example or seeded, shuffled)
    ]


def _noise_like(array: Array, random: np.random.Generator) -> Array:
    """Other numbers with the same mean and deviation, unless the array is a mask or a scalar."""
    numbers = array.astype(F32)
    if array.size < 2 or is_mask(numbers) or not np.isfinite(numbers).all():
        return array
    noise = random.standard_normal(array.shape, F32) * numbers.std() + numbers.mean()
    return noise.astype(array.dtype)
