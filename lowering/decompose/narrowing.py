"""No target computes in 64 bits: int64 becomes int32 where that is safe, and the rest is refused.

The contract: int64 inputs, and the sums and products of inputs, fit in int32.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import Refusal, Unsupported
from fxdsl.dialects.function import Function, functions, methods
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, F64, I32, I64, TensorType, finite_range, tensor
from fxdsl.lowering.decompose.intervals import MODEST, intervals
from fxdsl.lowering.engine import apply_rules, erase_dead
from fxdsl.lowering.passes import define_pass
from fxdsl.lowering.rules import RuleSet, any_op, require, rule
from fxdsl.lowering.signatures import retype_input
from fxdsl.lowering.simplify.folding import FOLDING
from fxdsl.lowering.simplify.views import merge_casts

_INT32 = finite_range(I32)
_COMPARISONS = (nn.equal, nn.greater, nn.greater_equal)
_BOUNDS = (*_COMPARISONS, nn.minimum, nn.maximum)
_INDEXING = (nn.gather, nn.gather_elements, nn.scatter, nn.scatter_elements)
# Offsets, strides, and the wrapping of a negative index.
_INDEX_STEPS = (nn.add, nn.mul, nn.cast, nn.greater, nn.select)
_TIDY = RuleSet.of("tidy", merge_casts, FOLDING)


@define_pass("narrow-integers")
def NARROW_INTEGERS(module: ModuleOp) -> None:
    """Computes int64 in int32, behind casts at each method's boundary, and refuses float64."""
    for function in methods(module):
        _narrow_float64_outputs(function)
    wide = [f for f in functions(module) if any(v.dtype.itemsize == 8 for v in _values(f))]
    if not wide:
        return
    if refusals := [refusal for function in wide for refusal in _refusals(function)]:
        advice = "Keep these values within int32 or float32, or compute them outside the model."
        raise Unsupported("a 32-bit target", refusals, advice)
    for function in wide:
        if function.is_private:
            _narrow_signature(function)
    apply_rules(module, RuleSet.of("narrow", narrow_op), merge=False, where=_has_int64)
    apply_rules(module, _TIDY, merge=False)


@define_pass("narrow-signatures")
def NARROW_SIGNATURES(module: ModuleOp) -> None:
    """After `narrow-integers`, makes the methods themselves take and give int32 for int64."""
    wide = [f for f in functions(module) if I64 in [v.dtype for v in (*f.inputs, *f.outputs)]]
    for function in wide:
        _narrow_signature(function)
    if wide:
        apply_rules(module, _TIDY, merge=False)


def _narrow_float64_outputs(function: Function) -> None:
    """A result that is only converted to float64 leaves in its own type; `run` converts it."""

    def narrowed(value: Value) -> Value:
        if value.dtype == F64 and value.kind is nn.cast:
            return value.inputs[0]
        if value.dtype == F64 and value.constant and (value.array.astype(F32) == value.array).all():
            return nn.cast(value, dtype=F32)
        return value

    if wide := [value for value in function.outputs if value.dtype == F64 and value.kind]:
        with Builder(function.terminator):
            outputs = [narrowed(value) for value in function.outputs]
        function.set_outputs(outputs)
        erase_dead(value.producer for value in wide)


def _values(function: Function) -> Iterator[Value]:
    yield from function.inputs
    for op in function.ops:
        yield from op.outputs


def _has_int64(op: TensorOp) -> bool:
    return any(value.dtype == I64 for value in (*op.inputs, *op.outputs))


def _refusals(function: Function) -> Iterator[Refusal]:
    ranges, indices = intervals(function), _indices(function)
    refused: set[Value] = set()
    for op in function.ops:
        if not refused.isdisjoint(op.inputs):  # its cause has been told
            refused.update(op.outputs)
            continue
        reason = None
        if any(value.dtype == F64 for value in (*op.inputs, *op.outputs)):
            reason = "float64 would lose precision; use float32"
        for value in (value for value in op.outputs if value.dtype == I64):
            found = ranges[value]
            if found.within(_INT32) or _is_only_a_bound(value):
                continue
            if found.proven or value not in indices:
                worst = max(found[:2], key=abs)
                given = "" if found.proven else f" for inputs of up to {MODEST.high}"
                reason = f"it can reach {worst}{given}, which overflows int32"
        if reason:
            refused.update(op.outputs)
            yield Refusal(op.signature, reason, op.source)


def _is_only_a_bound(value: Value) -> bool:
    """Whether this is a constant that is only compared with, where its size does not matter."""
    kinds = [getattr(user, "kind", None) for user in value.users]
    return value.constant is not None and all(kind in _BOUNDS for kind in kinds)


def _indices(function: Function) -> set[Value]:
    """The values that only serve to compute indices, and so cannot exceed a tensor's size."""
    found: set[Value] = set()

    def is_index(value: Value, user: object) -> bool:
        if not isinstance(user, TensorOp):
            return False
        if user.kind in _INDEXING and user.inputs[1] is value:
            return True
        return (user.kind.moves_data or user.kind in _INDEX_STEPS) and user.output in found

    for op in reversed(function.ops):
        for value in op.outputs:
            if not value.is_float and all(is_index(value, user) for user in value.users):
                found.add(value)
    return found


def _narrow_type(type_: TensorType) -> TensorType:
    return tensor(type_.shape, I32) if type_.dtype == I64 else type_


def _narrowed(value: Value) -> Value:
    if value.dtype != I64:
        return value
    if value.constant is not None:
        value = nn.clamp(value, min=_INT32[0], max=_INT32[1])
    return nn.cast(value, dtype=I32)


def _narrow_signature(function: Function) -> None:
    with Builder(function.terminator):
        outputs = [_narrowed(value) for value in function.outputs]
    function.set_outputs(outputs)
    for value in (value for value in function.inputs if value.dtype == I64):
        retype_input(function, value, _narrow_type(value.type), partial(nn.cast, dtype=I64))


@rule(any_op(lambda kind: kind.dialect == "nn"), quantized=True)
def narrow_op(op: TensorOp) -> list[Value]:
    """An op on int64 as the same op on int32, between casts that then cancel."""
    require(not op.kind.is_constant, "its users narrow it")
    if op.kind is nn.cast:
        types = {op.inputs[0].dtype, op.output.dtype}
        widens = op.output.dtype == I64 and not op.inputs[0].is_float
        require(I32 not in types and not widens, "it is one of those casts")
    operands = [_narrowed(value) for value in op.inputs]
    attrs = {name: _narrow_attribute(value) for name, value in op.attrs.items()}
    if op.kind is nn.clamp:
        attrs = {name: np.clip(bound, *_INT32) for name, bound in attrs.items()}
    results = op.kind.results(*operands, out=[_narrow_type(v.type) for v in op.outputs], **attrs)
    if op.kind in _COMPARISONS:
        results = [_compared_beyond_int32(op, results[0])]
    return [
        new if old.dtype != I64 else nn.cast(new, dtype=I64)
        for new, old in zip(results, op.outputs)
    ]


def _narrow_attribute(value: Any) -> Any:
    if isinstance(value, Constant) and value.dtype == I64:
        return Constant(value.array.astype(I32), value.name)
    return I32 if isinstance(value, np.dtype) and value == I64 else value


def _compared_beyond_int32(op: TensorOp, result: Value) -> Value:
    """Against a constant that lies beyond int32, every narrow value compares as zero does."""
    for bound in (value for value in op.inputs if value.constant is not None):
        if bound.dtype == I64 and (beyond := bound.array != bound.array.astype(I32)).any():
            known = rebuild(op, *(value if value is bound else 0 for value in op.inputs))
            result = nn.select(nn.const(beyond), known, result)
    return result
