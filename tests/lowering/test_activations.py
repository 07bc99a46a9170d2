"""Recomposing activations and softmax, from PyTorch code and against its numbers."""

import math

import pytest
import torch
import torch.nn.functional as F

import fxdsl
from tests.support import FORMS, assert_interprets, canonical, op_counts

SLOPE = math.sqrt(2 / math.pi)


def softmax(x, axis=-1, total_axis=-1):
    powers = torch.exp(x - x.max(axis, keepdim=True).values)
    return powers / powers.sum(total_axis, keepdim=True)


FORMULAS = [
    ("gelu", lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))),
    ("gelu", lambda x: x * (0.5 + 0.5 * torch.erf(x * math.sqrt(0.5)))),
    ("gelu", lambda x: (1 + torch.erf(x / 2**0.5)) * x / 2),
    ("gelu", lambda x: 0.5 * x * (1 + torch.tanh(SLOPE * (x + 0.044715 * torch.pow(x, 3))))),
    ("gelu", lambda x: 0.5 * x * (1 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))),
    ("silu", lambda x: torch.sigmoid(x) * x),
    ("silu", lambda x: x / (1 + torch.exp(-x))),
    ("silu", F.silu),
    ("sigmoid", lambda x: 1 / (1 + torch.exp(-x))),
    ("hardsigmoid", lambda x: F.relu6(x + 3) / 6),
    ("hardsigmoid", F.hardsigmoid),
    ("hardswish", lambda x: x * F.relu6(x + 3) / 6),
    ("hardswish", F.hardswish),
    ("leaky_relu", lambda x: torch.where(x > 0, x, 0.1 * x)),
    ("leaky_relu", lambda x: torch.maximum(x, x * 0.2)),
    ("elu", lambda x: torch.where(x > 0, x, 0.7 * (x.exp() - 1))),
    ("softplus", lambda x: torch.log(1 + x.exp())),
    ("softplus", F.softplus),
    ("clamp", lambda x: torch.minimum(x.relu(), torch.tensor(6.0))),
    ("softmax", softmax),
    ("softmax", lambda x: x.exp() / x.exp().sum(0, keepdim=True)),
    ("log_softmax", lambda x: x - x.exp().sum(-1, keepdim=True).log()),
]
NEAR_MISSES = [
    ("gelu", lambda x: x * 0.5 * (1 + torch.erf(x / 1.4))),
    ("gelu", lambda x: x * 0.6 * (1 + torch.erf(x / math.sqrt(2)))),
    ("gelu", lambda x: 0.5 * x * (1 + torch.tanh(SLOPE * (x + 0.044715 * x * x)))),
    ("silu", lambda x: x * torch.sigmoid(1.702 * x)),
    ("hardsigmoid", lambda x: F.relu6(x + 2) / 6),
    ("leaky_relu", lambda x: torch.where(x > 1, x, 0.1 * x)),
    ("leaky_relu", lambda x: torch.maximum(x, x * 2)),
    ("softmax", lambda x: softmax(x, total_axis=(0, 1))),
]


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize(("name", "function"), FORMULAS)
def test_formula_is_one_op_and_decomposes_again(name, function, form):
    inputs = [torch.randn(6, 6) * 3]
    module = canonical(function, inputs, form)
    assert op_counts(module) == {f"nn.{name}": 1}
    fxdsl.run_pipeline(module, "decompose")
    assert_interprets(module, function, inputs)


@pytest.mark.parametrize(("name", "function"), NEAR_MISSES)
def test_near_miss_is_left_alone(name, function):
    assert not op_counts(canonical(function, [torch.randn(6, 6) * 3]))[f"nn.{name}"]


@pytest.mark.parametrize(("steepest", "kept"), [(1.0, "nn.maximum"), (1.5, "nn.select")])
def test_prelu_needs_no_comparison_unless_it_is_steep(steepest, kept):
    model = torch.nn.PReLU(3)
    model.weight.data = torch.tensor([0.25, -2.0, steepest])
    assert op_counts(canonical(model, [torch.randn(6, 3)]))[kept] == 1


def test_maximum_over_another_axis_stays():
    counts = op_counts(canonical(lambda x: softmax(x, axis=0), [torch.randn(6, 6)]))
    assert counts == {"nn.amax": 1, "nn.sub": 1, "nn.softmax": 1}
