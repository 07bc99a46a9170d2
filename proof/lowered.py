"""Checking passes and rules on a target's dialect, which only the vendor's tool can run.

A run of that tool is slow. So whole passes are compared, and single firings of the user's rules
are run only afterwards, to find the one to blame.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, Location
from fxdsl.dialects.function import all_ops, functions
from fxdsl.dialects.types import F32, FLOATS, Array, DType
from fxdsl.lowering.changes import Change
from fxdsl.lowering.extraction import can_interpret, extract, is_interpretable
from fxdsl.lowering.observers import Firing
from fxdsl.proof.inputs import seeded_array
from fxdsl.proof.judge import judge
from fxdsl.proof.rounding import Reference

Inputs = Mapping[str, Sequence[Array]]
"""By the name of the method."""

_FIRINGS_KEPT = 4
_STRICTER_DB = 10
"""How much more is asked of two runs on one tool, where a reference can rule out rounding."""


class Run(NamedTuple):
    """What a module gave, as real numbers."""

    calls: Mapping[str, Sequence[Sequence[Array]]]
    """Each method's outputs, of one call or, if the module has state, of two."""
    min_snr: float
    """The SQNR in dB that its arithmetic should reach."""
    precision: DType = F32
    is_lowered: bool = False


Executor = Callable[[ModuleOp, Inputs], Run]
"""Raises `CompileError` if it cannot run the module."""


def difference(
    expected: Run, actual: Run, inputs: Inputs, original: ModuleOp | None = None
) -> tuple[str, str] | None:
    """Which result is wrong, and how. `original` is the same program in `nn`, if there is one."""
    min_snr = min(expected.min_snr, actual.min_snr)
    stricter = _STRICTER_DB * (original is not None and expected.is_lowered)
    for name, calls in expected.calls.items():
        for number, (want, got) in enumerate(zip(calls, actual.calls[name])):
            got = [_comparable(a, b) for a, b in zip(want, got, strict=True)]
            verdict = judge([(want, got)], min_snr + stricter * (number == 0))
            if verdict.passes:
                continue
            if original is not None and number == 0:
                reference = Reference(original, inputs[name], name, actual.precision)
                want = [a.reshape(b.shape) for a, b in zip(want, reference.results)]
                if mismatch := reference.mismatch(got, want):
                    return f"result {mismatch.result} of @{name}", str(mismatch)
            else:
                worst = max(verdict.outputs, key=lambda output: output.shortfall)
                return f"the {'second call' if number else 'results'} of @{name}", str(worst)
    return None


def _comparable(expected: Array, actual: Array) -> Array:
    """`actual`, with no say where a NaN is expected. A target may have flattened it."""
    actual = actual.reshape(expected.shape)
    return np.where(np.isnan(expected), expected, actual) if expected.dtype in FLOATS else actual


class Outcome(NamedTuple):
    """A pass that could be checked. With no `fault`, it kept the numbers."""

    what: str = ""
    fault: str = ""
    rule: str = ""
    place: Location = Location()


class _Excerpt(NamedTuple):
    """One firing, as two modules and their inputs."""

    rule: str
    place: Location
    sides: Sequence[tuple[ModuleOp, Inputs]]


class LoweredChecker:
    """The part of `NumericVerifier` that is for passes with a target's ops on either side."""

    def __init__(self, run: Executor) -> None:
        self.run = run
        self._original: ModuleOp | None = None
        self._module: ModuleOp | None = None
        self._before = ModuleOp([])
        self._structure: list[object] = []
        self._latest: Run | None = None
        """The run of `_before`, if it has been made."""
        self._fired = Counter[str]()
        self._excerpts: list[_Excerpt] = []

    def before_pass(self, module: ModuleOp, interpretable_copy: ModuleOp | None) -> None:
        if interpretable_copy is not None or module is not self._module:
            self._original = interpretable_copy
        self._module, self._fired, self._excerpts = module, Counter(), []
        if (structure := structure_of(module)) != self._structure:
            self._before = interpretable_copy or module.clone()
            self._structure, self._latest = structure, None

    def firing(self, firing: Firing) -> None:
        self._fired[firing.rule] += 1
        if firing.is_built_in or self._fired[firing.rule] > _FIRINGS_KEPT:
            return
        sides: list[tuple[ModuleOp, Inputs]] = []
        if firing.substitutes and not all(map(can_interpret, (*firing.roots, *firing.built))):
            change, random = Change.of(firing), np.random.default_rng(0)
            old = extract(change.removed, list(firing.substitutes))
            new = extract(change.added, list(firing.substitutes.values()))
            arrays = {value: seeded_array(value, random) for value in (*old[1], *new[1])}
            # If the new ops read what the old ones made, the two do not have the same inputs.
            if set(new[1]) <= set(old[1]):
                sides = [(m, {"forward": [arrays[v] for v in values]}) for m, values in (old, new)]
        self._excerpts.append(_Excerpt(firing.rule, firing.roots[0].source, sides))

    def after_pass(self, module: ModuleOp, inputs: Inputs) -> Outcome | None:
        """None if the two sides cannot be compared."""
        if (structure := structure_of(module)) == self._structure:
            return Outcome()
        try:
            expected = self._latest or self.run(self._before, inputs)
        except CompileError:
            return None
        try:
            actual = self.run(module, inputs)
        except CompileError as error:
            # No tool runs an op whose implementation only the user's own consumer has.
            if not expected.is_lowered or any(
                op.name.endswith(".custom") for op in all_ops(module)
            ):
                return None
            return Outcome("the module so that it no longer runs", error.message, *self._culprit())
        self._before, self._structure, self._latest = module.clone(), structure, actual
        found = difference(expected, actual, inputs, self._original)
        return Outcome(*found, *self._culprit()) if found else Outcome()

    def _culprit(self) -> tuple[str, Location]:
        if self._fired.total() > 1:
            for excerpt in self._excerpts:
                if excerpt.sides and self._is_wrong(excerpt):
                    return excerpt.rule, excerpt.place
        if len(self._fired) != 1:
            return "", Location()
        return next(iter(self._fired)), self._excerpts[0].place if self._excerpts else Location()

    def _is_wrong(self, excerpt: _Excerpt) -> bool:
        (before, inputs), after = excerpt.sides
        try:
            expected, actual = self.run(before, inputs), self.run(*after)
        except CompileError:
            return False
        original = before if is_interpretable(before) else None
        return difference(expected, actual, inputs, original) is not None


def structure_of(module: ModuleOp) -> list[object]:
    """Equal before and after a pass only if the pass changed nothing."""
    ops = [
        (op, *op.inputs, dict(op.attrs), *(v.type for v in op.outputs)) for op in all_ops(module)
    ]
    return [*ops, *((f.op.function_type, *f.outputs) for f in functions(module))]
