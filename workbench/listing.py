"""The IR as lines that can be compared from pass to pass, and their difference."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import count
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import Location
from fxdsl.dialects.function import Function, functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.text.printer import ModulePrinter

_CONTEXT_LINES, _LONGEST_LINE = 2, 240


class Line(NamedTuple):
    text: str
    source: Location = Location()
    origins: tuple[int, ...] = ()
    """The numbers of the firings that led to this op."""


class Listing(ModulePrinter):
    """Prints with names that last: numbering values anew would change every line in each pass."""

    def __init__(self) -> None:
        super().__init__(locations=False)
        self.value_names: dict[Value, str] = {}
        self.origins: dict[TensorOp, tuple[int, ...]] = {}
        self._numbers = count()

    def carry_over(self, originals: Sequence[Function], copies: Sequence[Function]) -> None:
        """If `copies` are a clone of `originals`, their ops go on with the same names and past."""
        old_ops, new_ops = ([op for f in side for op in f.ops] for side in (originals, copies))
        if [op.kind for op in old_ops] == [op.kind for op in new_ops]:
            for old, new in zip(originals, copies):
                self._pass_on_names(zip(old.inputs, new.inputs))
            for old, new in zip(old_ops, new_ops):
                self._pass_on_names(zip(old.outputs, new.outputs))
                self.origins[new] = self.origins.get(old, ())

    def diff(
        self, marked: Iterable[tuple[str, TensorOp]], substitutes: Mapping[Value, Value]
    ) -> list[tuple[str, Line]]:
        """The lines of one rewrite. A new value takes the name of the one that it replaces."""
        ops = list(marked)
        lines = [(mark, self._line(op)) for mark, op in ops if mark != "+"]
        self._pass_on_names(substitutes.items())
        lines += [(mark, self._line(op)) for mark, op in ops if mark == "+"]
        for old, new in substitutes.items():
            if (name := self._names_of([old])) != (other := self._names_of([new])):
                lines.append(("+", Line(f"  // {other} takes the place of {name}")))
        return lines

    def _pass_on_names(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        for old, new in pairs:
            if old in self.value_names:
                self.value_names.setdefault(new, self.value_names[old])

    def print_ssa_value(self, value: Value) -> str:  # pyright: ignore[reportIncompatibleMethodOverride]
        self.print_string(name := self._names_of([value]))
        return name

    def lines(self, module: ModuleOp) -> Iterator[tuple[TensorOp | None, Line]]:
        for function in functions(module):
            inputs = ", ".join(f"{self._names_of([v])}: {v.type}" for v in function.inputs)
            yield None, Line(f"func.func @{function.name}({inputs})")
            yield from ((op, self._line(op)) for op in function.ops)
            yield None, Line(f"  func.return {self._names_of(function.outputs)}")

    def _names_of(self, values: Sequence[Value]) -> str:
        for value in values:
            if value not in self.value_names:
                self.value_names[value] = f"%{next(self._numbers)}"
        return ", ".join(self.value_names[value] for value in values)

    def _line(self, op: TensorOp) -> Line:
        return Line(self._text(op), op.source, self.origins.get(op, ()))

    def _text(self, op: TensorOp) -> str:
        self._names_of(op.inputs)  # so that they are numbered first
        results = f"{self._names_of(op.outputs)} = " * bool(op.outputs)
        self.text.seek(0)
        self.text.truncate()
        op.print(self)
        text = f"  {results}{op.name}{self.text.getvalue()}"
        half = _LONGEST_LINE // 2
        return text if len(text) <= _LONGEST_LINE else f"{text[:half]} … {text[-half:]}"


def difference(before: Sequence[Line], after: Sequence[Line]) -> Iterator[tuple[str, Line]]:
    """The lines of a unified diff, each with its mark: "-", "+", " ", or "@" for a gap."""
    texts = [line.text for line in before], [line.text for line in after]
    for group in SequenceMatcher(None, *texts).get_grouped_opcodes(_CONTEXT_LINES):
        yield "@", Line(f"line {group[0][3] + 1}")
        for tag, old_start, old_stop, start, stop in group:
            if tag != "equal":
                yield from (("-", line) for line in before[old_start:old_stop])
            yield from ((" " if tag == "equal" else "+", line) for line in after[start:stop])
