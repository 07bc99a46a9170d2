"""From a `.tosa` file to the `tosa` dialect: the inverse of `writer.py`, for any tool's files.

`tosa-opt --tosa-deserialize` keeps only the first method, and forgets which tensors are unsigned.
"""

from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from flatbuffers import number_types
from tosa.DType import DType as ElementType
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError, Location, check
from fxdsl.dialects.function import Function, verify
from fxdsl.dialects.ir import KINDS, OpKind, Value
from fxdsl.dialects.types import I64, U8, Array, DType, Shape, TensorType, tensor
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.reader import DAMAGE, DTYPES, Region, items, read_regions, tensor_type

_OP_NAMES = {code: f"tosa.{name.lower()}" for name, code in vars(Op).items() if name.isupper()}


def decode(data: bytes, name: str) -> ModuleOp:
    """Weights stay views of `data`. Each op is located at the name of its first output."""
    try:
        regions = read_regions(data)
        version: Any = TosaGraph.GetRootAs(data).Version()
        check(version._Major() == 1, f"it is TOSA {version._Major()}.{version._Minor()}, not 1.0")
        called = {callee for region in regions.values() for callee in region.callees}
        names = _method_names(regions, called)
        # A body stands above its user. Methods keep their order.
        order = TopologicalSorter({n: regions[n].callees for n in regions}).static_order()
        bodies = [n for n in order if n in called]
        decoders = (_Decoder(regions[n], names.get(n, n), n in called) for n in (*bodies, *names))
        module = ModuleOp([decoder.decode().op for decoder in decoders])
        verify(module)
    except CompileError as error:
        raise CompileError(f"cannot read {name}: {error}") from None
    except (*DAMAGE, CycleError, ArithmeticError):
        raise CompileError(f"cannot read {name}: this is not a whole TOSA 1.0 file") from None
    return module


def _method_names(regions: dict[str, Region], called: set[str]) -> dict[str, str]:
    """Our files name a method in its tensors. In another's, only the region tells them apart."""
    names: dict[str, str] = {}
    for name, region in regions.items():
        if name not in called:
            names[name] = name if region.method in names.values() else region.method
    return names


class _Decoder:
    def __init__(self, region: Region, name: str, is_private: bool) -> None:
        self.region, self.block = region, region.table.Blocks(0)
        self.function = Function.create(name, list(region.inputs.values()), is_private)
        self.builder = Builder(self.function.block, simplify=False)
        self.values: dict[str, Value] = dict(zip(region.inputs, self.function.inputs))
        self.tensors = {table.Name().decode(): table for table in items(self.block, "Tensors")}
        self.shapes = {table.Name().decode(): table for table in items(self.block, "Shapes")}
        self.declared: set[str] = set()

    def decode(self) -> Function:
        with self.builder:
            for operator in self._in_order():
                self._operator(operator)
            self.function.set_outputs([self._value(name) for name in self.region.outputs])
        return self.function

    def _in_order(self) -> list[Any]:
        """The file's order, but with each operator after those that make its inputs."""
        operators = list(items(self.block, "Operators"))
        makers = {
            name: index
            for index, operator in enumerate(operators)
            for name in _names(operator, "Outputs")
            if name not in self.region.variables
        }
        needs = [[makers[n] for n in _names(op, "Inputs") if n in makers] for op in operators]
        if all(maker < index for index, needed in enumerate(needs) for maker in needed):
            return operators
        check(not self.region.variables, "its operators must stand in order, since it has state")
        return [operators[i] for i in TopologicalSorter(dict(enumerate(needs))).static_order()]

    def _operator(self, operator: Any) -> None:
        kind = KINDS.get(_OP_NAMES.get(operator.Op(), ""))
        if kind is None:
            raise CompileError(f"{_OP_NAMES.get(operator.Op(), 'an operator')} is not in TOSA 1.0")
        inputs, outputs = _names(operator, "Inputs"), _names(operator, "Outputs")
        self.builder.at(Location(module=outputs[0] if outputs else ""))
        if kind.is_constant:
            self._value(outputs[0])
        elif kind in (tosa.identity, tosa.variable_read, tosa.variable_write):
            value = self._value(inputs[0])
            is_access = not self.region.variables.keys().isdisjoint((*inputs, *outputs))
            self._define(
                outputs[0], value if is_access else tosa.identity(value, out=self._type(outputs[0]))
            )
        elif kind is not tosa.variable:
            operands, types = [*map(self._value, inputs)], [*map(self._type, outputs)]
            attrs = _attributes(kind, operator.Attribute(), types)
            for name, value in zip(outputs, kind.results(*operands, out=types, **attrs)):
                self._define(name, value)

    def _define(self, name: str, value: Value) -> None:
        if name in self.region.variables:
            tosa.variable_write.results(value, name=self._variable_name(name))
        else:
            self.values[name] = value

    def _value(self, name: str) -> Value:
        if name in self.region.variables:
            return self._read_variable(name)
        if name not in self.values and name in self.shapes:
            table = self.shapes[name]
            sizes = _array(table, tensor([table.Rank()], I64), None)
            self.values[name] = tosa.shape(sizes.tolist())
        elif name not in self.values:
            table, type_ = self.tensors[name], self._type(name)
            data, int4 = _array(table, type_, table.Type()), table.Type() == ElementType.INT4
            self.values[name] = tosa.const(value=Constant(data, name), int4=int4, out=type_)
        return self.values[name]

    def _read_variable(self, name: str) -> Value:
        table, type_, own_name = self.tensors[name], self._type(name), self._variable_name(name)
        if name not in self.declared:
            self.declared.add(name)
            zeros = np.broadcast_to(np.zeros((), type_.dtype), type_.shape)
            initial = _array(table, type_, table.Type()) if table.DataLength() else zeros
            tosa.variable.results(value=Constant(initial, own_name), name=own_name)
        return tosa.variable_read(name=own_name, out=type_)

    def _variable_name(self, name: str) -> str:
        return (self.tensors[name].VariableName() or b"").decode() or name

    def _type(self, name: str) -> TensorType:
        return tensor_type(name, self.tensors[name])


def _names(operator: Any, field: str) -> list[str]:
    return [name.decode() for name in items(operator, field)]


def _array(table: Any, type_: TensorType, element: int | None) -> Array:
    raw = table.DataAsNumpy() if table.DataLength() else np.empty(0, U8)
    if element == ElementType.INT4:
        nibbles = np.stack([raw << 4, raw], axis=1).view(np.int8).ravel() >> 4
        return nibbles[: type_.size].reshape(type_.shape)
    if element == ElementType.INT48:
        high_aligned = np.pad(raw[: 6 * type_.size].reshape(-1, 6), [(0, 0), (2, 0)])
        return (high_aligned.view(I64) >> 16).reshape(type_.shape)
    # Arm's serializer pads data to 8 bytes.
    return np.require(raw[: type_.nbytes].view(type_.dtype), requirements="A").reshape(type_.shape)


def _attributes(kind: OpKind, table: Any, types: list[TensorType]) -> dict[str, Any]:
    """Our attributes stand in the order of the schema's fields. An absent field is zero."""
    attrs: dict[str, Any] = {}
    for slot, (name, parameter) in enumerate(kind.attributes.items()):
        offset, annotation = table.Offset(4 + 2 * slot) if table else 0, parameter.annotation
        flags = number_types.BoolFlags if annotation is bool else number_types.Int32Flags
        number = table.Get(flags, table.Pos + offset) if offset else flags.py_type(0)
        if name in tosa.ENUMS:
            attrs |= {name: tosa.ENUMS[name][number - 1]} if number else {}
        elif annotation is str:
            attrs[name] = table.String(table.Pos + offset).decode() if offset else ""
        elif annotation == Shape:
            attrs[name] = table.GetVectorAsNumpy(flags, offset).tolist() if offset else []
        elif annotation is float:
            raw, dtype = table.GetVectorAsNumpy(number_types.Uint8Flags, offset), types[0].dtype
            attrs[name] = float(raw[: dtype.itemsize].view(dtype)[0])
        else:
            attrs[name] = DTYPES[number] if annotation == DType else number
    return attrs
