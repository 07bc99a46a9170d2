"""Rules on the targets' own dialects, checked on the vendors' tools."""

import pytest

import fxdsl
from fxdsl.dialects import nn
from fxdsl.driver.execution import run_module
from fxdsl.lowering.observers import observing
from fxdsl.lowering.rules import RuleSet, captures, rule
from fxdsl.proof.verifier import NumericMismatch, NumericVerifier
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.workbench.failures import pipeline_fails
from fxdsl.workbench.reduce import reduce
from fxdsl.workbench.testing import check_rule
from tests.workbench.planted import function, target_with

x, y, shift = captures("x y shift")


@rule(tosa.mul(tosa.exp(x), tosa.exp(y), shift))
def merge_exponentials(x, y):
    return tosa.exp(tosa.add(x, y))


@rule(tosa.tanh(x))
def tanh_as_sigmoid(x):
    return tosa.sigmoid(x)


@rule(qnn.Neg(qnn.Subtract(x, y)))
def swap_difference(x, y, op):
    return qnn.Subtract(y, x, out=op.output.type)


@rule(qnn.Tanh(x))
def qnn_tanh_as_sigmoid(x):
    return qnn.Sigmoid(x, out=x.type)


def model():
    return function(
        "%x: T, %z: T",
        """%a = nn.exp %x : T
        %b = nn.exp %z : T
        %c = nn.mul %a, %b : T
        %d = nn.sub %c, %x : T
        %e = nn.neg %d : T
        %y = nn.tanh %e : T loc("last"("model.py":13:0))""",
    )


def verified(module, *pipeline):
    with observing(verifier := NumericVerifier(run=run_module)):
        fxdsl.run_pipeline(module, pipeline)
    return verifier


@pytest.mark.parametrize(
    ("target", "right", "wrong"),
    [
        ("tosa", merge_exponentials, tanh_as_sigmoid),
        pytest.param("qnn", swap_difference, qnn_tanh_as_sigmoid, marks=pytest.mark.slow),
    ],
)
def test_the_wrong_one_of_two_late_rules_is_named(target, right, wrong):
    module = model()
    text = str(module)
    assert not verified(module, f"lower-for{{target={target}}}").unchecked_passes
    lowered, copy = str(module), module.clone()
    assert not verified(module, right).unchecked_passes
    assert len({text, lowered, str(module)}) == 3
    with pytest.raises(NumericMismatch, match=r"model.py:13 \(last\): rule") as error:
        verified(copy, RuleSet.of("late", right, wrong))
    assert error.value.rule == wrong.name


def test_a_wrong_lowering_rule_is_named():
    wrong = rule(nn.tanh, name="lower-tanh-wrongly")(lambda x: tosa.sigmoid(x))
    with pytest.raises(NumericMismatch, match="rule lower-tanh-wrongly"):
        verified(model(), *target_with("tosa", wrong).lowering_passes())
    with pytest.raises(AssertionError, match="lower-tanh-wrongly is wrong"):
        check_rule(wrong, examples=3)


def test_an_op_that_no_tool_runs_is_told_as_unchecked():
    @rule(tosa.tanh(x))
    def outsource(x):
        names = {"domain_name": "my", "operator_name": "tanh", "implementation_attrs": ""}
        return tosa.custom(x, **names, out=x.type)

    assert verified(model(), "lower-to-tosa", outsource).unchecked_passes == ["outsource"]


@pytest.mark.parametrize(
    ("target", "wrong"),
    [("tosa", tanh_as_sigmoid), pytest.param("qnn", qnn_tanh_as_sigmoid, marks=pytest.mark.slow)],
)
def test_lowered_ir_is_reduced(target, wrong):
    fxdsl.run_pipeline(module := model(), f"lower-for{{target={target}}}")
    assert reduce(module, pipeline_fails([wrong])).op_count == 1


def test_check_rule_on_tosa():
    check_rule(merge_exponentials, examples=6)
    with pytest.raises(AssertionError, match=r"(?s)is wrong.*tosa.tanh.*became.*tosa.sigmoid"):
        check_rule(tanh_as_sigmoid, examples=3)


@pytest.mark.slow
def test_check_rule_on_qnn():
    check_rule(swap_difference, examples=6)
    with pytest.raises(AssertionError, match="is wrong"):
        check_rule(qnn_tanh_as_sigmoid, examples=3)
