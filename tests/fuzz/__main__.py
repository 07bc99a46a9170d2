"""Checks random programs on a target, and saves each fault as a reduced test."""

import argparse
import gc
import sys
from collections import Counter
from pathlib import Path

import torch

from fxdsl.dialects.text.printer import print_module
from tests.fuzz.fuzzer import Fuzzer


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--target", default="tosa")
    parser.add_argument("--quantize", help="a scheme to quantize each graph with")
    parser.add_argument("--real-sizes", action="store_true", help="draw layers of real models")
    parser.add_argument("--graphs", type=int, default=2000, help="how many to try")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for reduced cases")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    gc.freeze()  # or else each collection scans all of torch
    fuzzer, causes = Fuzzer(arguments.target, arguments.quantize, arguments.real_sizes), Counter()
    try:
        for fault in fuzzer.faults(range(arguments.first, arguments.first + arguments.graphs)):
            causes[fault.failure.cause] += 1
            is_known = causes[fault.failure.cause] > 2 and " differ" not in fault.failure.text
            print(
                f"FAULT {fault if is_known else describe(fault, fuzzer.draw, arguments.out)}",
                flush=True,
            )
    except KeyboardInterrupt:
        print("stopped early")
    finally:
        for seed, repair in fuzzer.repairs:
            print(f"seed {seed}: {repair['repair']} repaired {repair['op']}: {repair['fault']}")
        for reason, times in fuzzer.refusals.most_common():
            print(f"refused {times} times: {reason}")
        print(
            *(f"{n} {stage}," for stage, n in fuzzer.counts.items()), f"{causes.total()} fault(s)"
        )
    return bool(causes)


def describe(fault, draw, folder):
    if (reduction := fault.reduced()) is None:
        return f"{fault}\n{draw(fault.seed).program.graph}"
    folder.mkdir(parents=True, exist_ok=True)
    reduction.save(path := folder / f"{fault.target.name}-{fault.seed}.mlir")
    return f"{path}: {reduction.failure}\n{print_module(reduction.module, locations=False)}"


if __name__ == "__main__":
    sys.exit(main())
