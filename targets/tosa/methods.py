"""A model's methods as ExecuTorch delegates, which hold one graph each and keep no state."""

from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import Function, all_ops, functions, methods
from fxdsl.dialects.types import Array
from fxdsl.targets.dim_orders import ports_of
from fxdsl.targets.pte import Call, Delegate, Method, Port, Update
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.boundary import settle_boundaries
from fxdsl.targets.tosa.writer import write

_VARIABLE_OPS = (tosa.variable, tosa.variable_read, tosa.variable_write)


class Graph(NamedTuple):
    """One method in a file of its own. Its variables are its last inputs and outputs."""

    source: Function
    module: ModuleOp
    file: memoryview
    reads: list[str]
    writes: list[str]

    def method(self, delegate: Delegate) -> Method:
        (function,), (inputs, outputs) = methods(self.module), ports_of(self.source)
        held = [Port(v.type, state=n) for n, v in zip(self.reads, function.inputs[len(inputs) :])]
        written = [Port(value.type) for value in function.outputs[len(outputs) :]]
        call = Call(delegate, [*inputs, *held, *outputs, *written])
        updates = [Update(name, port) for name, port in zip(self.writes, written)]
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
    writes = [op for op in accesses if op.kind is tosa.variable_write]
    for op in reads:
        argument = function.block.insert_arg(op.output.type, len(function.inputs))
        op.output.replace_all_uses_with(argument)
    Function(function.op).set_outputs([*function.outputs, *(op.inputs[0] for op in writes)])
    for op in accesses:
        function.block.erase_op(op)
    settle_boundaries(module)
    names = ([op.attrs["name"] for op in ops] for ops in (reads, writes))
    return Graph(source, module, write(module), *names)


def initial_state(module: ModuleOp) -> dict[str, Array]:
    state: dict[str, Array] = {}
    for op in all_ops(module):
        if op.kind is tosa.variable:
            state[op.attrs["name"]] = op.attrs["value"].array
        elif op.kind is tosa.variable_write:  # one that no method reads needs only a place
            value = op.inputs[0]
            state.setdefault(op.attrs["name"], np.zeros(value.shape, value.type.storage))
    return state
