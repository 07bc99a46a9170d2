"""Ordinary layers at the sizes where Vela's limits start."""

import pytest
import torch
from torch import nn

from tests.support import assert_on_target

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def depthwise(channels, *arguments, layer=nn.Conv2d, **options):
    return layer(channels, channels, *arguments, groups=channels, **options)


def uncounted(*arguments):
    return nn.AvgPool2d(*arguments, count_include_pad=False)


# By name: what builds the layer, and the shape of its input.
QUICK = {
    "padded 9x9 average": (lambda: uncounted(9, 1, 4), (1, 8, 16, 16)),
    "depthwise stride 4": (lambda: depthwise(8, 7, 4, 3), (1, 8, 32, 32)),
    "global pool": (lambda: nn.AdaptiveAvgPool2d(1), (1, 2, 384, 384)),
    "tall kernel": (lambda: nn.Conv2d(2, 4, (75, 1), padding=(37, 0)), (1, 2, 90, 6)),
    "tiled average": (lambda: nn.AvgPool2d(4), (2, 8, 34, 32)),
    "depthwise 1-D stride 5": (lambda: depthwise(8, 11, 5, 5, layer=nn.Conv1d), (2, 8, 203)),
    "counted padding": (lambda: nn.AvgPool2d(3, 1, 1), (1, 8, 12, 12)),
    "long transpose": (lambda: lambda x: x.mT, (1, 9, 70_001)),
}
LARGE = {
    "counted 9x9 average": (lambda: nn.AvgPool2d(9, 1, 4), (1, 8, 16, 16)),
    "padded average by 4": (lambda: uncounted(11, 4, 5), (2, 8, 40, 41)),
    "average of a batch": (lambda: uncounted(3, 2, 1), (3, 8, 15, 15)),
    "average with ceil": (lambda: nn.AvgPool2d(12, 12, ceil_mode=True), (1, 8, 40, 40)),
    "adaptive average": (lambda: nn.AdaptiveAvgPool2d((6, 5)), (1, 8, 61, 47)),
    "pyramid pool": (lambda: nn.AdaptiveAvgPool2d(2), (1, 16, 64, 64)),
    "tall average": (lambda: nn.AvgPool2d((300, 1), 1), (1, 4, 320, 4)),
    "long 1-D average": (lambda: nn.AvgPool1d(400, 160), (1, 2, 16_000)),
    "moving average": (lambda: nn.AvgPool1d(25, 1, 12), (2, 7, 336)),
    "prime global pool": (lambda: nn.AdaptiveAvgPool2d(1), (1, 3, 263, 257)),
    "global pool of a batch": (lambda: nn.AdaptiveAvgPool2d(1), (4, 32, 56, 56)),
    "global window": (lambda: nn.AvgPool2d(300), (1, 2, 300, 300)),
    "global maximum": (lambda: nn.AdaptiveMaxPool2d(1), (1, 4, 384, 384)),
    "13x13 maximum": (lambda: nn.MaxPool2d(13, 1, 6), (1, 16, 20, 20)),
    "maximum by 4": (lambda: nn.MaxPool2d(4), (2, 8, 64, 65)),
    "maximum by 5": (lambda: nn.MaxPool2d(7, 5, 3), (1, 8, 64, 64)),
    "dilated maximum": (lambda: nn.MaxPool2d(3, 1, 1, 2), (1, 8, 20, 20)),
    "tall maximum": (lambda: nn.MaxPool2d((300, 2), 1), (1, 4, 320, 4)),
    "long 1-D maximum": (lambda: nn.MaxPool1d(3, 2, 1), (1, 4, 100_000)),
    "3-D pool": (lambda: nn.MaxPool3d(2, 2, 1), (1, 4, 8, 8, 8)),
    "9x9": (lambda: nn.Conv2d(3, 16, 9, padding=4), (1, 3, 64, 64)),
    "31x31 depthwise": (lambda: depthwise(16, 31, padding=15), (1, 16, 28, 28)),
    "67x67": (lambda: nn.Conv2d(1, 2, 67, padding=2), (1, 1, 70, 70)),
    "atrous": (lambda: nn.Conv2d(16, 16, 3, padding=24, dilation=24), (1, 16, 33, 33)),
    "dilated depthwise": (lambda: depthwise(16, 7, padding=9, dilation=3), (2, 16, 28, 28)),
    "dilated and strided": (lambda: nn.Conv2d(4, 8, 3, 4, 3, 3), (1, 4, 40, 40)),
    "dilation 256": (lambda: nn.Conv1d(8, 8, 3, dilation=256, padding=256), (1, 8, 2000)),
    "depthwise patches": (lambda: depthwise(16, 8, 8), (1, 16, 56, 56)),
    "grouped by 4": (lambda: nn.Conv2d(8, 8, 5, 4, 2, groups=2), (1, 8, 32, 32)),
    "multiplier": (lambda: nn.Conv2d(4, 12, 5, 4, 2, groups=4), (2, 4, 32, 32)),
    "waveform": (lambda: nn.Conv1d(1, 32, 10, 5), (1, 1, 80_000)),
    "sinc filters": (lambda: nn.Conv1d(1, 16, 251), (1, 1, 4000)),
    "frames": (lambda: nn.Conv1d(1, 64, 512, 160, 256), (2, 1, 16_000)),
    "long sequence": (lambda: nn.Conv1d(2, 4, 5, padding=2), (1, 2, 100_000)),
    "padding past the kernel": (lambda: nn.Conv2d(4, 4, 1, 2, 3), (1, 4, 9, 9)),
    "volume": (lambda: nn.Conv3d(3, 8, 3, (1, 4, 4), 1), (1, 3, 4, 24, 24)),
    "images": (lambda: nn.Conv2d(16, 4, 3, padding=1), (2, 16, 272, 272)),
    "upsampling by 4": (lambda: nn.ConvTranspose2d(8, 4, 8, 4, 2), (2, 8, 14, 14)),
    "upsampling by 2": (lambda: nn.ConvTranspose2d(8, 4, 4, 2, 1), (2, 8, 14, 14)),
    "vocoder": (lambda: nn.ConvTranspose1d(16, 8, 16, 8, 4), (1, 16, 200)),
    "1-D upsampling by 2": (lambda: nn.ConvTranspose1d(16, 8, 4, 2, 1), (1, 16, 200)),
    "nearest by 3": (lambda: nn.Upsample(scale_factor=3), (2, 8, 40, 40)),
    "nearest by 16": (lambda: nn.Upsample(scale_factor=16), (1, 4, 14, 14)),
    "bilinear by 8": (lambda: nn.Upsample(scale_factor=8, mode="bilinear"), (1, 4, 32, 32)),
    "from one pixel": (lambda: nn.Upsample((2, 2)), (1, 8, 1, 1)),
    "pixel shuffle": (lambda: nn.PixelShuffle(3), (1, 27, 96, 96)),
    "wide linear": (lambda: nn.Linear(70_000, 4), (1, 70_000)),
    "many outputs": (lambda: nn.Linear(8, 70_000), (2, 8)),
    "many rows": (lambda: nn.Linear(8, 8), (70_001, 8)),
    "long mean": (lambda: lambda x: x.mean(-1), (2, 100_000)),
    "mean of wide columns": (lambda: lambda x: x.mean(0), (5, 70_000)),
    "long softmax": (lambda: lambda x: (4 * x).softmax(-1), (1, 70_000)),
    "softmax over channels": (lambda: nn.Softmax(1), (1, 5, 272, 272)),
    "long norm": (lambda: nn.GroupNorm(1, 4), (1, 4, 160, 160)),
    "instance norm": (lambda: nn.InstanceNorm2d(4), (2, 4, 64, 64)),
    "long product": (lambda: lambda x: x @ x.mT, (2, 5, 3000)),
    "reflection": (lambda: nn.ReflectionPad2d(40), (1, 3, 64, 64)),
}


def check(target, build, shape, scheme="int8"):
    torch.manual_seed(0)
    x = torch.randn(shape) + 0.5
    how = {"quantize": scheme, "calibration": [(x,)], "options": {"effort": "off"}}
    assert_on_target(target, build(), (x,), 25, **how)


@pytest.mark.parametrize("name", QUICK)
def test_a_layer_past_the_limits_of_the_u55(name):
    check(U55, *QUICK[name])


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["int8", "a16w8"])
@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize("name", QUICK | LARGE)
def test_a_large_layer(name, target, scheme):
    if (name, target, scheme) == ("long product", U55, "a16w8"):
        scheme = "int8"  # which is all that its MATMUL takes
    check(target, *(QUICK | LARGE)[name], scheme)
