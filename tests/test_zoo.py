"""The reference models, whole, on the vendors' tools against eager PyTorch."""

import pytest

from benchmarks.zoo import ZOO
from tests.support import FORMS, assert_on_target, canonical, op_counts

QUICK = ("llama", "gpt2", "t5_encoder", "mobilenet_v2")


@pytest.mark.parametrize("form", FORMS)
def test_llama_recomposes_from_every_form(form):
    counts = op_counts(canonical(*ZOO["llama"](), form))
    assert [counts[f"nn.{name}"] for name in ("rms_norm", "linear", "attention")] == [9, 29, 4]


@pytest.mark.parametrize("target", ["tosa", "qnn"])
@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in ZOO]
)
def test_compiles_whole_and_matches(name, target):
    assert_on_target(target, *ZOO[name]())
