"""xDSL's lexer, with names in any script, strings in linear time and a limit on nesting."""

import re
from typing import cast

from xdsl.parser import AttrParser
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Position
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

MAX_NESTING = 32
_NESTING = {
    **dict.fromkeys(map(MLIRTokenKind, "([{<"), 1),
    **dict.fromkeys(map(MLIRTokenKind, ")]}>"), -1),
}


class Lexer(MLIRLexer):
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

    def skip(self, token: MLIRToken) -> None:
        """Takes back `token`, whose text was read whole with the bracket that closes it."""
        self._depth -= _NESTING.get(token.kind, 0)

    def _lex_string_literal(self, start_pos: Position) -> MLIRToken:
        # xDSL takes an escaped character outside ASCII for a sign of binary data.
        token = super()._lex_string_literal(start_pos)
        token.kind = MLIRTokenKind.STRING_LIT
        return token


def match_text(parser: AttrParser, pattern: re.Pattern[str]) -> re.Match[str] | None:
    """Reads what `pattern` matches at the parser's place in one step, and not token by token."""
    lexer = cast(Lexer, parser.lexer)
    if (match := pattern.match(lexer.input.content, parser.pos)) is not None:
        lexer.skip(parser._current_token)
        parser._resume_from(match.end())
    return match
