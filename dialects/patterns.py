"""Patterns: what the op builders return when they are given captures in place of values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fxdsl.dialects.ir import Arithmetic, OpKind


class Pattern(Arithmetic):
    """A description of a value."""


@dataclass(eq=False)
class Capture(Pattern):
    """Any value or attribute. Where one name stands twice, both places must hold the same."""

    name: str


@dataclass(eq=False)
class OpPattern(Pattern):
    """An op of one kind. Attributes that are left out may have any value.

    An operand is a pattern or a number. A capture of an absent optional operand holds None.
    """

    kind: OpKind
    operands: tuple[Any, ...]
    attrs: Mapping[str, Any]
    result: int | None = None
    """Which of the op's results, if it matters."""

    def __getitem__(self, result: int) -> "OpPattern":
        return OpPattern(self.kind, self.operands, self.attrs, result)

    __iter__ = None  # a pattern does not know how many results there are


@dataclass(eq=False)
class Either(Pattern):
    options: tuple[Any, ...]


@dataclass(eq=False)
class Named(Pattern):
    name: str
    pattern: Any


@dataclass(eq=False)
class Shared(Pattern):
    pattern: Any


@dataclass(eq=False)
class AnyOp:
    accepts: Callable[[OpKind], object]


@dataclass(eq=False)
class Siblings:
    pattern: Any
    same: frozenset[str]


def captures(names: str) -> Any:
    """One capture per word: `x, eps = captures("x eps")`."""
    return tuple(Capture(name) for name in names.split())


def either(*options: Any) -> Any:
    """The first option that fits. Captures that it does not mention hold None."""
    return Either(options)


def named(name: str, pattern: Any) -> Any:
    """`pattern`, whose value the rule also receives as `name`."""
    return Named(name, pattern)


def shared(pattern: Any) -> Any:
    """`pattern`, whose ops may have users outside the match. Those keep using them."""
    return Shared(pattern)


def any_op(accepts: Callable[[OpKind], object]) -> Any:
    """Any op whose `OpKind` passes the test, also one that is defined after the rule."""
    return AnyOp(accepts)


def siblings(pattern: Any, same: Capture | Sequence[Capture]) -> Any:
    """Two or more matches of `pattern` that agree on the captures in `same`.

    Each other capture, and `op`, holds a tuple with one entry per match, in program order.
    """
    common = [same] if isinstance(same, Capture) else same
    return Siblings(pattern, frozenset(capture.name for capture in common))
