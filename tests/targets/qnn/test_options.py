"""The options of the `qnn` targets, as ExecuTorch's own schema decodes them from the file."""

import json
import re
import subprocess
from importlib.resources import files

import numpy as np
import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.lowering.passes import Pass
from tests.support import assert_on_target

R = torch.randn


def decoded_spec(artifact, folder):
    executorch = files("executorch")
    schema = executorch / "backends/qualcomm/serialization/qc_compiler_spec.fbs"
    (folder / "spec.bin").write_bytes(artifact.binary.delegate.specs["qnn_compile_spec"])
    flags = "--json", "--strict-json", "--defaults-json", "--raw-binary"
    command = [executorch / "data/bin/flatc", *flags, schema, "--", "spec.bin"]
    subprocess.run(command, cwd=folder, check=True)
    return json.loads((folder / "spec.json").read_text())


def test_options_reach_the_runtime(tmp_path):
    options = {
        "performance_mode": "low_power_saver",
        "profiling": "detailed",
        "shared_buffers": True,
        "bandwidth_compression": True,
        "vtcm_mb": 2,
    }
    artifact = assert_on_target("qnn:SM8750", nn.Linear(8, 8), [R(2, 8)], 50, options=options)
    spec, report = decoded_spec(artifact, tmp_path), artifact.report()
    htp = spec["backend_options"]["htp_options"]
    assert (htp["performance_mode"], htp["use_dlbc"]) == ("kHtpLowPowerSaver", True)
    assert (spec["profile_level"], spec["shared_buffer"]) == ("kProfileDetailed", True)
    assert spec["soc_info"]["htp_info"] == {"htp_arch": "V79", "vtcm_size_in_mb": 2}
    assert report["options"].items() >= options.items()
    assert re.fullmatch(r"2\.\d+\.\d+", report["qairt_version"])


@pytest.mark.slow
def test_less_vtcm_spills_more():
    model, x = nn.Sequential(nn.Conv2d(32, 32, 1), nn.Softmax(2)), R(1, 32, 256, 128)

    def traffic(**options):
        artifact = fxdsl.compile(model, (x,), target="qnn", options=options, check=False)
        return sum(artifact.report()["ddr_bytes"].values())

    assert traffic(vtcm_mb=1) > traffic()


@pytest.mark.parametrize("options", [{"vtcm_mb": 9}, {"vtcm_mb": 0}, {"context_mb": 4096}])
def test_sizes_that_the_device_lacks_are_refused(options):
    with pytest.raises(fxdsl.CompileError, match=f"'{next(iter(options))}' takes 1 to"):
        fxdsl.compile(nn.Tanh(), (R(2),), target="qnn", options=options)


def test_float16_ports_are_refused_on_a_soc_without_it():
    with pytest.raises(fxdsl.CompileError, match="'io' takes model or quantized"):
        fxdsl.compile(nn.Tanh(), (R(2),), target="qnn:QCM6490", options={"io": "float16"})


def test_a_uint16_input_is_carried_as_int32():
    depth = torch.randint(1 << 16, (4, 8)).to(torch.uint16)
    artifact = assert_on_target("qnn", lambda x: (x.int() + 1, (x.int() // 64).float()), [depth])
    assert artifact.signature("forward")[0][0].storage == np.int32


@pytest.mark.parametrize(
    ("io", "scheme", "dtype"),
    [
        ("float16", None, np.float16),
        ("float16", "a16w8", np.float16),
        ("quantized", "int8", np.uint8),
        ("quantized", "a16w8", np.uint16),
    ],
)
def test_inputs_and_outputs_in_htps_own_types(io, scheme, dtype):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()), R(1, 3, 5, 6)
    quantization = {"quantize": scheme, "calibration": [(x,)]} if scheme else {}
    artifact = assert_on_target("qnn", model, [x], options={"io": io}, **quantization)
    assert [side[0].storage for side in artifact.signature("forward")] == [dtype] * 2
    if io == "quantized":
        assert artifact.report()["ops"].keys() <= {"qnn.Conv2d", "qnn.Transpose", "qnn.Relu"}


def test_each_step_of_the_lowering_has_a_name():
    seen = []
    look = Pass("look", lambda module: seen.append("qnn.Tanh" in str(module)))
    hooks = {"before": {"convert-to-qnn": [look]}, "after": {"lower-to-qnn": [look]}}
    fxdsl.compile(nn.Tanh(), (R(2),), target="qnn", check=False, **hooks)
    assert seen == [False, True]
