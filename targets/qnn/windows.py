"""Lowering convolutions, pools and resizing."""

import operator

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import I32, Shape
from fxdsl.lowering.decompose.pieces import like, padded, part, reshaped
from fxdsl.lowering.decompose.windows import POINTWISE, kernel_of, reach_of
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.elementwise import direct
from fxdsl.targets.qnn.encodings import as_bias
from fxdsl.targets.qnn.layers import looks_like_an_image
from fxdsl.targets.qnn.limits import require_native

WINDOWS = RuleSet("lower-windows-to-qnn")


def _window(op: TensorOp) -> dict[str, Shape]:
    require(op.output.rank == 4, "HTP's windows have two dimensions")
    (top, left), (bottom, right) = op.attrs["before"], op.attrs["after"]
    return {"stride": op.attrs["strides"], "pad_amount": (top, bottom, left, right)}


def _filter_and_bias(x: Value, weight: Value, bias: Value | None) -> tuple[Value, Value | None]:
    return nn.transpose(weight, perm=(1, 2, 3, 0)), as_bias(bias, x, weight)


@WINDOWS.rule(nn.conv, quantized=True)
def drop_idle_steps(x: Value, strides: Shape, op: TensorOp) -> Value | None:
    """HTP goes wrong on the stride of a single window, and on the dilation of a single tap."""
    dilations = tuple(1 if n == 1 else gap for n, gap in zip(kernel_of(op), op.attrs["dilations"]))
    if dilations != op.attrs["dilations"]:
        return like(op, *op.inputs, dilations=dilations)
    for axis, (stride, reach) in enumerate(zip(strides, reach_of(op))):
        if stride > 1 and op.output.shape[axis + 1] == 1 and op.attrs["before"][axis] < reach:
            extra = reach - op.attrs["before"][axis] - x.shape[axis + 1]
            window = {
                "strides": resized(strides, [axis]),
                "after": resized(op.attrs["after"], [axis], max(extra, 0)),
            }
            return like(op, padded(x, axis + 1, 0, min(extra, 0)), *op.inputs[1:], **window)
    return None


@WINDOWS.rule(nn.conv, quantized=True)
def flatten_only_window(x: Value, weight: Value, groups: int, op: TensorOp) -> Value | None:
    """HTP makes a FullyConnected of it, with the same fault as that has between reshapes."""
    kernel, is_dense = weight.shape[1:-1], groups == 1 and set(op.attrs["dilations"]) == {1}
    if not is_dense or set(op.output.shape[1:-1]) != {1} or kernel == (1, 1) or x.rank != 4:
        return None
    if not looks_like_an_image(x, op):
        return None
    for axis, (size, before) in enumerate(zip(kernel, op.attrs["before"]), 1):
        x = padded(x, axis, before, size - before - x.shape[axis])
    x, weight = (reshaped(v, v.shape[0], 1, 1, v.size // v.shape[0]) for v in (x, weight))
    return like(op, x, weight, *op.inputs[2:], **POINTWISE)


@WINDOWS.rule(nn.conv, quantized=True)
def double_only_filter(x: Value, weight: Value, op: TensorOp) -> Value | None:
    """With one output channel, HTP goes wrong on narrow images. A second one costs it nothing."""
    if weight.shape[0] != 1 or x.rank != 4 or not all(v.constant for v in op.inputs[1:]):
        return None
    doubled = [nn.broadcast(v, shape=(2, *v.shape[1:])) for v in op.inputs[1:]]
    return part(like(op, x, *doubled), 3, 0, 1)


@WINDOWS.rule(nn.conv, quantized=True)
def lower_conv(x: Value, weight: Value, bias: Value | None, groups: int, op: TensorOp) -> Value:
    """A Conv2d, or with one group per channel a DepthWiseConv2d."""
    strides, dilations = op.attrs["strides"], op.attrs["dilations"]
    window = {**_window(op), "dilation": dilations, "out": op.output.type}
    is_inside = map(operator.lt, op.attrs["before"] + op.attrs["after"], reach_of(op) * 2)
    require(all(is_inside), "HTP is wrong for padding as wide as the kernel")
    is_whole = x.shape[1:3] == weight.shape[1:3] and dilations != (1, 1)
    require(not is_whole, "HTP ignores the dilation of a kernel as large as the image")
    is_thin = x.shape[3] == 1 and any(map(operator.lt, x.shape[1:3], reach_of(op)))
    require(not is_thin, "HTP pads one channel wrongly if the kernel overhangs it")
    is_plain = groups == x.shape[-1] > 1 and dilations == (1, 1)
    require(weight.constant or is_plain, "HTP is wrong for a weight that varies")
    require_native(qnn.Conv2d, op)
    if groups == x.shape[-1] > 1:
        longest = 3 if dilations == (1, 1) else 1
        require(max(strides) <= longest, "HTP is wrong for this stride of a depthwise convolution")
        # It is wrong for several results per channel too, so each gets a copy of the channel.
        if (copies := weight.shape[0] // groups) > 1:
            x = nn.gather(x, nn.const(np.arange(groups).repeat(copies), I32), axis=3)
        return qnn.DepthWiseConv2d(x, *_filter_and_bias(x, weight, bias), **window)
    return qnn.Conv2d(x, *_filter_and_bias(x, weight, bias), group=groups, **window)


@WINDOWS.rule(nn.conv_transpose, quantized=True)
def lower_conv_transpose(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """One TransposeConv2d."""
    window, attrs = _window(op), op.attrs
    require(attrs["dilations"] == (1, 1) and attrs["groups"] == 1, "it is dilated or grouped")
    require(min(attrs["after"]) >= 0, "HTP gives wrong values past the end of the last window")
    require_native(qnn.TransposeConv2d, op)
    operands = _filter_and_bias(x, weight, bias)
    return qnn.TransposeConv2d(x, *operands, output_padding=(0, 0), **window, out=op.output.type)


@WINDOWS.rule(nn.max_pool, quantized=True)
def lower_max_pool(kernel: Shape, strides: Shape, dilations: Shape, op: TensorOp) -> Value:
    """One PoolMax2d."""
    require(set(dilations) == {1}, "HTP's pools have no dilation")
    require(all(map(operator.le, strides, kernel)), "HTP may crash where windows leave gaps")
    return direct(qnn.PoolMax2d, op, filter_size=kernel, **_window(op))


@WINDOWS.rule(nn.avg_pool, quantized=True)
def lower_avg_pool(x: Value, kernel: Shape, op: TensorOp) -> Value:
    """HTP's padded average is wrong, so zeros are averaged in and the edges are scaled up."""
    window = _window(op)
    if not any(window["pad_amount"]):
        return direct(qnn.PoolAvg2d, op, filter_size=kernel, count_pad_for_edges=True, **window)
    require_native(qnn.PoolAvg2d, op)

    def with_zeros(image: Value) -> Value:
        framed = nn.pad(image, **{side: (0, *op.attrs[side], 0) for side in ("before", "after")})
        return rebuild(op, framed, before=(0, 0), after=(0, 0), quant=image.quant)

    shares = with_zeros(nn.const(np.ones((1, *x.shape[1:3], 1), x.dtype)))
    return nn.mul(with_zeros(x), 1 / shares, out=op.output.type)


@WINDOWS.rule(nn.resize, quantized=True)
def lower_resize(x: Value, space: Shape, mode: str, op: TensorOp) -> Value:
    """Nearest neighbours only at whole multiples, where no rounding can pick another."""
    require(x.rank == 4, "HTP resizes two dimensions")
    if mode == "nearest":
        require(all(new % old == 0 for old, new in zip(x.shape[1:], space)), "it is no multiple")
    kind = qnn.ResizeNearestNeighbor if mode == "nearest" else qnn.ResizeBilinear
    return direct(kind, op, align_corners=mode == "aligned", half_pixel_centers=mode != "aligned")
