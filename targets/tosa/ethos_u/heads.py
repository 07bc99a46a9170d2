"""Splitting and merging attention's heads in the linear layers around it, without copies."""

import math

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.decompose.pieces import like, part, reshaped, swap_last_axes
from fxdsl.lowering.decompose.windows import POINTWISE
from fxdsl.lowering.rules import RuleSet, captures, named, require, shared
from fxdsl.targets.tosa.ethos_u.layers import (
    is_plain_layer,
    require_dense_layer,
    some_outputs,
)
from fxdsl.targets.tosa.ethos_u.npus import BRICK

HEADS = RuleSet("reshape-heads", "Lets linear layers split and merge attention's heads.")

_DEPTH = 64
"""The channels that an Ethos-U85 sums at a time in a 1x1 convolution."""

_SWAP_HEADS = (0, 2, 1, 3)
x, heads, weight, bias = captures("x heads weight bias")


@HEADS.rule(
    nn.linear(nn.reshape(nn.transpose(heads, perm=_SWAP_HEADS)), weight, bias),
    quantized=True,
)
def merge_heads_in_linear(heads: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """`linear(merge_heads(x))` becomes a convolution whose kernel spans the heads: no transpose."""
    require_dense_layer(op)
    _, count, _, size = heads.shape
    require(weight.shape[1] == count * size and size % BRICK == 0, "its rows are not whole heads")
    # The NPU rounds the taps up to four. The transpose costs as much as 128 MACs an element.
    require(weight.shape[0] * (-count % 4) / count < 128, "the transpose is cheaper")
    kernel = reshaped(weight, weight.shape[0], count, 1, size)
    result = nn.conv(heads, kernel, bias, quant=op.output.quant, **POINTWISE)
    return reshaped(result, *op.output.shape)


def _projection_behind(heads: Value) -> Value | None:
    """The linear layer that only `heads` reads, if that just splits its result into heads."""
    if heads.kind is not nn.transpose or heads.attrs["perm"] != _SWAP_HEADS or heads.shape[0] != 1:
        return None
    split = heads.inputs[0]
    if split.kind is not nn.reshape or (layer := split.inputs[0]).kind is not nn.linear:
        return None
    is_private = all(v.has_one_use() and v.quant == heads.quant for v in (heads, split, layer))
    return layer if is_private and layer.shape[-1] == math.prod(split.shape[2:]) else None


@HEADS.rule(nn.slice(named("layer", shared(nn.linear(x, weight, bias)))), quantized=True)
def split_fused_linear(layer: Value, x: Value, op: TensorOp) -> Value:
    """`slice(linear(x))` becomes a linear layer with those rows of the weight.

    One layer for Q, K and V is no faster than three, and its slices would be copied.
    """
    slices = [user for user in layer.users if isinstance(user, nn.slice.op_class)]
    by_channel = all(user.attrs["axis"] == layer.rank - 1 for user in slices)
    require(by_channel and len(slices) == len(layer.users), "it is not only cut into channels")
    require(sum(user.output.size for user in slices) <= layer.size, "the slices overlap")
    require(op.output.quant == layer.quant and op.output.shape[-1] >= _DEPTH, "the slice is narrow")
    own = slice(op.attrs["start"], op.attrs["stop"], op.attrs["step"])
    with Builder(layer.producer):  # so that the part keeps the layer's source location
        return some_outputs(layer.producer, x, [own])[0]


def some_heads(heads: Value, start: int, count: int) -> Value:
    """A slice of the heads, from a projection of their own if they come straight from one."""
    if (layer := _projection_behind(heads)) is None or not is_plain_layer(layer.producer):
        return part(heads, 1, start, count)
    _, _, length, size = heads.shape
    with Builder(layer.producer):
        own = slice(start * size, (start + count) * size)
        (rows,) = some_outputs(layer.producer, layer.inputs[0], [own])
        split = reshaped(rows, 1, length, count, size)
        return (
            nn.transpose(split, perm=_SWAP_HEADS)
            if count > 1
            else reshaped(split, 1, 1, length, size)
        )


def _head_by_head(heads: Value) -> Value:
    """One linear layer per head, each of which writes its own part of the result."""
    if (layer := _projection_behind(heads)) is None or heads.shape[3] % _DEPTH:
        return heads
    _, count, length, size = heads.shape
    with Builder(layer.producer):
        rows = reshaped(layer.inputs[0], 1, 1, length, layer.inputs[0].shape[-1])
        parts = [slice(start, start + size) for start in range(0, count * size, size)]
        return nn.concat(*some_outputs(layer.producer, rows, parts), axis=1)


def _transposed_by_layer(heads: Value) -> Value:
    """Vela transposes a MATMUL's second operand. This cancels that, and the layer does it free."""
    if (layer := _projection_behind(heads)) is None:
        return heads
    _, count, length, size = heads.shape
    columns = swap_last_axes(reshaped(layer, 1, 1, length, count * size))
    return swap_last_axes(nn.reshape(columns, shape=(1, count, size, length)))


@HEADS.rule(nn.attention, quantized=True)
def split_heads_in_linear(query: Value, key: Value, value: Value, op: TensorOp) -> Value:
    """`attention(split_heads(linear(x)), ...)` gets projections that write each head in place."""
    operands = _head_by_head(query), key, _transposed_by_layer(value)
    require(operands != (query, key, value), "no operand comes straight from a projection")
    return like(op, *operands, *tuple(op.inputs)[3:])
