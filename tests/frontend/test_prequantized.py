"""Models that come quantized: torchao's `quantize_()`, and quantization-aware training."""

import pytest
import torch
from torch import nn
from torch.ao import quantization as eager_mode
from torchao import quantization as ao

import fxdsl
from fxdsl.dialects.function import all_ops
from fxdsl.frontend.programs import as_program
from tests.support import assert_matches, canonical, export, op_counts

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

CONFIGS = {
    "int4 groups": lambda: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "int8 rows": ao.Int8WeightOnlyConfig,
    "dynamic int8": ao.Int8DynamicActivationInt8WeightConfig,
    "dynamic int4": lambda: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
}


def check(model, inputs, target, min_snr, **options):
    artifact = fxdsl.compile(model, inputs, target=target, check=False, **options)
    with torch.no_grad():
        assert_matches(model(*inputs), artifact.run(*inputs), min_snr)
    return artifact


@pytest.mark.parametrize("target", ["tosa", pytest.param("qnn", marks=pytest.mark.slow)])
@pytest.mark.parametrize("config", CONFIGS)
def test_torchao(config, target):
    model = nn.Sequential(nn.Embedding(50, 256), nn.Linear(256, 256), nn.SiLU(), nn.Linear(256, 50))
    ao.quantize_(model, CONFIGS["int4 groups"](), lambda m, _: isinstance(m, nn.Embedding))
    ao.quantize_(model, CONFIGS[config]())
    # A symmetric dynamic scale puts each row's extreme on a tie, which any rounding may tip.
    min_snr = 35 if "dynamic" in config else 80 if target == "tosa" else 50
    artifact = check(model.eval(), (torch.randint(50, (2, 6)),), target, min_snr)
    weights = [op.output for op in all_ops(artifact.module) if op.kind.is_constant]
    if target == "tosa":
        assert max(weights, key=lambda x: x.size).type.storage.itemsize == 1


def trained(qconfig):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 8)
    model = nn.Sequential(eager_mode.QuantStub(), *layers)
    nn.init.normal_(model[2].weight)
    model = eager_mode.fuse_modules_qat(model, [["1", "2", "3"]])
    model.qconfig = qconfig
    model = eager_mode.prepare_qat(model)
    model(torch.randn(16, 3, 6, 6))
    return model.eval(), (torch.randn(2, 3, 6, 6),)


@pytest.mark.parametrize(
    ("version", "target"), [(1, "tosa"), (0, "tosa"), (1, "qnn"), (1, "ethos-u55-128")]
)
def test_eager_qat(version, target):
    model, inputs = trained(eager_mode.get_default_qat_qconfig("x86", version))
    with pytest.raises(fxdsl.CompileError, match="disable_observer"):
        fxdsl.import_program(as_program(model, inputs))
    check(model.apply(eager_mode.disable_observer), inputs, target, 30)


def test_frozen_observers_are_no_state_after_functionalization():
    model, inputs = trained(eager_mode.get_default_qat_qconfig("qnnpack"))
    module = canonical(model.apply(eager_mode.disable_observer), inputs, "decomposed", 40)
    assert op_counts(module)["nn.read_state"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"is_qat": True}, {"is_dynamic": True}])
def test_pt2e(options):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization import pt2e
    from torchao.quantization.pt2e import quantize_pt2e

    model, inputs = (
        nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)),
        (torch.randn(8, 16),),
    )
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, **options)
    prepare = quantize_pt2e.prepare_qat_pt2e if "is_qat" in options else quantize_pt2e.prepare_pt2e
    model = prepare(export(model, inputs).module(), xnnpack.XNNPACKQuantizer().set_global(config))
    model(*inputs)
    if "is_qat" in options:
        check(model.apply(pt2e.disable_observer), inputs, "tosa", 35)
    check(quantize_pt2e.convert_pt2e(model), inputs, "tosa", 35)


def test_fake_quantize_ops_and_scales_of_run_time():
    def model(x):
        q, zeros = torch.ops.quantized_decomposed, torch.arange(4)
        limits = -128, 127, torch.int8
        results = [
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
            torch.fake_quantize_per_channel_affine(
                x, torch.arange(1, 5) / 9, zeros.int(), 1, -8, 7
            ),
            torch.fake_quantize_per_tensor_affine(x, x.amax() / 7, zeros[0].int(), -8, 7),
        ]
        for choose in (q.choose_qparams_per_token, q.choose_qparams_per_token_asymmetric):
            parameters = *choose(x, torch.int8), *limits
            stored = q.quantize_per_token(x, *parameters)
            results.append(q.dequantize_per_token(stored, *parameters, torch.float32))
        parameters = *q.choose_qparams_symmetric.tensor(x, -128, 127, 1e-6, torch.int8), *limits
        return results, q.quantize_per_tensor.tensor(x, *parameters)

    canonical(model, (torch.randn(3, 4),))
