"""PyTorch's fused Transformer layers, written out in ordinary ops.

Under `no_grad`, Dynamo captures these private ops where `torch.export` sees the layer's own code.
Their signatures are in aten/src/ATen/native/native_functions.yaml.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    q, k, v = (
        functional.linear(*operands).unflatten(-1, (heads, -1)).transpose(1, 2)
        for operands in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    )
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:  # type 1 is a key padding mask, of [batch, keys]
        hidden = mask[:, None, None] if mask_type == 1 else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average_weights else weights) if need_weights else None


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = rest[:4], rest[4:7]
    norms, up, down = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]
    masking = dict(zip(("mask", "mask_type"), rest[15:]))
    activation = functional.gelu if use_gelu else functional.relu
    blocks = (
        lambda y: _attention(y, y, y, width, heads, *projections, **masking)[0],
        lambda y: functional.linear(activation(functional.linear(y, *up)), *down),
    )
    for block, (scale, shift) in zip(blocks, norms):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, eps)
    return x


_WRITTEN_OUT = {
    torch._native_multi_head_attention: _attention,  # pyright: ignore[reportPrivateImportUsage]
    torch._transformer_encoder_layer_fwd: _encoder_layer,  # pyright: ignore[reportPrivateImportUsage]
}


def write_out_fast_paths(module: torch.fx.GraphModule) -> None:
    for fused, ordinary in _WRITTEN_OUT.items():
        for node in module.graph.find_nodes(op="call_function", target=fused):
            node.target = ordinary
    module.recompile()
