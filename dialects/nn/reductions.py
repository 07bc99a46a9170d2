"""Ops along axes. A reduced axis stays, with size one."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import OpKind, declare_op, define_op
from fxdsl.dialects.nn.shapes import NUMBERS, check_axes, common_dtype, mean_over, resized
from fxdsl.dialects.types import FLOATS, I64, INTEGERS, Array, DType, Shape, TensorType, tensor


def _reduction(
    name: str, reduce: Callable[..., Any], allowed: Collection[DType], doc: str
) -> OpKind:
    def infer(x: Value, axes: Shape) -> TensorType:
        check_axes(x, *axes)
        if reduce in (np.amax, np.amin):
            check(all(x.shape[axis] != 0 for axis in axes), "an empty axis has no extreme")
        return tensor(resized(x.shape, axes), common_dtype((x,), allowed))

    return declare_op(
        f"nn.{name}",
        "x",
        {"axes": Shape},
        doc=doc,
        infer=infer,
        reference=lambda x, axes: reduce(x, axis=axes, keepdims=True),
        changes_nothing=lambda x, axes: True,
    )


sum = _reduction("sum", np.sum, NUMBERS, "The sum over axes.")
mean = _reduction("mean", mean_over, FLOATS, "The mean over axes.")
prod = _reduction("prod", np.prod, NUMBERS, "The product over axes.")
amax = _reduction("amax", np.amax, (), "The maximum over axes. On i1: any.")
amin = _reduction("amin", np.amin, (), "The minimum over axes. On i1: all.")


def _argmax_type(x: Value, axis: int, dtype: DType) -> TensorType:
    check_axes(x, axis)
    common_dtype((x,), NUMBERS)
    check(x.shape[axis] != 0, "an empty axis has no maximum")
    check(dtype in INTEGERS, "an index is an integer")
    return tensor(resized(x.shape, [axis]), dtype)


@define_op("nn.argmax", _argmax_type)
def argmax(x: Array, *, axis: int, dtype: DType = I64) -> Array:
    """The index of the first maximum along an axis."""
    return np.argmax(x, axis, keepdims=True)


def _argsort_type(x: Value, axis: int, count: int, descending: bool, dtype: DType) -> TensorType:
    check_axes(x, axis)
    common_dtype((x,), NUMBERS)
    if isinstance(count + x.shape[axis], int):
        check(0 <= count <= x.shape[axis], "count must not exceed the size of the axis")
    check(dtype in INTEGERS, "an index is an integer")
    return tensor(resized(x.shape, [axis], count), dtype)


@define_op("nn.argsort", _argsort_type)
def argsort(
    x: Array, *, axis: int, count: int, descending: bool = False, dtype: DType = I64
) -> Array:
    """The first `count` indices that sort an axis. Ties keep their order; NaN is the largest."""
    if descending:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, "stable"), axis)
    else:
        order = np.argsort(x, axis, "stable")
    return order.take(np.arange(count), axis)


def _same_type_along(allowed: Collection[DType]) -> Callable[..., TensorType]:
    def infer(x: Value, axis: int) -> TensorType:
        check_axes(x, axis)
        return tensor(x.shape, common_dtype((x,), allowed))

    return infer


@define_op("nn.cumsum", _same_type_along(NUMBERS))
def cumsum(x: Array, *, axis: int) -> Array:
    """The running sum along an axis."""
    return np.cumsum(x, axis)


def _below_maximum(x: Array, axis: int) -> Array:
    return x - x.max(axis, keepdims=True, initial=-np.inf)


@define_op("nn.softmax", _same_type_along(FLOATS))
def softmax(x: Array, *, axis: int) -> Array:
    """exp(x), scaled to sum to one along an axis."""
    powers = np.exp(_below_maximum(x, axis))
    return powers / powers.sum(axis, keepdims=True)


@define_op("nn.log_softmax", _same_type_along(FLOATS))
def log_softmax(x: Array, *, axis: int) -> Array:
    """The logarithm of the softmax, without underflow."""
    shifted = _below_maximum(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
