"""Matching patterns with several roots: a tuple of patterns, or any number of siblings.

One root, the anchor, is matched like any pattern. The others are sought among the users of the
values that are captured by then.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.patterns import Capture, Either, Named, OpPattern, Shared, Siblings
from fxdsl.lowering.matching import Match
from fxdsl.lowering.pattern_analysis import (
    captured_names,
    op_count,
    root_kinds,
    value_names,
)
from fxdsl.lowering.placement import in_program_order, independent


@dataclass(frozen=True)
class Roots:
    """A tuple of patterns, made ready for matching."""

    patterns: tuple[Named, ...]
    """In the user's order. Each has a name, so that a root within another is the same op."""
    search_order: tuple[Named, ...]

    @classmethod
    def of(cls, patterns: Sequence[Any]) -> "Roots":
        if len(set(map(id, patterns))) < max(len(patterns), 2):
            raise TypeError("a tuple must hold two or more different patterns")
        for pattern in patterns:
            root_kinds(pattern)
        roots = tuple(_with_root_names(pattern, patterns) for pattern in patterns)
        # The largest root goes first, since a downward match can explain its near misses.
        order = [max(roots, key=op_count)]
        while left := [root for root in roots if root not in order]:
            known = set().union(*map(value_names, order))
            if (following := next((r for r in left if known & value_names(r)), None)) is None:
                raise TypeError("the roots of a pattern must be joined by captures of values")
            order.append(following)
        return cls(roots, tuple(order))


def _with_root_names(pattern: Any, roots: Sequence[Any]) -> Any:
    match pattern:
        case OpPattern():
            operands = tuple(_with_root_names(operand, roots) for operand in pattern.operands)
            copy = replace(pattern, operands=operands)
        case Either():
            copy = Either(tuple(_with_root_names(option, roots) for option in pattern.options))
        case Named() | Shared():
            copy = replace(pattern, pattern=_with_root_names(pattern.pattern, roots))
        case _:
            return pattern
    index = next((index for index, root in enumerate(roots) if root is pattern), None)
    return copy if index is None else Named(f"root {index}", copy)


def multi_root_pattern(pattern: Any) -> Roots | Siblings | None:
    """`pattern` ready for `MultiRootMatch`, or None if it has one root."""
    if isinstance(pattern, Siblings):
        if unknown := pattern.same - captured_names(pattern.pattern):
            raise TypeError(f"the siblings' pattern has no capture '{min(unknown)}'")
        if not pattern.same & value_names(pattern.pattern):
            raise TypeError("siblings must have a value in common, such as same=x")
        return pattern
    return Roots.of(pattern) if isinstance(pattern, tuple) else None


def root_patterns(pattern: Roots | Siblings) -> Sequence[Any]:
    """The pattern of each root, the anchor's first."""
    return pattern.search_order if isinstance(pattern, Roots) else [pattern.pattern]


class MultiRootMatch(Match):
    def solutions(self, pattern: Any) -> Iterator[dict[str, Any]]:
        if isinstance(pattern, Siblings):
            yield from self._siblings(pattern)
            return
        anchor, *others = pattern.search_order
        for _ in self._value(anchor, self.root.output, False):
            for _ in self._other_roots(others):
                self.roots = [self.captured[root.name].owner for root in pattern.patterns]
                if len(set(self.roots)) == len(self.roots) and self._is_flawless():
                    yield self.captured

    def _other_roots(self, patterns: Sequence[Named]) -> Iterator[None]:
        if not patterns:
            yield
        elif patterns[0].name in self.captured:  # it was matched within another root
            yield from self._other_roots(patterns[1:])
        else:
            for op in self._candidate_ops(patterns[0]):
                for _ in self._value(patterns[0], op.output, False):
                    yield from self._other_roots(patterns[1:])

    def _siblings(self, siblings: Siblings) -> Iterator[dict[str, Any]]:
        """The anchor with each later match that does not depend on an earlier one."""
        pattern, anchor = siblings.pattern, self.root
        for _ in self._value(pattern, anchor.output, False):
            candidates = self._candidate_ops(pattern, among=siblings.same)
            later = candidates[candidates.index(anchor) + 1 :] if anchor in candidates else []
            if not later or not self._is_flawless():
                continue
            same = {name: self.captured.get(name) for name in siblings.same}
            found = {anchor: self.captured}
            for op in later:
                match = Match(op, self.quantized, self.explain)
                match.captured.update(same)
                if (captured := next(match.solutions(pattern), None)) is not None:
                    found[op] = dict(captured)
                elif match.reason:
                    self.fail(match.reason, op, extra_progress=1)
            self.roots = independent(list(found))
            if len(self.roots) > 1:
                names = captured_names(pattern)
                yield {n: tuple(found[op].get(n) for op in self.roots) for n in names} | same
            elif len(found) > 1 and self.explain:
                self.fail("its siblings depend on its result", anchor, extra_progress=2)
            self.roots = [anchor]

    def _candidate_ops(self, pattern: Any, among: frozenset[str] | None = None) -> list[TensorOp]:
        known = {
            name: value
            for name, value in self.captured.items()
            if isinstance(value, Value) and (among is None or name in among)
        }
        values = _candidates(pattern, known) or ()
        return in_program_order(value.producer for value in values if value.kind is not None)


def _candidates(pattern: Any, known: dict[str, Value]) -> set[Value] | None:
    """The values that `pattern` may fit, or None if it holds no capture that is `known`."""
    match pattern:
        case Capture() | Named() if pattern.name in known:
            return {known[pattern.name]}
        case Named() | Shared():
            return _candidates(pattern.pattern, known)
        case Either():
            options = [_candidates(option, known) for option in pattern.options]
            return (
                set().union(*filter(None, options)) if options.count(None) < len(options) else None
            )
        case OpPattern():
            for operand in pattern.operands:
                if (below := _candidates(operand, known)) is not None:
                    users = (user for value in below for user in value.users)
                    kind = pattern.kind.op_class
                    return {v for user in users if isinstance(user, kind) for v in user.outputs}
    return None
