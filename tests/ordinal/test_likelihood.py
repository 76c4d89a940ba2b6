"""The marginal likelihood, its derivatives and its boundaries, against algebra and quadrature."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from diagnostic_helpers import get_diagnostic_codes
from numpy.testing import assert_allclose
from ordinal_data import ODD_AND_EVEN, ONE_FACTOR, TWO_FACTORS, load_ratings, simulate_ratings
from scipy.special import expit, ndtr
from scipy.stats import multivariate_normal

import whichmodel as wm
from whichmodel.families.factor.ordinal.barrier import Barrier
from whichmodel.families.factor.ordinal.likelihood import LikelihoodLoss


@pytest.mark.parametrize("link, cdf, std", [("probit", ndtr, 1), ("logit", expit, np.pi / 3**0.5)])
def test_loglik_matches_dense_quadrature_within_monte_carlo_error(link, cdf, std):
    data = load_ratings()
    fit = wm.fit(wm.CFA(TWO_FACTORS, link=link), data)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    factors = np.array(list(product(nodes, nodes))) @ np.linalg.cholesky(fit.factor_correlations).T
    masses = np.tile(np.outer(weights, weights).ravel() / (2 * np.pi), (len(data), 1))
    for item, slopes in fit.slopes.fillna(0).iterrows():
        thresholds = fit.thresholds.loc[item] * std / fit.uniquenesses[item] ** 0.5
        cuts = np.array([-np.inf, *thresholds, np.inf])
        by_category = np.diff(cdf(cuts[:, None] - factors @ slopes.to_numpy()), axis=0)
        is_answered = data[item].notna()
        masses[is_answered] *= by_category[data[item][is_answered].astype(int) - 1]

    assert 0 < fit.loglik_mcse < 0.05
    assert_allclose(fit.loglik, np.log(masses.sum(axis=1)).sum(), atol=4 * fit.loglik_mcse)


def test_residual_covariance_gives_the_multivariate_normal_orthant():
    data = simulate_ratings(400, [[0.6, 0.5], [0.6, -0.5], [0.7, 0], [0.6, 0]], [(0.3,)])
    fit = wm.fit("f =~ x1 + x2 + x3 + x4; x1 ~~ x2", data)
    correlations = np.outer(fit.loadings, fit.loadings) + np.diag(fit.uniquenesses)
    residual = fit.estimates().loc["x1 ~~ x2", "standardised"]
    correlations[[0, 1], [1, 0]] += residual * fit.uniquenesses[:2].prod() ** 0.5
    patterns = pd.DataFrame(product((1, 2), repeat=4), columns=data.columns)

    masses = np.exp(fit.log_density(patterns))

    expected = multivariate_normal(cov=correlations, seed=0).cdf(fit.thresholds["t1"])
    assert residual < -0.2
    assert_allclose([masses[0], masses.sum()], [expected, 1], atol=3e-4)


def test_independence_model_has_the_multinomial_loglik():
    data = load_ratings()
    counts = [data[f"x{j}"].value_counts() for j in range(1, 9)]

    fit = wm.fit(wm.EFA(0, "x1:x8"), data)

    assert_allclose(fit.loglik, sum(n @ np.log(n / n.sum()) for n in counts), atol=2e-3)


@pytest.mark.parametrize(
    "model",
    [wm.CFA(TWO_FACTORS, link="logit"), wm.CFA(f"{TWO_FACTORS}; x1 ~~ x6", "group", "scalar")],
    ids=["logit", "groups"],
)
def test_scores_and_information_match_differences_of_the_loglik(model):
    fit = wm.fit(model, load_ratings())
    estimate, information = fit.estimate, fit.information()
    item_maps = [point.item_map for point in estimate.points]
    signs = np.random.default_rng(0).choice((-1, 1), fit.n_params)
    step = 0.1 * signs / np.sqrt(information.diagonal())

    high, centre, low = (
        LikelihoodLoss(estimate.sample.patterns, 1024, 0, Barrier(item_maps, theta).points)
        for theta in (estimate.theta + step, estimate.theta, estimate.theta - step)
    )

    assert_allclose(high.value + low.value - 2 * centre.value, step @ information @ step, rtol=0.02)
    assert_allclose(high.gradient @ step, 2 * (high.value - centre.value), rtol=0.06)
    assert np.abs(fit.row_scores().sum(axis=0) / np.sqrt(information.diagonal())).max() < 0.1


def test_ten_factors_recover_their_loadings():
    data = simulate_ratings(500, np.kron(np.eye(10), np.full((3, 1), 0.8)))
    syntax = "\n".join(f"f{k} =~ x{3 * k + 1} + x{3 * k + 2} + x{3 * k + 3}" for k in range(10))

    fit = wm.fit(syntax, data)

    assert fit.converged
    assert fit.n_params == 30 + 45 + 90
    assert fit.loglik_mcse < 0.25
    assert_allclose(fit.loadings.max(axis=1).mean(), 0.8, atol=0.02)


@pytest.mark.parametrize(
    "recode",
    [
        lambda values: values - 1,
        lambda values: 10 * values,
        lambda values: pd.Categorical.from_codes(values - 1, ["no", "few", "many", "all"], True),
    ],
    ids=["from zero", "tens", "words"],
)
def test_category_codes_change_neither_loglik_nor_count(recode):
    data = simulate_ratings(200, [0.7] * 8)

    original, recoded = (wm.fit(TWO_FACTORS, rows) for rows in (data, data.apply(recode)))

    assert (recoded.loglik, recoded.n_params) == (original.loglik, original.n_params)


def test_diverging_slope_is_a_heywood_case():
    data = simulate_ratings(300, [0.9999, 0.8, 0.8, 0.7], [(0.0,)], seed=1)

    fit = wm.fit("f =~ x1 + x2 + x3 + x4", data.assign(x2=data.x1.where(data.index > 2, 1)))

    assert fit.converged
    assert "heywood" in get_diagnostic_codes(fit)
    assert "x1" in fit.heywood
    assert 0.01 < fit.uniquenesses["x1"] < 0.02


def test_surplus_factor_ends_on_the_boundary_with_the_loglik_of_one_factor():
    data = simulate_ratings(300, [0.7] * 8)
    # Moving answers between the halves makes them correlate more than one factor allows.
    data.loc[:40, "x2"] = data.loc[:40, "x1"]

    result = wm.compare({"one": ONE_FACTOR, "two": ODD_AND_EVEN}, data, criteria="aic,bic")

    assert result.recommended == "one"
    assert "improper" in get_diagnostic_codes(result.fits["two"])
    assert_allclose(result.fits["two"].loglik, result.fits["one"].loglik, atol=0.03)
    assert result.pair("one", "two").lrt_method == "boundary mixture"


def test_two_indicators_are_under_identified():
    fit = wm.fit("f =~ x1 + x2", load_ratings())

    assert fit.n_params == 3 + 3 + 1
    assert "under_identified" in get_diagnostic_codes(fit)
    assert np.isnan(fit.estimates().loc["f =~ x2", "se"])
