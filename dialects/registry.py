"""Dialects that are defined outside this package, and loaded when IR first uses them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

_LOADERS: dict[str, Callable[[], Any]] = {}


def register_dialect(name: str, load: Callable[[], Any]) -> None:
    """`load` defines the ops. It returns a `GenericForm` if upstream MLIR has this dialect too."""
    _LOADERS[name] = load


def load_dialect(name: str) -> Any:
    if not _LOADERS:
        import_module("fxdsl.driver.dialects").register_target_dialects()
    return _LOADERS[name]() if name in _LOADERS else None
