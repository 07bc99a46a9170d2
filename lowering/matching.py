"""Matching a pattern against the IR, with backtracking over commutative operands."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from fxdsl.dialects.errors import Location
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.literals import format_value
from fxdsl.dialects.patterns import Capture, Either, Named, OpPattern, Shared
from fxdsl.dialects.types import BF16, F16, F32, F64
from fxdsl.lowering.pattern_analysis import op_count

# How far a constant may lie from a number in a pattern: its own rounding, and for float32 the
# few digits that people type.
_NUMBER_TOLERANCE = {F64: 1e-9, F32: 1e-6, F16: 2.0**-10, BF16: 2.0**-7}


def is_number(value: Value, number: float) -> bool:
    """Whether `value` is a constant that holds just `number`, as nearly as its dtype allows."""
    scalar = value.scalar
    exact = float(number).is_integer() or abs(number) == 0.5
    tolerance = 0 if exact else _NUMBER_TOLERANCE.get(value.dtype, 0)
    return scalar is not None and math.isclose(scalar, number, rel_tol=tolerance)


class _Flaw(NamedTuple):
    reason: str
    op: TensorOp
    missing: int
    """How many ops of the pattern it leaves unmatched."""


class Match:
    """One attempt to match a pattern at a root op.

    With `explain`, it reads on past one op that does not fit, or past any number of lesser flaws
    such as a wrong attribute. If the rest then fits, those flaws are the `reason`.
    """

    def __init__(self, root: TensorOp, quantized: bool, explain: bool = False) -> None:
        self.root, self.quantized, self.explain = root, quantized, explain
        self.roots = [root]
        """The ops that the rule replaces, in the order of its pattern."""
        self.captured: dict[str, Any] = {}
        self.ops: list[tuple[TensorOp, bool]] = []
        """The ops matched so far, and whether each may have users outside the match."""
        self.flaws: list[_Flaw] = []
        self.progress, self.matched, self.reason, self.place = (False, -1, 0), 0, "", Location()

    def solutions(self, pattern: Any) -> Iterator[dict[str, Any]]:
        """The captures of each way in which the pattern fits."""
        for _ in self._value(pattern, self.root.output, False):
            if self._is_flawless():
                yield self.captured

    def fail(self, reason: str, op: TensorOp, extra_progress: int) -> None:
        """Keeps the reason of the best attempt. From 2 on, the whole pattern fitted."""
        matched = len({op for op, _ in self.ops})
        if (progress := (extra_progress >= 2, matched, extra_progress)) > self.progress:
            self.progress, self.matched = progress, matched
            self.reason, self.place = reason, op.source

    def _is_flawless(self) -> bool:
        if not (flaws := self.flaws):
            return self._is_self_contained()
        first = flaws[0]
        if len(self.ops) > first.missing:
            reasons = dict.fromkeys(flaw.reason for flaw in flaws)
            self.fail("; ".join(reasons), first.op, (not first.missing) + 1 - len(reasons))
        return False

    def _despite(self, reason: str, op: TensorOp, missing: int = 0) -> Iterator[None]:
        if not self.flaws or not (missing or self.flaws[0].missing):
            self.flaws.append(_Flaw(reason, op, missing))
            yield
            self.flaws.pop()

    def _value(self, pattern: Any, value: Value | None, shared: bool) -> Iterator[None]:
        form = type(pattern)
        if form is Capture:
            yield from self._capture(pattern.name, value)
        elif value is None:
            if self.explain:
                user = self.ops[-1][0]
                yield from self._despite(f"{user.name} lacks an operand", user, op_count(pattern))
        elif form is OpPattern:
            if value.kind is pattern.kind:
                if pattern.result is None or value is value.producer.outputs[pattern.result]:
                    yield from self._op(pattern, value.producer, shared)
            elif self.explain and self.ops:
                yield from self._other_op(pattern, value, shared)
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
            user = self._user(value)
            found = f"{_role(user, value)} of {user.name} is {_describe(value)}"
            reason = f"{found}, the rule needs {pattern:g}"
            yield from self._despite(reason, user, missing=value.scalar is None)

    def _other_op(self, pattern: OpPattern, value: Value, shared: bool) -> Iterator[None]:
        """The ways to get past an op of the wrong kind: stop, swap it, or step over it."""
        is_computed = value.kind is not None and value.constant is None
        op = value.producer if is_computed else self._user(value)
        reason = f"found {_describe(value)} where the rule needs {pattern.kind}"
        yield from self._despite(reason, op, op_count(pattern))
        if is_computed and len(op.inputs) == len(pattern.operands):
            for _ in self._despite(reason, op, missing=1):
                yield from self._operands(pattern.operands, op.inputs, shared)
        if is_computed and op.inputs and op.inputs[0].kind is pattern.kind:
            between = f"{op.name} stands between {pattern.kind} and {self._user(value).name}"
            for _ in self._despite(between, op, missing=1):
                yield from self._op(pattern, op.inputs[0].producer, shared)

    def _user(self, value: Value) -> TensorOp:
        return next((op for op, _ in reversed(self.ops) if value in op.inputs), self.root)

    def _capture(self, name: str, found: Any) -> Iterator[None]:
        if name not in self.captured:
            self.captured[name] = found
            yield
            del self.captured[name]
        elif self.captured[name] is found or self.captured[name] == found:
            yield
        elif self.explain:
            first, second = _describe(self.captured[name]), _describe(found)
            both = f"{first} and also {second}" if first != second else f"two values, each {first}"
            reason = f"'{name}' must be one thing, but is {both}"
            yield from self._despite(reason, self.ops[-1][0], missing=1)

    def _op(self, pattern: OpPattern, op: TensorOp, shared: bool) -> Iterator[None]:
        operands: tuple[Any, ...] = (*op.inputs, *[None] * (len(pattern.operands) - len(op.inputs)))
        flaw = ""
        if not self.quantized and computes_on_integers(op):
            flaw = "is quantized, and the rule is for floats"
        elif len(operands) > len(pattern.operands):
            flaw = f"has {len(operands)} operands, the rule allows {len(pattern.operands)}"
        if flaw and not self.explain:
            return
        swaps = pattern.kind.commutative and operands[0] is not operands[1]
        for _ in self._despite(f"{op.name} {flaw}", op) if flaw else (None,):
            self.ops.append((op, shared))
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
            reason = f"{name} of {op.name} is {_describe(found)}"
            for _ in self._despite(f"{reason}, the rule needs {_describe(pattern)}", op):
                yield from self._attrs(wanted[1:], op)

    def _is_self_contained(self) -> bool:
        """Whether the inner ops have no other users, so that the rewrite does not repeat work."""
        inside = {op for op, _ in self.ops}
        for op, shared in self.ops:
            if shared or op in self.roots:
                continue
            for result in op.outputs:
                for use in result.uses:
                    if (user := use.operation) not in inside:
                        if self.explain:
                            self.fail(f"the result of {op.name} {_other_use(user)}", op, 2)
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


def _role(op: TensorOp, operand: Value) -> str:
    names = [name for name, value in zip(op.kind.operand_names, op.inputs) if value is operand]
    return names[0] if names and len(names[0]) > 1 else "an operand"


def _other_use(user: object) -> str:
    if isinstance(user, TensorOp):
        return f"has another user, {user.name} at {user.source}"
    return "is also an output"


def _describe(found: Any) -> str:
    if not isinstance(found, Value):
        return "absent" if found is None else format_value(found)
    if found.scalar is not None:
        return f"{found.scalar:g}"
    if found.kind is None or found.constant:
        return "a constant" if found.kind else "an input"
    named = zip(found.kind.operand_names, found.inputs)
    numbers = [
        f"{n if n[1:] else 'operand'} {v.scalar:g}" for n, v in named if v.scalar is not None
    ]
    return f"{found.kind} with {' and '.join(numbers)}" if numbers else f"{found.kind}"
