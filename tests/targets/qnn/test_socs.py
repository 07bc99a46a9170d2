"""The facts about SoCs agree with HTP's validator, and models are lowered around them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from fxdsl.driver.registry import find_target
from fxdsl.targets.qnn.socs import SOCS
from tests.support import Call, assert_on_target, export

R = torch.randn
ONE_OF_EACH = ("SM8350", "SM8450", "SXR1230P")  # V68, V69, and V73 without float16
EVERY_SOC = [pytest.param(s, marks=[pytest.mark.slow] * (s not in ONE_OF_EACH)) for s in SOCS]


def is_accepted(soc, model, inputs, **options):
    """Whether this SoC's validator takes the ops that the newest phones get."""
    lowered = fxdsl.compile(export(model, inputs), target="qnn", check=False, **options).module
    try:
        find_target(f"qnn:{soc}").emit(lowered)
    except fxdsl.CompileError as error:
        assert "HTP refuses it" in str(error)
        return False
    return True


@pytest.mark.parametrize("soc", EVERY_SOC)
def test_facts_are_the_validators(soc):
    inputs = R(8, 32), R(32, 8)
    assert is_accepted(soc, torch.matmul, inputs) == SOCS[soc].has_float16
    wide = is_accepted(soc, torch.matmul, inputs, quantize="a16w8", calibration=[inputs])
    assert wide == SOCS[soc].has_16_bit_factors


def test_table_is_executorchs():
    from importlib.metadata import distribution

    schema = "executorch/backends/qualcomm/serialization/qc_schema.py"
    text = "".join(distribution("executorch").locate_file(schema).read_text().split())
    for name, soc in SOCS.items():
        assert f"{name}={soc.model}" in text
        assert (
            f"QcomChipset.{name},HtpInfo(HtpArch.V{soc.architecture},{soc.vtcm_megabytes})" in text
        )


def test_16_bits_keep_their_accuracy_before_v73():
    def model(x, y, gamma, beta):
        return x @ y, F.layer_norm(x, [32], gamma, beta), F.layer_norm(x, [32]), x.clamp(-1, 0.5)

    inputs, model = (R(8, 32), R(32, 8)), Call(model, gamma=R(32), beta=R(32))
    assert_on_target("qnn:QCM6490", model, inputs, 60, quantize="a16w8", calibration=[inputs])


def test_float_model_is_refused_without_float16():
    with pytest.raises(fxdsl.CompileError, match=r"(?s)has no float16.*quantize='a16w8'"):
        fxdsl.compile(nn.Linear(4, 4), (R(2, 4),), target="qnn:QCM6490")


def test_the_sm8350_lacks_float_ops_that_its_validator_takes():
    program, how = export(torch.log, (R(4, 8).exp(),)), {"disable": ["self-repair"]}
    fxdsl.compile(program, target="qnn:SA8295", **how)
    with pytest.raises(fxdsl.CompileError, match="HTP could not compile"):
        fxdsl.compile(program, target="qnn:SM8350", **how)


WITHOUT_FLOAT16 = {
    "an image in and out": (nn.Conv2d(3, 4, 3), R(1, 3, 8, 8)),
    "outputs out of order": (lambda x: ((y := x.tanh()) * 2, y, y.flatten()), R(4, 8)),
    "a mask of integers": (
        lambda x, mask: (x + (1 - mask.float()) * -1e4).softmax(1), R(4, 8), (R(4, 8) > -1).long(),
    ),
    "thresholds": (
        lambda x: (torch.where(x > 0.5, x, -x), torch.where(x >= -0.3, x, 0), x * (x < 0.7)),
        R(4, 8),
    ),
    "thresholds outside the range": (
        lambda x: (x * (x > -50), x * (x >= torch.tensor([-50, -0.3, 0.5, 50]).repeat(2))), R(4, 8),
    ),
    "a rank of five": (lambda x: (x.tanh(), x.transpose(1, 3) * 2), R(2, 3, 2, 4, 2)),
    "equality": (lambda x, mask: x.masked_fill(mask == 0, 0), R(4, 8), (R(4, 8) > 0).float()),
    "attention with a bias": (
        lambda x, bias: F.scaled_dot_product_attention(x, x, x, bias), R(1, 2, 8, 8), R(1, 2, 8, 8),
    ),
    "a logarithm near one": (lambda x: (x.abs() + 1).log(), R(4, 8)),
}  # fmt: skip


@pytest.mark.parametrize("soc", ["QCM6490", "SM8350"])
@pytest.mark.parametrize("name", WITHOUT_FLOAT16)
def test_all_in_integers(name, soc):
    model, *inputs = WITHOUT_FLOAT16[name]
    assert_on_target(f"qnn:{soc}", model, inputs, 40, quantize="a16w8", calibration=[inputs])
