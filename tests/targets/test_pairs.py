"""Every common layer after every other one. Vendors' compilers may merge them wrongly."""

import pytest
import torch
import torch.nn.functional as F

import fxdsl
from tests.support import export, snr

pytestmark = pytest.mark.slow

SHAPES = {"image": (1, 16, 12, 16), "tokens": (2, 9, 40)}
MIN_SNR = {None: 35, "a16w8": 30, "int8": 16}


def layers_for(shape):
    """Functions that keep `shape`, and keep numbers moderate."""
    channels, width, dimensions = shape[1], shape[-1], len(shape) - 2
    conv, max_pool, avg_pool = (
        getattr(F, f"{name}{dimensions}d") for name in ("conv", "max_pool", "avg_pool")
    )
    kernel = torch.randn(channels, channels, *[3] * dimensions) / 8
    matrix, vector, bias = torch.randn(width, width) / 4, torch.randn(width), torch.randn(channels)
    scales = (torch.rand(channels) + 0.5).view(-1, *[1] * dimensions)
    smooth = "bilinear" if dimensions == 2 else "linear"
    return {
        **{f.__name__: f for f in (F.relu, F.relu6, F.hardsigmoid, F.hardswish, F.gelu, F.silu)},
        **{f.__name__: f for f in (F.elu, F.leaky_relu, F.sigmoid, F.tanh, torch.abs, torch.neg)},
        "clamp": lambda x: x.clamp(-1, 1.5),
        "square": lambda x: x * x / 4,
        "plus a number": lambda x: x + 1.5,
        "times a number": lambda x: x * -0.7,
        "from a number": lambda x: 1 - x,
        "times channels": lambda x: x * scales,
        "plus a vector": lambda x: x + vector,
        "conv": lambda x: conv(x, kernel, bias, 1, 1),
        "depthwise": lambda x: conv(x, kernel[:, :1] * 3, bias, 1, 1, 1, channels),
        "linear": lambda x: F.linear(x, matrix, vector),
        "matmul": lambda x: x @ x.mT / 40 @ x,
        "softmax": lambda x: x.softmax(-1),
        "layer norm": lambda x: F.layer_norm(x, [width], vector, vector, 0.01),
        "rms norm": lambda x: F.rms_norm(x, [width], vector, 0.01),
        "group norm": lambda x: F.group_norm(x, 1, bias, bias, 0.01),
        "max pool": lambda x: max_pool(x, 3, 1, 1),
        "average pool": lambda x: avg_pool(x, 3, 1, 1),
        "nearest": lambda x: F.interpolate(max_pool(x, 2), scale_factor=2),
        "smooth": lambda x: F.interpolate(avg_pool(x, 2), scale_factor=2, mode=smooth),
        "less the mean": lambda x: x - x.mean(-1, keepdim=True) / 2,
        "plus the maximum": lambda x: x + x.amax(1, keepdim=True),
        "flip": lambda x: x.flip(-1),
        "shift": lambda x: F.pad(x, (1, 0))[..., :width],
        "halves swapped": lambda x: torch.cat([x[:, 4:] * 2, x[:, :4]], 1),
        "cumsum": lambda x: x.cumsum(1) / 3,
    }


@pytest.mark.parametrize("first", layers_for(SHAPES["image"]))
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("target", "scheme"),
    [("qnn", None), ("qnn", "a16w8"), ("qnn", "int8"), ("ethos-u85-256", "a16w8")],
)
def test_every_layer_after(first, shape, target, scheme):
    layers = layers_for(SHAPES[shape])

    def model(*inputs):  # an input for each pair, so that no two share a layer
        return [second(layers[first](x)) for second, x in zip(layers.values(), inputs)]

    inputs = tuple(torch.randn(SHAPES[shape]) * 1.5 for _ in layers)
    options = {"quantize": scheme, "calibration": [inputs]} if scheme else {}
    actual = fxdsl.compile(export(model, inputs), target=target, check=False, **options).run(
        *inputs
    )
    sqnrs = dict(zip(layers, map(snr, model(*inputs), actual)))
    assert {name: round(db) for name, db in sqnrs.items() if db < MIN_SNR[scheme]} == {}
