"""`--verify-numerics`: each rule application and each pass must leave the numbers as they were."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, Location
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.function import methods
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Array
from fxdsl.lowering.extraction import can_interpret, extract, is_interpretable
from fxdsl.lowering.observers import Firing, Observer, pass_name
from fxdsl.proof.inputs import given_or_seeded
from fxdsl.proof.lowered import Executor, LoweredChecker, structure_of
from fxdsl.proof.rounding import Mismatch, Reference, are_close, finite_sqnr, results_of

_LOSSY_PASSES = frozenset({"quantize", "choose-types"})
"""They change numbers on purpose, and so may the steps that they are made of."""
_LARGEST_MATCH = 64


class NumericMismatch(CompileError):
    """A pass changed the numbers. `rule` is the rule that did it, if one did."""

    def __init__(self, step: str, rule: str, what: str, mismatch: object, at: Location) -> None:
        culprit = f"rule {rule} in pass {step}" if rule else f"pass {step}"
        super().__init__(f"{culprit} changed {what}: {mismatch}", at)
        self.step, self.rule, self.mismatch = step, rule, mismatch


@dataclass
class _Snapshot:
    """A module between two passes: the array of each value, and each method's results."""

    module: ModuleOp
    arrays: dict[Value, Array]
    results: dict[str, list[Array]]
    structure: list[object]


class NumericVerifier(Observer):
    """Raises `NumericMismatch`. `inputs` are those of the first method; others are seeded.

    A target's own ops cannot be interpreted. They are checked only if there is a way to `run`
    them, such as `fxdsl.driver.execution.run_module`.
    """

    def __init__(
        self, inputs: Sequence[Array] | None = None, seed: int = 0, run: Executor | None = None
    ) -> None:
        self._lowered = run and LoweredChecker(run)
        self.given, self.seed = inputs, seed
        self.checked_passes = self.checked_rewrites = 0
        self.unchecked_passes: list[str] = []
        self._module: ModuleOp | None = None
        self._inputs: dict[str, list[Array]] = {}
        self._running: list[tuple[str, _Snapshot | None, ModuleOp]] = []
        self._latest: _Snapshot | None = None
        self._is_innermost = False
        self._arrays: dict[Value, Array] = {}
        self._patterns: dict[Location, str] = {}
        """Where xDSL patterns fired. They report too late to be checked one by one."""

    def before_pass(self, name: str, module: ModuleOp) -> None:
        if module is not self._module:
            self._module, self._latest, self._inputs = module, None, {}
        self._inputs_of(module)
        self._latest, self._patterns = self._snapshot(module), {}
        self._is_innermost = True
        self._arrays = dict(self._latest.arrays) if self._latest else {}
        self._running.append((name, self._latest, module))
        if self._lowered:
            self._lowered.before_pass(module, self._latest and self._latest.module)

    def after_pass(self, name: str, module: ModuleOp) -> None:
        is_lossy, before = self._is_lossy(), self._running.pop()[1]
        self._arrays, has_steps, self._is_innermost = {}, not self._is_innermost, False
        after = self._latest = self._snapshot(module)
        if is_lossy:
            self.unchecked_passes += [name] * (not self._is_lossy())
            return
        if before is None or after is None:
            if not has_steps:  # or else each of them has been checked
                self._check_lowered(name, module)
            return
        self.checked_passes += 1
        for method in methods(module):
            expected, actual = before.results.get(method.name), after.results[method.name]
            if expected is None or _are_identical(expected, actual):
                continue
            reference = Reference(before.module, self._inputs[method.name], method.name)
            if mismatch := reference.mismatch(actual):
                what = f"result {mismatch.result} of @{method.name}"
                place = _origin(before, after, mismatch)
                raise NumericMismatch(name, self._patterns.get(place, ""), what, mismatch, place)

    def _is_lossy(self) -> bool:
        # A pass that failed on another module never ended, and encloses nothing.
        names = (name for name, _, module in self._running if module is self._running[-1][2])
        return not _LOSSY_PASSES.isdisjoint(map(pass_name, names))

    def _check_lowered(self, name: str, module: ModuleOp) -> None:
        outcome = self._lowered and self._lowered.after_pass(module, self._inputs_of(module))
        if not outcome:
            self.unchecked_passes.append(name)
        elif outcome.fault:
            raise NumericMismatch(name, outcome.rule, outcome.what, outcome.fault, outcome.place)
        else:
            self.checked_passes += 1

    def firing(self, firing: Firing) -> None:
        if self._lowered and self._running:
            self._lowered.firing(firing)
        super().firing(firing)

    def rewriting(self, rule: str, op: TensorOp, replacement: Sequence[Value]) -> None:
        if not self._running or self._is_lossy():
            return
        step = self._running[-1][0]
        if not replacement:
            self._patterns[op.source] = rule
        for old, new in zip(op.outputs, replacement):
            if old.constant is None and (expected := self._compute(old)) is not None:
                if mismatch := self._compare(old, new, expected):
                    what = f"the result of {op.signature}"
                    raise NumericMismatch(step, rule, what, mismatch, op.source)
                if new.constant is None:
                    self._arrays.setdefault(new, expected)

    def summary(self) -> str:
        checked = f"{self.checked_passes} pass(es) and {self.checked_rewrites} rule application(s)"
        left = ", ".join(self.unchecked_passes)
        return f"numerics kept by {checked}" + (f"; not comparable across: {left}" if left else "")

    def _snapshot(self, module: ModuleOp) -> _Snapshot | None:
        if not is_interpretable(module):
            return None
        structure = structure_of(module)
        if self._latest is not None and self._latest.structure == structure:
            return self._latest
        arrays: dict[Value, Array] = {}

        def keep(value: Value, array: Array) -> None:
            if value.constant is None:  # a large constant may be lazy, and is not held
                arrays[value] = array

        results = {
            name: results_of(Interpreter(module, keep), inputs, name)
            for name, inputs in self._inputs_of(module).items()
        }
        return _Snapshot(module.clone(), arrays, results, structure)

    def _inputs_of(self, module: ModuleOp) -> dict[str, list[Array]]:
        for index, method in enumerate(methods(module)):
            if method.name not in self._inputs:
                given = self.given if index == 0 else None
                self._inputs[method.name] = given_or_seeded(method, given, self.seed)
        return {method.name: self._inputs[method.name] for method in methods(module)}

    def _is_known(self, value: Value) -> bool:
        if (array := self._arrays.get(value)) is None:
            return value.constant is not None
        # A pass may have given the value another type.
        return (array.shape, array.dtype) == (value.shape, value.type.storage)

    def _array(self, value: Value) -> Array:
        return value.array if value.constant else self._arrays[value]

    def _compute(self, value: Value) -> Array | None:
        """The array of a value, or None if a target's op or a branch not taken makes it."""
        ops = _ops_behind(value, lambda v: not self._is_known(v))
        if ops is None or not all(map(can_interpret, ops)) or self._module is None:
            return None
        for op in ops:
            operands = [self._array(operand) for operand in op.inputs]
            self._arrays.update(zip(op.outputs, Interpreter(self._module).run_op(op, operands)))
        return self._array(value)

    def _compare(self, old: Value, new: Value, expected: Array) -> Mismatch | None:
        built = _ops_behind(new, lambda value: not self._is_known(value)) or []
        if (actual := self._compute(new)) is None:
            return None
        self.checked_rewrites += 1
        want, got = real_values(expected, old.type), real_values(actual, new.type)
        if are_close(want, got, old.type):
            return None
        # The matched ops are those between `old` and the values from which `new` is built.
        leaves = {new, *(value for op in built for value in op.inputs)} - {old}
        inside = self._nearest(old, leaves)
        module, inputs = extract(_ops_behind(old, inside.__contains__) or [], [old])
        reference = Reference(module, [self._arrays[value] for value in inputs])
        # `want` may stem from before an earlier rewrite, so it alone cannot convict this one.
        return reference.mismatch([got]) and reference.mismatch([got], [want])

    def _nearest(self, root: Value, leaves: set[Value]) -> set[Value]:
        """The values from `root` up to `leaves` that can be recomputed, and not too many."""
        found = [root]
        for value in found:
            if len(found) < _LARGEST_MATCH and all(map(self._is_known, value.inputs)):
                found += [v for v in value.inputs if v.kind and v not in leaves and v not in found]
        return {
            value
            for value in found
            if can_interpret(value.producer) and all(map(self._is_known, value.inputs))
        }


def _ops_behind(root: Value, is_wanted: Callable[[Value], bool]) -> list[TensorOp] | None:
    """The ops that make the wanted values behind `root`, in order; None if one is an input."""
    order: dict[TensorOp, None] = {}
    stack = [(root, False)]
    while stack:
        value, has_operands = stack.pop()
        if has_operands:
            order[value.producer] = None
        elif is_wanted(value):
            if value.kind is None:
                return None
            if value.producer not in order:
                stack += [(value, True), *((operand, False) for operand in value.inputs)]
    return list(order)


def _are_identical(first: Iterable[Array], second: Iterable[Array]) -> bool:
    return all(a.dtype == b.dtype and a.tobytes() == b.tobytes() for a, b in zip(first, second))


def _origin(before: _Snapshot, after: _Snapshot, mismatch: Mismatch) -> Location:
    """The location of the first value whose SQNR over the pass is within 40 dB of the output's."""
    made = [value for value in after.arrays if value.kind is not None]
    for value in made:
        if (old := before.arrays.get(value)) is not None and old.shape == value.shape:
            want, got = real_values(old, value.type), real_values(after.arrays[value], value.type)
            if not are_close(want, got, value.type) and finite_sqnr(want, got) < mismatch.sqnr + 40:
                # If the op itself is as it was, the error comes from a new op that it reads.
                fresh = [v for v in value.inputs if v.kind and v not in before.arrays]
                return next((v for v in fresh if not v.constant), value).producer.source
    return made[-1].producer.source if made else Location()
