"""Composite ops in terms of primitives."""

import math
from collections.abc import Callable
from functools import wraps

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import BF16, F32, HALVES, Shape, finite_range
from fxdsl.lowering.decompose.pieces import swap_last_axes
from fxdsl.lowering.rules import RuleSet, require

COMPOSITES = RuleSet("decompose-composites")


def in_float32(body: Callable[..., Value]) -> Callable[..., Value]:
    """Runs a decomposition on 16-bit floats in float32, as the composite itself computes."""

    @wraps(body)
    def widened(x: Value, *others: object) -> Value:
        if x.dtype not in HALVES:
            return body(x, *others)
        wide = [nn.cast(v, dtype=F32) if isinstance(v, Value) else v for v in (x, *others)]
        return nn.cast(body(*wide), dtype=x.dtype)

    return widened


def _affine(x: Value, scale: Value | None, shift: Value | None, axes: Shape) -> Value:
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)][axes[0] :]
    if scale is not None:
        x = x * nn.reshape(scale, shape=shape)
    return x if shift is None else x + nn.reshape(shift, shape=shape)


def _unit_rms(x: Value, axes: Shape, eps: float) -> Value:
    return x * nn.rsqrt(nn.mean(x * x, axes=axes) + eps)


def _standardized(x: Value, axes: Shape, eps: float) -> Value:
    return _unit_rms(x - nn.mean(x, axes=axes), axes, eps)


@COMPOSITES.rule(nn.rms_norm)
@in_float32
def decompose_rms_norm(x: Value, scale: Value | None, axes: Shape, eps: float) -> Value:
    """`rms_norm(x, scale)` becomes `x * rsqrt(mean(x * x) + eps) * scale`."""
    return _affine(_unit_rms(x, axes, eps), scale, None, axes)


@COMPOSITES.rule(nn.layer_norm)
@in_float32
def decompose_layer_norm(
    x: Value, scale: Value | None, shift: Value | None, axes: Shape, eps: float
) -> Value:
    """`layer_norm(x, scale, shift)` becomes `d * rsqrt(mean(d * d) + eps) * scale + shift`.

    `d` is `x - mean(x)`.
    """
    return _affine(_standardized(x, axes, eps), scale, shift, axes)


@COMPOSITES.rule(nn.group_norm)
@in_float32
def decompose_group_norm(
    x: Value, scale: Value | None, shift: Value | None, groups: int, eps: float
) -> Value:
    """A group norm becomes a layer norm's steps over each group, and then its scale and shift."""
    shape = x.shape[0], math.prod(x.shape[1:-1]), groups, x.shape[-1] // groups
    normalized = nn.reshape(_standardized(nn.reshape(x, shape=shape), (1, 3), eps), shape=x.shape)
    return _affine(normalized, scale, shift, (x.rank - 1,))


@COMPOSITES.rule(nn.softmax)
@in_float32
def decompose_softmax(x: Value, axis: int) -> Value:
    """`softmax(x)` becomes `e / sum(e)` with `e = exp(x - amax(x))`, which cannot overflow."""
    require(x.size, "it is empty")
    powers = nn.exp(x - nn.amax(x, axes=[axis]))
    return powers * nn.reciprocal(nn.sum(powers, axes=[axis]))


@COMPOSITES.rule(nn.log_softmax)
@in_float32
def decompose_log_softmax(x: Value, axis: int) -> Value:
    """`log_softmax(x)` becomes `d - log(sum(exp(d)))` with `d = x - amax(x)`."""
    require(x.size, "it is empty")
    shifted = x - nn.amax(x, axes=[axis])
    return shifted - nn.log(nn.sum(nn.exp(shifted), axes=[axis]))


@COMPOSITES.rule(nn.mean)
@in_float32
def decompose_mean(x: Value, axes: Shape) -> Value:
    """`mean(x)` becomes `sum(x) * (1 / n)`."""
    count = math.prod(x.shape[axis] for axis in axes)
    return nn.sum(x, axes=axes) * (1 / count if count else math.nan)


@COMPOSITES.rule(nn.linear)
def decompose_linear(x: Value, weight: Value, bias: Value | None) -> Value:
    """`linear(x, w, b)` becomes `x @ w.T + b`, on the rows of `x`."""
    rows = nn.reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))
    product = rows @ nn.transpose(weight, perm=(1, 0))
    product = nn.reshape(product, shape=(*x.shape[:-1], weight.shape[0]))
    return product if bias is None else product + bias


@COMPOSITES.rule(nn.attention)
def decompose_attention(
    query: Value, key: Value, value: Value, mask: Value | None, scale: float
) -> Value:
    """`attention(q, k, v, mask)` becomes `softmax(q * scale @ k.T + mask) @ v`.

    Query heads that share a key become rows of one matrix, so no key is copied.
    """
    require(key.size, "there are no keys")
    if query.dtype == BF16:  # whose eight bits cannot tell large scores apart
        wide = [nn.cast(v, dtype=F32) for v in (query, key, value, mask) if v is not None]
        return nn.cast(nn.attention(*wide, scale=scale), dtype=BF16)
    *batch, heads, length, _ = query.shape

    def times(left: Value, right: Value) -> Value:
        shared_heads = right.shape[-3]
        rows = (*batch, shared_heads, heads // shared_heads * length, left.shape[-1])
        product = nn.reshape(left, shape=rows) @ right
        return nn.reshape(product, shape=(*batch, heads, length, right.shape[-1]))

    # Scaling first keeps the products within float16.
    scores = times(query * scale, swap_last_axes(key))
    alive = None
    if mask is not None:
        if _may_hide_a_whole_row(mask):
            rows = nn.amax(mask, axes=[mask.rank - 1]) if mask.rank else mask
            alive = rows >= finite_range(mask.dtype)[0]
            mask = nn.select(alive, mask, 0)
        scores = scores + mask
    result = times(nn.softmax(scores, axis=scores.rank - 1), value)
    return result if alive is None else result * nn.cast(alive, dtype=result.dtype)


def _may_hide_a_whole_row(mask: Value) -> bool:
    if mask.constant is None:
        return True
    return bool((np.atleast_1d(mask.array).astype(F32) == -np.inf).all(-1).any())


@COMPOSITES.rule(nn.gelu)
@in_float32
def decompose_gelu(x: Value, approximate: bool) -> Value:
    """`gelu(x)` becomes `x * (erf(x / sqrt(2)) + 1) / 2`, or its tanh form if it is approximate."""
    if approximate:
        slope = math.sqrt(2 / math.pi)
        step = nn.tanh(x * (x * x * (0.044715 * slope) + slope))
    else:
        step = nn.erf(x * math.sqrt(0.5))
    return x * (step * 0.5 + 0.5)


@COMPOSITES.rule(nn.silu)
def decompose_silu(x: Value) -> Value:
    """`silu(x)` becomes `x * sigmoid(x)`."""
    return x * nn.sigmoid(x)


@COMPOSITES.rule(nn.hardsigmoid)
def decompose_hardsigmoid(x: Value) -> Value:
    """`hardsigmoid(x)` becomes `clamp(x + 3, 0, 6) / 6`."""
    return nn.clamp(x + 3, min=0, max=6) * (1 / 6)


@COMPOSITES.rule(nn.hardswish)
def decompose_hardswish(x: Value) -> Value:
    """`hardswish(x)` becomes `x * hardsigmoid(x)`."""
    return x * nn.hardsigmoid(x)


@COMPOSITES.rule(nn.leaky_relu)
def decompose_leaky_relu(x: Value, slope: float) -> Value:
    """`leaky_relu(x)` becomes `maximum(x, x * slope)`, or the minimum for a slope above one."""
    return (nn.maximum if slope <= 1 else nn.minimum)(x, x * slope)


@COMPOSITES.rule(nn.elu)
@in_float32
def decompose_elu(x: Value, alpha: float) -> Value:
    """`elu(x)` becomes `max(x, 0) + (exp(min(x, 0)) - 1) * alpha`."""
    return nn.clamp(x, min=0) + (nn.exp(nn.clamp(x, max=0)) - 1) * alpha


@COMPOSITES.rule(nn.softplus)
@in_float32
def decompose_softplus(x: Value) -> Value:
    """`softplus(x)` becomes `max(x, 0) + log(1 + exp(-abs(x)))`, which cannot overflow."""
    return nn.clamp(x, min=0) + nn.log(nn.exp(-nn.abs(x)) + 1)
