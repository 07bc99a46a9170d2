"""Taking quantized convolutions and linear layers apart, with their integers unchanged."""

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, Array, Quantization, tensor
from fxdsl.lowering.rules import require


def is_plain_layer(op: TensorOp) -> bool:
    """Whether it is quantized, with a constant bias and constant symmetric int8 weights."""
    x, weight, *bias = op.inputs
    if not (x.quant and op.output.quant and (q := weight.quant)):
        return False
    per_output = q.per_tensor or (q.axes == (0,) and len(q.scale) == weight.shape[0])
    is_symmetric = per_output and q.storage == I8 and not q.zero_point.any()
    return is_symmetric and all(value.constant for value in (weight, *bias))


def require_dense_layer(op: TensorOp) -> None:
    require(is_plain_layer(op), "its weights are not constant, symmetric and quantized")
    is_dense = op.attrs.get("groups", 1) == 1 and op.attrs.get("dilations", (1, 1)) == (1, 1)
    require(is_dense, "it is not a dense 2-D convolution")


def weight_like(stored: Array, like: Value, outputs: slice | Array = slice(None)) -> Value:
    """Integers as a weight, with the scales that `like` has for these `outputs`."""
    q = like.quant
    assert q is not None
    scale = np.broadcast_to(q.scale.ravel(), like.shape[:1])[outputs]
    scale = q.scale if q.per_tensor else scale.reshape(-1, *[1] * (stored.ndim - 1))
    own = Quantization.of(q.storage, scale, 0, (q.lowest, q.highest))
    return quant.storage_cast(nn.const(stored), out=tensor(stored.shape, like.dtype, own))
