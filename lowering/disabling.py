"""Switching rules, passes and workarounds off by name, for one compile."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

disabled_names: ContextVar[frozenset[str]] = ContextVar("disabled", default=frozenset())

SWITCHES: set[str] = set()
"""The names of all rules defined so far, against which `disable=` is checked."""


def declare_switch(name: str) -> None:
    """Makes `name` valid in `disable=`. The code behind it looks in `disabled_names`."""
    SWITCHES.add(name)


@contextmanager
def disabling(names: object) -> Iterator[None]:
    """Takes names, or the rules and passes themselves, or just one of either."""
    items = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    added = [str(getattr(item, "name", item)) for item in items if item is not None]
    token = disabled_names.set(disabled_names.get().union(added))
    try:
        yield
    finally:
        disabled_names.reset(token)
