"""Time and peak memory to compile a Llama of 3B parameters for QNN. It prints one JSON line.

python -m benchmarks.large_model [--layers 28] [--vocabulary 128256] [--context-mb N] [--check]

The sizes are those of Llama 3.2 3B. The weights are random, in bfloat16 as its checkpoint's are.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import torch
import transformers as hf
from xdsl.dialects.builtin import ModuleOp

import fxdsl
from fxdsl.lowering.observers import Observer, observing

CACHE_LENGTH = 128


class PeakMemory(Observer):
    """Samples the memory of this process and its children. A page that they share counts once."""

    def __init__(self) -> None:
        self.start, self.peak, self.largest_child = time.perf_counter(), 0.0, 0.0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while True:
            with suppress(OSError):  # a child may end meanwhile
                children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
                sizes = [gigabytes(pid) for pid in ("self", *children)]
                self.peak = max(self.peak, sum(sizes))
                self.largest_child = max([self.largest_child, *map(private_gigabytes, children)])
            time.sleep(1)

    def after_pass(self, name: str, module: ModuleOp) -> None:
        seconds, cpu = time.perf_counter() - self.start, time.process_time()
        print(f"{seconds:.0f} s, {cpu:.0f} CPU s, {self.peak:.1f} GB: {name}", file=sys.stderr)


def _sum_of(field: str, pid: str) -> float:
    text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(rf"^{field}: +(\d+) kB", text, re.MULTILINE))) / 2**20


def gigabytes(pid: str) -> float:
    return _sum_of("Pss", pid)


def private_gigabytes(pid: str) -> float:
    return _sum_of("Private_Dirty", pid)


def decode_step(layers: int, vocabulary: int) -> tuple[torch.export.ExportedProgram, int]:
    config = hf.LlamaConfig(
        hidden_size=3072,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=24,
        num_key_value_heads=8,
        vocab_size=vocabulary,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.generation_config.update(use_cache=True, cache_implementation="static")
    cached = hf.TorchExportableModuleWithStaticCache(model, 1, CACHE_LENGTH)
    with torch.no_grad():
        return torch.export.export(cached, (), step(0)), model.num_parameters()


def step(position: int) -> dict[str, torch.Tensor]:
    return {"input_ids": torch.tensor([[position + 1]]), "cache_position": torch.tensor([position])}


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--layers", type=int, default=28)
    parser.add_argument("--vocabulary", type=int, default=128256)
    parser.add_argument("--context-mb", type=int)
    parser.add_argument("--check", action="store_true", help="also prove it on the emulator")
    arguments = parser.parse_args()
    program, parameters = decode_step(arguments.layers, arguments.vocabulary)
    options = {"context_mb": arguments.context_mb} if arguments.context_mb else {}
    before, cpu, memory = gigabytes("self"), cpu_seconds(), PeakMemory()
    with observing(memory), tempfile.TemporaryDirectory() as folder:
        artifact = fxdsl.compile(
            program,
            target="qnn",
            quantize="a16w4",
            calibration=[step(position) for position in range(4)],
            choices={"precision": {}},  # random weights would have the search widen them all
            check=arguments.check,
            options=options,
        )
        artifact.save(path := Path(folder, "model.pte"))
        size = path.stat().st_size
    figures = {
        "parameters": parameters,
        "contexts": artifact.report()["contexts"],
        "file_gb": size / 2**30,
        "seconds": time.perf_counter() - memory.start,
        "cpu_seconds": cpu_seconds() - cpu,
        "model_gb": before,
        "peak_gb": memory.peak,
        "htp_peak_gb": memory.largest_child,
    }
    print(json.dumps({name: round(figure, 2) for name, figure in figures.items()}))


if __name__ == "__main__":
    main()
