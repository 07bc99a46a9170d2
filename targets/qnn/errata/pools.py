"""Errata of pools."""

import operator
from typing import Any

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Shape
from fxdsl.lowering.decompose.pieces import like
from fxdsl.lowering.decompose.windows import without_axis
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.errata.erratum import Errata
from fxdsl.targets.qnn.errata.reproducer import Reproducer, window
from fxdsl.targets.qnn.limits import require_native

ERRATA = Errata()

_LONG_STRIDE = 4


@ERRATA.veto(
    nn.max_pool,
    on=Reproducer(
        lambda x: nn.max_pool(x, **window(x, kernel=(3, 1), strides=2, dilations=1)),
        (1, 18, 17, 40),
    ),
)
def decompose_sparse_max_pool(kernel: Shape, strides: Shape) -> bool:
    """A max pool may crash if its windows leave gaps.

    It becomes the maximum of shifted slices.
    """
    return any(map(operator.gt, strides, kernel))


@ERRATA.veto(
    nn.max_pool,
    on=Reproducer(
        lambda x: nn.max_pool(x, **window(x, kernel=2, strides=2, pad=1, dilations=1)),
        (1, 8, 8, 8, 4),
    ),
)
def pad_even_max_pool(x: Value, kernel: Shape, before: Shape) -> bool:
    """A float max pool of even width reads memory that was never written if its left is padded.

    The padding becomes an op of its own.
    """
    return not x.quant and kernel[-1] % 2 == 0 and before[-1] > 0


@ERRATA.veto(
    nn.avg_pool,
    on=Reproducer(lambda x: nn.avg_pool(x, **window(x, kernel=9, strides=2)), (1, 24, 24, 8)),
)
def decompose_average_of_nine(x: Value, kernel: Shape, strides: Shape) -> bool:
    """A float average pool that is 9 wide is wrong if it has a stride.

    It becomes the sum of shifted slices.
    """
    return not x.quant and kernel[-1] == 9 and max(strides) > 1


@ERRATA.veto(
    nn.max_pool,
    on=Reproducer(
        lambda x: nn.max_pool(x, **window(x, kernel=7, strides=2, dilations=1)), (1, 32, 32, 32)
    ),
)
def decompose_maximum_of_seven(x: Value, kernel: Shape, strides: Shape) -> bool:
    """A float max pool of size 7 and stride 2 misses elements.

    It becomes the maximum of shifted slices.
    """
    return not x.quant and (7, 2) in zip(kernel, strides)


def by_axes(op: TensorOp) -> Value:
    """A 2-D pool as one along the height and one along the width."""
    (x,) = op.inputs
    return like(op, rebuild(op, x, quant=x.quant, **without_axis(op, 2)), **without_axis(op, 1))


@ERRATA.rewrite(
    *(nn.avg_pool, nn.max_pool),
    quantized=True,
    on=Reproducer(
        lambda x: nn.avg_pool(x, **window(x, kernel=4, strides=4)), (1, 16, 16, 8), quantize="int8"
    ),
)
def pool_axes_in_turn(x: Value, strides: Shape, op: TensorOp) -> Value | None:
    """A quantized pool is wrong, or crashes, for most even strides of 4 or more along both axes.

    It becomes a pool along the height and one along the width.
    """
    return by_axes(op) if x.quant and x.rank == 4 and min(strides) >= _LONG_STRIDE else None


@ERRATA.rewrite(
    nn.avg_pool,
    quantized=True,
    on=Reproducer(lambda x: nn.avg_pool(x, **window(x, kernel=3, pad=(1, 0))), (1, 18, 17, 40)),
)
def average_with_zeros(x: Value, before: Shape, after: Shape, op: TensorOp) -> Value | None:
    """An average pool with padding is wrong.

    `avg_pool(x)` becomes `avg_pool(pad(x)) * c`, where the constant c scales the edges up.
    """
    if x.rank != 4 or not any(before + after):
        return None
    require_native(qnn.PoolAvg2d, op)

    def with_zeros(image: Value, **result: Any) -> Value:
        framed = nn.pad(image, before=(0, *before, 0), after=(0, *after, 0))
        return rebuild(op, framed, before=(0, 0), after=(0, 0), **result)

    shares = with_zeros(nn.const(np.ones((1, *x.shape[1:3], 1), x.dtype)))
    return nn.mul(with_zeros(x, quant=op.output.quant), 1 / shares, out=op.output.type)
