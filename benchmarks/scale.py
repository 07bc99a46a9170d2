"""How time and memory grow with the model. Each measure prints one JSON line.

python -m benchmarks.scale growth | memory-tosa | memory-qnn | billion | commands
"""

import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import torch
import transformers as hf
from xdsl.dialects.builtin import ModuleOp

import fxdsl
from benchmarks.zoo import ZOO, llama, text
from fxdsl.dialects.function import all_ops
from fxdsl.lowering.observers import Observer, observing


class PassClock(Observer):
    def __init__(self) -> None:
        self.seconds = Counter[str]()

    def before_pass(self, name: str, module: ModuleOp) -> None:
        self.seconds[name] -= time.perf_counter()

    def after_pass(self, name: str, module: ModuleOp) -> None:
        self.seconds[name] += time.perf_counter()


def stage_times(layers: int) -> tuple[int, dict[str, float]]:
    """The ops of a narrow Llama, and the least time of three that each stage to TOSA takes."""
    program, runs = torch.export.export(*llama(layers, width=32, vocab=1000)), []
    for _ in range(3):
        start = time.perf_counter()
        module = fxdsl.import_program(program)
        imported = time.perf_counter()
        with observing(clock := PassClock()):
            fxdsl.compile(program, target="tosa")
        total = time.perf_counter() - imported
        runs.append({"import": imported - start, **clock.seconds, "whole compile": total})
    return sum(1 for _ in all_ops(module)), {name: min(r[name] for r in runs) for name in runs[0]}


def growth() -> dict[str, object]:
    (few, small), (many, large) = stage_times(60), stage_times(600)
    return {"ops": [few, many], "seconds": {name: [small[name], large[name]] for name in small}}


def _status_megabytes(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def compile_cost(model: torch.nn.Module, inputs: tuple, **options: str) -> dict[str, float]:
    """Time and peak memory above the loaded model, from an exported program to a saved file."""
    program = torch.export.export(model, inputs)
    calibration = [inputs] if "quantize" in options else None
    fxdsl.compile(torch.nn.Linear(4, 4), (torch.ones(1, 4),), target=options["target"])
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    loaded, start = _status_megabytes("VmRSS"), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        artifact = fxdsl.compile(program, calibration=calibration, check=False, **options)
        artifact.save(path := Path(folder, "model" + artifact.target.suffixes[0]))
        return {
            "seconds": time.perf_counter() - start,
            "weights_mb": sum(weight.nbytes for weight in model.parameters()) / 2**20,
            "extra_mb": _status_megabytes("VmHWM") - loaded,
            "vendor_mb": max(
                0, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024 - loaded
            ),
            "file_mb": path.stat().st_size / 2**20,
        }


def memory(target: str) -> dict[str, float]:
    return compile_cost(*ZOO["smollm_135m"](), target=target)


def billion() -> dict[str, float]:
    """The sizes of Llama 3.2 1B, with random weights."""
    config = hf.LlamaConfig(
        num_hidden_layers=16,
        hidden_size=2048,
        intermediate_size=8192,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        use_cache=False,
        tie_word_embeddings=True,
    )
    case = text(lambda: hf.LlamaForCausalLM(config), length=16)
    return compile_cost(*case, target="qnn", quantize="a16w4")


COMMANDS = (
    "fxdsl import MODEL.pt2 -o MODEL.mlir",
    "fxdsl-opt MODEL.mlir -p canonicalize -o out.mlir",
    "fxdsl-opt MODEL.mlir -p canonicalize --verify-numerics -o out.mlir",
    "fxdsl-opt MODEL.mlir -p canonicalize --report out.html -o out.mlir",
    "fxdsl compile MODEL.pt2 --target tosa -o out.tosa",
    "fxdsl compile MODEL.pt2 --target qnn -o out.pte",
    "fxdsl compile MODEL.pt2 --target qnn -o out.pte --no-check",
    "fxdsl compare MODEL.pt2 --target qnn",
)


def commands() -> dict[str, dict[str, float]]:
    """Cold commands, each in a new process."""
    layers = torch.nn.RMSNorm(64), torch.nn.Linear(64, 64), torch.nn.LayerNorm(64)
    models = {"three_layers": lambda: (torch.nn.Sequential(*layers), (torch.randn(1, 8, 64),))}
    models |= {name: ZOO[name] for name in ("llama", "smollm_135m")}
    seconds: dict[str, dict[str, float]] = {command: {} for command in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        for name, build in models.items():
            torch.export.save(torch.export.export(*build()), Path(folder, f"{name}.pt2"))
            for command in COMMANDS:
                program, *arguments = command.replace("MODEL", name).split()
                argv, start = (
                    [Path(sys.executable).with_name(program), *arguments],
                    time.perf_counter(),
                )
                subprocess.run(argv, cwd=folder, check=True, capture_output=True)
                seconds[command][name] = time.perf_counter() - start
    return seconds


if __name__ == "__main__":
    measures = {"growth": growth, "billion": billion, "commands": commands}
    measures |= {f"memory-{target}": partial(memory, target) for target in ("tosa", "qnn")}
    print(json.dumps(measures[sys.argv[1]]()))
