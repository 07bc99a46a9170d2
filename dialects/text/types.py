"""The text of tensor types. Whole types are matched at once: token by token is ten times slower."""

import math
import re
from functools import lru_cache

import numpy as np

from fxdsl.dialects.errors import CompileError, check, unknown_name
from fxdsl.dialects.symbols import parse_dim
from fxdsl.dialects.types import (
    DTYPE_NAMES,
    DTYPES,
    FLOATS,
    DType,
    Quantization,
    Shape,
    TensorType,
    finite_range,
    tensor,
)

TYPE = re.compile(r"tensor<(?:[^<>\n]|<(?:[^<>\n]|<[^<>\n]*>)*+>)*+>")
_DIMENSION = re.compile(r"(?:(\d{1,18})|\{([^{}]*)\})x")
_TENSOR = re.compile(rf"tensor<(?P<sizes>(?:{_DIMENSION.pattern})*)(?P<element>.*)>")
_UNIFORM = re.compile(
    r"!quant\.uniform<(\w+)(?:<(-?\d+):(-?\d+)>)?:(\w+)(?::(\d+|\{[\d:,]+\}))?,(.+)>"
)


def format_float(number: float | np.floating) -> str:
    """The shortest digits that read back alike, with the dot that MLIR needs."""
    digits, e, exponent = str(number).partition("e")
    needs_dot = "." not in digits and math.isfinite(number)
    return digits + ".0" * needs_dot + e + exponent


def format_type(type_: TensorType) -> str:
    element = DTYPE_NAMES[type_.dtype]
    if (quant := type_.quant) is not None:
        storage = DTYPE_NAMES[quant.storage].replace("ui", "u")
        if (quant.lowest, quant.highest) != finite_range(quant.storage):
            storage += f"<{quant.lowest}:{quant.highest}>"
        element = f"!quant.uniform<{storage}:{element}{_format_parameters(quant, type_.shape)}>"
    return f"tensor<{''.join(f'{size}x' for size in type_.shape)}{element}>"


def _format_parameters(quant: Quantization, shape: Shape) -> str:
    pairs = [
        format_float(scale) + (f":{zero_point}" if zero_point else "")
        for scale, zero_point in zip(
            quant.scale.ravel().tolist(), quant.zero_point.ravel().tolist()
        )
    ]
    if quant.per_tensor:
        return f", {pairs[0]}"
    blocks = {axis: shape[axis] // quant.scale.shape[axis] for axis in quant.axes}
    if list(blocks.values()) == [1]:
        return f":{quant.axes[0]}, {{{', '.join(pairs)}}}"
    sizes = ", ".join(f"{axis}:{block}" for axis, block in blocks.items())
    return f":{{{sizes}}}, {nest(pairs, quant.scale.shape, '{}')}"


def nest(items: list[str], shape: Shape, brackets: str) -> str:
    """`items` as nested lists of `shape`."""
    for size in reversed(shape):
        rows = (", ".join(items[start : start + size]) for start in range(0, len(items), size))
        items = [f"{brackets[0]}{row}{brackets[1]}" for row in rows]
    return items[0]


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
