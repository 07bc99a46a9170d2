"""The figures of docs/quantization.md, on the vendors' tools. `pytest -s` prints them."""

from functools import cache

import pytest
import torch
import torch.nn.functional as F
import transformers as hf

import fxdsl
from benchmarks.zoo import ZOO, FirstOutput
from tests.quantization.sentences import CALIBRATION, HELD_OUT
from tests.support import eager, export, snr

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
    print(f"{name}: {decibels:.1f} dB")
    assert decibels >= PEER_DECIBELS[name] - 2


@cache
def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, names = hf.AutoTokenizer.from_pretrained(name), ("input_ids", "attention_mask")
    model = FirstOutput(hf.AutoModel.from_pretrained(name), names).eval()

    def encode(sentence):
        tokens = tokenizer(sentence, padding="max_length", max_length=32, return_tensors="pt")
        return tuple(tokens[name] for name in names)

    calibration, held_out = ([*map(encode, sentences)] for sentences in (CALIBRATION, HELD_OUT))
    return model, export(model, calibration[0]), calibration, held_out


@pytest.mark.parametrize("target", ["ethos-u85-256", "qnn"])
@pytest.mark.parametrize(("scheme", "least"), [("int8", 0.93), ("a16w8", 0.99)])
def test_sentence_embeddings_keep_their_direction(scheme, least, target):
    model, program, calibration, held_out = minilm()
    artifact = fxdsl.compile(program, target=target, quantize=scheme, calibration=calibration)

    def embeddings(run):
        return torch.cat([(run(ids, mask) * mask[..., None]).sum(1) for ids, mask in held_out])

    with torch.no_grad():
        similarity = F.cosine_similarity(embeddings(model), embeddings(artifact.run)).mean()
    print(f"{scheme} on {target}: {similarity:.4f}")
    assert similarity >= least
