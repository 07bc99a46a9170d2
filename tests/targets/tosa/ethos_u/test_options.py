"""The memory system, the SRAM budget, and what becomes of a failure in Vela."""

import csv
from pathlib import Path

import pytest
import torch
from ethosu.vela import vela
from torch import nn

import fxdsl
from fxdsl.dialects.errors import CompileError, Unsupported
from fxdsl.driver.registry import find_target
from fxdsl.targets.tosa.ethos_u import scheduling
from tests.support import export
from tests.targets.tosa.ethos_u.streams import operations

U55 = "ethos-u55-128"
BOARD = """; a board with slow flash
[Memory_Mode.Small]
inherit = Memory_Mode.Shared_Sram
arena_cache_size = 30000

[System_Config.Board]
inherit=System_Config.Ethos_U55_High_End_Embedded
offchipflash_clock_scale=0.01 ; QSPI
"""


@pytest.fixture(scope="module")
def build():
    torch.manual_seed(0)
    layers = nn.Conv2d(8, 16, 3, padding=1), nn.Conv2d(16, 64, 3, padding=1), nn.Conv2d(64, 8, 1)
    x = torch.randn(1, 8, 24, 24)
    program = export(nn.Sequential(*layers), (x,))
    how = {"quantize": "int8", "calibration": [(x,)], "check": False}
    return lambda target=U55, **options: fxdsl.compile(
        program, target=target, options={"effort": "off", **options}, **how
    )


def costs(artifact):
    return artifact.report()["vela"]


@pytest.mark.parametrize(
    ("target", "mode", "has_fast_scratch"),
    [
        (U55, "Shared_Sram", False),
        ("ethos-u65-256", "Sram_Only", False),
        ("ethos-u85-256", "Dedicated_Sram_384KB", True),
    ],
)
def test_the_default_stream_uses_only_the_regions_that_the_runner_passes(
    build, target, mode, has_fast_scratch
):
    artifact = build(target)
    assert costs(artifact)["system"].endswith(mode)
    regions = {registers["OFM_REGION"] for _, registers in operations(artifact)}
    assert regions == ({1, 2} if has_fast_scratch else {1})


def test_the_estimate_is_the_reports(build):
    artifact = build()
    assert artifact.target.estimate(artifact.module).cycles == costs(artifact)["cycles"]


def test_a_budget_is_met_or_refused_at_a_layer(build):
    fast, small = costs(build()), costs(build(optimise="size"))
    assert small["sram_bytes"] < 0.7 * fast["sram_bytes"]
    for budget in (small["sram_bytes"], (small["sram_bytes"] + fast["sram_bytes"]) // 2):
        assert costs(build(sram_bytes=budget))["sram_bytes"] <= budget
    with pytest.raises(CompileError, match=r"\d\)?: the model needs [\d,]+ bytes.*has 4,000"):
        build(sram_bytes=4000)
    assert costs(build("ethos-u85-256", sram_bytes=4000))["sram_bytes"] <= 4000


def test_a_config_as_an_editor_on_windows_saves_it(build, tmp_path):
    (path := tmp_path / "board.ini").write_text(BOARD, encoding="utf-8-sig", newline="\r\n")
    own = costs(build(config=path))
    assert (own["system"], own["sram_bytes"] <= 30000) == ("Board, Small", True)
    assert own["cycles"] > costs(build(sram_bytes=30000))["cycles"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (BOARD, {"memory_mode": "Smal"}, "did you mean 'Small'"),
        (BOARD, {"memory_mode": "dedicated_sram"}, "activations to the flash"),
        (BOARD, {"system_config": "Ethos_U65_High_End"}, "does not describe an Ethos-U55"),
        (BOARD + "[System_Config.Other]", {}, "system_config from: Board, Other"),
        (BOARD.replace("0.01", "fast"), {}, "offchipflash_clock_scale to be a number"),
        (BOARD.replace("Shared_Sram", "Small"), {}, "in a circle"),
        ("[System_Config.Bare]", {}, "axi0_port to be one of"),
        ("core_clock=1", {}, "cannot read"),
        ("", {}, "has no System_Config"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(tmp_path, text, options, message):
    (path := tmp_path / "board.ini").write_text(text)
    with pytest.raises(CompileError, match=message):
        find_target(U55).with_options({"config": path, **options})


def test_an_op_that_vela_rejects_is_found_by_bisection():
    layers = nn.Conv2d(8, 8, 1), nn.AvgPool2d(9, 1, 4, count_include_pad=False), nn.Conv2d(8, 8, 1)
    x = torch.randn(1, 8, 16, 16)
    how = {"quantize": "int8", "calibration": [(x,)], "check": False}
    plain = fxdsl.compile(nn.Sequential(*layers), (x,), target="tosa", **how)
    with pytest.raises(Unsupported, match="Vela rejects") as caught:
        find_target(U55).emit(plain.module)
    (refusal,) = caught.value.refusals
    assert (refusal.op.split("(")[0], refusal.location.module) == ("tosa.avg_pool2d", "1")


def test_velas_core_reports_what_its_command_line_does(build, tmp_path):
    """`vela.py` reads tables and fields that are no public API, and is their only reader."""
    artifact = build(optimise="size")
    artifact.save(file := tmp_path / "model.tosa")
    flags = f"--accelerator-config={U55} --config=Arm/vela.ini --memory-mode=Shared_Sram"
    flags += " --system-config=Ethos_U55_High_End_Embedded --optimise=Size --output-format=raw"
    assert vela.main([str(file), f"--output-dir={tmp_path}", *flags.split()]) == 0
    (summary,) = tmp_path.glob("*_summary*.csv")
    (row,), own = csv.DictReader(summary.read_text().splitlines()), costs(artifact)
    assert (own["cycles"], own["macs"]) == (float(row["cycles_total"]), float(row["nn_macs"]))
    assert own["sram_bytes"] == float(row["sram_memory_used"]) * 1024
    sources = Path(fxdsl.__file__).parent.glob("targets/tosa/**/*.py")
    assert [path.name for path in sources if "ethosu.regor" in path.read_text()] == ["vela.py"]


def test_a_long_recurrence_is_refused_at_once(monkeypatch):
    monkeypatch.setitem(scheduling._MOST_OPERATORS, False, 20)
    x = torch.randn(1, 8, 4)
    with pytest.raises(CompileError, match="fewer time steps"):
        fxdsl.compile(
            nn.GRU(4, 4, batch_first=True),
            (x,),
            target=U55,
            quantize="int8",
            calibration=[(x,)],
            check=False,
        )
