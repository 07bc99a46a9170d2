"""`fxdsl.compile` with the user's rules and passes at any stage."""

import io

import pytest
import torch
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

import fxdsl
from fxdsl.dialects import nn
from fxdsl.dialects.function import all_ops
from fxdsl.lowering.passes import define_pass
from fxdsl.lowering.rules import captures, rule
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.workbench.session import Workbench
from tests.lowering.fusions import merge_linears
from tests.workbench.planted import target_with

g, u = captures("g u")


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = (torch.nn.Linear(8, 16, bias=False) for _ in range(2))

    def forward(self, x):
        return torch.nn.functional.silu(self.gate(x)) * self.up(x)


@pytest.fixture(scope="module")
def program():
    return torch.export.export(Gated(), (torch.randn(4, 8),))


def test_passes_run_where_they_are_put(program):
    seen = []

    @define_pass("look")
    def look(module):
        seen.append({op.name for op in all_ops(module)} & {"nn.silu", "nn.sigmoid", "tosa.sigmoid"})

    before = {"decompose": [CommonSubexpressionElimination(), look], "optimize-layout#2": look}
    with Workbench(print_pipeline=True, stream=(told := io.StringIO())):
        fxdsl.compile(program, target="tosa", before=before, after={"lower-to-tosa": [look, "dce"]})
    assert seen[:3] == [{"nn.silu"}, {"nn.sigmoid"}, {"tosa.sigmoid"}]
    assert [line.split()[0] for line in told.getvalue().splitlines()][-2:] == ["look#3", "dce"]


def test_a_wrong_late_rule_fails_the_compile(program):
    wrong = rule(tosa.sigmoid, name="sigmoid-as-tanh")(lambda x: tosa.tanh(x))
    with pytest.raises(fxdsl.CompileError, match="sigmoid-as-tanh"):
        fxdsl.compile(program, target="tosa", after={"lower-to-tosa": [wrong]})
    with pytest.raises(fxdsl.CompileError, match="sigmoid-as-tanh can never fire in canonicalize"):
        fxdsl.compile(program, target="tosa", rules=[wrong])


def test_a_targets_rule_takes_ops_that_would_be_decomposed(program):
    @rule(nn.silu(g) * u)
    def lower_swiglu(g, u):
        return tosa.custom(g, u, domain_name="my", operator_name="swiglu", out=g.type)

    artifact = fxdsl.compile(program, target=target_with("tosa", lower_swiglu), check=False)
    assert artifact.report()["ops"].keys() & {"tosa.custom", "tosa.sigmoid"} == {"tosa.custom"}


@pytest.mark.parametrize("module", ["gate", "up"])
def test_precision_finds_a_merged_op_by_either_module(program, module):
    artifact = fxdsl.compile(
        program,
        target="tosa",
        rules=[merge_linears],
        quantize="int8",
        calibration=[program.example_inputs[0]],
        precision={module: "float"},
        check=False,
    )
    [product] = [op for op in all_ops(artifact.module) if op.kind is tosa.conv2d]
    assert product.inputs[1].type.storage == "float32"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"before": {"decompos": "cse"}}, "did you mean 'decompose'"),
        ({"after": {"quantize": "cse"}}, "'quantize', which is not in this pipeline"),
        ({"after": {"decompose": [3]}}, "a pipeline cannot hold 3"),
        ({"rules": ["cse"]}, "expected a rule"),
        ({"disable": ["fuse-sillu"]}, "did you mean 'fuse-silu'"),
    ],
)
def test_mistakes(program, options, message):
    with pytest.raises(fxdsl.CompileError, match=message):
        fxdsl.compile(program, target="tosa", **options)


def test_a_workaround_of_another_target_may_be_disabled(program):
    ops = fxdsl.compile(program, target="tosa", disable=["avoid-rank-five"]).report()["ops"]
    assert ops["tosa.conv2d"] == 2


def test_fallback_is_advised_only_where_it_is_possible():
    program = torch.export.export(torch.nn.Sigmoid(), (torch.randn(4, dtype=torch.float64),))
    for model, is_advised in ((program, True), (fxdsl.import_program(program), False)):
        with pytest.raises(fxdsl.CompileError) as error:
            fxdsl.compile(model, target="tosa")
        assert ("fallback=True" in str(error.value)) == is_advised
