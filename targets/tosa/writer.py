"""From the `tosa` dialect to a `.tosa` file: one region per function, one operator per op."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np
from tosa.DType import DType as ElementType
from tosa.Op import Op
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.constants import Constant, address
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function, functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import BF16, BOOL, F16, F32, I8, I16, I32, I64, U8, U16, Array
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.flatbuffer import MAX_BYTES, Layout, Ref

ELEMENT_TYPES = {
    **{BOOL: ElementType.BOOL, I8: ElementType.INT8, I16: ElementType.INT16},
    **{I32: ElementType.INT32, I64: ElementType.INT48},
    **{F16: ElementType.FP16, BF16: ElementType.BF16, F32: ElementType.FP32},
}
MAIN = "main"
"""The name that TOSA's tools expect of the region to run. The first method takes it."""

_ROOM_PER_OP = 512


def tensor_names(module: ModuleOp) -> dict[Value, str]:
    """The name that each value has in the file, by which vendors' reports refer to it."""
    names: dict[Value, str] = {}
    for function in functions(module):
        for value in function.inputs:
            names[value] = f"input_{len(names)}"
        for op in function.ops:
            for value in op.outputs:
                names[value] = f"t{len(names)}"
    return names


def write(module: ModuleOp) -> memoryview:
    """The bytes of the file. Weights are read one at a time, straight into them."""
    return _Writer(module).finish()


class _Writer:
    def __init__(self, module: ModuleOp) -> None:
        self.layout = Layout()
        self.functions = sorted(functions(module), key=lambda function: function.is_private)
        self.ops = {function: function.ops for function in self.functions}
        self.names = {v: self.layout.string(name) for v, name in tensor_names(module).items()}
        self.stored: dict[Hashable, Ref] = {}

    def finish(self) -> memoryview:
        layout = self.layout
        regions = layout.vector([self._region(function) for function in self.functions])
        root = layout.table(layout.table(1, 0, 0, False), regions)
        return layout.finish(root, b"TOSA")

    def _region(self, function: Function) -> Ref:
        layout, operators, shapes = self.layout, [], []
        tensors = [self._tensor(value) for value in function.inputs]
        for op in self.ops[function]:
            if op.kind is tosa.const_shape:
                data = self._data(op.attrs["value"], bits=64)
                shapes.append(layout.table(self.names[op.output], op.output.size, data))
            else:
                tensors += [self._tensor(value) for value in op.outputs]
            operators.append(self._operator(op))
        name = layout.string(MAIN if function is self.functions[0] else function.name)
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
        return self.layout.vector([self.names[value] for value in values])

    def _tensor(self, value: Value) -> Ref:
        element, data = ELEMENT_TYPES[value.type.storage], None
        if value.kind is tosa.const:
            element = ElementType.INT4 if value.attrs["int4"] else element
            packed = {ElementType.INT4: 4, ElementType.INT48: 48}
            constant = value.attrs["value"]
            data = self._data(constant, packed.get(element, 8 * constant.dtype.itemsize))
        shape = self.layout.integers(value.shape)
        return self.layout.table(self.names[value], shape, element, data)

    def _data(self, constant: Constant, bits: int) -> Ref:
        is_handle = constant.held is not None and not constant.is_small
        key = bits, address(constant.array) if is_handle else constant.key
        if key not in self.stored:
            size = (constant.size * bits + 7) // 8
            if self.layout.size + size + _ROOM_PER_OP * len(self.names) > MAX_BYTES:
                advice = "quantize the model, or use 16-bit floats"
                raise CompileError(f"the weights pass 2 GB, where a TOSA file ends; {advice}")
            self.stored[key] = self.layout.hole(size, partial(_fill, constant, bits))
        return self.stored[key]

    def _operator(self, op: TensorOp) -> Ref:
        code = getattr(Op, op.name.removeprefix("tosa.").upper())
        attrs = {} if op.kind.is_constant else op.attrs
        attribute = self.layout.table(*[self._field(op, *item) for item in attrs.items()])
        # The schema numbers each operator's attribute table as it does the operator.
        inputs, outputs = self._names(op.inputs), self._names(op.outputs)
        return self.layout.table(code, code, attribute, inputs, outputs)

    def _field(self, op: TensorOp, name: str, value: Any) -> int:
        match value:
            case tuple():
                return self.layout.integers(value)
            case str() if name in tosa.ENUMS:
                return 1 + tosa.ENUMS[name].index(value)
            case str():
                return self.layout.string(value)
            case float():
                with np.errstate(over="ignore"):
                    bound = np.array([value]).astype(op.output.type.storage)
                return self._data(Constant(bound), 8 * bound.itemsize)
            case np.dtype():
                return ELEMENT_TYPES[value]
        return value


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
