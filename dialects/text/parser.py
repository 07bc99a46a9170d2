"""From text to a verified module."""

import bisect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, FileLineColLoc, ModuleOp, NameLoc
from xdsl.dialects.func import Func
from xdsl.ir import Operation, SSAValue, TypeAttribute
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError, VerifyException

from fxdsl.dialects import nn, quant  # noqa: F401  (defines their ops)
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError, InvalidOp, Location, unknown_name
from fxdsl.dialects.function import verify
from fxdsl.dialects.ir import KINDS, Attrs, LocationAttr, TensorOp
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.text.literals import parse_attrs, parse_dense
from fxdsl.dialects.text.types import TYPE, parse_type
from fxdsl.dialects.types import Array, TensorType, tensor

_DENSE = re.compile(r"dense<([^<>]*)>")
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
    text: str, name: str = "<text>", weights: Mapping[str, Array] | None = None
) -> ModuleOp:
    """Parses and verifies `text`. Without `weights`, only reading their data is an error."""
    parser = ModuleParser(text, name, weights)
    try:
        module = parser.parse_module()
    except ParseError as error:
        raise CompileError(error.msg, parser.location_at(error.span.start)) from None
    except RecursionError:
        raise CompileError("the IR is nested too deeply", parser.location_at(parser.pos)) from None
    except VerifyException as error:
        raise CompileError(str(error), parser.location_at(parser.pos)) from None
    verify(module)
    return module


class ModuleParser(Parser):
    """xDSL's parser, with our tensor types, op syntax and locations."""

    def __init__(self, text: str, name: str, weights: Mapping[str, Array] | None) -> None:
        self.text, self.file, self.weights = text, name, weights
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        super().__init__(make_context(), text, name)

    def location_at(self, position: int) -> Location:
        line = bisect.bisect_right(self._line_starts, position)
        return Location(self.file, line, position - self._line_starts[line - 1] + 1)

    def parse_operation(self) -> Operation:
        start = self.pos
        with self._errors_at(start):
            op = super().parse_operation()
        if not isinstance(op.location, LocationAttr):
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
            return None
        if (match := self._match(TYPE)) is None:
            self.raise_error("expected a type such as tensor<2x3xf32>")
        with self._errors_at(start):
            return parse_type(match[0])

    def parse_optional_location(self) -> Any:
        if (match := self._match(_PLAIN_LOCATION)) is not None:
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
        if (match := self._match(_DENSE)) is not None:
            return lambda type_: Constant(parse_dense(match[1], type_.shape, type_.storage))
        if self.parse_optional_keyword("weights") is None:
            return None
        with self.in_angle_brackets():
            name = self.parse_str_literal()
        location = self.location_at(self.pos)
        return lambda type_: self._weights(name, tensor(type_.shape, type_.storage), location)

    def _weights(self, name: str, type_: TensorType, location: Location) -> Constant:
        def refuse() -> Array:
            advice = "keep the IR beside its weights file"
            raise CompileError(f"the data of '{name}' is missing: {advice}", location)

        if self.weights is None:
            return Constant.deferred(type_.shape, type_.dtype, refuse, (name, type_), name, steps=0)
        array = self.weights.get(name)
        if array is None or (array.shape, array.dtype) != (type_.shape, type_.dtype):
            raise CompileError(f"the weights have no {type_} called '{name}': are they this IR's?")
        return Constant(array, name)

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if (match := pattern.match(self.text, self.pos)) is not None:
            self._resume_from(match.end())
        return match

    @contextmanager
    def _errors_at(self, position: int) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            error.location = error.location or self.location_at(position)
            raise
