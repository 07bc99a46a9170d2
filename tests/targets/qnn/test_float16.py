"""Values that leave float16 between a model's inputs and outputs, on HTP's emulator."""

import math

import pytest
import torch
import torch.nn.functional as F

import fxdsl
from tests.support import Call, assert_on_target, eager, export, op_counts, snr

PASS = "fit-float16-range"


def noise(*shape, scale=1.0, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)) * scale


W = noise(64, 64, seed=1)


def power_spectrum(x):
    return (x @ W).square() + (x @ W.T).square()


def pairwise(x):
    return (x[:, None] - x[None]).square().sum(-1)


def unit_variance(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True).sqrt() + 1e-12)


def residual_stream(x):
    for _ in range(2):
        x = x + F.linear(F.rms_norm(x, (64,)), W * 300).relu() @ W
    return F.layer_norm(x, (64,))


# The function, and the scale of its input.
RESCALED = {
    "standard_deviation": (lambda x: x / x.std(), 3000),
    "energy_in_decibels": (lambda x: 10 * (x * x).sum(-1).log10(), 3000),
    "sum_then_share": (lambda x: x.abs() / x.abs().sum() * 100, 1000),
    "running_sum": (lambda x: x.abs().cumsum(-1) / 64, 5000),
    "cosine_similarity": (lambda x: F.cosine_similarity(x, x.flip(0)), 1000),
    "gram_matrix": (lambda x: x @ x.T / 4096, 500),
    "nearest_neighbour": (lambda x: pairwise(x).add(torch.eye(8) * 1e7).amin(-1).sqrt(), 200),
    "cube_root_of_cube": (lambda x: (x.abs() ** 3).mean(-1) ** (1 / 3), 100),
    "ratio_of_exponentials": (lambda x: x.exp() / (x.exp().mean() + 1), 5),
    "log_sum_exp": (lambda x: (x - 30).exp().sum(-1).log(), 1),
    "residual_stream": (residual_stream, 1),
    "gated_unit": (lambda x: F.rms_norm(F.silu(x @ W * 30) * (x @ W.T), (64,)), 300),
    "large_factor": (lambda x: (x * 1e6).relu().sqrt(), 1),
    "tiny_variance": (unit_variance, 1e-4),
    "tiny_product": (lambda x: (x * x * x).abs().mean(-1).log(), 1e-3),
    "tiny_weights": (lambda x: F.layer_norm(F.linear(x, W * 1e-8), (64,), eps=1e-20), 1),
    "quiet_spectrum": (lambda x: (power_spectrum(x) + 1e-10).log(), 3e-5),
    "loud_spectrum": (lambda x: (power_spectrum(x) + 1e-10).log(), 1000),
    "large_integers": (lambda x: (x.abs().round().int() * 4096).float().add(1).log(), 100),
}
QUICK = ("standard_deviation", "ratio_of_exponentials", "residual_stream", "quiet_spectrum")
CASES = [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in RESCALED]


@pytest.mark.parametrize("name", CASES)
def test_rescaled_values_are_right_with_headroom(name):
    function, scale = RESCALED[name]
    artifact = assert_on_target("qnn", function, (noise(8, 64, scale=scale),), 40)
    for factor in (0.7, 1.3):
        other = noise(8, 64, scale=scale * factor, seed=2)
        assert snr(function(other), artifact.run(other)) > 35


def test_scaling_up_leaves_room_for_a_louder_input():
    function, scale = RESCALED["quiet_spectrum"]
    quiet = noise(8, 64, scale=scale) * torch.logspace(0, -3, 8)[:, None]
    artifact = assert_on_target("qnn", function, (quiet,), 40)
    assert snr(function(quiet * 10), artifact.run(quiet * 10)) > 40


@pytest.mark.parametrize("name", QUICK)
def test_they_are_wrong_without_the_pass(name):
    function, scale = RESCALED[name]
    x = noise(8, 64, scale=scale)
    artifact = fxdsl.compile(export(function, (x,)), target="qnn", check=False, disable=[PASS])
    assert snr(function(x), artifact.run(x)) < 35


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.gelu(F.linear(x, W)) + x,
        lambda x: x + F.linear(x, W * 1e-7),  # a tiny term of a large sum
        lambda x: (x + (x > 0) * torch.finfo(torch.float32).min).softmax(-1),
        lambda x: x.masked_fill(x > 0, 1e9).amin(-1),
        lambda x: (x - (x > 0) * 1e5).softmax(-1) + x.masked_fill(x > 0, -1e5).softmax(-1),
        lambda x: x * 10_000,  # near the limit, but an output
    ],
)
def test_values_that_fit_are_left_alone(function):
    program = export(function, (noise(8, 64),))
    fitted, plain = (
        fxdsl.compile(program, target="qnn", check=False, disable=names) for names in ((), [PASS])
    )
    assert op_counts(fitted.module) == op_counts(plain.module)


@pytest.mark.parametrize(
    ("function", "scale", "op", "why"),
    [
        (lambda x: x * x * x, 100, "nn.mul", "it is an output"),
        (lambda x: (x * x).sin(), 1000, "nn.sin", "cannot work on a multiple"),
        (lambda x: x / 1000, 1e6, "nn.(mul|div)", "it is an input"),
    ],
)
def test_what_cannot_be_rescaled_is_refused(function, scale, op, why):
    with pytest.raises(fxdsl.CompileError, match=rf"test_float16.py:\d+.*{op}.*float16.*{why}"):
        fxdsl.compile(Call(function), (noise(8, 64, scale=scale),), target="qnn", check=False)


def test_a_logarithm_keeps_its_epsilon_though_the_example_has_no_zeros():
    def logs(x):
        return (x + 1e-10).log(), x.clamp(min=1e-7).log(), (1e-6 + x * 2).log(), (x + 1e-30).log()

    artifact = assert_on_target("qnn", logs, (noise(8).abs() + 0.1,), 50)
    x = torch.tensor([0, 2**-23, 2**-20, 2**-14, 1e-3, 0.99, 1, 30_000])
    for expected, actual in zip(eager(logs, (x,)), artifact.run(x), strict=True):
        torch.testing.assert_close(actual, expected, atol=0.05, rtol=0)


ODD = torch.tensor([math.nan, -math.nan, math.inf, -math.inf, 0, -1, 60_000, 1e-7])


def test_finiteness_of_an_input_is_right():
    def tests(x):
        return x.isfinite(), torch.where(x.flip(0).isnan() | x.flip(0).isinf(), 1.0, 2.0)

    assert_on_target("qnn", tests, (ODD,))


@pytest.mark.parametrize(
    "function",
    [
        torch.isnan,
        torch.isinf,
        torch.isposinf,
        lambda x: x.nan_to_num(0, 1, -1),
        lambda x: torch.where(x.isnan(), 0, x),
        lambda x: torch.where(x.isnan(), 0, 1),
        lambda x: x.isnan() & ~x.isinf(),
        lambda x: (x / x).isfinite(),
        lambda x: x.log().isneginf(),
    ],
)
def test_other_tests_for_nan_and_infinity_are_refused(function):
    with pytest.raises(fxdsl.CompileError, match=r"HTP (has no|takes an input's) NaN"):
        fxdsl.compile(Call(function), (ODD,), target="qnn", check=False)


@pytest.mark.parametrize("function", [torch.isnan, lambda x: (x / x).isinf().sum()])
def test_they_are_refused_as_results_though_the_example_is_finite(function):
    with pytest.raises(fxdsl.CompileError, match="NaN"):
        fxdsl.compile(Call(function), (noise(8),), target="qnn", check=False)


def test_guards_and_sorting_may_look_for_nan():
    def guarded(x):
        y = x.softmax(0).nan_to_num(0, 1, 0)
        y = torch.where(y.isinf().any(), y.clamp(max=0.1), y)
        return y, x.topk(3)[1], x.median(0)[1], x.cummax(0)[1]

    assert_on_target("qnn", guarded, (noise(9),))


def test_a_guard_replaces_the_nan_of_an_input():
    assert_on_target("qnn", lambda x: torch.where(x.isnan(), 0, x), (ODD[~ODD.isinf()],))
