"""Our `tosa` dialect as upstream's, in the generic form.

Upstream's integers are signless and unquantized, its branches and loops hold regions where ours
call functions, and its variables are declared in the module.
"""

from typing import Any

import numpy as np

from fxdsl.dialects.constants import LARGE, Constant
from fxdsl.dialects.function import all_ops, function_named, functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.literals import format_dense, inline_data, quote
from fxdsl.dialects.text.generic_printer import GenericPrinter, Region, format_strings, format_type
from fxdsl.dialects.types import (
    BOOL,
    DTYPE_NAMES,
    F64,
    FLOATS,
    I64,
    Array,
    DType,
    TensorType,
    finite_range,
)
from fxdsl.targets.tosa import dialect as tosa

CALLEES, NAME = "fxdsl.callees", "fxdsl.name"
REGIONS = {tosa.cond_if: ("if_true", "if_false"), tosa.while_loop: ("test", "body")}
ENUM_CASES = {"NEAREST": "NEAREST_NEIGHBOR"}
"""Upstream's names, where they are not the schema's."""
_ENUM_TYPES = {"mode": "resize_mode"}


def element_name(dtype: DType) -> str:
    return "i48" if dtype == I64 else DTYPE_NAMES[tosa.signless(dtype)]


def stored_type(type_: TensorType) -> str:
    return format_type(type_, element_name(type_.storage))


class UpstreamPrinter(GenericPrinter):
    def module_body(self) -> Region:
        ops = list(all_ops(self.module))
        accesses = (op for op in ops if op.kind in (tosa.variable_read, tosa.variable_write))
        variables = {op.attrs["name"]: op for op in accesses}
        variables |= {op.attrs["name"]: op for op in ops if op.kind is tosa.variable}
        lines = [line for op in variables.values() for line in self._variable(op)]
        inlined = {op.attrs[name] for op in ops for name in REGIONS.get(op.kind, ())}
        for function in functions(self.module):
            if function.name not in inlined:
                lines += self.function(function)
        return lines

    def _variable(self, op: TensorOp) -> list[str]:
        """Declares a variable, by its `tosa.variable` or else by an access."""
        if (initial := op.attrs.get("value")) is None:
            type_ = (*op.inputs, *op.outputs)[0].type
        else:
            type_ = TensorType(initial.shape, initial.dtype)
        sizes = format_dense(np.array(type_.shape, I64))
        properties = {
            "sym_name": quote(op.attrs["name"]),
            "var_shape": f"dense<{sizes}> : tensor<{type_.rank}xindex>",
            "type": element_name(type_.storage),
        }
        if initial is not None:
            properties["initial_value"] = f"{self.data(initial)} : {stored_type(type_)}"
        return self.lines(op, "tosa.variable", properties)

    def op(self, op: TensorOp) -> list[str]:
        if op.kind is tosa.variable:
            return []
        if op.kind.dialect != "tosa":
            return super().op(op)
        if op.kind in REGIONS:
            names = [op.attrs[name] for name in REGIONS[op.kind]]
            regions = [self.region(function_named(self.module, n), "tosa.yield") for n in names]
            return self.tensor_op(op, {}, {CALLEES: format_strings(names)}, regions)
        if op.kind.is_constant:
            data, values = op.attrs["value"], self._values(op.output)
            is_named = data.name and inline_data(data) is None and values.startswith("dense<")
            return self.tensor_op(
                op, {"values": values}, {NAME: quote(data.name)} if is_named else {}
            )
        return self.tensor_op(op, {n: self._property(op, n, v) for n, v in op.attrs.items()})

    def type_of(self, value: Value) -> str:
        if value.kind is tosa.const_shape:
            return f"!tosa.shape<{value.size}>"
        if value.kind is tosa.const and value.attrs["int4"]:
            return format_type(value.type, "i4")
        return stored_type(value.type)

    def needs_note(self, value: Value) -> bool:
        is_foreign = value.quant is not None or value.dtype.kind == "u" or value.dtype == F64
        return is_foreign or super().needs_note(value)

    def inline(self, constant: Constant) -> Array | None:
        array = inline_data(constant)
        # Upstream's passes read such operands as tables and multipliers only from `dense`.
        if array is None and self.weights and constant.size < LARGE and constant.dtype != BOOL:
            array = constant.array
        return None if array is None else array.view(tosa.signless(array.dtype))

    def _values(self, value: Value) -> str:
        constant, type_ = value.attrs["value"], self.type_of(value)
        if value.kind is tosa.const_shape:
            type_ = format_type(value.type, "index")
        # A blob has no layout for these widths that all tools agree on.
        if type_.endswith(("i4>", "i48>", "index>")) and inline_data(constant) is None:
            return f"dense<{format_dense(constant.array)}> : {type_}"
        return f"{self.data(constant)} : {type_}"

    def _property(self, op: TensorOp, name: str, value: Any) -> str:
        if name in tosa.ENUMS:
            return f"#tosa.{_ENUM_TYPES.get(name, name)}<{ENUM_CASES.get(value, value)}>"
        if name == "axis":
            return f"{value} : i32"
        if name == "perms":
            return self.attribute(value).replace("i64", "i32")
        if op.kind is tosa.clamp:
            return _bound(value, op.output.type.storage)
        return element_name(value) if name == "acc_type" else self.attribute(value)


def _bound(number: float, dtype: DType) -> str:
    """A limit of `tosa.clamp`, which has the element type of the operand."""
    if dtype not in FLOATS:
        stored = np.clip(number, *finite_range(dtype)).astype(dtype).view(tosa.signless(dtype))
        return f"{stored} : {element_name(dtype)}"
    with np.errstate(over="ignore"):
        bound = np.array(number).astype(dtype)
    bits = f"0x{int(bound.view(f'u{dtype.itemsize}')):X}"
    return f"{format_dense(bound) if np.isfinite(bound) else bits} : {element_name(dtype)}"
