"""What the engine gives every rule."""

import numpy as np
import pytest
from xdsl.dialects.builtin import StringAttr
from xdsl.pattern_rewriter import RewritePattern

import fxdsl
from fxdsl.dialects import nn
from fxdsl.dialects.errors import Location, Unsupported
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.text.parser import parse_module
from fxdsl.lowering.conversion import lower
from fxdsl.lowering.rules import RuleSet, captures, require, rule, shared

x, y = captures("x y")


def module_of(body, results="%r"):
    types = ", ".join(["tensor<4xf32>"] * len(results.split(",")))
    ops = "\n".join(
        f'{line.strip()} : tensor<4xf32> loc("model.py":{number}:0)'
        for number, line in enumerate(body.split(";"), 1)
    )
    head = f"func.func @f(%a: tensor<4xf32>, %b: tensor<4xf32>) -> ({types})"
    return parse_module(f"{head} {{\n{ops}\nfunc.return {results} : {types}\n}}")


def names_after(module, *pipeline):
    fxdsl.run_pipeline(module, pipeline)
    return [op.name for op in all_ops(module)]


@rule(nn.exp(x) * y)
def fuse(x, y):
    return nn.maximum(nn.tanh(x), y)


@pytest.mark.parametrize("operands", ["%e, %b", "%b, %e"])
def test_commutative_match_and_location(operands):
    module = module_of(f"%e = nn.exp %a; %r = nn.mul {operands}")
    assert names_after(module, fuse) == ["nn.tanh", "nn.maximum"]
    assert {op.source for op in all_ops(module)} == {Location("model.py", 2)}


def test_inner_value_with_another_user_blocks_unless_shared():
    body = "%e = nn.exp %a; %r = nn.mul %e, %b"
    assert names_after(module_of(body, "%r, %e"), fuse) == ["nn.exp", "nn.mul"]
    sharing = rule(shared(nn.exp(x)) * y)(fuse.body)
    assert names_after(module_of(body, "%r, %e"), sharing) == ["nn.exp", "nn.tanh", "nn.maximum"]


def test_failed_guard_removes_what_was_built_and_tries_the_other_order():
    @rule(x * y)
    def picky(x, y):
        built = nn.sin(x)
        require(x.name_hint == "b", "wrong operand")
        return built

    module = module_of("%r = nn.mul %a, %b")
    assert names_after(module, picky) == ["nn.sin"]
    assert next(all_ops(module)).inputs[0].name_hint == "b"


def test_replacement_of_another_type_is_refused():
    shrink = rule(nn.exp(x), name="shrink")(lambda x: nn.sum(x, axes=[0]))
    with pytest.raises(fxdsl.CompileError, match=r"model.py:1: rule shrink gave tensor<1xf32>"):
        names_after(module_of("%r = nn.exp %a"), shrink)


def test_parameter_that_is_no_capture_is_refused():
    with pytest.raises(TypeError, match="takes 'z'"):
        rule(nn.exp(x))(lambda z: z)


def test_float_rule_leaves_quantized_ops_alone():
    quantized = "tensor<4x!quant.uniform<i8:f32, 0.5>>"
    module = parse_module(f"""func.func @f(%a: tensor<4xf32>) -> tensor<4xf32> {{
        %e = nn.exp %a : {quantized}
        %r = nn.mul %e, %a : tensor<4xf32>
        func.return %r : tensor<4xf32>
    }}""")
    assert names_after(module, fuse) == ["nn.exp", "nn.mul"]


def test_plain_xdsl_pattern_works_beside_rules():
    class SineToExp(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            if op.name == "nn.sin":
                new = nn.exp.op_class.create(operands=op.operands, result_types=op.result_types)
                rewriter.replace(op, new)

    module = module_of("%s = nn.sin %a; %r = nn.mul %s, %b; %t = nn.sin %b", "%r, %t")
    assert names_after(module, RuleSet.of("both", SineToExp(), fuse))[:2] == [
        "nn.tanh",
        "nn.maximum",
    ]
    assert [op.source.line for op in all_ops(module)] == [2, 2, 3]


def test_a_bare_xdsl_pattern_also_sees_functions():
    class Rename(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            if op.name == "func.func":
                op.sym_name = StringAttr("renamed")

    fxdsl.run_pipeline(module := module_of("%r = nn.exp %a"), Rename())
    assert "@renamed" in str(module)


def test_lowering_names_every_op_left_with_its_guards_reason():
    picky = rule(nn.exp)(lambda x: require(x.rank > 1, "it needs a matrix"))
    with pytest.raises(Unsupported) as error:
        lower(module_of("%e = nn.exp %a; %r = nn.exp %e"), RuleSet.of("rules", picky), "toy")
    assert [refusal.location.line for refusal in error.value.refusals] == [1, 2]
    assert "nn.exp(tensor<4xf32>) -> tensor<4xf32>: it needs a matrix" in str(error.value)


def test_folding_a_large_weight_waits_until_it_is_read():
    weight, large = np.ones((200, 200), np.float32), "tensor<200x200xf32>"
    text = f"""func.func @f() -> {large} {{
        %w = nn.constant weights<"w"> : {large}
        %r = nn.add %w, %w : {large}
        func.return %r : {large}
    }}"""
    module = parse_module(text, weights={"w": weight})
    assert names_after(module, "fold-constants") == ["nn.constant"]
    constant = next(all_ops(module)).output.constant
    assert constant.held is None
    assert (constant.array == 2).all()


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("canonicalise", "did you mean 'canonicalize'"),
        ("decompose{op=gelu}", "did you mean 'ops'"),
        ("decompose{ops=gelo}", "did you mean 'nn.gelu'"),
        ("cse{", "cannot read the pipeline"),
        ("lower-for", "needs the option 'target'"),
    ],
)
def test_bad_pipeline(pipeline, message):
    with pytest.raises(fxdsl.CompileError, match=message):
        fxdsl.run_pipeline(module_of("%r = nn.exp %a"), pipeline)
