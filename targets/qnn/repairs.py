"""Lowerings for self-repair to try on QNN. Most are workarounds, beyond their known bounds."""

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Shape
from fxdsl.lowering.decompose.pieces import like, reshaped
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn.errata.convolutions import deepened, with_strides
from fxdsl.targets.qnn.errata.pools import by_axes

REPAIRS = RuleSet("repair-for-qnn")

_DEEP = 32  # the channels of one of HTP's tiles
_MOST_WASTE = 16
_FUSING = (*nn.ELEMENTWISE_OPS, nn.conv, nn.conv_transpose, nn.linear, nn.matmul, nn.avg_pool)


@REPAIRS.rule(nn.conv, quantized=True)
def deepen_image(x: Value, weight: Value, groups: int, op: TensorOp) -> Value:
    """A convolution on few channels becomes one on copies of them, whose weights are zero."""
    require(x.rank == 4 and groups == 1 and weight.constant, "it is no plain 2-D convolution")
    require(x.shape[3] < _DEEP, "it has many channels")
    return deepened(op)


@REPAIRS.rule(nn.conv, nn.max_pool, nn.avg_pool, quantized=True)
def slice_strides(strides: Shape, op: TensorOp) -> Value:
    """A strided convolution or pool becomes one of stride 1, and a slice of its result."""
    require(1 < np.prod(strides) <= _MOST_WASTE, "it has no stride, or too long a one")
    return with_strides(op, (1,) * len(strides))


@REPAIRS.rule(nn.max_pool, nn.avg_pool, quantized=True)
def separate_pool_axes(x: Value, kernel: Shape, op: TensorOp) -> Value:
    """A 2-D pool becomes a pool along the height and one along the width."""
    require(x.rank == 4 and min(kernel) > 1, "it does not pool along two axes")
    return by_axes(op)


def _barrier(x: Value) -> Value:
    """x, chosen by a Select on a flat copy. Neither our cleanup nor HTP sees through the mask."""
    if x.constant or x.size < 2 or not x.is_float:
        return x
    flat = reshaped(x, x.size)
    first = nn.slice(flat, axis=0, start=0, stop=1)
    return reshaped(
        nn.select(nn.const(np.arange(x.size) > 0), flat, first, quant=x.quant), *x.shape
    )


@REPAIRS.rule(*_FUSING, quantized=True)
def select_as_barrier(op: TensorOp) -> Value:
    """`f(x)` becomes `keep(f(keep(x)))`, where `keep` is a Select that changes nothing.

    HTP then cannot fuse f with its neighbours, nor hand it a tensor in their layout.
    """
    require(op.output.is_float and op.output.size > 1, "it gives no floats, or just one")
    return _barrier(like(op, *map(_barrier, op.inputs)))
