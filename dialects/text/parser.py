"""From text to a verified module."""

import bisect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import Builtin, FunctionType, ModuleOp, StringAttr, UnregisteredOp
from xdsl.dialects.func import Func, FuncOp, ReturnOp
from xdsl.ir import Attribute, Operation, SSAValue, TypeAttribute
from xdsl.utils.exceptions import ParseError

from fxdsl.dialects import nn, quant  # noqa: F401  (defines their ops)
from fxdsl.dialects.attributes import DataAttr, LocationAttr, dense_attribute, location_of
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError, InvalidOp, Location, check, unknown_name
from fxdsl.dialects.function import Function, all_ops, verify
from fxdsl.dialects.ir import KINDS, OpKind, TensorOp
from fxdsl.dialects.registry import load_dialect
from fxdsl.dialects.text.data import DataReader, ReadData
from fxdsl.dialects.text.generic import generic_form
from fxdsl.dialects.text.literals import parse_attrs
from fxdsl.dialects.text.locations import LocationReader
from fxdsl.dialects.text.resources import take_section
from fxdsl.dialects.text.types import TYPE, WrittenType, parse_type
from fxdsl.dialects.types import Array, TensorType
from fxdsl.dialects.xdsl_internals import TextParser

_OP_NAME = re.compile(r"(?<![\w.])[a-z]++\.[a-z]")
_PATTERN_DIALECTS = ("pdl", "pdl_interp")
_STRUCTURE = {op.name: op for op in (ModuleOp, FuncOp, ReturnOp)}
_unregistered = cache(UnregisteredOp.with_name)


def make_context() -> Context:
    """An xDSL context with every op defined so far. xDSL's own `tosa` would clash with ours."""
    context = Context()
    context.load_dialect(Builtin)
    context.load_dialect(Func)
    for name in _PATTERN_DIALECTS:
        context.register_dialect(name, get_all_dialects()[name])
    for kind in list(KINDS.values()):
        context.load_op(kind.op_class)
    return context


def parse_module(
    text: str,
    name: str = "<text>",
    weights: Mapping[str, Array] | None = None,
    first_line: int = 1,
    blobs: Mapping[str, bytes] | None = None,
) -> ModuleOp:
    """Parses and verifies `text`, in the readable syntax or the generic form.

    Without the `weights` or resource `blobs` that it names, only reading their data is an error.
    """
    blobs = dict(blobs or {})
    try:
        text = take_section(text, blobs)
    except CompileError as error:
        raise CompileError(error.message, Location(name, first_line + text.count("\n"))) from None
    parser = partial(
        ModuleParser, name=name, data=DataReader(weights, blobs), first_line=first_line
    )
    try:
        module, is_converted = parser(text).parse(), False
    except CompileError:
        form, in_place = generic_form(_OP_NAME.findall(text)), "\n" * (first_line - 1) + text
        if (converted := form.from_custom_syntax(in_place, name)) is None:
            raise
        module, is_converted = parser(converted).parse(own_places=False), True
    try:
        verify(module)
    except Exception:
        # The fault is in this text, so name its place here and not the model's source line.
        _diagnose(module if is_converted else parser(text).parse(written_locations=False))
        raise
    return module


def _diagnose(module: ModuleOp) -> None:
    try:
        verify(module)
    except (ValueError, LookupError, ArithmeticError, TypeError):
        # A type rule may take for granted what the builders ensure and text does not.
        for op in all_ops(module):
            try:
                op.verify()
            except (ValueError, LookupError, ArithmeticError, TypeError) as error:
                raise InvalidOp(f"{op.signature} is not valid: {error}", op.source) from error


class ModuleParser(TextParser):
    """xDSL's parser, with our tensor types, op syntax and locations."""

    def __init__(self, text: str, name: str, data: DataReader, first_line: int = 1) -> None:
        super().__init__(make_context(), "", name)
        self.ctx.allow_unregistered = True  # for the attributes of other tools
        self.text, self.file, self.data, self.first_line = text, name, data, first_line
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._locations = LocationReader(text)
        self._places: dict[Operation, Location] = {}
        self._untyped: dict[str, tuple[TensorOp, ReadData]] = {}

    def parse(self, written_locations: bool = True, own_places: bool = True) -> ModuleOp:
        """Without `own_places`, this text was generated, and errors go to written locations."""
        self._written_locations, self._own_places = written_locations, own_places
        try:
            self.read(self.text, self.file)
            if self.pos >= len(self.text):
                self.raise_error("expected a module or a function, but the text is empty")
            return self._finished(self.parse_module())
        except CompileError:
            raise
        except ParseError as error:
            raise CompileError(error.msg, self.location_at(error.span.start)) from None
        except Exception as error:  # xDSL checks much of its input by assertion or conversion
            message = f"cannot read this: {error or type(error).__name__}"
            raise CompileError(message, self.location_at(self.pos)) from error

    def _finished(self, module: ModuleOp) -> ModuleOp:
        for op, _ in self._untyped.values():
            raise InvalidOp(f"{op.name}: its data needs a type", self._places[op])
        generic = [op.op_name.data for op in self._places if isinstance(op, UnregisteredOp)]
        generic_form(generic).reader(module, self._blaming).read()
        for op in module.ops:
            if isinstance(op, FuncOp):
                with self._blaming(op):
                    _check_signature(op)
        return module

    def location_at(self, position: int) -> Location:
        index = bisect.bisect_right(self._line_starts, position) - 1
        return Location(self.file, self.first_line + index, position - self._line_starts[index] + 1)

    def parse_operation(self) -> Operation:
        place = self.location_at(self.pos)
        with _errors_at(place):
            op = super().parse_operation()
            if isinstance(op, FuncOp):  # the generic form may give it any properties
                name, type_ = op.properties.get("sym_name"), op.properties.get("function_type")
                is_whole = isinstance(name, StringAttr) and isinstance(type_, FunctionType)
                check(is_whole, "func.func needs a sym_name and a function_type")
                visibility = op.properties.get("sym_visibility")
                check(isinstance(visibility, StringAttr | None), "sym_visibility must be a string")
                check(len(op.regions) == 1, "func.func has one region")
            check(not (isinstance(op, ReturnOp) and op.results), "func.return has no result")
        if not (self._written_locations and any(location_of(op))):
            op.location = LocationAttr(place)  # pyright: ignore
        self._places[op] = place if self._own_places else location_of(op)
        return op

    def parse_tensor_op(self, kind: OpKind) -> TensorOp:
        operands: list[SSAValue] = []
        if self.text.startswith("%", self.pos):
            operands = self.parse_comma_separated_list(self.Delimiter.NONE, self._parse_defined)
        read_data = self.data.parse_optional(self, self.location_at)
        attrs, attributes = parse_attrs(self, self._parse_typed_data), {}
        if self.parse_optional_keyword("attributes"):
            attributes = self.parse_optional_attr_dict()
        types: list[TensorType] = []
        if self.parse_optional_punctuation(":"):
            types = self.parse_comma_separated_list(self.Delimiter.NONE, self._parse_tensor_type)
        if read_data is not None:
            attrs["value"] = read_data(types[0]) if types else Constant(np.empty(0))
        try:
            op = kind.op_class(operands, types, kind.complete(attrs), None)
        except InvalidOp as error:
            raise InvalidOp(f"{kind.name}: {error.message}") from None
        for name, item in attributes.items():
            op.attributes[name] = dense_attribute(item.data) if isinstance(item, DataAttr) else item
        self._type_earlier_data(op, read_data)
        return op

    def _type_earlier_data(self, op: TensorOp, read_data: ReadData | None) -> None:
        """Release 0.1 wrote a variable's initial value with no type. The next read has that."""
        name = op.attrs.get("name", "")
        if read_data is not None and not op.outputs:
            check(name not in self._untyped, f"{op.name}: its data needs a type")
            self._untyped[name] = op, read_data
        elif op.outputs and name and name in self._untyped:
            variable, read_data = self._untyped.pop(name)
            variable.attrs = {**variable.attrs, "value": read_data(op.output.type)}

    def parse_optional_type(self) -> TypeAttribute | None:
        if not self.text.startswith("tensor", start := self.pos):
            return super().parse_optional_type()
        if (match := self.match(TYPE)) is None:
            self.raise_error("expected a type such as tensor<2x3xf32>")
        if WrittenType.pattern.search(match[0]):
            return WrittenType(match[0])
        try:
            return parse_type(match[0])
        except CompileError as error:
            error.location = self.location_at(start)
            raise

    def parse_optional_attribute(self) -> Attribute | None:
        if self.text.startswith("dense", self.pos) and (data := self._parse_typed_data()):
            return DataAttr(data)
        if self.text.startswith("loc(", self.pos):
            return self.parse_optional_location()
        return super().parse_optional_attribute()

    def parse_optional_location(self) -> Any:
        location = self._locations.parse_optional(self)
        return None if location is None else LocationAttr(location)

    def op_named(self, name: str, dialects: Sequence[str]) -> type[Operation]:
        if name not in KINDS:
            for full_name in (name, *(f"{dialect}.{name}" for dialect in dialects)):
                if full_name in _STRUCTURE:
                    return _STRUCTURE[full_name]
            load_dialect(name.partition(".")[0])
        if self.text.startswith("(", self.pos):  # the generic form, which `_finished` converts
            return _unregistered(name)
        if name not in KINDS:
            raise unknown_name("op", name, KINDS)
        return KINDS[name].op_class

    def _parse_defined(self) -> SSAValue:
        operand = self.parse_unresolved_operand()
        values = self.ssa_values.get(operand.operand_name, ())
        if operand.index >= len(values):
            self.raise_error(f"%{operand.operand_name} is not defined above", operand.span)
        return values[operand.index]

    def _parse_tensor_type(self) -> TensorType:
        start = self.pos
        if not isinstance(type_ := self.parse_optional_type(), TensorType):
            self.raise_error("expected a type such as tensor<2x3xf32>", start)
        return type_

    def _parse_typed_data(self) -> Constant | None:
        if (read_data := self.data.parse_optional(self, self.location_at)) is None:
            return None
        self.parse_punctuation(":")
        if not isinstance(type_ := self.parse_optional_type(), TensorType | WrittenType):
            self.raise_error("expected a type such as tensor<2x3xf32>")
        return read_data(type_)

    def _blaming(self, op: Operation) -> AbstractContextManager[None]:
        return _errors_at(self._places.get(op) or location_of(op))


@contextmanager
def _errors_at(place: Location) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        error.location = error.location or place
        raise


def _check_signature(op: FuncOp) -> None:
    check(len(op.body.blocks) == 1, "a function has a body of one block")
    function, declared = Function(op), op.function_type
    tensors = all(isinstance(t, TensorType) for t in (*declared.inputs, *declared.outputs))
    check(tensors, "a function takes and gives only tensors")
    inputs = tuple(value.type for value in function.inputs)
    check(inputs == declared.inputs.data, "the arguments must have the declared types")
    written = [inputs[index] for index in function.written_inputs if 0 <= index < len(inputs)]
    leading = list(declared.outputs)[: len(function.written_inputs)]
    fits = written == leading and len(written) == len(function.written_inputs)
    check(fits, "nn.written_inputs must list the inputs whose new values lead the results")
