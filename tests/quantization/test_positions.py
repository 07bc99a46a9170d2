"""What is computed from a position stays right far beyond the positions of the calibration."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.quantization.helpers import compiled, ops, quantized
from tests.support import Call, assert_interprets, assert_matches

LENGTH, WIDTH = 1024, 16
RATES = 100 ** -torch.linspace(0, 1, WIDTH // 2)


def rotary(x, positions):
    angles = (RATES[None, :, None] @ positions[None, None].float()).transpose(1, 2)
    angles = torch.cat([angles, angles], -1)[0]
    return x * angles.cos() + x.flip(-1) * angles.sin()


def distance_buckets(x, positions):
    """As T5 has them."""
    distances = (positions[:, None] - torch.arange(WIDTH)).clamp(min=1)
    return x + (distances.float().log() * 1.3).long().float()


def scaled(x, positions):
    return x * (1 + (positions + 1).float()[:, None] / 500)


class Cached(nn.Module):
    def __init__(self, encode, by_subscript=False):
        super().__init__()
        self.encode, self.by_subscript = encode, by_subscript
        self.register_buffer("cache", torch.zeros(LENGTH, WIDTH))

    def forward(self, x, positions):
        if self.by_subscript:
            self.cache[positions] = x
        else:
            self.cache.index_copy_(0, positions, x)
        return self.encode(x, positions)


def call(start, count=4):
    return torch.randn(count, WIDTH).sign(), torch.arange(start, start + count)


def tabulated(model, sample):
    return quantized(model, [sample], steps=["tabulate-positions"])


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("by_subscript", [False, True])
@pytest.mark.parametrize("encode", [rotary, distance_buckets, scaled])
def test_a_caches_position_gets_a_table(encode, by_subscript, count):
    module = tabulated(Cached(encode, by_subscript), call(0, count))
    assert not any(op.output.is_float for op in ops(module, "nn.cast"))
    assert ops(module, "nn.gather") and not ops(module, "nn.div")
    for start in (0, LENGTH - count, *[-LENGTH] * by_subscript):
        assert_interprets(module, Cached(encode, by_subscript), call(start, count))


def test_any_other_position_has_its_angle_looked_up():
    module = tabulated(rotary, call(0))
    assert not ops(module, "nn.sin") + ops(module, "nn.cos")
    for start in (0, -70, 5000):
        assert_interprets(module, rotary, call(start), 55)


@pytest.mark.parametrize(
    "model",
    [
        scaled,
        lambda x, positions: (x * positions[:, None]).sin(),
        Cached(lambda x, positions: x * (positions > 3).int().float()[:, None]),
        Call(lambda x, at, table: table[at] * at[:, None], table=torch.rand(8, WIDTH)),
    ],
    ids=["unbounded", "varying rate", "flag", "only read at"],
)
def test_near_misses_get_no_table(model):
    plain = quantized(model, [call(0)], steps=[])
    assert len(ops(tabulated(model, call(0)), "nn.gather")) == len(ops(plain, "nn.gather"))


@pytest.mark.parametrize("target", ["qnn", "ethos-u85-256"])
@pytest.mark.parametrize("model", [rotary, Cached(rotary)], ids=["free", "cached"])
def test_late_positions_on_the_vendors_tools(model, target):
    artifact = compiled(model, [call(0), call(4)], target, "a16w8", check=True)
    late = call(LENGTH - 4)
    assert_matches(rotary(*late), artifact.run(*late), 40)


class Attention(nn.Module):
    """One head over a cache, with ALiBi's bias of `slope` for each position."""

    def __init__(self, slope):
        super().__init__()
        self.register_buffer("cache", torch.zeros(1, 1, LENGTH, WIDTH))
        self.register_buffer("bias", slope * torch.arange(LENGTH))

    def forward(self, x, positions):
        self.cache.index_copy_(2, positions, 1 + x[None, None])
        mask = self.bias.masked_fill(torch.arange(LENGTH) > positions[:, None], -torch.inf)
        return F.scaled_dot_product_attention(x[None, None] / 4, self.cache, self.cache, mask)


@pytest.mark.parametrize(("slope", "scheme"), [(0.0, "int8"), (0.25, "a16w8")])
def test_attention_holds_as_the_cache_fills(slope, scheme):
    model, calls = Attention(slope), [call(start, 32) for start in range(0, LENGTH, 32)]
    artifact = compiled(Attention(slope), calls[:1], "qnn", scheme)
    *_, (expected, actual) = [(model(*inputs), artifact.run(*inputs)) for inputs in calls]
    assert_matches(expected, actual, 25)
