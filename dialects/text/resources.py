"""MLIR's `dense_resource` blobs, which follow the IR between `{-#` and `#-}`.

A blob is a hexadecimal string: 4 bytes of alignment, then the data (mlir/IR/AsmState.h).
"""

import binascii
import re
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError

START, _END = "{-#", "#-}"
KEY = r""""(?:[^"\\\n]|\\.)*+"|[\w$.]++"""
_SECTION = re.compile(r"^[ \t]*\{-#", re.MULTILINE)
_BLOB = re.compile(rf'(?<![\w$.\\])({KEY})\s*:\s*"0x[0-9A-Fa-f]{{8}}')
_BYTES_PER_WRITE = 1 << 20


def key_of(name: str) -> str:
    """A constant's name as a bare identifier, the only key that xDSL reads."""
    key = re.sub(rb"[^\w.]", lambda m: b"$%02X" % m[0][0], name.encode(errors="replace")).decode()
    return key if key[:1].isalpha() else f"_{key}"


def name_of(key: str) -> str:
    escaped = key.strip('"').removeprefix("_").encode()
    name = re.sub(rb"\$([0-9A-F]{2})", lambda m: bytes([int(m[1], 16)]), escaped)
    return name.decode(errors="replace")


def write_blobs(constants: Mapping[str, Constant], stream: BinaryIO) -> None:
    """Writes the section, computing one lazy constant at a time."""
    stream.write(f"\n{START}\n  dialect_resources: {{\n    builtin: {{".encode())
    for index, (key, constant) in enumerate(constants.items()):
        alignment = constant.dtype.itemsize.to_bytes(4, "little").hex()
        stream.write(f'{"," * bool(index)}\n      {key}: "0x{alignment}'.encode())
        data = np.ascontiguousarray(constant.array).reshape(-1).view(np.uint8).data
        for start in range(0, len(data), _BYTES_PER_WRITE):
            stream.write(binascii.b2a_hex(data[start : start + _BYTES_PER_WRITE]))
        stream.write(b'"')
    stream.write(f"\n    }}\n  }}\n{_END}\n".encode())


def take_blobs(text: str, blobs: dict[str, bytes]) -> str:
    """Moves the blobs of a part of the section into `blobs`, and gives the text that is left."""
    kept, position = [], 0
    while (match := _BLOB.search(text, position)) is not None:
        end = text.find('"', match.end())
        try:
            blobs[match[1].strip('"')] = binascii.a2b_hex(
                text[match.end() : end] if end > 0 else "?"
            )
        except ValueError:
            raise CompileError(f"the resource {match[1]} is cut short or damaged") from None
        kept.append(text[position : match.start()])
        position = end + 1
    return "".join((*kept, text[position:]))


def take_section(text: str, blobs: dict[str, bytes]) -> str:
    """`text` with blank lines for its resource section, whose blobs are put into `blobs`."""
    if START not in text or (match := _SECTION.search(text)) is None:
        return text
    section, end, rest = text[match.start() :].partition(_END)
    if not end:
        raise CompileError(f"the resources are cut short: {_END} is missing")
    return text[: match.start()] + "\n" * take_blobs(section, blobs).count("\n") + rest
