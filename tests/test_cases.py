"""The models of `cases.py`, each built from a kind of fault, on both targets."""

import copy

import pytest
import torch

import fxdsl
from tests.cases import CASES, DYNAMIC_SHAPES
from tests.support import LEAST_DECIBELS, assert_matches

OVERFLOWING = "argmax_index_arithmetic_exceeds_int32"
each_target = pytest.mark.parametrize("target", ["tosa", "qnn"])


@each_target
@pytest.mark.parametrize("name", [name for name in CASES if name != OVERFLOWING])
def test_case_is_right(name, target):
    model, inputs = CASES[name]()
    dynamic = DYNAMIC_SHAPES.get(name)
    program = torch.export.export(model, copy.deepcopy(inputs), dynamic_shapes=dynamic)
    sizes = {"batch": len(inputs[0])} if dynamic else None
    artifact = fxdsl.compile(program, target=target, sizes=sizes)
    reference, ours, theirs = CASES[name]()[0], copy.deepcopy(inputs), copy.deepcopy(inputs)
    for _ in range(2):  # the second call sees the state and the inputs that the first one wrote
        with torch.no_grad():
            expected = reference(*theirs), theirs
        assert_matches(expected, (artifact.run(*ours), ours), LEAST_DECIBELS[target])


@each_target
def test_int64_overflow_is_refused_with_its_line(target):
    with pytest.raises(fxdsl.CompileError, match=r"cases\.py:\d+.*4500000000.*overflows int32"):
        fxdsl.compile(*CASES[OVERFLOWING](), target=target)
