"""Errors as users read them, and as tests expect them."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from fxdsl.dialects.errors import CompileError, Location, Unsupported

if TYPE_CHECKING:
    from fxdsl.dialects.text.storage import Source

_SHOWN = 100
"""How many characters of a long line stand on each side of the caret."""
_EXPECTATION = re.compile(r"//\s*expected-(?=error|warning|note|remark)(.*)")
_EXPECTED_ERROR = re.compile(r"error(-re)? *(?:@([+-]\d+|above|below|unknown))? *\{\{(.*)\}\}\s*")


def render(error: CompileError, source: "Source | None" = None) -> str:
    """The message and, where it has a place, that line with a caret."""
    place = error.location
    if place is None or not any(place):
        return f"error: {error.message}"
    text = f"{place}: error: {error.message}"
    if not (line := _line_at(place, source)).strip():
        return text
    column = place.column - 1 if place.column else len(line) - len(line.lstrip())
    start = max(column - _SHOWN, 0)
    shown = "".join(c if c.isprintable() else " " for c in line[start : column + _SHOWN])
    return f"{text}\n{shown.rstrip()}\n{' ' * (column - start)}^"


def _line_at(place: Location, source: "Source | None") -> str:
    # A location can name any file, so we quote only the text that we were given.
    if source is None or place.file != source.name:
        return ""
    lines, index = source.text.split("\n"), place.line - source.first_line
    return lines[index] if 0 <= index < len(lines) else ""


class Expectation(NamedTuple):
    written_at: Location
    line: int | None
    """Where the error must be, or None if it is nowhere in this text."""
    text: str
    pattern: re.Pattern[str]


def unmet_expectations(source: "Source", error: CompileError | None) -> list[CompileError]:
    """An error for each `// expected-error` that is not met, and for each that is not expected."""
    waiting, problems = list(_expectations(source)), []
    for found in _separately(error):
        place = found.location
        line = place.line if place is not None and place.file == source.name else None
        met = [e for e in waiting if e.line == line and e.pattern.search(found.message)]
        if met:
            waiting.remove(met[0])
        else:
            problems.append(CompileError(f"unexpected error: {found.message}", place))
    missing = [
        CompileError(f'expected error "{e.text}" was not produced', e.written_at) for e in waiting
    ]
    return problems + missing


def _separately(error: CompileError | None) -> list[CompileError]:
    if isinstance(error, Unsupported):
        return [CompileError(f"{r.op}: {r.reason}", r.location) for r in error.refusals]
    return [error] if error else []


def _expectations(source: "Source") -> Iterator[Expectation]:
    lines = dict(enumerate(source.text.split("\n"), source.first_line))
    for number, line in lines.items():
        if (comment := _EXPECTATION.search(line)) is None:
            continue
        place = Location(source.name, number, comment.start() + 1)
        if (match := _EXPECTED_ERROR.fullmatch(comment[1])) is None:
            raise CompileError("expected a comment such as: expected-error @+1 {{text}}", place)
        is_regex, where, text = match.groups()
        # As in MLIR, `-re` makes a regular expression of what stands in inner double braces.
        parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
        try:
            pattern = re.compile(
                "".join(f"(?:{p})" if i % 2 else re.escape(p) for i, p in enumerate(parts))
            )
        except re.error as error:
            raise CompileError(f"invalid regular expression: {error}", place) from None
        yield Expectation(place, _line_meant(where, number, lines), text, pattern)


def _line_meant(where: str | None, number: int, lines: dict[int, str]) -> int | None:
    if where == "unknown":
        return None
    if where not in ("above", "below"):
        return number + int(where or 0)
    step = 1 if where == "below" else -1
    number += step
    while lines.get(number, "").lstrip().startswith("//"):
        number += step
    return number
