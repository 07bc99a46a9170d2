"""The table of importer entries: for each PyTorch op, a function that builds `nn` ops."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch

from fxdsl.dialects.errors import CompileError
from fxdsl.frontend.torch_internals import OpOverload, OpOverloadPacket, qualified_name

EntryFunction = TypeVar("EntryFunction", bound=Callable[..., Any])

_PLACEMENT = frozenset(
    {"layout", "device", "pin_memory", "memory_format", "non_blocking", "dim_order"}
    | {"requires_grad", "sparse_grad", "implicit"}
)
"""Keyword arguments that say where a tensor is kept or how it is trained, but not what it holds."""


class Entry(NamedTuple):
    build: Callable[..., Any]
    extras: frozenset[str]
    """Which of `out` and `node` it takes."""

    def __call__(self, args: Any, kwargs: dict[str, Any], out: Any, node: Any) -> Any:
        given = {name: value for name, value in kwargs.items() if name not in _PLACEMENT}
        extras = {name: out if name == "out" else node for name in self.extras}
        return self.build(*args, **given, **extras)


_ENTRIES: dict[str, Entry] = {}
_COMPLEX_ENTRIES: dict[str, Entry] = {}


def imports(*ops: str | OpOverload | OpOverloadPacket) -> Callable[[EntryFunction], EntryFunction]:
    """Makes a function the importer's entry for `ops`.

    An op is an overload, or all overloads of a name: `torch.ops.mylib.swish`, `"mylib::swish"`,
    or for ATen just `"add"` and `"add.Tensor"`. One string may list several. An entry also serves
    the op's in-place and `_copy` forms.

    The function takes the op's arguments, with a `Value` for each tensor, and if it has such
    parameters, the result's type `out` and the FX `node`.

    It returns the result, or a list of them in which a function may
    stand for one that is built only if it is used. It returns `NotImplemented` to leave the node to
    PyTorch's decomposition, and raises `CompileError` to refuse it.
    """
    return _registrar(_ENTRIES, ops)


def imports_complex(*ops: str) -> Callable[[EntryFunction], EntryFunction]:
    """Like `imports`, for the calls that take or give a complex tensor."""
    return _registrar(_COMPLEX_ENTRIES, ops)


def _registrar(table: dict[str, Entry], ops: Any) -> Callable[[EntryFunction], EntryFunction]:
    def register(build: EntryFunction) -> EntryFunction:
        entry = Entry(
            build, frozenset({"out", "node"}.intersection(inspect.signature(build).parameters))
        )
        for op in ops:
            for name in op.split() if isinstance(op, str) else [qualified_name(op)]:
                table[name if "::" in name else f"aten::{name}"] = entry
        entry_for.cache_clear()
        return build

    return register


@cache
def entry_for(op: OpOverload, is_complex: bool = False) -> Entry | None:
    name, _, overload = qualified_name(op).partition(".")
    names = [name, name.removesuffix("_copy")] if torch.Tag.view_copy in op.tags else [name]
    keys = (key for name in names for key in (f"{name}.{overload}", name))
    table = _COMPLEX_ENTRIES if is_complex else _ENTRIES
    return next((table[key] for key in keys if key in table), None)


def refuse_unless(condition: object, reason: str) -> None:
    if not condition:
        raise CompileError(reason)
