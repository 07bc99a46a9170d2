"""The safetensors format, written a tensor at a time and read in place.

The `safetensors` package needs every tensor in memory to write, and copies each one to read.
"""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import DTYPES, Array

METADATA = "__metadata__"
_CODES = {dtype: name.upper().replace("UI", "U") for name, dtype in DTYPES.items()}
_CODES[DTYPES["i1"]] = "BOOL"
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def _in_order(weights: Mapping[str, Constant]) -> list[tuple[str, Constant]]:
    # The format allows no gaps, so only this order aligns every tensor.
    return sorted(weights.items(), key=lambda item: -item[1].dtype.itemsize)


def encode_header(weights: Mapping[str, Constant], metadata: Mapping[str, str]) -> bytes:
    entries: dict[str, Any] = {METADATA: metadata}
    end = 0
    for name, constant in _in_order(weights):
        start, end = end, end + constant.size * constant.dtype.itemsize
        code = _CODES[constant.dtype]
        entries[name] = {"dtype": code, "shape": constant.shape, "data_offsets": (start, end)}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header


def encode_data(weights: Mapping[str, Constant]) -> Iterator[memoryview]:
    """The bytes that follow the header."""
    for _, constant in _in_order(weights):
        yield np.ascontiguousarray(constant.array).reshape(-1).view(np.uint8).data


def decode(buffer: Any, name: str) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensors, as read-only views of `buffer`, and the metadata."""
    view = memoryview(buffer).toreadonly()
    start = 8 + int.from_bytes(view[:8], "little")
    try:
        entries = json.loads(bytes(view[8:start])) if start <= len(view) else None
        metadata = dict(entries.pop(METADATA, {}))  # pyright: ignore[reportOptionalMemberAccess]
        arrays = {key: _view(view[start:], **entry) for key, entry in entries.items()}  # pyright: ignore
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise CompileError(f"{name} is cut short, or is not in the safetensors format") from None
    return arrays, metadata


def _view(data: memoryview, dtype: str, shape: list[int], data_offsets: list[int]) -> Array:
    start, end = data_offsets
    return np.frombuffer(data[start:end], _DTYPES[dtype], math.prod(shape)).reshape(shape)
