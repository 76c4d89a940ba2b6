"""Gaussian mixtures of incomplete rows and of rating items, and copies of items."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import whichmodel as wm
from whichmodel.families.mixture.normal import COVARIANCE_STRUCTURES
from whichmodel.families.mixture.ordinal_profiles import fit_ordinal_profiles
from whichmodel.search.mixture_grid import compare_latent_classes

PROFILES = np.array([[4, 4, 4, 4, 4, 4], [2, 2, 2, 4, 4, 4], [2, 2, 2, 2, 2, 2]])


def to_frame(values):
    return pd.DataFrame(values).add_prefix("x")


def to_ratings(values):
    return to_frame(np.clip(np.round(values), 1, 5))


def simulate_incomplete(n=150):
    rng = np.random.default_rng(0)
    values = 4 * rng.integers(2, size=(n, 1)) + rng.normal(size=(n, 1)) + rng.normal(size=(n, 3))
    data = to_frame(values * [1, 10, 0.5]).mask(rng.random((n, 3)) < 0.25)
    return data.dropna(how="all")


def compute_log_densities(data, proportions, means, covariances):
    """Evaluate each component's marginal density of the observed values, with SciPy."""
    log_densities = pd.Series(np.nan, data.index)
    for _, rows in data.groupby([data[name].isna() for name in data]):
        mask = rows.iloc[0].notna().to_numpy()
        terms = [
            np.log(weight)
            + multivariate_normal(mean[mask], cov[mask][:, mask]).logpdf(rows.loc[:, mask])
            for weight, mean, cov in zip(proportions, means, covariances, strict=True)
        ]
        log_densities[rows.index] = logsumexp(terms, axis=0)
    return log_densities


@pytest.mark.parametrize("covariance", COVARIANCE_STRUCTURES)
def test_incomplete_rows_maximise_the_marginal_likelihood(covariance):
    data = simulate_incomplete()

    fit = wm.fit(wm.GaussianMixture(2, covariance=covariance), data)

    expected = compute_log_densities(data, fit.proportions, fit.means, fit.covariances)
    assert fit.n_obs == len(data)
    assert_allclose(fit.pointwise, expected, 1e-9)
    assert_allclose(fit.loglik, expected.sum())
    for step in (-0.01, 0.01):
        for means, covariances in (
            (fit.means + step * np.eye(2, 3), fit.covariances),
            (fit.means, fit.covariances * (1 + step)),
        ):
            assert (
                compute_log_densities(data, fit.proportions, means, covariances).sum() < fit.loglik
            )


def test_one_component_equals_the_saturated_model():
    data = simulate_incomplete()

    mixture, saturated = (wm.fit(model, data) for model in (wm.GaussianMixture(1), wm.Saturated()))

    assert_allclose(mixture.pointwise, saturated.pointwise, atol=1e-3)


def test_incomplete_fit_does_not_depend_on_the_order_of_rows():
    data = simulate_incomplete()

    first, second = (wm.fit(wm.GaussianMixture(3), rows) for rows in (data, data[::-1]))

    assert_allclose(first.means, second.means, 1e-6)


def test_listwise_drops_incomplete_rows_and_simulation_keeps_the_pattern():
    data = simulate_incomplete()
    model = wm.GaussianMixture(2, covariance="tied_diag")

    replicate = wm.fit(model, data).simulate(None, np.random.default_rng(0)).to_frame()

    assert wm.fit(model, data, missing="listwise").n_obs == len(data.dropna())
    assert_allclose(replicate.isna(), data.isna())


def test_covariance_of_columns_that_share_no_row_is_not_counted():
    data = simulate_incomplete().dropna(subset="x2")
    data["x0"] = data["x0"].mask(data["x1"].notna() | (data.index % 2 == 0))

    fit = wm.fit(wm.GaussianMixture(1), data)

    assert fit.n_params == 8
    assert "unobserved_pairs" in {item.code for item in fit.diagnostics}


def compare_profiles(data):
    models = [wm.GaussianMixture(count, covariance="tied_diag") for count in range(1, 5)]
    return wm.compare(models, data, criteria="bic")


def test_incomplete_ratings_give_their_profiles_in_one_table_with_the_bootstrap():
    rng = np.random.default_rng(0)
    data = to_ratings(PROFILES[rng.integers(3, size=250)] + 0.8 * rng.normal(size=(250, 6)))

    result = compare_profiles(data.mask(rng.random(data.shape) < 0.15))
    tests = wm.bootstrap_lrt(result, replicates=39)

    fit = result.fits[result.recommended]
    assert (fit.n_obs, fit.n_components) == (250, 3)
    assert_allclose(fit.means[np.argsort(-fit.means.sum(axis=1))], PROFILES, atol=0.35)
    assert result.table["blrt_p"].dropna().to_dict() == tests["p"].to_dict()
    assert "BLRT p" in str(result)


@pytest.mark.parametrize("mean", [3.0, 4.2])
def test_one_trait_behind_ratings_is_one_population(mean):
    rng = np.random.default_rng(0)
    data = to_ratings(mean + 0.8 * rng.normal(size=(250, 1)) + rng.normal(size=(250, 6)))

    result = compare_profiles(data)

    assert result.fits[result.best("bic")].n_components > 1
    assert result.fits[result.recommended].n_components == 1


def test_ordinal_profile_with_a_factor_equals_the_graded_response_model():
    rng = np.random.default_rng(0)
    data = to_ratings(3.5 + rng.normal(size=(200, 1)) + rng.normal(size=(200, 4)))

    fit = fit_ordinal_profiles(data.to_numpy(int).T - 1, np.ones((1, 200)), has_factor=True)

    expected = wm.fit(wm.EFA(1, ordered=True), data)
    assert fit.n_params == expected.n_params
    assert fit.loglik == pytest.approx(expected.loglik, abs=0.02)


def test_binary_column_is_refused_among_ratings():
    data = to_ratings(3 + np.random.default_rng(0).normal(size=(100, 3)))

    with pytest.raises(wm.InputError, match="'sex' has only 2 distinct values"):
        wm.fit(wm.GaussianMixture(2), data.assign(sex=data.index % 2))


@pytest.mark.parametrize(
    "recode", [lambda item: item, lambda item: 1 - item, lambda item: item.map({0: "no", 1: "yes"})]
)
def test_copy_of_an_item_is_left_out_or_refused(recode):
    rng = np.random.default_rng(0)
    data = to_frame(rng.random((400, 5)) < rng.choice([0.25, 0.75], (400, 1))).astype(int)
    data["again"] = recode(data["x1"]).mask(data.index % 9 == 0)

    result = compare_latent_classes(wm.Dataset.of(data), None, None, 4, "bic")

    assert result.recommended == "2 classes"
    assert "'again' (a copy of 'x1')" in result.diagnostics[0].message
    with pytest.raises(wm.InputError, match="'again' is a copy of 'x1'"):
        wm.fit(wm.LatentClass(2, list(data)), data)


def test_rare_answers_that_coincide_are_no_copy():
    data = to_frame(np.random.default_rng(0).integers(2, size=(200, 3)))
    data["rare"] = data["also"] = (data.index < 3).astype(int)

    assert len(wm.fit(wm.LatentClass(2), data).columns) == 5


def test_reversed_rating_item_is_refused_in_a_profile_model():
    data = to_ratings(3 + np.random.default_rng(0).normal(size=(100, 3)))

    with pytest.raises(wm.InputError, match="'r' is a copy of 'x0'"):
        wm.fit(wm.GaussianMixture(2, covariance="tied_diag"), data.assign(r=6 - data["x0"]))
