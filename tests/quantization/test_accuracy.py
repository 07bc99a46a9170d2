"""Whole models on the vendors' tools. `make accuracy` measures many more."""

import pytest
import torch

import fxdsl
from benchmarks.accuracy.tasks import MODELS
from benchmarks.zoo import ZOO
from tests.support import eager, snr

pytestmark = pytest.mark.slow

# ExecuTorch's Arm quantizer, simulated. It cannot quantize gpt2, which gets the other decoder's.
PEER_DECIBELS = {
    "resnet18": 28.1,
    "mobilenet_v2": 13.0,
    "convnext": 32.4,
    "vit": 24.0,
    "bert": 21.2,
    "gpt2": 21.5,
    "t5_encoder": 21.3,
    "whisper_encoder": 30.8,
    "llama": 21.5,
}


@pytest.mark.parametrize("name", PEER_DECIBELS)
def test_int8_is_within_two_decibels_of_the_peer(name):
    model, inputs = ZOO[name]()
    options = {"target": "ethos-u85-256", "quantize": "int8", "calibration": [inputs]}
    decibels = snr(eager(model, inputs), fxdsl.compile(model, inputs, **options).run(*inputs))
    assert decibels >= PEER_DECIBELS[name] - 2


@pytest.mark.parametrize("target", ["ethos-u85-256", "qnn"])
@pytest.mark.parametrize(("scheme", "least"), [("int8", 0.99), ("a16w8", 0.999)])
def test_pretrained_sentence_embeddings_keep_their_direction(scheme, least, target):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    task = MODELS[name].load(name, None)
    samples = [task.inputs(index) for index in range(task.calibration + 8)]
    options = {"target": target, "quantize": scheme, "calibration": samples[: task.calibration]}
    artifact = fxdsl.compile(task.model, samples[0], **options)
    with torch.no_grad():
        scores = [task.score(0, x, task.model(*x), artifact.run(*x)) for x in samples[-8:]]
    assert sum(score["cosine"] for score in scores) / len(scores) >= least
