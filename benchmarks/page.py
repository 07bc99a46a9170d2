"""Turns the benchmark's results into docs/performance.md and its chart."""

import os
import platform
import re
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import jinja2
import matplotlib.figure
from tabulate import tabulate

from benchmarks.unseen import UNSEEN

Results = dict[str, Any]

# What is compared, the flow, our entry, theirs, the figure, and the goal for theirs over ours.
HEADLINES = [
    ("To TOSA, against ExecuTorch's Arm backend", "tosa", "fxdsl", "peer", "seconds", 50),
    ("To TOSA, against torch-mlir", "tosa", "fxdsl", "torch-mlir", "seconds", 5),
    ("To QNN fp16, against ExecuTorch's Qualcomm backend", "qnn", "fxdsl", "peer", "seconds", 10),
    ("To Ethos-U85 int8", "ethos-u-int8", "fxdsl", "peer", "seconds", 15),
    ("To QNN int8", "qnn-int8", "fxdsl", "peer", "seconds", 10),
    ("Through the partitioner, TOSA", "tosa", "partitioner", "peer", "seconds", 3),
    ("Through the partitioner, QNN", "qnn", "partitioner", "peer", "seconds", 3),
    ("Ethos-U85-256 cycles (Vela's estimate)", "ethos-u-int8", "fxdsl", "peer", "cycles", 2),
]


def rows_of(results: Results, flow: str) -> list[Results]:
    return [
        row for job, row in results.items() if job.startswith("measure") and row["flow"] == flow
    ]


def ratios(results: Results, flow: str, ours: str, theirs: str, figure: str) -> dict[str, float]:
    """Their figure over ours, on each model where both have one."""
    return {
        row["model"]: row[theirs][figure] / row[ours][figure]
        for row in rows_of(results, flow)
        if figure in row[ours] and figure in row[theirs]
    }


def _mean(found: dict[str, float]) -> str:
    return f"{geometric_mean(found.values()):.1f}x ({len(found)})" if found else "-"


def headline_table(results: Results) -> str:
    rows = []
    for title, *comparison, goal in HEADLINES:
        found = ratios(results, *comparison)
        unseen = {model: ratio for model, ratio in found.items() if model in UNSEEN}
        least = f"{min(found.values()):.1f}x" if found else "-"
        rows.append([title, f"{goal}x", _mean(found), _mean(unseen), least])
    return _table(rows, ["Measure", "Goal", "All models", "Unseen models", "Worst model"])


def flow_table(results: Results, flow: str, *columns: str) -> str:
    """One row per model. A column is an entry and one of its figures, as in `peer:seconds`."""

    def cell(row: Results, column: str) -> str:
        entry, _, figure = column.partition(":")
        if "error" in row[entry]:
            return "fails"
        value = row[entry].get(figure)
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3g}"

    rows = [[row["model"], *(cell(row, c) for c in columns)] for row in rows_of(results, flow)]
    return _table(rows, ["Model", *(re.sub("[:_]", " ", column) for column in columns)])


def _table(rows: list[list[Any]], headers: list[str]) -> str:
    return tabulate(rows, headers, "github", disable_numparse=True)


def draw_chart(results: Results, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    for row, (_, *comparison, goal) in enumerate(HEADLINES):
        if found := list(ratios(results, *comparison).values()):
            axes.barh(row, geometric_mean(found), color="#9ec5e8", label="geometric mean")
            axes.plot(found, [row] * len(found), ".", color="#17466e", label="one model")
        axes.plot([goal], [row], "|", color="#c0392b", markersize=20, mew=2, label="goal")
    axes.set_yticks(range(len(HEADLINES)), [title for title, *_ in HEADLINES])
    axes.set(xscale="log", xlabel="the peer's figure over fxdsl's", xlim=(0.8, None))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    legend = {label: handle for handle, label in zip(*axes.get_legend_handles_labels())}
    axes.legend(legend.values(), legend.keys(), loc="lower right")
    figure.savefig(path, dpi=110)


def write_page(results: Results, folder: Path) -> None:
    draw_chart(results, folder / "performance.png")
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    template = jinja2.Template(
        Path(__file__).with_name("performance.md.in").read_text(),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    page = template.render(
        results=results,
        machine=f"{os.cpu_count()} cores of an {processor}, Python {platform.python_version()}",
        headlines=headline_table(results),
        table=lambda *arguments: flow_table(results, *arguments),
    )
    (folder / "performance.md").write_text(page)
