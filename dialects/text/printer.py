"""From a module to text."""

from collections import Counter
from io import StringIO

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.printer import Printer

from fxdsl.dialects.constants import Constant, compact
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.text.literals import format_attrs, format_dense, format_location, quote
from fxdsl.dialects.text.weights import METADATA

MAX_INLINE_ELEMENTS = 64


class ModulePrinter(Printer):
    """Names each constant that is too large to print, and collects it in `weights`."""

    def __init__(self, locations: bool = True) -> None:
        self.text = StringIO()
        super().__init__(self.text)
        self.locations = locations
        self.weights: dict[str, Constant] = {}
        self._names: dict[Constant, str] = {}
        self._taken = Counter[str]()

    def text_of(self, op: Operation) -> str:
        self.print_op(op)
        return self.text.getvalue() + "\n"

    def name_of(self, constant: Constant) -> str:
        if constant not in self._names:
            name = base = constant.name or "constant"
            while name in self.weights or name == METADATA:
                self._taken[base] += 1
                name = f"{base}.{self._taken[base]}"
            stored = Constant(compact(constant.array)) if constant.repeats else constant
            self._names[constant], self.weights[name] = name, stored
        return self._names[constant]


def print_module(module: ModuleOp | Operation, locations: bool = True) -> str:
    """The text alone. Use a `ModulePrinter` to get the weights that it names as well."""
    return ModulePrinter(locations).text_of(module)


def print_tensor_op(op: TensorOp, printer: Printer) -> None:
    """Prints what follows the op's name: operands, data, attributes, result types, location."""
    for index, operand in enumerate(op.inputs):
        printer.print_string(", " if index else " ")
        printer.print_ssa_value(operand)
    parts, attrs = [""], {}
    for name, value in op.attrs.items():
        if isinstance(value, Constant):
            parts.append(_format_data(value, printer))
        elif repr(value) != repr(op.kind.attributes[name].default):
            attrs[name] = value
    if attrs:
        parts.append(format_attrs(attrs))
    if op.outputs:
        parts.append(": " + ", ".join(str(result.type) for result in op.outputs))
    if isinstance(printer, ModulePrinter) and printer.locations and any(op.source):
        parts.append(format_location(op.source))
    printer.print_string(" ".join(parts))


def _format_data(constant: Constant, printer: Printer) -> str:
    if constant.size == 0:
        return "dense<>"
    if constant.held is not None:
        if constant.splat is not None:
            return f"dense<{format_dense(np.asarray(constant.splat))}>"
        if constant.size <= MAX_INLINE_ELEMENTS:
            return f"dense<{format_dense(constant.held)}>"
    name = printer.name_of(constant) if isinstance(printer, ModulePrinter) else constant.name
    return f"weights<{quote(name)}>"
