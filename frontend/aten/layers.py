"""Products, norms and attention."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch.fx import Node

from fxdsl.dialects import nn, quant
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import broadcast_shapes
from fxdsl.dialects.types import BOOL, F32, I8, I64, Quantization, Shape, TensorType
from fxdsl.frontend.aten.creation import ADVICE_TO_EVAL
from fxdsl.frontend.aten.elementwise import scaled
from fxdsl.frontend.aten.reductions import vector_norm
from fxdsl.frontend.operands import (
    along,
    broadcast,
    cast,
    full,
    iota,
    known,
    lower_triangle,
    move_axis,
    narrow,
    opmath,
    reshape,
)
from fxdsl.frontend.table import imports, refuse_unless
from fxdsl.frontend.tensors import TORCH_DTYPES


def _kept_as_integers(weight: Value) -> Value:
    """torchao multiplies by `int8_weight.float()`. Folding that cast would store floats."""
    if weight.kind is not nn.cast or weight.dtype != F32 or weight.inputs[0].dtype != I8:
        return weight
    if known(weight.inputs[0]) is None:
        return weight
    type_ = weight.type.with_quant(Quantization.of(I8, 1.0))
    return quant.dequantize(quant.storage_cast(weight.inputs[0], out=type_))


@imports("matmul mm bmm mv dot vdot")
def matmul(a: Value, b: Value, out: TensorType) -> Value:
    if a.shape[-1] == 0:
        return full(out.shape, 0, out.dtype)
    b = _kept_as_integers(b)
    a = reshape(a, (1, *a.shape)) if a.rank == 1 else a
    b = reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    return reshape(a @ b, out.shape)


@imports("addmm baddbmm addmv")
def addmm(bias: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1, out: Any) -> Any:
    product = scaled(matmul(a, b, out), alpha, out)
    return product if beta == 0 else nn.add(product, scaled(bias, beta, out))


@imports("addbmm")
def addbmm(bias: Value, a: Value, b: Value, *, out: TensorType, **factors: float) -> Value:
    inner = b.shape[0] * b.shape[1]
    a, b = reshape(move_axis(a, 0, 1), (a.shape[1], inner)), reshape(b, (inner, b.shape[2]))
    return addmm(bias, a, b, out=out, **factors)


@imports("_grouped_mm transformers::grouped_mm_fallback")
def grouped_mm(x: Value, weights: Value, ends: Any = None, *rest: Any, out: TensorType) -> Value:
    """Shapes are static, so every expert takes all rows, and each row then picks its own."""
    if (x.rank, weights.rank) != (2, 3) or ends is None or any(rest):
        raise CompileError("it must multiply groups of rows by one matrix each, without a bias")
    rows = reshape(cast(iota(x.shape[0]), ends.dtype), (1, x.shape[0], 1))
    groups = nn.sum(cast(rows >= reshape(ends, (ends.size, 1, 1)), I64), axes=[0])
    chosen = nn.equal(groups, reshape(iota(ends.size), (ends.size, 1, 1)))
    return reshape(nn.sum(nn.select(chosen, x @ weights, 0), axes=[0]), out.shape)


@imports("bilinear")
def bilinear(a: Value, b: Value, weight: Value, bias: Value | None = None) -> Value:
    pairs = reshape(a, (*a.shape, 1)) * reshape(b, (*b.shape[:-1], 1, b.shape[-1]))
    count = a.shape[-1] * b.shape[-1]
    return linear(
        reshape(pairs, (*a.shape[:-1], count)), reshape(weight, (weight.shape[0], count)), bias
    )


@imports("linear")
def linear(x: Value, weight: Value, bias: Value | None = None) -> Any:
    is_plain = weight.rank == 2 and (bias is None or bias.shape == weight.shape[:1])
    return nn.linear(x, weight, bias) if is_plain and x.is_float and x.size != 0 else NotImplemented


def _affine_operands(x: Value, scale: Value | None, shift: Value | None) -> list[Value]:
    """A norm's operands in one dtype. PyTorch lets float32 parameters meet 16-bit data."""
    if scale is None and shift is not None:
        scale = full(shift.shape, 1, shift.dtype)
    operands = [operand for operand in (x, scale, shift) if operand is not None]
    dtype = x.dtype if all(v.dtype == x.dtype for v in operands) else opmath(x.dtype)
    return [cast(operand, dtype) for operand in operands]


def _last_axes(x: Value, sizes: Sequence[int]) -> Shape:
    return tuple(range(x.rank - len(sizes), x.rank))


def _statistics(x: Value, axes: Shape, eps: float, out: list[TensorType]) -> list[Any]:
    """The mean and the reciprocal deviation, which the `native_` norms give as well."""

    def mean() -> Value:
        return nn.mean(cast(x, opmath(x.dtype)), axes=axes)

    def rstd() -> Value:
        centred = cast(x, opmath(x.dtype)) - mean()
        return nn.rsqrt(nn.mean(centred * centred, axes=axes) + eps)

    return [
        lambda build=build, type_=type_: reshape(cast(build(), type_.dtype), type_.shape)
        for build, type_ in zip((mean, rstd), out[1:])
    ]


@imports("rms_norm")
def rms_norm(x: Value, sizes: Sequence[int], scale: Any = None, eps: float | None = None) -> Value:
    eps = torch.finfo(TORCH_DTYPES[opmath(x.dtype)]).eps if eps is None else eps
    result = nn.rms_norm(*_affine_operands(x, scale, None), axes=_last_axes(x, sizes), eps=eps)
    return cast(result, x.dtype)


@imports("layer_norm")
def layer_norm(
    x: Value, sizes: Any, scale: Any = None, shift: Any = None, eps: float = 1e-5, _: bool = True
) -> Value:
    result = nn.layer_norm(*_affine_operands(x, scale, shift), axes=_last_axes(x, sizes), eps=eps)
    return cast(result, x.dtype)


@imports("native_layer_norm")
def native_layer_norm(x: Value, sizes: Any, scale: Any, shift: Any, eps: float, out: Any) -> Any:
    statistics = _statistics(x, _last_axes(x, sizes), eps, out)
    return [lambda: layer_norm(x, sizes, scale, shift, eps), *statistics]


@imports("group_norm")
def group_norm(
    x: Value, groups: int, scale: Any = None, shift: Any = None, eps: float = 1e-5, _: bool = True
) -> Value:
    operands = _affine_operands(move_axis(x, 1, -1), scale, shift)
    return cast(move_axis(nn.group_norm(*operands, groups=groups, eps=eps), -1, 1), x.dtype)


@imports("native_group_norm")
def native_group_norm(x: Value, scale: Any, shift: Any, *sizes_and_eps: Any, out: Any) -> Any:
    batch, channels, space, groups, eps = sizes_and_eps
    grouped = reshape(x, (batch, groups, channels // groups * space))
    return [lambda: group_norm(x, groups, scale, shift, eps), *_statistics(grouped, (2,), eps, out)]


@imports("instance_norm")
def instance_norm(x: Value, scale: Any, shift: Any, mean: Any, variance: Any, *rest: Any) -> Value:
    from_input, momentum, eps, _ = rest
    if from_input and mean is None:
        return group_norm(x, x.shape[1], scale, shift, eps)
    return batch_norm(x, scale, shift, mean, variance, from_input, momentum, eps)


@imports("batch_norm")
def batch_norm(x: Value, scale: Any, shift: Any, mean: Any, variance: Any, *rest: Any) -> Value:
    training, _, eps, *_ = rest
    if mean is None:  # without running statistics, each channel is normalized over the batch
        merged = reshape(move_axis(x, 1, 0), (1, x.shape[1], x.size // x.shape[1]))
        result = group_norm(merged, x.shape[1], scale, shift, eps)
        return move_axis(reshape(result, (x.shape[1], x.shape[0], *x.shape[2:])), 0, 1)
    refuse_unless(not training, ADVICE_TO_EVAL)
    wide = opmath(x.dtype)
    factor = nn.rsqrt(cast(variance, wide) + eps)
    factor = factor if scale is None else factor * cast(scale, wide)
    offset = -cast(mean, wide) * factor
    offset = offset if shift is None else offset + cast(shift, wide)
    factor, offset = (along(cast(vector, x.dtype), 1, x.rank) for vector in (factor, offset))
    return x * factor + offset


@imports("native_batch_norm _native_batch_norm_legit.default _native_batch_norm_legit_functional")
def native_batch_norm(x: Value, scale: Any, shift: Any, mean: Any, *rest: Any, out: Any) -> Any:
    result = batch_norm(x, scale, shift, mean, *rest)
    if mean is None:
        return [result, *_statistics(x, (0, *range(2, x.rank)), rest[-1], out)]
    return [result, *(lambda t=t: full(t.shape, 0, t.dtype) for t in out[1:3]), mean, rest[0]]


@imports("_native_batch_norm_legit_no_training _batch_norm_no_update")
def batch_norm_no_training(*args: Any, out: Any) -> Any:
    return native_batch_norm(*args[:5], False, *args[5:], out=out)


@imports("_native_batch_norm_legit.no_stats")
def batch_norm_no_statistics(*args: Any, out: Any) -> Any:
    return native_batch_norm(*args[:3], None, None, *args[3:], out=out)


@imports("scaled_dot_product_attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    out: TensorType,
) -> Any:
    refuse_unless(dropout == 0, ADVICE_TO_EVAL)
    if is_causal:
        causal = lower_triangle(query.shape[-2], key.shape[-2])
        mask = causal if mask is None else _additive(mask, out) + _additive(causal, out)
    batch = out.shape[:-2] or (1,)
    shared = (*batch[:-1], *(broadcast_shapes(key.shape[-3:-2], value.shape[-3:-2]) or (1,)))
    query = broadcast(query, (*batch, *query.shape[-2:]))
    key, value = (broadcast(x, (*shared, *x.shape[-2:])) for x in (key, value))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    result = nn.attention(query, key, value, mask and _additive(mask, out), scale=scale)
    return reshape(result, out.shape)


@imports("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Value,
    key: Value,
    value: Value,
    *args: Any,
    attn_mask: Any = None,
    out: Any,
    **scale: Any,
) -> list[Any]:
    return [attention(query, key, value, attn_mask, *args, out=out[0], **scale), only_for_training]


def _additive(mask: Value, out: TensorType) -> Value:
    if mask.dtype != BOOL:
        return cast(mask, out.dtype)
    return nn.select(mask, cast(0, out.dtype), cast(-math.inf, out.dtype))


@imports("cdist _cdist_forward")
def cdist(a: Value, b: Value, p: float = 2, _mode: Any = None, *, out: TensorType) -> Value:
    a = reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
    b = reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return vector_norm(a - b, p, -1, out=out)


@imports("pdist _pdist_forward")
def pdist(x: Value, p: float = 2, *, out: TensorType) -> Value:
    a, b = (nn.gather(x, nn.const(rows), axis=0) for rows in np.triu_indices(x.shape[0], 1))
    return vector_norm(a - b, p, -1, out=out)


@imports("embedding_bag _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    table: Value,
    indices: Value,
    offsets: Value,
    _scale_gradient: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Value | None = None,
    has_last_offset: bool = False,
    padding: int | None = None,
    *,
    out: list[TensorType],
    node: Node,
) -> list[Any]:
    bags, count = out[0].shape[0], indices.size
    if count == 0 or bags == 0:
        return [full(out[0].shape, 0, out[0].dtype), *[only_for_training] * 3]
    started = reshape(narrow(offsets, 0, 0, bags), (bags, 1)) <= cast(iota(count), offsets.dtype)
    bag_of = nn.sum(cast(started, I64), axes=[0]) - 1
    member = nn.equal(bag_of, reshape(iota(bags), (bags, 1)))
    if padding is not None and (padding >= 0 or "._embedding_bag" not in str(node.target)):
        member = member & ~nn.equal(indices, padding % table.shape[0])
    rows = nn.gather(table, indices, axis=0)
    sizes = nn.sum(cast(member, table.dtype), axes=[1])
    if mode == 2:
        largest = nn.amax(nn.select(reshape(member, (bags, count, 1)), rows, -math.inf), axes=[1])
        result = nn.select(sizes > 0, reshape(largest, out[0].shape), 0)
    else:
        result = nn.select(member, weights or cast(1, table.dtype), 0) @ rows
        result = result / nn.clamp(sizes, min=1) if mode == 1 else result
    return [result, *[only_for_training] * 3]


def only_for_training() -> NoReturn:
    raise CompileError("this result only serves the backward pass")
