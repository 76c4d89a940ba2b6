"""GARCH models, against a direct recursion and the closed form of their variance forecasts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize
from series_data import simulate_garch

import whichmodel as wm
from whichmodel.base.diagnostics import has_code


def compute_variances(y, estimates, p, q, horizon=1):
    """Run the GJR recursion, with the squared errors of the last `horizon` - 1 steps unknown."""
    presample, errors = np.nanvar(y), y - estimates["mu"]

    def run_recursion(known_errors):
        variances, squares, negatives = ([presample * share] * 5 for share in (1, 1, 0.5))
        for error in known_errors:
            variance = estimates["omega"]
            for lag in range(1, p + 1):
                variance += estimates[f"alpha[{lag}]"] * squares[-lag]
                variance += estimates.get(f"gamma[{lag}]", 0) * negatives[-lag]
            variance += sum(estimates[f"beta[{lag}]"] * variances[-lag] for lag in range(1, q + 1))
            variances.append(variance)
            squares.append(variance if np.isnan(error) else error**2)
            negatives.append(variance / 2 if np.isnan(error) else error**2 * (error < 0))
        return np.array(variances[5:])

    if horizon == 1:
        return run_recursion(errors)
    return run_recursion(np.append(errors[:-horizon], np.full(horizon, np.nan)))


def get_estimates(fit):
    return fit.estimate.process.list_estimates(fit.estimate.parameters)


@pytest.mark.parametrize("order, asymmetric", [((1, 1), False), ((2, 2), True), ((3, 0), False)])
def test_log_densities_match_direct_recursion_across_gaps(order, asymmetric):
    y = simulate_garch(400, seed=1)
    y[[40, 41, 200]] = np.nan
    fit = wm.fit(wm.GARCH("y", order, asymmetric, "t"), {"y": y})

    estimates = get_estimates(fit)
    df, variances = estimates["df"], compute_variances(y, estimates, *order)
    expected = stats.t.logpdf(y, df, estimates["mu"], np.sqrt(variances * (df - 2) / df))
    assert_allclose(fit.pointwise, expected[~np.isnan(y)], rtol=1e-8)
    assert_allclose(fit.volatility() ** 2, variances)
    assert (fit.n_obs, fit.n_params) == (397, len(estimates))


def test_fit_reaches_maximum_of_direct_likelihood():
    y = simulate_garch(300, seed=2)
    fit = wm.fit(wm.GARCH("y"), {"y": y})
    estimates = get_estimates(fit)

    def compute_loss(values):
        variances = compute_variances(y, dict(zip(estimates, values, strict=True)), 1, 1)
        return -stats.norm.logpdf(y, values[0], np.sqrt(variances)).sum()

    bounds = [(-1, 1), (1e-3, 2), (0, 1), (0, 1)]
    assert_allclose(fit.loglik, -minimize(compute_loss, [0, 0.1, 0.1, 0.8], bounds=bounds).fun)


@pytest.mark.parametrize("horizon", [2, 3, 7])
def test_variance_forecast_replaces_unknown_errors_by_expectations(horizon):
    y = simulate_garch(200, seed=3)
    process = wm.fit(wm.GARCH("y", (2, 2), True), {"y": y}).estimate.process
    parameters = np.array([0.1, -2, 0.05, 0.04, 0.1, 0.07, 0.4, 0.6])

    variances = process.forecast_variances(parameters, process.series, horizon)

    expected = compute_variances(y, process.list_estimates(parameters), 2, 2, horizon)
    assert_allclose(variances[-1], expected[-1])


def test_refit_recovers_simulated_model():
    truth = wm.fit(wm.GARCH("y", asymmetric=True, distribution="t"), {"y": simulate_garch(800, 4)})
    simulated = truth.simulate(4000, np.random.default_rng(0)).to_frame()

    gain = wm.fit(truth.candidate, simulated).loglik - truth.log_density(simulated).sum()

    assert 0 < 2 * gain < stats.chi2.isf(1e-4, truth.n_params)


def test_order_zero_is_constant_variance_and_light_tails_reach_the_normal_limit():
    data = {"y": np.random.default_rng(0).uniform(size=200)}
    normal, t = (wm.fit(wm.GARCH("y", (0, 0), False, name), data) for name in ("normal", "t"))

    assert_allclose([normal.loglik, t.loglik], wm.fit("y ~ 1", data).loglik)
    assert has_code(t.diagnostics, "boundary")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"order": 1}, "two integers"),
        ({"order": (1, -1)}, "entry of order"),
        ({"order": (0, 1)}, "no lagged error"),
        ({"distribution": "cauchy"}, "distribution"),
        ({"asymmetric": "yes"}, "asymmetric"),
    ],
)
def test_invalid_argument_is_named(options, message):
    with pytest.raises(wm.InputError, match=message):
        wm.GARCH("y", **options)
