"""ETS fits against R's forecast package, and against their recursions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from series_data import FROM_R, load_air_passengers, load_nile, simulate_quarters

import whichmodel as wm


def test_simple_smoothing_matches_r():
    fit, expected = wm.fit(wm.ETS("y"), load_nile()), FROM_R["nile_ets"]

    assert (fit.n_obs, fit.n_params) == (100, expected["k"])
    assert_allclose(fit.loglik, expected["loglik"], atol=1e-3)
    assert_allclose(fit.forecast(14).table["prediction"], expected["mean"], rtol=1e-3)


def test_damped_multiplicative_model_reaches_at_least_r_likelihood():
    model, expected = wm.ETS("passengers", "M", "A", "M", True, 12), FROM_R["air_ets"]
    fit = wm.fit(model, load_air_passengers())

    assert fit.n_params == expected["k"]
    assert expected["loglik"] <= fit.loglik < expected["loglik"] + 5
    assert_allclose(fit.forecast(14).table["prediction"], expected["mean"], rtol=0.03)


def test_multiplicative_loglik_follows_the_recursion():
    data = simulate_quarters()
    fit = wm.fit(wm.ETS("y", "M", "M", "M", True, 4), data)
    alpha, beta, gamma, phi, level, trend, *seasons, variance = fit.estimates()["estimate"]

    assert_allclose(np.mean(seasons), 1)
    expected = []
    for step, y in enumerate(data.y):
        mean = level * trend**phi * seasons[step % 4]
        expected.append(norm.logpdf(y, mean, mean * np.sqrt(variance)))
        error = y / mean - 1
        level, trend = level * trend**phi * (1 + alpha * error), trend**phi * (1 + beta * error)
        seasons[step % 4] *= 1 + gamma * error
    assert_allclose(fit.pointwise, expected)


@pytest.mark.parametrize("error", ["A", "M"])
def test_interval_width_grows_as_for_a_local_level(error):
    """The variance at lead h is 1 + (h - 1) alpha^2 times the first; nearly so if relative."""
    fit = wm.fit(wm.ETS("y", error), simulate_quarters())
    table, alpha = fit.forecast(8).table, fit.estimates().loc["alpha", "estimate"]

    widths = (table["high"] - table["low"]).to_numpy()
    assert_allclose(widths / widths[0], np.sqrt(1 + np.arange(8) * alpha**2), rtol=0.04)


def test_step_after_gap_is_scored_as_a_longer_forecast():
    data = load_nile()
    data.loc[[0, 50, 51], "y"] = np.nan
    fit = wm.fit(wm.ETS("y"), data)
    alpha, _, variance = fit.estimates()["estimate"]

    scale = np.sqrt(variance * (1 + 2 * alpha**2))
    assert fit.n_obs == 97
    assert_allclose(
        fit.log_density(data)[52], norm.logpdf(data.y[52], fit.predict(data)[50], scale)
    )


@pytest.mark.parametrize("components", ["MNN", "AMN", "ANM"])
def test_multiplicative_model_refuses_non_positive_value(components):
    data = simulate_quarters()
    data.loc[17, "y"] = 0

    with pytest.raises(wm.InputError, match="needs positive values, but row 17 has 0"):
        wm.fit(wm.ETS("y", *components, period=4), data)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"error": "N"}, "error must be 'A' or 'M'"),
        ({"trend": "Ad"}, "damped=True"),
        ({"damped": True}, "needs a trend"),
        ({"season": "A"}, "needs a period"),
        ({"season": "A", "period": 79}, "too short"),
    ],
)
def test_invalid_model_is_refused(options, message):
    with pytest.raises(wm.InputError, match=message):
        wm.fit(wm.ETS("y", **options), simulate_quarters())
