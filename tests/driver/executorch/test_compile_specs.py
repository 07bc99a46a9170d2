"""The compile specs that ExecuTorch's own backends make, as the target of a `Partitioner`."""

import subprocess
import sys

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.backend.compile_spec_schema import CompileSpec

import fxdsl
from tests.support import export


def arm_specs(**values):
    return [CompileSpec(key, value.encode()) for key, value in values.items()]


@pytest.mark.slow
def test_arms_specs():
    from executorch.backends.arm.ethosu import EthosUCompileSpec
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.vgf import VgfCompileSpec

    spec = EthosUCompileSpec(
        "ethos-u55-64", memory_mode="Sram_Only", extra_flags=["--optimise Size"]
    )
    target = fxdsl.Partitioner(spec).target
    assert (target.name, target.options.optimise) == ("ethos-u55-64", "size")
    assert target.system.name == "Ethos_U55_High_End_Embedded, Sram_Only"
    assert fxdsl.Partitioner(VgfCompileSpec()).target.name == "vgf"
    assert fxdsl.Partitioner(TosaCompileSpec("TOSA-1.0+FP")).target.name == "tosa"


_QUALCOMM = """
from benchmarks.peer import use_wheel_sdk
import pathlib, sys
use_wheel_sdk(pathlib.Path(sys.argv[1]))
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils import utils
import fxdsl, pytest

def specs(**more):
    htp = utils.generate_htp_compiler_spec(use_fp16=True, use_dlbc=True)
    return utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8750, htp, **more)

target = fxdsl.Partitioner(specs(shared_buffer=True, profile_level=2)).target
options = target.options
assert target.name == "qnn:SM8750"
assert (options.performance_mode, options.profiling) == ("burst", "detailed")
assert options.shared_buffers and options.bandwidth_compression
with pytest.raises(fxdsl.CompileError, match="online_prepare"):
    fxdsl.Partitioner(specs(online_prepare=True))
"""


@pytest.mark.slow
def test_qualcomms_specs(tmp_path):
    """In a process of its own, since importing that backend changes PyTorch's settings."""
    done = subprocess.run(
        [sys.executable, "-c", _QUALCOMM, tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_velas_flags_become_options():
    flags = "--accelerator-config=ethos-u85-512 --config=Arm/vela.ini --arena-cache-size 90000"
    specs = arm_specs(tosa_spec="TOSA-1.0+INT", output_format="vela", compile_flags=flags)
    target = fxdsl.Partitioner(specs, options={"optimise": "size"}).target
    assert (target.name, target.options.config) == ("ethos-u85-512", None)
    assert (target.options.sram_bytes, target.options.optimise) == (90000, "size")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"compile_flags": "--cop-format=COP2"}, "no option for --cop-format=COP2"),
        ({"tosa_spec": "TOSA-1.1+INT"}, "asks for TOSA-1.1"),
    ],
)
def test_what_has_no_option_is_refused(changes, message):
    specs = arm_specs(**{"tosa_spec": "TOSA-1.0+INT", "output_format": "vela", **changes})
    with pytest.raises(fxdsl.CompileError, match=message):
        fxdsl.Partitioner(specs)
    with pytest.raises(fxdsl.CompileError, match="not those of"):
        fxdsl.Partitioner(specs[:1])


def test_the_integer_profile_leaves_floats_to_the_cpu():
    partitioner = fxdsl.Partitioner(arm_specs(tosa_spec="TOSA-1.0+INT", output_format="tosa"))
    program = export(lambda x, n: (x.exp(), n * n), [torch.ones(2), torch.ones(2).int()])
    to_edge_transform_and_lower(program, partitioner=[partitioner])
    report = partitioner.report()
    assert (report["partitions"], [op["op"] for op in report["cpu"]]) == (1, ["aten.exp.default"])
