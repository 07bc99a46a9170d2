"""Removing the channels that training or structured pruning has left without effect."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, F64, Array
from fxdsl.lowering.decompose.pieces import like
from fxdsl.lowering.engine import erase_dead
from fxdsl.lowering.passes import define_pass
from fxdsl.targets.tosa.ethos_u.layers import (
    integer_bias,
    is_plain_layer,
    real_bias,
    sum_scale,
    weight_like,
)

_MOST_WEIGHTS = 1 << 17
"""A larger weight is not read: rounding it is deferred, and would then be done twice."""
_GROUP = 8
"""The NPU computes this many channels at a time, so fewer must go to save anything."""
_MARGIN = 1e-3
"""In LSBs, how far the target's fixed-point scale may move a result."""

_CHANNELWISE = (nn.max_pool, nn.avg_pool, nn.mean, nn.reshape, nn.clamp)


class _Range(NamedTuple):
    """The lowest and highest integer of each channel, less the zero point."""

    low: Array
    high: Array


def _whole(x: Value) -> _Range:
    assert x.quant is not None
    ends = x.quant.lowest, x.quant.highest
    return _Range(*(np.full(x.shape[-1], end - int(x.quant.zero_point), F64) for end in ends))


def _readers(x: Value) -> list[TensorOp]:
    """The ops that read `x`, or none if it is also an output."""
    readers = [user for user in x.users if isinstance(user, TensorOp)]
    return readers if len(readers) == len(x.users) else []


def _is_layer(op: TensorOp) -> bool:
    if op.kind not in (nn.conv, nn.linear):
        return False
    return is_plain_layer(op) and op.inputs[1].size <= _MOST_WEIGHTS and op.output.dtype == F32


def _is_dense(op: TensorOp) -> bool:
    return _is_layer(op) and op.attrs.get("groups", 1) == 1


def _is_padded(op: TensorOp) -> bool:
    return op.kind is nn.conv and any(op.attrs["before"] + op.attrs["after"])


def _keeps_channels(op: TensorOp) -> bool:
    """Whether each channel of the result comes from the same channel of the one operand."""
    if op.kind not in (nn.conv, *_CHANNELWISE):
        return False
    x, result = op.inputs[0], op.output
    if not (result.quant and result.quant.per_tensor) or result.shape[-1:] != x.shape[-1:]:
        return False
    return op.kind is not nn.conv or (_is_layer(op) and op.attrs["groups"] == x.shape[-1])


def _range_after(op: TensorOp, given: _Range) -> _Range:
    x, result = op.inputs[0].quant, op.output.quant
    assert x is not None and result is not None
    if op.kind in _CHANNELWISE:
        ends = [
            np.clip(end * x.scale, op.attrs.get("min"), op.attrs.get("max", np.inf))
            for end in given
        ]
    else:
        low, high = given
        if _is_padded(op):
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        weight = op.inputs[1].array.astype(F64)
        taps = weight.reshape(len(weight), -1, weight.shape[-1])
        rising, falling = np.maximum(taps, 0).sum(1), np.minimum(taps, 0).sum(1)
        if op.attrs.get("groups", 1) > 1:
            low, high = low[:, None], high[:, None]
        sums = ((rising * a + falling * b).sum(1) for a, b in ((low, high), (high, low)))
        ends = [(total + integer_bias(op)) * sum_scale(op) for total in sums]
    widened = (np.rint(end / result.scale + side) for end, side in zip(ends, (-_MARGIN, _MARGIN)))
    return _Range(*(np.clip(end, *_whole(op.output)) for end in widened))


def _channel_path(layer: TensorOp) -> tuple[list[TensorOp], list[TensorOp]]:
    """`layer` with the ops that pass its channels on, and then the dense layers that read them."""
    path = [layer]
    while len(users := _readers(path[-1].output)) == 1 and _keeps_channels(users[0]):
        path += users
    return path, users if all(map(_is_dense, users)) else []


def _needed(readers: Sequence[TensorOp], known: _Range) -> Array:
    """Whether each channel is read, and is more than a constant that a bias can stand in for."""
    needed = np.zeros(len(known.low), bool)
    for op in readers:
        is_read = op.inputs[1].array.reshape(-1, len(needed)).any(0)
        needed |= is_read & ((known.low != known.high) | ((known.low != 0) & _is_padded(op)))
    return needed


def _narrowed(op: TensorOp, x: Value, kept: Array) -> Value:
    """`op` with only the `kept` channels in its result."""
    if op.kind in _CHANNELWISE:
        shape = {"shape": (*op.output.shape[:-1], len(kept))} if op.kind is nn.reshape else {}
        return like(op, x, **shape)
    weight = weight_like(op.inputs[1].array[kept], op.inputs[1], kept)
    groups = {"groups": len(kept)} if op.attrs.get("groups", 1) > 1 else {}
    return like(op, x, weight, real_bias(op, integer_bias(op), kept), **groups)


def _prune_after(layer: TensorOp) -> bool:
    path, readers = _channel_path(layer)
    if not readers:
        return False
    known = _whole(x := layer.inputs[0])
    for op in path:
        known = _range_after(op, known)
    needed = _needed(readers, known)
    needed[0] |= not needed.any()
    kept, constants = np.flatnonzero(needed), np.where(needed, 0, known.low)
    if -(-len(kept) // _GROUP) == -(-len(needed) // _GROUP):
        return False
    for op in path:
        with Builder(op):
            x = _narrowed(op, x, kept)
    for op in readers:
        weight = op.inputs[1].array
        bias = integer_bias(op) + (weight * constants).reshape(len(weight), -1).sum(1)
        with Builder(op):
            fewer = weight_like(weight[..., kept], op.inputs[1])
            op.output.replace_all_uses_with(like(op, x, fewer, real_bias(op, bias)))
    erase_dead(readers)
    return True


@define_pass("prune-channels")
def PRUNE_CHANNELS(module: ModuleOp) -> None:
    """Removes the channels between two quantized layers that are constant, or have zero weights.

    A constant goes into the bias of its reader, so every integer of the result stays the same.
    """
    for function in functions(module):
        has_changed = True
        while has_changed:  # what one layer loses may leave channels of the one before it unread
            layers = filter(_is_dense, function.ops)
            has_changed = sum(op.parent is not None and _prune_after(op) for op in layers) > 0
