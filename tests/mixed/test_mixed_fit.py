"""One mixed model: its likelihood, estimates, predictions, simulation and errors."""

import numpy as np
import pandas as pd
import pytest
from diagnostic_helpers import get_diagnostic_codes
from mixed_data import FROM_R, INTERCEPTS, SLOPES, load_data, simulate_groups
from numpy.testing import assert_allclose
from scipy import stats

import whichmodel as wm


@pytest.fixture(scope="module")
def slope_fit():
    return wm.fit(SLOPES, load_data("sleepstudy"))


@pytest.mark.parametrize("case", FROM_R["cases"], ids=lambda case: case["formula"])
def test_fit_matches_r(case):
    fit = wm.fit(wm.Regression(case["formula"], case["family"]), load_data(case["data"]))

    assert_allclose([fit.loglik, fit.pointwise.sum()], case["loglik"], atol=1e-4)
    assert_allclose(fit.coefficients, case["coefficients"], rtol=1e-3)
    assert fit.n_params == case["n_params"] == sum(fit.breakdown.values())


def test_linear_estimates_match_lme4(slope_fit):
    table = slope_fit.estimates()

    labels = ["sd((Intercept) | subject)", "sd(days | subject)", "cor((Intercept), days | subject)"]
    assert_allclose(table.estimate[labels], FROM_R["slope_sds"], rtol=1e-3)
    assert_allclose(slope_fit.random_effects["subject"], FROM_R["slope_modes"], atol=2e-3)
    # In a balanced design the corrected errors are those of REML, with 18 - 1 degrees of freedom.
    assert_allclose(table.se[:2], FROM_R["slope_reml_se"], rtol=1e-3)
    assert_allclose(table.df[:2], 17)
    assert (table.low < table.estimate).all() and (table.estimate < table.high).all()


def test_quadrature_estimates_match_lme4():
    formula = "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)"

    table = wm.fit(wm.Regression(formula, "binomial"), load_data("cbpp")).estimates()

    assert_allclose(table.estimate, [*FROM_R["herd_coefficients"], FROM_R["herd_sd"]], rtol=1e-3)
    assert_allclose(table.se[:4], FROM_R["herd_se"], rtol=2e-3)


def test_group_level_t_test_equals_regression_on_group_means(rng):
    data = simulate_groups(rng, group_count=8)
    expected = stats.linregress(*data.groupby("g")[["z", "y"]].mean().to_numpy().T)

    row = wm.fit("y ~ z + (1 | g)", data).estimates().loc["z"]

    assert_allclose(row[["se", "df", "p"]], [expected.stderr, 6, expected.pvalue], rtol=1e-4)


def test_predict_uses_known_groups_and_else_the_population(slope_fit):
    data = load_data("sleepstudy")[:12]
    population = slope_fit.coefficients @ [np.ones(12), data.days]

    assert_allclose(slope_fit.predict(data), FROM_R["slope_fitted"], rtol=1e-5)
    assert_allclose(slope_fit.predict(data.astype({"subject": str})), slope_fit.predict(data))
    for rows in (data[["days"]], data.assign(subject="new"), data.assign(subject=np.nan)):
        assert_allclose(slope_fit.predict(rows), population)
    assert_allclose(slope_fit.predict(data, target="population"), population)
    with pytest.raises(wm.InputError, match="no fitted group of subject in row 0"):
        slope_fit.predict(data.assign(subject=1), target="group")


def test_population_prediction_averages_the_mean_over_groups(rng):
    data = simulate_groups(rng)
    fit = wm.fit(wm.Regression("count ~ x + (1 | g)", "poisson"), data)
    intercept, slope, sd = fit.estimates().estimate

    typical = fit.predict(data, target="typical")

    assert_allclose(typical, np.exp(intercept + slope * data.x))
    assert_allclose(fit.predict(data[["x"]]), typical * np.exp(sd**2 / 2))


def test_known_group_interval_matches_henderson_equations():
    data = load_data("sleepstudy")
    fit = wm.fit(INTERCEPTS, data)
    variance, sd = fit.estimates().estimate[2:]
    columns = np.column_stack([np.ones(180), data.days, pd.get_dummies(data.subject)]).astype(float)
    precision = columns.T @ columns / variance + np.diag([0, 0, *[sd**-2] * 18])
    expected = np.sqrt(np.diag(columns[:3] @ np.linalg.solve(precision, columns[:3].T)))

    table = fit.predict(data[:3], interval=True)

    # The table also allows for the error of the two variances.
    assert (expected < table.se).all() and (table.se < 1.03 * expected).all()
    assert_allclose(table.prediction, fit.predict(data[:3]))


def test_log_density_of_a_group_is_multivariate_normal(slope_fit):
    rows = load_data("sleepstudy")[:4].assign(subject="new")
    intercept, slope, variance, first, second, correlation = slope_fit.estimates().estimate
    z = np.column_stack([first * np.ones(4), second * rows.days])
    covariance = z @ [[1, correlation], [correlation, 1]] @ z.T + variance * np.eye(4)

    expected = stats.multivariate_normal.logpdf(
        rows.reaction, intercept + slope * rows.days, covariance
    )

    assert_allclose(slope_fit.log_density(rows).sum(), expected)


def test_singular_fit_keeps_its_parameter_count(rng):
    data = simulate_groups(rng)
    data["y"] -= data.groupby("g").y.transform("mean")

    fit = wm.fit("y ~ 1 + (1 | g)", data)

    assert_allclose(fit.loglik, wm.fit("y ~ 1", data).loglik)
    assert fit.n_params == 3 and fit.converged and get_diagnostic_codes(fit) == {"boundary"}
    assert np.isnan(fit.estimates().se["sd((Intercept) | g)"])


@pytest.mark.parametrize(
    "terms, n_params", [("(1 | g) + (1 | copy)", 3), ("(binary | g)", 4), ("(1 | g) + (x | g)", 5)]
)
def test_unidentified_variances_are_not_counted(rng, terms, n_params):
    data = simulate_groups(rng).assign(copy=lambda d: -d.g, binary=lambda d: d.g % 2)

    fit = wm.fit(f"y ~ {terms}", data)

    assert fit.n_params == n_params and "rank_deficient" in get_diagnostic_codes(fit)


@pytest.mark.parametrize(
    "formula, pattern",
    [
        ("y ~ x + (1 | constant)", "constant has only one level"),
        ("y ~ x + (1 | g:h)", "g:h has one row per level"),
        ("y ~ x + (x + z | g:pair)", "180 random effects for g:pair .* only 120 rows"),
        ("z ~ x + (1 | g)", "fit the outcome exactly"),
        ("y ~ x + (1 | site)", "site"),
    ],
)
def test_fit_rejects_unidentifiable_random_effects(rng, formula, pattern):
    data = simulate_groups(rng).assign(constant="a", pair=lambda d: d.h // 2)

    with pytest.raises((wm.InputError, wm.FitError), match=pattern):
        wm.fit(formula, data)


def test_separated_fixed_effect_is_reported(rng):
    data = simulate_groups(rng)
    data.loc[data.f == "c", "count"] = 0

    fit = wm.fit(wm.Regression("count ~ f + (1 | g)", "poisson"), data)

    others = wm.fit(fit.candidate, data[data.f != "c"])
    assert "separation" in get_diagnostic_codes(fit) and fit.converged
    assert_allclose(fit.loglik, others.loglik, atol=1e-3)


def test_frequency_weights_equal_repeated_rows(rng):
    data = simulate_groups(rng, 10, 4).assign(cases=lambda d: 1 + d.h % 3)
    formulas = ["count ~ x + (1 | g)", "count ~ x + z + (1 | g)"]
    options = {"criteria": "aic,bic,cv", "folds": "loo"}

    weighted = wm.compare(
        [wm.Regression(f, "poisson", weights="cases") for f in formulas], data, **options
    )
    repeated = data.loc[data.index.repeat(data.cases)].reset_index()
    expected = wm.compare([wm.Regression(f, "poisson") for f in formulas], repeated, **options)

    assert_allclose(weighted.table, expected.table, atol=2e-3)


def test_dot_excludes_grouping_columns(rng):
    fit = wm.fit("y ~ . + (1 | g)", simulate_groups(rng)[["y", "x", "g"]])

    assert list(fit.coefficients.index) == ["(Intercept)", "x"]


def test_simulate_draws_new_groups_from_the_fitted_population(rng):
    fit = wm.fit("strength ~ (1 | batch / cask)", load_data("pastes"))

    simulated = fit.simulate(6000, rng).to_frame()

    assert len(simulated) == 6000 and simulated.batch.nunique() == 1000
    refit = wm.fit(fit.candidate, simulated)
    table = refit.estimates(level=0.999)
    assert fit.estimates().estimate.between(table.low, table.high).all()


@pytest.mark.parametrize(
    "formula, options",
    [
        ("count ~ x", {"family": "negbin1"}),
        ("count ~ x", {"family": "poisson", "hurdle": "~ z"}),
        ("count ~ x", {"family": "negbin", "zero_inflation": "~ 1", "offset": "z"}),
        ("rank ~ x", {"family": "ordinal"}),
        ("Surv(time, event) ~ x", {"family": "weibull"}),
        ("log(time) ~ x", {"dispersion": "~ z"}),
    ],
)
def test_every_kind_of_distribution_takes_random_effects(rng, formula, options):
    data = simulate_groups(rng, 12).assign(
        rank=lambda d: np.digitize(d.y, [-0.5, 0.5]),
        time=lambda d: np.exp(d.y),
        event=lambda d: d.h > 0,
    )
    models = {"fixed": formula, "mixed": f"{formula} + (1 | g)"}

    result = wm.compare({k: wm.Regression(f, **options) for k, f in models.items()}, data, folds=3)

    fixed, mixed = result.fits.values()
    assert mixed.converged and mixed.loglik > fixed.loglik and mixed.n_params == fixed.n_params + 1
    assert result.pair("fixed", "mixed").lrt_method == "boundary mixture"
    assert np.isfinite(result.table.cv).all() and "mixed" in str(result)
    assert np.isfinite(mixed.predict(data[:2], interval=True)).all(axis=None)
    assert np.isfinite(mixed.log_density(mixed.simulate(50, rng))).all()


def test_ordinal_probabilities_average_to_the_predicted_score(rng):
    data = simulate_groups(rng, 12).assign(rank=lambda d: np.digitize(d.y, [-0.5, 0.5]))
    fit, rows = wm.fit(wm.Regression("rank ~ x + (1 | g)", "ordinal"), data), data[["x"]][:3]

    table = fit.predict_probabilities(rows, interval=True)

    assert_allclose(fit.predict_probabilities(rows) @ [0, 1, 2], fit.predict(rows))
    assert_allclose(table.prediction.groupby("row").sum(), 1)
    assert ((table.low > 0) & (table.high < 1)).all()


def test_prior_is_refused():
    with pytest.raises(wm.InputError, match="no prior or draws"):
        wm.Regression("y ~ (1 | g)", "poisson", prior={"intercept": 1})
