"""Every use of a private name of xDSL. The tests of this file fail where one stops holding.

They serve speed (passes read types and operands millions of times), and hooks into the parser.
"""

import re
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Generic, TypeVar, cast

from xdsl.ir import Attribute, Operation, SSAValue, SSAValues, Use
from xdsl.parser import Parser, ParserState
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input, Position
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

_Type = TypeVar("_Type", bound=Attribute)


def shortcut(path: str) -> Any:
    """A read-only property that runs no Python code."""
    return property(attrgetter(path))


def type_shortcut(name: str) -> Any:
    """A `shortcut` to a field of a value's type."""
    return shortcut(f"_type.{name}")


class FastValue(SSAValue[_Type], Generic[_Type]):
    __hash__ = object.__hash__  # pyright: ignore[reportAssignmentType]
    type: _Type = shortcut("_type")  # pyright: ignore[reportIncompatibleMethodOverride]

    def set_type(self, type_: _Type) -> None:
        """Changes the type in place. xDSL's rewriter would make another value."""
        self._type = type_


class _Values(SSAValues[Any]):
    __getitem__ = tuple.__getitem__  # pyright: ignore[reportAssignmentType]


class FastOperation(Operation):
    """An op without regions or successors, whose operands and results are plain tuples."""

    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    __hash__ = object.__hash__  # pyright: ignore[reportAssignmentType]
    next_op: Operation | None = shortcut("_next_op")  # pyright: ignore[reportIncompatibleMethodOverride]

    def connect(self, operands: Sequence[SSAValue], results: Sequence[SSAValue]) -> None:
        """Stands for `Operation.__init__`, which takes twice as long."""
        self.inputs, self.outputs = _Values(operands), _Values(results)
        self._operand_uses = tuple([Use(self, index) for index in range(len(operands))])
        for operand, use in zip(operands, self._operand_uses):
            operand.add_use(use)

    def adopt(self, value: SSAValue) -> None:
        """Is told of each operand or result that xDSL gives the op."""

    def _set_operands(self, values: Sequence[SSAValue]) -> None:
        self.inputs = _Values(values)
        for value in values:
            self.adopt(value)

    def _set_results(self, values: Sequence[SSAValue]) -> None:
        self.outputs = _Values(values)
        for value in values:
            self.adopt(value)

    _operands = cast(Any, property(attrgetter("inputs"), _set_operands))
    results = cast(Any, property(attrgetter("outputs"), _set_results))


MAX_NESTING = 32
_NESTING = {
    **dict.fromkeys(map(MLIRTokenKind, "([{<"), 1),
    **dict.fromkeys(map(MLIRTokenKind, ")]}>"), -1),
}


class _Lexer(MLIRLexer):
    """Adds names in any script, strings in linear time and a limit on nesting."""

    bare_identifier_suffix_regex = re.compile(r"[\w$.]*")
    _suffix_id = re.compile(r"[0-9]+|(?:[^\W\d]|[$.-])[\w$.-]*")
    _fractional_suffix_regex = re.compile(r"(?:\.[0-9]*)?[eE][+-]?[0-9]+|\.[0-9]*")
    _whitespace_regex = re.compile(r"(?:\s+|//[^\n]*)*+")
    # xDSL's own takes exponential time on a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')
    _depth, _counted = 0, -1

    def _form_token(self, kind: MLIRTokenKind, start_pos: Position) -> MLIRToken:
        token = super()._form_token(kind, start_pos)
        if kind in _NESTING and start_pos > self._counted:  # the parser may go back
            self._depth, self._counted = self._depth + _NESTING[kind], start_pos
            if self._depth > MAX_NESTING:
                raise ParseError(token.span, f"brackets nest more than {MAX_NESTING} deep")
        return token

    def depth_before(self, token: MLIRToken) -> int:
        return self._depth - _NESTING.get(token.kind, 0)

    def set_depth_before(self, token: MLIRToken, depth: int) -> None:
        """Corrects the count after balanced text was read whole, and not token by token."""
        self._depth = depth + _NESTING.get(token.kind, 0)

    def _lex_string_literal(self, start_pos: Position) -> MLIRToken:
        # xDSL takes an escaped character outside ASCII for a sign of binary data.
        token = super()._lex_string_literal(start_pos)
        token.kind = MLIRTokenKind.STRING_LIT
        return token


class TextParser(Parser):
    """xDSL's parser on our lexer, with public hooks."""

    def read(self, text: str, name: str) -> None:
        """Starts on `text`."""
        self._parser_state = ParserState(_Lexer(Input(text, name)))

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Reads what `pattern` matches here in one step, and not token by token."""
        lexer = cast(_Lexer, self.lexer)
        if (match := pattern.match(lexer.input.content, self.pos)) is not None:
            depth = lexer.depth_before(self._current_token)
            self._resume_from(match.end())
            lexer.set_depth_before(self._current_token, depth)
        return match

    def _parse_extended_type_or_attribute(self, *arguments: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        lexer = cast(_Lexer, self.lexer)
        depth = lexer.depth_before(self._current_token)
        attribute = super()._parse_extended_type_or_attribute(*arguments)
        lexer.set_depth_before(self._current_token, depth)
        return attribute

    def op_named(self, name: str, dialects: Sequence[str]) -> type[Operation]:
        """The class of an op. The name of one in the enclosing `dialects` may lack its prefix."""
        raise NotImplementedError

    def _get_op_by_name(self, name: str) -> type[Operation]:
        return self.op_named(name, self._parser_state.dialect_stack)
