"""What entries share: PyTorch's rules for dtypes, scalars and axes, made explicit."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch

from fxdsl.dialects import nn
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.evaluation import evaluate
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.symbols import Dim
from fxdsl.dialects.types import BOOL, F32, FLOATS, HALVES, I32, I64, Array, DType, Shape
from fxdsl.frontend.complex_values import Complex
from fxdsl.frontend.table import refuse_unless
from fxdsl.frontend.tensors import TORCH_DTYPES, to_dtype


@dataclass(frozen=True)
class Scalar:
    """A Python number that is not known until run time, held in a tensor of rank 0."""

    value: Value


class Opaque(ABC):
    """A tensor that the IR cannot hold, but from which a few ops get one that it can."""

    @property
    @abstractmethod
    def refusal(self) -> str:
        """Why no other op can take it."""

    @abstractmethod
    def call(self, op: str, args: Sequence[Any], result_type: Callable[[], Any]) -> Any:
        """The result of the op with this qualified name, on `self` and `args`."""


Operand = Value | Scalar | Dim | float
"""A tensor, or any kind of Python number."""

Axes = int | Sequence[int] | None


def cast(x: Operand, dtype: DType) -> Value:
    """`x` as a tensor of `dtype`."""
    if isinstance(x, Dim):  # the IR knows a symbolic size only as the length of an axis
        x = reshape(nn.sum(broadcast(nn.const(1, I64), [x]), axes=[0]), ())
    elif isinstance(x, Scalar):
        x = x.value
    elif not isinstance(x, Value):
        return nn.const(x, dtype)
    return x if x.dtype == dtype else nn.cast(x, dtype=dtype)


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if x.shape == shape else nn.reshape(x, shape=shape)


def broadcast(x: Value, shape: Iterable[Any]) -> Value:
    shape = tuple(shape)
    return x if x.shape == shape else nn.broadcast(x, shape=shape)


def transpose(x: Value, perm: Iterable[int]) -> Value:
    perm = tuple(perm)
    return x if perm == tuple(range(x.rank)) else nn.transpose(x, perm=perm)


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = [axis for axis in range(x.rank) if axis != source % x.rank]
    perm.insert(destination % x.rank, source % x.rank)
    return transpose(x, perm)


def narrow(x: Value, axis: int, start: int, length: int) -> Value:
    if start == 0 and length == x.shape[axis]:
        return x
    return nn.slice(x, axis=axis, start=start, stop=start + length)


def pad_axis(x: Value, axis: int, before: int, after: int) -> Value:
    """Pads one axis with zeros. A negative amount cuts it."""
    size = before + x.shape[axis] + after
    if before > 0 or after > 0:
        low, high = ([max(n, 0) * (a == axis) for a in range(x.rank)] for n in (before, after))
        x = nn.pad(x, before=low, after=high)
    return narrow(x, axis, max(-before, 0), size)


def at_least_1d(x: Value) -> Value:
    """PyTorch lets an op along an axis treat a tensor of rank 0 as one of rank 1."""
    return reshape(x, x.shape or (1,))


def along(x: Value, axis: int, rank: int) -> Value:
    """The vector `x`, shaped to broadcast along one axis of a tensor of `rank`."""
    return reshape(x, (x.size, *[1] * (rank - axis - 1)))


def axis_of(x: Value, dim: int) -> int:
    return dim % max(x.rank, 1)


def axes_of(x: Value, dims: Axes) -> Shape:
    """The axes to reduce, in order. To name none is to name all."""
    dims = [dims] if isinstance(dims, int) else dims
    return tuple(sorted(dim % x.rank for dim in dims)) if dims and x.rank else tuple(range(x.rank))


def full(shape: Shape, fill: Operand, dtype: DType) -> Value:
    if not isinstance(fill, int | float) or not isinstance(math.prod(shape), int):
        return broadcast(cast(fill, dtype), shape)
    with np.errstate(over="ignore"):
        return nn.const(np.broadcast_to(np.asarray(fill).astype(dtype), shape))


def iota(count: int) -> Value:
    """0, 1, ... up to `count`, which may be a `Dim`."""
    if isinstance(count, Dim):
        return nn.cumsum(full((count,), 1, I64), axis=0) - 1
    return nn.const(np.arange(count))


def lower_triangle(rows: int, columns: int, diagonal: int = 0) -> Value:
    return reshape(iota(rows), (rows, 1)) + cast(diagonal, I64) >= iota(columns)


def _category(dtype: DType) -> int:
    return 2 if dtype in FLOATS else int(dtype != BOOL)


def _promote(a: DType, b: DType) -> DType:
    return a if a == b else to_dtype(torch.promote_types(TORCH_DTYPES[a], TORCH_DTYPES[b]))


def result_dtype(*operands: Operand) -> DType:
    """PyTorch's type promotion: a lower tier counts only if its kind of number is higher."""
    tiers: tuple[list[DType], ...] = [], [], []
    for x in operands:
        if isinstance(x, Value):
            tiers[x.rank == 0].append(x.dtype)
        elif isinstance(x, Scalar):
            tiers[2].append(x.value.dtype)
        else:
            refuse_unless(not isinstance(x, complex), "complex numbers are not supported")
            tiers[2].append(BOOL if isinstance(x, bool) else F32 if isinstance(x, float) else I64)
    return max((reduce(_promote, tier) for tier in tiers if tier), key=_category)


def as_tensor(x: Any) -> Value:
    """Any result of an entry as one tensor. A complex one gets a last axis of two."""
    if isinstance(x, Complex):
        return x.pairs()
    if isinstance(x, Opaque):
        raise CompileError(x.refusal)
    return x if isinstance(x, Value) else cast(x, result_dtype(x))


def promoted(*operands: Operand) -> list[Value]:
    dtype = result_dtype(*operands)
    return [cast(x, dtype) for x in operands]


def opmath(dtype: DType) -> DType:
    """The dtype that PyTorch computes in, for a result of `dtype`."""
    return F32 if dtype in HALVES else I32 if dtype == BOOL else dtype


def compute(formula: Callable[..., Value], dtype: DType, *operands: Operand) -> Value:
    """One arithmetic step in `dtype`; or in a wider type if that cannot hold a scalar operand."""
    fits = dtype != BOOL and (dtype not in HALVES or all(_holds(dtype, x) for x in operands))
    inner = dtype if fits else opmath(dtype)
    return cast(formula(*(cast(x, inner) for x in operands)), dtype)


def _holds(half: DType, x: Operand) -> bool:
    """Whether rounding `x` to a 16-bit float costs no more than that type's usual precision."""
    if isinstance(x, Value):
        return x.rank > 0 or x.dtype == half
    if not isinstance(x, int | float):
        return False
    if not math.isfinite(x):
        return True
    with np.errstate(over="ignore"):
        error = abs(float(np.asarray(x).astype(half)) - x)
    return error <= abs(x) * torch.finfo(TORCH_DTYPES[half]).eps / 2


def known(value: Value) -> Array | None:
    """The data of `value`, if it depends on constants alone."""
    arrays: dict[Value, Array] = {}
    pending = [value]
    while pending:
        top = pending[-1]
        op = top.owner
        if not isinstance(op, TensorOp) or not (op.kind.is_constant or op.kind.reference):
            return None
        if not isinstance(top.size, int):
            return None
        if missing := [x for x in op.inputs if x not in arrays]:
            pending += missing
        elif pending.pop() not in arrays:
            arrays[top] = _evaluated(op, [arrays[x] for x in op.inputs])
    return arrays[value]


def _evaluated(op: TensorOp, operands: list[Array]) -> Array:
    constant: Constant | None = op.output.constant
    if constant is not None:
        return constant.array
    return evaluate(op.kind, operands, [x.type for x in op.inputs], op.output.type, op.attrs)


def fixed(x: Any, what: str) -> Any:
    """The number or array that `x` must be at compile time."""
    if not isinstance(x, Value):
        return x
    array = known(x)
    refuse_unless(array is not None, f"{what} must not depend on the model's inputs")
    return array
