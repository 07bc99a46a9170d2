"""A method of a `.pte` file: delegate calls, and then the updates of its mutable buffers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fxdsl.dialects.nn.shapes import inverse
from fxdsl.dialects.types import Shape, TensorType
from fxdsl.targets.flatbuffer import Bytes


@dataclass(eq=False)
class Delegate:
    """What a backend loads. Methods that name the same object share one copy of it."""

    backend: str
    blob: Bytes
    specs: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(eq=False)
class Port:
    """A tensor that the runtime holds. Its type has the axes as they lie in memory."""

    type: TensorType
    dim_order: Shape = ()
    """For an input or output that is not row-major, the model's axis at each of those places."""
    state: str = ""
    """The name of the mutable buffer that it is."""

    @property
    def declared_type(self) -> TensorType:
        """With the model's order of axes."""
        shape, order = self.type.shape, inverse(self.dim_order)
        return self.type.with_shape(shape[axis] for axis in order) if order else self.type


class Call(NamedTuple):
    """The arguments are the delegate's inputs, then its outputs. Empty ones are left out."""

    delegate: Delegate
    arguments: Sequence[Port]


class Update(NamedTuple):
    """Sets a mutable buffer to `value`, or only its slices at `indices` along `axis`.

    A delegate may write a result before it has read every argument, so it never writes a buffer.
    """

    state: str
    value: Port
    indices: Port | None = None
    axis: int = 0


class Method(NamedTuple):
    name: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    calls: Sequence[Call]
    updates: Sequence[Update] = ()

    @property
    def delegate(self) -> Delegate:
        """That of a method with one call."""
        ((delegate, _),) = self.calls
        return delegate

    @property
    def has_state(self) -> bool:
        return bool(self.updates) or any(p.state for call in self.calls for p in call.arguments)


def same_axis(view: Shape, axis: int, shape: Shape) -> int | None:
    """The axis of `shape` with the same slices as `axis` of its reshaped `view`, if it has one."""
    place = math.prod(view[:axis]), view[axis]
    return next((a for a, n in enumerate(shape) if (math.prod(shape[:a]), n) == place), None)
