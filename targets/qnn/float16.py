"""HTP computes every float in float16. This keeps constants and other float types within that.

Its float16 has no true infinity: the largest exponent holds numbers up to 131008. That is low
enough for a mask, but no result to hand back.
"""

import math
from collections.abc import Collection
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.constants import Constant, compact
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import BF16, F16, F32, F64, I32, Quantization, finite_range, tensor
from fxdsl.lowering.rules import RuleSet, captures, either, named, require, shared

LARGEST = finite_range(F16)[1]
FIRST_WHOLE = 1024  # from here on, every float16 is a whole number
_SECOND_LARGEST = LARGEST - 32
_SMALLEST_NORMAL, _SMALLEST = 2.0**-14, 2.0**-24
# Angles in fixed point: two digits of a position times half a turn stay within int32.
_DIGIT, _TURN, _STEPS = 1 << 9, 1 << 21, 1 << 15

_ORDERING = {nn.greater, nn.greater_equal, nn.equal, nn.maximum, nn.minimum, nn.argmax, nn.argsort}
_SATURATING = _ORDERING | {nn.softmax, nn.exp, nn.sigmoid, nn.tanh, nn.clamp, nn.attention}
_SATURATING |= {nn.amax, nn.amin, nn.max_pool, quant.quantize}
"""Ops to which a huge operand is as good as a merely large one, or which pick another."""
_MASKING = {nn.add, nn.sub, nn.mul, nn.div, nn.neg, nn.select, nn.cast, nn.log_softmax}
_WITH_CONSTANTS = {*nn.ELEMENTWISE_OPS, nn.concat, nn.scatter, nn.scatter_elements}

_reaches: WeakKeyDictionary[Constant, tuple[float, bool]] = WeakKeyDictionary()

FLOAT16 = RuleSet("fit-float16")
x, rates, factor = captures("x rates factor")


def _reach(value: Value) -> tuple[float, bool]:
    """The largest finite magnitude in a float constant, and whether all of it is finite."""
    if (constant := value.constant) is None or not value.is_float or value.quant:
        return 0.0, True
    if constant not in _reaches:
        sizes = np.abs(compact(constant.array).astype(F32, copy=False))
        finite = np.isfinite(sizes)
        _reaches[constant] = float(sizes.max(initial=0, where=finite)), bool(finite.all())
    return _reaches[constant]


def largest(constant: Value) -> float:
    return _reach(constant)[0]


def is_huge(value: Value) -> bool:
    """Whether this is a constant with a number that float16 arithmetic cannot keep."""
    size, is_finite = _reach(value)
    return size > LARGEST or not is_finite


def ends_in(op: TensorOp, ends: Collection[OpKind | None], through: set[OpKind]) -> bool:
    """Whether all that `op` makes reaches `ends`, by moves and by ops of the kinds `through`."""
    pending, seen = [op], {op}
    while pending:
        if (kind := getattr(user := pending.pop(), "kind", None)) in ends:
            continue
        if kind is None or not (user is op or kind in through or kind.moves_data):
            return False
        following = cast(set[TensorOp], set(user.output.users)) - seen
        seen |= following
        pending += following
    return True


def is_mask(op: TensorOp) -> bool:
    """Whether the size of a huge number that `op` brings in is lost before any output."""
    return ends_in(op, _SATURATING, _MASKING)


def _factor(op: TensorOp) -> tuple[Value, float] | None:
    """An op as x * factor, if its constant is one finite number that float16 holds badly."""
    if op.kind not in (nn.mul, nn.div) or not op.output.is_float or op.is_quantized:
        return None
    a, b = op.inputs
    x, number = (b, a.scalar) if op.kind is nn.mul and a.constant else (a, b.scalar)
    if not number or _SMALLEST_NORMAL <= abs(number) <= LARGEST or x.shape != op.output.shape:
        return None
    factor = number if op.kind is nn.mul else 1 / number
    return (x, factor) if _SMALLEST_NORMAL**2 <= abs(factor) <= LARGEST**2 else None


def require_float16_constants(op: TensorOp) -> None:
    has_huge = op.kind in _WITH_CONSTANTS and any(map(is_huge, op.inputs))
    if has_huge and not op.is_quantized and not is_mask(op):
        reason = "HTP computes in float16, where a number beyond 65504 can only serve as a mask"
        require(_factor(op), reason)


def saturated(value: Value) -> Value:
    """A mask constant within float16: infinity is its last number, and huge ones the one before."""
    size, is_finite = _reach(value)
    if is_finite and size < LARGEST:
        return value
    finite = nn.clamp(value, min=-_SECOND_LARGEST, max=_SECOND_LARGEST)
    ends = nn.clamp(value, min=-LARGEST, max=LARGEST)
    return nn.select(nn.equal(nn.abs(value), math.inf), ends, finite)


@FLOAT16.rule(nn.equal(x, math.inf), nn.equal(x, -math.inf))
def compare_with_infinity(x: Value, op: TensorOp) -> Value:
    """What overflows on HTP is some number from float16's last one on."""
    is_negative = any(value.scalar == -math.inf for value in op.inputs)
    return nn.broadcast(x <= -math.inf if is_negative else x >= math.inf, shape=op.output.shape)


@FLOAT16.rule(nn.mul, nn.div)
def split_factor(op: TensorOp) -> Value | None:
    """Scales by a number beyond float16's normal range in two steps."""
    if (found := _factor(op)) is None or (any(map(is_huge, op.inputs)) and is_mask(op)):
        return None
    x, factor = found
    root = math.sqrt(abs(factor))
    return x * root * math.copysign(root, factor)


@FLOAT16.rule(nn.add, nn.maximum)
def keep_epsilon(op: TensorOp) -> Value | None:
    """An epsilon that float16 would round to zero stays above it."""
    is_tiny = [0 < (value.scalar or 0) < _SMALLEST / 2 for value in op.inputs]
    if not any(is_tiny):
        return None
    operands = [_SMALLEST if tiny else value for tiny, value in zip(is_tiny, op.inputs)]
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
    peak = nn.clamp(nn.amax(nn.abs(x), axes=total.attrs["axes"]), min=_SMALLEST_NORMAL)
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


def inner_range(steps: Quantization) -> list[float]:
    """The numbers next to both ends of a quantization."""
    return steps.dequantize(np.array([steps.lowest + 1, steps.highest - 1])).tolist()


def float16_bound(bound: float) -> float:
    """A clamp's bound as HTP can take it: finite, and zero only if it was."""
    if abs(bound) > LARGEST:
        return math.copysign(finite_range(F32)[1], bound)
    return math.copysign(max(abs(bound), _SMALLEST), bound) if bound else bound


def widen_bfloat16(function: Function) -> None:
    """QNN has no bfloat16, so such tensors are float32, at the graph's boundary too."""
    narrow = [op for op in function.ops if any(value.dtype == BF16 for value in op.outputs)]
    for op in narrow:
        attrs = dict(op.attrs)
        if op.kind is nn.cast:
            attrs["dtype"] = F32
        elif isinstance(data := attrs.get("value"), Constant) and data.dtype == BF16:
            with Builder(op):
                attrs["value"] = nn.cast(nn.const(data), dtype=F32).constant
        op.attrs = attrs
    for value in (*function.inputs, *(value for op in function.ops for value in op.outputs)):
        if value.dtype == BF16 and not (value.constant and value.constant.dtype == BF16):
            value._type = tensor(value.shape, F32, value.quant)
    function.op.update_function_type()
