"""`fxdsl.judge`: an artifact against its model, on any samples."""

from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.types import Array
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.io.samples import flat_samples
from fxdsl.driver.request import checked_snr
from fxdsl.driver.search.original import Original
from fxdsl.frontend.importer import ProgramImporter
from fxdsl.frontend.programs import as_program
from fxdsl.frontend.tensors import to_torch
from fxdsl.lowering.extraction import is_interpretable
from fxdsl.proof import judge as arrays
from fxdsl.proof.calls import named_results
from fxdsl.proof.standards import Standard
from fxdsl.proof.ties import Rankings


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
    rankings = Rankings(original.module, original.method, floor)
    healthy = set(rankings.indices if is_interpretable(original.module) else ())

    def pairs() -> Iterator[tuple[Sequence[Array], Sequence[Array]]]:
        runner = artifact.binary.load()
        for count, (inputs, expected) in enumerate(zip(calls, original.results(calls)), 1):
            actual = named_results(original.function, artifact.run_on(runner, inputs, method))
            history = calls[:count] if original.state else [inputs]
            for name in [name for name in healthy if (expected[name] != actual[name]).any()]:
                if not rankings.only_ties_differ(name, history, expected[name], actual[name]):
                    healthy.remove(name)
            yield [expected[name] for name in actual], list(actual.values())

    return arrays.judge(pairs(), floor).excusing(healthy)
