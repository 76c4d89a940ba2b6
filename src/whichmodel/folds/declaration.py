"""Conversion of the `groups`, `time`, `horizon` and `embargo` arguments to a `Dependence`.

An array argument is added to the table as a column, so that its rows are dropped and repeated
together with those of the table.
"""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import Enum, auto
from typing import Protocol

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from whichmodel.base.arrays import AnyArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.dependence import INDEPENDENT, Dependence
from whichmodel.core.table.columns import Column, convert_to_column, get_missing_mask
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.moments import Moments
from whichmodel.folds.splitter import count_rows
from whichmodel.folds.timeline import (
    TimeLength,
    build_timeline,
    convert_to_time_length,
    is_time_length,
)


class ArrayColumn(Protocol):
    """A one-dimensional array: a NumPy or Arrow array, a pandas or polars Series, or an index."""

    def __len__(self) -> int: ...

    def __array__(self) -> AnyArray: ...


type ColumnArgument = str | Sequence[object] | ArrayColumn
"""`groups` or `time`: the name of a column or an index level, or one value per row."""

type EmbargoArgument = float | str | timedelta | np.timedelta64 | pd.offsets.BaseOffset
"""A step count, a duration such as "20 days", or a fraction of all steps below 1."""

type HorizonArgument = EmbargoArgument | ColumnArgument
"""A step count, a duration such as "20 days", or a column of label end times."""


class ImplicitTime(Enum):
    """The `time` of a temporal splitter that was given none."""

    ROW_ORDER = auto()
    """The dates in the table's index, or else the order of its rows."""


@dataclass(frozen=True, eq=False)
class DependenceDeclaration:
    """The dependence arguments, before they are matched to the rows of a table.

    Attributes:
        sources: The per-row arguments by parameter name ("groups", "time" or "horizon"). Each is
            a column name, one value per row, or `ImplicitTime.ROW_ORDER`. They are validated when
            they are matched to a table.
        horizon: The length of every label. It is 0 if `sources` has the label end times.
        embargo: The length that is withheld after the test labels end.
    """

    sources: dict[str, object] = field(default_factory=dict)
    horizon: TimeLength = 0.0
    embargo: TimeLength = 0.0

    @classmethod
    def from_arguments(
        cls,
        groups: ColumnArgument | None = None,
        time: ColumnArgument | ImplicitTime | None = None,
        horizon: HorizonArgument | None = 0,
        embargo: EmbargoArgument | None = 0,
    ) -> DependenceDeclaration:
        """Parse the arguments of `compare`. A `horizon` or `embargo` of None means 0.

        Raises:
            InputError: If `horizon` or `embargo` is invalid, or is set without `time`.
        """
        sources: dict[str, object] = {"groups": groups, "time": time}
        if not is_time_length(horizon):
            sources["horizon"], horizon = horizon, 0
        declaration = cls(
            {parameter: source for parameter, source in sources.items() if source is not None},
            convert_to_time_length(0 if horizon is None else horizon, "horizon"),
            convert_to_time_length(0 if embargo is None else embargo, "embargo"),
        )
        if time is None and ("horizon" in sources or declaration.horizon or declaration.embargo):
            raise InputError(
                "A horizon or an embargo needs `time`, which orders the rows.",
                hint="Name the column of dates or row numbers.",
            )
        return declaration

    @property
    def column_names(self) -> tuple[str, ...]:
        """The sources that were given by name. The "." of a formula excludes these columns."""
        return tuple(source for source in self.sources.values() if isinstance(source, str))

    def with_source_table(self, table: object) -> DependenceDeclaration:
        """Return a declaration whose sources can be matched to the user's `table`.

        A Series is matched to a pandas table by label, and to any other table by position.
        """
        if isinstance(table, pd.DataFrame) and self.sources.get("time") is ImplicitTime.ROW_ORDER:
            _validate_row_order(table)
        if isinstance(table, pd.DataFrame | pd.Series):
            return self
        positional_sources = {
            parameter: pd.Index(source)
            for parameter, source in self.sources.items()
            if isinstance(source, pd.Series)
        }
        return replace(self, sources=self.sources | positional_sources)

    def get_columns(self, data: Dataset) -> dict[str, Column]:
        """Return the values of each source on the rows of `data`, by their column name."""
        return {
            _get_column_name(parameter, source): _resolve_column(parameter, source, data)
            for parameter, source in self.sources.items()
        }

    def resolve_dependence(
        self, data: Dataset | Moments | None, labels: pd.Index | None, n_obs: int
    ) -> Dependence:
        """Return the dependence among the `n_obs` units of the fitted models.

        `labels` identifies the units, or is None if the fits have no labels. A `Dataset` must
        already contain the columns from `get_columns`.
        """
        if not self.sources:
            return INDEPENDENT
        if isinstance(data, Moments):
            raise InputError(
                "`groups` and `time` need row-level data, but the data are a covariance matrix."
            )
        if data is None:
            if labels is None:
                return self.resolve_for_table(range(n_obs))
            for source in self.sources.values():
                if isinstance(source, pd.Series):
                    _validate_unambiguous_labels(source.index, labels)
            return self._resolve_for_dataset(Dataset({}, labels))
        if data.n_rows != n_obs or not (labels is None or labels.equals(data.labels)):
            data = data.take(_match_units_to_rows(data.labels, labels, n_obs))
        return self._build_dependence(data)

    def resolve_for_table(self, table: Sized) -> Dependence:
        """Return the dependence among the rows of `table`, which is any `X` of scikit-learn."""
        declaration = self.with_source_table(table)
        if isinstance(table, pd.DataFrame) or (self.column_names and hasattr(table, "columns")):
            return declaration._resolve_for_dataset(Dataset.of(table))
        labels = table.index if isinstance(table, pd.Series) else pd.RangeIndex(count_rows(table))
        return declaration._resolve_for_dataset(Dataset({}, labels))

    def _resolve_for_dataset(self, data: Dataset) -> Dependence:
        return self._build_dependence(data.select_columns(()).with_columns(self.get_columns(data)))

    def _build_dependence(self, data: Dataset) -> Dependence:
        """Read the groups and times from `data`, which has the columns from `get_columns`."""
        name_by_parameter = {
            parameter: _get_column_name(parameter, source)
            for parameter, source in self.sources.items()
        }
        for parameter, name in name_by_parameter.items():
            if (is_missing := get_missing_mask(data[name])).any():
                location = data.format_row_location(is_missing.argmax())
                raise InputError(f"`{parameter}` is missing in {location}.")
        horizon, timeline = self.horizon, None
        if "horizon" in name_by_parameter:
            horizon = data.get_times(name_by_parameter["horizon"])
        if "time" in name_by_parameter:
            times = data.get_times(name_by_parameter["time"])
            timeline = build_timeline(times, horizon, self.embargo)
        if "groups" not in name_by_parameter:
            return Dependence(timeline=timeline)
        groups = data.categories(name_by_parameter["groups"])
        return Dependence(groups.codes, timeline, groups.levels)


def _get_column_name(parameter: str, source: object) -> str:
    """Return the name of a source in the table. An array gets a reserved name, such as "time="."""
    return source if isinstance(source, str) else f"{parameter}="


def _resolve_column(parameter: str, source: object, data: Dataset) -> Column:
    """Return the values of `source` on the rows of `data`."""
    if source is ImplicitTime.ROW_ORDER:
        dates = find_date_level(data.labels)
        return convert_to_column(np.arange(data.n_rows) if dates is None else dates, parameter)
    if isinstance(source, str):
        if source not in data.names and source in data.labels.names:
            return convert_to_column(data.labels.get_level_values(source), source)
        if not data.names:
            raise InputError(
                f"{parameter}={source!r} names a column, but no data were given.",
                hint="Pass the data too, or an array with one value per row.",
            )
        return data[source]
    if isinstance(source, pd.Series) and _contains_all_labels(source.index, data.labels):
        source = source.loc[data.labels]
    if isinstance(source, pd.MultiIndex):
        source = source.to_flat_index()
    if not is_list_like(source, allow_sets=False) or not isinstance(source, Sized):
        raise InputError(f"`{parameter}` must be the name of a column, or have one value per row.")
    if len(source) != data.n_rows:
        raise InputError(
            f"`{parameter}` has {len(source):,} values, but there are {data.n_rows:,} rows.",
            hint="Give the name of one column, or one value per row.",
        )
    return convert_to_column(source, parameter)


def find_date_level(index: pd.Index) -> pd.Index | None:
    """Return the first level of `index` that holds dates or periods, or None."""
    levels = map(index.get_level_values, range(index.nlevels))
    date_levels = (
        level for level in levels if isinstance(level, pd.DatetimeIndex | pd.PeriodIndex)
    )
    return next(date_levels, None)


def _validate_row_order(table: pd.DataFrame) -> None:
    """Reject the row order as a time if `table` has date columns and is sorted by none of them.

    This happens if the rows are sorted newest first, or if several series are stacked.
    """
    dates = table.select_dtypes(["datetime", "datetimetz"])
    is_sorted = any(column.dropna().is_monotonic_increasing for _, column in dates.items())
    if dates.shape[1] and not is_sorted and find_date_level(table.index) is None:
        name = dates.columns[0]
        raise InputError(
            f"No `time` was given, and the rows are not in the order of {name!r}, so test data "
            "could leak into the training rows.",
            hint=f"Give time={name!r}, or another column or array that orders the rows.",
        )


def _contains_all_labels(index: pd.Index, labels: pd.Index) -> bool:
    """Return whether each of `labels` identifies exactly one row of a unique `index`."""
    is_comparable = index.is_unique and index.nlevels == labels.nlevels
    return bool(is_comparable and (index.get_indexer(labels) >= 0).all())


def _validate_unambiguous_labels(index: pd.Index, unit_labels: pd.Index) -> None:
    """Reject an `index` that matches `unit_labels` differently by label and by position.

    The labels 0, 1, 2... of an externally fitted model may be positions rather than labels.
    """
    is_default_range = unit_labels.equals(pd.RangeIndex(len(index)))
    is_reordered = is_default_range and not index.equals(unit_labels)
    if is_reordered and _contains_all_labels(index, unit_labels):
        raise InputError(
            "The models number their rows from 0, and the groups or times have those numbers as "
            "an index in another order, so they could be matched in two ways.",
            hint="Give them as a plain array, in the order in which the models were fitted.",
        )


def _match_units_to_rows(
    row_labels: pd.Index, unit_labels: pd.Index | None, n_obs: int
) -> IntArray:
    """Return the table row of each unit of externally fitted models, by label or by position."""
    if unit_labels is not None and _contains_all_labels(row_labels, unit_labels):
        _validate_unambiguous_labels(row_labels, unit_labels)
        row_indices: IntArray = row_labels.get_indexer(unit_labels)
        return row_indices
    if len(row_labels) == n_obs:
        return np.arange(n_obs)
    raise InputError(
        f"The models were fitted to {n_obs:,} units, and the data have {len(row_labels):,} rows "
        "with groups and times, so the two cannot be matched.",
        hint="Pass the rows that the models were fitted to.",
    )
