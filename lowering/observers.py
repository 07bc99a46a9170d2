"""Hooks for tools that watch a pipeline: timing, statistics, explanations, numeric checks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import Location
from fxdsl.dialects.ir import TensorOp, Value


class Observer:
    """Override what you need, and run the pipeline `with observing(observer)`."""

    def before_pass(self, name: str, module: ModuleOp) -> None: ...

    def after_pass(self, name: str, module: ModuleOp) -> None: ...

    def rewriting(self, rule: str, op: TensorOp, replacement: Sequence[Value]) -> None:
        """`op` is about to be replaced; it and the new ops are all still in place.

        An xDSL pattern reports after the fact, with no replacement.
        """

    def explains(self, rule: str) -> bool:
        """Whether `missed` is to be called for this rule, which makes matching slower."""
        return False

    def missed(self, rule: str, op: TensorOp, reason: str, place: Location, matched: int) -> None:
        """The rule did not fire on `op`, although `matched` ops fitted its pattern."""


active_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextmanager
def observing(*observers: Observer) -> Iterator[None]:
    token = active_observers.set((*active_observers.get(), *observers))
    try:
        yield
    finally:
        active_observers.reset(token)
