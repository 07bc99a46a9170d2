"""The rewrites for Ethos-U keep every integer, and Vela confirms that they save cycles."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from benchmarks.zoo import ZOO
from fxdsl.targets.tosa.ethos_u.vela import run_vela
from tests.support import Call, assert_on_target, export, op_counts
from tests.targets.tosa.integer.operators import moved

U85 = "ethos-u85-256"
SRAM_ONLY = {"memory_mode": "Sram_Only"}


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(64, 3 * 256), nn.Linear(256, 64)

    def forward(self, x):
        heads = [part.unflatten(-1, (4, 64)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1)]
        return self.out(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


def pooled(image):
    return F.max_pool2d(image.permute(0, 3, 1, 2), 5, 1, 2).permute(0, 2, 3, 1)


# By name: the model, its input's shape, and the least factor by which it gets faster.
REWRITTEN = {
    "stem": (lambda: nn.Conv2d(3, 32, 7, 2, 3), (1, 3, 64, 64), 1.5),
    "small-stem": (lambda: nn.Conv2d(3, 32, 3, 2, 1), (1, 3, 64, 64), 1.5),
    "patches": (lambda: nn.Conv2d(3, 32, 8, 8), (1, 3, 68, 64), 4),
    "overlapping-patches": (lambda: nn.Conv2d(3, 16, 7, 4, 3), (1, 3, 32, 32), 2),
    "planes": (lambda: Call(lambda x: x.permute(0, 2, 3, 1)), (2, 3, 64, 64), 4),
    "windows": (lambda: Call(lambda x: x.permute(0, 2, 1, 3)), (4, 7, 4, 48), 1.5),
    "many-axes": (lambda: Call(lambda x: x.permute(3, 0, 4, 2, 1, 5)), (2, 3, 4, 5, 6, 16), 1.5),
    "softmax": (lambda: nn.Softmax(-1), (4, 32, 77), 2),
    "minimum": (lambda: Call(lambda x: x.amin(-1)), (64, 77), 4),
    "shuffle": (lambda: Call(lambda x: x.mT), (256, 2, 24), 4),
    "pixel-mean": (lambda: Call(lambda x: x.mean((1, 2))), (1, 28, 28, 96), 1.5),
    "wide-pool": (lambda: Call(pooled), (1, 16, 16, 64), 1.5),
    "attention": (Attention, (1, 32, 64), 1.5),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_the_same_integers_in_fewer_cycles(name):
    build, shape, factor = REWRITTEN[name]
    x = torch.randn(shape)
    program = export(build(), (x,))
    plain, tuned = (
        fxdsl.compile(
            program, target=target, quantize="int8", calibration=[(x,)], check=False, options=own
        )
        for target, own in (("tosa", {}), (U85, SRAM_ONLY))
    )
    assert torch.equal(plain.run(x), tuned.run(x))
    assert (
        run_vela(plain.binary.data, tuned.target.system).cycles
        > factor * tuned.report()["vela"]["cycles"]
    )


def check(model, x, decibels=34):
    return assert_on_target(U85, model, (x,), decibels, quantize="int8", calibration=[(x,)])


def test_an_oversized_pool_costs_no_more_than_a_mean():
    x = torch.randn(1, 32, 4, 4)
    pool, mean = nn.AvgPool2d(64, ceil_mode=True), Call(lambda x: x.mean((2, 3), keepdim=True))
    assert check(pool, x).report()["vela"]["cycles"] == check(mean, x).report()["vela"]["cycles"]


def test_a_lone_batch_norm_is_one_pass():
    model = nn.Sequential(nn.Conv2d(16, 16, 1), nn.ReLU(), moved(nn.BatchNorm2d(16))).eval()
    counts = op_counts(check(model, torch.randn(1, 16, 8, 8)).module)
    assert (counts["tosa.depthwise_conv2d"], counts["tosa.mul"]) == (1, 0)


class Normed(nn.Module):
    def __init__(self, residual):
        super().__init__()
        self.norm, self.layers = (
            moved(nn.LayerNorm(32)),
            nn.ModuleList(nn.Linear(32, 32) for _ in "ab"),
        )
        self.residual = residual

    def forward(self, x):
        x = self.norm(x)
        return [layer(x) for layer in self.layers] + [x] * self.residual


def test_norm_parameters_fold_only_where_all_readers_take_them():
    x = torch.randn(8, 32)
    folded, kept = (op_counts(check(Normed(residual), x).module) for residual in (False, True))
    assert kept["tosa.mul"] - folded["tosa.mul"] == 1


# ExecuTorch 1.4.1 on Ethos-U85-256: Vela's cycles, and the decibels of its simulated quantization.
PEER = {
    "resnet18": (11_171_415, 28.1),
    "mobilenet_v2": (25_563_811, 13.0),
    "convnext": (15_862_454, 32.4),
    "vit": (38_040_336, 24.0),
    "bert": (7_996_992, 21.2),
    "whisper_encoder": (11_413_696, 30.8),
    "llama": (2_958_832, 21.5),
    "t5_encoder": (None, 21.3),
    "gpt2": (None, 22),  # it has no figure, so this is one like llama's
}


def cycles_of(name, target=U85):
    model, inputs = ZOO[name]()
    options = {"quantize": "int8", "calibration": [inputs], "options": SRAM_ONLY}
    artifact = assert_on_target(target, model, inputs, PEER[name][1] - 2, **options)
    return artifact.report()["vela"]["cycles"]


@pytest.mark.parametrize(("name", "share"), [("llama", 0.52), ("mobilenet_v2", 0.15)])
def test_a_reference_model_beats_the_peer(name, share):
    assert cycles_of(name) <= share * PEER[name][0]


@pytest.mark.slow
def test_the_reference_models_take_half_the_cycles_of_the_peer():
    cycles = {name: cycles_of(name) for name in PEER}
    shares = torch.tensor([cycles[name] / peer for name, (peer, _) in PEER.items() if peer])
    assert shares.max() <= 1
    assert shares.log().mean().exp() <= 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_plain_cnns_run_on_u55(name):
    assert cycles_of(name, "ethos-u55-128") > 0
