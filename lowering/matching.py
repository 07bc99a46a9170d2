"""Matching a pattern against the IR, with backtracking over commutative operands."""

import math
from collections.abc import Iterator
from typing import Any

from fxdsl.dialects.errors import Location
from fxdsl.dialects.ir import TensorOp, Value, location_of
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.patterns import Capture, Either, Named, OpPattern, Shared
from fxdsl.dialects.text.literals import format_value
from fxdsl.dialects.types import BF16, F16, F32, F64

# How far a constant may lie from a number in a pattern: its own rounding, and for float32 the
# few digits that people type.
_NUMBER_TOLERANCE = {F64: 1e-9, F32: 1e-6, F16: 2.0**-10, BF16: 2.0**-7}


def is_number(value: Value, number: float) -> bool:
    """Whether `value` is a constant that holds just `number`, as nearly as its dtype allows."""
    scalar = value.scalar
    exact = float(number).is_integer() or abs(number) == 0.5
    tolerance = 0 if exact else _NUMBER_TOLERANCE.get(value.dtype, 0)
    return scalar is not None and math.isclose(scalar, number, rel_tol=tolerance)


def root_kinds(pattern: Any) -> set[OpKind]:
    match pattern:
        case OpPattern():
            return {pattern.kind}
        case Either():
            return {kind for option in pattern.options for kind in root_kinds(option)}
        case Named() | Shared():
            return root_kinds(pattern.pattern)
    raise TypeError("a pattern must start with an op")


def captured_names(pattern: Any) -> set[str]:
    match pattern:
        case Capture():
            return {pattern.name}
        case Named():
            return {pattern.name} | captured_names(pattern.pattern)
        case Shared():
            return captured_names(pattern.pattern)
        case Either():
            return set().union(*map(captured_names, pattern.options))
        case OpPattern():
            return set().union(*map(captured_names, (*pattern.operands, *pattern.attrs.values())))
    return set()


def operand_kinds(pattern: Any) -> set[OpKind] | None:
    """Kinds of which one must make an operand of the root, or None if any operands may do."""
    match pattern:
        case Named() | Shared():
            return operand_kinds(pattern.pattern)
        case Either():
            options = [operand_kinds(option) for option in pattern.options]
            return None if None in options else set().union(*options)  # pyright: ignore
    for operand in pattern.operands:
        try:
            return root_kinds(operand)
        except TypeError:
            continue
    return None


class Match:
    """One attempt to match a pattern at a root op.

    With `explain`, it keeps why the attempt that got furthest failed.
    """

    def __init__(self, root: TensorOp, quantized: bool, explain: bool = False) -> None:
        self.root, self.quantized, self.explain = root, quantized, explain
        self.captured: dict[str, Any] = {}
        self.ops: list[tuple[TensorOp, bool]] = []
        self.progress, self.matched, self.reason, self.place = -1, 0, "", Location()

    def solutions(self, pattern: Any) -> Iterator[dict[str, Any]]:
        """The captures of each way in which the pattern fits."""
        for _ in self._value(pattern, self.root.output, False):
            if self._is_self_contained():
                yield self.captured

    def fail(self, reason: str, op: TensorOp | None = None, extra_progress: int = 0) -> None:
        if (progress := 2 * len(self.ops) + extra_progress) > self.progress:
            self.progress, self.matched, self.reason = progress, len(self.ops), reason
            self.place = (op or (self.ops[-1][0] if self.ops else self.root)).source

    def _value(self, pattern: Any, value: Value | None, shared: bool) -> Iterator[None]:
        form = type(pattern)
        if form is Capture:
            yield from self._capture(pattern.name, value)
        elif value is None:
            if self.explain:
                self.fail("an operand that the rule needs is absent")
        elif form is OpPattern:
            if value.kind is pattern.kind:
                yield from self._op(pattern, value.producer, shared)
            elif self.explain:
                self.fail(f"found {_describe(value)} where the rule needs {pattern.kind}")
        elif form is Either:
            for option in pattern.options:
                yield from self._value(option, value, shared)
        elif form is Named:
            for _ in self._capture(pattern.name, value):
                yield from self._value(pattern.pattern, value, shared)
        elif form is Shared:
            yield from self._value(pattern.pattern, value, True)
        elif is_number(value, pattern):
            yield
        elif self.explain:
            self.fail(f"found {_describe(value)} where the rule needs {pattern:g}", None, 1)

    def _capture(self, name: str, found: Any) -> Iterator[None]:
        if name not in self.captured:
            self.captured[name] = found
            yield
            del self.captured[name]
        elif self.captured[name] is found or self.captured[name] == found:
            yield
        elif self.explain:
            first, second = _describe(self.captured[name]), _describe(found)
            self.fail(f"'{name}' must be one thing, but is {first} and also {second}", None, 1)

    def _op(self, pattern: OpPattern, op: TensorOp, shared: bool) -> Iterator[None]:
        if not self.quantized and computes_on_integers(op):
            self.fail(f"{op.name} is quantized, and the rule is for floats", op)
            return
        operands: tuple[Any, ...] = (*op.inputs, *[None] * (len(pattern.operands) - len(op.inputs)))
        if len(operands) > len(pattern.operands):
            self.fail(f"{op.name} has more operands than the rule allows", op)
            return
        self.ops.append((op, shared))
        swaps = pattern.kind.commutative and operands[0] is not operands[1]
        for order in (operands, operands[::-1]) if swaps else (operands,):
            for _ in self._operands(pattern.operands, order, shared):
                yield from self._attrs(tuple(pattern.attrs.items()), op)
        self.ops.pop()

    def _operands(self, patterns: tuple[Any, ...], values: Any, shared: bool) -> Iterator[None]:
        if len(patterns) <= 1:
            yield from self._value(patterns[0], values[0], shared) if patterns else (None,)
            return
        for _ in self._value(patterns[0], values[0], shared):
            yield from self._operands(patterns[1:], values[1:], shared)

    def _attrs(self, wanted: tuple[tuple[str, Any], ...], op: TensorOp) -> Iterator[None]:
        if not wanted:
            yield
            return
        name, pattern = wanted[0]
        found = op.attrs[name]
        if isinstance(pattern, Capture):
            for _ in self._capture(pattern.name, found):
                yield from self._attrs(wanted[1:], op)
        elif found == (tuple(pattern) if isinstance(pattern, list) else pattern):
            yield from self._attrs(wanted[1:], op)
        elif self.explain:
            self.fail(f"{name} is {_describe(found)}, the rule needs {_describe(pattern)}", op, 1)

    def _is_self_contained(self) -> bool:
        """Whether the inner ops have no other users, so that the rewrite does not repeat work."""
        inside = {op for op, _ in self.ops}
        for op, shared in self.ops:
            if shared or op is self.root:
                continue
            for use in op.output.uses:
                if use.operation not in inside:
                    if self.explain:
                        user = f"{use.operation.name} at {location_of(use.operation)}"
                        self.fail(f"the result of {op.name} has another user: {user}", op, 2)
                    return False
        return True


def computes_on_integers(op: TensorOp) -> bool:
    """Whether `op` rounds to, or reads, a quantization that a rule for floats would lose."""
    kind = op.kind
    if not op.is_quantized or kind.dialect == "quant" or kind.is_constant:
        return False
    data = [value.quant for value in op.inputs if value.is_float]
    keeps_values = kind.moves_data and all(quant == op.output.quant for quant in data)
    moves_channels = kind.is_view and data[0] and op.output.quant and not data[0].per_tensor
    return not (keeps_values or moves_channels)


def _describe(found: Any) -> str:
    if not isinstance(found, Value):
        return format_value(found)
    if found.scalar is not None:
        return f"{found.scalar:g}"
    return f"the result of {found.kind}" if found.kind else "an input"
