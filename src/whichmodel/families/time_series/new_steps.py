"""The rows that a fitted model is applied to: another series, or the continuation of its own."""

import numpy as np
import pandas as pd

from whichmodel.base.arrays import IntArray
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.core.table.columns import get_missing_mask
from whichmodel.core.table.dataset import Dataset, DataSource, find_matching_names
from whichmodel.families.time_series.series import Series, SeriesEncoder
from whichmodel.folds.calendar import Calendar, find_times, sort_steps
from whichmodel.reading.tables import load_rows


def read_new_steps(
    encoder: SeriesEncoder, calendar: Calendar, source: DataSource, purpose: str
) -> tuple[Series, IntArray]:
    """Return the series that holds the rows of `source`, and the step of each row in it.

    The rows continue the training series if they have no outcome, or if their times follow it.
    """
    columns = (*encoder.outcome_columns, *encoder.regressor_columns)
    table = load_rows(source, purpose, columns)
    if not table.n_rows:
        raise InputError(f"{purpose} needs at least one row.")
    times, subject = find_times(table, encoder.outcome_columns)
    if (fitted_steps := _match_fitted_rows(encoder, table)) is not None:
        times = calendar.times[fitted_steps]
    data, order = sort_steps(_select_model_columns(encoder, table), times, subject)
    series, steps = encoder.read_series(data), np.argsort(order)
    first_time = times[order[0]]
    is_later = times.dtype == calendar.times.dtype and first_time > calendar.times[-1]
    if is_later:
        Calendar.from_times(np.append(calendar.times, first_time), "The fitted and the new times")
    if is_later or not series.is_observed.any():
        return encoder.series.append_steps(series), steps + encoder.series.step_count
    return series, steps


def _match_fitted_rows(encoder: SeriesEncoder, table: Dataset) -> IntArray | None:
    """If `table` is the fitted series, return each row's step, which `time` may have decided."""
    fitted, name = encoder.data, encoder.outcome_columns[0]
    if table.n_rows != fitted.n_rows or not find_matching_names(name, table.names):
        return None
    if not (fitted.labels.is_unique and fitted.labels.nlevels == table.labels.nlevels):
        return None
    steps: IntArray = fitted.labels.get_indexer(table.labels)
    is_same = np.array_equal(table.numbers(name), fitted.numbers(name)[steps], equal_nan=True)
    return steps if is_same and steps.min() >= 0 else None


def _select_model_columns(encoder: SeriesEncoder, table: Dataset) -> Dataset:
    """Return the model's columns of `table`, in which an absent outcome is missing."""
    present = [name for name in encoder.outcome_columns if find_matching_names(name, table.names)]
    absent = [name for name in encoder.outcome_columns if name not in present]
    data = table.select_columns((*present, *encoder.regressor_columns))
    return data.with_columns({name: np.full(table.n_rows, np.nan) for name in absent})


def read_future_steps(
    encoder: SeriesEncoder, count: int | None, source: DataSource | None
) -> Series:
    """Return the training series followed by `count` gaps, with the regressors in `source`."""
    if source is None:
        if encoder.regressor_columns:
            names = format_list(map(repr, encoder.regressor_columns))
            raise InputError(
                f"A forecast needs future values of {names}.",
                hint="Give a table with one row for each future step as `data` (--future).",
            )
        data = Dataset({}, pd.RangeIndex(count or 0))
    else:
        table = load_rows(source, "A forecast", encoder.regressor_columns)
        if table.n_rows < (count or 1):
            raise InputError(
                f"A forecast of {format_count(count or 1, 'step')} needs as many rows of `data`, "
                f"not {table.n_rows:,}."
            )
        regressors = table.select_columns(encoder.regressor_columns)
        data = sort_steps(regressors, *find_times(table, encoder.outcome_columns))[0]
        data = data.take(np.arange(count or data.n_rows))
        for name in encoder.regressor_columns:
            if (is_missing := get_missing_mask(data[name])).any():
                location = data.format_row_location(is_missing.argmax())
                raise InputError(f"The future regressor {name!r} is missing in {location}.")
    return encoder.series.append_steps(encoder.read_series(_select_model_columns(encoder, data)))
