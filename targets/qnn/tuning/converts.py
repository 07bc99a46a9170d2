"""Encodings that spare HTP a Convert."""

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, Quantization
from fxdsl.lowering.rules import captures, named, require, rule

_GATE = Quantization.of(I8, 1 / 256, -128)
"""The one encoding that HTP's 8-bit sigmoid has, as signed integers."""
x, y = captures("x y")


@rule(y * named("gate", nn.sigmoid(x)), quantized=True)
def multiply_by_raw_gate(x: Value, y: Value, gate: Value, op: TensorOp) -> Value | None:
    """`y * sigmoid(x)` reads the sigmoid in HTP's fixed encoding, and not in a calibrated one."""
    if gate.quant is None or gate.quant == _GATE or x.type.storage != I8:
        return None
    require(gate.quant.storage == I8 and 2 * gate.quant.scale >= _GATE.scale, "it is finer")
    return rebuild(op, y, nn.sigmoid(x, quant=_GATE), quant=op.output.quant)
