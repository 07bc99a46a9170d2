"""Changes to a finished `.pte` file. A new root table refers to all that stays as it is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import Shape
from fxdsl.targets.flatbuffer import Layout, Reader, Table
from fxdsl.targets.pte import schema
from fxdsl.targets.pte.methods import Port
from fxdsl.targets.pte.reader import DeclaredMethod, Program, Tensor
from fxdsl.targets.pte.schema import Arena, Plan, tensor_value

INITIAL_STATE = "get_initial_state"
"""The method that gives the buffers which all others take as their last arguments."""

_PROGRAM_FIELDS, _PLAN_FIELDS = range(1, 8), range(10)  # those that are references


class _Editor:
    def __init__(self, pte: bytes) -> None:
        self.program, self.layout = Program(pte), Layout()
        self.kept = self.layout.embed(self.program.flatbuffer, schema.ALIGNMENT)
        self.plans: dict[str, Any] = {
            name: self.kept(method.table.position) for name, method in self.program.methods.items()
        }

    def fields(self, table: Reader, slots: Sequence[int]) -> Table:
        return {slot: self.kept(at) for slot in slots if (at := table.target(slot))}

    def values(self, method: DeclaredMethod) -> list[Any]:
        return [self.kept(table.position) for table in method.table.tables(2)]

    def add(self, name: str, plan: Table) -> None:
        if name in self.plans:
            raise CompileError(f"the program has a method '{name}' already; rename that one")
        self.plans[name] = plan

    def finish(self) -> bytes:
        old = self.program.table
        root = {0: np.uint32(old.scalar(0, np.uint32)), **self.fields(old, _PROGRAM_FIELDS)}
        root[1] = list(self.plans.values())
        return schema.assemble(self.layout, root, [self.program.segments])


def with_constant_methods(pte: bytes, constants: Mapping[str, Any]) -> bytes:
    """Adds a method for each constant, which gives it. A list gives one output for each item."""
    if not constants:
        return pte
    editor = _Editor(pte)
    for name, constant in constants.items():
        plan = Plan(str(name))
        items = constant if isinstance(constant, list | tuple) else [constant]
        outputs = [plan.add(_scalar(name, item)) for item in items]
        editor.add(plan.name, plan.table([], outputs, []))
    return editor.finish()


def _scalar(method: str, item: Any) -> Table:
    match item.item() if isinstance(item, np.generic) else item:
        case bool(flag):
            return schema.value(schema.BOOL, {0: np.bool_(flag)})
        case int(number) if -(1 << 63) <= number < 1 << 63:
            return schema.value(schema.INT, {0: np.int64(number)})
        case float(number):
            return schema.value(schema.DOUBLE, {0: np.float64(number)})
        case str(text):
            return schema.value(schema.STRING, {0: text})
    raise CompileError(
        f"constant method '{method}' can give a bool, an int64, a float, a string "
        f"or a list of those, not {item!r}"
    )


def with_dim_orders(pte: bytes, orders: Mapping[str, Sequence[Sequence[Shape]]]) -> bytes:
    """Declares inputs and outputs whose axes are those in memory with the model's own instead.

    `orders` has the dim orders of each method's inputs, and those of its outputs.
    """
    if not any(order for sides in orders.values() for side in sides for order in side):
        return pte
    editor = _Editor(pte)
    for name, sides in orders.items():
        method = editor.program.methods[name]
        values, ends = editor.values(method), [[*method.input_indices], [*method.output_indices]]
        for indices, side in zip(ends, sides):
            for position, order in ((p, order) for p, order in enumerate(side) if order):
                stored = method.tensors[indices[position]]
                type_, place = Port(stored.type, order).declared_type, (stored.arena, stored.offset)
                indices[position] = len(values)
                values.append(tensor_value(type_.shape, type_.dtype, place, order))
        changes = {2: values, 3: schema.ints(ends[0]), 4: schema.ints(ends[1])}
        editor.plans[name] = editor.fields(method.table, _PLAN_FIELDS) | changes
    return editor.finish()


def with_state_arguments(pte: bytes) -> bytes:
    """Makes the buffers that several methods use the last arguments of every method.

    ExecuTorch's `Module` gives each method arenas of its own, unless `share_memory_arenas` is set
    (`extension/module/module.cpp`), so one method would never see what another wrote there. An
    argument without a planned place is the caller's own memory, which all methods then update.
    """
    editor = _Editor(pte)
    methods = editor.program.methods.values()
    uses = Counter(name for method in methods for name in method.buffers)
    shared = {name: b for m in methods for name, b in m.buffers.items() if uses[name] > 1}
    if not shared:
        return pte
    for method in methods:
        editor.plans[method.name] = _taking_state(editor, method, shared)
    editor.add(INITIAL_STATE, _giving_state(shared, max(sum(m.arenas[1:2]) for m in methods)))
    return editor.finish()


def _taking_state(editor: _Editor, method: DeclaredMethod, shared: Mapping[str, Tensor]) -> Table:
    values = editor.values(method)
    own = {buffer.name: index for index, buffer in method.tensors.items()}
    for name, buffer in shared.items():
        if own.setdefault(name, len(values)) == len(values):
            values.append(None)
        values[own[name]] = tensor_value(buffer.type.shape, buffer.type.dtype, None, name=name)
    ends = [
        buffer.offset + buffer.type.nbytes
        for buffer in method.tensors.values()
        if buffer.arena == schema.STATE_ARENA and buffer.name not in shared
    ]
    return editor.fields(method.table, _PLAN_FIELDS) | {
        2: values,
        3: schema.ints([*method.input_indices, *(own[name] for name in shared)]),
        8: schema.arena_sizes([*method.arenas[:1], max(ends, default=0), *method.arenas[2:]]),
    }


def _giving_state(shared: Mapping[str, Tensor], arena_size: int) -> Table:
    """The buffers keep their places. Each call resets them, from copies that are never written."""
    plan, arena, outputs = Plan(INITIAL_STATE), Arena(), []
    arena.place(arena_size)
    sources: dict[Any, int] = {}
    for name, buffer in shared.items():
        shape, dtype, key = buffer.type.shape, buffer.type.dtype, (buffer.type, buffer.initial)
        if key not in sources:
            place = schema.STATE_ARENA, arena.place(buffer.type.nbytes)
            sources[key] = plan.add(tensor_value(shape, dtype, place, initial=buffer.initial))
        place = schema.STATE_ARENA, buffer.offset
        outputs.append(plan.add(tensor_value(shape, dtype, place, (), buffer.initial, name)))
        if buffer.type.size:
            plan.call_in_place(schema.COPY, outputs[-1], sources[key])
    return plan.table([], outputs, [0, arena.size])
