"""Giving a graph the inputs and outputs that ExecuTorch's runtime will bind to it.

The runtime binds by position and checks nothing. A graph has only the inputs that an op reads,
and its outputs are in the order of the ops that make them.
"""

from functools import partial

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F16, F32, I32, I64, tensor
from fxdsl.lowering.signatures import absorb_conversions, retype_input
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.caches import write_rows

_PLACEHOLDER = "fxdsl.placeholder"


def quantize_ports(function: Function) -> None:
    """Gives stored integers that are inputs or outputs their quantized types: the bytes agree."""
    absorb_conversions(function, quant.storage_cast)
    function.set_outputs(
        [v.inputs[0] if v.kind is quant.storage_cast else v for v in function.outputs]
    )


def use_float16_ports(function: Function) -> None:
    """Makes float32 inputs and outputs float16."""

    def is_wide(value: Value) -> bool:
        return value.dtype == F32 and value.quant is None

    for argument in filter(is_wide, function.inputs):
        retype_input(function, argument, tensor(argument.shape, F16), partial(nn.cast, dtype=F32))
    with Builder(function.terminator):
        function.set_outputs([nn.cast(v, dtype=F16) if is_wide(v) else v for v in function.outputs])


def graph_inputs(function: Function) -> list[Value]:
    reads = [op.output for op in function.ops if op.kind is qnn.read_state]
    return [value for value in (*function.inputs, *reads) if value.size]


def graph_outputs(function: Function) -> list[Value]:
    return list(dict.fromkeys([*_ordered_outputs(function), *_row_outputs(function)]))


def _row_outputs(function: Function) -> list[Value]:
    """Only our own `.pte` files bind these, and so they may come in any order."""
    return [value for op in function.ops if op.kind is write_rows for value in op.inputs]


def _ordered_outputs(function: Function) -> list[Value]:
    writes = [op.inputs[0] for op in function.ops if op.kind is qnn.write_state]
    return [value for value in (*function.outputs, *writes) if value.size]


def fits_runtime(function: Function) -> bool:
    places = {value: place for place, value in enumerate(_computed(function))}
    order = [places.get(value, -1) for value in _ordered_outputs(function)]
    is_ordered = all(earlier < later for earlier, later in zip([-1, *order], order))
    has_rows = all(value in places for value in _row_outputs(function))
    return (
        is_ordered
        and has_rows
        and all(map(_is_read, graph_inputs(function)))
        and _has_work(function)
    )


def fit_runtime(function: Function) -> None:
    """Adds copies, which HTP removes again, until every input and output binds rightly."""
    with Builder(function.terminator):
        if not _has_work(function):
            zero = Constant(np.zeros(1, F32))
            idle = qnn.read_state(value=zero, name=_PLACEHOLDER, out=tensor((1,), F32))
            qnn.write_state.results(idle, name=_PLACEHOLDER)
        writes = [op for op in function.ops if op.kind is qnn.write_state]
        places = {value: place for place, value in enumerate(_computed(function))}
        latest = -1

        def in_order(value: Value) -> Value:
            nonlocal latest
            if value.size and places.get(value, -1) <= latest:
                latest = len(places)
                return _copy(value)
            latest = max(latest, places.get(value, -1))
            return value

        function.set_outputs([in_order(value) for value in function.outputs])
        for write in writes:
            qnn.write_state.results(in_order(write.inputs[0]), **write.attrs)
            function.block.erase_op(write)
        for write in (op for op in function.ops if op.kind is write_rows):
            operands = [value if value in places else _copy(value) for value in write.inputs]
            write_rows.results(*operands, **write.attrs)
            function.block.erase_op(write)
        for value in graph_inputs(function):
            if not _is_read(value):
                _copy(value)


def _computed(function: Function) -> list[Value]:
    return [value for op in function.ops if op.kind in qnn.PACKAGES for value in op.outputs]


def _is_read(value: Value) -> bool:
    return any(getattr(user, "kind", None) in qnn.PACKAGES for user in value.users)


def _has_work(function: Function) -> bool:
    """HTP cannot run a graph in which no output depends on an input."""
    varying = set(graph_inputs(function))
    for op in function.ops:
        if not varying.isdisjoint(op.inputs):
            varying.update(op.outputs)
    return not varying.isdisjoint(graph_outputs(function))


def _copy(value: Value) -> Value:
    if value.dtype != I64:
        return qnn.Reshape(value, out=value.type)
    narrow = tensor(value.shape, I32)  # nothing but a cast takes or gives int64
    if value.constant is not None:
        source = qnn.constant(value=Constant(value.array.astype(I32)), out=narrow)
    else:
        source = qnn.Cast(value, out=narrow)
    return qnn.Cast(source, out=value.type)
