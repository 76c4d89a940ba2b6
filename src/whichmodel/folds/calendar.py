"""The times of one series: their order, their regularity, their period, and their continuation."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray, BoolArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.capabilities.sequential import TIME_COLUMN
from whichmodel.core.table.columns import Categories
from whichmodel.core.table.dataset import Dataset, normalise_name
from whichmodel.core.table.dates import convert_compact_months, is_valid_date_column
from whichmodel.folds.declaration import find_date_level

ROW_NUMBERS = "The row numbers"
"""The subject that `find_times` gives if the table shows no time."""
_DAY = np.timedelta64(1, "D")
_COUNTER_NAME_PATTERN = re.compile(r"t|time|date|year|month|week|day|period|step|yyyymm(dd)?")
_SAMPLED_ROWS = 50
_NUMBER_TOLERANCE = 0.15
"""The relative error of a numeric spacing, such as that of months written as 1949.08."""
_MAX_CLOSURE_DAYS = 14
_MIN_OPEN_FRACTION = 0.85
_MAX_TRADING_WEEKDAYS = 6
_MIN_TRADING_WEEKDAYS = 5
_MAX_DAILY_PERIOD = 48
_PERIOD_BY_DAYS = {1: 7, 7: 52, 14: 26, 28: 13}


@dataclass(frozen=True, eq=False)
class Calendar:
    """Increasing times at a regular spacing.

    Attributes:
        times: Numbers or dates, one per step.
        spacing: The interval between steps or, with `steps_per_day`, between days.
        period: The number of steps in a year, a week or a day; 1 if there is no natural cycle.
        steps_per_day: The number of steps in each of the sessions that `spacing` separates.
    """

    times: AnyArray
    spacing: float | pd.Timedelta | pd.offsets.BaseOffset
    period: int = 1
    steps_per_day: int = 1

    @classmethod
    def from_times(cls, times: AnyArray, subject: str = "The times") -> Calendar:
        """Recognise the sorted `times`, or raise `InputError` if they are irregular."""
        if len(times) < 2:
            return cls(times, pd.Timedelta(days=1) if times.dtype.kind == "M" else 1.0)
        recognise = _recognise_dates if times.dtype.kind == "M" else _recognise_numbers
        result = recognise(times)
        if isinstance(result, Calendar):
            return result
        before, after = map(format_time, times[result.argmax() :][:2])
        raise InputError(
            f"{subject} are irregular: {after} follows {before}, which is not their usual spacing.",
            hint="A time-series model needs a row for every step. Add each absent step with an "
            "empty outcome, or give the row numbers as `time` (--time) to treat them as steps.",
        )

    def list_future_times(self, count: int) -> AnyArray:
        """Return the times of the next `count` steps. Future holidays are not known."""
        spacing = self.spacing
        if isinstance(spacing, float):
            return np.asarray(self.times[-1] + spacing * np.arange(1, count + 1))
        last_day = pd.DatetimeIndex(self.times[-self.steps_per_day :])
        day_count = -(-count // self.steps_per_day)
        try:
            future = [time + day * spacing for day in range(1, day_count + 1) for time in last_day]
            return np.array(pd.DatetimeIndex(future[:count]), dtype="datetime64[us]")
        except (ValueError, OverflowError) as error:
            raise InputError(f"{count:,} steps extend past the last representable date.") from error


def format_time(time: np.generic) -> str:
    """Format a number or a date, without the time of day if that is midnight."""
    if isinstance(time, np.datetime64):
        return str(pd.Timestamp(time)).removesuffix(" 00:00:00")
    return f"{time:.10g}"


def _find_unusual_increments(values: AnyArray) -> BoolArray:
    increments = np.diff(values)
    distinct, counts = np.unique(increments, return_counts=True)
    return np.asarray((increments != distinct[counts.argmax()]) | (increments == 0))


def _recognise_numbers(times: AnyArray) -> Calendar | BoolArray:
    """Return the calendar, or a mask of the irregular intervals."""
    increments = np.diff(times)
    is_irregular: BoolArray = np.abs(increments / np.median(increments) - 1) > _NUMBER_TOLERANCE
    if is_irregular.any():
        return is_irregular
    spacing = float(increments.mean())
    is_decimal_year = 1000 < times[0] < 3000
    periods = (count for count in (2, 4, 12, 52) if abs(count * spacing - 1) < 0.01)
    return Calendar(times, spacing, next(periods, 1) if is_decimal_year else 1)


def _recognise_dates(times: AnyArray) -> Calendar | BoolArray:
    if np.median(np.diff(times) / _DAY) < 0.9:
        return _recognise_intraday_times(times)
    # Rounding absorbs the changes of daylight saving time in dates that were converted to UTC.
    first_day = (times[0] + np.timedelta64(12, "h")).astype("datetime64[D]")
    days = first_day + np.round((times - times[0]) / _DAY).astype(int)
    typical_days = float(np.median(np.diff(days) / _DAY))
    is_irregular = _find_unusual_increments(days.astype(int))
    if typical_days > 27 and (is_irregular.any() or typical_days > 28):
        monthly = _recognise_months(times, days)
        if isinstance(monthly, Calendar) or is_irregular.any():
            return monthly
    if not is_irregular.any():
        spacing = pd.Timedelta(days=typical_days)
        return Calendar(times, spacing, _PERIOD_BY_DAYS.get(int(typical_days), 1))
    if typical_days == 7:  # A holiday may move a weekly observation by a day or two.
        is_irregular = _find_unusual_increments(np.round((days - days[0]) / (7 * _DAY)))
        return is_irregular if is_irregular.any() else Calendar(times, pd.Timedelta(days=7), 52)
    return _recognise_trading_days(times, days, is_irregular)


def _recognise_months(times: AnyArray, days: AnyArray) -> Calendar | BoolArray:
    for dates in (times, days):
        months = dates.astype("datetime64[M]").astype(int)
        if not (is_irregular := _find_unusual_increments(months)).any():
            step = int(months[1] - months[0])
            index = pd.DatetimeIndex(times)
            is_month_end = index.is_month_end[-1] and index.is_month_end.mean() > 0.5
            spacing = pd.offsets.MonthEnd(step) if is_month_end else pd.DateOffset(months=step)
            return Calendar(times, spacing, 1 if 12 % step else 12 // step)
    return is_irregular


def _recognise_trading_days(
    times: AnyArray, days: AnyArray, is_irregular: BoolArray
) -> Calendar | BoolArray:
    """Accept the days of a market that closes on the same weekdays, and on a few holidays."""
    weekday_counts = np.bincount(pd.DatetimeIndex(days).day_of_week, minlength=7)
    is_open = weekday_counts > 0.1 * weekday_counts.max()
    if not _MIN_TRADING_WEEKDAYS <= is_open.sum() <= _MAX_TRADING_WEEKDAYS:
        return is_irregular
    weekmask = is_open.astype(int).tolist()
    open_days = np.busday_count(days[:-1], days[1:], weekmask)
    is_long: BoolArray = np.diff(days) > _MAX_CLOSURE_DAYS * _DAY
    if is_long.any():
        return is_long
    if len(open_days) < _MIN_OPEN_FRACTION * open_days.sum():
        return np.asarray(open_days > 1)
    # A holiday shifts the later days' positions in the week, so that no weekly period remains.
    period = int(is_open.sum()) if (open_days == 1).all() else 1
    return Calendar(times, pd.offsets.CustomBusinessDay(weekmask=weekmask), period)


def _recognise_intraday_times(times: AnyArray) -> Calendar | BoolArray:
    """Accept a constant interval, or sessions of equal length on consecutive or trading days."""
    is_irregular = _find_unusual_increments(times.view(np.int64))
    if not is_irregular.any():
        spacing = pd.Timedelta(times[1] - times[0])
        counts = (pd.Timedelta(1, unit) / spacing for unit in ("D", "h", "min"))
        periods = (int(count) for count in counts if count.is_integer() and count <= 60)
        return Calendar(times, spacing, next(periods, 1))
    session_starts = np.append(0, np.flatnonzero(is_irregular) + 1)
    lengths = np.diff(session_starts, append=len(times))
    is_daily = np.diff(times[session_starts]).min() > np.timedelta64(22, "h")
    if len(lengths) < 3 or not is_daily or (lengths == lengths.max()).mean() < _MIN_OPEN_FRACTION:
        return is_irregular
    if not isinstance(days := _recognise_dates(times[session_starts]), Calendar):
        return is_irregular
    has_period = np.ptp(lengths) == 0 and lengths[0] <= _MAX_DAILY_PERIOD
    return Calendar(times, days.spacing, int(lengths[0]) if has_period else 1, int(lengths[-1]))


def read_times(data: Dataset, name: str) -> AnyArray:
    """Return column `name` as numbers or dates. A month such as 202403 becomes a date."""
    times = data.get_times(name)
    if times.dtype.kind == "f" and np.ptp(times // 100) > 0 and np.ptp(times) >= len(times):
        return convert_compact_months(times)
    return times


def find_times(table: Dataset, modelled_columns: Collection[str]) -> tuple[AnyArray, str]:
    """Return the time of each row where none was declared, and a subject for error messages.

    That is the dates in the index, the first column of dates, a counter with a name such as
    "year" whose values are regular, or else the row number.
    """
    if TIME_COLUMN in table.names:
        return table.get_times(TIME_COLUMN), "The times"
    if (level := find_date_level(table.labels)) is not None:
        return Dataset.of({"index": level}).get_times("index"), "The dates in the index"
    for name in table.names:
        if holds_dates(table, name):
            return table.get_times(name), f"The dates in {name!r}"
    modelled = set(map(normalise_name, modelled_columns))
    for name in (*table.names, *(item for item in table.labels.names if isinstance(item, str))):
        key = normalise_name(name)
        if _COUNTER_NAME_PATTERN.fullmatch(key) and key not in modelled:
            with suppress(InputError):
                times = read_times(table, name)
                is_distinct = len(np.unique(times)) == len(times) and not np.isnan(times).any()
                if is_distinct and (key not in ("t", "time") or np.all(times % 1 == 0)):
                    return times, f"The times in {name!r}"
                if is_distinct:  # It may be a measured duration, so it must prove regular.
                    Calendar.from_times(np.sort(times))
                    return times, f"The times in {name!r}"
    return np.arange(table.n_rows, dtype=float), ROW_NUMBERS


def holds_dates(table: Dataset, name: str) -> bool:
    try:
        sample = table.peek_column(name, _SAMPLED_ROWS)
    except InputError:
        return False
    if isinstance(sample, Categories):
        return bool(sample.levels) and is_valid_date_column(list(map(str, sample.levels)))
    return sample.dtype.kind == "M"


def sort_steps(data: Dataset, times: AnyArray, subject: str) -> tuple[Dataset, IntArray]:
    """Return the rows of `data` in time order with `TIME_COLUMN`, and their former indices.

    Raises:
        InputError: A time is missing or repeated, or the times are irregular.
    """
    if (is_missing := np.isnan(times)).any():
        raise InputError(
            f"{subject} lack a value in {data.format_row_location(is_missing.argmax())}."
        )
    order = np.argsort(times, kind="stable")
    times = times[order]
    if (is_repeated := times[1:] == times[:-1]).any():
        index = is_repeated.argmax()
        first, second = map(data.format_row_location, order[index : index + 2])
        raise InputError(
            f"{subject} are repeated: {first} and {second} both have {format_time(times[index])}.",
            hint="A time-series model takes one series, with one row for each time. Select one "
            "series, or aggregate the rows of each time.",
        )
    Calendar.from_times(times, subject)
    return data.take(order).with_columns({TIME_COLUMN: times}), order
