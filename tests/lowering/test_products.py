"""Recomposing linears and attention, from PyTorch code and against its numbers."""

import pytest
import torch
import torch.nn.functional as F

import fxdsl
from tests.cases import dequant, int8_weight, qdq
from tests.support import FORMS, Call, assert_interprets, canonical, op_counts


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5), (2, 1, 3, 2, 5)])
def test_linear_at_any_rank(shape, bias, form):
    module = canonical(torch.nn.Linear(5, 4, bias), [torch.randn(shape)], form)
    assert op_counts(module) == {"nn.linear": 1}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("width", [4, 200], ids=["small", "handle"])
def test_linear_from_bmm(width, form):
    weight, bias = torch.randn(width, width), torch.randn(width)
    model = Call(lambda x, w, b: b + torch.bmm(x, w.T.expand(2, -1, -1)), w=weight, b=bias)
    assert op_counts(canonical(model, [torch.randn(2, 3, width)], form)) == {"nn.linear": 1}


@pytest.mark.parametrize("form", FORMS)
def test_linear_keeps_its_quantization(form):
    def function(x, w, b):
        return qdq(F.linear(qdq(x, 0.03, 5), dequant(w, 0.01), b), 0.07, -9)

    model = Call(function, w=int8_weight(4, 5), b=torch.randn(4))
    counts = op_counts(canonical(model, [torch.randn(2, 3, 5)], form))
    assert counts == {"nn.linear": 1, "quant.quantize": 2, "quant.dequantize": 3}


@pytest.mark.parametrize("form", FORMS)
def test_linears_inside_multihead_attention(form):
    model = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval()
    x = torch.randn(2, 3, 8)
    counts = op_counts(canonical(model, [x, x + 1, x + 2], form))
    assert (counts["nn.linear"], counts["nn.matmul"]) == (4, 2)


@pytest.mark.parametrize(
    "function",
    [lambda x, w: x @ x.relu().T, lambda x, w: x.expand(2, 4, 4) @ w, lambda x, w: w @ x],
    ids=["two_activations", "batch_of_weights", "batch_on_the_left"],
)
def test_product_that_is_no_linear_stays(function):
    counts = op_counts(canonical(Call(function, w=torch.randn(2, 4, 4)), [torch.randn(4, 4)]))
    assert (counts["nn.linear"], counts["nn.matmul"]) == (0, 1)


def test_a_weight_on_the_left_is_a_linear():
    model = Call(lambda x, w: w @ x, w=torch.randn(3, 4))
    counts = op_counts(canonical(model, [torch.randn(4, 5)]))
    assert (counts["nn.linear"], counts["nn.matmul"]) == (1, 0)


def test_term_per_row_is_no_bias():
    model = Call(lambda x, w, b: x @ w + b, w=torch.randn(4, 4), b=torch.randn(4, 1))
    assert op_counts(canonical(model, [torch.randn(4, 4)])) == {"nn.linear": 1, "nn.add": 1}


def scores(q, k):
    return q @ k.transpose(-1, -2)


def repeated(x):
    return x[:, :, None].expand(2, 2, 2, 5, 3).reshape(2, 4, 5, 3)


def future():
    return torch.ones(5, 5, dtype=torch.bool).triu(1)


ATTENTIONS = {
    "plain": lambda q, k, v: (scores(q, k) / 3**0.5).softmax(-1) @ v,
    "scaled_query": lambda q, k, v: scores(q * 0.3, k).softmax(-1) @ v,
    "added_mask": lambda q, k, v: (scores(q, k) * 0.5 + future() * -9.0).softmax(-1) @ v,
    "filled_mask": lambda q, k, v: scores(q, k).masked_fill(future(), -torch.inf).softmax(-1) @ v,
    "fused": F.scaled_dot_product_attention,
    "causal": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    "hidden_row": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, future()),
    "grouped": lambda q, k, v: scores(q, repeated(k)).softmax(-1) @ repeated(v),
    "grouped_fused": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
}


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_one_op_and_decomposes_again(name, form):
    inputs = [torch.randn(2, 4, 5, 3), *torch.randn(2, 2, 2 if "grouped" in name else 4, 5, 3)]
    module = canonical(ATTENTIONS[name], [x.clone() for x in inputs], form)
    assert op_counts(module) == {"nn.attention": 1}
    fxdsl.run_pipeline(module, "decompose")
    assert_interprets(module, ATTENTIONS[name], inputs)


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: scores(q, k).softmax(-2) @ v,
        lambda q, k, v: scores(q, k).tanh().softmax(-1) @ v,
        lambda q, k, v: scores(q, k).masked_fill(future(), -2).softmax(-1) @ v,
        lambda q, k, v: ((weights := scores(q, k).softmax(-1)) @ v, weights),
    ],
    ids=["other_axis", "capped", "weak_fill", "weights_returned"],
)
def test_near_miss_is_no_attention(function):
    inputs = [torch.randn(2, 4, 5, 3) for _ in range(3)]
    assert not op_counts(canonical(function, inputs))["nn.attention"]


def test_tiled_heads_are_not_grouped_heads():
    def function(q, k, v):
        k, v = (x[:, None].expand(2, 2, 2, 5, 3).reshape(2, 4, 5, 3) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v)

    inputs = [torch.randn(2, heads, 5, 3) for heads in (4, 2, 2)]
    assert op_counts(canonical(function, inputs))["nn.broadcast"] == 2


def test_rotary_sign_goes_into_the_table():
    def function(x, cos, sin):
        return x * cos + torch.cat((-x[..., 2:], x[..., :2]), -1) * sin

    model = Call(function, cos=torch.randn(3, 4), sin=torch.randn(3, 4))
    assert not op_counts(canonical(model, [torch.randn(2, 3, 4)]))["nn.neg"]
