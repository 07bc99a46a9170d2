"""Vela's estimates, in total and by PyTorch module."""

import re
from collections import Counter
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.targets.tosa.ethos_u.npus import Npu
from fxdsl.targets.tosa.ethos_u.vela import Compiled
from fxdsl.targets.tosa.writer import tensor_names

_OUR_NAME = re.compile(r"(.+\.)?(t|input_|output_)\d+(_unsigned)?")
"""Vela names the tensors that it adds by extending one of ours."""


def describe_costs(compiled: Compiled, module: ModuleOp, npu: Npu) -> dict[str, Any]:
    """An NPU operation counts for the module of its first op, with all that Vela fused to it."""
    names = tensor_names(module)
    paths = {name: value.producer.source.module for value, name in names.items() if value.kind}
    operators: Counter[str] = Counter()
    modules: dict[str, Counter[str]] = {}
    for layer in compiled.layers:
        found = _OUR_NAME.match(layer.tensor)
        costs = modules.setdefault((found and paths.get(found[0])) or "(top level)", Counter())
        costs.update(cycles=layer.cycles, macs=layer.macs, flash_bytes=layer.weight_bytes)
        costs["sram_bytes"] = max(costs["sram_bytes"], layer.sram_bytes)
        operators[layer.operator] += layer.cycles
    in_sram = compiled.fast_scratch_bytes or compiled.scratch_bytes
    return {
        "system": f"{npu.system}, {npu.memory}",
        "cycles": compiled.cycles,
        "macs": sum(layer.macs for layer in compiled.layers),
        "sram_bytes": in_sram,
        "scratch_bytes": compiled.scratch_bytes,
        "flash_bytes": len(compiled.weights) + len(compiled.commands),
        "cycles_by_operator": dict((+operators).most_common()),
        "modules": {path: dict(costs) for path, costs in modules.items()},
    }
