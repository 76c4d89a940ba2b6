"""ARIMA fits against R, and against the dense Gaussian density."""

import numpy as np
import pandas as pd
import pytest
from diagnostic_helpers import get_diagnostic_codes
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.stats import multivariate_normal, t
from series_data import FROM_R, load_air_passengers, load_nile, simulate_quarters

import whichmodel as wm
from whichmodel.families.time_series.arima import likelihood

AIRLINE = wm.ARIMA("y ~ 1", (0, 1, 1), (0, 1, 1), 12)


def load_air_with_gaps():
    data = load_air_passengers()
    data.loc[[29, 30, 76, 143], "y"] = np.nan
    return data


def load_air_with_step():
    return load_air_passengers().assign(shift=lambda data: 1.0 * (data.index >= 60))


@pytest.mark.parametrize(
    "case, model, load_data",
    [
        ("airline", AIRLINE, load_air_passengers),
        ("gaps", AIRLINE, load_air_with_gaps),
        ("regressor", wm.ARIMA("y ~ shift", (2, 1, 0), (1, 1, 0), 12), load_air_with_step),
        ("nile_arma", wm.ARIMA("y", (1, 0, 1)), load_nile),
    ],
)
def test_fit_and_forecast_match_r(case, model, load_data):
    expected, fit = FROM_R[case], wm.fit(model, load_data())
    estimates = fit.estimates().iloc[:-1]
    future = {"shift": np.ones(14)} if case == "regressor" else None
    table = fit.forecast(14, data=future).table

    assert_allclose(fit.loglik, expected["loglik"], atol=1e-3)
    assert_allclose(estimates["estimate"], expected["coef"], rtol=2e-3, atol=1e-4)
    assert_allclose(estimates["se"], expected["se"], rtol=0.01)
    assert_allclose(table["prediction"], expected["mean"], rtol=2e-4)
    # Our intervals also allow for the error of the estimates.
    ratios = (table["high"] - table["low"]) / (2 * 1.96 * np.array(expected["forecast_se"]))
    assert 1 < ratios.min() <= ratios.max() < 1.1


@pytest.mark.parametrize("seed", range(3))
def test_restarts_find_maximum_that_r_misses(seed):
    fit = wm.fit(wm.ARIMA("y", (3, 0, 3)), {"y": FROM_R["sunspots"]}, seed=seed)

    assert fit.loglik > FROM_R["sunspots_loglik"] + 21


@pytest.mark.parametrize("gap_count", [0, 5, 50])
def test_loglik_equals_dense_gaussian_density(gap_count, rng):
    data = simulate_quarters(150)
    data.loc[rng.choice(150, gap_count, replace=False), "y"] = np.nan
    fit = wm.fit(wm.ARIMA("y ~ x", (1, 0, 1), (1, 0, 0), 4), data)
    ar, ma, seasonal_ar, mean, slope, variance = fit.estimates()["estimate"]

    polynomial = np.convolve([1, -ar], [1, 0, 0, 0, -seasonal_ar])
    responses = lfilter([1, ma], polynomial, np.eye(1, 3000)[0])
    covariance = variance * toeplitz(np.correlate(responses, responses, "full")[2999:3149])
    rows = data.dropna()
    density = multivariate_normal(mean + slope * rows.x, covariance[np.ix_(rows.index, rows.index)])
    assert fit.n_obs == 150 - gap_count
    assert_allclose(fit.loglik, density.logpdf(rows.y), rtol=1e-9)
    assert_allclose(fit.row_scores().sum(axis=0), 0, atol=0.05)


def test_gap_regressors_and_kalman_filter_give_same_maximum(monkeypatch):
    data = load_air_passengers()
    data.loc[[0, 4, 16, 30, 31], "y"] = np.nan
    expected = wm.fit(AIRLINE, data)
    monkeypatch.setattr(likelihood, "_MAX_GAP_COLUMNS", 0)

    assert expected.n_obs == 144 - 5 - 13
    assert_allclose(wm.fit(AIRLINE, data).loglik, expected.loglik, atol=1e-5)


def test_drift_forecast_has_exact_student_t_interval():
    data = load_nile()
    steps, leads = np.diff(data.y), np.arange(1, 6)
    table = wm.fit(wm.ARIMA("y", (0, 1, 0), constant=True), data).forecast(5, level=0.8).table

    margins = t.ppf(0.9, 98) * steps.std(ddof=1) * np.sqrt(leads + leads**2 / 99)
    assert list(table.index) == list(range(1971, 1976))
    assert_allclose(table["prediction"], data.y.iloc[-1] + leads * steps.mean())
    assert_allclose(table["high"] - table["prediction"], margins)


def test_transformed_outcome_adds_jacobian_and_forecasts_on_original_scale():
    data = load_air_passengers()
    logged = wm.fit(AIRLINE, data)
    fit = wm.fit(wm.ARIMA("log(passengers) ~ 1", (0, 1, 1), (0, 1, 1), 12), data)

    assert_allclose(fit.loglik, logged.loglik - data.y[13:].sum())
    table, expected = (item.forecast(3).table.drop(columns="se") for item in (fit, logged))
    assert_allclose(table, np.exp(expected), rtol=1e-6)


def test_regressor_that_differencing_removes_is_not_counted():
    data = load_air_passengers().assign(month=lambda data: data.date.dt.month)
    fit = wm.fit(wm.ARIMA("y ~ factor(month)", (0, 1, 1), (0, 1, 1), 12), data)

    assert (fit.n_params, get_diagnostic_codes(fit)) == (3, {"rank_deficient"})
    assert_allclose(fit.loglik, FROM_R["airline"]["loglik"], atol=1e-3)


def test_new_rows_continue_the_fitted_series():
    data = load_air_passengers()
    fit, later = wm.fit(AIRLINE, data[:120]), data[120:]

    assert_allclose(fit.log_density(later), fit.log_density(data)[120:])
    assert_allclose(fit.predict(later[::-1]), fit.predict(data)[120:][::-1])
    assert_allclose(fit.predict(later[["date"]]), fit.forecast(24).table["prediction"])
    assert_allclose(fit.predict(later[["date"]], interval=True), fit.forecast(24).table)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("y ~ 1", (1, 0)), "order must be three whole numbers"),
        (("y ~ 1", (1, -1, 0)), "0 or more"),
        (("y ~ 1", (1, 0, 0), (0, 1, 1)), "needs a period"),
        (("y ~ 1", (1, 0, 0), (0, 1, 1, 12)), "fourth number as `period`"),
        (("y ~ offset(x)", (1, 0, 0)), "no offset"),
        (("y ~ (1 | x)", (1, 0, 0)), "no random effect"),
        (("y ~ lag(y, 1)", (1, 0, 0)), "raise p in `order`"),
        (("y ~ (1 | g)", (1, 0, 0)), "no random effect"),
        (("y ~ log(y)", (1, 0, 0)), "on both sides"),
    ],
)
def test_invalid_specification_is_refused(arguments, message):
    with pytest.raises(wm.InputError, match=message):
        wm.ARIMA(*arguments)


@pytest.mark.parametrize(
    "model, y, message",
    [
        (AIRLINE, np.arange(15.0) ** 1.5, "has 15 values, and the model needs at least 17"),
        (wm.ARIMA("y", (1, 0, 0)), np.ones(20), "constant"),
        (wm.ARIMA("y", (0, 1, 0), constant=True), np.arange(20.0), "reproduce the outcome exactly"),
        (wm.ARIMA("log(y)", (1, 0, 0)), np.arange(20.0), "row 0"),
    ],
)
def test_unusable_series_is_refused(model, y, message):
    with pytest.raises(wm.InputError, match=message):
        wm.fit(model, pd.DataFrame({"y": y}))


def test_forecast_with_regressors_needs_their_future_values():
    fit = wm.fit(wm.ARIMA("y ~ x", (1, 0, 0)), simulate_quarters())

    with pytest.raises(wm.InputError, match="future values of 'x'"):
        fit.forecast(2)
    with pytest.raises(wm.InputError, match="'x' is missing in row 1"):
        fit.forecast(data={"x": [1, np.nan]})
