"""Small models that between them reach every rule for quantized ops."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.support import Call


def attention(query, key, value, **options):
    return F.scaled_dot_product_attention(query * 2, key, value, **options)


def moved(layer):
    """A norm whose scale and shift are not one and zero."""
    for parameter in layer.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return layer


IMAGE, ROWS, HEADS = (1, 6, 9, 10), (2, 5, 37), (1, 4, 9, 16)

# By name: what builds the model, and the shapes of its inputs.
OPERATORS = {
    "add": (lambda: lambda a, b: a + b * 3, ROWS, (5, 1)),
    "constants": (lambda: Call(lambda x, c: (c - x) * c, c=torch.randn(37)), ROWS),
    "scalars": (lambda: lambda x, y: (x * 0.3 + y, 1.5 - y, -x, x / -7), ROWS, ROWS),
    "mul": (lambda: torch.mul, ROWS, ROWS),
    "div": (lambda: lambda a, b: (a / (b.abs() + 1), a / (b - 6)), ROWS, ROWS),
    "extremes": (lambda: lambda a, b: (torch.maximum(a, b), torch.minimum(a, b * 2)), ROWS, ROWS),
    "clamp": (lambda: lambda x: (x.clamp(-0.5, 1), x.relu()), ROWS),
    "where": (lambda: lambda a, b: torch.where(a > 0, a, b), ROWS, ROWS),
    "activations": (lambda: lambda x: (F.gelu(x), F.silu(x), x.tanh(), F.hardswish(x)), ROWS),
    "chain": (lambda: lambda x: x * torch.tanh(torch.log(1 + x.exp())), ROWS),
    "linear": (lambda: nn.Linear(37, 20), ROWS),
    "vector": (lambda: nn.Linear(37, 3, bias=False), (37,)),
    "conv": (lambda: nn.Sequential(nn.Conv2d(6, 8, 3, 2, 1), nn.ReLU6()), IMAGE),
    "conv1d": (lambda: nn.Conv1d(5, 8, 3, padding=2, dilation=2), ROWS),
    "conv3d": (lambda: nn.Conv3d(3, 4, 2), (1, 3, 4, 5, 6)),
    "depthwise": (lambda: nn.Conv2d(6, 12, 3, groups=6), IMAGE),
    "grouped": (lambda: nn.Conv2d(6, 4, 3, groups=2), IMAGE),
    "transposed": (lambda: nn.ConvTranspose2d(6, 4, 3, 2, 1, 1), IMAGE),
    "stem": (lambda: nn.Conv2d(3, 8, 7, 2, 3), (1, 3, 32, 32)),
    "patches": (lambda: nn.Conv2d(3, 8, 8, 8), (1, 3, 32, 24)),
    "long-strides": (lambda: nn.Conv2d(3, 8, 11, (4, 5), 2), (2, 3, 31, 33)),
    "matmul": (lambda: torch.matmul, (3, 2, 5, 12), (2, 12, 7)),
    "max-pool": (lambda: nn.MaxPool2d(3, 2, 1), IMAGE),
    "avg-pool": (lambda: nn.AvgPool2d(3, 2, 1), IMAGE),
    "nearest": (lambda: nn.Upsample(scale_factor=2), IMAGE),
    "bilinear": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), IMAGE),
    "odd-resize": (lambda: nn.Upsample((13, 7), mode="bilinear", align_corners=True), IMAGE),
    "sums": (lambda: lambda x: (x.sum(-1), x.mean((2, 3)), x.mean((1, 3)), x.sum(1)), IMAGE),
    "amax": (lambda: lambda x: (x.amax(-1), x.amin(-1), x.amax((1, 2))), IMAGE),
    "cumsum": (lambda: lambda x: x.cumsum(1), ROWS),
    "movement": (lambda: lambda a, b: F.pad(torch.cat([a, b * 3], 1), (1, 2), value=1), ROWS, ROWS),
    "views": (lambda: lambda x: x.flip(2).permute(0, 3, 1, 2)[:, 1::2].repeat(2, 1, 1, 1), IMAGE),
    "softmax": (lambda: lambda x: (x.softmax(-1), x.softmax(1)), ROWS),
    "long-softmax": (lambda: lambda x: x.softmax(-1), (2, 5000)),
    "log-softmax": (lambda: lambda x: x.log_softmax(-1), ROWS),
    "layer-norm": (lambda: moved(nn.LayerNorm(37)), ROWS),
    "plain-norm": (lambda: nn.LayerNorm((9, 10), elementwise_affine=False), IMAGE),
    "rms-norm": (lambda: moved(nn.RMSNorm(37, 0.5)), ROWS),
    "group-norm": (lambda: moved(nn.GroupNorm(2, 6)), IMAGE),
    "normalize": (lambda: lambda x: F.normalize(x, dim=-1), ROWS),
    "attention": (lambda: attention, HEADS, HEADS, HEADS),
    "causal": (lambda: lambda *qkv: attention(*qkv, is_causal=True), HEADS, HEADS, HEADS),
    "shared-keys": (
        lambda: lambda *qkvm: attention(*qkvm[:3], attn_mask=qkvm[3], enable_gqa=True),
        *((2, 4, 3, 16), (2, 2, 9, 16), (2, 2, 9, 8), (2, 1, 3, 9)),
    ),
}


def operator(name):
    """The model and its inputs."""
    torch.manual_seed(0)
    build, *shapes = OPERATORS[name]
    return build(), tuple(torch.randn(shape) for shape in shapes)
