"""The tokens of formula text."""

import re
from typing import NamedTuple

_NAME_PATTERN = r"(?:[^\W\d]|\.)[\w.]*"
_TOKEN_PATTERN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)L?
      | (?:(?:base|stats|splines|lubridate)::)?(?P<name>{_NAME_PATTERN})
      | `(?P<quoted_name>(?:\\[`\\]|[^`])++)`
      | "(?P<double_quoted>(?:\\["\\]|[^"])*+)" | '(?P<single_quoted>(?:\\['\\]|[^'])*+)'
      | (?P<operator>%in%|%%|%/%|\*\*|\|\||[=!<>]=|[-+*/:^~<>&|!(),=])
      | (?P<invalid>\S)""",
    re.VERBOSE,
)
# The minus sign, dash and tildes of text that was pasted from a typeset document.
_ASCII_OPERATORS = {"\u2212": "-", "\u2013": "-", "\u02dc": "~", "\u223c": "~"}


class Token(NamedTuple):
    """A token, without its quotes or escapes, and its span in the source."""

    kind: str
    """The name of the group in `_TOKEN_PATTERN` that matched, or "end"."""
    value: str
    start: int
    end: int


def _mask_character(character: str) -> str:
    """Replace a combining mark, which `re` does not count as a word character, by one that is."""
    if not character.isalnum() and f"a{character}".isidentifier():
        return "_"
    return _ASCII_OPERATORS.get(character, character)


def _mask_text(text: str) -> str:
    return text if text.isascii() else "".join(map(_mask_character, text))


def is_identifier(name: str) -> bool:
    """Return whether `name` is read as one name without backticks."""
    return bool(re.fullmatch(_NAME_PATTERN, _mask_text(name))) and not re.match(r"\.(\d|$)", name)


def split_tokens(source: str) -> list[Token]:
    """Return the tokens of `source`, followed by one of the kind "end"."""
    tokens = []
    for match in _TOKEN_PATTERN.finditer(_mask_text(source)):
        kind = str(match.lastgroup)
        value = match[kind] if kind == "operator" else source[slice(*match.span(kind))]
        if "quoted" in kind:
            value = re.sub(rf"\\([{source[match.start()]}\\])", r"\1", value)
        tokens.append(Token(kind, value, *match.span()))
    return [*tokens, Token("end", "", len(source), len(source))]
