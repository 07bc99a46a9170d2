"""What tests of several folders share."""

import copy
import math
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import fxdsl
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.interpreter import interpret
from fxdsl.frontend.tensors import to_numpy
from fxdsl.targets.qnn.estimates import has_estimates

FORMS = ("exported", "decomposed", "edge")
LEAST_DECIBELS = {"tosa": 60, "qnn": 30}


needs_htp_estimate = pytest.mark.xfail(
    not has_estimates(), reason="this ExecuTorch makes no profile while it compiles", strict=True
)


class Call(torch.nn.Module):
    """A function as a module. Keyword tensors become buffers, and reach it by name."""

    def __init__(self, function, **buffers):
        super().__init__()
        self.function, self.names = function, list(buffers)
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, *inputs):
        return self.function(*inputs, **{name: getattr(self, name) for name in self.names})


def export(model, inputs, form="exported"):
    model = model if isinstance(model, torch.nn.Module) else Call(model)
    program = torch.export.export(model, tuple(inputs))
    if form == "edge":
        from executorch.exir import EdgeCompileConfig, to_edge

        config = EdgeCompileConfig(_check_ir_validity=False)
        return to_edge(program, compile_config=config).exported_program()
    return program.run_decompositions() if form == "decomposed" else program


def op_counts(module):
    return Counter(op.name for op in all_ops(module) if not op.kind.is_constant)


def as_array(value):
    return to_numpy(value) if isinstance(value, torch.Tensor) else np.asarray(value)


def snr(expected, actual):
    """Signal to noise in dB. Infinities and NaNs must stand in the same places."""
    expected, actual = as_array(expected).astype(np.float64), as_array(actual).astype(np.float64)
    assert expected.shape == actual.shape
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return -math.inf
    noise = np.square(expected[finite] - actual[finite]).sum()
    if noise == 0:
        return math.inf
    signal = np.square(expected[finite]).sum()
    return 10 * math.log10(signal / noise) if signal > 0 and np.isfinite(noise) else -math.inf


def assert_matches(expected, actual, decibels):
    """Floats reach `decibels`; everything else is equal."""
    for want, got in zip(tree_leaves(expected), tree_leaves(actual), strict=True):
        want, got = as_array(want), as_array(got)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "biuO":
            np.testing.assert_array_equal(got, want)
        else:
            assert snr(want, got) >= decibels


def eager(model, inputs):
    """PyTorch's result, with the model and the inputs left as they are."""
    with torch.no_grad():
        return copy.deepcopy(model)(*copy.deepcopy(inputs))


def assert_interprets(module, model, inputs, decibels=90):
    assert_matches(eager(model, inputs), interpret(module, *map(as_array, inputs)), decibels)


def canonical(model, inputs, form="exported", decibels=90):
    """The model after `canonicalize`, which is checked to give PyTorch's numbers."""
    module = fxdsl.import_program(export(model, inputs, form))
    fxdsl.run_pipeline(module, "canonicalize")
    assert_interprets(module, model, inputs, decibels)
    return module


def assert_on_target(target, model, inputs, decibels=None, **options):
    """Compiles a module or function, and checks it on the vendor's tool against eager PyTorch.

    The compile's own proof is off, so that no repair can hide a wrong lowering.
    """
    artifact = fxdsl.compile(export(model, inputs), target=target, **{"check": False, **options})
    actual = artifact.run(*copy.deepcopy(inputs))
    assert_matches(eager(model, inputs), actual, decibels or LEAST_DECIBELS[target])
    return artifact
