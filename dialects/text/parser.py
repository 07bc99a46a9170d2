"""From text to a verified module."""

import bisect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, FileLineColLoc, ModuleOp, NameLoc, i64
from xdsl.dialects.func import Func, FuncOp
from xdsl.ir import Operation, SSAValue, TypeAttribute
from xdsl.parser import Parser, ParserState
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input

from fxdsl.dialects import nn, quant  # noqa: F401  (defines their ops)
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError, InvalidOp, Location, check, unknown_name
from fxdsl.dialects.function import Function, all_ops, verify
from fxdsl.dialects.ir import KINDS, Attrs, LocationAttr, TensorOp, location_of
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.text.lexer import Lexer, match_text
from fxdsl.dialects.text.literals import parse_attrs, parse_dense
from fxdsl.dialects.text.types import TYPE, parse_type
from fxdsl.dialects.types import Array, TensorType, tensor

# Imported when the text first uses them, so that no other text waits for them.
_TARGET_DIALECTS = {"tosa": "fxdsl.targets.tosa.target", "qnn": "fxdsl.targets.qnn.target"}
_DENSE = re.compile(r"dense\s*<([^<>]*)>")
_PLAIN_LOCATION = re.compile(r'loc\("([^"\\\n]*)"\("([^"\\\n]*)":(\d{1,9}):(\d{1,9})\)\)')


def make_context() -> Context:
    """An xDSL context with every op defined so far. It is ours alone: `tosa` clashes otherwise."""
    context = Context()
    context.load_dialect(Builtin)
    context.load_dialect(Func)
    context.load_attr_or_type(Attrs)
    for kind in list(KINDS.values()):
        context.load_op(kind.op_class)
    return context


def parse_module(
    text: str, name: str = "<text>", weights: Mapping[str, Array] | None = None, first_line: int = 1
) -> ModuleOp:
    """Parses and verifies `text`. Without `weights`, only reading their data is an error."""
    module = ModuleParser(text, name, weights, first_line).parse()
    try:
        verify(module)
    except Exception:
        # The fault is in this text, so name its place here and not the model's source line.
        _diagnose(ModuleParser(text, name, weights, first_line).parse(written_locations=False))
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


class ModuleParser(Parser):
    """xDSL's parser, with our tensor types, op syntax and locations."""

    def __init__(
        self, text: str, name: str, weights: Mapping[str, Array] | None, first_line: int = 1
    ) -> None:
        super().__init__(make_context(), "", name)
        self.text, self.file, self.weights, self.first_line = text, name, weights, first_line
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def parse(self, written_locations: bool = True) -> ModuleOp:
        self._written_locations = written_locations
        try:
            self._parser_state = ParserState(Lexer(Input(self.text, self.file)))
            if self.pos >= len(self.text):
                self.raise_error("expected a module or a function, but the text is empty")
            return self.parse_module()
        except CompileError:
            raise
        except ParseError as error:
            raise CompileError(error.msg, self.location_at(error.span.start)) from None
        except Exception as error:  # xDSL checks much of its input by assertion or conversion
            message = f"cannot read this: {error or type(error).__name__}"
            raise CompileError(message, self.location_at(self.pos)) from error

    def location_at(self, position: int) -> Location:
        index = bisect.bisect_right(self._line_starts, position) - 1
        return Location(self.file, self.first_line + index, position - self._line_starts[index] + 1)

    def parse_operation(self) -> Operation:
        start = self.pos
        with self._errors_at(start):
            op = super().parse_operation()
            if isinstance(op, FuncOp):
                _check_signature(op)
        if not (self._written_locations and any(location_of(op))):
            op.location = LocationAttr(self.location_at(start))  # pyright: ignore
        return op

    def parse_tensor_op(self, kind: OpKind) -> TensorOp:
        operands: list[SSAValue] = []
        if self.text.startswith("%", self.pos):
            operands = self.parse_comma_separated_list(self.Delimiter.NONE, self._parse_defined)
        read_data = self._parse_optional_data()
        attrs = parse_attrs(self)
        types: list[TensorType] = []
        if self.parse_optional_punctuation(":"):
            types = self.parse_comma_separated_list(self.Delimiter.NONE, self._parse_tensor_type)
        if read_data is not None and types:
            attrs["value"] = read_data(types[0])
        try:
            return kind.op_class(operands, types, kind.complete(attrs), None)
        except InvalidOp as error:
            raise InvalidOp(f"{kind.name}: {error.message}") from None

    def parse_optional_type(self) -> TypeAttribute | None:
        if not self.text.startswith("tensor", start := self.pos):
            if self.text.startswith("(", start):
                return super().parse_optional_type()
            return i64 if self.parse_optional_keyword("i64") else None  # of an integer attribute
        if (match := match_text(self, TYPE)) is None:
            self.raise_error("expected a type such as tensor<2x3xf32>")
        with self._errors_at(start):
            return parse_type(match[0])

    def parse_optional_location(self) -> Any:
        if (match := match_text(self, _PLAIN_LOCATION)) is not None:
            module, file, line, column = match.groups()
            return LocationAttr(Location(file, int(line), int(column), module))
        parsed, module = super().parse_optional_location(), ""
        if isinstance(parsed, NameLoc):
            parsed, module = parsed.location, parsed.desc.data
        if isinstance(parsed, FileLineColLoc):
            place = parsed.filename.data, parsed.line.data, parsed.column.data
            return LocationAttr(Location(*place, module))
        return LocationAttr(Location(module=module)) if module else None

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if name not in KINDS and (home := _TARGET_DIALECTS.get(name.partition(".")[0])):
            import_module(home)
        if name in KINDS:
            return KINDS[name].op_class
        if self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack) is None:
            raise unknown_name("op", name, KINDS)
        return super()._get_op_by_name(name)

    def _parse_defined(self) -> SSAValue:
        operand = self.parse_unresolved_operand()
        values = self.ssa_values.get(operand.operand_name, ())
        if operand.index >= len(values):
            self.raise_error(f"%{operand.operand_name} is not defined above", operand.span)
        return values[operand.index]

    def _parse_tensor_type(self) -> TensorType:
        if not isinstance(type_ := self.parse_optional_type(), TensorType):
            self.raise_error("expected a type such as tensor<2x3xf32>")
        return type_

    def _parse_optional_data(self) -> Callable[[TensorType], Constant] | None:
        """Parses `dense<...>` or `weights<"name">`, which can be read once their type is known."""
        if (match := match_text(self, _DENSE)) is not None:
            return lambda type_: Constant(parse_dense(match[1], type_.shape, type_.storage))
        if self.parse_optional_keyword("weights") is None:
            return None
        with self.in_angle_brackets():
            name = self.parse_str_literal()
        location = self.location_at(self.pos)
        return lambda type_: self._weights(name, tensor(type_.shape, type_.storage), location)

    def _weights(self, name: str, type_: TensorType, location: Location) -> Constant:
        def refuse() -> Array:
            advice = "this IR was saved without its weights"
            raise CompileError(f"the data of '{name}' is missing: {advice}", location)

        if self.weights is None:
            return Constant.deferred(type_.shape, type_.dtype, refuse, (name, type_), name, steps=0)
        array = self.weights.get(name)
        if array is None or not _fills(array, type_):
            raise CompileError(f"the weights have no {type_} called '{name}': are they this IR's?")
        return Constant(np.broadcast_to(array, type_.shape), name)

    @contextmanager
    def _errors_at(self, position: int) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            error.location = error.location or self.location_at(position)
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


def _fills(array: Array, type_: TensorType) -> bool:
    """Whether `array` has this type, but for axes along which it repeats."""
    fits = all(stored in (1, size) for stored, size in zip(array.shape, type_.shape))
    return fits and (array.ndim, array.dtype) == (type_.rank, type_.dtype)
