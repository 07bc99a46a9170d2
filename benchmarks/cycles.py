"""The vendor's cycle estimate for one contender and model, printed as one JSON line.

python -m benchmarks.cycles FLOW MODEL CONTENDER FOLDER

The Arm peer's TOSA files stay in FOLDER, so that only Vela runs again.
"""

import copy
import json
import sys
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

import fxdsl
from benchmarks import mlperf_tiny, peer
from benchmarks.measuring import build_model, print_figures, sqnr
from benchmarks.peer import Figures
from fxdsl.dialects import nn
from fxdsl.dialects.function import all_ops
from fxdsl.driver.registry import find_target
from fxdsl.targets.tosa.ethos_u.vela import run_vela

SOC, NPU = "SA8255", "ethos-u85-256"
MEMORY_MODES = {"default": {}, "Sram_Only": {"memory_mode": "Sram_Only"}}


def workload(program: ExportedProgram) -> Figures:
    """The multiplications and the weights of a model's products, from which its floor follows."""
    module = fxdsl.import_program(program)
    fxdsl.run_pipeline(module, "canonicalize,decompose{ops=attention}")
    macs = weights = 0
    for op in all_ops(module):
        if op.kind in (nn.linear, nn.conv, nn.matmul):
            x, weight = op.inputs[0], op.inputs[1]
            depth = weight.size // weight.shape[0] if op.kind is nn.conv else x.shape[-1]
            macs += op.output.size * depth
            weights += weight.size * bool(weight.constant)
    return {"macs": macs, "weights": weights}


def compiled(program: ExportedProgram, inputs: tuple, scheme: str | None, **arguments: Any) -> Any:
    data = [inputs] if scheme else None
    return fxdsl.compile(program, quantize=scheme, calibration=data, check=False, **arguments)


def ours_on_htp(name: str, scheme: str | None) -> Figures:
    program = torch.export.export(*(case := build_model(name)))
    artifact = compiled(program, case[1], scheme, target=f"qnn:{SOC}")
    estimate = artifact.report()["htp"]
    figures = {"cycles": estimate["cycles"], "is_partial": estimate["uncosted_ops"] > 0}
    return figures | {"sqnr": sqnr(case, artifact.run)} | workload(program)


def peer_on_htp(name: str, scheme: str | None) -> Figures:
    program = torch.export.export(*(case := build_model(name)))
    figures = peer.qualcomm_estimate(program, case[1], SOC, fp16=scheme is None)
    if "run" in figures:
        figures["sqnr"] = sqnr(case, figures.pop("run"))
    return figures


def htp_rates() -> Figures:
    """The best rates that HTP's estimate gives: on a deep convolution, and on a wide layer."""

    def cycles(layer: torch.nn.Module, x: torch.Tensor, scheme: str | None) -> int:
        program = torch.export.export(layer, (x,))
        return compiled(program, (x,), scheme, target=f"qnn:{SOC}").report()["htp"]["cycles"]

    def rate(layer: torch.nn.Module, x: torch.Tensor, scheme: str | None, work: int) -> float:
        """By the difference that two more layers make, which leaves out inputs and outputs."""
        few, many = (
            cycles(torch.nn.Sequential(*(fresh(layer) for _ in range(count))), x, scheme)
            for count in (1, 3)
        )
        return 2 * work / (many - few)

    def fresh(layer: Any) -> torch.nn.Module:
        (twin := copy.deepcopy(layer)).reset_parameters()
        return torch.nn.Sequential(twin, torch.nn.ReLU())

    torch.manual_seed(0)
    conv, image = torch.nn.Conv2d(256, 256, 3, padding=1), torch.randn(1, 256, 64, 64)
    linear, rows = torch.nn.Linear(1024, 1024), torch.randn(8, 1024)
    return {
        flow: {
            "macs": rate(conv, image, scheme, conv.weight.numel() * 64 * 64),
            "weights": rate(linear, rows, scheme, linear.weight.numel()),
        }
        for flow, scheme in (("htp-fp16", None), ("htp-int8", "int8"))
    }


def ours_on_u85(name: str) -> Figures:
    program = torch.export.export(*(case := build_model(name)))
    figures, choices = workload(program), None
    for mode, options in MEMORY_MODES.items():
        artifact = compiled(program, case[1], "int8", target=NPU, options=options, choices=choices)
        figures[mode] = artifact.report()["vela"]["cycles"]
        if choices is None:  # the same integers serve the other mode
            figures["sqnr"] = sqnr(case, artifact.run)
            choices = {"precision": artifact.choices["precision"]}
    return figures


def peer_on_u85(name: str, folder: Path) -> Figures:
    """Summed over its delegates. What it leaves to the CPU counts for nothing."""
    if not (kept := folder / "figures.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        case = build_model(name)
        figures = peer.arm_int8(torch.export.export(*case), case[1], folder)
        kept.write_text(json.dumps({"sqnr": sqnr(case, figures.pop("run")), **figures}))
    figures = {key: json.loads(kept.read_text())[key] for key in ("sqnr", "cpu_ops")}
    for mode, options in MEMORY_MODES.items():
        system = find_target(NPU).with_options(options).system
        files = folder.glob("output_tag*.tosa")
        figures[mode] = sum(run_vela(file.read_bytes(), system).cycles for file in files)
    return figures


def measure(flow: str, name: str, contender: str, folder: Path) -> Figures:
    if flow == "mlperf-tiny":
        return mlperf_tiny.measure(folder)
    if flow == "htp-rates":
        return htp_rates()
    if flow == "u85-int8":
        return ours_on_u85(name) if contender == "fxdsl" else peer_on_u85(name, folder)
    scheme = "int8" if flow == "htp-int8" else None
    return ours_on_htp(name, scheme) if contender == "fxdsl" else peer_on_htp(name, scheme)


if __name__ == "__main__":
    print_figures(measure, *sys.argv[1:4], Path(sys.argv[4]).resolve())
