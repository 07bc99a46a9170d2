"""Each lowering on the HTP emulator, against eager PyTorch. Related ops share one graph."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from fxdsl.dialects.function import all_ops
from tests.cases import CASES
from tests.support import assert_on_target, op_counts

torch.manual_seed(0)
R = torch.randn


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


class Several(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)
        for parameter in self.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)

    def forward(self, x):
        return [layer(x) for layer in self.layers]


BIG = ints(7, -7, 100_001, -16_777_217, 16_777_219, 2**29 + 1)
OPS = {
    "arithmetic": (
        lambda a, b, c: (a + b, a - c, b * c, a / b, a.maximum(b), a.minimum(c), -a, a.abs()),
        R(2, 3, 5), R(3, 1) + 3, R(()),
    ),
    "functions": (
        lambda x: (x.exp(), x.log(), x.sqrt(), x.rsqrt(), 1 / x, x**1.7, 2**x, x.sin(), x.cos()),
        torch.rand(4, 9) * 4 + 0.1,
    ),
    "activations": (
        lambda x: (
            x.relu(), x.tanh(), x.sigmoid(), x.atan(), x.erf(), x.clamp(-1, 0.5), x.clamp(max=1),
            F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.elu(x, 0.5), F.softplus(x),
            F.hardswish(x), F.hardsigmoid(x), F.leaky_relu(x, 0.2), F.leaky_relu(x, -2.0),
        ),
        R(2, 3, 17) * 3,
    ),
    "rounding": (
        lambda x: tuple(y.int() for y in (x.floor(), x.ceil(), x.round(), x.trunc(), x)),
        torch.tensor([-2.5, -1.5, -0.25, 0.5, 0.75, 1.5, 2.5, 1025.0, -2047.0]),
    ),
    "powers of zero and negatives": (
        lambda a, b: a**b, torch.tensor([0.0, 0, -2, -2, 3]), torch.tensor([0.0, 2, 3, -1, 0]),
    ),
    "logic": (
        lambda a, b: (
            a > b, a >= b, a == b, a != b, (a < 0) & (b < 1), (a < 0) | (b < 0), (a < 0) ^ (b < 0),
            ~(a > 0), torch.where(a > b, a, 2.0), (a > 0).any(1), (a > -2).all(),
        ),
        torch.randint(-2, 3, (3, 8)).float(), torch.randint(-2, 3, (8,)).float(),
    ),
    "casts to bool": (
        lambda x, n: (x.bool(), n.bool(), x.bool().float(), n.bool().long(), x.bool().half()),
        torch.tensor([0, 0.3, -1, 256]), ints(0, -1, 256, 3),
    ),
    "casts that wrap": (
        lambda n, b: (n.to(torch.uint8), n.to(torch.int8), b.int(), b.float(), b + b, n.half()),
        ints(-1, 300, -200, 127, 256), torch.tensor([-128, -1, 0, 100], dtype=torch.int8),
    ),
    "large integers stay exact": (
        lambda a, b: (
            a + b, a - b, a * b, a // b, a % b, a.div(b, rounding_mode="trunc"), -a, a.abs(),
            a.clamp(-16_777_217, 16_777_217), a.maximum(b), a == a + 1, a > a - 1, a.sum(),
            a.cumsum(0), a.amax(), a.amin(), torch.where(b > 0, a, b),
        ),
        BIG, ints(2, 2, -3, 5, -2, 3),
    ),
    "large integers move exactly": (
        lambda a, i: (
            a.T.contiguous(), a.flip(1), a[:, 1:], torch.cat([a, a]), a.repeat(2, 2), a[:, i],
            a.gather(1, i.expand(2, 2)), F.pad(a, (1, 0), value=5), a.index_copy(1, i, a[:, :2]),
            a.scatter(1, i.expand(2, 2), a[:, 1:]), (a[1, 1] + i.int()).argmax(),
        ),
        BIG.reshape(2, 3), torch.tensor([0, 2]),
    ),
    "linears": (Several(nn.Linear(6, 5), nn.Linear(6, 1, bias=False)), R(2, 3, 6)),
    "linear of a vector": (nn.Linear(6, 5), R(6)),
    "linear of rank 5": (nn.Linear(6, 5), R(2, 2, 3, 2, 6)),
    "products": (
        lambda a, b, c: (a @ b, a @ a.mT, a.mT @ a, c @ b, F.linear(a, c, c[:, 0]), b.mT @ c.T),
        R(2, 1, 4, 5), R(3, 5, 6), R(7, 5),
    ),
    "norms": (
        Several(
            nn.RMSNorm(8), nn.RMSNorm(8, 0.1, False), nn.RMSNorm((3, 8)), nn.LayerNorm(8),
            nn.LayerNorm(8, bias=False), nn.LayerNorm((4, 3, 8)), nn.GroupNorm(2, 4),
            nn.InstanceNorm2d(4, eps=0.5), nn.Softmax(3), nn.Softmax(1), nn.LogSoftmax(3),
        ),
        R(2, 4, 3, 8) + 0.5,
    ),
    "norms of low rank": (Several(nn.GroupNorm(2, 6), nn.RMSNorm(6), nn.LayerNorm(6)), R(3, 6)),
    "convolutions": (
        Several(
            nn.Conv2d(4, 6, 3, 2, 1), nn.Conv2d(4, 6, (1, 3), (2, 1), (0, 2), (1, 2), 2, False),
            nn.Conv2d(4, 4, 3, 1, 1, groups=4), nn.Conv2d(4, 8, 3, 2, 2, 2, groups=4),
            nn.Conv2d(4, 3, 2, 3, 3), nn.Conv2d(4, 3, 3, 2, 0, 2),
        ),
        R(2, 4, 9, 8),
    ),
    "transposed convolutions": (
        Several(
            nn.ConvTranspose2d(4, 3, 3, 2, 1, 1),
            nn.ConvTranspose2d(4, 3, (2, 3), (3, 1), 0, (2, 0)),
            nn.ConvTranspose2d(4, 6, 3, 2, 1, groups=2), nn.ConvTranspose2d(4, 2, 2, 1, dilation=2),
        ),
        R(1, 4, 5, 4),
    ),
    "pools": (
        Several(
            nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.MaxPool2d(2, 1, dilation=2),
            nn.AvgPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1, True, False), nn.AdaptiveAvgPool2d((2, 3)),
        ),
        R(2, 3, 8, 7) - 3,
    ),
    "one and three dimensions": (
        lambda a, b, v, w: (F.conv1d(a, v), F.max_pool1d(a, 2), F.conv3d(b, w), F.avg_pool3d(b, 2)),
        R(1, 2, 9), R(1, 2, 4, 4, 4), R(3, 2, 3), R(3, 2, 2, 2, 2),
    ),
    "resizing": (
        Several(
            nn.Upsample(scale_factor=(2, 3)), nn.Upsample((7, 3)),
            nn.Upsample((7, 3), mode="bilinear"),
            nn.Upsample((9, 6), mode="bilinear", align_corners=True),
        ),
        R(1, 2, 4, 5),
    ),
    "reductions": (
        lambda x: (
            x.sum(1), x.mean((0, 2)), x.amax(2), x.amin((0, 1)), x.sum(), x.argmax(1), x.argmin(),
            x.cumsum(1), x.cumsum(2), x.var(2),
        ),
        R(3, 4, 5).half().float(),
    ),
    "sorting": (
        lambda x: (*x.topk(3), *x.sort(stable=True), *x.sort(dim=0, descending=True, stable=True)),
        torch.randperm(40).reshape(4, 10).float(),
    ),
    "movement": (
        lambda x, i: (
            x.permute(2, 0, 1).contiguous(), x[:, 1::2, :3], x.flip(0, 2), torch.cat([x, -x, x], 1),
            F.pad(x, (1, 2, 0, 1), value=-1.5), x[:1].expand(2, 4, 4, 5), x[:, i], x[:, i[0]],
            x.gather(2, i.expand(3, 4, 2)), x.index_copy(1, i, x[:, :2]), (x > 0)[:, i],
        ),
        R(3, 4, 5), torch.tensor([3, 1]),
    ),
    "attention": (
        lambda q, k, v, keep: (
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
            F.scaled_dot_product_attention(q, k, v, keep, enable_gqa=True),
        ),
        R(1, 4, 5, 8), R(1, 2, 5, 8), R(1, 2, 5, 8), torch.ones(5, 5, dtype=torch.bool).tril(-1),
    ),
    "rank 6": (
        lambda x: (x.exp(), (x + x[:, :1]).sum(3), x.permute(5, 3, 1, 4, 2, 0).contiguous()),
        R(2, 3, 2, 3, 2, 3),
    ),
    "float16": (Several(nn.Linear(6, 5), nn.LayerNorm(6), nn.GELU()).half(), R(2, 3, 6).half()),
    "bfloat16": (Several(nn.Linear(6, 5), nn.RMSNorm(6), nn.SiLU()).bfloat16(), R(3, 6).bfloat16()),
}  # fmt: skip


@pytest.mark.parametrize("name", OPS)
def test_ops(name):
    model, *inputs = OPS[name]
    assert_on_target("qnn", model, inputs, 40)


@pytest.mark.parametrize("name", sorted(set(CASES) - {"argmax_index_arithmetic_exceeds_int32"}))
def test_reported_faults(name):
    assert_on_target("qnn", *CASES[name]())


def test_norms_and_linear_are_one_op_each():
    model = nn.Sequential(nn.RMSNorm(8), nn.Linear(8, 6), nn.LayerNorm(6))
    counts = op_counts(assert_on_target("qnn", model, [R(3, 8)]).module)
    assert counts == {"qnn.RmsNorm": 1, "qnn.FullyConnected": 1, "qnn.LayerNorm": 1}


@pytest.mark.parametrize(
    ("x", "count"),
    [
        (R(2, 3000).half().float(), 100),
        (torch.randint(-3, 4, (2, 3, 1000)).float(), 300),
        (torch.randint(-3, 4, (1, 10_000)).float(), 10_000),
        (torch.randint(-500, 500, (2, 1000), dtype=torch.int32) + (1 << 30), 700),
    ],
)
def test_long_sorts_keep_ties_in_order(x, count):
    def model(x):
        return [x.argsort(stable=True, descending=down)[..., :count] for down in (True, False)]

    counts = op_counts(assert_on_target("qnn", model, [x]).module)
    assert counts["qnn.TopK"] and counts.total() < 400


def test_top_k_has_no_more_ops_for_longer_rows():
    def model(x):
        return x.topk(100).values

    short, long = (assert_on_target("qnn", model, [R(1, n)], 60).module for n in (1000, 100_000))
    assert op_counts(short) == op_counts(long)


@pytest.mark.parametrize("reduce", ["sum", "amax", "prod"])
def test_scatter_compares_no_pair_of_a_place_and_an_update(reduce):
    def model(x, places, updates):
        return x.scatter_reduce(1, places, updates, reduce)

    inputs = R(2, 40_000), torch.randint(60, (2, 100)) * 600, R(2, 100)
    module = assert_on_target("qnn", model, inputs, 60).module
    assert max(op.output.size for op in all_ops(module)) == inputs[0].numel()


def test_sort_beyond_the_limit_is_refused():
    with pytest.raises(fxdsl.CompileError, match=r"\.py:\d+.*rows of up to 32768"):
        assert_on_target("qnn", lambda n: n.argsort(), [torch.zeros(40_000, dtype=torch.int32)])
