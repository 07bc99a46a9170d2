"""From a module to text."""

from collections import Counter
from io import StringIO

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from fxdsl.dialects.constants import Constant, compact
from fxdsl.dialects.ir import OpPrinter
from fxdsl.dialects.text.weights import METADATA


class ModulePrinter(OpPrinter):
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

    def name_of(self, constant: Constant) -> str:  # pyright: ignore[reportIncompatibleMethodOverride]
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
