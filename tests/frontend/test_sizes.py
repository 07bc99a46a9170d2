"""Dynamic dimensions: kept symbolic, or fixed by `sizes`."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from fxdsl.dialects.function import function_named, methods
from fxdsl.dialects.symbols import Dim, UnknownSize, parse_dim, smallest
from fxdsl.dialects.text.parser import parse_module
from fxdsl.dialects.text.printer import print_module
from tests.support import assert_interprets, op_counts

N, M = Dim.named("n"), Dim.named("m")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.linear = nn.Conv1d(4, 4, 3, 2, 1), nn.Linear(4, 4)

    def forward(self, x):
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        y = self.linear(x + torch.arange(x.shape[1])[:, None])[:, None]
        y = F.scaled_dot_product_attention(y, y, y, is_causal=True)[:, 0] / x.shape[1] ** 0.5
        return self.conv(y.mT).flatten(1), torch.cat([y[:, 1:], x], 1), y[:, -1]


@pytest.fixture(scope="module")
def exported():
    model = Block()
    axes = {0: torch.export.Dim("batch", min=2, max=8), 1: torch.export.Dim.AUTO}
    return model, torch.export.export(model, (torch.randn(3, 7, 4),), dynamic_shapes=[axes])


def test_symbols_print_parse_and_survive_canonicalization(exported):
    module = fxdsl.import_program(exported[1])
    fxdsl.run_pipeline(module, "canonicalize")
    assert op_counts(module)["nn.rms_norm"] == op_counts(module)["nn.linear"] == 1
    text = print_module(module, locations=False)
    assert "tensor<{batch}x{x_dim1}x4xf32>" in text
    assert print_module(parse_module(text), locations=False) == text


def test_sizes_specialize(exported):
    model, program = exported
    module = fxdsl.import_program(program, {"batch": 5, "x_dim1": 10})
    assert_interprets(module, model, [torch.randn(5, 10, 4)])


def test_a_list_of_sizes_gives_a_method_for_each(exported):
    module = fxdsl.import_program(exported[1], {"batch": [2, 4], "x_dim1": 6})
    assert [f.name for f in methods(module)] == ["forward_batch2", "forward_batch4"]
    assert function_named(module, "forward_batch4").inputs[0].shape == (4, 6, 4)


def test_compiling_without_sizes_names_the_dimension_and_the_option(exported):
    with pytest.raises(fxdsl.CompileError, match=r"'batch' .*sizes=.*--size batch=N"):
        fxdsl.compile(exported[1], target="tosa", sizes={"x_dim1": 6})


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"batch": 9}, "from 2 to 8"),
        ({"bacth": 4}, "did you mean 'batch'"),
        ({"batch": 2, "x_dim0": 3}, "two sizes"),
        ({"batch": 2.5}, "whole number"),
        (4, "must be a dict"),
    ],
)
def test_wrong_sizes(exported, sizes, message):
    with pytest.raises(fxdsl.CompileError, match=message):
        fxdsl.import_program(exported[1], sizes)


class Branch(nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[0] % 2 == 0 else x


def test_a_size_that_takes_another_branch_is_refused():
    axes = [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(Branch(), (torch.ones(4),), dynamic_shapes=axes)
    assert_interprets(fxdsl.import_program(program, {"x_dim0": 6}), Branch(), [torch.ones(6)])
    with pytest.raises(fxdsl.CompileError, match="x_dim0=5 breaks what export assumed"):
        fxdsl.import_program(program, {"x_dim0": 5})


class Squeeze(nn.Module):
    def forward(self, x, y):
        return x.squeeze().softmax(0), y.squeeze(1).softmax(0)


@pytest.mark.parametrize("decompose", [False, True])
def test_a_size_of_one_that_changes_a_rank_is_refused(decompose):
    axes = [{0: torch.export.Dim(name)} for name in "ab"]
    inputs = torch.randn(3, 1, 4), torch.randn(5, 1, 4)
    program = torch.export.export(Squeeze(), inputs, dynamic_shapes=axes)
    program = program.run_decompositions() if decompose else program
    module = fxdsl.import_program(program, {"a": 3, "b": 1})
    assert_interprets(module, Squeeze(), [inputs[0], inputs[1][:1]])
    with pytest.raises(fxdsl.CompileError, match="drops a dynamic axis of size 1"):
        fxdsl.import_program(program, {"a": 1, "b": 5})


def test_a_formula_cannot_grow_without_bound():
    with pytest.raises(fxdsl.CompileError, match="terms"):
        parse_dim("*".join(f"({name}+1)" for name in "abcdefghijklmnopqrstuvwx"))


def test_equal_sizes_compare_equal():
    assert (N + 2 - 3) // 2 + 1 == (N + 1) // 2
    assert ((N - 1) // 2) // 2 == (N - 1) // 4
    assert (N * M * 4) // (2 * M) == 2 * N
    assert N - N == 0


def test_an_order_is_decided_only_if_it_always_holds():
    assert N + 1 > N >= 1
    for undecided in (lambda: N > 1, lambda: N <= M, lambda: range(N), lambda: 1 / N):
        with pytest.raises(UnknownSize):
            undecided()


@pytest.mark.parametrize("size", [N * N - 2 * M, (N + 1) // 2, N % 3, N // M, smallest(N, 5) * 2])
def test_formulas_round_trip(size):
    assert parse_dim(str(size)[1:-1]) == size


@pytest.mark.parametrize(
    "text", ["n**9", "print(n)", "n.real", "1.5*n", "floordiv(n, 0)", "n+" * 200]
)
def test_other_formulas_are_refused(text):
    with pytest.raises(fxdsl.CompileError):
        parse_dim(text)
