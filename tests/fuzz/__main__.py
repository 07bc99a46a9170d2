"""Checks random programs on a target, and saves each fault as a reduced test."""

import argparse
import sys
from pathlib import Path

import torch

from fxdsl.dialects.text.printer import print_module
from tests.fuzz.fuzzer import Fuzzer
from tests.fuzz.graphs import generate


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--target", default="tosa")
    parser.add_argument("--graphs", type=int, default=2000, help="how many to try")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for reduced cases")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    fuzzer, count = Fuzzer(arguments.target), 0
    try:
        for fault in fuzzer.faults(range(arguments.first, arguments.first + arguments.graphs)):
            count += 1
            print(f"FAULT {describe(fault, arguments.out)}", flush=True)
    finally:
        for reason, times in fuzzer.refusals.most_common():
            print(f"refused {times} times: {reason}")
        print(*(f"{n} {stage}," for stage, n in fuzzer.counts.items()), f"{count} fault(s)")
    return bool(count)


def describe(fault, folder):
    if (reduction := fault.reduced()) is None:
        return f"{fault}\n{generate(fault.seed).program.graph_module.print_readable(False)}"
    folder.mkdir(parents=True, exist_ok=True)
    reduction.save(path := folder / f"{fault.target}-{fault.seed}.mlir")
    return f"{path}: {reduction.failure}\n{print_module(reduction.module, locations=False)}"


if __name__ == "__main__":
    sys.exit(main())
