"""The tokens of lavaan's model syntax, and a cursor over them."""

import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from whichmodel.base.errors import InputError

# Text that is pasted from a PDF or a word processor has look-alikes of the ASCII characters.
_ASCII_EQUIVALENTS = str.maketrans(
    "\u02dc\u223c\uff5e\u2212\u2217\u2018\u2019\u201c\u201d", "~~~-*''\"\""
)
_CONTINUATIONS = ("+", "-", "*", "/", ",", "(")
_TOKEN_PATTERN = re.compile(
    r"""(?P<skip>[^\S\n]+|[#!].*|\ufeff)
    |(?P<end>[\n;])
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    |(?P<name>[\w.]+|`[^`\n]+`)
    |(?P<string>"[^"\n]*"|'[^'\n]*')
    |(?P<relation>:=|==)
    |(?P<unsupported>~\*~|<~|[<>|:%])
    |(?P<operator>[=~][ \t]*~|~)
    |(?P<punctuation>.)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    line: int


def tokenise_model(model: str) -> list[Token]:
    """Split `model` into tokens. A line break next to an operator continues the statement."""
    tokens: list[Token] = []
    line, source = 1, "\n".join(model.splitlines())
    for match in _TOKEN_PATTERN.finditer(source.translate(_ASCII_EQUIVALENTS)):
        kind = str(match.lastgroup)
        text = source[match.start() : match.end()] if kind == "name" else match.group()
        if kind == "operator" or text in ("+", "*", ")"):
            while tokens and tokens[-1].text == "\n":
                tokens.pop()
        is_continuation = (
            text == "\n"
            and tokens
            and (tokens[-1].kind in ("operator", "relation") or tokens[-1].text in _CONTINUATIONS)
        )
        if kind != "skip" and not is_continuation:
            tokens.append(Token(kind, "".join(text.split()) if kind == "operator" else text, line))
        line += text == "\n"
    return [*tokens, Token("end", "", tokens[-1].line if tokens else line)]


def quote_name(name: str) -> str:
    """Return `name` as the syntax must spell it: in backticks, unless it is one name token."""
    match = _TOKEN_PATTERN.fullmatch(name)
    return name if match and match.lastgroup == "name" and name != "NA" else f"`{name}`"


class TokenCursor:
    """A position in `tokens`, the last of which has the kind "end"."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens, self.position = tokens, 0

    def peek_token(self, offset: int = 0) -> Token:
        return self.tokens[min(self.position + offset, len(self.tokens) - 1)]

    def take_token(self) -> Token:
        token = self.peek_token()
        self.position += 1
        return token

    def accept_token(self, text: str) -> bool:
        """Consume the next token if it equals `text`, and return whether it did."""
        is_match = self.peek_token().text == text
        self.position += is_match
        return is_match

    def raise_syntax_error(self, expected: str) -> NoReturn:
        token = self.peek_token()
        actual = "the end of the line" if token.kind == "end" else repr(token.text)
        raise InputError(f"Line {token.line}: expected {expected}, but found {actual}.")
