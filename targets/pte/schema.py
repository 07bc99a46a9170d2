"""The tables of a `.pte` file. Field positions follow ExecuTorch's `schema/program.fbs`."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import DTYPES, Array, DType, Shape
from fxdsl.targets.flatbuffer import Bytes, Layout, Table

_SCALAR_CODES = {"ui8": 0, "i8": 1, "i16": 2, "i32": 3, "i64": 4, "f16": 5, "f32": 6, "f64": 7}
_SCALAR_CODES |= {"i1": 11, "bf16": 15, "ui16": 27, "ui32": 28}
SCALAR_TYPES = {DTYPES[name]: code for name, code in _SCALAR_CODES.items()}

INT, BOOL, DOUBLE, TENSOR, STRING, OPTIONAL_TENSORS = 2, 3, 4, 5, 6, 11  # of `KernelTypes`
KERNEL_CALL, DELEGATE_CALL = 1, 2
SCRATCH_ARENA, STATE_ARENA = 1, 2  # the two that a runtime may share between methods
COPY, INDEX_PUT = "aten::copy_", "aten::index_put_"

HEADER = struct.Struct("<4sIQQQ")
"""`schema/extended_header.h`: magic, own size, program size, segment base, segments' size."""
HEADER_MAGIC = b"eh00"
ALIGNMENT = 256


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Arena:
    """Aligned places, one after another."""

    def __init__(self) -> None:
        self.size = 0

    def place(self, size: int) -> int:
        offset = aligned(self.size)
        self.size = offset + size
        return offset


def ints(numbers: Sequence[int]) -> Array:
    return np.array(numbers, np.int32)


def value(kind: int, content: Any) -> Table:
    """An `EValue`."""
    return {0: np.uint8(kind), 1: content}


def tensor_value(
    shape: Shape,
    dtype: DType,
    place: tuple[int, int] | None,
    dim_order: Shape = (),
    initial: int = 0,
    name: str = "",
) -> Table:
    """`place` is an arena and an offset; without one, the caller's own memory is used.

    `initial` is the index of the data that loading the method puts there, and 0 for none.
    """
    if max(shape, default=0) >= 1 << 31:
        raise CompileError(f"a .pte file cannot hold the shape {shape}: each axis ends at 2^31")
    table: Table = {
        0: np.int8(SCALAR_TYPES[dtype]),
        2: ints(shape),
        3: np.array(dim_order or range(len(shape)), np.uint8),
        5: np.uint32(initial),
    }
    if place is not None:
        high, low = divmod(place[1], 1 << 32)
        table[6] = {0: np.uint32(place[0]), 1: np.uint32(low), 2: np.uint32(high)}
    if name:
        table[9] = {1: name}
    return value(TENSOR, table)


class Plan:
    """An `ExecutionPlan` under construction."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.values: list[Table] = []
        self.delegates: list[Table] = []
        self._instructions: list[Table] = []
        self._operators: dict[str, int] = {}

    def add(self, evalue: Table) -> int:
        self.values.append(evalue)
        return len(self.values) - 1

    def call_delegate(self, delegate: Table, arguments: Sequence[int]) -> None:
        self._instruct(DELEGATE_CALL, len(self.delegates), arguments)
        self.delegates.append(delegate)

    def call_in_place(self, operator: str, tensor: int, *arguments: int) -> None:
        """For `COPY` and `INDEX_PUT`, which end in a flag and give back their first argument."""
        index = self._operators.setdefault(operator, len(self._operators))
        flag = self.add(value(BOOL, {0: np.False_}))
        self._instruct(KERNEL_CALL, index, [tensor, *arguments, flag, tensor])

    def _instruct(self, kind: int, index: int, arguments: Sequence[int]) -> None:
        self._instructions.append({0: np.uint8(kind), 1: {0: np.int32(index), 1: ints(arguments)}})

    def table(self, inputs: Sequence[int], outputs: Sequence[int], arenas: Sequence[int]) -> Table:
        return {
            0: self.name,
            1: {0: "", 1: ""},
            2: self.values,
            3: ints(inputs),
            4: ints(outputs),
            5: [{0: ints(inputs), 1: ints(outputs), 2: self._instructions}],
            6: [{0: name, 1: ""} for name in self._operators],
            7: self.delegates,
            8: arena_sizes(arenas),
        }


def arena_sizes(sizes: Sequence[int]) -> Array:
    return np.array([0, *sizes], np.int64)  # arenas count from one


def assemble(layout: Layout, program: Table, segments: Sequence[Bytes]) -> bytes:
    """The file: the `Program`, and then each segment at the next aligned offset."""
    flat = layout.finish(layout.add(program), b"ET12", HEADER.size)
    parts: list[Bytes] = [flat]
    size = len(flat)
    for segment in segments:
        parts += [bytes(aligned(size) - size), segment]
        size = aligned(size) + len(segment)
    base = aligned(len(flat))
    HEADER.pack_into(flat, 8, HEADER_MAGIC, HEADER.size, len(flat), base, size - base)
    return b"".join(parts)
