"""Writing and reading flatbuffers with no generated classes and no `flatc`.

The `flatbuffers` package's builder takes a dozen calls per table and copies the whole buffer as it
grows. Here the layout comes first, from the end of the file backwards, and leaves holes into which
large arrays are copied once. The format is that of FlatBuffers' `docs/source/internals.md`.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from flatbuffers import table as flat

from fxdsl.dialects.types import Array

MAX_BYTES = 2**31 - 1

Bytes = bytes | bytearray | memoryview
Table = dict[int, Any]
"""Fields by their position in the schema, where a union takes two: its type, then its value.

A field is a NumPy scalar, a NumPy vector, a string, a `Ref`, a table or a list of tables.
"""


class Ref(int):
    """An object in the buffer, known by its distance from the end."""


class Layout:
    """Objects are added before those that refer to them."""

    def __init__(self) -> None:
        self.size, self._alignment = 0, 8
        self._pieces: list[tuple[int, bytes]] = []
        self._holes: list[tuple[int, int, Callable[[Array], None]]] = []
        self._shared: dict[bytes, Ref] = {}

    def _add(self, data: bytes) -> Ref:
        self.size += len(data) + -len(data) % 4
        self._pieces.append((self.size, data))
        return Ref(self.size)

    def _add_once(self, data: bytes) -> Ref:
        return self._shared.get(data) or self._shared.setdefault(data, self._add(data))

    def string(self, text: str) -> Ref:
        data = text.encode()
        return self._add_once(struct.pack("<I", len(data)) + data + b"\0")

    def integers(self, values: Sequence[int]) -> Ref:
        return self._add_once(struct.pack(f"<I{len(values)}i", len(values), *values))

    def vector(self, items: Sequence[Ref]) -> Ref:
        return self._add(self._words(len(items), items))

    def table(self, *fields: int | None) -> Ref:
        """A table with these fields in the schema's order. None leaves a field out.

        Each takes four bytes: in little-endian order, a narrower field reads the same from them.
        """
        offsets = [0 if field is None else 4 + 4 * slot for slot, field in enumerate(fields)]
        return self._table(offsets, fields)

    def _table(self, offsets: Sequence[int], words: Sequence[int | None], unit: int = 4) -> Ref:
        size = 4 + 4 * len(words)
        vtable = self._add_once(
            struct.pack(f"<{2 + len(offsets)}H", 4 + 2 * len(offsets), size, *offsets)
        )
        self.size += -self.size % unit
        return self._add(self._words(vtable - self.size - size, words))

    def add(self, item: Any) -> Ref:
        """Adds plain data: a `Table`, or any of its fields but a scalar."""
        if isinstance(item, Ref):
            return item
        if isinstance(item, str):
            return self.string(item)
        if isinstance(item, np.ndarray):
            return self.array(item)
        if isinstance(item, list):
            return self.vector([self.add(element) for element in item])
        unit = max([4, *(v.itemsize for v in item.values() if isinstance(v, np.generic))])
        offsets, words = [0] * (max(item, default=-1) + 1), []
        for slot, value in item.items():
            offsets[slot] = 4 + 4 * len(words)
            if isinstance(value, np.generic):
                words += struct.unpack(f"<{unit // 4}i", value.tobytes().ljust(unit, b"\0"))
            else:
                words += [self.add(value), None][: unit // 4]
        return self._table(offsets, words, unit)

    def _words(self, head: int, fields: Sequence[int | None]) -> bytes:
        first = self.size + 4 * len(fields)
        words = [
            first - 4 * slot - field if type(field) is Ref else field or 0
            for slot, field in enumerate(fields)
        ]
        return struct.pack(f"<{1 + len(words)}i", head, *words)

    def hole(
        self, size: int, fill: Callable[[Array], None], alignment: int = 8, item_size: int = 1
    ) -> Ref:
        """A vector of `size` bytes, which `fill` writes in place."""
        self.size += size + -(self.size + size) % alignment
        self._alignment = max(self._alignment, alignment)
        self._holes.append((self.size, size, fill))
        return self._add(struct.pack("<I", size // item_size))

    def array(self, array: Array, alignment: int = 8) -> Ref:
        data = array.ravel().view(np.uint8)
        return self.hole(data.size, lambda hole: np.copyto(hole, data), alignment, array.itemsize)

    def embed(self, buffer: Bytes, alignment: int = 8) -> Callable[[int], Ref]:
        """Adds a whole flatbuffer, and gives the way from a position in it to a reference."""
        start = self.array(np.frombuffer(buffer, np.uint8), alignment)
        return lambda position: Ref(start - 4 - position)

    def finish(self, root: Ref, identifier: bytes = b"", reserved: int = 0) -> memoryview:
        """The buffer, with `reserved` free bytes after its identifier."""
        total = self.size + 8 + reserved
        total += -total % self._alignment
        array = np.zeros(total, np.uint8)
        buffer = array.data
        buffer[:8] = struct.pack("<I4s", total - root, identifier)
        for distance, data in self._pieces:
            buffer[total - distance : total - distance + len(data)] = data
        for distance, size, fill in self._holes:
            fill(array[total - distance :][:size])
        return buffer


def to_flatbuffer(root: Table, identifier: bytes = b"") -> bytes:
    layout = Layout()
    return bytes(layout.finish(layout.add(root), identifier))


class Reader:
    """One table of a flatbuffer, with fields by position. An absent field reads as empty."""

    def __init__(self, data: Bytes, position: int) -> None:
        self.data, self.position = data, position
        self._table = flat.Table(data, position)

    @classmethod
    def root(cls, data: Bytes) -> Self:
        return cls(data, struct.unpack_from("<I", data)[0])

    def _place(self, slot: int) -> int:
        offset = self._table.Offset(4 + 2 * slot)
        return offset and self.position + offset

    def target(self, slot: int) -> int:
        """The position of the object that a field refers to, or 0."""
        return (place := self._place(slot)) and self._table.Indirect(place)

    def scalar(self, slot: int, dtype: Any) -> Any:
        place = self._place(slot)
        return place and np.frombuffer(self.data, dtype, 1, place).item()

    def array(self, slot: int, dtype: Any) -> Array:
        start = self.target(slot)
        count = start and struct.unpack_from("<I", self.data, start)[0]
        return np.frombuffer(self.data, dtype, count, start + 4)

    def string(self, slot: int) -> str:
        return self.array(slot, np.uint8).tobytes().decode()

    def table(self, slot: int) -> "Reader":
        return Reader(self.data, at) if (at := self.target(slot)) else Reader.root(_EMPTY_TABLE)

    def tables(self, slot: int) -> list["Reader"]:
        first, offsets = self.target(slot) + 4, self.array(slot, np.uint32).tolist()
        return [Reader(self.data, first + 4 * i + offset) for i, offset in enumerate(offsets)]


_EMPTY_TABLE = to_flatbuffer({})
