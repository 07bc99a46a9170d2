"""MLIR's generic form (docs/LangRef.md, "Operations"), which every MLIR tool reads and prints.

What its types cannot say, such as the formula of a size, goes into `fxdsl.*` attributes.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fxdsl.dialects.registry import load_dialect
from fxdsl.dialects.text.generic_printer import GenericPrinter
from fxdsl.dialects.text.generic_reader import GenericReader


class GenericForm(NamedTuple):
    """How a module is written and read. A dialect that upstream MLIR defines has its own."""

    printer: type[GenericPrinter] = GenericPrinter
    reader: type[GenericReader] = GenericReader
    from_custom_syntax: Callable[[str, str], str | None] = lambda text, name: None
    """Upstream's custom syntax in the generic form, or None if the text is not in that syntax."""


def generic_form(op_names: Iterable[str]) -> GenericForm:
    """The form for a module with these ops."""
    dialects = sorted({name.partition(".")[0] for name in op_names})
    return next(filter(None, map(load_dialect, dialects)), GenericForm())
