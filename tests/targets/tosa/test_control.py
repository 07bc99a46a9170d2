"""State, several methods and control flow."""

import copy

import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.targets.tosa.target import load
from tests.support import assert_matches, export
from tests.targets.tosa.arm_tools import check, validate


class Counters(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.tensor([1.0, 2.0]))
        self.register_buffer("twin", torch.tensor([1.0, 2.0]))
        self.register_buffer("latest", torch.tensor([7.0, 8.0]))
        self.register_buffer("calls", torch.tensor(5))

    def forward(self, x):
        previous = self.latest.clone()
        self.total += x
        self.twin *= self.total
        self.latest.copy_(x)
        self.calls += 1
        return self.twin + previous, self.total.exp() * self.calls


class Method(nn.Module):
    def __init__(self, layer, cache):
        super().__init__()
        self.layer = layer
        self.register_buffer("cache", cache)

    def forward(self, x, places):
        self.cache.index_copy_(0, places, self.layer(x))
        return self.cache.sum(0)


def test_state_starts_from_its_real_value_and_persists():
    model, x = Counters(), torch.tensor([0.5, -1.0])
    artifact = fxdsl.compile(model, (x,), target="tosa")
    assert "tosa.variable_write @total" in validate(artifact.binary.serialize(".tosa"))
    for _ in range(2):
        twin = copy.deepcopy(model)
        for step in range(3):
            assert_matches(twin(x + step), artifact.run(x + step), 100)
        artifact.reset()


def test_the_saved_file_runs_as_it_is():
    import tosa_reference_model

    from fxdsl.targets.isolation import run_isolated

    model, x = Counters(), torch.tensor([0.5, -1.0])
    data = bytes(fxdsl.compile(model, (x,), target="tosa").binary.serialize(".tosa"))
    outputs = run_isolated("it", lambda: tosa_reference_model.run(data, [x.numpy()])[0])
    assert_matches(model(x), [output.view("float32") for output in outputs], 100)


def test_methods_share_weights_and_state():
    model = Method(nn.Linear(200, 200), torch.randn(4, 200))
    calls = {
        "prefill": (torch.randn(2, 200), torch.tensor([0, 1])),
        "main": (torch.randn(1, 200), torch.tensor([3])),
    }
    artifact = fxdsl.compile({name: export(model, x) for name, x in calls.items()}, target="tosa")
    data = bytes(artifact.binary.serialize(".tosa"))
    validate(data)
    assert len(data) < 1.1 * model.layer.weight.nbytes
    runner = load(data, ".tosa")
    for name in ("main", "prefill", "main"):
        x, places = calls[name]
        with torch.no_grad():
            assert_matches(
                model(x, places), runner.run([x.numpy(), places.int().numpy()], name), 90
            )
    with pytest.raises(fxdsl.CompileError, match="did you mean 'prefill'"):
        runner.run([], "prefil")


@pytest.mark.parametrize("sign", [1, -1])
def test_cond(sign):
    def model(x, y):
        def nested(x, y):
            return torch.cond(y.sum() > 0, lambda: x.sin(), lambda: x * 2), y + 1

        return torch.cond(x.sum() > 0, nested, lambda x, y: (x - y, y.clone()), (x, y))

    assert check(model, sign * torch.rand(3), torch.rand(3))["tosa.cond_if"] == 2


@pytest.mark.parametrize("count", [0, 3])
def test_while_loop(count):
    def model(x, limit):
        start = torch.zeros((), dtype=torch.int32), x * 2
        return torch.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, y * x + 1), start)

    limit = torch.tensor(count, dtype=torch.int32)
    assert check(model, torch.randn(2, 3), limit)["tosa.while_loop"] == 1


@pytest.mark.parametrize("scheme", ["int8", "a16w8"])
def test_quantized_state_and_branches(scheme):
    model = nn.Module()
    model.register_buffer("cache", torch.linspace(-1, 1, 8))

    def forward(x):
        y = torch.cond(x.sum() > 0, torch.tanh, lambda x: x * x, (x + model.cache,))
        model.cache.copy_(y * 0.5)
        return y

    model.forward, samples = forward, [(torch.linspace(-1, 1, 8) + shift,) for shift in (0.3, -0.3)]
    artifact = fxdsl.compile(model, samples[0], target="tosa", quantize=scheme, calibration=samples)
    validate(artifact.binary.serialize(".tosa"), "pro_int", "int16,variable,controlflow")
    for sample in samples:
        assert_matches(model(*sample), artifact.run(*sample), 25)


@pytest.mark.parametrize("count", [6, pytest.param(3000, marks=pytest.mark.slow)])
def test_of_repeated_indices_the_last_write_stays(count):
    inputs = torch.randn(4, 3), torch.randint(3, (count,)), torch.randn(count, 3)
    assert check(lambda x, i, rows: x.index_put((i,), rows), *inputs)["tosa.scatter"] == 1


def test_a_run_of_indices_needs_no_spare_rows():
    def model(x, start, rows):
        return x.index_copy(0, start + torch.arange(3), rows)

    assert not check(model, torch.randn(8, 2), torch.tensor([4]), torch.randn(3, 2))["tosa.pad"]
