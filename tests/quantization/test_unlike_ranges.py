"""One scale must not serve unlike ranges. Each case runs on the vendor's tool, on unseen inputs."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.quantization.helpers import compiled, ops, quantized, simulated_snr
from tests.support import Call, eager, snr

U85 = "ethos-u85-256"
TARGETS = [U85, "qnn"]


def outputs(model, draw, target, scheme="int8"):
    unseen, *samples = (draw() for _ in range(17))
    model = model if isinstance(model, nn.Module) else Call(model)
    return eager(model, unseen), compiled(model, samples, target, scheme).run(*unseen)


def boxes_and_scores(x):
    y = x.sigmoid()
    return torch.cat([(y[..., :2] * 2 - 0.5) * 320, (y[..., 2:4] * 2) ** 2 * 90, y[..., 4:]], -1)


@pytest.mark.parametrize("target", TARGETS)
def test_one_sigmoid_feeds_boxes_and_scores(target):
    expected, actual = outputs(boxes_and_scores, lambda: (torch.randn(1, 64, 9),), target)
    assert snr(expected[..., :4], actual[..., :4]) > 30
    assert snr(expected[..., 4:], actual[..., 4:]) > 25


def test_a_concatenation_shares_its_scale_only_with_like_ranges():
    def model(factor):
        def run(x):
            y = x.tanh()
            return torch.cat([y, x.sin() * factor]), y.exp()

        module = quantized(run, [(torch.randn(256),)], min_snr=-20)
        return ops(module, "nn.tanh")[0].output.quant == ops(module, "nn.concat")[0].output.quant

    assert model(1.5) and not model(20)


@pytest.mark.parametrize("scheme", ["int8", "a16w8"])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("function", [torch.asinh, torch.atan2])
def test_functions_whose_formulas_span_many_decades(function, target, scheme):
    count = 1 + (function is torch.atan2)
    expected, actual = outputs(
        function, lambda: tuple(3 * torch.randn(count, 2048)), target, scheme
    )
    assert snr(expected, actual) > 18


def test_a_formula_on_a_shape_that_the_target_would_reshape():
    expected, actual = outputs(F.normalize, lambda: (torch.randn(1, 8, 4, 4, 4),), U85)
    assert snr(expected, actual) > 20


def test_a_range_from_few_values_leaves_room_for_other_inputs(monkeypatch):
    def recurrence(x):
        states = [x[0]]
        for step in x[1:]:
            states.append(0.8 * states[-1] + step)
        return torch.stack(states) @ torch.ones(8, 8).tril()

    samples = [(torch.randn(12, 8),) for _ in range(48)]

    def worst():
        module = quantized(recurrence, samples[:12])
        return min(simulated_snr(module, recurrence, sample) for sample in samples[12:])

    with_room = worst()
    monkeypatch.setattr("fxdsl.quantization.observation._FEWEST_TO_GROW", 100)
    assert with_room > worst() + 2


@pytest.mark.parametrize("target", TARGETS)
def test_a_flat_index_beyond_16_bits_is_exact(target):
    def model(rows, columns, table):
        return table[(rows.floor() * 300 + columns.floor()).long()]

    def draw():
        return tuple(torch.randint(300, (2, 256)) + 0.5)

    model = Call(model, table=torch.rand(90_000))
    expected, actual = outputs(model, draw, target)
    assert (expected - actual).abs().max() < 0.01


@pytest.mark.parametrize("target", TARGETS)
def test_grid_sample(target):
    def draw():
        return torch.rand(1, 3, 40, 48), torch.rand(1, 12, 12, 2) * 2 - 1

    expected, actual = outputs(lambda x, g: F.grid_sample(x, g, align_corners=True), draw, target)
    assert snr(expected, actual) > 25


@pytest.mark.parametrize("target", [*TARGETS, "ethos-u55-128"])
def test_features_that_the_model_normalizes(target):
    spread = torch.logspace(-3, 3, 8)

    class Sensors(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))
            self.mean, self.std = nn.Buffer(5 * spread), nn.Buffer(spread.clone())

        def forward(self, x):
            return self.net((x - self.mean) / self.std)

    expected, actual = outputs(Sensors(), lambda: ((torch.randn(16, 8) + 5) * spread,), target)
    assert snr(expected, actual) > 28


@pytest.mark.parametrize("target", TARGETS)
def test_a_power_spectrum_through_a_filter_bank_before_its_log(target):
    def model(real, imaginary, bank):
        return F.linear(real * real + imaginary * imaginary, bank).clamp(min=1e-10).log10()

    def draw():
        return tuple(torch.randn(2, 32, 32) * torch.logspace(-2, 1.3, 32))

    bank = (1 - (torch.arange(32) - 2 * torch.arange(16)[:, None]).abs() / 2).clamp(min=0)
    expected, actual = outputs(Call(model, bank=bank), draw, target, "a16w8")
    assert snr(expected, actual) > 25
