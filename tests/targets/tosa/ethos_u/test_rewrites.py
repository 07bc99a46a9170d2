"""Pruning, tiling and the alternatives keep every integer, and fire only where they should."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import all_ops
from fxdsl.lowering.alternatives import site_of
from fxdsl.lowering.passes import Pass
from fxdsl.targets.tosa.ethos_u import memory
from fxdsl.targets.tosa.ethos_u.layers import weight_like
from tests.support import Call, export, op_counts, snr

U55, U85 = "ethos-u55-128", "ethos-u85-256"


class Compiler:
    """Quantizes a model once, so that all its compiles start from the same integers."""

    def __init__(self, model, shapes, target):
        torch.manual_seed(0)
        self.inputs, self.target = tuple(torch.randn(shape) for shape in shapes), target
        keep = Pass("keep", lambda module: setattr(self, "module", module.clone()))
        how = {"quantize": "int8", "calibration": [self.inputs], "min_snr": 5, "check": False}
        program = export(model, self.inputs)
        fxdsl.compile(program, target="tosa", before={"narrow-integers": [keep]}, **how)

    def __call__(self, choices=None, **how):
        chosen = {"lowering": choices or {}}
        return fxdsl.compile(self.module, target=self.target, check=False, choices=chosen, **how)

    def saving(self, plain, rewritten):
        """Checks that the results are equal, and gives the ratio of the cycles."""
        first, second = (artifact.run(*self.inputs) for artifact in (plain, rewritten))
        assert torch.equal(torch.as_tensor(first), torch.as_tensor(second))
        return plain.report()["vela"]["cycles"] / rewritten.report()["vela"]["cycles"]


def channels_last(*layers):
    net = nn.Sequential(*layers)
    return nn.Sequential(
        Call(lambda x: x.permute(0, 3, 1, 2)), net, Call(lambda x: x.permute(0, 2, 3, 1))
    )


def stop_reading(module, channels):
    """Zeroes the last layer's integer weights for these input channels."""
    *_, op = (op for op in all_ops(module) if op.name == "nn.conv")
    stored = op.inputs[1].array.copy()
    stored[..., channels] = 0
    with Builder(op):
        op.operands[1] = weight_like(stored, op.inputs[1])


def widths(artifact):
    return [op.output.shape[3] for op in all_ops(artifact.module) if op.name == "tosa.conv2d"]


@pytest.mark.parametrize(("padding", "kept"), [(0, 24), (1, 40)])
def test_dead_constant_and_unread_channels_go(padding, kept):
    torch.manual_seed(1)
    first, last = nn.Conv2d(16, 64, 1), nn.Conv2d(64, 16, 3, padding=padding)
    first.weight.data[:32] = 0
    first.bias.data[:16], first.bias.data[16:32] = -1, 0.5  # padding would tell 0.5 from a bias
    between = nn.Conv2d(64, 64, 1, groups=64, bias=False)
    model = channels_last(first, nn.ReLU(), between, nn.MaxPool2d(2), last)
    build = Compiler(model, [(1, 16, 16, 16)], U55)
    stop_reading(build.module, slice(32, 40))
    assert widths(pruned := build()) == [kept, 16]
    assert build.saving(build(disable=["prune-channels"]), pruned) > 1.2


def test_channels_that_are_also_an_output_stay():
    model = nn.ModuleList([nn.Linear(16, 32), nn.Linear(32, 8)])
    model[0].weight.data[:16] = 0
    model.forward = lambda x: (hidden := model[0](x).relu(), model[1](hidden))
    assert widths(Compiler(model, [(4, 16)], U55)())[0] == 32


@pytest.mark.parametrize(
    ("name", "target", "layer", "shape", "factor"),
    [
        (
            "im2col-by-convolution",
            U55,
            lambda: nn.Conv2d(1, 64, (9, 4), 2, (3, 1)),
            (1, 49, 10, 1),
            1.5,
        ),
        (
            "fold-width-into-channels",
            U55,
            lambda: nn.Conv2d(2, 2, 3, padding=1),
            (1, 32, 32, 2),
            1.5,
        ),
        (
            "fold-width-into-channels",
            U85,
            lambda: nn.Conv2d(3, 3, 5, 1, 2, groups=3),
            (2, 32, 32, 3),
            1.2,
        ),
        (
            "split-channels-into-width",
            U85,
            lambda: nn.Conv2d(128, 128, 3, 1, 1),
            (1, 14, 14, 128),
            1.1,
        ),
    ],
)
def test_an_alternative_keeps_the_integers_in_fewer_cycles(name, target, layer, shape, factor):
    build = Compiler(channels_last(layer()), [shape], target)
    (site,) = (site_of(op) for op in all_ops(build.module) if op.name == "nn.conv")
    options = {"memory_mode": "Sram_Only"} if target == U85 else {}
    assert build.saving(build(options=options), build({site: name}, options=options)) > factor


class Shortcut(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.stem = nn.Conv2d(16, channels, 1)
        self.main, self.side = (nn.Conv2d(channels, 64, size, 2, size // 2) for size in (3, 1))

    def forward(self, x):
        x = self.stem(x)
        return self.main(x) + self.side(x)


@pytest.mark.parametrize(("channels", "factor"), [(16, 1), (64, 1.2)])
def test_a_strided_shortcut_leaves_its_input_in_bricks(channels, factor):
    build = Compiler(channels_last(Shortcut(channels)), [(1, 56, 56, 16)], U85)
    small = {"options": {"sram_bytes": 40_000}}
    assert build.saving(build(disable=["read-unused-end"], **small), build(**small)) > factor


@pytest.mark.parametrize(("kernel", "is_copied"), [(9, True), (1, False)])
def test_thin_pixels_are_fetched_from_dram_once(kernel, is_copied):
    model = channels_last(nn.Conv2d(4, 32, kernel, padding=kernel // 2), nn.MaxPool2d(2))
    build = Compiler(model, [(1, 120, 120, 4)], U85)
    saving = build.saving(build(disable=["stage-thin-pixels"]), build())
    assert saving > 1.2 if is_copied else saving == 1


@pytest.mark.parametrize(("heads", "shared"), [(4, 2), (1, 1)])
def test_attention_is_tiled_to_fit_the_sram(heads, shared):
    def model(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    build = Compiler(model, [(1, heads, 200, 16), *[(1, shared, 200, 16)] * 2], U85)
    budget = {"options": {"memory_mode": "Shared_Sram", "sram_bytes": 100_000}}
    whole, tiled = build(options={"memory_mode": "Shared_Sram"}), build(**budget)
    build.saving(whole, tiled)
    assert op_counts(whole.module)["tosa.matmul"] == 2 < op_counts(tiled.module)["tosa.matmul"]
    assert whole.report()["vela"]["sram_bytes"] > 100_000


def test_attention_that_can_spill_gets_only_so_many_tiles(monkeypatch):
    build = Compiler(F.scaled_dot_product_attention, [(1, 2, 400, 16)] * 3, U85)
    unlimited = op_counts(build().module)["tosa.matmul"]
    monkeypatch.setattr(memory, "_MOST_TILES", 5)
    assert 2 * 2 < op_counts(build().module)["tosa.matmul"] <= 2 * 5 < unlimited


@pytest.mark.parametrize("channels", [1, 8])
def test_padding_at_one_end_is_the_convolutions_own(channels):
    pad = Call(lambda x: F.pad(x, (0, 1, 0, 1)))
    build = Compiler(channels_last(pad, nn.Conv2d(channels, 8, 3, 2)), [(1, 8, 8, channels)], U55)
    assert op_counts(build().module)["tosa.pad"] == 0


def test_a_faint_row_beside_a_massive_one_is_normalized():
    x = torch.randn(16, 768)
    x[0, 447] = 3000
    how = {"quantize": "a16w8", "calibration": [(x,)], "check": False}
    norm = nn.LayerNorm(768)
    assert snr(norm(x)[1:].detach(), fxdsl.compile(norm, (x,), target=U85, **how).run(x)[1:]) > 22


def test_a_cache_that_attention_transposes_stays_an_output():
    def step(x, place, keys, values):
        keys.index_copy_(2, place, x), values.index_copy_(2, place, x)
        return F.scaled_dot_product_attention(x, keys, values)

    inputs = torch.randn(1, 2, 1, 8), torch.tensor([3])
    model = Call(step, keys=torch.zeros(1, 2, 32, 8), values=torch.zeros(1, 2, 32, 8))
    how = {"quantize": "int8", "calibration": [inputs], "check": False}
    artifact = fxdsl.compile(export(model, inputs), target=U85, **how)
    assert snr(model(*inputs), artifact.run(*inputs)) > 25


@pytest.mark.parametrize(
    ("function", "low", "high", "tables"),
    [(F.silu, -300, 2, 2), (torch.sqrt, 0, 9, 2), (torch.tanh, -3, 3, 1), (torch.floor, -9, 9, 0)],
)
def test_a_sharp_bend_at_zero_gets_a_finer_table_and_no_gather(function, low, high, tables):
    x = torch.cat([torch.linspace(low, high, 4000), torch.linspace(0, 0.3, 100)])
    how = {"quantize": "a16w8", "calibration": [(x,)], "check": False, "min_snr": 5}
    artifact = fxdsl.compile(export(function, (x,)), target=U85, **how)
    counts, (ports,) = op_counts(artifact.module), artifact.report()["methods"].values()
    assert (counts["tosa.table"], counts["tosa.gather"]) == (tables, tables == 0)
    first, last = ports["inputs"][0]["scale"], ports["outputs"][0]["scale"]
    if tables:
        assert (artifact.run(x) - function((x / first).round() * first)).abs().max() < 70 * last


def test_a_chain_of_a_high_rank_is_still_one_table():
    x = torch.randn(1, 3, 4, 6, 6)
    how = {"quantize": "int8", "calibration": [(x,)], "check": False}
    artifact = fxdsl.compile(export(F.normalize, (x,)), target=U85, **how)
    assert snr(F.normalize(x), artifact.run(x)) > 20
