"""State and constant methods under ExecuTorch's `Module`, which Android and iOS apps use."""

import numpy as np
import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.targets.pte.reader import Program
from fxdsl.targets.qnn.target import load
from fxdsl.targets.tosa.runner import ReferenceModel
from tests.support import Call, assert_matches, export
from tests.targets.pte.stock_runtime import in_stock_runtime

CALLS = [("write", 1.0), ("read", 2.0), ("write", 3.0), ("read", 4.0)]


def sharing_methods(on_cpu=False):
    """`total` is in both methods, and `calls` in one."""
    total, calls = torch.tensor([100.0, 200.0]), torch.tensor([5.0])

    def write(x, total, calls):
        return total.add_(x.double().sqrt().float() if on_cpu else x) * calls.add_(1)

    models = {
        "write": Call(write, total=total, calls=calls),
        "read": Call(lambda x, total: total * x, total=total),
    }
    return models, {name: export(model, [torch.ones(2)]) for name, model in models.items()}


def _run_with_state(runtime, data):
    module = runtime._load_for_executorch_from_buffer(data)
    with pytest.raises(RuntimeError):  # a call without the state never sees zeros
        module.run_method("read", [torch.ones(2)])
    results = []
    for _ in range(2):
        state = module.run_method("get_initial_state", [], clone_outputs=False)
        results += [module.run_method(m, [torch.full([2], x), *state])[0].numpy() for m, x in CALLS]
    return results


@pytest.mark.parametrize("fallback", [False, True])
def test_methods_share_state_under_the_default_module(fallback, tmp_path):
    models, programs = sharing_methods(on_cpu=fallback)
    artifact = fxdsl.compile(programs, target="qnn", fallback=fallback, check=False)
    assert ("cpu" in artifact.report()) == fallback
    artifact.save(path := tmp_path / "model.pte")
    expected = [models[method](torch.full([2], x)) for method, x in CALLS]
    actual = in_stock_runtime(_run_with_state, path.read_bytes())
    assert_matches(expected, actual[:4], 50)
    assert_matches(expected[1::2], actual[5::2], 50)  # after the shared state was reset
    runner = load(path.read_bytes(), ".pte")
    assert_matches(expected, [runner.run([torch.full([2], x).numpy()], m) for m, x in CALLS], 50)


def test_state_in_arenas_is_no_argument(tmp_path):
    models, programs = sharing_methods()
    artifact = fxdsl.compile(
        programs, target="qnn", options={"shared_state": "arenas"}, check=False
    )
    artifact.save(path := tmp_path / "model.pte")
    assert [len(m.inputs) for m in Program(path.read_bytes()).methods.values()] == [1, 1]
    runner = load(path.read_bytes(), ".pte")
    for method, x in CALLS:
        x = torch.full([2], x)
        assert_matches(models[method](x), runner.run([x.numpy()], method), 50)
    assert_matches(
        dict(sorted(models["write"].named_buffers())), dict(sorted(runner.read_state().items())), 50
    )


def test_executorch_reads_a_tosa_program_with_shared_state(tmp_path):
    from executorch.exir._serialize._program import deserialize_pte_binary

    fxdsl.compile(sharing_methods()[1], target="tosa").save(path := tmp_path / "model.pte")
    plans = deserialize_pte_binary(path.read_bytes()).program.execution_plan
    assert {p.name: len(p.inputs) for p in plans} == {"write": 2, "read": 2, "get_initial_state": 0}
    assert all(plan.values[plan.inputs[-1]].val.allocation_info is None for plan in plans[:2])


CONSTANTS = {"size": 1 << 40, "flag": True, "rate": 0.1, "name": "é", "ids": [2, -7], "none": []}


def _run_constants(runtime, data):
    verify = runtime.Verification.InternalConsistency
    module = runtime._load_for_executorch_from_buffer(data, program_verification=verify)
    results = {name: module.run_method(name, []) for name in CONSTANTS}
    return results, module.forward([torch.ones(2)])[0].numpy()


@pytest.mark.parametrize("fallback", [False, True])
def test_constant_methods(fallback, tmp_path):
    model = Call(
        lambda x, w: (x.double() * w).float().exp() if fallback else x.exp(), w=torch.rand(2)
    )
    artifact = fxdsl.compile(model, (torch.ones(2),), target="qnn", fallback=fallback, check=False)
    artifact.save(path := tmp_path / "model.pte", constant_methods=CONSTANTS)
    constants, result = in_stock_runtime(_run_constants, path.read_bytes())
    assert constants == {k: v if isinstance(v, list) else [v] for k, v in CONSTANTS.items()}
    assert_matches(model(torch.ones(2)), result, 50)


@pytest.mark.parametrize(
    ("file", "constants", "message"),
    [
        ("model.pte", {"forward": 1}, "has a method 'forward' already"),
        ("model.pte", {"big": 1 << 63}, "'big' can give a bool"),
        ("model.pte", {"nothing": None}, "not None"),
        ("model.tosa", {"size": 1}, r"only \.pte"),
    ],
)
def test_bad_constant_methods(file, constants, message, tmp_path):
    artifact = fxdsl.compile(nn.Tanh(), (torch.ones(2),), target="tosa")
    with pytest.raises(fxdsl.CompileError, match=message):
        artifact.save(tmp_path / file, constant_methods=constants)
    assert not list(tmp_path.iterdir())


def _run_on_reference_model(method, state, inputs):
    """Does what the runtime does with a method of one TOSA delegate."""
    ((delegate, ports),) = method.calls
    runner, known = ReferenceModel(delegate.blob), dict(zip(method.inputs, inputs))
    count = len(runner.input_types())
    arguments = [state[port.state] if port.state else known[port] for port in ports[:count]]
    known |= zip(ports[count:], runner.run(arguments), strict=True)
    for name, rows, indices, axis in method.updates:
        cache = np.moveaxis(state[name], axis, 0)
        shape = (*state[name].shape[:axis], -1, *cache.shape[axis + 1 :])
        cache[known[indices].ravel()] = np.moveaxis(known[rows].reshape(shape), axis, 0)
    return [known[port] for port in method.outputs]


def test_a_tosa_delegate_gives_only_the_new_rows_of_a_cache():
    def attend(row, at, cache):
        return cache.index_copy_(2, at, row).sum(2)

    model = Call(attend, cache=torch.randn(1, 2, 64, 3))
    calls = [(torch.randn(1, 2, 1, 3), torch.tensor([at])) for at in (5, 63, 5)]
    (method,) = fxdsl.compile(model, calls[0], target="tosa").binary.methods()
    assert [port.type.size for port in method.calls[0].arguments[3:]] == [6, 6, 1]
    state = {"cache": model.cache.numpy().copy()}
    for row, at in calls:
        actual = _run_on_reference_model(method, state, [row.numpy(), at.int().numpy()])
        assert_matches([model(row, at), model.cache], [actual, state], 100)
