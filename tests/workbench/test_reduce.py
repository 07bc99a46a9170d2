import os
import subprocess
import sysconfig
import time

import pytest

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.text.printer import print_module
from fxdsl.lowering.rules import captures, rule
from fxdsl.workbench.failures import command_fails, pipeline_fails, target_fails
from fxdsl.workbench.reduce import minimize, reduce
from tests.workbench import planted

x, weight = captures("x weight")


def kinds(reduction):
    return [op.name for op in all_ops(reduction.module) if not op.kind.is_constant]


def test_minimize_keeps_items_that_lie_far_apart():
    assert minimize(tuple(range(100)), lambda items: {3, 50, 97} <= set(items)) == (3, 50, 97)


@rule(nn.silu(nn.linear(x, weight)) * nn.linear(x, captures("up")[0]))
def swap_gate(x, weight, up):
    return nn.silu(nn.linear(x, up)) * nn.linear(x, weight)


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        (
            lambda: pipeline_fails(["cse", swap_gate]),
            ["nn.linear", "nn.silu", "nn.linear", "nn.mul"],
        ),
        (lambda: target_fails(planted.target_with("tosa", planted.silu_as_gelu)), ["nn.silu"]),
        pytest.param(
            lambda: target_fails(planted.target_with("qnn", planted.silu_as_gelu)),
            ["nn.silu"],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["passes", "tosa", "qnn"],
)
def test_a_fault_in_llama_shrinks_within_a_minute(llama, check, expected):
    module, inputs = llama
    text, start = print_module(module), time.monotonic()
    assert kinds(reduce(module, check(), inputs)) == expected
    assert time.monotonic() - start < 60
    assert print_module(module) == text


def test_a_crash_shrinks_to_its_own_cause():
    @rule(nn.gelu, nn.tanh)
    def crash(op):
        if op.kind is nn.tanh:
            raise KeyError("another fault")
        return 1 // 0 if not op.attrs["approximate"] else None

    reduction = reduce(planted.two_gelus(), pipeline_fails([crash]))
    assert kinds(reduction) == ["nn.gelu"]
    assert reduction.failure.startswith("ZeroDivisionError")


def test_a_command_decides():
    reduction = reduce(planted.two_gelus(), command_fails(["sh", "-c", '! grep -q nn.tanh "$0"']))
    assert kinds(reduction) == ["nn.tanh"]
    with pytest.raises(CompileError, match="cannot run no-such-program"):
        reduce(planted.two_gelus(), command_fails(["no-such-program"]))


def test_refuses_a_module_that_does_not_fail():
    with pytest.raises(CompileError, match="does not fail"):
        reduce(planted.two_gelus(), pipeline_fails("canonicalize"))


def test_the_saved_file_is_a_test_that_fails_until_the_rule_is_mended(tmp_path):
    path, rules = tmp_path / "case.mlir", tmp_path / "rules.py"
    reduce(planted.two_gelus(), pipeline_fails([planted.gelu_by_tanh])).save(path)
    command = path.read_text().splitlines()[0].removeprefix("// RUN: ").replace("%s", str(path))

    def run(result):
        rules.write_text(
            "from fxdsl.dialects import nn\nfrom fxdsl.lowering.rules import rule\n"
            f"@rule(nn.gelu)\ndef gelu_by_tanh(x, approximate):\n    return {result}\n"
        )
        environment = {**os.environ, "PATH": sysconfig.get_path("scripts")}
        line = f"{command} --load {rules}"
        return subprocess.run(line, shell=True, env=environment, capture_output=True, text=True)

    wrong = run("None if approximate else nn.gelu(x, approximate=True)")
    assert wrong.returncode == 1
    assert "rule gelu-by-tanh in pass gelu-by-tanh changed" in wrong.stderr
    assert run("None").returncode == 0
