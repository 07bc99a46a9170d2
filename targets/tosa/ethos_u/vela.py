"""Calling Vela's compiler core, with the settings that its command line would give it."""

from configparser import ConfigParser
from importlib import import_module, resources
from typing import Any, NamedTuple

from fxdsl.dialects.errors import CompileError
from fxdsl.targets.isolation import run_isolated
from fxdsl.targets.tosa.ethos_u.npus import Npu

_OPTIONS = """
[compiler]
enable_db=true
output_format=Raw
cop_format=COP1
[scheduler]
optimize=Performance
arena_size_limit={arena}
cpu_tensor_alignment=16
tensor_allocator=HillClimb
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


def run_vela(tosa: bytes | memoryview, npu: Npu) -> Compiled:
    try:
        regor = import_module("ethosu.regor")
    except ImportError:
        message = f"{npu.name} needs Arm's Vela compiler: pip install 'fxdsl[ethos-u]'"
        raise CompileError(message) from None
    return run_isolated("Vela", _compile, regor, tosa, npu)


def _compile(regor: Any, tosa: bytes | memoryview, npu: Npu) -> Compiled:
    systems = (resources.files("ethosu") / "config_files" / "Arm" / "vela.ini").read_text()
    sections = ConfigParser()
    sections.read_string(systems)
    address_space = 1 << (32 if npu.family == "U55" else 40)
    arena = sections.getint(f"Memory_Mode.{npu.memory}", "arena_cache_size", fallback=address_space)
    cores = 2 if (npu.family, npu.macs) == ("U65", 512) else 1
    system = (
        f"[architecture]\nmacs={npu.macs // cores}\ncores={cores}\n"
        f"[vela]\nsystem_config_name={npu.system}\nmemory_mode_name={npu.memory}\n{systems}"
    )
    options = _OPTIONS.format(arena=arena)
    model = regor.compile(f"Ethos{npu.family}", tosa, "TOSA", system, options=options, verbose=True)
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
