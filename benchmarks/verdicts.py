"""Judging one `op_db` sample: is it whole on a target, and right against eager PyTorch?"""

import copy
from contextlib import suppress
from enum import StrEnum
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

import fxdsl
from benchmarks.op_samples import Case
from fxdsl.dialects.errors import CompileError, Unsupported, first_line
from fxdsl.frontend.tensors import to_numpy
from fxdsl.proof import judge as proof

TOLERANCES = {"tosa": 1e-4, "qnn": 1e-2}
"""A float is right within tolerance * (|expected| + max(1, the mean of all |expected|))."""

QUANTIZED = ("qnn/int8", "ethos-u55-128/int8", "ethos-u85-256/int8")
"""Targets with their scheme. `fxdsl.proof.judge` judges these, at `MIN_INT8_SNR` dB."""
MIN_INT8_SNR = 20.0

_HALF_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}


class Outcome(StrEnum):
    """From best to worst."""

    RIGHT = "right"
    REFUSED = "refused"
    """A `CompileError`, which names the op, the reason and the source line."""
    OUT_OF_RANGE = "out of range"
    """Right, but for elements whose true value lies beyond the target's documented numbers."""
    IMPRECISE = "imprecise"
    """In float16 or int8, off by no more than twice what rounding the inputs does in PyTorch."""
    WRONG = "wrong"
    CRASHED = "crashed"
    """Any other error, of ours or of the vendor's tool."""
    EXCLUDED = "excluded"
    """The sample does not export, or is random, sparse or of a data-dependent shape."""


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
    return {target: _try(case, program, target) for target in targets}


def _check_eligible(program: ExportedProgram, leaves: list[Any]) -> None:
    if program.range_constraints:
        raise ValueError("a shape depends on the data")
    if any(torch.is_tensor(leaf) and leaf.layout != torch.strided for leaf in leaves):
        raise ValueError("it is sparse")


def _try(case: Case, program: ExportedProgram, target: str) -> Verdict:
    (module, inputs), (device, _, scheme) = case.build(), target.partition("/")
    inputs = tuple(map(_on_int8_grid, copy.deepcopy(inputs))) if scheme else inputs
    options: Any = {"quantize": scheme, "calibration": [inputs]} if scheme else {}
    try:
        wanted = _comparable(case, inputs, module(*copy.deepcopy(inputs)))
    except RuntimeError as error:  # rounding has made the sample invalid
        return Verdict(Outcome.EXCLUDED, first_line(error))
    try:
        artifact = fxdsl.compile(program, target=device, **options)
    except Unsupported as error:
        return Verdict(Outcome.REFUSED, f"{error.refusals[0].op}: {error.refusals[0].reason}")
    except CompileError as error:
        return Verdict(Outcome.REFUSED, error.message[:300])
    except Exception as error:
        return Verdict(Outcome.CRASHED, f"{type(error).__name__}: {error}")
    try:
        actual = artifact.run(*copy.deepcopy(inputs))
    except Exception as error:
        return Verdict(Outcome.CRASHED, f"{type(error).__name__}: {error}")
    try:
        got, exact = _comparable(case, inputs, actual), [0] * len(wanted)
        verdict = _worst(wanted, got, exact, target)
        if verdict.outcome == Outcome.WRONG and target != "tosa":
            verdict = _worst(wanted, got, _spreads(case, inputs, wanted, bool(scheme)), target)
    except (ValueError, RuntimeError) as error:
        return Verdict(Outcome.WRONG, first_line(error))
    return verdict


def _worst(wanted: list[Any], got: list[Any], spreads: list[Any], target: str) -> Verdict:
    verdicts = [compare(*triple, target) for triple in zip(wanted, got, spreads, strict=True)]
    return max([Verdict(Outcome.RIGHT), *verdicts], key=lambda v: list(Outcome).index(v.outcome))


def _int8_scale(x: torch.Tensor) -> float:
    finite = x.detach().flatten().nan_to_num(0, 0, 0).tolist()
    return (max([0, *finite]) - min([0, *finite])) / 255 or 1


def _on_int8_grid(x: torch.Tensor) -> torch.Tensor:
    """The nearest input that int8 holds, so that PyTorch and the target see the same numbers."""
    return (x.detach() / _int8_scale(x)).round() * _int8_scale(x) if x.is_floating_point() else x


def _compare_quantized(want: torch.Tensor, got: torch.Tensor, spread: Any) -> Verdict:
    def by_judge(actual: torch.Tensor) -> proof.Verdict:
        return proof.judge([([to_numpy(want)], [to_numpy(actual.to(want.dtype))])], MIN_INT8_SNR)

    held = want.isfinite() if want.is_floating_point() else want == want.int()
    in_range = got.where(held, want)
    error = (in_range.double() - want.double()).nan_to_num(0)
    excused = (want.double() + error.sign() * (error.abs() - 2 * spread).clamp(min=0)).where(
        held, want
    )
    outcomes = {Outcome.RIGHT: got, Outcome.OUT_OF_RANGE: in_range, Outcome.IMPRECISE: excused}
    outcome = next((o for o, actual in outcomes.items() if by_judge(actual)), Outcome.WRONG)
    return Verdict(outcome, "" if outcome == Outcome.RIGHT else str(by_judge(got)))


def compare(want: Any, got: Any, spread: Any, target: str) -> Verdict:
    """Judges one result. `spread` is how far rounding the inputs moves each element."""
    want, got = torch.as_tensor(want), torch.as_tensor(got)
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return Verdict(Outcome.WRONG, f"{got.dtype} {got.shape} for {want.dtype} {want.shape}")
    if target in QUANTIZED:
        return _compare_quantized(want, got, spread)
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


def _spreads(case: Case, inputs: Any, wanted: list[Any], is_int8: bool) -> list[Any]:
    """How far PyTorch's own results move when each float input moves by its last bit."""
    module, random = case.build()[0], torch.Generator().manual_seed(0)
    spreads = [torch.zeros(())] * len(wanted)
    for _ in range(32):  # enough to try all four pairs of signs on each element of a binary op
        moved = copy.deepcopy(inputs)
        for x in (x for x in moved if x.is_floating_point() and 0 not in x.stride()):
            signs, lsb = torch.randn(x.shape, generator=random).sign(), _int8_scale(x)
            x.detach().copy_(
                ((x / lsb).round() + signs) * lsb if is_int8 else x * (1 + signs * 2**-10)
            )
        with suppress(RuntimeError):  # the moved sample may be invalid
            for i, near in enumerate(_comparable(case, moved, module(*moved))):
                distance = torch.as_tensor(near).double() - torch.as_tensor(wanted[i]).double()
                spreads[i] = spreads[i].maximum(distance.abs().nan_to_num(0, 0))
    return spreads


def _comparable(case: Case, inputs: Any, results: Any) -> list[Any]:
    """The results as real tensors, without what PyTorch leaves open: which of equals is named."""
    leaves, sample = [x for x in tree_leaves(results) if x is not None], case.sample
    leaves = [x.detach().resolve_conj().resolve_neg() if torch.is_tensor(x) else x for x in leaves]
    leaves = [torch.view_as_real(x) if torch.is_tensor(x) and x.is_complex() else x for x in leaves]
    if case.op not in ("topk", "sort") or sample.kwargs.get("stable") or not sample.input.ndim:
        return leaves
    (values, indices), first = leaves, int(case.op == "topk")
    options = dict(zip(("dim", "largest", "sorted"), sample.args[first:])) | sample.kwargs
    axis = options.get("dim", -1)
    distinct = indices.sort(axis).values.diff(dim=axis) != 0
    leaves = [values, inputs[0].gather(axis, indices)]
    if not options.get("sorted", True):
        leaves = [leaf.sort(axis).values for leaf in leaves]
    return [*leaves, distinct]
