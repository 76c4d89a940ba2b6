"""Invariants of every time-series family. A new family adds one entry to `SERIES_FAMILIES`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri
from series_data import simulate_quarters

import whichmodel as wm
from whichmodel.families.time_series.autoregression import Autoregression
from whichmodel.families.time_series.selection import ArimaSearch, EtsSearch

SERIES_FAMILIES = {
    "ARIMA": wm.ARIMA("log(y) ~ scale(x)", (1, 1, 1), (0, 1, 0), 4),
    "additive ETS": wm.ETS("y", "A", "A", "A", True, 4),
    "multiplicative ETS": wm.ETS("y", "M", "N", "M", period=4),
    "GARCH": wm.GARCH("y"),
    "hidden Markov": wm.HiddenMarkov(2, "y"),
    "autoregression": Autoregression("y ~ x", (1, 4), 4),
    "ARIMA search": ArimaSearch("y ~ 1", 4, 2),
    "ETS search": EtsSearch("y", 1),
}

pytestmark = pytest.mark.parametrize("model", SERIES_FAMILIES.values(), ids=SERIES_FAMILIES)


def forecast_folds(model, data, horizon):
    """Return the held-out densities and points of the last 20 rows."""
    folds = wm.WalkForward(2, test_size=10)
    result = wm.compare(model, data, criteria="cv,cv_mse", folds=folds, horizon=horizon, n_jobs=1)
    (forecast,) = result.state.held_out.forecasts.values()
    return forecast.log_density, forecast.point


@pytest.mark.parametrize("horizon, seed", [(1, 0), (3, 1)])
def test_later_value_changes_no_earlier_forecast(model, horizon, seed):
    data, rng = simulate_quarters(seed=seed), np.random.default_rng(seed)
    first_changed = rng.integers(2, 15)
    changed = data.copy()
    changed.loc[60 + first_changed :, "y"] *= rng.uniform(1.1, 1.5, 20 - first_changed)

    (densities, points), (new_densities, new_points) = (
        forecast_folds(model, rows, horizon) for rows in (data, changed)
    )

    unaffected_count = first_changed + horizon
    assert_array_equal(new_densities[:first_changed], densities[:first_changed])
    assert_allclose(new_points[:unaffected_count], points[:unaffected_count], rtol=1e-12)
    has_constant_mean = isinstance(model, wm.GARCH)
    assert (new_points[unaffected_count] == points[unaffected_count]) == has_constant_mean


def test_change_of_units_shifts_loglik_by_its_jacobian(model):
    data = simulate_quarters()
    fit, rescaled = (wm.fit(model, rows) for rows in (data, data.assign(y=1e6 * data.y)))

    assert rescaled.n_params == fit.n_params
    assert_allclose(rescaled.loglik, fit.loglik - fit.n_obs * np.log(1e6), atol=2e-3)


def test_log_density_follows_dates_and_sums_to_loglik(model):
    data = simulate_quarters()
    shuffled = data.sample(frac=1, random_state=0)
    fit = wm.fit(model, shuffled)

    assert_allclose(fit.log_density(data).sum(), fit.loglik)
    assert_allclose(fit.log_density(shuffled), fit.log_density(data)[shuffled.index])
    assert sum(fit.breakdown.values()) == fit.n_params


def test_simulated_series_follows_the_one_step_forecasts(model, rng):
    fit = wm.fit(model, simulate_quarters())
    series = [fit.simulate(None, np.random.default_rng(seed)) for seed in range(10)]

    process, parameters, residuals = fit.estimate.process, fit.estimate.parameters, []
    for steps in map(fit.encoder.read_series, series):
        predictive = process.predict_steps(parameters, steps, fit.steps, 1, rng)
        residuals.append(ndtri(predictive.compute_probabilities(steps.y[fit.steps])))
    # Forecasts are a little wider than the fit, to allow for the error of the estimates.
    assert abs(np.mean(residuals)) < 0.1 and 0.82 < np.std(residuals) < 1.06
    assert fit.simulate(200, np.random.default_rng(0)).n_rows == 200
