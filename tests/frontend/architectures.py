"""Stock architectures from `transformers`, shrunk by their configs and otherwise unmodified."""

import torch
import transformers as hf

from benchmarks.zoo import FirstOutput, settle

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4}
ENCODER = {**SMALL, "vocab_size": 128}
DECODER = {**ENCODER, "num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
DECODER |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SEQ2SEQ = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "use_cache": False}
SEQ2SEQ |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
SEQ2SEQ |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
VIT = {**SMALL, "image_size": 32, "patch_size": 8}
WAVES = {**SMALL, "conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
WAVES |= {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}


def tokens():
    return {"input_ids": torch.randint(5, 128, (1, 16))}


def masked():
    return {**tokens(), "attention_mask": (torch.arange(16) < 13).long()[None]}


def translation():
    return {**masked(), "decoder_input_ids": torch.randint(5, 128, (1, 6))}


def image(size=32):
    return lambda: {"pixel_values": torch.randn(1, 3, size, size)}


def waves():
    return {"input_values": torch.randn(1, 400)}


ARCHITECTURES = {
    "AlbertModel": (masked, {**ENCODER, "embedding_size": 16}),
    "RobertaModel": (masked, ENCODER),
    "DistilBertModel": (masked, {**ENCODER, "hidden_dim": 64}),
    "ElectraModel": (masked, {**ENCODER, "embedding_size": 16}),
    "DebertaV2Model": (masked, {**ENCODER, "relative_attention": True, "pos_att_type": ["c2p"]}),
    "MobileBertModel": (masked, {**ENCODER, "embedding_size": 16, "intra_bottleneck_size": 16}),
    "MPNetModel": (masked, ENCODER),
    "ModernBertModel": (masked, {**ENCODER, "pad_token_id": 0, "local_attention": 8}),
    "ConvBertModel": (masked, {**ENCODER, "embedding_size": 32}),
    "CLIPTextModel": (tokens, {**ENCODER, "bos_token_id": 1, "eos_token_id": 2}),
    "Qwen3ForCausalLM": (tokens, DECODER),
    "MistralForCausalLM": (masked, {**DECODER, "sliding_window": 4}),
    "Gemma2ForCausalLM": (tokens, DECODER),
    "Gemma3ForCausalLM": (tokens, DECODER),
    "Phi3ForCausalLM": (tokens, DECODER),
    "Olmo2ForCausalLM": (tokens, DECODER),
    "GPTNeoXForCausalLM": (tokens, {**ENCODER, "use_cache": False}),
    "GPTJForCausalLM": (tokens, {**ENCODER, "use_cache": False, "rotary_dim": 4}),
    "OPTForCausalLM": (masked, {**DECODER, "ffn_dim": 64, "word_embed_proj_dim": 32}),
    "BloomForCausalLM": (masked, {**ENCODER, "use_cache": False}),
    "FalconForCausalLM": (tokens, {**ENCODER, "use_cache": False}),
    "MixtralForCausalLM": (tokens, {**DECODER, "num_local_experts": 4}),
    "MambaForCausalLM": (tokens, {**ENCODER, "state_size": 4, "use_cache": False}),
    "BartModel": (translation, {**SEQ2SEQ, "vocab_size": 128}),
    "T5Model": (translation, {**ENCODER, "d_kv": 8, "d_ff": 64, "use_cache": False}),
    "DeiTModel": (image(), VIT),
    "BeitModel": (image(), {**VIT, "use_relative_position_bias": True}),
    "Dinov2Model": (image(48), VIT),
    "SiglipVisionModel": (image(), VIT),
    "YolosModel": (image(48), {**VIT, "image_size": [32, 32], "num_detection_tokens": 4}),
    "SwinModel": (
        image(),
        {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4},
    ),
    "Swinv2Model": (image(), {"embed_dim": 16, "depths": [2], "num_heads": [2], "window_size": 4}),
    "SegformerForSemanticSegmentation": (image(64), {"hidden_sizes": [8, 16, 20, 32]}),
    "ConvNextV2Model": (image(), {"hidden_sizes": [8, 16, 16, 32], "depths": [1] * 4}),
    "MobileViTModel": (image(128), {"hidden_sizes": [16, 16, 16]}),
    "EfficientNetModel": (
        image(96),
        {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320},
    ),
    "RegNetModel": (image(96), {"hidden_sizes": [16, 32], "depths": [1, 1], "groups_width": 8}),
    "PoolFormerModel": (image(64), {"hidden_sizes": [8, 16, 16, 32], "depths": [1] * 4}),
    "LevitModel": (image(64), {"image_size": 64, "depths": [1, 1, 1]}),
    "GLPNForDepthEstimation": (image(64), {"hidden_sizes": [8, 16, 20, 32]}),
    "Wav2Vec2Model": (waves, WAVES),
    "HubertModel": (waves, WAVES),
    "WavLMModel": (waves, WAVES),
    "Wav2Vec2ConformerModel": (waves, WAVES),
    "ASTModel": (
        lambda: {"input_values": torch.randn(1, 36, 26)},
        {**SMALL, "max_length": 36, "num_mel_bins": 26},
    ),
    "Speech2TextModel": (
        lambda: {
            "input_features": torch.randn(1, 24, 80),
            "decoder_input_ids": tokens()["input_ids"],
        },
        {**SEQ2SEQ, "vocab_size": 128, "conv_channels": 32},
    ),
}


def build(name):
    make_inputs, options = ARCHITECTURES[name]
    torch.manual_seed(0)
    architecture, inputs = getattr(hf, name), make_inputs()
    model = architecture(architecture.config_class(**options))
    return settle(FirstOutput(model, tuple(inputs)), tuple(inputs.values()))
