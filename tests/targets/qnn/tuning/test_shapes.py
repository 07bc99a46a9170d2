"""The shapes for HTP: each is right on the emulator, and faster by the estimate."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from tests.support import eager, export, needs_htp_estimate, snr

SOC = "qnn:SA8255"
slow = pytest.mark.slow


class Block(nn.Module):
    """A transformer layer, with options for rotary embeddings, shared keys and a mask."""

    def __init__(self, heads, size, shared=None, rotary=False):
        super().__init__()
        self.size, self.rotary, width = size, rotary, heads * size
        self.q, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.k, self.v = (nn.Linear(width, (shared or heads) * size) for _ in "kv")
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())

    def rotated(self, x):
        angle = torch.arange(x.shape[2])[:, None] * torch.linspace(0.01, 1, self.size)
        low, high = x.chunk(2, -1)
        return x * angle.cos() + torch.cat([-high, low], -1) * angle.sin()

    def forward(self, x, keep=None):
        q, k, v = (
            f(x).unflatten(2, (-1, self.size)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        q, k = (self.rotated(q), self.rotated(k)) if self.rotary else (q, k)
        heads = F.scaled_dot_product_attention(q * 4, k, v, keep, enable_gqa=True)
        mixed = self.out(heads.transpose(1, 2).flatten(2))
        return self.mlp(mixed * 4 + x), mixed


class Stack(nn.ModuleList):
    def forward(self, x, *mask):
        for layer in self:
            x, mixed = layer(x, *mask)
        return x, mixed


def block(length, heads, size, masked=False, layers=1, **options):
    mask = (torch.arange(length)[None, None, None] < length - 5,) if masked else ()
    model = Stack(Block(heads, size, **options) for _ in range(layers))
    return model, (torch.randn(1, length, heads * size), *mask)


def stem(colours, outputs, kernel, stride, padding, height=96, width=256):
    layers = nn.Conv2d(colours, outputs, kernel, stride, padding), nn.ReLU()
    return nn.Sequential(*layers, nn.Conv2d(outputs, 32, 3, 2)), (
        torch.randn(1, colours, height, width),
    )


def sequence(length, kernel, stride=1, width=64, **options):
    layers = nn.Conv1d(width, width, kernel, stride, **options), nn.GELU(), nn.Conv1d(width, 64, 1)
    return nn.Sequential(*layers), (torch.randn(1, width, length),)


def gated():
    layers = nn.Conv2d(32, 96, 1), nn.SiLU(), nn.Conv2d(96, 96, 3, groups=96), nn.SiLU()
    return nn.Sequential(*layers, nn.Conv2d(96, 32, 1)), (torch.randn(1, 32, 56, 56) * 3,)


def case(name, build, scheme, *marks):
    return pytest.param(
        name, build, scheme, marks=marks, id=f"{name}-{scheme}-{build.__code__.co_firstlineno}"
    )


HEADS, STEM, SEQUENCE = "split-quantized-heads", "fold-stem-pixels", "fold-sequence-into-rows"
CASES = [
    case("pad-rows", lambda: block(101, 2, 64, masked=True, layers=2), "int8"),
    case("pad-rows", lambda: block(197, 3, 64, layers=2), "int8", slow),
    case("pad-rows", lambda: block(77, 4, 64, shared=2, rotary=True, layers=3), "int8", slow),
    case(HEADS, lambda: block(64, 12, 32, masked=True, layers=2), "int8", slow),
    case(HEADS, lambda: block(128, 4, 64, shared=2, rotary=True), "int8"),
    case(HEADS, lambda: block(200, 3, 64, shared=1), "a16w8", slow),
    case("mask-after-merging-heads", lambda: block(101, 2, 64, masked=True, layers=2), None),
    case("multiply-by-raw-gate", gated, "int8"),
    case(STEM, lambda: stem(3, 64, 7, 2, 3), None, slow),
    case(STEM, lambda: stem(3, 32, 3, 2, 1), "int8"),
    case(STEM, lambda: stem(3, 64, 7, 2, 3, 224, 224), "int8", slow),
    case(STEM, lambda: stem(3, 48, 4, 4, 0, 224, 224), "int8", slow),
    case(STEM, lambda: stem(4, 32, 5, 2, 2, 75, 320), None, slow),
    case(SEQUENCE, lambda: sequence(203, 3, 2, 384, padding=1), None),
    case(SEQUENCE, lambda: sequence(600, 3, padding=8, dilation=8), None, slow),
    case(SEQUENCE, lambda: sequence(512, 15, padding=7, groups=64), None, slow),
]


def compiled(model, inputs, scheme, target=SOC, **options):
    quantization = {"quantize": scheme, "calibration": [inputs], "min_snr": 0} if scheme else {}
    plain = {"check": False, "options": {"effort": "off"}}
    return fxdsl.compile(
        export(model, inputs), target=target, **{**plain, **quantization, **options}
    )


def least_snr(artifact, model, inputs):
    results = eager(model, inputs), artifact.run(*inputs)
    return min(map(snr, *(r if isinstance(r, tuple) else (r,) for r in results)))


@pytest.mark.parametrize(("name", "build", "scheme"), CASES)
@needs_htp_estimate
def test_a_rule_saves_cycles_and_keeps_the_accuracy(name, build, scheme):
    torch.manual_seed(0)
    model, inputs = build()
    shaped, plain = (compiled(model, inputs, scheme, disable=names) for names in ((), [name]))
    new, old = (artifact.report()["htp"] for artifact in (shaped, plain))
    assert new["cycles"] < old["cycles"]
    assert new["uncosted_ops"] <= old["uncosted_ops"]
    assert least_snr(shaped, model, inputs) > max(15, least_snr(plain, model, inputs) - 2)


@pytest.mark.parametrize(
    ("name", "build", "scheme"),
    [
        case("split-heads", lambda: block(64, 4, 32, masked=True, shared=2, rotary=True), None),
        case("fold-light-sequence", lambda: sequence(203, 3, padding=1), "int8", slow),
        case("fold-light-sequence", lambda: sequence(999, 7, 3), None, slow),
        case("fold-4-pixels", lambda: stem(3, 32, 3, 2, 1), "int8", slow),
        case("fold-8-pixels", lambda: stem(3, 32, 7, 2, 3), None, slow),
        case("fold-16-pixels", lambda: stem(3, 16, 3, 1, 1), None, slow),
    ],
)
def test_an_alternative_is_right_on_a_phone(name, build, scheme):
    torch.manual_seed(0)
    model, inputs = build()
    everywhere = {"reshape-for-htp": f"apply-alternative{{name={name} target=qnn}}"}
    forced = compiled(model, inputs, scheme, "qnn", before=everywhere)
    assert forced.binary.serialize(".bin") != compiled(
        model, inputs, scheme, "qnn"
    ).binary.serialize(".bin")
    assert least_snr(forced, model, inputs) > (25 if scheme else 45)


@needs_htp_estimate
def test_cycles_that_hide_in_ops_without_a_cost_are_no_gain():
    torch.manual_seed(0)
    model, inputs = block(200, 3, 64)
    everywhere = {"reshape-for-htp": "apply-alternative{name=split-heads target=qnn}"}
    forced = compiled(model, inputs, None, before=everywhere).report()["htp"]
    tuned = compiled(model, inputs, None, options={"effort": "high"}).report()
    assert forced["cycles"] < tuned["htp"]["cycles"]
    assert forced["uncosted_ops"] > tuned["htp"]["uncosted_ops"]
    assert tuned["tuning"]["chosen"] == []


@needs_htp_estimate
def test_high_effort_tunes_float_too():
    torch.manual_seed(0)
    model, inputs = stem(3, 32, 6, 2, 2)
    assert "tuning" not in compiled(model, inputs, None, options={}).report()
    tuned = compiled(model, inputs, None, options={"effort": "high"})
    tuning = tuned.report()["tuning"]
    assert tuned.report()["htp"]["cycles"] == tuning["cycles_after"] < tuning["cycles_before"]
    assert least_snr(tuned, model, inputs) > 50
