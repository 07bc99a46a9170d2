"""A pretrained language model with a KV cache, against PyTorch."""

import pytest
import torch

import fxdsl
from examples import generate
from tests.support import assert_matches
from tests.targets.pte.stock_runtime import in_stock_runtime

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


def agreement(artifact, model, tokens, start, method):
    """The share of teacher-forced positions from `start` on that get PyTorch's top token."""
    with torch.no_grad():
        expected = model.model(torch.tensor([tokens]), use_cache=False).logits[0, start:].argmax(-1)

    def top_tokens(method, begin, end):
        size = generate.CHUNKS[method]
        steps = [generate.step(tokens[at : at + size], at) for at in range(begin, end, size)]
        return torch.cat([artifact.run(**step, method=method)[0].argmax(-1) for step in steps])

    top_tokens("prefill", 0, start)  # what it writes past `start` is written again
    return (top_tokens(method, start, start + STEPS) == expected).float().mean().item()


@pytest.fixture(scope="module")
def loaded():
    tokenizer, model = generate.load()
    return tokenizer, model, *reference(tokenizer, model)


@pytest.mark.parametrize(
    ("scheme", "method", "least"),
    [(None, "decode", 0.95), ("a16w8", "prefill", 0.85), ("a16w4", "prefill", 0.6)],
)
def test_top_token_agrees(loaded, scheme, method, least):
    """The emulator takes twice as long for 16 tokens as for one, so most go 16 at a time."""
    tokenizer, model, tokens, start = loaded
    chunks = {name: generate.CHUNKS[name] for name in ("prefill", method)}
    artifact = generate.compile_model(tokenizer, model, "qnn:unshared", scheme, chunks)
    share = agreement(artifact, model, tokens, start, method)
    print(f"{scheme or 'float16'}: {round(share * STEPS)} of {STEPS}")
    assert share >= least


def _run_llm_runner(runtime, *arguments):
    return generate.generate_with_llm_runner(*arguments)


def test_executorchs_llm_runner_continues_a_prompt_as_pytorch_does(loaded, tmp_path):
    tokenizer, model, *_ = loaded
    artifact = generate.compile_model(tokenizer, model, chunks={"forward": 1})
    path, prompt = str(tmp_path / "model.pte"), "The capital of France"
    artifact.save(path, constant_methods=generate.runner_constants(tokenizer))
    tokens = torch.tensor([tokenizer.encode(prompt)])
    expected = model.model.generate(tokens, max_new_tokens=3, do_sample=False)[0, tokens.shape[1] :]
    text = in_stock_runtime(_run_llm_runner, path, prompt, 3)
    written = artifact.report()["delegate_output_bytes"]["forward"]
    print(f"{prompt}{text}: {written:,} bytes out for each token")
    assert text == tokenizer.decode(expected)
    assert written < 4 * len(tokenizer) + 24_000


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
