"""From a module to MLIR's generic form."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation

from fxdsl.dialects.attributes import location_of, to_attribute
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.function import Function, functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.literals import (
    MAX_INLINE_ELEMENTS,
    format_dense,
    format_location,
    inline_data,
    quote,
)
from fxdsl.dialects.symbols import Dim
from fxdsl.dialects.text.printer import ModulePrinter
from fxdsl.dialects.text.resources import key_of
from fxdsl.dialects.types import FLOATS, Array, TensorType, format_element_type, tensor

TYPES, INPUT_TYPES, INPUT_NAMES = "fxdsl.types", "fxdsl.input_types", "fxdsl.input_names"
Region = Sequence[str]
"""The lines of a region."""


class GenericPrinter:
    """Gives the text, and collects in `resources` the constants that it names."""

    def __init__(self, module: ModuleOp, weights: bool = True, locations: bool = True) -> None:
        self.module, self.weights, self.locations = module, weights, locations
        self.resources: dict[str, Constant] = {}
        self._namer = ModulePrinter()
        self._names: dict[Value, str] = {}
        self._numbers = count()

    def text(self) -> str:
        module = self.module
        own = {name: str(attribute) for name, attribute in module.properties.items()}
        body = self.module_body() or ["^bb0:"]
        return "\n".join([*self.lines(module, "builtin.module", own, regions=[body]), ""])

    def module_body(self) -> Region:
        return [line for function in functions(self.module) for line in self.function(function)]

    def function(self, function: Function) -> list[str]:
        self._numbers, op = count(), function.op
        own = {name: str(attribute) for name, attribute in op.properties.items()}
        own["function_type"] = self._signature(function.inputs, function.outputs)
        notes = self._note_types(INPUT_TYPES, function.inputs)
        if any(names := [value.name_hint or "" for value in function.inputs]):
            notes[INPUT_NAMES] = format_strings(names)
        body = self.region(function, "func.return")
        return self.lines(op, "func.func", own, notes, regions=[body])

    def region(self, function: Function, terminator: str) -> Region:
        arguments = ", ".join(f"{self._define(v)}: {self.type_of(v)}" for v in function.inputs)
        lines = [f"^bb0({arguments}):"] if arguments else []
        for op in function.ops:
            lines += self.op(op)
        return lines + self.lines(function.terminator, terminator, {}, operands=function.outputs)

    def op(self, op: TensorOp) -> list[str]:
        return self.tensor_op(op, {n: self.attribute(value) for n, value in op.attrs.items()})

    def tensor_op(
        self,
        op: TensorOp,
        properties: Mapping[str, str],
        notes: Mapping[str, str] | None = None,
        regions: Sequence[Region] = (),
    ) -> list[str]:
        notes = {**(notes or {}), **self._note_types(TYPES, op.outputs)}
        return self.lines(op, op.name, properties, notes, op.inputs, op.outputs, regions)

    def lines(
        self,
        origin: Operation,
        name: str,
        properties: Mapping[str, str],
        notes: Mapping[str, str] | None = None,
        operands: Sequence[Value] = (),
        results: Sequence[Value] = (),
        regions: Sequence[Region] = (),
    ) -> list[str]:
        """One op, with the location and the discardable attributes of `origin`."""
        head = f"{', '.join(map(self._define, results))} = " if results else ""
        head += f"{quote(name)}({', '.join(self._names[value] for value in operands)})"
        if properties:
            head += f" <{_dictionary(properties)}>"
        attributes = {**origin.attributes, **(notes or {})}
        tail = f" {_dictionary(attributes)}" if attributes else ""
        tail += f" : {self._signature(operands, results)}"
        if self.locations and isinstance(origin, TensorOp) and any(place := location_of(origin)):
            tail += f" {format_location(place)}"
        if not regions:
            return [head + tail]
        lines = [head + " ({"]
        for region in regions:
            label = [line for line in region[:1] if line.startswith("^")]
            lines += [*label, *(f"  {line}" for line in region[len(label) :]), "}, {"]
        return [*lines[:-1], "})" + tail]

    def type_of(self, value: Value) -> str:
        return format_type(value.type)

    def needs_note(self, value: Value) -> bool:
        """Whether `type_of` leaves a part of the value's type out."""
        return any(isinstance(size, Dim) for size in value.shape)

    def attribute(self, value: Any) -> str:
        if isinstance(value, Constant):
            return f"{self.data(value)} : {tensor(value.shape, value.dtype)}"
        return quote(value) if isinstance(value, str) else str(to_attribute(value))

    def data(self, constant: Constant) -> str:
        if (array := self.inline(constant)) is not None and _survives_inline(array):
            return f"dense<{_format_inline(array)}>"
        if inline_data(constant) is not None:
            constant = Constant(constant.array, "bits")  # so that weights keep their names
        self.resources[key := key_of(self._namer.name_of(constant))] = constant
        return f"dense_resource<{key}>"

    def inline(self, constant: Constant) -> Array | None:
        """The data to print in the op, or None for a resource."""
        return inline_data(constant)

    def _define(self, value: Value) -> str:
        self._names[value] = f"%{next(self._numbers)}"
        return self._names[value]

    def _signature(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> str:
        before, after = (", ".join(map(self.type_of, values)) for values in (inputs, outputs))
        return f"({before}) -> {after if len(outputs) == 1 else f'({after})'}"

    def _note_types(self, name: str, values: Sequence[Value]) -> dict[str, str]:
        if not any(map(self.needs_note, values)):
            return {}
        return {name: format_strings([str(value.type) for value in values])}


def format_type(type_: TensorType, element: str | None = None) -> str:
    sizes = "".join("?x" if isinstance(size, Dim) else f"{size}x" for size in type_.shape)
    return f"tensor<{sizes}{element or format_element_type(type_)}>"


def format_strings(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(quote, texts))}]"


def _dictionary(entries: Mapping[str, str | Attribute]) -> str:
    def key(name: str) -> str:
        return name if name.isascii() and name.replace(".", "_").isidentifier() else quote(name)

    return f"{{{', '.join(f'{key(name)} = {entry}' for name, entry in entries.items())}}}"


def _survives_inline(array: Array) -> bool:
    """xdsl-opt drops the payload of a 16-bit NaN, and takes 0.0 and -0.0 for one value."""
    if array.dtype not in FLOATS or array.size < 2:
        return True
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return bool(array.any()) and not np.isnan(array).any()


def _format_inline(array: Array) -> str:
    """Numbers if they are few and finite, or else bytes: xdsl-opt misreads `0x` in a list."""
    if array.size <= MAX_INLINE_ELEMENTS:
        text = format_dense(array)
        if array.dtype not in FLOATS or not any(mark in text for mark in ("inf", "nan", "0x")):
            return text
    return f'"0x{array.tobytes().hex()}"'
