"""The pieces that type rules and reference implementations are made of."""

import math
from collections.abc import Callable, Collection, Iterable
from itertools import zip_longest
from typing import Any

from fxdsl.dialects.errors import InvalidOp, check
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import (
    DTYPE_NAMES,
    FLOATS,
    INTEGERS,
    Array,
    DType,
    Shape,
    TensorType,
    tensor,
)

NUMBERS = FLOATS | INTEGERS


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule: shapes align at the right, and a size of one stretches."""
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            raise InvalidOp(f"shapes {[list(shape) for shape in shapes]} do not broadcast")
        result.append(stretched.pop() if stretched else 1)
    return tuple(reversed(result))


def broadcasts_to(shape: Shape, goal: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(goal))
    return len(shape) <= len(goal) and all(size in (1, wanted) for size, wanted in pairs)


def common_dtype(operands: Iterable[Value | None], allowed: Collection[DType] = ()) -> DType:
    dtypes = {operand.dtype for operand in operands if operand is not None}
    check(len(dtypes) == 1, "the operands must have one element type")
    dtype = dtypes.pop()
    if allowed and dtype not in allowed:
        raise InvalidOp(f"it is not defined on {DTYPE_NAMES[dtype]}")
    return dtype


def check_axes(x: Value, *axes: int) -> None:
    if not all(0 <= axis < x.rank for axis in axes) or list(axes) != sorted(set(axes)):
        raise InvalidOp(f"axes must ascend from 0 to {x.rank - 1}, but are {list(axes)}")


def resized(shape: Shape, axes: Iterable[int], size: int = 1) -> Shape:
    """`shape` with `size` on each of `axes`."""
    axes = set(axes)
    return tuple(size if axis in axes else old for axis, old in enumerate(shape))


def padded_to(shape: Shape, rank: int) -> Shape:
    """`shape` with ones in front, as broadcasting sees it."""
    return (1,) * (rank - len(shape)) + shape


def inverse(perm: Shape) -> Shape:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def mean_over(x: Array, axis: Shape, keepdims: bool = True) -> Array:
    """NumPy's mean, without its warning where there are no elements."""
    return x.sum(axis, keepdims=keepdims) / math.prod(x.shape[a] for a in axis)


def broadcasting(
    allowed: Collection[DType] = (), result: DType | None = None
) -> Callable[..., TensorType]:
    """The type rule of an elementwise op whose operands have one dtype, from `allowed`."""

    def infer(*operands: Value, **_: Any) -> TensorType:
        dtype = common_dtype(operands, allowed)
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        return tensor(shape, dtype if result is None else result)

    return infer
