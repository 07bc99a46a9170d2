"""What the processes that each take one measurement share."""

import json
import logging
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.unseen import UNSEEN
from benchmarks.zoo import ZOO, Case
from fxdsl import CompileError
from fxdsl.targets.isolation import run_isolated


def build_model(name: str) -> Case:
    return (ZOO | UNSEEN)[name]()


def sqnr(case: Case, run: Callable[..., torch.Tensor]) -> float:
    model, inputs = case
    expected = model(*inputs)
    return 20 * math.log10(expected.norm() / (run(*inputs) - expected).norm())


def print_figures(measure: Callable[..., dict[str, Any]], *arguments: Any) -> None:
    """A contender that fails or crashes on a model has that as its result."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    try:
        figures = run_isolated("it", measure, *arguments)
    except CompileError as error:
        figures = {"error": str(error)[:200]}
    print(json.dumps(figures))
