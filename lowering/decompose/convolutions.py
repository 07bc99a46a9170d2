"""Convolutions in terms of simpler ones. Each gives one result, so quantized types stay."""

import math

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import Shape
from fxdsl.lowering.decompose.pieces import around, like, padded, part, reshaped
from fxdsl.lowering.decompose.windows import span_of, taps, without_axis
from fxdsl.lowering.rules import RuleSet, require

CONVOLUTIONS = RuleSet("simplify-convolutions")

COMMON_KERNEL = 64
"""The longest kernel that every target has."""


def _unfolded(op: TensorOp, x: Value, weight: Value, axis: int) -> tuple[Value, Value]:
    """x and the weight, with the kernel's taps along one axis moved into the channels."""
    group = weight.shape[-1]
    columns = [reshaped(tap, tap.size // group, group) for tap in taps(op, x, axis, 0)]
    shape = resized(x.shape, [axis], op.output.shape[axis])
    x = reshaped(nn.concat(*columns, axis=1), *shape[:-1], shape[-1] * len(columns))
    last = [*range(axis), *range(axis + 1, weight.rank - 1), axis, weight.rank - 1]
    kernel = resized(weight.shape, [axis])[:-1]
    return x, reshaped(nn.transpose(weight, perm=last), *kernel, group * len(columns))


@CONVOLUTIONS.rule(nn.conv, quantized=True)
def conv_3d_to_2d(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A 3-D convolution becomes a 2-D one, with the taps in depth as channels (im2col).

    The depth of the result joins the batch.
    """
    require(x.rank > 4, "it is not 3-D")
    unfolded = _unfolded(op, x, weight, 1)
    x, weight = (reshaped(v, math.prod(v.shape[:2]), *v.shape[2:]) for v in unfolded)
    window = {name: sizes[1:] for name, sizes in without_axis(op, 1).items()}
    return reshaped(like(op, x, weight, bias, **window), *op.output.shape)


@CONVOLUTIONS.rule(nn.conv, quantized=True)
def split_groups(x: Value, weight: Value, bias: Value | None, groups: int, op: TensorOp) -> Value:
    """A grouped convolution becomes a concat of one plain convolution for each group."""
    require(groups > 1, "it has one group")

    def share(value: Value, axis: int, group: int) -> Value:
        size = value.shape[axis] // groups
        return part(value, axis, group * size, size)

    results = [
        like(op, share(x, x.rank - 1, g), share(weight, 0, g), bias and share(bias, 0, g), groups=1)
        for g in range(groups)
    ]
    return nn.concat(*results, axis=x.rank - 1)


@CONVOLUTIONS.rule(nn.conv, quantized=True)
def unfold_kernel(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A convolution with a dilated or very long axis becomes one with those taps as channels."""
    sizes = zip(weight.shape[1:-1], op.attrs["dilations"])
    axes = [axis for axis, (n, gap) in enumerate(sizes, 1) if gap > 1 or n > COMMON_KERNEL]
    require(axes, "the kernel is short and dense")
    return like(op, *_unfolded(op, x, weight, axes[0]), bias, **without_axis(op, axes[0]))


@CONVOLUTIONS.rule(nn.conv, quantized=True)
def pad_before_conv(x: Value, before: Shape, after: Shape, op: TensorOp) -> Value:
    """A padded convolution becomes `conv(pad(x))`."""
    require(any(before + after), "it has no padding")
    x, none = nn.pad(x, before=(0, *before, 0), after=(0, *after, 0)), [0] * len(before)
    return like(op, x, *tuple(op.inputs)[1:], before=none, after=none)


@CONVOLUTIONS.rule(nn.conv)
def conv_to_matmul(x: Value, bias: Value | None, groups: int, op: TensorOp) -> Value:
    """A convolution of integers, or by a weight that varies, becomes im2col and a matmul."""
    is_unusual = not x.is_float or op.inputs[1].constant is None
    require(is_unusual and groups == 1, "it is not one group of integers or of varying weights")
    operands = x, op.inputs[1]
    for axis in range(1, x.rank - 1):
        operands = _unfolded(op, *operands, axis)
    rows, weight = (reshaped(v, math.prod(v.shape[:-1]), v.shape[-1]) for v in operands)
    result = reshaped(rows @ nn.transpose(weight, perm=(1, 0)), *op.output.shape)
    return result if bias is None else result + bias


def _with_gaps(x: Value, axis: int, stride: int) -> Value:
    """x with `stride - 1` zeros after each element along an axis."""
    spread = padded(around(x, axis, x.shape[axis], 1), 2, 0, stride - 1)
    return reshaped(spread, *resized(x.shape, [axis], x.shape[axis] * stride))


@CONVOLUTIONS.rule(nn.conv_transpose, quantized=True)
def conv_transpose_to_conv(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A transposed convolution becomes one by the reversed kernel, with zeros between pixels."""
    strides, before, after = (op.attrs[name] for name in ("strides", "before", "after"))
    for axis, (stride, span, low, high) in enumerate(zip(strides, span_of(op), before, after), 1):
        x = padded(_with_gaps(x, axis, stride), axis, span - 1 - low, span - stride - high)
        weight = nn.reverse(weight, axis=axis)
    ones, none = [1] * len(strides), [0] * len(strides)
    attrs = {**op.attrs, "strides": ones, "before": none, "after": none}
    return nn.conv(x, weight, bias, quant=op.output.quant, **attrs)
