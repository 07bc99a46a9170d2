"""`fxdsl.judge`: an artifact against its model, on any samples."""

from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.types import F32, Array
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.original import Original
from fxdsl.driver.request import checked_snr
from fxdsl.driver.samples import flat_samples
from fxdsl.frontend.importer import ProgramImporter
from fxdsl.frontend.programs import as_program
from fxdsl.frontend.tensors import to_torch
from fxdsl.lowering.extraction import is_interpretable
from fxdsl.proof import judge as arrays
from fxdsl.proof.calls import named_results
from fxdsl.proof.decisions import TIE_MARGIN, only_ties_differ, ranking_behind
from fxdsl.proof.simulation import Simulation
from fxdsl.proof.standards import Standard


def judge(
    artifact: Artifact,
    model: Any,
    samples: Any,
    *,
    min_snr: float | None = None,
    method: str | None = None,
    sizes: Any = None,
) -> arrays.Verdict:
    """Runs `samples` in order on the vendor's tool and on `model`, both from their initial state.

    `samples` are given as `calibration` is. `min_snr` is by default that of the artifact's proof.
    The verdict is true if it passes, and has each output's SQNR and top-1 agreement.
    """
    method = method or next(iter(artifact.conventions))
    if method not in artifact.conventions:
        raise unknown_name("method", method, artifact.conventions)
    convention = artifact.conventions[method]
    calls = flat_samples(samples, {method: convention})[method]
    if isinstance(model, ModuleOp):
        original = Original(model, method, None, None)
    else:
        program = as_program(model, tuple(convention.with_fixed_inputs([*map(to_torch, calls[0])])))
        original = Original(ProgramImporter(program, sizes).module, "forward", program, None)
    if (floor := checked_snr(min_snr)) is None:
        default = Standard.of(artifact.module, artifact.target.precision).min_snr
        floor = artifact.details.get("proof", {}).get("min_snr", default)
    ties = _Ties(original, floor)

    def pairs() -> Iterator[tuple[Sequence[Array], Sequence[Array]]]:
        for inputs, expected in zip(calls, original.results(calls)):
            actual = named_results(original.function, artifact.run_arrays(inputs, method))
            wanted = [expected[name] for name in actual]
            ties.note(inputs, wanted, list(actual.values()))
            yield wanted, list(actual.values())

    artifact.reset()
    try:
        verdict = arrays.judge(pairs(), floor)
    finally:
        artifact.reset()
    return verdict.excusing(ties.outputs)


class _Ties:
    """Keeps the places of the argmax and top-k outputs in which only near ties have differed."""

    def __init__(self, original: Original, min_snr: float) -> None:
        self.original, self.min_snr = original, min_snr + TIE_MARGIN
        outputs = enumerate(original.function.outputs)
        is_known = is_interpretable(original.module) and not original.state
        self.outputs = {i: op for i, v in outputs if is_known and (op := ranking_behind(v))}

    def note(self, inputs: Sequence[Array], wanted: list[Array], actual: list[Array]) -> None:
        original = self.original
        for index, op in list(self.outputs.items()):
            if (wanted[index] != actual[index]).any():
                simulation = Simulation(original.module, original.method, [inputs], F32)
                scores = simulation.numbers_in(0, op.inputs)[op.inputs[0]]
                output, pair = original.function.outputs[index], (wanted[index], actual[index])
                if not only_ties_differ(output, *pair, scores, self.min_snr):
                    del self.outputs[index]
