"""Whatever the text, the outcome is a module that round-trips or an error with a place."""

import random
import re
import time
from pathlib import Path

import pytest

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.text.parser import parse_module
from fxdsl.dialects.text.printer import print_module
from fxdsl.dialects.xdsl_internals import MAX_NESTING

SEEDS = (Path(__file__).with_name("samples") / "syntax.mlir").read_text().split("// -----")
TOKEN = re.compile(r'\d+|[\w.]+|"[^"\n]*"|\s+|.')
WORDS = r"""
    0 -1 1 7 99999999999999999999 1e999 0x 0xFF nan -inf true ² é \ " ' ? * # ! ^ @ % "\FF"
    ( ) [ ] { } < > , : = -> // {-# #-} ^bb0: %x#1 %0:2 i64 index loc(unknown) unit
    dense<> tensor<?xf32> tensor<0xi1>
"""
AWKWARD = [*WORDS.split(), "\x00", "\n", "builtin.module {}", "#a = 1"]


def mutated(generator, seeds=SEEDS):
    tokens = TOKEN.findall(generator.choice(seeds))
    for _ in range(generator.choice([1, 1, 2, 4])):
        start = generator.randrange(len(tokens))
        kind = tokens[start][:1].isdigit(), tokens[start][:1].isalpha(), tokens[start][:3] == "nn."
        alike = [t for t in tokens if (t[:1].isdigit(), t[:1].isalpha(), t[:3] == "nn.") == kind]
        new = generator.choice([[""], AWKWARD, tokens, alike, alike])
        tokens[start : start + generator.choice([0, 1, 1, 1, 5])] = [generator.choice(new)]
    return "".join(tokens)


def parses(text):
    start = time.process_time()
    try:
        printed = print_module(parse_module(text, "fuzz.mlir"))
    except CompileError as error:
        assert error.location.file == "fuzz.mlir", text
        assert 1 <= error.location.line <= text.count("\n") + 1, text
        return False
    finally:
        assert time.process_time() - start < 2, text[:1000]
    assert print_module(parse_module(printed)) == printed, text
    return True


def test_the_seeds_parse():
    assert all(map(parses, SEEDS))


@pytest.mark.parametrize("count", [1500, pytest.param(50_000, marks=pytest.mark.slow)])
def test_mutations(count):
    generator = random.Random(count)
    accepted = sum(parses(mutated(generator)) for _ in range(count))
    assert count / 50 < accepted < count / 2


@pytest.mark.parametrize(
    "start",
    ["", '"', "@", "%0 = nn.constant dense<", "%0 = nn.exp %x : tensor<", "%0 = nn.exp %x {a = "],
)
@pytest.mark.parametrize("unit", ["a", "1x", "<", "[", " ", "//", "\\\\", "9", "loc(", "1, "])
def test_long_runs_are_refused_quickly(start, unit):
    assert not parses(f"func.func @f(%x: tensor<f32>) {{\n{start}{unit * 50_000}")


def test_the_nesting_limit():
    def nested(depth):
        return "builtin.module {" * depth + "}" * depth

    with pytest.raises(CompileError, match="holds only functions"):
        parse_module(nested(MAX_NESTING))
    with pytest.raises(CompileError, match=f"nest more than {MAX_NESTING} deep"):
        parse_module(nested(MAX_NESTING + 1))


def test_brackets_side_by_side_do_not_count_as_nested():
    op = 'nn.reshape %x {shape = [{n}]} : tensor<{n}xf32> loc("a"("b":1:1))\n'
    assert parses(f"func.func @f(%x: tensor<{{n}}xf32>) {{\n{op * 2 * MAX_NESTING}func.return }}")
