"""Errata of convolutions."""

import operator

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import I32, Shape
from fxdsl.lowering.decompose.pieces import like, padded, part, reshaped
from fxdsl.lowering.decompose.windows import POINTWISE, kernel_of, span_of
from fxdsl.targets.qnn.encodings import is_wide
from fxdsl.targets.qnn.errata.erratum import Errata
from fxdsl.targets.qnn.errata.layers import looks_like_an_image
from fxdsl.targets.qnn.errata.reproducer import Reproducer, channels_first, conv, weights, window
from fxdsl.targets.qnn.tensors import has_blocks
from fxdsl.targets.qnn.windows import is_depthwise

ERRATA = Errata()

_SHALLOW = 4  # HTP has kernels of its own for images of so few channels
_LONGEST_SHALLOW_KERNEL = 8
_LONGEST_END = 128


@ERRATA.rewrite(
    nn.conv,
    quantized=True,
    on=Reproducer(
        lambda x: channels_first(conv(x, 8, (3, 1), pad=(1, 0), dilations=(1, 2))), (1, 4, 1, 3)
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
    for axis, (stride, field) in enumerate(zip(strides, span_of(op))):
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
    on=Reproducer(lambda x: channels_first(conv(x, 1, (1, 2), pad=(0, 1))), (14, 1, 1, 8)),
)
def double_only_filter(x: Value, weight: Value, op: TensorOp) -> Value | None:
    """A convolution with one output channel goes wrong on narrow images.

    It computes the channel twice, which costs HTP nothing, and a slice keeps the first.
    """
    is_fixed = all(v.constant for v in op.inputs[1:]) and not has_blocks(weight.type)
    if weight.shape[0] != 1 or x.rank != 4 or not is_fixed:
        return None
    doubled = [nn.broadcast(v, shape=(2, *v.shape[1:])) for v in op.inputs[1:]]
    return part(like(op, x, *doubled), 3, 0, 1)


def deepened(op: TensorOp) -> Value:
    """A convolution on copies of its image, so many that it is not shallow, with zero weights."""
    x, weight, *bias = op.inputs
    channels = x.shape[3]
    x = nn.concat(*[x] * max(_SHALLOW // channels + 1, 2), axis=3)
    return like(op, x, padded(weight, 3, 0, x.shape[3] - channels), *bias)


@ERRATA.rewrite(
    nn.conv,
    quantized=True,
    on=Reproducer(lambda x: conv(x, 16, 9, pad=4), (1, 32, 32, 3), quantize="int8"),
)
def deepen_shallow_image(x: Value, weight: Value, groups: int, op: TensorOp) -> Value | None:
    """On up to 4 channels, a convolution is wrong from 9 taps on in float, and at 9x9 in integers.

    Copies of the image give it more channels, whose weights are zero.
    """
    kernel, channels = kernel_of(op), x.shape[-1]
    if x.rank != 4 or channels > _SHALLOW or groups > 1 or not weight.constant:
        return None
    is_long = max(kernel) > _LONGEST_SHALLOW_KERNEL and min(op.attrs["strides"]) <= 2
    if not (kernel == (9, 9) if x.quant else is_long):
        return None
    return deepened(op)


@ERRATA.rewrite(
    nn.conv, on=Reproducer(lambda x: conv(x, 8, 3, pad=256, dilations=256), (1, 2000, 8))
)
def pad_long_end(x: Value, after: Shape, op: TensorOp) -> Value | None:
    """A float convolution gives wrong last columns if some 250 columns of padding follow the image.

    More than 128 such columns, as long dilations need, become an op of their own.
    """
    if x.rank != 4 or after[1] <= _LONGEST_END:
        return None
    return like(op, padded(x, 2, 0, after[1]), *op.inputs[1:], after=(after[0], 0))


@ERRATA.veto(nn.conv, on=Reproducer(lambda x: conv(x, 2, (1, 2), pad=(3, 1)), (1, 18, 17, 40)))
def pad_wide_margins(before: Shape, after: Shape, op: TensorOp) -> bool:
    """A convolution is wrong if its padding is as wide as its receptive field.

    The padding becomes an op of its own.
    """
    return any(map(operator.ge, before + after, span_of(op) * 2))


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
    return x.shape[-1] == 1 and any(map(operator.lt, x.shape[1:-1], span_of(op)))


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


def with_strides(op: TensorOp, strides: Shape) -> Value:
    """`op` with strides that divide its own, and slices that keep its windows."""
    result = like(op, *op.inputs, strides=strides)
    for axis, (old, new) in enumerate(zip(op.attrs["strides"], strides), 1):
        result = part(result, axis, 0, op.output.shape[axis], old // new)
    return result


@ERRATA.rewrite(
    nn.conv, quantized=True, on=Reproducer(lambda x: conv(x, 40, 3, 40, strides=4), (1, 18, 17, 40))
)
def shorten_depthwise_stride(strides: Shape, dilations: Shape, op: TensorOp) -> Value | None:
    """A depthwise convolution is wrong for strides above 3, and for any stride with a dilation.

    It takes a shorter stride, and a slice of the result.
    """
    longest = 3 if max(dilations) == 1 else 1
    if not is_depthwise(op) or len(strides) != 2 or max(strides) <= longest:
        return None
    shorter = (max(n for n in range(1, longest + 1) if stride % n == 0) for stride in strides)
    return with_strides(op, tuple(shorter))


@ERRATA.rewrite(
    nn.conv,
    quantized=True,
    on=Reproducer(
        lambda x: channels_first(conv(x, 32, 3, 32, strides=(1, 3))),
        (1, 8, 8, 32),
        quantize="a16w8",
    ),
)
def slice_unequal_strides(x: Value, strides: Shape, op: TensorOp) -> Value | None:
    """The compiler fails on a Transpose after a 16-bit depthwise convolution with one stride of 3.

    That stride becomes 1, and a slice of the result.
    """
    if not (is_wide(x) and is_depthwise(op) and len(strides) == 2 and strides.count(3) == 1):
        return None
    return with_strides(op, tuple(1 if stride == 3 else stride for stride in strides))


@ERRATA.rewrite(
    nn.conv,
    quantized=True,
    on=Reproducer(
        lambda x: conv(x, 4, (1, 9), 4, strides=2, pad=(0, 4)), (1, 16, 32, 4), quantize="int8"
    ),
)
def slice_shallow_depthwise(x: Value, strides: Shape, op: TensorOp) -> Value | None:
    """On up to 4 channels, an 8-bit depthwise convolution of stride 2 is wrong from 8 taps on.

    The strides become 1, and a slice of the result.
    """
    is_shallow = is_depthwise(op) and x.shape[-1] <= _SHALLOW and x.quant and not is_wide(x)
    if not (is_shallow and strides == (2, 2) and max(kernel_of(op)) >= _LONGEST_SHALLOW_KERNEL):
        return None
    return with_strides(op, (1, 1))


@ERRATA.rewrite(
    nn.conv, quantized=True, on=Reproducer(lambda x: conv(x, 80, 3, 40, strides=3), (1, 18, 17, 40))
)
def repeat_depthwise_channels(x: Value, weight: Value, groups: int, op: TensorOp) -> Value | None:
    """A depthwise convolution is wrong if it has several results per channel.

    A gather first gives each result its own copy of the channel.
    """
    copies = weight.shape[0] // groups
    if not is_depthwise(op) or copies == 1 or x.rank != 4:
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
