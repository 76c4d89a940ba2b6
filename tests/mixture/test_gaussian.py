"""`GaussianMixture`: estimates, degenerate components, rounding and input validation."""

import numpy as np
import pandas as pd
import pytest
from diagnostic_helpers import get_diagnostic_codes, get_diagnostic_message
from hypothesis import given, settings
from hypothesis import strategies as st
from mixture_data import simulate_clusters
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import whichmodel as wm
from whichmodel.core.splits import ForecastOutputs, Split
from whichmodel.families.mixture.resolution import estimate_rounding_step

COVARIANCES = ["full", "tied", "diag", "spherical"]


def compare_by_bic(data, max_components=4, **options):
    models = {k: wm.GaussianMixture(k, **options) for k in range(1, max_components + 1)}
    return wm.compare(models, data, criteria="bic", n_jobs=1)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_fit_matches_mclust(faithful, r_reference, covariance):
    expected = r_reference["normal"][covariance]
    result = wm.compare({"m": wm.GaussianMixture(2, None, covariance)}, faithful, criteria="icl")
    fit = result.fits["m"]

    assert fit.n_params == expected["k"]
    assert_allclose(fit.loglik, expected["loglik"], atol=1e-5)
    assert_allclose(result.table.loc["m", "icl"], expected["icl"], atol=0.01)
    assert_allclose(result.pointwise("icl").sum(), expected["icl"], atol=0.01)
    assert_allclose(fit.means, expected["means"], rtol=1e-4)
    assert_allclose(fit.covariances[0], expected["covariance"], rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_multistart_repeatedly_reaches_best_known_optimum(faithful, seed):
    """The expected value is the best of 200 mclust starts. Its default start ends at -1127.2."""
    fit = wm.fit(wm.GaussianMixture(3), faithful, seed=seed)

    assert_allclose(fit.loglik, -1114.43987, atol=1e-3)
    assert 5 < fit.n_reached <= fit.n_starts


@settings(max_examples=25)
@given(st.integers(1, 4), st.integers(1, 4), st.sampled_from(COVARIANCES), st.integers(0, 99))
def test_fit_matches_scipy_density_and_is_not_degenerate(
    n_components, n_variables, covariance, seed
):
    rows = np.random.default_rng(seed).standard_t(4, (40, n_variables)) * 10.0 ** np.arange(
        n_variables
    )
    data = pd.DataFrame(rows).add_prefix("x")
    fit = wm.fit(wm.GaussianMixture(n_components, list(data), covariance), data)
    components = zip(fit.proportions, fit.means, fit.covariances, strict=True)
    log_joint = [
        np.log(p) + multivariate_normal(mean, cov).logpdf(rows) for p, mean, cov in components
    ]

    assert_allclose(fit.log_density(data), logsumexp(log_joint, axis=0), atol=1e-7)
    assert_allclose(fit.loglik, fit.pointwise.sum(), atol=1e-7)
    if fit.converged and fit.n_reached:
        total_covariance = np.atleast_2d(np.cov(rows.T, bias=True))
        assert fit.proportions.min() * 40 > n_variables + 0.999
        assert min(eigh(cov, total_covariance)[0][0] for cov in fit.covariances) > 0.999e-4


def test_loglik_is_monotonic_in_count_and_independent_of_other_models(faithful):
    table = compare_by_bic(faithful, 6).table

    assert table["loglik"].is_monotonic_increasing
    assert wm.fit(wm.GaussianMixture(5), faithful).loglik == table.loc["5", "loglik"]


def test_fit_finds_rare_component_in_large_sample(rng):
    centres = np.repeat([[0, 0], [5, 0], [2, 8]], [12_000, 8_000, 15], axis=0)
    data = pd.DataFrame(centres + rng.normal(size=centres.shape), columns=["x", "y"])

    assert_allclose(wm.fit(wm.GaussianMixture(3), data).proportions[2] * len(data), 15, atol=0.5)


@pytest.mark.parametrize("n_rows, sd, step", [(300, 2, 1), (5_000, 3, 0.1), (500_000, 1.2, 2.54)])
def test_bic_selects_one_component_for_rounded_normal(rng, n_rows, sd, step):
    assert (
        compare_by_bic({"x": rng.normal(0, sd, n_rows).round() * step + 100}, 9).best("bic") == "1"
    )


def test_bic_selects_one_component_for_correlated_rounded_columns(rng):
    x = rng.normal(0, 4, 3000)

    assert (
        compare_by_bic({"x": x.round(), "y": (x + rng.normal(0, 0.5, 3000)).round()}).best("bic")
        == "1"
    )


@pytest.mark.parametrize("sd", [0.3, 0.6])
def test_min_sd_bounds_tight_clusters_without_merging_them(rng, sd):
    result = compare_by_bic({"x": (rng.normal(0, sd, 400) + np.repeat([0, 10], 200)).round()})

    assert result.best("bic") == "2"
    assert_allclose(result.fits["2"].covariances.ravel(), 0.8**2)
    assert "0.8 of the rounding step (1 in 'x')" in get_diagnostic_message(
        result.fits["2"], "boundary"
    )


def test_min_sd_raises_only_smallest_eigenvalue(rng):
    x = rng.normal(0, 4, 500)
    rows = np.round([x, x + rng.normal(0, 0.3, 500)])
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(rows, bias=True))

    fit = wm.fit(wm.GaussianMixture(1), {"x": rows[0], "y": rows[1]})

    assert_allclose(fit.covariances[0], eigenvectors * [0.64, eigenvalues[1]] @ eigenvectors.T)


def test_rounding_step_ignores_off_grid_value_and_floating_point_error(rng):
    integers = rng.normal(50, 4, 300).round()

    assert estimate_rounding_step(np.append(integers, 50.5)) == 1
    assert_allclose(estimate_rounding_step(integers / 10 + (noise := rng.random(300)) - noise), 0.1)
    assert estimate_rounding_step(rng.normal(size=300)) < 1e-3


def test_heaping_sets_rounding_step_and_adds_no_component(rng):
    weights = rng.normal(70, 12, 2000)
    reported = np.where(rng.random(2000) < 0.4, (weights / 5).round() * 5, weights.round())

    assert estimate_rounding_step(reported) == 5
    assert compare_by_bic({"x": reported}).best("bic") == "1"


@pytest.mark.parametrize("n_rows", [300, 800, 5000])
@pytest.mark.parametrize("seed", range(4))
def test_rounding_step_of_prorated_means_matches_complete_scale(n_rows, seed):
    rng = np.random.default_rng(seed)
    items = (rng.normal(3.5, 1, (n_rows, 1)) + rng.normal(size=(n_rows, 5))).round().clip(1, 6)
    items[rng.random(items.shape) < 0.01] = np.nan

    assert estimate_rounding_step(np.nanmean(items, axis=1)) == pytest.approx(0.2)


def test_rounding_step_does_not_treat_tight_clusters_as_heaping(rng):
    assert (
        estimate_rounding_step((rng.normal(0, 0.6, 2000) + 5 * rng.integers(4, size=2000)).round())
        == 1
    )


def test_verdict_names_dominant_outlier():
    data = simulate_clusters()
    data.loc[17, "x"] = 999

    assert "999 in row 17" in compare_by_bic(data, 3).verdict


def test_bic_selects_two_components_at_extreme_separation():
    assert compare_by_bic(simulate_clusters(separation=2000)).best("bic") == "2"


def test_point_mass_is_reported_and_gets_no_component(rng):
    result = compare_by_bic({"x": np.append(rng.normal(size=200), np.zeros(60))})

    assert min(fit.covariances.min() for fit in result.fits.values()) > 0.7e-4
    assert "'x' is exactly 0 in 60 rows" in result.verdict


def test_degenerate_fit_is_ineligible_and_names_outlier(rng):
    result = compare_by_bic({"x": np.append(rng.normal(size=15), 1e6)}, 2)

    assert result.best("bic") == "1"
    assert "not_converged" in get_diagnostic_codes(result, "2")
    assert "row 15" in get_diagnostic_message(result, "not_converged")


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
def test_bic_differences_are_invariant_to_units_and_row_order(faithful, covariance):
    transformed = (faithful * [1e-4, 1e5] + [3, -1e9]).sample(frac=1, random_state=0)
    first, second = (
        compare_by_bic(data, covariance=covariance).table for data in (faithful, transformed)
    )

    assert_allclose(first["bic_diff"], second["bic_diff"], atol=1e-3)


def test_forecast_is_independent_of_other_test_rows():
    data = simulate_clusters()
    shifted = data.copy()
    shifted.loc[1:59] += 3
    split = Split.from_train_test(np.arange(60, 240), np.arange(60), 240)
    first, second = (
        wm.fit(wm.GaussianMixture(4), rows)
        .forecast(split, ForecastOutputs.DENSITY, 1)
        .log_density[0]
        for rows in (data, shifted)
    )

    assert first == second


def test_cross_validation_matches_manual_refits():
    data, model, folds = simulate_clusters(), wm.GaussianMixture(2), wm.KFold(3, shuffle=False)
    expected_loglik = sum(
        wm.fit(model, data.iloc[train]).log_density(data.iloc[test]).sum()
        for train, test in folds.split(data)
    )

    table = wm.compare(model, data, criteria="cv", folds=folds).table

    assert_allclose(table["cv"], -2 * expected_loglik, atol=0.01)


def test_contains_depends_on_count_and_covariance(faithful):
    fits = {
        (k, covariance): wm.fit(wm.GaussianMixture(k, covariance=covariance), faithful)
        for k, covariance in [(1, "full"), (2, "full"), (2, "tied"), (2, "diag"), (3, "spherical")]
    }

    assert fits[2, "tied"].contains(fits[1, "full"])
    assert fits[2, "full"].contains(fits[2, "diag"])
    assert not fits[2, "tied"].contains(fits[2, "diag"])
    assert not fits[3, "spherical"].contains(fits[1, "full"])


@pytest.mark.parametrize(
    "n_components, transform, pattern",
    [
        (2, lambda data: data.assign(y=3.5), "'y' is constant"),
        (2, lambda data: data.assign(y=data.index % 3), "only 3 distinct values.*LatentClass"),
        (2, lambda data: data.assign(y=2 * data.x + 1), "'x' and 'y' are linearly dependent"),
        (2, lambda data: data.assign(y="a"), "must hold numbers"),
        (2, lambda data: data.assign(y=data.y * 1e200), "Rescale"),
        (9, lambda data: data.head(8), "9 components.*only 8 distinct rows"),
        (1, lambda data: data.head(2), "needs 3 rows"),
        (1, lambda data: wm.Moments(data.cov(), 240), "needs rows of data"),
    ],
)
def test_fit_rejects_invalid_data(n_components, transform, pattern):
    with pytest.raises(wm.InputError, match=pattern):
        wm.fit(wm.GaussianMixture(n_components, ["x", "y"]), transform(simulate_clusters()))


@pytest.mark.parametrize(
    "arguments", [(0,), (2.5,), (True,), (range(3),), (2, 5), (2, None, "VVV")]
)
def test_gaussian_mixture_rejects_invalid_arguments(arguments):
    with pytest.raises(wm.InputError):
        wm.GaussianMixture(*arguments)
