"""One search over alternatives, for self-repair, mixed precision and tuning.

A site is a place where the compiler has a choice, and a move picks an option for one site. Each use
brings its own moves and its own way to evaluate a set of choices.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

Choices = dict[str, str]
"""The option for each site that does not keep its default. Plain data, to save and replay."""


class Move(NamedTuple):
    """Gives `site` an option, or with None its default. `gain` and `cost` are predictions."""

    site: str
    option: str | None
    gain: float = 0.0
    cost: float = 0.0


class Outcome(NamedTuple):
    shortfall: float
    """How far the result is from the judge's goal. At zero or below, it passes."""
    cost: float = 0.0
    """The target's estimate."""

    @property
    def passes(self) -> bool:
        return self.shortfall <= 0


class Search:
    """Holds the best choices so far. No set of choices is evaluated twice."""

    def __init__(
        self, evaluate: Callable[[Choices], Outcome], start: Choices | None = None
    ) -> None:
        self.choices: Choices = dict(start or {})
        self._evaluate = evaluate
        self._outcomes: dict[frozenset[tuple[str, str]], Outcome] = {}

    @property
    def outcome(self) -> Outcome:
        return self.outcome_with(())

    @property
    def trials(self) -> int:
        return len(self._outcomes)

    def outcome_with(self, moves: Iterable[Move]) -> Outcome:
        choices = self._with(moves)
        if (key := frozenset(choices.items())) not in self._outcomes:
            self._outcomes[key] = self._evaluate(choices)
        return self._outcomes[key]

    def take_first_passing(self, rivals: Iterable[Move]) -> Move | None:
        """Makes the first move that meets the goal by itself."""
        for move in rivals:
            if self.outcome_with([move]).passes:
                self.choices = self._with([move])
                return move
        return None

    def take_until_passing(self, moves: Iterable[Move]) -> bool:
        """Makes the fewest moves that meet the goal, in the order of their gain per cost.

        Each move must help, so that bisection finds the count. If all are too few, all are made.
        """
        if self.outcome.passes:
            return True
        ranked = sorted(moves, key=lambda m: -m.gain / m.cost if m.cost > 0 else -math.inf)

        def passes(count: int) -> bool:
            return self.outcome_with(ranked[:count]).passes

        self.choices = self._with(ranked[: bisect_left(range(len(ranked)), True, 1, key=passes)])
        return self.outcome.passes

    def take_cheaper(self, moves: Sequence[Move], trials: float = math.inf) -> None:
        """Makes the moves that lower the cost and keep the goal, within a number of `trials`.

        They are tried together, and in halves where that fails.
        """
        batches, limit = [moves], self.trials + trials
        while batches and self.trials < limit:
            outcome = self.outcome_with(batch := batches.pop(0))
            if outcome.passes and outcome.cost < self.outcome.cost:
                self.choices = self._with(batch)
            elif len(batch) > 1:
                batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]

    def _with(self, moves: Iterable[Move]) -> Choices:
        chosen = self.choices | {move.site: move.option for move in moves}
        return {site: option for site, option in chosen.items() if option is not None}
