"""Lowering convolutions, pools, products and resizing."""

import math
from collections.abc import Iterable
from typing import Any

from fxdsl.dialects import nn
from fxdsl.dialects.errors import InvalidOp
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import F32, Shape, tensor
from fxdsl.lowering.rules import NoMatch, RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa import shapes
from fxdsl.targets.tosa.limits import (
    MAX_KERNEL,
    MAX_SCALE,
    MAX_STRIDE,
    kept_types,
    require_legal,
    require_sizes,
    require_type,
)

WINDOWS = RuleSet("lower-windows")
_FLOATS = kept_types(tosa.exp)


def interleaved(before: Iterable[int], after: Iterable[int]) -> Shape:
    """Padding in TOSA's order: both ends of one axis, and then of the next."""
    return tuple(size for ends in zip(before, after) for size in ends)


def window_attrs(op: TensorOp) -> dict[str, Any]:
    """TOSA's attributes for a convolution's or pool's window, which must be one that it has."""
    x, attrs, is_pool = op.inputs[0], op.attrs, "kernel" in op.attrs
    kernel = attrs["kernel"] if is_pool else op.inputs[1].shape[1:-1]
    strides, dilations = attrs["strides"], attrs.get("dilations", (1,) * len(kernel))
    pad = interleaved(attrs["before"], attrs["after"])
    volume = op.kind is nn.conv and attrs["groups"] == 1 and x.rank == 5
    require(x.rank == 4 or volume, "TOSA does not have it in this many dimensions")
    spans = [size * dilation for size, dilation in zip(kernel, dilations)]
    within = max(*spans, *map(abs, pad)) <= MAX_KERNEL and max(strides) <= MAX_STRIDE
    require(within, "the kernel, stride or padding passes 8192")
    if op.kind is not nn.conv:
        require(max(dilations) == 1, "TOSA does not have it with dilation")
        require(all(n < kernel[i // 2] for i, n in enumerate(pad)), "it pads a whole kernel")
    if op.kind is nn.conv_transpose:
        return {"out_pad": [-size for size in pad], "stride": strides}
    axes = zip(x.shape[1:-1], pad[::2], pad[1::2], nn.receptive_field(kernel, dilations), strides)
    exact = all((size + low + high - span) % step == 0 for size, low, high, span, step in axes)
    require(exact, "the stride leaves elements over")
    window = {"kernel": kernel} if is_pool else {"dilation": dilations}
    return {"pad": pad, "stride": strides, **window}


def _filter_operands(x: Value, weight: Value, bias: Value | None) -> list[Value]:
    zero = tosa.single(0, x.dtype)
    return [x, weight, zero if bias is None else bias, zero, zero]


@WINDOWS.rule(nn.conv)
def lower_conv(x: Value, weight: Value, bias: Value | None, groups: int, op: TensorOp) -> Value:
    """A float convolution becomes CONV2D, CONV3D or DEPTHWISE_CONV2D, accumulated in float32."""
    require_legal(op, x, _FLOATS)
    require(groups in (1, x.shape[-1]), "TOSA has no grouped convolution")
    window = window_attrs(op)
    kind = tosa.conv2d if x.rank == 4 else tosa.conv3d
    if groups != 1:
        kind, shape = tosa.depthwise_conv2d, (*weight.shape[1:3], groups, weight.shape[0] // groups)
        weight = nn.reshape(nn.transpose(weight, perm=(1, 2, 0, 3)), shape=shape)
    return kind(*_filter_operands(x, weight, bias), **window, acc_type=F32, out=op.output.type)


@WINDOWS.rule(nn.conv_transpose)
def lower_conv_transpose(
    x: Value, weight: Value, bias: Value | None, groups: int, op: TensorOp
) -> Value:
    """A transposed convolution becomes TRANSPOSE_CONV2D, with cropping as negative padding."""
    require_legal(op, x, _FLOATS)
    require(groups == 1, "TOSA has no grouped convolution")
    window = window_attrs(op)
    return tosa.transpose_conv2d(*_filter_operands(x, weight, bias), **window, acc_type=F32)


@WINDOWS.rule(nn.linear)
def lower_linear(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A linear layer becomes a 1x1 CONV2D, which adds the bias and takes the weight as it is."""
    require_legal(op, x, _FLOATS)
    outputs, inputs = weight.shape
    image = x if x.rank == 4 else nn.reshape(x, shape=(1, 1, x.size // inputs, inputs))
    operands = _filter_operands(image, nn.reshape(weight, shape=(outputs, 1, 1, inputs)), bias)
    result = tosa.conv2d(*operands, pad=(0,) * 4, stride=(1, 1), dilation=(1, 1), acc_type=F32)
    return nn.reshape(result, shape=op.output.shape)


def batched(a: Value, b: Value, batch: Shape) -> tuple[Value, Value]:
    """A matmul's operands at rank 3. Where `b` is the same for all, a's batches become rows."""
    inner, columns = b.shape[-2:]
    b_batch, kept = padded_to(b.shape[:-2], len(batch)), len(batch)
    while kept and b_batch[kept - 1] == 1:
        kept -= 1
    count = math.prod(batch[:kept])
    a = nn.broadcast(a, shape=(*batch, *a.shape[-2:]))
    b = nn.reshape(b, shape=(*b_batch[:kept], inner, columns))
    b = nn.broadcast(b, shape=(*batch[:kept], inner, columns))
    rows = a.size // (count * inner)
    return nn.reshape(a, shape=(count, rows, inner)), nn.reshape(b, shape=(count, inner, columns))


@WINDOWS.rule(nn.matmul)
def lower_matmul(a: Value, b: Value, op: TensorOp) -> Value:
    """A matrix product becomes a MATMUL of rank 3 into float32, and a cast back."""
    require_type(a, _FLOATS)
    require_sizes(a, b, op.output)
    a, b = batched(a, b, op.output.shape[:-2])
    zero = tosa.single(0, a.dtype)
    product = tosa.matmul(a, b, zero, zero, out=tensor((*a.shape[:2], b.shape[2]), F32))
    return nn.reshape(nn.cast(product, dtype=a.dtype), shape=op.output.shape)


@WINDOWS.rule(nn.max_pool)
def lower_max_pool(x: Value, op: TensorOp) -> Value:
    """A max pool over plain 2-D windows becomes MAX_POOL2D."""
    require_legal(op, x, kept_types(tosa.max_pool2d))
    return tosa.max_pool2d(x, **window_attrs(op), out=op.output.type)


@WINDOWS.rule(nn.avg_pool)
def lower_avg_pool(x: Value, op: TensorOp) -> Value:
    """An average pool becomes AVG_POOL2D, which does not count the padding either."""
    require_legal(op, x, _FLOATS)
    window = window_attrs(op)
    zero = tosa.single(0, x.dtype)
    return tosa.avg_pool2d(x, zero, zero, **window, acc_type=F32, out=op.output.type)


def _sampling(old: int, new: int, mode: str) -> Shape:
    """RESIZE reads element i at (i * d + offset) / n. This gives n, d, offset and border."""
    # Its NEAREST rounds, so starting half an element early makes it round down.
    n, d, offset = {
        "nearest": (2 * new, 2 * old, -new),
        "linear": (2 * new, 2 * old, old - new),
        "aligned": (new - 1, old - 1, 0) if old + new > 2 else (1, 1, 0),
    }[mode]
    require(0 < n <= MAX_SCALE * d, "the scale is out of TOSA's range")
    common = math.gcd(n, d, offset)
    n, d, offset = n // common, d // common, offset // common
    sampling = n, d, offset, (new - 1) * d - (old - 1) * n + offset
    try:
        shapes.resized_axis(old, *sampling)
    except InvalidOp as error:
        raise NoMatch(error.message) from None
    return sampling


def resize_operands(x: Value, space: Shape, mode: str) -> list[Value]:
    """The scale, offset and border of a RESIZE, which must be one that TOSA has."""
    require(x.rank == 4, "TOSA does not have it in this many dimensions")
    n, d, offset, border = zip(*(_sampling(*sizes, mode) for sizes in zip(x.shape[1:3], space)))
    return [tosa.shape(sizes) for sizes in (interleaved(n, d), offset, border)]


@WINDOWS.rule(nn.resize)
def lower_resize(x: Value, space: Shape, mode: str, op: TensorOp) -> Value:
    """A 2-D resize becomes RESIZE, if TOSA can state its scale exactly."""
    require_legal(op, x, _FLOATS)
    sizes = resize_operands(x, space, mode)
    tosa_mode = "NEAREST" if mode == "nearest" else "BILINEAR"
    return tosa.resize(x, *sizes, mode=tosa_mode, out=op.output.type)
