"""Quantized ops on Arm's reference model, against eager PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fxdsl
from fxdsl.dialects.interpreter import interpret
from fxdsl.dialects.text.parser import parse_module
from tests.quantization import pt2e
from tests.support import Call, assert_matches, assert_on_target, eager, op_counts, snr
from tests.targets.tosa.arm_tools import validate
from tests.targets.tosa.integer.operators import OPERATORS, operator


def check(model, inputs, scheme, decibels):
    artifact = assert_on_target(
        "tosa", model, inputs, decibels, quantize=scheme, calibration=[inputs]
    )
    validate(artifact.binary.serialize(".tosa"), "pro_int", "int16")
    return artifact


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name):
    """Rounding random inputs and outputs to 8 bits leaves about 40 dB, and 8-bit weights 48."""
    model, inputs = operator(name)
    has_weight = any(p.ndim > 1 for p in getattr(model, "parameters", tuple)())
    check(model, inputs, "int8", 29 if "softmax" in name else 34)
    check(model, inputs, "a16w8", 45 if has_weight else 65)


def test_four_bit_weights():
    check(*operator("linear"), "a16w4", 20)


@pytest.mark.parametrize("scheme", ["int8", "a16w8"])
def test_a_chain_is_one_table(scheme):
    counts = op_counts(check(*operator("chain"), scheme, 38).module)
    assert counts["tosa.table"] == 1
    assert "tosa.mul" not in counts


def test_a_chain_ends_where_another_tensor_joins():
    inputs = torch.randn(4, 32), torch.randn(4, 32)
    artifact = check(lambda x, y: (x.sin().exp() * y).tanh(), inputs, "int8", 30)
    assert op_counts(artifact.module)["tosa.table"] == 2


@pytest.mark.parametrize("function", [torch.rsqrt, torch.reciprocal, torch.log])
def test_a_curve_too_steep_for_one_table_gets_more(function):
    x = torch.cat([torch.linspace(0.02, 0.2, 200), torch.tensor([10.0])])
    assert op_counts(check(function, (x,), "a16w8", 42).module)["tosa.gather"] == 0


@pytest.mark.parametrize("norm", [F.layer_norm, F.rms_norm])
@pytest.mark.parametrize("eps", [1e-12, 1e-6])
def test_faint_rows_are_normalized_beside_loud_ones(norm, eps):
    x = torch.randn(4, 2048) * torch.tensor([[1], [0.1], [0.01], [0.002]])
    model = Call(lambda x: norm(x, (2048,), eps=eps))
    # The rows are about 4,000, 400, 40 and 8 LSBs large, and centring costs one bit.
    rows = zip(model(x), check(model, (x,), "a16w8", 25).run(x), (60, 52, 33, 19))
    assert all(snr(want, got) >= decibels for want, got, decibels in rows)


@pytest.mark.parametrize(("scheme", "decibels"), [("int8", 34), ("a16w8", 60)])
@pytest.mark.parametrize("size", [1e-5, 1e5])
def test_a_norm_of_any_size_of_number(size, scheme, decibels):
    x = torch.cat([torch.randn(5, 64) * size, torch.zeros(1, 64)])
    check(lambda x: F.layer_norm(x, (64,)), (x,), scheme, decibels)


@pytest.mark.parametrize("size", [0.01, 30])
def test_attention_with_flat_or_huge_scores(size):
    inputs = torch.randn(1, 2, 8, 16) * size, torch.randn(1, 2, 300, 16) * size
    inputs += (torch.randn(1, 2, 300, 16),)
    check(F.scaled_dot_product_attention, inputs, "a16w8", 50)
    if size < 1:  # huge scores are too coarse in 8 bits to tell which is the largest
        check(F.scaled_dot_product_attention, inputs, "int8", 30)


def test_casts_and_comparisons_are_exact():
    def model(x, ids):
        return x.to(torch.int32), x >= 1, x == 0, x > x.flip(0), x.argmax(0), x.bool(), x + ids

    x = torch.tensor([-3.5, -0.5, 0, 0.5, 1.5, 2.25])
    for scheme in ("int8", "a16w8"):
        check(model, (x, torch.arange(6, dtype=torch.int32)), scheme, 40)


@pytest.mark.parametrize("name", ["linear", "long-softmax", "layer-norm", "normalize", "attention"])
def test_inputs_far_outside_the_calibration_saturate(name):
    """The reference model refuses to run where an integer would overflow."""
    model, inputs = operator(name)
    for scheme in ("int8", "a16w8"):
        artifact = check(model, inputs, scheme, 29)
        for gain, offset in ((1e4, 0), (0, 0), (0, -99)):
            assert artifact.run(*(x * gain + offset for x in inputs)).isfinite().all()


def test_a_bias_that_does_not_fit_the_accumulator_stays_right():
    text = """
    func.func @forward(%x: tensor<1x2x!quant.uniform<i8:f32, 1.0e-6>>)
        -> tensor<1x2x!quant.uniform<i8:f32, 0.1>> {
      %w = nn.constant dense<1> : tensor<2x2x!quant.uniform<i8:f32, 1.0e-6>>
      %b = nn.constant dense<5.0> : tensor<2xf32>
      %y = nn.linear %x, %w, %b : tensor<1x2x!quant.uniform<i8:f32, 0.1>>
      func.return %y : tensor<1x2x!quant.uniform<i8:f32, 0.1>>
    }"""
    module, x = parse_module(text), np.array([[1, -7]], np.int8)
    (result,) = fxdsl.compile(module, target="tosa").run_arrays([x])
    np.testing.assert_array_equal(result, interpret(module, x)[0])


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.linear = torch.nn.Conv2d(4, 8, 3, padding=1), torch.nn.Linear(8, 8)

    def forward(self, x):
        y = self.conv(x).relu().flatten(2).mT
        return self.linear(y) + y


@pytest.mark.parametrize(
    "quantizer",
    [
        lambda: pt2e.arm(is_per_channel=True),
        lambda: pt2e.arm(16),
        lambda: pt2e.qualcomm("use_8a8w"),
        lambda: pt2e.qualcomm("use_16a8w"),
    ],
    ids=["arm", "arm-16", "uint8", "uint16"],
)
def test_a_pt2e_graph_runs_in_integers_with_its_own_scales(quantizer):
    inputs = (torch.randn(1, 4, 6, 6),)
    program = pt2e.quantized(Block().eval(), inputs, quantizer())
    for target in ("tosa", "ethos-u85-256"):
        artifact = fxdsl.compile(program, target=target)
        validate(artifact.binary.serialize(".tosa"), "pro_int", "int16")
        assert_matches(eager(program.module(), inputs), artifact.run(*inputs), 45)
