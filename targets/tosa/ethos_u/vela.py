"""Calling Vela's compiler core, as `process_regor` in its `vela.py` does.

That core, `ethosu.regor`, is no public API. This is the only file that knows its names.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from fxdsl.targets.isolation import run_isolated
from fxdsl.targets.tosa.ethos_u.system import System

_SYSTEM = """
[architecture]
macs={macs}
cores={cores}
[vela]
system_config_name={name}
memory_mode_name={name}
[System_Config.{name}]
{memories}
[Memory_Mode.{name}]
{areas}
"""
_OPTIONS = """
[compiler]
enable_db=true
output_format=Raw
cop_format=COP1
[scheduler]
optimize={goal}
arena_size_limit={arena}
cpu_tensor_alignment=16
tensor_allocator={allocator}
"""


class Port(NamedTuple):
    """Where an input or output lies in the scratch memory. Its shape has six axes."""

    shape: tuple[int, ...]
    element_size: int
    offset: int
    region: int


class Layer(NamedTuple):
    """One operation of the NPU, with the name of the TOSA tensor that it comes from."""

    operator: str
    tensor: str
    cycles: int
    macs: int
    sram_bytes: int
    weight_bytes: int


class Compiled(NamedTuple):
    commands: bytes
    weights: bytes
    scratch_bytes: int
    fast_scratch_bytes: int
    inputs: list[Port]
    outputs: list[Port]
    cycles: int
    layers: list[Layer]


def run_vela(model: bytes | memoryview, system: System, form: str = "TOSA") -> Compiled:
    """Compiles a file whose `form` is TOSA or, for a comparison with LiteRT, TFLITE."""
    return run_isolated("Vela", _compile, import_module("ethosu.regor"), model, system, form)


def _lines(section: Mapping[str, str]) -> str:
    return "\n".join(f"{key}={value}" for key, value in section.items())


def _compile(regor: Any, file: bytes | memoryview, system: System, form: str) -> Compiled:
    npu = system.npu
    cores = 2 if (npu.family, npu.macs) == ("U65", 512) else 1
    # regor.cpp takes the width of the bus from how the section's name starts.
    description = _SYSTEM.format(
        macs=npu.macs // cores,
        cores=cores,
        name=f"Ethos_{npu.family}",
        memories=_lines(system.memories),
        areas=_lines(system.areas),
    )
    options = _OPTIONS.format(
        goal=system.goal.capitalize(), arena=system.sram_limit, allocator=system.allocator
    )
    model = regor.compile(
        f"Ethos{npu.family}", file, form, description, options=options, verbose=True
    )
    return Compiled(
        model.command_stream,
        model.read_only.data,
        model.scratch.size,
        model.scratch_fast.size,
        *([_port(t) for t in tensors] for tensors in (model.inputs, model.outputs)),
        cycles=model.perf_report.totalCycles,
        layers=_layers(model.opt_database.tables),
    )


def _port(tensor: Any) -> Port:
    return Port(tuple(tensor.shape), tensor.element_size, tensor.address, tensor.region)


def _rows(table: Any) -> list[dict[str, str]]:
    header = table.header
    return [dict(zip(header, row)) for row in table.data]


def _layers(tables: Any) -> list[Layer]:
    return [
        Layer(
            row["operator"],
            row["name"],
            int(row["op_cycles"]),
            int(row["mac_count"]),
            int(row["staging_usage"]),
            int(detail["weight_total_bytes"] or 0) + int(detail["scales_total_bytes"] or 0),
        )
        for row, detail in zip(_rows(tables["perf"]), _rows(tables["perf_debug"]), strict=True)
    ]
