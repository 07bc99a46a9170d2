"""Taking quantized convolutions and linear layers apart, with their integers unchanged."""

from collections.abc import Iterable

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, Array, Quantization, tensor
from fxdsl.lowering.decompose.pieces import like
from fxdsl.lowering.rules import require
from fxdsl.quantization.constants import real_array
from fxdsl.targets.tosa.integer.values import scale_of


def is_plain_layer(op: TensorOp) -> bool:
    """Whether it is quantized, with a constant bias and constant symmetric int8 weights."""
    x, weight, *bias = op.inputs
    if not (x.quant and op.output.quant and (q := weight.quant)):
        return False
    per_output = q.per_tensor or (q.axes == (0,) and len(q.scale) == weight.shape[0])
    is_symmetric = per_output and q.storage == I8 and not q.zero_point.any()
    is_single = x.quant.per_tensor and op.output.quant.per_tensor
    return is_symmetric and is_single and all(value.constant for value in (weight, *bias))


def require_dense_layer(op: TensorOp) -> None:
    require(is_plain_layer(op), "its weights are not constant, symmetric and quantized")
    is_dense = op.attrs.get("groups", 1) == 1 and op.attrs.get("dilations", (1, 1)) == (1, 1)
    require(is_dense, "it is not a dense 2-D convolution")


def weight_like(stored: Array, model: Value, outputs: slice | Array = slice(None)) -> Value:
    """Integers as a weight, with the scales that `model` has for these `outputs`."""
    q = model.quant
    assert q is not None
    scale = np.broadcast_to(q.scale.ravel(), model.shape[:1])[outputs]
    scale = q.scale if q.per_tensor else scale.reshape(-1, *[1] * (stored.ndim - 1))
    own = Quantization.of(q.storage, scale, 0, (q.lowest, q.highest))
    return quant.storage_cast(nn.const(stored), out=tensor(stored.shape, model.dtype, own))


def some_outputs(op: TensorOp, x: Value, parts: Iterable[slice]) -> list[Value]:
    """For each of `parts`, a layer on `x` that gives those output channels of `op`."""
    require_dense_layer(op)
    _, weight, *bias = op.inputs
    stored, offsets = weight.array, [real_array(b).astype(b.dtype) for b in bias]
    return [
        like(op, x, weight_like(stored[own], weight, own), *(nn.const(b[own]) for b in offsets))
        for own in parts
    ]


def sum_scale(op: TensorOp) -> Array:
    """For each output channel, the scale of a layer's accumulator."""
    x, weight, *_ = op.inputs
    assert weight.quant is not None
    return np.broadcast_to(scale_of(x) * weight.quant.scale.ravel(), weight.shape[:1])


def integer_bias(op: TensorOp) -> Array:
    _, weight, *bias = op.inputs
    return np.rint(real_array(bias[0]) / sum_scale(op)) if bias else np.zeros(weight.shape[0])


def real_bias(op: TensorOp, integers: Array, outputs: slice | Array = slice(None)) -> Value:
    """Integers in the scale of the layer's accumulator, as a bias for these `outputs`."""
    return nn.const((integers * sum_scale(op))[outputs], op.output.dtype)


def plain_weight(stored: Array, x: Value, scale: float = 1.0) -> Value:
    """Small integers times one `scale`, as the weight of a layer that reads `x`."""
    type_ = tensor(stored.shape, x.dtype, Quantization.of(I8, scale))
    return quant.storage_cast(nn.const(stored, I8), out=type_)
