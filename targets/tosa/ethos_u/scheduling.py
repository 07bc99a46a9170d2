"""Getting from Vela a schedule that fits the SRAM, or else the layer or op that is in the way."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice

from fxdsl.dialects.errors import CompileError, Refusal, Unsupported
from fxdsl.dialects.function import function_named
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import I64
from fxdsl.lowering.extraction import extract
from fxdsl.proof.errors import VendorError
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.costs import over_budget, sram_used
from fxdsl.targets.tosa.ethos_u.system import System
from fxdsl.targets.tosa.ethos_u.vela import Compiled, run_vela
from fxdsl.targets.tosa.methods import Graph
from fxdsl.targets.tosa.writer import write

_MOST_REFUSALS = 8
_MOST_REPACKED = 150
_LONG_GRAPH = 1000
"""In operators. From here on, Vela's search for addresses can take longer than all else."""
_MOST_OPERATORS = {True: 15_000, False: 6_000}
"""By whether activations spill. Past these, Vela would take minutes."""
_SMALL_TENSOR = 1 << 10


def schedule(graph: Graph, system: System) -> Compiled:
    ops = [op for op in function_named(graph.module).ops if not op.kind.is_constant]
    _require_length(ops, system)
    try:
        compiled = _unshared(ops, graph.file, system) or _fitted(graph.file, system)
    except VendorError as error:
        if refusals := list(islice(_rejected(_layers(ops), system, error), _MOST_REFUSALS)):
            raise Unsupported(system.npu.name, refusals, "Change these lines.") from None
        raise
    if sram_used(compiled, system) > system.sram_limit:
        raise over_budget(compiled, graph.module, system)
    return compiled


def _require_length(ops: Sequence[TensorOp], system: System) -> None:
    """Refuses a long graph of small tensors, as an unrolled recurrence gives."""
    small = [op for op in _operators(ops) if op.output.size <= _SMALL_TENSOR]
    if len(small) > (most := _MOST_OPERATORS[system.spills]):
        ((source, _),) = Counter(op.source for op in small).most_common(1)
        raise CompileError(
            f"the model unrolls to {len(small):,} small operators, and Vela takes minutes for more "
            f"than {most:,}. Export fewer time steps, and carry the state from call to call.",
            source,
        )


def _operators(ops: Sequence[TensorOp]) -> list[TensorOp]:
    """Without those that mostly become part of another."""
    return [op for op in ops if op.kind not in (tosa.rescale, tosa.reshape, tosa.slice)]


def _unshared(ops: Sequence[TensorOp], file: memoryview, system: System) -> Compiled | None:
    """A long graph of small tensors gets an address for each, if the dedicated SRAM has room."""
    operators = _operators(ops)
    is_small = sum(op.output.size for op in operators) <= 2 * system.sram_limit
    if not (system.spills and len(operators) > _LONG_GRAPH and is_small):
        return None
    try:
        compiled = run_vela(file, replace(system, allocator="LinearAlloc"))
    except VendorError:  # these addresses have outgrown the SRAM
        return None
    return compiled if sram_used(compiled, system) <= system.sram_limit else None


def _rejected(
    layers: Sequence[list[TensorOp]], system: System, error: CompileError
) -> Iterator[Refusal]:
    """Bisects `layers`, on which Vela failed with `error`."""
    if len(layers) == 1:
        main = max(layers[0], key=lambda op: (op.kind is not tosa.rescale, len(op.attrs)))
        said = textwrap.shorten(error.message, 300)
        yield Refusal(main.signature, f"Vela rejects fxdsl's lowering ({said})", main.source)
        return
    for half in (layers[: len(layers) // 2], layers[len(layers) // 2 :]):
        ops = dict.fromkeys(op for layer in half for op in layer)
        outputs = [v for op in ops for v in op.outputs if any(u not in ops for u in v.users)]
        try:
            if outputs:
                run_vela(write(extract(list(ops), outputs)[0]), system)
        except VendorError as failure:
            yield from _rejected(half, system, failure)


def _layers(ops: Sequence[TensorOp]) -> list[list[TensorOp]]:
    """Runs of ops from one op of the model. An int48 result never leaves its run."""
    layers: list[list[TensorOp]] = []
    for _, run in groupby(ops, key=lambda op: id(op.source)):
        if layers and layers[-1][-1].output.type.storage == I64:
            layers[-1] += run
        else:
            layers.append(list(run))
    return layers


def _packed(compiled: Compiled, file: memoryview, system: System) -> Compiled:
    """Vela's allocator searches on until it meets the limit, so a tight one closes its gaps."""
    live = max((layer.sram_bytes for layer in compiled.layers), default=0)
    has_gaps = not system.spills and compiled.scratch_bytes > 1.02 * live > 0
    if not has_gaps or len(compiled.layers) > _MOST_REPACKED:
        return compiled
    tight = run_vela(file, replace(system, sram_limit=live))
    is_better = tight.scratch_bytes < compiled.scratch_bytes and tight.cycles <= compiled.cycles
    return tight if is_better else compiled


def _fitted(file: memoryview, system: System) -> Compiled:
    """Vela takes the limit as a hint that leaves out fragmentation, so it may need a lower one."""
    compiled = run_vela(file, system)
    if (excess := sram_used(compiled, system) - system.sram_limit) <= 0:
        return _packed(compiled, file, system)
    lowered = replace(system, sram_limit=max(system.sram_limit - 2 * excess, 0))
    for stricter in (lowered, replace(system, goal="size")):
        trial = run_vela(file, stricter)
        compiled = min(compiled, trial, key=lambda result: sram_used(result, system))
        if sram_used(compiled, system) <= system.sram_limit:
            break
    return compiled
