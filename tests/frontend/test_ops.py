"""Each entry, with its awkward arguments, gives eager PyTorch's numbers on the interpreter."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from fxdsl.dialects.function import verify
from fxdsl.dialects.interpreter import interpret
from fxdsl.frontend.tensors import to_numpy, to_torch
from tests.support import assert_interprets, eager, export, op_counts

aten = torch.ops.aten
torch.manual_seed(0)
X, Y, IMAGE = torch.randn(3, 4), torch.randn(3, 4), torch.randn(2, 4, 7, 9)
INTS, INDICES = torch.tensor([[-7, 7, 0, 5], [3, -3, 8, -8]]), torch.tensor([[2, 0], [-1, 0]])
EDGES = torch.tensor([0.0, -0.0, 1e-6, -0.05, 0.3, -1, 1, 2.5, -30, math.inf, -math.inf, math.nan])
UNARY = "log1p expm1 log2 log10 exp2 tan asin acos atan sinh cosh asinh acosh atanh sign trunc"

CASES = {
    "functions": (lambda x: [getattr(torch, name)(x) for name in UNARY.split()], EDGES),
    "signs": (
        lambda x: [f(x[:, None], x) for f in (torch.atan2, torch.copysign, torch.fmax)],
        EDGES,
    ),
    "promotion": (
        lambda x, i: (i / 2, i * 0.5, i.int() + i[0, 0], x.half() * x[0, 0], i > 0.5, 2 ** i.abs()),
        *(X, INTS),
    ),
    "alpha": (
        lambda x, y: (x.add(y, alpha=2), x.sub(3, alpha=-1), torch.rsub(x, y, alpha=3)),
        X,
        Y,
    ),
    "integer division": (
        lambda i: (i // 3, i // -3, i % 3, i % -3, i.fmod(3), i.div(3, rounding_mode="trunc")),
        INTS,
    ),
    "float division": (lambda x, y: (x // y, x % y, x.fmod(y)), X, Y),
    "bools": (
        lambda a, b: (a + b, a * b, a ^ b, a > b, a.sum(), a.cumsum(1), a.any(0), a.all(), a.max()),
        *(X > 0, Y > 0),
    ),
    "bits": (lambda i: (i << 2, i >> 1, ~i, i & 6, i.logical_not(), i.argmin(1)), INTS),
    "activations": (
        lambda x: (
            *(F.elu(x, 2), F.selu(x), F.celu(x, 2), F.softplus(x, 2, 1), F.mish(x), F.glu(x)),
            *(F.hardtanh(x), F.prelu(x, x[0]), x.clamp(1, -1), x.clamp(max=x[0]), F.logsigmoid(x)),
        ),
        X,
    ),
    "rank 0 and empty": (
        lambda s, e: (s.sum(0), s.softmax(0), s.sort(), e.sum(0), e.T @ e, torch.cat([e, e.T @ e])),
        *(torch.tensor(1.5), torch.zeros(0, 3)),
    ),
    "reductions": (
        lambda x: (x.var(1), x.std((0, 1), correction=0), x.min(0), x.logsumexp(-1), x.prod(1)),
        X,
    ),
    "vector norms": (
        lambda x: [x.relu().norm(p, 1) for p in (0, 1, 2, 10, -1.5, math.inf, -math.inf)],
        X,
    ),
    "ordering": (
        lambda i: (
            *(i.sort(stable=True, descending=True), i.topk(2, largest=False), i.kthvalue(2)),
            *(i.median(), i.cummax(1), i.cumprod(1), torch.bucketize(i, torch.arange(4))),
        ),
        INTS,
    ),
    "views": (
        lambda x: (
            *(x[:, -3::2], x[-1], x.flip(0, 1), x.roll(1, 1), x.repeat(2, 1, 2), x.tril(-1)),
            *(x.repeat_interleave(2, 0), x.as_strided((2, 2), (1, 2), 1), x.diagonal(1)),
            *(x.unfold(1, 2, 2), x.split(3, 1), x.unbind(), x.diff()),
        ),
        X,
    ),
    "padding": (
        lambda x: [
            F.pad(x, (2, -1, 0, 3), m) for m in ("constant", "reflect", "replicate", "circular")
        ],
        IMAGE,
    ),
    "index": (
        lambda x, i: (x[:, i], x[:, i, :, i[0]], x[:, :, i, i], x[:, torch.arange(4) > 1]),
        *(IMAGE, INDICES),
    ),
    "index_put": (
        lambda x, i: (
            x.index_put((i[1],), x[:2]),
            x.index_put((i[:, 1], i[:, 1]), x[0, :2], accumulate=True),
            x.index_put((x > 0,), x[0, 0]),
            x.index_put((x[:, 0] > 0,), x[0], accumulate=True),
            x.masked_scatter(x > 0, -x),
        ),
        *(X, INDICES),
    ),
    "scatter": (
        lambda x, i: [
            *(x.scatter(1, i, 2.0), x.scatter_add(0, i, x), x.gather(1, i)),
            *(x.slice_scatter(x[:, :2], 1, 1, None, 2), x.diagonal_scatter(x[:, 0])),
            *(x.scatter_reduce(0, i, -x, r, include_self=False) for r in ("mean", "amax", "prod")),
        ],
        *(X, INDICES.abs()),
    ),
    "products": (
        lambda x, y: (
            *(torch.addmm(x[:, 0], x, y.T, beta=2, alpha=3), x[0] @ y.T, x @ y[0]),
            *(torch.einsum("ij,kj->ki", x, y), torch.cdist(x, y, 3), F.pdist(x)),
        ),
        *(X, Y),
    ),
    "norms": (
        lambda x: (
            aten.native_layer_norm(x, [7, 9], None, x[0, 0], 1e-3),
            aten.native_group_norm(x, x[0, 0, 0, :4], None, 2, 4, 63, 2, 1e-3),
            *(F.instance_norm(x), F.batch_norm(x, None, None, training=True)),
            F.rms_norm(x * 1e-4, [9]),
        ),
        IMAGE,
    ),
    "attention": (
        lambda x: (
            F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True),
            F.scaled_dot_product_attention(x[0, 0], x[0, 1], x[0, 2], x[0, 0, :, :7] > 0, scale=2),
            aten._scaled_dot_product_flash_attention_for_cpu(x, x, -x, 0.0, True)[0],
        ),
        IMAGE,
    ),
    "convolutions": (
        lambda x, w: (
            F.conv2d(x, w, padding="same", dilation=(1, 2), groups=2),
            F.conv_transpose2d(x[0], w, w[:, 0, 0, 0], 2, (1, 0), 1, groups=2),
            F.conv1d(x[0, :2], w[:1, :, 0].repeat(1, 4, 1)[:, :7], stride=2),
        ),
        *(IMAGE, torch.randn(4, 2, 2, 3)),
    ),
    "pools": (
        lambda x: (
            F.max_pool2d(x, 3, 2, 1, (1, 2), ceil_mode=True, return_indices=True),
            *(F.avg_pool2d(x, 4, 3, 1, ceil_mode=True), F.avg_pool3d(x, 2, divisor_override=3)),
            *(F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool2d(x, (4, 2), True)),
        ),
        IMAGE,
    ),
    "integer pools": (
        lambda i: (F.avg_pool2d(i, 3, 2, 1, True), F.avg_pool2d(i, 2, 2, 1, False, False)),
        (IMAGE * 9).long(),
    ),
    "experts": (
        lambda x, w, ends: (torch._grouped_mm(x.bfloat16(), w, ends), torch.histc(x, 5, -1, 1)),
        *(
            X.repeat(1, 2),
            torch.randn(3, 8, 8).bfloat16(),
            torch.tensor([1, 1, 3], dtype=torch.int32),
        ),
    ),
    "resize": (
        lambda x: [
            *(F.interpolate(x, (5, 13), mode=m) for m in ("nearest", "nearest-exact", "bicubic")),
            *(F.interpolate(x, scale_factor=1.7, mode=m) for m in ("nearest", "bilinear")),
            F.interpolate(x, (4, 11), mode="bilinear", align_corners=True),
            F.interpolate(x, (3, 4), mode="bilinear", antialias=True),
        ],
        IMAGE,
    ),
    "embedding bags": (
        lambda x, i: [
            F.embedding_bag(i.ravel(), x, torch.tensor([0, 1, 1]), mode=mode, padding_idx=1)
            for mode in ("sum", "mean", "max")
        ],
        *(X, INDICES.abs()),
    ),
    "lstm": (nn.LSTM(4, 3, 2, bidirectional=True, batch_first=True, proj_size=2), X),
    "gru": (nn.GRU(4, 3, bias=False), X),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["exported", pytest.param("edge", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name, form):
    model, *inputs = CASES[name]
    module = fxdsl.import_program(export(model, inputs, form))
    verify(module)
    actual = interpret(module, *map(to_numpy, inputs))
    for got, want in zip(
        actual, torch.utils._pytree.tree_leaves(eager(model, inputs)), strict=True
    ):
        torch.testing.assert_close(to_torch(got.copy()), want, equal_nan=True, rtol=2e-5, atol=1e-5)


def test_as_strided_reads_memory_order():
    def model(x):
        return x.T.as_strided((2, 2), (1, 2), 1)

    assert_interprets(fxdsl.import_program(export(model, [X])), model, [X])


def test_numbers_from_tensors():
    def model(x, i):
        return x * (i.item() // 2), x.narrow(1, i.item(), 2), x.select(0, i.item())

    module = fxdsl.import_program(export(model, [X, torch.tensor(2)]))
    assert_interprets(module, model, [X, torch.tensor(-3)])


def test_small_arguments_keep_their_digits():
    def model(x):
        return x.log1p(), x.expm1(), x.sinh(), x.asinh(), x.atanh()

    inputs = [X * 1e-6]
    assert_interprets(fxdsl.import_program(export(model, inputs)), model, inputs, 120)


def test_scalars_beyond_float16_keep_their_value():
    def model(small, large):
        return small * 1e5, large / 1e5, large * 1e-8, small * torch.tensor(1e5)

    inputs = (X * 0.1).half(), (X * 1e4).half()
    assert_interprets(fxdsl.import_program(export(model, inputs)), model, inputs, math.inf)


def test_an_ordinary_scalar_stays_in_float16():
    module = fxdsl.import_program(export(lambda x: x * 0.1 + 1e-6, [X.half()]))
    assert op_counts(module) == {"nn.mul": 1, "nn.add": 1}


def test_no_ops_stay_for_the_pass_that_removes_them():
    def model(x):
        return F.dropout(x.clone(), training=False).to(torch.float32)[:, 0:9].view(3, 4)

    counts = op_counts(fxdsl.import_program(export(model, [X])))
    assert counts == {"nn.identity": 3, "nn.cast": 1, "nn.reshape": 1}
