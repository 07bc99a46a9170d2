"""Hooks for tools that watch a pipeline: timing, statistics, explanations, numeric checks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import Location
from fxdsl.dialects.ir import TensorOp, Value


class Observer:
    """Override what you need, and run the pipeline `with observing(observer)`.

    A pass is named as a pipeline's text would name it, with its options.
    """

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
        """The rule nearly fired on `op`: `matched` ops fitted its pattern."""

    def measured(self, result: object) -> None:
        """A tool that ran a pipeline has a result, such as a comparison, that a report may show."""


def pass_name(text: str) -> str:
    """The name of a pass without its options."""
    return text.partition("{")[0]


active_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextmanager
def observing(*observers: Observer, alone: bool = False) -> Iterator[None]:
    """With `alone`, those of enclosing blocks do not see what runs in this one."""
    token = active_observers.set(observers if alone else (*active_observers.get(), *observers))
    try:
        yield
    finally:
        active_observers.reset(token)
