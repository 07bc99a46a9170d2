"""Recording a pipeline, and writing it as one page that needs no network."""

import base64
import gzip
import json
import linecache
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from pygments.formatters import HtmlFormatter
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import Location
from fxdsl.dialects.files import PathLike, write_atomically
from fxdsl.dialects.function import functions
from fxdsl.driver.catalog import all_rules
from fxdsl.driver.report import Report
from fxdsl.lowering.changes import Change
from fxdsl.lowering.observers import Firing
from fxdsl.lowering.passes import Pass, walk
from fxdsl.workbench.compare import Comparison
from fxdsl.workbench.explain import Explainer
from fxdsl.workbench.listing import Line, Listing, difference
from fxdsl.workbench.logs import PassRecord
from fxdsl.workbench.report.graph import draw
from fxdsl.workbench.report.highlighting import highlighted

_MOST_ORIGINS, _MOST_MISSES = 12, 40


@dataclass(eq=False)
class _Stage:
    """The module between two passes."""

    lines: list[Line]
    views: list[dict[str, Any]]


class _Rewrite(NamedTuple):
    rule: str
    step: int
    source: Location
    diff: list[tuple[str, Line]]


class Recorder(Explainer):
    """Keeps the IR and the graph around each pass, and every rule's firings and near misses."""

    def __init__(self) -> None:
        super().__init__()
        self.comparisons: list[Comparison] = []
        self.summaries: list[Report] = []
        self._listing = Listing()
        self._passes: list[list[_Stage]] = []
        self._running: list[int] = []
        self._rewrites: list[_Rewrite] = []
        self._docs: dict[str, str] = {}
        self._module: ModuleOp | None = None
        self._latest = _Stage([], [])

    def planned(self, passes: Sequence[Pass]) -> None:
        sets = (step.rules for step, _ in walk(passes) if step.rules)
        self._docs |= {rule.name: rule.doc for rules in sets for rule in rules.rules}

    def before_pass(self, name: str, module: ModuleOp) -> None:
        if module is not self._module:
            if self._module is not None:
                self._listing.carry_over(functions(self._module), functions(module))
            self._record(module)
        self._running.append(len(self._passes))
        self._passes.append([self._latest])

    def after_pass(self, name: str, module: ModuleOp) -> None:
        super().after_pass(name, module)
        self._record(module)
        self._passes[self._running.pop()].append(self._latest)

    def firing(self, firing: Firing) -> None:
        super().firing(firing)
        if not self._running:
            return
        change, origins = Change.of(firing), self._listing.origins
        earlier = sorted({number for op in change.removed for number in origins.get(op, ())})
        origins |= dict.fromkeys(change.added, (*earlier, len(self._rewrites))[-_MOST_ORIGINS:])
        diff = self._listing.diff(change.marked(), firing.substitutes)
        step = self._running[-1] + 1
        self._rewrites.append(_Rewrite(firing.rule, step, firing.roots[0].source, diff))

    def measured(self, result: object) -> None:
        if isinstance(result, Comparison):
            self.comparisons.append(result)
        elif isinstance(result, Report):
            self.summaries.append(result)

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

        def marked(diff: Iterable[tuple[str, Line]]) -> list[tuple[str, int]]:
            return [(mark, numbered(lines, line)) for mark, line in diff]

        def step(before: _Stage | None, after: _Stage) -> dict[str, Any]:
            diff = difference(before.lines, after.lines) if before and before is not after else ()
            return {"stage": numbered(stages, after), "diff": marked(diff)}

        misses = self.grouped()
        docs = {name: rule.doc for name, rule in all_rules().items()} | self._docs
        data = {
            "steps": [step(None, self._passes[0][0]), *(step(p[0], p[-1]) for p in self._passes)],
            "passes": ["input", *(record.name for record in records)],
            "stages": [
                {"lines": [numbered(lines, line) for line in stage.lines], "views": stage.views}
                for stage in stages
            ],
            "firings": [
                (rewrite.rule, rewrite.step, numbered(places, rewrite.source), marked(rewrite.diff))
                for rewrite in self._rewrites
            ],
            "rules": [
                {
                    "name": name,
                    "doc": " ".join(docs.get(name, "").split()),
                    "fired": self.fired[name],
                    "missed": sum(map(len, misses.get(name, ()))),
                    "misses": [
                        (group[0].reason, numbered(places, group[0].place), len(group))
                        for group in misses.get(name, [])[:_MOST_MISSES]
                    ],
                }
                for name in dict.fromkeys([*dict(self.fired.most_common()), *sorted(misses)])
            ],
            "lines": [
                (highlighted(line.text), numbered(places, line.source), line.origins)
                for line in lines
            ],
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
            summaries=self.summaries,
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
