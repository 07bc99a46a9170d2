from collections import OrderedDict

import pytest
import torch

from fxdsl.dialects import nn
from fxdsl.lowering.rules import rule
from fxdsl.workbench.compare import compare
from tests.support import export
from tests.workbench import planted

TARGETS = ["tosa", "qnn"]


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    layers = torch.nn
    module = layers.Sequential(
        OrderedDict(
            stem=layers.Sequential(layers.Conv2d(3, 8, 3), layers.BatchNorm2d(8), layers.ReLU()),
            flat=layers.Flatten(),
            up=layers.Linear(8 * 4 * 4, 32),
            act=layers.SiLU(),
            norm=layers.LayerNorm(32),
            head=layers.Linear(32, 10),
        )
    )
    inputs = (torch.randn(2, 3, 6, 6),)
    return export(module.eval(), inputs), inputs


@pytest.mark.parametrize("target", TARGETS)
def test_a_right_target_has_no_divergence(model, target):
    comparison = compare(model[0], target, model[1])
    assert [layer.name for layer in comparison.layers] == ["stem.2", "up", "act", "norm", "head"]
    assert comparison.first_divergence is None
    assert str(comparison).splitlines()[-1].startswith(f"no layer diverges on {target}")


@pytest.mark.parametrize("target", TARGETS)
def test_points_at_the_wrong_layer_and_not_at_those_it_spoils(model, target):
    comparison = compare(model[0], planted.target_with(target, planted.silu_as_gelu), model[1])
    assert [layer.name for layer in comparison.layers if layer.diverges] == ["act"]
    assert comparison.layers[-1].total < 30 < comparison.layers[-1].own
    assert comparison.outputs[0].diverges
    assert "first to diverge: act (nn.silu at " in str(comparison)


def test_a_wrong_rewrite_shows_in_the_outputs(model):
    @rule(nn.silu)
    def drop_silu(x):
        return x

    assert (
        compare(model[0], "tosa", model[1], rules=[drop_silu]).first_divergence.name == "output 0"
    )


@pytest.mark.parametrize("target", TARGETS)
def test_shows_which_layer_to_keep_wider(model, target):
    program, inputs = model
    options = {"quantize": "a16w8", "precision": {"up": "a16w4"}}
    comparison = compare(program, target, inputs, calibration=iter([inputs]), **options)
    assert comparison.noisiest.name == "up"
    bars = {line.split()[0]: line.count("#") for line in str(comparison).splitlines()}
    assert bars["up"] == 24 > 4 * bars["head"]


def test_masks_and_repeated_layers_raise_no_alarm(llama):
    comparison = compare(llama[0], "tosa", llama[1])
    assert comparison.first_divergence is None
    assert "model.model.layers.3.mlp.down_proj" in [layer.name for layer in comparison.layers]
