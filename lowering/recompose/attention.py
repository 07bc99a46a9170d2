"""Attention: plain, masked and grouped-query, and the rotary embedding in front of it."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import broadcasts_to, padded_to
from fxdsl.dialects.types import F32
from fxdsl.lowering.decompose.pieces import swap_last_axes
from fxdsl.lowering.rules import RuleSet, captures, either, named, require, shared

ATTENTION = RuleSet(
    "recompose-attention", "Finds attention, with its scale, mask and shared heads."
)
query, keys, key, value, mask, bias = captures("query keys key value mask bias")
x, y, factor, divisor, keep, hide, fill = captures("x y factor divisor keep hide fill")

# No float32 score survives being added to this, so adding it is the same as replacing by it.
_SWALLOWS_ANY_SCORE = -1e30

_products = named("products", query @ keys)
_scaled = either(_products, _products * factor, _products / divisor)
_biased = either(_scaled, _scaled + bias)
_masked = named(
    "scores",
    either(_biased, _biased + mask, nn.select(keep, _biased, fill), nn.select(hide, fill, _biased)),
)
_weights = named("weights", nn.softmax(_masked))
_row_is_hidden = ~nn.amax(~nn.equal(_masked, -math.inf))


@ATTENTION.rule(either(_weights, named("guard", nn.select(_row_is_hidden, 0, _weights))) @ value)
def fuse_attention(
    query: Value,
    keys: Value,
    value: Value,
    factor: Value | None,
    divisor: Value | None,
    bias: Value | None,
    mask: Value | None,
    keep: Value | None,
    hide: Value | None,
    fill: Value | None,
    products: Value,
    weights: Value,
    guard: Value | None,
) -> Value:
    """`softmax(q @ k.T * scale + mask) @ v` becomes `attention(q, k, v, mask)`."""
    last = weights.rank - 1
    require(weights.attrs["axis"] == last, "the softmax is not over the keys")
    require(weights.shape == products.shape == (guard or weights).shape, "the scores are broadcast")
    require(query.rank == keys.rank == value.rank, "the operands differ in rank")
    require(keys.shape[:-2] == value.shape[:-2], "key and value differ in their heads")
    shares_one_head = (*query.shape[:-3], 1)
    require(keys.shape[:-2] in (query.shape[:-2], shares_one_head), "the batch is broadcast")
    require(weights.size, "it is empty")
    if guard is not None:
        require(guard.inputs[0].inputs[0].attrs["axes"] == (last,), "the guard is not per row")
    scale = _scale(factor) / _scale(divisor)
    terms = [term for term in (bias, mask) if term is not None]
    if fill is not None:
        number = fill.scalar
        require(number is not None and number <= _SWALLOWS_ANY_SCORE, "hidden scores still count")
        zero = nn.const(0, fill.dtype)
        terms.append(nn.select(keep, zero, fill) if keep else nn.select(hide, fill, zero))
    total = terms[0] + terms[1] if terms[1:] else next(iter(terms), None)
    if guard is None and total is not None and total.constant:
        hidden = (np.atleast_1d(total.array).astype(F32) == -np.inf).all(-1).any()
        require(not hidden, "a row is hidden whole, which gives NaN here but zeros in attention")
    operands = (query, swap_last_axes(keys), value)
    with_heads = [nn.reshape(v, shape=padded_to(v.shape, 3)) for v in operands]
    result = nn.attention(*with_heads, total, scale=scale)
    return nn.reshape(result, shape=result.shape[-query.rank :])


def _scale(operand: Value | None) -> float:
    number = 1.0 if operand is None else operand.scalar
    require(number and math.isfinite(number), "the scale is not one finite constant")
    return float(number or 0)


_stretched = either(x * factor, x / divisor)


@ATTENTION.rule(
    nn.attention(named("scaled", _stretched), key, value, mask),
    nn.attention(query, named("scaled", _stretched), value, mask),
    nn.attention(query, named("turned", nn.transpose(named("scaled", _stretched))), value, mask),
)
def absorb_attention_scale(
    x: Value,
    factor: Value | None,
    divisor: Value | None,
    scaled: Value,
    turned: Value | None,
    op: TensorOp,
) -> Value:
    """`attention(q * c, k, v)` and `attention(q, k * c, v)` become one with `c` in its scale."""
    scale = op.attrs["scale"] * _scale(factor) / _scale(divisor)
    require(x.shape == scaled.shape, "the factor adds axes")
    old, new = (scaled, x) if turned is None else (turned, rebuild(turned.producer, x))
    require(op.inputs.count(old) == 1, "the scaled operand is used twice")
    return rebuild(op, *(new if operand is old else operand for operand in op.inputs), scale=scale)


def _unrepeated(repeated: Value, source: Value) -> Value:
    """The heads of `repeated`, which is `source` broadcast and reshaped, with each taken once."""
    *batch, _, length, size = repeated.shape
    stretched = repeated.inputs[0].shape
    shared_heads = stretched[-4] if len(stretched) > 3 else 0
    expected = (*batch, shared_heads, 1, length, size)
    fits = source.shape == expected and stretched == (*batch, shared_heads, *stretched[-3:])
    require(fits and stretched[-2:] == (length, size), "the broadcast does not repeat whole heads")
    return nn.reshape(source, shape=(*batch, shared_heads, length, size))


@ATTENTION.rule(
    nn.attention(
        query,
        named("key", shared(nn.reshape(nn.broadcast(x)))),
        named("value", shared(nn.reshape(nn.broadcast(y)))),
        mask,
    )
)
def absorb_repeated_heads(
    query: Value, key: Value, value: Value, x: Value, y: Value, mask: Value | None, op: TensorOp
) -> Value:
    """Attention on keys and values with repeated heads becomes grouped-query attention: no copy."""
    key, value = _unrepeated(key, x), _unrepeated(value, y)
    require(key.shape[-3] == value.shape[-3], "key and value repeat differently")
    return rebuild(op, query, key, value, mask)


@ATTENTION.rule(nn.attention(query, key, value, mask))
def simplify_attention_mask(
    query: Value, key: Value, value: Value, mask: Value | None, op: TensorOp
) -> Value | None:
    """Attention with a mask of zeros loses it, and a broadcast mask becomes its small source."""
    if mask is not None and mask.scalar == 0:
        return rebuild(op, query, key, value)
    if mask is not None and mask.kind is nn.broadcast:
        return rebuild(op, query, key, value, mask.inputs[0])
    return None


@ATTENTION.rule(named("turned", nn.concat(-x, y)) * factor)
def fold_rotary_sign(turned: Value, x: Value, y: Value, factor: Value) -> Value:
    """A rotary embedding's `concat(-x, y) * sin` becomes `concat(x, y) * (sin * signs)`.

    The table is constant, so the second product folds.
    """
    require(factor.constant and factor.is_float, "the table is not constant")
    axis = turned.attrs["axis"]
    signs = np.repeat([-1, 1], [x.shape[axis], y.shape[axis]])
    signs = signs.reshape(-1, *[1] * (turned.rank - 1 - axis))
    require(broadcasts_to(signs.shape, factor.shape), "the table does not vary along the halves")
    return nn.concat(x, y, axis=axis) * (factor * signs)
