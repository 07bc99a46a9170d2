"""Shrinking a function that fails to the few ops that it takes.

Where an op is cut away, its result becomes an input that holds the very numbers it had, so the
ops that are left compute what they did before.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.files import PathLike, atomic_file
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.text.storage import save_module
from fxdsl.dialects.types import Array
from fxdsl.lowering.extraction import count_ops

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


def lit_preamble(command: str, failure: str) -> str:
    """The head of a test file that runs `command`, and so passes once `failure` is mended."""
    # A failure quotes users' names, and lit would obey a "RUN:" among them.
    lines = [f"RUN: {command}", *(line.replace("RUN:", "RUN :") for line in failure.splitlines())]
    return "".join(f"// {' '.join(line.splitlines())}\n" for line in lines)


def used_outside(ops: Sequence[TensorOp]) -> list[Value]:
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
        # Ops that fail together are mostly neighbours, which the cut in two may have parted.
        quarter = len(items) // 4
        candidates += [(items[quarter:-quarter], 2)] if parts == 2 and quarter else []
        candidates += [(items[:start] + items[stop:], max(parts - 1, 2)) for start, stop in spans]
        if found := next((c for c in candidates if still_fails(c[0])), None):
            items, parts = found
        elif parts >= len(items):
            break
        else:
            parts *= 2
        parts = min(parts, len(items))
    return items
