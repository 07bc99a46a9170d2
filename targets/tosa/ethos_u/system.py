"""The options of the Ethos-U targets, and the memory system that they describe to Vela."""

import configparser
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Literal

from fxdsl.dialects.errors import CompileError, first_line, unknown_name
from fxdsl.targets.options import Options, option
from fxdsl.targets.tosa.ethos_u.npus import Npu

Section = Mapping[str, str]

_MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_PORTS = ("Axi0", "Axi1")
_AREAS = ("const_mem_area", "arena_mem_area", "cache_mem_area")
_TIMINGS = {
    "clock_scale": float,
    **dict.fromkeys(("burst_length", "read_latency", "write_latency"), int),
    **dict.fromkeys(("ports_used", "max_reads", "max_writes"), int),
}


@dataclass(frozen=True)
class EthosUOptions(Options):
    config: str | None = option(
        None, "Your own Vela .ini file, whose sections join those of Vela's Arm/vela.ini."
    )
    system_config: str | None = option(
        None, "The System_Config section. By default, that of ExecuTorch's runner for the NPU."
    )
    memory_mode: str | None = option(
        None, "The Memory_Mode section, which must be the one that the firmware is built for."
    )
    optimise: Literal["performance", "size"] = option(
        "performance", "Whether Vela schedules for the fewest cycles or for the least SRAM."
    )
    sram_bytes: int | None = option(
        None, "The SRAM that activations and weight buffers may take. A larger model is refused."
    )


@dataclass(frozen=True)
class System:
    """An NPU with its memories, and what Vela is to make of them."""

    npu: Npu
    name: str
    memories: Section
    """The System_Config section, with all that it inherits."""
    areas: Section
    """The Memory_Mode section, likewise."""
    sram_limit: int
    goal: str
    allocator: str = "HillClimb"

    @property
    def is_scarce(self) -> bool:
        return self.goal == "size" or self.sram_limit < 1 << 32

    @property
    def spills(self) -> bool:
        """Whether activations live in another memory, with the SRAM as a cache in front of it."""
        return self.areas["arena_mem_area"] != self.areas["cache_mem_area"]


def system_for(npu: Npu, options: EthosUOptions) -> System:
    try:
        arm = _read(Path(str(resources.files("ethosu") / "config_files" / "Arm" / "vela.ini")))
    except ImportError:
        message = f"{npu.name} needs Arm's Vela compiler: pip install 'fxdsl[ethos-u]'"
        raise CompileError(message) from None
    own = _read(Path(options.config)) if options.config else {}
    if options.config and not any(n.startswith(("System_Config.", "Memory_Mode.")) for n in own):
        raise CompileError(f"{options.config} has no System_Config or Memory_Mode section")
    sections = arm | own
    system = _chosen("System_Config", options.system_config, npu.system, own, sections)
    mode = _chosen("Memory_Mode", options.memory_mode, npu.memory, own, sections)
    if system in arm and system not in own and npu.family not in system:
        raise CompileError(f"[{system}] does not describe an Ethos-{npu.family}")
    memories = _memories(system, _flattened(system, sections))
    settings = _flattened(mode, sections)
    areas = {key: _word(mode, settings, key, _PORTS) for key in _AREAS}
    if memories[f"{areas['cache_mem_area'].lower()}_port"] != "Sram":
        raise CompileError(f"[{mode}] needs its cache_mem_area on the Sram port of [{system}]")
    if memories[f"{areas['arena_mem_area'].lower()}_port"] not in ("Sram", "Dram"):
        raise CompileError(f"[{mode}] would write activations to the flash of [{system}]")
    limit = address_space = 1 << (32 if npu.family == "U55" else 40)
    if options.sram_bytes is not None:
        limit = options.sram_bytes
    elif "arena_cache_size" in settings:
        limit = int(_number(mode, settings, "arena_cache_size", int))
    name = ", ".join(section.partition(".")[2] for section in (system, mode))
    return System(npu, name, memories, areas, min(limit, address_space), options.optimise)


def _read(path: Path) -> dict[str, Section]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig"), str(path))
    except (OSError, UnicodeError, configparser.Error) as error:
        raise CompileError(f"cannot read the Vela config {path}: {first_line(error)}") from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _chosen(
    kind: str,
    given: str | None,
    default: str,
    own: Mapping[str, Section],
    sections: Mapping[str, Section],
) -> str:
    """The section that is asked for, or else the only one of its kind in the user's file."""

    def names(among: Mapping[str, Section]) -> list[str]:
        return [name.partition(".")[2] for name in among if name.startswith(f"{kind}.")]

    if given is None and names(own) and default not in names(own):
        given, *others = names(own)
        if others:
            raise CompileError(f"choose the config's {kind.lower()} from: {', '.join(names(own))}")
    wanted = (given or default).strip()
    for name in names(sections):
        if name.lower() == wanted.lower():
            return f"{kind}.{name}"
    raise unknown_name(kind.lower(), wanted, names(sections))


def _flattened(name: str, sections: Mapping[str, Section]) -> Section:
    settings, seen = dict(sections[name]), {name}
    while parent := settings.pop("inherit", None):
        if parent in seen or parent not in sections:
            problem = "in a circle" if parent in seen else "which does not exist"
            raise CompileError(f"[{name}] inherits from [{parent}], {problem}")
        seen.add(parent)
        settings = {**sections[parent], **settings}
    return settings


def _memories(name: str, settings: Section) -> Section:
    """The ports and their timings, in the letter case without which Vela would skip them."""
    keys = (f"{port.lower()}_port" for port in _PORTS)
    ports = {key: _word(name, settings, key, _MEMORIES) for key in keys}
    timings = {
        f"{memory}_{timing}": str(_number(name, settings, key, type_))
        for memory in ports.values()
        for timing, type_ in _TIMINGS.items()
        if (key := f"{memory.lower()}_{timing}") in settings or timing == "clock_scale"
    }
    return ports | timings


def _word(name: str, settings: Section, key: str, words: tuple[str, ...]) -> str:
    for word in words:
        if settings.get(key, "").lower() == word.lower():
            return word
    raise CompileError(f"[{name}] needs {key} to be one of: {', '.join(words)}")


def _number(name: str, settings: Section, key: str, type_: type[float]) -> float:
    try:
        if 0 <= (number := type_(settings[key])) < float("inf"):
            return number
    except (KeyError, ValueError):
        pass
    expected = "a whole number" if type_ is int else "a number"
    raise CompileError(f"[{name}] needs {key} to be {expected}, and not negative")
