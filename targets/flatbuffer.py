"""Writing a small flatbuffer from plain data, with no generated classes and no `flatc`."""

from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import number_types

Table = dict[int, Any]
"""Fields by their position in the schema, where a union takes two: its type, then its value.

A field is a NumPy scalar, a NumPy vector, a string, a table or a list of tables.
"""

_NUMBER_TYPES = {
    np.dtype(flags.name): flags
    for flags in vars(number_types).values()
    if getattr(flags, "name", None) in np.sctypeDict
}


def to_flatbuffer(root: Table, identifier: bytes | None = None) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_add(builder, root), identifier)
    return bytes(builder.Output())


def _add(builder: flatbuffers.Builder, item: Any) -> int:
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, np.ndarray):
        return builder.CreateNumpyVector(item)
    if isinstance(item, list):
        offsets = [_add(builder, element) for element in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    nested = {slot: _add(builder, v) for slot, v in item.items() if not isinstance(v, np.generic)}
    builder.StartObject(max(item, default=-1) + 1)
    for slot, value in item.items():
        if slot in nested:
            builder.PrependUOffsetTRelativeSlot(slot, nested[slot], 0)
        else:
            builder.PrependSlot(_NUMBER_TYPES[value.dtype], slot, value.item(), None)
    return builder.EndObject()
