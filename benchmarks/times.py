"""Times fxdsl and a peer side by side on one model, and prints one JSON line.

python -m benchmarks.measure MODEL FLOW
"""

import gc
import json
import logging
import math
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
from torch.export import ExportedProgram

import fxdsl
from benchmarks import peer
from benchmarks.peer import Figures
from benchmarks.unseen import UNSEEN
from benchmarks.zoo import ZOO, Case
from fxdsl.targets.isolation import Isolated

Flow = Callable[[ExportedProgram, tuple, Path], Figures]
MODELS = ZOO | UNSEEN


def compiled(
    target: str, quantize: str | None, program: ExportedProgram, inputs: tuple, folder: Path
) -> Figures:
    calibration = [inputs] if quantize else None
    artifact = fxdsl.compile(program, target=target, quantize=quantize, calibration=calibration)
    data = artifact.binary.serialize(artifact.target.suffixes[0])
    return {"bytes": len(data), "artifact": artifact}


def partitioned(target: str, program: ExportedProgram, inputs: tuple, folder: Path) -> Figures:
    return peer.finish(peer.lowered_with(fxdsl.Partitioner(target), program))


def executorch_alone(program: ExportedProgram, inputs: tuple, folder: Path) -> Figures:
    """What ExecuTorch takes with no backend at all."""
    config = peer.EdgeCompileConfig(_check_ir_validity=False)
    return peer.finish(peer.to_edge_transform_and_lower(program, compile_config=config))


FLOWS: dict[str, dict[str, Flow]] = {
    "tosa": {
        "fxdsl": partial(compiled, "tosa", None),
        "partitioner": partial(partitioned, "tosa"),
        "no backend": executorch_alone,
        "peer": peer.arm_float,
        "torch-mlir": peer.torch_mlir,
    },
    "qnn": {
        "fxdsl": partial(compiled, "qnn", None),
        "partitioner": partial(partitioned, "qnn"),
        "peer": peer.qualcomm_float,
    },
    "ethos-u-int8": {"fxdsl": partial(compiled, "ethos-u85-256", "int8"), "peer": peer.arm_int8},
    "qnn-int8": {"fxdsl": partial(compiled, "qnn", "int8"), "peer": peer.qualcomm_int8},
}


class Contender:
    """One flow on one model. It gets a process of its own, for its garbage and its crashes."""

    def __init__(self, flow: Flow, case: Case, folder: Path) -> None:
        self.flow, self.case, self.folder = flow, case, folder
        layers = torch.nn.Conv2d(3, 8, 3), torch.nn.LayerNorm(6), torch.nn.Linear(6, 4)
        # A tiny model first, so that imports are off the clock.
        self._run(torch.nn.Sequential(*layers).eval(), (torch.randn(1, 3, 8, 8),))

    def _run(self, model: torch.nn.Module, inputs: tuple) -> Figures:
        program, folder = torch.export.export(model, inputs), tempfile.mkdtemp(dir=self.folder)
        gc.collect()
        start = time.perf_counter()
        figures = self.flow(program, inputs, Path(folder))
        return figures | {"seconds": time.perf_counter() - start}

    def measure(self) -> Figures:
        """Times one run, and then takes figures about what it made, off the clock."""
        figures = self._run(*self.case)
        run = figures.pop("run", None)
        if artifact := figures.pop("artifact", None):
            report = artifact.report()
            ops = {name.partition(".")[2].lower(): count for name, count in report["ops"].items()}
            figures |= {"ops": sum(ops.values()), "transposes": ops.get("transpose", 0)}
            if traffic := report.get("ddr_bytes"):
                figures["ddr_bytes"] = traffic["read"] + traffic["write"]
            if "vela" in report:
                figures["cycles"], run = report["vela"]["cycles"], artifact.run
        if run is not None:
            model, inputs = self.case
            expected = model(*inputs)
            figures["decibels"] = 20 * math.log10(
                expected.norm() / (run(*inputs) - expected).norm()
            )
        return figures

    def seconds(self) -> float:
        return self._run(*self.case)["seconds"]


def contend(flow: Flow, case: Case, folder: Path) -> Figures:
    """The flow's figures. Under a second, its time is the median of three runs."""
    try:
        with closing(Isolated("it", lambda: Contender(flow, case, folder))) as contender:
            figures = contender.call("measure")
            if traffic := re.findall(r"(?:read|write)_total_bytes=(\d+)", contender.output):
                figures["ddr_bytes"] = sum(map(int, traffic))
            if figures["seconds"] < 1:
                again = contender.call("seconds"), contender.call("seconds")
                figures["seconds"] = statistics.median((figures["seconds"], *again))
            return figures
    except fxdsl.CompileError as error:
        return {"error": str(error)[:200]}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    model_name, flow_name, *only = sys.argv[1:]
    case = MODELS[model_name]()
    with tempfile.TemporaryDirectory() as scratch:
        results = {
            name: contend(flow, case, Path(scratch))
            for name, flow in FLOWS[flow_name].items()
            if name in only or not only
        }
    print(json.dumps({"model": model_name, "flow": flow_name, **results}))
