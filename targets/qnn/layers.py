"""Lowering products, norms and reductions."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I32, I64, Shape, tensor, without_ones
from fxdsl.lowering.decompose.windows import POINTWISE
from fxdsl.lowering.rules import RuleSet, require, rule
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.elementwise import direct
from fxdsl.targets.qnn.encodings import as_beta, as_bias, as_gamma
from fxdsl.targets.qnn.limits import require_native, require_sizes
from fxdsl.targets.qnn.tensors import has_blocks

LAYERS = RuleSet("lower-layers-to-qnn")

_NORMS = {nn.rms_norm: qnn.RmsNorm, nn.layer_norm: qnn.LayerNorm}
_REDUCTIONS = {
    nn.sum: qnn.ReduceSum,
    nn.mean: qnn.ReduceMean,
    nn.amax: qnn.ReduceMax,
    nn.amin: qnn.ReduceMin,
}
_LONGEST_EXACT_SUM = 23  # bits of the count, since HTP adds integers in float32


def on_rows(op: TensorOp) -> Value:
    """An op that works within the last axis, with all the other axes merged."""
    shape = op.output.shape
    rows = math.prod(shape[:-1]), shape[-1]
    operands = [nn.reshape(v, shape=rows if v.shape == shape else (v.size,)) for v in op.inputs]
    axes = {"axes": (1,)} if "axes" in op.attrs else {}
    return nn.reshape(rebuild(op, *operands, quant=op.output.quant, **axes), shape=shape)


@rule(*_NORMS, *nn.ELEMENTWISE_OPS, quantized=True)
def stay_on_rows(op: TensorOp) -> Value | None:
    """`f(reshape(rows))` becomes `reshape(f(rows))` for a norm or an elementwise f.

    So the reshape after a FullyConnected moves down, until the next one makes it needless.
    """
    if len(shape := op.output.shape) < 3 or op.output.dtype == I64:
        return None
    rows = math.prod(shape[:-1]), shape[-1]
    sources = [v.inputs[0].shape for v in op.inputs if v.kind is nn.reshape and v.shape == shape]
    if rows not in sources or op.attrs.get("axes", (len(shape) - 1,)) != (len(shape) - 1,):
        return None
    is_free = without_ones(shape) == without_ones(rows)  # an image as rows spills to DDR
    are_vectors = all(v.shape == shape or math.prod(v.shape[:-1]) == 1 for v in op.inputs)
    return on_rows(op) if is_free and are_vectors else None


def require_linear(op: TensorOp) -> None:
    require(all(value.constant for value in op.inputs[1:]), "its parameters are not constant")
    require_sizes(op)


def as_convolution(op: TensorOp) -> Value:
    """A linear as a 1x1 convolution on one row of pixels."""
    x, weight, *bias = op.inputs
    x = nn.reshape(x, shape=(1, 1, math.prod(x.shape[:-1]), x.shape[-1]))
    weight = nn.reshape(weight, shape=(weight.shape[0], 1, 1, weight.shape[1]))
    result = nn.conv(x, weight, *bias, quant=op.output.quant, **POINTWISE)
    return nn.reshape(result, shape=op.output.shape)


@LAYERS.rule(nn.linear, quantized=True)
def lower_linear(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value:
    """`nn.linear` becomes a FullyConnected and a reshape of its rows.

    With a scale per block of weights, it becomes a 1x1 convolution.
    """
    require_linear(op)
    if has_blocks(weight.type):
        return as_convolution(op)
    rows = math.prod(x.shape[:-1])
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
    """`nn.matmul` becomes a MatMul, which takes over transposes of its operands' last axes."""
    require_native(qnn.MatMul, op)
    (a, first), (b, second) = _unswapped(a), _unswapped(b)
    # The validator may crash if a flag is left out.
    return qnn.MatMul(a, b, transpose_in0=first, transpose_in1=second, out=op.output.type)


def _gamma_and_beta(x: Value, scale: Value | None, shift: Value | None) -> tuple[Value, Value]:
    gamma = as_gamma(scale or nn.const(np.ones(x.shape[-1], x.dtype)), x)
    return gamma, as_beta(shift or nn.const(np.zeros(x.shape[-1], x.dtype)), x, gamma)


@LAYERS.rule(*_NORMS, quantized=True)
def lower_norm(
    x: Value, scale: Value | None, shift: Value | None, axes: Shape, eps: float, op: TensorOp
) -> Value:
    """A norm becomes an RmsNorm or LayerNorm, with ones and zeros for a missing gamma and beta."""
    require(axes == (x.rank - 1,), "HTP normalizes only the last axis")
    require_native(kind := _NORMS[op.kind], op)
    return kind(x, *_gamma_and_beta(x, scale, shift), epsilon=eps, axes=axes, out=op.output.type)


@LAYERS.rule(nn.group_norm, quantized=True)
def lower_group_norm(
    x: Value, scale: Value | None, shift: Value | None, groups: int, eps: float, op: TensorOp
) -> Value:
    """`nn.group_norm` becomes a GroupNorm on four axes."""
    require_native(qnn.GroupNorm, op)
    image = nn.reshape(x, shape=(x.shape[0], *[1] * (4 - x.rank), *x.shape[1:]))
    out = op.output.type.with_shape(image.shape)
    parameters = _gamma_and_beta(x, scale, shift)
    result = qnn.GroupNorm(image, *parameters, epsilon=eps, group=groups, out=out)
    return nn.reshape(result, shape=x.shape)


@LAYERS.rule(nn.softmax, quantized=True)
def lower_softmax(x: Value, axis: int, op: TensorOp) -> Value:
    """`nn.softmax` along the last axis becomes a Softmax."""
    require(axis == x.rank - 1, "HTP has a softmax only on the last axis")
    return direct(qnn.Softmax, op, axis=axis)


@LAYERS.rule(*_REDUCTIONS, quantized=True)
def lower_reduction(axes: Shape, op: TensorOp) -> Value:
    """A reduction becomes a ReduceSum, ReduceMean, ReduceMax or ReduceMin."""
    is_long = op.kind is nn.sum and op.inputs[0].size > op.output.size << _LONGEST_EXACT_SUM
    require(op.output.is_float or not is_long, "HTP cannot sum so many integers exactly")
    return direct(_REDUCTIONS[op.kind], op, axes=axes, keep_dims=True)


@LAYERS.rule(nn.cumsum)
def lower_cumsum(axis: int, op: TensorOp) -> Value:
    """`nn.cumsum` becomes a CumulativeSum."""
    return direct(qnn.CumulativeSum, op, axis=axis, exclusive=False, reverse=False)


@LAYERS.rule(nn.argmax, quantized=True)
def lower_argmax(x: Value, axis: int, op: TensorOp) -> Value:
    """`nn.argmax` becomes an Argmax in int32, and a cast."""
    require_native(qnn.Argmax, op)
    indices = qnn.Argmax(x, axis=axis, keep_dims=True, out=tensor(op.output.shape, I32))
    return nn.cast(indices, dtype=op.output.dtype)
