"""The IR as lines that can be compared from pass to pass, and their highlighted difference."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import count
from typing import ClassVar, NamedTuple

from markupsafe import escape
from pygments.lexer import RegexLexer
from pygments.token import STANDARD_TYPES, Keyword, Name, Number, String, Text
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import Location
from fxdsl.dialects.function import functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.text.printer import ModulePrinter, print_tensor_op

_CONTEXT_LINES, _LONGEST_LINE = 2, 240


class Line(NamedTuple):
    text: str
    source: Location = Location()


class Listing(ModulePrinter):
    """Prints with names that last: numbering values anew would change every line in each pass."""

    def __init__(self) -> None:
        super().__init__(locations=False)
        self.value_names: dict[Value, str] = {}
        self._numbers = count()

    def pass_on_names(self, op: TensorOp, replacement: Sequence[Value]) -> None:
        for old, new in zip(op.outputs, replacement):
            if old in self.value_names:
                self.value_names.setdefault(new, self.value_names[old])

    def print_ssa_value(self, value: Value) -> str:  # pyright: ignore[reportIncompatibleMethodOverride]
        self.print_string(name := self._names_of([value]))
        return name

    def lines(self, module: ModuleOp) -> Iterator[tuple[TensorOp | None, Line]]:
        for function in functions(module):
            inputs = ", ".join(f"{self._names_of([v])}: {v.type}" for v in function.inputs)
            yield None, Line(f"func.func @{function.name}({inputs})")
            yield from ((op, Line(self._text(op), op.source)) for op in function.ops)
            yield None, Line(f"  func.return {self._names_of(function.outputs)}")

    def _names_of(self, values: Sequence[Value]) -> str:
        for value in values:
            if value not in self.value_names:
                self.value_names[value] = f"%{next(self._numbers)}"
        return ", ".join(self.value_names[value] for value in values)

    def _text(self, op: TensorOp) -> str:
        results = f"{self._names_of(op.outputs)} = " * bool(op.outputs)
        self.text.seek(0)
        self.text.truncate()
        print_tensor_op(op, self)
        text = f"  {results}{op.name}{self.text.getvalue()}"
        half = _LONGEST_LINE // 2
        return text if len(text) <= _LONGEST_LINE else f"{text[:half]} … {text[-half:]}"


class _Lexer(RegexLexer):
    tokens: ClassVar = {  # pyright: ignore[reportIncompatibleVariableOverride]
        "root": [
            (r"[%@][\w.]+", Name.Variable),
            (r'"(?:[^"\\]|\\.)*"', String),
            (r"tensor<(?:[^<>]|<[^<>]*>)*>", Keyword.Type),
            (r"[a-z]\w*\.[A-Za-z]\w*", Name.Function),
            (r"-?\d[\d.]*(?:e[-+]?\d+)?", Number),
            (r"[A-Za-z_]\w*|[\s=,:]+|.", Text),
        ]
    }


_LEXER = _Lexer()


@lru_cache(maxsize=1 << 15)
def highlighted(text: str) -> str:
    """`text` as HTML, with Pygments' class names."""
    return "".join(
        str(escape(part))
        if token is Text
        else f"<i class={STANDARD_TYPES[token]}>{escape(part)}</i>"
        for _, token, part in _LEXER.get_tokens_unprocessed(text)
    )


def difference(before: Sequence[Line], after: Sequence[Line]) -> Iterator[tuple[str, Line]]:
    """The lines of a unified diff, each with its mark: "-", "+", " ", or "@" for a gap."""
    texts = [line.text for line in before], [line.text for line in after]
    for group in SequenceMatcher(None, *texts).get_grouped_opcodes(_CONTEXT_LINES):
        yield "@", Line(f"line {group[0][3] + 1}")
        for tag, old_start, old_stop, start, stop in group:
            if tag != "equal":
                yield from (("-", line) for line in before[old_start:old_stop])
            yield from ((" " if tag == "equal" else "+", line) for line in after[start:stop])
