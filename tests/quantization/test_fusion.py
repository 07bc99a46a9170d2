"""PT2E graphs keep their own scales."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from fxdsl.dialects.function import all_ops
from tests.cases import CASES, qdq
from tests.quantization import pt2e
from tests.support import (
    assert_interprets,
    assert_matches,
    assert_on_target,
    export,
    op_counts,
)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6())
        self.head = nn.Linear(16, 24)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x), 2)
        x = torch.cat([x + self.block(x), x], 1)
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


def fused(program):
    module = fxdsl.import_program(program)
    fxdsl.run_pipeline(module, "canonicalize,optimize-layout,fuse-quantization")
    return module


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("quantizer", "options"),
    [
        ("xnnpack", {"is_per_channel": True}),
        ("arm", {"is_per_channel": False}),
        slow("qualcomm", {"scheme": "use_16a4w"}),
        slow("xnnpack", {"is_qat": True}),
        slow("arm", {"is_per_channel": True}),
        slow("arm", {"is_qat": True}),
        slow("arm", {"bits": 16}),
        slow("qualcomm", {"is_conv_per_channel": True}),
    ],
)
def test_a_quantizers_graph_becomes_integers_with_its_scales(quantizer, options):
    inputs = (torch.randn(1, 3, 10, 10),)  # a mean of 25 has no ties, which targets round apart
    made = getattr(pt2e, quantizer)(**options)
    program = pt2e.quantized(Network().eval(), inputs, made, "is_qat" in options)
    module, expected = fused(program), program.module()(*inputs)
    assert all(op.is_quantized for op in all_ops(module) if not op.kind.is_constant)
    assert op_counts(module)["quant.dequantize"] == 1
    assert_interprets(module, program.module(), inputs, decibels=45)
    for target in ("tosa", "qnn", "ethos-u85-256"):
        assert_matches(expected, fxdsl.compile(program, target=target).run(*inputs), 35)


@pytest.mark.parametrize("target", ["tosa", "qnn"])
@pytest.mark.parametrize(
    "name", ["linear_quantized_then_reshape", "clamp_sharing_qparams_through_cat"]
)
def test_hand_written_graphs(name, target):
    assert_on_target(target, *CASES[name](), decibels=35)


def test_a_norm_with_inner_scales_keeps_each_rounding():
    def norm(x):
        x = qdq(x, 0.03)
        mean = qdq(qdq(x * x, 0.06, -128).mean(-1, keepdim=True), 0.02, -128)
        return qdq(x * qdq(qdq(mean + 1e-5, 0.02, -128).rsqrt(), 0.01, -128), 0.03)

    inputs = (torch.randn(4, 16),)
    module = fused(export(norm, inputs))
    assert "nn.rms_norm" not in op_counts(module)
    assert_interprets(module, norm, inputs)


def test_a_norm_with_scales_at_its_edges_is_one_integer_op():
    def norm(x):
        x = qdq(x, 0.03)
        return qdq(x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5), 0.03)

    inputs = (torch.randn(4, 16),)
    module = fused(export(norm, inputs))
    assert [op.is_quantized for op in all_ops(module) if op.name == "nn.rms_norm"] == [True]
    assert_interprets(module, norm, inputs)


def test_float_parts_stay_float_or_are_named():
    def model(x):
        return qdq(qdq(x, 0.03).exp() + x, 0.05)

    inputs = (torch.randn(4, 16),)
    assert_on_target("tosa", model, inputs)
    with pytest.raises(fxdsl.CompileError, match=r"\.py:\d+.*nn.add.*no floats"):
        fxdsl.compile(export(model, inputs), target="ethos-u85-256")
