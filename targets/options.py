"""A target's options: typed fields that Python values and command-line text both fill."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Self, Union, cast, get_args, get_origin, get_type_hints

from fxdsl.dialects.errors import CompileError, unknown_name

_FLAGS = {"true": True, "false": False}


def option(default: Any, doc: str) -> Any:
    """A field of an `Options` class. Its type is bool, int, str or a `Literal`, perhaps or None."""
    return field(default=default, metadata={"doc": doc})


class Description(NamedTuple):
    name: str
    values: str
    default: Any
    doc: str


@dataclass(frozen=True)
class Options:
    """What every target takes. A target with more options subclasses this."""

    effort: Literal["off", "low", "high"] = option(
        "low", "How long to search for faster lowerings, by the vendor's estimate."
    )
    shared_state: Literal["arguments", "arenas"] = option(
        "arguments",
        "Where a .pte keeps buffers that several methods use: in arguments that the caller passes, "
        "or in memory arenas that the runtime must be told to share.",
    )

    def updated(self, given: Mapping[str, Any]) -> Self:
        types, changes = get_type_hints(type(self)), {}
        for key, value in given.items():
            if (name := str(key).strip().lower().replace("-", "_")) not in types:
                raise unknown_name("option", str(key), types)
            try:
                changes[name] = _converted(value, types[name])
            except (KeyError, TypeError, ValueError):
                expected = _values(types[name])
                raise CompileError(f"option '{name}' takes {expected}, not {value!r}") from None
        return replace(self, **changes)

    def describe(self) -> Iterator[Description]:
        types = get_type_hints(type(self))
        for each in fields(self):
            value, doc = getattr(self, each.name), each.metadata["doc"]
            yield Description(each.name, _values(types[each.name]), value, doc)


def _required(type_: Any) -> Any:
    """`type_` without its `| None`."""
    is_optional = get_origin(type_) in (Union, UnionType)
    return next(t for t in get_args(type_) if t is not NoneType) if is_optional else type_


def _converted(value: Any, type_: Any) -> Any:
    if value is None and _required(type_) is not type_:
        return None
    type_, word = _required(type_), str(value).strip().lower()
    if get_origin(type_) is Literal:
        return {str(choice).lower(): choice for choice in get_args(type_)}[word]
    if type_ is bool:
        return _FLAGS[word]
    if type_ is int and int(word) < 0:
        raise ValueError
    return int(word) if type_ is int else os.fspath(cast(str, value))


def _values(type_: Any) -> str:
    if get_origin(type_ := _required(type_)) is Literal:
        return " or ".join(map(str, get_args(type_)))
    return {bool: "true or false", int: "a whole number", str: "text"}[type_]
