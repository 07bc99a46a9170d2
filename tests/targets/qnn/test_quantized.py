"""Integer graphs on the HTP emulator, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fxdsl.dialects.function import all_ops
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.tensors import encoding
from tests.cases import dequant, int8_weight, qdq, quant
from tests.support import Call, assert_on_target, op_counts

torch.manual_seed(0)
R = torch.randn
Q = torch.ops.quantized_decomposed
UP = nn.Upsample(scale_factor=2)
BIASED_MASK = R(4, 4) + torch.full((4, 4), -torch.inf).triu(1)
MIN_SNR = {"int8": 22, "a16w8": 38, "a16w4": 17}


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 64, 3, 2, 1)
        self.depthwise = nn.Conv2d(64, 64, 3, 1, 1, groups=64)
        self.up = nn.ConvTranspose2d(4, 4, 2, 2)
        self.norms = nn.ModuleList([nn.RMSNorm(64), nn.LayerNorm(64)])
        self.group_norm, self.wide = nn.GroupNorm(2, 4), nn.Linear(64, 320)
        for parameter in self.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)

    def forward(self, x):
        y = self.depthwise(self.conv(x).relu())
        a, b = (norm(y.flatten(2).mT) for norm in self.norms)
        picks = torch.tensor([0, 0, 1, 2, 5] * 8)
        return (
            (self.wide(a), F.scaled_dot_product_attention(a, b * 0.1, b, is_causal=True)),
            (self.up(x), self.group_norm(x), F.avg_pool2d(x, 3, 1, 1), x.mean((2, 3))),
            (x.tanh(), x.sigmoid(), F.gelu(x), F.silu(x), F.hardsigmoid(x), F.leaky_relu(x, 0.2)),
            (torch.cat([x, x * x - 1], 1), F.pad(x, (1, 2), value=0.5), x[:, :, picks], x.erf()),
        )


@pytest.mark.parametrize("scheme", MIN_SNR)
def test_scheme(scheme):
    x = R(1, 4, 8, 8)
    options = {"quantize": scheme, "calibration": [(x,)]}
    ops = list(all_ops(assert_on_target("qnn", Layers(), [x], MIN_SNR[scheme], **options).module))
    weights = [op.inputs[1] for op in ops if op.kind in (qnn.Conv2d, qnn.FullyConnected)]
    wanted = ["AXIS_SCALE_OFFSET"] * 2
    if scheme == "a16w4":
        wanted = ["BW_AXIS_SCALE_OFFSET", "BLOCKWISE_EXPANSION"]
    assert [encoding(weight.type)[0] for weight in weights] == wanted
    (norm,) = (op for op in ops if op.kind is qnn.RmsNorm)
    assert norm.inputs[2].quant not in (None, norm.output.quant)


def outer_square(x):
    return x[:, :, None] * x[:, None]


# By name: the scheme, the model and its inputs.
HAZARDS = {
    "a clamp alone": ("int8", nn.ReLU6(), R(1, 16) * 9),
    "a faint tanh": ("int8", lambda x: (x / 30).tanh(), R(4, 16)),
    "an outer square": ("int8", outer_square, R(180, 3)),
    "a mask of many values": ("int8", lambda x: (x + BIASED_MASK).softmax(1), R(4, 4)),
    "padded channels": ("int8", lambda x: F.pad(x, (0, 2, 1, 2), value=1), R(7, 4, 6, 1)),
    "a bias that varies": ("int8", Call(lambda x, b, w: F.linear(x, w, b), w=R(8, 8)), *R(2, 8)),
    "a gamma that varies": ("a16w8", lambda x, w: F.layer_norm(x, [3], w), R(128, 3), R(3)),
    "a narrow embedding": ("a16w8", nn.Embedding(4, 16), torch.randint(4, (64,))),
    "nearest pixels": ("a16w8", lambda x: torch.cat([y := UP(x), y * 3]), R(1, 3, 4, 4)),
    "a bias after a sigmoid": ("a16w8", nn.Sequential(nn.Sigmoid(), nn.Linear(4, 16)), R(12, 4)),
    "faint scores": ("a16w8", lambda x: (x @ x.T).softmax(1), R(4, 8) / 50),
    "unequal strides": ("a16w8", nn.Conv2d(8, 32, 1, (3, 1)), R(1, 8, 4, 3)),
    "sum, then choice": ("a16w8", lambda x, y, c: (x + y).where(c, x), *R(2, 8, 3), R(8, 1) > 0),
    "a negative alpha": ("a16w8", lambda x: F.elu(-x.abs(), -0.25), R(4, 16)),
    "a padded kernel as large as the image": ("a16w8", nn.Conv2d(8, 3, 3, 3, 1), R(2, 8, 3, 3)),
}  # fmt: skip


@pytest.mark.parametrize("name", HAZARDS)
def test_hazard(name):
    scheme, model, *inputs = HAZARDS[name]
    assert_on_target("qnn", model, inputs, quantize=scheme, calibration=[inputs])


@pytest.mark.parametrize("scheme", ["int8", "a16w8"])
def test_a_relu_is_only_the_end_of_a_range(scheme):
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 1)), R(1, 3, 8, 8)
    artifact = assert_on_target("qnn", model, [x], quantize=scheme, calibration=[(x,)])
    assert "qnn.Relu" not in op_counts(artifact.module)


def test_a_single_output_keeps_its_blocks():
    x = R(64, 128)
    options = {"quantize": "a16w4", "calibration": [(x,)]}
    assert_on_target("qnn", nn.Linear(128, 1), [x], MIN_SNR["a16w4"], **options)


def test_float_module_among_integer_ones():
    model, x = nn.Sequential(*(nn.Linear(8, 8) for _ in range(3))), R(4, 8)
    options = {"quantize": "int8", "calibration": [(x,)], "precision": {"1": "float", "2": "a16w8"}}
    module = assert_on_target("qnn", model, [x], 28, **options).module
    linears = [
        op.output.type.storage.name for op in all_ops(module) if op.kind is qnn.FullyConnected
    ]
    assert linears == ["uint8", "float32", "uint16"]


def rounded(x, scale, zero_point, lowest, highest, dtype):
    limits = scale, zero_point, lowest, highest, dtype
    return Q.dequantize_per_tensor(Q.quantize_per_tensor(x, *limits), *limits)


def per_channel(weight, scales, zero_points):
    return Q.dequantize_per_channel(weight, scales, zero_points, 0, -128, 127, torch.int8)


WEIGHT = {"w": int8_weight(4, 8), "s": torch.rand(4) / 100 + 0.01, "z": torch.tensor([3, 0, -9, 1])}
GRAPHS = {
    "narrow limits": (lambda x: rounded(qdq(x, 0.02) * 2, 0.1, 2, -8, 7, torch.int8), R(4, 8)),
    "a bare pair": (lambda x: qdq(x + 1, 0.05, -128).abs(), R(4, 8)),
    "softmax with a zero point": (lambda x: qdq(qdq(x, 0.03).softmax(1), 1 / 127), R(4, 4)),
    "a clamp beyond the range": (
        Call(
            lambda x, w: qdq(F.conv2d(qdq(x, 0.03), dequant(w, 0.004)).clamp(0, 6), 0.03),
            w=int8_weight(4, 3, 3, 3),
        ),
        R(1, 3, 6, 6),
    ),
    "mixed widths": (
        lambda x: qdq(qdq(x, 0.03, 5) + rounded(x * x, 3e-4, 0, -32767, 32767, torch.int16), 0.1),
        R(4, 8),
    ),
    "weights of every kind": (
        Call(
            lambda x, w, s, z: (
                qdq(F.linear(qdq(x, 0.03), per_channel(w, s, z * 0), s * 50), 0.08),
                qdq(F.linear(qdq(x, 0.03), per_channel(w, s, z)), 0.08),
                qdq(F.linear(qdq(x, 0.03), dequant(w, 0.01, 7)), 0.08),
                qdq(qdq(x, 0.03) @ per_channel(w, s, z * 0).T, 0.08),
                F.linear(x, per_channel(w, s, z * 0)),
            ),
            **WEIGHT,
        ),
        R(3, 8),
    ),
    "a resize to another scale": (
        lambda x: qdq(F.interpolate(qdq(x, 0.03), scale_factor=2), 0.07), R(1, 3, 4, 4),
    ),
    "integers in and out": (
        lambda n: (quant(dequant(n, 0.05, 3).relu(), 0.05, -100), dequant(n, 0.1), n.int()),
        torch.randint(-128, 128, (4, 8), dtype=torch.int8),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", GRAPHS)
def test_graph_with_its_own_scales(name):
    model, *inputs = GRAPHS[name]
    assert_on_target("qnn", model, inputs)


def test_signed_activations_cost_no_conversion():
    def model(x):
        return qdq(qdq(qdq(x, 0.03, -5).abs(), 0.02, -128) + qdq(x, 0.03, -5), 0.05)

    counts = op_counts(assert_on_target("qnn", model, [R(4, 8)]).module)
    assert counts["qnn.Quantize"] == counts["qnn.Dequantize"] == 1
    assert "qnn.Convert" not in counts
