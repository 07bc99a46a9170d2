"""Tensor types. Element types are NumPy dtypes, so the IR and its arrays share one vocabulary."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NoReturn, Self

import ml_dtypes
import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import BuiltinAttribute, Data, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from fxdsl.dialects.errors import check

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL, I8, I16, I32, I64 = map(np.dtype, ("bool", "int8", "int16", "int32", "int64"))
U8, U16, U32 = map(np.dtype, ("uint8", "uint16", "uint32"))
F16, BF16, F32, F64 = (np.dtype(name) for name in ("float16", "bfloat16", "float32", "float64"))

DTYPES: dict[str, DType] = {
    **{"i1": BOOL, "i8": I8, "i16": I16, "i32": I32, "i64": I64},
    **{"ui8": U8, "ui16": U16, "ui32": U32, "f16": F16, "bf16": BF16, "f32": F32, "f64": F64},
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
FLOATS = frozenset({F16, BF16, F32, F64})
HALVES = frozenset({F16, BF16})
INTEGERS = frozenset(DTYPES.values()) - FLOATS - {BOOL}


def finite_range(dtype: DType) -> tuple[float, float]:
    """The lowest and highest finite value of `dtype`."""
    if dtype in FLOATS:
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


@dataclass(frozen=True, eq=False)
class Quantization:
    """`real = (stored - zero_point) * scale`, with `stored` from `lowest` to `highest`.

    `scale` and `zero_point` have rank 0 (per tensor) or the tensor's rank. Along each axis they
    then have one entry (shared), one per element (per channel) or a divisor of that (per block).
    """

    storage: DType
    lowest: int
    highest: int
    scale: Array
    zero_point: Array

    @classmethod
    def of(
        cls, storage: DType, scale: Any, zero_point: Any = 0, limits: tuple[int, int] | None = None
    ) -> Self:
        """Checks and normalizes the parameters. `limits` default to the range of `storage`."""
        check(storage in INTEGERS, "quantized values are stored as integers")
        scale, zero_point = np.broadcast_arrays(np.asarray(scale, F64), np.asarray(zero_point, I64))
        if scale.size == 1:
            scale, zero_point = scale.reshape(()), zero_point.reshape(())
        check(np.all((scale > 0) & np.isfinite(scale)), "a scale must be positive and finite")
        least, most = finite_range(storage)
        lowest, highest = limits or (least, most)
        check(least <= lowest < highest <= most, f"the limits do not fit {DTYPE_NAMES[storage]}")
        return cls(storage, int(lowest), int(highest), scale, zero_point)

    @property
    def per_tensor(self) -> bool:
        return self.scale.ndim == 0

    @property
    def axes(self) -> Shape:
        """The axes along which the parameters vary."""
        return tuple(axis for axis, count in enumerate(self.scale.shape) if count != 1)

    def parameters(self, shape: Shape) -> tuple[Array, Array]:
        """Scale and zero point, made to broadcast against a tensor of `shape`."""
        scale, zero_point = self.scale, self.zero_point
        for axis in self.axes:
            if (block := shape[axis] // scale.shape[axis]) != 1:
                scale, zero_point = scale.repeat(block, axis), zero_point.repeat(block, axis)
        return scale, zero_point

    def in_blocks(self, shape: Shape) -> tuple[Shape, Array, Array]:
        """`shape` with an axis for the blocks, and the parameters made to broadcast in it."""
        if all(self.scale.shape[axis] == shape[axis] for axis in self.axes):
            return shape, self.scale, self.zero_point
        counts = self.scale.shape
        blocked = tuple(n for size, count in zip(shape, counts) for n in (count, size // count))
        within = tuple(range(1, len(blocked), 2))
        return blocked, np.expand_dims(self.scale, within), np.expand_dims(self.zero_point, within)

    def quantize(self, real: Array) -> Array:
        """The stored integers: rounded to nearest even, then clamped to the limits."""
        shape, scale, zero_point = self.in_blocks(real.shape)
        # PyTorch multiplies by the float32 inverse; dividing would round some ties differently.
        with np.errstate(over="ignore"):
            levels = np.rint(real.astype(F32, copy=False).reshape(shape) * (1 / scale).astype(F32))
        levels = levels + zero_point.astype(F64 if self.storage.itemsize > 2 else F32)
        levels = np.asarray(np.clip(levels, self.lowest, self.highest))
        return levels.astype(self.storage).reshape(real.shape)

    def dequantize(self, stored: Array) -> Array:
        """The float32 numbers that stored integers stand for."""
        shape, scale, zero_point = self.in_blocks(stored.shape)
        real = np.asarray(stored).astype(F32).reshape(shape)
        if zero_point.any():
            real -= zero_point.astype(F32)
        real *= scale.astype(F32)
        return real.reshape(stored.shape)

    def of_rows(self, rows: slice | Array) -> Self:
        """The parameters for a part of the first axis, along which there must be no blocks."""
        if 0 not in self.axes:
            return self
        return replace(self, scale=self.scale[rows], zero_point=self.zero_point[rows])

    def transposed(self, perm: Shape) -> Self:
        if self.per_tensor:
            return self
        scale, zero_point = self.scale.transpose(perm), self.zero_point.transpose(perm)
        return replace(self, scale=scale, zero_point=zero_point)

    def reshaped(self, old: Shape, new: Shape) -> Self | None:
        """The parameters after a reshape, or None if it merges or splits an axis of theirs."""
        if self.per_tensor:
            return self
        places = {(math.prod(new[:axis]), size): axis for axis, size in enumerate(new)}
        counts = [1] * len(new)
        for axis in self.axes:
            if (moved := places.get((math.prod(old[:axis]), old[axis]))) is None:
                return None
            counts[moved] = self.scale.shape[axis]
        scale, zero_point = self.scale.reshape(counts), self.zero_point.reshape(counts)
        return replace(self, scale=scale, zero_point=zero_point)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Quantization)
            and self.storage == other.storage
            and (self.lowest, self.highest) == (other.lowest, other.highest)
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )

    def __hash__(self) -> int:
        return hash((self.storage, self.scale.shape, self.scale.item(0)))


class TensorType(Data[tuple[Shape, DType, Quantization | None]], BuiltinAttribute, TypeAttribute):
    """A ranked tensor. Where it is quantized, `dtype` is the float type that it stands for.

    xDSL's own tensor type wraps each dimension in an attribute, which would dominate every pass.
    """

    name = "tensor"
    shape: Shape
    dtype: DType
    quant: Quantization | None
    rank: int
    size: int

    def __init__(self, shape: Shape, dtype: DType, quant: Quantization | None = None) -> None:
        vars(self).update(data=(shape, dtype, quant), shape=shape, dtype=dtype, quant=quant)
        vars(self).update(rank=len(shape), size=math.prod(shape))

    @property
    def storage(self) -> DType:
        """The dtype of the array that holds a value of this type."""
        return self.dtype if self.quant is None else self.quant.storage

    @property
    def nbytes(self) -> int:
        return self.size * self.storage.itemsize

    def with_shape(self, shape: Iterable[int]) -> "TensorType":
        """This type with other sizes."""
        return tensor(shape, self.dtype, self.quant)

    def with_quant(self, quant: Quantization | None) -> "TensorType":
        """This type with another quantization, or with none."""
        return tensor(self.shape, self.dtype, quant)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, TensorType):
            return self is other or self.data == other.data
        # A PDL pattern compares it with the builtin type that has the same text.
        return isinstance(other, builtin.TensorType) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(self.data)

    def __str__(self) -> str:
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{format_element_type(self)}>"

    __repr__ = __str__

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(str(self))

    def print_parameter(self, printer: Printer) -> NoReturn:
        raise TypeError("a builtin type prints itself")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> NoReturn:
        parser.raise_error("write this type as tensor<...>")


_plain_tensor = lru_cache(maxsize=4096)(TensorType)


def tensor(shape: Iterable[int], dtype: DType, quant: Quantization | None = None) -> TensorType:
    """The type of a tensor. Unquantized ones are shared, which makes comparing them cheap."""
    shape = tuple(shape)
    if quant is None:
        return _plain_tensor(shape, dtype)
    if not quant.per_tensor:
        counts = quant.scale.shape
        fits = len(counts) == len(shape) and all(n % count == 0 for n, count in zip(shape, counts))
        check(fits, f"scales of shape {list(counts)} do not divide a tensor of {list(shape)}")
    return TensorType(shape, dtype, quant)


def format_float(number: float | np.floating) -> str:
    """The shortest digits that read back alike, with the dot that MLIR needs."""
    digits, e, exponent = str(number).partition("e")
    needs_dot = "." not in digits and math.isfinite(number)
    return digits + ".0" * needs_dot + e + exponent


def format_element_type(type_: TensorType) -> str:
    element = DTYPE_NAMES[type_.dtype]
    if (quant := type_.quant) is not None:
        storage = DTYPE_NAMES[quant.storage].replace("ui", "u")
        if (quant.lowest, quant.highest) != finite_range(quant.storage):
            storage += f"<{quant.lowest}:{quant.highest}>"
        element = f"!quant.uniform<{storage}:{element}{_format_parameters(quant, type_.shape)}>"
    return element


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
