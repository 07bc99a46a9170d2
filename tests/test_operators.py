"""A seeded slice of the sweep in `benchmarks/coverage.py`, and the sweep's own judgement."""

import os

import pytest
import torch

from benchmarks import coverage
from benchmarks.op_samples import OP_INFOS, Case, cases, core_ops
from benchmarks.verdicts import Outcome, compare, judge

TARGETS = ["tosa", "qnn"]
SLICE = {
    "float32": """
        argmin atan2 cumsum div.floor_rounding erf gather native_group_norm round scatter_add
        softmax sort nn.functional.avg_pool3d nn.functional.conv_transpose2d
        nn.functional.interpolate.bilinear nn.functional.max_pool3d nn.functional.pad.reflect
    """,
    "int64": "bitwise_xor index_put mm remainder topk nn.functional.conv2d",
    "bool": "any cat flip where",
}
CASES = [case for dtype, ops in SLICE.items() for case in cases(ops.split(), [dtype], limit=1)]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_sample_is_right_on_both_targets(case):
    assert judge(case, TARGETS) == dict.fromkeys(TARGETS, (Outcome.RIGHT, ""))


@pytest.mark.slow
@pytest.mark.parametrize("op", core_ops())
def test_no_sample_is_wrong_or_crashes(op):
    work = [(case, TARGETS) for case in cases([op], coverage.DTYPES, limit=2)]
    faults = (Outcome.WRONG, Outcome.CRASHED)
    assert [row for row in coverage.sweep(work) if row[2].outcome in faults] == []


def test_every_listed_op_is_in_op_db():
    assert set(core_ops()) <= set(OP_INFOS)


@pytest.mark.parametrize(
    ("expected", "spread", "on_qnn", "on_tosa"),
    [
        ([1.0, 2.0], 0, Outcome.RIGHT, Outcome.RIGHT),
        ([1.0, 2.01], 0, Outcome.RIGHT, Outcome.WRONG),
        ([1.0, 2.1], 0, Outcome.WRONG, Outcome.WRONG),
        ([1.0, 2.1], 0.05, Outcome.IMPRECISE, Outcome.WRONG),
        ([1.0, torch.nan], 0, Outcome.OUT_OF_RANGE, Outcome.WRONG),
        ([1.1, torch.inf], 0, Outcome.WRONG, Outcome.WRONG),
        ([1, 2], 0, Outcome.WRONG, Outcome.WRONG),
    ],
)
def test_only_what_float16_cannot_do_is_excused(expected, spread, on_qnn, on_tosa):
    arguments = torch.tensor(expected), torch.tensor([1.0, 2.0]), spread
    assert [compare(*arguments, target).outcome for target in TARGETS] == [on_tosa, on_qnn]


def test_a_native_crash_costs_one_case(monkeypatch):
    def crash_on_the_first(case, targets):
        return os.abort() if case.index == 0 else judge(case, targets)

    monkeypatch.setattr(coverage, "judge", crash_on_the_first)
    work = [(Case("clone", "float32", index), ["tosa"]) for index in (0, 1)]
    assert [row[2].outcome for row in coverage.sweep(work)] == [Outcome.CRASHED, Outcome.RIGHT]
