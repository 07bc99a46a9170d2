"""`fxdsl reduce`: shrinking a module that fails to the few ops that it takes.

Where an op is cut away, its result becomes an input that holds the very numbers it had, so the
ops that are left compute what they did before.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.files import PathLike, atomic_file
from fxdsl.dialects.function import Function, function_named, methods
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.text.storage import save_module
from fxdsl.dialects.types import Array
from fxdsl.lowering.extraction import count_ops, extract, is_interpretable
from fxdsl.proof.inputs import given_or_seeded, seeded_array
from fxdsl.workbench.failures import Check, Failure
from fxdsl.workbench.logs import lit_preamble

Item = TypeVar("Item")


@dataclass(frozen=True)
class Reduction:
    """A module that fails on `inputs` as `failure` says."""

    module: ModuleOp
    inputs: Sequence[Array]
    failure: str
    command: str

    @property
    def op_count(self) -> int:
        return count_ops(self.module)

    def save(self, path: PathLike) -> None:
        """Writes a lit test that passes once the fault is mended, and its inputs as PATH.npz."""
        with atomic_file(f"{path}.npz") as file:
            np.savez(file, *self.inputs)
            save_module(self.module, path, lit_preamble(self.command, self.failure))


def reduce(
    module: ModuleOp, fails: Check, inputs: Sequence[Array] | None = None, seed: int = 0
) -> Reduction:
    """The smallest part of `module` found that fails for the same cause. `module` is unchanged."""
    first = function_named(module)
    arrays = given_or_seeded(first, inputs, seed)
    if (failure := fails(module, arrays)) is None:
        raise CompileError("the module does not fail, so there is nothing to reduce")
    for method in methods(module):
        given = arrays if method.op is first.op else given_or_seeded(method, None, seed)
        if found := _reduce_method(module, method, given, fails, failure):
            return found
    return Reduction(module, arrays, failure.text, fails.command)


def _reduce_method(
    module: ModuleOp, method: Function, inputs: Sequence[Array], fails: Check, failure: Failure
) -> Reduction | None:
    arrays, random = _trace(module, method, inputs), np.random.default_rng(0)

    @cache
    def attempt(ops: tuple[TensorOp, ...]) -> Reduction | None:
        part, cut = extract(ops, _results(ops), method.name)
        for value in cut:
            if value not in arrays:
                arrays[value] = seeded_array(value, random)
        given = [np.array(arrays[value], order="C") for value in cut]
        found = fails(part, given)
        if found is None or found.cause != failure.cause:
            return None
        return Reduction(part, given, found.text, fails.command)

    ops = tuple(op for op in method.ops if not op.kind.is_constant)
    return attempt(ops) and attempt(minimize(ops, attempt))


def _trace(module: ModuleOp, method: Function, inputs: Sequence[Array]) -> dict[Value, Array]:
    """The array of each value, as far as the interpreter gets."""
    arrays = dict(zip(method.inputs, inputs))

    def keep(value: Value, array: Array) -> None:
        if value.constant is None:
            arrays[value] = array

    try:
        if is_interpretable(module):
            Interpreter(module, keep).run(inputs, method.name)
    except CompileError:
        pass  # this may be the very failure; the values after it are seeded
    return arrays


def _results(ops: Sequence[TensorOp]) -> list[Value]:
    inside = set(ops)
    return [value for op in ops for value in op.outputs if not inside.issuperset(value.users)]


def minimize(
    items: tuple[Item, ...], still_fails: Callable[[tuple[Item, ...]], object]
) -> tuple[Item, ...]:
    """Delta debugging: some of `items` that still fail, of which no single one can be left out."""
    parts = 2
    while len(items) > 1:
        bounds = [len(items) * index // parts for index in range(parts + 1)]
        spans = list(pairwise(bounds))
        candidates = [(items[start:stop], 2) for start, stop in spans]
        candidates += [(items[:start] + items[stop:], max(parts - 1, 2)) for start, stop in spans]
        if found := next((c for c in candidates if still_fails(c[0])), None):
            items, parts = found
        elif parts >= len(items):
            break
        else:
            parts *= 2
        parts = min(parts, len(items))
    return items
