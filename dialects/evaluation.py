"""Running one op on arrays, for the interpreter and for constant folding."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fxdsl.dialects.constants import Constant, by_rows, compact
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.ir import OpKind, Value, attrs_key
from fxdsl.dialects.types import F32, HALVES, Array, Shape, TensorType

MAX_FOLDED_ELEMENTS = 1 << 26
"""An op that would grow its constants past this size is left to the target."""

MAX_LAZY_OPS = 12
"""A lazy constant of more ops is computed at once, so that no read ever costs more than this."""


def real_values(array: Array, type_: TensorType) -> Array:
    """The numbers that `array` stands for, in at least float32 if they are floats."""
    if type_.quant is not None:
        return type_.quant.dequantize(array)
    return array.astype(F32) if type_.dtype in HALVES else array


def stored_values(real: Array, type_: TensorType) -> Array:
    """The inverse of `real_values`: numbers, rounded to what a tensor of `type_` holds."""
    if type_.quant is not None:
        return type_.quant.quantize(real)
    return real.astype(type_.dtype, copy=False)


def evaluate(
    kind: OpKind,
    arrays: Sequence[Array],
    operand_types: Sequence[TensorType],
    result_type: TensorType,
    attrs: Mapping[str, Any],
) -> Array:
    """`evaluate_all`, for an op with one result."""
    return evaluate_all(kind, arrays, operand_types, (result_type,), attrs)[0]


def evaluate_all(
    kind: OpKind,
    arrays: Sequence[Array],
    operand_types: Sequence[TensorType],
    result_types: Sequence[TensorType],
    attrs: Mapping[str, Any],
) -> list[Array]:
    """Runs an op on stored values: dequantize, compute in float32 or wider, round once."""
    if kind.reference is None:
        message = f"{kind.name} has no NumPy reference implementation, so it cannot be interpreted"
        raise CompileError(message)
    count = len(result_types)
    with np.errstate(all="ignore"):
        if count == 1 and keeps_stored_values(kind, operand_types, result_types[0]):
            return [np.asarray(kind.reference(*arrays, **attrs))]
        results = kind.reference(*map(real_values, arrays, operand_types), **attrs)
        results = [results] if count == 1 else results
        if not isinstance(results, tuple | list) or len(results) != count:
            message = f"the reference implementation of {kind.name} must return {count} arrays"
            raise CompileError(message)
        return list(map(stored_values, map(np.asarray, results), result_types))


def keeps_stored_values(
    kind: OpKind, operand_types: Sequence[TensorType], result_type: TensorType
) -> bool:
    """Whether the op only moves stored values about, so that nothing is rounded."""
    if not kind.is_view:
        return kind.moves_data and not any(type_.quant for type_ in (*operand_types, result_type))
    before, after = operand_types[0].quant, result_type.quant
    # Per-channel parameters move with their axis, so they need not be equal.
    return before == after or before is None or after is None or not after.per_tensor


def fold(
    kind: OpKind, operands: Sequence[Value], types: Sequence[TensorType], attrs: Mapping[str, Any]
) -> Constant | None:
    """The result of an op on constants, or None if it is not to be folded."""
    if kind.reference is None or not kind.folds or len(types) != 1:
        return None
    constants: list[Constant] = []
    for operand in operands:
        if (constant := operand.constant) is None:
            return None
        constants.append(constant)
    (type_,), operand_types = types, [operand.type for operand in operands]
    if not isinstance(type_.size, int):
        return None
    if type_.size > max(MAX_FOLDED_ELEMENTS, sum(constant.size for constant in constants)):
        return None
    shrinks = kind.elementwise and not any(t.quant for t in (*operand_types, type_))
    expands = not (shrinks or kind.is_view)
    if expands and any(c.repeats and c.size > MAX_FOLDED_ELEMENTS for c in constants):
        return None

    def compute() -> Array:
        arrays = [compact(c.array) if shrinks else c.array for c in constants]
        try:
            result = _folded(kind, arrays, operand_types, type_, attrs)
        except IndexError as error:
            raise CompileError(f"{kind.name} on constants: {error}") from None
        return result if result.shape == type_.shape else np.broadcast_to(result, type_.shape)

    name = max(constants, key=lambda constant: constant.size).name if constants else ""
    pending_ops = 1 + sum(constant.pending_ops for constant in constants)
    if pending_ops > MAX_LAZY_OPS or all(_is_cheap(kind, c, type_.shape) for c in constants):
        return Constant(compute(), name)
    # The lazy constant holds its operands, so the addresses in their keys stay theirs.
    key = (kind, attrs_key(attrs), type_, *operand_types, *constants)
    return Constant.deferred(type_.shape, type_.storage, compute, key, name, pending_ops)


def _folded(
    kind: OpKind,
    arrays: Sequence[Array],
    operand_types: Sequence[TensorType],
    type_: TensorType,
    attrs: Mapping[str, Any],
) -> Array:
    """`evaluate`, a few rows at a time where each element has a result of its own."""
    has_one_scale = all(t.quant is None or t.quant.per_tensor for t in (*operand_types, type_))
    is_by_element = kind.elementwise or kind.name == "quant.quantize"
    if not (is_by_element and has_one_scale and any(a.shape == type_.shape != () for a in arrays)):
        return evaluate(kind, arrays, operand_types, type_, attrs)

    def compute(rows: slice) -> Array:
        parts = [a[rows] if a.ndim == type_.rank and len(a) > 1 else a for a in arrays]
        return evaluate(kind, parts, operand_types, type_, attrs)

    return by_rows(compute, type_.shape)


def _is_cheap(kind: OpKind, constant: Constant, shape: Shape) -> bool:
    """Whether to run the op on this operand now, as that makes no large copy."""
    if constant.held is None:
        return False
    if constant.is_small or kind.name != "nn.reshape":
        return constant.is_small or kind.is_view or constant.repeats
    try:
        np.reshape(constant.held, shape, copy=False)
    except ValueError:
        return False
    return True
