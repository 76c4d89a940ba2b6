"""The recommended count, and the non-normal populations that can overrule BIC's.

thyroid.csv (Coomans et al. 1983) and diabetes.csv (Reaven and Miller 1979) are the measurements in
the R package mclust's data sets of those names. Each has three clinical groups.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from diagnostic_helpers import get_diagnostic_codes
from numpy.testing import assert_allclose
from scipy import integrate, stats

import whichmodel as wm
from whichmodel.families.mixture.beta_margins import fit_beta_margin
from whichmodel.families.mixture.nonnormal_em import NonNormalEM
from whichmodel.families.mixture.shape_transforms import ComponentArcsinh, ComponentLog, SharedPower

N_ROWS = 400


def compare_counts(values, covariances=("full",), max_count=4):
    models = [
        wm.GaussianMixture(count, covariance=covariance)
        for covariance in covariances
        for count in range(1, max_count + 1)
    ]
    return wm.compare(models, pd.DataFrame(values).add_prefix("x"), criteria="bic", n_jobs=1)


def get_recommended_count(result):
    return result.fits[result.recommended].n_components


def sample_multivariate_t(rng):
    return rng.normal(size=(N_ROWS, 2)) / np.sqrt(rng.chisquare(3, (N_ROWS, 1)) / 3)


POPULATIONS = {
    "multivariate t": sample_multivariate_t,
    "independent t": lambda rng: rng.standard_t(3, (N_ROWS, 2)),
    "lognormal": lambda rng: rng.lognormal(0, 0.6, (N_ROWS, 2)),
    "left-skewed integers": lambda rng: -rng.gamma(2, 5, (N_ROWS, 2)).round() / 6,
    "uniform": lambda rng: rng.uniform(0, 4, (N_ROWS, 2)),
    "outliers": lambda rng: np.r_[rng.normal(size=(N_ROWS - 12, 2)), rng.uniform(-12, 12, (12, 2))],
}


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("expected_count", [1, 2])
def test_non_normal_populations_overrule_bic(population, expected_count):
    shifts = 10 * (np.arange(N_ROWS) % expected_count)[:, None]
    result = compare_counts(POPULATIONS[population](np.random.default_rng(1)) + shifts, max_count=5)

    assert result.fits[result.best("bic")].n_components > expected_count
    assert get_recommended_count(result) == expected_count
    assert result.verdict.startswith(f"Keep {expected_count} component")
    assert "count_overruled" in get_diagnostic_codes(result, result.best("bic"))


@pytest.mark.parametrize("column_count", [1, 2])
def test_bounded_population_is_one_group(column_count):
    values = 3 + 40 * np.random.default_rng(2).beta(2, 2, (1500, column_count))
    result = compare_counts(values, ["tied_diag"], 3)

    assert result.fits[result.best("bic")].n_components > 1
    assert result.verdict.startswith("Keep 1 component")
    assert "1 bounded population fits better" in result.verdict


@pytest.mark.parametrize("shapes", [(3, 3), (2.5, 5)])
def test_beta_margin_matches_scipy(shapes):
    column = 2 + 7 * np.random.default_rng(3).beta(*shapes, 1000)
    expected = stats.beta(*stats.beta.fit(column, *shapes, loc=2, scale=7))
    margin = fit_beta_margin(column, is_symmetric=False)

    assert_allclose(margin.loglik, expected.logpdf(column).sum(), atol=0.01)
    assert_allclose(stats.norm.cdf(margin.normal_scores), expected.cdf(column), atol=0.002)
    assert fit_beta_margin(column, is_symmetric=True).loglik < margin.loglik


def test_skewed_common_factor_is_one_population(rng):
    values = rng.exponential(2, (600, 1)) + rng.normal(0, 0.4, (600, 3))

    assert get_recommended_count(compare_counts(values, ["tied"])) == 1


def test_uniform_column_adds_no_group(rng):
    values = np.c_[rng.normal(6 * (np.arange(N_ROWS) % 2)), rng.uniform(size=N_ROWS)]

    assert get_recommended_count(compare_counts(values, ["tied_diag"], 6)) == 2


@pytest.mark.parametrize("covariance", ["diag", "spherical"])
def test_correlated_population_is_not_several_profiles(covariance, rng):
    result = compare_counts(rng.normal(size=(500, 1)) + rng.normal(0, 0.5, (500, 4)), [covariance])

    assert result.fits[result.best("bic")].n_components == 4
    assert get_recommended_count(result) == 1


@pytest.mark.parametrize("sizes, separation", [((200, 200), 3), ((190, 12), 6)])
def test_normal_groups_keep_bic_count(sizes, separation):
    means = np.repeat([0, separation], sizes)
    samples = (np.random.default_rng(seed).normal(means) for seed in range(6))
    counts = [get_recommended_count(compare_counts(values, ["tied"], 2)) for values in samples]

    assert counts == [2] * 6


@pytest.mark.parametrize("name, covariance", [("thyroid", "diag"), ("diabetes", "full")])
def test_clinical_data_have_three_groups(name, covariance):
    data = pd.read_csv(Path(__file__).with_name(f"{name}.csv"))

    assert get_recommended_count(compare_counts(data, [covariance], 5)) == 3


def test_recommendation_has_a_fitted_count(rng):
    models = [wm.GaussianMixture(count) for count in (3, 4)]
    result = wm.compare(models, {"x": rng.lognormal(size=N_ROWS)}, criteria="bic", n_jobs=1)

    assert get_recommended_count(result) in (3, 4)


def test_alternative_ignores_row_order_and_units(rng):
    values = rng.gamma(2, 5, (N_ROWS, 2)).round()
    gains = [
        wm.fit(wm.GaussianMixture(3), pd.DataFrame(table, columns=["x", "y"]))
        .find_alternative([1, 2, 3])
        .bic_gain
        for table in (values, values[::-1] * [1e-3, 50] - 7)
    ]

    assert_allclose(*gains, atol=0.1)


def test_heavy_tailed_fit_matches_scipy(rng):
    values = rng.standard_t(4, 1000)
    expected = stats.t.logpdf(values, *stats.t.fit(values)).sum()
    solution = NonNormalEM(values[None], np.ones((1, 1000)), penalty=3).maximise_score(-np.inf)

    assert solution.n_params == 3
    assert expected - 0.5 < solution.loglik <= expected + 1e-6


def test_skewed_fit_matches_three_parameter_lognormal(rng):
    values, memberships = rng.lognormal(0, 0.5, (1, 1000)), np.ones((1, 1000))
    expected = stats.lognorm.logpdf(values, *stats.lognorm.fit(values[0])).sum()
    run = NonNormalEM(values, memberships, 3, ComponentLog(values, memberships))

    assert_allclose(run.maximise_score(-np.inf).loglik, expected, atol=1)


@pytest.mark.parametrize("transform_type", [SharedPower, ComponentLog, ComponentArcsinh])
@pytest.mark.parametrize("shape", [0.0, 0.6, 1.0])
def test_transform_slope_integrates_to_its_range(transform_type, shape):
    values = np.linspace(-2, 3, 20_001)[None]
    argument = np.array([True]) if transform_type is SharedPower else np.ones(values.shape)
    transform = transform_type(values, argument)
    transformed, log_slopes = transform.transform_values(np.full((1, 1, 1), shape))

    assert_allclose(integrate.trapezoid(np.exp(log_slopes), values), np.ptp(transformed), rtol=1e-4)


def test_tied_diagonal_covariance_is_pooled_within_variance(rng):
    groups = np.arange(N_ROWS) % 2
    data = pd.DataFrame({"x": rng.normal(30 * groups), "y": rng.normal(0, 1 + groups)})
    fit = wm.fit(wm.GaussianMixture(2, covariance="tied_diag"), data)
    expected = np.diag(data.groupby(groups).var(ddof=0).mean())

    assert fit.n_params == 7
    assert_allclose(fit.covariances, [expected, expected], atol=1e-8)
