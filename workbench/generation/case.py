"""One generated graph. Each decision in it is a named choice, which a search can vary alone."""

import math
import random
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.function import Function, functions
from fxdsl.dialects.ir import Argument, Value
from fxdsl.dialects.types import (
    BF16,
    BOOL,
    F16,
    F32,
    FLOATS,
    I8,
    I16,
    I32,
    I64,
    U8,
    Array,
    DType,
    Quantization,
    Shape,
    TensorType,
    finite_range,
    tensor,
)
from fxdsl.proof.rounding import stored_values

Option = TypeVar("Option")
Choices = dict[str, float]
"""By name, how far along its options each choice lies, from 0 to 1. The plainest come first."""

_DTYPES = (F32, F32, F32, F32, F16, BF16, F16, BF16, I32, I32, I64, I8, U8, I16, BOOL, BOOL)
_RANKS = (2, 1, 3, 3, 3, 4, 4, 4, 2, 0, 5, 6)
_SIZES = (2, 3, 1, 4, 2, 3, 1, 4, 5, 6) * 4 + (7, 8, 0)
_NUMBERS = (2, 0, 1, 3, -1, 0.5, -0.5, 1e-5, 1e-2, 0.1, 4, 6, -2.5, 20, 1e-12, -math.inf, -1e38)
_GRIDS = (
    Quantization.of(I8, 0.05),
    Quantization.of(I8, 0.05),
    Quantization.of(I8, 0.02, -7),
    Quantization.of(U8, 0.1, 128),
    Quantization.of(I8, 0.05, 0, (-127, 127)),
    Quantization.of(I16, 0.001),
)
_FLOAT_STYLES: tuple[Callable[[Array], Array], ...] = (
    lambda normal: normal,
    lambda normal: np.round(normal * 4) / 2,  # ties and zeros
    np.round,
    lambda normal: np.abs(normal) + 0.1,
    lambda normal: normal * 0.01,
    lambda normal: normal * 10,
    lambda normal: normal + 5,
)


class Case:
    """Builds one function. A builder function gets a case, and returns the value(s) to rewrite."""

    def __init__(self, choices: Choices, seed: int = 0) -> None:
        self.given, self.seed = choices, seed
        self.choices: Choices = {}
        self.function = Function.create("forward", [])
        self.arrays: list[Array] = []
        self.numbers: list[float] = []
        """Numbers that mean something in this graph, such as the length of a sum."""
        self._random, self._count = random.Random(seed), 0

    def module_of(self, build: Callable[["Case"], Value | Sequence[Value]]) -> ModuleOp:
        with Builder(self.function.block, simplify=False):
            roots = build(self)
            roots = [roots] if isinstance(roots, Value) else roots
            results = (result for root in roots for result in _with_other_results(root))
            self.function.set_outputs(list(dict.fromkeys(results)))
        module = ModuleOp([self.function.op])
        self.function = functions(module)[0]
        return module

    def choose(self, options: Sequence[Option], name: str = "") -> Option:
        """One of `options`, of which the plainest should come first."""
        name = self._name(name)
        if name not in self.choices:
            self.choices[name] = self.given.get(name, self._random.random())
        return options[min(int(self.choices[name] * len(options)), len(options) - 1)]

    def size(self, name: str = "") -> int:
        """The size of an axis: small, and now and then 0 or 1."""
        return self.choose(_SIZES, f"{self._name(name)}:size")

    def shape(self, rank: int | None = None, name: str = "") -> Shape:
        """A shape of this rank, or of any up to 6."""
        name = self._name(name)
        rank = self.choose(_RANKS, f"{name}:rank") if rank is None else rank
        return tuple(self.size(f"{name}.{axis}") for axis in range(-rank, 0))

    def dtype(self, name: str = "") -> DType:
        """A float, integer or boolean type."""
        return self.choose(_DTYPES, f"{self._name(name)}:dtype")

    def number(self, name: str = "") -> float:
        """A number such as rules look for, or stumble on."""
        name = self._name(name)
        is_own = self.numbers and self.choose((False, True), f"{name}:own")
        return self.choose(self.numbers if is_own else _NUMBERS, f"{name}:number")

    def quantization(self, name: str = "") -> Quantization:
        return self.choose(_GRIDS, f"{self._name(name)}:grid")

    def input(self, shape: Shape, dtype: DType, **options: Any) -> Value:
        """A new input of the function. `quant=` quantizes it, and `among=` lists its values."""
        type_, array = self.data(shape, dtype, **options)
        self.arrays.append(array)
        argument = self.function.block.insert_arg(type_, len(self.function.inputs))
        argument.__class__ = Argument
        return self.function.inputs[-1]

    def constant(self, shape: Shape, dtype: DType, **options: Any) -> Value:
        """Like `input`, as a constant."""
        type_, array = self.data(shape, dtype, **options)
        return filled(type_, array)

    def data(
        self,
        shape: Shape,
        dtype: DType,
        quant: Quantization | None = None,
        among: Sequence[float] = (),
        name: str = "",
    ) -> tuple[TensorType, Array]:
        """A type and an array for it. Values from `among` are distinct if they can be."""
        name, type_ = self._name(name), tensor(shape, dtype, quant)
        salt = self.choose(range(1000), f"{name}:values")
        generator = np.random.default_rng([salt, zlib.crc32(name.encode())])
        # Operands of one style are the likeliest to tie or cancel.
        style = self.choose(("all:style", f"{name}:style"), f"{name}:alone")
        if among:
            values = generator.choice(np.array(among), shape, replace=type_.size > len(among))
        elif dtype in FLOATS:
            values = self.choose(_FLOAT_STYLES, style)(generator.standard_normal(shape))
        else:
            lowest, highest = finite_range(dtype)
            limit = self.choose((9, 3, 120, 5000), style)
            values = generator.integers(
                max(int(lowest), -limit), min(int(highest), limit) + 1, shape
            )
        return type_, stored_values(np.asarray(values), type_)

    def _name(self, name: str) -> str:
        self._count += not name
        return name or str(self._count)


def _with_other_results(value: Value) -> Sequence[Value]:
    return value.producer.outputs if value.kind else [value]


def filled(type_: TensorType, data: Array | float) -> Value:
    """A constant of `type_` that repeats `data`."""
    if not isinstance(data, np.ndarray):
        if type_.dtype not in FLOATS:
            lowest, highest = finite_range(type_.dtype)
            data = bool(data) if type_.dtype == BOOL else int(min(max(data, lowest, -99), highest))
        data = stored_values(np.array(data), type_)
    array = data if data.shape == type_.shape else np.broadcast_to(data, type_.shape)
    return nn.constant(value=Constant(array), out=type_)
