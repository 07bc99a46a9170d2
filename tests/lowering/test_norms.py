"""Recomposing and decomposing norms, from PyTorch code and against its numbers."""

import pytest
import torch
import torch.nn.functional as F

import fxdsl
from fxdsl.dialects.function import all_ops
from tests.cases import dequant
from tests.support import FORMS, Call, assert_interprets, canonical, export, op_counts


def mean_square(x, axis=-1):
    return x.pow(2).mean(axis, keepdim=True)


def centered(x, axis=-1):
    return x - x.mean(axis, keepdim=True)


def weighted(function, dtype=torch.float32, size=(8,)):
    return Call(function, w=torch.randn(size).to(dtype), b=torch.randn(size).to(dtype))


RMS_NORMS = {
    "functional": lambda x, w, b: F.rms_norm(x, (8,), w),
    "llama": lambda x, w, b: w * (x * torch.rsqrt(mean_square(x) + 1e-6)),
    "gemma": lambda x, w, b: x * torch.rsqrt(mean_square(x) + 1e-6) * (1 + w),
    "swapped": lambda x, w, b: (torch.rsqrt(1e-6 + mean_square(x)) * x) * w,
    "scale_first": lambda x, w, b: w * x * torch.rsqrt(mean_square(x) + 1e-6),
    "scale_on_root": lambda x, w, b: x * (torch.rsqrt(mean_square(x) + 1e-6) * w),
    "square_sqrt": lambda x, w, b: x / torch.sqrt(x.square().mean(-1, keepdim=True) + 1e-5) * w,
    "scale_then_divide": lambda x, w, b: w * x / torch.sqrt(mean_square(x) + 1e-5),
    "power": lambda x, w, b: x * ((x * x).mean(-1, keepdim=True) + 1e-6).pow(-0.5),
    "one_over_root": lambda x, w, b: x * (1 / (mean_square(x) + 1e-6) ** 0.5),
    "sum_over_n": lambda x, w, b: x * torch.rsqrt((x * x).sum(-1, keepdim=True) / 8 + 1e-6),
    "dropped_axis": lambda x, w, b: x * torch.rsqrt(x.pow(2).mean(-1) + 1e-6).unsqueeze(-1),
    "tensor_epsilon": lambda x, w, b: x * torch.rsqrt(mean_square(x) + torch.tensor([1e-3])),
    "no_epsilon": lambda x, w, b: x * torch.rsqrt(mean_square(x)),
    "other_axis": lambda x, w, b: x * torch.rsqrt(mean_square(x, 1) + 1e-6) * w[:, None],
}
LAYER_NORMS = {
    "functional": lambda x, w, b: F.layer_norm(x, (8,), w, b),
    "shift_only": lambda x, w, b: F.layer_norm(x, (8,), None, b),
    "by_hand": lambda x, w, b: w * centered(x) / torch.sqrt(mean_square(centered(x)) + 1e-5) + b,
    "variance": lambda x, w, b: (
        centered(x) * torch.rsqrt(x.var(-1, unbiased=False, keepdim=True) + 1e-5) * w + b
    ),
    "moments": lambda x, w, b: (
        centered(x) * torch.rsqrt(mean_square(x) - x.mean(-1, keepdim=True) ** 2 + 1e-5)
    ),
    "channels_first": lambda x, w, b: (
        centered(x, 1) / (mean_square(centered(x, 1), 1) + 1e-6).sqrt() * w[:, None] + b[:, None]
    ),
}
NEAR_MISSES = {
    "exponent_4": lambda x, w, b: x * torch.rsqrt(x.pow(4).mean(-1, keepdim=True) + 1e-6),
    "other_tensor": lambda x, w, b: x.relu() * torch.rsqrt(mean_square(x) + 1e-6),
    "epsilon_outside": lambda x, w, b: x / (mean_square(x).sqrt() + 0.1),
    "epsilon_varies": lambda x, w, b: x * torch.rsqrt(mean_square(x) + w.abs()),
    "wrong_count": lambda x, w, b: x * torch.rsqrt((x * x).sum(-1, keepdim=True) / 7 + 1e-6),
    "misaligned_axis": lambda x, w, b: x * torch.rsqrt(x.pow(2).mean(-1) + 1e-6).unsqueeze(1),
    "root_used_again": lambda x, w, b: (x * (r := torch.rsqrt(mean_square(x) + 1e-6)), r),
}


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("name", RMS_NORMS)
def test_rms_norm_is_one_op(name, form):
    module = canonical(weighted(RMS_NORMS[name]), [torch.randn(2, 8, 8)], form)
    assert op_counts(module) == {"nn.rms_norm": 1}


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("name", LAYER_NORMS)
def test_layer_norm_is_one_op(name, form):
    module = canonical(weighted(LAYER_NORMS[name]), [torch.randn(2, 8, 8) + 1], form)
    assert op_counts(module) == {"nn.layer_norm": 1}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_is_left_alone(name):
    module = canonical(weighted(NEAR_MISSES[name]), [torch.randn(2, 8, 8)])
    assert not op_counts(module)["nn.rms_norm"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, b: F.rms_norm(x, (8,)).relu() * w,
        lambda x, w, b: x * torch.rsqrt(mean_square(x, 1) + 1e-6) * w,
    ],
    ids=["relu_before_scale", "scale_along_other_axis"],
)
def test_factor_that_is_no_scale_stays_outside(function):
    counts = op_counts(canonical(weighted(function), [torch.randn(2, 8, 8)]))
    assert (counts["nn.rms_norm"], counts["nn.mul"]) == (1, 1)


def test_means_over_different_axes_make_no_layer_norm():
    def function(x):
        return centered(x, 1) * torch.rsqrt(mean_square(centered(x, 1)) + 1e-5)

    assert not op_counts(canonical(function, [torch.randn(2, 8, 8)]))["nn.layer_norm"]


def test_dequantized_scale():
    scale = torch.arange(8, dtype=torch.int8)
    model = Call(lambda x, w: RMS_NORMS["llama"](x, dequant(w, 0.1), None), w=scale)
    counts = op_counts(canonical(model, [torch.randn(2, 8)]))
    assert counts == {"quant.dequantize": 1, "nn.rms_norm": 1}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_upcast_keeps_its_precision(dtype):
    def function(x, w, b):
        return w * (x.float() * torch.rsqrt(mean_square(x.float()) + 1e-6)).to(dtype)

    model, inputs = weighted(function, dtype), [(torch.randn(2, 8) * 900).to(dtype)]
    module = canonical(model, inputs, decibels=40)
    assert op_counts(module) == {"nn.rms_norm": 1}
    fxdsl.run_pipeline(module, "decompose")
    assert_interprets(module, model, inputs, decibels=40)


def by_groups(x, w, b):
    grouped = centered(x.reshape(2, 4, -1))
    normalized = grouped * torch.rsqrt(mean_square(grouped) + 1e-5)
    return normalized.reshape(x.shape) * w[:, None, None] + b[:, None, None]


def by_instance(x, w, b):
    spread = x.var((2, 3), unbiased=False, keepdim=True)
    return centered(x, (2, 3)) / torch.sqrt(spread + 1e-5) * w[:, None, None] + b[:, None, None]


@pytest.mark.parametrize("function", [by_groups, by_instance])
def test_group_and_instance_norm(function):
    module = canonical(weighted(function), [torch.randn(2, 8, 3, 5)])
    assert op_counts(module) == {"nn.group_norm": 1, "nn.transpose": 2}


@pytest.mark.parametrize("shape", [(5,), (3, 5)])
@pytest.mark.parametrize("affine", ["none", "scale", "both"])
@pytest.mark.parametrize("native", [False, True])
def test_layer_norm_decomposes(shape, affine, native):
    def function(x, w, b):
        parameters = (w if affine != "none" else None), (b if affine == "both" else None)
        if native:
            return torch.native_layer_norm(x, shape, *parameters, 1e-3)
        return F.layer_norm(x, shape, *parameters)

    # Small values, so that a wrong epsilon shows.
    model, inputs = weighted(function, size=shape), [torch.randn(2, 3, 5) * 0.01]
    module = fxdsl.import_program(export(model, inputs))
    fxdsl.run_pipeline(module, "decompose")
    assert "nn.layer_norm" not in {op.name for op in all_ops(module)}
    assert_interprets(module, model, inputs)
