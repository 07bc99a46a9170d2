"""Lowering products, norms and reductions."""

import math
from typing import TypeGuard

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import BOOL, I32, I64, Shape, tensor, without_ones
from fxdsl.lowering.decompose.windows import POINTWISE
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


def looks_like_an_image(x: Value, op: TensorOp) -> bool:
    """Whether HTP would wrongly drop the reshapes around a linear, for equal heights and widths."""
    sources = [x]
    while sources[-1].kind in (nn.reshape, *_NORMS.values()):
        sources.append(sources[-1].inputs[0])
    results = [op.output]
    for _ in range(2):
        results += [u.output for v in results for u in v.users if _keeps_order(u)]
    channels = x.shape[-1:], op.output.shape[-1:]
    befores, afters = ({padded_to(dimensions(v.type), 4) for v in vs} for vs in (sources, results))
    return any(a[1:3] == b[1:3] and (b[3:], a[3:]) != channels for a in afters for b in befores)


def _keeps_order(op: object) -> TypeGuard[TensorOp]:
    return isinstance(op, TensorOp) and (op.kind is nn.reshape or op.kind.elementwise)


@LAYERS.rule(nn.linear, quantized=True)
def lower_linear(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """FullyConnected gives rows. Where HTP's is wrong, as for blocks, it is a 1x1 convolution."""
    require(weight.constant and (bias is None or bias.constant), "its parameters are not constant")
    require(x.shape[-1] > 1 or x.quant, "HTP's compiler may fail on a single input")
    require_sizes(op)
    rows = math.prod(x.shape[:-1])
    if has_blocks(weight.type) or looks_like_an_image(x, op):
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
    # Over several outer axes, the float RmsNorm gives garbage for some sizes, such as nine.
    is_stacked = kind is qnn.RmsNorm and math.prod(x.shape[:-2]) > 1
    if x.rank > 2 and not x.quant and (is_stacked or x.shape[-1] <= _SHALLOW):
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
