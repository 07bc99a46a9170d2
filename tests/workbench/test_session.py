import io
import re
import subprocess
import sys

import pytest

import fxdsl
from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.text.printer import print_module
from fxdsl.dialects.text.storage import load_module
from fxdsl.lowering.rules import RuleSet, captures, rule
from fxdsl.workbench.session import Workbench
from tests.workbench.planted import function, two_gelus

(x,) = captures("x")


def told(**options):
    with Workbench(stream=(stream := io.StringIO()), **options):
        fxdsl.run_pipeline(two_gelus(), "cse,eliminate-noops,decompose{ops=gelu}")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("options", "headings"),
    [
        ({}, []),
        ({"print_before": ["decompose"]}, ["before decompose{ops=gelu}"]),
        ({"print_after": "cse"}, ["after cse"]),
        (
            {"print_after": ["all"]},
            ["after cse", "after eliminate-noops", "after decompose{ops=gelu}"],
        ),
        ({"print_changed": True}, ["after eliminate-noops", "after decompose{ops=gelu}"]),
    ],
)
def test_prints_ir_around_chosen_passes(options, headings):
    text = told(**options)
    assert re.findall("// ----- IR (.*)", text) == headings
    assert text.count("func.func") == len(headings)


def test_timing_and_statistics():
    assert re.search(r"\d\.\d{4} +[\d.]+% +4 -> 3 +eliminate-noops", told(timing=True))
    assert told(statistics=True).split() == [
        *("eliminate-noops:", "1", "remove-noop-identity"),
        *("decompose{ops=gelu}:", "2", "decompose-gelu"),
    ]


def test_a_crash_leaves_the_input_of_its_pass(tmp_path):
    @rule(nn.tanh)
    def crash(x):
        return {}["key"]

    path, expected = tmp_path / "crash.mlir", two_gelus()
    message = r"pass crash failed with KeyError: 'key'\n.*crash.mlir reproduces it"
    with pytest.raises(CompileError, match=message), Workbench(reproducer=path):
        fxdsl.run_pipeline(two_gelus(), ["eliminate-noops", crash])
    fxdsl.run_pipeline(expected, "eliminate-noops")
    assert path.read_text().startswith("// RUN: fxdsl-opt %s -p crash\n")
    assert print_module(load_module(path)) == print_module(expected)


def test_rules_that_undo_each_other_are_both_named():
    @rule(nn.silu)
    def split(x):
        return x * nn.sigmoid(x)

    @rule(x * nn.sigmoid(x))
    def join(x):
        return nn.silu(x)

    module = function("%x: T", '%y = nn.silu %x : T loc("act"("model.py":7:0))')
    with pytest.raises(
        CompileError, match=r"model.py:7 \(act\): rewriting does not end: join and split"
    ):
        fxdsl.run_pipeline(module, [RuleSet.of("both", split, join)])


def test_no_tool_on_ir_imports_torch():
    modules = "session", "testing", "reduce", "compare", "report.page"
    imports = ", ".join(f"fxdsl.workbench.{name}" for name in modules)
    subprocess.run(
        [sys.executable, "-c", f"import sys, {imports}; sys.exit('torch' in sys.modules)"],
        check=True,
    )
