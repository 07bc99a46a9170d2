"""HTP's cycle estimate in the report. These fail if QNN's profiles stop being readable."""

import pytest
import torch

import fxdsl
from fxdsl.targets.qnn.estimates import MODELLED, nearest_modelled
from fxdsl.targets.qnn.socs import SOCS
from tests.support import export, needs_htp_estimate

PLAIN = {"check": False, "options": {"effort": "off"}}


def convolution(size):
    torch.manual_seed(0)
    return export(torch.nn.Conv2d(32, 32, 3), (torch.randn(1, 32, size, size),))


@needs_htp_estimate
def test_each_method_has_its_cycles_within_bounds():
    methods = {"forward": convolution(8), "large": convolution(128)}
    report = fxdsl.compile(methods, target="qnn:SA8255", **PLAIN).report()
    small, large = report["htp"], report["htp_large"]
    assert 0 < small["lower_bound"] < small["cycles"] < small["upper_bound"] < large["cycles"]
    assert (small["soc"], small["uncosted_ops"], "note" in small) == ("SA8255", 0, False)


@needs_htp_estimate
def test_a_phone_gets_the_nearest_estimate_on_request():
    program = convolution(16)
    assert "htp" not in fxdsl.compile(program, target="qnn", **PLAIN).report()
    asked = {"effort": "off", "estimate": True}
    phone = fxdsl.compile(program, target="qnn", check=False, options=asked).report()["htp"]
    modelled = fxdsl.compile(program, target="qnn:SA8255", **PLAIN).report()["htp"]
    assert "no cost model for SM8650" in phone.pop("note")
    assert phone == modelled


def test_the_stand_in_has_the_nearest_architecture_and_no_more_memory():
    newest, smallest = (nearest_modelled(SOCS[name]) for name in ("SM8850", "SM8350"))
    assert (newest.model, newest.vtcm_megabytes) == (SOCS["SA8797"].model, 8)
    assert (smallest.model, smallest.vtcm_megabytes) == (SOCS["SA8255"].model, 4)


@pytest.mark.slow
@pytest.mark.parametrize("soc", SOCS)
def test_every_soc_has_an_estimate(soc):
    inputs = (torch.randn(1, 32, 16, 16),)
    artifact = fxdsl.compile(
        convolution(16),
        target=f"qnn:{soc}",
        quantize="int8",
        calibration=[inputs],
        check=False,
        options={"effort": "off", "estimate": True},
    )
    figures = artifact.report()["htp"]
    assert figures["cycles"] > 0
    assert ("note" in figures) == (soc not in MODELLED)
