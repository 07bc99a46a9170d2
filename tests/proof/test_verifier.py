import io

import numpy as np
import pytest
import torch
from xdsl.pattern_rewriter import RewritePattern

import fxdsl
from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops, function_named
from fxdsl.lowering.canonicalize import CANONICAL
from fxdsl.lowering.observers import observing
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet, captures, rule
from fxdsl.proof.inputs import seeded_inputs
from fxdsl.proof.verifier import NumericMismatch, NumericVerifier
from fxdsl.workbench.session import Workbench
from tests.workbench import planted
from tests.workbench.planted import function

x, a, b = captures("x a b")


def verified(module, pipeline, inputs=None):
    with observing(verifier := NumericVerifier(inputs)):
        fxdsl.run_pipeline(module, pipeline)
    return verifier


def mismatch_of(module, pipeline, inputs=None):
    with pytest.raises(NumericMismatch) as caught:
        verified(module, pipeline, inputs)
    return caught.value


def test_names_the_pass_the_rule_the_line_and_the_size():
    error = mismatch_of(planted.two_gelus(), [CANONICAL + planted.gelu_by_tanh])
    assert str(error).startswith(
        "model.py:12 (mlp.act): rule gelu-by-tanh in pass canonicalize changed the result"
    )
    assert 1e-5 < abs(error.mismatch.actual - error.mismatch.expected) < 5e-4
    assert "elements differ, by up to 0.000" in str(error)


def test_finds_an_error_that_the_outputs_hide():
    body = "%a = nn.silu %x : T\n%y = nn.sub %a, %a : T"
    assert mismatch_of(function("%x: T", body), [planted.silu_as_gelu]).rule == "silu-as-gelu"


def test_given_inputs_reach_what_seeded_ones_miss():
    def module():
        arguments = "%a: tensor<4xf32>, %b: tensor<4xf32>"
        return function(arguments, "%y = nn.greater_equal %a, %b : T", "tensor<4xi1>")

    assert verified(module(), [planted.forget_ties]).checked_rewrites == 1
    ties = [np.float32([1, 2, 3, 4]), np.float32([0, 2, 5, 4])]
    assert mismatch_of(module(), [planted.forget_ties], ties).mismatch.wrong == 2
    with pytest.raises(CompileError, match=r"input 1 must be tensor<4xf32>"):
        verified(module(), "cse", [ties[0], ties[1][:2]])


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_rounding_is_no_mismatch_even_where_it_cancels_or_flips(dtype):
    @rule((x + a) - b)
    def regroup(x, a, b):
        return x + (a - b)

    body = """%big = nn.constant dense<1000.0> : T
        %up = nn.add %x, %big : T
        %back = nn.sub %up, %big : T
        %y = nn.floor %back : T"""
    module = function("%x: T", body, f"tensor<300x300x{dtype}>")
    assert verified(module, [regroup]).checked_rewrites == 1


def test_a_mask_does_not_hide_the_other_elements():
    @rule(nn.add)
    def stretch(a, b):
        return a * 1.001 - -b

    mask = np.where(np.arange(32).reshape(4, 8) < 3, 0, np.finfo("float32").min).astype("float32")
    module = function("%x: T, %mask: T", "%y = nn.add %x, %mask : T")
    assert mismatch_of(module, [stretch], [np.ones_like(mask), mask]).mismatch.wrong == 3


def test_a_pass_without_rules_is_caught_where_it_goes_wrong():
    def halve_after_gelu(module):
        last = list(all_ops(module))[-1]
        with Builder(last.inputs[0].producer.next_op) as builder:
            builder.at(last.inputs[0].producer.source)
            last.operands = [last.inputs[0] * 0.5]

    error = mismatch_of(planted.two_gelus(), [Pass("halve", halve_after_gelu)])
    assert str(error).startswith("model.py:12 (mlp.act): pass halve changed result 0 of @forward")


def test_a_plain_xdsl_pattern_is_named_too():
    class GeluAsSilu(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            if op.kind is nn.gelu and not op.attrs["approximate"]:
                rewriter.replace_op(op, [], [nn.silu(op.inputs[0])])

    error = mismatch_of(planted.two_gelus(), [RuleSet.of("mine", GeluAsSilu())])
    assert str(error).startswith("model.py:12 (mlp.act): rule GeluAsSilu in pass mine changed")


def test_state_counts_as_a_result():
    def write_input(module):
        write = next(op for op in all_ops(module) if op.kind is nn.write_state)
        write.operands = function_named(module).inputs

    body = """%y = nn.read_state dense<1.0> {name = "sum"} : T
        %new = nn.add %y, %x : T
        nn.write_state %new {name = "sum"}"""
    assert mismatch_of(function("%x: T", body), [Pass("forget", write_input)]).mismatch.result == 1


def test_seeded_integers_are_valid_indices():
    body = "%y = nn.gather %x, %places {axis = 0} : T"
    module = function("%x: tensor<3x8xf32>, %places: tensor<50xi64>", body, "tensor<50x8xf32>")
    assert set(seeded_inputs(function_named(module))[1]) == {0, 1, 2}


def test_blames_one_application_of_many_in_llama(llama):
    @rule(nn.silu)
    def wrong_in_one_layer(x, op):
        return x * nn.sigmoid(x * (1.001 if "layers.2." in op.source.module else 1.0))

    error = mismatch_of(llama[0].clone(), ["canonicalize", wrong_in_one_layer])
    assert error.rule == "wrong-in-one-layer"
    assert error.location.module.endswith("layers.2.mlp.act_fn")


def test_quantization_is_passed_over_and_what_follows_is_checked():
    model, inputs = torch.nn.Linear(8, 8), (torch.randn(4, 8),)
    with Workbench(verify_numerics=True, stream=(told := io.StringIO())):
        fxdsl.compile(model, inputs, target="tosa", quantize="int8", calibration=[inputs])
    assert told.getvalue().endswith("not comparable across: quantize\n")


def assert_no_false_alarm(module, target, inputs=None):
    with Workbench(verify_numerics=True, inputs=inputs, stream=(told := io.StringIO())):
        fxdsl.run_pipeline(module, f"lower-for{{target={target}}}")
    assert told.getvalue().startswith("numerics kept by")
    assert "numerics kept" in told.getvalue() and "not comparable" not in told.getvalue()


@pytest.mark.parametrize("target", ["tosa", "qnn"])
def test_no_false_alarm_on_llama(llama, target):
    assert_no_false_alarm(llama[0].clone(), target)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_no_false_alarm_on_the_zoo(dtype):
    import torch

    from benchmarks.zoo import ZOO
    from tests.support import export

    for build in ZOO.values():
        model, inputs = build()
        inputs = [x.to(getattr(torch, dtype)) if x.is_floating_point() else x for x in inputs]
        module = fxdsl.import_program(export(model.to(getattr(torch, dtype)), inputs))
        assert_no_false_alarm(module, "tosa")
