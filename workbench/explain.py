"""`--explain RULE`: where a rule nearly fired, and why it did not."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fxdsl.dialects.errors import Location
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.observers import Observer

_SHOWN = 8


class NearMiss(NamedTuple):
    rule: str
    reason: str
    place: Location
    matched: int


class Explainer(Observer):
    """Collects the near misses of some rules. A miss that a later rewrite mends is forgotten."""

    def __init__(self, rules: Iterable[str]) -> None:
        self.rules = dict.fromkeys(rules)
        self.fired = Counter[str]()
        self._pending: dict[tuple[str, TensorOp], NearMiss] = {}
        self._misses: dict[tuple[str, TensorOp], NearMiss] = {}

    def explains(self, rule: str) -> bool:
        return rule in self.rules

    def missed(self, rule: str, op: TensorOp, reason: str, place: Location, matched: int) -> None:
        self._pending[rule, op] = NearMiss(rule, reason, place, matched)

    def rewriting(self, rule: str, op: TensorOp, replacement: Sequence[Value]) -> None:
        self.fired[rule] += 1
        self._misses.pop((rule, op), None)

    def after_pass(self, name: str, module: object) -> None:
        # An op that did not outlast the pass was one step of a rewrite, not where it stopped.
        self._misses |= {key: miss for key, miss in self._pending.items() if key[1].parent}
        self._pending = {}

    def near_misses(self, rule: str) -> list[NearMiss]:
        """The nearest first."""
        found = [miss for miss in self._misses.values() if miss.rule == rule]
        return sorted(found, key=lambda miss: -miss.matched)

    def __str__(self) -> str:
        return "\n".join(line for rule in self.rules for line in self._lines(rule))

    def _lines(self, rule: str) -> Iterator[str]:
        misses = self.near_misses(rule)
        yield f"{rule}: fired {self.fired[rule]} time(s), {len(misses)} near miss(es)"
        # Repeated layers miss alike on the same source line, so each is told once.
        alike: dict[tuple[str, int, str], list[NearMiss]] = {}
        for miss in misses:
            cause = miss.reason.partition(" (")[0]
            alike.setdefault((miss.place.file, miss.place.line, cause), []).append(miss)
        groups = list(alike.values())
        for first, *others in groups[:_SHOWN]:
            again = f" (and {len(others)} more like it)" if others else ""
            yield f"  {first.place}: {first.reason}{again}"
        if hidden := sum(map(len, groups[_SHOWN:])):
            yield f"  and {hidden} more, none of them nearer"
