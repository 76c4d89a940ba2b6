"""Standard errors and intervals of one regression, against R (`from_r.R`) and algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import whichmodel as wm
from whichmodel.numerics import covariance


@pytest.mark.parametrize(
    ("case", "model"),
    [
        ("weighted", wm.Regression("mass ~ x + I(x^2) + g", weights="precision")),
        ("log", "log(mass) ~ x * g"),
        ("binomial", wm.Regression("present ~ x + g", "binomial")),
        ("poisson", wm.Regression("count ~ x + g", "poisson")),
    ],
)
def test_estimates_and_prediction_limits_match_lm_and_glm(case, model, outcomes, r_results):
    fit, expected = wm.fit(model, outcomes), r_results[case]

    table, predictions = fit.estimates(), fit.predict(outcomes[:3], interval=True)

    coefficients = table.iloc[: len(expected["se"])]
    assert_allclose(coefficients["se"], list(expected["se"].values()), rtol=1e-5)
    assert_allclose(coefficients["p"], expected["p"], rtol=1e-3)
    assert_allclose(predictions["low"], expected["low"], rtol=1e-5)
    assert_allclose(predictions["prediction"], fit.predict(outcomes[:3]))
    if "coefficient_low" in expected:
        assert_allclose(coefficients["low"], expected["coefficient_low"], rtol=1e-5)
    else:
        assert_allclose(predictions["se"], expected["prediction_se"], rtol=1e-5)


@pytest.mark.parametrize(
    ("case", "model"),
    [
        ("negbin", wm.Regression("count ~ x + g", "negbin")),
        ("zero_inflated", wm.Regression("count ~ x + g", "negbin", zero_inflation="~ z")),
        ("hurdle", wm.Regression("count ~ x + g", "poisson", hurdle="~ z")),
        ("beta", wm.Regression("share ~ x + g", "beta", dispersion="~ z")),
    ],
)
def test_errors_of_every_part_match_glmmtmb(case, model, outcomes, r_results):
    fit = wm.fit(model, outcomes)

    table, predictions = fit.estimates(), fit.predict(outcomes[:3], interval=True)

    # glmmTMB reports the logarithm of theta.
    errors = table["se"] / table["estimate"].where(table.index == "(theta)", 1)
    assert_allclose(errors, r_results[case]["se"], rtol=1e-3)
    assert_allclose(predictions["se"], r_results[case]["prediction_se"], rtol=1e-3)


def test_censored_errors_match_survreg(outcomes, r_results):
    table = wm.fit(wm.Regression("Surv(mass, event) ~ x + g", "weibull"), outcomes).estimates()

    errors = table["se"] / table["estimate"].where(table.index == "(scale)", 1)

    assert_allclose(errors, list(r_results["weibull"]["se"].values()), rtol=1e-4)


def test_threshold_and_probability_errors_match_clm(outcomes, r_results):
    fit = wm.fit(wm.Regression("rating ~ x + g", "ordinal"), outcomes)
    expected = pd.Series(r_results["ordinal"]["se"]).set_axis(
        ["1|2", "2|3", "3|4", "x", "g[b]", "g[c]"]
    )

    probabilities = fit.predict_probabilities(outcomes[:3], interval=True)

    assert_allclose(fit.estimates()["se"][expected.index], expected, rtol=1e-4)
    assert_allclose(probabilities["se"].unstack(), r_results["ordinal"]["probability_se"], 1e-4)
    assert probabilities["low"].gt(0).all() and probabilities["high"].lt(1).all()


def test_multinomial_errors_match_multinom(outcomes, r_results):
    fit = wm.fit(wm.Regression("rating ~ x", "multinomial"), outcomes)

    predictions = fit.predict(outcomes[:3], interval=True)

    assert_allclose(fit.estimates()["se"], list(r_results["multinomial"]["se"].values()), 1e-3)
    assert_allclose(predictions["prediction"].unstack(), fit.predict(outcomes[:3]))


def test_aliased_column_has_no_error_and_changes_no_other(outcomes):
    aliased = wm.fit("mass ~ x + twice + z", outcomes.assign(twice=2 * outcomes["x"])).estimates()

    assert aliased.loc["twice"].isna().all()
    assert_allclose(aliased.drop("twice"), wm.fit("mass ~ x + z", outcomes).estimates())


def test_separated_level_has_no_error_and_others_match_fit_without_it(outcomes):
    outcomes.loc[outcomes["g"] == "c", "present"] = 0
    model = wm.Regression("present ~ x + g", "binomial")

    fit = wm.fit(model, outcomes)

    expected = wm.fit(model, outcomes.query("g != 'c'")).estimates()
    assert fit.estimates().loc["g[c]", "se":].isna().all()
    assert_allclose(fit.estimates().drop("g[c]"), expected, rtol=1e-4)
    assert list(fit.predict(outcomes, interval=True)["se"].isna()) == list(outcomes["g"] == "c")


def test_boundary_theta_has_no_error_and_others_match_poisson(outcomes):
    fits = (
        wm.fit(wm.Regression("precision ~ x", name), outcomes) for name in ("negbin", "poisson")
    )

    negbin, poisson = (fit.estimates() for fit in fits)

    assert negbin.loc["(theta)", "se":].isna().all()
    assert_allclose(negbin.drop("(theta)"), poisson, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"robust": True}, {"groups": "cluster"}])
def test_frequency_weights_match_repeated_rows(options, outcomes):
    outcomes["cluster"] = np.arange(len(outcomes)) % 10
    repeated = outcomes.loc[outcomes.index.repeat(outcomes["precision"])].reset_index(drop=True)

    def compute_estimates(data, weights):
        model = {"m": wm.Regression("count ~ x", "negbin", weights=weights)}
        result = wm.compare(
            model, data, criteria="aic", groups=options.get("groups"), detect_dependence=False
        )
        return result.fits["m"].estimates(robust="robust" in options)

    assert_allclose(
        compute_estimates(outcomes, "precision"), compute_estimates(repeated, None), 1e-5
    )


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_sparse_categories_match_dense_indicators(family, outcomes):
    outcomes["site"] = [f"s{index % 45:02}" for index in range(len(outcomes))]
    indicators = pd.get_dummies(outcomes["site"], drop_first=True, dtype=float)
    data = outcomes.assign(count=outcomes["count"] + 1).join(indicators)

    sparse, dense = (
        wm.fit(wm.Regression(f"count ~ x + {terms}", family), data)
        for terms in ("site", " + ".join(indicators))
    )

    assert type(sparse.estimate.basis) is not type(dense.estimate.basis)
    assert_allclose(sparse.estimates(), dense.estimates(), rtol=1e-5, atol=1e-9)
    assert_allclose(*(fit.predict(data[:5], interval=True) for fit in (sparse, dense)), rtol=1e-5)


@pytest.mark.parametrize("group_count", [7, 150])
def test_cluster_errors_and_df_match_bell_mccaffrey_formula(group_count, outcomes):
    groups = np.arange(150) if group_count == 150 else np.arange(150) ** 2 % 13
    design, y = np.column_stack([np.ones(150), outcomes["x"]]), outcomes["mass"].to_numpy()
    slope_weights, annihilator = (
        np.linalg.pinv(design)[1],
        np.eye(150) - design @ np.linalg.pinv(design),
    )
    columns = []
    for mask in (groups == group for group in np.unique(groups)):
        eigenvalues, vectors = np.linalg.eigh(annihilator[np.ix_(mask, mask)])
        adjustment = vectors / np.sqrt(eigenvalues) @ vectors.T
        columns.append(annihilator[:, mask] @ adjustment @ slope_weights[mask])
    eigenvalues = np.linalg.eigvalsh(np.inner(columns, columns))

    result = wm.compare({"m": "mass ~ x"}, outcomes, criteria="aic", groups=groups)

    slope = result.fits["m"].estimates().loc["x"]
    assert_allclose(slope["se"], np.linalg.norm(np.dot(columns, y)), rtol=1e-6)
    assert_allclose(slope["df"], eigenvalues.sum() ** 2 / (eigenvalues**2).sum(), rtol=1e-6)
    if group_count == 150:
        assert_allclose(wm.fit("mass ~ x", outcomes).estimates(robust=True)["se"]["x"], slope["se"])


@pytest.mark.parametrize("declaration", [{"time": "t"}, {}, {"time": "t", "groups": "unit"}])
def test_declared_or_detected_serial_dependence_widens_errors(declaration):
    from scipy.signal import lfilter

    x, noise = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(2, 5000)))
    data = {"t": np.arange(5000), "unit": np.arange(5000) % 20, "x": x, "y": x + noise}

    result = wm.compare({"null": "y ~ 1", "line": "y ~ x"}, data, **declaration)

    # The variance of the slope is inflated by (1 + 0.8^2) / (1 - 0.8^2), or 2.13^2.
    naive_se = wm.fit("y ~ x", data).estimates()["se"]["x"]
    assert 1.7 < result.fits["line"].estimates()["se"]["x"] / naive_se < 2.7
    assert result.coefficients(interval=True)["se"]["x"] > 1.7 * naive_se
    assert "serial correlation" in str(result.fits["line"])


def test_slope_beside_group_intercepts_keeps_its_df_under_the_cost_limit(outcomes, monkeypatch):
    outcomes["site"] = (np.arange(len(outcomes)) % 15).astype(str)
    fit = wm.compare({"m": "mass ~ site + x"}, outcomes, criteria="aic", groups="site").fits["m"]
    exact = fit.estimates()

    monkeypatch.setattr(covariance, "_MAX_DF_OPERATIONS", 1)

    assert_allclose(fit.estimates().loc["x"], exact.loc["x"])
    assert exact["df"]["x"] < 15 and (exact["se"] > 0.05).all()


def test_too_few_groups_give_no_errors(outcomes):
    result = wm.compare({"m": "mass ~ x"}, outcomes, criteria="aic", groups="g")

    assert result.fits["m"].estimates()["se"].isna().all()


@pytest.mark.parametrize(
    "model",
    [
        "sqrt(mass) ~ x",
        "I(1/mass) ~ x",
        wm.Regression("mass ~ x", "gamma", "inverse"),
        wm.Regression("count ~ x", "poisson", "sqrt"),
        wm.Regression("mass ~ x", "lognormal"),
        wm.Regression("present ~ x", "binomial", "probit"),
    ],
)
def test_limits_are_ordered_and_inside_the_support(model, outcomes):
    fit = wm.fit(model, outcomes)

    table = fit.predict({"x": np.linspace(-2.5, 1.5, 9)}, interval=True, level=0.9999)

    assert (table["low"] >= 0).all()
    assert (table["low"] <= table["prediction"]).all() and (
        table["prediction"] < table["high"]
    ).all()


def test_probability_that_rounds_to_one_keeps_its_lower_limit(outcomes):
    fit = wm.fit(wm.Regression("present ~ x", "binomial", "probit"), outcomes[:30])

    row = fit.predict({"x": [40.0]}, interval=True, level=0.9999).iloc[0]

    assert row["prediction"] == 1 and row["low"] < 0.5


@pytest.mark.parametrize("level", [95, 0, "0.9", float("nan")])
def test_invalid_level_is_refused(level, outcomes):
    with pytest.raises(wm.InputError, match="level must be between 0 and 1"):
        wm.fit("mass ~ x", outcomes).estimates(level=level)
