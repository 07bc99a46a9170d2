"""What the benchmark measures, and the folder in which each result is kept."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

SEEN = (
    *("resnet18", "mobilenet_v2", "convnext", "vit", "bert", "gpt2", "t5_encoder"),
    *("whisper_encoder", "llama", "smollm_135m"),
)
UNSEEN = ("regnet", "distilbert", "qwen2")
MODELS = (*SEEN, *UNSEEN)
"""Those of `zoo.py` and `unseen.py`, by name so that reading results needs no torch."""
PEERS = ("peer", "torch-mlir", "no-backend")
"""The contenders whose figures no change to fxdsl can move."""
WHOLE = "all"
"""In place of the model, for a measurement that brings its own."""
_FLOAT_ONLY = "smollm_135m"  # the Arm peer takes minutes over it even in float

_CONTENDERS = {
    "cycles": dict.fromkeys(("htp-fp16", "htp-int8", "u85-int8"), ("fxdsl", "peer")),
    "times": {
        "tosa": ("fxdsl", "partitioner", "no-backend", "peer", "torch-mlir"),
        "qnn-fp16": ("fxdsl", "unproven", "partitioner", "peer"),
        "u85-int8": ("fxdsl", "unproven", "peer"),
        "qnn-int8": ("fxdsl", "unproven", "peer"),
    },
}
_SCALES = ("growth", "memory-tosa", "memory-qnn", "commands", "billion")


class Job(NamedTuple):
    """One measurement. `python -m benchmarks.KIND FLOW MODEL CONTENDER FOLDER` prints it."""

    kind: str
    flow: str
    model: str = WHOLE
    contender: str = "fxdsl"

    def path(self, cache: Path) -> Path:
        return cache / self.kind / self.flow / f"{self.model}.{self.contender}.json"

    def run(self, cache: Path, tflite: Path | None) -> dict[str, Any] | None:
        """Measures in a process of its own, on one thread, and keeps the result."""
        folder = tflite if self.flow == "mlperf-tiny" else self.path(cache).with_suffix("")
        command = [sys.executable, "-m", f"benchmarks.{self.kind}", *self[1:], str(folder)]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        finished = subprocess.run(command, env=environment, capture_output=True, text=True)
        if finished.returncode:
            print(f"{' '.join(self)} failed:\n{finished.stderr[-2000:]}", file=sys.stderr)
            return None
        result = finished.stdout.splitlines()[-1]
        self.path(cache).parent.mkdir(parents=True, exist_ok=True)
        self.path(cache).write_text(result)
        return json.loads(result)


def all_jobs() -> Iterator[Job]:
    yield Job("cycles", "mlperf-tiny")
    yield Job("cycles", "htp-rates")
    for kind, flows in _CONTENDERS.items():
        for flow, contenders in flows.items():
            for model in MODELS:
                if model != _FLOAT_ONLY or (kind == "times" and "int8" not in flow):
                    yield from (Job(kind, flow, model, contender) for contender in contenders)
    yield from (Job("scale", name) for name in _SCALES)


def read_results(cache: Path) -> dict[Job, dict[str, Any]]:
    kept = (job for job in all_jobs() if job.path(cache).exists())
    return {job: json.loads(job.path(cache).read_text()) for job in kept}
