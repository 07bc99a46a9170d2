"""The numbers behind the FileCheck tests, whose functions are named after their rules.

A function whose name ends in `.miss` is a near miss, which its rule must leave alone.
"""

from pathlib import Path

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import Function, all_ops, functions, verify
from fxdsl.dialects.interpreter import interpret
from fxdsl.dialects.text.storage import load_module
from fxdsl.dialects.types import F32, I32, tensor
from fxdsl.lowering.decompose import DECOMPOSITIONS
from fxdsl.lowering.decompose.composites import COMPOSITES
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.simplify.cleanup import CLEANUP
from fxdsl.proof.inputs import seeded_inputs

RULES = {rule.name.replace("-", "_"): rule for rule in DECOMPOSITIONS.rules}
EXAMPLES = {
    function.name: function
    for path in sorted(Path(__file__).parent.glob("*.mlir"))
    for function in functions(load_module(path))
}
HITS = [name for name in EXAMPLES if not name.endswith(".miss")]


def module_of(name):
    return ModuleOp([EXAMPLES[name].op.clone()])


def fires(rule, module):
    """Applies `rule` to the op that makes the result, and tells whether that op is gone."""
    root = functions(module)[0].outputs[0].owner
    apply_rules(module, RuleSet.of(rule.name, rule), where=lambda op: op is root)
    verify(module)
    return root.parent is None


def assert_same_numbers(name, module):
    for seed in range(3):
        inputs = seeded_inputs(EXAMPLES[name], seed)
        (expected,), (actual,) = interpret(module_of(name), *inputs), interpret(module, *inputs)
        if EXAMPLES[name].outputs[0].quant:  # a rounding on the way may cost one step
            np.testing.assert_allclose(actual.astype(I32), expected.astype(I32), atol=1)
        else:
            np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=2e-6, strict=True)


def test_every_rule_has_an_example():
    tested_elsewhere = {*COMPOSITES.rules, *CLEANUP.rules}
    untested = {name for name, rule in RULES.items() if rule not in tested_elsewhere}
    assert untested == {name.partition(".")[0] for name in HITS}


@pytest.mark.parametrize("name", HITS)
def test_rule_keeps_the_numbers(name):
    module = module_of(name)
    assert fires(RULES[name.partition(".")[0]], module)
    assert_same_numbers(name, module)


@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - set(HITS)))
def test_near_miss_is_left_alone(name):
    assert not fires(RULES[name.partition(".")[0]], module_of(name))


@pytest.mark.parametrize("name", HITS)
def test_rewriting_ends_on_a_target_that_refuses_everything(name):
    module, rules = module_of(name), CLEANUP + DECOMPOSITIONS
    for kind in (kind for kind in rules.by_kind if kind.is_view):
        rules.by_kind[kind] = CLEANUP.by_kind[kind]  # as in `lower`, views go last
    apply_rules(module, rules)
    apply_rules(module, DECOMPOSITIONS)
    verify(module)
    assert_same_numbers(name, module)
    computing = [op for op in all_ops(module) if op.kind is not nn.reshape and op.inputs]
    assert all(op.output.rank <= 4 for op in computing)


def decomposed(build, *arrays):
    """What `build` gives on `arrays`: before, and after every decomposition."""
    function = Function.create("forward", [tensor(a.shape, a.dtype) for a in arrays])
    with Builder(function.block):
        function.set_outputs([build(*function.inputs)])
    module = ModuleOp([function.op])
    (expected,) = interpret(module, *arrays)
    apply_rules(module, DECOMPOSITIONS)
    return interpret(module, *arrays)[0], expected


SPECIAL = [0, 0.5, 1, 1.5, 2, 2.5, 3, 1e-8, 1e-3, 0.49999997, 8388609, 1e30, np.inf, np.nan]
FLOATS = np.array([*SPECIAL, *np.negative(SPECIAL[1:]), *np.linspace(-6, 6, 97)], F32)
INTEGERS = np.array([0, 1, -1, 2, -2, 5, -7, 30, 31, 32, 12345, 2**31 - 1, -(2**31)], I32)


@pytest.mark.parametrize("kind", [nn.neg, nn.abs, nn.sqrt, nn.ceil, nn.round, nn.erf, nn.atan])
def test_functions_hold_at_special_values(kind):
    np.testing.assert_allclose(*decomposed(kind, FLOATS), rtol=5e-7)


def test_pow_has_the_special_cases_of_c():
    values = np.array([0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, np.inf, -np.inf, np.nan], F32)
    np.testing.assert_allclose(*decomposed(nn.pow, values[:, None], values), rtol=1e-6)


def test_a_whole_quotient_is_not_floored_away():
    divisors = np.arange(1, 400, dtype=F32)
    multiples = np.arange(-9, 10, dtype=F32)[:, None] * divisors
    np.testing.assert_array_equal(*decomposed(lambda a, b: nn.floor(a / b), multiples, divisors))


@pytest.mark.parametrize("kind", [nn.and_, nn.or_, nn.xor, nn.shift_left, nn.shift_right])
def test_bit_operations_hold_at_the_ends_of_int32(kind):
    np.testing.assert_array_equal(*decomposed(kind, INTEGERS[:, None], INTEGERS))


def test_integer_pow_wraps_as_pytorch_does():
    np.testing.assert_array_equal(*decomposed(nn.pow, INTEGERS[:, None], INTEGERS[:-1]))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("size", [40, 300])
@pytest.mark.parametrize("values", [FLOATS[:27], INTEGERS], ids=["float", "integer"])
def test_sorting_is_stable_and_puts_nan_last(values, size, descending):
    def order(x):
        return nn.argsort(x, axis=0, count=size, descending=descending, dtype=I32)

    x = np.random.default_rng(0).choice(values, (size, 2))
    np.testing.assert_array_equal(*decomposed(order, x))


def test_argmax_finds_the_first_maximum_or_nan():
    x = np.array([[1, 3, 3], [np.inf, np.nan, np.nan], [-np.inf] * 3], F32)
    actual, expected = decomposed(lambda x: nn.argmax(x, axis=1, dtype=I32), x)
    assert actual.tolist() == expected.tolist() == [[1], [1], [0]]
