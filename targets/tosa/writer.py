"""From the `tosa` dialect to a `.tosa` file: one region per function, one operator per op."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from tosa.DType import DType as ElementType
from tosa.Op import Op
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.constants import Constant, address
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function, all_ops, functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import BF16, BOOL, F16, F32, I8, I16, I32, I64, U8, U16, Array, TensorType
from fxdsl.targets.flatbuffer import MAX_BYTES, Layout, Ref
from fxdsl.targets.tosa import dialect as tosa

ELEMENT_TYPES = {
    **{BOOL: ElementType.BOOL, I8: ElementType.INT8, I16: ElementType.INT16},
    **{I32: ElementType.INT32, I64: ElementType.INT48},
    **{F16: ElementType.FP16, BF16: ElementType.BF16, F32: ElementType.FP32},
}
MAIN = "main"
"""The name that TOSA's tools expect of the region to run. The first method takes it."""
UNSIGNED = "_unsigned"
"""Ends the name of a tensor whose bits are unsigned, which TOSA's types cannot say."""

_PACKED_BITS = {ElementType.INT4: 4, ElementType.INT48: 48}
_ROOM_PER_VALUE = 512


def tensor_names(module: ModuleOp) -> dict[Value, str]:
    """The name that each value has in the file, by which vendors' reports refer to it.

    Those of functions other than `forward` start with theirs, as in `decode.input_0`.
    """
    names: dict[Value, str] = {}
    for function in functions(module):
        prefix = "" if function.name == "forward" else f"{function.name}."
        inner = [value for op in function.ops for value in op.outputs]
        for role, values in (
            ("t", inner),
            ("input_", function.inputs),
            ("output_", function.outputs),
        ):
            for index, value in enumerate(values):
                names[value] = f"{prefix}{role}{index}" + UNSIGNED * (
                    value.type.storage.kind == "u"
                )
    return names


def write(module: ModuleOp) -> memoryview:
    """The bytes of the file. Weights are read one at a time, straight into them."""
    for op in all_ops(module):
        if op.kind.dialect != "tosa":
            advice = "lower-to-tosa must run, and rules after it must build tosa ops"
            raise CompileError(f"{op.signature} is not lowered to tosa: {advice}", op.source)
    return _Writer(module).finish()


def finish_graph(layout: Layout, regions: Sequence[Ref]) -> memoryview:
    version = layout.table(1, 0, 0, False)
    return layout.finish(layout.table(version, layout.vector(regions)), b"TOSA")


class _Writer:
    def __init__(self, module: ModuleOp) -> None:
        self.layout = Layout()
        self.functions = sorted(functions(module), key=lambda function: function.is_private)
        self.names = {v: self.layout.string(name) for v, name in tensor_names(module).items()}
        self.stored: dict[Hashable, Ref] = {}
        self.initial_values = {
            op.attrs["name"]: op.attrs["value"]
            for op in all_ops(module)
            if op.kind is tosa.variable
        }

    def finish(self) -> memoryview:
        return finish_graph(self.layout, [self._region(function) for function in self.functions])

    def _region_name(self, function: str) -> Ref:
        if function == self.functions[0].name:
            return self.layout.string(MAIN)
        return self.layout.string(f"{MAIN}." if function == MAIN else function)

    def _region(self, function: Function) -> Ref:
        layout, operators, shapes, variables = self.layout, [], [], {}
        tensors = [self._tensor(value) for value in function.inputs]
        for op in function.ops:
            if op.kind is tosa.const_shape:
                data = self._data(op.attrs["value"])
                shapes.append(layout.table(self.names[op.output], op.output.size, data))
            else:
                tensors += [self._tensor(value) for value in op.outputs]
            if op.kind in (tosa.variable_read, tosa.variable_write):
                variables[op.attrs["name"]] = (*op.inputs, *op.outputs)[0].type
                operators.append(self._variable_access(op))
            elif op.kind is not tosa.variable and not any(map(_is_empty, op.outputs)):
                operators.append(self._operator(op))
        tensors += [self._variable(name, type_) for name, type_ in variables.items()]
        name = self._region_name(function.name)
        block = layout.table(
            name,
            layout.vector(operators),
            layout.vector(tensors),
            self._names(function.inputs),
            self._names(function.outputs),
            layout.vector(shapes),
        )
        return layout.table(name, layout.vector([block]))

    def _names(self, values: Iterable[Value]) -> Ref:
        return self.layout.vector([self.names[value] for value in values if not _is_empty(value)])

    def _tensor(self, value: Value) -> Ref:
        element, data = ELEMENT_TYPES[tosa.signless(value.type.storage)], None
        if value.kind is tosa.const:
            element = ElementType.INT4 if value.attrs["int4"] else element
            data = self._data(value.attrs["value"], _PACKED_BITS.get(element))
        return self.layout.table(
            self.names[value], self.layout.integers(value.shape), element, data
        )

    def _variable(self, name: str, type_: TensorType) -> Ref:
        layout, initial = self.layout, self.initial_values.get(name)
        head = self._variable_name(name), layout.integers(type_.shape)
        element, data = ELEMENT_TYPES[tosa.signless(type_.storage)], initial and self._data(initial)
        return layout.table(*head, element, data, True, False, layout.string(name))

    def _variable_name(self, name: str) -> Ref:
        return self.layout.string(f"variable:{name}")

    def _variable_access(self, op: TensorOp) -> Ref:
        """Arm's tools write these as an IDENTITY from or to the variable's tensor."""
        variable = self.layout.vector([self._variable_name(op.attrs["name"])])
        inputs = self._names(op.inputs) if op.inputs else variable
        outputs = self._names(op.outputs) if op.outputs else variable
        return self.layout.table(Op.IDENTITY, _code(op), self.layout.table(), inputs, outputs)

    def _data(self, constant: Constant, bits: int | None = None) -> Ref:
        bits = bits or 8 * constant.dtype.itemsize
        is_handle = constant.held is not None and not constant.is_small
        key = bits, address(constant.array) if is_handle else constant.key
        if key not in self.stored:
            size = (constant.size * bits + 7) // 8
            if self.layout.size + size + _ROOM_PER_VALUE * len(self.names) > MAX_BYTES:
                advice = "quantize the model, or use 16-bit floats"
                raise CompileError(f"the weights pass 2 GB, where a TOSA file ends; {advice}")
            self.stored[key] = self.layout.hole(size, partial(_fill, constant, bits))
        return self.stored[key]

    def _operator(self, op: TensorOp) -> Ref:
        code = _code(op)
        attrs = {} if op.kind.is_constant else op.attrs
        attribute = self.layout.table(*[self._field(op, *item) for item in attrs.items()])
        inputs, outputs = self._names(op.inputs), self._names(op.outputs)
        return self.layout.table(code, code, attribute, inputs, outputs)

    def _field(self, op: TensorOp, name: str, value: Any) -> int:
        match value:
            case tuple():
                return self.layout.integers(value)
            case str() if name in tosa.ENUMS:
                return 1 + tosa.ENUMS[name].index(value)
            case str() if op.kind in (tosa.cond_if, tosa.while_loop):
                return self._region_name(value)
            case str():
                return self.layout.string(value)
            case float():
                with np.errstate(over="ignore"):
                    bound = np.array([value]).astype(op.output.type.storage)
                return self._data(Constant(bound))
            case np.dtype():
                return ELEMENT_TYPES[value]
        return value


def _code(op: TensorOp) -> int:
    """The schema's number for an operator, which is also that of its attribute table."""
    return getattr(Op, op.name.removeprefix("tosa.").upper())


def _is_empty(value: Value) -> bool:
    """Such an input or output is declared, but nothing may refer to it."""
    return value.size == 0 and value.kind is not tosa.const_shape


def _fill(constant: Constant, bits: int, hole: Array) -> None:
    array = constant.array
    if bits == 4:
        nibbles = array.ravel().view(U8) & 15
        hole[:] = nibbles[::2]
        hole[: nibbles.size // 2] |= nibbles[1::2] << 4
    elif bits == 48:
        hole.view(U16).reshape(-1, 3)[:] = array.ravel().view(U16).reshape(-1, 4)[:, :3]
    else:
        np.copyto(hole.view(array.dtype).reshape(array.shape), array)
