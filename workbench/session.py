"""All the workbench's options as one context manager, for the commands and for Python."""

import sys
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self, TextIO, TypeVar

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.files import PathLike
from fxdsl.dialects.types import Array
from fxdsl.driver.execution import run_module
from fxdsl.lowering.observers import Observer, observing
from fxdsl.proof.verifier import NumericVerifier
from fxdsl.workbench.explain import Explainer
from fxdsl.workbench.logs import (
    EachPassVerifier,
    IRPrinter,
    PipelinePrinter,
    Reproducer,
    Statistics,
)
from fxdsl.workbench.trace import Tracer

if TYPE_CHECKING:
    from fxdsl.workbench.report.page import Recorder

_Watcher = TypeVar("_Watcher", bound=Observer)


@dataclass(kw_only=True)
class Workbench:
    """Watches the pipelines and compiles in its `with` block, and tells `stream` on leaving it."""

    verify_numerics: bool = False
    inputs: Sequence[Array] | None = None
    seed: int = 0
    verify_each: bool = False
    explain: Collection[str] = ()
    trace: Collection[str] = ()
    print_pipeline: bool = False
    print_before: Collection[str] = ()
    print_after: Collection[str] = ()
    print_changed: bool = False
    print_after_failure: bool = False
    timing: bool = False
    statistics: bool = False
    report: PathLike | None = None
    reproducer: PathLike | None = None
    stream: TextIO | None = None

    def __enter__(self) -> Self:
        self._observers: list[Observer] = []
        self._stream = self.stream or sys.stderr
        verifier = NumericVerifier(self.inputs, self.seed, run_module)
        self._verifier = self._add(verifier, self.verify_numerics)
        explained = [*_names(self.explain), *_names(self.trace)]
        self._explainer = self._add(Explainer(explained), explained)
        self._add(Tracer(self._stream, _names(self.trace)), self.trace)
        self._add(PipelinePrinter(self._stream), self.print_pipeline)
        printed = _names(self.print_before), _names(self.print_after), self.print_changed
        is_printing = any(printed) or self.print_after_failure
        self._printer = self._add(IRPrinter(self._stream, *printed), is_printing)
        self._recorder: Recorder | None = None
        if self.report is not None:
            from fxdsl.workbench.report import page

            self._recorder = self._add(page.Recorder(), True)
        self._reproducer = self._add(Reproducer(), self.reproducer)
        # After a pass, observers are told last to first, and the others need valid IR.
        self._add(EachPassVerifier(), self.verify_each)
        self._statistics = self._add(Statistics(), self.timing or self.statistics or self.report)
        self._scope = ExitStack()
        self._scope.enter_context(observing(*self._observers))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._scope.close()
        if error is not None and not isinstance(error, Exception):
            return
        if error is not None and self.print_after_failure:
            self._printer.print_failed()
        tables = (
            (self.explain or self.trace) and str(self._explainer),
            self.statistics and self._statistics.rule_table(),
            self.timing and self._statistics.timing_table(),
            self.verify_numerics and error is None and self._verifier.summary(),
        )
        for table in filter(None, tables):
            print(table, file=self._stream)
        if self._recorder is not None and self.report is not None and self._statistics.passes:
            self._recorder.save(self.report, self._statistics.passes, str(error or ""))
        is_internal = error is not None and not isinstance(error, CompileError)
        if is_internal and self.reproducer is not None and self._reproducer.running:
            name = self._reproducer.running[-1][0]
            failure = f"pass {name} failed with {type(error).__name__}: {error}"
            self._reproducer.save(Path(self.reproducer), failure)
            raise CompileError(f"{failure}\n{self.reproducer} reproduces it") from error

    def _add(self, observer: _Watcher, is_wanted: object) -> _Watcher:
        if is_wanted:
            self._observers.append(observer)
        return observer


def _names(names: Collection[str]) -> Collection[str]:
    return [names] if isinstance(names, str) else names
