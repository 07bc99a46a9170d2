"""Hooks for tools that watch a pipeline: timing, statistics, explanations, numeric checks."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import Location
from fxdsl.dialects.ir import TensorOp, Value


class Firing(NamedTuple):
    """One application of a rule. The old ops and the new ones are all still in place.

    An xDSL pattern reports after the fact, with no `substitutes`.
    """

    rule: str
    """Its name."""
    roots: Sequence[TensorOp]
    """The ops that are replaced."""
    substitutes: Mapping[Value, Value]
    """What takes the place of each result of the roots."""
    built: Sequence[TensorOp]
    """All that the rule built. What nothing uses is removed afterwards."""
    is_built_in: bool = False
    """Whether the rule is fxdsl's own."""


class Observer:
    """Override what you need, and run the pipeline `with observing(observer)`.

    A pass is named as a pipeline's text would name it, with its options.
    """

    def planned(self, passes: Sequence[Any]) -> None:
        """These are the `Pass`es of a whole pipeline that is about to run."""

    def before_pass(self, name: str, module: ModuleOp) -> None:
        """A pass starts. If it is made of others, those start and end within it."""

    def after_pass(self, name: str, module: ModuleOp) -> None:
        """A pass has ended without an error."""

    def firing(self, firing: Firing) -> None:
        """A rule is about to take effect. By default, this calls `rewriting` for each root."""
        for op in firing.roots:
            known = firing.substitutes
            self.rewriting(firing.rule, op, [known.get(v, v) for v in op.outputs] if known else ())

    def rewriting(self, rule: str, op: TensorOp, replacement: Sequence[Value]) -> None:
        """`op` is about to be replaced."""

    def explains(self, rule: str) -> bool:
        """Whether `missed` is to be called for this rule, which takes a sweep of its own."""
        return False

    def missed(self, rule: str, op: TensorOp, reason: str, place: Location, matched: int) -> None:
        """The rule nearly fired on `op`: `matched` ops fitted its pattern."""

    def measured(self, result: object) -> None:
        """A tool that ran a pipeline has a result, such as a comparison, that a report may show."""


def pass_name(text: str) -> str:
    """The name of a pass without its options."""
    return text.partition("{")[0]


active_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


_clock: ContextVar[tuple[float, float | None]] = ContextVar("clock", default=(0.0, None))
"""The seconds that observers have taken and, while one is at work, where the clock stands."""


def pass_clock() -> float:
    """Seconds, without those that the observers take."""
    lost, stopped_at = _clock.get()
    return time.perf_counter() - lost if stopped_at is None else stopped_at


@contextmanager
def watching() -> Iterator[None]:
    """Stops `pass_clock` while work is done for the observers."""
    outer, now = _clock.get()[1], pass_clock()
    _clock.set((0.0, now))
    try:
        yield
    finally:
        _clock.set((time.perf_counter() - now, outer))


@contextmanager
def observing(*observers: Observer, alone: bool = False) -> Iterator[None]:
    """With `alone`, those of enclosing blocks do not see what runs in this one."""
    token = active_observers.set(observers if alone else (*active_observers.get(), *observers))
    try:
        yield
    finally:
        active_observers.reset(token)
