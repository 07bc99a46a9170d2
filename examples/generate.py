"""Compiles a pretrained language model with a KV cache for QNN, and generates on the emulator.

python examples/generate.py "What is the capital of France?" [--quantize a16w8] [-o model.pte]

With --llm-runner, ExecuTorch's own LLM runner generates from the saved file.
"""

import argparse

import torch
import transformers

import fxdsl
from fxdsl.targets.qnn.htp import load_libraries

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_LENGTH = 128
CHUNKS = {"prefill": 16, "decode": 1}
"""How many tokens each method takes. Both use one cache."""

CALIBRATION = (
    "Why do leaves change colour in autumn, and what is 17 times 3?",
    "As the days grow shorter, trees stop making chlorophyll, the green pigment that captures "
    "sunlight. Yellow and orange pigments, which were there all summer, then show through. Some "
    "trees, such as maples, also make red ones. As for your second question: 17 * 3 = 51. In "
    "Python, you could write `print(17 * 3)` to check it!",
)


def load():
    """The tokenizer, and the model as transformers wraps it for export with a static cache."""
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model.generation_config.update(use_cache=True, cache_implementation="static")
    cached = transformers.TorchExportableModuleWithStaticCache(model.eval(), 1, CACHE_LENGTH)
    return transformers.AutoTokenizer.from_pretrained(MODEL), cached


def chat(tokenizer, question, answer=""):
    messages = [{"role": "user", "content": question}]
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text + answer)


def step(tokens, start):
    """The model's arguments for tokens that begin at position `start`."""
    positions = torch.arange(start, start + len(tokens))
    return {"input_ids": torch.tensor([tokens]), "cache_position": positions}


def compile_model(tokenizer, model, target="qnn", quantize=None, chunks=CHUNKS):
    with torch.no_grad():
        programs = {
            name: torch.export.export(model, (), step([0] * size, 0))
            for name, size in chunks.items()
        }
    if quantize is None:
        return fxdsl.compile(programs, target=target)
    tokens = chat(tokenizer, *CALIBRATION)[:CACHE_LENGTH]
    calibration = {
        name: [step(tokens[at : at + size], at) for at in range(0, len(tokens) - size, size)][:8]
        for name, size in chunks.items()
    }
    return fxdsl.compile(programs, target=target, quantize=quantize, calibration=calibration)


def generate(artifact, prompt):
    """The likeliest tokens after `prompt`, until the cache is full."""
    tokens, seen = list(prompt), 0
    while len(tokens) <= CACHE_LENGTH:
        method = "prefill" if len(tokens) - seen >= CHUNKS["prefill"] else "decode"
        logits = artifact.run(**step(tokens[seen : seen + CHUNKS[method]], seen), method=method)
        seen += CHUNKS[method]
        if seen == len(tokens):
            tokens.append(int(logits[0, -1].argmax()))
            yield tokens[-1]


def generate_with_llm_runner(path, prompt, count):
    """The runner calls the method `forward`, one token at a time."""
    load_libraries()
    from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner

    runner = TextLLMRunner(path, transformers.utils.cached_file(MODEL, "tokenizer.json"))
    pieces, config = [], GenerationConfig(echo=False, max_new_tokens=count, temperature=0.0)
    runner.generate(prompt, config, token_callback=pieces.append)
    return "".join(pieces)


def runner_constants(tokenizer):
    return {"get_max_seq_len": CACHE_LENGTH, "get_eos_ids": [tokenizer.eos_token_id]}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question")
    parser.add_argument("--target", default="qnn:unshared")
    parser.add_argument("--quantize", choices=["a16w8", "a16w4"])
    parser.add_argument("-o", "--output", default="smollm2.pte")
    parser.add_argument("--llm-runner", action="store_true")
    options = parser.parse_args()
    tokenizer, model = load()
    prompt = chat(tokenizer, options.question)
    chunks = {"forward": 1} if options.llm_runner else CHUNKS
    artifact = compile_model(tokenizer, model, options.target, options.quantize, chunks)
    artifact.save(options.output, constant_methods=runner_constants(tokenizer))
    if options.llm_runner:  # it prints the text as it comes
        generate_with_llm_runner(
            options.output, tokenizer.decode(prompt), CACHE_LENGTH - len(prompt)
        )
        return
    for token in generate(artifact, prompt):
        if token == tokenizer.eos_token_id:
            break
        print(tokenizer.decode(token), end="", flush=True)
    print()


if __name__ == "__main__":
    main()
