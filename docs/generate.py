"""Writes the reference pages from the code: `python -m docs.generate`."""

import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path

from docs import api
from docs.markdown import code, source_link, table, text
from fxdsl.dialects.ir import KINDS
from fxdsl.dialects.kinds import ATTRIBUTE_TYPES, OpKind
from fxdsl.dialects.literals import format_value
from fxdsl.driver.catalog import all_passes, all_rules
from fxdsl.driver.registry import EXAMPLE_TARGETS, find_target
from fxdsl.driver.search.choices import alternatives_of
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import Rule
from fxdsl.targets.qnn.errata.catalog import ERRATA

FOLDER = Path(__file__).with_name("reference")
_NOTICE = "<!-- Written by `python -m docs.generate`. Change the code, not this page. -->"
_DIALECTS = {
    "nn": "What a model computes. In Python, `nn.linear(x, weight)` builds an op or a pattern.",
    "quant": "The ways into and out of quantized types.",
    "tosa": "The operators of TOSA 1.0. Arm's specification defines them.",
    "qnn": "QNN's op wrappers. Qualcomm's op definitions define them.",
}


def pages() -> dict[Path, str]:
    passes = all_passes()  # this also defines the targets' ops
    lines = {"passes": _passes(passes.values()), "rules": _rules(), "ops": _ops()}
    lines |= {"errata": _errata(), "api": api.page()}
    return {FOLDER / f"{name}.md": "\n".join([_NOTICE, *page, ""]) for name, page in lines.items()}


def _passes(passes: Iterable[Pass]) -> Iterator[str]:
    yield "# Passes\n"
    yield "Run them with `fxdsl-opt -p 'NAME,NAME{option=value}'` or `fxdsl.run_pipeline`."
    rows = [(code([p.name]), code(p.parameters), text(p.doc) + _steps(p)) for p in passes]
    yield from table(("Pass", "Options", "What it does"), rows)


def _steps(step: Pass) -> str:
    steps = () if step.parameters else step.steps
    return f" It runs {code(inner.name for inner in steps)}." if steps else ""


def _rules() -> Iterator[str]:
    yield "# Rules\n"
    yield "Each rule runs alone as a pass (`-p NAME`). `--trace NAME` shows where it fires and"
    yield "where it nearly does, and `--disable NAME` switches it off."
    in_passes = all_rules()
    yield from _rules_by_file(in_passes.values(), "##")
    yield "\n## Alternatives and repairs\n"
    yield "These are in no pass. Each is applied once, to the ops for which [tuning](../tuning.md)"
    yield "or [self-repair](../proof.md) chooses it. `-p 'apply-alternative{name=NAME target=qnn}'`"
    yield "applies one to each op that it takes."
    offered = (alternatives_of(find_target(name)) for name in EXAMPLE_TARGETS)
    chosen = {r.name: r for rules in offered for r in rules.rules if r.name not in in_passes}
    yield from _rules_by_file(chosen.values(), "###")


def _rules_by_file(rules: Iterable[Rule], heading: str) -> Iterator[str]:
    by_module: dict[str, list[Rule]] = {}
    for rule in rules:
        by_module.setdefault(rule.body.__module__, []).append(rule)
    for module, group in sorted(by_module.items()):
        yield f"\n{heading} {source_link(module)}"
        rows = [(code([r.name]), _roots(r), text(r.doc)) for r in group]
        yield from table(("Rule", "Starts at", "What it does"), rows)


def _errata() -> Iterator[str]:
    yield "# HTP errata\n"
    yield "Graphs that Qualcomm's HTP compiler accepts and gets wrong, or fails on, and how fxdsl"
    yield "works around each. `--disable NAME` switches a workaround off. Each entry of `ERRATA` in"
    yield f"{source_link('targets.qnn.errata.catalog')} has a `reproducer` that shows its fault."
    rows = [(code([e.name]), text(e.fault), text(e.workaround), e.sdk) for e in ERRATA.values()]
    yield from table(("Name", "Fault", "Workaround", "QAIRT"), rows)


def _roots(rule: Rule) -> str:
    names = sorted(kind.name for kind in rule.kinds)
    return code(names) if len(names) <= 6 else f"{len(names)} ops"


def _ops() -> Iterator[str]:
    yield "# Ops\n"
    yield "An operand with `?` is optional, and one with `*` repeats."
    for dialect, summary in _DIALECTS.items():
        yield f"\n## {dialect}\n\n{summary}"
        kinds = [kind for _, kind in sorted(KINDS.items()) if kind.dialect == dialect]
        rows = [(code([k.name]), _operands(k), _attributes(k), text(k.doc)) for k in kinds]
        yield from table(("Op", "Operands", "Attributes", "What it computes"), rows)


def _operands(kind: OpKind) -> str:
    def mark(operand: inspect.Parameter) -> str:
        return "*" if operand.kind is operand.VAR_POSITIONAL else "?" * (operand.default is None)

    return code(name + mark(kind.signature.parameters[name]) for name in kind.operand_names)


def _attributes(kind: OpKind) -> str:
    return ", ".join(
        f"`{name}` ({ATTRIBUTE_TYPES[attribute.annotation][0]})"
        if attribute.default is attribute.empty
        else f"`{name} = {format_value(attribute.default)}`"
        for name, attribute in kind.attributes.items()
    )


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, page in pages().items():
        path.write_text(page, encoding="utf-8")
