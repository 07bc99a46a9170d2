"""Times one contender's compile of one model, and prints one JSON line.

python -m benchmarks.times FLOW MODEL CONTENDER
"""

import gc
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.export import ExportedProgram

import fxdsl
from benchmarks import peer
from benchmarks.measuring import build_model, print_figures
from benchmarks.peer import Figures

Flow = Callable[[ExportedProgram, tuple, Path], Figures]


def compiled(
    target: str, scheme: str | None, check: bool, program: ExportedProgram, inputs: tuple, _: Path
) -> Figures:
    data = [inputs] if scheme else None
    artifact = fxdsl.compile(program, target=target, quantize=scheme, calibration=data, check=check)
    return {"bytes": len(artifact.binary.serialize(artifact.target.suffixes[0]))}


def partitioned(target: str, program: ExportedProgram, inputs: tuple, folder: Path) -> Figures:
    return peer.finish(peer.lowered_with(fxdsl.Partitioner(target), program))


def executorch_alone(program: ExportedProgram, inputs: tuple, folder: Path) -> Figures:
    """What ExecuTorch takes with no backend at all."""
    config = peer.EdgeCompileConfig(_check_ir_validity=False)
    return peer.finish(peer.to_edge_transform_and_lower(program, compile_config=config))


def ours(target: str, scheme: str | None = None) -> dict[str, Flow]:
    return {
        "fxdsl": partial(compiled, target, scheme, True),
        "unproven": partial(compiled, target, scheme, False),
        "partitioner": partial(partitioned, target),
    }


FLOWS: dict[str, dict[str, Flow]] = {
    "tosa": ours("tosa")
    | {"no-backend": executorch_alone, "peer": peer.arm_float, "torch-mlir": peer.torch_mlir},
    "qnn-fp16": ours("qnn") | {"peer": peer.qualcomm_float},
    "u85-int8": ours("ethos-u85-256", "int8") | {"peer": peer.arm_int8},
    "qnn-int8": ours("qnn", "int8") | {"peer": peer.qualcomm_int8},
}


def timed(flow: Flow, model: torch.nn.Module, inputs: tuple, scratch: str) -> Figures:
    program, folder = torch.export.export(model, inputs), tempfile.mkdtemp(dir=scratch)
    gc.collect()
    start = time.perf_counter()
    figures = flow(program, inputs, Path(folder))
    figures["seconds"] = time.perf_counter() - start
    figures.pop("run", None)
    return figures


def measure(flow: Flow, name: str) -> Figures:
    """Under a second, the time is the median of three runs."""
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.LayerNorm(6), torch.nn.Linear(6, 4)
    tiny, case = (
        (torch.nn.Sequential(*layers).eval(), (torch.randn(1, 3, 8, 8),)),
        build_model(name),
    )
    with tempfile.TemporaryDirectory() as scratch:
        timed(flow, *tiny, scratch)  # so that imports are off the clock
        figures = timed(flow, *case, scratch)
        if figures["seconds"] < 1:
            again = [timed(flow, *case, scratch)["seconds"] for _ in range(2)]
            figures["seconds"] = statistics.median([figures["seconds"], *again])
    return figures


if __name__ == "__main__":
    flow_name, model_name, contender = sys.argv[1:4]
    print_figures(measure, FLOWS[flow_name][contender], model_name)
