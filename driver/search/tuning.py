"""Choosing among alternatives by the vendor's own estimate of the cycles.

Each alternative is first priced on a small region around one op of its site. Those that pay there
are then confirmed on the whole model, so a choice never makes the model slower.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import TensorOp
from fxdsl.driver.search.backend import Backend
from fxdsl.driver.search.regions import Region, region_around
from fxdsl.lowering.alternatives import site_of
from fxdsl.lowering.conversion import refusal_reason
from fxdsl.lowering.observers import observing
from fxdsl.lowering.rules import Rule, RuleSet
from fxdsl.lowering.search import Choices, Move, Outcome, Search
from fxdsl.targets.base import Binary
from fxdsl.targets.estimates import Estimate


class _Effort(NamedTuple):
    region_work: float
    """What all regions together may cost to compile, in compiles of the whole model."""
    trials: int
    """How often the whole model may be compiled with choices."""
    is_thorough: bool
    """Whether the whole model gets to overrule what the regions said."""


_EFFORTS = {"low": _Effort(1, 2, False), "high": _Effort(math.inf, 48, True)}
_RADII = 1, 2, 4, 8
_LEAST_GAIN = 0.002  # of the whole model's cycles, below which a move is not worth a trial

# A compile's time is predicted in ops, not measured, so that the choices are reproducible.
_WORK_TO_START = 20
_BYTES_PER_WORK = 1 << 16
_FREE_WORK = 1000  # a few seconds, which lets the smallest models try all their sites


@dataclass
class Tuned:
    choices: Choices = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    """What was chosen and what it bought. It is empty if there was no search."""
    binary: Binary | None = None
    """The model compiled with `choices`, if the search got to do that."""


@dataclass
class _Site:
    name: str
    ops: dict[TensorOp, None] = field(default_factory=dict)
    rules: dict[Rule, TensorOp] = field(default_factory=dict)
    """The alternatives that apply here, each with the first op that it applies to."""

    @property
    def weight(self) -> int:
        return sum(value.size for op in self.ops for value in (*op.inputs, *op.outputs))


def tune_lowering(module: ModuleOp, backend: Backend, own: RuleSet) -> Tuned:
    """Picks the alternatives, of the user's `own` and the target's, that make `module` faster."""
    target, effort = backend.target, backend.target.options.effort
    if effort == "off":
        return Tuned()
    offered = [target.alternatives()] if effort == "high" or target.tunes_by_default(module) else []
    if not (sites := _sites(module, RuleSet.of(own.name, own, *offered))):
        return Tuned()
    sites.sort(key=lambda site: (site.rules.keys().isdisjoint(own.rules), -site.weight))
    with observing(alone=True):
        return _Tuner(module, backend, _EFFORTS[effort], own).tune(sites)


def _applies(rule: Rule, op: TensorOp) -> bool:
    return refusal_reason(RuleSet.of(rule.name, rule), op) is None


def _sites(module: ModuleOp, alternatives: RuleSet) -> list[_Site]:
    sites: dict[str, _Site] = {}
    for op in all_ops(module):
        for rule in alternatives.starting_at(op.kind):
            if _applies(rule, op):
                site = sites.setdefault(name := site_of(op), _Site(name))
                site.ops[op] = None
                site.rules.setdefault(rule, op)
    return list(sites.values())


def _work(module: ModuleOp) -> float:
    ops = list(all_ops(module))
    size = sum(value.type.nbytes for op in ops for value in op.outputs)
    return _WORK_TO_START + sum(not op.kind.is_constant for op in ops) + size / _BYTES_PER_WORK


def _search(estimate: Callable[[Choices], Estimate], baseline: Estimate, whole: bool) -> Search:
    """A search whose goal is to hide no cycles in ops without a cost, nor take more memory."""

    def evaluate(choices: Choices) -> Outcome:
        try:
            found = estimate(choices) if choices else baseline
        except CompileError:
            return Outcome(math.inf, math.inf)
        hidden = found.uncosted_ops - baseline.uncosted_ops
        memory = found.memory_bytes - baseline.memory_bytes if whole else 0
        return Outcome(max(hidden, memory), found.cycles)

    return Search(evaluate)


class _Tuner:
    def __init__(self, module: ModuleOp, backend: Backend, effort: _Effort, own: RuleSet) -> None:
        self.module, self.backend, self.effort, self.own = module, backend, effort, own
        self.work_left = _FREE_WORK + effort.region_work * _work(module)
        self.regions_compiled = 0
        self.uses_stand_in = False
        self.latest: tuple[Choices, Binary] | None = None
        self.kept: tuple[Choices, Binary] | None = None

    def tune(self, sites: Sequence[_Site]) -> Tuned:
        try:
            baseline = self._baseline()
        except CompileError:
            return Tuned()  # the compile proper will repair this, or report it
        if baseline is None:
            if self.own.rules:
                name = self.backend.target.name
                advice = "pass them as rules=, or name their sites in choices="
                raise CompileError(f"{name} has no cost model to choose alternatives by; {advice}")
            return Tuned(binary=self._binary({}))
        self.search = _search(self._estimate_whole, baseline, whole=True)
        moves = sorted((m for site in sites for m in self._price(site)), key=lambda m: -m.gain)
        self._confirm(moves, baseline.cycles * _LEAST_GAIN)
        choices = self.search.choices
        return Tuned(choices, self._report(sites, moves, baseline), self._binary(choices))

    def _baseline(self) -> Estimate | None:
        lowered = self.backend.lower(self.module, {})
        self.kept = {}, self.backend.target.emit(lowered)
        estimate = self.kept[1].estimate()
        self.uses_stand_in = estimate is None
        return estimate or self.backend.target.estimate(lowered)

    def _estimate(self, module: ModuleOp, choices: Choices) -> Estimate:
        estimate = self.backend.target.estimate(self.backend.lower(module, choices))
        return estimate or Estimate(math.inf)

    def _estimate_whole(self, choices: Choices) -> Estimate:
        """Holds on to the binaries of the best choices and the latest, as either may be final."""
        if self.uses_stand_in:
            return self._estimate(self.module, choices)
        if self.latest and self.latest[0] == self.search.choices:
            self.kept = self.latest
        self.latest = None
        binary = self.backend.target.emit(self.backend.lower(self.module, choices))
        self.latest = choices, binary
        return binary.estimate() or Estimate(math.inf)

    def _binary(self, choices: Choices) -> Binary | None:
        return next((b[1] for b in (self.kept, self.latest) if b and b[0] == choices), None)

    def _price(self, site: _Site) -> Iterator[Move]:
        """A move for each alternative that the budget covers, with the cycles it should save."""
        searches: dict[tuple[TensorOp, int], Search | None] = {}
        for rule, op in site.rules.items():
            radius, region = _region_for(rule, op)
            work = _work(region.module) * (1 + ((op, radius) not in searches))
            if work > self.work_left and rule not in self.own.rules:
                continue
            self.work_left -= work
            if (op, radius) not in searches:
                searches[op, radius] = self._region_search(region.module)
            move = Move(site.name, rule.name)
            if (search := searches[op, radius]) is None:
                yield move  # with no prediction
                continue
            self.regions_compiled += 1
            if (outcome := search.outcome_with([move])).passes:
                copies = sum(site_of(other) == site.name for other in all_ops(region.module))
                yield move._replace(
                    gain=(search.outcome.cost - outcome.cost) * len(site.ops) / copies
                )

    def _region_search(self, region: ModuleOp) -> Search | None:
        self.regions_compiled += 1
        try:
            baseline = self._estimate(region, {})
        except CompileError:
            return None
        return _search(lambda choices: self._estimate(region, choices), baseline, whole=False)

    def _confirm(self, moves: Sequence[Move], least_gain: float) -> None:
        """Tries moves, which are in the order of their gain, on the whole model."""
        search, own = self.search, {rule.name for rule in self.own.rules}
        limit = 1 + self.effort.trials
        assert search.outcome.passes
        best = [move for move in _first_per_site(moves) if move.gain > 0]
        if sum(move.gain for move in best) > least_gain:
            search.take_cheaper(best, limit - search.trials)
        for option in dict.fromkeys(move.option for move in moves):
            if self.effort.is_thorough or option in own:
                # Conversions between layouts at a region's edge may vanish in the whole model.
                rest = [m for m in moves if m.option == option != search.choices.get(m.site)]
                if rest:
                    search.take_cheaper(rest, max(option in own, min(3, limit - search.trials)))
        if self.effort.is_thorough:
            undone = [Move(site, None) for site in search.choices]
            for move in (*undone, *moves):
                search.take_cheaper([move], limit - search.trials)

    def _report(
        self, sites: Sequence[_Site], moves: Sequence[Move], baseline: Estimate
    ) -> dict[str, Any]:
        gains = {(move.site, move.option): move.gain for move in moves}
        chosen = [
            {
                "alternative": option,
                "site": site.name,
                "ops": len(site.ops),
                "source": str(next(iter(site.ops)).source),
                "predicted_cycles_saved": round(gains[site.name, option]),
            }
            for site in sites
            if (option := self.search.choices.get(site.name))
        ]
        stand_in = {"note": "these are the cycles of the nearest device with a cost model"}
        return {
            "cycles_before": round(baseline.cycles),
            "cycles_after": round(self.search.outcome.cost),
            **(stand_in if self.uses_stand_in else {}),
            "sites": len(sites),
            "region_compiles": self.regions_compiled,
            "model_compiles": self.search.trials,
            "chosen": chosen,
        }


def _region_for(rule: Rule, op: TensorOp) -> tuple[int, Region]:
    """The smallest region that holds all that `rule` looks at, and its radius."""
    for radius in _RADII[:-1]:
        if _applies(rule, (region := region_around(op, radius)).root):
            return radius, region
    return _RADII[-1], region_around(op, _RADII[-1])


def _first_per_site(moves: Sequence[Move]) -> list[Move]:
    first: dict[str, Move] = {}
    for move in moves:
        first.setdefault(move.site, move)
    return list(first.values())
