"""Lowering convolutions, pools and resizing."""

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Shape
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.elementwise import direct
from fxdsl.targets.qnn.encodings import as_bias
from fxdsl.targets.qnn.limits import require_native

WINDOWS = RuleSet("lower-windows-to-qnn")


def _window(op: TensorOp) -> dict[str, Shape]:
    require(op.output.rank == 4, "HTP's windows have two dimensions")
    (top, left), (bottom, right) = op.attrs["before"], op.attrs["after"]
    return {"stride": op.attrs["strides"], "pad_amount": (top, bottom, left, right)}


def _filter_and_bias(x: Value, weight: Value, bias: Value | None) -> tuple[Value, Value | None]:
    return nn.transpose(weight, perm=(1, 2, 3, 0)), as_bias(bias, x, weight)


def is_depthwise(op: TensorOp) -> bool:
    return op.attrs["groups"] == op.inputs[0].shape[-1] > 1


@WINDOWS.rule(nn.conv, quantized=True)
def lower_conv(x: Value, weight: Value, bias: Value | None, groups: int, op: TensorOp) -> Value:
    """`nn.conv` becomes a Conv2d, or with one group per channel a DepthWiseConv2d."""
    window = {**_window(op), "dilation": op.attrs["dilations"], "out": op.output.type}
    require_native(qnn.Conv2d, op)
    if is_depthwise(op):
        return qnn.DepthWiseConv2d(x, *_filter_and_bias(x, weight, bias), **window)
    return qnn.Conv2d(x, *_filter_and_bias(x, weight, bias), group=groups, **window)


@WINDOWS.rule(nn.conv_transpose, quantized=True)
def lower_conv_transpose(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """`nn.conv_transpose` becomes a TransposeConv2d. A negative crop is its output padding."""
    window, attrs = _window(op), op.attrs
    require(attrs["dilations"] == (1, 1) and attrs["groups"] == 1, "it is dilated or grouped")
    require_native(qnn.TransposeConv2d, op)
    window["pad_amount"] = tuple(max(size, 0) for size in window["pad_amount"])
    window["output_padding"] = tuple(max(-size, 0) for size in attrs["after"])
    return qnn.TransposeConv2d(x, *_filter_and_bias(x, weight, bias), **window, out=op.output.type)


@WINDOWS.rule(nn.max_pool, quantized=True)
def lower_max_pool(kernel: Shape, dilations: Shape, op: TensorOp) -> Value:
    """`nn.max_pool` becomes a PoolMax2d."""
    require(set(dilations) == {1}, "HTP's pools have no dilation")
    return direct(qnn.PoolMax2d, op, filter_size=kernel, **_window(op))


@WINDOWS.rule(nn.avg_pool, quantized=True)
def lower_avg_pool(kernel: Shape, op: TensorOp) -> Value:
    """`nn.avg_pool` becomes a PoolAvg2d."""
    window = _window(op)
    is_unpadded = not any(window["pad_amount"])
    return direct(qnn.PoolAvg2d, op, filter_size=kernel, count_pad_for_edges=is_unpadded, **window)


@WINDOWS.rule(nn.resize, quantized=True)
def lower_resize(x: Value, space: Shape, mode: str, op: TensorOp) -> Value:
    """`nn.resize` becomes a ResizeBilinear or a ResizeNearestNeighbor.

    The latter is taken only at whole multiples, where no rounding can pick another neighbour.
    """
    require(x.rank == 4, "HTP resizes two dimensions")
    if mode == "nearest":
        require(all(new % old == 0 for old, new in zip(x.shape[1:], space)), "it is no multiple")
    kind = qnn.ResizeNearestNeighbor if mode == "nearest" else qnn.ResizeBilinear
    return direct(kind, op, align_corners=mode == "aligned", half_pixel_centers=mode != "aligned")
