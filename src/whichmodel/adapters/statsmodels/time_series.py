"""Convert statsmodels' time-series results to our own fits of the same models and series.

Their likelihoods differ in how they start, and their optimisers can stop short, so only the
specification and the data are read.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.core.capabilities.sequential import TIME_COLUMN
from whichmodel.core.model import Fit
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.time_series.arima.candidate import ARIMA
from whichmodel.families.time_series.autoregression import Autoregression
from whichmodel.families.time_series.candidate import TimeSeriesModel
from whichmodel.families.time_series.ets.candidate import ETS
from whichmodel.folds.calendar import Calendar, find_times
from whichmodel.formulas.syntax import quote_name

_KIND_BY_COMPONENT = {None: "N", "add": "A", "mul": "M"}
_REPORTED_DIFFERENCE = 0.1


def convert_time_series(result: Any) -> Fit:
    """Refit the model of an ARIMA, SARIMAX, AutoReg or ETSModel `result`.

    Raises:
        InputError: The model has an option that our families lack.
    """
    model, class_name = result.model, type(result.model).__name__
    if getattr(result, "fixed_params", None):
        raise _build_option_error(class_name, "fixed parameters")
    endog = model.orig_endog if class_name == "SARIMAX" else model.data.orig_endog
    table = pd.DataFrame(endog).astype(float)
    outcome = name if isinstance(name := table.columns[0], str) else "y"
    table.columns = pd.Index([outcome])
    candidate: TimeSeriesModel
    if class_name == "ETSModel":
        candidate = _convert_ets(model, outcome)
    elif class_name == "AutoReg":
        candidate, table = _convert_autoregression(model, table)
    else:
        candidate, table = _convert_arima(model, class_name, table)
    fit = candidate.fit(_add_times(Dataset.of(table)), 0)
    if abs(fit.loglik - result.llf) > _REPORTED_DIFFERENCE:
        message = (
            f"The model was refitted. Its log-likelihood alone is {fit.loglik:,.2f}, where "
            f"statsmodels has {result.llf:,.2f}."
        )
        fit.diagnostics += (Diagnostic("rebuilt", message),)
    return fit


def _build_option_error(class_name: str, option: str) -> InputError:
    return InputError(
        f"A statsmodels {class_name} with {option} is not a model that whichmodel can score.",
        hint="Refit it without that option.",
    )


def _add_times(data: Dataset) -> Dataset:
    """Keep the order of the rows, with the dates of their index if those are regular."""
    times = np.arange(data.n_rows, dtype=float)
    with suppress(InputError):
        dates = find_times(data.select_columns(()), ())[0]
        if (dates[1:] > dates[:-1]).all():
            times = Calendar.from_times(dates).times
    return data.with_columns({TIME_COLUMN: times})


def _join_regressors(table: pd.DataFrame, *blocks: object) -> pd.DataFrame:
    """Append the columns of `blocks` by position, under names that are distinct."""
    table = table.copy()
    for block in blocks:
        for name, column in pd.DataFrame(block).items():
            name = name if isinstance(name, str) else f"x{table.shape[1]}"
            while name in table:
                name += "_"
            table[name] = column.to_numpy(float)
    return table


def _write_formula(table: pd.DataFrame, has_intercept: bool) -> str:
    outcome, *regressors = map(quote_name, table.columns)
    terms = regressors if has_intercept else ["0", *regressors]
    return f"{outcome} ~ {' + '.join(terms) or '1'}"


def _remove_constant(table: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    names = [name for name in table.columns[1:] if np.ptp(table[name]) == 0 and table[name].any()]
    return table.drop(columns=names), bool(names)


def _convert_ets(model: Any, outcome: str) -> ETS:
    if model.initialization_method == "known":
        raise _build_option_error("ETSModel", 'initialization_method="known"')
    # Fitting adds equal bounds for each parameter that the model lacks or initialises itself.
    if any(low != high for low, high in model.bounds.values()):
        raise _build_option_error("ETSModel", "bounds")
    error, trend, season = (
        _KIND_BY_COMPONENT[component] for component in (model.error, model.trend, model.seasonal)
    )
    return ETS(outcome, error, trend, season, bool(model.damped_trend), model.seasonal_periods)


def _convert_autoregression(model: Any, table: pd.DataFrame) -> tuple[Autoregression, pd.DataFrame]:
    # No public attribute has the trend and seasonal terms.
    table = _join_regressors(table, model._deterministics.in_sample(), model.data.orig_exog)
    table, has_intercept = _remove_constant(table)
    lags = tuple(map(int, model.ar_lags or ()))
    return Autoregression(_write_formula(table, has_intercept), lags, int(model.hold_back)), table


def _convert_arima(model: Any, class_name: str, table: pd.DataFrame) -> tuple[ARIMA, pd.DataFrame]:
    for option in ("measurement_error", "time_varying_regression", "state_regression"):
        if getattr(model, option):
            written = "mle_regression=False" if option == "state_regression" else f"{option}=True"
            raise _build_option_error(class_name, written)
    p, d, q = model.k_ar_params, model.order[1], model.k_ma_params
    seasonal_p, seasonal_q = model.k_seasonal_ar_params, model.k_seasonal_ma_params
    seasonal_d, period = model.seasonal_order[1::2]
    degrees = (model.k_ar, model.k_ma, model.k_seasonal_ar, model.k_seasonal_ma)
    if degrees != (p, q, period * seasonal_p, period * seasonal_q):
        raise _build_option_error(class_name, "only some lags in its order")
    exog = model.orig_exog if class_name == "SARIMAX" else model.data.orig_exog
    table, constant = _remove_constant(_join_regressors(table, exog))
    constant = constant and not d + seasonal_d
    if class_name == "SARIMAX":
        constant |= _add_trend_powers(table, model.polynomial_trend, d + seasonal_d)
    elif d + seasonal_d == 1 and model.trend == "t":
        table, constant = table.drop(columns=table.columns[1]), True
    orders = (p, d, q), (seasonal_p, seasonal_d, seasonal_q)
    return ARIMA(_write_formula(table, True), *orders, max(period, 1), constant), table


def _add_trend_powers(table: pd.DataFrame, terms: Sequence[float], difference_count: int) -> bool:
    """Add the regressors whose differences are the trend; return whether it has a constant."""
    powers = np.flatnonzero(terms).tolist()
    if powers != list(range(len(powers))):
        raise _build_option_error("SARIMAX", "a trend that lacks its lower powers")
    for power in powers[1:]:
        table[f"trend^{power}"] = np.arange(1.0, len(table) + 1) ** (power + difference_count)
    return bool(powers)
