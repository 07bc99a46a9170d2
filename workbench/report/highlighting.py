"""A line of IR as HTML."""

from functools import lru_cache
from typing import ClassVar

from markupsafe import escape
from pygments.lexer import RegexLexer
from pygments.token import STANDARD_TYPES, Keyword, Name, Number, String, Text


class _Lexer(RegexLexer):
    tokens: ClassVar = {  # pyright: ignore[reportIncompatibleVariableOverride]
        "root": [
            (r"[%@][\w.]+", Name.Variable),
            (r'"(?:[^"\\]|\\.)*"', String),
            (r"tensor<(?:[^<>]|<[^<>]*>)*>", Keyword.Type),
            (r"[a-z]\w*\.[A-Za-z]\w*", Name.Function),
            (r"-?\d[\d.]*(?:e[-+]?\d+)?", Number),
            (r"[A-Za-z_]\w*|[\s=,:]+|.", Text),
        ]
    }


_LEXER = _Lexer()


@lru_cache(maxsize=1 << 15)
def highlighted(text: str) -> str:
    """`text` as HTML, with Pygments' class names."""
    return "".join(
        str(escape(part))
        if token is Text
        else f"<i class={STANDARD_TYPES[token]}>{escape(part)}</i>"
        for _, token, part in _LEXER.get_tokens_unprocessed(text)
    )
