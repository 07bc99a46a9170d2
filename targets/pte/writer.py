"""Writing an ExecuTorch program whose methods only call delegates.

ExecuTorch's own emitter needs an edge program, which costs more than our whole compile.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fxdsl.dialects.types import Array, Shape
from fxdsl.targets.flatbuffer import Layout, Table
from fxdsl.targets.pte import schema
from fxdsl.targets.pte.methods import Delegate, Method, Port, Update
from fxdsl.targets.pte.schema import Arena, Plan, tensor_value

_IN_SEGMENT = np.int8(1)
_STATE_SEGMENT = 1  # after that of the constants, which is empty, and before the delegates'


class _State:
    """Mutable buffers, at the same addresses in every method, and their initial values."""

    def __init__(self, initial: Mapping[str, Array]) -> None:
        self.initial = initial
        self.arena, self.data, self.offsets = Arena(), bytearray(), [0]  # entry 0 means no data
        self.tensors: dict[str, Table] = {}
        indices: dict[bytes, int] = {}  # the layers of a cache all start alike
        for name, array in initial.items():
            if (content := array.tobytes()) not in indices:
                indices[content] = len(self.offsets)
                self.offsets.append(len(self.data))
                self.data += content
            place = schema.STATE_ARENA, self.arena.place(array.nbytes)
            self.tensors[name] = tensor_value(
                array.shape, array.dtype, place, initial=indices[content], name=name
            )


def write_pte(methods: Sequence[Method], state: Mapping[str, Array] | None = None) -> bytes:
    """The bytes of a `.pte` file. `state` holds the initial value of each mutable buffer."""
    buffers, file = _State(state or {}), Arena()
    delegates = dict.fromkeys(call.delegate for method in methods for call in method.calls)
    segments = [b"", buffers.data, *(delegate.blob for delegate in delegates)]
    tables = {d: _delegate(d, index) for index, d in enumerate(delegates, _STATE_SEGMENT + 1)}
    program = {
        1: [_MethodWriter(method, buffers).table(tables) for method in methods],
        2: [],
        3: [],
        4: [{0: np.uint64(file.place(len(s))), 1: np.uint64(len(s))} for s in segments],
        5: {0: np.uint32(0), 1: np.zeros(1, np.uint64)},
        6: [{0: np.uint32(_STATE_SEGMENT), 1: np.array(buffers.offsets, np.uint64)}],
    }
    return schema.assemble(Layout(), program, segments)


def _delegate(delegate: Delegate, segment: int) -> Table:
    specs = [{0: key, 1: np.frombuffer(data, np.uint8)} for key, data in delegate.specs.items()]
    return {0: delegate.backend, 1: {0: _IN_SEGMENT, 1: np.uint32(segment)}, 2: specs}


class _MethodWriter:
    def __init__(self, method: Method, state: _State) -> None:
        self.method, self.state = method, state
        self.plan, self.scratch = Plan(method.name), Arena()
        self.offsets: dict[Port, int] = {}
        self.views: dict[tuple[Port, Shape, Shape], int] = {}
        self.buffers: dict[str, int] = {}

    def table(self, delegates: Mapping[Delegate, Table]) -> Table:
        method = self.method
        inputs, outputs = ([*map(self._declared, side)] for side in (method.inputs, method.outputs))
        for delegate, ports in method.calls:
            arguments = [self._view(port, port.type.shape) for port in ports if port.type.size]
            self.plan.call_delegate(delegates[delegate], arguments)
        for update in method.updates:
            self._update(update)
        arenas = [self.scratch.size, *([self.state.arena.size] if self.buffers else [])]
        return self.plan.table(inputs, outputs, arenas)

    def _declared(self, port: Port) -> int:
        """An input or output with the model's axes, over the memory that delegates see."""
        return self._view(port, port.declared_type.shape, port.dim_order)

    def _view(self, port: Port, shape: Shape, dim_order: Shape = ()) -> int:
        if port.state:
            return self._buffer(port.state)
        if port not in self.offsets:
            self.offsets[port] = self.scratch.place(port.type.nbytes)
        if (key := (port, shape, dim_order)) not in self.views:
            place = schema.SCRATCH_ARENA, self.offsets[port]
            self.views[key] = self.plan.add(
                tensor_value(shape, port.type.storage, place, dim_order)
            )
        return self.views[key]

    def _buffer(self, name: str) -> int:
        if name not in self.buffers:
            self.buffers[name] = self.plan.add(self.state.tensors[name])
        return self.buffers[name]

    def _update(self, update: Update) -> None:
        name, rows, indices, axis = update
        plan, buffer, shape = self.plan, self._buffer(name), self.state.initial[name].shape
        if indices is None:
            plan.call_in_place(schema.COPY, buffer, self._view(rows, shape))
            return
        count = indices.type.size
        by_axis = schema.ints([-1] * axis + [self._view(indices, (count,))])  # -1 is None
        plan.call_in_place(
            schema.INDEX_PUT,
            buffer,
            plan.add(schema.value(schema.OPTIONAL_TENSORS, {0: by_axis})),
            self._view(rows, (*shape[:axis], count, *shape[axis + 1 :])),
        )
