"""Storing values as multiples of themselves, so that they fit float16.

Each value gets an exponent `e`, and is held as `value * 2**-e`. Exponents flow forward through the
ops that commute with scaling. A multiplication is added only where a value would leave the range,
or where an op needs the true value; on a constant it is folded.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.errors import Refusal
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, finite_range
from fxdsl.lowering.engine import erase_dead
from fxdsl.targets.qnn.float16.format import LARGEST, SMALLEST_NORMAL
from fxdsl.targets.qnn.float16.homogeneity import (
    COMPARISONS,
    NORMS,
    SATURATING,
    SUMS,
    WEIGHTED,
    degrees,
    float_operands,
    is_linear,
    is_scalable,
)

_HEADROOM = 8
"""A value is rescaled once its peak on the samples is within this factor of overflow."""
_BITS_SPARED_ABOVE, _BITS_SPARED_BELOW = 5, 10
"""How much further from the end of the range it is then put, if its span allows."""
_LONGEST_SHIFT = 14  # of one multiplication, whose factor is a normal float16
_SCALED_ATTRIBUTES = {nn.clamp: ("min", "max"), nn.pad: ("value",)}


class Span(NamedTuple):
    peak: float
    floor: float
    """The smallest magnitude that needs float16's full precision."""
    first_peak: float
    """The peak on the user's own example, which alone is reason to refuse."""


class Window(NamedTuple):
    """The exponents with which a value fits. If not all of it does, overflow is the worse."""

    lowest: float = -math.inf
    highest: float = math.inf

    @classmethod
    def of(cls, span: Span, headroom: float) -> "Window":
        if not span.peak:
            return cls()
        lowest = math.ceil(math.log2(span.peak * headroom / LARGEST))
        if not 0 < span.floor < math.inf:
            return cls(lowest)
        # Scaling up for the sake of small elements must leave room for a louder input.
        least_harmful = max(lowest, min(0, lowest + _BITS_SPARED_ABOVE))
        return cls(lowest, max(least_harmful, math.floor(math.log2(span.floor / SMALLEST_NORMAL))))

    def nearest(self, exponent: float) -> float:
        return min(max(exponent, self.lowest), self.highest)

    def holds(self, exponent: float) -> bool:
        return self.lowest <= exponent <= self.highest

    @property
    def preferred(self) -> float:
        if self.holds(0):
            return 0
        safe = min(self.lowest + _BITS_SPARED_ABOVE, self.highest)
        return safe if self.lowest > 0 else max(safe, self.highest - _BITS_SPARED_BELOW)


def fits_as_it_is(spans: Mapping[Value, Span]) -> bool:
    return all(_window(value, span).holds(0) for value, span in spans.items())


def _window(value: Value, span: Span) -> Window:
    """Headroom is of no use to a constant, nor to a value whose users need it as it is."""
    users = (u for u in value.users if isinstance(u, TensorOp) and is_scalable(u, value))
    return Window.of(span, _HEADROOM if value.constant is None and any(users) else 1)


def rescale(function: Function, spans: Mapping[Value, Span]) -> list[Refusal]:
    """Rewrites `function`, and lists the places where a value beyond float16 must be as it is."""
    return _Rescaler(function, spans).run()


def _is_returned_whole(value: Value) -> bool:
    """Whether it is an integer that HTP casts straight to a float32 output, which is exact."""
    is_cast = value.kind is nn.cast and not value.inputs[0].is_float
    return is_cast and not any(isinstance(user, TensorOp) for user in value.users)


class _Rescaler:
    def __init__(self, function: Function, spans: Mapping[Value, Span]) -> None:
        self.function, self.spans = function, spans
        self.windows = {value: _window(value, span) for value, span in spans.items()}
        self.held: dict[Value, tuple[Value, float]] = {}
        """What stands for each rescaled value of the original function, and its exponent."""
        self.refusals: list[Refusal] = []

    def run(self) -> list[Refusal]:
        ops = self.function.ops
        for op in ops:
            with Builder(op):
                if float_operands(op):
                    self._visit(op)
                elif op.kind is nn.cast and not _is_returned_whole(op.output):
                    self._from_integers(op)
                else:
                    self._on_true_values(op)
        for value in self.function.outputs:
            is_float32 = value.kind in (None, quant.dequantize, nn.constant)
            if self._overflows(value) and not (is_float32 or _is_returned_whole(value)):
                self._refuse(value.producer, value, "it is an output; scale it down in the model")
        with Builder(self.function.terminator) as builder:
            outputs = []
            for value in self.function.outputs:
                if value in self.held:
                    builder.at(value.producer.source)
                outputs.append(self._at(value, 0))
        self.function.set_outputs(outputs)
        erase_dead(ops)
        return self.refusals

    def _visit(self, op: TensorOp) -> None:
        operands = float_operands(op)
        for value in operands:
            is_port = value.kind in (None, nn.read_state)
            is_cut_off = op.kind is nn.slice and not self._overflows(op.output)
            if is_port and self._overflows(value) and is_scalable(op, value) and not is_cut_off:
                self._refuse(op, value, "it is an input; scale it down before the call")
        is_exempt = any(v.is_float and v not in self.spans for v in (*operands, *op.outputs))
        if op.kind is nn.exp and not is_exempt and not op.is_quantized:
            self._exponential(op)
        elif is_exempt or not is_scalable(op, operands[0]):
            self._on_true_values(op)
        elif op.kind is nn.log:
            self._logarithm(op)
        elif op.kind in NORMS:
            self._norm(op)
        elif op.kind in COMPARISONS or is_linear(op):
            self._linear(op)
        else:
            self._product(op, degrees(op) or {})

    def _on_true_values(self, op: TensorOp) -> None:
        for value in float_operands(op):
            if value in self.held and self._overflows(value) and op.kind not in SATURATING:
                self._refuse(op, value, "this op cannot work on a multiple of it")
        if not self.held.keys().isdisjoint(op.inputs):
            op.operands = [self._at(value, 0) for value in op.inputs]

    def _linear(self, op: TensorOp) -> None:
        """All operands get one exponent: one that they have, if the result fits with it."""
        operands = float_operands(op)
        varying = [self._exponent(value) for value in operands if value.constant is None]
        windows = [self._window(value) for value in (*operands, op.output)]
        # An operand that is already held with little headroom loses nothing by staying so. A
        # constant that is only a bound may saturate, unless it shows in the result.
        limits = [
            window.lowest if value.constant else min(window.lowest, self._exponent(value))
            for value, window in zip(operands, windows)
            if value.constant is None or op.kind in SUMS
        ]
        may_grow = op.kind in SUMS or len(varying) < len(operands)
        lowest = max([*limits, windows[-1].lowest if may_grow else -math.inf])
        highest = windows[-1].highest if op.output.is_float else min(w.highest for w in windows)
        joint = Window(lowest, max(lowest, highest))
        fitting = [e for e in varying if joint.holds(e)]
        is_single = len(operands) == 1 and op.kind not in SUMS and op.kind is not nn.clamp
        exponent = min(varying if is_single else fitting, key=abs, default=joint.preferred)
        attrs = {n: op.attrs[n] * 2.0**-exponent for n in _SCALED_ATTRIBUTES.get(op.kind, ())}
        self._replace(op, dict.fromkeys(operands, exponent), exponent, **attrs)

    def _product(self, op: TensorOp, powers: Mapping[Value, float]) -> None:
        """Constants absorb what they can of the shift that the result needs; then the others."""
        window = self._window(op.output)
        exponents = {
            v: self._window(v).preferred if v.constant else self._exponent(v) for v in powers
        }
        for value in (v for v, power in powers.items() if power < 0):
            exponents[value] = min(exponents[value], self._window(value).highest)

        def result() -> float:
            return sum(exponents[value] * power for value, power in powers.items())

        for value in sorted((v for v in powers if powers[v]), key=lambda v: v.constant is None):
            if value.constant or not window.holds(result()):
                shift = (window.preferred - result()) / powers[value]
                wanted = exponents[value] + math.copysign(math.ceil(abs(shift)), shift)
                exponents[value] = self._window(value).nearest(wanted) if shift else wanted
        if result() < window.lowest:  # no operand has room, so one must lose its smallest elements
            value = max(powers, key=powers.__getitem__)
            exponents[value] += math.ceil((window.lowest - result()) / (powers[value] or 1))
        exponent = result()
        bias = tuple(op.inputs)[2:] if op.kind in WEIGHTED else ()
        self._replace(op, dict.fromkeys(bias, exponent) | exponents, exponent)

    def _norm(self, op: TensorOp) -> None:
        """`norm(k * x, eps * k * k)` is `norm(x, eps)`."""
        x = op.inputs[0]
        exponent = self._exponent(x)
        eps = min(op.attrs["eps"] * 4.0**-exponent, finite_range(F32)[1])
        self._replace(op, {x: exponent}, 0, eps=eps)

    def _logarithm(self, op: TensorOp) -> None:
        (x,) = op.inputs
        if exponent := self._exponent(x):
            self.held[op.output] = nn.log(self._at(x, exponent)) + exponent * math.log(2), 0
        else:
            self._on_true_values(op)

    def _exponential(self, op: TensorOp) -> None:
        """The offset is a whole number, which float16 subtracts without rounding it."""
        if offset := round(self._window(op.output).preferred * math.log(2)):
            self.held[op.output] = nn.exp(self._at(op.inputs[0], 0) - offset), offset / math.log(2)
        else:
            self._on_true_values(op)

    def _from_integers(self, op: TensorOp) -> None:
        """Integers beyond float16 are divided first, which drops only digits that it lacks."""
        if self._overflows(op.output) and (exponent := self._window(op.output).lowest) > 0:
            self.held[op.output] = rebuild(op, op.inputs[0] / int(2**exponent)), exponent

    def _replace(
        self, op: TensorOp, exponents: Mapping[Value, float], exponent: float, **attrs: float
    ) -> None:
        if any(exponents.values()) or not self.held.keys().isdisjoint(op.inputs):
            operands = [self._at(value, exponents.get(value, 0)) for value in op.inputs]
            result = rebuild(op, *operands, **attrs)
            self.held[op.output] = result, exponent if op.output.is_float else 0

    def _at(self, value: Value, exponent: float) -> Value:
        """What holds `value * 2**-exponent`."""
        held, current = self.held.get(value, (value, 0))
        for shift in _in_short_shifts(current - exponent):
            held = held * 2.0**shift
        return held

    def _exponent(self, value: Value) -> float:
        return self.held.get(value, (value, 0))[1]

    def _window(self, value: Value) -> Window:
        return self.windows.get(value, Window())

    def _overflows(self, value: Value) -> bool:
        return value in self.spans and self.spans[value].first_peak > LARGEST

    def _refuse(self, op: TensorOp, value: Value, why: str) -> None:
        found = f"a {value.type} reaches {self.spans[value].first_peak:.3g} on the example"
        reason = f"HTP computes in float16, but {found}, and {why}"
        self.refusals.append(Refusal(op.signature, reason, op.source))


def _in_short_shifts(total: float) -> Iterable[float]:
    while abs(total) > 1e-9:
        yield (shift := max(-_LONGEST_SHIFT, min(total, _LONGEST_SHIFT)))
        total -= shift
