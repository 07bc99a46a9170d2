"""Time, memory and accuracy of a language model of 3B parameters on QNN. It prints one JSON line.

python -m benchmarks.large_model [--model NAME | --random-llama] [--context-mb N]

It compiles the decode step in a16w4 with default settings, so with the precision search and the
proof. --random-llama has the sizes of Llama 3.2 3B, whose weights need a licence, and no search.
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
from torch.nn.functional import cross_entropy
from xdsl.dialects.builtin import ModuleOp

import fxdsl
from examples.generate import CACHE_LENGTH, CALIBRATION, step
from fxdsl.frontend.kernels import TorchInterpreter
from fxdsl.lowering.observers import Observer, observing

EMULATED_TOKENS = 8
UNSEEN = (
    "The harbour was quiet when the first ferry arrived. A few gulls circled above the fish "
    "market, where the owner was already stacking crates of ice. By eight o'clock the square had "
    "filled with people on their way to work, and the smell of coffee drifted out of every door."
)


class PeakMemory(Observer):
    """Samples the memory that the system cannot take back, so without pages of mapped files."""

    def __init__(self) -> None:
        self.start, self.peak, self.largest_child = time.perf_counter(), 0.0, 0.0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while True:
            with suppress(OSError):  # a child may end meanwhile
                children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
                own = gigabytes("self")
                # A forked child counts the pages that it shares with its parent, too.
                added = [max(gigabytes(pid) - own, 0) for pid in children]
                self.peak = max(self.peak, own + sum(added))
                self.largest_child = max([self.largest_child, *added])
            time.sleep(0.2)

    def after_pass(self, name: str, module: ModuleOp) -> None:
        seconds, cpu = time.perf_counter() - self.start, time.process_time()
        print(f"{seconds:.0f} s, {cpu:.0f} CPU s, {self.peak:.1f} GB: {name}", file=sys.stderr)


def gigabytes(pid: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"^RssAnon:\s+(\d+) kB", status, re.MULTILINE))) / 2**20


def random_llama() -> hf.PreTrainedModel:
    config = hf.LlamaConfig(
        hidden_size=3072,
        intermediate_size=8192,
        num_hidden_layers=28,
        num_attention_heads=24,
        num_key_value_heads=8,
        vocab_size=128256,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    return hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def decode_step(model: hf.PreTrainedModel) -> torch.export.ExportedProgram:
    model.generation_config.update(use_cache=True, cache_implementation="static")
    cached = hf.TorchExportableModuleWithStaticCache(model.eval(), 1, CACHE_LENGTH)
    with torch.no_grad():
        return torch.export.export(cached, (), step([0], 0))


class QuantizedModule(Observer):
    def after_pass(self, name: str, module: ModuleOp) -> None:
        if name == "quantize":
            self.module = module.clone()


def accuracy(
    artifact: fxdsl.Artifact, quantized: ModuleOp, model: hf.PreTrainedModel, tokens: list[int]
) -> dict[str, float]:
    """Each step is given the true token. The emulator is slow, so it gets only the first few."""
    steps = [step([token], at) for at, token in enumerate(tokens[:-1])]
    interpreter, following = TorchInterpreter(quantized), torch.tensor(tokens[1:])
    with torch.no_grad():
        expected = model(torch.tensor([tokens[:-1]]), use_cache=False).logits[0].float()
        simulated = torch.cat([interpreter.run([*s.values()])[0][0] for s in steps]).float()
    emulated = torch.cat([artifact.run(**s)[0] for s in steps[:EMULATED_TOKENS]])

    def same_top_tokens(logits: torch.Tensor) -> int:
        return int((logits.argmax(-1) == expected[: len(logits)].argmax(-1)).sum())

    return {
        "float_perplexity": float(cross_entropy(expected, following).exp()),
        "simulated_perplexity": float(cross_entropy(simulated, following).exp()),
        f"simulated_top_tokens_of_{len(simulated)}": same_top_tokens(simulated),
        f"emulated_top_tokens_of_{len(emulated)}": same_top_tokens(emulated),
    }


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--random-llama", action="store_true")
    parser.add_argument("--context-mb", type=int, default=512)
    return parser


def main() -> None:
    arguments = _parser().parse_args()
    if arguments.random_llama:
        model, tokens, unseen = random_llama(), [1, 2, 3, 4], []
    else:
        model = hf.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
        tokenizer = hf.AutoTokenizer.from_pretrained(arguments.model)
        tokens, unseen = map(tokenizer.encode, (" ".join(CALIBRATION), UNSEEN))
    program, memory, quantized = decode_step(model), PeakMemory(), QuantizedModule()
    before = gigabytes("self")
    with observing(memory, quantized), tempfile.TemporaryDirectory() as folder:
        artifact = fxdsl.compile(
            program,
            target="qnn",
            quantize="a16w4",
            calibration=[step([token], at) for at, token in enumerate(tokens)],
            choices={"precision": {}} if arguments.random_llama else None,
            options={"context_mb": arguments.context_mb},
        )
        artifact.save(path := Path(folder, "model.pte"))
        size = path.stat().st_size
    report = artifact.report()
    figures = {
        "parameters": model.num_parameters(),
        "contexts": report["contexts"],
        "file_gb": size / 2**30,
        "seconds": time.perf_counter() - memory.start,
        "gb_before": before,
        "peak_gb": memory.peak,
        "vendor_peak_gb": memory.largest_child,
        "simulated_sqnr": report["quantization"]["sqnr"],
    }
    print(figures, file=sys.stderr)
    figures |= accuracy(artifact, quantized.module, model, unseen) if unseen else {}
    print(json.dumps({name: round(figure, 2) for name, figure in figures.items()}))


if __name__ == "__main__":
    main()
