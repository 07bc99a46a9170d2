"""The search for the cheapest tensors and weights to widen so that the model meets its goal."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.ir import TensorOp
from fxdsl.lowering.search import Choices, Move, Outcome, Search
from fxdsl.proof.judge import MIN_QUANTIZED_SNR, Verdict, sqnr
from fxdsl.quantization.effects import Effects, NoiseMeter
from fxdsl.quantization.formats import NARROW, WIDE
from fxdsl.quantization.groups import Group, Plan
from fxdsl.quantization.roles import PRODUCTS, WEIGHTED
from fxdsl.quantization.simulation import Simulation, Trial
from fxdsl.quantization.widths import ALL_WIDE, STORED_WIDE, WIDE_WEIGHT, Widths, weight_site

_SETTLING = 2.0
"""A default goal stays this many dB below the best that the scheme can do. Closer than that,
nearly everything would be widened for next to nothing."""
_MEAN_WEIGHT_BITS = 4.8
"""By default, 4-bit weights widen only up to this mean, which leaves room for their scales."""
_MOST_TRIALS, _PRUNING_TRIALS = 7, 2
_COST_TOLERANCE = 0.015
"""No trial is spent to save less than this share of the cost."""


class Goal(NamedTuple):
    """`aim` is what the search tries for; below `least`, the model is refused."""

    aim: float
    least: float
    is_given: bool


class Site(NamedTuple):
    """The options of a tensor or weight, from the cheaper one on, and the ops they affect."""

    options: tuple[str, ...]
    ops: list[TensorOp]
    weights: int = 0


def find_sites(plan: Plan) -> dict[str, Site]:
    sites, is_pinned = {}, plan.precision.is_pinned
    for group in plan.distinct_groups:
        ops = [value.producer for value in group.values if value.kind] + group.readers
        ops = list(dict.fromkeys(ops))
        options = _options(plan, group)
        if options and not any(map(is_pinned, group.readers or group.writers)):
            sites[group.name] = Site(options, ops)
        for op in group.writers:
            scheme = plan.schemes[op]
            if op.kind in WEIGHTED and scheme and scheme.weight_bits < NARROW and not is_pinned(op):
                earlier = sites.get(name := weight_site(plan, op), Site((WIDE_WEIGHT,), []))
                size = earlier.weights + op.inputs[1].size
                sites[name] = Site(earlier.options, [*earlier.ops, op], size)
    return sites


def _options(plan: Plan, group: Group) -> tuple[str, ...]:
    schemes = [plan.schemes[op] for op in group.readers if op.kind in PRODUCTS]
    has_narrow_products = any(s and s.activation_bits == NARROW for s in schemes)
    if not (group.bits == NARROW or (group.bits and has_narrow_products)):
        return ()
    if not plan.can_widen(group):
        return ()
    has_others = group.is_output or len(schemes) < len(group.readers)
    return (STORED_WIDE, ALL_WIDE) if group.bits < WIDE and schemes and has_others else (ALL_WIDE,)


def check_choices(plan: Plan, choices: Choices) -> None:
    sites = find_sites(plan)
    for name, option in choices.items():
        if name not in sites:
            raise unknown_name("tensor in the saved precision choices", name, sites)
        if option not in sites[name].options:
            raise unknown_name(f"precision for {name}", str(option), sites[name].options)


class Widening:
    """One search. It leaves `choices`, the `goal` that they meet, and a report."""

    def __init__(self, plan: Plan, simulation: Simulation, meter: NoiseMeter, goal: Goal) -> None:
        self.plan, self.simulation, self.meter, self.asked = plan, simulation, meter, goal
        self.sites = find_sites(plan)
        self.effects: Effects = {}
        self.choices: Choices = {}
        self.goal, self.heeds_flaws = goal.aim, True

    def run(self, saved: Choices | None = None) -> None:
        if saved is not None:
            check_choices(self.plan, saved)
            self.choices = dict(saved)
            self._settle(self.choices, "with the saved choices", 0)
        elif self._shortfall({}) > 0:
            self.effects = self.meter.measure({}) if self.sites else {}
            moves = self._ranked_moves()
            widest = {move.site: move.option for move in moves if move.option}
            self._settle(widest, "with all that can be widened", _SETTLING)
            enough = moves[: self._fewest_passing(Search(self._evaluate), moves)]
            search = Search(self._evaluate, {m.site: m.option for m in enough if m.option})
            needless = list(self._needless(search.choices))
            if sum(move.cost for move in needless) > _COST_TOLERANCE * search.outcome.cost:
                search.take_cheaper(needless, _PRUNING_TRIALS)
            self.choices = search.choices

    def _fewest_passing(self, search: Search, moves: list[Move]) -> int:
        """How many of the first moves meet the goal.

        Noise falls about linearly with the predicted gains, so interpolating between a failing and
        a passing count takes far fewer trials than bisection.
        """
        gains, costs = (np.cumsum([0, *(move[field] for move in moves)]) for field in (2, 3))

        def noise(count: int) -> float:
            shortfall = search.outcome_with(moves[:count]).shortfall
            return 10 ** (min(max(shortfall, -30), 30) / 10)

        failing, passing = 0, len(moves)
        tolerance = _COST_TOLERANCE * search.outcome.cost
        for trial in range(_MOST_TRIALS if noise(0) > 1 >= noise(passing) else 0):
            if passing - failing < 2 or costs[passing] - costs[failing] < tolerance:
                break
            share = (noise(failing) - 1) / (noise(failing) - noise(passing))
            guess = np.searchsorted(gains, np.interp(share, (0, 1), gains[[failing, passing]]))
            if self.simulation.metric is not None or gains[failing] == gains[passing]:
                guess = (failing + passing) // 2
            # Each guess cuts off a fifth of the cost at least, in case the predictions are off.
            ends = np.searchsorted(costs, np.interp((0.2, 0.8), (0, 1), costs[[failing, passing]]))
            guess = np.clip(guess, *ends) if trial > 1 else guess
            guess = int(np.clip(guess, failing + 1, passing - 1))
            failing, passing = (failing, guess) if noise(guess) <= 1 else (guess, passing)
        return passing if noise(0) > 1 else 0

    def _evaluate(self, choices: Choices) -> Outcome:
        return Outcome(self._shortfall(choices), Widths(self.plan, choices).total_cost())

    def _shortfall(self, choices: Choices) -> float:
        trial = self.simulation.trial(choices)
        verdict = trial.verdict(self.goal)
        shortfall = verdict.shortfall if self.heeds_flaws else self.goal - verdict.sqnr
        return shortfall if trial.margin is None else max(shortfall, -trial.margin)

    def _settle(self, choices: Choices, how: str, slack: float) -> None:
        """Lowers the goal to what `choices` leave room for, or refuses if they are not enough."""
        trial, (aim, least, is_given) = self.simulation.trial(choices), self.asked
        verdict = trial.verdict(least)
        if (not verdict.passes if is_given else verdict.sqnr < least) or (trial.margin or 0) < 0:
            raise self._refusal(choices, trial, verdict, how)
        self.goal = max(least, min(aim, verdict.sqnr - slack))
        if not trial.verdict(self.goal).passes:
            self.goal, self.heeds_flaws = (least, True) if is_given else (self.goal, False)

    def _refusal(self, choices: Choices, trial: Trial, verdict: Verdict, how: str) -> CompileError:
        worst = max(verdict.outputs, key=lambda output: output.shortfall, default=None)
        found = f"the metric gives {trial.margin:g}" if verdict.passes else str(worst)
        cause, place = self.meter.main_cause(choices)
        remedy = 'give its module more bits or "float" with precision='
        remedy += ", or lower the goal" * (self.asked.is_given or verdict.passes)
        message = f"quantization cannot meet the accuracy goal: even {how}, {found}"
        return CompileError(f"{message}. Most of the error comes from {cause}; {remedy}", place)

    def _gain(self, site: str, before: str | None, option: str) -> float:
        levels = {None: (), STORED_WIDE: (STORED_WIDE,), ALL_WIDE: (STORED_WIDE, ALL_WIDE)}
        removed = set(levels.get(option, (option,))).difference(levels.get(before, ()))
        return sum(self.effects.get((site, level), 0.0) for level in sorted(removed))

    def _extra_cost(self, choices: Choices, site: str, option: str | None) -> float:
        ops, changed = self.sites[site].ops, {**choices, site: option or ""}
        if option is None:
            del changed[site]
        before, after = (sum(map(Widths(self.plan, c).cost, ops)) for c in (choices, changed))
        return after - before

    def _ranked_moves(self) -> list[Move]:
        """Greedily by gain per cost. A move gets cheaper once its neighbours are wide."""
        choices, moves, rivals = Choices(), [], {}
        neighbours: dict[TensorOp, list[str]] = {}
        for name, site in self.sites.items():
            for op in site.ops:
                neighbours.setdefault(op, []).append(name)
        budget, stale = self._weight_budget(), list(self.sites)
        while True:
            for name in stale:
                rivals[name] = self._best_move(choices, name)
            best = max(filter(None, rivals.values()), key=_worth, default=None)
            if best is None or best.option is None:
                return moves
            site = self.sites[best.site]
            if site.weights > budget:
                rivals[best.site], stale = None, []
                continue
            choices[best.site], budget = best.option, budget - site.weights
            moves.append(best._replace(cost=max(best.cost, 0)))
            stale = dict.fromkeys([best.site, *(n for op in site.ops for n in neighbours[op])])
            stale = [name for name in stale if rivals[name]]

    def _best_move(self, choices: Choices, site: str) -> Move | None:
        options, now = self.sites[site].options, choices.get(site)
        moves = [
            Move(
                site, option, self._gain(site, now, option), self._extra_cost(choices, site, option)
            )
            for option in options[options.index(now) + 1 if now else 0 :]
        ]
        return max(moves, key=_worth, default=None)

    def _weight_budget(self) -> float:
        """How many 4-bit weights may get 8 bits."""
        total = sum(site.weights for site in self.sites.values())
        is_free = self.asked.is_given or self.simulation.metric is not None
        return total if is_free else total * (_MEAN_WEIGHT_BITS - 4) / 4

    def _needless(self, choices: Choices) -> Iterator[Move]:
        """Moves back to fewer bits, as many as the noise to spare is predicted to allow."""
        reached = self.simulation.trial(choices).verdict(self.goal).sqnr
        spare = 10 ** (-self.goal / 10) - 10 ** (-reached / 10)
        moves = [
            Move(site, None, self._gain(site, None, option), -self._extra_cost(choices, site, None))
            for site, option in choices.items()
        ]
        for move in sorted(moves, key=_worth):
            if move.cost > 0 and move.gain <= spare:
                spare -= move.gain
                yield move

    def report(self) -> dict[str, Any]:
        before, after = (self.simulation.trial(c).verdict(self.goal) for c in ({}, self.choices))
        base, cost = (Widths(self.plan, c).total_cost() for c in ({}, self.choices))
        gains = {site: self._gain(site, None, option) for site, option in self.choices.items()}
        widened = [
            {"tensor": site, "to": self.choices[site], "sqnr_if_narrow": _figure(sqnr(1, gain))}
            for site, gain in sorted(gains.items(), key=lambda item: -item[1])
        ]
        return {
            "goal": round(self.goal, 1),
            "sqnr": _figure(after.sqnr),
            "top1": after.top1,
            "sqnr_before_widening": _figure(before.sqnr),
            "relative_cost": round(cost / base, 3) if base else 1.0,
            "widened": widened,
        }


def _worth(move: Move) -> float:
    return move.gain / move.cost if move.cost > 0 else math.inf


def _figure(decibels: float) -> float | None:
    return round(decibels, 1) if math.isfinite(decibels) else None


def default_goal(aim: float, min_snr: float | None, margin: float, has_metric: bool) -> Goal:
    if min_snr is not None:
        return Goal(min_snr + margin, min_snr, is_given=True)
    return Goal((MIN_QUANTIZED_SNR if has_metric else aim) + margin, MIN_QUANTIZED_SNR, False)
