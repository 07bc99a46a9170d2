"""What a compile proves by default, on the vendors' tools."""

import json
import re
from pathlib import Path

import pytest
import torch

import fxdsl
from fxdsl.dialects import nn
from fxdsl.dialects.text.storage import load_module
from fxdsl.lowering.rules import rule
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.workbench.compare import compare
from tests.support import Call, snr
from tests.workbench import planted

U85 = "ethos-u85-256"


def proof(artifact):
    return json.loads(json.dumps(artifact.report()["proof"], allow_nan=False))


def calls(artifact):
    return proof(artifact)["methods"]["forward"]["calls"]


def as_built_in(wrong):
    """A rule that stands for a fault of the vendor's, or of fxdsl's own lowering."""
    wrong.is_built_in = True
    return wrong


def test_the_report_says_what_was_proven():
    model, x = torch.nn.Linear(16, 8), torch.zeros(4, 16)
    artifact = fxdsl.compile(model, (x,), target="qnn")
    assert [call["input"] for call in calls(artifact)] == ["example input", "varied input"]
    assert all(call["results"]["output 0"]["sqnr"] > 50 for call in calls(artifact))
    assert proof(artifact)["methods"]["forward"]["against"] == "PyTorch"
    assert proof(artifact)["unproven"] == proof(artifact)["repairs"] == []
    for options, why in [
        ({"target": "qnn", "check": False}, "check=False"),
        ({"target": "tosa"}, "spec"),
    ]:
        unrun = proof(fxdsl.compile(model, (x,), **options))
        assert not unrun["methods"] and why in unrun["unproven"][0]


@pytest.mark.parametrize("target", ["tosa", "qnn"])
def test_a_wrong_rule_of_the_user_is_named_though_the_example_is_zeros(target):
    with pytest.raises(fxdsl.CompileError, match=r"test_proof.py:\d+.*rule silu-as-gelu in pass"):
        model = Call(lambda x: torch.nn.functional.silu(x))
        fxdsl.compile(model, (torch.zeros(4, 32),), target=target, rules=[planted.silu_as_gelu])


@pytest.mark.parametrize("name", ["tosa", "qnn"])
def test_a_wrong_lowering_of_the_user_is_named_and_not_repaired_around(name):
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.SiLU(), torch.nn.Linear(32, 8))
    with pytest.raises(fxdsl.CompileError, match=r"silu-as-gelu is wrong for nn\.silu"):
        target = planted.target_with(name, planted.silu_as_gelu)
        fxdsl.compile(model, (torch.randn(4, 8),), target=target)


def test_a_fault_is_repaired_in_just_the_guilty_op_and_the_repair_replays(tmp_path):
    @as_built_in
    @rule(nn.tanh)
    def lose_a_row(x):
        return (
            nn.sigmoid(2 * x) * 2 - torch.arange(16).ne(5)[:, None].numpy()
            if x.shape == (16, 32)
            else None
        )

    layers = [torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8), torch.nn.ReLU()]
    model, x = torch.nn.Sequential(*layers), torch.randn(16, 8)
    options = {"target": planted.target_with("qnn", lose_a_row)}
    assert snr(model(x), fxdsl.compile(model, (x,), check=False, **options).run(x)) < 20
    artifact = fxdsl.compile(model, (x,), **options)
    (repair,) = proof(artifact)["repairs"]
    assert repair["op"].startswith("nn.tanh(tensor<16x32") and snr(model(x), artifact.run(x)) > 40
    artifact.save_choices(tmp_path / "choices.json")
    replayed = fxdsl.compile(model, (x,), choices=tmp_path / "choices.json", check=False, **options)
    assert snr(model(x), replayed.run(x)) > 40


def test_what_no_lowering_repairs_is_refused_with_a_reproducer():
    @as_built_in
    @rule(nn.sin)
    def sine_as_cosine(x):
        return nn.cos(x)

    model = Call(lambda x: (x * 2).sin().softmax(-1) + x.abs() / 100)
    with pytest.raises(fxdsl.CompileError, match=r"test_proof.py:\d+.*nn\.sin\(") as refusal:
        fxdsl.compile(
            model, (torch.randn(4, 8),), target=planted.target_with("qnn", sine_as_cosine)
        )
    path = Path(re.search(r"(\S+) reproduces", str(refusal.value))[1])
    assert [op.name for op in load_module(path).walk()][2:-1] == ["nn.sin"]
    assert Path(f"{path}.npz").exists()


@pytest.mark.parametrize("name", ["tosa", "qnn"])
def test_wrong_state_fails_though_no_output_shows_it(name):
    @rule(nn.write_state)
    def forget(x, name):
        return (
            None
            if x.kind is nn.neg or x.kind.dialect != "nn"
            else nn.write_state.results(-x, name=name)
        )

    def accumulate(x, total):
        total.add_(x)
        return x * 2

    model = Call(accumulate, total=torch.ones(4, 8))
    artifact = fxdsl.compile(model, (torch.randn(4, 8),), target=name, check="always")
    assert "buffer 'total'" in calls(artifact)[-1]["results"]
    with pytest.raises(fxdsl.CompileError):
        fxdsl.compile(model, (torch.randn(4, 8),), target=name, rules=[forget])
    assert model.total.eq(1).all()


@pytest.mark.parametrize("target", ["qnn", U85])
@pytest.mark.parametrize(
    "head", [lambda x: x.argmax(-1), lambda x: x.topk(5)[1]], ids=["argmax", "top-k"]
)
def test_near_ties_pass(target, head):
    layer = torch.nn.Linear(32, 100).requires_grad_(False)
    model = Call(lambda x, weight: head(x @ weight.T), weight=layer.weight.data)
    data = [(torch.randn(256, 32),) for _ in range(5)]
    artifact = fxdsl.compile(model, data[0], target=target, quantize="int8", calibration=data[:4])
    verdict = fxdsl.judge(artifact, model, data[4:])
    assert verdict.passes and 0.7 < verdict.top1 < 1
    shifted = Call(lambda x, weight: head(x @ weight.T), weight=layer.weight.data.roll(1, 0))
    assert not fxdsl.judge(artifact, shifted, data[4:])


def test_a_threshold_may_tip_for_a_few_elements():
    model = Call(lambda x: torch.where(x * 1.37 > 0.3, x + 5, x))
    artifact = fxdsl.compile(model, (torch.randn(256, 256),), target="qnn")
    assert "near ties" in proof(artifact)["unproven"][0] and not proof(artifact)["repairs"]


def test_rounding_that_loses_the_result_is_refused_at_its_op():
    model = Call(lambda x: (x.exp() + 3000).sin())
    with pytest.raises(fxdsl.CompileError, match=r"(?s)test_proof.py:\d+.*lost by nn\..*min_snr"):
        fxdsl.compile(model, (torch.randn(4, 32),), target="qnn")


def test_compile_and_compare_agree():
    model, x = Call(torch.log), torch.arange(4.0)
    with pytest.raises(fxdsl.CompileError, match=r"nn\.log.*infinity"):
        fxdsl.compile(model, (x,), target="qnn")
    assert "-inf became" in compare(model, "qnn", (x,)).verdict
    # Zeros are a placeholder, whose logarithm nobody wants.
    assert (
        calls(fxdsl.compile(model, (torch.zeros(4),), target="qnn"))[1]["input"] == "varied input"
    )


def test_the_judge_takes_any_samples_and_leaves_the_state_alone():
    model = Call(lambda x, total: total.add_(x) * 1, total=torch.zeros(2, 10))
    artifact = fxdsl.compile(model, (torch.randn(2, 10),), target="qnn", check=False)
    verdict = fxdsl.judge(artifact, model, (torch.randn(2, 10) for _ in range(6)))
    assert verdict and 50 < verdict.sqnr < 90 and verdict.top1 == 1
    assert not fxdsl.judge(artifact, model, [torch.randn(2, 10)], min_snr=100)
    assert not model.total.any() and not artifact.run(torch.zeros(2, 10)).any()


@pytest.mark.parametrize(
    "options",
    [
        {"min_snr": "high"},
        {"options": 3},
        {"choices": {"lowering": 1}},
        {"samples": [torch.ones(3)]},
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(fxdsl.CompileError):
        fxdsl.compile(torch.nn.ReLU(), (torch.ones(2),), target="tosa", rules=None, **options)


def test_an_integer_that_the_model_discards_may_be_undefined():
    model = Call(lambda x: torch.where(x < 2, x, x.float().log().long() + 2))
    x = torch.arange(40)
    assert fxdsl.compile(model, (x,), target="tosa").run(x).equal(model(x))


def test_a_wrong_rule_on_lowered_ir_is_named():
    @rule(tosa.tanh)
    def tanh_as_sigmoid(op):
        return tosa.sigmoid(*op.inputs, out=op.output.type)

    lowered = fxdsl.compile(torch.nn.Tanh(), (torch.randn(4, 8),), target="tosa").module
    with pytest.raises(fxdsl.CompileError, match="rule tanh-as-sigmoid"):
        fxdsl.compile(lowered, target="tosa", after={"lower-to-tosa": [tanh_as_sigmoid]})


def test_a_wrong_rule_is_named_in_a_quantized_compile():
    data = [(torch.randn(4, 32),) for _ in range(8)]
    options = {"quantize": "a16w8", "calibration": data, "after": {"quantize": ["cse"]}}
    with pytest.raises(fxdsl.CompileError, match="rule silu-as-gelu"):
        fxdsl.compile(torch.nn.SiLU(), data[0], target=U85, rules=[planted.silu_as_gelu], **options)
