import pytest

from fxdsl.dialects import nn
from fxdsl.dialects.types import F32
from fxdsl.lowering.rules import captures, require, rule
from fxdsl.workbench.testing import check_rule
from tests.workbench import planted

x, y = captures("x y")


@rule(nn.div)
def multiply_by_inverse(a, b):
    """Right for floats only."""
    return a * (1 / b)


@rule(x * 0)
def zero_without_broadcast(x):
    """Right unless the zero has more axes than x."""
    return x - x


@rule(nn.slice(nn.reverse(x)))
def drop_reverse(x, op):
    """Right only where the slice takes the middle."""
    return nn.slice(x, **op.attrs)


@pytest.mark.parametrize(
    "wrong",
    [
        planted.gelu_by_tanh,
        planted.norm_without_epsilon,
        planted.forget_ties,
        planted.softmax_on_last_axis,
        multiply_by_inverse,
        zero_without_broadcast,
        drop_reverse,
    ],
    ids=lambda wrong: wrong.name,
)
def test_finds_wrong_rules_from_their_patterns_alone(wrong):
    with pytest.raises(AssertionError, match=f"rule {wrong.name} is wrong") as caught:
        check_rule(wrong)
    assert "func.func @forward" in str(caught.value)


def test_failures_repeat():
    messages = set()
    for _ in range(2):
        with pytest.raises(AssertionError) as caught:
            check_rule(planted.forget_ties)
        messages.add(str(caught.value))
    assert len(messages) == 1


@rule(nn.neg)
def only_for_wide_rows(x):
    require(x.shape[-1:] == (384,) and x.is_float, "the rows are not 384 wide")
    return x * -1


def test_a_rule_that_never_fires_fails_with_its_reasons(monkeypatch):
    monkeypatch.setattr("fxdsl.workbench.testing._LONGEST_SEARCH", 0)
    with pytest.raises(AssertionError, match=r"(?s)never fired.*the rows are not 384 wide"):
        check_rule(only_for_wide_rows, lambda case: -case.input((2,), F32))


def test_a_builder_reaches_what_the_pattern_does_not():
    check_rule(
        only_for_wide_rows, lambda case: -case.input((case.size(), 384), case.dtype()), examples=20
    )
