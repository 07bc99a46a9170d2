import pytest
import torch

import fxdsl
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.interpreter import interpret
from fxdsl.dialects.types import I64
from tests.support import Call, as_array, assert_interprets, assert_matches, export

ENDS = torch.tensor([-(2**31), -5, 0, 7, 2**31 - 1])
SMALL = torch.tensor([3, 0, 1, 2])
LARGEST = torch.iinfo(torch.int64).max


def narrowed(function, *inputs, passes="canonicalize,narrow-integers"):
    module = fxdsl.import_program(export(function, inputs))
    fxdsl.run_pipeline(module, passes)
    return module


SAFE = {
    "compared with a wide constant": (lambda x: (x < 2**40, x == 2**40, x >= -(2**40)), ENDS),
    "bounded by a wide constant": (lambda x: torch.minimum(x, torch.tensor(LARGEST)), ENDS),
    "clamped by a wide constant": (lambda x: x.clamp(0, 2**40), ENDS),
    "positions from a mask": (lambda x: x.cumsum(0) * x - 1, SMALL.repeat(2048)),
    "a count": (lambda x: (x > 0).sum() * 2**28, SMALL),
    "a remainder, scaled": (lambda x: x % 7 * 2**20, ENDS),
    "a bit mask, scaled": (lambda x: (x & 255) * 2**20, ENDS),
    "a clamp, scaled": (lambda x: x.clamp(0, 100) * 2**20, ENDS),
    "a long stride": (lambda x: x.float().repeat(2**17)[x * 2**17], SMALL),
    "through floats": (lambda x: (x * 1.5).long() + x, SMALL),
    "passed through, and constant": (lambda x: (x, torch.arange(3)), ENDS),
    "a branch": (lambda x: torch.cond(x.sum() > 0, lambda v: v + 1, lambda v: v * 2, (x,)), SMALL),
}


@pytest.mark.parametrize("name", SAFE)
def test_safe_computations_keep_their_values(name):
    function, x = SAFE[name]
    module = narrowed(function, x)
    assert_interprets(module, Call(function), (x,))
    wide = [op for op in all_ops(module) if any(v.dtype == I64 for v in (*op.inputs, *op.outputs))]
    assert {op.name for op in wide} <= {"nn.cast", "nn.constant"}


@pytest.mark.parametrize("name", SAFE)
def test_signatures_leave_no_int64(name):
    function, x = SAFE[name]
    module = narrowed(function, x, passes="canonicalize,narrow-integers,narrow-signatures")
    assert all(value.dtype != I64 for op in all_ops(module) for value in op.outputs)
    expected = torch.utils._pytree.tree_map(
        lambda y: y.int() if y.dtype == torch.int64 else y, function(x)
    )
    assert_matches(expected, interpret(module, as_array(x.int())), 90)


OVERFLOWING = {
    "a count": lambda x: (x > 0).sum() * 2**29,
    "a product of bytes": lambda x: x.to(torch.uint8).prod(),
    "a shift": lambda x: x << 32,
    "a widened input, scaled": lambda x: x.int().long() * 2**20,
    "a hash": lambda x: x * 1000003 % 101,
    "a hash as an index": lambda x: x.float()[x * 1000003 % 4],
    "a wide fill": lambda x: x.masked_fill(x > 1, LARGEST),
    "a wide lower bound": lambda x: torch.maximum(x, torch.tensor(2**40)),
    "a wide padding": lambda x: torch.nn.functional.pad(x, (1, 0), value=2**40),
    "a power of an index": lambda x: x.argmax() ** 20,
    "a running sum": lambda x: ((x > 0) * 2**30).cumsum(0),
}


@pytest.mark.parametrize("name", OVERFLOWING)
def test_overflow_is_refused_with_its_line(name):
    with pytest.raises(fxdsl.CompileError, match=r"\.py:\d+.*overflows int32"):
        narrowed(OVERFLOWING[name], SMALL)


def test_state_that_starts_beyond_int32_is_refused():
    counter = Call(lambda x, total: total.add_(x) * 1, total=torch.full((4,), 2**40))
    with pytest.raises(fxdsl.CompileError, match=r"1099511627776.*overflows int32"):
        narrowed(counter, SMALL)


def test_float64_that_folds_away_is_no_obstacle():
    def function(x):
        return x.double().float() * torch.arange(4, dtype=torch.float64).exp().float()

    assert_interprets(narrowed(function, SMALL.float()), Call(function), (SMALL.float(),))
