"""Quantized reductions, pools and resizing, and data movement between different scales."""

import math

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, I32, I64, Shape, tensor
from fxdsl.lowering.decompose.pieces import merged, runs
from fxdsl.lowering.matching import computes_on_integers
from fxdsl.lowering.rules import RuleSet, any_op, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.integer import fixed
from fxdsl.targets.tosa.integer.fixed import Fixed
from fxdsl.targets.tosa.integer.values import as_image, read, scale_of, write
from fxdsl.targets.tosa.windows import resize_operands, window_attrs

REDUCTIONS = RuleSet("integer-reductions")


@REDUCTIONS.rule(any_op(lambda kind: kind.moves_data), quantized=True)
def move_in_one_scale(op: TensorOp) -> Value | None:
    """Data movement between scales becomes a RESCALE of each operand, and the op on integers."""
    if not computes_on_integers(op):
        return None
    require(op.attrs.get("reduce", "none") == "none", "it combines elements")
    operands = [quant.quantize(v, quant=op.output.quant) if v.is_float else v for v in op.inputs]
    return rebuild(op, *operands, out=op.output.type)


@REDUCTIONS.rule(nn.sum, nn.mean, quantized=True)
def integer_sum(x: Value, axes: Shape, op: TensorOp) -> Value:
    """A quantized sum or mean becomes a REDUCE_SUM in int32 for each run of neighbouring axes."""
    require(x.rank, "it has no axes")
    groups = runs(x.shape, lambda axis: axis in axes)
    shape = as_image(merged(x.shape, groups))
    first = len(shape) - len(groups)
    summed = tuple(axis for axis, group in enumerate(groups, first) if group[0] in axes)
    count = math.prod(x.shape[axis] for axis in axes) if op.kind is nn.mean else 1
    return write(fixed.total(read(x, shape), summed).times(1 / count), op.output)


@REDUCTIONS.rule(nn.amax, nn.amin, nn.argmax, quantized=True)
def integer_extreme(x: Value, op: TensorOp) -> Value:
    """A quantized amax, amin or argmax becomes that op on the integers, which sort alike."""
    stored = read(x)
    picked = rebuild(op, stored.data)
    return picked if op.kind is nn.argmax else write(stored.holding(picked), op.output)


@REDUCTIONS.rule(nn.max_pool, quantized=True)
def integer_max_pool(x: Value, op: TensorOp) -> Value:
    """A quantized max pool becomes MAX_POOL2D on the integers."""
    window, image = window_attrs(op), read(x)
    return write(image.holding(tosa.max_pool2d(image.data, **window)), op.output)


def _for_averaging(x: Value, result: Value) -> Fixed:
    """An average is rounded to its operand's scale, so for a finer result it gets 16 bits."""
    return fixed.to_int16(read(x)) if scale_of(result) < 0.7 * scale_of(x) else read(x)


@REDUCTIONS.rule(nn.avg_pool, quantized=True)
def integer_avg_pool(x: Value, op: TensorOp) -> Value:
    """A quantized average pool becomes AVG_POOL2D, which does not count the padding either."""
    window, image = window_attrs(op), _for_averaging(x, op.output)
    zero = tosa.single(image.zero_point, image.dtype)
    means = tosa.avg_pool2d(image.data, zero, zero, **window, acc_type=I32)
    return write(image.holding(means), op.output)


@REDUCTIONS.rule(nn.resize, quantized=True)
def integer_resize(x: Value, space: Shape, mode: str, op: TensorOp) -> Value:
    """A quantized resize becomes RESIZE. A bilinear one gives sums, which a RESCALE divides."""
    # By a whole factor, both grids have the same nearest pixels. Ethos-U55 knows only this one.
    is_whole = mode == "nearest" and not any(new % old for old, new in zip(x.shape[1:], space))
    scale, *others = resize_operands(x, space, "linear" if is_whole else mode)
    if mode == "nearest":
        image = read(x)
        nearest = tensor(op.output.shape, image.dtype)
        picked = tosa.resize(image.data, scale, *others, mode="NEAREST", out=nearest)
        return write(image.holding(picked), op.output)
    image = _for_averaging(x, op.output)
    wide = tensor(op.output.shape, I32 if image.dtype == I8 else I64)
    sums = tosa.resize(image.data, scale, *others, mode="BILINEAR", out=wide)
    means = fixed.rescale(Fixed(sums, 1 / math.prod(scale.array[::2].tolist())), image.dtype, 1)
    return write(image.holding(means.data), op.output)
