"""Compiles a small Llama for TOSA and QNN, and prints how close each binary is to PyTorch."""

import logging
import time

import torch

import fxdsl

# transformers imports torchao, which warns about the GPU kernels that it cannot load.
logging.disable(logging.WARNING)
from benchmarks.zoo import ZOO  # noqa: E402

TOOLS = {"tosa": "Arm's reference model", "qnn": "Qualcomm's HTP emulator"}

model, inputs = ZOO["llama"]()
program = torch.export.export(model, inputs)

for target, tool in TOOLS.items():
    start = time.perf_counter()
    artifact = fxdsl.compile(program, target=target)
    seconds = time.perf_counter() - start
    print(f"{target}: {sum(artifact.report()['ops'].values())} ops in {seconds:.2f} s")
    print(f"  on {tool}, against PyTorch: {fxdsl.judge(artifact, program, [inputs])}")
