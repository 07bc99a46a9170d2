"""docs/accuracy.md and its chart, from the saved results."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.figure
from tabulate import tabulate

from benchmarks.accuracy.quantizers import OURS, QUANTIZERS
from benchmarks.accuracy.tasks import MODELS

Result = dict[str, Any]

_CHARTED = {"fxdsl, Ethos-U85": ("#17466e", "o"), "ExecuTorch Arm": ("#c0392b", "x")}


def _task_score(scores: dict[str, float]) -> str:
    if "loss" in scores:
        change = math.exp(scores["loss"] - scores["float loss"]) - 1
        perplexity = f"{change:+.1%}" if change < 1 else f"x{change + 1:.3g}"
        return f"{scores['agreement']:.0%}, perplexity {perplexity}"
    if "same transcript" in scores:
        return f"{scores['same transcript']:.0%} same, cosine {scores['cosine']:.3f}"
    return f"cosine {scores['cosine']:.3f}" if "cosine" in scores else f"{scores['agreement']:.1%}"


def _simulated(result: Result) -> str:
    return f"{_task_score(result['simulated'])} ({result['simulated']['inputs']})"


def _on_the_tool(result: Result) -> str:
    if (real := result.get("vendor")) is None:
        return ""
    figures = f"{real['sqnr']:.1f} dB for {result['simulated on the same']['sqnr']:.1f}"
    return f"{_task_score(real)} ({real['inputs']}); {figures}"


def _labels(result: Result) -> str:
    scores = result["simulated"]
    return f"{scores['top-1']:.1%} for {scores['float top-1']:.1%}" if "top-1" in scores else ""


def _cycles(result: Result) -> str:
    return f"{result['cycles']:,}" if result.get("cycles") else ""


def _table(results: Sequence[Result], columns: Sequence[str], cell: Callable[[Result], str]) -> str:
    found = {(r["model"], r["scheme"], r["quantizer"]): r for r in results}
    rows = []
    for name, model in MODELS.items():
        for scheme in model.schemes:
            entries = [found.get((name, scheme, column)) for column in columns]
            cells = ["" if not r else "fails" if "error" in r else cell(r) for r in entries]
            if set(cells) - {"", "fails"}:
                rows.append([model.family + f", {scheme}" * (scheme != "int8"), *cells])
    return tabulate(rows, ["Model", *columns], "github", disable_numparse=True)


def _draw_chart(results: Sequence[Result], path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, model in MODELS.items():
        points = {
            r["quantizer"]: (r["cycles"] / 1e6, 100 * r["simulated"]["agreement"])
            for r in results
            if r["model"] == name and r.get("cycles") and "top-1" in r["simulated"]
        }
        if points:
            axes.plot(*zip(*points.values()), color="#cccccc", zorder=1)
            place = max(points.values(), key=lambda point: point[1])
            shift = 4, 6 + 9 * (len(axes.texts) % 2)
            axes.annotate(model.family, place, shift, textcoords="offset points", fontsize=8)
        for quantizer, point in points.items():
            color, marker = _CHARTED[quantizer]
            axes.scatter(*point, color=color, marker=marker, label=quantizer)
    axes.set(xscale="log", xlabel="Vela's estimate for Ethos-U85-256, millions of cycles")
    axes.set(ylabel="top-1 agreement with float, %", ylim=(-3, 112))
    axes.xaxis.set_major_formatter("{x:g}")
    legend = {label: handle for handle, label in zip(*axes.get_legend_handles_labels())}
    axes.legend(legend.values(), legend.keys(), loc="lower right")
    figure.savefig(path, dpi=110)


def write_page(results: Sequence[Result], folder: Path) -> None:
    _draw_chart(results, folder / "accuracy.png")
    text = Path(__file__).with_name("page.md.in").read_text()
    page = jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True).render(
        simulated=_table(results, list(QUANTIZERS), _simulated),
        on_the_tools=_table(results, list(OURS), _on_the_tool),
        labels=_table(results, list(QUANTIZERS), _labels),
        cycles=_table(results, list(_CHARTED), _cycles),
        models=MODELS,
    )
    (folder / "accuracy.md").write_text(page)
