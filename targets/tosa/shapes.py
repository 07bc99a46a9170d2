"""The result shapes of TOSA's operators, with each one's ERROR_IF conditions in the spec."""

import math
from typing import Any

from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import broadcast_shapes, check_axes, resized
from fxdsl.dialects.types import I8, Shape


def _check_ranks(rank: int, *values: Value) -> None:
    if any(value.rank != rank for value in values):
        check(False, f"it needs rank {rank}")


def _check_single(*values: Value) -> None:
    check(all(v.shape == (1,) for v in values), "a zero point, shift or fill must have shape [1]")


def _sizes(shape: Value, count: int | None = None) -> Shape:
    check(shape.kind and shape.kind.name == "tosa.const_shape", "sizes must be a tosa.const_shape")
    check(count in (None, shape.size), f"it needs a shape of {count} sizes")
    return tuple(shape.array.tolist())


def same(x: Value, *singles: Value, **_: Any) -> Shape:
    _check_single(*singles)
    return x.shape


def broadcast(*operands: Value, **_: Any) -> Shape:
    _check_ranks(operands[0].rank, *operands)
    return broadcast_shapes(*(operand.shape for operand in operands))


def mul(a: Value, b: Value, shift: Value) -> Shape:
    _check_single(shift)
    return broadcast(a, b)


def clamp(x: Value, min_val: float, max_val: float, **_: Any) -> Shape:
    check(min_val <= max_val, "min_val must not exceed max_val")
    return x.shape


def table(x: Value, entries: Value) -> Shape:
    size = 256 if x.type.storage == I8 else 513
    check(entries.shape == (size,), f"the table must have {size} entries")
    return x.shape


def rescale(x: Value, multiplier: Value, shift: Value, *zero_points: Value, **attrs: Any) -> Shape:
    channels = x.shape[-1:] if attrs["per_channel"] else (1,)
    check(multiplier.shape == shift.shape == channels, f"the scales must be {list(channels)}")
    check(attrs["scale32"] == (multiplier.dtype.itemsize == 4), "scale32 means an i32 multiplier")
    check(attrs["scale32"] or attrs["rounding_mode"] != "DOUBLE_ROUND", "it needs scale32")
    check(not (attrs["scale32"] and x.type.storage.itemsize == 8), "i48 excludes scale32")
    check(not (attrs["input_unsigned"] and attrs["output_unsigned"]), "one side must be signed")
    return same(x, *zero_points)


def reduce(x: Value, axis: int, **_: Any) -> Shape:
    check_axes(x, axis)
    return resized(x.shape, [axis])


def argmax(x: Value, axis: int, **_: Any) -> Shape:
    check_axes(x, axis)
    return x.shape[:axis] + x.shape[axis + 1 :]


def matmul(a: Value, b: Value, *zero_points: Value) -> Shape:
    _check_ranks(3, a, b)
    _check_single(*zero_points)
    check((a.shape[0], a.shape[2]) == b.shape[:2], "the batch and inner sizes must agree")
    return (*a.shape[:2], b.shape[2])


def _windows(x: Value, kernel: Shape, pad: Shape, stride: Shape, dilation: Shape) -> Shape:
    axes = x.rank - 2
    check(len(kernel) == len(stride) == len(dilation) == axes, f"it has {axes} spatial axes")
    check(len(pad) == 2 * axes and min(pad) >= 0, "pad needs two sizes from 0 per spatial axis")
    check(min(kernel + stride + dilation) >= 1, "kernel, stride and dilation must be positive")
    sizes = zip(x.shape[1:-1], pad[::2], pad[1::2], kernel, dilation)
    spans = [size - 1 + low + high - (k - 1) * d for size, low, high, k, d in sizes]
    check(min(spans) >= 0, "the window must fit the input")
    check(not any(n % s for n, s in zip(spans, stride)), "the stride must divide exactly")
    return (x.shape[0], *(n // s + 1 for n, s in zip(spans, stride)))


def pool(x: Value, *singles: Value, kernel: Shape, stride: Shape, pad: Shape, **_: Any) -> Shape:
    _check_ranks(4, x)
    _check_single(*singles)
    space = _windows(x, kernel, pad, stride, (1, 1))
    check(all(n < kernel[i // 2] for i, n in enumerate(pad)), "pad must be less than the kernel")
    return (*space, x.shape[-1])


def _check_filter(x: Value, inputs: int, outputs: int, bias: Value, *zero_points: Value) -> None:
    _check_single(*zero_points)
    check(x.shape[-1] == inputs, "the weight must have the channels of the input")
    check(bias.shape in ((1,), (outputs,)), "the bias must be [1] or [outputs]")


def conv2d(x: Value, weight: Value, *others: Value, rank: int = 4, **attrs: Any) -> Shape:
    _check_ranks(rank, x, weight)
    _check_filter(x, weight.shape[-1], weight.shape[0], *others)
    space = _windows(x, weight.shape[1:-1], attrs["pad"], attrs["stride"], attrs["dilation"])
    return (*space, weight.shape[0])


def conv3d(*operands: Value, **attrs: Any) -> Shape:
    return conv2d(*operands, rank=5, **attrs)


def depthwise_conv2d(x: Value, weight: Value, *others: Value, **attrs: Any) -> Shape:
    _check_ranks(4, x, weight)
    outputs = weight.shape[2] * weight.shape[3]
    _check_filter(x, weight.shape[2], outputs, *others)
    space = _windows(x, weight.shape[:2], attrs["pad"], attrs["stride"], attrs["dilation"])
    return (*space, outputs)


def transpose_conv2d(
    x: Value, weight: Value, *others: Value, out_pad: Shape, stride: Shape, **_: Any
) -> Shape:
    _check_ranks(4, x, weight)
    _check_filter(x, weight.shape[-1], weight.shape[0], *others)
    check(len(out_pad) == 4 and len(stride) == 2, "it has 2 spatial axes")
    check(min(stride) >= 1, "the stride must be positive")
    kernel = weight.shape[1:3]
    check(all(n > -kernel[i // 2] for i, n in enumerate(out_pad)), "out_pad crops a whole kernel")
    axes = zip(x.shape[1:3], stride, out_pad[::2], out_pad[1::2], kernel)
    space = [(size - 1) * step + low + high + k for size, step, low, high, k in axes]
    return (x.shape[0], *space, weight.shape[0])


def fft2d(real: Value, imaginary: Value, **_: Any) -> Shape:
    _check_ranks(3, real)
    check(real.shape == imaginary.shape, "both parts must have one shape")
    check(all(n.bit_count() == 1 for n in real.shape[1:]), "the sizes must be powers of two")
    return real.shape


def rfft2d(x: Value, **_: Any) -> Shape:
    batch, height, width = fft2d(x, x)
    return batch, height, width // 2 + 1


def concat(*parts: Value, axis: int) -> Shape:
    check(parts, "it needs an operand")
    check_axes(parts[0], axis)
    check(len({resized(p.shape, [axis]) for p in parts}) == 1, "the other axes must agree")
    return resized(parts[0].shape, [axis], sum(part.shape[axis] for part in parts))


def pad(x: Value, padding: Value, fill: Value) -> Shape:
    _check_single(fill)
    sizes = _sizes(padding, 2 * x.rank)
    check(sizes and min(sizes) >= 0, "it needs an axis, and no negative padding")
    return tuple(map(sum, zip(sizes[::2], x.shape, sizes[1::2])))


def reshape(x: Value, shape: Value) -> Shape:
    sizes = _sizes(shape)
    check(math.prod(sizes) == x.size, "the number of elements must stay the same")
    return sizes


def reverse(x: Value, axis: int) -> Shape:
    check_axes(x, axis)
    return x.shape


def slice(x: Value, start: Value, size: Value) -> Shape:
    axes = list(zip(_sizes(start, x.rank), _sizes(size, x.rank), x.shape))
    inside = all(0 <= low < low + count <= limit for low, count, limit in axes)
    check(axes and inside, "the slice must lie within the operand")
    return _sizes(size)


def tile(x: Value, multiples: Value) -> Shape:
    check(x.rank, "it needs an axis")
    return tuple(size * count for size, count in zip(x.shape, _sizes(multiples, x.rank)))


def transpose(x: Value, perms: Shape) -> Shape:
    check(perms and sorted(perms) == list(range(x.rank)), "perms must name each axis once")
    return tuple(x.shape[axis] for axis in perms)


def gather(values: Value, indices: Value) -> Shape:
    _check_ranks(3, values)
    _check_ranks(2, indices)
    check(values.shape[0] == indices.shape[0], "the batch sizes must agree")
    return (*indices.shape, values.shape[2])


def scatter(values: Value, indices: Value, updates: Value) -> Shape:
    check(updates.shape == gather(values, indices), "each index needs one row")
    check(indices.shape[1] <= values.shape[1], "the indices must be distinct")
    return values.shape


def resized_axis(size: int, n: int, d: int, offset: int, border: int) -> int:
    check(0 < n <= 2048 and 0 < d < 16 * n, "the scale is out of TOSA's range")
    check(-n <= offset < 16 * n and -16 * n <= border < n, "the offset or border is out of range")
    last, rest = divmod((size - 1) * n - offset + border, d)
    check(rest == 0, "the scale must divide exactly")
    check(max(size, last + 1) < 16384, "the image is too large to resize")
    return last + 1


def resize(x: Value, scale: Value, offset: Value, border: Value, **_: Any) -> Shape:
    _check_ranks(4, x)
    scales = _sizes(scale, 4)
    axes = x.shape[1:3], scales[::2], scales[1::2], _sizes(offset, 2), _sizes(border, 2)
    return (x.shape[0], *map(resized_axis, *axes), x.shape[3])
