"""Constant data. Large constants are handles: no pass copies, hashes or prints them."""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Self

import numpy as np

from fxdsl.dialects.types import Array, DType, Shape

LARGE = 1 << 14
"""From this many elements on, a constant is known by its address and folded only on demand."""
_BLOCK_ELEMENTS = 1 << 20


class Constant:
    """An array, or a lazy constant: a function that computes one.

    Folding a large constant gives a lazy one, and an emitter computes those one at a time. So
    a batch norm folded into every convolution never makes a second copy of the model.
    """

    def __init__(self, array: Array, name: str = "") -> None:
        """Refers to `array` without copying it. `name` labels it in a weights file."""
        self.shape: Shape = array.shape
        self.dtype: DType = array.dtype
        self.name = name
        self.held: Array | None = array
        self.pending_ops = 0
        self._compute: Callable[[], Array] = lambda: array

    @classmethod
    def deferred(
        cls,
        shape: Shape,
        dtype: DType,
        compute: Callable[[], Array],
        key: Hashable = None,
        name: str = "",
        pending_ops: int = 1,
    ) -> Self:
        """A lazy constant that runs `pending_ops` ops. Two with one `key` give the same array."""
        constant = cls.__new__(cls)
        constant.shape, constant.dtype, constant.name = shape, dtype, name
        constant.held, constant.pending_ops, constant._compute = None, pending_ops, compute
        constant.key = object() if key is None else key
        return constant

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array(self) -> Array:
        """The data, which may be the caller's own memory: never write to it."""
        if self.held is not None:
            return self.held
        array = self._compute()
        if array.size < LARGE:
            self.held = array
        return array

    @property
    def is_small(self) -> bool:
        return self.held is not None and self.held.size < LARGE

    @property
    def repeats(self) -> bool:
        """Whether this is a smaller array, broadcast."""
        return self.held is not None and compact(self.held).size < self.held.size

    @cached_property
    def splat(self) -> np.generic | None:
        """The one value that all elements have, if that is known without reading a large array."""
        if self.size == 0 or (self.held is None and self.size > 1):
            return None
        distinct = compact(self.array)
        if distinct.size >= LARGE:
            return None
        bits = distinct.view(f"u{distinct.itemsize}")
        return distinct.flat[0] if distinct.size == 1 or (bits == bits.flat[0]).all() else None

    @cached_property
    def number(self) -> float | None:
        """`splat` in the fewest digits that read back alike: a float32 1e-6 is 1e-6 again."""
        if (splat := self.splat) is None:
            return None
        return float(str(splat)) if self.dtype.char == "f" else splat.item()

    @cached_property
    def key(self) -> Hashable:
        array = self.array
        return self.dtype, self.shape, array.tobytes() if self.is_small else address(array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def compact(array: Array) -> Array:
    """`array` with each broadcast axis cut to one element."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


def row_blocks(shape: Shape) -> Iterator[slice]:
    """Parts of the first axis that are small enough for the processor's cache."""
    count = max(1, _BLOCK_ELEMENTS // max(math.prod(shape[1:]), 1))
    return (slice(start, start + count) for start in range(0, shape[0], count))


def by_rows(compute: Callable[[slice], Array], shape: Shape) -> Array:
    """An array from its `row_blocks`, so that what `compute` needs on the way stays small."""
    if math.prod(shape) <= _BLOCK_ELEMENTS:
        return compute(slice(None))
    first, *others = row_blocks(shape)
    block = compute(first)
    result = np.empty((shape[0], *block.shape[1:]), block.dtype)
    result[first] = block
    for rows in others:
        result[rows] = compute(rows)
    return result


def address(array: Array) -> Hashable:
    """Equal for two live arrays that read the same bytes in the same order, as tied weights do."""
    layout = array.nbytes if array.flags.c_contiguous else (array.shape, array.strides)
    return array.__array_interface__["data"][0], array.dtype, layout
