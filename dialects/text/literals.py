"""Parsing the attributes and inline data of the readable syntax."""

import binascii
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.literals import parse_element
from fxdsl.dialects.symbols import parse_dim
from fxdsl.dialects.types import BOOL, DTYPE_NAMES, DTYPES, Array, DType, Shape, nest
from fxdsl.dialects.xdsl_internals import TextParser

_WORDS: dict[str, Any] = {"true": True, "false": False, "inf": math.inf, "nan": math.nan, **DTYPES}
_DIMENSION = re.compile(r"\{([^{}]*)\}")
_ELEMENT = re.compile(r"[^\s,\[\]]+")


def parse_attrs(parser: TextParser, parse_data: Callable[[], Constant | None]) -> dict[str, Any]:
    attrs: dict[str, Any] = {}

    def parse_entry() -> None:
        start = parser.pos
        if (name := parser.parse_identifier()) in attrs:
            parser.raise_error(f"attribute '{name}' is given twice", start)
        parser.parse_punctuation("=")
        items = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: _parse_scalar(parser)
        )
        attrs[name] = (parse_data() or _parse_scalar(parser)) if items is None else tuple(items)

    parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, parse_entry)
    return attrs


def _parse_scalar(parser: TextParser) -> Any:
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    if (formula := parser.match(_DIMENSION)) is not None:
        return parse_dim(formula[1])
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    start = parser.pos
    if (word := parser.parse_optional_identifier()) is None:
        return sign * parser.parse_number()
    if word not in _WORDS or (sign < 0 and word != "inf"):
        parser.raise_error("expected a number, string, list, boolean or element type", start)
    if word == "nan" and parser.parse_optional_punctuation("("):
        bits = parser.parse_integer()
        parser.parse_punctuation(")")
        return np.uint64(bits).view(np.float64).item()
    return _WORDS[word] if sign > 0 else -math.inf


def parse_dense(text: str, shape: Shape, dtype: DType) -> Array:
    """The array inside `dense<...>`: one element for all, a flat list or nested lists."""
    words, layout = _ELEMENT.findall(text), "".join(_ELEMENT.sub("x", text).split())
    try:
        flat = np.array([parse_element(word, dtype) for word in words], dtype)
        array = np.broadcast_to(flat[0], shape) if layout == "x" else flat.reshape(shape)
    except (ValueError, ArithmeticError, KeyError, TypeError):
        expected = f"{math.prod(shape)} element(s) of type {DTYPE_NAMES[dtype]}"
        raise CompileError(f"expected {expected}") from None
    if words and layout != "x":
        layouts = (nest(["x"] * len(words), sizes, "[]") for sizes in (shape, flat.shape))
        if layout not in (nested.replace(" ", "") for nested in layouts):
            raise CompileError(f"expected a flat list, or lists nested as {list(shape)}")
    return array


def parse_hexadecimal(digits: str, shape: Shape, dtype: DType, bits: int) -> Array:
    """The array inside `dense<"0x...">`: the bytes of one element or of all, of `bits` each."""
    raw, size = np.frombuffer(binascii.a2b_hex(digits), np.uint8), math.prod(shape)
    widths = {dtype.itemsize, (bits + 7) // 8}  # xDSL pads an i48 to 8 bytes, and MLIR does not
    count = next((n for n in (size, 1) if n and raw.size in [n * w for w in widths]), None)
    if dtype == BOOL and count != size and raw.size == (size + 7) // 8:  # as before LLVM 23
        return np.unpackbits(raw, count=size, bitorder="little").astype(BOOL).reshape(shape)
    if count is None:
        raise CompileError(f"expected the bytes of {size} element(s) of {bits} bits")
    padded = np.zeros((count, dtype.itemsize), np.uint8)
    padded[:, : raw.size // count] = raw.reshape(count, -1)
    flat = padded.astype(BOOL).ravel() if dtype == BOOL else padded.view(dtype).ravel()
    if dtype != BOOL and (unused := 8 * dtype.itemsize - bits):
        flat = flat << unused >> unused
    return flat.reshape(shape) if count == size else np.broadcast_to(flat[0], shape)
