"""The precise forms that QNN takes where HTP's approximations would reach the outputs."""

import pytest
import torch
import torch.nn.functional as F

import fxdsl
from tests.support import export, snr

torch.manual_seed(0)
MIX, BACK = torch.randn(64, 32, 1, 1) / 6, torch.randn(32, 64, 1, 1)
IMAGE, TOKENS, KEY_BIAS = torch.randn(1, 32, 16, 16), torch.randn(3, 1, 2, 64, 32), torch.randn(32)


def mostly_closed(activation, offset):
    """As after a trained batch norm: most channels sit in the activation's tail."""
    return lambda x: F.conv2d(activation(F.conv2d(x, MIX, torch.full((64,), offset))), BACK)


def gate(x):
    return x * F.conv2d(x.mean((2, 3), keepdim=True), MIX[:32], torch.full((32,), -6.0)).sigmoid()


def biased_keys(qkv):
    return F.scaled_dot_product_attention(qkv[0], qkv[1] + 100 * KEY_BIAS, qkv[2])


def both_ways(function, x, *rules):
    program = export(function, (x,))
    return [fxdsl.compile(program, target="qnn", check=False, disable=d) for d in ((), rules)]


@pytest.mark.parametrize(
    ("function", "x", "rules"),
    [
        (mostly_closed(F.silu, -4.0), IMAGE, ["unfuse-activation"]),
        (gate, IMAGE, ["unfuse-activation"]),
        (biased_keys, TOKENS, ["center-keys", "subtract-largest-score"]),
        (lambda x: x.softmax(-1), (IMAGE * 2 + 200).half().float(), ["subtract-largest-score"]),
    ],
)
def test_a_precise_form_gains_where_the_example_needs_it(function, x, rules):
    precise, plain = (snr(function(x), a.run(x)) for a in both_ways(function, x, *rules))
    assert precise > max(plain + 3, 33)


def test_ordinary_layers_keep_their_fast_forms():
    def ordinary(x):
        y = x + mostly_closed(F.silu, 1.0)(x) / 8
        return F.scaled_dot_product_attention(y, y, x, scale=0.02)

    kept, plain = both_ways(ordinary, IMAGE, "fit-float16-range")
    assert kept.report()["ops"] == plain.report()["ops"]
