"""Patterns with several roots, ops with several results, and lowering rules that span ops."""

import random

import numpy as np
import pytest

import fxdsl
from fxdsl.dialects import nn
from fxdsl.dialects.function import all_ops, function_named
from fxdsl.dialects.interpreter import interpret
from fxdsl.dialects.kinds import declare_constant, declare_op, define_op
from fxdsl.dialects.text.parser import parse_module
from fxdsl.lowering.conversion import decompose_for, lower, refusal_reason
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.observers import observing
from fxdsl.lowering.rules import RuleSet, captures, require, rule, shared, siblings
from fxdsl.proof.inputs import seeded_inputs
from fxdsl.proof.verifier import NumericMismatch, NumericVerifier
from fxdsl.workbench.explain import Explainer
from fxdsl.workbench.failures import pipeline_fails
from fxdsl.workbench.reduce import reduce
from fxdsl.workbench.testing import check_rule
from tests.lowering.fusions import add_rms_norm, fuse_add_norm, merge_all_linears, merge_linears

x, y, w, g, u = captures("x y w g u")
T = "tensor<4x4xf32>"


def module_of(body, results):
    """Each op is on its own line of model.py, in a PyTorch module named after its result."""
    lines = [line.strip() for line in body.split(";")]
    ops = [
        f'{line} : {T} loc("{line.split()[0][1:]}"("model.py":{number}:0))'
        if line[0] == "%"
        else line
        for number, line in enumerate(lines, 1)
    ]
    types = ", ".join([T] * len(results.split(",")))
    inputs = ", ".join(f"%{name}: {T}" for name in ("a", "b", "w1", "w2", "w3"))
    head = f"func.func @f({inputs}, %s: tensor<4xf32>) -> ({types})"
    return parse_module("\n".join([head + " {", *ops, f"func.return {results} : {types}", "}"]))


def rewritten(module, *pipeline):
    """The ops after the pipeline, which is checked to keep the numbers."""
    inputs = seeded_inputs(function_named(module))
    expected = interpret(module, *inputs)
    with observing(NumericVerifier()):
        fxdsl.run_pipeline(module, pipeline)
    np.testing.assert_allclose(interpret(module, *inputs), expected, rtol=1e-4, atol=1e-4)
    return [op.name.partition(".")[2] for op in all_ops(module)]


def near_misses(module, missing):
    with observing(explainer := Explainer([missing.name])):
        fxdsl.run_pipeline(module, [missing])
    assert not explainer.fired
    return [miss.reason for miss in explainer.near_misses(missing.name)]


NORM = "%norm = nn.rms_norm %sum, %s {axes = [1], eps = 1.0e-5}"
TWO = "%q = nn.linear %a, %w1; %k = nn.linear %a, %w2"


def test_an_early_user_of_a_root_moves_below_the_fused_op():
    early = "%early = nn.exp %sum; %more = nn.neg %early; %free = nn.abs %a"
    body = f"%sum = nn.add %a, %b; {early}; {NORM}"
    module = module_of(body, "%more, %free, %norm, %sum")
    assert rewritten(module, fuse_add_norm) == ["abs", "add_rms_norm", "exp", "neg"]
    fused = next(op for op in all_ops(module) if op.kind is add_rms_norm).source
    assert [(place.module, place.line) for place in (fused, *fused.others)] == [
        ("sum", 1),
        ("norm", 5),
    ]


def test_a_root_within_another_is_the_same_op():
    module = module_of(f"%twin = nn.add %a, %b; %sum = nn.add %a, %b; {NORM}", "%twin, %norm")
    apply_rules(module, RuleSet.of("", fuse_add_norm), merge=False)
    assert [op.kind for op in all_ops(module)] == [nn.add, add_rms_norm]


def test_each_root_keeps_its_location():
    module = module_of(TWO, "%q, %k")
    assert rewritten(module, merge_linears) == ["concat", "linear", "slice", "slice"]
    places = [[p.module for p in (op.source, *op.source.others)] for op in all_ops(module)]
    assert places == [["q", "k"], ["q", "k"], ["q"], ["k"]]


def test_an_operand_that_is_made_after_the_first_root():
    body = "%q = nn.linear %a, %w1; %e = nn.exp %q; %w = nn.neg %w2; %k = nn.linear %a, %w"
    ops = rewritten(module_of(body, "%e, %k"), merge_linears)
    assert ops == ["neg", "concat", "linear", "slice", "slice", "exp"]


def test_a_match_that_would_make_a_cycle_is_refused():
    body = "%q = nn.linear %a, %w1; %w = nn.tanh %q; %k = nn.linear %a, %w"
    assert rewritten(module_of(body, "%k"), merge_linears) == ["linear", "tanh", "linear"]
    assert "depend on their own results" in near_misses(module_of(body, "%k"), merge_linears)[0]


def test_state_is_read_and_written_in_the_same_order():
    body = """%q = nn.linear %a, %w1; nn.write_state %q {name = "first"};
        nn.write_state %b {name = "first"}; %k = nn.linear %a, %w2"""
    module = module_of(body, "%k")
    fxdsl.run_pipeline(module, [merge_linears])
    writes = [op.inputs[0].kind for op in all_ops(module) if op.kind is nn.write_state]
    assert writes == [nn.slice, None]


def test_any_number_of_siblings_but_those_that_depend_on_the_others():
    body = f"{TWO}; %other = nn.linear %b, %w1; %late = nn.linear %a, %k; %v = nn.linear %a, %w3"
    module = module_of(body, "%q, %other, %late, %v")
    assert rewritten(module, merge_all_linears).count("linear") == 3
    [concat] = [op for op in all_ops(module) if op.kind is nn.concat]
    assert [value.name_hint for value in concat.inputs] == ["w1", "w2", "w3"]


@pytest.mark.parametrize("merge", [merge_linears, merge_all_linears])
def test_tangled_graphs_stay_valid_and_keep_their_numbers(merge):
    shapes = "nn.linear {}, {}", "nn.linear %a, {}", "nn.add {}, {}", "nn.tanh {}"
    norm = "nn.rms_norm {}, %s {{axes = [1], eps = 1.0e-2}}"
    fusions = 0
    for generator in map(random.Random, range(40)):
        names, lines = ["%a", "%b", "%w1"], []
        for index in range(14):
            operands = generator.choice(names[-3:]), generator.choice(names)
            lines.append(f"%v{index} = {generator.choice((*shapes, norm)).format(*operands)}")
            names.append(f"%v{index}")
        module = module_of(";".join(lines), ", ".join(generator.sample(names[3:], 6)))
        ops = rewritten(module, RuleSet.of("both", merge, fuse_add_norm))
        fusions += ops.count("concat") + ops.count("add_rms_norm")
    assert fusions > 20


def test_a_root_for_which_the_rule_returns_none_stays():
    @rule((nn.sin(x), nn.cos(x)))
    def cosine_from_sine(x, op):
        return None, nn.sin(op[0].inputs[0] + np.pi / 2)

    module = module_of("%c = nn.cos %a; %d = nn.sin %a; %e = nn.cos %b", "%c, %d, %e")
    assert sorted(rewritten(module, cosine_from_sine)) == ["add", "constant", "cos", "sin", "sin"]


def test_a_pattern_can_ask_for_one_result():
    @rule(nn.neg(shared(add_rms_norm(x, y, w)[0])))
    def negate_sum(x, y):
        return -x - y

    body = f"%sum = nn.add %a, %b; {NORM}; %m = nn.neg %sum; %n = nn.neg %norm"
    ops = rewritten(module_of(body, "%m, %n"), fuse_add_norm, negate_sum)
    assert ops == ["add_rms_norm", "neg", "sub", "neg"]


def test_near_misses():
    biased = module_of(TWO.replace("%w1", "%w1, %s").replace("%w2", "%w2, %s"), "%q, %k")
    assert set(near_misses(biased, merge_linears)) == {
        "nn.linear has 3 operands, the rule allows 2"
    }
    assert not near_misses(module_of("%q = nn.linear %a, %w1", "%q"), merge_linears)
    hidden = module_of(f"%add = nn.add %a, %b; %sum = nn.abs %add; {NORM}", "%norm")
    assert near_misses(hidden, fuse_add_norm) == ["nn.abs stands between nn.add and nn.rms_norm"]


@rule((nn.linear(x, y), nn.linear(x, w)))
def wrong_second(x, y, w):
    first, second = merge_linears.body(x, y, w)
    return first, -second


def test_the_tools_find_a_wrong_second_root():
    module = module_of(f"%e = nn.exp %b; {TWO}; %r = nn.add %k, %e", "%q, %r")
    with pytest.raises(NumericMismatch, match=r"model.py:3 \(k\): rule wrong-second"):
        rewritten(module.clone(), wrong_second)
    assert reduce(module, pipeline_fails([wrong_second])).op_count == 2
    with pytest.raises(AssertionError, match="rule wrong-second is wrong"):
        check_rule(wrong_second, examples=10)


@pytest.mark.parametrize("fusion", [fuse_add_norm, merge_linears, merge_all_linears])
def test_check_rule(fusion):
    check_rule(fusion, examples=12)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ((nn.exp(x), nn.exp(y)), "must be joined by captures"),
        ((nn.exp(x),), "two or more"),
        ((nn.exp, nn.exp(x)), "must start with an op on captures"),
        (siblings(nn.exp(x), same=y), "no capture 'y'"),
    ],
)
def test_bad_patterns(pattern, message):
    with pytest.raises(TypeError, match=message):
        rule(pattern)(lambda: None)


def test_too_few_values():
    half = rule((nn.sin(x), nn.cos(x)), name="half")(lambda x: x)
    with pytest.raises(fxdsl.CompileError, match=r"rule half gave .* for nn.sin.* and nn.cos"):
        fxdsl.run_pipeline(module_of("%c = nn.cos %a; %d = nn.sin %a", "%c, %d"), [half])


declare_constant("gated.constant")
SWIGLU, PLAIN = declare_op("gated.swiglu", "g u"), declare_op("gated.plain", "x*")
GATED = RuleSet("gated")
GATED.rule(nn.mul, nn.sigmoid, name="lower-plain")(lambda op: PLAIN(*op.inputs, out=op.output.type))
GATED.rule(nn.silu(g) * u, name="lower-swiglu")(lambda g, u: SWIGLU(g, u, out=g.type))


def test_a_lowering_rule_spans_several_ops():
    module = module_of("%g = nn.silu %a; %r = nn.mul %b, %g; %alone = nn.silu %b", "%r, %alone")
    decompose_for(module, GATED)
    lower(module, GATED, "gated")
    assert [op.kind for op in all_ops(module)] == [SWIGLU, PLAIN, PLAIN]


def test_a_guard_may_follow_the_first_new_op():
    @rule(nn.silu)
    def refuses_late(x):
        built = PLAIN(x, out=x.type)
        require(x.rank == 3, "it needs three axes")
        return built

    module, rules = module_of("%r = nn.silu %a", "%r"), GATED + refuses_late
    [silu] = all_ops(module)
    assert refusal_reason(rules, silu) == "it needs three axes"
    assert silu.inputs[0].users == [silu]
    decompose_for(module, rules)
    assert [op.kind for op in all_ops(module)] == [nn.sigmoid, nn.mul]


def test_an_op_that_is_defined_after_the_rules_is_folded_and_removed():
    fxdsl.run_pipeline(module_of("%r = nn.exp %a", "%r"), "canonicalize")

    @define_op("late.scale", lambda x, by: x.type, changes_nothing=lambda x, by: by == 1)
    def scale(x, *, by: float):
        return x * by

    body = (
        "%c = nn.constant dense<2.0>; %d = late.scale %c {by = 3.0}; %r = late.scale %a {by = 1.0}"
    )
    module = module_of(body, "%d, %r")
    assert rewritten(module, "canonicalize") == ["constant"]
