"""Ops along axes."""

import math
from collections.abc import Callable
from typing import Any

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import BOOL, I32, Shape, TensorType, tensor
from fxdsl.frontend.operands import (
    Axes,
    at_least_1d,
    axes_of,
    axis_of,
    cast,
    compute,
    full,
    opmath,
    reshape,
)
from fxdsl.frontend.table import imports


def _reduction(names: str, kind: OpKind, of_nothing: float) -> Callable[..., Value]:
    @imports(names)
    def entry(
        x: Value, dim: Axes = None, keepdim: bool = False, *, out: TensorType, **_dtype: Any
    ) -> Value:
        if x.size == 0:
            return full(out.shape, of_nothing, out.dtype)
        x, axes = cast(x, out.dtype), axes_of(x, dim)
        if axes and x.dtype == BOOL and kind in (nn.sum, nn.prod):
            return reshape((nn.amax if kind is nn.sum else nn.amin)(x, axes=axes), out.shape)
        return reshape(kind(x, axes=axes) if axes else x, out.shape)

    return entry


_reduction("sum prims::sum", nn.sum, 0)
_reduction("prod prims::prod", nn.prod, 1)
mean = _reduction("mean", nn.mean, math.nan)
amax = _reduction("amax max.default prims::amax", nn.amax, 0)
amin = _reduction("amin min.default prims::amin", nn.amin, 1)


def _quantifier(name: str, extreme: Callable[..., Value]) -> None:
    @imports(name)
    def entry(x: Value, dim: Axes = None, keepdim: bool = False, *, out: TensorType) -> Value:
        x = cast(x, BOOL)
        if dim != []:  # here alone, an empty list names no axis
            x = extreme(x, dim, out=tensor(out.shape, BOOL))
        return cast(x, out.dtype)


_quantifier("any", amax)
_quantifier("all", amin)


@imports("argmax")
def argmax(x: Value, dim: int | None = None, keepdim: bool = False, *, out: TensorType) -> Value:
    x = reshape(x, [x.size]) if dim is None else at_least_1d(x)
    x = cast(x, I32) if x.dtype == BOOL else x
    return reshape(nn.argmax(x, axis=axis_of(x, dim or 0)), out.shape)


@imports("argmin")
def argmin(x: Value, dim: int | None = None, keepdim: bool = False, *, out: TensorType) -> Value:
    # Inverting the bits reverses the order of integers, and cannot overflow as negation can.
    return argmax(-x if x.is_float else ~x, dim, out=out)


@imports("max.dim")
def max_along(x: Value, dim: int, keepdim: bool = False, *, out: list[TensorType]) -> list[Any]:
    return [lambda: amax(x, dim, out=out[0]), lambda: argmax(x, dim, out=out[1])]


@imports("min.dim")
def min_along(x: Value, dim: int, keepdim: bool = False, *, out: list[TensorType]) -> list[Any]:
    return [lambda: amin(x, dim, out=out[0]), lambda: argmin(x, dim, out=out[1])]


@imports("var.correction prims::var")
def var(
    x: Value, dim: Axes = None, correction: float | None = None, *, keepdim: bool = False, out: Any
) -> Value:
    if x.size == 0:
        return full(out.shape, math.nan, out.dtype)
    x = at_least_1d(cast(x, opmath(x.dtype)))
    axes = axes_of(x, dim)
    centred = x - nn.mean(x, axes=axes)
    result = nn.mean(centred * centred, axes=axes)
    if correction != 0:
        count = math.prod(x.shape[axis] for axis in axes)
        freedom = count - (1 if correction is None else correction)
        result = result * (count / freedom if freedom > 0 else math.inf)
    return reshape(cast(result, out.dtype), out.shape)


@imports("var_mean.correction")
def var_mean(x: Value, dim: Axes = None, *, out: list[TensorType], **options: Any) -> list[Value]:
    return [var(x, dim, out=out[0], **options), mean(x, dim, out=out[1])]


@imports("var.dim")
def var_unbiased(
    x: Value, dim: Axes, unbiased: bool = True, keepdim: bool = False, *, out: Any
) -> Any:
    return var(x, dim, int(unbiased), out=out)


@imports("linalg_vector_norm")
def vector_norm(
    x: Value, p: float = 2, dim: Axes = None, keepdim: bool = False, *, out: TensorType, **_: Any
) -> Value:
    if x.size == 0:
        return full(out.shape, 0, out.dtype)
    x = at_least_1d(cast(x, opmath(out.dtype)))
    return reshape(cast(_norm(x, p, axes_of(x, dim)), out.dtype), out.shape)


def _norm(x: Value, p: float, axes: Shape) -> Value:
    if p == 2:
        return nn.sqrt(nn.sum(x * x, axes=axes))
    sizes = nn.abs(x)
    if p in (0, 1):
        return nn.sum(sizes if p else cast(~nn.equal(x, 0), x.dtype), axes=axes)
    extreme = (nn.amax if p > 0 else nn.amin)(sizes, axes=axes)
    if math.isinf(p):
        return extreme
    # Relative to the extreme, no power overflows on a target that computes in float16.
    ratios = nn.select(nn.equal(sizes, extreme), 1, sizes / extreme)
    return extreme * nn.sum(ratios**p, axes=axes) ** (1 / p)


def _along_axis(names: str, kind: OpKind) -> None:
    @imports(names)
    def entry(x: Value, dim: int, _: Any = None, *, dtype: Any = None, out: TensorType) -> Value:
        axis, x = axis_of(x, dim), at_least_1d(cast(x, out.dtype))
        return reshape(compute(lambda x: kind(x, axis=axis), out.dtype, x), out.shape)


_along_axis("softmax _softmax", nn.softmax)
_along_axis("log_softmax _log_softmax", nn.log_softmax)
_along_axis("cumsum", nn.cumsum)
