"""The target that ExecuTorch's own compile specs describe, read without its backends' code."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from executorch.exir.backend.compile_spec_schema import CompileSpec

from fxdsl.dialects.errors import CompileError
from fxdsl.driver.executorch.internals import spec_list
from fxdsl.driver.registry import find_target
from fxdsl.targets.base import Target
from fxdsl.targets.qnn.options import SPEC_KEY, read_compile_spec

_VELA_OPTIONS = {
    "--config": "config",
    "--system-config": "system_config",
    "--memory-mode": "memory_mode",
    "--optimise": "optimise",
    "--arena-cache-size": "sram_bytes",
}
_VELAS_OWN_CONFIG = "Arm/vela.ini"
_WITHOUT_EFFECT = ("--verbose-", "--show-", "--output-format", "--debug-force-regor", "--timing")


def target_of(given: Any) -> Target:
    """`given` is a target, its name, or what Arm's or Qualcomm's partitioner takes."""
    if not isinstance(specs := spec_list(given), list | tuple):
        return find_target(given)
    values = {spec.key: bytes(spec.value) for spec in specs if isinstance(spec, CompileSpec)}
    if SPEC_KEY in values:
        soc, options = read_compile_spec(values[SPEC_KEY])
        return find_target(f"qnn:{soc}").with_options(options)
    if {"tosa_spec", "output_format"} <= values.keys():
        return _arm_target({key: value.decode() for key, value in values.items()})
    raise CompileError("these compile specs are not those of ExecuTorch's Arm or Qualcomm backend")


def _arm_target(specs: Mapping[str, str]) -> Target:
    """The keys are those of `backends/arm/common/arm_compile_spec.py`."""
    (version, *profiles), flags = specs["tosa_spec"].split("+"), specs.get("compile_flags", "")
    if not version.startswith("TOSA-1.0"):
        raise CompileError(f"the compile spec asks for {version}, and fxdsl writes TOSA 1.0")
    if specs["output_format"] == "vela":
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for flag, option in (*_VELA_OPTIONS.items(), ("--accelerator-config", "npu")):
            parser.add_argument(flag, dest=option, nargs="?", default=argparse.SUPPRESS)
        known, others = parser.parse_known_args(flags.split())
        _refuse_flags(others)
        options = {k: v for k, v in vars(known).items() if v != _VELAS_OWN_CONFIG}
        return find_target(options.pop("npu", specs.get("target", ""))).with_options(options)
    _refuse_flags(flags.split())
    target: Any = find_target(specs["output_format"])
    return replace(target, has_float_profile="FP" in profiles)


def _refuse_flags(flags: list[str]) -> None:
    if unknown := [flag for flag in flags if not flag.startswith(_WITHOUT_EFFECT)]:
        raise CompileError(f"fxdsl has no option for {' '.join(unknown)} in the compile spec")
