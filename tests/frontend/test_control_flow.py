"""Scans and branches: loops on TOSA, and straight-line code on the other targets."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_rows

import fxdsl
from fxdsl.lowering.decompose import control_flow
from tests.support import assert_matches, canonical, eager, export, op_counts

U85 = "ethos-u85-256"


class Recurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 8).requires_grad_(False)

    def forward(self, x):
        def step(state, push):
            hidden = torch.tanh(self.mix(state["hidden"]) + push[0]) * push[1]
            return {"hidden": hidden, "sum": state["sum"] + hidden}, (hidden * 2, hidden.sum(-1))

        start = {"hidden": torch.zeros(2, 8), "sum": x[:, 0] * 2}
        final, rows = scan(step, start, (x, x.sigmoid()), dim=1, reverse=True)
        return final, rows, map_rows(lambda row, gain: row.cumsum(0) * gain, x, final["sum"][0])


@pytest.fixture(scope="module")
def recurrence():
    model, inputs = Recurrence(), (torch.randn(2, 6, 8),)
    return export(model, inputs), inputs, eager(model, inputs)


@pytest.mark.parametrize(
    ("target", "scheme", "min_snr"),
    [("tosa", None, 100), ("qnn", None, 45), ("tosa", "a16w8", 30), (U85, "a16w8", 30)],
)
def test_scan_and_map(recurrence, target, scheme, min_snr):
    program, inputs, expected = recurrence
    samples = [inputs, *((torch.randn(2, 6, 8),) for _ in range(3))] if scheme else None
    options = {"quantize": scheme, "calibration": samples, "check": False}
    artifact = fxdsl.compile(program, target=target, **options)
    assert_matches(expected, artifact.run(*inputs), min_snr)
    counts = op_counts(artifact.module)
    assert counts["tosa.while_loop"] == counts["tosa.scatter"] * 2 // 3 == 2 * (target == "tosa")


def test_a_loop_that_is_too_long_to_unroll_is_refused(recurrence, monkeypatch):
    monkeypatch.setattr(control_flow, "MAX_UNROLLED_OPS", 50)
    with pytest.raises(fxdsl.CompileError, match="carry the state from call to call"):
        fxdsl.compile(recurrence[0], target="qnn")


def affine(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


def test_associative_scans_and_vmap():
    def model(a, b):
        generic = associative_scan(affine, (a, b), dim=1, reverse=True, combine_mode="generic")
        native = torch.ops.higher_order.associative_scan(lambda x, y: [x * y], [a], ())
        return generic, native, torch.vmap(torch.dot)(a, b)

    inputs = torch.rand(2, 7), torch.randn(2, 7)
    canonical(model, inputs)


@pytest.mark.slow
def test_a_complex_state():
    def model(x, pole):
        def step(state, push):
            state = state * pole + push
            return state, state.real.clone()

        return scan(step, torch.zeros_like(pole), x)

    canonical(model, (torch.randn(5, 3), 0.5 * torch.randn(3, dtype=torch.complex64)))


def guarded(x, place):
    """Each branch is valid only where it is taken."""
    return torch.cond(place[0] < 4, lambda: x[place] + x.log(), lambda: (-x).sqrt() * 2)


@pytest.mark.parametrize(("target", "scheme"), [("qnn", None), (U85, "a16w8")])
def test_cond_becomes_a_select(target, scheme):
    x = torch.rand(4, 8) + 0.5
    samples = [(x, torch.tensor([2])), (-x, torch.tensor([900]))]
    options = {"quantize": scheme, "calibration": scheme and samples, "check": False}
    artifact = fxdsl.compile(export(guarded, samples[0]), target=target, **options)
    for sample in samples:
        assert_matches(guarded(*sample), artifact.run(*sample), 40)


def test_a_loop_of_unknown_length_is_refused_on_qnn():
    def model(x):
        return torch.while_loop(lambda x: x.sum() < 9, lambda x: (x * 2,), (x,))

    with pytest.raises(fxdsl.CompileError, match="while_loop"):
        fxdsl.compile(export(model, [torch.ones(2)]), target="qnn")
