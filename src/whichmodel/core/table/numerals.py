"""Parsing of formatted numbers: decimal commas, thousands separators and accounting negatives."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import InputError

type LocationFormatter = Callable[[int], str]
"""Maps an index to its location in the user's data, such as "line 12", for an error message."""

_THOUSANDS_SEPARATORS = {".": ",' ", ",": ".' "}  # By decimal mark.
_FULL_WIDTH_TO_ASCII = {code_point: code_point - 0xFEE0 for code_point in range(0xFF08, 0xFF1A)}
_TYPOGRAPHIC_TO_ASCII = (
    str.maketrans("−–\u2010\u2011\u2012\u00a0\u202f\u2009\u2019", "-----   '")
    | _FULL_WIDTH_TO_ASCII
)
_ACCOUNTING_NEGATIVE = re.compile(r"\((?P<parenthesised>[0-9.,' ]+)\)|(?P<suffixed>[0-9.,' ]+)-")
_UNIT_SYMBOL = re.compile(r"[$€£¥] ?| ?[$€£¥%]$")


def _compile_number_pattern(decimal_mark: str) -> re.Pattern[str]:
    point, separator = re.escape(decimal_mark), f"[{_THOUSANDS_SEPARATORS[decimal_mark]}]"
    integer_part = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+"
    mantissa = rf"(?:{integer_part})(?:{point}[0-9]*)?|{point}[0-9]+"
    return re.compile(rf"[-+]?(?:{mantissa})(?:[eE][-+]?[0-9]+)?")


_NUMBER_PATTERNS = {mark: _compile_number_pattern(mark) for mark in _THOUSANDS_SEPARATORS}
_TO_PYTHON_NOTATION = {
    mark: str.maketrans(mark, ".", separators) for mark, separators in _THOUSANDS_SEPARATORS.items()
}


def _normalise_symbols(text: str) -> str:
    """Remove a currency or per cent sign from `text`, and rewrite "(2)" and "2-" as "-2"."""
    if not text.strip("0123456789.,"):
        return text
    text = _UNIT_SYMBOL.sub("", text.translate(_TYPOGRAPHIC_TO_ASCII).strip(), count=1)
    match = _ACCOUNTING_NEGATIVE.fullmatch(text)
    return text if match is None else "-" + (match["parenthesised"] or match["suffixed"])


def find_decimal_marks(text: str) -> str:
    """Return the decimal marks under which `text` is a valid number: "", ".", "," or ".,"."""
    number = _normalise_symbols(text)
    return "".join(mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(number))


def is_number(text: str) -> bool:
    """Return whether `text` is a valid number under either decimal mark."""
    return bool(find_decimal_marks(text))


def is_ambiguous_number(text: str) -> bool:
    """Return whether the value of `text` depends on the decimal mark, as that of "1,234" does."""
    return ("." in text or "," in text) and find_decimal_marks(text) == ".,"


def collect_decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the decimal marks of those `texts` that are numbers under exactly one mark."""
    return {marks for marks in map(find_decimal_marks, texts) if len(marks) == 1}


def parse_numbers(texts: Sequence[object]) -> FloatArray:
    """Parse `texts` in Python notation. An element that is not a number becomes NaN."""
    cells = np.fromiter(texts, object, len(texts))
    return np.asarray(pd.to_numeric(cells, errors="coerce"), dtype=float)


def normalise_numbers(
    texts: Sequence[str],
    column_name: str,
    format_location: LocationFormatter,
    default_mark: str | None,
) -> list[str]:
    """Rewrite the numbers among `texts` in Python notation, and keep the other texts unchanged.

    The decimal mark is the one under which more of `texts` are numbers; `default_mark` breaks a
    tie. A number with the other mark stays unchanged, so that it is later reported as non-numeric.

    Raises:
        InputError: A tie leaves a number ambiguous, or the numbers have different unit symbols.
    """
    numbers = [_normalise_symbols(text) for text in texts]
    is_valid_by_mark = {
        mark: [pattern.fullmatch(number) is not None for number in numbers]
        for mark, pattern in _NUMBER_PATTERNS.items()
    }
    point_count, comma_count = sum(is_valid_by_mark["."]), sum(is_valid_by_mark[","])
    if point_count != comma_count:
        mark = "." if point_count > comma_count else ","
    elif default_mark is not None:
        mark = default_mark
    else:
        _validate_unambiguous(texts, column_name, format_location)
        mark = "."
    number_indices = [index for index, is_valid in enumerate(is_valid_by_mark[mark]) if is_valid]
    _validate_single_unit(texts, number_indices, column_name, format_location)
    return [
        number.translate(_TO_PYTHON_NOTATION[mark]) if is_valid else text
        for text, number, is_valid in zip(texts, numbers, is_valid_by_mark[mark], strict=True)
    ]


def _validate_unambiguous(
    texts: Sequence[str], column_name: str, format_location: LocationFormatter
) -> None:
    for index, text in enumerate(texts):
        if is_ambiguous_number(text):
            number = _normalise_symbols(text)
            smaller, larger = sorted(
                (float(number.translate(table)) for table in _TO_PYTHON_NOTATION.values()), key=abs
            )
            raise InputError(
                f"The numbers in column {column_name!r} can be read in two ways: {text!r} in "
                f"{format_location(index)} is {smaller:g} or {larger:g}.",
                hint="Give the decimal mark with --decimal . or --decimal , "
                '(DataFile(path, decimal=",")).',
            )


def _validate_single_unit(
    texts: Sequence[str],
    number_indices: Sequence[int],
    column_name: str,
    format_location: LocationFormatter,
) -> None:
    """Reject mixed units, such as 5% and 0.05, or $5 and €5: only a shared symbol is redundant."""
    first_index_by_unit: dict[str, int] = {}
    for index in number_indices:
        symbol = _UNIT_SYMBOL.search(texts[index])
        if symbol or texts[index] != "0":
            first_index_by_unit.setdefault(symbol[0].strip() if symbol else "", index)
    if len(first_index_by_unit) > 1:
        first, second = list(first_index_by_unit.values())[:2]
        raise InputError(
            f"Column {column_name!r} mixes units: {format_location(first)} has {texts[first]!r} "
            f"and {format_location(second)} has {texts[second]!r}.",
            hint="Write them all in one unit.",
        )
