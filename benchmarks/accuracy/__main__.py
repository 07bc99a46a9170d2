"""Measures pretrained models after quantization, and writes docs/accuracy.md.

    python -m benchmarks.accuracy PHOTOS [--models resnet gpt2] [--quantizers fxdsl]

Each result is saved as it comes, so a run can be interrupted and resumed.
"""

import argparse
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.accuracy.page import write_page
from benchmarks.accuracy.quantizers import OURS, QUANTIZERS
from benchmarks.accuracy.tasks import MODELS, Task, import_torchvision
from fxdsl.dialects.errors import first_line
from fxdsl.proof.judge import Tally


def scores(
    task: Task, run: Callable[..., Any], count: int, expected: dict[int, torch.Tensor]
) -> dict[str, float]:
    """The mean scores on the first `count` inputs that calibration has not seen."""
    rows, tally = [], Tally()
    for index in range(task.calibration, min(task.calibration + count, task.count)):
        inputs = task.inputs(index)
        if index not in expected:
            expected[index] = task.model(*inputs)
        actual = run(*inputs)
        rows.append(task.score(index, inputs, expected[index], actual))
        tally.add(expected[index].numpy(), actual.numpy())
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return {"inputs": len(rows), "sqnr": tally.figures("", 0).sqnr, **means}


@torch.no_grad()
def measure(
    task: Task, quantizer: str, scheme: str, limits: argparse.Namespace, expected: dict[int, Any]
) -> dict[str, Any]:
    try:
        simulated, binary, figures = QUANTIZERS[quantizer](task, scheme)
        count = min(limits.inputs, task.most_inputs)
        result = {"simulated": scores(task, simulated, count, expected), **(figures or {})}
        if binary and (count := min(count, limits.vendor_inputs)):
            result["vendor"] = scores(task, binary, count, expected)
            result["simulated on the same"] = scores(task, simulated, count, expected)
    except ImportError:
        raise
    except Exception as error:  # a quantizer's failure on a model is a result too
        return {"error": first_line(error)}
    return result


def _chosen(names: Iterable[str], words: Sequence[str]) -> list[str]:
    return [n for n in names if not words or any(word.lower() in n.lower() for word in words)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", type=Path, help="a folder of NAME_LABEL.jpg, by ImageNet class")
    parser.add_argument("--models", nargs="*", default=(), help="parts of their names")
    parser.add_argument("--quantizers", nargs="*", default=(), help="parts of their names")
    parser.add_argument("--inputs", type=int, default=200, help="how many to simulate")
    parser.add_argument("--vendor-inputs", type=int, default=50, help="for the vendors' tools")
    parser.add_argument("--results", type=Path, default=Path("build/accuracy"))
    parser.add_argument("--page", type=Path, default=Path("docs"), help="the page's folder")
    arguments = parser.parse_args()
    if not arguments.photos.is_dir():
        parser.error(f"{arguments.photos} is not a folder")
    import_torchvision()
    arguments.results.mkdir(parents=True, exist_ok=True)
    for name in _chosen(MODELS, arguments.models):
        task, expected = None, {}
        for scheme in MODELS[name].schemes:
            offered = QUANTIZERS if scheme == "int8" else OURS
            for quantizer in _chosen(offered, arguments.quantizers):
                path = arguments.results / re.sub(r"\W+", "-", f"{name} {scheme} {quantizer}")
                if not (path := path.with_suffix(".json")).exists():
                    task = task or MODELS[name].load(name, arguments.photos)
                    result = {"model": name, "scheme": scheme, "quantizer": quantizer}
                    result |= measure(task, quantizer, scheme, arguments, expected)
                    path.write_text(json.dumps(result))
                    print(json.dumps(result), flush=True)
    results = [json.loads(path.read_text()) for path in sorted(arguments.results.glob("*.json"))]
    write_page(results, arguments.page)


if __name__ == "__main__":
    main()
