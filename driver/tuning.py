"""Choosing among a target's alternatives by the vendor's own estimate of the cycles."""

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import all_ops
from fxdsl.driver.backend import Backend
from fxdsl.lowering.alternatives import site_of
from fxdsl.lowering.conversion import refusal_reason
from fxdsl.lowering.observers import observing
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices, Move, Outcome, Search

_TRIALS = {"off": 0, "low": 2, "high": 32}


def tune(module: ModuleOp, backend: Backend, alternatives: RuleSet) -> Choices:
    """The alternatives that make `module` faster. It is left as it is."""

    def evaluate(choices: Choices) -> Outcome:
        return Outcome(0, backend.target.estimate(backend.lower(module, choices)) or 0)

    search = Search(evaluate)
    with observing(alone=True):
        for rule in alternatives.rules:
            alone = RuleSet.of(rule.name, rule)
            ops = (op for op in all_ops(module) if op.kind in rule.kinds)
            sites = dict.fromkeys(site_of(op) for op in ops if not refusal_reason(alone, op))
            if moves := [Move(site, rule.name) for site in sites]:
                search.take_cheaper(moves, _TRIALS[backend.target.options.effort])
    return search.choices
