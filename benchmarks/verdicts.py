"""Judging one `op_db` sample: is it whole on a target, and right against eager PyTorch?"""

import copy
from enum import StrEnum
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

import fxdsl
from benchmarks.op_samples import Case
from fxdsl.dialects.errors import Unsupported, first_line

TOLERANCES = {"tosa": 1e-4, "qnn": 1e-2}
"""A float is right within tolerance * (|expected| + max(1, the mean of all |expected|))."""

_HALF_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
_LARGEST_FLOATS = {"tosa": torch.finfo(torch.float32).max, "qnn": torch.finfo(torch.float16).max}


class Outcome(StrEnum):
    RIGHT = "right"
    REFUSED = "refused"
    """`Unsupported`, which names the op, the reason and the source line."""
    OUT_OF_RANGE = "out of range"
    """The result is off, and the true one lies beyond the target's documented number range."""
    WRONG = "wrong"
    CRASHED = "crashed"
    """Any other error, of ours or of the vendor's tool."""
    EXCLUDED = "excluded"
    """The sample does not export, or is not static and real-valued."""


class Verdict(NamedTuple):
    outcome: Outcome
    detail: str = ""


def judge(case: Case, targets: list[str]) -> dict[str, Verdict]:
    """Exports the sample once, and tries it on each target."""
    module, inputs = case.build()
    try:
        expected = module(*copy.deepcopy(inputs))
        program = torch.export.export(module, copy.deepcopy(inputs))
        _check_eligible(program, tree_leaves((inputs, expected)))
    except Exception as error:
        return dict.fromkeys(targets, Verdict(Outcome.EXCLUDED, first_line(error)))
    return {target: _try(case, program, inputs, expected, target) for target in targets}


def _check_eligible(program: ExportedProgram, leaves: list[Any]) -> None:
    if program.range_constraints:
        raise ValueError("a shape depends on the data")
    if any(torch.is_tensor(leaf) and leaf.is_complex() for leaf in leaves):
        raise ValueError("it is not real-valued")


def _try(case: Case, program: ExportedProgram, inputs: Any, expected: Any, target: str) -> Verdict:
    try:
        actual = fxdsl.compile(program, target=target).run(*copy.deepcopy(inputs))
    except Unsupported as error:
        return Verdict(Outcome.REFUSED, f"{error.refusals[0].op}: {error.refusals[0].reason}")
    except Exception as error:
        return Verdict(Outcome.CRASHED, f"{type(error).__name__}: {error}")
    try:
        pairs = zip(_comparable(case, expected), _comparable(case, actual), strict=True)
        for want, got in pairs:
            _assert_close(want, got, target)
    except (AssertionError, ValueError, RuntimeError) as error:
        beyond = any(_is_out_of_range(leaf, target) for leaf in tree_leaves(expected))
        outcome = Outcome.OUT_OF_RANGE if beyond else Outcome.WRONG
        return Verdict(outcome, " ".join(str(error).split()))
    return Verdict(Outcome.RIGHT)


def _comparable(case: Case, results: Any) -> list[Any]:
    """The results, without what PyTorch leaves open: which of equal elements an index names."""
    leaves, sample = tree_leaves(results), case.sample
    if case.op not in ("topk", "sort") or sample.kwargs.get("stable") or not sample.input.ndim:
        return leaves
    (values, indices), first = leaves, int(case.op == "topk")
    options = dict(zip(("dim", "largest", "sorted"), sample.args[first:])) | sample.kwargs
    axis = options.get("dim", -1)
    distinct = indices.sort(axis).values.diff(dim=axis) != 0
    leaves = [values, sample.input.gather(axis, indices)]
    if not options.get("sorted", True):
        leaves = [leaf.sort(axis).values for leaf in leaves]
    return [*leaves, distinct]


def _assert_close(want: Any, got: Any, target: str) -> None:
    tolerance = scale = 0.0
    if torch.is_tensor(want) and want.is_floating_point():
        tolerance = max(TOLERANCES[target], _HALF_TOLERANCES.get(want.dtype, 0))
        finite = want[want.isfinite()].double()
        scale = max(1.0, finite.abs().mean().item()) if finite.numel() else 1.0
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def _is_out_of_range(result: Any, target: str) -> bool:
    if not torch.is_tensor(result):
        return False
    if result.is_floating_point():
        return bool((result[result.isfinite()].abs() > _LARGEST_FLOATS[target]).any())
    return bool((result != result.int()).any())
