"""Compiles a small Llama for TOSA and QNN, runs both on the vendors' tools and compares."""

import time

import torch

import fxdsl
from benchmarks.zoo import ZOO

TOOLS = {"tosa": "Arm's reference model", "qnn": "Qualcomm's HTP emulator"}

model, inputs = ZOO["llama"]()
program = torch.export.export(model, inputs)
expected = model(*inputs)

for target, tool in TOOLS.items():
    start = time.perf_counter()
    artifact = fxdsl.compile(program, target=target)
    compiled = time.perf_counter()
    error = artifact.run(*inputs) - expected
    finished = time.perf_counter()
    decibels = 20 * torch.log10(expected.norm() / error.norm())
    print(f"{target}: {sum(artifact.report()['ops'].values())} ops in {compiled - start:.2f} s")
    print(f"  ran on {tool} in {finished - compiled:.2f} s")
    print(f"  against PyTorch: largest error {error.abs().max():.1e}, {decibels:.0f} dB")
