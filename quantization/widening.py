"""The search for the cheapest tensors and weights to widen so that the model meets its goal."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.lowering.search import Choices, Move, Outcome, Search
from fxdsl.proof.judge import MIN_QUANTIZED_SNR, Verdict, sqnr
from fxdsl.quantization.effects import NoiseMeter
from fxdsl.quantization.groups import Plan
from fxdsl.quantization.ranking import Ranking
from fxdsl.quantization.simulation import Simulation, Trial
from fxdsl.quantization.sites import check_choices, compressible_weights, find_sites
from fxdsl.quantization.widths import COMPRESSED, Widths

_SETTLING = 2.0
"""A default goal stays this many dB below the best that the scheme can do. Closer than that,
nearly everything would be widened for next to nothing."""
_ONE_BIT = 6.0
_COMPRESSION_LOSS, _LEAST_SAVING, _COMPRESSION_TRIALS = 3.0, 0.04, 3
"""Fewer weight bits may lose this many dB, and are tried if they save this share of the cost."""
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


class Widening:
    """One search. It leaves `choices`, the `goal` that they meet, and a report."""

    def __init__(self, plan: Plan, simulation: Simulation, meter: NoiseMeter, goal: Goal) -> None:
        self.plan, self.simulation, self.meter, self.asked = plan, simulation, meter, goal
        self.ranking = Ranking(plan, find_sites(plan), {})
        self.choices: Choices = {}
        self.goal, self.heeds_flaws = goal.aim, True

    def run(self, saved: Choices | None, holds_out: bool) -> None:
        if saved is not None:
            check_choices(self.plan, saved)
            self.choices = dict(saved)
            self._settle(self.choices, "with the saved choices", 0)
            return
        if self._shortfall({}, self.goal) > 0:
            self._widen(holds_out)
        if holds_out:
            self._compress()

    def _widen(self, holds_out: bool) -> None:
        self.ranking.effects = self.meter.measure({}) if self.ranking.sites else {}
        moves = self.ranking.moves(self._weight_budget())
        widest = _made(moves)
        self._settle(widest, "with all that can be widened", self._slack(widest, holds_out))
        evaluate = partial(self._evaluate, self.goal)
        search = Search(evaluate, _made(moves[: self._fewest_passing(Search(evaluate), moves)]))
        spare = 10 ** (-self.goal / 10) - 10 ** (-self._sqnr(search.choices) / 10)
        needless = list(self.ranking.needless(search.choices, spare))
        if sum(move.cost for move in needless) > _COST_TOLERANCE * search.outcome.cost:
            search.take_cheaper(needless, _PRUNING_TRIALS)
        self.choices = search.choices

    def _compress(self) -> None:
        """Spends a little of the accuracy to spare on fewer bits for weights that cost the most."""
        sites, reached = compressible_weights(self.plan), self._sqnr(self.choices)
        least = max(self.goal + _ONE_BIT, reached - _COMPRESSION_LOSS)
        search = Search(partial(self._evaluate, least), self.choices)
        for option in COMPRESSED if sites and least < reached < math.inf else ():
            moves = [Move(name, option) for name in sites if name not in search.choices]
            cheaper = Widths(self.plan, search.choices | _made(moves)).total_cost()
            if cheaper < (1 - _LEAST_SAVING) * search.outcome.cost:
                search.take_cheaper(moves, _COMPRESSION_TRIALS)
        self.choices = search.choices

    def _sqnr(self, choices: Choices) -> float:
        return self.simulation.trial(choices).verdict(self.goal).sqnr

    def _fewest_passing(self, search: Search, moves: list[Move]) -> int:
        """How many of the first moves meet the goal.

        Noise falls about linearly with the predicted gains, so interpolating between a failing and
        a passing count takes far fewer trials than bisection.
        """
        gains, costs = np.cumsum([(0, 0), *((move.gain, move.cost) for move in moves)], 0).T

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

    def _slack(self, widest: Choices, holds_out: bool) -> float:
        """If the goal is out of reach, a few samples do not justify widening for under a bit."""
        plain, best = self._sqnr({}), self._sqnr(widest)
        is_futile = not holds_out and best < self.goal and 0 < best - plain < _ONE_BIT
        return max(best - plain + 1e-6, _SETTLING) if is_futile else _SETTLING

    def _evaluate(self, goal: float, choices: Choices) -> Outcome:
        return Outcome(self._shortfall(choices, goal), Widths(self.plan, choices).total_cost())

    def _shortfall(self, choices: Choices, goal: float) -> float:
        trial = self.simulation.trial(choices)
        verdict = trial.verdict(goal)
        shortfall = verdict.shortfall if self.heeds_flaws else goal - verdict.sqnr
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

    def _weight_budget(self) -> float:
        """How many 4-bit weights may get 8 bits."""
        total = sum(site.weights for site in self.ranking.sites.values())
        is_free = self.asked.is_given or self.simulation.metric is not None
        return total if is_free else total * (_MEAN_WEIGHT_BITS - 4) / 4

    def report(self) -> dict[str, Any]:
        before, after = (self.simulation.trial(c).verdict(self.goal) for c in ({}, self.choices))
        base, cost = (Widths(self.plan, c).total_cost() for c in ({}, self.choices))
        compressed = {site: option for site, option in self.choices.items() if option in COMPRESSED}
        gains = {
            site: self.ranking.gain(site, None, option)
            for site, option in self.choices.items()
            if site not in compressed
        }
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
            "compressed": compressed,
        }


def _made(moves: Sequence[Move]) -> Choices:
    return {move.site: move.option for move in moves if move.option}


def _figure(figure: float) -> float | None:
    return round(figure, 1) if math.isfinite(figure) else None


def default_goal(aim: float, min_snr: float | None, margin: float, has_metric: bool) -> Goal:
    if min_snr is not None:
        return Goal(min_snr + margin, min_snr, is_given=True)
    return Goal((MIN_QUANTIZED_SNR if has_metric else aim) + margin, MIN_QUANTIZED_SNR, False)
