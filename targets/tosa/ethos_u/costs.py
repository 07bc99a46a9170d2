"""Vela's estimates, in total and by PyTorch module."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, Location
from fxdsl.targets.tosa.ethos_u.system import System
from fxdsl.targets.tosa.ethos_u.vela import Compiled, Layer
from fxdsl.targets.tosa.writer import tensor_names

_OUR_NAME = re.compile(r"(.+\.)?(t|input_|output_)\d+(_unsigned)?")
"""Vela names the tensors that it adds by extending one of ours."""


def _located(compiled: Compiled, module: ModuleOp) -> Iterator[tuple[Layer, Location]]:
    """An NPU operation counts for the source of its first op, with all that Vela fused to it."""
    names = tensor_names(module)
    sources = {name: value.producer.source for value, name in names.items() if value.kind}
    for layer in compiled.layers:
        found = _OUR_NAME.match(layer.tensor)
        yield layer, sources.get(found[0] if found else "", Location())


def sram_used(compiled: Compiled, system: System) -> int:
    return compiled.fast_scratch_bytes if system.spills else compiled.scratch_bytes


def over_budget(compiled: Compiled, module: ModuleOp, system: System) -> CompileError:
    """The error for a model that does not fit, at the layer that holds the most."""
    layer, source = max(_located(compiled, module), key=lambda pair: pair[0].sram_bytes)
    return CompileError(
        f"the model needs {sram_used(compiled, system):,} bytes of SRAM, and has "
        f"{system.sram_limit:,}: this {layer.operator} runs with {layer.sram_bytes:,} bytes in "
        "use. Make its tensors smaller, raise sram_bytes, or keep activations in DRAM with a "
        "Dedicated_Sram memory_mode.",
        source,
    )


def describe_costs(compiled: Compiled, module: ModuleOp, system: System) -> dict[str, Any]:
    operators: Counter[str] = Counter()
    modules: dict[str, Counter[str]] = {}
    for layer, source in _located(compiled, module):
        costs = modules.setdefault(source.module or "(top level)", Counter())
        costs.update(cycles=layer.cycles, macs=layer.macs, flash_bytes=layer.weight_bytes)
        costs["sram_bytes"] = max(costs["sram_bytes"], layer.sram_bytes)
        operators[layer.operator] += layer.cycles
    return {
        "system": system.name,
        "cycles": compiled.cycles,
        "macs": sum(layer.macs for layer in compiled.layers),
        "sram_bytes": sram_used(compiled, system),
        "scratch_bytes": compiled.scratch_bytes,
        "flash_bytes": len(compiled.weights) + len(compiled.commands),
        "cycles_by_operator": dict((+operators).most_common()),
        "modules": {path: dict(costs) for path, costs in modules.items()},
    }
