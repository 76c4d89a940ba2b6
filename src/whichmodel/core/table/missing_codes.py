"""Detection of undeclared missing-value codes, such as -99.

Read as responses, such codes dominate every covariance: a questionnaire with five factors then
appears to have one.
"""

from collections.abc import Collection, Iterator

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.core.table.columns import Categories, Column
from whichmodel.core.table.dataset import Dataset

_POSITIVE_CODES = frozenset(
    {77, 88, 97, 98, 99, 777, 888, 997, 998, 999, 7777, 8888, 9997, 9998, 9999, 99998, 99999}
    | {999999, 9999999, 99999999, 99.9, 99.99, 999.9, 999.99, 9999.9}
)
_NEGATIVE_CODES = frozenset(-code for code in (7, 8, 9, *_POSITIVE_CODES))
_MIN_LONG_CODE = 777
_MIN_LONG_CODE_COUNT = 3
_MIN_REGULAR_VALUES = 10
_RATING_SCALE_VALUES = range(7)
_RATING_SCALE_CODE = 9
_MIN_RATING_SCALE_CODE_COUNT = 3


def detect_missing_codes(
    data: Dataset, columns: Collection[str], items: Collection[str], allows_outliers: bool = False
) -> tuple[Diagnostic, ...]:
    """Return a diagnostic for each suspected code in `columns` that may also be a real value.

    `items` names those of `columns` that are indicators of a latent variable. Any other column in
    which a code recurs is restricted to use as categories, where the code is only one more level.

    Raises:
        InputError: A suspected code occurs in one of `items` (twice, if `allows_outliers`), or is
            negative and occurs twice.
    """
    counts_by_code: dict[float, dict[str, int]] = {}
    for name in columns:
        if data.get_typed_column(name).is_code_free:
            continue
        is_item = name in items
        values = _get_numeric_values(data[name], is_item)
        code_counts = list(_find_outlying_codes(values))
        if is_item:
            code_counts.extend(_find_rating_scale_code(values))
        for code, count in code_counts:
            counts_by_code.setdefault(code, {})[name] = count
    diagnostics = []
    for code, count_by_column in counts_by_code.items():
        total_count = sum(count_by_column.values())
        message = (
            f"{code} looks like a code for a missing value: it lies far from the other values of "
            f"{format_list(map(repr, count_by_column), max_items=4)}, in "
            f"{format_count(total_count, 'cell')}."
        )
        hint = f"Declare it with --na {code} or DataFile(path, na={code}), or make it NaN."
        error = InputError(
            message,
            f"{hint} If it is a real value, give --na {next(iter(count_by_column))}= or shift it.",
        )
        is_in_item = any(name in items for name in count_by_column)
        if (code < 0 and total_count > 1) or (is_in_item and total_count > allows_outliers):
            raise error
        if total_count > 1:
            for name in count_by_column:
                data.restrict_to_categories(name, error)
        diagnostics.append(
            Diagnostic("missing_code", f"{message} The value was taken as real. {hint}")
        )
    return tuple(diagnostics)


def _get_numeric_values(column: Column, is_item: bool) -> FloatArray:
    """Return the values to check, if any. Categories count as numbers only if `is_item`."""
    if not isinstance(column, Categories):
        return column if column.dtype.kind == "f" else np.empty(0)
    return column.to_numbers() if is_item else np.empty(0)


def _find_outlying_codes(values: FloatArray) -> Iterator[tuple[float, int]]:
    """Yield (code, count) for the minimum and maximum of `values`, if they are suspected codes.

    A conventional code is suspected if it is negative while no regular value is, or if its
    distance from the regular values exceeds twice their range. For a recurring code of three or
    more digits, which real values rarely tie at, the range itself suffices.
    """
    if len(values) <= _MIN_REGULAR_VALUES:
        return
    extremes = (np.fmin.reduce(values), _NEGATIVE_CODES), (np.fmax.reduce(values), _POSITIVE_CODES)
    for extreme, conventional_codes in extremes:
        if extreme not in conventional_codes:
            continue
        is_code = np.isin(values, [*_NEGATIVE_CODES, *_POSITIVE_CODES])
        regular_values = values[~is_code & ~np.isnan(values)]
        if len(regular_values) < _MIN_REGULAR_VALUES or not (value_range := np.ptp(regular_values)):
            continue
        distance = max(regular_values.min() - extreme, extreme - regular_values.max())
        count = int((values == extreme).sum())
        is_recurring = abs(extreme) >= _MIN_LONG_CODE and count >= _MIN_LONG_CODE_COUNT
        max_distance = value_range if is_recurring else 2 * value_range
        if distance > max_distance or extreme < 0 <= regular_values.min():
            yield (int(extreme) if extreme.is_integer() else float(extreme)), count


def _find_rating_scale_code(values: FloatArray) -> Iterator[tuple[int, int]]:
    """Yield (9, count) if the other `values` are ratings from 0 to 6, where 9 means missing."""
    count = int((values == _RATING_SCALE_CODE).sum())
    if count >= _MIN_RATING_SCALE_CODE_COUNT:
        ratings = values[(values != _RATING_SCALE_CODE) & ~np.isnan(values)]
        if np.isin(ratings, _RATING_SCALE_VALUES).all() and len(np.unique(ratings)) > 1:
            yield _RATING_SCALE_CODE, count
