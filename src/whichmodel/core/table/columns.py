"""The three column types: floats (NaN is missing), categories, and datetimes (NaT is missing)."""

import re
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray, BoolArray, FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.table.labels import has_distinct_spellings, parse_rating_scores
from whichmodel.core.table.numerals import (
    LocationFormatter,
    is_number,
    normalise_numbers,
    parse_numbers,
)

MAX_EXACT_INTEGER = 2.0**53
"""From this magnitude on, distinct integers may round to the same float64."""

_MAX_SAMPLED_LEVELS = 200
_NUMERIC_TYPES = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
_DIGIT_PATTERN = re.compile(r"\d")
_INTEGER_PATTERN = re.compile(r"\s*[-+]?\d+\s*")


@dataclass(frozen=True, eq=False)
class Categories[Level = Hashable]:
    """A categorical column.

    Attributes:
        codes: Each row's index into `levels`, shape (row,). A missing value has the code -1.
        levels: The distinct values.
        is_declared: Whether the user chose the categorical type, so that it was not inferred.
        scores: The numeric value of each level, if the levels are value labels or coded ratings.
        is_ordered: Whether the order of `levels` is a ranking, as in R's ordered factors.
    """

    codes: IntArray
    levels: tuple[Level, ...]
    is_declared: bool = False
    scores: Mapping[Hashable, float] | None = None
    is_ordered: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: IntArray | BoolArray) -> Categories[Level]:
        return Categories(
            self.codes[rows], self.levels, self.is_declared, self.scores, self.is_ordered
        )

    def count_levels(self) -> IntArray:
        """Return the number of rows with each level, shape (level,)."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def find_first_row(self, code: int) -> int:
        """Return the index of the first row with `code`, which must occur in `codes`."""
        return int((self.codes == code).argmax())

    def expand_to_rows(self, level_values: AnyArray, missing_value: object) -> AnyArray:
        """Map `level_values`, shape (level,), to rows, with `missing_value` in missing rows."""
        row_values: AnyArray = np.append(level_values, np.asarray(missing_value))[self.codes]
        return row_values

    def drop_unused_levels(self) -> Categories[Level]:
        """Return the same values without the levels that occur in no row."""
        is_used = self.count_levels() > 0
        if is_used.all():
            return self
        return self.recode_to_levels(tuple(compress(self.levels, is_used)))

    def recode_to_levels[NewLevel](self, levels: tuple[NewLevel, ...]) -> Categories[NewLevel]:
        """Encode the same values against `levels`. A value not in `levels` becomes missing."""
        code_by_level: dict[object, int] = {level: code for code, level in enumerate(levels)}
        new_codes = np.array([*(code_by_level.get(level, -1) for level in self.levels), -1])
        return Categories(
            new_codes[self.codes], levels, self.is_declared, self.scores, self.is_ordered
        )

    def to_values(self) -> AnyArray:
        """Return each row's level in an object array, with None in missing rows."""
        return np.array([*self.levels, None], dtype=object)[self.codes]

    def to_pandas(self) -> pd.Categorical:
        """Return the same values, levels and ordering as a pandas array."""
        return pd.Categorical.from_codes(self.codes, list(self.levels), ordered=self.is_ordered)

    def parse_level_numbers(self) -> AnyArray:
        """Return each level's numeric value, shape (level,), with NaN for a non-numeric level."""
        if self.scores is not None:
            return np.array([self.scores.get(level, np.nan) for level in self.levels], dtype=float)
        return parse_numbers(self.levels)

    def to_numbers(self) -> FloatArray:
        """Return each row's numeric value, with NaN in non-numeric and missing rows."""
        return self.expand_to_rows(self.parse_level_numbers(), np.nan)


type Column = AnyArray | Categories
"""A float64 or datetime64[us] array of shape (row,), or a categorical column."""


def convert_to_column(values: object, name: str, decimal_mark: str | None = None) -> Column:
    """Copy the one-dimensional sequence `values` into a column. Errors refer to it as `name`.

    Booleans become 0 and 1, durations become days, and datetimes are converted to UTC.
    `decimal_mark` applies to text such as "1,234" whose column does not determine the mark.
    """
    if isinstance(values, Categories):
        return values
    array = values
    if isinstance(values, pd.Series) and isinstance(values.dtype, np.dtype):
        array = values.values
    if isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype.kind in "fiub":
        numbers: AnyArray = np.ma.filled(array.astype(float), np.nan)
        if array.dtype.kind == "f" or not (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
            return numbers
    is_naive_time = isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype.kind == "M"
    if is_naive_time and not np.ma.isMaskedArray(array):
        return np.array(array, "datetime64[us]")
    series = convert_to_series(values, name)
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy(dtype=np.intp)
        levels = tuple(series.cat.categories)
        return Categories(codes, levels, is_declared=True, is_ordered=series.cat.ordered)
    inferred_type = pd.api.types.infer_dtype(series, skipna=True)
    if inferred_type == "period":
        series, inferred_type = pd.Series(pd.PeriodIndex(series).to_timestamp()), "datetime64"
    if inferred_type in ("datetime64", "datetime", "date"):
        return np.array(pd.to_datetime(series, utc=True).dt.tz_localize(None), "datetime64[us]")
    if inferred_type in ("timedelta64", "timedelta"):
        return _convert_numeric_series(pd.to_timedelta(series) / pd.Timedelta(days=1))
    if inferred_type in _NUMERIC_TYPES:
        return _convert_numeric_series(series)
    if inferred_type != "string":
        if inferred_type == "complex" or any(map(pd.api.types.is_list_like, series)):
            raise InputError(f"Column {name!r} must hold one real number, string or date per row.")
        series = series.astype(object).map(str, na_action="ignore")
    return _convert_text_series(series, name, decimal_mark)


def convert_to_series(values: Any, name: str) -> pd.Series:
    """Convert `values` from any supported library to a Series with a NumPy or pandas dtype."""
    if type(values).__module__.startswith("polars"):
        values = _convert_polars_series(values)
    elif type(values).__module__.startswith("pyarrow"):
        values = values.to_pandas()
    is_sequence = hasattr(values, "__len__") and not isinstance(values, str | Mapping | Set)
    if not is_sequence or getattr(values, "ndim", 1) != 1:
        raise InputError(f"Column {name!r} must hold one value per row.")
    series = pd.Series(values)
    if isinstance(series.dtype, pd.ArrowDtype):
        return convert_to_series(series.array.__arrow_array__(), name)
    return series.infer_objects()


def _convert_polars_series(series: Any) -> object:
    """Convert `series` without `to_pandas`, which needs pyarrow; polars users may not have it."""
    type_name = series.dtype.base_type().__name__
    if type_name in ("Enum", "Categorical"):
        levels = series.dtype.categories.to_list() if type_name == "Enum" else None
        return pd.Categorical(series.to_list(), levels, ordered=type_name == "Enum")
    return series.to_list() if series.dtype.is_nested() else series.to_numpy()


def _convert_numeric_series(series: pd.Series) -> Column:
    """Convert `series` to floats, or to categories if that would merge distinct long IDs."""
    numbers: AnyArray = series.to_numpy(dtype=float, na_value=np.nan, copy=True)
    may_be_inexact = series.dtype.kind != "f" and (np.abs(numbers) >= MAX_EXACT_INTEGER).any()
    if may_be_inexact and series.nunique() > pd.Series(numbers).nunique():
        codes, levels = pd.factorize(series, sort=True)
        return Categories(codes, tuple(levels))
    return numbers


def _convert_text_series(series: pd.Series, name: str, decimal_mark: str | None) -> Column:
    """Convert strings to floats if all are numeric. Integer strings stay categorical, as in R."""
    codes, unique_values = pd.factorize(series, sort=True)
    original_levels: tuple[str, ...] = tuple(unique_values.tolist())
    column = Categories(codes, original_levels)
    has_digits = any(map(_DIGIT_PATTERN.search, original_levels))
    if not has_digits or all(level.isdecimal() for level in original_levels):
        return column
    if np.isnan(column.parse_level_numbers()).any():
        column = normalise_numeric_levels(
            column, name, lambda row: f"row {series.index[row]}", decimal_mark
        )
    level_numbers = column.parse_level_numbers()
    if np.isnan(level_numbers).any():
        return attach_rating_scores(column)
    is_integer = all(map(_INTEGER_PATTERN.fullmatch, original_levels))
    if is_integer or has_distinct_spellings(column.levels, level_numbers):
        return column
    return column.expand_to_rows(level_numbers, np.nan)


def attach_rating_scores(column: Categories[str]) -> Column:
    """Give ratings such as "Often (4)" their codes as `scores`; return other text unchanged.

    As with value labels, a scale with unlabelled points is numeric.
    """
    scores = parse_rating_scores(column.levels)
    if not scores:
        return column
    uncoded_levels = [level for level in column.levels if level not in scores]
    ordered = column.recode_to_levels((*scores, *uncoded_levels))
    ratings = Categories(ordered.codes, ordered.levels, is_declared=True, scores=scores)
    has_unlabelled_points = any(map(_INTEGER_PATTERN.fullmatch, column.levels))
    if has_unlabelled_points:
        return column if uncoded_levels else ratings.to_numbers()
    return ratings


def normalise_numeric_levels(
    column: Categories[str],
    name: str,
    format_row_location: LocationFormatter,
    default_mark: str | None,
) -> Categories[str]:
    """Rewrite levels such as "1.234,5" as "1234.5", unless `column` is mostly non-numeric.

    `default_mark` is the decimal mark to use if the levels do not determine one.
    """
    if _is_mostly_non_numeric(column):
        return column
    labels = normalise_numbers(
        column.levels,
        name,
        lambda code: format_row_location(column.find_first_row(code)),
        default_mark,
    )
    return relabel_levels(column, labels)


def _is_mostly_non_numeric(column: Categories[str]) -> bool:
    """Test a sample of the levels and, if the sample has every level, the rows too."""
    sample = column.levels[:: len(column.levels) // _MAX_SAMPLED_LEVELS + 1]
    is_numeric = np.array([is_number(level) for level in sample])
    if 2 * is_numeric.sum() >= len(sample):
        return False
    if len(sample) < len(column.levels):
        return True
    return 2 * int(column.expand_to_rows(is_numeric, False).sum()) < len(column)


def relabel_levels(column: Categories, labels: Sequence[str | None]) -> Categories[str]:
    """Rename level i to `labels[i]`. Equal labels are merged, and None makes a level missing."""
    new_codes, levels = pd.factorize(np.array([*labels, None], dtype=object))
    return Categories(new_codes[column.codes], tuple(levels))


def convert_to_categories(column: Column) -> Categories:
    """Return `column` as categories. The levels of an array are its sorted distinct values."""
    if isinstance(column, Categories):
        return column
    codes, unique_values = pd.factorize(column, sort=True)
    if column.dtype.kind == "M" and (unique_values == unique_values.astype("datetime64[D]")).all():
        unique_values = unique_values.astype("datetime64[D]")
    levels = tuple(
        int(value) if isinstance(value, float) and value.is_integer() else value
        for value in unique_values.tolist()
    )
    return Categories(codes, levels, is_declared=True)


def get_missing_mask(column: Column) -> BoolArray:
    """Return a mask of shape (row,) that is True where `column` is missing."""
    is_missing: BoolArray = column.codes < 0 if isinstance(column, Categories) else np.isnan(column)
    return is_missing


def get_raw_values(column: Column) -> AnyArray:
    """Return the underlying array: the codes of a categorical `column`, or else `column` itself."""
    return column.codes if isinstance(column, Categories) else column
