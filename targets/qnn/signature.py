"""Giving a graph the inputs and outputs that ExecuTorch's runtime will bind to it.

The runtime binds by position and checks nothing. A graph has only the inputs that an op reads,
and its outputs are in the order of the ops that make them.
"""

import numpy as np

from fxdsl.dialects import quant
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F32, I32, I64, tensor
from fxdsl.lowering.signatures import absorb_conversions
from fxdsl.targets.qnn import dialect as qnn

_PLACEHOLDER = "fxdsl.placeholder"


def quantize_ports(function: Function) -> None:
    """Gives stored integers that are inputs or outputs their quantized types: the bytes agree."""
    absorb_conversions(function, quant.storage_cast)
    function.set_outputs(
        [v.inputs[0] if v.kind is quant.storage_cast else v for v in function.outputs]
    )


def graph_inputs(function: Function) -> list[Value]:
    reads = [op.output for op in function.ops if op.kind is qnn.read_state]
    return [value for value in (*function.inputs, *reads) if value.size]


def graph_outputs(function: Function) -> list[Value]:
    writes = [op.inputs[0] for op in function.ops if op.kind is qnn.write_state]
    return [value for value in (*function.outputs, *writes) if value.size]


def fits_runtime(function: Function) -> bool:
    places = {value: place for place, value in enumerate(_computed(function))}
    order = [places.get(value, -1) for value in graph_outputs(function)]
    is_ordered = all(earlier < later for earlier, later in zip([-1, *order], order))
    return is_ordered and all(map(_is_read, graph_inputs(function))) and _has_work(function)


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
