"""Writing rules: a pattern, guards with reasons, and the ops that replace the match."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache, cached_property, update_wrapper
from typing import Any

from xdsl.pattern_rewriter import RewritePattern

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.ir import KINDS, TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.patterns import (
    AnyOp,
    Either,
    any_op,
    captures,
    either,
    named,
    shared,
    siblings,
)
from fxdsl.lowering.disabling import declare_switch, disabled_names
from fxdsl.lowering.matching import Match
from fxdsl.lowering.multi_root import MultiRootMatch, multi_root_pattern, root_patterns
from fxdsl.lowering.pattern_analysis import captured_names, op_count, operand_kinds, root_kinds

__all__ = [
    "Rule",
    "RuleSet",
    "any_op",
    "captures",
    "either",
    "named",
    "require",
    "rule",
    "shared",
    "siblings",
]

Replacement = Value | Sequence[Value | None] | None


class NoMatch(Exception):
    """A guard's refusal. The engine removes whatever the rule had built."""


def require(condition: object, reason: str) -> None:
    """A guard. `reason` says what is wrong; users read it in errors and in `--explain`."""
    if not condition:
        raise NoMatch(reason)


class _KindsWhere(Collection[OpKind]):
    """The kinds that some of `patterns` accept, whenever they are defined."""

    def __init__(self, patterns: Sequence[OpKind | AnyOp]) -> None:
        self._accepts = cache(
            lambda kind: any(
                p.accepts(kind) if isinstance(p, AnyOp) else p is kind for p in patterns
            )
        )

    def __contains__(self, kind: object) -> bool:
        return self._accepts(kind)

    def __iter__(self) -> Iterator[OpKind]:
        return filter(self._accepts, list(KINDS.values()))

    def __len__(self) -> int:
        return sum(1 for _ in self)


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
        self.is_built_in = str(self.body.__module__).startswith("fxdsl.")
        self.kinds: Collection[OpKind]
        """The ops at which matching starts."""
        # `needs` has the kinds of which one must make an operand, as a quick test before matching.
        self.pattern = self.needs = None
        self.has_several_roots = self.spans_several_ops = False
        self._readers: dict[OpKind, list[Callable[[TensorOp], Any]]] = {}
        if all(isinstance(pattern, OpKind | AnyOp) for pattern in self.patterns):
            is_open = any(isinstance(pattern, AnyOp) for pattern in self.patterns)
            self.kinds = _KindsWhere(self.patterns) if is_open else set(self.patterns)
            known = {name for k in self.kinds for name in (*k.operand_names, *k.attributes)}
        else:
            known = self._compile_patterns()
        if unknown := set(self.parameters) - known - {"op"}:
            names = ", ".join(sorted(name for name in known | {"op"} if name.isidentifier()))
            raise TypeError(f"rule {self.name} takes '{unknown.pop()}', but can take only: {names}")
        declare_switch(self.name)

    def _compile_patterns(self) -> set[str]:
        """Gives the names that they capture."""
        several = list(filter(None, map(multi_root_pattern, self.patterns)))
        if several and self.patterns[1:]:
            raise TypeError(f"rule {self.name} has several roots, so it takes just one pattern")
        if several:
            self.pattern, roots = several[0], root_patterns(several[0])
        else:
            self.pattern = Either(self.patterns) if self.patterns[1:] else self.patterns[0]
            roots = [self.pattern]
        self.kinds, self.needs = root_kinds(roots[0]), operand_kinds(roots[0])
        self.has_several_roots = bool(several)
        self.spans_several_ops = bool(several) or op_count(self.pattern, max) > 1
        return set().union(*map(captured_names, roots))

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    def match_at(self, op: TensorOp, explain: bool = False) -> Match:
        return (MultiRootMatch if self.has_several_roots else Match)(op, self.quantized, explain)

    def arguments(self, op: TensorOp, match: Match | None = None) -> Iterable[list[Any]]:
        """The body's arguments for each way in which the rule fits `op`."""
        if self.pattern is None:
            if self.parameters == ("op",):  # as for the rules that are tried on nearly every op
                return ([op],)
            if (readers := self._readers.get(op.kind)) is None:
                readers = self._readers[op.kind] = [_reader(op.kind, n) for n in self.parameters]
            return ([read(op) for read in readers],)
        return self._captured_arguments(match or self.match_at(op))

    def _captured_arguments(self, match: Match) -> Iterator[list[Any]]:
        for found in match.solutions(self.pattern):
            op = tuple(match.roots) if self.has_several_roots else match.root
            yield [op if name == "op" else found.get(name) for name in self.parameters]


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

    A tuple of patterns, or `siblings(...)`, has several roots. `op` is then the tuple of those,
    and the function returns one value per root, or None in place of a root that is to stay.
    """

    def define(body: Callable[..., Replacement]) -> Rule:
        return Rule(name or body.__name__.strip("_").replace("_", "-"), patterns, body, quantized)

    return define


@dataclass(eq=False)
class RuleSet:
    """Rules that are tried in order, with plain xDSL patterns after them."""

    name: str
    doc: str = ""
    rules: list[Rule] = field(default_factory=list)
    xdsl_patterns: list[RewritePattern] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, *members: "Rule | RuleSet | RewritePattern", doc: str = "") -> "RuleSet":
        """A set of these rules, xDSL patterns and the members of these sets, in this order."""
        result = cls(name, doc)
        for member in members:
            if isinstance(member, RuleSet):
                result.rules += [rule for rule in member.rules if rule not in result.rules]
                result.xdsl_patterns += member.xdsl_patterns
            elif isinstance(member, Rule):
                result.rules.append(member)
            elif isinstance(member, RewritePattern):
                result.xdsl_patterns.append(member)
                declare_switch(type(member).__name__)
            else:
                raise CompileError(
                    f"expected a rule, a RuleSet or a RewritePattern, not {member!r}"
                )
        return result

    def rule(self, *patterns: Any, **options: Any) -> Callable[[Callable[..., Replacement]], Rule]:
        """Like `rule`, and adds the rule to this set."""

        def define(body: Callable[..., Replacement]) -> Rule:
            self.rules.append(defined := rule(*patterns, **options)(body))
            for index in ("by_kind", "multi_root_by_kind"):
                vars(self).pop(index, None)
            return defined

        return define

    def __add__(self, other: "Rule | RuleSet | RewritePattern") -> "RuleSet":
        return RuleSet.of(self.name, self, other, doc=self.doc)

    def enabled(self) -> "RuleSet":
        """These rules without those that are switched off."""
        if not (names := disabled_names.get()):
            return self
        rules = [rule for rule in self.rules if rule.name not in names]
        patterns = [p for p in self.xdsl_patterns if type(p).__name__ not in names]
        is_whole = (rules, patterns) == (self.rules, self.xdsl_patterns)
        return self if is_whole else RuleSet(self.name, self.doc, rules, patterns)

    def guarded(self, applies: Callable[[TensorOp], bool]) -> "RuleSet":
        """These rules behind one more guard, which may also refuse with a reason."""

        def guard(rule: Rule) -> Rule:
            result = copy(rule)
            result._readers = {}
            result.parameters = ("op", *rule.parameters)

            def body(op: Any, *arguments: Any) -> Replacement:
                holds = all(map(applies, op)) if rule.has_several_roots else applies(op)
                return rule.body(*arguments) if holds else None

            result.body = update_wrapper(body, rule.body)
            return result

        return RuleSet.of(self.name, *map(guard, self.rules), doc=self.doc)

    def starting_at(self, kind: OpKind) -> list[Rule]:
        several = self.multi_root_by_kind[kind]
        return self.by_kind[kind] + several if several else self.by_kind[kind]

    @cached_property
    def by_kind(self) -> "RulesByKind":
        return RulesByKind([rule for rule in self.rules if not rule.has_several_roots])

    @cached_property
    def multi_root_by_kind(self) -> "RulesByKind":
        return RulesByKind([rule for rule in self.rules if rule.has_several_roots])


class RulesByKind(dict[OpKind, list[Rule]]):
    """The rules that start at each kind of op. Index it: any kind has an entry, if an empty one."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        for rule in rules:
            for kind in rule.kinds:
                self.setdefault(kind, []).append(rule)

    def __missing__(self, kind: OpKind) -> list[Rule]:
        rules = self[kind] = [rule for rule in self.rules if kind in rule.kinds]
        return rules
