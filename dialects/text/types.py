"""Parsing tensor types. A whole type is matched at once: token by token is ten times slower."""

import re
from functools import lru_cache
from typing import NoReturn

import numpy as np
from xdsl.ir import BuiltinAttribute, Data, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from fxdsl.dialects.errors import CompileError, check, unknown_name
from fxdsl.dialects.symbols import parse_dim
from fxdsl.dialects.types import (
    DTYPES,
    FLOATS,
    DType,
    Quantization,
    Shape,
    TensorType,
    tensor,
)

TYPE = re.compile(r"tensor<(?:[^<>\n]|<(?:[^<>\n]|<[^<>\n]*>)*+>)*+>")
_DIMENSION = re.compile(r"(?:(\d{1,18})|\{([^{}]*)\})x")
_TENSOR = re.compile(rf"tensor<(?P<sizes>(?:{_DIMENSION.pattern})*)(?P<element>.*)>")
_UNIFORM = re.compile(
    r"!quant\.uniform<(\w+)(?:<(-?\d+):(-?\d+)>)?:(\w+)(?::(\d+|\{[\d:,]+\}))?,(.+)>"
)


class WrittenType(Data[str], BuiltinAttribute, TypeAttribute):
    """A tensor type that only the generic form has: with `?`, `i4`, `i48` or `index`."""

    name = "nn.written_type"
    pattern = re.compile(r"\?|[<x](?:i4|i48|index)>$")

    @property
    def bits(self) -> int | None:
        """The width of an integer that NumPy lacks."""
        return int(match[1]) if (match := re.search(r"i(48?)>$", self.data)) else None

    def widened(self) -> str:
        """The text, with the element type that holds such an integer."""
        return re.sub(r"(i48|index)>$", "i64>", re.sub(r"i4>$", "i8>", self.data))

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(self.data)

    print_parameter = print_builtin

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> NoReturn:
        parser.raise_error("write this type as tensor<...>")


def parse_type(text: str) -> TensorType:
    return _parse_type(text) if "!" in text else _parse_plain_type(text)


def _parse_type(text: str) -> TensorType:
    dimensions, element = _TENSOR.fullmatch(text.replace(" ", "")).group("sizes", "element")  # pyright: ignore
    sizes = _DIMENSION.findall(dimensions)
    shape = tuple(int(digits) if digits else parse_dim(formula) for digits, formula in sizes)
    check(not any(isinstance(n, int) and n < 0 for n in shape), "a size cannot be negative")
    if not element.startswith("!"):
        return tensor(shape, _dtype(element))
    if (match := _UNIFORM.fullmatch(element)) is None:
        raise CompileError("expected a type such as !quant.uniform<i8:f32, 0.5:-3>")
    storage, lowest, highest, expressed, axes, parameters = match.groups()
    check(_dtype(expressed) in FLOATS, "a quantized type stands for a float type")
    try:
        pairs = [pair.partition(":") for pair in re.findall(r"[^{},]+", parameters)]
        counts = _parameter_shape(axes, shape)
        scale = np.reshape([float(scale) for scale, _, _ in pairs], counts)
        zero_point = np.array([int(zero or 0) for _, _, zero in pairs], np.int64).reshape(counts)
        limits = (int(lowest), int(highest)) if lowest else None
    except (ValueError, IndexError, ArithmeticError):
        raise CompileError("the scales are not numbers, or do not fit the axes") from None
    quant = Quantization.of(_dtype(re.sub(r"^u(?=\d)", "ui", storage)), scale, zero_point, limits)
    return tensor(shape, _dtype(expressed), quant)


_parse_plain_type = lru_cache(maxsize=4096)(_parse_type)


def _parameter_shape(axes: str | None, shape: Shape) -> Shape:
    if axes is None:
        return ()
    counts = [1] * len(shape)
    for entry in axes.strip("{}").split(","):
        axis, _, block = entry.partition(":")
        counts[int(axis)] = shape[int(axis)] // int(block or 1)
    return tuple(counts)


def _dtype(name: str) -> DType:
    if name not in DTYPES:
        raise unknown_name("element type", name, DTYPES)
    return DTYPES[name]
