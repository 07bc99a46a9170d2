"""The order in which to widen: by the noise that a move removes, over what it costs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fxdsl.dialects.ir import TensorOp
from fxdsl.lowering.search import Choices, Move
from fxdsl.quantization.effects import Effects
from fxdsl.quantization.groups import Plan
from fxdsl.quantization.sites import Site
from fxdsl.quantization.widths import (
    ALL_WIDE,
    STORED_WIDE,
    Widths,
)


@dataclass
class Ranking:
    """Predictions only: nothing here runs the model."""

    plan: Plan
    sites: dict[str, Site]
    effects: Effects

    def gain(self, site: str, before: str | None, option: str) -> float:
        levels = {None: (), STORED_WIDE: (STORED_WIDE,), ALL_WIDE: (STORED_WIDE, ALL_WIDE)}
        removed = set(levels.get(option, (option,))).difference(levels.get(before, ()))
        return sum(self.effects.get((site, level), 0.0) for level in sorted(removed))

    def _extra_cost(self, choices: Choices, site: str, option: str | None) -> float:
        ops, changed = self.sites[site].ops, {**choices, site: option or ""}
        if option is None:
            del changed[site]
        before, after = (sum(map(Widths(self.plan, c).cost, ops)) for c in (choices, changed))
        return after - before

    def moves(self, budget: float) -> list[Move]:
        """Greedily by gain per cost. A move gets cheaper once its neighbours are wide.

        `budget` is how many 4-bit weights may get 8 bits.
        """
        choices, moves, rivals = Choices(), [], {}
        neighbours: dict[TensorOp, list[str]] = {}
        for name, site in self.sites.items():
            for op in site.ops:
                neighbours.setdefault(op, []).append(name)
        stale = list(self.sites)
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
                site, option, self.gain(site, now, option), self._extra_cost(choices, site, option)
            )
            for option in options[options.index(now) + 1 if now else 0 :]
        ]
        return max(moves, key=_worth, default=None)

    def needless(self, choices: Choices, spare: float) -> Iterator[Move]:
        """Moves back to fewer bits, as many as the `spare` noise is predicted to allow."""
        moves = [
            Move(site, None, self.gain(site, None, option), -self._extra_cost(choices, site, None))
            for site, option in choices.items()
        ]
        for move in sorted(moves, key=_worth):
            if move.cost > 0 and move.gain <= spare:
                spare -= move.gain
                yield move


def _worth(move: Move) -> float:
    return move.gain / move.cost if move.cost > 0 else math.inf
