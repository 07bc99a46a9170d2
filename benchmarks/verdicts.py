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


class Outcome(StrEnum):
    """From best to worst."""

    RIGHT = "right"
    REFUSED = "refused"
    """`Unsupported`, which names the op, the reason and the source line."""
    OUT_OF_RANGE = "out of range"
    """Right, but for elements whose true value lies beyond the target's documented numbers."""
    IMPRECISE = "imprecise"
    """On float16 hardware, off by no more than twice what rounding the inputs does in PyTorch."""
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
    return {target: _try(case, program, expected, target) for target in targets}


def _check_eligible(program: ExportedProgram, leaves: list[Any]) -> None:
    if program.range_constraints:
        raise ValueError("a shape depends on the data")
    if any(torch.is_tensor(leaf) and leaf.is_complex() for leaf in leaves):
        raise ValueError("it is not real-valued")


def _try(case: Case, program: ExportedProgram, expected: Any, target: str) -> Verdict:
    try:
        actual = fxdsl.compile(program, target=target).run(*copy.deepcopy(case.build()[1]))
    except Unsupported as error:
        return Verdict(Outcome.REFUSED, f"{error.refusals[0].op}: {error.refusals[0].reason}")
    except Exception as error:
        return Verdict(Outcome.CRASHED, f"{type(error).__name__}: {error}")
    try:
        wanted = _comparable(case, expected)
        pairs = zip(wanted, _comparable(case, actual), _spreads(case, wanted), strict=True)
        verdicts = [compare(*pair, target) for pair in pairs]
    except (ValueError, RuntimeError) as error:
        return Verdict(Outcome.WRONG, first_line(error))
    return max([Verdict(Outcome.RIGHT), *verdicts], key=lambda v: list(Outcome).index(v.outcome))


def compare(want: Any, got: Any, spread: Any, target: str) -> Verdict:
    """Judges one result. `spread` is how far float16 rounding of the inputs moves each element."""
    want, got = torch.as_tensor(want), torch.as_tensor(got)
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return Verdict(Outcome.WRONG, f"{got.dtype} {got.shape} for {want.dtype} {want.shape}")
    error, allowed, held = (got.double() - want.double()).abs(), 0.0, want == want.int()
    if want.is_floating_point():
        sizes = want.double().abs().nan_to_num(0, 0)
        tolerance = max(TOLERANCES[target], _HALF_TOLERANCES.get(want.dtype, 0))
        allowed = tolerance * (sizes + sizes.mean().clamp(min=1))
        held = want.half().isfinite() | (target != "qnn")
    right = (got == want) | (got.isnan() & want.isnan()) | (error <= allowed)
    near = (error <= allowed + 2 * spread) & (target == "qnn")
    for outcome, faults in [
        (Outcome.WRONG, ~right & held & ~near),
        (Outcome.IMPRECISE, ~right & held),
        (Outcome.OUT_OF_RANGE, ~right),
    ]:
        if faults.any():
            example = f"{got[faults][0].item()} for {want[faults][0].item()}"
            return Verdict(outcome, f"{faults.sum()} of {want.numel()} elements, such as {example}")
    return Verdict(Outcome.RIGHT)


def _spreads(case: Case, wanted: list[Any]) -> list[Any]:
    """How far PyTorch's own results move when each float input moves by a step of float16."""
    (module, inputs), random = case.build(), torch.Generator().manual_seed(0)
    spreads = [torch.zeros(())] * len(wanted)
    for _ in range(8):
        moved = copy.deepcopy(inputs)
        for x in (x for x in moved if x.is_floating_point() and 0 not in x.stride()):
            x.detach().mul_(1 + torch.randn(x.shape, generator=random).sign() * 2**-10)
        for i, (want, near) in enumerate(zip(wanted, _comparable(case, module(*moved)))):
            distance = torch.as_tensor(near).double() - torch.as_tensor(want).double()
            spreads[i] = spreads[i].maximum(distance.abs().nan_to_num(0, 0))
    return spreads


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
