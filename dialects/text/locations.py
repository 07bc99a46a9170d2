"""Parsing MLIR's locations (mlir/IR/BuiltinLocationAttributes.td) into `Location`."""

import re

from fxdsl.dialects.errors import Location
from fxdsl.dialects.xdsl_internals import TextParser

_PLAIN = re.compile(r'loc\("([^"\\\n]*)"\("([^"\\\n]*)":(\d{1,9}):(\d{1,9})\)\)')
_ALIAS = re.compile(r"#[\w$.]+")
_DEFINITION = re.compile(r"^(#[\w$.]+) = (loc\(.*\))[ \t]*$", re.MULTILINE)
_RANGE_END = re.compile(r"to \d*:\d+")


class LocationReader:
    """Knows a text's location aliases, which MLIR defines below their uses."""

    def __init__(self, text: str) -> None:
        self._definitions = dict(_DEFINITION.findall(text)) if "#loc" in text else {}
        self._aliases: dict[str, Location] = {}

    def parse_optional(self, parser: TextParser) -> Location | None:
        if (match := parser.match(_PLAIN)) is not None:
            module, file, line, column = match.groups()
            return Location(file, int(line), int(column), module)
        if parser.parse_optional_keyword("loc") is None:
            return None
        with parser.in_parens():
            return self._parse(parser)

    def _parse(self, parser: TextParser) -> Location:
        if (alias := parser.match(_ALIAS)) is not None:
            return self._resolve(alias[0], parser)
        if parser.parse_optional_keyword("unknown"):
            return Location()
        if parser.parse_optional_keyword("callsite"):
            with parser.in_parens():
                callee, _, _ = self._parse(parser), parser.parse_keyword("at"), self._parse(parser)
            return callee
        if parser.parse_optional_keyword("fused"):
            if parser.parse_optional_punctuation("<"):
                parser.parse_attribute()
                parser.parse_punctuation(">")
            parts = parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: self._parse(parser)
            )
            places = (p._replace(others=()) for part in parts for p in (part, *part.others))
            first, *others = dict.fromkeys(places) or [Location()]
            return first._replace(others=tuple(others))
        name = parser.parse_str_literal(" for a location")
        if parser.parse_optional_punctuation(":"):
            line = parser.parse_integer(False, False)
            column = (
                parser.parse_integer(False, False) if parser.parse_optional_punctuation(":") else 0
            )
            parser.match(_RANGE_END)
            return Location(name, line, column)
        if not parser.parse_optional_punctuation("("):
            return Location(module=name)
        inner = self._parse(parser)
        parser.parse_punctuation(")")
        return inner._replace(module=name)

    def _resolve(self, alias: str, parser: TextParser) -> Location:
        if alias not in self._aliases:
            if alias not in self._definitions:
                parser.raise_error(f"the location {alias} is not defined")
            definition = TextParser(parser.ctx, "")
            definition.read(self._definitions.pop(alias), alias)
            self._aliases[alias] = self.parse_optional(definition) or Location()
        return self._aliases[alias]
