"""Reductions and scans in terms of simpler ones."""

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import INTEGERS, DType, Shape
from fxdsl.lowering.decompose.pieces import MAX_PAIRS, is_nan, padded, part, positions, reshaped
from fxdsl.lowering.rules import RuleSet, require

REDUCTIONS = RuleSet("simplify-reductions")


@REDUCTIONS.rule(nn.sum, nn.prod, nn.amax, nn.amin)
def reduce_one_axis(x: Value, axes: Shape, op: TensorOp) -> Value:
    """A reduction over several axes becomes one over the last of them, and then over the others."""
    require(len(axes) > 1, "it has one axis")
    return rebuild(op, rebuild(op, x, axes=axes[-1:]), axes=axes[:-1])


@REDUCTIONS.rule(nn.prod)
def prod_by_halves(x: Value, axes: Shape) -> Value:
    """`prod(x)` becomes the product of the two halves of the axis, until one element is left."""
    require(x.size, "it is empty")
    for axis in axes:
        while (size := x.shape[axis]) > 1:
            x, half = padded(x, axis, 0, size % 2, 1), (size + 1) // 2
            x = part(x, axis, 0, half) * part(x, axis, half, half)
    return x


@REDUCTIONS.rule(nn.cumsum)
def cumsum_by_doubling(x: Value, axis: int) -> Value:
    """`cumsum(x)` becomes `x + shift(x, 1)`, and so on with shifts of 2, 4, 8 (Hillis-Steele)."""
    require(x.size, "it is empty")
    for step in range((x.shape[axis] - 1).bit_length()):
        x = x + padded(padded(x, axis, 0, -(1 << step)), axis, 1 << step, 0)
    return x


@REDUCTIONS.rule(nn.argmax)
def argmax_to_amin(x: Value, axis: int, dtype: DType) -> Value:
    """`argmax(x)` becomes `amin` of the positions where `x` equals `amax(x)`, or is NaN."""
    wins = x >= nn.amax(x, axes=[axis])
    if x.is_float:
        wins = wins | is_nan(x)
    size = x.shape[axis]
    first = nn.amin(nn.select(wins, positions(size, axis, x.rank), size - 1), axes=[axis])
    return nn.cast(first, dtype=dtype)


@REDUCTIONS.rule(nn.matmul)
def integer_matmul_to_sum(a: Value, b: Value, op: TensorOp) -> Value:
    """An integer `a @ b` becomes a broadcast product and a sum over the inner axis."""
    require(a.dtype in INTEGERS, "it is on floats")
    require(op.output.size * a.shape[-1] <= MAX_PAIRS, f"it has more than {MAX_PAIRS} products")
    products = reshaped(a, *a.shape, 1) * reshaped(b, *b.shape[:-2], 1, *b.shape[-2:])
    return reshaped(nn.sum(products, axes=[products.rank - 2]), *op.output.shape)
