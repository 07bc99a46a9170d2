"""A stock Mamba from `transformers` decodes with its state."""

import pytest
import torch
from transformers import DynamicCache, MambaConfig, MambaForCausalLM

import fxdsl
from tests.support import assert_matches


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = MambaConfig(vocab_size=64, hidden_size=32, state_size=8, num_hidden_layers=2)
        self.model, self.cache = MambaForCausalLM(config).eval(), DynamicCache(config=config)

    def forward(self, tokens):
        return self.model(tokens, cache_params=self.cache, use_cache=True).logits


@pytest.mark.parametrize(
    ("target", "scheme", "min_snr"),
    [
        ("tosa", None, 90),
        pytest.param("qnn", None, 40, marks=pytest.mark.slow),
        pytest.param("ethos-u85-256", "a16w8", 25, marks=pytest.mark.slow),
    ],
)
def test_mamba_prefills_and_decodes(target, scheme, min_snr):
    def draw(length, count):
        return [(torch.randint(64, (1, length)),) for _ in range(count)]

    model, calls = Decoder(), draw(5, 1) + draw(1, 4)
    calibration = {"prefill": draw(5, 8), "decode": draw(1, 8)} if scheme else None
    methods, examples = (
        {"prefill": model, "decode": model},
        {"prefill": calls[0], "decode": calls[1]},
    )
    artifact = fxdsl.compile(
        methods, examples, target=target, quantize=scheme, calibration=calibration
    )
    with torch.no_grad():
        for call in calls:
            assert_matches(model(*call), artifact.run(*call), min_snr)
        forgetful = model.model(*call).logits
    with pytest.raises(AssertionError):
        assert_matches(forgetful, artifact.run(*call), min_snr)
