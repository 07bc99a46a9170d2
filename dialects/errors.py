"""The one exception that users see, and the source locations that it names."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class Location(NamedTuple):
    """Where an op came from: a line of source, and the path of the PyTorch module that ran it."""

    file: str = ""
    line: int = 0
    column: int = 0
    module: str = ""
    others: "tuple[Location, ...]" = ()
    """The further places of an op that stands for several, as in MLIR's fused location."""

    def cite(self, op: str) -> str:
        """How a refusal names `op`. The importer's locations add the model's own call."""
        return op

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")
        if not self.file:
            return self.module or "unknown location"
        return f"{place} ({self.module})" if self.module else place


class CompileError(Exception):
    """A refusal: what cannot be done, where, and what the user can do about it."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message, location)
        self.message, self.location = message, location

    def __str__(self) -> str:
        known = self.location is not None and any(self.location)
        return f"{self.location}: {self.message}" if known else self.message


class InvalidOp(CompileError):
    """An op whose operands, attributes or result break its definition."""


class Refusal(NamedTuple):
    """One op that cannot be compiled: its name with its types, the reason, and its place."""

    op: str
    reason: str
    location: Location


class Unsupported(CompileError):
    """Every op that a stage cannot compile, as one error."""

    def __init__(self, stage: str, refusals: Iterable[Refusal], advice: str) -> None:
        self.refusals, self.advice = list(refusals), advice
        # Repeated layers fail alike on the same source line, so each is told once.
        distinct = {(r.op, r.reason, r.location.file, r.location.line): r for r in self.refusals}
        lines = [f"  {r.location}: {r.location.cite(r.op)}: {r.reason}" for r in distinct.values()]
        count = f"{len(self.refusals)} op" + "s" * (len(self.refusals) != 1)
        super().__init__("\n".join([f"{stage} cannot compile {count}:", *lines, advice]))


def check(condition: object, message: str) -> None:
    """States one requirement of an op's definition."""
    if not condition:
        raise InvalidOp(message)


def unknown_name(what: str, name: str, known: Iterable[str]) -> CompileError:
    """The error for a misspelt name, with the nearest known one or else all of them."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return CompileError(f"unknown {what} '{name}'; did you mean '{nearest[0]}'?")
    return CompileError(f"unknown {what} '{name}'; choose from: {', '.join(names) or 'none'}")


def first_line(error: BaseException) -> str:
    """What a library's exception says, without the pages of advice that may follow."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
