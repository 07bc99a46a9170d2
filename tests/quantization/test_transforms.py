"""The passes that make 8 bits go further. Each keeps the float model's outputs."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from fxdsl.dialects.interpreter import interpret
from tests.quantization.helpers import ops, quantized, random_samples, simulated_snr
from tests.support import eager, export, op_counts, snr

NO_WIDENING = {"min_snr": -100}


def skew(writer, *readers):
    """Gives the writer's channels ranges over two decades, which the readers undo."""
    factors = torch.logspace(-1, 1, len(writer.weight))
    writer.weight.data *= factors.view(-1, *[1] * (writer.weight.ndim - 1))
    writer.bias.data *= factors
    for reader in readers:
        axis = 0 if getattr(reader, "groups", 1) > 1 else 1
        reader.weight.data /= factors.view(-1, *[1] * (reader.weight.ndim - 1 - axis))


class Net(nn.Module):
    def __init__(self, run, **layers):
        super().__init__()
        self.run, self.layers = run, nn.ModuleDict(layers)

    def forward(self, x):
        return self.run(x, **self.layers)


def conv(size=1, groups=1):
    return nn.Conv2d(16, 16, size, padding=size // 2, groups=groups)


def depthwise():
    skew(a := conv(), b := conv(3, 16))
    return nn.Sequential(a, nn.ReLU(), nn.MaxPool2d(2), b)


def squeeze_excite():
    skew(a := conv(), gate := conv(), b := conv())

    def run(x, a, gate, b):
        y = a(x).relu()
        return b(y * gate(y.mean((2, 3), keepdim=True)).sigmoid())

    return Net(run, a=a, gate=gate, b=b)


def residual():
    skew(a := conv(), c := conv())
    skew(b := conv(3))
    return Net(lambda x, a, b, c: c((a(x) + b(x)).relu()), a=a, b=b, c=c)


def smoothquant():
    skew(norm := nn.LayerNorm(16), b := nn.Linear(16, 16))
    return nn.Sequential(norm, b)


def gated_unit():
    skew(up := nn.Linear(16, 16), down := nn.Linear(16, 16))
    layers = {"gate": nn.Linear(16, 16), "up": up, "down": down}
    return Net(lambda x, gate, up, down: down(F.silu(gate(x)) * up(x)), **layers)


def attention_values():
    skew(value := nn.Linear(16, 16), out := nn.Linear(16, 16))

    def run(x, value, out):
        q, v = (y[0].unflatten(-1, (2, 8)).transpose(1, 2) for y in (x, value(x)))
        return out(F.scaled_dot_product_attention(q, q, v).transpose(1, 2).flatten(2))

    return Net(run, value=value, out=out)


@pytest.mark.parametrize(
    "build", [depthwise, squeeze_excite, residual, smoothquant, gated_unit, attention_values]
)
def test_equalization_keeps_the_floats_and_sharpens_the_integers(build):
    model, (unseen, *samples) = build(), random_samples(1, 16, 16, 16, count=5)
    equalized = quantized(model, samples, steps=["equalize-channels"])
    assert simulated_snr(equalized, model, unseen) > 100
    assert op_counts(equalized) == op_counts(quantized(model, samples, steps=[]))
    plain = quantized(model, samples, steps=["choose-types"], **NO_WIDENING)
    whole = quantized(model, samples, **NO_WIDENING)
    assert simulated_snr(whole, model, unseen) > simulated_snr(plain, model, unseen) + 8


@pytest.mark.parametrize(
    "between",
    [
        F.silu,
        F.relu6,
        lambda y: y + 1,
        lambda y: y * y,
        lambda y: F.pad(y, (1, 1), value=3.0),
        lambda y: y - y.mean(1, keepdim=True),
        lambda y: y.transpose(1, 3),
        lambda y: y + y.flip(1),
        lambda y: y + y.transpose(1, 3),
        lambda y: torch.cat([y[:, 8:], y[:, :8].tanh()], 1),
    ],
)
def test_no_factor_passes_an_op_that_does_not_commute_with_it(between):
    skew(a := conv(), b := conv())
    model, samples = Net(lambda x, a, b: b(between(a(x))), a=a, b=b), random_samples(1, 16, 16, 16)
    equalized = quantized(model, samples, steps=["equalize-channels"])
    assert simulated_snr(equalized, model, samples[0]) > 90


def test_a_shared_weight_is_still_stored_once():
    skew(a := nn.Linear(16, 16), b := nn.Linear(16, 16))
    model = Net(lambda x, a, b: b(a(b(a(x).relu()).tanh()).relu()), a=a, b=b)
    module = quantized(model, samples := random_samples(256, 16), steps=["equalize-channels"])
    assert len({op.inputs[1].constant for op in ops(module, "nn.linear")}) == 2
    assert simulated_snr(module, model, samples[0]) > 100


class Transformer(nn.Module):
    def __init__(self, norm, outlier, leaks=False):
        super().__init__()
        self.leaks, self.embed = leaks, nn.Linear(8, 128)
        self.places = nn.Parameter(torch.randn(16, 128) / 4)
        self.blocks = nn.ModuleList(
            nn.Sequential(norm(128), nn.Linear(128, 32), nn.GELU(), nn.Linear(32, 128))
            for _ in range(3)
        )
        self.last = norm(128)
        self.embed.weight.data[5] *= outlier
        for norm in (self.last, *(block[0] for block in self.blocks)):
            for parameter in norm.parameters():
                parameter.data.uniform_(0.5, 1.5)
            norm.weight.data[5] /= outlier

    def forward(self, x):
        x = self.embed(x) + self.places
        for block in self.blocks:
            x = x + block(x)
        return self.last(x) * (x.tanh() if self.leaks else 1)


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
def test_rotation_keeps_the_floats_and_spreads_an_outlier_channel(norm):
    model, (unseen, *samples) = Transformer(norm, 60), random_samples(1, 16, 8, count=5)
    rotated = quantized(model, samples, steps=["rotate-residuals"])
    assert simulated_snr(rotated, model, unseen) > 85
    assert [len(op.inputs) for op in ops(rotated, "nn.rms_norm")] == [1] * 4
    plain = quantized(model, samples, steps=["choose-types"], **NO_WIDENING)
    whole = quantized(model, samples, **NO_WIDENING)
    assert simulated_snr(whole, model, unseen) > simulated_snr(plain, model, unseen) + 3


@pytest.mark.parametrize("options", [{"outlier": 1}, {"outlier": 60, "leaks": True}])
def test_a_stream_without_outliers_or_with_another_reader_is_not_rotated(options):
    model = Transformer(nn.LayerNorm, **options)
    module = quantized(model, random_samples(1, 16, 8), steps=["rotate-residuals"])
    assert op_counts(module)["nn.layer_norm"] == 4


def nearest(layer, levels):
    rounded, weight = copy.deepcopy(layer), layer.weight.detach()
    scale = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True) / levels
    rounded.weight.data = (weight / scale).round() * scale
    return rounded


def test_error_feedback_and_bias_correction_on_a_depthwise_convolution():
    layer = nn.Conv2d(32, 32, 5, groups=32)
    smooth = (F.interpolate(torch.randn(1, 32, 4, 4), 24, mode="bilinear") for _ in range(5))
    unseen, *samples = ((x + 1,) for x in smooth)
    baseline = snr(eager(layer, unseen), eager(nearest(layer, 7), unseen))
    assert simulated_snr(quantized(layer, samples, "a16w4"), layer, unseen) > baseline + 6


def test_bias_correction_takes_the_mean_error():
    layer, (unseen, *samples) = nn.Linear(2, 64), [(torch.randn(64, 2) + 20,) for _ in range(5)]
    (actual,) = interpret(quantized(layer, samples, "a16w4"), unseen[0].numpy())
    expected = eager(layer, unseen)
    shift = (eager(nearest(layer, 7), unseen) - expected).mean(0).abs().mean()
    assert np.abs((actual - expected.numpy()).mean(0)).mean() < shift / 10


def test_a_pruned_weight_keeps_its_zeros():
    layer = nn.Linear(64, 16)
    layer.weight.data[:, ::2] = 0
    samples = [(torch.randn(64, 4) @ torch.ones(4, 64) + torch.randn(64, 64) / 9,)]
    assert not ops(quantized(layer, samples), "nn.linear")[0].inputs[1].array[:, ::2].any()


def test_each_pass_runs_alone_from_a_file(tmp_path):
    model, stack = depthwise(), torch.randn(3, 1, 16, 16, 16)
    np.savez(tmp_path / "data.npz", x=stack.numpy())
    module = fxdsl.import_program(export(model, (stack[0],)))
    fxdsl.run_pipeline(module, "canonicalize,optimize-layout")
    before = ops(module, "nn.conv")[0].inputs[1].array
    fxdsl.run_pipeline(module, f"equalize-channels{{calibration={tmp_path / 'data.npz'}}}")
    after = ops(module, "nn.conv")[0].inputs[1].array
    assert np.ptp(np.log10(after / before)) > 1
    assert simulated_snr(module, model, (stack[1],)) > 100
