"""The tuner, on HTP's real estimate, with alternatives whose effect is beyond doubt."""

import json

import pytest
import torch

import fxdsl
from fxdsl.dialects import nn
from fxdsl.lowering.rules import captures, rule
from tests.support import assert_on_target, export, needs_htp_estimate

SOC = "qnn:SA8255"


a, b, c = captures("a b c")


@rule(a @ b @ c)
def reassociate(a, b, c):
    return a @ (b @ c)


@rule(nn.matmul)
def refused_by_htp(a, b):
    return nn.cast(nn.cast(a, dtype="f64") @ nn.cast(b, dtype="f64") * 1e30, dtype="f32")


def chains(x, y, z):
    """Three times (tall @ wide) @ tall, which gains from the other order, and one that loses."""
    for _ in range(3):
        x = torch.tanh(x @ y @ z / 64)
    return x, y @ x @ y


def inputs():
    torch.manual_seed(0)
    return torch.randn(1024, 32), torch.randn(32, 1024), torch.randn(1024, 32) / 8


@pytest.fixture(scope="module")
def tuned():
    return assert_on_target(SOC, chains, inputs(), 40, alternatives=[reassociate])


@needs_htp_estimate
def test_an_alternative_is_taken_only_where_it_pays(tuned):
    report = tuned.report()
    (chosen,) = (c for c in report["tuning"]["chosen"] if c["alternative"] == "reassociate")
    assert (chosen["ops"], "1024x1024" in chosen["site"]) == (3, True)
    assert ".py:" in chosen["source"]
    assert report["htp"]["cycles"] == report["tuning"]["cycles_after"]
    assert report["tuning"]["cycles_after"] < 0.7 * report["tuning"]["cycles_before"]


@needs_htp_estimate
def test_repeated_layers_are_priced_once(tuned):
    assert tuned.report()["tuning"]["region_compiles"] == 4  # two sites, without and with


@needs_htp_estimate
def test_saved_choices_replay_without_a_search(tuned):
    saved = json.loads(json.dumps(tuned.choices))
    options = {"target": SOC, "check": False, "alternatives": [reassociate], "choices": saved}
    again = fxdsl.compile(export(chains, inputs()), **options)
    assert "tuning" not in again.report()
    assert again.binary.serialize(".bin") == tuned.binary.serialize(".bin")


def test_no_effort_means_no_search():
    options = {"alternatives": [reassociate], "options": {"effort": "off"}}
    artifact = fxdsl.compile(export(chains, inputs()), target=SOC, check=False, **options)
    assert artifact.choices["lowering"] == {}


@needs_htp_estimate
def test_a_phone_is_tuned_on_the_nearest_cost_model():
    program = export(chains, inputs())
    artifact = fxdsl.compile(program, target="qnn", check=False, alternatives=[reassociate])
    assert "nearest" in artifact.report()["tuning"]["note"]
    assert list(artifact.choices["lowering"].values()) == ["reassociate"]


@needs_htp_estimate
def test_an_alternative_that_does_not_compile_is_passed_over():
    artifact = assert_on_target(SOC, torch.matmul, inputs()[:2], 40, alternatives=[refused_by_htp])
    assert artifact.choices["lowering"] == {}


def test_alternatives_need_a_cost_model():
    with pytest.raises(fxdsl.CompileError, match="tosa has no cost model"):
        fxdsl.compile(export(chains, inputs()), target="tosa", alternatives=[reassociate])
