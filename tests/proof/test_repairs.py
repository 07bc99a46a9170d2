"""Each repair keeps the numbers, on generated graphs. `repairs.mlir` shows what they build."""

import pytest

from fxdsl.dialects import nn
from fxdsl.lowering.rules import RuleSet, captures
from fxdsl.proof.repairs import REPLACING, RESHAPING, SPLITTING
from fxdsl.workbench.testing import check_rule

RULES = {rule.name: rule for rule in RuleSet.of("", RESHAPING, SPLITTING, REPLACING).rules}
(x,) = captures("x")
LIKE = {"clamp-to-domain": nn.exp(nn.clamp(x, max=88))}  # beyond which it overflows


@pytest.mark.parametrize("name", RULES)
def test_repair_keeps_the_numbers(name):
    check_rule(RULES[name], LIKE.get(name), examples=12)
