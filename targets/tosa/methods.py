"""A model's methods as ExecuTorch delegates, which hold one graph each and keep no state."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import Function, all_ops, functions, methods
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Array
from fxdsl.lowering.engine import erase_dead
from fxdsl.targets.dim_orders import ports_of
from fxdsl.targets.pte import Call, Delegate, Method, Port, Update
from fxdsl.targets.pte.methods import same_axis
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.boundary import settle_boundaries
from fxdsl.targets.tosa.writer import write

_VARIABLE_OPS = (tosa.variable, tosa.variable_read, tosa.variable_write)


class _Write(NamedTuple):
    """Where a variable's new value is among the outputs: whole, or as rows and their indices."""

    name: str
    outputs: Sequence[int]
    axis: int = 0


class Graph(NamedTuple):
    """One method in a file of its own. Its variables are its last inputs and outputs."""

    source: Function
    module: ModuleOp
    file: memoryview
    reads: list[str]
    writes: list[_Write]

    def method(self, delegate: Delegate) -> Method:
        (function,), (inputs, outputs) = methods(self.module), ports_of(self.source)
        held = [Port(v.type, state=n) for n, v in zip(self.reads, function.inputs[len(inputs) :])]
        results = [*outputs, *(Port(value.type) for value in function.outputs[len(outputs) :])]
        updates = [
            Update(name, results[first], results[others[0]] if others else None, axis)
            for name, (first, *others), axis in self.writes
        ]
        call = Call(delegate, [*inputs, *held, *results])
        return Method(self.source.name, inputs, outputs, [call], updates)


def graphs(module: ModuleOp, file: memoryview) -> list[Graph]:
    """`file` is the whole module's, and serves as it is for a single method without state."""
    first, *others = methods(module)
    if others or any(op.kind in _VARIABLE_OPS for op in first.ops):
        return [_alone(module, method) for method in methods(module)]
    return [Graph(first, module, file, [], [])]


def _alone(whole: ModuleOp, source: Function) -> Graph:
    bodies = [function for function in functions(whole) if function.is_private]
    module = ModuleOp([function.op.clone() for function in (*bodies, source)])
    (function,) = methods(module)
    accesses = [op for op in function.ops if op.kind in _VARIABLE_OPS]
    reads = [op for op in accesses if op.kind is tosa.variable_read]
    outputs, writes, places = list(function.outputs), [], {}
    for op in (op for op in accesses if op.kind is tosa.variable_write):
        values, axis = _changed_rows(op) or (op.inputs, 0)
        for value in values:
            if value not in places:  # the layers of a cache have the same indices
                places[value] = len(outputs)
                outputs.append(value)
        writes.append(_Write(op.attrs["name"], [places[value] for value in values], axis))
    for op in reads:
        argument = function.block.insert_arg(op.output.type, len(function.inputs))
        op.output.replace_all_uses_with(argument)
    Function(function.op).set_outputs(outputs)
    written = [value.producer for op in accesses for value in op.inputs if value.kind]
    for op in accesses:
        function.block.erase_op(op)
    erase_dead(written)
    settle_boundaries(module)
    return Graph(source, module, write(module), [op.attrs["name"] for op in reads], writes)


def _changed_rows(write: TensorOp) -> tuple[Sequence[Value], int] | None:
    """The rows and indices, and the axis, if a write only scatters those into the old value."""
    (whole,) = write.inputs
    if (scatter := _unshaped(whole)).kind is not tosa.scatter:
        return None
    (base, indices, rows), axis = scatter.inputs, same_axis(scatter.shape, 1, whole.shape)
    read = _unshaped(base)
    if read.kind is not tosa.variable_read or read.attrs["name"] != write.attrs["name"]:
        return None
    indices = indices.inputs[0] if indices.kind is tosa.tile else indices
    is_one_list = indices.size == rows.shape[1] and indices.shape[0] == 1
    return ((rows, indices), axis) if is_one_list and axis is not None else None


def _unshaped(value: Value) -> Value:
    is_view = value.kind in (tosa.reshape, tosa.identity)
    return _unshaped(value.inputs[0]) if is_view else value


def initial_state(module: ModuleOp) -> dict[str, Array]:
    state: dict[str, Array] = {}
    for op in all_ops(module):
        if op.kind is tosa.variable:
            state[op.attrs["name"]] = op.attrs["value"].array
        elif op.kind is tosa.variable_write:  # one that no method reads needs only a place
            value = op.inputs[0]
            state.setdefault(op.attrs["name"], np.zeros(value.shape, value.type.storage))
    return state
