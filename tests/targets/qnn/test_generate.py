"""A pretrained language model with a KV cache, against PyTorch."""

import pytest
import torch

import fxdsl
from examples import generate
from tests.support import assert_matches

pytestmark = pytest.mark.slow

STEPS = 64
QUESTION = "Explain in a few sentences why the sky is blue."


def reference(tokenizer, model):
    """The prompt with PyTorch's own greedy answer, and the prompt's length."""
    prompt = generate.chat(tokenizer, QUESTION)
    tokens = model.model.generate(
        torch.tensor([prompt]), min_new_tokens=STEPS, max_new_tokens=STEPS, do_sample=False
    )
    return tokens[0].tolist(), len(prompt)


def agreement(artifact, model, tokens, start):
    """The share of teacher-forced decode steps from `start` on with PyTorch's top token."""
    with torch.no_grad():
        expected = model.model(torch.tensor([tokens]), use_cache=False).logits[0].argmax(-1)
    chunk = generate.CHUNKS["prefill"]
    for at in range(0, start, chunk):  # what it writes past `start` is overwritten
        artifact.run(**generate.step(tokens[at : at + chunk], at), method="prefill")
    hits = [
        artifact.run(**generate.step([tokens[at]], at), method="decode").argmax() == expected[at]
        for at in range(start, start + STEPS)
    ]
    return int(sum(hits)) / STEPS


@pytest.fixture(scope="module")
def loaded():
    tokenizer, model = generate.load()
    return tokenizer, model, *reference(tokenizer, model)


@pytest.mark.parametrize(("scheme", "least"), [(None, 0.95), ("a16w8", 0.85), ("a16w4", 0.6)])
def test_top_token_agrees(loaded, scheme, least):
    tokenizer, model, tokens, start = loaded
    artifact = generate.compile_model(tokenizer, model, "qnn:unshared", scheme)
    assert agreement(artifact, model, tokens, start) >= least


def test_decode_step_on_tosa(loaded):
    """The step starts from a cache that PyTorch has filled."""
    _, model, tokens, start = loaded
    arguments = generate.step([tokens[start]], start)
    with torch.no_grad():
        model(**generate.step(tokens[:start], 0))
        actual = fxdsl.compile(torch.export.export(model, (), arguments), target="tosa").run(
            **arguments
        )
        assert_matches(model(**arguments), actual, 60)
