"""The Python interface."""

import copy
import ctypes
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.dialects.text.storage import load_module
from tests.support import Call, assert_matches, assert_on_target, export, op_counts

TARGETS = ["tosa", "qnn"]
SUFFIX = {"tosa": ".tosa", "qnn": ".pte"}


def small_model():
    model = nn.Sequential(nn.RMSNorm(8), nn.Linear(8, 16), nn.LayerNorm(16)).eval()
    return model, (torch.randn(2, 3, 8),)


@pytest.mark.parametrize("target", TARGETS)
def test_norm_linear_norm(target, tmp_path):
    artifact = assert_on_target(target, *small_model())
    report = json.loads(json.dumps(artifact.report()))
    assert report["methods"]["forward"]["outputs"] == [{"shape": [2, 3, 16], "dtype": "float32"}]
    artifact.save(tmp_path / "model.mlir")
    assert op_counts(load_module(tmp_path / "model.mlir")) == report["ops"]


@pytest.mark.parametrize("target", TARGETS)
def test_views_of_an_int64_result(target):
    assert_on_target(target, lambda x: (x.T, x.expand(4, 2, 3)), [torch.arange(6).view(2, 3)])


def test_every_kind_of_model_gives_the_same_bytes(tmp_path):
    model, inputs = small_model()
    program = export(model, inputs)
    graph, state = str(program.graph), copy.deepcopy(model.state_dict())
    torch.export.save(program, tmp_path / "a model.pt2")
    sources = [(model, inputs), (program,), (tmp_path / "a model.pt2",)]
    for index, source in enumerate([*sources, (fxdsl.import_program(program),)]):
        fxdsl.compile(*source, target="tosa").save(tmp_path / f"{index}.TOSA")
    assert len({path.read_bytes() for path in tmp_path.glob("*.TOSA")}) == 1
    assert str(program.graph) == graph
    assert all(torch.equal(state[name], tensor) for name, tensor in model.state_dict().items())


@pytest.mark.parametrize("target", ["qnn", "ethos-u55-128", "vgf"])
def test_a_binary_holds_no_memory_that_was_never_written(target):
    model, inputs = small_model()
    program, binaries = export(model, inputs), set()
    how = {"quantize": "int8", "calibration": [inputs]} if "ethos" in target else {}
    fill_new_memory = partial(ctypes.CDLL(None).mallopt, -6)  # glibc's M_PERTURB
    try:
        for pattern in (0x11, 0x22):
            fill_new_memory(pattern)
            artifact = fxdsl.compile(program, target=target, check=False, **how)
            binaries.add(bytes(artifact.binary.serialize(".pte")))
    finally:
        fill_new_memory(0)
    assert len(binaries) == 1


def test_compiles_from_threads_do_not_interfere():
    program = export(*small_model())

    def compiled(target):
        artifact = fxdsl.compile(program, target=target)
        return bytes(artifact.binary.serialize(artifact.target.suffixes[0]))

    targets = ["tosa", "qnn", "qnn:SM8750"]
    alone = [compiled(target) for target in targets]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(compiled, targets * 2)) == alone * 2
    assert len(set(alone)) == 3


@pytest.mark.parametrize("target", TARGETS)
def test_later_changes_to_the_weights_do_not_reach_the_artifact(target):
    model, inputs = nn.Linear(200, 200).requires_grad_(False), (torch.randn(1, 200),)
    expected, artifact = model(*inputs), fxdsl.compile(model, inputs, target=target)
    model.weight.zero_()
    assert_matches(expected, artifact.run(*inputs), 50)


def test_run_takes_and_returns_what_the_model_does():
    class Model(nn.Module):
        def forward(self, pair, times, *, shift):
            return {
                "sum": pair[0] * times + pair[1] + shift,
                "nothing": None,
                "ids": [shift.long()],
            }

    args, kwargs = ([torch.randn(3), torch.randn(3)], 2), {"shift": torch.randn(3) * 9}
    artifact = fxdsl.compile(torch.export.export(Model(), args, kwargs), target="tosa")
    result, expected = artifact.run(*args, **kwargs), Model()(*args, **kwargs)
    torch.testing.assert_close(result, expected)
    with pytest.raises(fxdsl.CompileError, match="export fixed argument 2 at 2"):
        artifact.run(args[0], 3, **kwargs)


def test_dict_input_is_matched_by_key_not_by_order():
    inputs = {"a": torch.randn(3), "b": torch.randn(3)}
    artifact = fxdsl.compile(Call(lambda d: d["a"] - d["b"]), (inputs,), target="tosa")
    result = artifact.run({"b": inputs["b"], "a": inputs["a"]})
    torch.testing.assert_close(result, inputs["a"] - inputs["b"])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([torch.ones(4, dtype=torch.int64)], r"must be tensor<3xi64>, but has shape \[4\]"),
        ([torch.ones(3)], "dtype float32"),
        ([], "takes 1 input"),
        ([torch.tensor([1, 2, 2**40])], "do not fit int32"),
    ],
)
def test_wrong_inputs_are_refused(inputs, message):
    artifact = fxdsl.compile(Call(lambda x: x + 1), (torch.arange(3),), target="tosa")
    with pytest.raises(fxdsl.CompileError, match=message):
        artifact.run(*inputs)


def test_nan_is_refused_where_the_input_is_quantized():
    model, inputs = small_model()
    artifact = fxdsl.compile(model, inputs, target="tosa", quantize="int8", calibration=[inputs])
    with pytest.raises(fxdsl.CompileError, match="input 0 has NaN"):
        artifact.run(inputs[0] * torch.nan)


@pytest.mark.parametrize("target", TARGETS)
def test_one_error_lists_what_the_importer_and_the_target_refuse(target):
    class Model(nn.Module):
        def forward(self, x):
            values = torch.linalg.svdvals(x)
            return values.tanh(), x.double().exp()

    with pytest.raises(fxdsl.CompileError) as error:
        fxdsl.compile(Model(), (torch.randn(3, 3),), target=target)
    first, second = error.value.refusals
    assert "svdvals" in first.op and "float64" in second.reason
    assert (second.location.file, second.location.line) == (__file__, first.location.line + 1)


def test_wrong_suffix_leaves_the_file_alone(tmp_path):
    (path := tmp_path / "model.bin").write_text("old")
    with pytest.raises(fxdsl.CompileError, match=r"files for tosa end in \.tosa"):
        fxdsl.compile(*small_model(), target="tosa").save(path)
    assert path.read_text() == "old"


def test_unknown_target_suggests_the_nearest():
    with pytest.raises(fxdsl.CompileError, match="did you mean 'tosa'"):
        fxdsl.compile(*small_model(), target="tossa")


def test_working_on_ir_does_not_import_torch():
    code = "import sys, fxdsl.driver.catalog as r; r.all_passes(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
