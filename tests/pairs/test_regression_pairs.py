"""Hypothesis tests for a pair of regressions, checked against statsmodels and closed forms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import whichmodel as wm
from whichmodel import Regression

PAIR_STATISTICS = (
    "p_lrt",
    "p_chisq",
    "p_f",
    "p_scaled",
    "p_distinguishable",
    "z",
    "ci_aic",
    "p_closer",
)


def compare_pair(model_a, model_b, data=None, **options):
    result = wm.compare({"a": model_a, "b": model_b}, data, criteria=["aic", "bic"], **options)
    return result.pair("a", "b")


def get_available_statistics(pair):
    return {name for name in PAIR_STATISTICS if getattr(pair, name) is not None}


def compute_takeuchi_trace(scores, information):
    return np.trace(np.linalg.solve(information, scores.T @ scores))


def test_nested_gaussian_pair_uses_exact_f_test(cubic):
    small, large = "y ~ x + I(x**2) + I(x**3)", "y ~ x + I(x**2) + I(x**3) + I(x**4) + I(x**5)"
    fits = [smf.ols(formula, cubic).fit() for formula in (large, small)]

    pair = compare_pair(small, large, cubic)

    assert pair.lrt_method == "exact F"
    assert_allclose([pair.p_lrt, pair.p_f], fits[0].compare_f_test(fits[1])[1])
    assert_allclose(pair.p_chisq, fits[0].compare_lr_test(fits[1])[1])


def test_weighted_pair_matches_weighted_f_test(plots):
    large, small = (
        smf.wls(formula, plots, weights=plots.w).fit() for formula in ("y ~ x + g", "y ~ x")
    )

    pair = compare_pair(
        Regression("y ~ x", weights="w"), Regression("y ~ x + g", weights="w"), plots
    )

    assert_allclose(pair.p_f, large.compare_f_test(small)[1])


def test_p_lrt_controls_size_under_heteroscedasticity(rng):
    pairs = []
    for _ in range(200):
        x = rng.normal(size=60)
        pairs.append(compare_pair("y ~ 1", "y ~ x", {"x": x, "y": x * rng.normal(size=60)}))

    assert np.mean([pair.p_f < 0.05 for pair in pairs]) > 0.18
    assert np.mean([pair.p_lrt < 0.05 for pair in pairs]) <= 0.075


def test_p_closer_controls_size_with_noise_predictors(rng):
    pairs = []
    for _ in range(100):
        data = dict(zip("abcdefghijy", rng.normal(size=(11, 50)), strict=True))
        data["y"] += 0.5 * (data["a"] + data["b"])
        pairs.append(compare_pair("y ~ a", "y ~ . - a", data))

    assert np.mean([abs(pair.z) > 1.96 for pair in pairs]) > 0.12
    assert np.mean([pair.p_closer < 0.05 for pair in pairs]) <= 0.05


@pytest.mark.parametrize(
    ("model", "statsmodels_constructor"),
    [
        (Regression("alive ~ x + g", "binomial"), smf.logit),
        (Regression("alive ~ x + g", "binomial", "probit"), smf.probit),
        (Regression("count ~ x + g", "poisson"), smf.poisson),
        (Regression("count ~ x + g", "negbin"), smf.negativebinomial),
    ],
)
def test_takeuchi_trace_matches_statsmodels(plots, model, statsmodels_constructor):
    fit = wm.fit(model, plots)
    reference_fit = statsmodels_constructor(model.formula, plots).fit(
        disp=False, method="bfgs", gtol=1e-9, maxiter=500
    )
    params = reference_fit.params.to_numpy()

    expected = compute_takeuchi_trace(
        reference_fit.model.score_obs(params), -reference_fit.model.hessian(params)
    )
    assert_allclose(
        compute_takeuchi_trace(fit.row_scores(), fit.information()), expected, rtol=1e-4
    )


def test_gaussian_takeuchi_trace_matches_closed_form(plots):
    fit = wm.fit(Regression("y ~ x + g", weights="w"), plots)
    sqrt_weights = np.sqrt(plots.w.to_numpy())
    reference_fit = sm.OLS(
        plots.y * sqrt_weights, smf.ols("y ~ x + g", plots).exog * sqrt_weights[:, None]
    ).fit()
    scaled_squared_residuals = reference_fit.resid**2 / np.mean(reference_fit.resid**2)

    expected = (
        reference_fit.get_influence().hat_matrix_diag @ scaled_squared_residuals
        + (np.mean(scaled_squared_residuals**2) - 1) / 2
    )
    assert_allclose(
        compute_takeuchi_trace(fit.row_scores(), fit.information()), expected, rtol=1e-4
    )


def test_poisson_within_negbin_uses_boundary_chi_square_mixture(rng):
    data = {"y": rng.negative_binomial(12, 0.75, 200)}

    pair = compare_pair(Regression("y ~ 1", "poisson"), Regression("y ~ 1", "negbin"), data)

    assert_allclose(pair.p_chisq, stats.chi2.sf(2 * pair.gain, 1) / 2)
    assert pair.p_chisq == pair.p_lrt < 0.5


def test_p_lrt_for_negbin_is_one_for_underdispersed_counts(rng):
    data = {"y": rng.binomial(8, 0.5, 100)}

    assert (
        compare_pair(Regression("y ~ 1", "poisson"), Regression("y ~ 1", "negbin"), data).p_lrt == 1
    )


def test_vuong_z_and_intervals_match_pointwise_log_densities(plots):
    linear_fit, log_fit = smf.ols("y ~ x + z", plots).fit(), smf.ols("np.log(y) ~ x", plots).fit()
    differences = stats.norm.logpdf(
        linear_fit.resid, scale=np.sqrt(linear_fit.ssr / 90)
    ) - stats.lognorm.logpdf(plots.y, np.sqrt(log_fit.ssr / 90), scale=np.exp(log_fit.fittedvalues))
    total, se = differences.sum(), differences.std(ddof=1) * np.sqrt(90)

    pair = compare_pair("y ~ x + z", "log(y) ~ x", plots)

    assert_allclose([pair.z, pair.omega2], [total / se, se**2 / 90])
    assert_allclose(pair.ci_aic, stats.norm.interval(0.95, 2 - 2 * total, 2 * se))
    assert_allclose(pair.ci_bic, stats.norm.interval(0.95, np.log(90) - 2 * total, 2 * se))


def test_pair_reports_only_statistics_valid_for_its_relation(plots):
    nested, overlapping = (
        compare_pair("y ~ x", "y ~ x + z", plots),
        compare_pair("y ~ x", "y ~ z", plots),
    )

    assert get_available_statistics(nested) == {
        "p_lrt",
        "p_chisq",
        "p_f",
        "p_scaled",
        "p_distinguishable",
    }
    assert get_available_statistics(overlapping) == {"p_distinguishable", "z", "ci_aic", "p_closer"}
    assert get_available_statistics(compare_pair("y ~ x", "I(y / 2) ~ x", plots)) == set()


@pytest.mark.parametrize("other_formula", ["y ~ x + z", "log(y) ~ z"])
def test_swapping_pair_changes_only_signs(plots, other_formula):
    forward, reverse = (
        compare_pair("y ~ x", other_formula, plots),
        compare_pair(other_formula, "y ~ x", plots),
    )

    for name in get_available_statistics(forward) - {"z", "ci_aic"}:
        assert_allclose(getattr(forward, name), getattr(reverse, name))
    assert forward.z is reverse.z is None or forward.z == pytest.approx(-reverse.z)


@pytest.mark.parametrize("fit_model", [wm.fit, lambda formula, data: smf.ols(formula, data).fit()])
@pytest.mark.parametrize("other_formula", ["y ~ x + z", "y ~ z + g"])
def test_pair_aligns_reordered_fits_by_label(plots, fit_model, other_formula):
    shuffled = plots.sample(frac=1, random_state=1)

    reordered_pair = compare_pair(fit_model("y ~ x", plots), fit_model(other_formula, shuffled))

    expected = compare_pair("y ~ x", other_formula, plots)
    assert get_available_statistics(reordered_pair) == get_available_statistics(expected)
    for name in get_available_statistics(expected):
        assert_allclose(getattr(reordered_pair, name), getattr(expected, name), rtol=1e-6)


def test_duplicated_rows_add_no_evidence_when_grouped(plots):
    duplicated_rows = pd.concat([plots.assign(plot=plots.index)] * 10, ignore_index=True)

    grouped_pair = compare_pair("y ~ x", "y ~ z", duplicated_rows, groups="plot")

    original_pair = compare_pair("y ~ x", "y ~ z", plots)
    assert_allclose(grouped_pair.z, original_pair.z)
    assert_allclose(grouped_pair.p_distinguishable, original_pair.p_distinguishable, rtol=0.3)
    nested = compare_pair("y ~ x", "y ~ x + t", duplicated_rows, groups="plot")
    as_independent = compare_pair("y ~ x", "y ~ x + t", duplicated_rows, detect_dependence=False)
    assert nested.p_lrt > 0.05 > as_independent.p_lrt
    assert nested.p_f is nested.p_chisq is None


def test_pair_omits_tests_with_too_few_groups(plots):
    pair = compare_pair("y ~ x", "y ~ x + z", plots, groups="g")

    assert get_available_statistics(pair) == set()
    assert "3 groups" in pair.note


def test_pair_omits_tests_for_models_selected_by_search(plots):
    models = wm.best_subsets("y ~ x + z + t + w", plots)
    first_name, second_name = list(models)[:2]

    pair = wm.compare(models, plots, criteria="aic").pair(first_name, second_name)

    assert get_available_statistics(pair) == set()
    assert "search" in pair.note


def test_reported_pair_has_gain_but_no_tests():
    pair = compare_pair(wm.Reported(-250, 8, 80), wm.Reported(-246, 11, 80))

    assert (pair.relation, pair.gain, get_available_statistics(pair)) == ("unknown", 4, set())


def test_pair_p_values_are_finite_under_separation(rng):
    x, z = rng.normal(size=(2, 60))
    models = {terms: Regression(f"y ~ {terms}", "binomial") for terms in ("x", "z", "x + z")}
    result = wm.compare(models, {"x": x, "z": z, "y": x > 0}, criteria="aic")

    assert result.pair("z", "x + z").p_lrt < 1e-6
    assert result.pair("x", "x + z").p_lrt > 0.99
    assert result.pair("x", "z").p_closer < 1e-6


def test_f_test_is_not_called_exact_under_dependence(cubic):
    groups = np.arange(len(cubic)) % 30

    pair = compare_pair("y ~ poly(x, 3)", "y ~ poly(x, 4)", cubic, groups=groups)

    assert pair.lrt_method == "robust F"
    assert pair.p_f is None
