"""MLIR's generic form: other tools read it, and what they print reads back with nothing lost."""

import io
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fxdsl
from fxdsl.dialects import nn
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError, Location
from fxdsl.dialects.function import function_named
from fxdsl.dialects.text.parser import parse_module
from fxdsl.dialects.text.printer import ModulePrinter
from fxdsl.dialects.text.storage import read_sources, write_stream
from fxdsl.dialects.types import BOOL, DTYPES, F32, FLOATS, tensor
from tests.dialects.text.test_round_trip import NAMES, module_of
from tests.dialects.text.test_syntax_fuzz import SEEDS, mutated, parses
from tests.support import export

ANY_DIALECT = "--allow-unregistered-dialect"
TOOLS = {
    "alone": [],
    "tosa-opt": ["tosa-opt", ANY_DIALECT, "--mlir-print-debuginfo"],
    "tosa-opt generic": [
        "tosa-opt",
        ANY_DIALECT,
        "--mlir-print-debuginfo",
        "--mlir-print-op-generic",
    ],
    "xdsl-opt": ["xdsl-opt", ANY_DIALECT, "--print-debuginfo"],
    "xdsl-opt generic": ["xdsl-opt", ANY_DIALECT, "--print-debuginfo", "--print-op-generic"],
}


def generic(module, **options):
    write_stream(module, stream := io.BytesIO(), generic=True, **options)
    return stream.getvalue()


def through(command, text):
    if not command:
        return text
    program = Path(sys.executable).with_name(command[0])
    done = subprocess.run([program, *command[1:]], input=text, capture_output=True)
    assert done.returncode == 0, re.findall("(?:error|Exception):.*", done.stderr.decode())
    return done.stdout


def read(text):
    return read_sources(io.BytesIO(text), "<stdin>")[0].parse()


def contents(module, locations=False):
    """All that the readable form holds."""
    printer = ModulePrinter(locations)
    text = printer.text_of(module)
    return text.splitlines(), {name: data.array.tobytes() for name, data in printer.weights.items()}


def awkward_constants(builder):
    generator, arrays = np.random.default_rng(0), []
    for dtype in DTYPES.values():
        for shape in [(), (0,), (2, 3), (64,), (3, 50)]:
            count = int(np.prod(shape)) * dtype.itemsize
            bits = generator.integers(0, 2 if dtype == BOOL else 256, count, np.uint8)
            arrays.append(bits.view(dtype).reshape(shape))
        if dtype in FLOATS:
            rows = [[0, -0.0], [-0.0] * 2, [np.inf, 1], [-np.inf] * 2, [np.nan, 1], [2.0**14, 1e-7]]
            arrays += [np.array(row).astype(dtype) for row in rows]
    named = [
        Constant(generator.random(99, F32), name) for name in [*NAMES, "0.weight", "_a", "$41"]
    ]
    return [nn.const(data) for data in (*arrays, *named)]


def awkward_attributes(builder, x):
    builder.at(Location("größe.py", 3, 4, 'a"b', (Location("b.py", 1, 2),)))
    numbers = [-0.0, 1e-5, 1e20, 123456789012.0, -np.inf, np.nan]
    return [nn.pad(x, before=[1], after=[0], value=number) for number in numbers]


@pytest.fixture(scope="module")
def everything():
    """One module, since each tool takes a second to start."""
    module = parse_module("".join(f"{seed}\n" for seed in SEEDS[1:]))
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Linear(6, 20))
    lowered = fxdsl.import_program(export(model, [torch.ones(1, 3, 8, 8)]))
    fxdsl.run_pipeline(lowered, "lower-for{target=qnn}")
    constants = module_of(awkward_constants, "constants")
    attributes = module_of(awkward_attributes, "attributes", [tensor([2], F32)])
    module.body.block.add_ops(op.clone() for m in (lowered, constants, attributes) for op in m.ops)
    return module


@pytest.mark.parametrize(
    "tool", [pytest.param(t, marks=[pytest.mark.slow] * ("generic" in t)) for t in TOOLS]
)
def test_nothing_is_lost(everything, tool):
    again = read(through(TOOLS[tool], generic(everything)))
    assert contents(again) == contents(everything)
    before, after = (function_named(m, "attributes").ops[0].source for m in (everything, again))
    assert before == after


def test_what_the_form_looks_like():
    text = """func.func @f(%x: tensor<{n}x2xf32>) -> tensor<{2*n}xf32> {
      %0 = nn.rms_norm %x {axes = [1], eps = 0.5} : tensor<{n}x2xf32>
      %1 = nn.reshape %0 {shape = [{2*n}]} : tensor<{2*n}xf32>
      func.return %1 : tensor<{2*n}xf32>
    }"""
    printed = generic(parse_module(text), locations=False).decode()
    assert '"nn.rms_norm"(%0) <{axes = array<i64: 1>, eps = 5.000000e-01 : f64}>' in printed
    note = '{fxdsl.types = ["tensor<{2*n}xf32>"]}'
    assert f'<{{shape = ["2*n"]}}> {note} : (tensor<?x2xf32>) -> tensor<?xf32>' in printed


def weights_module():
    return module_of(lambda _: [nn.const(Constant(np.arange(100, dtype=F32), "w"))])


def test_resources_are_read_from_a_string_too():
    [value] = function_named(parse_module(generic(weights_module()).decode())).outputs
    assert value.array.tolist() == list(range(100))


def test_without_its_weights_only_their_data_is_missing():
    [source] = read_sources(io.BytesIO(generic(weights_module(), weights=False)), "m.mlir")
    assert source.lacks_weights
    with pytest.raises(CompileError, match="the data of 'w' is missing"):
        function_named(source.parse()).outputs[0].array  # noqa: B018


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'c642"', b'c64"', ":12: the resource w is cut short"),
        (b'c642"', b'"', ":4:5: the resource w has 398 bytes"),
        (b"#-}", b"", "resources are cut short"),
        (b"-> tensor<100xf32>", b"-> tensor<?xf32>", "type"),
        (b"sym_name =", b"sym_visibility = 1, sym_name =", "sym_visibility must be a string"),
        (b"value =", b"data =", ":4:5: nn.constant: there is no attribute 'data'"),
        (b"nn.constant", b"nn.constan", ":4:5: unknown op 'nn.constan'; did you mean"),
    ],
)
def test_damage_is_refused_at_its_place(old, new, message):
    text = generic(weights_module())
    assert old in text
    with pytest.raises(CompileError, match=message):
        read(text.replace(old, new))


@pytest.mark.parametrize("count", [200, pytest.param(20_000, marks=pytest.mark.slow)])
def test_mutations_give_a_module_or_an_error_with_a_place(count):
    upstream = (Path(__file__).with_name("samples") / "upstream.mlir").read_text()
    stateful = parse_module(SEEDS[2])
    fxdsl.run_pipeline(stateful, "lower-for{target=tosa}")
    modules = [*map(parse_module, (*SEEDS, upstream)), stateful]
    seeds, generator = [generic(m, weights=False).decode() for m in modules], random.Random(count)
    accepted = sum(parses(mutated(generator, seeds)) for _ in range(count))
    assert count / 50 < accepted < count / 2
