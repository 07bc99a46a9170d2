"""The search for the cheapest precisions that meet an accuracy goal."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from fxdsl.dialects.function import function_named
from fxdsl.quantization.execution import noise_gains
from tests.quantization.helpers import (
    TARGETS,
    bits,
    compiled,
    ops,
    quantized,
    random_samples,
)
from tests.support import eager, export, snr


class Outlier(nn.Module):
    """`hidden` has one huge channel behind a GELU, through which no factor can be folded."""

    def __init__(self):
        super().__init__()
        self.first, self.hidden = nn.Linear(32, 32), nn.Linear(32, 32)
        self.last = nn.Linear(32, 32, bias=False)
        self.hidden.bias.data[0], self.last.weight.data[:, 0] = 100, 0.004
        self.hidden.weight.data[0] *= 100

    def forward(self, x):
        return self.last(F.gelu(self.hidden(self.first(x).tanh())))


def summary(artifact):
    return artifact.report()["quantization"]


@pytest.mark.parametrize("target", TARGETS)
def test_only_what_the_output_needs_is_widened(target):
    model, (unseen, *samples) = Outlier(), random_samples(16, 32, count=13)
    artifact = compiled(model, samples, target)
    report = summary(artifact)
    widened = {entry["tensor"] for entry in report["widened"]}
    # On HTP, a layer that reads 16 bits gives 16 bits, and narrowing them would cost more.
    assert widened == {"hidden:linear", "gelu"} | ({"last:linear"} if target == "qnn" else set())
    assert report["sqnr_before_widening"] < report["goal"] <= report["sqnr"]
    assert (report["samples"], report["held_out"]) == (9, 3)
    assert snr(eager(model, unseen), artifact.run(*unseen)) > report["goal"] - 2


def test_a_range_saturates_the_tail_that_the_output_does_not_hear():
    def scale(function):
        samples = [(torch.randn(4096) * torch.randn(4096),) for _ in range(4)]
        module = quantized(lambda x: function(x) + x.flip(0).sign(), samples, min_snr=-100)
        return float(ops(module, "quant.quantize")[0].output.quant.scale)

    assert scale(lambda x: (x * x).neg().exp() * 9) < 0.85 * scale(lambda x: x * x)


def test_a_residual_stream_that_meets_the_goal_keeps_8_bits():
    layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))

    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = layers

        def forward(self, x):
            for layer in self.layers:
                x = x + layer(F.layer_norm(x, (16,)))
            return x

    module = quantized(Residual(), random_samples(8, 16), target="tosa")
    assert {bits(op.output) for op in ops(module, "nn.add")} == {8}


def test_a_higher_goal_costs_more_and_holds_on_unseen_inputs():
    model = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 32))
    unseen, *samples = random_samples(64, 32, count=13)
    low, high = (compiled(model, samples, "tosa", min_snr=goal) for goal in (25, 42))
    assert summary(low)["widened"] == []
    assert summary(high)["relative_cost"] > 1
    assert snr(eager(model, unseen), high.run(*unseen)) > 41


def test_an_unreachable_goal_is_refused_with_the_best_figure_and_its_cause():
    model = nn.Sequential()
    model.head = nn.Linear(32, 32)
    message = r"\(head\): .*output 0: [45]\d\.\d dB SQNR \(needs 70\).*weight of 'head:linear'"
    with pytest.raises(fxdsl.CompileError, match=message):
        quantized(model, random_samples(16, 32), min_snr=70)


def test_a_result_that_is_wrong_at_any_width_is_refused_by_default():
    samples = [(torch.rand(256) * 1e6,) for _ in range(2)]
    with pytest.raises(fxdsl.CompileError, match=r"accuracy goal.*'input', whose 16 bits span"):
        quantized(torch.sin, samples)


def test_saved_choices_skip_the_search_and_give_the_same_file(tmp_path):
    model, samples = Outlier(), random_samples(16, 32, count=12)
    searched = compiled(model, samples, "tosa")
    assert searched.choices["precision"]
    replayed = compiled(model, samples, "tosa", choices=searched.choices)
    for artifact, name in ((searched, "a.tosa"), (replayed, "b.tosa")):
        artifact.save(tmp_path / name)
    assert (tmp_path / "a.tosa").read_bytes() == (tmp_path / "b.tosa").read_bytes()
    with pytest.raises(fxdsl.CompileError, match="did you mean 'hidden:linear'"):
        compiled(model, samples, "tosa", choices={"precision": {"hiden:linear": "16-bit"}})


def test_a_pinned_module_is_not_widened():
    model, samples = Outlier(), random_samples(16, 32, count=12)
    module = quantized(model, samples, precision={"last": "int8"}, min_snr=-20)
    assert bits(ops(module, "nn.linear")[-1].inputs[0]) == 8
    with pytest.raises(fxdsl.CompileError, match="'gelu', whose 8 bits"):
        quantized(model, samples, precision={"last": "int8"}, min_snr=25)


def test_the_users_metric_is_the_goal():
    model, samples = nn.Linear(32, 32), random_samples(16, 32, count=8)

    def within(limit):
        def metric(expected, actual):
            assert len(expected) == len(actual) == 2
            return limit - (torch.cat(expected) - torch.cat(actual)).abs().mean()

        return metric

    assert bits(ops(quantized(model, samples, metric=within(1)), "nn.linear")[0].output) == 8
    assert bits(ops(quantized(model, samples, metric=within(3e-3)), "nn.linear")[0].output) == 16
    with pytest.raises(fxdsl.CompileError, match="the metric gives -"):
        quantized(model, samples, metric=within(1e-6))
    with pytest.raises(fxdsl.CompileError, match="the metric gives"):
        quantized(model, samples, metric=lambda expected, actual: False)


def test_the_weights_that_matter_most_get_8_bits():
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.major, self.minor = nn.Linear(64, 64), nn.Linear(64, 64)

        def forward(self, x):
            return self.major(x).tanh() + 0.01 * self.minor(x).tanh()

    module = quantized(Branches(), random_samples(16, 64), "a16w4", min_snr=35)
    assert [op.inputs[1].quant.highest for op in ops(module, "nn.linear")] == [127, 7]


@pytest.mark.parametrize(
    ("factor", "message"),
    [(0, "is all zeros"), (255, r"reaches 255, 2\d\d times as far"), (1 / 255, "reaches only")],
)
def test_calibration_data_must_cover_the_example(factor, message):
    example, samples = torch.rand(4, 64), [torch.ones(4, 64).tril() * factor] * 2
    with pytest.raises(fxdsl.CompileError, match=message):
        fxdsl.compile(
            nn.Linear(64, 4), example, target="tosa", quantize="int8", calibration=samples
        )


@pytest.mark.parametrize("example", [torch.zeros(4, 64), torch.randn(4, 64)])
def test_a_placeholder_or_a_similar_example_is_no_mismatch(example):
    options = {"quantize": "int8", "calibration": [torch.rand(4, 64)], "check": False}
    assert fxdsl.compile(nn.Linear(64, 4), example, target="tosa", **options)


def test_gains_predict_the_noise_at_the_output():
    x = torch.randn(64, 64)
    module = fxdsl.import_program(export(lambda a, b: a * 10 + b, (x, x.clone())))
    gains = noise_gains(module, {"forward": [[x.numpy(), x.numpy()]]})
    a, b = (gains[value] for value in function_named(module).inputs)
    assert a == pytest.approx(100 * b, rel=1e-3)
    assert b == pytest.approx(1 / float((11 * x).square().sum()), rel=0.02)


def test_weights_that_take_long_to_fetch_are_compressed_where_accuracy_is_to_spare():
    model, mixing = nn.Sequential(nn.Linear(256, 256), nn.Tanh()), torch.randn(2, 256)
    unseen, *samples = [(torch.randn(4, 2) @ mixing,) for _ in range(65)]
    free, pinned = (
        compiled(model, samples, "ethos-u55-128", precision=pins) for pins in ({}, {"0": "int8"})
    )
    assert list(summary(free)["compressed"]) == ["0:linear.weight"]
    assert free.report()["vela"]["cycles"] < 0.9 * pinned.report()["vela"]["cycles"]
    expected = eager(model, unseen)
    assert snr(expected, free.run(*unseen)) > snr(expected, pinned.run(*unseen)) - 4


def test_confident_probabilities_do_not_hide_the_error_in_their_logits():
    layer, samples = nn.Linear(32, 8), random_samples(16, 32)
    layer.bias.data[0] = 12
    report = summary(compiled(nn.Sequential(layer, nn.Softmax(-1)), samples, "tosa"))
    assert 20 < report["sqnr"] < 50
