"""Patterns: what the op builders return when they are given captures in place of values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fxdsl.dialects.ir import Arithmetic

if TYPE_CHECKING:
    from fxdsl.dialects.kinds import OpKind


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

    kind: "OpKind"
    operands: tuple[Any, ...]
    attrs: Mapping[str, Any]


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
