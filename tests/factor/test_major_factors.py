"""The recommended number of major factors, on data with a known structure."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import whichmodel as wm
from whichmodel.families.factor.data.linearisation import linearise_correlations

THRESHOLDS = [-1.2, -0.4, 0.4, 1.2]


def simulate_items(factor_count, items_per_factor, loading, correlation, row_count):
    rng = np.random.default_rng(5)
    factors = np.sqrt(1 - correlation) * rng.normal(size=(row_count, factor_count))
    factors += np.sqrt(correlation) * rng.normal(size=(row_count, 1))
    common = loading * factors.repeat(items_per_factor, axis=1)
    noise = np.sqrt(1 - loading**2) * rng.normal(size=common.shape)
    return pd.DataFrame(common + noise).add_prefix("q")


def test_factor_ladder_drops_a_factor_without_items():
    """Pairwise correlations of psych's bfi (Revelle, Wilt and Rosenthal 2010), the Big Five."""
    correlations = pd.read_csv(Path(__file__).parent / "bfi_correlations.csv", index_col=0)
    moments = wm.Moments(correlations, n_obs=2800)

    assert wm.parallel_analysis(moments).n_factors == 6
    assert fit_ladder(moments, most=6).recommended == "5 factors"


def fit_ladder(data, most=4):
    return wm.factor_ladder(data, most=most, criteria="bic")


@pytest.mark.parametrize(
    "design, expected",
    [
        pytest.param((1, 8, 0.0, 0.0, 300), "0 factors", id="no factor"),
        pytest.param((3, 4, 0.4, 0.0, 500), "3 factors", id="weak"),
        pytest.param((2, 4, 0.8, 0.85, 1000), "2 factors", id="highly correlated"),
        pytest.param((3, 3, 0.7, 0.6, 500), "3 factors", id="three items each"),
        pytest.param((4, 2, 0.7, 0.2, 500), "4 factors", id="two items each"),
    ],
)
@pytest.mark.parametrize("form", ["rows", "incomplete rows", "matrix"])
def test_factor_ladder_recommends_generating_count(design, expected, form):
    data = simulate_items(*design)
    if form == "incomplete rows":
        data = data.mask(np.random.default_rng(0).random(data.shape) < 0.05)
    if form == "matrix":
        data = wm.Moments(data.corr(), len(data))

    assert fit_ladder(data).recommended == expected


def test_factor_ladder_reports_like_worded_pair_as_minor(rng):
    data = simulate_items(2, 5, 0.7, 0.3, 3000)
    data[["q0", "q1"]] += rng.normal(0, 0.5, (3000, 1))

    result = fit_ladder(data)

    assert (result.recommended, result.best("bic")) == ("2 factors", "3 factors")
    assert result.verdict.startswith("Keep 2 factors") and "minor factors" in result.verdict
    assert "Standardised loadings (oblimin): 2 factors" in str(result)


@pytest.mark.parametrize("factor_count", [1, 2])
def test_factor_ladder_of_normal_models_ignores_difficulty_factors(factor_count):
    data = simulate_items(factor_count, 12 // factor_count, 0.8, 0.3, 1500)
    ratings = (data + np.tile([1.6, -1.6], 6)).apply(np.digitize, bins=THRESHOLDS)

    result = wm.factor_ladder(ratings, most=4, ordered=False, criteria="bic")

    assert int(result.recommended[0]) == factor_count < int(result.best("bic")[0])


def test_factor_ladder_says_when_it_ends_below_the_count(pupils):
    assert "Keep 2 factors at least" in fit_ladder(pupils, most=2).verdict


def test_linearise_correlations_inverts_sheppards_formula():
    """Median splits correlate at 2 arcsin(rho) / pi, whose linear term is 2 rho / pi."""
    correlation = 2 * np.arcsin(0.6) / np.pi
    correlations = np.array([[1, correlation], [correlation, 1]])

    linear = linearise_correlations(correlations, [np.array([0.0, 1.0])] * 2)

    assert_allclose(linear[0, 1], 2 * 0.6 / np.pi, atol=1e-4)


def test_absolute_fit_concerns_the_major_factor_solution(rng):
    data = simulate_items(2, 5, 0.7, 0.3, 3000)
    for pair in (["q0", "q1"], ["q5", "q6"]):
        data[pair] += rng.normal(0, 0.7, (3000, 1))
    result = fit_ladder(data)

    assert result.recommended == "2 factors"
    assert result.best("bic") == "4 factors"
    assert "'2 factors' does not fit well in itself" in result.verdict
