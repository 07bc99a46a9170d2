"""The geometry that convolutions and pools share. All of it works on quantized types."""

from typing import Any

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import Shape
from fxdsl.lowering.decompose.pieces import like, padded, part, reshaped
from fxdsl.lowering.rules import RuleSet, require

WINDOWS = RuleSet("simplify-windows")

COMMON_STRIDE = 3
"""The longest stride that every target has."""

STILL = {"kernel": 1, "strides": 1, "dilations": 1, "before": 0, "after": 0, "space": 1}
"""The attributes with one entry per spatial axis, and the entry that leaves an axis alone."""

POINTWISE = {name: (STILL[name],) * 2 for name in ("strides", "dilations", "before", "after")}
"""The window of a 2-D convolution that neither skips nor pads."""


def window_of(op: TensorOp) -> dict[str, Shape]:
    """The op's own attributes that have one entry per spatial axis."""
    return {name: sizes for name, sizes in op.attrs.items() if name in STILL}


def kernel_of(op: TensorOp) -> Shape:
    return op.attrs.get("kernel") or op.inputs[1].shape[1:-1]


def span_of(op: TensorOp) -> Shape:
    """The receptive field of one window, along each spatial axis."""
    return nn.receptive_field(
        kernel := kernel_of(op), op.attrs.get("dilations", (1,) * len(kernel))
    )


def without_axis(op: TensorOp, axis: int) -> dict[str, Any]:
    """The op's window, changed so that it leaves one axis of x alone."""
    return {name: resized(sizes, [axis - 1], STILL[name]) for name, sizes in window_of(op).items()}


def taps(op: TensorOp, x: Value, axis: int, fill: float) -> list[Value]:
    """For each position of the kernel along one axis, what lies under it in every window."""
    window = {**STILL, **{name: sizes[axis - 1] for name, sizes in window_of(op).items()}}
    x = padded(x, axis, window["before"], window["after"], fill)
    starts = range(0, span_of(op)[axis - 1], window["dilations"])
    return [part(x, axis, start, op.output.shape[axis], window["strides"]) for start in starts]


def _with_one_row(x: Value) -> Value:
    return reshaped(x, x.shape[0], 1, *x.shape[1:])


@WINDOWS.rule(nn.conv, nn.conv_transpose, nn.max_pool, nn.avg_pool, nn.resize, quantized=True)
def window_1d_to_2d(x: Value, weight: Value | None, bias: Value | None, op: TensorOp) -> Value:
    """A 1-D convolution, pool or resize becomes a 2-D one, of an image with one row."""
    require(x.rank == 3, "it is not 1-D")
    window = {name: (STILL[name], *sizes) for name, sizes in window_of(op).items()}
    result = like(op, _with_one_row(x), weight and _with_one_row(weight), bias, **window)
    return reshaped(result, *op.output.shape)


@WINDOWS.rule(nn.conv, nn.max_pool, nn.avg_pool, quantized=True)
def trim_unread_end(x: Value, strides: Shape, before: Shape, after: Shape, op: TensorOp) -> Value:
    """A window whose strides leave elements over becomes one on a slice, or with less padding."""
    axes = zip(op.output.shape[1:-1], strides, span_of(op), before)
    ends = [(count - 1) * stride + span - low for count, stride, span, low in axes]
    needed = tuple(end - size for end, size in zip(ends, x.shape[1:-1]))
    require(needed != after, "the last window ends where the padding does")
    require(min(ends) > 0, "the windows read only padding")
    for axis, extra in enumerate(needed, 1):
        x = padded(x, axis, 0, min(extra, 0))
    return like(op, x, *tuple(op.inputs)[1:], after=[max(extra, 0) for extra in needed])


def _shorter(stride: int) -> int:
    return max(step for step in range(1, COMMON_STRIDE + 1) if stride % step == 0)


@WINDOWS.rule(nn.conv, nn.max_pool, nn.avg_pool, quantized=True)
def shorten_strides(x: Value, strides: Shape, op: TensorOp) -> Value:
    """A stride above 3 becomes a shorter one that divides it, and a strided slice of the result."""
    require(x.rank == 4 and max(strides) > COMMON_STRIDE, "the strides are short")
    require(op.attrs.get("groups", 1) in (1, x.shape[-1]), "its groups are split first")
    result = like(op, *op.inputs, strides=[_shorter(stride) for stride in strides])
    for axis, stride in enumerate(strides, 1):
        result = part(result, axis, 0, op.output.shape[axis], stride // _shorter(stride))
    return result
