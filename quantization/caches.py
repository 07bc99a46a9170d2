"""Buffers that fill up from call to call, of which calibration mostly sees just the start."""

from fxdsl.dialects import nn
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import INTEGERS
from fxdsl.quantization.roles import before_views


def cache_writes(function: Function) -> list[TensorOp]:
    """The ops that replace rows of a buffer at positions that vary."""
    scatters = (op for op in function.ops if op.kind in (nn.scatter, nn.scatter_elements))
    varying = (op for op in scatters if op.inputs[1].size and not op.inputs[1].constant)
    return [op for op in varying if before_views(op.inputs[0]).kind is nn.read_state]


def cache_length(write: TensorOp) -> int:
    return write.inputs[0].shape[write.attrs["axis"]]


def counters_behind(position: Value) -> set[Value]:
    """The integer inputs and buffers that `position` is computed from."""
    seen, pending = set[Value](), [position]
    while pending:
        if (value := pending.pop()) not in seen and value.dtype in INTEGERS:
            seen.add(value)
            pending += value.inputs if value.kind else ()
    return {value for value in seen if value.kind in (None, nn.read_state)}
