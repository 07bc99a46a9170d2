"""Ordinary layers at the sizes that real models have, where vendors' compilers take other paths."""

import math

import torch
import torch.nn.functional as F

LAYERS = []
MOST_PRODUCTS = 1 << 27
"""Of one layer, so that an emulator runs it in a few seconds."""
CHANNELS = (1, 2, 3, 3, 4, 8, 16, 24, 32, 64)
SIDES = {1: (500, 1200, 2000, 4001), 2: (14, 28, 33, 56, 56, 64), 3: (5, 8, 12)}
KERNELS = {1: (2, 3, 3, 5, 9, 10, 16, 31), 2: (1, 2, 3, 3, 4, 5, 7, 9, 11, 31), 3: (1, 2, 3)}
DILATIONS = {1: (1, 1, 1, 8, 64, 256, 512), 2: (1, 1, 1, 1, 2, 6, 12), 3: (1,)}


def layer(weight):
    return lambda function: LAYERS.extend([function] * weight) or function


def noise(d, *shape):
    return d.tensor(shape, torch.float32, is_input=True, style=lambda normal: normal)


def parameter(d, *shape):
    scale = math.prod(shape[1:]) ** -0.5
    return d.tensor(shape, torch.float32, style=lambda normal: normal * scale)


def signal(d):
    """A batch of sequences, images or volumes. Some are computed, which changes their layout."""
    rank = d.pick(1, 2, 2, 2, 3)
    side = d.choice(SIDES[rank])
    space = [d.pick(side, side, d.choice(SIDES[rank])) for _ in range(rank)]
    x = noise(d, d.pick(1, 1, 2, 3), d.choice(CHANNELS), *space)
    return d.pick(x, x, x.relu(), x * 0.5 + 1)


def by_rank(name, x):
    return getattr(F, name.format(x.ndim - 2))


def kernel_for(d, x):
    size, rank = d.choice(KERNELS[x.ndim - 2]), x.ndim - 2
    return [size] * rank if d.chance(0.75) else d.sample([size] + [1] * (rank - 1), rank)


@layer(8)
def convolution(d):
    x = signal(d)
    kernel, gap, channels = kernel_for(d, x), d.choice(DILATIONS[x.ndim - 2]), x.shape[1]
    groups = d.pick(1, 1, 1, channels, channels, 2)
    weight = parameter(d, d.pick(channels, groups, 8 * groups), channels // groups, *kernel)
    assert x.numel() // channels * weight.numel() <= MOST_PRODUCTS
    padding = d.pick([gap * (size // 2) for size in kernel], [0] * len(kernel))
    if x.ndim == 3 and d.chance(0.3):  # causal
        x, padding = F.pad(x, (gap * (kernel[0] - 1), 0)), 0
    options = d.pick(1, 1, 2, 2, 3, 4, kernel), padding, gap, groups
    return by_rank("conv{}d", x)(x, weight, parameter(d, len(weight)), *options)


@layer(3)
def transposed_convolution(d):
    x = signal(d)
    stride, groups, rank = d.pick(1, 2, 2, 4), d.pick(1, 1, 2, x.shape[1]), x.ndim - 2
    size = d.pick(stride, 2 * stride, 3)
    weight = parameter(d, x.shape[1], d.pick(1, 3, 8), *[size] * rank)
    assert x.numel() * stride**rank * weight[0].numel() <= MOST_PRODUCTS
    options = stride, d.pick(0, (size - 1) // 2), d.pick(0, stride - 1), groups
    return by_rank("conv_transpose{}d", x)(x, weight, None, *options)


@layer(5)
def pool(d):
    x = signal(d)
    if d.chance(0.25):
        return by_rank(f"adaptive_{d.pick('avg', 'avg', 'max')}_pool{{}}d", x)(x, d.pick(1, 2, 7))
    size = d.pick(2, 2, 3, 3, 4, 5, 7, 8, 9, 13)
    options = size, d.pick(1, 2, size, size), d.pick(0, size // 2)
    if d.chance():
        return by_rank("max_pool{}d", x)(x, *options, ceil_mode=d.chance(0.2))
    return by_rank("avg_pool{}d", x)(x, *options, d.chance(0.2), d.chance())


@layer(2)
def resize(d):
    x = signal(d)
    mode = d.pick("nearest", {3: "linear", 4: "bilinear", 5: "trilinear"}[x.ndim])
    corners = None if mode == "nearest" else d.chance()
    return F.interpolate(x, None, d.pick(0.5, 1.5, 2, 2, 4), mode, corners)


@layer(1)
def rearrangement(d):
    x = signal(d)
    return d.pick(
        lambda: F.pixel_shuffle(x, 2),
        lambda: F.pixel_unshuffle(x, 2),
        lambda: F.pad(x, (3, 3) * (x.ndim - 2), d.pick("constant", "reflect", "replicate")),
        lambda: x.roll(3, -1).flip(2),
        lambda: F.unfold(x, 3, padding=1, stride=2),
    )()


@layer(1)
def warp(d):
    x = signal(d)
    return F.grid_sample(x, noise(d, len(x), *x.shape[2:], x.ndim - 2) / 2, align_corners=True)


def tokens(d):
    return noise(d, *d.pick((2, 197, 192), (1, 1500, 64), (4, 49, 768), (2, 32000), (10000, 16)))


@layer(3)
def norm(d):
    x = d.pick(signal, tokens)(d)
    width, channels = x.shape[-1], x.shape[1]
    return d.pick(
        lambda: F.layer_norm(x, [width], parameter(d, width), parameter(d, width)),
        lambda: F.rms_norm(x, [width], parameter(d, width)),
        lambda: F.group_norm(x, d.pick(1, 4, channels), parameter(d, channels)),
        lambda: F.normalize(x, dim=d.pick(1, -1)),
        lambda: (4 * x).softmax(d.pick(1, -1)),
    )()


@layer(3)
def reduction(d):
    x = d.pick(signal, tokens)(d)
    axes = d.pick([1], [-1], range(2, max(x.ndim, 3)), range(1, x.ndim))
    return d.pick(torch.mean, torch.sum, torch.amax, torch.std)(x, [*axes], keepdim=d.chance())


@layer(2)
def product(d):
    if d.chance():
        x = tokens(d)
        return F.linear(x, parameter(d, d.pick(1, 10, 96), x.shape[-1]))
    heads, length = d.pick((3, 197), (8, 49), (2, 512))
    query = noise(d, batch := d.pick(1, 2), heads, d.pick(1, length), 32)
    return F.scaled_dot_product_attention(
        query, *(noise(d, batch, heads, length, 32) for _ in "kv")
    )


@layer(2)
def lookup(d):
    table = noise(d, *d.pick((256,), (10000,), (1000, 3), (5000, 64)))
    indices = d.indices(d.pick((10000,), (4, 512), (1, 3, 64, 64), (100, 100)), len(table))
    return table[indices]


@layer(2)
def cache_write(d):
    cache = noise(d, *d.pick((2, 256, 12, 64), (1, 8, 2048, 64), (4096, 256), (40000,)))
    axis = d.randrange(max(cache.ndim - 1, 1))
    places = d.indices([d.pick(1, min(cache.shape[axis], 16))], cache.shape[axis], distinct=True)
    rows = noise(d, *cache.shape[:axis], len(places), *cache.shape[axis + 1 :])
    return d.pick(cache.index_copy, cache.index_copy, cache.index_add)(axis, places, rows)


@layer(1)
def ranking(d):
    return tokens(d).flatten(1).topk(d.pick(5, 100)).values
