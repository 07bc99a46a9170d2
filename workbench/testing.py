"""Checking a rule on generated shapes, dtypes and values: `check_rule(my_rule)`."""

import inspect
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, InvalidOp, Location
from fxdsl.dialects.function import verify
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.patterns import AnyOp, Either, Pattern, Siblings
from fxdsl.dialects.text.printer import print_module
from fxdsl.driver.execution import run_module
from fxdsl.driver.registry import find_target
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.extraction import is_interpretable
from fxdsl.lowering.observers import Observer, observing
from fxdsl.lowering.rules import Rule, RuleSet
from fxdsl.lowering.user_passes import dialects_of
from fxdsl.proof.lowered import difference
from fxdsl.proof.rounding import Reference, results_of
from fxdsl.targets.base import Target
from fxdsl.workbench.generation.case import Case, Choices
from fxdsl.workbench.generation.lifting import Lifter, lowered
from fxdsl.workbench.generation.patterns import Instance

__all__ = ["Case", "check_rule"]

_LONGEST_SEARCH = 6000
_VARIED_MOST = (":size", ":rank", ":dtype", ":values", ":style")


def check_rule(
    rule: Rule,
    like: Any = None,
    *,
    examples: int | None = None,
    random_seed: int = 0,
    target: str | Target | None = None,
) -> None:
    """Fails if the rule changes a number, builds invalid IR, or never fires.

    Graphs come from the rule's own pattern. If that says too little, `like` is a narrower pattern,
    or a function that builds ops from a `Case` and returns the value to be rewritten.

    For a rule on a target's dialect, graphs of `nn` ops are lowered first. A target's ops run on
    the vendor's tool of `target`, by default the one that is named as their dialect. That is slow,
    so such a rule gets 20 `examples` in place of 100.
    """
    trials = _Trials(rule, like, target)
    examples = examples or (20 if trials.is_late else 100)
    bases = trials.search(random.Random(random_seed), examples)

    @seed(random_seed)
    @settings(
        max_examples=examples,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=(HealthCheck.too_slow, HealthCheck.filter_too_much),
        phases=(Phase.generate, Phase.shrink),
    )
    @given(_variations(bases))
    def keeps_numbers(choices: Choices) -> None:
        assume(trials.check(choices))

    for base in bases:
        trials.check(base)
    keeps_numbers()


def _variations(bases: Sequence[Choices]) -> st.SearchStrategy[Choices]:
    """A graph on which the rule fires, with a few of its choices made anew."""

    def vary(base: int, changes: list[tuple[int, int]]) -> Choices:
        names = [*bases[base], *(n for n in bases[base] if n.endswith(_VARIED_MOST))]
        return bases[base] | {names[name % len(names)]: value / 48 for name, value in changes}

    change = st.tuples(st.sampled_from(range(211)), st.sampled_from(range(48)))
    return st.builds(vary, st.sampled_from(range(len(bases))), st.lists(change, max_size=5))


@dataclass
class _Watcher(Observer):
    wants_reason: bool
    fired: bool = False
    reason: str = ""

    def explains(self, rule: str) -> bool:
        return self.wants_reason

    def missed(self, rule: str, op: TensorOp, reason: str, place: Location, matched: int) -> None:
        self.reason = reason

    def rewriting(self, rule: str, op: TensorOp, replacement: Sequence[Value]) -> None:
        self.fired = True


class _Trials:
    def __init__(self, rule: Rule, like: Any, target: str | Target | None) -> None:
        self.rule, self.rules = rule, RuleSet.of(rule.name, rule)
        dialects = dialects_of(rule.kinds)
        self.is_late = "nn" not in dialects
        self.target = find_target(target or min(dialects)) if target or self.is_late else None
        own = Either(rule.patterns) if rule.patterns[1:] else rule.patterns[0]
        pattern = own if like is None else like
        self.build: Any = like
        if isinstance(pattern, Pattern | OpKind | AnyOp | Siblings | tuple):
            if self.is_late and self.target:
                pattern = Lifter(self.target).lift(pattern)
            self.build = lambda case: Instance(case).roots(pattern)

    def search(self, generator: random.Random, effort: int) -> list[Choices]:
        """Graphs on which the rule fires. Those that reach new lines of it are varied further."""
        promising: dict[frozenset[int], Choices] = {}
        firing: dict[tuple[Any, ...], Choices] = {}
        for attempt in range(_LONGEST_SEARCH + 4 * effort):
            if firing and attempt >= 4 * effort:
                break
            case = Case(_mutated(list(promising.values()), generator), generator.getrandbits(32))
            if (module := self._module(case)) is None:
                continue
            dtypes = frozenset(array.dtype for array in case.arrays)
            with _lines_run(self.rule) as lines:
                fired = self._apply(case, module).fired
            promising[frozenset(lines)] = case.choices
            if fired:
                # One graph for each way through the rule, set of dtypes and size of pattern.
                alternatives = sum(name.endswith(":option") for name in case.choices)
                key = frozenset(lines), dtypes, alternatives
                firing.setdefault(key, case.choices)
        if not firing:
            raise AssertionError(self._never_fired(promising))
        return list(firing.values())

    def check(self, choices: Choices) -> bool:
        """Whether the rule fired. If it did, the numbers must be as they were."""
        case = Case(choices)
        if (module := self._module(case)) is None:
            return False
        before = module.clone()
        if not self._apply(case, module).fired:
            return False
        with _failure_on(self.rule, lambda: before, module):
            verify(module)
        are_portable = is_interpretable(before) and is_interpretable(module)
        try:
            find_fault = self._interpreter_check if are_portable else self._vendor_check
            compare = find_fault(before, case)
        except CompileError:  # an index is out of range, or the vendor's tool refuses the graph
            return False
        with _failure_on(self.rule, lambda: before, module):
            if fault := compare(module):
                raise CompileError(f"{fault}\ninputs: {case.arrays}")
        return True

    def _interpreter_check(self, before: ModuleOp, case: Case) -> Callable[[ModuleOp], object]:
        reference = Reference(before, case.arrays)
        return lambda after: reference.mismatch(results_of(Interpreter(after), case.arrays, None))

    def _vendor_check(self, before: ModuleOp, case: Case) -> Callable[[ModuleOp], object]:
        inputs = {case.function.name: case.arrays}
        expected = run_module(before, inputs, self.target)
        made = Case(case.choices).module_of(self.build)
        original = made if is_interpretable(made) else None

        def compare(after: ModuleOp) -> str:
            actual = run_module(after, inputs, self.target)
            return ": ".join(difference(expected, actual, inputs, original) or ())

        return compare

    def _module(self, case: Case) -> ModuleOp | None:
        try:
            module = case.module_of(self.build)
            verify(module)
        except InvalidOp:
            return None
        try:
            return lowered(module, self.target) if self.is_late and self.target else module
        except CompileError:
            return None

    def _apply(self, case: Case, module: ModuleOp, explain: bool = False) -> _Watcher:
        roots, watcher = {value.owner for value in case.function.outputs}, _Watcher(explain)
        with (
            observing(watcher),
            _failure_on(self.rule, lambda: self._module(Case(case.choices)), None),
        ):
            apply_rules(module, self.rules, False, None if self.is_late else roots.__contains__)
        return watcher

    def _never_fired(self, promising: dict[frozenset[int], Choices]) -> str:
        reasons = Counter[str]()
        for case in map(Case, promising.values()):
            if module := self._module(case):
                reasons[self._apply(case, module, explain=True).reason] += 1
        told = "".join(f"\n  {reason}" for reason in reasons if reason)
        advice = "Pass a narrower pattern or a builder function as `like`."
        return f"rule {self.rule.name} never fired. {advice}" + (told and f" It missed on:{told}")


def _mutated(promising: list[Choices], generator: random.Random) -> Choices:
    if not promising or generator.random() < 0.25:
        return {}
    # What was found last has usually passed the most guards.
    base = promising[-1] if generator.random() < 0.5 else generator.choice(promising)
    share = generator.choice((0.05, 0.15, 0.4))
    return {name: value for name, value in base.items() if generator.random() > share}


@contextmanager
def _lines_run(rule: Rule) -> Iterator[set[int]]:
    """The lines of the rule's file that run within the block."""
    lines: set[int] = set()
    file = inspect.unwrap(rule.body).__code__.co_filename

    def trace(frame: FrameType, *_: object) -> Any:
        if frame.f_code.co_filename != file:
            return None
        lines.add(frame.f_lineno)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(previous)


@contextmanager
def _failure_on(
    rule: Rule, before: Callable[[], ModuleOp | None], after: ModuleOp | None
) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        texts = [print_module(module, locations=False) for module in (before(), after) if module]
        cause = None if isinstance(error, CompileError) else error
        message = f"rule {rule.name} is wrong: {error}\n" + "became\n".join(texts)
        raise AssertionError(message) from cause
