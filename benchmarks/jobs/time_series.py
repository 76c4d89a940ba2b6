"""Exhaustive ARIMA searches, against R's forecast and, where it is installed, statsforecast.

The peers test for the differencing orders and search the others. whichmodel searches all of them.
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import whichmodel as wm
from benchmarks.timing import Benchmark, Workload, build_r_workload, register_job

AIR_PASSENGERS = Path(__file__).parents[2] / "tests" / "time_series" / "air_passengers.csv"
SEASONAL_TITLE = "Exhaustive seasonal ARIMA search, log AirPassengers"


def load_log_passengers() -> pd.DataFrame:
    return pd.DataFrame({"y": np.log(pd.read_csv(AIR_PASSENGERS).passengers)})


def is_likelihood_no_worse(result: wm.Comparison, peer: list[float]) -> bool:
    """`peer` is p, q, P, Q, period, d, D and the log-likelihood of the peer's choice."""
    p, q, seasonal_p, seasonal_q, _, d, seasonal_d, loglik = peer
    orders = (p, d, q, seasonal_p, seasonal_d, seasonal_q)
    logliks = [
        np.nansum(fit.estimate.log_densities)
        for fit in result.fits.values()
        if (*fit.candidate.order, *fit.candidate.seasonal_order) == orders
    ]
    return bool(max(logliks, default=-np.inf) > loglik - 0.01)


def build_search_benchmark(data: pd.DataFrame, period: int, run_peer: Workload) -> Benchmark:
    def run_whichmodel() -> wm.Comparison:
        result = wm.search_arima("y ~ 1", data, period, n_jobs=1)
        result.best("aicc")
        return result

    return Benchmark(run_whichmodel, run_peer, is_likelihood_no_worse)


def build_auto_arima_benchmark(data: pd.DataFrame, period: int) -> Benchmark:
    code = (
        f"f <- auto.arima(ts(d$y, frequency = {period}), stepwise = FALSE, approximation = FALSE); "
        "c(f$arma, f$loglik)"
    )
    run_peer = build_r_workload("library(forecast)", code, warm_up=False, d=data)
    return build_search_benchmark(data, period, run_peer)


@register_job(SEASONAL_TITLE, "auto.arima (R)", 30)
def build_seasonal_benchmark() -> Benchmark:
    return build_auto_arima_benchmark(load_log_passengers(), 12)


def build_statsforecast_benchmark() -> Benchmark:
    from statsforecast.models import AutoARIMA

    data = load_log_passengers()

    def run_peer() -> list[float]:
        search = AutoARIMA(season_length=12, stepwise=False, approximation=False)
        model = search.fit(data.y.to_numpy()).model_
        return [*model["arma"], model["loglik"]]

    return build_search_benchmark(data, 12, run_peer)


if find_spec("statsforecast"):  # It requires pandas 2, and so is not in the `bench` extra.
    register_job(SEASONAL_TITLE, "statsforecast", 15)(build_statsforecast_benchmark)


@register_job("Exhaustive ARIMA search, n=2,000", "auto.arima (R)", 8)
def build_long_series_benchmark() -> Benchmark:
    shocks = np.random.default_rng(0).normal(size=2200)
    y = 10 + lfilter([1, 0.4], [1, -0.5, 0.3], shocks)[200:]
    return build_auto_arima_benchmark(pd.DataFrame({"y": y}), 1)
