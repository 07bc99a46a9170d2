"""VGF files, run by Arm's scenario runner on its emulation of Vulkan's ML extensions."""

import json
import os
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.dialects.function import function_named
from fxdsl.driver.io.port_types import to_target
from fxdsl.targets.tosa import vgf
from tests.support import assert_matches, eager, export

PACKAGES = Path(sysconfig.get_path("platlib"))
LAYERS = ("Graph", "Tensor")
FORMATS = {"float32": "R32_SFLOAT", "int8": "R8_SINT", "int32": "R32_SINT"}


def run_vgf(artifact, arrays, folder):
    """The stored outputs of the saved file. It needs a Vulkan driver such as Mesa's lavapipe."""
    artifact.save(folder / "model.vgf")
    function = function_named(artifact.module)
    resources, bindings = [{"graph": {"uid": "graph", "src": "model.vgf"}}], []
    for index, value in enumerate((*function.inputs, *function.outputs)):
        port = {"uid": str(index), "dims": value.shape, "shader_access": "readwrite"}
        port["format"] = f"VK_FORMAT_{FORMATS[value.type.storage.name]}"
        port["src" if index < len(arrays) else "dst"] = f"{index}.npy"
        resources.append({"tensor": port})
        bindings.append({"set": 0, "id": index, "resource_ref": str(index)})
    for index, array in enumerate(arrays):
        np.save(folder / f"{index}.npy", array)
    commands = [{"dispatch_graph": {"graph_ref": "graph", "bindings": bindings}}]
    (folder / "scenario.json").write_text(
        json.dumps({"resources": resources, "commands": commands})
    )
    layers = PACKAGES / "emulation_layer" / "deploy"
    # Older loaders stack the layers in the order in which they find them.
    manifests = [layers / f"share/vulkan/explicit_layer.d/VkLayer_{name}.json" for name in LAYERS]
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(layers / "lib"),
        "VK_LAYER_PATH": ":".join(map(str, manifests)),
        "VK_INSTANCE_LAYERS": ":".join(f"VK_LAYER_ML_{name}_Emulation" for name in LAYERS),
    }
    runner = PACKAGES / "scenario_runner" / "binaries" / "bin" / "scenario-runner"
    command = [runner, "--scenario", "scenario.json"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return [np.load(folder / f"{index}.npy") for index in range(len(arrays), len(bindings))]


@pytest.fixture
def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 5), nn.Tanh())
    return model, torch.randn(1, 3, 4, 4)


def test_a_float_model_runs_on_vulkan(network, tmp_path):
    model, x = network
    artifact = fxdsl.compile(model, (x,), target="vgf")
    assert_matches(eager(model, (x,)), run_vgf(artifact, [x.numpy()], tmp_path), 90)


def test_an_integer_model_runs_on_vulkan_as_on_the_reference_model(network, tmp_path):
    model, x = network
    artifact = fxdsl.compile(model, (x,), target="vgf", quantize="int8", calibration=[(x,)])
    assert_matches(eager(model, (x,)), artifact.run(x), 25)
    runner, types = artifact.binary.load(), artifact.conventions["forward"].input_types
    stored = to_target([x.numpy()], types, [v.type for v in function_named(artifact.module).inputs])
    assert stored[0].dtype == np.int8
    assert_matches(runner.run(stored), run_vgf(artifact, stored, tmp_path), None)


def test_the_vgf_library_that_executorch_pins_accepts_the_file(network, tmp_path):
    assert version("ai-ml-sdk-vgf-library") == "0.9.0"
    fxdsl.compile(network[0], (network[1],), target="vgf").save(path := tmp_path / "model.vgf")
    reader = PACKAGES / "vgf_lib" / "binaries" / "bin" / "vgf_dump"
    header = json.loads(subprocess.check_output([reader, "-i", path]))["header"]
    assert (header["major"], header["minor"]) == vgf.NEWEST_FORMAT


def test_a_converter_of_a_newer_format_is_refused(network, monkeypatch):
    monkeypatch.setattr(vgf, "NEWEST_FORMAT", (0, 3))
    with pytest.raises(fxdsl.CompileError, match=r"runtime cannot load.*fxdsl\[vgf\]"):
        fxdsl.compile(network[0], (network[1],), target="vgf")


def test_state_needs_a_pte(tmp_path):
    from executorch.exir._serialize._program import deserialize_pte_binary

    model = nn.Module()
    model.register_buffer("total", torch.ones(2))
    model.forward = lambda x: model.total.add_(x) * 2
    artifact = fxdsl.compile(model, (torch.ones(2),), target="vgf")
    with pytest.raises(fxdsl.CompileError, match=r"save this as a \.pte"):
        artifact.save(tmp_path / "model.vgf")
    program = deserialize_pte_binary(artifact.binary.serialize(".pte")).program
    assert [delegate.id for delegate in program.execution_plan[0].delegates] == ["VgfBackend"]
    assert program.backend_delegate_data[0].data == artifact.binary.delegate.blob


def test_a_loop_of_unknown_length_is_refused():
    def loop(x):
        return torch.while_loop(lambda y: y.sum() < 9, lambda y: (y * 2,), (x,))

    program = export(loop, [torch.ones(2)])
    with pytest.raises(fxdsl.CompileError, match="no branches or loops"):
        fxdsl.compile(program, target="vgf")


def test_a_missing_converter_names_the_extra(network, monkeypatch):
    monkeypatch.setitem(sys.modules, "model_converter", None)
    with pytest.raises(fxdsl.CompileError, match=r"fxdsl\[vgf\]"):
        fxdsl.compile(network[0], (network[1],), target="vgf")
