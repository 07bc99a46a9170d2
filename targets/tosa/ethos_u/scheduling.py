"""Getting from Vela a schedule that fits the SRAM, or else the layer or op that is in the way."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from fxdsl.dialects.errors import CompileError, Refusal, Unsupported
from fxdsl.dialects.function import function_named
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import I64
from fxdsl.lowering.extraction import extract
from fxdsl.targets.tosa.ethos_u.costs import over_budget, sram_used
from fxdsl.targets.tosa.ethos_u.system import System
from fxdsl.targets.tosa.ethos_u.vela import Compiled, run_vela
from fxdsl.targets.tosa.methods import Graph
from fxdsl.targets.tosa.writer import write

_KEPT_RESULTS = 4
_MOST_REFUSALS = 8


class Scheduler:
    """Keeps its latest results, so that the graph which tuning chose is not compiled again."""

    def __init__(self, system: System) -> None:
        self.system = system
        self._results: dict[bytes, Compiled] = {}

    def schedule(self, graph: Graph) -> Compiled:
        """Vela's schedule, within the SRAM limit."""
        compiled = self._best_effort(graph)
        if sram_used(compiled, self.system) > self.system.sram_limit:
            raise over_budget(compiled, graph.module, self.system)
        return compiled

    def compile(self, graph: Graph) -> Compiled:
        """Like `schedule`, but where Vela fails, the error names the ops that it fails on."""
        try:
            self._best_effort(graph)
        except CompileError as error:
            ops = [op for op in function_named(graph.module).ops if not op.kind.is_constant]
            rejected = zip(range(_MOST_REFUSALS), self._rejected(_layers(ops), error))
            if refusals := [refusal for _, refusal in rejected]:
                advice = "Leave these lines to the CPU with fallback=True (--fallback)."
                raise Unsupported(self.system.npu.name, refusals, advice) from None
            raise
        return self.schedule(graph)

    def _best_effort(self, graph: Graph) -> Compiled:
        key = hashlib.sha256(graph.file).digest()
        compiled = self._results.pop(key, None) or _fitted(graph.file, self.system)
        self._results = dict([*self._results.items(), (key, compiled)][-_KEPT_RESULTS:])
        return compiled

    def _rejected(self, layers: Sequence[list[TensorOp]], error: CompileError) -> Iterator[Refusal]:
        """Bisects `layers`, on which Vela failed with `error`."""
        if len(layers) == 1:
            op = max(layers[0], key=lambda op: len(op.attrs) * (op.name != "tosa.rescale"))
            said = " ".join(error.message.split())[:300]
            yield Refusal(op.signature, f"Vela rejects fxdsl's lowering ({said})", op.source)
            return
        for half in (layers[: len(layers) // 2], layers[len(layers) // 2 :]):
            ops = dict.fromkeys(op for layer in half for op in layer)
            outputs = [v for op in ops for v in op.outputs if any(u not in ops for u in v.users)]
            try:
                if outputs:
                    run_vela(write(extract(list(ops), outputs)[0]), self.system)
            except CompileError as failure:
                yield from self._rejected(half, failure)


def _layers(ops: Sequence[TensorOp]) -> list[list[TensorOp]]:
    """Runs of ops from one op of the model. An int48 result never leaves its run."""
    layers: list[list[TensorOp]] = []
    for _, run in groupby(ops, key=lambda op: id(op.source)):
        if layers and layers[-1][-1].output.type.storage == I64:
            layers[-1] += run
        else:
            layers.append(list(run))
    return layers


def _fitted(file: memoryview, system: System) -> Compiled:
    """Vela takes the limit as a hint that leaves out fragmentation, so it may need a lower one."""
    compiled = run_vela(file, system)
    if (excess := sram_used(compiled, system) - system.sram_limit) <= 0:
        return compiled
    lowered = replace(system, sram_limit=max(system.sram_limit - 2 * excess, 0))
    for stricter in (lowered, replace(system, goal="size")):
        trial = run_vela(file, stricter)
        compiled = min(compiled, trial, key=lambda result: sram_used(result, system))
        if sram_used(compiled, system) <= system.sram_limit:
            break
    return compiled
