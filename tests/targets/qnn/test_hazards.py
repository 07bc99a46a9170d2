"""What float16 cannot hold, and what HTP accepts and then computes wrongly."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from tests.support import Call, assert_on_target, export

torch.manual_seed(0)
R = torch.randn
LOWEST = torch.finfo(torch.float32).min
KEEP = torch.tensor([[True, True, False], [True, False, False], [False, True, True]])


def convolved(image, weight, *options):
    """A convolution of a channels-last image, so that no transpose stands before it."""
    return F.conv2d(image.permute(0, 3, 1, 2), weight, None, *options)


HAZARDS = {
    "masks": (
        lambda x, keep: (
            x.masked_fill(~keep, -torch.inf).softmax(1), x.masked_fill(~keep, LOWEST).softmax(1),
            (x + (1 - keep.float()) * LOWEST).softmax(1), (x - ~keep * 1e9).softmax(1),
            (x + torch.full((3, 3), LOWEST).triu(1) + torch.where(keep, 0, LOWEST)).softmax(1),
            x.masked_fill(~keep, -torch.inf).amax(1), (x / 9).masked_fill(keep, -1e9).exp(),
            x.masked_fill(~keep, -torch.inf) == -torch.inf,
        ),
        R(3, 3) * 30 - 40, KEEP | torch.eye(3, dtype=torch.bool),
    ),
    "a mask as an input": (
        lambda x, mask: (x + mask).softmax(1), R(3, 3) * 5, torch.where(KEEP, 0, -torch.inf),
    ),
    "squares beyond float16": (
        lambda x: (F.rms_norm(x, [8]), F.layer_norm(x, [8]), x * (x * x).mean(-1, True).rsqrt()),
        R(4, 8) * 5000,
    ),
    "lengths whose squares leave float16": (
        lambda large, small: (F.normalize(large), large.std(1), F.normalize(small)),
        R(4, 768) * 400, R(4, 8) * 2e-4,
    ),
    "factors beyond float16": (
        lambda small, large: (small * 1e6, large * 3e-8, large / 1e6, large / 50176, small / 1e-6),
        R(9) * 1e-2, R(9) * 1e4,
    ),
    "large divisors": (lambda a, b: a / b, R(4) * 1e4, torch.tensor([2e4, -3e4, 6e4, 1.7e4])),
    "epsilons below float16": (
        lambda x: (F.normalize(x), x / (x.abs().sum(1, True) + 1e-12)),
        torch.tensor([[0.0, 0], [3, 4]]),
    ),
    "large integers through float": (
        lambda x, n: (x.int(), n.float(), (x[3:] / 1e4).long().float()),
        torch.tensor([70001.0, -4097, 16777215, -17700]), torch.tensor([70001, -4097]),
    ),
    "division by constants": (
        lambda n: (n // 4, n % 8, n.div(2, rounding_mode="trunc"), n & 12),
        torch.arange(-9, 9, dtype=torch.int32),
    ),
    "angles at late positions": (
        lambda n: ((angles := n[:, None] * 1e4 ** -torch.linspace(0, 1, 8)).sin(), angles.cos()),
        torch.tensor([0, 1, 100, -7, 2001, 30001, 100001]),
    ),
    "scores far apart": (lambda x: x.log_softmax(1)[:, 0], torch.tensor([[314.0, 1], [1, 2]])),
    "integers of rank 5": (lambda n: (n.amax((1, 4)), n > 2), torch.randint(5, (2, 3, 2, 2, 3))),
    "a square transpose": (lambda x: x.permute(0, 2, 3, 1).reshape(1, 64) * 2, R(1, 8, 1, 8)),
    "a hard sigmoid after a ReLU": (lambda x: F.hardsigmoid(x.relu()), R(9, 7, 8) * 3),
    "a shift and then a scale": (Call(lambda x, v: (x + v) * 0.7, v=R(16)), R(12, 16)),
    "a sigmoid of a product": (lambda x, y: (x * y).sigmoid(), R(3, 32, 32), R(32, 1)),
    "a norm and a linear between reshapes": (
        nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.Unflatten(2, (4, 4))), R(4, 4, 16),
    ),
    "nine rows of heads": (lambda x: F.rms_norm(x, [64]), R(1, 9, 16, 64)),
    "norms of few channels": (
        Call(lambda x, w: (F.rms_norm(x, [8], w), F.layer_norm(x, [8], w, w)), w=R(8)),
        R(1, 16, 4, 8),
    ),
    "windows on cut and joined images": (
        Call(
            lambda x, w: (
                convolved(x[:, :, 5:38], w), convolved(x.tanh()[:, 3:], w),
                convolved(torch.cat([torch.zeros(1, 16, 5, 8), x], 2), w),
            ),
            w=R(4, 8, 3, 3),
        ),
        R(1, 16, 45, 8),
    ),
    "odd windows": (
        Call(
            lambda x, w, one, two: (
                F.conv2d(x, w, padding=(3, 1)), F.conv2d(x, one, stride=4, groups=40),
                F.conv2d(x, two, stride=3, groups=40), F.conv2d(x, two, dilation=2, groups=40),
                F.avg_pool2d(x, 3, 1, (1, 0), False, False), F.max_pool2d(x, (3, 1), 2),
            ),
            w=R(2, 40, 1, 2), one=R(40, 1, 3, 3), two=R(80, 1, 3, 3),
        ),
        R(1, 40, 18, 17),
    ),
    "padding": (
        lambda x, n: (F.pad(x, [1] * 8, value=1), F.pad(x, (0, 2)), F.pad(n, (0, 3), value=5)),
        R(3, 3, 5, 5), torch.randint(9, (3, 3, 5, 5)),
    ),
    "a padded kernel as large as the image": (nn.Conv2d(8, 3, 3, 3, 1), R(2, 8, 3, 3)),
    "kernels that overhang one channel": (
        Call(lambda x, w: convolved(x, w, (1, 2), (2, 1)), w=R(3, 1, 5, 2)), R(1, 3, 1, 1),
    ),
    "the dilation of one tap": (
        Call(lambda x, w: convolved(x, w, 1, (1, 0), (1, 2)), w=R(3, 3, 3, 1)), R(1, 4, 1, 3),
    ),
    "one window between reshapes": (
        Call(lambda x, w: F.conv1d(x.mT, w), w=R(3, 2, 3)), R(1, 3, 2),
    ),
    "narrow rows of integers": (
        lambda table, rows: table[rows], torch.randint(1, 99, (3, 2)), torch.randint(3, (192,)),
    ),
    "an outer product of integers": (
        lambda a, b: (a.view(1, 4, 2, 48) * b.view(2, 4, 1, 48)).flatten(),
        *torch.randint(-9, 9, (2, 384), dtype=torch.int32),
    ),
    "a slope on rank 0": (F.leaky_relu, torch.tensor(-2.0)),
    "float16 padding": (lambda x: F.pad(x, (1, 2, 1, 1), value=1), R(2, 13).half()),
    "int8 reshaped": (lambda n: n.view(3, 2, 1, 2, 2).float(), torch.arange(-12, 12).char()),
    "one channel": (
        lambda x: ((x + torch.tensor([[[1.0]], [[3]]])) * 2.7, x @ torch.arange(6.0)[None]),
        R(1, 2, 10, 1),
    ),
    "weights that vary": (
        lambda x, w: (F.conv1d(x, w, None, 3, 1), F.conv1d(x, w, None, 1, 1, 2)),
        R(1, 1, 3), R(3, 1, 3),
    ),
    "a choice by a table of integers": (
        lambda n, x: torch.where(n == torch.arange(4).view(4, 1, 1), x, 0),
        torch.randint(4, (1, 32, 1)), R(4, 32, 128),
    ),
    "a linear between reshapes": (
        Call(
            lambda x, y, w: (F.linear(x.flatten(2), w), F.linear(y.flatten(2), w).view(y.shape)),
            w=R(16, 16),
        ),
        R(4, 4, 4, 4), R(1, 9, 4, 4),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", HAZARDS)
def test_hazard(name):
    model, *inputs = HAZARDS[name]
    assert_on_target("qnn", model, inputs, 35)


def test_functions_on_every_float16():
    bits = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = torch.from_numpy(bits[np.isfinite(bits)]).float()
    functions = [torch.exp, torch.atan, torch.log, torch.round, F.softplus, lambda v: 2**v]
    program = export(lambda v: [f(v) for f in functions], [x])
    # By default these inputs are refused, since some of the results leave float16.
    artifact = fxdsl.compile(program, target="qnn", check=False, disable=["fit-float16-range"])
    for function, actual in zip(functions, artifact.run(x), strict=True):
        expected = function(x)
        fits = expected.abs() < 6e4
        torch.testing.assert_close(actual[fits], expected[fits], rtol=2e-2, atol=3e-3)
        assert (actual[expected > 7e4] > 6e4).all()


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x + 1e6,
        lambda x: x.masked_fill(x > 0, -torch.inf),
        Call(lambda x, w: F.linear(x, w), w=torch.tensor([[1, 2, 1e5]])),
    ],
)
def test_constant_beyond_float16_is_refused(model):
    with pytest.raises(fxdsl.CompileError, match="HTP computes in float16"):
        fxdsl.compile(export(model, [R(2, 3)]), target="qnn")


def test_max_pool_padding_never_wins_in_integers():
    x = -1 - torch.rand(1, 2, 5, 7)
    assert_on_target("qnn", nn.MaxPool2d(3, 2, 1), [x], quantize="int8", calibration=[(x,)])
