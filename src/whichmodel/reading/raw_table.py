"""`RawTable`, the result of every parser, and the conversion of its cells to typed columns."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.core.table.columns import Categories, Column
from whichmodel.core.table.dataset import Dataset, find_matching_names, resolve_column_name
from whichmodel.core.table.dates import convert_compact_dates, convert_compact_months, is_date_like
from whichmodel.core.table.numerals import parse_numbers
from whichmodel.core.table.text_columns import TextConverter, format_cell
from whichmodel.core.table.typed_column import (
    LazyColumn,
    TypedColumn,
    attach_dtype,
    convert_to_typed_column,
)
from whichmodel.reading.options import ReadOptions

type TextRows = Sequence[Sequence[str]]
"""The cells of a file as stripped text, including blank rows. Rows may differ in length."""

_DATE_INDEX_NAME = "date"
_MAX_SAMPLED_CELLS = 20


@dataclass(frozen=True, eq=False)
class RawTable:
    """A parsed file, before missing-value codes, value labels and number formats are applied.

    Attributes:
        names: The column names, with "" for a column that has no heading.
        cells: The data rows, with columns labelled 0, 1, 2 and so on.
        lines: The line number of each row, or None for a format that has no lines.
        decimal_mark: The mark for a column whose own numbers are ambiguous, or None if the rest of
            the file does not determine one either.
        value_labels: The label of each numeric value, by column index.
        messages: A message for each part of the file that the parser skipped.
        is_typed: Whether the format stores column types, so that `cells` are as if in memory.
        labels: The row labels, if the format stores them.
        variable_labels: The description of each column that has one, by column index.
    """

    names: list[str]
    cells: pd.DataFrame
    lines: IntArray | None = None
    decimal_mark: str | None = "."
    value_labels: Mapping[int, Mapping[float, str]] = field(default_factory=dict)
    messages: tuple[str, ...] = ()
    is_typed: bool = False
    labels: pd.Index | None = None
    variable_labels: Mapping[int, str] = field(default_factory=dict)

    def take_rows(self, rows: slice | IntArray) -> RawTable:
        """Select `rows` by position."""
        lines = None if self.lines is None else self.lines[rows]
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, cells=self.cells.iloc[rows], lines=lines, labels=labels)

    def with_message(self, message: str) -> RawTable:
        """Return the same table with `message` added to `messages`."""
        return replace(self, messages=(*self.messages, message))

    def format_rows(self, max_rows: int | None = None, max_columns: int | None = None) -> TextRows:
        """Return the header row and up to `max_rows` data rows as text."""
        cells = self.cells.iloc[:max_rows, :max_columns]
        return [self.names[: cells.shape[1]], *format_cells(cells)]


def format_cells(cells: pd.DataFrame) -> list[list[str]]:
    """Convert `cells` to rows of text, with "" for missing values."""
    values = np.where(cells.isna(), None, cells.to_numpy(dtype=object))
    return [[format_cell(cell) for cell in row] for row in values]


def convert_to_dataset(table: RawTable, options: ReadOptions) -> Dataset:
    """Wrap the named columns of `table` in a `Dataset`, which converts each on first access."""
    if isinstance(options.na, Mapping):
        for name in options.na:
            if name is not None:  # Raises InputError for a key that matches no column.
                resolve_column_name(str(name), filter(None, table.names))
    labels = pd.RangeIndex(len(table.cells)) if table.labels is None else table.labels
    if (dates := _convert_unnamed_dates(table, options)) is not None:
        if isinstance(dates, Categories):  # The dates are ambiguous, so they cannot be labels yet.
            table = replace(table, names=[_DATE_INDEX_NAME, *table.names[1:]])
        else:
            labels = pd.DatetimeIndex(dates, name=_DATE_INDEX_NAME)
    columns = _LazyColumns(table, options)
    return Dataset(columns, labels, table.lines, options.dates, columns.diagnostics)


def _convert_unnamed_dates(table: RawTable, options: ReadOptions) -> Column | None:
    """Return the first column if it has no heading and holds dates, as a saved date index does."""
    if table.names[0]:
        return None
    column = _LazyColumns(table, options)[_ColumnKey(_DATE_INDEX_NAME, 0)]
    sample = [format_cell(cell) for cell in column.cells.iloc[:_MAX_SAMPLED_CELLS].dropna()]
    if any(map(is_date_like, sample)):
        typed = column.convert()
        if not isinstance(typed.values, Categories):
            return typed.values if typed.values.dtype.kind == "M" else None
        is_name_free = not find_matching_names(_DATE_INDEX_NAME, table.names)
        return typed.values if typed.error and is_name_free else None
    first_cell = format_cell(column.cells.iloc[0])
    if first_cell.isdecimal() and len(first_cell) in (6, 8):
        numbers = parse_numbers(column.cells.tolist())
        dates = (
            convert_compact_dates(numbers)
            if len(first_cell) == 8
            else convert_compact_months(numbers)
        )
        return dates if dates.dtype.kind == "M" else None
    return None


@dataclass(frozen=True)
class _ColumnKey:
    """A key that keeps columns of the same name distinct, so that `Dataset` sees the ambiguity."""

    name: str
    index: int

    def __str__(self) -> str:
        return self.name


class _LazyColumns(Mapping[_ColumnKey, LazyColumn]):
    """The named columns of `table`. Converting one may append to `diagnostics`."""

    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        self.table = table
        self.options = options
        self.diagnostics = [Diagnostic("file_tidied", message) for message in table.messages]

    def __iter__(self) -> Iterator[_ColumnKey]:
        return (_ColumnKey(name, index) for index, name in enumerate(self.table.names) if name)

    def __len__(self) -> int:
        return sum(map(bool, self.table.names))

    def __getitem__(self, key: _ColumnKey) -> LazyColumn:
        return LazyColumn(
            self.table.cells[key.index],
            partial(self._convert_column, key),
            partial(self._convert_head, key),
        )

    def _convert_head(self, key: _ColumnKey, n_rows: int) -> TypedColumn:
        return _LazyColumns(self.table.take_rows(slice(n_rows)), self.options)._convert_column(key)

    def _convert_column(self, key: _ColumnKey) -> TypedColumn:
        cells = self.table.cells[key.index]
        missing_codes = self.options.get_missing_codes(key.name)
        column = self._infer_type(cells, key.name, missing_codes)
        values = _mask_missing_codes(column.values, missing_codes, cells.dtype == np.float32)
        values = _apply_value_labels(values, self.table.value_labels.get(key.index))
        spellings = column.spellings
        if spellings is not None:
            spellings = _mask_missing_levels(spellings, missing_codes)
        dtype = attach_dtype(values, column.dtype).dtype
        is_code_free = self.options.is_declared_code_free(key.name)
        variable_label = self.table.variable_labels.get(key.index, "")
        return TypedColumn(values, dtype, spellings, column.error, is_code_free, variable_label)

    def _infer_type(self, cells: pd.Series, name: str, missing_codes: Sequence[str]) -> TypedColumn:
        decimal_mark = self.table.decimal_mark
        is_text = pd.api.types.infer_dtype(cells) in ("string", "mixed", "mixed-integer")
        if is_text and not self.table.is_typed:
            converter = TextConverter(
                name,
                missing_codes,
                decimal_mark,
                self.options.dates,
                self._format_row_location,
                self.diagnostics,
            )
            return converter.convert_cells(cells)
        if is_text and missing_codes:
            cells = cells.mask(cells.isin(missing_codes))
        return convert_to_typed_column(cells, name, decimal_mark)

    def _format_row_location(self, row: int) -> str:
        return f"row {row}" if self.table.lines is None else f"line {self.table.lines[row]}"


def _mask_missing_codes(column: Column, missing_codes: Sequence[str], is_float32: bool) -> Column:
    """Make `missing_codes` missing. They match by value, so -99 also matches -99.0 and -99,00."""
    if not missing_codes:
        return column
    if isinstance(column, Categories):
        return _mask_missing_levels(column, missing_codes)
    if column.dtype.kind != "f":
        return column
    numeric_codes = _parse_numeric_codes(missing_codes)
    stored_codes = numeric_codes.astype(np.float32) if is_float32 else numeric_codes
    return np.where(np.isin(column, stored_codes), np.nan, column)


def _mask_missing_levels(column: Categories, missing_codes: Sequence[str]) -> Categories:
    is_code = np.isin(column.parse_level_numbers(), _parse_numeric_codes(missing_codes))
    is_code |= np.isin(list(map(str, column.levels)), missing_codes)
    return column.recode_to_levels(tuple(compress(column.levels, ~is_code)))


def _parse_numeric_codes(missing_codes: Sequence[str]) -> FloatArray:
    return parse_numbers([code.replace(",", ".") for code in missing_codes])


def _apply_value_labels(column: Column, labels: Mapping[float, str] | None) -> Column:
    """Convert `column` to categories if every value has one of `labels`.

    Labels on only some values, such as "90 or older", annotate a numeric column and are ignored.
    """
    if not labels or isinstance(column, Categories) or column.dtype.kind != "f":
        return column
    codes, values = pd.factorize(column, sort=True)
    if not all(value in labels for value in values):
        return column
    label_counts = Counter(labels[value] for value in values)
    scores: dict[Hashable, float] = {}
    for value in values:
        label = labels[value]
        scores[label if label_counts[label] == 1 else f"{label} ({value:g})"] = value
    return Categories(codes, tuple(scores), is_declared=True, scores=scores)
