"""Models that are split over several contexts, and caches that are written by rows."""

import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.targets.qnn import emitter
from fxdsl.targets.qnn.target import load
from tests.support import Call, assert_matches, assert_on_target, eager, export

R = torch.randn


class Layers(nn.Module):
    """Four layers of half a megabyte each in float16. The last is also the first."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(512, 512) for _ in range(4))

    def forward(self, x, unused, n):
        early, gate = x.tanh(), x > 0
        for layer in (*self.layers, self.layers[0]):
            x = x + torch.where(gate, layer(x).relu(), x)
        return x, early, n + 1


@pytest.mark.parametrize("quantize", [None, "a16w8"])
def test_a_large_model_runs_over_several_contexts(quantize, tmp_path):
    model, inputs = Layers(), (R(2, 512), R(1), torch.tensor([7]))
    model.layers.extend(nn.Linear(512, 512) for _ in range(4 * bool(quantize)))
    calibration = {"quantize": quantize, "calibration": [inputs]} if quantize else {}
    artifact = assert_on_target("qnn", model, inputs, 30, options={"context_mb": 1}, **calibration)
    assert artifact.report()["contexts"] == 3
    assert all(len(delegate.blob) < 1.2 * 2**20 for delegate in artifact.binary.delegates)
    with pytest.raises(fxdsl.CompileError, match=r"3 QNN contexts.*context_mb"):
        artifact.save(tmp_path / "model.bin")


@pytest.mark.slow
def test_methods_share_the_weights_of_each_context():
    model, others = Layers(), (R(1), torch.tensor([7]))
    inputs = {"prefill": (R(8, 512), *others), "decode": (R(1, 512), *others)}
    programs = {name: export(model, x) for name, x in inputs.items()}
    artifact = fxdsl.compile(programs, target="qnn", options={"context_mb": 1}, check=False)
    report = artifact.report()
    assert report["contexts"] == 3
    assert report["context_bytes"] < 1.3 * 5 * 2**19
    for x in inputs.values():
        assert_matches(eager(model, x), artifact.run(*x), 40)


def test_a_context_that_the_runtime_cannot_load_is_refused(monkeypatch):
    monkeypatch.setattr(emitter, "MAX_CONTEXT_BYTES", 1000)
    with pytest.raises(fxdsl.CompileError, match="beyond the 4 GiB"):
        fxdsl.compile(nn.Tanh(), (R(2),), target="qnn", check=False)


WRITES = {
    "index_copy_": lambda cache, at, rows: cache.index_copy_(2, at, rows),
    "an index": lambda cache, at, rows: cache.__setitem__((slice(None), slice(None), at), rows),
}


def attention(write, length):
    def attend(rows, at, cache):
        write(cache, at, rows)
        return (rows @ cache.transpose(2, 3)).softmax(-1) @ cache

    return Call(attend, cache=R(1, 2, length, 8))


@pytest.mark.parametrize(
    ("write", "quantize"), [("index_copy_", None), ("an index", None), ("index_copy_", "a16w8")]
)
def test_bytes_out_do_not_grow_with_the_cache(write, quantize):
    calls = [(R(1, 2, 2, 8), torch.tensor(at)) for at in ([0, 1], [7, 3], [1, 15])]
    options = {"quantize": quantize, "calibration": calls} if quantize else {}
    sizes = set()
    for length in (256, 16):
        model = attention(WRITES[write], length)
        artifact = fxdsl.compile(model, calls[0], target="qnn", check=False, **options)
        sizes.add(artifact.report()["delegate_output_bytes"]["forward"])
    assert sizes == {32 * 4 + 32 * 2 + 2 * 4}  # the result, the rows in 16 bits, and the indices
    for call in calls:
        assert_matches(model(*call), artifact.run(*call), 35)
    with pytest.raises(fxdsl.CompileError, match="Index 16 out of range"):
        artifact.run(calls[0][0], torch.tensor([0, 16]))


def test_rows_that_are_inputs_and_a_method_that_writes_the_whole_cache(tmp_path):
    cache, row, at = R(4, 3), R(1, 3), torch.tensor([2])
    models = {
        "put": Call(lambda row, at, cache: cache.index_copy_(0, at, row).sum(0), cache=cache),
        "halve": Call(lambda row, at, cache: cache.mul_(0.5) + row, cache=cache),
    }
    programs = {name: export(model, (row, at)) for name, model in models.items()}
    fxdsl.compile(programs, target="qnn", check=False).save(path := tmp_path / "model.pte")
    runner = load(path.read_bytes(), ".pte")
    for name in ("put", "halve", "put", "halve"):
        assert_matches(models[name](row, at), runner.run([row.numpy(), at.numpy()], name), 50)
    assert_matches(cache.half(), runner.read_state(), 50)
