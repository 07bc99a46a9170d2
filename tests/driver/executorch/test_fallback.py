"""`fallback=True`: what a target lacks runs on the CPU."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.dialects import nn as ops
from fxdsl.lowering.rules import RuleSet, rule
from fxdsl.targets.pte.reader import Program
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.target import make_target
from tests.support import Call, assert_matches, assert_on_target, eager, export


def in_float64(x):
    return x.double().sin().float()


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        left, right = in_float64(self.first(x)), in_float64(self.second(x).relu())
        return self.second(left * right) + x


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.tensor([1.0, 2.0]))

    def forward(self, x, scale):
        self.total += in_float64(x * scale)
        x.mul_(0.5)
        return {"total": self.total.exp(), "scale": scale}


@pytest.mark.parametrize("target", ["tosa", "qnn"])
def test_the_parts_are_as_few_as_possible(target, tmp_path):
    artifact = assert_on_target(target, Mixed(), (torch.randn(2, 8),), fallback=True)
    report = artifact.report()
    assert report["partitions"] == 2
    assert len(report["cpu"]) == 6
    assert all("float64" in op["reason"] and __file__ in op["source"] for op in report["cpu"])
    artifact.save(tmp_path / "model.pte")
    with pytest.raises(fxdsl.CompileError, match=r"only be saved as a \.pte"):
        artifact.save(tmp_path / ("model.tosa" if target == "tosa" else "model.bin"))


def test_a_model_that_fits_stays_whole():
    artifact = assert_on_target("tosa", nn.Linear(2, 2), (torch.ones(2),), fallback=True)
    assert "cpu" not in artifact.report()


def test_an_int64_that_overflows_never_reaches_the_target():
    def model(ids, x):
        return ((ids * 2**40 + 3) % 1000003 - 5).float() * x.exp()

    assert_on_target("tosa", model, (torch.tensor([7, 900]), torch.rand(2)), fallback=True)


def test_shapes_that_depend_on_data():
    x = torch.tensor([[1.0, -1.0, 2.0], [-1.0, 3.0, 4.0]])
    artifact = assert_on_target("qnn", lambda x: (x.tanh() > 0).nonzero(), [x], fallback=True)
    assert artifact.run(-x).tolist() == [[0, 1], [1, 0]]


def test_a_custom_op_runs_but_needs_an_out_variant_to_be_saved(tmp_path):
    @torch.library.custom_op("fallback_test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)
    artifact = assert_on_target("qnn", lambda x: twice(x.exp()), [torch.rand(2)], fallback=True)
    with pytest.raises(fxdsl.CompileError, match=r"out variants.*twice"):
        artifact.save(tmp_path / "model.pte")


def test_a_float_model_on_an_integer_target_stays_on_the_cpu():
    artifact = assert_on_target(
        "ethos-u55-128", nn.Linear(2, 2), [torch.rand(2)], 100, fallback=True
    )
    assert artifact.report()["partitions"] == 0


@pytest.mark.parametrize("target", ["tosa", "qnn"])
def test_state_and_written_inputs(target):
    model, x = Stateful(), torch.tensor([0.5, 1.0])
    artifact = fxdsl.compile(model, (x.clone(), 3), target=target, fallback=True)
    twin, ours = copy.deepcopy(model), x.clone()
    for _ in range(3):
        assert_matches(twin(x, 3), artifact.run(ours, 3), 40)
        assert_matches(x, ours, 40)


def test_methods_and_sizes_share_their_state():
    writer, reader = Stateful(), Stateful()
    writer.forward = lambda x: writer.total.add_(in_float64(x.exp()).sum(0)) * 2
    reader.forward, reader.total = lambda x: (reader.total * x).tanh(), writer.total
    shapes = {"x": {0: torch.export.Dim("batch")}}
    programs = {
        "write": torch.export.export(writer, (torch.ones(3, 2),), dynamic_shapes=shapes),
        "read": export(reader, [torch.ones(2)]),
    }
    artifact = fxdsl.compile(programs, target="qnn", sizes={"batch": [2, 4]}, fallback=True)
    for x in torch.rand(2, 2), torch.rand(4, 2), torch.rand(2, 2):
        assert_matches(writer(x), artifact.run(x), 40)
        assert_matches(reader(x[0] / 4), artifact.run(x[0] / 4, method="read"), 40)


def test_each_part_is_calibrated_on_what_reaches_it():
    model, samples = Mixed(), [(torch.randn(2, 8),) for _ in range(4)]
    options = {"quantize": "int8", "calibration": iter(samples), "precision": {"first": "a16w8"}}
    artifact = fxdsl.compile(model, samples[0], target="ethos-u85-256", fallback=True, **options)
    assert_matches(eager(model, samples[1]), artifact.run(*samples[1]), 25)
    assert all(figures["vela"]["cycles"] > 0 for figures in artifact.report()["delegates"])


def test_an_op_that_the_cpu_lacks_too_is_refused():
    program = export(lambda x: torch.linalg.eigvalsh(x @ x.t()), [torch.ones(2, 2)])
    with pytest.raises(fxdsl.CompileError, match="eigh"):
        fxdsl.compile(program, target="tosa", fallback=True)


def test_a_generator_may_reuse_its_buffer():
    model, samples = Mixed(), [(torch.randn(2, 8) * scale,) for scale in (1, 1, 0.01)]

    def reusing():
        buffer = torch.empty(2, 8)
        yield from ((buffer.copy_(x),) for (x,) in samples)

    options = {"target": "tosa", "fallback": True, "quantize": "int8", "check": False}
    results = [
        fxdsl.compile(model, samples[0], calibration=data, **options).run(*samples[0])
        for data in (samples, reusing())
    ]
    assert torch.equal(*results)


def test_buffers_of_one_name_in_different_modules_stay_apart():
    def count(x, total):
        return total.add_(in_float64(x.exp())) * 2

    models = {name: Call(count, total=torch.ones(2)) for name in ("first", "second")}
    programs = {name: export(model, [torch.ones(2)]) for name, model in models.items()}
    artifact, x = fxdsl.compile(programs, target="qnn", fallback=True), torch.rand(2)
    for name in ("first", "first", "second"):
        assert_matches(models[name](x), artifact.run(x, method=name), 40)


def test_the_parts_and_the_whole_are_proven():
    artifact = fxdsl.compile(Mixed(), (torch.randn(2, 8),), target="qnn", fallback=True)
    proven = artifact.report()["proof"]["methods"]
    assert list(proven) == ["forward.0", "forward.1", "forward"]
    assert proven["forward"]["calls"][0]["results"]["output 0"]["sqnr"] > 40


def test_rounding_that_the_cpu_magnifies_is_refused():
    model, x = Call(lambda x: (x.exp().double() * 1e4).sin().float()), torch.rand(16)
    with pytest.raises(fxdsl.CompileError, match="magnify their rounding"):
        fxdsl.compile(model, (x,), target="qnn", fallback=True)
    fxdsl.compile(model, (x,), target="qnn", fallback=True, check=False)


def test_what_htps_validator_refuses_goes_to_the_cpu():
    @rule(ops.softmax)
    def lower_softmax_on_any_axis(x, axis, op):
        return qnn.Softmax(x, axis=axis, out=op.output.type)

    base = make_target("qnn")
    target = replace(base, rules=RuleSet.of("mine", lower_softmax_on_any_axis, base.rules))
    model, x = Call(lambda x: x.exp().softmax(0).tanh()), torch.randn(3, 4)
    report = assert_on_target(target, model, [x], 40, fallback=True).report()
    assert [(op["op"], op["reason"][:14]) for op in report["cpu"]] == [
        ("softmax.int", "HTP refuses it")
    ]


def test_channels_last_images_keep_their_order(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), Call(in_float64))
    x = torch.randn(1, 3, 2, 5).to(memory_format=torch.channels_last)
    assert_on_target("qnn", model, [x], fallback=True).save(path := tmp_path / "model.pte")
    method = Program(path.read_bytes()).methods["forward"]
    assert [port.dim_order for port in (*method.inputs, *method.outputs)] == [(0, 2, 3, 1)] * 2
