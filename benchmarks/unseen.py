"""Models that suggested no rule, to show whether the zoo's figures carry over."""

from collections.abc import Callable

import transformers as hf

from benchmarks.zoo import Case, image, text

UNSEEN: dict[str, Callable[[], Case]] = {
    "regnet": lambda: image(
        lambda: hf.RegNetForImageClassification(
            hf.RegNetConfig(
                hidden_sizes=[32, 64, 160, 384],
                depths=[1, 1, 2, 1],
                groups_width=16,
                num_labels=100,
            )
        ),
        128,
    ),
    "distilbert": lambda: text(
        lambda: hf.DistilBertModel(
            hf.DistilBertConfig(n_layers=2, dim=320, n_heads=5, hidden_dim=1280, vocab_size=2000)
        ),
        length=48,
    ),
    "qwen2": lambda: text(
        lambda: hf.Qwen2ForCausalLM(
            hf.Qwen2Config(
                num_hidden_layers=2,
                hidden_size=384,
                intermediate_size=1024,
                num_attention_heads=6,
                num_key_value_heads=2,
                vocab_size=3000,
                use_cache=False,
            )
        ),
        length=32,
    ),
}
