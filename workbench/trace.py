"""`--trace RULE`: each firing of a rule, as the ops before it and the ops after it."""

from collections.abc import Collection
from typing import TextIO

from xdsl.dialects.builtin import ModuleOp

from fxdsl.lowering.changes import Change
from fxdsl.lowering.observers import Firing, Observer
from fxdsl.workbench.listing import Listing


class Tracer(Observer):
    """Prints the firings of some rules as they happen."""

    def __init__(self, stream: TextIO, rules: Collection[str]) -> None:
        self.stream, self.rules = stream, rules
        self._running: list[str] = []

    def before_pass(self, name: str, module: ModuleOp) -> None:
        self._running.append(name)

    def after_pass(self, name: str, module: ModuleOp) -> None:
        self._running.pop()

    def firing(self, firing: Firing) -> None:
        if firing.rule in self.rules:
            step = f" in {self._running[-1]}" if self._running else ""
            print(f"// ----- {firing.rule}{step} at {firing.roots[0].source}", file=self.stream)
            for mark, line in Listing().diff(Change.of(firing).marked(), firing.substitutes):
                print(f"{mark}{line.text}", file=self.stream)
