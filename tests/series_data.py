"""The series that the tests of the time-series families share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

DIRECTORY = Path(__file__).parent / "time_series"
FROM_R = json.loads((DIRECTORY / "from_r.json").read_text())


def load_air_passengers():
    """Monthly totals of airline passengers, 1949 to 1960 (Box and Jenkins 1976, series G)."""
    data = pd.read_csv(DIRECTORY / "air_passengers.csv", parse_dates=["date"])
    return data.assign(y=np.log(data.passengers))


def load_nile():
    """The annual flow of the Nile at Aswan, 1871 to 1970 (Cobb 1978)."""
    return pd.DataFrame({"year": range(1871, 1971), "y": np.array(FROM_R["nile"], dtype=float)})


def simulate_quarters(n=80, seed=0, seasonality=1):
    """A positive quarterly series `y` with ARMA(1, 1) errors, and its regressor `x`."""
    rng = np.random.default_rng(seed)
    x, errors = rng.normal(size=n), lfilter([1, 0.4], [1, -0.6], rng.normal(size=n + 50))[50:]
    y = 30 + x + errors + seasonality * np.resize([1.0, -1.0, 0.5, -0.5], n)
    return pd.DataFrame({"date": pd.date_range("1990", periods=n, freq="QS"), "x": x, "y": y})


def simulate_garch(n, seed):
    """GARCH(1, 1) returns with omega 0.05, alpha 0.15 and beta 0.8, and t errors on 7 df."""
    y, variance = np.random.default_rng(seed).standard_t(7, n) * np.sqrt(5 / 7), 1.0
    for step in range(n):
        y[step] *= np.sqrt(variance)
        variance = 0.05 + 0.15 * y[step] ** 2 + 0.8 * variance
    return y


def simulate_regimes(n, seed):
    """Calm spells of 50 steps and SD 1, and volatile ones of 25 steps and SD 3, with their mask."""
    rng = np.random.default_rng(seed)
    durations = rng.geometric(np.resize([0.02, 0.04], n))
    is_volatile = np.repeat(np.arange(n) % 2 == 1, durations)[:n]
    return rng.normal(size=n) * (1 + 2 * is_volatile), is_volatile
