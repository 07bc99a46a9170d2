"""`fxdsl compile --check`: the compiled model on the vendor's tool, against the original."""

import math
import sys

import numpy as np

from fxdsl.cli.eager import run_eagerly
from fxdsl.cli.models import Model
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.interpreter import interpret
from fxdsl.dialects.types import F64, FLOATS, HALVES, Array
from fxdsl.driver.artifact import Artifact
from fxdsl.workbench.numerics import decibels

FLOAT32_DECIBELS, FLOAT16_DECIBELS, QUANTIZED_DECIBELS = 60, 30, 10


def check(model: Model, artifact: Artifact) -> None:
    """Prints how close each output is, and refuses if one is not close enough."""
    if model.program is None:
        judge, expected = "the interpreter", interpret(model.module, *model.inputs)
    else:
        convention = artifact.conventions[model.function.name]
        judge, expected = "PyTorch", run_eagerly(model.program, convention, model.inputs)
    least, wrong = _least_decibels(model, artifact), []
    for index, pair in enumerate(zip(expected, artifact.run_arrays(model.inputs), strict=True)):
        passed, verdict = _judge(*pair, least)
        print(f"output {index}: {verdict}", file=sys.stderr)
        wrong += [] if passed else [str(index)]
    if wrong:
        raise CompileError(
            f"output {', '.join(wrong)} on {artifact.target.name} differs from {judge}, so "
            "nothing was written. `fxdsl compare` finds the first layer that diverges."
        )
    print(f"{artifact.target.name} matches {judge}", file=sys.stderr)


def _least_decibels(model: Model, artifact: Artifact) -> float:
    if model.arguments.min_snr is not None:
        return model.arguments.min_snr
    ops = list(all_ops(model.module))
    if model.arguments.quantize or any(op.is_quantized for op in ops):
        return QUANTIZED_DECIBELS
    dtypes = {artifact.target.precision, *(value.dtype for op in ops for value in op.outputs)}
    return FLOAT16_DECIBELS if dtypes & HALVES else FLOAT32_DECIBELS


def _judge(expected: Array, actual: Array, least: float) -> tuple[bool, str]:
    if expected.shape != actual.shape:
        return False, f"shape {list(actual.shape)} in place of {list(expected.shape)}"
    if expected.dtype not in FLOATS:
        count = np.count_nonzero(expected != actual)
        return not count, f"{count} of {expected.size} elements differ" if count else "exact"
    expected, actual = expected.astype(F64), actual.astype(F64)
    special = ~(np.isfinite(expected) & np.isfinite(actual))
    if not np.array_equal(expected[special], actual[special], equal_nan=True):
        return False, "NaNs or infinities stand in other places"
    if (ratio := decibels(expected, actual)) == math.inf:
        return True, "exact"
    largest = np.abs(expected[~special] - actual[~special]).max()
    return (
        ratio >= least,
        f"{ratio:.1f} dB signal to noise (needs {least:g}), largest error {largest:.3g}",
    )
