"""Turns the benchmark's results into docs/performance.md and its chart."""

import os
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import jinja2
import matplotlib.figure
import matplotlib.ticker
from tabulate import tabulate

from benchmarks.jobs import MODELS, UNSEEN, Job

Results = Mapping[Job, dict[str, Any]]

_U85_MACS = 256
_U85_WEIGHT_BYTES = {"default": 12, "Sram_Only": 32}
"""Per cycle: the bandwidths that `Ethos_U85_SYS_DRAM_Mid` has in Vela's `vela.ini`."""


class Comparison(NamedTuple):
    title: str
    flow: str
    figure: str
    goal: float
    ours: str = "fxdsl"
    theirs: str = "peer"

    @property
    def kind(self) -> str:
        return "times" if self.figure == "seconds" else "cycles"


CYCLES = [
    Comparison(
        "U55-128, same integers, over LiteRT",
        "mlperf-tiny",
        "cycles",
        0.8,
        "same integers",
        "LiteRT",
    ),
    Comparison(
        "U55-128, from float, over LiteRT", "mlperf-tiny", "cycles", 0.7, "calibrated", "LiteRT"
    ),
    Comparison("U85-256, default memory mode, over ExecuTorch", "u85-int8", "default", 0.28),
    Comparison("U85-256, Sram_Only, over ExecuTorch", "u85-int8", "Sram_Only", 0.28),
    Comparison("HTP, fp16, over ExecuTorch", "htp-fp16", "cycles", 0.8),
    Comparison("HTP, int8, over ExecuTorch", "htp-int8", "cycles", 0.8),
]
TIMES = [
    Comparison("Float TOSA, against ExecuTorch", "tosa", "seconds", 100),
    Comparison("Float TOSA, against torch-mlir", "tosa", "seconds", 5, theirs="torch-mlir"),
    Comparison("QNN fp16, proven", "qnn-fp16", "seconds", 4),
    Comparison("QNN fp16, check=False", "qnn-fp16", "seconds", 14, "unproven"),
    Comparison("Ethos-U85 int8, proven", "u85-int8", "seconds", 3),
    Comparison("QNN int8, proven", "qnn-int8", "seconds", 3),
    Comparison("TOSA through the partitioner", "tosa", "seconds", 3, "partitioner"),
    Comparison("QNN fp16 through the partitioner", "qnn-fp16", "seconds", 3, "partitioner"),
]


def by_model(results: Results, kind: str, flow: str) -> dict[str, dict[str, dict[str, Any]]]:
    """The figures of each contender, on each model that has any."""
    if flow == "mlperf-tiny":
        networks = results.get(Job(kind, flow), {})
        return {} if "error" in networks else networks
    found = {
        model: {
            job.contender: row for job, row in results.items() if job[:3] == (kind, flow, model)
        }
        for model in MODELS
    }
    return {model: row for model, row in found.items() if row}


def ratios(results: Results, comparison: Comparison) -> dict[str, float]:
    """On each model where both have the figure: our share of cycles, or how much faster we are."""
    found = {}
    for model, row in by_model(results, comparison.kind, comparison.flow).items():
        ours, theirs = (row.get(name, {}).get(comparison.figure) for name in comparison[-2:])
        if ours and theirs:
            found[model] = theirs / ours if comparison.kind == "times" else ours / theirs
    return found


def headline_table(results: Results, comparisons: Sequence[Comparison]) -> str:
    is_time = comparisons[0].kind == "times"
    shown, worst = ("{:.1f}x", min) if is_time else ("{:.2f}", max)

    def summary(of: Callable[..., float], values: Sequence[float]) -> str:
        return shown.format(of(values)) if values else "-"

    rows = []
    for comparison in comparisons:
        found = ratios(results, comparison)
        every, unseen = [*found.values()], [found[model] for model in UNSEEN if model in found]
        means = summary(geometric_mean, every), summary(geometric_mean, unseen)
        covered = ", ".join(found) or "not measured"
        goal = f"{comparison.goal:g}" + "x" * is_time
        rows.append([comparison.title, goal, *means, summary(worst, every), covered])
    return _table(rows, ["Measure", "Goal", "Mean", "Unseen models", "Worst model", "Models"])


def flow_table(results: Results, kind: str, flow: str, columns: Mapping[str, str]) -> str:
    """One row per model. A column is a contender and one of its figures, as in `peer:seconds`."""

    def cell(row: Mapping[str, Any], column: str) -> str:
        contender, _, figure = column.partition(":")
        figures = row.get(contender, {})
        if "error" in figures:
            return "fails"
        if figure.startswith("floor") and "weights" in figures:
            return _floor(results, flow, figures, figure.removeprefix("floor "))
        value = figures.get(figure)
        star = "*" if figure == "cycles" and figures.get("is_partial") else ""
        return (
            "-" if value is None else f"{value:,}{star}" if type(value) is int else f"{value:.3g}"
        )

    found = by_model(results, kind, flow)
    rows = [[model, *(cell(row, c) for c in columns.values())] for model, row in found.items()]
    return _table(rows, ["Model", *columns]) if rows else "Not measured."


def _floor(results: Results, flow: str, figures: Mapping[str, int], mode: str) -> str:
    """The cycles of the model's multiplications, or of its weight traffic if that is more."""
    if mode in _U85_WEIGHT_BYTES:
        rates = {"macs": _U85_MACS, "weights": _U85_WEIGHT_BYTES[mode]}
    else:
        rates = results.get(Job("cycles", "htp-rates"), {}).get(flow)
    return f"{max(figures[work] / rate for work, rate in rates.items()):,.0f}" if rates else "-"


def _table(rows: list[list[Any]], headers: list[str]) -> str:
    return tabulate(rows, headers, "github", disable_numparse=True)


def draw_chart(results: Results, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(9, 6), layout="constrained")
    labels = "times fewer cycles than the peer", "times faster to compile than the peer"
    for axes, comparisons, label in zip(figure.subplots(2), (CYCLES, TIMES), labels):
        power = 1 if comparisons is TIMES else -1
        for row, comparison in enumerate(comparisons):
            if found := [ratio**power for ratio in ratios(results, comparison).values()]:
                axes.barh(row, geometric_mean(found), color="#9ec5e8", label="geometric mean")
                axes.plot(found, [row] * len(found), ".", color="#17466e", label="one model")
            goal = comparison.goal**power
            axes.plot([goal], [row], "|", color="#c0392b", markersize=16, mew=2, label="goal")
        axes.set_yticks(range(len(comparisons)), [each.title for each in comparisons])
        axes.set(xscale="log", xlabel=label, xlim=(0.8, None))
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.xaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter("")
        axes.invert_yaxis()
        legend = {name: handle for handle, name in zip(*axes.get_legend_handles_labels())}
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
        scale={job.flow: row for job, row in results.items() if job.kind == "scale"},
        rates=results.get(Job("cycles", "htp-rates"), {}),
        machine=f"{os.cpu_count()} cores of an {processor}, Python {platform.python_version()}",
        cycle_headlines=headline_table(results, CYCLES),
        time_headlines=headline_table(results, TIMES),
        table=lambda *arguments: flow_table(results, *arguments),
    )
    (folder / "performance.md").write_text(page)
