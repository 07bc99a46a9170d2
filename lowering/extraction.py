"""Copying some ops of a function into a module of their own."""

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import Function, all_ops, functions
from fxdsl.dialects.ir import TensorOp, Value


def extract(
    ops: Sequence[TensorOp], outputs: Sequence[Value], name: str = "forward"
) -> tuple[ModuleOp, list[Value]]:
    """A module that computes `outputs` with `ops`, and the values that its inputs stand for.

    `ops` are in program order. The constants and private functions that they use come along.
    """
    made = {result for op in ops for result in op.outputs}
    used = dict.fromkeys((*(value for op in ops for value in op.inputs), *outputs))
    outside = [value for value in used if value not in made]
    inputs = [value for value in outside if value.constant is None]
    function = Function.create(name, [value.type for value in inputs])
    copies = dict(zip(inputs, function.inputs))
    for op in (*(value.producer for value in outside if value.constant), *ops):
        operands, types = [copies[v] for v in op.inputs], [v.type for v in op.outputs]
        copy = op.kind.op_class(operands, types, op.attrs, op.location)
        function.block.add_op(copy)
        copies.update(zip(op.outputs, copy.outputs))
    function.set_outputs([copies[value] for value in outputs])
    return ModuleOp([*(callee.op.clone() for callee in _callees(ops)), function.op]), inputs


def _callees(ops: Sequence[TensorOp]) -> list[Function]:
    if not (names := _names_in(ops)):
        return []
    module = ops[0].get_toplevel_object()
    assert isinstance(module, ModuleOp)
    callees = []
    for function in reversed(functions(module)):  # a body stands above its users
        if function.is_private and function.name in names:
            callees.append(function)
            names |= _names_in(function.ops)
    return callees[::-1]


def _names_in(ops: Iterable[TensorOp]) -> set[str]:
    return {value for op in ops for value in op.attrs.values() if isinstance(value, str)}


def can_interpret(op: TensorOp) -> bool:
    return op.kind.reference is not None or op.kind.is_constant or op.kind.dialect == "nn"


def is_interpretable(module: ModuleOp) -> bool:
    return all(map(can_interpret, all_ops(module)))


def count_ops(module: ModuleOp) -> int:
    """How many ops compute or move something: constants are not counted."""
    return sum(not op.kind.is_constant for op in all_ops(module))
