"""The ways in which ExecuTorch's QNN runtime gives wrong answers without a word, and our errors."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.dialects import nn as ops
from fxdsl.dialects.errors import Unsupported
from fxdsl.dialects.text.parser import parse_module
from fxdsl.lowering.rules import RuleSet, rule
from fxdsl.targets.isolation import run_isolated
from fxdsl.targets.qnn import htp
from fxdsl.targets.qnn.dialect import declare_wrapper
from fxdsl.targets.qnn.runner import load_runtime
from fxdsl.targets.qnn.target import load, make_target
from tests.support import Call, assert_matches, assert_on_target, eager, export

R = torch.randn
SIGNATURES = {
    "inputs bind in order, past ten": (
        lambda *xs: torch.cat(xs[::-1]), *(torch.full([2], float(i)) for i in range(12)),
    ),
    "unused inputs": (
        lambda a, b, c, d, e: b - d, R(3), R(3), torch.tensor([1]), R(3), torch.tensor([True]),
    ),
    "outputs in another order than they are made": (
        lambda x: ((y := x + 1), (z := y * 2), z.exp())[::-1], R(4),
    ),
    "duplicate outputs": (lambda x: (x + 1, x.exp(), x + 1, x.argmax(), x.argmax()), R(4)),
    "constant outputs": (
        lambda x: (torch.arange(3), x + 1, torch.tensor([1e9, -torch.inf]), torch.tensor(True)),
        R(2),
    ),
    "passed-through outputs": (
        lambda x, n, b: (n, x, b, x * 2, x), R(2, 3), torch.tensor([-5, 1 << 30]), R(3) > 0,
    ),
    "no inputs": (lambda: torch.ones(2, 3).cumsum(1),),
    "no output depends on an input": (lambda x: torch.full_like(x, 2), R(3)),
    "empty tensors": (
        lambda e, x: (e + 1, torch.cat([e, x]) * 2, e.sum(0), x[:0]), R(0, 3), R(2, 3),
    ),
    "only empty tensors": (lambda e: e * 2, R(0, 3)),
    "int64": (lambda n: (n * 3 - 1, n > 2, n.float()), torch.tensor([1, 2, 3, -4])),
    "rank 0": (lambda x, n: (x * 2, n + 1), R(()), torch.tensor(4)),
    "not contiguous": (lambda x: x + 1, R(3, 4).T),
}  # fmt: skip


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    model, *inputs = SIGNATURES[name]
    assert_on_target("qnn", model, inputs, decibels=50)


class Counter(nn.Module):
    """Its names are those on which the runtime acts."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mutbuf_0", torch.tensor([10.0, 20, 30]))
        self.register_buffer("output_1", torch.tensor(7))
        self.input_5 = nn.Parameter(R(3))

    def forward(self, mutbuf_1, input_0):
        before = self.mutbuf_0.clone()
        self.mutbuf_0.copy_(self.mutbuf_0.flip(0) + mutbuf_1)
        self.output_1.add_(1)
        input_0.mul_(2)
        return before * self.input_5, self.output_1 * 2


def test_state_starts_from_its_values_and_inputs_are_written_back():
    model, x = Counter(), R(3)
    artifact = fxdsl.compile(model, (x, torch.ones(2)), target="qnn")
    first = eager(model, (x, torch.ones(2)))
    ours, theirs = torch.ones(2), torch.ones(2)
    for _ in range(3):
        assert_matches(model(x, theirs), artifact.run(x, ours), 50)
    assert_matches(theirs, ours, 50)
    artifact.reset()
    assert_matches(first, artifact.run(x, ours), 50)


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(512, 512)
        self.register_buffer("total", R(512))

    def forward(self, x):
        return self.total.add_(self.linear(x).sum(0)) * 1


def test_methods_share_weights_and_state():
    model, inputs = Accumulator().requires_grad_(False), {"prefill": R(8, 512), "decode": R(1, 512)}
    programs = {name: export(model, [x]) for name, x in inputs.items()}
    artifact = fxdsl.compile(programs, target="qnn")
    shared = artifact.binary.serialize(".pte")
    assert len(shared) < 1.3 * 2 * model.linear.weight.numel()
    with pytest.raises(fxdsl.CompileError, match="qnn:unshared"):
        load(shared, ".pte")
    saved = load(fxdsl.compile(programs, target="qnn:unshared").binary.serialize(".pte"), ".pte")
    for name in ("prefill", "decode", "decode", "prefill"):
        x = inputs[name]
        assert_matches(
            [model(x)] * 2, [artifact.run(x, method=name), saved.run([x.numpy()], name)], 50
        )


_STOCK_RUNTIME = """
import sys, torch
from fxdsl.targets.qnn.runner import load_runtime

programs = [load_runtime()._load_program(path) for path in sys.argv[1:]]
methods = [program.load_method("forward") for program in programs]
print([round(method([torch.ones(1)])[0].item()) for method in methods])
"""


def test_two_programs_live_in_one_stock_runtime(tmp_path):
    """It keeps contexts by their signature, so equal ones would run the first model twice."""
    paths = [tmp_path / f"{factor}.pte" for factor in (2, 3)]
    for path in paths:
        model = Call(lambda x, factor: x * factor, factor=torch.tensor(float(path.stem)))
        fxdsl.compile(model, (torch.ones(1),), target="qnn").save(path)
    done = subprocess.run([sys.executable, "-c", _STOCK_RUNTIME, *paths], capture_output=True)
    assert done.stdout.decode().splitlines()[-1:] == ["[2, 3]"], done.stderr


@pytest.mark.parametrize("suffix", [".pte", ".bin"])
def test_saved_file_runs(suffix, tmp_path):
    inputs = R(2, 3), R(4), torch.tensor([4, 5])
    model = Call(lambda x, unused, n: (n + 1, x.tanh()))
    artifact = fxdsl.compile({"my method é": export(model, inputs)}, target="qnn")
    artifact.save(path := tmp_path / f"model{suffix}")
    runner = load(path.read_bytes(), suffix)
    arrays = [x.numpy() for x in inputs]
    assert_matches(eager(model, inputs), runner.run(arrays), 50)
    with pytest.raises(fxdsl.CompileError, match="input 2 must be tensor<2xi64>"):
        runner.run([*arrays[:2], arrays[2].astype(np.int32)])
    with pytest.raises(fxdsl.CompileError, match="beyond i32"):
        runner.run([*arrays[:2], arrays[2] << 32])
    with pytest.raises(fxdsl.CompileError, match="not a whole"):
        load(path.read_bytes()[:300], suffix)


def test_compiles_from_threads_for_several_socs_are_independent_and_quiet(capfd):
    x = R(4, 64)
    program = export(nn.Linear(64, 64), [x])
    targets = ["qnn", "qnn:SM8750", "qnn:sm8550"]

    def build(target):
        return fxdsl.compile(program, target=target)

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(build, targets))
    contexts = [bytes(artifact.binary.serialize(".bin")) for artifact in together]
    assert len(set(contexts)) == 3
    assert contexts[1] == bytes(build(targets[1]).binary.serialize(".bin"))
    for artifact in together:
        assert_matches(program.module()(x), artifact.run(x), 50)
    assert together[0].report()["ddr_bytes"]["read"] >= 64 * 64 * 2
    assert capfd.readouterr() == ("", "")


def test_callers_own_use_of_qnn_does_not_interfere():
    """A fork of such a process would compile for the caller's SoC, and hang in the emulator."""
    x = R(4, 64)
    program = export(nn.Linear(64, 64), [x])

    def build():
        artifact = fxdsl.compile(program, target="qnn:SM8750")
        return bytes(artifact.binary.serialize(".bin")), artifact.run(x).tolist()

    def build_beside_a_running_model():
        data = fxdsl.compile(program, target="qnn:SM8550").binary.serialize(".pte")
        method = load_runtime()._load_program_from_buffer(data).load_method("forward")
        method([x])
        return build()

    assert run_isolated("a user's process", build_beside_a_running_model) == build()


def test_refusals_of_htp_come_as_one_error_with_lines():
    module = parse_module("""
    func.func @forward(%x: tensor<2x3xf32>, %n: tensor<2xi32>) -> (tensor<2x3xf32>, tensor<2xi32>) {
      %a = qnn.Softmax %x {axis = 0} : tensor<2x3xf32> loc("model.py":3:0)
      %b = qnn.Tanh %n : tensor<2xi32> loc("model.py":4:0)
      func.return %a, %b : tensor<2x3xf32>, tensor<2xi32>
    }""")
    with pytest.raises(Unsupported, match=r"(?s)2 ops.*model.py:3: qnn.Softmax.*model.py:4: qnn.T"):
        make_target("qnn").emit(module)


def test_op_of_a_user_by_its_package():
    """Building a package takes Qualcomm's SDK, so the user's op here is from QNN's own."""
    squared = declare_wrapper("ElementWiseSquaredDifference", "a b")

    @rule(ops.maximum)
    def lower_as_squared_difference(a, b, op):
        return squared(a, b, out=op.output.type)

    base = make_target("qnn")
    target = replace(base, rules=RuleSet.of("mine", lower_as_squared_difference, base.rules))
    model, x, y = Call(torch.maximum), R(5), R(5)
    artifact = fxdsl.compile(model, (x, y), target=target, check=False)  # it is no maximum
    assert_matches((x - y) ** 2, artifact.run(x, y), 50)
    missing = replace(target, packages=(htp.OpPackage("Mine", "provider", "libMine.so"),))
    with pytest.raises(fxdsl.CompileError, match="op package Mine: no file 'libMine"):
        fxdsl.compile(model, (x, y), target=missing)


def test_unknown_soc():
    with pytest.raises(fxdsl.CompileError, match="did you mean 'qnn:SM8750'"):
        make_target("qnn:SM8751")


def test_libraries_come_from_the_sdk_root(tmp_path, monkeypatch):
    wheel, folder = htp.library_folder(), tmp_path / "lib" / "x86_64-linux-clang"
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    with pytest.raises(fxdsl.CompileError, match="QNN_SDK_ROOT is set, but"):
        fxdsl.compile(nn.Tanh(), (R(2),), target="qnn")
    folder.parent.mkdir()
    folder.symlink_to(wheel)
    assert_on_target("qnn", nn.Tanh(), [R(2)])


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.delenv("QNN_SDK_ROOT", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    with pytest.raises(fxdsl.CompileError, match=r"fxdsl\[qnn\]"):
        fxdsl.compile(nn.Tanh(), (R(2),), target="qnn")
