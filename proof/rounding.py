"""Telling a wrong number from a differently rounded one.

No fixed tolerance can do that: a subtraction may cancel and a comparison may flip. So where two
results are not plainly close, the module is run again with noise of the size of its rounding,
and a difference counts only if it is well beyond what that noise does to the same element.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.evaluation import evaluate, real_values
from fxdsl.dialects.function import all_ops, function_named
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    HALVES,
    INTEGERS,
    Array,
    DType,
    TensorType,
    finite_range,
    tensor,
)

# The relative error of one op. That of float32 leaves room for constants typed with six digits.
_ROUNDING = {F64: 2e-6, F32: 2e-6, F16: 2.0**-10, BF16: 2.0**-7}
_SMALLEST = {F64: 1e-37, F32: 1e-37, F16: 2.0**-24, BF16: 1e-37}
_NOISY_RUNS, _MARGIN = 16, 4

_EXACT = {nn.select, nn.clamp, nn.maximum, nn.minimum, nn.amax, nn.amin, nn.max_pool, nn.neg}
_EXACT |= {nn.abs, nn.floor, nn.ceil, nn.round, nn.identity, quant.dequantize}
_ARITHMETIC = {nn.add, nn.sub, nn.mul, nn.div, nn.pow, nn.sqrt, nn.rsqrt, nn.reciprocal, nn.cast}


@dataclass(frozen=True)
class Mismatch:
    """How one result is wrong."""

    result: int
    wrong: int
    size: int
    index: tuple[int, ...]
    expected: float
    actual: float
    sqnr: float

    def __str__(self) -> str:
        return (
            f"{self.wrong} of {self.size} elements differ, by up to "
            f"{abs(self.actual - self.expected):.3g} ({self.expected:.6g} became "
            f"{self.actual:.6g} at {list(self.index)}); {self.sqnr:.1f} dB SQNR"
        )


def finite_sqnr(expected: Array, actual: Array) -> float:
    """The SQNR in dB over the elements that are expected to be finite."""
    expected, actual = expected.astype(F64), actual.astype(F64)
    finite = np.isfinite(expected)
    with np.errstate(all="ignore"):
        noise = np.square(expected[finite] - actual[finite]).sum()
        ratio = np.square(expected[finite]).sum() / noise
    return math.inf if noise == 0 else 10 * math.log10(ratio) if ratio > 0 else -math.inf


def stored_values(array: Array, type_: TensorType) -> Array:
    """The array that holds these numbers in a value of `type_`."""
    with np.errstate(all="ignore"):
        if type_.quant is not None and array.dtype in FLOATS:
            return type_.quant.quantize(array)
        return array.astype(type_.storage, copy=False)


def numbers(array: Array, type_: TensorType) -> Array:
    """Like `real_values`, for an array that may already hold them."""
    return array if array.dtype in FLOATS - HALVES else real_values(array, type_)


def results_of(interpreter: Interpreter, inputs: Sequence[Array], name: str | None) -> list[Array]:
    """The numbers in a function's outputs, and then in the state that it has written."""
    function = function_named(interpreter.module, name)
    # A target's passes may narrow, quantize or reshape a method's inputs and outputs.
    arrays = [stored_values(a.reshape(v.shape), v.type) for a, v in zip(inputs, function.inputs)]
    outputs = zip(interpreter.run(arrays, name), function.outputs)
    state = [array for _, array in sorted(interpreter.state.items())]
    return [*(numbers(array, value.type) for array, value in outputs), *state]


def are_close(expected: Array, actual: Array, type_: TensorType) -> bool:
    """Whether two results differ by no more than one op's rounding."""
    if np.array_equal(expected, actual):
        return True
    return not _beyond(expected, actual, _tolerance(expected, type_, F32)).any()


class Reference:
    """What a function gives on some inputs, and how far rounding could move that.

    `precision` is the widest float of the machine whose results are to be judged.
    """

    def __init__(
        self,
        module: ModuleOp,
        inputs: Sequence[Array],
        name: str | None = None,
        precision: DType = F32,
    ) -> None:
        self.module, self.inputs, self.name, self.precision = module, inputs, name, precision
        self.results = results_of(Interpreter(module), inputs, name)
        self.types = [value.type for value in function_named(module, name).outputs]
        self.types += [tensor(a.shape, a.dtype) for a in self.results[len(self.types) :]]
        self._spreads = [np.zeros(array.shape) for array in self.results]
        self._runs = 0

    def mismatch(
        self, actual: Sequence[Array], expected: Sequence[Array] | None = None
    ) -> Mismatch | None:
        """The first wrong result. Where a NaN is expected, anything will do."""
        for index, (want, got) in enumerate(zip(expected or self.results, actual)):
            if np.array_equal(want, got := got.reshape(want.shape)):
                continue
            tolerance = _tolerance(want, self.types[index], self.precision)
            while (wrong := _beyond(want, got, tolerance + self._spreads[index])).any():
                if self._runs == _NOISY_RUNS:
                    return _describe(index, want, got, wrong)
                self._run_with_noise()
        return None

    def _run_with_noise(self) -> None:
        self._runs += 1
        interpreter = Noisy(self.module, self.precision, self._runs)
        try:
            noisy = results_of(interpreter, self.inputs, self.name)
        except CompileError:  # the noise pushed an index out of range
            return
        for spread, exact, moved in zip(self._spreads, self.results, noisy):
            distance = np.where(exact == exact, _distance(exact, moved), 0)
            # An index or a flag that moves at all may land anywhere.
            reach = _MARGIN * distance if exact.dtype in FLOATS else np.where(distance, np.inf, 0)
            np.maximum(spread, reach, out=spread)


def _distance(expected: Array, actual: Array) -> Array:
    with np.errstate(all="ignore"):
        distance = np.abs(expected.astype(F64) - actual.astype(F64))
        return np.where(expected == actual, 0, np.where(distance > 0, distance, np.inf))


def _beyond(expected: Array, actual: Array, tolerance: Array | float) -> Array:
    return np.asarray((_distance(expected, actual) > tolerance) & (expected == expected))


def _magnitudes(array: Array) -> Array:
    magnitudes = np.abs(array.astype(F64))
    return np.where(magnitudes < np.inf, magnitudes, 0)


def _typical(magnitudes: Array) -> float:
    middle = magnitudes.size // 2
    return float(np.partition(magnitudes, middle, None)[middle]) if magnitudes.size else 0.0


def _step(type_: TensorType) -> Array | float:
    return type_.quant.parameters(type_.shape)[0] if type_.quant else 0.0


def _coarsest(dtype: DType, precision: DType) -> DType:
    return max(dtype, precision, key=_ROUNDING.__getitem__)


def _tolerance(expected: Array, type_: TensorType, precision: DType) -> Array | float:
    if type_.dtype not in FLOATS:
        return 0.0
    dtype, sizes = _coarsest(type_.dtype, precision), _magnitudes(expected)
    # The limit keeps the huge values of a mask from hiding all others.
    floor = min(_typical(sizes), 1.0)
    # Hardware that computes in float16 does not keep its subnormal numbers exact.
    smallest = float(np.finfo(F16).tiny) if precision == F16 else _SMALLEST[dtype]
    return 2 * _ROUNDING[dtype] * (sizes + floor) + smallest + 1.01 * _step(type_)


def _describe(result: int, expected: Array, actual: Array, wrong: Array) -> Mismatch:
    worst = np.argmax(np.where(wrong, _distance(expected, actual), -1))
    index = tuple(map(int, np.unravel_index(worst, wrong.shape)))
    values = float(expected[index]), float(actual[index])
    return Mismatch(
        result, int(wrong.sum()), wrong.size, index, *values, finite_sqnr(expected, actual)
    )


class Unrounded(Interpreter):
    """Keeps computed floats in float32, however narrow or quantized their types are."""

    def run_op(self, op: TensorOp, operands: Sequence[Array]) -> Sequence[Array]:
        if op.kind.reference is None or op.kind is quant.storage_cast or len(op.outputs) != 1:
            return super().run_op(op, [*map(stored_values, operands, (v.type for v in op.inputs))])
        return [self.unrounded(op, [numbers(a, v.type) for a, v in zip(operands, op.inputs)])]

    def unrounded(self, op: TensorOp, operands: Sequence[Array]) -> Array:
        types = [tensor(array.shape, array.dtype) for array in operands]
        dtype = F32 if op.output.dtype in HALVES else op.output.dtype
        try:
            return evaluate(op.kind, operands, types, tensor(op.output.shape, dtype), op.attrs)
        except IndexError as error:
            raise CompileError(f"{op.name}: {error}", op.source) from None


class Noisy(Unrounded):
    """Disturbs what each inexact op reads and gives, by about as much as rounding may.

    A quantized result moves by up to `dither` LSB before it is rounded.
    """

    def __init__(
        self,
        module: ModuleOp,
        precision: DType,
        seed: int,
        dither: float = 1.0,
        is_rounded: Callable[[TensorOp], bool] = lambda op: True,
    ) -> None:
        super().__init__(module)
        self.precision, self.random = precision, np.random.default_rng(seed)
        self.dither, self.is_rounded = dither, is_rounded

    def real_state(self) -> dict[str, Array]:
        writes = (op for op in all_ops(self.module) if op.kind is nn.write_state)
        types = {op.attrs["name"]: op.inputs[0].type for op in writes}
        return {name: numbers(array, types[name]) for name, array in self.state.items()}

    def unrounded(self, op: TensorOp, operands: Sequence[Array]) -> Array:
        if not self.is_rounded(op):
            return super().unrounded(op, operands)
        kind, type_ = op.kind, op.output.type
        with np.errstate(all="ignore"):
            if self.precision in HALVES:
                operands = [self._narrowed(array) for array in operands]
            if type_.dtype not in FLOATS:
                result = super().unrounded(op, operands)
                return np.where(_is_undefined(op, operands), ~result, result)
            if kind.moves_data or kind in _EXACT:
                return self._requantized(op, super().unrounded(op, operands))
            dtype = _coarsest(type_.dtype, self.precision)
            operands = [
                array if value.constant or not value.is_float else self._shaken(array, dtype, 0)
                for array, value in zip(operands, op.inputs)
            ]
            result = super().unrounded(op, operands)
            # Sums cancel, and functions have an absolute accuracy. On an NPU, division is one.
            floor = 1.0 if kind.elementwise else _typical(_magnitudes(result))
            is_relative = kind in _ARITHMETIC and (kind is not nn.div or self.precision == F32)
            shaken = self._shaken(result, dtype, 0 if is_relative else floor)
            return self._requantized(op, self._overflowed(shaken, type_.dtype))

    def _overflowed(self, array: Array, dtype: DType) -> Array:
        """What is too large for `dtype` may overflow or not, as a rewrite may spare some of it."""
        narrow = array.astype(dtype).astype(array.dtype)
        return np.where(np.isinf(narrow) & (self.random.random(array.shape) < 0.5), narrow, array)

    def _narrowed(self, array: Array) -> Array:
        return array.astype(self.precision).astype(array.dtype) if array.dtype in FLOATS else array

    def _shaken(self, array: Array, dtype: DType, floor: float) -> Array:
        size = _ROUNDING[dtype] * (_magnitudes(array) + floor) + _SMALLEST[dtype] * (array != 0)
        return np.asarray(array + size * self.random.uniform(-1, 1, array.shape), array.dtype)

    def _requantized(self, op: TensorOp, array: Array) -> Array:
        if (grid := op.output.quant) is None:
            return array
        if not op.kind.moves_data:
            noise = self.random.uniform(-self.dither, self.dither, array.shape)
            array = array + _step(op.output.type) * noise
        return grid.dequantize(grid.quantize(np.asarray(array)))


def _is_undefined(op: TensorOp, operands: Sequence[Array]) -> Array | bool:
    """Where an integer result differs from one machine to the next."""
    if op.kind is nn.cast and op.inputs[0].is_float and op.output.dtype in INTEGERS:
        lowest, highest = finite_range(op.output.dtype)
        return ~((operands[0] > lowest - 1.0) & (operands[0] < highest + 1.0))
    if op.kind in (nn.shift_left, nn.shift_right):
        return (operands[1] < 0) | (operands[1] >= 8 * operands[1].itemsize)
    return op.kind is nn.div and operands[1] == 0
