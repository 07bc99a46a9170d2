"""State that a model keeps by assigning attributes, as in `self.h = self.h + x`.

Export records a write into a tensor, but not an assignment: the program would start from the same
value on every call. So assigned tensors are turned into writes, and other such state is refused.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram

from fxdsl.dialects.errors import CompileError
from fxdsl.frontend.torch_internals import is_wrapper, pytree

_MODULE_FIELDS = frozenset(vars(torch.nn.Module()))
_OPAQUE = (torch.Tensor, type, FunctionType, MethodType, ModuleType, str, int, float, type(None))
_MAX_DEPTH = 5
"""How far below a module's own attributes to look. Further down lie loggers and the like."""
_ABSENT = object()


class Slot(NamedTuple):
    """An attribute, or an entry of a dict or list that the model holds."""

    name: str
    holder: Any
    key: Any
    initial: Any

    def get(self) -> Any:
        return self.holder[:] if self.key is None else self.holder.get(self.key, _ABSENT)

    def set(self, value: Any) -> None:
        if self.key is None:
            self.holder[:] = value
        elif value is _ABSENT:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value


class Attributes:
    """The plain attributes of a model and its submodules, as they are now."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._copies: dict[int, tuple[str, Any, Any]] = {}
        self.tensors: list[torch.Tensor] = list(model.buffers())
        for name, module in model.named_modules():
            self._visit(name, vars(module), 0)

    def _visit(self, name: str, item: Any, depth: int) -> None:
        if isinstance(item, torch.Tensor):
            self.tensors.append(item)
        if isinstance(item, (*_OPAQUE, torch.nn.Module)) or depth > _MAX_DEPTH:
            return
        item = item if isinstance(item, dict | list | tuple) else getattr(item, "__dict__", ())
        if id(item) in self._copies:
            return
        if isinstance(item, dict | list):
            self._copies[id(item)] = name, item, (dict if isinstance(item, dict) else list)(item)
        for key, child in item.items() if isinstance(item, dict) else enumerate(item):
            if depth or key not in _MODULE_FIELDS:
                self._visit(f"{name}.{key}", child, depth + 1)

    def changed(self) -> list[Slot]:
        slots = []
        for name, holder, copy in self._copies.values():
            if isinstance(holder, list):
                slots.append(Slot(name.lstrip("."), holder, None, copy))
            else:
                slots += [
                    Slot(f"{name}.{key}".lstrip("."), holder, key, copy.get(key, _ABSENT))
                    for key in copy | holder
                    if holder.get(key, _ABSENT) is not copy.get(key, _ABSENT)
                    and key not in _MODULE_FIELDS
                ]
        return [slot for slot in slots if not _same(slot.initial, slot.get())]

    def restore(self) -> None:
        for slot in self.changed():
            slot.set(slot.initial)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


def _layout(value: Any) -> Any:
    leaves, tree = pytree.tree_flatten(value)
    return tree, [(x.shape, x.dtype) if torch.is_tensor(x) else id(x) for x in leaves]


@contextmanager
def _hooked(
    model: torch.nn.Module, before: Callable[[], None], after: Callable[[], None]
) -> Iterator[None]:
    """Calls the two around each call of `model`, and then puts its attributes back."""
    attributes = Attributes(model)
    try:
        with (
            model.register_forward_pre_hook(lambda *_: before(), prepend=True),
            model.register_forward_hook(lambda *_: after()),
        ):
            yield
    finally:
        attributes.restore()


def export_with_state(
    model: torch.nn.Module,
    inputs: Sequence[Any],
    export: Callable[[], ExportedProgram],
    may_initialize: bool = True,
) -> ExportedProgram:
    """The program that `export` gives, in which the model's assigned tensors are state."""
    starts: list[Attributes] = []
    assigned: list[tuple[Slot, bool]] = []

    def note_assignments() -> None:
        assigned[:] = [(s, _layout(s.initial) == _layout(s.get())) for s in starts[0].changed()]

    with _hooked(model, lambda: starts.append(Attributes(model)), note_assignments):
        program = export()
    if others := [slot for slot, keeps_layout in assigned if not keeps_layout]:
        # Only state, unlike a cache or a log, changes what the next calls give.
        results = _results_of_calls(model, inputs)
        if not _agree(results, _results_of_calls(model, inputs, forget=others)):
            with _initialized_to_zeros(model, inputs):
                if may_initialize and _agree(results, _results_of_calls(model, inputs)):
                    return export_with_state(model, inputs, export, may_initialize=False)
            raise CompileError(
                f"the model keeps state in '{others[0].name}', which export cannot follow: make it "
                "a tensor whose shape never changes, and create it in __init__ with register_buffer"
            )
    read = _constants_read(program)
    state = [
        slot
        for slot, keeps_layout in assigned
        if keeps_layout and any(_storage(x) in read for x in _tensors(slot.initial))
    ]
    if not state:
        return program
    with _as_writes(model, state):
        return export()


def _tensors(value: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(value) if torch.is_tensor(x) and not is_wrapper(x)]


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _constants_read(program: ExportedProgram) -> set[int]:
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = (s for n, s in zip(placeholders, program.graph_signature.input_specs) if n.users)
    return set(map(_storage, _tensors([program.constants.get(s.target or "") for s in specs])))


_own_tensors = weakref.WeakValueDictionary[Any, torch.Tensor]()


def _with_own_tensors(slot: Slot, value: Any, wanted: Callable[[torch.Tensor], bool]) -> Any:
    """`value`, with the wanted tensors copied. Each method of the model gets the same copies."""
    leaves, tree = pytree.tree_flatten(value)
    for index, leaf in enumerate(leaves):
        if torch.is_tensor(leaf) and wanted(leaf):
            key = id(slot.holder), slot.key, index, leaf.shape, leaf.dtype
            own = _own_tensors.setdefault(key, torch.empty(leaf.shape, dtype=leaf.dtype))
            weakref.finalize(own, id, slot.holder)  # while it lives, no other holder gets this id
            leaves[index] = own.copy_(leaf.detach())
    return pytree.tree_unflatten(leaves, tree)


def _as_writes(model: torch.nn.Module, slots: Sequence[Slot]) -> Any:
    """Lends the model a copy of each tensor, and writes what it assigns into the original."""
    seen: set[int] = set()

    def needs_own(tensor: torch.Tensor) -> bool:  # `self.h = self.c = zeros` are two states
        is_taken = _storage(tensor) in seen or tensor.requires_grad or not tensor.is_contiguous()
        seen.add(_storage(tensor))
        return is_taken

    homes = [_with_own_tensors(slot, slot.initial, needs_own) for slot in slots]

    def lend() -> None:
        for slot, home in zip(slots, homes):
            slot.set(pytree.tree_map_only(torch.Tensor, torch.clone, home))

    def write_back() -> None:
        for slot, home in zip(slots, homes):
            for old, new in zip(pytree.tree_leaves(home), pytree.tree_leaves(slot.get())):
                if torch.is_tensor(old):
                    old.copy_(new.detach())

    return _hooked(model, lend, write_back)


def _agree(first: Any, second: Any) -> bool:
    try:
        torch.testing.assert_close(first, second, equal_nan=True)
    except AssertionError:
        return False
    return True


@contextmanager
def _eager_calls(model: torch.nn.Module) -> Iterator[Attributes]:
    """What the model's calls change inside this block is undone afterwards."""
    attributes = Attributes(model)
    saved = [(tensor, tensor.detach().clone()) for tensor in _tensors(attributes.tensors)]
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        try:
            yield attributes
        finally:
            attributes.restore()
            for tensor, data in saved:
                if not torch.equal(tensor, data):
                    tensor.copy_(data)


def _results_of_calls(model: torch.nn.Module, inputs: Any, forget: Sequence[Slot] = ()) -> Any:
    """The results of three calls, after each of which the slots in `forget` are reset."""
    random, results = torch.Generator().manual_seed(0), []

    def varied(x: torch.Tensor) -> torch.Tensor:  # examples are often zeros, which hide state
        noise = torch.rand(x.shape, generator=random)
        return x + noise.to(x.dtype) if x.is_floating_point() else x.clone()

    with _eager_calls(model):
        for _ in range(3):
            outputs = model(*pytree.tree_map_only(torch.Tensor, varied, tuple(inputs)))
            results.append([x.clone() for x in _tensors(outputs)])
            for slot in forget:
                slot.set(slot.initial)
    return results


@contextmanager
def _initialized_to_zeros(model: torch.nn.Module, inputs: Any) -> Iterator[None]:
    """Gives the model what its first call creates, but as zeros, as lazy state mostly starts."""
    with _eager_calls(model) as attributes:
        model(*pytree.tree_map_only(torch.Tensor, torch.clone, tuple(inputs)))
        created = [(slot, slot.get()) for slot in attributes.changed()]
    try:
        for slot, value in created:
            if _layout(value) != _layout(slot.initial):
                zeros = pytree.tree_map_only(torch.Tensor, torch.zeros_like, value)
                slot.set(_with_own_tensors(slot, zeros, lambda _: True))
        yield
    finally:
        attributes.restore()
