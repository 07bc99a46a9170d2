"""`--explain RULE`: where a rule nearly fired, and why it did not."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import Location
from fxdsl.dialects.ir import TensorOp
from fxdsl.lowering.observers import Firing, Observer

_SHOWN = 8


class NearMiss(NamedTuple):
    rule: str
    reason: str
    place: Location
    matched: int


class Explainer(Observer):
    """Collects the near misses of some rules, or all. One that a rewrite mends is forgotten."""

    def __init__(self, rules: Iterable[str] | None = None) -> None:
        self.rules = None if rules is None else dict.fromkeys(rules)
        self.fired = Counter[str]()
        self._pending: dict[tuple[str, TensorOp], NearMiss] = {}
        self._misses: dict[tuple[str, TensorOp], NearMiss] = {}

    def explains(self, rule: str) -> bool:
        return self.rules is None or rule in self.rules

    def missed(self, rule: str, op: TensorOp, reason: str, place: Location, matched: int) -> None:
        if self.explains(rule):
            self._pending[rule, op] = NearMiss(rule, reason, place, matched)

    def firing(self, firing: Firing) -> None:
        self.fired[firing.rule] += 1
        for op in firing.roots:
            self._misses.pop((firing.rule, op), None)

    def after_pass(self, name: str, module: ModuleOp) -> None:
        self._settle()

    def _settle(self) -> None:
        # An op that did not outlast the pass was one step of a rewrite, not where it stopped.
        self._misses |= {key: miss for key, miss in self._pending.items() if key[1].parent}
        self._pending = {}

    def near_misses(self, rule: str) -> list[NearMiss]:
        """The nearest first."""
        found = [miss for miss in self._misses.values() if miss.rule == rule]
        return sorted(found, key=lambda miss: -miss.matched)

    def grouped(self) -> dict[str, list[list[NearMiss]]]:
        """By rule, the nearest first. Repeated layers miss alike, and so make one group."""
        self._settle()  # a pass that failed has not ended
        alike: dict[str, dict[tuple[str, int, str], list[NearMiss]]] = {}
        for miss in sorted(self._misses.values(), key=lambda miss: -miss.matched):
            key = miss.place.file, miss.place.line, miss.reason.partition(" (")[0]
            alike.setdefault(miss.rule, {}).setdefault(key, []).append(miss)
        return {rule: list(groups.values()) for rule, groups in alike.items()}

    def __str__(self) -> str:
        grouped = self.grouped()
        rules = grouped if self.rules is None else self.rules
        return "\n".join(line for r in rules for line in self._lines(r, grouped.get(r, [])))

    def _lines(self, rule: str, groups: list[list[NearMiss]]) -> Iterator[str]:
        yield f"{rule}: fired {self.fired[rule]} time(s), {sum(map(len, groups))} near miss(es)"
        for first, *others in groups[:_SHOWN]:
            again = f" (and {len(others)} more like it)" if others else ""
            yield f"  {first.place}: {first.reason}{again}"
        if hidden := sum(map(len, groups[_SHOWN:])):
            yield f"  and {hidden} more, none of them nearer"
