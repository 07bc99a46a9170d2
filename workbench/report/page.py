"""Recording a pipeline, and writing it as one page that needs no network."""

import base64
import gzip
import json
import linecache
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from pygments.formatters import HtmlFormatter
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import Location
from fxdsl.dialects.files import PathLike, write_atomically
from fxdsl.dialects.function import functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.observers import Observer
from fxdsl.workbench.compare import Comparison
from fxdsl.workbench.logs import PassRecord
from fxdsl.workbench.report.graph import draw
from fxdsl.workbench.report.listing import Line, Listing, difference, highlighted


@dataclass(eq=False)
class _Stage:
    """The module between two passes."""

    lines: list[Line]
    views: list[dict[str, Any]]


class Recorder(Observer):
    """Keeps the IR and the graph around each pass."""

    def __init__(self) -> None:
        self.comparisons: list[Comparison] = []
        self._listing = Listing()
        self._passes: list[list[_Stage]] = []
        self._running: list[list[_Stage]] = []
        self._module: ModuleOp | None = None
        self._latest = _Stage([], [])

    def before_pass(self, name: str, module: ModuleOp) -> None:
        if module is not self._module:
            self._record(module)
        self._passes.append([self._latest])
        self._running.append(self._passes[-1])

    def after_pass(self, name: str, module: ModuleOp) -> None:
        self._record(module)
        self._running.pop().append(self._latest)

    def rewriting(self, rule: str, op: TensorOp, replacement: Sequence[Value]) -> None:
        self._listing.pass_on_names(op, replacement)

    def measured(self, result: object) -> None:
        if isinstance(result, Comparison):
            self.comparisons.append(result)

    def _record(self, module: ModuleOp) -> None:
        listed = list(self._listing.lines(module))
        lines = [line for _, line in listed]
        if module is not self._module or lines != self._latest.lines:
            line_of = {op: index for index, (op, _) in enumerate(listed) if op is not None}
            self._latest = _Stage(lines, draw(functions(module), line_of))
        self._module = module

    def save(self, path: PathLike, records: Sequence[PassRecord], failure: str) -> None:
        """Writes the page. `records` are the statistics of the same passes."""
        lines: dict[Line, int] = {}
        places: dict[Location, int] = {}
        stages: dict[_Stage, int] = {}

        def numbered(table: dict[Any, int], key: Any) -> int:
            return table.setdefault(key, len(table))

        def step(before: _Stage | None, after: _Stage) -> dict[str, Any]:
            diff = difference(before.lines, after.lines) if before and before is not after else ()
            marked = [(mark, numbered(lines, line)) for mark, line in diff]
            return {"stage": numbered(stages, after), "diff": marked}

        data = {
            "steps": [step(None, self._passes[0][0]), *(step(p[0], p[-1]) for p in self._passes)],
            "stages": [
                {"lines": [numbered(lines, line) for line in stage.lines], "views": stage.views}
                for stage in stages
            ],
            "lines": [(highlighted(line.text), numbered(places, line.source)) for line in lines],
            "places": [(p.file, p.line, p.module, _source_line(p)) for p in places],
        }
        packed = base64.b64encode(gzip.compress(json.dumps(data).encode(), 6, mtime=0)).decode()
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__name__.rpartition(".")[0], "."), autoescape=True
        )
        page = environment.get_template("page.html").render(
            records=records,
            failure=failure,
            comparisons=self.comparisons,
            data=packed,
            token_styles="\n".join(HtmlFormatter().get_token_style_defs("code")),
        )
        write_atomically(path, page)


def _source_line(place: Location) -> str:
    """IR can name any file, so only Python that this process could import is read."""
    if not place.file.endswith(".py") or "\0" in place.file:
        return ""
    path = Path(place.file).resolve()
    if not any(path.is_relative_to(Path(root).resolve()) for root in (".", *sys.path)):
        return ""
    return linecache.getline(str(path), place.line).strip() if path.is_file() else ""
