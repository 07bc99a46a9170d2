"""The flags that shape and show a pipeline, and those that MLIR's users type from habit."""

from pathlib import Path

import pytest

MODEL = """func.func @f(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.identity %x : tensor<2x4xf32>
  %1 = nn.silu %0 : tensor<2x4xf32>
  %2 = nn.tanh %1 : tensor<2x4xf32> loc("head"("model.py":7:0))
  func.return %2 : tensor<2x4xf32>
}
"""
RULES = """from fxdsl.dialects import nn
from fxdsl.lowering.rules import rule
from fxdsl.targets.tosa import dialect as tosa

@rule(nn.silu)
def early(x):
    return x * nn.sigmoid(x)

@rule(tosa.tanh)
def late(x):
    return tosa.erf(x)
"""
XDSL = """from dataclasses import dataclass
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern
from fxdsl.dialects import nn

class TanhToSin(RewritePattern):
    def match_and_rewrite(self, op, rewriter):
        if op.name == "nn.tanh":
            new = nn.sin.op_class.create(operands=op.operands, result_types=op.result_types)
            rewriter.replace(op, new)
"""
MODULE_PASS = """
from xdsl.pattern_rewriter import PatternRewriteWalker

@dataclass(frozen=True)
class Swap(ModulePass):
    name = "swap"
    really: bool = True

    def apply(self, ctx, op):
        if self.really:
            PatternRewriteWalker(TanhToSin()).rewrite_module(op)
"""
BREAKER = """from fxdsl.dialects.function import all_ops
from fxdsl.lowering.passes import define_pass

@define_pass("breaker")
def breaker(module):
    first, *_, last = all_ops(module)
    first.operands[0] = last.output
"""
TOSA = "-p lower-for{target=tosa}"


@pytest.fixture
def opt(run):
    def opt(line, *more, load=None):
        if load is not None:
            Path("mine.py").write_text(load)
            line += " --load mine.py"
        return run(f"fxdsl-opt {line}", *more, stdin=MODEL)

    return opt


@pytest.mark.parametrize(
    "flags",
    [
        "--pass-pipeline=builtin.module(canonicalize,decompose{ops=silu})",
        "--pass-pipeline builtin.module(func.func(canonicalize),any(decompose{ops=silu}))",
        "--canonicalize --decompose=ops=silu",
        "-canonicalize -optimize-layout -pass-pipeline=decompose{ops=silu} -split-input-file -o-",
        "--canonicalize -p decompose{ops=silu} --verify-each=false",
    ],
)
def test_ways_to_name_passes(opt, flags):
    expected = opt("-p canonicalize,decompose{ops=silu}").succeeds().out
    assert opt(flags).succeeds().out == expected != opt("--decompose --canonicalize").out


def test_an_unknown_pass_gets_the_nearest_names(opt):
    assert "'lower-to-qnn'" in opt("-p lower-to").is_refused("'lower-to-tosa'").err
    assert len(opt("-p zzzzqq").is_refused("fxdsl-opt --help").err) < 200
    assert opt("--canonicalise").is_refused("'--canonicalize'").status == 2


def test_information(opt):
    assert opt("--version").succeeds().out.startswith("fxdsl-opt 0.")
    dialects = opt("--show-dialects").succeeds().out.splitlines()[0].split()[-1].split(",")
    assert {"builtin", "func", "nn", "qnn", "quant", "tosa"} <= set(dialects)


def test_mlirs_names_for_the_workbench(opt):
    told = opt("--cse --canonicalize --mlir-print-ir-after-all --mlir-timing").succeeds().err
    assert told.count("// ----- IR after") == 2 and "in total" in told
    told = opt("--cse --canonicalize --mlir-print-ir-after-all --mlir-print-ir-after-change").err
    assert told.count("// ----- IR after") == 1
    told = opt("-p decompose{ops=none} --mlir-print-ir-after-failure").err
    assert "IR after decompose{ops=none} failed" in told


def test_a_pass_that_breaks_the_ir_is_blamed(opt):
    opt("--breaker --cse", load=BREAKER).is_refused("pass breaker left invalid IR")
    assert "breaker" not in opt("--breaker --verify-each=0", load=BREAKER).is_refused().err


def test_before_after_and_print_pipeline(opt):
    line = (
        f"{TOSA} --after lower-to-tosa=late --before optimize-layout#2=cse,early --print-pipeline"
    )
    outcome = opt(line, load=RULES).succeeds()
    names = [line.split()[0] for line in outcome.err.splitlines()]
    assert names[names.index("cse") :][:3] == ["cse", "early", "optimize-layout#2"]
    assert names[-1] == "late" and "tosa.erf" in outcome.out


def test_loaded_rules_join_canonicalize_for_that_run_alone(opt):
    rules = RULES.partition("@rule(tosa")[0].replace("x * nn.sigmoid(x)", "nn.sin(x)")
    assert "tosa.sin" in opt(TOSA, load=rules).succeeds().out
    assert "nn.sin" not in opt("--canonicalize --disable early", load=rules).succeeds().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--canonicalize", "rule late can never fire in canonicalize"),
        ("--late", "--after lower-to-tosa=late"),
        (f"{TOSA} --after lower-to-tosa=late,early", "--before lower-to-tosa=early"),
        (f"{TOSA} --after lower-to-qnn=late", "did you mean 'lower-to-tosa'"),
        (f"{TOSA} --after optimize-layout#3=late", "optimize-layout runs 2 time(s)"),
        ("--cse --after cse", "expected PASS=NAME"),
        ("--cse --disable fuse-rmsnorm", "did you mean 'fuse-rms-norm'"),
        (
            f"{TOSA} --after lower-to-tosa=late --disable early --verify-numerics",
            "model.py:7 (head): error: rule late",
        ),
    ],
)
def test_mistakes(opt, line, message):
    opt(line, load=RULES).is_refused(message)


def test_disable_takes_rules_and_passes(opt):
    assert "nn.identity" not in opt("--canonicalize").out
    assert "nn.identity" in opt("--canonicalize --disable remove-noop-identity").succeeds().out
    assert "nn.identity" in opt("--canonicalize --disable canonicalize").succeeds().out


def test_xdsl_patterns_and_passes_are_loaded(opt):
    assert "nn.sin" in opt("--canonicalize", load=XDSL).succeeds().out
    assert "nn.sin" in opt("-p TanhToSin", load=XDSL).succeeds().out
    assert "nn.sin" in opt("--swap", load=XDSL + MODULE_PASS).succeeds().out
    assert "nn.sin" not in opt("--swap=really=false --canonicalize", load=XDSL + MODULE_PASS).out
    assert "nn.identity" not in opt("-p xdsl.canonicalize,xdsl.cse").succeeds().out


def test_trace(opt):
    told = opt("--eliminate-noops --early --trace early,remove-noop-identity", load=RULES).err
    assert told.splitlines() == [
        "// ----- remove-noop-identity in eliminate-noops at <stdin>:2:3",
        "-  %1 = nn.identity %0 : tensor<2x4xf32>",
        "+  // %0 takes the place of %1",
        "// ----- early in early at <stdin>:3:3",
        "-  %1 = nn.silu %0 : tensor<2x4xf32>",
        "+  %2 = nn.sigmoid %0 : tensor<2x4xf32>",
        "+  %1 = nn.mul %0, %2 : tensor<2x4xf32>",
        "early: fired 1 time(s), 0 near miss(es)",
        "remove-noop-identity: fired 1 time(s), 0 near miss(es)",
    ]


def test_a_refusal_advises_no_fallback_where_there_is_none(run):
    text = MODEL.replace("f32", "f64")
    assert "fallback" not in run("fxdsl-opt --lower-to-tosa", stdin=text).is_refused("f64").err
