"""Ops that make, copy or convert a tensor."""

from typing import Any

import torch

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F32, FLOATS, I64, TensorType
from fxdsl.frontend.operands import Operand, broadcast, cast, full, iota, lower_triangle
from fxdsl.frontend.table import imports, refuse_unless
from fxdsl.frontend.tensors import TORCH_DTYPES, to_numpy

ADVICE_TO_EVAL = "the model is in training mode: call .eval() before exporting it"


@imports("zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided")
@imports("new_empty_strided empty_permuted dim_order_ops::_empty_dim_order")
def zeros(*_: Any, out: TensorType, dtype: Any = None) -> Value:
    return full(out.shape, 0, out.dtype)


@imports("ones ones_like new_ones")
def ones(*_: Any, out: TensorType, dtype: Any = None) -> Value:
    return full(out.shape, 1, out.dtype)


@imports("full full_like new_full fill scalar_tensor")
def filled(*args: Any, out: TensorType, dtype: Any = None) -> Value:
    return full(out.shape, args[-1], out.dtype)


@imports("arange")
def arange(*bounds: Any, out: TensorType, dtype: Any = None) -> Value:
    if all(isinstance(bound, int | float) for bound in bounds):
        return nn.const(to_numpy(torch.arange(*bounds, dtype=TORCH_DTYPES[out.dtype])))
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    wide = F32 if out.dtype in FLOATS else I64
    return cast(cast(iota(out.size), wide) * cast(step, wide) + cast(start, wide), out.dtype)


@imports("prims::iota")
def prims_iota(length: int, *, start: int, step: int, dtype: Any, out: TensorType) -> Value:
    return arange(start, start + length * step, step, out=out)


@imports("tril")
def tril(x: Value, diagonal: int = 0) -> Value:
    return nn.select(lower_triangle(x.shape[-2], x.shape[-1], diagonal), x, cast(0, x.dtype))


@imports("triu")
def triu(x: Value, diagonal: int = 0) -> Value:
    return nn.select(lower_triangle(x.shape[-2], x.shape[-1], diagonal - 1), cast(0, x.dtype), x)


@imports("clone alias detach contiguous lift_fresh lift_fresh_copy resolve_conj resolve_neg")
@imports("positive prims::clone prims::view_of dim_order_ops::_clone_dim_order")
def clone(x: Value) -> Value:
    return nn.identity(x)


@imports("to _to_copy type_as prims::convert_element_type dim_order_ops::_to_dim_order_copy")
def convert(x: Operand, *_: Any, out: TensorType, dtype: Any = None, copy: bool = False) -> Value:
    return nn.cast(x, dtype=out.dtype) if isinstance(x, Value) else cast(x, out.dtype)


@imports("copy")
def copy(x: Value, source: Operand, non_blocking: bool = False) -> Value:
    return broadcast(cast(source, x.dtype), x.shape)


@imports("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(x: Value, p: float, train: bool | None) -> Value:
    refuse_unless(train is False or p == 0, ADVICE_TO_EVAL)
    return nn.identity(x)


@imports("native_dropout")
def native_dropout(x: Value, p: float, train: bool | None, out: list[TensorType]) -> list[Any]:
    return [dropout(x, p, train), lambda: ones(out=out[1])]
