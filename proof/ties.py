"""Telling a healthy argmax or top-k, where only near ties differ, from a wrong one."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.function import function_named
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import inverse
from fxdsl.dialects.types import F32, F64, Array
from fxdsl.proof.decisions import RANKINGS, decided_values
from fxdsl.proof.inputs import Sample
from fxdsl.proof.simulation import Simulation

_MARGIN = 6.0
"""By how many dB the scores of a healthy ranking exceed the least that would pass."""
_TIE_IN_SIGMAS = 8
"""Two scores tie within this many standard deviations of the noise that is allowed in each."""


class Rankings:
    """The outputs that hold or follow a ranking, in IR that has not decomposed its sorts."""

    def __init__(self, module: ModuleOp, method: str, min_snr: float) -> None:
        self.module, self.method, self.snr = module, method, min_snr + _MARGIN
        function = function_named(module, method)
        outputs = {f"output {index}": value for index, value in enumerate(function.outputs)}
        ranked = decided_values(function, lambda op: op.kind in RANKINGS)
        self.followers = {name for name, value in outputs.items() if value in ranked}
        """Those that depend on a ranking, such as the boxes of the best scores."""
        self.indices = {
            name: p for name, value in outputs.items() if (p := _path_to_ranking(value))
        }

    def only_ties_differ(
        self, name: str, calls: Sequence[Sample], expected: Array, actual: Array
    ) -> bool:
        """Whether the two pick, in the last of `calls`, scores that noise could have swapped."""
        if name not in self.indices:
            return False
        *moves, ranking = self.indices[name]
        for move in moves:
            expected, actual = (_undo(move, array) for array in (expected, actual))
        simulation, operand = Simulation(self.module, self.method, calls, F32), ranking.inputs[0]
        scores = simulation.numbers_in(len(calls) - 1, [operand])[operand].astype(F64)
        axis = ranking.attrs["axis"]
        is_valid = actual.min() >= 0 and actual.max() < scores.shape[axis]
        if not is_valid or not np.diff(np.sort(actual, axis), axis=axis).all():
            return False
        wanted, picked = (
            np.take_along_axis(scores, a.astype(int), axis) for a in (expected, actual)
        )
        is_score = np.abs(scores) < 1e4 * (1 + np.median(np.abs(wanted)))  # and no mask
        spread = np.sqrt(np.ma.array(scores, mask=~is_score).var(axis).mean())
        tie = _TIE_IN_SIGMAS * spread * 10 ** (-self.snr / 20) if operand.is_float else 0
        return bool(np.isclose(wanted, picked, rtol=0, atol=tie).all())


def _path_to_ranking(value: Value) -> list[Value]:
    """From `value` back to the ranking whose indices it holds, if it does."""
    path = [value]
    while value.kind in (nn.reshape, nn.transpose, nn.cast, nn.identity) and not value.is_float:
        path.append(value := value.inputs[0])
    return path if value.kind in RANKINGS else []


def _undo(move: Value, array: Array) -> Array:
    if move.kind is nn.transpose:
        return array.transpose(inverse(move.attrs["perm"]))
    return array.reshape(move.inputs[0].shape)
