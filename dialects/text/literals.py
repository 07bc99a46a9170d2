"""The text of attributes, locations and inline data. All of it reads back bit for bit."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from xdsl.parser import AttrParser

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError, Location
from fxdsl.dialects.symbols import parse_dim
from fxdsl.dialects.text.lexer import match_text
from fxdsl.dialects.text.types import format_float, nest
from fxdsl.dialects.types import BOOL, DTYPE_NAMES, DTYPES, FLOATS, Array, DType, Shape

_WORDS: dict[str, Any] = {"true": True, "false": False, "inf": math.inf, "nan": math.nan, **DTYPES}
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f-\xa0\u2028\u2029\ufeff\ud800-\udfff]|(?<=/)/')
_DIMENSION = re.compile(r"\{([^{}]*)\}")
_ELEMENT = re.compile(r"[^\s,\[\]]+")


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


def format_location(location: Location) -> str:
    place = f"{quote(location.file)}:{location.line}:{location.column}" if location.file else ""
    if location.module:
        place = f"{quote(location.module)}({place})" if place else quote(location.module)
    return f"loc({place or 'unknown'})"


def format_attrs(attrs: Mapping[str, Any]) -> str:
    return "{" + ", ".join(f"{name} = {format_value(v)}" for name, v in attrs.items()) + "}"


def format_value(value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            text = _format_element(np.float64(value))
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


def parse_attrs(parser: AttrParser) -> dict[str, Any]:
    attrs: dict[str, Any] = {}

    def parse_entry() -> None:
        start = parser.pos
        if (name := parser.parse_identifier()) in attrs:
            parser.raise_error(f"attribute '{name}' is given twice", start)
        parser.parse_punctuation("=")
        items = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: _parse_scalar(parser)
        )
        attrs[name] = _parse_scalar(parser) if items is None else tuple(items)

    parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, parse_entry)
    return attrs


def _parse_scalar(parser: AttrParser) -> Any:
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    if (formula := match_text(parser, _DIMENSION)) is not None:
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


def format_dense(array: Array) -> str:
    return nest([_format_element(element) for element in array.ravel()], array.shape, "[]")


def _format_element(element: Any) -> str:
    if element.dtype not in FLOATS:
        return str(element).lower()
    text = format_float(element if element.dtype.kind == "f" else np.float32(element))
    if _parse_element(text, element.dtype).tobytes() == element.tobytes():
        return text
    return f"0x{int(element.view(f'u{element.itemsize}')):X}"  # a NaN with a sign or payload


def parse_dense(text: str, shape: Shape, dtype: DType) -> Array:
    """The array inside `dense<...>`: one element for all, a flat list or nested lists."""
    words, layout = _ELEMENT.findall(text), "".join(_ELEMENT.sub("x", text).split())
    try:
        flat = np.array([_parse_element(word, dtype) for word in words], dtype)
        array = np.broadcast_to(flat[0], shape) if layout == "x" else flat.reshape(shape)
    except (ValueError, ArithmeticError, KeyError, TypeError):
        expected = f"{math.prod(shape)} element(s) of type {DTYPE_NAMES[dtype]}"
        raise CompileError(f"expected {expected}") from None
    if words and layout != "x":
        layouts = (nest(["x"] * len(words), sizes, "[]") for sizes in (shape, flat.shape))
        if layout not in (nested.replace(" ", "") for nested in layouts):
            raise CompileError(f"expected a flat list, or lists nested as {list(shape)}")
    return array


def _parse_element(word: str, dtype: DType) -> Any:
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
