"""What random programs are made of. A snippet that raises is not used, so few check their input."""

import math

import torch
import torch.nn.functional as F

SNIPPETS = []


def snippet(weight):
    return lambda function: SNIPPETS.extend([function] * weight) or function


def floating(x):
    return x if x.is_floating_point() else x.float()


def with_rank(d, x, rank):
    while x.ndim < rank:
        x = x.unsqueeze(d.randint(0, x.ndim))
    return x.flatten(0, x.ndim - rank)


def times(d, *factors):
    """The product, in any order and grouping."""
    factors = d.sample(factors, len(factors))
    while len(factors) > 1:
        a, b = factors.pop(), factors.pop()
        is_number = isinstance(b, float) and not isinstance(a, float)
        factors.insert(
            d.randint(0, len(factors)), a / (1 / b) if is_number and d.chance() else a * b
        )
    return factors[0]


@snippet(5)
def unary(d, x):
    plain = torch.neg, torch.abs, torch.exp, torch.tanh, torch.sigmoid, torch.sin, torch.cos
    plain += torch.erf, torch.floor, torch.ceil, torch.round, torch.trunc, torch.sign, torch.atan
    plain += torch.square, torch.expm1, torch.logical_not, torch.bitwise_not, torch.frac
    positive = torch.sqrt, torch.rsqrt, torch.log, torch.reciprocal, torch.log1p, torch.log2
    return d.choice(plain)(x) if d.chance(0.75) else d.choice(positive)(x.abs() + d.pick(0, 0.5))


@snippet(3)
def activation(d, x):
    plain = F.relu, F.relu6, F.gelu, F.silu, F.hardsigmoid, F.hardswish, F.elu, F.softplus, F.mish
    return d.pick(
        *plain,
        F.logsigmoid,
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: F.leaky_relu(x, d.number()),
        lambda x: F.hardtanh(x, -1, d.pick(1, 2.5)),
        lambda x: F.prelu(x, d.weight(x, 1)),
        lambda x: x.clamp(d.pick(None, -1, 0, 0.5), d.pick(0, 2, 6.0)),
        lambda x: x.clamp(min=d.number()).clamp(max=d.number()),
    )(x)


@snippet(6)
def binary(d, x):
    y = d.like(x, d.pick(None, None, None, None, torch.float32, torch.int32))
    op = d.pick(torch.add, torch.add, torch.sub, torch.mul, torch.mul, torch.maximum, torch.minimum)
    return op(x, y) if d.chance() else op(y, x)


@snippet(2)
def division(d, x):
    y = d.pick(2, -3, 7, 0.5) if d.chance() else (d.like(x).abs() + 1) * d.pick(1, -1)
    return d.pick(
        lambda: x / y,
        lambda: x / y,
        lambda: torch.div(x, y, rounding_mode=d.pick("floor", "trunc")),
        lambda: d.pick(torch.remainder, torch.fmod)(x, y),
    )()


@snippet(4)
def with_number(d, x):
    n = d.number()
    return d.pick(
        lambda: x + n,
        lambda: x * n,
        lambda: n - x,
        lambda: x - n,
        lambda: x / 1,
        lambda: n / (x.abs() + 1),
        lambda: x ** d.pick(0, 1, 2, 3, 4, 2.0),
        lambda: (x.abs() + 0.5) ** d.pick(0.5, -0.5, -1, -2, 1.5),
        lambda: torch.add(x, -d.like(x), alpha=d.pick(1, 2)),
        lambda: x.clone().mul_(n),
    )()


@snippet(3)
def selection(d, x):
    compare = d.pick(torch.gt, torch.ge, torch.lt, torch.le, torch.eq, torch.ne)
    flags = compare(x, d.number() if d.chance() else d.like(x))
    return d.pick(
        lambda: flags,
        lambda: torch.where(flags, x, d.like(x)),
        lambda: x.masked_fill(flags, d.number()),
        lambda: x * flags,
        lambda: d.pick(torch.logical_and, torch.logical_or, torch.logical_xor)(
            flags, d.like(flags)
        ),
        lambda: torch.where(d.like(x, torch.bool), x, d.number()),
    )()


@snippet(1)
def bits(d, x):
    x = x.int() if x.is_floating_point() else x
    op = d.pick(torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor)
    return d.pick(lambda: op(x, d.like(x)), lambda: x << 2, lambda: x >> 1)()


@snippet(2)
def cast(d, x):
    dtypes = torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.bool
    result = x.to(d.choice(dtypes))
    return result.to(x.dtype) if d.chance(0.4) else result


@snippet(4)
def reshape(d, x):
    axis = d.axis(x)
    part = d.choice([n for n in range(1, 9) if x.ndim and x.shape[axis] % n == 0] or [1])
    return d.pick(
        lambda: x.reshape(d.sample(x.shape, x.ndim)),
        lambda: x.flatten(axis),
        lambda: x.flatten(0, axis),
        lambda: x.unflatten(axis, (part, x.shape[axis] // part)),
        lambda: x.unsqueeze(axis),
        lambda: x.squeeze(),
        lambda: x.flatten().reshape(x.shape),
    )()


@snippet(5)
def permute(d, x):
    return x.permute(d.sample(range(x.ndim), x.ndim)) if d.chance() else x.transpose(d.axis(x), -1)


@snippet(2)
def between_transposes(d, x):
    order = d.sample(range(x.ndim), x.ndim)
    inner = d.pick(unary, binary, reduction, pad, part, join, softmax, reshape, norm)
    back = d.near(sorted(range(x.ndim), key=order.__getitem__), order)
    return inner(d, x.permute(order)).permute(back)


@snippet(3)
def part(d, x):
    axis = d.axis(x) % x.ndim
    size = x.shape[axis]
    cut = slice(d.pick(None, 1, -2, size // 2), d.pick(None, -1, size + 3, 2), d.pick(1, 1, 2, 3))
    return d.pick(
        lambda: x[(slice(None),) * axis + (cut,)],
        lambda: x.select(axis, d.randrange(-size, size)),
        lambda: d.choice(x.chunk(d.pick(2, 3), axis)),
        lambda: x.flip(d.axes(x)),
        lambda: x.roll(d.pick(1, -2), axis),
        lambda: d.pick(torch.tril, torch.triu)(x, d.pick(0, 1, -1)),
    )()


@snippet(2)
def join(d, x):
    axis = d.axis(x)
    parts = [x, *(d.pick(x, -x, d.weight(x, *x.shape)) for _ in range(d.randint(0, 2)))]
    return d.pick(torch.cat, torch.cat, torch.stack)(d.sample(parts, len(parts)), axis)


@snippet(2)
def repeat(d, x):
    axis = d.randint(0, x.ndim)
    return d.pick(
        lambda: x.unsqueeze(axis).expand(*x.shape[:axis], d.pick(1, 2, 3), *x.shape[axis:]),
        lambda: x.repeat([d.pick(1, 1, 2) for _ in x.shape]),
        lambda: x.repeat_interleave(2, d.axis(x)),
    )()


@snippet(2)
def pad(d, x):
    amounts = [d.pick(0, 0, 1, 2, -1) for _ in range(2 * d.randint(1, x.ndim))]
    if d.chance(0.75):
        return F.pad(x, amounts, value=d.pick(0, 0, 1, -2))
    return F.pad(x, [abs(n) for n in amounts], d.pick("reflect", "replicate", "circular"))


@snippet(2)
def index(d, x):
    axis = d.axis(x) % x.ndim
    size, count = x.shape[axis], d.randint(1, x.shape[axis])
    picked = [count if i == axis else n for i, n in enumerate(x.shape)]
    return d.pick(
        lambda: x.index_select(axis, d.indices([d.size()], size)),
        lambda: x.index_select(axis, torch.arange(0, size, d.pick(1, 2))),
        lambda: x[(slice(None),) * axis + (d.indices([2, count], size) - d.pick(0, size),)],
        lambda: F.embedding(d.indices([count], x.shape[0]), x),
        lambda: x.gather(axis, d.indices(picked, size)),
        lambda: x.index_copy(axis, d.indices([count], size, True), d.weight(x, *picked)),
        lambda: x.scatter_add(axis, d.indices(picked, size), d.weight(x, *picked)),
    )()


@snippet(4)
def reduction(d, x):
    keep = d.chance()
    return d.pick(
        lambda: d.pick(x.sum, x.mean, x.amax, x.amin)(d.axes(x), keep),
        lambda: d.pick(x.sum, x.mean, x.amax, x.amin)(d.axes(x), keep),
        lambda: d.pick(x.argmax, x.argmin, x.prod, x.any, x.all)(d.axis(x), keep),
        lambda: x.var(d.axes(x), correction=d.pick(0, 1), keepdim=keep),
        lambda: x.sum(-1, keep) / d.near(x.shape[-1]),
        lambda: x.cumsum(d.axis(x)),
        lambda: x.logsumexp(d.axis(x), keep),
        lambda: x.topk(d.pick(1, 2), d.axis(x), d.chance()).values,
    )()


@snippet(2)
def softmax(d, x):
    x, axis = floating(x), d.axis(x)
    if d.chance():
        return d.pick(F.softmax, F.log_softmax)(x, axis)
    shifted = x - x.amax(d.near(axis, 0), True)
    powers = shifted.exp()
    total = powers.sum(d.near(axis, 0), True)
    return powers / total if d.chance(0.7) else shifted - total.log()


@snippet(2)
def norm(d, x):
    x = floating(x)
    last, eps = x.shape[-d.pick(1, 1, 2) :], d.pick(1e-5, 1e-2)

    def parameter(*shape):
        return d.weight(x, *shape) if d.chance(0.7) else None

    def batch_norm(channels):
        mean, variance = d.weight(x, channels), d.weight(x, channels).abs() + 0.5
        return F.batch_norm(x, mean, variance, parameter(channels), parameter(channels))

    def group_norm(channels):
        # PyTorch's own kernel cancels badly on a group that hardly varies.
        groups = d.choice([n for n in range(1, x[0].numel() // 2 + 1) if channels % n == 0])
        return F.group_norm(x, groups, parameter(channels), parameter(channels), 1e-2)

    return d.pick(
        lambda: F.layer_norm(x, last, parameter(*last), parameter(*last), eps),
        lambda: F.rms_norm(x, last, parameter(*last), eps),
        lambda: batch_norm(x.shape[1]),
        lambda: group_norm(x.shape[1]),
        lambda: F.normalize(x, dim=d.axis(x), eps=1e-2),
    )()


@snippet(4)
def written_norm(d, x):
    x, axes = floating(x), d.axes(x)
    wide = x.float() if d.chance() else x
    if d.chance():
        wide = wide - wide.mean(d.near(axes, [0]), True)
    square = d.pick(lambda: wide * d.near(wide, x, wide.abs()), lambda: wide.pow(d.near(2, 4)))()
    count = math.prod(x.shape[axis] for axis in axes)
    mean = square.mean(axes, True) if d.chance(0.7) else square.sum(axes, True) / d.near(count)
    mean = mean + d.near(d.pick(1e-5, 1e-3, 0.1), d.like(mean).abs() + 0.1)
    result = d.pick(
        lambda: wide * mean.rsqrt(),
        lambda: wide / mean.sqrt(),
        lambda: mean.pow(d.near(-0.5, 0.5, -1)) * wide,
        lambda: times(d, wide, mean.rsqrt(), d.like(wide)),
    )().to(x.dtype)
    return affine(d, result)


@snippet(2)
def affine(d, x):
    for _ in range(d.randint(0, 3)):
        channels = x.shape[1:2] + (1,) * (x.ndim - 2)
        amount = d.weight(x, *d.pick(x.shape[-1:], channels)) if d.chance() else d.like(x)
        x = d.pick(torch.mul, torch.mul, torch.add, torch.add, torch.sub)(x, amount)
    return x


@snippet(4)
def written_activation(d, x):
    x = floating(x)

    def same():
        return d.near(x, -x, x + 1)

    def tanh_gelu():
        cubic = times(d, x, x, same(), d.near(0.044715)) if d.chance() else 0.044715 * x**3
        step = torch.tanh(times(d, x + cubic, d.near(math.sqrt(2 / math.pi))))
        return times(d, x, step + d.near(1), d.near(0.5))

    def ramp():
        return (same() + d.near(3)).clamp(d.near(0, 1), d.near(6))

    return d.pick(
        lambda: times(d, x, torch.erf(times(d, same(), d.near(0.5**0.5))) + d.near(1), 0.5),
        tanh_gelu,
        lambda: x * torch.sigmoid(same()),
        lambda: d.pick(1, x) / (d.near(1) + torch.exp(-same())),
        lambda: times(d, ramp(), d.near(1 / 6)),
        lambda: times(d, x, ramp(), d.near(1 / 6)),
        lambda: torch.where(same() > d.near(0, 1), x, x * d.number()),
        lambda: torch.maximum(x, same() * d.number()),
        lambda: torch.where(x < 0, (torch.exp(same()) - d.near(1)) * d.number(), x),
        lambda: torch.log(torch.exp(x) + d.near(1)),
    )()


@snippet(4)
def linear(d, x):
    x, outputs = floating(x), d.size()
    inputs = x.shape[-1]
    result = d.pick(
        lambda: F.linear(x, d.weight(x, outputs, inputs), d.pick(None, d.weight(x, outputs))),
        lambda: x @ d.weight(x, inputs, outputs),
        lambda: x @ d.weight(x, outputs, inputs).t(),
        lambda: x @ d.weight(x, *[d.pick(n, 1) for n in x.shape[:-2]], inputs, outputs),
        lambda: d.weight(x, outputs, x.shape[-2]) @ x,
        lambda: x @ x.transpose(-1, -2),
        lambda: x @ d.weight(x, inputs),
    )()
    return affine(d, result)


@snippet(3)
def attention(d, x):
    query = with_rank(d, floating(x), d.pick(3, 4, 4))
    *batch, heads, length, size = query.shape
    shared, keys = d.choice([n for n in range(1, heads + 1) if heads % n == 0]), d.size()
    key, value = (d.tensor((*batch, shared, keys, size), query.dtype, True) for _ in "kv")
    visible = torch.ones(length, keys, dtype=torch.bool).tril(d.pick(0, 1))
    if d.chance(0.3):
        visible = d.tensor((length, keys), torch.bool, True) | (torch.arange(keys) == 0)
    bias = d.weight(query, *d.pick((length, keys), (keys,), (heads, 1, keys)))
    if d.chance(0.3):
        mask = d.pick({}, {"is_causal": True}, {"attn_mask": visible}, {"attn_mask": bias})
        return F.scaled_dot_product_attention(query, key, value, enable_gqa=True, **mask)

    def repeated(x):
        axis, counts = d.near((-3, (shared, heads // shared)), (-4, (heads // shared, shared)))
        return x.unsqueeze(axis).expand(*batch, *counts, keys, size).flatten(-4, -3)

    scores = (query * d.pick(1, 0.5)) @ repeated(key).transpose(-1, -2) / d.pick(1, size**0.5)
    scores = scores + bias if d.chance(0.4) else scores
    if d.chance(0.6):
        lowest = d.pick(-math.inf, torch.finfo(query.dtype).min, -1e4)
        scores = scores.masked_fill(~visible, d.near(lowest, -2.0, 0.0))
    return scores.softmax(d.near(-1, -2)) @ repeated(value)


@snippet(1)
def rotary(d, x):
    first, second = floating(x).chunk(2, -1)
    turned = torch.cat(d.near((-second, first), (second, -first)), -1)
    return x * d.weight(turned, *x.shape[-2:]) + turned * d.weight(
        turned, *x.shape[-d.pick(1, 2) :]
    )


def window(d, x):
    """`x` as [batch, channels, *space], and a way to draw one number per spatial axis."""
    x = with_rank(d, floating(x), d.pick(3, 4, 4, 4, 4, 5))
    return x, lambda *options: [d.choice(options) for _ in x.shape[2:]]


@snippet(5)
def convolution(d, x):
    x, each = window(d, x)
    channels, rank = x.shape[1], x.ndim - 2
    groups = d.pick(1, 1, channels, d.choice([n for n in range(1, 9) if channels % n == 0]))
    outputs, kernel = groups * d.pick(1, 2, 3), each(1, 2, 3, 3)
    bias = d.pick(None, d.weight(x, outputs))
    options = {"stride": each(1, 1, 2, 3), "padding": each(0, 0, 1, 2), "groups": groups}
    options["dilation"] = each(1, 1, 1, 2)
    if d.chance(0.25):
        weight = d.weight(x, channels, outputs // groups, *kernel)
        convolve = getattr(F, f"conv_transpose{rank}d")
        return affine(d, convolve(x, weight, bias, output_padding=each(0, 0, 1), **options))
    if d.chance(0.3):
        x = F.pad(x, each(0, 1) + each(0, 1, 2), value=d.near(0, 1))
    weight = d.weight(x, outputs, channels // groups, *kernel)
    return affine(d, getattr(F, f"conv{rank}d")(x, weight, bias, **options))


@snippet(3)
def pool(d, x):
    x, each = window(d, x)
    rank, sizes = x.ndim - 2, (each(1, 2, 3), each(1, 2, 3, 4), each(0, 0, 1))
    smooth = ("linear", "bilinear", "trilinear")[rank - 1]
    return d.pick(
        lambda: getattr(F, f"max_pool{rank}d")(x, *sizes, each(1, 1, 2), d.chance()),
        lambda: getattr(F, f"avg_pool{rank}d")(x, *sizes, d.chance(), d.chance()),
        lambda: getattr(F, f"adaptive_avg_pool{rank}d")(x, each(1, 1, 2, 3)),
        lambda: F.interpolate(x, scale_factor=d.pick(2, 3, 0.5, 1.5)),
        lambda: F.interpolate(x, each(1, 3, 4, 8), mode=smooth, align_corners=d.chance()),
    )()


@snippet(3)
def quantized(d, x):
    inner = d.pick(unary, activation, binary, permute, reshape, join, pad, part, reduction, pool)
    inner = d.pick(inner, inner, linear, convolution, norm, softmax)
    x, d.rounds_weights = d.rounded(x.float()), True
    try:
        return d.rounded(inner(d, x))
    finally:
        d.rounds_weights = False


@snippet(1)
def harmless(d, x):
    return d.pick(
        lambda: F.dropout(x, 0.5, training=False),
        lambda: x.clone().contiguous().detach(),
        lambda: x + torch.zeros_like(x),
        lambda: x * torch.ones(x.shape[-1:], dtype=x.dtype),
        lambda: x + torch.arange(x.shape[-1]),
    )()
