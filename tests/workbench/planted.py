"""Rules that are wrong on purpose, and the small models that the workbench's tests try them on."""

from dataclasses import replace

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.text.parser import parse_module
from fxdsl.driver.registry import find_target
from fxdsl.lowering.rules import RuleSet, captures, rule

x, axes, eps = captures("x axes eps")


@rule(nn.gelu(x, approximate=False))
def gelu_by_tanh(x):
    """Off by 5e-4 at most."""
    return nn.gelu(x, approximate=True)


@rule(x * nn.rsqrt(nn.mean(x * x, axes=axes) + eps))
def norm_without_epsilon(x, axes):
    return nn.rms_norm(x, axes=axes, eps=0.0)


@rule(nn.greater_equal)
def forget_ties(a, b):
    return a > b


@rule(nn.silu)
def silu_as_gelu(x):
    return nn.gelu(x)


@rule(nn.softmax)
def softmax_on_last_axis(x, axis, op):
    return rebuild(op, x, axis=x.rank - 1) if axis != x.rank - 1 else None


def target_with(name, *rules):
    """A real target, which tries `rules` before its own."""
    target = find_target(name)
    return replace(target, rules=RuleSet.of(target.rules.name, *rules, target.rules))


def function(arguments, body, result="tensor<4x8xf32>"):
    """A module of one function, whose result is %y. `T` stands for the result's type."""
    text = f"func.func @forward({arguments}) -> T {{\n{body}\nfunc.return %y : T\n}}"
    return parse_module(text.replace(": T", f": {result}").replace("> T", f"> {result}"), "m.mlir")


def two_gelus():
    return function(
        "%x: T",
        """%a = nn.gelu %x {approximate = true} : T loc("first"("model.py":10:0))
        %b = nn.identity %a : T loc("drop"("model.py":11:0))
        %c = nn.gelu %b : T loc("mlp.act"("model.py":12:0))
        %y = nn.tanh %c : T loc("last"("model.py":13:0))""",
    )
