"""Switching rules and workarounds off by name, for one compile."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

disabled_names: ContextVar[frozenset[str]] = ContextVar("disabled", default=frozenset())


@contextmanager
def disabling(names: Iterable[str]) -> Iterator[None]:
    token = disabled_names.set(disabled_names.get().union(names))
    try:
        yield
    finally:
        disabled_names.reset(token)
