"""What lets a model of billions of parameters calibrate in little more memory than its own."""

import os
import tempfile

import numpy as np
import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.interpreter import interpret
from fxdsl.dialects.types import BF16, I8, Quantization
from fxdsl.frontend.kernels import TorchInterpreter
from fxdsl.frontend.kernels.streaming import is_streamed
from fxdsl.quantization import spilling
from tests.quantization.helpers import compiled, quantized, random_samples
from tests.support import as_array, assert_matches, eager, export

WORDS, WIDTH = 8200, 512


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.table(tokens).tanh())


def streamed(module):
    return [op.output for op in all_ops(module) if op.kind.is_constant and is_streamed(op.output)]


def test_large_quantized_weights_give_what_the_reference_gives():
    samples = [(torch.randint(WORDS, (2, 3)),) for _ in range(2)]
    module = quantized(Tied(), samples, "a16w4", "qnn", choices={})
    assert sorted(weight.quant.scale.shape for weight in streamed(module)) == [(), (WORDS, 16)]
    tokens = as_array(samples[0][0])
    assert_matches(interpret(module, tokens), TorchInterpreter(module).run_arrays([tokens]), 80)


@pytest.mark.parametrize("token", [-1, WORDS])
def test_a_large_table_refuses_an_index_outside_it(token):
    module = fxdsl.import_program(export(Tied().bfloat16(), (torch.tensor([0]),)))
    assert streamed(module)
    with pytest.raises(fxdsl.CompileError, match=r"nn\.gather"):
        TorchInterpreter(module).run([torch.tensor([token])])


def test_gradients_pass_a_large_weight_and_keep_no_copy_of_it():
    layer = nn.Linear(WIDTH, WORDS).bfloat16().requires_grad_(False)
    x = torch.randn(3, WIDTH).bfloat16()
    module, saved = fxdsl.import_program(export(layer, (x,))), []
    x.requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        (result,) = TorchInterpreter(module).run([x])
    direction = torch.randn_like(result)
    assert sum(tensor.nbytes for tensor in saved) < layer.weight.nbytes / 10
    assert_matches(*(torch.autograd.grad(y, x, direction)[0] for y in (layer(x), result)), 45)


def test_blocks_quantize_as_their_repeated_scales_do():
    grid = Quantization.of(I8, np.arange(1, 7).reshape(2, 3) / 8, np.arange(6).reshape(2, 3))
    real = np.random.default_rng(0).normal(size=(4, 12)).astype(np.float32)
    spread = Quantization.of(I8, *grid.parameters(real.shape))
    assert np.array_equal(stored := grid.quantize(real), spread.quantize(real))
    assert np.array_equal(grid.dequantize(stored), spread.dequantize(stored))


@pytest.fixture
def no_memory_to_spare(monkeypatch, tmp_path):
    monkeypatch.setattr(spilling, "MOST_RESIDENT_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_spilled_weight_leaves_no_file_and_holds_no_descriptor(no_memory_to_spare, tmp_path):
    weight, descriptors = np.arange(1 << 15).astype(BF16).reshape(128, -1).T, os.listdir("/dev/fd")
    mapped = spilling.kept(weight)
    assert np.array_equal(mapped, weight) and not np.shares_memory(mapped, weight)
    assert (os.listdir(tmp_path), os.listdir("/dev/fd")) == ([], descriptors)


def test_without_a_disk_a_weight_stays_in_memory(no_memory_to_spare, tmp_path):
    tmp_path.rmdir()
    assert spilling.kept(weight := np.ones(1 << 15)) is weight


def test_spilling_changes_no_result(request):
    model = nn.Sequential(nn.Linear(256, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 128))
    samples = random_samples(32, 256)
    resident = compiled(model.eval(), samples, "tosa").run(*samples[0])
    request.getfixturevalue("no_memory_to_spare")
    assert torch.equal(compiled(model, samples, "tosa").run(*samples[0]), resident)
    assert_matches(eager(model, samples[0]), resident, 25)
