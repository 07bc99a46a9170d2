"""Dialects that are defined outside this package, and loaded when IR first uses them."""

from collections.abc import Callable
from typing import Any

_LOADERS: dict[str, Callable[[], Any]] = {}
DECODERS: dict[str, Callable[[bytes, str], Any]] = {}
"""By suffix, what makes a module of a binary file that holds IR. It takes the bytes and a name."""


def register_dialect(name: str, load: Callable[[], Any]) -> None:
    """`load` defines the ops. It returns a `GenericForm` if upstream MLIR has this dialect too."""
    _LOADERS[name] = load


def load_dialect(name: str) -> Any:
    return _LOADERS[name]() if name in _LOADERS else None
