"""Writing an ExecuTorch program in which each method is one delegate call.

ExecuTorch's own emitter needs an edge program, which costs more than our whole compile.
Field positions follow its `program.fbs`.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import DTYPES, Array, TensorType, tensor
from fxdsl.targets.flatbuffer import Table, to_flatbuffer

_SCALAR_CODES = {"ui8": 0, "i8": 1, "i16": 2, "i32": 3, "i64": 4, "f16": 5, "f32": 6, "f64": 7}
_SCALAR_CODES |= {"i1": 11, "bf16": 15, "ui16": 27, "ui32": 28}
SCALAR_TYPES = {DTYPES[name]: code for name, code in _SCALAR_CODES.items()}

_BOOL_VALUE, _TENSOR_VALUE = np.uint8(3), np.uint8(5)
_KERNEL_CALL, _DELEGATE_CALL = np.uint8(1), np.uint8(2)
_IN_SEGMENT = np.int8(1)
_SCRATCH_ARENA, _STATE_ARENA = 1, 2  # the two that a runtime may share between methods
_STATE_SEGMENT = 1  # after that of the constants, which is empty, and before the delegates'
_HEADER = struct.Struct("<4sIQQQ")  # magic, own size, program size, segment base, segments' size
_ALIGNMENT = 256


@dataclass(eq=False)
class Delegate:
    """What a backend loads. Methods that name the same object share one copy of it."""

    backend: str
    blob: bytes | bytearray | memoryview
    specs: Mapping[str, bytes] = field(default_factory=dict)


@dataclass
class Method:
    """The delegate gets the inputs, the state in `reads`, the outputs, then the state in `writes`.

    Tensors without elements are left out of that call.
    """

    name: str
    delegate: Delegate
    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()


class _Layout:
    """Aligned places, one after another."""

    def __init__(self) -> None:
        self.size = 0

    def place(self, size: int) -> int:
        offset = _aligned(self.size)
        self.size = offset + size
        return offset


class _State:
    """Mutable buffers, at the same addresses in every method, and their initial values."""

    def __init__(self, initial: Mapping[str, Array]) -> None:
        self.arena, self.data, self.offsets = _Layout(), bytearray(), [0]  # entry 0 means no data
        self.types = {name: tensor(array.shape, array.dtype) for name, array in initial.items()}
        self.tensors: dict[str, Table] = {}
        indices: dict[bytes, int] = {}  # the layers of a cache all start alike
        for name, array in initial.items():
            if (content := array.tobytes()) not in indices:
                indices[content] = len(self.offsets)
                self.offsets.append(len(self.data))
                self.data += content
            offset = self.arena.place(array.nbytes)
            self.tensors[name] = _tensor(self.types[name], _STATE_ARENA, offset, indices[content])


def write_pte(methods: Sequence[Method], state: Mapping[str, Array] | None = None) -> bytes:
    """The bytes of a `.pte` file. `state` holds the initial value of each mutable buffer."""
    buffers = _State(state or {})
    delegates = list(dict.fromkeys(method.delegate for method in methods))
    segments = [b"", buffers.data, *(delegate.blob for delegate in delegates)]
    layout = _Layout()
    offsets = [layout.place(len(segment)) for segment in segments]
    first = _STATE_SEGMENT + 1
    program = {
        1: [_plan(method, first + delegates.index(method.delegate), buffers) for method in methods],
        2: [],
        3: [],
        4: [{0: np.uint64(at), 1: np.uint64(len(data))} for at, data in zip(offsets, segments)],
        5: {0: np.uint32(0), 1: np.zeros(1, np.uint64)},
        6: [{0: np.uint32(_STATE_SEGMENT), 1: np.array(buffers.offsets, np.uint64)}],
    }
    flat = to_flatbuffer(program, b"ET12")
    # The header goes between the identifier and the tables, so the root's offset moves with them.
    size, root = len(flat) + _HEADER.size, int.from_bytes(flat[:4], "little") + _HEADER.size
    header = _HEADER.pack(b"eh00", _HEADER.size, size, _aligned(size), layout.size)
    parts = [root.to_bytes(4, "little"), flat[4:8], header, flat[8:]]
    for segment in segments:
        parts += [bytes(_aligned(size) - size), segment]
        size = _aligned(size) + len(segment)
    return b"".join(parts)


def _plan(method: Method, segment: int, state: _State) -> Table:
    values: list[Table] = []
    scratch = _Layout()

    def add(value: Table, kind: np.uint8 = _TENSOR_VALUE) -> int:
        values.append({0: kind, 1: value})
        return len(values) - 1

    def plan(types: Iterable[TensorType]) -> list[int]:
        return [add(_tensor(t, _SCRATCH_ARENA, scratch.place(t.nbytes))) for t in types]

    inputs, outputs = plan(method.inputs), plan(method.outputs)
    held = {name: add(state.tensors[name]) for name in (*method.reads, *method.writes)}
    # A delegate may write a result before it has read every argument, so new state is copied.
    updates = plan(state.types[name] for name in method.writes)
    arguments = [*inputs, *(held[name] for name in method.reads), *outputs, *updates]
    filled = [index for index in arguments if values[index][1][2].all()]
    calls = [_call(_DELEGATE_CALL, filled)]
    non_blocking = add({0: np.False_}, _BOOL_VALUE)
    for name, update in zip(method.writes, updates):
        calls.append(_call(_KERNEL_CALL, [held[name], update, non_blocking, held[name]]))
    specs = [{0: k, 1: np.frombuffer(v, np.uint8)} for k, v in method.delegate.specs.items()]
    return {
        0: method.name,
        1: {0: "", 1: ""},
        2: values,
        3: _ints(inputs),
        4: _ints(outputs),
        5: [{0: _ints(inputs), 1: _ints(outputs), 2: calls}],
        6: [{0: "aten::copy_", 1: ""}] if method.writes else [],
        7: [{0: method.delegate.backend, 1: {0: _IN_SEGMENT, 1: np.uint32(segment)}, 2: specs}],
        8: np.array([0, scratch.size, *([state.arena.size] if state.tensors else [])], np.int64),
    }


def _tensor(type_: TensorType, arena: int, offset: int, data_index: int = 0) -> Table:
    if max(type_.shape, default=0) >= 1 << 31:
        raise CompileError(f"a .pte file cannot hold {type_}: each axis must be below 2^31")
    high, low = divmod(offset, 1 << 32)
    return {
        0: np.int8(SCALAR_TYPES[type_.storage]),
        2: _ints(type_.shape),
        3: np.arange(type_.rank, dtype=np.uint8),
        5: np.uint32(data_index),
        6: {0: np.uint32(arena), 1: np.uint32(low), 2: np.uint32(high)},
    }


def _call(kind: np.uint8, arguments: Sequence[int]) -> Table:
    return {0: kind, 1: {0: np.int32(0), 1: _ints(arguments)}}


def _ints(numbers: Sequence[int]) -> Array:
    return np.array(numbers, np.int32)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
