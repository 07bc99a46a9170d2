"""Laying out a flatbuffer whose large arrays are copied just once.

The `flatbuffers` package takes a dozen calls per table and copies the whole buffer as it grows.
Here the layout comes first, from the end of the file backwards, and leaves holes for the arrays.
"""

import struct
from collections.abc import Callable, Sequence

import numpy as np

from fxdsl.dialects.types import Array

MAX_BYTES = 2**31 - 1


class Ref(int):
    """An object in the buffer, known by its distance from the end."""


class Layout:
    """Objects are added before those that refer to them."""

    def __init__(self) -> None:
        self.size = 0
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
        size = 4 + 4 * len(fields)
        vtable = self._add_once(
            struct.pack(f"<{2 + len(fields)}H", 4 + 2 * len(fields), size, *offsets)
        )
        return self._add(self._words(vtable - self.size - size, fields))

    def _words(self, head: int, fields: Sequence[int | None]) -> bytes:
        first = self.size + 4 * len(fields)
        words = [
            first - 4 * slot - field if type(field) is Ref else field or 0
            for slot, field in enumerate(fields)
        ]
        return struct.pack(f"<{1 + len(words)}i", head, *words)

    def hole(self, size: int, fill: Callable[[Array], None]) -> Ref:
        """A vector of `size` bytes, aligned to eight, which `fill` writes in place."""
        self.size += size + -(self.size + size) % 8
        self._holes.append((self.size, size, fill))
        return self._add(struct.pack("<I", size))

    def embed(self, buffer: bytes | bytearray | memoryview) -> Callable[[int], Ref]:
        """Adds a whole flatbuffer, and gives the way from a position in it to a reference."""
        start = self.hole(len(buffer), lambda hole: np.copyto(hole, np.frombuffer(buffer, "u1")))
        return lambda position: Ref(start - 4 - position)

    def finish(self, root: Ref, identifier: bytes) -> memoryview:
        total = self.size + 8 + -self.size % 8
        array = np.zeros(total, np.uint8)
        buffer = array.data
        buffer[:8] = struct.pack("<I4s", total - root, identifier)
        for distance, data in self._pieces:
            buffer[total - distance : total - distance + len(data)] = data
        for distance, size, fill in self._holes:
            fill(array[total - distance :][:size])
        return buffer
