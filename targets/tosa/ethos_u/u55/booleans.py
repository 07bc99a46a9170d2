"""Comparisons, logic and selection, as int32 arithmetic on zeros and ones."""

from functools import reduce

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import BOOL, I8, I16, I32, tensor
from fxdsl.lowering.rules import NoMatch, RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.u55.arithmetic import limited
from fxdsl.targets.tosa.ethos_u.u55.bounds import bounds
from fxdsl.targets.tosa.integer.fixed import Fixed, integer, rescale

BOOLEANS = RuleSet("emulate-booleans")

_LOGIC = {tosa.logical_and: tosa.minimum, tosa.logical_or: tosa.maximum}
_REDUCTIONS = {tosa.reduce_all: nn.amin, tosa.reduce_any: nn.amax}
_MOVES = (tosa.identity, tosa.reshape, tosa.transpose, tosa.tile, tosa.slice, tosa.concat, tosa.pad)


def _difference(a: Value, b: Value) -> Value:
    """An int32 with the sign of `a - b`, even where that would overflow."""
    if bounds(a).magnitude + bounds(b).magnitude < 1 << 31:
        return tosa.sub(a, b)
    if (span := min(bounds(a), bounds(b), key=lambda span: span.magnitude)).magnitude < 1 << 29:
        return tosa.sub(
            *(x if bounds(x) == span else limited(x, span.low - 1, span.high + 1) for x in (a, b))
        )
    pieces = ((-(1 << 31), -1), (-1, 0), (0, (1 << 31) - 1))
    differences = (tosa.sub(limited(a, *piece), limited(b, *piece)) for piece in pieces)
    return reduce(tosa.add, (limited(difference, -1, 1) for difference in differences))


def _negated(number: Value) -> Value:
    return tosa.sub(integer(1, number), number)


def _differs(a: Value, b: Value) -> Value:
    return tosa.abs(limited(_difference(a, b), -1, 1))


def _chosen(condition: Value, a: Value, b: Value) -> Value:
    pairs = (condition, a), (_negated(condition), b)
    return tosa.add(*(tosa.mul(weight, value, tosa.single(0)) for weight, value in pairs))


def _wide(x: Value) -> Value:
    return x if x.dtype == I32 else tosa.cast(x, out=tensor(x.shape, I32))


def _as_number(flag: Value, known: dict[Value, Value]) -> Value:
    """A boolean tensor as int32, by computing it anew."""
    if flag not in known:
        require(flag.kind, "a boolean is an input")
        operands = [_as_number(v, known) if v.dtype == BOOL else v for v in flag.inputs]
        known[flag] = _computed(flag, *operands)
    return known[flag]


def _computed(flag: Value, *operands: Value) -> Value:
    kind = flag.kind
    if flag.constant:
        return nn.const(flag.array.astype(I32))
    if kind is tosa.greater:
        return limited(_difference(*operands), 0, 1)
    if kind is tosa.greater_equal:
        return _negated(limited(_difference(*operands[::-1]), 0, 1))
    if kind is tosa.equal:
        return _negated(_differs(*operands))
    if kind is tosa.logical_xor:
        return _differs(*operands)
    if kind is tosa.logical_not:
        return _negated(*operands)
    if kind is tosa.select:
        return _chosen(*operands)
    if kind is tosa.cast:
        return _differs(wide := _wide(*operands), integer(0, wide))
    if kind in _LOGIC:
        return _LOGIC[kind](*operands)
    if kind in _REDUCTIONS:
        return _REDUCTIONS[kind](*operands, axes=[flag.attrs["axis"]])
    if kind is not None and (kind.is_view or kind in _MOVES):
        return rebuild(flag.producer, *operands)
    raise NoMatch(f"a boolean comes from {flag.producer.name}")


def _stored_as(number: Value, like: Value) -> Value:
    """The number is known to fit, so it need not wrap as a cast would."""
    if like.type.storage in (I8, I16):
        number = rescale(Fixed(number, 1.0), like.type.storage, 1.0).data
    convert = tosa.identity if like.type.storage == number.dtype else tosa.cast
    return convert(number, out=like.type)


@BOOLEANS.rule(tosa.select, quantized=True)
def select_by_products(condition: Value, a: Value, b: Value, op: TensorOp) -> Value:
    """`select(p > q, a, b)` becomes `c * a + (1 - c) * b`, where `c = clamp(p - q, 0, 1)`."""
    require(op.output.dtype != BOOL, "its result is boolean")
    return _stored_as(_chosen(_as_number(condition, {}), _wide(a), _wide(b)), op.output)


@BOOLEANS.rule(tosa.cast, quantized=True)
def count_without_booleans(x: Value, op: TensorOp) -> Value:
    """`cast(p > q)` becomes `clamp(p - q, 0, 1)`, and likewise for other comparisons and logic."""
    require(x.dtype == BOOL, "its operand is not boolean")
    return _stored_as(_as_number(x, {}), op.output)
