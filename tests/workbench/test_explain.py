import pytest

import fxdsl
from fxdsl.dialects import nn
from fxdsl.dialects.text.printer import print_module
from fxdsl.driver.catalog import all_rules
from fxdsl.lowering.observers import observing
from fxdsl.lowering.rules import captures, require, rule
from fxdsl.workbench.explain import Explainer
from tests.workbench.planted import function

x, eps = captures("x eps")


@rule(x * nn.rsqrt(nn.mean(x**2, axes=[1]) + eps))
def fuse(x, eps):
    require(eps.scalar is not None, "epsilon is not one constant")
    return nn.rms_norm(x, axes=[1], eps=eps.scalar)


NORM = """%n = nn.constant dense<2.0> : tensor<f32>
    %eps = nn.constant dense<0.5> : tensor<f32>
    %power = nn.pow %x, %n : T loc("norm"("model.py":37:0))
    %mean = nn.mean %power {axes = [1]} : tensor<4x1xf32> loc("norm"("model.py":38:0))
    %sum = nn.add %mean, %eps : tensor<4x1xf32> loc("norm"("model.py":39:0))
    %root = nn.rsqrt %sum : tensor<4x1xf32> loc("norm"("model.py":39:0))
    %y = nn.mul %x, %root : T loc("norm"("model.py":40:0))"""


def explained(module, pipeline=(fuse,), name="fuse"):
    with observing(explainer := Explainer([name])):
        fxdsl.run_pipeline(module, pipeline)
    return str(explainer).splitlines()


@pytest.mark.parametrize(
    ("old", "new", "line", "reason"),
    [
        ("dense<2.0>", "dense<4.0>", 37, "exponent of nn.pow is 4, the rule needs 2"),
        ("nn.rsqrt", "nn.sqrt", 39, "found nn.sqrt where the rule needs nn.rsqrt"),
        ("nn.mean", "nn.sum", 38, "found nn.sum where the rule needs nn.mean"),
        ("%mean, %eps", "%mean, %other", 40, "epsilon is not one constant"),
        ("nn.mul %x", "nn.mul %z", 37, "'x' must be one thing, but is two values, each an input"),
        (
            "%root = nn.rsqrt %sum",
            '%abs = nn.abs %sum : tensor<4x1xf32> loc("norm"("model.py":5:0))\n'
            "%root = nn.rsqrt %abs",
            5,
            "nn.abs stands between nn.add and nn.rsqrt",
        ),
        (
            "%y = nn.mul %x, %root",
            '%more = nn.add %x, %mean : T loc("head"("model.py":41:0))\n'
            "%normed = nn.mul %x, %root : T\n%y = nn.sub %normed, %more",
            38,
            "the result of nn.mean has another user, nn.add at model.py:41 (head)",
        ),
    ],
)
def test_says_where_and_why(old, new, line, reason):
    module = function("%x: T, %z: T, %other: tensor<f32>", NORM.replace(old, new))
    assert explained(module) == [
        "fuse: fired 0 time(s), 1 near miss(es)",
        f"  model.py:{line} (norm): {reason}",
    ]


def test_a_wrong_attribute():
    body = NORM.replace("[1]", "[0]").replace("4x1", "1x8")
    assert "axes of nn.mean is [0], the rule needs [1]" in explained(function("%x: T", body))[1]


def test_several_lesser_flaws_are_told_together():
    body = NORM.replace("[1]", "[0]").replace("4x1", "1x8").replace("dense<2.0>", "dense<4.0>")
    reason = explained(function("%x: T", body))[1]
    assert "exponent of nn.pow is 4" in reason and "axes of nn.mean is [0]" in reason


def test_a_rule_that_returns_none_is_told_with_its_line():
    @rule(nn.rsqrt(x))
    def shy(x):
        if x.rank == 2:
            return None
        return 1 / nn.sqrt(x)

    line = shy.body.__code__.co_firstlineno + 3
    assert explained(function("%x: T", NORM), [shy], "shy")[1] == (
        f"  model.py:39 (norm): the rule returned None at test_explain.py:{line}"
    )


def test_a_match_and_far_misses_are_not_listed():
    far = "\n%a = nn.mul %n0, %x : T\n%b = nn.rsqrt %a : T\n%y = nn.mul %b, %x : T"
    module = function("%x: T", NORM.replace("%y", "%n0") + far)
    assert explained(module) == ["fuse: fired 1 time(s), 0 near miss(es)"]


def test_a_miss_that_a_later_pass_mends_is_forgotten():
    hidden = NORM.replace(
        "%root = nn.rsqrt %sum",
        "%same = nn.identity %sum : tensor<4x1xf32>\n%root = nn.rsqrt %same",
    )
    assert explained(function("%x: T", hidden))[0].endswith("1 near miss(es)")
    pipeline = [fuse, "eliminate-noops", fuse]
    assert explained(function("%x: T", hidden), pipeline) == [
        "fuse: fired 1 time(s), 0 near miss(es)"
    ]


def test_explaining_changes_no_result_and_repeated_layers_are_told_once(llama):
    plain, watched = llama[0].clone(), llama[0].clone()
    fxdsl.run_pipeline(plain, "canonicalize")
    with observing(Explainer(all_rules())):
        fxdsl.run_pipeline(watched, "canonicalize")
    assert print_module(watched) == print_module(plain)

    lines = explained(llama[0].clone())
    assert lines[0] == "fuse: fired 0 time(s), 9 near miss(es)"
    assert lines[1].endswith("axes of nn.mean is [2], the rule needs [1] (and 8 more like it)")
    assert len(lines) == 2
