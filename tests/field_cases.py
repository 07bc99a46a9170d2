"""Small models of the kinds that users bring, each of which a plain lowering gets wrong.

`CASES[name]()` builds a fresh, seeded `(module, example_inputs)` pair, and `CASES[name](n)` the
same module with other inputs. `HOW[name]` has `target`, `quantize` and `min_db`, the least SQNR of
each output against eager PyTorch, and maybe:

- `part`: this index of the first output must reach `min_db` by itself too.
- `steps`: the model has state, so that many samples run in order.
- `may_refuse`: a CompileError that names the cause is a right answer too.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

CASES: dict[str, Callable[..., tuple[torch.nn.Module, tuple]]] = {}
HOW: dict[str, dict] = {}
U55, U85 = "ethos-u55-128", "ethos-u85-256"


def case(target, quantize, min_db, **more):
    """Registers a builder that returns a module and a function that draws its inputs."""

    def register(build):
        def make(sample=0):
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                module, draw = build()
                torch.manual_seed(1000 + sample)
                module.eval()
                return module, draw()

        CASES[build.__name__] = make
        HOW[build.__name__] = dict(target=target, quantize=quantize, min_db=min_db, **more)
        return build

    return register


class Net(nn.Module):
    """Named layers, and a function of (self, *inputs) that uses them."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            (self.register_buffer if torch.is_tensor(part) else self.add_module)(name, part)

    def forward(self, *inputs):
        return self.run(self, *inputs)


def conv(inputs, outputs, size=3, stride=1, act=nn.ReLU, dilation=1, groups=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, dilation * (size // 2), dilation, groups)
    nn.init.kaiming_normal_(layer.weight)
    norm = nn.BatchNorm2d(outputs)
    norm.running_mean.normal_(0, 0.1), norm.running_var.uniform_(0.7, 1.4)
    return nn.Sequential(layer, norm, act())


def picture(height, width, channels=3):
    coarse = torch.rand(1, channels, height // 4, width // 4)
    smooth = F.interpolate(coarse, (height, width), mode="bilinear")
    return (smooth + 0.03 * torch.randn_like(smooth)).clamp(0, 1)


def sound(length):
    phase = torch.rand(4, 1) * 0.6 * torch.arange(length)
    return (0.2 * torch.rand(4, 1) * phase.sin()).sum(0, keepdim=True) + 3e-3 * torch.randn(length)


def cells(side):
    axis = torch.arange(side) + 0.5
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy")).flatten(1)


def small_classifier():
    pool = nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(conv(3, 8, 3, 2), conv(8, 16), pool, nn.Flatten(), nn.Linear(16, 10))


def small_language_model():
    layers = nn.Embedding(50, 64), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 50)
    return nn.Sequential(*layers), lambda: (torch.randint(50, (1, 6)),)


def formula(function, *draws):
    """A module that is one function, and its inputs: a shape stands for normal noise."""

    def draw():
        return tuple(d() if callable(d) else torch.randn(d) for d in draws)

    return Net(lambda _, *inputs: function(*inputs)), draw


@case("qnn", "int8", 20, part=(slice(None), slice(4, None)))
def yolo_boxes_and_scores_in_one_output():
    # Ranges: pixel coordinates up to 640 and scores below 1 end in one tensor.
    def run(m, x):
        x = m.stem(x)
        sides = m.box(x).view(1, 4, 8, -1).softmax(2).transpose(2, 3) @ m.bins
        low, high = m.cells - sides[:, :2], m.cells + sides[:, 2:]
        boxes = torch.cat([(low + high) / 2, high - low], 1) * 80
        return torch.cat([boxes, m.score(x).flatten(2).sigmoid()], 1)

    stem = nn.Sequential(conv(3, 16, 3, 2, nn.SiLU), conv(16, 16, 3, 2, nn.SiLU))
    heads = {"box": nn.Conv2d(16, 32, 1), "score": nn.Conv2d(16, 5, 1)}
    net = Net(run, stem=stem, bins=torch.arange(8.0), cells=cells(8), **heads)
    return net, lambda: (picture(32, 32),)


@case("qnn", None, 35)
def warp_image_by_flow():
    # Size: grid_sample over a whole image of several channels.
    def run(m, image, flow):
        return F.grid_sample(image, m.grid + flow.permute(0, 2, 3, 1), align_corners=True)

    grid = F.affine_grid(torch.eye(2, 3)[None], (1, 3, 64, 96), align_corners=True)
    return Net(run, grid=grid), lambda: (picture(64, 96), 0.1 * picture(64, 96, 2) - 0.05)


@case(U85, "a16w8", 20)
def log_spectrum_by_convolution():
    # The usual stand-in for an STFT: the power spans seven decades before its logarithm.
    angle = torch.arange(33)[:, None] * torch.arange(64) * (2 * math.pi / 64)
    basis = (torch.cat([angle.cos(), angle.sin()]) * torch.hann_window(64))[:, None]

    def run(m, x):
        real, imaginary = F.conv1d(x[:, None], m.basis, stride=32).chunk(2, 1)
        return (real * real + imaginary * imaginary + 1e-6).log()

    return Net(run, basis=basis), lambda: (sound(512),)


@case(U55, "int8", 25)
def uint8_camera_frame():
    # The model takes the sensor's bytes, height by width by channel, and normalizes them itself.
    def run(m, frame):
        return m.net((frame.permute(0, 3, 1, 2).float() / 255 - m.mean) / 0.25)

    net = Net(run, net=small_classifier(), mean=torch.tensor([0.5, 0.45, 0.4]).view(3, 1, 1))
    return net, lambda: ((255 * picture(16, 16)).permute(0, 2, 3, 1).contiguous().byte(),)


@case("qnn:QCM6490", "a16w8", 25)
def speech_encoder_on_iot_chip():
    # A Whisper-like block where every op has to be in integers.
    first, second = nn.Conv1d(16, 32, 3, 1, 1), nn.Conv1d(32, 32, 3, 2, 1)
    stem = nn.Sequential(first, nn.GELU(), second, nn.GELU())
    block = nn.TransformerEncoderLayer(32, 2, 64, 0.0, "gelu", batch_first=True, norm_first=True)
    parts = {
        "stem": stem,
        "block": block,
        "norm": nn.LayerNorm(32),
        "places": 0.3 * torch.randn(16, 32),
    }
    net = Net(lambda m, x: m.norm(m.block(m.stem(x).mT + m.places)), **parts)
    return net, lambda: (torch.randn(1, 16, 32),)


@case("qnn", None, 40)
def torchao_weight_only_with_4bit_embedding():
    # quantize_(): weights are tensor subclasses, in groups for the table and by row elsewhere.
    from torchao.quantization import IntxWeightOnlyConfig, PerAxis, PerGroup, quantize_

    net, draw = small_language_model()
    table = IntxWeightOnlyConfig(torch.int4, PerGroup(32))
    quantize_(net, table, lambda module, _: isinstance(module, nn.Embedding))
    quantize_(net, IntxWeightOnlyConfig(torch.int8, PerAxis(0)))
    return net, draw


@case("tosa", None, 30)
def qat_with_fake_quantize_modules():
    # Eager quantization-aware training: the observers are frozen and the fake rounding stays.
    from torch.ao import quantization as eager

    net = nn.Sequential(eager.QuantStub(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 8))
    net.qconfig = eager.get_default_qat_qconfig("x86")
    net = eager.prepare_qat(net)
    net(torch.randn(64, 16))
    return net.apply(eager.disable_observer), lambda: (torch.randn(4, 16),)


@case("tosa", None, 60)
def stft_log_spectrum_front_end():
    # Complex numbers that live only between torch.stft and abs.
    def run(m, x):
        power = torch.stft(x, 64, 32, window=m.window, return_complex=True).abs() ** 2
        return m.head((power + 1e-6).log().mT)

    return Net(run, window=torch.hann_window(64), head=nn.Linear(33, 4)), lambda: (sound(512),)


@case("tosa", None, 80)
def state_space_layer_by_scan():
    # The recurrence is PyTorch's scan operator, so that export does not unroll it.
    from torch._higher_order_ops import scan

    def run(m, x):
        def step(state, push):
            state = m.decay * state + push
            return state, state.clone()

        return m.read(scan(step, torch.zeros(8), m.write(x))[1])

    net = Net(run, decay=torch.rand(8), write=nn.Linear(2, 8), read=nn.Linear(8, 2))
    return net.requires_grad_(False), lambda: (torch.randn(20, 2),)


@case("qnn", None, 40)
def table_lookup_by_image():
    # Indices of rank 4 and some ten thousand elements. Flat indices are right.
    return formula(
        lambda table, image: table[image], (256,), lambda: torch.randint(256, (1, 3, 128, 128))
    )


@case("qnn", "int8", 25)
def conv_9x9_with_padding():
    return nn.Conv2d(3, 16, 9, padding=4), lambda: (torch.randn(1, 3, 64, 64),)


@case("qnn", None, 40)
def conv1d_with_long_dilation():
    return nn.Conv1d(8, 8, 3, dilation=256, padding=256), lambda: (torch.randn(1, 8, 2000),)


@case("qnn", None, 40)
def max_pool3d_with_padding():
    # The error differs from SoC to SoC, as if memory were read before it is written.
    return nn.MaxPool3d(2, 2, 1), lambda: (torch.randn(1, 4, 8, 8, 8),)


@case("qnn", None, 40, steps=2)
def write_into_a_large_cache():
    # Lowered plainly, it compiles, and then the emulator crashes.
    def run(m, place, rows):
        return m.cache.index_put_((place,), rows) + 0

    def draw():
        return torch.randint(2, (1,)), torch.randn(1, 1024, 12, 64)

    return Net(run, cache=torch.zeros(2, 1024, 12, 64)), draw


@case("qnn", None, 40)
def audio_in_16_bit_units():
    # Inputs and results fit float16, and a value between them does not.
    return formula(lambda x: x / x.std(), lambda: (torch.randn(1, 2048) * 3000).round())


@case("qnn", None, 40, may_refuse=True)
def results_beyond_float16():
    return formula(lambda x: x * x * x, lambda: torch.rand(4, 32) * 100)


@case("tosa", None, 60, may_refuse=True)
def product_of_int64_inputs():
    def big():
        return torch.randint(50_000, 150_000, (8,))

    return formula(lambda a, b: a * b % 1000, big, big)


@case(U85, "a16w8", 25)
def floor_to_an_index():
    # A fraction of a step must not move a whole index.
    return formula(
        lambda table, x: table[x.floor().long()], (64,), lambda: torch.randint(64, (500,)) + 0.5
    )


@case(U85, "int8", 20, part=(0, slice(1, None)))
def layer_norm_after_one_massive_token():
    # As in trained GPT-2 and Llama: the first token has one huge channel.
    spike = torch.zeros(1, 16, 768)
    spike[0, 0, 447] = 3000
    return Net(lambda m, x: m.norm(x + m.spike), norm=nn.LayerNorm(768), spike=spike), lambda: (
        torch.randn(1, 16, 768),
    )


@case(U85, "int8", 15, steps=4)
def attention_with_a_cache_on_ethos_u():
    def run(m, x, place):
        q, k, v = m.qkv(x).view(1, -1, 3, 2, 8).permute(2, 0, 3, 1, 4)
        m.keys.index_copy_(2, place, k), m.values.index_copy_(2, place, v)
        return F.scaled_dot_product_attention(
            q, m.keys, m.values, torch.arange(32) <= place[:, None]
        )

    net = Net(
        run, qkv=nn.Linear(16, 48), keys=torch.zeros(1, 2, 32, 8), values=torch.zeros(1, 2, 32, 8)
    )
    return net.requires_grad_(False), lambda: (torch.randn(1, 1, 16), torch.randint(32, (1,)))


@case(U55, "int8", 20)
def global_pool_of_a_large_image():
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)), lambda: (
        picture(384, 384),
    )


@case(U55, "int8", 20)
def padded_9x9_average_pool():
    return formula(lambda x: F.avg_pool2d(x, 9, 1, 4, count_include_pad=False), (1, 8, 16, 16))
