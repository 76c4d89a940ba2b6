"""`python -m benchmarks.forecast_accuracy [DRAWS [SEED]]`: `search_arima` against R's auto.arima.

Each simulated series is forecast 1 to 12 steps ahead. The table gives the expected squared error
as a multiple of the true model's, and the expected coverage of the 95% intervals. Both are exact
given the forecast, because the true conditional distribution is known.
"""

import sys

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import ndtr

import whichmodel as wm
from benchmarks.timing import build_r_workload

HORIZON = 12
BURN_IN = 200
SEASONAL_LAG = np.eye(1, 13, 12)[0]
SEASONAL_DIFFERENCE = np.eye(1, 13)[0] - SEASONAL_LAG

# Each process has its AR polynomial with any differences, its MA polynomial, its length and period.
PROCESSES = {
    "AR(1)": ([1, -0.6], [1], 100, 1),
    "AR(1), persistent": ([1, -0.92], [1], 100, 1),
    "ARMA(2,1)": ([1, -0.5, 0.3], [1, 0.4], 200, 1),
    "MA(2)": ([1], [1, 0.6, 0.3], 60, 1),
    "Random walk": ([1, -1], [1], 100, 1),
    "ARIMA(0,1,1)": ([1, -1], [1, -0.6], 100, 1),
    "ARIMA(1,1,1)": ([1, -1.7, 0.7], [1, -0.3], 200, 1),
    "Airline": (
        np.convolve([1, -1], SEASONAL_DIFFERENCE),
        np.convolve([1, -0.4], SEASONAL_DIFFERENCE + 0.4 * SEASONAL_LAG),
        120,
        12,
    ),
    "ARIMA(1,0,0)(1,0,0)[4]": (np.convolve([1, -0.5], [1, 0, 0, 0, -0.6]), [1], 100, 4),
}


def measure_process(name: str, draw_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return the error ratio and the coverage of each program, with a row per series."""
    ar, ma, n, period = PROCESSES[name]
    shocks = np.pad(rng.standard_normal((draw_count, BURN_IN + n)), ((0, 0), (0, HORIZON)))
    series, means = np.split(10 + lfilter(ma, ar, shocks)[:, BURN_IN:], [n], axis=1)
    errors = np.sqrt(np.cumsum(lfilter(ma, ar, np.eye(1, HORIZON)[0]) ** 2))
    code = (
        "unname(lapply(d, function(y) { "
        f"f <- forecast(auto.arima(ts(y, frequency = {period})), {HORIZON}, level = 95); "
        "lapply(list(f$mean, f$lower, f$upper), as.numeric) }))"
    )
    run_peer = build_r_workload("library(forecast)", code, False, d=pd.DataFrame(series.T))
    forecasts = {"auto.arima": run_peer().output, "whichmodel": []}
    for y in series:
        result = wm.search_arima("y ~ 1", {"y": y}, period)
        table = result.fits[result.recommended].forecast(HORIZON).table
        forecasts["whichmodel"].append(table[["prediction", "low", "high"]].to_numpy().T)
    columns = {}
    for program, values in forecasts.items():
        bias, low, high = (np.moveaxis(values, 1, 0) - means) / errors
        columns["error", program] = 1 + np.mean(bias**2, axis=1)
        columns["coverage", program] = np.mean(ndtr(high) - ndtr(low), axis=1)
    return pd.DataFrame(columns).sort_index(axis="columns")


def main(draw_count: int = 40, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    draws = pd.concat({name: measure_process(name, draw_count, rng) for name in PROCESSES})
    table = draws.groupby(level=0, sort=False).mean()
    table.loc["All"] = draws.mean()
    differences = draws["error", "whichmodel"] - draws["error", "auto.arima"]
    print(table.round(3))
    print(f"Difference in the error ratio: {differences.mean():.3f} (SE {differences.sem():.3f})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
