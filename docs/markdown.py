"""The bits of Markdown that the generated pages are made of."""

from collections.abc import Iterable, Iterator, Sequence


def code(names: Iterable[str]) -> str:
    return ", ".join("`" + name.replace("|", r"\|") + "`" for name in names)


def text(doc: str) -> str:
    """A docstring as one cell, whose formulas are not taken for markup."""
    escapes = str.maketrans({"*": r"\*", "<": "&lt;"})
    parts = " ".join(doc.split()).replace("|", r"\|").split("`")
    return "`".join(part if i % 2 else part.translate(escapes) for i, part in enumerate(parts))


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield ""
    for row in (heads, ["---"] * len(heads), *rows):
        yield f"| {' | '.join(row)} |"


def source_link(module: str) -> str:
    file = module.removeprefix("fxdsl.").replace(".", "/") + ".py"
    return f"[{file}](../../{file})"
