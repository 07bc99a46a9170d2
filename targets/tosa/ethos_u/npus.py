"""The Ethos-U NPUs, and the system that Vela assumes around each."""

from dataclasses import dataclass

from fxdsl.dialects.errors import unknown_name


@dataclass(frozen=True)
class Npu:
    family: str
    macs: int
    system: str
    memory: str
    """`system` and `memory` name sections of Vela's `Arm/vela.ini`."""

    @property
    def name(self) -> str:
        return f"ethos-{self.family.lower()}-{self.macs}"

    @property
    def is_u85(self) -> bool:
        return self.family == "U85"


# The systems and memory modes are those that ExecuTorch's runners are built for by default.
_FAMILIES = {
    "U55": ((32, 64, 128, 256), "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "U65": ((256, 512), "Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "U85": ((128, 256, 512, 1024, 2048), "Ethos_U85_SYS_DRAM_Mid", "Sram_Only"),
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
