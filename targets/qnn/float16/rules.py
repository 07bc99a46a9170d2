"""Rewrites that keep values within float16 whatever the inputs are."""

import math
from collections.abc import Callable
from itertools import permutations

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I32
from fxdsl.lowering.decompose.angles import angle_levels
from fxdsl.lowering.rules import RuleSet, captures, either, named, require, shared
from fxdsl.targets.qnn.float16.constants import (
    ends_in,
    extreme_factor,
    is_huge,
    is_mask,
    largest,
)
from fxdsl.targets.qnn.float16.format import SMALLEST, SMALLEST_NORMAL

_LEVELS = 1 << 15

FLOAT16 = RuleSet("fit-float16")
x, rates, factor = captures("x rates factor")


@FLOAT16.rule(nn.equal(x, math.inf), nn.equal(x, -math.inf))
def compare_with_infinity(x: Value, op: TensorOp) -> Value:
    """`x == inf` becomes `x >= 65504`, since HTP's infinity is any number from there on."""
    is_negative = any(value.scalar == -math.inf for value in op.inputs)
    return nn.broadcast(x <= -math.inf if is_negative else x >= math.inf, shape=op.output.shape)


@FLOAT16.rule(nn.mul, nn.div)
def split_factor(op: TensorOp) -> Value | None:
    """`x * c` becomes `x * sqrt(c) * sqrt(c)` where `c` is outside float16's normal range."""
    if (found := extreme_factor(op)) is None or (any(map(is_huge, op.inputs)) and is_mask(op)):
        return None
    x, factor = found
    root = math.sqrt(abs(factor))
    return x * root * math.copysign(root, factor)


@FLOAT16.rule(nn.add, nn.maximum)
def keep_epsilon(op: TensorOp) -> Value | None:
    """`x + eps` and `max(x, eps)` get float16's smallest number if `eps` would round to zero."""
    is_tiny = [0 < (value.scalar or 0) < SMALLEST / 2 for value in op.inputs]
    if not any(is_tiny) or all(getattr(user, "kind", None) is nn.log for user in op.output.users):
        return None  # a logarithm has a rule of its own
    operands = [SMALLEST if tiny else value for tiny, value in zip(is_tiny, op.inputs)]
    return nn.broadcast(rebuild(op, *operands), shape=op.output.shape)


_squares = named("total", either(nn.sum(x * x), nn.mean(x * x)))
_corrected = either(_squares, _squares * factor)


@FLOAT16.rule(nn.sqrt(either(_corrected, nn.reshape(_corrected))))
def scale_length(x: Value, total: Value, factor: Value | None, op: TensorOp) -> Value | None:
    """`sqrt(sum(x * x))` becomes `sqrt(sum(u * u)) * peak` with `u = x / peak`.

    A length that float16 holds may have a square that it does not.
    """
    divisor = x.inputs[1] if x.kind is nn.div else x
    if not x.size or (divisor.kind is nn.clamp and divisor.inputs[0].kind is nn.amax):
        return None  # it is scaled already
    require(factor is None or factor.scalar is not None, "the factor is not one constant")
    peak = nn.clamp(nn.amax(nn.abs(x), axes=total.attrs["axes"]), min=SMALLEST_NORMAL)
    unit = x / peak
    squares = rebuild(total.producer, unit * unit)
    return nn.reshape(nn.sqrt(squares * (factor or 1)) * peak, shape=op.output.shape)


@FLOAT16.rule(shared(nn.cast(x)) * rates)
def reduce_angle(x: Value, rates: Value, op: TensorOp) -> Value | None:
    """`float(position) * rate` before a sine or cosine is taken modulo a turn, in integers.

    In float16, a rotary embedding's angle at position 2000 would be wrong by a radian.
    """
    if x.dtype != I32 or not rates.constant or not op.output.is_float:
        return None
    if largest(rates) < 2 * math.tau / _LEVELS or not ends_in(op, {nn.sin, nn.cos}, set()):
        return None
    level = angle_levels(x, rates.array, _LEVELS)
    return nn.cast(level, dtype=op.output.dtype) * (math.tau / _LEVELS)


@FLOAT16.rule(nn.log)
def log_above_epsilon(x: Value) -> Value | None:
    """`log(x + eps)` becomes `log(x * k + eps * k) - log(k)` for small x, and `log(eps)` at zero.

    The same goes for a lower bound. In float16, an epsilon below 6e-5 loses digits or is zero.
    """
    if (found := _with_epsilon(x)) is None:
        return None
    bare, eps, guard = found
    gain, split = 1 / SMALLEST_NORMAL, 2.0**-4  # from `split` on, the epsilon is a rounding error
    small = nn.log(guard(nn.clamp(bare, max=split) * gain, max(eps * gain, SMALLEST_NORMAL)))
    result = nn.select(bare < split, small - math.log(gain), nn.log(nn.clamp(bare, min=split)))
    return nn.select(bare > 0, result, math.log(eps))


def _with_epsilon(x: Value) -> tuple[Value, float, Callable[..., Value]] | None:
    """`x` as `guard(bare, eps)`, if the epsilon is below float16's normal numbers."""
    if x.kind is nn.clamp and x.attrs["max"] == math.inf:
        candidates = [(x.inputs[0], x.attrs["min"], nn.maximum)]
    elif x.kind is nn.add or x.kind is nn.maximum:
        guard = nn.add if x.kind is nn.add else nn.maximum
        candidates = [(a, b.scalar or 0, guard) for a, b in permutations(x.inputs)]
    else:
        return None
    fitting = (c for c in candidates if 0 < c[1] < SMALLEST_NORMAL and c[0].shape == x.shape)
    return next(fitting, None)
