"""No-ops, folding and layout, from PyTorch code and against its numbers."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from fxdsl.dialects.function import all_ops
from tests.cases import dequant, quant
from tests.support import FORMS, Call, assert_interprets, canonical, export, op_counts


@pytest.mark.parametrize("form", FORMS)
def test_noops_vanish(form):
    def function(x):
        x = F.dropout(x.to(torch.float32, copy=True), 0.5, training=False)[:, 0:99].clone()
        torch._assert_async(torch.tensor(True), "never")
        return x.view(2, 3).permute(0, 1).expand(2, -1).contiguous().detach().tanh()

    inputs = [torch.randn(2, 3)]
    module = fxdsl.import_program(export(function, inputs, form))
    fxdsl.run_pipeline(module, "eliminate-noops")
    assert op_counts(module) == {"nn.tanh": 1}
    assert_interprets(module, function, inputs)


@pytest.mark.parametrize(
    ("scale", "zero_point", "left"), [(0.1, 3, 0), (0.2, 3, 1), (0.1, 4, 1), (0.1000001, 3, 1)]
)
def test_only_an_equal_dequantize_quantize_pair_vanishes(scale, zero_point, left):
    def function(x):
        return quant(dequant(x, 0.1, 3), scale, zero_point)

    inputs = [torch.arange(-128, 128, dtype=torch.int8)]
    assert op_counts(canonical(function, inputs))["quant.quantize"] == left


def test_cast_that_rounds_is_no_noop():
    assert op_counts(canonical(lambda x: x.half().float(), [torch.randn(9)])) == {"nn.cast": 2}


def test_masks_and_tables_fold_away():
    def function(x):
        positions = torch.arange(200)
        mask = torch.where(positions[:, None] >= positions, 0, -torch.inf)
        return x + (mask + (positions[:, None] * 0.5 ** torch.linspace(0, 9, 200)).cos())

    assert op_counts(canonical(function, [torch.randn(200, 200)])) == {"nn.add": 1}


def test_folding_does_not_blow_a_constant_up():
    module = canonical(lambda x: x + torch.full((300, 300), 2.0).exp(), [torch.randn(300, 300)])
    assert [op.output.size for op in all_ops(module) if op.kind.is_constant] == [1]


def test_tied_weights_stay_the_callers_one_tensor():
    table = torch.randn(200, 200)
    model = Call(lambda i, w: F.linear(F.embedding(i, w), w), w=table)
    module = canonical(model, [torch.tensor([[3, 1]])], "decomposed")
    (weight,) = (op.output for op in all_ops(module) if op.output.size == table.numel())
    assert np.shares_memory(weight.array, table.numpy())


def batch_norm(channels):
    norm = nn.BatchNorm2d(channels)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    return norm


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(3, 4, 3), batch_norm(4))
        self.second = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), batch_norm(4))
        self.last = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        x = self.first(x).relu()
        x = x + self.second(x) * x.mean((2, 3), keepdim=True).sigmoid()
        return self.last(F.pad(torch.cat((x, -x), 1)[:, :, 1:], (1, 1), value=2.0))


@pytest.mark.parametrize("form", FORMS)
def test_convolutions_absorb_their_neighbours_and_stay_channels_last(form):
    model, inputs = Block().eval(), [torch.randn(2, 3, 7, 6)]
    module = canonical(model, inputs, form)
    assert [op_counts(module)[f"nn.{name}"] for name in ("pad", "mul", "add")] == [1, 1, 1]
    fxdsl.run_pipeline(module, "optimize-layout")
    assert op_counts(module)["nn.transpose"] == 2
    assert_interprets(module, model, inputs)


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_batch_norm_folds_in_half_precision(dtype, form):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), batch_norm(4)).eval().to(dtype)
    module = canonical(model, [torch.randn(1, 3, 5, 5, dtype=dtype)], form, decibels=35)
    assert op_counts(module) == {"nn.conv": 1, "nn.transpose": 2}


def test_layer_with_another_user_is_not_scaled():
    def function(x, w):
        return (y := F.conv2d(x, w)) * 3, y

    counts = op_counts(
        canonical(Call(function, w=torch.randn(4, 3, 1, 1)), [torch.randn(1, 3, 2, 2)])
    )
    assert (counts["nn.conv"], counts["nn.mul"]) == (1, 1)


@pytest.mark.parametrize(
    ("pool", "name"),
    [
        (nn.AvgPool2d(1280, ceil_mode=True), "nn.mean"),
        (nn.MaxPool2d(4), "nn.amax"),
        (nn.AvgPool2d(3), "nn.avg_pool"),
        (nn.MaxPool2d(2, dilation=3), "nn.max_pool"),
    ],
)
def test_only_a_window_over_the_whole_image_is_a_reduction(pool, name):
    assert op_counts(canonical(pool, [torch.randn(1, 2, 4, 4)]))[name] == 1
