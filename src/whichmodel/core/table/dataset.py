"""`Dataset`, the table that models are fitted to, and the matching of its column names."""

import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from copy import copy
from dataclasses import replace
from os import PathLike
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from whichmodel.base.arrays import AnyArray, BoolArray, FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_list, suggest_choice
from whichmodel.core.frequencies import Frequencies, count_cases, take_frequencies
from whichmodel.core.table.columns import Categories, Column, convert_to_categories
from whichmodel.core.table.dates import NOT_A_TIME, DateOrder, convert_compact_dates, parse_dates
from whichmodel.core.table.typed_column import (
    TypedColumn,
    convert_head,
    convert_to_typed_column,
)


class ForeignTable(Protocol):
    """A polars DataFrame or LazyFrame, or an Arrow Table or RecordBatch."""

    @property
    def schema(self) -> object: ...

    @property
    def columns(self) -> Sequence[object]: ...


class FileSource(Protocol):
    """A `DataFile`, which is defined in the `reading` layer and cannot be imported here."""

    @property
    def path(self) -> str | PathLike[str]: ...

    def to_frame(self) -> pd.DataFrame: ...


# A column's key may be any hashable value, and `Mapping` is invariant in its key type.
type TableLike = Dataset | pd.DataFrame | Mapping[Any, object] | NDArray[np.void] | ForeignTable
"""A table in memory. An array must be structured, so that its columns have names."""
type DataSource = TableLike | str | PathLike[str] | FileSource
"""A table in memory, or a file that holds one."""


class Dataset:
    """A table of typed columns with a label for each row, as passed to `Candidate.fit`.

    Create one with `Dataset.of`. A column is converted on first access, so a column that no model
    uses is never validated. Column names are matched exactly or, failing that, without regard to
    case and spacing.

    Args:
        source: The unconverted columns, by name.
        labels: The row labels.
        lines: The line number of each row, if the table was read from a file.
        date_order: The order of day, month and year in dates that are stored as text.
        diagnostics: A list, shared with `source`, to which converting a column may append.

    Attributes:
        names: The column names, in order.
        labels: The row labels, which identify rows across fits.
        n_rows: The number of rows.
        frequencies: The number of identical cases in each row, or None if every row is one case.
            `compare` sets it from the column that the models name in `Needs.frequency`.
        lines: As in Args, shape (row,).
        date_order: As in Args.
        diagnostics: What the file reader skipped or merged. Grows as columns are converted.
    """

    def __init__(
        self,
        source: Mapping[Any, object] | pd.DataFrame,
        labels: pd.Index,
        lines: IntArray | None = None,
        date_order: DateOrder | None = None,
        diagnostics: list[Diagnostic] | None = None,
    ) -> None:
        keys = source.columns.tolist() if isinstance(source, pd.DataFrame) else list(source)
        self.names = tuple(map(format_column_name, keys))
        self.labels = labels
        self.n_rows = len(labels)
        self.frequencies: Frequencies = None
        self.lines = lines
        self.date_order = date_order
        self.diagnostics = [] if diagnostics is None else diagnostics
        self._source = source
        self._key_by_name = dict(zip(self.names, keys, strict=True))
        self._converted_columns: dict[str, TypedColumn] = {}
        self._validated_names: set[str] = set()
        # The sets of columns that passed `reject_aggregates`, which rival models often share.
        self.aggregate_free_sets: set[frozenset[str]] = set()

    @classmethod
    def of(cls, table: TableLike) -> Dataset:
        """Wrap an in-memory table.

        Args:
            table: A pandas, polars or Arrow table, a mapping of names to sequences, or a
                structured array. A `Dataset` is returned unchanged.

        Returns:
            A dataset whose `labels` are the pandas index, if there is one, or else 0, 1, 2, ...

        Raises:
            InputError: `table` has an unsupported type, or its columns differ in length or index.
        """
        if isinstance(table, Dataset):
            return table
        if isinstance(table, pd.DataFrame):
            return cls(table, table.index)
        if isinstance(table, Mapping):
            return cls(table, _get_common_index(table))
        if isinstance(table, np.ndarray) and table.dtype.names:
            return cls.of({name: table[name] for name in table.dtype.names})
        if hasattr(table, "collect_schema") and hasattr(table, "lazy"):  # polars, lazy or eager
            return cls.of({column.name: column for column in table.lazy().collect()})
        if hasattr(table, "to_pandas") and isinstance(frame := table.to_pandas(), pd.DataFrame):
            return cls.of(frame)
        raise InputError(
            f"A {type(table).__name__} is not a table with named columns.",
            hint="Pass a pandas, polars or Arrow table, a dict of arrays, or a path.",
        )

    @property
    def n_cases(self) -> int:
        """The sum of `frequencies`, or else `n_rows`."""
        return count_cases(self.n_rows, self.frequencies)

    @property
    def variable_labels(self) -> dict[str, str]:
        """The description of each column that has one. It converts every column."""
        labels = {name: self.get_typed_column(name).variable_label for name in self.names}
        return {name: label for name, label in labels.items() if label and label != name}

    def with_frequencies(self, frequencies: Frequencies, columns: Iterable[str] = ()) -> Dataset:
        """Return the same rows with other `frequencies`, which are also written to `columns`."""
        if names := tuple(columns):
            counts = np.ones(self.n_rows) if frequencies is None else frequencies.astype(float)
            dataset = self.with_columns(dict.fromkeys(names, counts))
        else:
            dataset = self if frequencies is self.frequencies else copy(self)
        dataset.frequencies = frequencies
        return dataset

    def __getitem__(self, name: str) -> Column:
        """Return column `name` in its inferred type, without validating its values."""
        return self.get_typed_column(name).values

    def get_typed_column(self, name: str) -> TypedColumn:
        """Return column `name` with its source dtype. A named index level is a column too."""
        if name not in self._converted_columns:
            self._converted_columns[name] = convert_to_typed_column(self._get_source(name), name)
        return self._converted_columns[name]

    def peek_column(self, name: str, n_rows: int) -> Column:
        """Convert the first `n_rows` values of column `name`, with no caching or diagnostics."""
        return convert_head(self._get_source(name), name, n_rows)

    def is_logical(self, name: str) -> bool:
        """Return whether column `name` is Boolean in its source. Its values are 0 and 1."""
        return self.get_typed_column(name).is_logical

    def numbers(self, name: str) -> FloatArray:
        """Return a numeric column.

        Args:
            name: The column name. A column with value labels gives the labelled numbers.

        Returns:
            The values, shape (row,), with NaN in missing rows. Do not modify the array.

        Raises:
            InputError: `name` does not match exactly one column, or the column holds dates,
                non-numeric text or an infinite value.
        """
        column = self.get_validated_column(name)
        if not isinstance(column, Categories):
            if column.dtype.kind != "f":
                raise InputError(f"Column {name!r} must hold numbers, but it holds dates.")
            return column
        values = column.to_numbers()
        is_text = np.isnan(values) & (column.codes >= 0)
        if is_text.any():
            first_cell = self._format_first_cell(column, is_text)
            raise InputError(f"Column {name!r} must hold numbers, but {first_cell}.")
        return values

    def categories(self, name: str) -> Categories:
        """Return a column of any type as categories.

        Args:
            name: The column name.

        Returns:
            An object with `levels`, the distinct values that occur, and `codes`, each row's index
            into `levels` or -1 if the row is missing. Levels are sorted, unless the source
            declares their order.

        Raises:
            InputError: `name` does not match exactly one column, or its values are not scalars.
        """
        column = self.get_typed_column(name)
        values = column.values if column.spellings is None else column.spellings
        return convert_to_categories(values).drop_unused_levels()

    def take(self, rows: IntArray) -> Dataset:
        """Select rows by position.

        Args:
            rows: Row indices from 0, in the order of the result. An index may be repeated.

        Returns:
            A dataset of those rows, which keep their `labels` and `lines`.

        Raises:
            InputError: A column cannot be converted.
        """
        columns = {name: self.get_typed_column(name).take_rows(rows) for name in self.names}
        lines = None if self.lines is None else self.lines[rows]
        subset = self._derive_dataset(columns, self.labels[rows], lines)
        subset.frequencies = take_frequencies(self.frequencies, rows)
        subset._validated_names = set(self._validated_names)
        return subset

    def to_frame(self) -> pd.DataFrame:
        """Convert the dataset to pandas.

        Returns:
            A DataFrame indexed by `labels`, with float, Boolean, categorical and datetime columns.

        Raises:
            InputError: A column cannot be converted.
        """
        columns = {name: _convert_to_pandas(self.get_typed_column(name)) for name in self.names}
        return pd.DataFrame(columns, index=self.labels)

    def select_columns(self, names: Iterable[str]) -> Dataset:
        """Return the columns `names`, spelled as given, with no reference to the source table."""
        columns = {name: self.get_typed_column(name) for name in names}
        return self._derive_dataset(columns, self.labels, self.lines)

    def with_columns(self, columns: Mapping[str, object]) -> Dataset:
        """Return the same rows with `columns` added, replacing any of the same name."""
        merged = {name: self.get_typed_column(name) for name in self.names}
        merged |= {name: convert_to_typed_column(values, name) for name, values in columns.items()}
        return self._derive_dataset(merged, self.labels, self.lines)

    def with_derived_columns(self, columns: Mapping[str, Column]) -> Dataset:
        """Return the same rows with the new `columns`, without converting the others."""
        typed = {name: convert_to_typed_column(values, name) for name, values in columns.items()}
        dataset = copy(self)
        dataset.names = (*self.names, *typed)
        dataset._converted_columns = self._converted_columns | typed
        return dataset

    def get_validated_column(self, name: str) -> Column:
        """Return column `name`; raise InputError if it has an infinity or text among numbers."""
        column = self[name]
        if name in self._validated_names:
            return column
        if error := self.get_typed_column(name).error:
            raise InputError(error.message, error.hint)
        if isinstance(column, Categories):
            if not column.is_declared:
                self._validate_inferred_categories(name, column)
        elif column.dtype.kind == "f" and np.isinf(column).any():
            location = self.format_row_location(np.isinf(column).argmax())
            raise InputError(
                f"Column {name!r} has an infinite value in {location}.",
                hint="Correct it, or mark it as missing.",
            )
        self._validated_names.add(name)
        return column

    def restrict_to_categories(self, name: str, error: InputError) -> None:
        """Make any use of column `name` other than as categories raise `error`."""
        self._converted_columns[name] = replace(self.get_typed_column(name), error=error)
        self._validated_names.discard(name)

    def get_matrix(self, names: Iterable[str]) -> FloatArray:
        """Stack the numeric columns `names` into an array of shape (variable, row)."""
        return np.array([self.numbers(name) for name in names])

    def get_times(self, name: str) -> AnyArray:
        """Return column `name` as floats, or as datetime64[us] if it holds dates in any form."""
        column = self[name]
        if not isinstance(column, Categories):
            return convert_compact_dates(self.numbers(name)) if column.dtype.kind == "f" else column
        column = column.drop_unused_levels()
        if 2 * np.isnan(column.parse_level_numbers()).sum() <= len(column.levels):
            return convert_compact_dates(self.numbers(name))
        level_dates = parse_dates(
            [str(level) for level in column.levels],
            self.date_order,
            name,
            lambda code: self.format_row_location(column.find_first_row(code)),
        )
        return column.expand_to_rows(level_dates, NOT_A_TIME)

    def format_row_location(self, row: int | np.integer) -> str:
        """Locate the row at index `row` for a message: by file line if known, or else by label."""
        return f"row {self.labels[row]}" if self.lines is None else f"line {self.lines[row]}"

    def _get_source(self, name: str) -> object:
        if name in self.names and name not in self._key_by_name:
            return self._converted_columns[name]
        if not find_matching_names(name, self.names):
            level_names = [level for level in self.labels.names if isinstance(level, str)]
            if find_matching_names(name, level_names):
                return self.labels.get_level_values(resolve_column_name(name, level_names))
        return self._source[self._key_by_name[resolve_column_name(name, self.names)]]

    def _format_first_cell(self, column: Categories, row_mask: BoolArray) -> str:
        row = row_mask.argmax()
        return f"{self.format_row_location(row)} has {column.levels[column.codes[row]]!r}"

    def _validate_inferred_categories(self, name: str, column: Categories) -> None:
        """Reject text in a column of which most rows, or over 2/3 of the levels, are numeric."""
        is_text_level = np.isnan(column.parse_level_numbers())
        is_text = column.expand_to_rows(is_text_level, False)
        text_count = is_text.sum()
        number_count = (column.codes >= 0).sum() - text_count
        if text_count and (
            number_count > text_count or (~is_text_level).sum() > 2 * is_text_level.sum()
        ):
            raise InputError(
                f"Column {name!r} holds numbers, but {self._format_first_cell(column, is_text)}.",
                hint=f"Correct it, declare it missing with --na, or write factor({name}).",
            )

    def _derive_dataset(
        self, columns: dict[str, TypedColumn], labels: pd.Index, lines: IntArray | None
    ) -> Dataset:
        """Build a dataset of converted `columns` that shares `date_order` and `diagnostics`."""
        dataset = Dataset(columns, labels, lines, self.date_order, self.diagnostics)
        dataset._converted_columns, dataset.frequencies = dict(columns), self.frequencies
        return dataset


def _convert_to_pandas(column: TypedColumn) -> object:
    if isinstance(column.values, Categories):
        return column.values.to_pandas()
    return column.to_series().array if column.is_logical else column.values


def format_column_name(key: Hashable) -> str:
    """Convert `key` to a name. The MultiIndex key ("weight", "mean") becomes "weight.mean"."""
    name = ".".join(filter(None, map(str, key))) if isinstance(key, tuple) else str(key)
    return name or "Unnamed"


def _get_common_index[Key](columns: Mapping[Key, object]) -> pd.Index:
    """Return the row labels. `columns` are aligned by position, so their indexes must be equal."""
    lengths = {name: _get_length(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        details = format_list(f"{name!r} has {length}" for name, length in lengths.items())
        raise InputError(f"The columns differ in length: {details}.")
    indexes = [
        (name, values.index) for name, values in columns.items() if isinstance(values, pd.Series)
    ]
    if not indexes:
        return pd.RangeIndex(max(lengths.values(), default=0))
    (first_name, first_index), *other_indexes = indexes
    for name, index in other_indexes:
        if not index.equals(first_index):
            raise InputError(
                f"The columns {first_name!r} and {name!r} have different row labels.",
                hint="Align them with pandas.DataFrame(columns), or pass arrays.",
            )
    return first_index


def _get_length(values: object) -> int:
    """Return `len(values)`, or 1 for a scalar or a zero-dimensional array."""
    return len(values) if isinstance(values, Sized) and getattr(values, "shape", None) != () else 1


def normalise_name(name: str) -> str:
    """Normalise the Unicode form, case and whitespace of `name`, for comparison with others."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_matching_names(name: str, names: Sequence[str]) -> list[str]:
    """Return the `names` that equal `name` or, if none does, those equal after normalisation."""
    if name in names:
        return [name] * names.count(name)
    normalised = normalise_name(name)
    return [other for other in names if normalise_name(other) == normalised]


def resolve_column_name(name: str, names: Iterable[str]) -> str:
    """Return the element of `names` that matches `name`; raise InputError unless it is unique."""
    names = tuple(names)
    matches = find_matching_names(name, names)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"{len(matches)} columns could be {name!r}: {format_list(map(repr, matches))}.",
            hint="Give them different names.",
        )
    raise InputError(f"The data have no column {name!r}.", hint=suggest_choice(name, names))
