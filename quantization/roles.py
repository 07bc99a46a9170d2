"""What quantization must know about each op."""

import math

from fxdsl.dialects import nn
from fxdsl.dialects.ir import KINDS, TensorOp, Value

WEIGHTED = frozenset({nn.linear, nn.conv, nn.conv_transpose})
"""Ops on (x, weight, bias), with the output channels along the weight's first axis."""

PRODUCTS = WEIGHTED | {nn.matmul, nn.attention}
"""Ops whose cost grows with the width of their operands."""

NORMS = frozenset({nn.layer_norm, nn.rms_norm, nn.group_norm})
COMPARISONS = frozenset({nn.equal, nn.greater, nn.greater_equal})
ORDERING = COMPARISONS | {nn.argmax, nn.argsort, nn.maximum, nn.minimum}
"""Ops to which the largest integer is as good as infinity."""

PICKING = frozenset(
    {kind for kind in KINDS.values() if kind.moves_data and kind.dialect == "nn"}
    | {nn.max_pool, nn.amax, nn.amin, nn.select, nn.identity}
)
"""Ops whose result holds elements of their operands, so that rounding commutes with them."""


def picks(op: TensorOp) -> bool:
    """Whether `op` passes floats on unchanged, as far as 16-bit integers can tell."""
    if op.kind is nn.cast:
        return op.inputs[0].is_float and op.output.is_float
    is_picking = op.kind in PICKING or (op.kind.moves_data and op.kind.dialect == "nn")
    return is_picking and op.output.is_float


def before_views(value: Value) -> Value:
    while value.kind in (nn.reshape, nn.transpose):
        value = value.inputs[0]
    return value


def macs(op: TensorOp) -> int:
    """The multiply-accumulates of a product."""
    first, second, *_ = op.inputs
    if op.kind is nn.attention:
        return (first.size + op.output.size) * second.shape[-2]
    if op.kind is nn.matmul:
        return op.output.size * first.shape[-1]
    places = (first if op.kind is nn.conv_transpose else op.output).shape[:-1]
    return math.prod(places) * second.size


def floats(values: tuple[Value, ...]) -> list[Value]:
    return [value for value in values if value.is_float]
