"""What `fxdsl compile` says of its proof."""

from collections.abc import Iterator, Mapping
from typing import Any


def describe_proof(report: Mapping[str, Any], verbose: bool) -> Iterator[str]:
    """The repairs; if `verbose`, also each result and all that is left unproven."""
    proof = report.get("proof", {})
    for repair in proof.get("repairs", ()):
        yield f"{repair['source']}: note: {repair['repair']} repairs {repair['op']}"
    if not verbose:
        return
    methods = proof.get("methods", {})
    for method, record in methods.items():
        for call in record["calls"]:
            for name, figures in call.items():
                if name != "input":
                    label = name + f" of {method}" * (len(methods) > 1)
                    yield f"{label}: {_figures(figures)}, on the {call['input']}"
    yield from (f"not proven: {line}" for line in proof.get("unproven", ()))
    for authority in {record["against"] for record in methods.values()}:
        yield f"{report['target']} matches {authority}"


def _figures(figures: Mapping[str, Any]) -> str:
    if figures["sqnr"] is None:
        return figures.get("flaw", "exact")
    agreement = "" if figures["top1"] is None else f", top-1 agreement {figures['top1']:.1%}"
    return f"{figures['sqnr']} dB SQNR{agreement}"
