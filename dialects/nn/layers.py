"""Products, norms and attention. On 16-bit floats they compute in float32 and round once."""

import math

import numpy as np

from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import define_op
from fxdsl.dialects.nn.shapes import (
    NUMBERS,
    broadcast_shapes,
    broadcasts_to,
    check_axes,
    common_dtype,
    mean_over,
)
from fxdsl.dialects.types import FLOATS, Array, Shape, TensorType, tensor


def _matmul_type(a: Value, b: Value) -> TensorType:
    check(a.rank >= 2 and b.rank >= 2, "both operands need at least two axes")
    check(a.shape[-1] == b.shape[-2], "the inner sizes must agree")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return tensor((*batch, a.shape[-2], b.shape[-1]), common_dtype((a, b), NUMBERS))


@define_op("nn.matmul", _matmul_type)
def matmul(a: Array, b: Array) -> Array:
    """The matrix product over the last two axes. The others broadcast."""
    return a @ b


def _linear_type(x: Value, weight: Value, bias: Value | None = None) -> TensorType:
    fits = weight.rank == 2 and x.shape[-1:] == weight.shape[1:]
    check(fits, "the weight must be [outputs, inputs], with the inputs of x's last axis")
    check(bias is None or bias.shape == weight.shape[:1], "the bias must be [outputs]")
    return tensor((*x.shape[:-1], weight.shape[0]), common_dtype((x, weight, bias), FLOATS))


@define_op("nn.linear", _linear_type)
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """x @ weight.T + bias, for x of any rank."""
    return _affine(x @ weight.T, None, bias)


def _affine(x: Array, scale: Array | None, shift: Array | None, axes: Shape = ()) -> Array:
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)] if axes else -1
    if scale is not None:
        x = x * scale.reshape(shape)
    return x if shift is None else x + shift.reshape(shape)


def _norm_type(x: Value, *parameters: Value, axes: Shape, eps: float) -> TensorType:
    check(axes, "a norm needs at least one axis")
    check_axes(x, *axes)
    sizes = tuple(x.shape[axis] for axis in axes)
    check(all(p.shape == sizes for p in parameters), f"scale and shift must be {list(sizes)}")
    return tensor(x.shape, common_dtype((x, *parameters), FLOATS))


def _unit_rms(x: Array, axes: Shape, eps: float) -> Array:
    return x / np.sqrt(mean_over(x * x, axes) + eps)


def _standardized(x: Array, axes: Shape, eps: float) -> Array:
    return _unit_rms(x - mean_over(x, axes), axes, eps)


@define_op("nn.rms_norm", _norm_type)
def rms_norm(x: Array, scale: Array | None = None, *, axes: Shape, eps: float) -> Array:
    """x / sqrt(mean(x * x) + eps) * scale. The scale has the sizes of the axes."""
    return _affine(_unit_rms(x, axes, eps), scale, None, axes)


@define_op("nn.layer_norm", _norm_type)
def layer_norm(
    x: Array, scale: Array | None = None, shift: Array | None = None, *, axes: Shape, eps: float
) -> Array:
    """(x - mean) / sqrt(variance + eps) * scale + shift, which have the sizes of the axes."""
    return _affine(_standardized(x, axes, eps), scale, shift, axes)


def _group_norm_type(x: Value, *parameters: Value, groups: int, eps: float) -> TensorType:
    check(x.rank >= 2, "x must be [batch, ..., channels]")
    check(groups > 0 and x.shape[-1] % groups == 0, "the groups must divide the channels")
    return _norm_type(x, *parameters, axes=(x.rank - 1,), eps=eps)


@define_op("nn.group_norm", _group_norm_type)
def group_norm(
    x: Array, scale: Array | None = None, shift: Array | None = None, *, groups: int, eps: float
) -> Array:
    """Normalizes each group of channels (the last axis) over space. Instance norm is one each."""
    grouped = x.reshape(x.shape[0], math.prod(x.shape[1:-1]), groups, x.shape[-1] // groups)
    # NumPy sums accurately only along the axes that are last in memory.
    unit = _standardized(np.ascontiguousarray(grouped.swapaxes(1, 2)), (2, 3), eps)
    return _affine(unit.swapaxes(1, 2).reshape(x.shape), scale, shift)


def _attention_type(
    query: Value, key: Value, value: Value, mask: Value | None = None, *, scale: float
) -> TensorType:
    check(query.rank == key.rank == value.rank >= 3, "operands must be [..., heads, length, size]")
    check(query.shape[:-3] == key.shape[:-3], "query and key must have one batch")
    check(key.shape[:-1] == value.shape[:-1], "key and value must agree but for the last axis")
    check(query.shape[-1] == key.shape[-1], "query and key must have one size")
    heads, shared = query.shape[-3], key.shape[-3]
    check(shared != 0 and heads % shared == 0, "the key's heads must divide the query's")
    scores = (*query.shape[:-1], key.shape[-2])
    check(mask is None or broadcasts_to(mask.shape, scores), "the mask must fit the scores")
    dtype = common_dtype((query, key, value, mask), FLOATS)
    return tensor((*query.shape[:-1], value.shape[-1]), dtype)


@define_op("nn.attention", _attention_type)
def attention(
    query: Array, key: Array, value: Array, mask: Array | None = None, *, scale: float
) -> Array:
    """softmax(query @ key.T * scale + mask) @ value, on [..., heads, length, size].

    Consecutive query heads share one key and value head. A row masked all over with -inf gives
    zeros, as in PyTorch.
    """
    repeats = query.shape[-3] // key.shape[-3]
    scores = query @ key.repeat(repeats, -3).swapaxes(-1, -2) * scale
    if mask is not None:
        scores = scores + mask
    highest = scores.max(-1, keepdims=True, initial=-np.inf)
    powers = np.exp(scores - highest)
    weights = np.where(highest == -np.inf, 0, powers / powers.sum(-1, keepdims=True))
    return weights @ value.repeat(repeats, -3)
