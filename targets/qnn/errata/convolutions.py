"""Errata of convolutions."""

import operator

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import I32, Shape
from fxdsl.lowering.decompose.pieces import like, padded, part, reshaped
from fxdsl.lowering.decompose.windows import POINTWISE, kernel_of, reach_of
from fxdsl.targets.qnn.errata.erratum import Errata
from fxdsl.targets.qnn.errata.layers import looks_like_an_image
from fxdsl.targets.qnn.errata.reproducer import Reproducer, channels_first, conv, weights, window
from fxdsl.targets.qnn.windows import is_depthwise

ERRATA = Errata()


@ERRATA.rewrite(
    nn.conv,
    quantized=True,
    on=Reproducer(
        lambda x: channels_first(conv(x, 3, (3, 1), pad=(1, 0), dilations=(1, 2))), (1, 4, 1, 3)
    ),
)
def drop_idle_dilation(dilations: Shape, op: TensorOp) -> Value | None:
    """A convolution goes wrong on the dilation of an axis along which the kernel has one tap.

    That dilation becomes 1.
    """
    needed = tuple(1 if taps == 1 else gap for taps, gap in zip(kernel_of(op), dilations))
    return like(op, *op.inputs, dilations=needed) if needed != dilations else None


@ERRATA.rewrite(
    nn.conv,
    quantized=True,
    on=Reproducer(lambda x: conv(x, 3, 3, strides=3, pad=1), (2, 3, 3, 8)),
)
def drop_idle_stride(x: Value, strides: Shape, op: TensorOp) -> Value | None:
    """A convolution goes wrong on the stride of an axis along which it has one window.

    That stride becomes 1, and the image is cut to the window.
    """
    for axis, (stride, field) in enumerate(zip(strides, reach_of(op))):
        if stride > 1 and op.output.shape[axis + 1] == 1 and op.attrs["before"][axis] < field:
            extra = field - op.attrs["before"][axis] - x.shape[axis + 1]
            attrs = {
                "strides": resized(strides, [axis]),
                "after": resized(op.attrs["after"], [axis], max(extra, 0)),
            }
            return like(op, padded(x, axis + 1, 0, min(extra, 0)), *op.inputs[1:], **attrs)
    return None


@ERRATA.rewrite(
    nn.conv, quantized=True, on=Reproducer(lambda x: channels_first(conv(x, 3, 3)), (1, 3, 2))
)
def flatten_only_window(x: Value, weight: Value, groups: int, op: TensorOp) -> Value | None:
    """A convolution with one window becomes a FullyConnected, and loses the reshapes around it.

    The window moves into the channels of a 1x1 convolution.
    """
    kernel, is_dense = weight.shape[1:-1], groups == 1 and set(op.attrs["dilations"]) == {1}
    if not is_dense or set(op.output.shape[1:-1]) != {1} or kernel == (1, 1) or x.rank != 4:
        return None
    if not looks_like_an_image(x, op):
        return None
    for axis, (size, before) in enumerate(zip(kernel, op.attrs["before"]), 1):
        x = padded(x, axis, before, size - before - x.shape[axis])
    x, weight = (reshaped(v, v.shape[0], 1, 1, v.size // v.shape[0]) for v in (x, weight))
    return like(op, x, weight, *op.inputs[2:], **POINTWISE)


@ERRATA.rewrite(
    nn.conv,
    quantized=True,
    on=Reproducer(lambda x: conv(x, 1, (2, 3), strides=(1, 3), pad=(1, 0)), (14, 10, 3, 1)),
)
def double_only_filter(x: Value, weight: Value, op: TensorOp) -> Value | None:
    """A convolution with one output channel goes wrong on narrow images.

    It computes the channel twice, which costs HTP nothing, and a slice keeps the first.
    """
    if weight.shape[0] != 1 or x.rank != 4 or not all(v.constant for v in op.inputs[1:]):
        return None
    doubled = [nn.broadcast(v, shape=(2, *v.shape[1:])) for v in op.inputs[1:]]
    return part(like(op, x, *doubled), 3, 0, 1)


@ERRATA.veto(nn.conv, on=Reproducer(lambda x: conv(x, 2, (1, 2), pad=(3, 1)), (1, 18, 17, 40)))
def pad_wide_margins(before: Shape, after: Shape, op: TensorOp) -> bool:
    """A convolution is wrong if its padding is as wide as its receptive field.

    The padding becomes an op of its own.
    """
    return any(map(operator.ge, before + after, reach_of(op) * 2))


@ERRATA.veto(nn.conv, on=Reproducer(lambda x: conv(x, 3, 3, pad=1, dilations=2), (1, 3, 3, 3)))
def unfold_kernel_of_image_size(x: Value, weight: Value, dilations: Shape) -> bool:
    """A convolution ignores its dilation if the kernel has as many taps as the image has pixels.

    The dilated taps become channels (im2col).
    """
    return x.shape[1:-1] == weight.shape[1:-1] and max(dilations) > 1


@ERRATA.veto(
    nn.conv,
    on=Reproducer(
        lambda x: channels_first(conv(x, 3, (5, 2), strides=(1, 2), pad=(2, 1))), (1, 3, 1, 1)
    ),
)
def pad_single_channel(x: Value, op: TensorOp) -> bool:
    """A convolution pads an image of one channel wrongly if the kernel overhangs it.

    The padding becomes an op of its own.
    """
    return x.shape[-1] == 1 and any(map(operator.lt, x.shape[1:-1], reach_of(op)))


@ERRATA.veto(
    nn.conv,
    on=Reproducer(
        lambda x, w: channels_first(
            nn.conv(x, w, weights(1), **window(x, pad=(1, 0), dilations=1))
        ),
        (8, 3, 1, 2),
        (1, 3, 1, 2),
    ),
)
def varying_weight_as_matmul(weight: Value, dilations: Shape, op: TensorOp) -> bool:
    """A convolution is wrong for a weight that is no constant, unless it is a dense depthwise one.

    It becomes im2col and a MatMul.
    """
    return not weight.constant and not (is_depthwise(op) and max(dilations) == 1)


def _has_long_depthwise_stride(op: TensorOp) -> bool:
    longest = 3 if max(op.attrs["dilations"]) == 1 else 1
    return is_depthwise(op) and max(op.attrs["strides"]) > longest


@ERRATA.veto(nn.conv, on=Reproducer(lambda x: conv(x, 40, 3, 40, strides=4), (1, 18, 17, 40)))
def shorten_depthwise_stride(op: TensorOp) -> bool:
    """A depthwise convolution is wrong for strides above 3, and for any stride with a dilation.

    It takes a shorter stride and a slice of the result, or one convolution per channel.
    """
    return _has_long_depthwise_stride(op)


@ERRATA.rewrite(
    nn.conv, quantized=True, on=Reproducer(lambda x: conv(x, 80, 3, 40, strides=3), (1, 18, 17, 40))
)
def repeat_depthwise_channels(x: Value, weight: Value, groups: int, op: TensorOp) -> Value | None:
    """A depthwise convolution is wrong if it has several results per channel.

    A gather first gives each result its own copy of the channel.
    """
    copies = weight.shape[0] // groups
    if not is_depthwise(op) or copies == 1 or x.rank != 4 or _has_long_depthwise_stride(op):
        return None
    x = nn.gather(x, nn.const(np.arange(groups).repeat(copies), I32), axis=3)
    return like(op, x, *op.inputs[1:], groups=groups * copies)


@ERRATA.veto(
    nn.conv_transpose,
    on=Reproducer(
        lambda x: nn.conv_transpose(
            x, weights(3, 2, 3, 4), weights(3), **window(x, strides=3, after=-2, dilations=1)
        ),
        (1, 5, 4, 4),
    ),
)
def decompose_output_padding(after: Shape) -> bool:
    """A transposed convolution gives wrong values past the end of its last window.

    It becomes a convolution over the input with zeros between its elements.
    """
    return min(after) < 0
