"""The Ethos-U NPUs, and the system that Vela assumes around each."""

from dataclasses import dataclass

from fxdsl.dialects.errors import unknown_name

MAX_AXIS = 1 << 16
BRICK = 16
"""The NPU stores and moves channels in groups of this many."""


@dataclass(frozen=True)
class Npu:
    family: str
    macs: int
    system: str
    memory: str
    """The defaults for `system_config` and `memory_mode`: sections of Vela's `Arm/vela.ini`."""

    @property
    def name(self) -> str:
        return f"ethos-{self.family.lower()}-{self.macs}"

    @property
    def is_u85(self) -> bool:
        return self.family == "U85"


# The defaults of ExecuTorch's backends/arm/scripts/build_executor_runner.sh. Its EthosUCompileSpec
# swaps the last two memory modes, which gives the U65 a region that this runner passes as null.
_FAMILIES = {
    "U55": ((32, 64, 128, 256), "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "U65": ((256, 512), "Ethos_U65_High_End", "Sram_Only"),
    "U85": ((128, 256, 512, 1024, 2048), "Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
NPUS = {
    npu.name: npu
    for family, (sizes, system, memory) in _FAMILIES.items()
    for npu in (Npu(family, macs, system, memory) for macs in sizes)
}


def npu_named(name: str) -> Npu:
    if name not in NPUS:
        raise unknown_name("target", name, NPUS)
    return NPUS[name]
