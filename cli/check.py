"""`fxdsl compile --check`: the compiled model on the vendor's tool, against the original."""

import math
import sys

import numpy as np

from fxdsl.cli.models import Model
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.function import methods
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.types import F64, FLOATS, Array
from fxdsl.driver.artifact import Artifact
from fxdsl.frontend.eager import run_eagerly
from fxdsl.proof.rounding import decibels
from fxdsl.workbench.compare import least_decibels


def check(model: Model, artifact: Artifact) -> None:
    """Prints how close each output of each method is, and refuses if one is not close enough."""
    if (least := model.arguments.min_snr) is None:
        of_a_layer = least_decibels(model.module, artifact.target, model.arguments.quantize)
        least = max(of_a_layer - 10, 10)  # the errors of the layers add up
    wrong, functions = [], methods(model.module)
    for function in functions:
        inputs = model.inputs if function is functions[0] else model.default_inputs(function)
        if model.program is None:
            expected = Interpreter(model.module).run(inputs, function.name)
        else:
            expected = run_eagerly(model.program, function, inputs)
        artifact.reset()
        actual = artifact.run_arrays(inputs, function.name)
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            want, got = (real_values(array, function.outputs[index].type) for array in pair)
            passed, verdict = _judge(want, got, least)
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
