"""Switching rules, passes and workarounds off by name, for one compile."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

disabled_names: ContextVar[frozenset[str]] = ContextVar("disabled", default=frozenset())

SWITCHES: set[str] = set()
"""The names of all rules and workarounds defined so far, to tell a misspelt one."""


def declare_switch(name: str) -> None:
    """Makes `name` valid in `disable=`. The code behind it looks in `disabled_names`."""
    SWITCHES.add(name)


@contextmanager
def disabling(names: str | Iterable[str] | None) -> Iterator[None]:
    added = [names] if isinstance(names, str) else names or ()
    token = disabled_names.set(disabled_names.get().union(added))
    try:
        yield
    finally:
        disabled_names.reset(token)
