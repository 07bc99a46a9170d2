"""Each lowering, on Arm's reference model against eager PyTorch, in files that tosa-opt accepts."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fxdsl
from tests.targets.tosa.arm_tools import check

DECIBELS = {torch.float32: 100, torch.float16: 55, torch.bfloat16: 35}
each_float = pytest.mark.parametrize("dtype", DECIBELS, ids=str)
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, math.inf, -math.inf, math.nan]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Each(nn.ModuleList):
    def forward(self, x):
        return [layer(x) for layer in self]


@each_float
def test_float_arithmetic(dtype):
    def model(a, b):
        unary = [torch.abs, torch.neg, torch.floor, torch.ceil, torch.exp, torch.sin, torch.cos]
        unary += [torch.tanh, torch.erf, torch.sigmoid, torch.relu, F.relu6, F.gelu, F.silu]
        positive = [torch.log, torch.rsqrt, torch.sqrt, torch.reciprocal]
        binary = [torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum]
        binary += [torch.eq, torch.gt, torch.le]
        results = [f(a) for f in unary] + [f(a.abs()) for f in positive]
        return [*results, *(f(a, b) for f in binary), torch.where(b > 0, a, b)]

    inputs = torch.randn(2, 3, 8).to(dtype), torch.randn(8).to(dtype)
    check(model, *inputs, decibels=DECIBELS[dtype])


def test_infinities_and_nan():
    def model(x):
        functions = [torch.log, torch.rsqrt, torch.sqrt, torch.reciprocal, torch.exp, torch.relu]
        functions += [torch.tanh, torch.sigmoid, torch.erf, torch.sin, torch.floor, torch.isnan]
        pairs = x[:, None].maximum(x), x[:, None] >= x, x[:9].amax(), x.amin(), x.argmax()
        return *(f(x) for f in functions), *pairs, x.bool()

    check(model, torch.tensor(SPECIAL))


def test_powers_of_negative_bases():
    counts = check(
        lambda x, y: (x**3, x**-2, x**0.3, x**y, 2**y), torch.randn(9), torch.arange(9.0)
    )
    assert "tosa.pow" not in counts


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64])
def test_integer_arithmetic(dtype):
    def model(a, b):
        arithmetic = a + b, a - b, a * b, -a, a.abs(), a.maximum(b), a.clamp(3, 50), a > b, a == b
        bits = a & b, a | b, a ^ b, ~a, a << 2, a >> 1
        along = a.sum(1), a.amax(0), a.argmax(1), a.flip(1), a.t(), torch.where(a > b, a, b)
        return *arithmetic, *bits, *along, torch.div(a, b, rounding_mode="trunc")

    a, b = torch.randint(-128, 128, (3, 8)), torch.randint(1, 100, (8,))
    a[0, 0] = -128
    check(model, a.to(dtype), b.to(dtype))


def test_shifts_past_the_width():
    counts = torch.tensor([0, 5, 31, 32, 100, -1], dtype=torch.int32)
    check(lambda a, n: (a << n, a >> n), torch.tensor([[-77], [77]], dtype=torch.int32), counts)


def test_logic():
    def model(a, b):
        return a & b, a | b, a ^ b, ~a, a == b, a.any(1), a.all(), torch.cat([a, ~a]), a.sum()

    check(model, torch.rand(3, 4) > 0.3, torch.rand(4) > 0.5)


def test_casts_between_all_types():
    integers = [torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32]
    types = [*integers, *DECIBELS]
    values = torch.tensor([0, 0.4, 0.5, 1.5, 2.5, 2.9, 77.7, 100, -0.5, -1.5, -2.9, -100])
    inputs = [(values.abs() * 2 if t == torch.uint8 else values).to(t) for t in types]
    check(lambda *xs: [x.to(t) for x in xs for t in types], *inputs, decibels=200)


@each_float
def test_reductions(dtype):
    def model(x):
        norms = F.layer_norm(x, (6,)), F.rms_norm(x, (5, 6)), x.softmax(1), x.log_softmax(-1)
        return *norms, x.sum((0, 2)), x.mean(), x.prod(2), x.amax((1, 2)), x.amin(0), x.argmax(1)

    check(model, torch.randn(4, 5, 6).to(dtype), decibels=DECIBELS[dtype])


def test_float16_accumulates_in_float32():
    def model(x):
        image = x.view(1, 1, 64, 64)
        windows = F.avg_pool2d(image, 64), F.conv2d(image, image)
        return x.sum(), x @ x.t(), F.linear(x, x), *windows

    check(model, torch.ones(1, 4096, dtype=torch.float16), decibels=200)


@each_float
def test_convolutions_and_pools(dtype):
    layers = Each(
        [
            nn.Conv2d(4, 6, 3, padding=1),
            nn.Conv2d(4, 6, (3, 2), stride=(2, 3), padding=(1, 0), dilation=(1, 2), bias=False),
            nn.Conv2d(4, 6, 1, stride=2),
            nn.Conv2d(4, 8, 3, stride=2, padding=1, groups=4),
            nn.Conv2d(4, 6, 3, groups=2),
            nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1, output_padding=1),
            nn.ConvTranspose2d(4, 3, (2, 3), stride=3, output_padding=2, bias=False),
            nn.ConvTranspose2d(4, 4, 2, padding=2, dilation=2, groups=2),
            nn.MaxPool2d(3, 2, 1),
            nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.AvgPool2d(3, 2, 1),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        ]
    )
    check(layers.to(dtype), torch.randn(2, 4, 10, 8).to(dtype), decibels=DECIBELS[dtype])


def test_one_and_three_dimensions():
    check(Each([nn.Conv1d(2, 3, 3, 2, 1), nn.MaxPool1d(2)]), torch.randn(1, 2, 9))
    counts = check(nn.Conv3d(2, 3, (2, 3, 1), (1, 2, 2), (1, 0, 1)), torch.randn(1, 2, 4, 6, 6))
    assert counts["tosa.conv3d"] == 1


def test_windows_past_level_8k():
    check(Each([nn.MaxPool1d(2, 8200), nn.Conv1d(1, 1, 2, dilation=8200)]), torch.randn(1, 1, 8210))


@each_float
def test_products(dtype):
    def model(a, b, w, bias):
        matmuls = a @ b, a @ b[0, 0], a[0, 0] @ b, a[:, :1] @ b.transpose(0, 1), a @ b[:1].cos()
        attention = F.scaled_dot_product_attention(a, a, a, is_causal=True)
        return *matmuls, attention, F.linear(a, w, bias), F.linear(a[0, 0, 0], w)

    inputs = [torch.randn(s).to(dtype) for s in [(2, 3, 4, 5), (2, 1, 5, 6), (7, 5), (7,)]]
    check(model, *inputs, decibels=DECIBELS[dtype] - 5)


def test_resize():
    def model(x):
        modes = [("nearest", None), ("bilinear", False), ("bilinear", True)]
        return [
            F.interpolate(x, size, mode=mode, align_corners=corners)
            for size in [(10, 14), (13, 3), (2, 30), (1, 7)]
            for mode, corners in modes
        ]

    assert check(model, torch.randn(1, 2, 5, 7))["tosa.resize"] >= 9


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8, torch.bool], ids=str)
def test_movement(dtype):
    def model(x, picks):
        views = x.permute(2, 0, 1), x.flatten(1), x[:, :1].expand(2, 4, 3, 5), x.flip(0, 2)
        slices = x[1:, 1:, 2:4], x[..., ::2], torch.cat([x, x[:, :1]], 1), F.pad(x, (1, 2), value=1)
        gathers = x[picks], x[:, :, picks], x.gather(2, picks.expand(4, 3, 2))
        return *views, *slices, *gathers, x.index_copy(1, picks, x[:, :2].flip(0))

    x = (torch.rand(4, 3, 5) * 255).to(dtype) if dtype != torch.bool else torch.rand(4, 3, 5) > 0.5
    check(model, x, torch.tensor([2, 0]), decibels=200)


def test_slices_of_several_axes_are_one_op():
    assert check(lambda x: x[1:, :2, 1:3], torch.randn(3, 4, 5)) == {"tosa.slice": 1}


def test_concat_of_more_than_64_parts():
    assert check(lambda x, y: torch.cat([x, y] * 40), *torch.randn(2, 3))["tosa.concat"] == 3


def test_rank_zero_and_rank_seven():
    def model(s, x):
        return s * 2, s.exp() + x, x.sum(), s[None], (x + x.flip(3)).permute(0, 2, 1, 4, 3, 5)

    check(model, torch.tensor(0.5), torch.randn(2, 1, 2, 3, 2, 2))
    check(lambda x: (x.view(2, 2, 2, 2, 2, 2, 2).transpose(2, 5) + 1).flatten(), torch.randn(128))


def test_outputs_that_are_inputs_constants_or_duplicates():
    def model(unused, x, ids):
        y = x.tanh()
        return y, x, y, torch.arange(3), ids, torch.ones(200, 200), x

    check(model, torch.randn(2), torch.randn(3), torch.tensor([4, 5]))


def test_empty_inputs_and_outputs():
    check(
        lambda e, x: (e + 1, torch.cat([e, x]), x[:0], e.sum(0)), torch.ones(0, 2), torch.ones(1, 2)
    )
    assert check(lambda e: (e.exp(), e), torch.ones(2, 0)) == {}


def test_inputs_and_outputs_above_rank_six_are_vectors():
    check(lambda x: (x.exp().transpose(0, 6), x.sum(2), x), torch.randn(2, 1, 3, 1, 2, 1, 4))


def test_an_index_out_of_range_is_an_error():
    artifact = fxdsl.compile(nn.Embedding(4, 2), (torch.tensor([1]),), target="tosa")
    with pytest.raises(fxdsl.CompileError, match="index is out of range"):
        artifact.run(torch.tensor([4]))
