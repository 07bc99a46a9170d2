"""Errata of products, norms and reductions."""

import math
from typing import TypeGuard

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import BOOL, I32, Shape
from fxdsl.lowering.rules import require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.errata.erratum import Errata
from fxdsl.targets.qnn.errata.reproducer import Reproducer, weights
from fxdsl.targets.qnn.layers import as_convolution, on_rows, require_linear
from fxdsl.targets.qnn.limits import require_native
from fxdsl.targets.qnn.tensors import dimensions

ERRATA = Errata()

_EXACT_BITS = 24  # of a float32


def looks_like_an_image(x: Value, op: TensorOp) -> bool:
    """Whether the reshapes around a layer start and end at equal heights and widths."""
    sources = [x]
    while sources[-1].kind in (nn.reshape, qnn.RmsNorm, qnn.LayerNorm):
        sources.append(sources[-1].inputs[0])
    results = [op.output]
    for _ in range(2):
        results += [u.output for v in results for u in v.users if _keeps_order(u)]
    channels = x.shape[-1:], op.output.shape[-1:]
    befores, afters = ({padded_to(dimensions(v.type), 4) for v in vs} for vs in (sources, results))
    return any(a[1:3] == b[1:3] and (b[3:], a[3:]) != channels for a in afters for b in befores)


def _keeps_order(op: object) -> TypeGuard[TensorOp]:
    return isinstance(op, TensorOp) and (op.kind is nn.reshape or op.kind.elementwise)


@ERRATA.veto(nn.linear, on=Reproducer(lambda x: nn.linear(x, weights(6, 1)), (4, 8, 4, 3, 1)))
def decompose_single_input(x: Value) -> bool:
    """The compiler may fail on a float FullyConnected with one input feature.

    `linear(x, w)` becomes `x * w`.
    """
    return x.shape[-1] == 1 and not x.quant


@ERRATA.rewrite(
    nn.linear,
    quantized=True,
    on=Reproducer(
        lambda x: nn.linear(nn.reshape(x, shape=(4, 4, 16)), weights(16, 16)), (4, 4, 4, 4)
    ),
)
def linear_as_convolution(x: Value, op: TensorOp) -> Value | None:
    """The reshapes around a FullyConnected are dropped if they keep the height and the width.

    `reshape(linear(reshape(x)))` becomes a 1x1 convolution on one row of pixels.
    """
    if (x.shape[-1] == 1 and not x.quant) or not looks_like_an_image(x, op):
        return None
    require_linear(op)
    return as_convolution(op)


@ERRATA.rewrite(
    nn.rms_norm, on=Reproducer(lambda x: nn.rms_norm(x, axes=(3,), eps=1e-5), (1, 9, 16, 64))
)
def rms_norm_on_rows(x: Value, axes: Shape, op: TensorOp) -> Value | None:
    """Over several outer axes, the float RmsNorm gives garbage for some sizes, such as nine.

    `rms_norm([n, h, w, c])` runs on `[n * h * w, c]`.
    """
    is_stacked = axes == (x.rank - 1,) and x.size and math.prod(x.shape[:-2]) > 1
    return on_rows(op) if is_stacked else None


@ERRATA.veto(
    *(nn.rms_norm, nn.layer_norm),
    on=Reproducer(lambda x: nn.rms_norm(x, axes=(1,), eps=1.0), (8, 1), quantize="a16w8"),
)
def decompose_norm_of_one(x: Value) -> bool:
    """The quantized LayerNorm and RmsNorm fail on rows of one element.

    The norm becomes its formula.
    """
    return x.shape[-1] == 1 and x.quant is not None


@ERRATA.rewrite(
    nn.sum,
    on=Reproducer(lambda n: nn.sum(n, axes=(0,)), np.array([(1 << 29) + 1, 7, -(1 << 29)], I32)),
)
def sum_integers_by_digits(x: Value, axes: Shape, op: TensorOp) -> Value | None:
    """ReduceSum adds int32 numbers in float32, which is inexact above 2²⁴.

    `sum(x)` becomes `sum(x / b) * b + sum(x % b)`, with digits so short that each sum is exact.
    """
    if x.is_float:
        return None
    require_native(qnn.ReduceSum, op)
    room = _EXACT_BITS - (x.size // op.output.size - 1).bit_length()
    require(room > 0, "HTP cannot sum so many integers exactly")

    def total(digits: Value, bits: int) -> Value:
        if bits <= room:
            return qnn.ReduceSum(digits, axes=axes, keep_dims=True, out=op.output.type)
        upper, base = digits / (1 << room), 1 << room
        return total(upper, bits - room) * base + total(digits - upper * base, room)

    counts_flags = x.kind in (nn.cast, qnn.Cast) and x.inputs[0].dtype == BOOL
    return total(x, 1 if counts_flags else 31)
