"""Alternatives: rules that give another lowering of an op, and fire only where they are chosen.

An op's site is its name, attributes, shapes and storage types. So repeated layers share a choice,
and saved choices still apply after the model is retrained.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.literals import format_attrs
from fxdsl.dialects.types import DTYPE_NAMES
from fxdsl.lowering.conversion import refusal_reason
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices, Move


def site_of(op: TensorOp) -> str:
    operands, results = (", ".join(map(_describe, side)) for side in (op.inputs, op.outputs))
    return f"{op.name}({operands}) -> {results} {format_attrs(op.attrs)}".removesuffix(" {}")


def _describe(value: Value) -> str:
    element = "q" * bool(value.quant) + DTYPE_NAMES[value.type.storage]
    return "const " * bool(value.constant) + "x".join([*map(str, value.shape), element])


def moves_for(ops: Sequence[TensorOp], alternatives: RuleSet) -> list[Move]:
    """The alternatives that take one of `ops`, in the order of the rules."""
    moves = (
        Move(site_of(op), rule.name)
        for rule in alternatives.rules
        for op in ops
        if rule in alternatives.starting_at(op.kind)
        and refusal_reason(RuleSet.of(rule.name, rule), op) is None
    )
    return list(dict.fromkeys(moves))


def apply_choices(module: ModuleOp, alternatives: RuleSet, choices: Choices) -> None:
    """Rewrites each op whose site has a choice, once, with the alternative of that name."""
    if not choices:
        return
    rules = {rule.name: rule for rule in alternatives.rules}
    roots: dict[str, set[TensorOp]] = {}
    for op in all_ops(module):
        if not op.kind.is_constant and (name := choices.get(site_of(op))):
            roots.setdefault(name, set()).add(op)
    for name, ops in roots.items():
        if name not in rules:
            raise unknown_name("alternative", name, rules)
        apply_rules(module, RuleSet.of(name, rules[name]), merge=False, where=ops.__contains__)
