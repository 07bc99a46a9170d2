"""Other lowerings of an op, for any target. Self-repair tries them where a vendor's tool errs.

None knows what the fault is. Each changes what the vendor's compiler sees: the rank, the layout,
the size, or the op itself. The mildest come first.
"""

import math
from functools import partial

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import inverse, padded_to, resized
from fxdsl.dialects.types import F32, I32, Shape
from fxdsl.lowering.decompose import DECOMPOSITIONS
from fxdsl.lowering.decompose.pieces import (
    like,
    padded,
    part,
    require_one_scale,
    reshaped,
    swap_last_axes,
)
from fxdsl.lowering.rules import RuleSet, any_op, require

RESHAPING = RuleSet("reshape-for-repair")
SPLITTING = RuleSet("split-for-repair")
REPLACING = RuleSet("replace-for-repair")

IN_FLOAT = "compute-in-floats"
"""The last resort, since it costs the most cycles."""

_PIECES = 4
_MOST_INDICES = 1 << 22
_ALONG_AXES = (nn.sum, nn.mean, nn.amax, nn.amin, nn.argmax, nn.softmax, nn.cumsum)
_ALONG_AXES += (nn.rms_norm, nn.layer_norm)
_WINDOWS = (nn.conv, nn.conv_transpose, nn.max_pool, nn.avg_pool)
_FIXED_MOVES = (nn.transpose, nn.slice, nn.reverse, nn.broadcast, nn.concat, nn.pad)
_PAIRWISE = {nn.sum: nn.add, nn.amax: nn.maximum, nn.amin: nn.minimum}
_SATURATED_BEYOND = {nn.exp: (-87, 88), nn.tanh: (-10, 10), nn.erf: (-4, 4)}
_SATURATED_BEYOND |= {nn.sigmoid: (-87, 18), nn.atan: (-1e8, 1e8)}


def _axes(op: TensorOp) -> Shape:
    return op.attrs["axes"] if "axes" in op.attrs else (op.attrs["axis"],)


def _whole(value: Value, shape: Shape) -> Value:
    return value if value.size == 1 else nn.broadcast(value, shape=shape)


@RESHAPING.rule(nn.gather, quantized=True)
def flatten_indices(x: Value, indices: Value, op: TensorOp) -> Value:
    """`gather(x, indices)` becomes a gather by flat indices, reshaped."""
    require(indices.rank > 1, "the indices are flat")
    return reshaped(like(op, x, reshaped(indices, indices.size)), *op.output.shape)


@RESHAPING.rule(*nn.ELEMENTWISE_OPS, quantized=True)
def flatten_elementwise(op: TensorOp) -> Value:
    """An elementwise op becomes the same op on flat operands, broadcast beforehand."""
    shape = op.output.shape
    require(len(shape) > 1, "it is flat")
    flat = [reshaped(whole := _whole(value, shape), whole.size) for value in op.inputs]
    return reshaped(like(op, *flat), *shape)


@RESHAPING.rule(*_ALONG_AXES, quantized=True)
def work_on_rows(x: Value, op: TensorOp) -> Value:
    """An op along some axes becomes the same op along the rows of a matrix."""
    axes = _axes(op)
    require(x.size and (x.rank, axes) != (2, (1,)), "it works on rows")
    perm = (*(axis for axis in range(x.rank) if axis not in axes), *axes)
    length = math.prod(x.shape[axis] for axis in axes)
    rows = reshaped(nn.transpose(x, perm=perm), x.size // length, length)
    along = {"axes": (1,)} if "axes" in op.attrs else {"axis": 1}
    result = like(op, rows, *(reshaped(v, v.size) for v in op.inputs[1:]), **along)
    return nn.transpose(reshaped(result, *(op.output.shape[a] for a in perm)), perm=inverse(perm))


@RESHAPING.rule(*_WINDOWS, quantized=True)
def swap_height_and_width(
    x: Value, weight: Value | None, bias: Value | None, op: TensorOp
) -> Value:
    """A convolution or pool becomes the same op on the transposed image."""
    require(x.rank == 4, "it is not 2-D")
    swap = partial(nn.transpose, perm=(0, 2, 1, 3))
    window = {name: sizes[::-1] for name, sizes in op.attrs.items() if isinstance(sizes, tuple)}
    return swap(like(op, swap(x), weight and swap(weight), bias, **window))


@RESHAPING.rule(nn.matmul, quantized=True)
def transpose_product(a: Value, b: Value, op: TensorOp) -> Value:
    """`a @ b` becomes `(b.T @ a.T).T`."""
    return swap_last_axes(like(op, swap_last_axes(b), swap_last_axes(a)))


@RESHAPING.rule(nn.linear, quantized=True)
def linear_as_convolution(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A linear becomes a 1x1 convolution over one row of pixels."""
    require(x.size, "it is empty")
    pixels = reshaped(x, 1, 1, x.size // x.shape[-1], x.shape[-1])
    filters = reshaped(weight, weight.shape[0], 1, 1, weight.shape[1])
    window = {"strides": (1, 1), "dilations": (1, 1), "before": (0, 0), "after": (0, 0)}
    result = nn.conv(pixels, filters, bias, quant=op.output.quant, **window)
    return reshaped(result, *op.output.shape)


def _ranges(size: int) -> list[tuple[int, int]]:
    """The starts and lengths of a few pieces."""
    length = -(-size // _PIECES)
    return [(start, min(length, size - start)) for start in range(0, size, length)]


@SPLITTING.rule(*_WINDOWS, *_ALONG_AXES, nn.resize, nn.group_norm, nn.linear, quantized=True)
def split_batch(x: Value, op: TensorOp) -> Value:
    """An op on a batch becomes one op per sample, or per quarter of a large batch."""
    require(x.rank > 1 and x.shape[0] > 1, "it has no batch")
    require(op.kind not in _ALONG_AXES or 0 not in _axes(op), "it works along the batch")
    pieces = _ranges(x.shape[0]) if x.shape[0] > 16 else [(n, 1) for n in range(x.shape[0])]
    return nn.concat(*(like(op, part(x, 0, *piece), *op.inputs[1:]) for piece in pieces), axis=0)


@SPLITTING.rule(nn.conv, nn.conv_transpose, nn.linear, nn.max_pool, nn.avg_pool, quantized=True)
def split_channels(x: Value, op: TensorOp) -> Value:
    """A layer or pool becomes one for each quarter of its output channels."""
    channels, last = op.output.shape[-1], x.rank - 1
    is_separate = len(op.inputs) == 1 or op.attrs.get("groups", 1) == x.shape[-1] == channels
    require(channels > 1 and (is_separate or op.attrs.get("groups", 1) == 1), "it has groups")

    def piece(start: int, count: int) -> Value:
        groups = {"groups": count} if is_separate and "groups" in op.attrs else {}
        parameters = (part(value, 0, start, count) for value in op.inputs[1:])
        return like(op, part(x, last, start, count) if is_separate else x, *parameters, **groups)

    return nn.concat(*(piece(*each) for each in _ranges(channels)), axis=last)


@SPLITTING.rule(*nn.ELEMENTWISE_OPS, quantized=True)
def split_elementwise(op: TensorOp) -> Value:
    """An elementwise op becomes one for each quarter of its longest axis."""
    shape = op.output.shape
    require(op.output.size > 1, "it has one element")
    axis = shape.index(max(shape))
    operands = [reshaped(value, *padded_to(value.shape, len(shape))) for value in op.inputs]
    pieces = (
        like(op, *(v if v.shape[axis] == 1 else part(v, axis, *piece) for v in operands))
        for piece in _ranges(shape[axis])
    )
    return nn.concat(*pieces, axis=axis)


@SPLITTING.rule(nn.gather, quantized=True)
def split_indices(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """A gather becomes one for each quarter of its indices."""
    require(indices.size > 1, "it has one index")
    flat = reshaped(indices, indices.size)
    pieces = (like(op, x, part(flat, 0, *piece)) for piece in _ranges(indices.size))
    return reshaped(nn.concat(*pieces, axis=axis), *op.output.shape)


def _picked(sources: tuple[Value, ...], places: np.ndarray) -> Value:
    """Elements by their places in all the flattened `sources`, one after another."""
    flat = nn.concat(*(reshaped(value, value.size) for value in sources), axis=0)
    return reshaped(nn.gather(flat, nn.const(places.ravel(), I32), axis=0), *places.shape)


@REPLACING.rule(*_FIXED_MOVES, quantized=True)
def move_by_gather(op: TensorOp) -> Value:
    """A transpose, slice, pad or the like becomes a gather of single elements."""
    require(0 < op.output.size <= _MOST_INDICES, "its indices would be too many")
    require(all(value.quant == op.output.quant for value in op.inputs), "it changes the scale")
    require_one_scale(op.output)
    sources, attrs, start, places = tuple(op.inputs), dict(op.attrs), 0, []
    for value in sources:
        places.append(np.arange(start, start := start + value.size).reshape(value.shape))
    if op.kind is nn.pad:
        sources = (padded(reshaped(sources[0], start), 0, 0, 1, attrs["value"]),)
        attrs["value"] = start
    return _picked(sources, op.kind.reference(*places, **attrs))  # pyright: ignore[reportOptionalCall]


@REPLACING.rule(nn.gather, quantized=True)
def gather_from_transposed_table(x: Value, indices: Value, axis: int, op: TensorOp) -> Value:
    """A gather of slices becomes a gather along the last axis of the transposed table."""
    require(x.size and axis < x.rank - 1, "it gathers along the last axis")
    perm = (*range(axis), *range(axis + 1, x.rank), axis)
    table = nn.transpose(x, perm=perm)
    picked = like(op, table, reshaped(indices, indices.size), axis=x.rank - 1)
    return reshaped(nn.transpose(picked, perm=inverse(perm)), *op.output.shape)


@REPLACING.rule(nn.conv, quantized=True)
def conv_by_im2col(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """A convolution becomes a 1x1 convolution over its gathered windows."""
    attrs, kernel, space = op.attrs, weight.shape[1:-1], op.output.shape[1:-1]
    require(attrs["groups"] == 1 and x.rank == 4, "it has groups, or is not 2-D")
    require(math.prod(space) * math.prod(kernel) <= _MOST_INDICES, "its indices would be too many")
    x = nn.pad(x, before=(0, *attrs["before"], 0), after=(0, *attrs["after"], 0))
    rows, columns = (
        np.arange(count)[:, None] * stride + np.arange(size) * gap
        for count, stride, size, gap in zip(space, attrs["strides"], kernel, attrs["dilations"])
    )
    places = rows[:, None, :, None] * x.shape[2] + columns[None, :, None, :]
    pixels = reshaped(x, x.shape[0], x.shape[1] * x.shape[2], x.shape[3])
    windows = nn.gather(pixels, nn.const(places.ravel(), I32), axis=1)
    depth = weight.size // weight.shape[0]
    windows = reshaped(windows, *resized(op.output.shape, [3], depth))
    window = {"strides": (1, 1), "dilations": (1, 1), "before": (0, 0), "after": (0, 0)}
    return like(op, windows, reshaped(weight, weight.shape[0], 1, 1, depth), bias, **window)


@REPLACING.rule(*_PAIRWISE)
def reduce_by_halves(x: Value, axes: Shape, op: TensorOp) -> Value:
    """A reduction becomes elementwise ops on halves of an axis, until one element is left."""
    require(x.size and x.dtype in (I32, F32), "it is empty, or its type is narrow")
    combine = _PAIRWISE[op.kind]
    for axis in axes:
        while (size := x.shape[axis]) > 1:
            half = size // 2
            pairs = combine(part(x, axis, 0, half), part(x, axis, half, half))
            x = nn.concat(pairs, part(x, axis, size - 1, 1), axis=axis) if size % 2 else pairs
    return x


@REPLACING.rule(*_SATURATED_BEYOND)
def clamp_to_domain(x: Value, op: TensorOp) -> Value:
    """`f(x)` becomes `f(clamp(x))`, with bounds beyond which a float32 f no longer changes."""
    low, high = _SATURATED_BEYOND[op.kind]
    return like(op, nn.clamp(x, min=low, max=high))


@REPLACING.rule(nn.log)
def select_at_pole(x: Value) -> Value:
    """`log(x)` becomes `select(x > 0, log(x), -inf)`."""
    return nn.select(x > 0, nn.log(x), -math.inf)


@REPLACING.rule(nn.div)
def correct_quotient(a: Value, b: Value) -> Value:
    """An integer `a / b` moves one toward zero wherever its remainder shows that it went past."""
    require(a.dtype == I32, "it is not on int32")
    remainder = a - (quotient := a / b) * b
    is_past = ((remainder < 0) & (a >= 0)) | ((remainder > 0) & (a < 0))
    return nn.select(is_past, quotient + nn.select(quotient < 0, nn.const(1, I32), -1), quotient)


@REPLACING.rule(quant.quantize, quantized=True)
def quantize_in_float(x: Value, op: TensorOp) -> Value:
    """`quantize(x)` becomes `quantize(round(clamp(x) / scale) * scale)`, with no error left."""
    grid = op.output.quant
    require(x.quant is None and grid and grid.per_tensor, "it does not quantize floats")
    assert grid is not None
    low, high = grid.dequantize(np.array([grid.lowest, grid.highest])).tolist()
    lsbs = nn.round(nn.clamp(x, min=low, max=high) * float(1 / grid.scale))
    return quant.quantize(lsbs * float(grid.scale), quant=grid)


def _reversed_twice(x: Value) -> Value:
    axis = x.shape.index(max(x.shape))
    return nn.reverse(nn.reverse(x, axis=axis), axis=axis)


@REPLACING.rule(
    any_op(lambda kind: kind.dialect == "nn" and bool(kind.reference) and not kind.is_view),
    quantized=True,
)
def isolate_from_fusion(op: TensorOp) -> Value:
    """An op's operands and result are each reversed twice, so that nothing can fuse with it."""
    require(op.output.size > 1, "it has one element")
    operands = (v if v.constant or v.size < 2 else _reversed_twice(v) for v in op.inputs)
    return _reversed_twice(like(op, *operands))


def repairs(own: RuleSet) -> RuleSet:
    """All repairs in the order in which they are tried, with a target's `own` near the start."""
    last = [rule for rule in DECOMPOSITIONS.rules if rule.name == IN_FLOAT]
    decompositions = (rule for rule in DECOMPOSITIONS.rules if rule not in last)
    return RuleSet.of("repairs", RESHAPING, own, *decompositions, SPLITTING, REPLACING, *last)
