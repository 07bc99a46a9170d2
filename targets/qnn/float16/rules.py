"""Rewrites that keep values within float16 whatever the inputs are."""

import math

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F64, I32
from fxdsl.lowering.rules import RuleSet, captures, either, named, require, shared
from fxdsl.targets.qnn.float16.constants import (
    ends_in,
    extreme_factor,
    inner_range,
    is_huge,
    is_mask,
    largest,
)
from fxdsl.targets.qnn.float16.format import SMALLEST, SMALLEST_NORMAL

# Angles in fixed point: two digits of a position times half a turn stay within int32.
_DIGIT, _TURN, _STEPS = 1 << 9, 1 << 21, 1 << 15

FLOAT16 = RuleSet("fit-float16")
x, rates, factor = captures("x rates factor")


@FLOAT16.rule(nn.equal(x, math.inf), nn.equal(x, -math.inf))
def compare_with_infinity(x: Value, op: TensorOp) -> Value:
    """What overflows on HTP is some number from float16's last one on."""
    is_negative = any(value.scalar == -math.inf for value in op.inputs)
    return nn.broadcast(x <= -math.inf if is_negative else x >= math.inf, shape=op.output.shape)


@FLOAT16.rule(nn.mul, nn.div)
def split_factor(op: TensorOp) -> Value | None:
    """Scales by a number beyond float16's normal range in two steps."""
    if (found := extreme_factor(op)) is None or (any(map(is_huge, op.inputs)) and is_mask(op)):
        return None
    x, factor = found
    root = math.sqrt(abs(factor))
    return x * root * math.copysign(root, factor)


@FLOAT16.rule(nn.add, nn.maximum)
def keep_epsilon(op: TensorOp) -> Value | None:
    """An epsilon that float16 would round to zero stays above it."""
    is_tiny = [0 < (value.scalar or 0) < SMALLEST / 2 for value in op.inputs]
    if not any(is_tiny):
        return None
    operands = [SMALLEST if tiny else value for tiny, value in zip(is_tiny, op.inputs)]
    return nn.broadcast(rebuild(op, *operands), shape=op.output.shape)


_squares = named("total", either(nn.sum(x * x), nn.mean(x * x)))
_corrected = either(_squares, _squares * factor)


@FLOAT16.rule(nn.sqrt(either(_corrected, nn.reshape(_corrected))))
def scale_length(x: Value, total: Value, factor: Value | None, op: TensorOp) -> Value | None:
    """A length that float16 holds may have a square that it does not, so x is scaled first."""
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
    """Takes position * rate, as in a rotary embedding, modulo a turn while it is still an integer.

    In float16, the angle at position 2000 would be wrong by a radian.
    """
    if x.dtype != I32 or not rates.constant or not op.output.is_float:
        return None
    if largest(rates) < 2 * math.tau / _STEPS or not ends_in(op, {nn.sin, nn.cos}, set()):
        return None
    turns, high = rates.array.astype(F64) / math.tau, x / _DIGIT

    def part(digit: Value, weight: int) -> Value:
        return digit * np.rint((turns * weight - np.rint(turns * weight)) * _TURN)

    angle = part(x - high * _DIGIT, 1) + part(high, _DIGIT)
    steps = (angle - angle / _TURN * _TURN) / (_TURN // _STEPS)
    return nn.cast(steps, dtype=op.output.dtype) * (math.tau / _STEPS)


@FLOAT16.rule(nn.clamp, quantized=True)
def clamp_to_one_number(x: Value, op: TensorOp) -> Value | None:
    """HTP merges two clamps, and cannot run the result if its bounds meet."""
    inner = x.attrs if x.kind is nn.clamp else op.attrs
    low, high = np.clip([inner["min"], inner["max"]], op.attrs["min"], op.attrs["max"])
    ends = [inner_range(value.quant) for value in (x, op.output) if value.quant]
    if low != high and not any(low >= most or high <= least for least, most in ends):
        return None
    low = np.clip(sum(ends[0]) / 2 if ends else low, low, high)
    filled = nn.const(np.broadcast_to(np.array(low, x.dtype), x.shape))
    return quant.quantize(filled, out=op.output.type) if op.output.quant else filled
