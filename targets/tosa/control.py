"""Lowering state and control flow, through TOSA's extensions for them."""

from collections.abc import Sequence

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import BF16, F16, F32, I8, I32, U8, Array, TensorType, tensor
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.limits import MAX_OPERANDS, STORED_TYPES, require_legal

CONTROL = RuleSet("lower-control")


@CONTROL.rule(nn.cond, nn.while_loop, quantized=True)
def lower_control_flow(op: TensorOp) -> Sequence[Value]:
    """`cond` and `while_loop` become COND_IF and WHILE_LOOP, with their functions as regions."""
    require(max(len(op.inputs), len(op.outputs)) <= MAX_OPERANDS, "it has more than 64 tensors")
    kind = tosa.cond_if if op.kind is nn.cond else tosa.while_loop
    return kind.results(*op.inputs, **op.attrs, out=[value.type for value in op.outputs])


@CONTROL.rule(nn.read_state, quantized=True)
def lower_read_state(value: Constant, name: str, op: TensorOp) -> Value:
    """`read_state` becomes a VARIABLE with its initial value, and a VARIABLE_READ."""
    require_legal(op, op.output, STORED_TYPES)
    tosa.variable.results(value=value, name=name)
    return tosa.variable_read(name=name, out=op.output.type)


@CONTROL.rule(nn.write_state, quantized=True)
def lower_write_state(x: Value, name: str, op: TensorOp) -> Sequence[Value]:
    """`write_state` becomes a VARIABLE_WRITE."""
    require_legal(op, x, STORED_TYPES)
    return tosa.variable_write.results(x, name=name)


VARIABLE_TYPES = RuleSet("fit-variables", "TOSA's variables are i8, f16 or f32; others are split.")


def _byte_count(type_: TensorType) -> int:
    """How many i8 variables stand for one of this type; none if it stays whole."""
    dtype = type_.storage
    require(dtype not in (I8, U8, F16, F32) and dtype in STORED_TYPES, "it needs no other type")
    return 0 if dtype == BF16 else dtype.itemsize


def _read(value: Array, name: str) -> Value:
    return nn.read_state(
        value=Constant(np.asarray(value)), name=name, out=tensor(value.shape, value.dtype)
    )


@VARIABLE_TYPES.rule(nn.read_state, quantized=True)
def read_variable_in_parts(value: Constant, name: str, op: TensorOp) -> Value:
    """A read of integer state becomes one of each byte, and of bfloat16 state one of float32."""
    if not (count := _byte_count(op.output.type)):
        return nn.cast(_read(value.array.astype(F32), name), dtype=BF16)
    wide, whole = value.array.astype(I32), None
    for index in range(count):
        byte = nn.cast(_read((wide >> 8 * index).astype(I8), f"{name}.{index}"), dtype=I32) & 255
        whole = byte if whole is None else whole | nn.shift_left(byte, 8 * index)
    stored = nn.cast(whole, dtype=value.dtype)
    return quant.storage_cast(stored, out=op.output.type) if op.output.quant else stored


@VARIABLE_TYPES.rule(nn.write_state, quantized=True)
def write_variable_in_parts(x: Value, name: str) -> Sequence[Value]:
    """A write of integer state becomes one of each byte, and of bfloat16 state one of float32."""
    if not (count := _byte_count(x.type)):
        return nn.write_state.results(nn.cast(x, dtype=F32), name=name)
    stored = quant.storage_cast(x, out=tensor(x.shape, x.type.storage)) if x.quant else x
    wide = nn.cast(stored, dtype=I32)
    for index in range(count):
        byte = nn.cast(nn.shift_right(wide, 8 * index) if index else wide, dtype=I8)
        nn.write_state.results(byte, name=f"{name}.{index}")
    return ()
