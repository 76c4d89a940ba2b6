"""The recognition of regular times, their period and their continuation."""

import numpy as np
import pandas as pd
import pytest
from diagnostic_helpers import get_diagnostic_codes
from numpy.testing import assert_allclose

import whichmodel as wm

WALK = wm.ARIMA("y", (0, 1, 0))
TRADING_DAYS = pd.bdate_range("2024-01-02", "2024-05-31").delete([9, 33, 62])
SESSIONS = pd.DatetimeIndex(
    [day + pd.Timedelta(hours=hour) for day in TRADING_DAYS[:9] for hour in range(10, 16)]
)


def build_table(times):
    return pd.DataFrame({"when": times, "y": np.random.default_rng(0).normal(size=len(times))})


@pytest.mark.parametrize(
    "times, period, next_time",
    [
        (pd.date_range("2000-01", periods=37, freq="ME"), 12, "2003-02-28"),
        (pd.date_range("2000-01", periods=30, freq="MS", tz="Europe/London"), 12, None),
        (pd.date_range("2000-01", periods=30, freq="BME"), 12, None),
        (pd.period_range("2000Q1", periods=20, freq="Q"), 4, "2005-01-01"),
        (pd.date_range("2000", periods=20, freq="YS"), 1, "2020-01-01"),
        (pd.date_range("2024-01-07", periods=20, freq="W"), 52, "2024-05-26"),
        (pd.date_range("2024-03-01", periods=60, tz="America/New_York"), 7, None),
        (pd.bdate_range("2024-01-01", periods=20), 5, "2024-01-29"),
        (TRADING_DAYS, 1, "2024-06-03"),
        (pd.date_range("2024", periods=60, freq="h"), 24, "2024-01-03 12:00"),
        (SESSIONS, 6, "2024-01-15 10:00"),
        ([100 * year + month for year in (2001, 2002) for month in range(1, 13)], 12, "2003-01-01"),
        ([f"{year}-{month:02}" for year in (2001, 2002) for month in range(1, 13)], 12, "2003-01"),
        ([f"{year} Q{number}" for year in range(2001, 2005) for number in (1, 2, 3, 4)], 4, "2005"),
        (np.round(1949 + np.arange(36) / 12, 2), 12, None),
    ],
)
def test_regular_times_give_period_and_next_time(times, period, next_time):
    data = build_table(times)
    fit = wm.fit(WALK, data[::-1], time="when")

    assert fit.calendar.period == period
    assert_allclose(fit.loglik, wm.fit(WALK, data[["y"]]).loglik)
    assert next_time is None or fit.forecast(1).table.index[0] == pd.Timestamp(next_time)


@pytest.mark.parametrize(
    "times, message",
    [
        (pd.date_range("2000", periods=30, freq="MS").delete(5), "2000-07-01 follows 2000-05-01"),
        (pd.date_range("2000", periods=30).delete(5), "2000-01-07 follows 2000-01-05"),
        (TRADING_DAYS.delete(slice(40, 60)), "irregular"),
        (pd.date_range("2000", periods=99, freq="h").delete([20, 50, 51]), "irregular"),
        ([1, 2, 3, 5, 6, 7], "5 follows 3"),
        (pd.to_datetime(["2000-01-01", "2000-01-02"] * 5), "row 0 and row 2 both have 2000-01-01"),
        ([1, 2, np.nan, 4, 5, 6], "lack a value in row 2"),
    ],
)
def test_irregular_or_repeated_times_are_refused(times, message):
    with pytest.raises(wm.InputError, match=message):
        wm.compare([WALK], build_table(times), time="when")


@pytest.mark.parametrize("layout", ["column", "text", "index", "year"])
def test_undeclared_times_order_the_rows(layout):
    data = build_table(pd.date_range("1980", periods=30, freq="YS"))
    table = {
        "column": data,
        "text": data.astype({"when": str}),
        "index": data.set_index("when"),
        "year": data.assign(when=data.when.dt.year).rename(columns={"when": "Year"}),
    }[layout]
    fit = wm.fit(WALK, table.sample(frac=1, random_state=0))

    assert_allclose(fit.loglik, wm.fit(WALK, data[["y"]]).loglik)
    assert get_diagnostic_codes(fit) == {"time_order"}
