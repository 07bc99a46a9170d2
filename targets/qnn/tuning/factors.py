"""Taking attention's scale into the weights that make the queries."""

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Quantization
from fxdsl.lowering.rules import require, rule
from fxdsl.quantization.constants import real_array

_SMALLEST_FACTOR = 2.0**-6  # with a smaller one, float16 weights could underflow


@rule(nn.mul, quantized=True)
def fold_query_scale(a: Value, b: Value, op: TensorOp) -> Value | None:
    """`(linear(x, w) * c) @ k` becomes `linear(x, w * c) @ k`. A rotary table may take `c`."""
    if b.constant is None or b.size != 1 or a.shape != op.output.shape or not a.is_float:
        return None
    factor = float(real_array(b).item())
    require(_SMALLEST_FACTOR <= factor <= 1 and _feeds_product(op.output), "it is no query's scale")
    require((a.quant is None) == (op.output.quant is None), "it changes the precision")
    return _scaled(a, factor, op.output.quant)


def _feeds_product(x: Value) -> bool:
    users = [user for user in x.users if isinstance(user, TensorOp)]
    return any(u.kind is nn.matmul or (u.kind.is_view and _feeds_product(u.output)) for u in users)


def _scaled(x: Value, factor: float, quant: Quantization | None) -> Value:
    """`x * factor` in the encoding `quant`, with no op added."""
    require(x.kind is not None and x.has_one_use(), "the value has other users")
    op = x.producer
    if op.kind in (nn.reshape, nn.transpose) and x.quant == op.inputs[0].quant:
        return rebuild(op, _scaled(op.inputs[0], factor, quant))
    if op.kind in (nn.add, nn.sub):
        terms = [_scaled(v, factor, _times(v.quant, factor)) for v in op.inputs]
        return rebuild(op, *terms, quant=quant)
    data, *constants = op.inputs or (None,)
    is_weighted = op.kind in (nn.linear, nn.mul) and all(value.constant for value in constants)
    require(is_weighted, "it does not come from a product with a constant")
    return rebuild(op, data, *(_constant_times(v, factor) for v in constants), quant=quant)


def _times(quant: Quantization | None, factor: float) -> Quantization | None:
    if quant is None:
        return None
    scale = (quant.scale * factor).astype(np.float32)
    return Quantization.of(quant.storage, scale, quant.zero_point, (quant.lowest, quant.highest))


def _constant_times(constant: Value, factor: float) -> Value:
    if constant.quant is None:
        return constant * factor
    type_ = constant.type.with_quant(_times(constant.quant, factor))
    return nn.constant(value=constant.constant, out=type_)
