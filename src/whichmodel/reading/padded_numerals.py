"""Detection of the columns whose text says more than their numbers: 07 and 7, 1.1 and 1.10.

Parsing every column as text is slow, so columns are parsed as numbers, and parsed again only if
conditions on the whole column and the whole file allow a difference.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from whichmodel.base.arrays import BoolArray

_NUMERIC_ID = r"\d{16,}|0\d+"
_MIN_LONG_ID = 1e15
_MAX_LABEL_DECIMALS = 3
_CHUNK_BYTES = 1 << 17
_WINDOW_BYTES = 5


def find_possible_label_columns(cells: pd.DataFrame, text: bytes, decimal_mark: str) -> list[int]:
    """Return the numeric columns of `cells` that may be zero-padded or long IDs in `text`."""
    has_leading_zero = cache(lambda: _has_leading_zero(text))
    has_trailing_zero = cache(lambda: _has_trailing_zero(text, decimal_mark))
    indices = []
    for index, dtype in enumerate(cells.dtypes):
        if dtype.kind not in "fiu":
            continue
        values = cells[index].to_numpy()
        if np.fmax.reduce(values, initial=0) >= _MIN_LONG_ID:
            indices.append(index)
        elif np.fmin.reduce(values, initial=0) >= 0:
            is_whole = dtype.kind != "f" or not (values > np.floor(values)).any()
            is_short = (
                is_whole or not (np.abs(values - values.round(_MAX_LABEL_DECIMALS)) > 0).any()
            )
            if is_short and (has_leading_zero() or (not is_whole and has_trailing_zero())):
                indices.append(index)
    return indices


def _has_leading_zero(text: bytes) -> bool:
    """Return whether `text` has a number such as 07, other than a field of a date or time."""
    for before, first, second, after, _ in _iterate_windows(text):
        is_padded = (first == ord("0")) & _is_between(second, "0", "9")
        is_padded &= ~_is_between(before, "-", ":")  # A digit, or one of - . / :
        if after[is_padded].tobytes().translate(None, b"-/:"):
            return True
    return False


def _has_trailing_zero(text: bytes, decimal_mark: str) -> bool:
    """Return whether `text` has a number with two or three decimals, of which the last is 0."""
    for mark, first, *rest in _iterate_windows(text):
        is_decimal = (mark == ord(decimal_mark)) & _is_between(first, "0", "9")
        for digit, after in pairwise(rest):
            is_continued = _is_between(after, "0", "9")
            is_decimal &= _is_between(digit, "0", "9")
            if (is_decimal & (digit == ord("0")) & ~is_continued).any():
                return True
    return False


def _iterate_windows(text: bytes) -> Iterator[list[NDArray[np.uint8]]]:
    """Yield each chunk of `text` at offsets 0 to 4. Comparing these is faster than using `re`."""
    padding = b"\n" * _WINDOW_BYTES
    for start in range(0, len(text), _CHUNK_BYTES):
        chunk = text[start : start + _CHUNK_BYTES + _WINDOW_BYTES] + padding
        codes = np.frombuffer(chunk if start else b"\n" + chunk, np.uint8)
        size = min(len(codes) - _WINDOW_BYTES, _CHUNK_BYTES + 1)
        yield [codes[offset : offset + size] for offset in range(_WINDOW_BYTES)]


def _is_between(codes: NDArray[np.uint8], first: str, last: str) -> BoolArray:
    return (codes >= ord(first)) & (codes <= ord(last))


def is_text_significant(texts: pd.Series, numbers: pd.Series) -> bool:
    """Return whether `texts` hold an ID, or have more distinct values than their `numbers`."""
    levels = pd.Series(texts.dropna().unique(), dtype="str").str.strip()
    return levels.nunique() > numbers.nunique() or bool(levels.str.fullmatch(_NUMERIC_ID).any())
