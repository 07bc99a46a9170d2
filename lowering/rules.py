"""Writing rules: a pattern, guards with reasons, and the ops that replace the match."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xdsl.pattern_rewriter import RewritePattern

from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.patterns import Either, captures, either, named, shared
from fxdsl.lowering.disabling import disabled_names
from fxdsl.lowering.matching import Match, captured_names, operand_kinds, root_kinds

__all__ = ["Rule", "RuleSet", "captures", "either", "named", "require", "rule", "shared"]

Replacement = Value | Sequence[Value] | None


class NoMatch(Exception):
    """A guard's refusal. The engine removes whatever the rule had built."""


def require(condition: object, reason: str) -> None:
    """A guard. `reason` says what is wrong; users read it in errors and in `--explain`."""
    if not condition:
        raise NoMatch(reason)


@dataclass(eq=False)
class Rule:
    """A named rewrite. See `rule`."""

    name: str
    patterns: tuple[Any, ...]
    body: Callable[..., Replacement]
    quantized: bool = False

    def __post_init__(self) -> None:
        self.doc = inspect.getdoc(self.body) or ""
        self.parameters = tuple(inspect.signature(self.body).parameters)
        self.pattern = self.needs = None
        if all(isinstance(pattern, OpKind) for pattern in self.patterns):
            self.kinds: set[OpKind] = set(self.patterns)
            known = {name for k in self.kinds for name in (*k.operand_names, *k.attributes)}
        else:
            self.pattern = Either(self.patterns) if self.patterns[1:] else self.patterns[0]
            self.kinds, self.needs = root_kinds(self.pattern), operand_kinds(self.pattern)
            known = captured_names(self.pattern)
        if unknown := set(self.parameters) - known - {"op"}:
            names = ", ".join(sorted(known | {"op"}))
            raise TypeError(f"rule {self.name} takes '{unknown.pop()}', but can take only: {names}")

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    @cached_property
    def _readers(self) -> dict[OpKind, list[Callable[[TensorOp], Any]]]:
        return {kind: [_reader(kind, name) for name in self.parameters] for kind in self.kinds}

    def arguments(self, op: TensorOp, match: Match | None = None) -> Iterable[list[Any]]:
        """The body's arguments for each way in which the rule fits `op`."""
        if self.pattern is None:
            return ([read(op) for read in self._readers[op.kind]],)
        return (
            [op if name == "op" else found.get(name) for name in self.parameters]
            for found in (match or Match(op, self.quantized)).solutions(self.pattern)
        )


def _reader(kind: OpKind, name: str) -> Callable[[TensorOp], Any]:
    """How to get the operand or attribute `name` from an op of `kind`. It is None if absent."""
    if name == "op":
        return lambda op: op
    if name not in kind.operand_names:
        return lambda op: op.attrs.get(name)
    index = kind.operand_names.index(name)
    if kind.is_variadic and name == kind.operand_names[-1]:
        return lambda op: tuple(op.inputs)[index:]
    return lambda op: op.inputs[index] if index < len(op.inputs) else None


def rule(
    *patterns: Any, name: str | None = None, quantized: bool = False
) -> Callable[[Callable[..., Replacement]], Rule]:
    """Makes a rule of a function, which returns what replaces the matched op (or None).

    The function's parameters name captures of the patterns; `op` is the matched op. A bare op
    such as `nn.linear` is a pattern too, which captures all its operands and attributes by name.
    Only with `quantized` does the rule see ops that compute on quantized types.
    """

    def define(body: Callable[..., Replacement]) -> Rule:
        return Rule(name or body.__name__.strip("_").replace("_", "-"), patterns, body, quantized)

    return define


@dataclass(eq=False)
class RuleSet:
    """Rules that are tried in order, with plain xDSL patterns after them. Sets add up."""

    name: str
    doc: str = ""
    rules: list[Rule] = field(default_factory=list)
    xdsl_patterns: list[RewritePattern] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, *members: "Rule | RuleSet | RewritePattern", doc: str = "") -> "RuleSet":
        result = cls(name, doc)
        for member in members:
            if isinstance(member, RuleSet):
                result.rules += [rule for rule in member.rules if rule not in result.rules]
                result.xdsl_patterns += member.xdsl_patterns
            elif isinstance(member, Rule):
                result.rules.append(member)
            else:
                result.xdsl_patterns.append(member)
        return result

    def rule(self, *patterns: Any, **options: Any) -> Callable[[Callable[..., Replacement]], Rule]:
        """Like `rule`, and adds the rule to this set."""

        def define(body: Callable[..., Replacement]) -> Rule:
            self.rules.append(defined := rule(*patterns, **options)(body))
            vars(self).pop("by_kind", None)
            return defined

        return define

    def __add__(self, other: "Rule | RuleSet | RewritePattern") -> "RuleSet":
        return RuleSet.of(self.name, self, other, doc=self.doc)

    def enabled(self) -> "RuleSet":
        """These rules without those that are switched off."""
        if not (names := disabled_names.get()):
            return self
        result = RuleSet(self.name, self.doc, self.rules, self.xdsl_patterns)
        result.by_kind = {
            kind: [rule for rule in rules if rule.name not in names]
            for kind, rules in self.by_kind.items()
        }
        return result

    def guarded(self, applies: Callable[[TensorOp], bool]) -> "RuleSet":
        """These rules behind one more guard, which may also refuse with a reason."""

        def guard(rule: Rule) -> Rule:
            result = copy(rule)
            vars(result).pop("_readers", None)
            result.parameters = ("op", *rule.parameters)
            result.body = lambda op, *arguments: rule.body(*arguments) if applies(op) else None
            return result

        return RuleSet.of(self.name, *map(guard, self.rules), doc=self.doc)

    @cached_property
    def by_kind(self) -> dict[OpKind, list[Rule]]:
        index: dict[OpKind, list[Rule]] = {}
        for rule in self.rules:
            for kind in rule.kinds:
                index.setdefault(kind, []).append(rule)
        return index
