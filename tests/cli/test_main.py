"""`fxdsl import`, `compile`, `run`, `compare` and `reduce`."""

import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from fxdsl.dialects.function import all_ops
from fxdsl.dialects.text.storage import load_module
from tests.support import Call, assert_matches, eager

IDS, X = torch.tensor([[1, 5, 2]]), torch.linspace(-2, 2, 48).reshape(1, 3, 16)
WRONG_RULE = """from fxdsl.dialects import nn
from fxdsl.lowering.rules import rule

@rule(nn.tanh)
def drop_tanh(x):
    return x
"""


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = torch.nn.Embedding(8, 16), torch.nn.Linear(16, 16)

    def forward(self, ids, x):
        return torch.tanh(self.layer(self.table(ids) + x))


def save(path, model, *inputs, **options):
    torch.export.save(torch.export.export(model, inputs, **options), path)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    save(path := tmp_path_factory.mktemp("model") / "m.pt2", model := Model(), IDS, X)
    return path, eager(model, (IDS, X))


@pytest.fixture
def expected(run, exported):
    """Puts `m.pt2` and its inputs `in.npz` in the folder, and gives PyTorch's result on them."""
    shutil.copy(exported[0], "m.pt2")
    np.savez("in.npz", IDS.numpy(), X.numpy())
    return exported[1]


@pytest.mark.parametrize(
    ("target", "output", "decibels"),
    [("tosa", "m.tosa", 60), ("tosa", "m.mlir", 60), ("qnn", "m.pte", 30), ("qnn", "m.bin", 30)],
)
def test_compile_and_run(run, expected, target, output, decibels):
    outcome = run(f"fxdsl compile m.pt2 --target {target} --check -o", f"my {output}").succeeds()
    assert outcome.out == "" and outcome.err.splitlines()[1:] == [f"{target} matches PyTorch"]
    run("fxdsl run", f"my {output}", "-i", "in.npz", "-o", "out.npy").succeeds()
    assert_matches(expected, np.load("out.npy"), decibels)
    assert "output 0: tensor<1x3x16xf32>" in run("fxdsl run", f"my {output}").succeeds().out


def test_ir_compiles_to_the_same_bytes_from_a_file_and_from_a_pipe(run, expected):
    run("fxdsl compile m.pt2 -t tosa -o direct.tosa").succeeds()
    run("fxdsl import m.pt2 -o m.mlir").succeeds()
    assert (
        "the interpreter" in run("fxdsl compile m.mlir -t tosa -o file.tosa --check").succeeds().err
    )
    run("fxdsl compile - -t tosa -o pipe.tosa", stdin=run("fxdsl import m.pt2").out).succeeds()
    assert len({path.read_bytes() for path in Path().glob("*.tosa")}) == 1


@pytest.mark.parametrize("inputs", ["named.npz", "ids.npy -i x.npy", "ids.npy -i foreign.npy"])
def test_the_forms_of_inputs(run, expected, inputs):
    np.savez_compressed("named.npz", x=X.numpy(), ids=IDS.numpy())
    np.save("ids.npy", IDS.numpy())
    np.save("x.npy", X.numpy())
    np.save("foreign.npy", np.asfortranarray(X.numpy().astype(">f4")))
    run(f"fxdsl run m.pt2 -o out.npz -i {inputs}").succeeds()
    assert_matches(expected, np.load("out.npz")["arr_0"], 90)


def test_a_failed_check_writes_nothing(run, expected):
    Path("wrong.py").write_text(WRONG_RULE)
    Path("m.tosa").write_text("before")
    command = "fxdsl compile m.pt2 -t tosa -o m.tosa --check --load wrong.py"
    run(command).is_refused("rule drop-tanh in pass canonicalize changed")
    assert Path("m.tosa").read_text() == "before"
    run(command, "--min-snr=-20").succeeds()


def test_check_follows_state_written_inputs_and_keywords(run):
    class Stateful(Call):
        def forward(self, x, times, *, scale):
            self.total.add_(x)
            x.mul_(times)
            return {"sum": self.total * scale, "positive": x > 0, "times": times}

    model = Stateful(None, total=torch.ones(4))
    save("s.pt2", model, torch.randn(4), 3, kwargs={"scale": torch.randn(4)})
    outcome = run("fxdsl compile s.pt2 -t tosa -o s.tosa --check").succeeds()
    assert outcome.err.count("output ") == 3


def test_calibration_skips_arguments_that_export_fixed(run):
    save("c.pt2", Call(lambda x, times, y: x * times + y), X, 3, -X)
    np.savez("data.npz", X, -X)
    run(
        "fxdsl compile c.pt2 -t tosa -o c.tosa --quantize int8 --calibration data.npz --check"
    ).succeeds()


def test_sizes(run):
    batch = torch.export.Dim("batch", max=16)
    save("d.pt2", torch.nn.Linear(4, 2), torch.randn(3, 4), dynamic_shapes=[{0: batch}])
    run("fxdsl compile d.pt2 -t tosa -o d.tosa --size input_dim0=5 --check").succeeds()
    assert "tensor<5x2xf32>" in run("fxdsl run d.tosa").succeeds().out
    run("fxdsl compile d.pt2 -t tosa -o d.tosa --size batch=5").is_refused("input_dim0")
    run("fxdsl compile d.pt2 -t tosa -o d.tosa --check").is_refused("--size input_dim0=N")
    several = run("fxdsl compile d.pt2 -t tosa -o d.tosa --size input_dim0=2,3 --check").succeeds()
    assert "output 0 of forward_input_dim03" in several.err
    assert "tensor<3x2xf32>" in run("fxdsl run d.tosa --method forward_input_dim03").succeeds().out
    assert "{input_dim0}x4" in run("fxdsl-opt", stdin=run("fxdsl import d.pt2").out).succeeds().out


@pytest.mark.parametrize("combine", [np.stack, np.concatenate])
def test_quantize(run, expected, combine):
    np.savez("data.npz", ids=combine([IDS, IDS + 1]), x=combine([X, -X]))
    options = "--quantize int8 --calibration data.npz --precision layer=a16w8"
    run(f"fxdsl compile m.pt2 -t tosa -o m.mlir {options} --check --min-snr 25").succeeds()
    assert "xi16>" in Path("m.mlir").read_text() or "<i16" in Path("m.mlir").read_text()


def test_fallback(run):
    save("f.pt2", Call(lambda x: torch.sin(x.exp().double()).float() * 2), torch.randn(4))
    run("fxdsl compile f.pt2 -t qnn -o f.pte").is_refused("f64")
    run("fxdsl compile f.pt2 -t qnn -o f.pte --fallback --check").succeeds()
    assert "tensor<4xf32>" in run("fxdsl run f.pte").succeeds().out


def test_ethos_u_is_checked_here_but_runs_on_its_device(run, stored_sample):
    np.save("data.npy", np.random.default_rng(0).standard_normal((4, 10), "f4"))
    options = "-t ethos-u85-256 --quantize int8 --calibration data.npy --check --summary"
    assert "cycles" in run(f"fxdsl compile {options} -o m.pte", stored_sample).succeeds().out
    run("fxdsl run m.pte").is_refused("m.pte")


def test_workbench_options_reach_a_compile(run, expected):
    options = "--report r.html --timing --verify-numerics --summary"
    outcome = run(f"fxdsl compile m.pt2 -t tosa -o m.tosa {options}").succeeds()
    assert "lower-to-tosa" in outcome.err and "lower-to-tosa" in Path("r.html").read_text()
    assert "tanh" in outcome.out


def test_compare(run, expected):
    assert "layer" in run("fxdsl compare m.pt2 -t tosa -i in.npz").succeeds().out


def test_reduce(run, expected):
    Path("wrong.py").write_text(WRONG_RULE)
    run("fxdsl reduce m.pt2 -p canonicalize -o small.mlir").is_refused()
    run("fxdsl reduce m.pt2 -p canonicalize --load wrong.py -o small.mlir").succeeds()
    assert [op.name for op in all_ops(load_module("small.mlir"))] == ["nn.tanh"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compil m.pt2", "did you mean 'compile'"),
        ("compile m.pt2 -o m.tosa", "--target"),
        ("compile m.pt2 --targt tosa -o m.tosa", "did you mean '--target'"),
        ("compile m.pt2 -t tossa -o m.tosa", "did you mean 'tosa'"),
        ("compile m.pt2 -t qnn:SM865 -o m.pte", "did you mean 'qnn:SM8650'"),
        ("compile absent.pt2 -t tosa -o m.tosa", "cannot read absent.pt2"),
        ("compile absent.pt2 -t tosa -o m.bin", "must end in .tosa or"),
        ("compile absent.pt2 -t tosa -o no/m.tosa", "no writable folder"),
        ("compile m.pt2 -t tosa -o m.tosa --size batch", "expected NAME=VALUE"),
        ("compile m.pt2 -t tosa -o m.tosa --quantize int8", "--calibration"),
        ("compile m.pt2 -t tosa -o m.tosa --calibration in.npz", "--quantize"),
        ("compile m.pt2 -t tosa -o m.tosa --quantize int9 --calibration in.npz", "'int8'"),
        ("import m.pt2 -o m.pt2", "must end in .mlir"),
        ("run m.pt2 --method forwards", "did you mean 'forward'"),
        ("run m.pt2 -o out.txt", "must end in .npz or .npy"),
    ],
)
def test_mistakes(run, expected, arguments, message):
    Path("m.tosa").write_text("before")
    run(f"fxdsl {arguments}").is_refused(message)
    assert Path("m.tosa").read_text() == "before"


@pytest.mark.parametrize("model", ["m.pt2", "m.tosa"])
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([IDS], "takes 2 input(s), but got 1"),
        ([IDS, X, X], "takes 2 input(s), but got 3"),
        ([IDS, X[0]], "input 1 must be tensor<1x3x16xf32>, but has shape [3, 16]"),
        ([IDS, X.double()], "dtype float64"),
        ([IDS + 2**40, X], ""),
    ],
)
def test_inputs_that_do_not_fit(run, expected, model, arrays, message):
    if model == "m.tosa":
        run("fxdsl compile m.pt2 -t tosa -o m.tosa").succeeds()
    np.savez("bad.npz", *arrays)
    run(f"fxdsl run {model} -i bad.npz").is_refused(message)


def test_arrays_that_are_misnamed_or_misshapen(run, expected):
    np.savez("misplaced.npz", x=X, tokens=IDS)
    run("fxdsl run m.pt2 -i misplaced.npz").is_refused("name the arrays ids, x")
    np.savez("data.npz", IDS, X.transpose(1, 2))
    command = "fxdsl compile m.pt2 -t tosa -o m.tosa --quantize int8 --calibration data.npz"
    run(command).is_refused("samples of shape [1, 3, 16]")


class Marker:
    """Leaves a file behind if it is ever unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("file", ["object.npy", "object.npz", "pickle.npy", "cut.npz", "empty.npy"])
def test_array_files_are_data(run, stored_sample, file):
    np.save("object.npy", np.array([Marker()]))
    np.savez("object.npz", np.array([Marker()]))
    Path("pickle.npy").write_bytes(pickle.dumps(Marker()))
    Path("cut.npz").write_bytes(Path("object.npz").read_bytes()[:100])
    Path("empty.npy").touch()
    run("fxdsl run", stored_sample, "-i", file).is_refused(f"{file} is not a whole")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("file", ["cut.pt2", "empty.pt2", "state.pt", "model.onnx", "in.npz"])
def test_files_that_are_not_models(run, expected, file):
    Path("cut.pt2").write_bytes(Path("m.pt2").read_bytes()[:2000])
    Path("empty.pt2").touch()
    torch.save(Model().state_dict(), "state.pt")
    Path("model.onnx").write_bytes(b"\x08\x08\x12\x07pytorch")
    assert run(f"fxdsl compile {file} -t tosa -o m.tosa").is_refused(file).err.count("\n") == 1


@pytest.mark.parametrize("suffix", [".tosa", ".pte", ".bin"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_compiled_files_that_are_cut_short(run, stored_sample, suffix, kept):
    target, path = "tosa" if suffix == ".tosa" else "qnn", Path(f"m{suffix}")
    run(f"fxdsl compile -t {target} -o {path}", stored_sample).succeeds()
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    run("fxdsl run", path).is_refused(path.name)


@pytest.mark.parametrize(
    ("target", "package", "extra"),
    [("qnn", "onnxruntime_qnn", "qnn"), ("ethos-u85-256", "ethosu", "ethos-u")],
)
def test_a_missing_extra_is_named(run, stored_sample, monkeypatch, target, package, extra):
    monkeypatch.delenv("QNN_SDK_ROOT", raising=False)
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    np.save("data.npy", np.ones((2, 10), "f4"))
    command = f"fxdsl compile -t {target} -o m.pte --quantize int8 --calibration data.npy"
    run(command, stored_sample).is_refused(f"fxdsl[{extra}]")
