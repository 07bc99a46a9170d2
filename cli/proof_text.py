"""What `fxdsl compile` says of its proof."""

import math
from collections.abc import Iterator, Mapping
from typing import Any


def describe_proof(report: Mapping[str, Any], verbose: bool) -> Iterator[str]:
    """The repairs; if `verbose`, also each result at its worst, and all that is left unproven."""
    proof = report.get("proof", {})
    for repair in proof.get("repairs", ()):
        yield f"{repair['source']}: note: {repair['repair']} repairs {repair['op']}"
    if not verbose:
        return
    methods = proof.get("methods", {})
    for method, record in methods.items():
        worst: dict[str, tuple[Mapping[str, Any], str]] = {}
        for call in record["calls"]:
            for name, figures in call["results"].items():
                if name not in worst or _rank(figures) < _rank(worst[name][0]):
                    worst[name] = figures, call["input"]
        for name, (figures, origin) in worst.items():
            label = name + f" of {method}" * (len(methods) > 1)
            yield f"{label}: {_figures(figures)}, on the {origin}"
    yield from (f"not proven: {line}" for line in proof.get("unproven", ()))
    for authority in {record["against"] for record in methods.values()}:
        yield f"{report['target']} matches {authority}"


def _rank(figures: Mapping[str, Any]) -> tuple[bool, float]:
    return "flaw" not in figures, math.inf if figures["sqnr"] is None else figures["sqnr"]


def _figures(figures: Mapping[str, Any]) -> str:
    if figures["sqnr"] is None:
        return figures.get("flaw", "exact")
    agreement = "" if figures["top1"] is None else f", top-1 agreement {figures['top1']:.1%}"
    return f"{figures['sqnr']} dB SQNR{agreement}"
