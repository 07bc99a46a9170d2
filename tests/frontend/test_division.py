"""Float division that rounds, where the rounded quotient would be one step off."""

import pytest
import torch

import fxdsl
from tests.support import assert_on_target, export


def divisions(a, b):
    return a // b, a % b, a.fmod(b), a // 0.1, a % 0.1


def test_multiples_of_an_inexact_divisor():
    divisors = torch.tensor([0.1, -0.1, 0.3, 3, -49, 1e-3, 7.7])[:, None]
    counts = torch.tensor([*range(-20, 21), 1001, -40001, 1234567])
    inputs = (counts * divisors.double()).float(), divisors
    actual = fxdsl.compile(export(divisions, inputs), target="tosa").run(*inputs)
    expected = divisions(*inputs)
    assert torch.equal(actual[0], expected[0])
    torch.testing.assert_close(actual[1:3], expected[1:3], rtol=1e-6, atol=1e-9)
    assert torch.equal(actual[3][:, :41], expected[3][:, :41])


def test_infinite_and_zero_divisors():
    inputs = torch.tensor([1.5, -1.5]), torch.tensor([[torch.inf], [-torch.inf], [0.0]])
    actual = fxdsl.compile(export(divisions, inputs), target="tosa").run(*inputs)
    torch.testing.assert_close(actual, divisions(*inputs), equal_nan=True)


@pytest.mark.parametrize("target", ["tosa", "qnn"])
def test_on_target(target):
    inputs = torch.arange(-40, 40) / 4, torch.tensor([[3.0], [-0.75]])
    assert_on_target(target, lambda a, b: divisions(a, b)[:3], inputs)
