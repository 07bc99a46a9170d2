"""Python arithmetic in a graph: on sizes, and on numbers that `item()` takes out of tensors."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from fxdsl.dialects.ir import Value
from fxdsl.dialects.symbols import Dim, largest, smallest
from fxdsl.dialects.types import BOOL, F32, I64, tensor
from fxdsl.frontend.operands import Scalar, cast, known, reshape
from fxdsl.frontend.table import entry_for, imports

_ON_TENSORS = {
    **{getattr(operator, name): name for name in ("add", "sub", "mul", "pow", "neg", "abs")},
    **{getattr(operator, name): name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{operator.truediv: "div", operator.floordiv: "floor_divide", operator.mod: "remainder"},
    **{operator.and_: "bitwise_and", operator.or_: "bitwise_or", torch.sym_not: "logical_not"},
    **{operator.lshift: "__lshift__", operator.rshift: "__rshift__", operator.pos: "clone"},
    **{math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc", round: "round"},
    **{torch.sym_max: "maximum", torch.sym_min: "minimum", torch.sym_ite: "where.self"},
    **{torch.sym_float: "to.dtype", torch.sym_int: "to.dtype", torch.sym_sqrt: "sqrt"},  # pyright: ignore
}
"""The Python functions that a graph may call, each with the ATen op that does the same."""

_ON_DIMS = {
    **{op: op for op in (operator.add, operator.sub, operator.mul, operator.neg)},
    **{operator.floordiv: operator.floordiv, operator.mod: operator.mod},
    **{torch.sym_max: largest, torch.sym_min: smallest},
}
_DTYPES = {torch.SymBool: BOOL, bool: BOOL, torch.SymFloat: F32, float: F32}


def is_arithmetic(function: Any) -> bool:
    return function in _ON_TENSORS


def calculate(function: Any, operands: Sequence[Any], example: Any) -> Any:
    """A number if the operands are numbers, and otherwise a `Dim` or a `Scalar`."""
    if all(isinstance(x, int | float) for x in operands):
        return function(*operands)
    if function in _ON_DIMS and all(isinstance(x, int | Dim) for x in operands):
        return _ON_DIMS[function](*operands)
    name, _, overload = _ON_TENSORS[function].partition(".")
    packet = getattr(torch.ops.aten, name)
    entry: Any = entry_for(getattr(packet, overload or min(packet.overloads(), key=len)))
    out = scalar_type(example)
    operands = [cast(x, I64) if isinstance(x, Dim) else getattr(x, "value", x) for x in operands]
    return Scalar(cast(entry(operands, {}, out, None), out.dtype))


def scalar_type(example: Any) -> Any:
    return tensor((), _DTYPES.get(type(example), I64))


@imports("item _local_scalar_dense prims::item")
def item(x: Value) -> Any:
    array = known(x)
    return Scalar(reshape(x, ())) if array is None else array.item()


imports("sym_size.int")(lambda x, dim: x.shape[dim])
imports("sym_numel")(lambda x: x.size)
