"""Serial dependence in the residuals, along a time column or in row order.

Independent rows also give correlated neighbours: sorting by a column turns any lack of fit in that
column into a trend, and sorting by the outcome orders the residuals directly.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.comparison.dependence.columns import (
    UnitColumns,
    convert_to_numbers,
    encode_groups,
    is_time_name,
)
from whichmodel.comparison.dependence.residuals import Residuals
from whichmodel.comparison.dependence.statistics import (
    MIN_CORRELATION,
    compute_group_means,
    compute_lag_correlation,
    find_serial_correlation,
    is_correlated_beyond_trend,
)
from whichmodel.core.table.columns import Categories, Column
from whichmodel.core.table.dates import is_date_like

MIN_STEPS = 20
_MAX_TESTED_STEPS = 20_000
_MIN_MONOTONE_FRACTION = 0.9
_MAX_MISSING_FRACTION = 0.1
_MIN_ROWS_PER_LEVEL = 4
_MIN_TREND_DEGREE, _MAX_TREND_DEGREE, _ROWS_PER_TREND_DEGREE = 3, 7, 20
_MIN_REMAINDER_FRACTION = 0.1
"""A series that the polynomial fits more closely is a smooth curve."""
_MAX_TIME_COLUMNS = 3


@dataclass(frozen=True, eq=False)
class TimeColumn:
    name: str
    times: AnyArray
    steps: IntArray
    """0 for the earliest time, 1 for the next, and so on."""
    n_steps: int


def list_time_columns(columns: UnitColumns) -> list[TimeColumn]:
    """Return the columns that hold dates or are named as times, the finest first."""
    date_names = [name for name, sample in columns.samples.items() if _has_dates(sample)]
    names = dict.fromkeys((*date_names, *filter(is_time_name, columns.samples)))
    time_columns = []
    for name in list(names)[:_MAX_TIME_COLUMNS]:
        with suppress(InputError):
            times = columns.get_times(name)
            if (missing_fraction := np.isnan(times).mean()) > _MAX_MISSING_FRACTION:
                continue
            if missing_fraction:  # A row without a time is placed with its neighbour.
                times = pd.Series(times).ffill().bfill().to_numpy()
            steps = _convert_to_steps(times)
            time_columns.append(TimeColumn(name, times, steps, int(steps.max()) + 1))
    return sorted(time_columns, key=lambda column: -column.n_steps)


def _has_dates(column: Column) -> bool:
    if isinstance(column, Categories):
        return bool(column.levels) and is_date_like(str(column.levels[0]))
    return column.dtype.kind == "M"


def _convert_to_steps(times: AnyArray) -> IntArray:
    values = times.view(np.int64) if times.dtype.kind == "M" else times
    if (values[1:] >= values[:-1]).all():
        return np.append(0, np.cumsum(values[1:] != values[:-1]))
    return np.unique(values, return_inverse=True)[1]


def find_correlation_over_time(
    residuals: Residuals, time: TimeColumn, columns: UnitColumns
) -> float | None:
    """Return the lag-1 correlation of the mean residual at each time, if it shows dependence."""
    if time.n_steps < MIN_STEPS:
        return None
    units = np.flatnonzero(time.steps < _MAX_TESTED_STEPS)
    steps = time.steps[units]
    series = compute_group_means(residuals.values[units], steps)
    if find_serial_correlation(series) is None:
        return None
    predictors = {
        name: compute_group_means(values[units], steps)
        for name, values in columns.predictors.items()
    }
    if time.n_steps == len(time.steps):
        series = _subtract_level_means(series, predictors.values())
    if (correlation := find_serial_correlation(series)) is None:
        return None
    if _is_calendar_series(time):
        return correlation
    one_run = np.zeros(len(series), dtype=np.intp)
    key = next((values for values in predictors.values() if _is_monotone(values, one_run)), None)
    # A mere trend along a date of birth, say, matters only if a predictor varies slowly too.
    if key is None and any(
        compute_lag_correlation(values) > 2 * MIN_CORRELATION for values in predictors.values()
    ):
        return correlation
    has_unique_times = time.n_steps == len(time.steps)
    if key is not None and has_unique_times and _is_correlated_along_counter(series, key):
        return correlation
    positions = np.arange(len(series), dtype=float) if key is None else key
    is_dependent = is_correlated_beyond_trend(series, positions, np.bincount(one_run))
    return correlation if is_dependent else None


def _is_calendar_series(time: TimeColumn) -> bool:
    """Return whether there are regular dates or years. Along those, a trend is dependence too."""
    times = time.times[:_MAX_TESTED_STEPS]
    is_calendar = times.dtype.kind == "M" or "year" in time.name.lower()
    return (
        is_calendar
        and _is_evenly_spaced(np.unique(times).astype(float))
        and (np.ptp(np.bincount(time.steps)) == 0)
    )


def _is_evenly_spaced(values: FloatArray) -> bool:
    """Allow for months of different lengths, and for weekends."""
    increments = np.abs(np.diff(values))
    return bool(np.isclose(increments, np.nanmedian(increments), rtol=0.12, atol=0).mean() > 0.7)


def find_correlation_in_row_order(residuals: Residuals, columns: UnitColumns) -> float | None:
    """Return the residuals' lag-1 correlation, if the sorting of the rows does not explain it."""
    series = residuals.values[:_MAX_TESTED_STEPS]
    if find_serial_correlation(series) is None:
        return None
    n = len(series)
    numbers = {name: convert_to_numbers(item) for name, item in columns.iterate_leading_units(n)}
    runs = _find_sorted_runs(numbers, n)
    outcome = residuals.outcome[:n]
    if _is_monotone(outcome, runs) or _count_runs(outcome) == len(np.unique(outcome)) <= n / 2:
        return None
    series = series - compute_group_means(series, runs)[runs]
    series = _subtract_level_means(series, (item[:n] for item in columns.predictors.values()))
    if (correlation := find_serial_correlation(series)) is None:
        return None
    for key in _iterate_sort_keys(numbers, columns.predictors, runs):
        if not (
            _is_correlated_along_counter(series, key)
            or is_correlated_beyond_trend(series, key, np.bincount(runs))
        ):
            return None
    return correlation


def _is_correlated_along_counter(series: FloatArray, key: FloatArray) -> bool:
    """Return whether `key` counts the rows, and `series` is correlated about a polynomial in it.

    Consecutive integers are usually a time index. One polynomial for the whole series then removes
    the trend, and leaves the slow dependence that `is_correlated_beyond_trend` would absorb.
    """
    if not (np.abs(np.diff(key)) == 1).all() or np.ptp(key) != len(key) - 1:
        return False
    degree = int(np.clip(len(key) // _ROWS_PER_TREND_DEGREE, _MIN_TREND_DEGREE, _MAX_TREND_DEGREE))
    remainders = series - np.polynomial.Legendre.fit(key, series, degree)(key)
    has_noise = remainders.var() > _MIN_REMAINDER_FRACTION * series.var()
    return bool(has_noise and find_serial_correlation(remainders) is not None)


def _iterate_sort_keys(
    numbers: Mapping[str, FloatArray], predictors: Mapping[str, FloatArray], runs: IntArray
) -> Iterator[FloatArray]:
    """Yield the columns that are sorted within `runs`, except unused row numbers and clocks."""
    for name, values in numbers.items():
        if _is_monotone(values, runs) and (name in predictors or not _is_evenly_spaced(values)):
            yield pd.Series(values).ffill().bfill().to_numpy()


def _find_sorted_runs(numbers: Mapping[str, FloatArray], n: int) -> IntArray:
    """Return a code per run of rows that tie in the columns by which the table is sorted."""
    runs = np.zeros(n, dtype=np.intp)
    for values in sorted(numbers.values(), key=_count_runs):
        is_boundary = (np.diff(runs) != 0) | (values[1:] != values[:-1])
        if (run_count := is_boundary.sum() + 1) <= n / 2:
            cells = runs * n + encode_groups(values)
            if len(np.unique(cells)) == run_count:
                runs = np.append(0, np.cumsum(is_boundary))
    return runs


def _count_runs(values: FloatArray) -> int:
    return int(np.count_nonzero(values[1:] != values[:-1])) + 1


def _is_monotone(values: FloatArray, runs: IntArray) -> bool:
    """Return whether nearly all changes of `values` within `runs` have one sign."""
    increments = np.diff(values)[np.diff(runs) == 0]
    n_up, n_down = np.count_nonzero(increments > 0), np.count_nonzero(increments < 0)
    return bool(n_up + n_down and max(n_up, n_down) >= _MIN_MONOTONE_FRACTION * (n_up + n_down))


def _subtract_level_means(series: FloatArray, predictors: Iterable[FloatArray]) -> FloatArray:
    """Remove any lack of fit in the predictors whose values repeat, and in their combinations."""
    n = len(series)
    cells = np.zeros(n, dtype=np.intp)
    for codes in map(encode_groups, predictors):
        if _MIN_ROWS_PER_LEVEL * (codes.max() + 1) <= n:
            crossed = np.unique(cells * n + codes, return_inverse=True)[1]
            if 2 * (crossed.max() + 1) <= n:
                cells = codes = crossed
            series = series - compute_group_means(series, codes)[codes]
    return series
