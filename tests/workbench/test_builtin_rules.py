"""Every built-in rule that needs no target, on generated graphs."""

import pkgutil
from importlib import import_module

import numpy as np
import pytest

import fxdsl.lowering
import fxdsl.quantization
from fxdsl.dialects import nn
from fxdsl.dialects.constants import LARGE
from fxdsl.dialects.kinds import define_op
from fxdsl.dialects.types import F32
from fxdsl.driver.passes import core_passes
from fxdsl.lowering.decompose.windows import POINTWISE
from fxdsl.lowering.rules import Rule, RuleSet, captures
from fxdsl.workbench.testing import check_rule


def defined_rules():
    """Found by looking through the package, so that a new rule is checked unasked."""
    packages = fxdsl.lowering, fxdsl.quantization
    walks = (pkgutil.walk_packages(p.__path__, f"{p.__name__}.") for p in packages)
    for found in (module for walk in walks for module in walk):
        for value in vars(import_module(found.name)).values():
            if isinstance(value, Rule | RuleSet):
                yield from RuleSet.of("", value).rules


def large_repeating_constant(case):
    _, row = case.data((case.size() + 1,), case.dtype())
    return nn.const(np.broadcast_to(row, (LARGE, row.size)))


def shuffle_before_a_pool(case):
    pixels, groups, members = (case.size() + 1 for _ in range(3))
    shuffled = nn.transpose(case.input((1, pixels, 2, groups, members), F32), perm=(0, 4, 3, 1, 2))
    planes = nn.reshape(shuffled, shape=(1, groups * members, pixels, 2))
    pooled = nn.max_pool(nn.transpose(planes, perm=(0, 2, 3, 1)), kernel=(2, 2), **POINTWISE)
    nn.write_state.results(pooled, name="pooled")  # keeps a user below the op to be rewritten
    return planes


@define_op("custom.noop", lambda x: x.type, changes_nothing=lambda x: True)
def custom_noop(x):
    return x


RULES = {rule.name: rule for rule in defined_rules()}
# No graph is generated for branches and loops: decompose/control_flow.mlir tests their rules.
GENERATED = [name for name, r in RULES.items() if not set(r.kinds) <= {nn.cond, nn.while_loop}]
GENERATED.remove("look-up-angle")  # it rounds on purpose: test_positions.py bounds by how much
x, y = captures("x y")
LIKE = {
    "keep-broadcast-small": large_repeating_constant,
    "cancel-reshapes-around-elementwise": nn.reshape(nn.rsqrt(nn.reshape(x) + y)),
    "shuffle-in-place": shuffle_before_a_pool,
    "fuse-log-softmax": (tame := nn.clamp(x, min=-9, max=9)) - nn.log(nn.sum(nn.exp(tame))),
    "remove-noop-custom-op": custom_noop(x),
    "unflatten-batch": nn.reshape(x) @ y,
}


@pytest.mark.parametrize("name", GENERATED)
def test_rule(name):
    check_rule(RULES[name], LIKE.get(name), examples=12)


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERATED)
def test_rule_at_length(name):
    check_rule(RULES[name], LIKE.get(name), examples=200, random_seed=1)


def test_no_rule_is_left_out():
    in_passes = {rule for step in core_passes() if step.rules for rule in step.rules.rules}
    assert in_passes <= set(RULES.values())
    assert set(defined_rules()) == set(RULES.values()), "two rules have one name"
