"""Lowering products, norms, convolutions, pools and reductions."""

import math
import operator
from typing import TypeGuard

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to, resized
from fxdsl.dialects.types import BOOL, I32, I64, Shape, tensor, without_ones
from fxdsl.lowering.decompose.pieces import like, padded, part, reshaped
from fxdsl.lowering.decompose.windows import POINTWISE, kernel_of, reach_of
from fxdsl.lowering.rules import RuleSet, require, rule
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.elementwise import direct
from fxdsl.targets.qnn.encodings import as_beta, as_bias, as_gamma
from fxdsl.targets.qnn.limits import require_native, require_sizes
from fxdsl.targets.qnn.tensors import dimensions, has_blocks

LAYERS = RuleSet("lower-layers-to-qnn")

_NORMS = {nn.rms_norm: qnn.RmsNorm, nn.layer_norm: qnn.LayerNorm}
_REDUCTIONS = {nn.mean: qnn.ReduceMean, nn.amax: qnn.ReduceMax, nn.amin: qnn.ReduceMin}
_SHALLOW = 32  # HTP packs the pixels of so few channels together, and its float norms go wrong
_EXACT_BITS = 24  # of a float32


def _on_rows(op: TensorOp) -> Value:
    """An op that works within the last axis, with all the other axes merged."""
    shape = op.output.shape
    rows = math.prod(shape[:-1]), shape[-1]
    operands = [nn.reshape(v, shape=rows if v.shape == shape else (v.size,)) for v in op.inputs]
    axes = {"axes": (1,)} if "axes" in op.attrs else {}
    return nn.reshape(rebuild(op, *operands, quant=op.output.quant, **axes), shape=shape)


@rule(*_NORMS, *nn.ELEMENTWISE_OPS, quantized=True)
def stay_on_rows(op: TensorOp) -> Value | None:
    """Moves the reshape after a FullyConnected down, until the next one makes it needless."""
    if len(shape := op.output.shape) < 3 or op.output.dtype == I64:
        return None
    rows = math.prod(shape[:-1]), shape[-1]
    sources = [v.inputs[0].shape for v in op.inputs if v.kind is nn.reshape and v.shape == shape]
    if rows not in sources or op.attrs.get("axes", (len(shape) - 1,)) != (len(shape) - 1,):
        return None
    is_free = without_ones(shape) == without_ones(rows)  # an image as rows spills to DDR
    are_vectors = all(v.shape == shape or math.prod(v.shape[:-1]) == 1 for v in op.inputs)
    return _on_rows(op) if is_free and are_vectors else None


def _looks_like_an_image(x: Value, op: TensorOp) -> bool:
    """Whether HTP would wrongly drop the reshapes around a linear, for equal heights and widths."""
    source = x.inputs[0] if x.kind is nn.reshape else x
    results = [op.output]
    for _ in range(2):
        results += [u.output for v in results for u in v.users if _keeps_order(u)]
    channels = x.shape[-1:], op.output.shape[-1:]
    before, *afters = (padded_to(dimensions(value.type), 4) for value in (source, *results))
    return any(a[1:3] == before[1:3] and (before[3:], a[3:]) != channels for a in afters)


def _keeps_order(op: object) -> TypeGuard[TensorOp]:
    return isinstance(op, TensorOp) and (op.kind is nn.reshape or op.kind.elementwise)


@LAYERS.rule(nn.linear, quantized=True)
def lower_linear(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """FullyConnected gives rows. Where HTP's is wrong, as for blocks, it is a 1x1 convolution."""
    require(weight.constant and (bias is None or bias.constant), "its parameters are not constant")
    require(x.shape[-1] > 1 or x.quant, "HTP's compiler may fail on a single input")
    require_sizes(op)
    rows = math.prod(x.shape[:-1])
    if has_blocks(weight.type) or _looks_like_an_image(x, op):
        x = nn.reshape(x, shape=(1, 1, rows, x.shape[-1]))
        weight = nn.reshape(weight, shape=(weight.shape[0], 1, 1, weight.shape[1]))
        result = nn.conv(x, weight, bias, quant=op.output.quant, **POINTWISE)
        return nn.reshape(result, shape=op.output.shape)
    was_rows = x.kind is nn.reshape and (rows, x.shape[-1]) in (x.shape[-2:], x.inputs[0].shape)
    if was_rows or not 2 <= x.rank <= 4:
        x = nn.reshape(x, shape=(rows, x.shape[-1]))
    out = op.output.type.with_shape((rows, weight.shape[0]))
    result = qnn.FullyConnected(x, weight, as_bias(bias, x, weight), out=out)
    return nn.reshape(result, shape=op.output.shape)


def _unswapped(x: Value) -> tuple[Value, bool]:
    """x before a transpose of just its last two axes, which MatMul does by itself."""
    swap = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    is_swapped = x.kind is nn.transpose and x.attrs["perm"] == swap
    return (x.inputs[0], True) if is_swapped and x.inputs[0].quant == x.quant else (x, False)


@LAYERS.rule(nn.matmul, quantized=True)
def lower_matmul(a: Value, b: Value, op: TensorOp) -> Value:
    """One MatMul. Its flags are always given, because the validator may crash without them."""
    require_native(qnn.MatMul, op)
    if a.shape[-1] == 1:  # on which HTP's compiler may fail
        return nn.mul(a, b, out=op.output.type)
    (a, first), (b, second) = _unswapped(a), _unswapped(b)
    return qnn.MatMul(a, b, transpose_in0=first, transpose_in1=second, out=op.output.type)


def _gamma_and_beta(x: Value, scale: Value | None, shift: Value | None) -> tuple[Value, Value]:
    gamma = as_gamma(scale or nn.const(np.ones(x.shape[-1], x.dtype)), x)
    return gamma, as_beta(shift or nn.const(np.zeros(x.shape[-1], x.dtype)), x, gamma)


@LAYERS.rule(*_NORMS, quantized=True)
def lower_norm(
    x: Value, scale: Value | None, shift: Value | None, axes: Shape, eps: float, op: TensorOp
) -> Value:
    """One RmsNorm or LayerNorm, with ones and zeros for a missing gamma and beta."""
    require(axes == (x.rank - 1,), "HTP normalizes only the last axis")
    require(x.shape[-1] > 1 or not x.quant, "HTP cannot normalize one integer")
    require_native(kind := _NORMS[op.kind], op)
    if x.rank > 2 and x.shape[-1] <= _SHALLOW and not x.quant:
        return _on_rows(op)
    return kind(x, *_gamma_and_beta(x, scale, shift), epsilon=eps, axes=axes, out=op.output.type)


@LAYERS.rule(nn.group_norm, quantized=True)
def lower_group_norm(
    x: Value, scale: Value | None, shift: Value | None, groups: int, eps: float, op: TensorOp
) -> Value:
    """One GroupNorm, on four axes."""
    require_native(qnn.GroupNorm, op)
    image = nn.reshape(x, shape=(x.shape[0], *[1] * (4 - x.rank), *x.shape[1:]))
    out = op.output.type.with_shape(image.shape)
    parameters = _gamma_and_beta(x, scale, shift)
    result = qnn.GroupNorm(image, *parameters, epsilon=eps, group=groups, out=out)
    return nn.reshape(result, shape=x.shape)


@LAYERS.rule(nn.softmax, quantized=True)
def lower_softmax(x: Value, axis: int, op: TensorOp) -> Value:
    """One Softmax. LogSoftmax is never used: HTP's is wrong for scores hundreds apart."""
    require(axis == x.rank - 1, "HTP has a softmax only on the last axis")
    return direct(qnn.Softmax, op, axis=axis)


def _window(op: TensorOp) -> dict[str, Shape]:
    require(op.output.rank == 4, "HTP's windows have two dimensions")
    (top, left), (bottom, right) = op.attrs["before"], op.attrs["after"]
    return {"stride": op.attrs["strides"], "pad_amount": (top, bottom, left, right)}


def _filter_and_bias(x: Value, weight: Value, bias: Value | None) -> tuple[Value, Value | None]:
    return nn.transpose(weight, perm=(1, 2, 3, 0)), as_bias(bias, x, weight)


@LAYERS.rule(nn.conv, quantized=True)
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


@LAYERS.rule(nn.conv, quantized=True)
def flatten_only_window(x: Value, weight: Value, groups: int, op: TensorOp) -> Value | None:
    """HTP makes a FullyConnected of it, with the same fault as that has between reshapes."""
    kernel, is_dense = weight.shape[1:-1], groups == 1 and set(op.attrs["dilations"]) == {1}
    if not is_dense or set(op.output.shape[1:-1]) != {1} or kernel == (1, 1) or x.rank != 4:
        return None
    if not _looks_like_an_image(x, op):
        return None
    for axis, (size, before) in enumerate(zip(kernel, op.attrs["before"]), 1):
        x = padded(x, axis, before, size - before - x.shape[axis])
    x, weight = (reshaped(v, v.shape[0], 1, 1, v.size // v.shape[0]) for v in (x, weight))
    return like(op, x, weight, *op.inputs[2:], **POINTWISE)


@LAYERS.rule(nn.conv, quantized=True)
def double_only_filter(x: Value, weight: Value, op: TensorOp) -> Value | None:
    """With one output channel, HTP goes wrong on narrow images. A second one costs it nothing."""
    if weight.shape[0] != 1 or x.rank != 4 or not all(v.constant for v in op.inputs[1:]):
        return None
    doubled = [nn.broadcast(v, shape=(2, *v.shape[1:])) for v in op.inputs[1:]]
    return part(like(op, x, *doubled), 3, 0, 1)


@LAYERS.rule(nn.conv, quantized=True)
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


@LAYERS.rule(nn.conv_transpose, quantized=True)
def lower_conv_transpose(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """One TransposeConv2d."""
    window, attrs = _window(op), op.attrs
    require(attrs["dilations"] == (1, 1) and attrs["groups"] == 1, "it is dilated or grouped")
    require(min(attrs["after"]) >= 0, "HTP gives wrong values past the end of the last window")
    require_native(qnn.TransposeConv2d, op)
    operands = _filter_and_bias(x, weight, bias)
    return qnn.TransposeConv2d(x, *operands, output_padding=(0, 0), **window, out=op.output.type)


@LAYERS.rule(nn.max_pool, quantized=True)
def lower_max_pool(kernel: Shape, strides: Shape, dilations: Shape, op: TensorOp) -> Value:
    """One PoolMax2d."""
    require(set(dilations) == {1}, "HTP's pools have no dilation")
    require(all(map(operator.le, strides, kernel)), "HTP may crash where windows leave gaps")
    return direct(qnn.PoolMax2d, op, filter_size=kernel, **_window(op))


@LAYERS.rule(nn.avg_pool, quantized=True)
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


@LAYERS.rule(nn.resize, quantized=True)
def lower_resize(x: Value, space: Shape, mode: str, op: TensorOp) -> Value:
    """Nearest neighbours only at whole multiples, where no rounding can pick another."""
    require(x.rank == 4, "HTP resizes two dimensions")
    if mode == "nearest":
        require(all(new % old == 0 for old, new in zip(x.shape[1:], space)), "it is no multiple")
    kind = qnn.ResizeNearestNeighbor if mode == "nearest" else qnn.ResizeBilinear
    return direct(kind, op, align_corners=mode == "aligned", half_pixel_centers=mode != "aligned")


@LAYERS.rule(*_REDUCTIONS, quantized=True)
def lower_reduction(axes: Shape, op: TensorOp) -> Value:
    """One ReduceMean, ReduceMax or ReduceMin."""
    return direct(_REDUCTIONS[op.kind], op, axes=axes, keep_dims=True)


@LAYERS.rule(nn.sum, quantized=True)
def lower_sum(x: Value, axes: Shape, op: TensorOp) -> Value:
    """HTP sums integers in float32, so large ones go by digits that it sums exactly."""
    require_native(qnn.ReduceSum, op)
    room = _EXACT_BITS - (x.size // op.output.size - 1).bit_length()
    require(x.is_float or room > 0, "HTP cannot sum so many integers exactly")

    def total(digits: Value, bits: int) -> Value:
        if x.is_float or bits <= room:
            return qnn.ReduceSum(digits, axes=axes, keep_dims=True, out=op.output.type)
        upper, base = digits / (1 << room), 1 << room
        return total(upper, bits - room) * base + total(digits - upper * base, room)

    counts_flags = x.kind in (nn.cast, qnn.Cast) and x.inputs[0].dtype == BOOL
    return total(x, 1 if counts_flags else 31)


@LAYERS.rule(nn.cumsum)
def lower_cumsum(axis: int, op: TensorOp) -> Value:
    """One CumulativeSum."""
    return direct(qnn.CumulativeSum, op, axis=axis, exclusive=False, reverse=False)


@LAYERS.rule(nn.argmax, quantized=True)
def lower_argmax(x: Value, axis: int, op: TensorOp) -> Value:
    """One Argmax."""
    require_native(qnn.Argmax, op)
    indices = qnn.Argmax(x, axis=axis, keep_dims=True, out=tensor(op.output.shape, I32))
    return nn.cast(indices, dtype=op.output.dtype)
