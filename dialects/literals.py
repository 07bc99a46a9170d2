"""The text of attributes, locations and inline data. All of it reads back bit for bit."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import Location
from fxdsl.dialects.types import BOOL, DTYPE_NAMES, FLOATS, Array, DType, format_float, nest

MAX_INLINE_ELEMENTS = 64
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f-\xa0\u2028\u2029\ufeff\ud800-\udfff]|(?<=/)/')


@lru_cache(maxsize=4096)
def quote(text: str) -> str:
    """A string literal. No user's text can end it, break its line or look like a comment."""
    return f'"{_NEEDS_ESCAPE.sub(_escape, text)}"'


def _escape(match: re.Match[str]) -> str:
    return "".join(f"\\{byte:02X}" for byte in match[0].encode(errors="replace"))


def unquote(literal: str) -> str:
    """The text that `quote` was given."""
    unescaped = re.sub(rb"\\(..)", lambda m: bytes([int(m[1], 16)]), literal[1:-1].encode())
    return unescaped.decode(errors="replace")


def format_attrs(attrs: Mapping[str, Any]) -> str:
    return "{" + ", ".join(f"{name} = {format_value(v)}" for name, v in attrs.items()) + "}"


def format_value(value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            text = _format_bits_or_digits(np.float64(value))
            return text if text == "nan" else f"nan({text})"
        case float():
            return format_float(value)
        case str():
            return quote(value)
        case tuple():
            return f"[{', '.join(map(format_value, value))}]"
        case np.dtype():
            return DTYPE_NAMES[value]
        case Constant():
            return f"weights<{quote(value.name)}>"
        case _:
            return str(value)


def format_location(location: Location) -> str:
    if location.others:
        return f"loc(fused[{', '.join(map(_format_place, (location, *location.others)))}])"
    return f"loc({_format_place(location)})"


def _format_place(location: Location) -> str:
    place = f"{quote(location.file)}:{location.line}:{location.column}" if location.file else ""
    if location.module:
        place = f"{quote(location.module)}({place})" if place else quote(location.module)
    return place or "unknown"


def inline_data(constant: Constant) -> Array | None:
    """What stands in `dense<...>`: one element for all, or a few. Other data is named."""
    if constant.size == 0:
        return np.empty(0, constant.dtype)
    if constant.held is not None and constant.splat is not None:
        return np.asarray(constant.splat)
    return constant.held if constant.size <= MAX_INLINE_ELEMENTS else None


def format_dense(array: Array) -> str:
    if array.size == 0:
        return ""
    if array.dtype not in FLOATS:
        return nest([str(element).lower() for element in array.ravel().tolist()], array.shape, "[]")
    return nest([_format_bits_or_digits(element) for element in array.ravel()], array.shape, "[]")


def _format_bits_or_digits(element: Any) -> str:
    text = format_float(element if element.dtype.kind == "f" else np.float32(element))
    if parse_element(text, element.dtype).tobytes() == element.tobytes():
        return text
    return f"0x{int(element.view(f'u{element.itemsize}')):X}"  # a NaN with a sign or payload


def parse_element(word: str, dtype: DType) -> Any:
    if dtype == BOOL:
        return {"true": True, "false": False, "1": True, "0": False}[word]
    if dtype not in FLOATS:
        return np.array(int(word), dtype)
    if word.startswith("0x"):
        return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)
    with np.errstate(over="ignore"):
        element = np.array(float(word), dtype)
    if math.isinf(element) and "inf" not in word.lower():
        raise OverflowError
    return element
