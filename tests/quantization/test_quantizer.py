"""The calibrating quantizer, on the interpreter and on the targets."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from tests.quantization.helpers import (
    TARGETS,
    bits,
    compiled,
    ops,
    quantized,
    random_samples,
    simulated_snr,
)
from tests.support import Call, assert_matches, eager, export, op_counts, snr


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act = nn.LayerNorm(64), nn.SiLU()
        self.up, self.down = nn.Linear(64, 64), nn.Linear(64, 64)

    def forward(self, x):
        y = self.up(self.norm(x))
        return x + self.down(self.act(F.scaled_dot_product_attention(y, y, y, is_causal=True)))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("scheme", "least"), [("int8", 30), ("a16w8", 45), ("a16w4", 25)])
def test_schemes(scheme, least, target):
    model, samples = Block(), random_samples(1, 2, 8, 64)
    actual = compiled(model, samples, target, scheme).run(*samples[0])
    assert_matches(eager(model, samples[0]), actual, least)


def test_the_targets_rules_say_what_stays_whole():
    model, samples = Block(), random_samples(1, 2, 8, 64)
    tosa, qnn = (quantized(model, samples, "a16w4", target) for target in TARGETS)
    assert op_counts(tosa)["nn.attention"] == op_counts(qnn)["nn.softmax"] == 1
    assert op_counts(tosa)["nn.softmax"] == op_counts(qnn)["nn.attention"] == 0
    assert op_counts(tosa)["quant.dequantize"] == op_counts(qnn)["quant.dequantize"] == 1
    assert ops(tosa, "nn.linear")[0].inputs[1].quant.scale.shape == (64, 1)
    weight = ops(qnn, "nn.linear")[0].inputs[1]
    assert weight.quant.scale.shape == (64, 2)
    assert (weight.array.min(), weight.array.max()) == (-8, 7)


def test_a_relu_shares_its_layers_type():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2))
    module = quantized(model, random_samples(1, 3, 8, 8))
    (conv,), (pool,) = ops(module, "nn.conv"), ops(module, "nn.max_pool")
    assert conv.output.quant == pool.output.quant
    assert conv.output.quant.zero_point == -128


def test_tied_weights_are_rounded_once():
    def model(x, weight):
        return F.linear(F.linear(x, weight).relu(), weight)

    module = quantized(Call(model, weight=torch.randn(128, 128)), random_samples(4, 128))
    first, second = (op.inputs[1] for op in ops(module, "nn.linear"))
    assert first is second


@pytest.mark.parametrize(
    "layer",
    [nn.Linear(96, 32), nn.Conv2d(96, 32, (2, 3), (2, 1), (0, 1), (1, 2))],
    ids=["linear", "conv"],
)
def test_error_feedback_beats_rounding_to_nearest_on_unseen_inputs(layer):
    layer.reset_parameters()  # from this test's seed
    mixing = torch.randn(8, 96)
    rows = [torch.randn(1, 8, 8, 8) @ mixing + 0.1 * torch.randn(96) for _ in range(5)]
    *samples, unseen = [(x if isinstance(layer, nn.Linear) else x.movedim(-1, 1),) for x in rows]
    nearest, weight = copy.deepcopy(layer), layer.weight.detach()
    step = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True) / 7
    nearest.weight.data = (weight / step).round() * step
    baseline = snr(eager(layer, unseen), eager(nearest, unseen))
    assert simulated_snr(quantized(layer, samples, "a16w4"), layer, unseen) > baseline + 6


@pytest.mark.parametrize("target", TARGETS)
def test_a_dead_channels_bias_does_not_overflow(target):
    layer, samples = nn.Linear(8, 4), random_samples(2, 8)
    layer.weight.data[0] *= 1e-9
    layer.weight.data[1] = 0
    actual = compiled(layer, samples, target, "a16w8").run(*samples[0])
    assert_matches(eager(layer, samples[0]), actual, 35)


@pytest.mark.parametrize("target", TARGETS)
def test_rotary_angles_survive_int8(target):
    def model(positions, x, rates):
        angles = (rates[None, :, None] @ positions[:, None].float()).transpose(1, 2)
        return x * angles.cos() + x.flip(-1) * angles.sin()

    model = Call(model, rates=1e-4 ** (torch.arange(16) / 16))
    inputs = torch.arange(200)[None], torch.randn(1, 200, 16)
    assert_matches(model(*inputs), compiled(model, [inputs], target).run(*inputs), 30)


MASKINGS = {
    "masked_fill": lambda s, keep: s.masked_fill(~keep, -torch.inf),
    "where": lambda s, keep: s + torch.where(keep, 0.0, torch.finfo(s.dtype).min),
    "product": lambda s, keep: s + (1 - keep.float()) * -10000.0,
    "difference": lambda s, keep: s - 1e9 * (1 - keep.float()),
    "factor": lambda s, keep: s + (keep.float() - 1) * 1e4,
    "bias": lambda s, keep: s + torch.where(keep, torch.linspace(-3, 3, 8), -torch.inf),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("masking", MASKINGS)
def test_masks_work_even_if_calibration_never_masks(masking, target):
    def model(scores, keep):
        return MASKINGS[masking](scores, keep).softmax(-1)

    scores, keep = torch.randn(16, 8), torch.ones(16, 8, dtype=torch.bool)
    scores[0, 0], some = 8, keep.tril(1)
    actual = compiled(model, [(scores, keep)], target).run(scores, some)
    assert_matches(model(scores, some), actual, 28)
    assert not actual[~some].any()


@pytest.mark.parametrize("target", TARGETS)
def test_a_float_mask_as_an_input(target):
    q, k, v = torch.randn(3, 1, 2, 8, 16)
    inputs = q, k, v, torch.full((8, 8), -torch.inf).triu(1)
    model = F.scaled_dot_product_attention
    assert_matches(model(*inputs), compiled(model, [inputs], target).run(*inputs), 28)


@pytest.mark.parametrize("target", TARGETS)
def test_a_mask_before_a_bare_exponential(target):
    def model(scores, hide):
        return scores.masked_fill(hide, -1e4).log_softmax(-1).exp()

    inputs = torch.randn(8, 8), torch.ones(8, 8, dtype=torch.bool).triu(1)
    assert_matches(model(*inputs), compiled(model, [inputs], target, "a16w8").run(*inputs), 40)


def test_a_mask_input_that_calibration_leaves_at_zero():
    def added(scores, mask):
        return (scores + mask).softmax(-1)

    def factor(scores, hide):
        return (scores + hide * -1e9).softmax(-1)

    scores, hide = torch.randn(16, 8), torch.ones(16, 8).triu(1)
    scores[0, 0], samples = 8, [(scores, torch.zeros(16, 8))]
    assert simulated_snr(quantized(added, samples), added, (scores, hide * -1e9)) > 28
    assert simulated_snr(quantized(factor, samples), factor, (scores, hide)) > 28


def test_samples_as_keyword_arguments():
    model, sample = nn.Bilinear(4, 6, 8), {"input2": torch.randn(5, 6), "input1": torch.randn(5, 4)}
    program = torch.export.export(model, (), dict(reversed(sample.items())))
    artifact = fxdsl.compile(program, target="tosa", quantize="a16w8", calibration=[sample])
    assert_matches(model(**sample).detach(), artifact.run(**sample), 35)


def test_infinity_saturates_before_a_maximum_and_is_refused_in_a_sum():
    inputs = torch.randn(4, 8), (torch.arange(8) > 4).repeat(4, 1)

    def pooled(x, hide):
        return x.masked_fill(hide, -1e9).amax(-1)

    assert simulated_snr(quantized(pooled, [inputs]), pooled, inputs) > 35
    with pytest.raises(fxdsl.CompileError, match=r"\.py:\d+: .*goes into nn.sum.*precision="):
        quantized(lambda x, hide: x.masked_fill(hide, -torch.inf).sum(-1), [inputs])


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 8))

    def forward(self, x, position):
        self.rows.index_copy_(0, position, x + self.rows.sum(0, keepdim=True))
        return self.rows * 0.5


@pytest.mark.parametrize("target", TARGETS)
def test_state_is_calibrated_over_the_steps_in_order(target):
    model, steps = Cache(), [(torch.rand(1, 8), torch.tensor([i])) for i in range(4)]
    artifact = compiled(Cache(), steps, target, "a16w8")
    for step in steps:
        assert_matches(model(*step), artifact.run(*step), 50)
    module = quantized(Cache(), steps)
    assert ops(module, "nn.read_state")[0].output.quant is not None


def test_a_cache_need_be_only_as_precise_as_the_outputs():
    def model(x, cache):
        cache.copy_(x * torch.tensor([1e-4, 1.0]).repeat(4))
        return cache + x

    steps = random_samples(16, 8)
    artifact = compiled(Call(model, cache=torch.zeros(16, 8)), steps, "qnn", check=True)
    assert artifact.report()["quantization"]["widened"] == []


def branching(x):
    return torch.cond(x.sum() > 0, lambda x: x.tanh(), lambda x: x * 5, (x * 2,))


def test_both_branches_must_be_calibrated():
    x = torch.rand(16)
    module = quantized(branching, [(x,), (-x,)])
    assert ops(module, "nn.cond")[0].output.quant is not None
    assert min(simulated_snr(module, branching, (x,)), simulated_snr(module, branching, (-x,))) > 30
    with pytest.raises(fxdsl.CompileError, match="never runs this branch"):
        quantized(branching, [(x,)])


def test_a_loop_carries_one_type():
    def model(x):
        def step(count, x):
            return count + 1, x * 1.5 + 1

        return torch.while_loop(lambda count, x: count < 3, step, (torch.tensor(0), x))[1]

    samples = random_samples(16, count=1)
    module = quantized(model, samples)
    assert ops(module, "nn.while_loop")[0].outputs[1].quant is not None
    assert simulated_snr(module, model, samples[0]) > 30


def test_each_method_needs_its_own_data():
    layer, data = nn.Linear(8, 8), {"one": random_samples(1, 8), "many": random_samples(4, 8)}
    programs = {name: export(layer, samples[0]) for name, samples in data.items()}
    artifact = fxdsl.compile(programs, target="qnn", quantize="int8", calibration=data)
    for name, samples in data.items():
        assert_matches(eager(layer, samples[0]), artifact.run(*samples[0], method=name), 30)
    with pytest.raises(fxdsl.CompileError, match="method 'many' has no calibration data"):
        fxdsl.compile(programs, target="qnn", quantize="int8", calibration=data["one"])


def test_precision_by_module():
    model, samples = nn.Sequential(Block(), Block()), random_samples(1, 2, 8, 64)
    module = quantized(model, samples, precision={"1.*": "a16w4", "1.down": "float"})
    linears = [(bits(op.inputs[0]), op.inputs[1].quant) for op in ops(module, "nn.linear")]
    widths = [(x, weight and weight.highest) for x, weight in linears]
    assert widths == [(8, 127), (8, 127), (16, 7), (None, None)]
    assert bits(ops(module, "nn.add")[-1].output) == 16
    assert simulated_snr(module, model, samples[0]) > 25


def test_a_float_override_survives_the_whole_pipeline():
    model = nn.Sequential(nn.Linear(8, 8), nn.Softmax(-1), nn.Linear(8, 8))
    with pytest.raises(fxdsl.CompileError, match=r"\(1\): .*no floats"):
        compiled(model, random_samples(2, 8), "ethos-u85-256", precision={"1": "float"})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_models(dtype):
    model, samples = Block().to(dtype), [(torch.randn(1, 2, 8, 64, dtype=dtype),)]
    assert_matches(eager(model, samples[0]), compiled(model, samples, "tosa").run(*samples[0]), 28)


X = torch.ones(2, 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": None}, "needs calibration data"),
        ({"calibration": iter(())}, "is empty"),
        ({"calibration": [(X,), (X * torch.nan,)]}, "sample 2 of 'forward': input 0 holds NaN"),
        ({"calibration": [(X * torch.inf,)]}, "goes into nn.linear holds NaN or numbers beyond"),
        ({"calibration": [(X[0],)]}, r"sample 1 .* must be tensor<2x8xf32>, but has shape \[8\]"),
        ({"calibration": [(X, X)]}, "takes 1 input"),
        ({"calibration": [None]}, "sample 1"),
        ({"calibration": {"decode": [X]}}, "unknown method .* 'decode'"),
        ({"calibration": "missing.npz"}, "cannot read"),
        ({"calibration": __file__}, "not a whole .npy or .npz file"),
        ({"quantize": "int4"}, "unknown quantization scheme 'int4'"),
        ({"precision": {"dwon": "float"}}, "'dwon' matches no module; did you mean 'down'"),
        ({"precision": {"down": "half"}}, "unknown precision 'half'"),
        ({"precision": "float"}, "precision must be a dict"),
    ],
)
def test_bad_options(options, message):
    model = nn.Sequential()
    model.down = nn.Linear(8, 4)
    options = {"quantize": "int8", "calibration": [X], **options}
    with pytest.raises(fxdsl.CompileError, match=message):
        fxdsl.compile(model, (X,), target="tosa", **options)


def test_the_pass_reads_an_npz_file(tmp_path):
    model, stack = nn.Sequential(nn.Linear(8, 4)), torch.randn(3, 2, 8)
    np.savez(tmp_path / "data.npz", x=stack.numpy())
    module = fxdsl.import_program(export(model, (stack[0],)))
    step = f"quantize{{calibration={tmp_path / 'data.npz'} target=qnn precision=0=a16w8}}"
    fxdsl.run_pipeline(module, f"canonicalize,{step}")
    assert simulated_snr(module, model, (stack[2],)) > 40
    with pytest.raises(fxdsl.CompileError, match="quantized already"):
        fxdsl.run_pipeline(module, step)
    np.savez(tmp_path / "data.npz", x=stack.numpy(), y=stack.numpy())
    with pytest.raises(fxdsl.CompileError, match="takes 1 input"):
        fxdsl.run_pipeline(module, step)
