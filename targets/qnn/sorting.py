"""Lowering long sorts to TopK, whose time grows with the length and no faster.

TopK orders ties as it likes, and `nn.argsort` keeps them in order. So each rule sorts again by
distinct int32 keys. Short rows are left to the decomposition, which compares all pairs.
"""

from fxdsl.dialects import nn
from fxdsl.dialects.errors import Refusal, Unsupported
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I32, DType, tensor
from fxdsl.lowering.decompose.pieces import padded, part, positions, reshaped
from fxdsl.lowering.decompose.sorting import MAX_PAIRWISE
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.limits import require_native

SORTING = RuleSet("lower-sorting-to-qnn")

_KEYS = 1 << 24
"""TopK compares integers as float32, which holds so many exactly."""
_LOW_BYTE = 1 << 8


def _top(x: Value, count: int) -> list[Value]:
    """The largest elements of each row, downward, and their indices."""
    shape = x.shape[0], count
    return list(qnn.TopK.results(x, k=count, out=[x.type.with_shape(shape), tensor(shape, I32)]))


def _downward_rows(x: Value, axis: int, descending: bool, op: TensorOp) -> Value:
    """The rows of x, as keys whose largest comes first."""
    require(axis == x.rank - 1 and x.shape[axis] > MAX_PAIRWISE, "it is not a long last axis")
    require(descending or not x.quant, "it sorts quantized numbers upward")
    require_native(qnn.TopK, op)
    # A `require` would leave it to the sorting network, which HTP takes minutes to compile.
    if x.shape[axis] > (longest := _KEYS // (2 if x.is_float else 2 * _LOW_BYTE)):
        refusal = Refusal(op.signature, f"HTP sorts rows of up to {longest} of these", op.source)
        raise Unsupported("qnn", [refusal], "Sort shorter rows.")
    rows = reshaped(x, x.size // x.shape[axis], x.shape[axis])
    return rows if descending else -rows if x.is_float else -1 - rows


@SORTING.rule(nn.argsort, quantized=True)
def lower_top_k(
    x: Value, axis: int, count: int, descending: bool, dtype: DType, op: TensorOp
) -> Value | None:
    """The first k of a long sort become a TopK that picks them, and a sort of just those.

    It picks all that exceed the k-th largest value, and the earliest of those that equal it.
    """
    if count == (size := x.shape[axis]) or not x.is_float:
        return None
    rows = _downward_rows(x, axis, descending, op)
    least, earliness = part(_top(rows, count)[0], 1, count - 1, 1), size - positions(size)
    keys = nn.select(rows > least, earliness + size, nn.select(rows >= least, earliness, 0))
    picked = _top(keys, count)[1]
    values = nn.gather_elements(rows, picked, axis=1)
    order = nn.argsort(values, axis=1, count=count, descending=True, dtype=I32)
    indices = nn.gather_elements(picked, order, axis=1)
    return nn.cast(reshaped(indices, *op.output.shape), dtype=dtype)


def _ties_sorted(keys: Value, order: Value, digits: Value, base: int) -> tuple[Value, Value]:
    """Sorted keys and their order, after sorting each run of equal keys by rising digits."""
    size = keys.shape[1]
    drops = nn.cast(part(keys, 1, 0, size - 1) > part(keys, 1, 1, size - 1), dtype=I32)
    keys, moved = _top(nn.cumsum(padded(drops, 1, 1, 0), axis=1) * -base - digits, size)
    return keys, nn.gather_elements(order, moved, axis=1)


@SORTING.rule(nn.argsort, quantized=True)
def lower_sort(
    x: Value, axis: int, count: int, descending: bool, dtype: DType, op: TensorOp
) -> Value:
    """A long sort becomes a TopK of all values, and one of their ties by each digit of the index.

    Integers are sorted without their low byte first, and then by it.
    """
    rows, size = _downward_rows(x, axis, descending, op), x.shape[axis]
    if x.is_float:
        keys, order = _top(rows, size)
    else:
        keys, order = _top(upper := rows / _LOW_BYTE, size)
        lower = nn.gather_elements(upper * _LOW_BYTE - rows, order, axis=1)
        keys, order = _ties_sorted(keys, order, lower, 2 * _LOW_BYTE)
    base, weight = min(_KEYS // size, size), 1
    while weight * base < size:
        weight *= base
    while weight:
        upper = order / weight
        keys, order = _ties_sorted(keys, order, upper - upper / base * base, base)
        weight //= base
    return nn.cast(reshaped(part(order, 1, 0, count), *op.output.shape), dtype=dtype)
