"""The export wrappers that transformers ships, as they are, and ExecuTorch's LLM runner."""

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.integrations import executorch as wrappers

import fxdsl
from tests.support import assert_matches
from tests.targets.pte.stock_runtime import in_stock_runtime

CACHE_LENGTH, VOCABULARY = 16, 258
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": VOCABULARY}


def decoder_only(config):
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.generation_config.update(use_cache=True, cache_implementation="static")
    return model, wrappers.TorchExportableModuleForDecoderOnlyLM(model, 1, CACHE_LENGTH)


def step(tokens, start):
    return {"input_ids": tokens, "cache_position": torch.arange(start, start + tokens.shape[1])}


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(**SMALL),
        transformers.Qwen3Config(**SMALL),
        transformers.Gemma3TextConfig(**SMALL, sliding_window=4),
    ],
    ids=lambda config: config.model_type,
)
def test_a_decoder_only_model(config):
    model, wrapper = decoder_only(config)
    tokens = torch.randint(VOCABULARY, (1, 8))
    programs = {
        "prefill": wrapper.export(**step(tokens[:, :5], 0)),
        "decode": wrapper.export(**step(tokens[:, :1], 0)),
    }
    artifact = fxdsl.compile(programs, target="qnn")
    logits = [artifact.run(**step(tokens[:, :5], 0))]
    logits += [artifact.run(**step(tokens[:, [at]], at)) for at in range(5, 8)]
    with torch.no_grad():
        assert_matches(model(tokens).logits, torch.cat(logits, 1), 35)
    rows = 2 * 2 * 2 * 8 * 2  # layers, keys and values, heads, their width, bytes
    assert artifact.report()["delegate_output_bytes"]["decode"] < 4 * VOCABULARY + rows + 32


def decode_steps(decoder, tokens, states):
    calls = [(tokens[:, [at]], states, torch.tensor([at])) for at in range(tokens.shape[1])]
    return torch.cat([decoder(*call) for call in calls], 1)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["t5", "bart"])
def test_an_encoder_decoder_model(family):
    sizes = {"num_layers": 1, "num_heads": 4, "d_kv": 8, "d_ff": 64, "decoder_start_token_id": 0}
    if family == "bart":
        fields = {"layers": 1, "attention_heads": 4, "ffn_dim": 64}
        sizes = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in fields.items()}
    config = transformers.AutoConfig.for_model(family, d_model=32, vocab_size=VOCABULARY, **sizes)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    text, tokens = torch.randint(3, VOCABULARY, (1, 10)), torch.randint(3, VOCABULARY, (1, 3))
    wrapper = wrappers.Seq2SeqLMExportableModule(model, 1, 64, max_cache_length=CACHE_LENGTH)
    wrapper.export()
    programs = {"encoder": wrapper.exported_encoder, "decoder": wrapper.exported_decoder}
    lengths = {"encoder_seq_length": 10, "encoder_hidden_seq_length": 10}
    artifact = fxdsl.compile(programs, target="qnn", sizes=lengths)
    encoder, decoder = (program.module() for program in programs.values())
    with torch.no_grad():
        expected = decode_steps(decoder, tokens, encoder(text))
    assert_matches(expected, decode_steps(artifact.run, tokens, artifact.run(text)), 35)


@pytest.mark.slow
def test_pretrained_whisper():
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    model.lm_head = model.proj_out  # the name by which the wrapper knows it
    tokens, features = torch.tensor([[50258, 50259, 50359, 50363]]), torch.randn(1, 80, 3000) / 4
    with torch.no_grad():
        states = model.get_encoder()(features).last_hidden_state
        expected = model(features, decoder_input_ids=tokens).logits
        decoder = wrappers.Seq2SeqLMDecoderExportableModuleWithStaticCache(model, CACHE_LENGTH, 1)
        program = torch.export.export(decoder, (tokens[:, :1], states, torch.tensor([0])))
    artifact = fxdsl.compile({"decoder": program}, target="qnn")
    assert_matches(expected, decode_steps(artifact.run, tokens, states), 35)


def byte_tokenizer(path):
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: n for n, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|end_of_text|>"])
    tokenizer.save(str(path))
    return tokenizer


def _generate(runtime, program, tokenizer, prompt, count):
    from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner

    pieces, config = [], GenerationConfig(echo=False, max_new_tokens=count, temperature=0.0)
    TextLLMRunner(program, tokenizer).generate(prompt, config, token_callback=pieces.append)
    return "".join(pieces)


@pytest.mark.slow
def test_executorchs_llm_runner_generates_text(tmp_path):
    model, wrapper = decoder_only(transformers.LlamaConfig(**SMALL, initializer_range=0.3))
    model.lm_head.weight.data[90:] = 0  # so that it writes ASCII
    tokenizer = byte_tokenizer(tmp_path / "tokenizer.json")
    prompt = torch.tensor([tokenizer.encode("Hello").ids])
    artifact = fxdsl.compile(wrapper.export(**step(prompt[:, :1], 0)), target="qnn")
    constants = {"get_max_seq_len": CACHE_LENGTH, "get_eos_ids": [VOCABULARY - 1]}
    artifact.save(tmp_path / "model.pte", constant_methods=constants)
    files = (str(tmp_path / name) for name in ("model.pte", "tokenizer.json"))
    expected = model.generate(prompt, max_new_tokens=8, min_new_tokens=8, do_sample=False)[0, 5:]
    assert in_stock_runtime(_generate, *files, "Hello", 8) == tokenizer.decode(expected.tolist())
