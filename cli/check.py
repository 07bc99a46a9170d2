"""`fxdsl compile --check`: the compiled model on the vendor's tool, against the original."""

import math
import sys

import numpy as np

from fxdsl.cli.eager import run_eagerly
from fxdsl.cli.models import Model
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops, methods
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.types import F64, FLOATS, HALVES, Array
from fxdsl.driver.artifact import Artifact
from fxdsl.workbench.numerics import decibels

FLOAT32_DECIBELS, FLOAT16_DECIBELS, QUANTIZED_DECIBELS = 60, 30, 10


def check(model: Model, artifact: Artifact) -> None:
    """Prints how close each output of each method is, and refuses if one is not close enough."""
    least, wrong, functions = _least_decibels(model, artifact), [], methods(model.module)
    for function in functions:
        inputs = model.inputs if function is functions[0] else model.default_inputs(function)
        if model.program is None:
            expected = Interpreter(model.module).run(inputs, function.name)
        else:
            expected = run_eagerly(model.program, artifact.conventions[function.name], inputs)
        artifact.reset()
        actual = artifact.run_arrays(inputs, function.name)
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            passed, verdict = _judge(*pair, least)
            label = f"output {index}" + (f" of {function.name}" if functions[1:] else "")
            print(f"{label}: {verdict}", file=sys.stderr)
            wrong += [] if passed else [label]
    judge = "the interpreter" if model.program is None else "PyTorch"
    if wrong:
        raise CompileError(
            f"{artifact.target.name} differs from {judge} in {', '.join(wrong)}, so nothing was "
            "written. `fxdsl compare` finds the first layer that diverges."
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
