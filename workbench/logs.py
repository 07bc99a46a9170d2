"""What MLIR users reach for: the pipeline, IR between passes, timing, statistics, a reproducer."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, InvalidOp
from fxdsl.dialects.function import all_ops, verify
from fxdsl.dialects.text.printer import print_module
from fxdsl.dialects.text.storage import save_module
from fxdsl.lowering.observers import Firing, Observer, pass_clock, pass_name
from fxdsl.lowering.passes import Pass, walk
from fxdsl.proof.reduction import lit_preamble


class PipelinePrinter(Observer):
    """Lists the passes by the names that `before=` and `after=` take."""

    def __init__(self, stream: TextIO) -> None:
        self.stream, self._printed = stream, set[str]()

    def planned(self, passes: Sequence[Pass]) -> None:
        steps, runs, lines = list(walk(passes)), Counter[str](), []
        totals = Counter(step.name for step, _ in steps)
        for step, depth in steps:
            runs[step.name] += 1
            name = str(step) + f"#{runs[step.name]}" * (totals[step.name] > 1)
            summary = " ".join(step.doc.partition("\n\n")[0].split())
            lines.append(f"{'  ' * depth + name:<34} {summary}".rstrip())
        if (text := "\n".join(lines)) not in self._printed:
            self._printed.add(text)
            print(text, file=self.stream)


class EachPassVerifier(Observer):
    """Verifies the IR after each pass, so that a fault is blamed on the pass that made it."""

    def after_pass(self, name: str, module: ModuleOp) -> None:
        try:
            verify(module)
        except InvalidOp as error:
            message = f"pass {name} left invalid IR: {error.message}"
            raise CompileError(message, error.location) from error


class IRPrinter(Observer):
    """Prints the IR before and after the passes that are named, or "all" of them.

    With `only_changed`, it prints after a pass only if that changed the IR.
    """

    def __init__(
        self,
        stream: TextIO,
        before: Collection[str] = (),
        after: Collection[str] = (),
        only_changed: bool = False,
    ) -> None:
        self.stream, self.before, self.only_changed = stream, before, only_changed
        self.after = after or (["all"] if only_changed else [])
        self._texts: list[str] = []
        self._running: list[tuple[str, ModuleOp]] = []

    def print_failed(self) -> None:
        if self._running:
            name, module = self._running[-1]
            self.stream.write(f"// ----- IR after {name} failed\n{print_module(module)}")

    def before_pass(self, name: str, module: ModuleOp) -> None:
        self._running.append((name, module))
        if _is_among(name, self.before):
            self.stream.write(f"// ----- IR before {name}\n{print_module(module)}")
        if _is_among(name, self.after):
            self._texts.append(print_module(module) if self.only_changed else "")

    def after_pass(self, name: str, module: ModuleOp) -> None:
        self._running.pop()
        if _is_among(name, self.after) and (text := print_module(module)) != self._texts.pop():
            self.stream.write(f"// ----- IR after {name}\n{text}")


def _is_among(name: str, names: Collection[str]) -> bool:
    return "all" in names or pass_name(name) in names


@dataclass
class PassRecord:
    """One run of a pass. `ops_after` is None if it failed."""

    name: str
    depth: int
    ops_before: Counter[str]
    ops_after: Counter[str] | None = None
    seconds: float = 0.0
    rules: Counter[str] = field(default_factory=Counter)


class Statistics(Observer):
    """Times each pass, and counts its ops and the rules that fire."""

    def __init__(self) -> None:
        self.passes: list[PassRecord] = []
        self._running: list[tuple[PassRecord, ModuleOp, float]] = []

    def before_pass(self, name: str, module: ModuleOp) -> None:
        # A pass that failed on another module never ended, and encloses nothing.
        depth = sum(other is module for _, other, _ in self._running)
        self.passes.append(record := PassRecord(name, depth, _op_counts(module)))
        self._running.append((record, module, pass_clock()))

    def after_pass(self, name: str, module: ModuleOp) -> None:
        record, _, start = self._running.pop()
        record.seconds, record.ops_after = pass_clock() - start, _op_counts(module)

    def firing(self, firing: Firing) -> None:
        if self._running:
            self._running[-1][0].rules[firing.rule] += 1

    def timing_table(self) -> str:
        total = sum(record.seconds for record in self.passes if record.depth == 0)
        lines = [f"{'seconds':>9} {'share':>6}  {'ops':^14}  pass"]
        for record in self.passes:
            after = "failed" if record.ops_after is None else record.ops_after.total()
            times = f"{record.seconds:9.4f} {record.seconds / (total or 1):6.1%}"
            ops = f"{record.ops_before.total():5} -> {after:<5}"
            lines.append(f"{times}  {ops}  {'  ' * record.depth}{record.name}")
        return "\n".join([*lines, f"{total:9.4f} in total"])

    def rule_table(self) -> str:
        return "\n".join(self._rule_lines()) or "no rule fired"

    def _rule_lines(self) -> Iterator[str]:
        for record in self.passes:
            if record.rules:
                yield f"{record.name}:"
                yield from (f"{count:7}  {rule}" for rule, count in record.rules.most_common())


def _op_counts(module: ModuleOp) -> Counter[str]:
    return Counter(op.name for op in all_ops(module) if not op.kind.is_constant)


class Reproducer(Observer):
    """Keeps the module as the running pass found it, for `save` after a failure."""

    def __init__(self) -> None:
        self.running: list[tuple[str, ModuleOp]] = []

    def before_pass(self, name: str, module: ModuleOp) -> None:
        self.running.append((name, module.clone()))

    def after_pass(self, name: str, module: ModuleOp) -> None:
        self.running.pop()

    def save(self, path: Path, failure: str) -> None:
        name, module = self.running[-1]
        save_module(module, path, lit_preamble(f"fxdsl-opt %s -p {shlex.quote(name)}", failure))
