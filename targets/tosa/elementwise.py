"""Lowering elementwise ops and reductions.

POW is never used: it is undefined for a negative, infinite or NaN operand, so powers decompose.
"""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import BOOL, F32, HALVES, I32, DType, Shape, finite_range
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.limits import kept_types, moved_types, require_legal

ELEMENTWISE = RuleSet("lower-elementwise")

_ARITHMETIC = {
    **{nn.add: tosa.add, nn.sub: tosa.sub, nn.maximum: tosa.maximum, nn.minimum: tosa.minimum},
    **{nn.div: tosa.intdiv, nn.abs: tosa.abs, nn.floor: tosa.floor, nn.ceil: tosa.ceil},
    **{nn.exp: tosa.exp, nn.log: tosa.log, nn.rsqrt: tosa.rsqrt, nn.reciprocal: tosa.reciprocal},
    **{nn.sin: tosa.sin, nn.cos: tosa.cos, nn.tanh: tosa.tanh, nn.erf: tosa.erf},
    nn.sigmoid: tosa.sigmoid,
}
_COMPARISONS = {
    nn.equal: tosa.equal,
    nn.greater: tosa.greater,
    nn.greater_equal: tosa.greater_equal,
}
_LOGIC = {
    nn.and_: (tosa.logical_and, tosa.bitwise_and),
    nn.or_: (tosa.logical_or, tosa.bitwise_or),
    nn.xor: (tosa.logical_xor, tosa.bitwise_xor),
    nn.not_: (tosa.logical_not, tosa.bitwise_not),
}
_REDUCTIONS = {
    nn.sum: (None, tosa.reduce_sum),
    nn.prod: (None, tosa.reduce_product),
    nn.amax: (tosa.reduce_any, tosa.reduce_max),
    nn.amin: (tosa.reduce_all, tosa.reduce_min),
}


def aligned(*operands: Value) -> list[Value]:
    """The operands at one rank: TOSA stretches an axis, but adds none."""
    rank = max(operand.rank for operand in operands)
    return [
        x if x.rank == rank else nn.reshape(x, shape=padded_to(x.shape, rank)) for x in operands
    ]


@ELEMENTWISE.rule(*_ARITHMETIC)
def lower_arithmetic(op: TensorOp) -> Value:
    """An arithmetic op becomes the TOSA op of the same name, on operands of one rank."""
    kind = _ARITHMETIC[op.kind]
    require_legal(op, op.output, kept_types(kind))
    return kind(*aligned(*op.inputs), out=op.output.type)


@ELEMENTWISE.rule(*_COMPARISONS)
def lower_comparison(a: Value, b: Value, op: TensorOp) -> Value:
    """A comparison of floats or int32 becomes EQUAL, GREATER or GREATER_EQUAL."""
    require_legal(op, a, kept_types(tosa.add))
    return _COMPARISONS[op.kind](*aligned(a, b), out=op.output.type)


@ELEMENTWISE.rule(*_LOGIC)
def lower_logic(op: TensorOp) -> Value:
    """And, or, xor and not become TOSA's logical ops on bools, and its bitwise ops on integers."""
    kind = _LOGIC[op.kind][op.output.dtype != BOOL]
    require_legal(op, op.output, moved_types(kind))
    return kind(*aligned(*op.inputs), out=op.output.type)


@ELEMENTWISE.rule(nn.mul)
def lower_mul(a: Value, b: Value, op: TensorOp) -> Value:
    """A product becomes MUL with a shift of zero."""
    require_legal(op, a, kept_types(tosa.mul))
    return tosa.mul(*aligned(a, b), tosa.single(0), out=op.output.type)


@ELEMENTWISE.rule(nn.neg)
def lower_neg(x: Value, op: TensorOp) -> Value:
    """`-x` becomes NEGATE, but not on narrow integers: it saturates where PyTorch wraps."""
    require_legal(op, x, kept_types(tosa.sub))
    zero = tosa.single(0, x.dtype)
    return tosa.negate(x, zero, zero, out=op.output.type)


@ELEMENTWISE.rule(nn.shift_left, nn.shift_right)
def lower_shift(a: Value, b: Value, op: TensorOp) -> Value:
    """A shift becomes TOSA's, with a select where the count may exceed the width.

    TOSA leaves such a count undefined; in PyTorch it shifts out every bit.
    """
    kind = tosa.logical_left_shift if op.kind is nn.shift_left else tosa.arithmetic_right_shift
    last = 8 * a.dtype.itemsize - 1
    within = b.constant is not None and np.all((b.array >= 0) & (b.array <= last))
    require_legal(op, a, kept_types(kind) if within else {I32})
    if within:
        return kind(*aligned(a, b))
    valid = (b >= 0) & (b <= last)
    shifted = kind(*aligned(a, nn.select(valid, b, last)))
    return nn.select(valid, shifted, 0) if op.kind is nn.shift_left else shifted


@ELEMENTWISE.rule(nn.select)
def lower_select(op: TensorOp) -> Value:
    """A select becomes SELECT, on operands of one rank."""
    require_legal(op, op.output, moved_types(tosa.select))
    return tosa.select(*aligned(*op.inputs), out=op.output.type)


@ELEMENTWISE.rule(nn.clamp)
def lower_clamp(x: Value, op: TensorOp) -> Value:
    """A clamp becomes CLAMP, with its bounds in the tensor's type."""
    require_legal(op, x, kept_types(tosa.clamp))
    limits = (-math.inf, math.inf) if x.is_float else finite_range(x.dtype)
    low, high = np.clip([op.attrs["min"], op.attrs["max"]], *limits)
    return tosa.clamp(x, min_val=low, max_val=high, out=op.output.type)


@ELEMENTWISE.rule(*_REDUCTIONS)
def lower_reduction(x: Value, axes: Shape, op: TensorOp) -> Value:
    """A reduction becomes one REDUCE op per axis, the longest first. 16-bit sums use float32."""
    logical, numeric = _REDUCTIONS[op.kind]
    kind = logical if logical and x.dtype == BOOL else numeric
    require_legal(op, x, kept_types(kind))
    if logical is None and x.dtype in HALVES:
        x = nn.cast(x, dtype=F32)
    for axis in sorted(axes, key=lambda axis: -x.shape[axis]):
        x = x if x.shape[axis] == 1 else kind(x, axis=axis)
    return nn.cast(x, dtype=op.output.dtype)


@ELEMENTWISE.rule(nn.argmax)
def lower_argmax(x: Value, axis: int, dtype: DType, op: TensorOp) -> Value:
    """An argmax becomes ARGMAX, and a reshape and cast: that drops the axis and gives int32."""
    require_legal(op, x, kept_types(tosa.clamp))
    require(dtype.itemsize <= 4, "TOSA has no 64-bit integers")
    return nn.cast(nn.reshape(tosa.argmax(x, axis=axis), shape=op.output.shape), dtype=dtype)
