"""Writes the reference pages from the code: `python -m docs.generate`."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fxdsl.dialects.ir import KINDS
from fxdsl.dialects.kinds import ATTRIBUTE_TYPES, OpKind
from fxdsl.dialects.literals import format_value
from fxdsl.driver.catalog import all_passes, all_rules
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import Rule

FOLDER = Path(__file__).with_name("reference")
_NOTICE = "<!-- Written by `python -m docs.generate`. Change the code, not this page. -->"
_DIALECTS = {
    "nn": "What a model means. In Python, `nn.linear(x, weight)` builds an op or a pattern.",
    "quant": "The ways into and out of quantized types.",
    "tosa": "The operators of TOSA 1.0. Arm's specification gives their meaning.",
    "qnn": "QNN's op wrappers. Qualcomm's op definitions give their meaning.",
}


def pages() -> dict[Path, str]:
    passes = all_passes()  # this also defines the targets' ops
    lines = {"passes": _passes(passes.values()), "rules": _rules(), "ops": _ops()}
    return {FOLDER / f"{name}.md": "\n".join([_NOTICE, *page, ""]) for name, page in lines.items()}


def _passes(passes: Iterable[Pass]) -> Iterator[str]:
    yield "# Passes\n"
    yield "Run them with `fxdsl-opt -p 'NAME,NAME{option=value}'` or `fxdsl.run_pipeline`."
    rows = [(_code([p.name]), _code(p.parameters), _text(p.doc)) for p in passes]
    yield from _table(("Pass", "Options", "What it does"), rows)


def _rules() -> Iterator[str]:
    yield "# Rules\n"
    yield "Each rule runs alone as a pass (`-p NAME`), and `--explain NAME` shows its near misses."
    by_file: dict[str, list[Rule]] = {}
    for rule in all_rules().values():
        file = rule.body.__module__.removeprefix("fxdsl.").replace(".", "/") + ".py"
        by_file.setdefault(file, []).append(rule)
    for file, rules in sorted(by_file.items()):
        yield f"\n## [{file}](../../{file})"
        rows = [(_code([r.name]), _roots(r), _text(r.doc)) for r in rules]
        yield from _table(("Rule", "Starts at", "What it does"), rows)


def _roots(rule: Rule) -> str:
    names = sorted(kind.name for kind in rule.kinds)
    return _code(names) if len(names) <= 6 else f"{len(names)} ops"


def _ops() -> Iterator[str]:
    yield "# Ops\n"
    yield "An operand with `?` is optional, and one with `*` repeats."
    for dialect, summary in _DIALECTS.items():
        yield f"\n## {dialect}\n\n{summary}"
        kinds = [kind for _, kind in sorted(KINDS.items()) if kind.dialect == dialect]
        rows = [(_code([k.name]), _operands(k), _attributes(k), _text(k.doc)) for k in kinds]
        yield from _table(("Op", "Operands", "Attributes", "Meaning"), rows)


def _operands(kind: OpKind) -> str:
    def mark(operand: inspect.Parameter) -> str:
        return "*" if operand.kind is operand.VAR_POSITIONAL else "?" * (operand.default is None)

    return _code(name + mark(kind.signature.parameters[name]) for name in kind.operand_names)


def _attributes(kind: OpKind) -> str:
    return ", ".join(
        f"`{name}` ({ATTRIBUTE_TYPES[attribute.annotation][0]})"
        if attribute.default is attribute.empty
        else f"`{name} = {format_value(attribute.default)}`"
        for name, attribute in kind.attributes.items()
    )


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _text(doc: str) -> str:
    """A docstring as one cell, whose formulas are not taken for markup."""
    escapes = str.maketrans({"*": r"\*", "<": "&lt;"})
    parts = " ".join(doc.split()).replace("|", r"\|").split("`")
    return "`".join(part if i % 2 else part.translate(escapes) for i, part in enumerate(parts))


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield ""
    for row in (heads, ["---"] * len(heads), *rows):
        yield f"| {' | '.join(row)} |"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
