"""Advice that only a compile can give, since a pass does not know where its IR came from."""

from collections.abc import Iterator
from contextlib import contextmanager

from fxdsl.dialects.errors import Unsupported

_FALLBACK = "Or leave them to the CPU with fallback=True (--fallback)."


@contextmanager
def advising_fallback(is_possible: object) -> Iterator[None]:
    """Adds to a refusal that a fallback would help: it takes a PyTorch model and a `backend`."""
    try:
        yield
    except Unsupported as error:
        if is_possible and "fallback" not in error.advice:
            error.advice, error.message = (
                f"{t} {_FALLBACK}" for t in (error.advice, error.message)
            )
        raise
