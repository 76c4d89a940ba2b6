"""Fits of every family and zero model: against R, in folds, under weights, and at boundaries."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from diagnostic_helpers import get_diagnostic_codes
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import whichmodel as wm
from whichmodel import Regression
from whichmodel.numerics.finite_differences import approximate_jacobian

DIRECTORY = Path(__file__).parent
CASES = json.loads((DIRECTORY / "from_r.json").read_text())
MODELS = [Regression(**case["arguments"]) for case in CASES]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)


@pytest.fixture
def data():
    return pd.read_csv(DIRECTORY / "outcomes.csv")


@pytest.mark.parametrize("case", CASES, ids=[model.name for model in MODELS])
def test_fit_matches_r(case, data):
    fit = wm.fit(Regression(**case["arguments"]), data)

    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-6)
    assert fit.n_params == case["n_params"] == sum(fit.breakdown.values())
    assert_allclose(fit.labelled.values, case["estimates"], rtol=1e-3, atol=1e-4)
    assert fit.converged and not fit.diagnostics


@each_model
def test_scores_and_information_match_finite_differences(model, data):
    fit = wm.fit(model, data)
    likelihood, theta = fit.estimate.likelihood, fit.estimate.theta

    scores = approximate_jacobian(likelihood.compute_log_density, theta, 1e-5)
    hessian = approximate_jacobian(
        lambda point: likelihood.compute_gradient(likelihood.compute_derivatives(point)),
        theta,
        1e-5,
    )

    assert_allclose(fit.row_scores(), scores, atol=1e-6)
    assert_allclose(fit.row_scores().sum(axis=0), 0, atol=1e-5)
    assert_allclose(fit.information(), -hessian, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [model for model in MODELS if model.distribution.variance_slope is None],
    ids=lambda model: model.name,
)
def test_plug_in_scores_match_refit(model, data):
    train, test = np.arange(110), np.arange(110, 150)

    result = wm.compare({"m": model}, data, criteria="cv", folds=[(train, test)])

    expected = -2 * wm.fit(model, data.iloc[train]).log_density(data.iloc[test]).sum()
    assert result.table.cv["m"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "model",
    [model for model in MODELS if replace(model, weights="w").needs.frequency],
    ids=lambda model: model.name,
)
def test_frequency_weights_match_repeated_rows(model, data, rng):
    weighted_model = replace(model, weights="w")

    fit = wm.fit(weighted_model, data)
    subsets = wm.all_subsets(model.formula, data, "aic", n_jobs=1, **weighted_model.options)

    expected = wm.fit(model, data.loc[data.index.repeat(data.w)].reset_index(drop=True))
    assert_allclose([fit.loglik, subsets.table.loglik.max()], expected.loglik, atol=1e-6)
    assert_allclose(fit.labelled.values, expected.labelled.values, atol=1e-5)
    assert fit.simulate(500, rng).n_cases == 500


@each_model
def test_all_subsets_match_single_fits(model, data):
    outcome = model.formula.split(" ~ ")[0]
    terms = {"1": "1", "x": "x", "g": "g", "x + g": "x + g"}

    subsets = wm.all_subsets(model.formula, data, "aic", n_jobs=1, **model.options)

    models = {name: replace(model, formula=f"{outcome} ~ {text}") for name, text in terms.items()}
    expected = wm.compare(models, data, criteria="aic")
    assert_allclose(np.sort(subsets.table.aic), np.sort(expected.table.aic), atol=1e-6)
    assert_allclose(subsets.predict(data[:5]), expected.predict(data[:5], "aic", "akaike"), 1e-5)


@pytest.mark.parametrize("weights", [None, "w"])
def test_predictive_density_is_student_t_for_normal_errors(data, weights):
    """With `Surv` the lognormal is fitted by Newton's method, and otherwise by least squares."""
    models = [
        Regression(f"{y} ~ x + g", "lognormal", weights=weights) for y in ("Surv(size)", "size")
    ]

    result = wm.compare(models, data[:16], criteria="cv", folds=4, detect_dependence=False)

    assert_allclose(*result.pointwise("cv").to_numpy().T, rtol=1e-3)


@pytest.mark.parametrize("family", ["weibull", "loglogistic", "beta"])
def test_real_predictors_win_cv_with_three_rows_each(family, rng):
    data = pd.DataFrame(rng.normal(size=(15, 5)), columns=list("abcde"))
    data["y"] = special.expit(0.3 * data.sum(axis=1) + 0.1 * rng.normal(size=15) - 3)
    models = {"empty": Regression("y ~ 1", family), "real": Regression("y ~ .", family)}

    assert wm.compare(models, data, criteria="cv", detect_dependence=False).best("cv") == "real"


def test_all_subsets_keep_whole_zero_formula(data):
    subsets = wm.all_subsets("count ~ x + g", data, n_jobs=1, family="poisson", hurdle="~ .")

    averages = subsets.average_coefficients()

    expected = wm.fit(Regression("I(count == 0) ~ x + g", "binomial"), data).estimates()
    actual = averages.loc["zero: " + expected.index]
    assert_allclose(actual[["estimate", "se"]], expected[["estimate", "se"]], atol=1e-6)


def test_lognormal_is_equivalent_to_gaussian_on_logarithm(data):
    models = {"family": Regression("size ~ x", "lognormal"), "logged": "log(size) ~ x"}

    result = wm.compare(models, data, criteria="aic,cv")

    assert result.pair("family", "logged").relation == "equivalent"
    assert_allclose(*result.table[["aic", "cv"]].to_numpy())


def test_predictions_follow_from_coefficients(data):
    rows = data[:4]
    fit = wm.fit(Regression("count ~ x", "poisson", hurdle="~ z"), data)
    ordinal = wm.fit(Regression("rating ~ x", "ordinal"), data)

    intercept, slope, zero_intercept, zero_slope = fit.coefficients
    mean, zero = (
        np.exp(intercept + slope * rows.x),
        special.expit(zero_intercept + zero_slope * rows.z),
    )
    assert_allclose(fit.predict(rows), (1 - zero) * mean / (1 - np.exp(-mean)))
    slope, *thresholds = ordinal.labelled.values
    cumulative = special.expit(np.subtract.outer(thresholds, slope * rows.x.to_numpy())).T
    probabilities = np.diff(cumulative, prepend=0, append=1)
    assert_allclose(ordinal.predict_probabilities(rows), probabilities)
    assert_allclose(ordinal.predict(rows), probabilities @ [1, 2, 3, 4])


def test_simulation_keeps_censoring_rate(data, rng):
    fit = wm.fit(
        Regression("Surv(time, status == 'dead') ~ x + g", "weibull"),
        data.assign(status=np.where(data.event, "dead", "alive")),
    )

    simulated = fit.simulate(20_000, rng).to_frame()

    assert np.mean(simulated.status == "dead") == pytest.approx(data.event.mean(), abs=0.03)


def test_survival_accepts_one_two_coding(data):
    expected = wm.fit(Regression("Surv(time, event) ~ x", "weibull"), data)

    actual = wm.fit(
        Regression("Surv(time, event = status) ~ x", "weibull"), data.assign(status=data.event + 1)
    )

    assert actual.loglik == expected.loglik


def test_dot_in_zero_formula_repeats_main_terms(data):
    fit = wm.fit(Regression("count ~ x + z", "poisson", zero_inflation="~ . - x"), data)

    assert list(fit.coefficients.index[3:]) == ["zero: (Intercept)", "zero: z"]


def test_rows_missing_in_zero_formula_are_dropped_for_all_models(data):
    data.loc[:4, "z"] = np.nan
    models = [Regression("count ~ x", "poisson", hurdle=text) for text in (None, "~ z")]

    assert wm.compare(models, data, criteria="aic").n_obs == 145


def test_subsample_start_reaches_same_maximum(data):
    model, repeats = Regression("count ~ x + g", "negbin", zero_inflation="~ z"), 120

    fit = wm.fit(model, pd.concat([data] * repeats, ignore_index=True))

    assert fit.loglik == pytest.approx(repeats * wm.fit(model, data).loglik, abs=1e-6)


@pytest.mark.parametrize("outcome, family", [("rating", "ordinal"), ("size", "weibull")])
def test_sparse_category_matches_dense_design(data, outcome, family):
    data = pd.concat([data] * 3, ignore_index=True).assign(
        site=lambda d: (d.index % 45).astype(str)
    )
    dense = pd.get_dummies(data.site, drop_first=True, dtype=float, prefix="site")
    terms = {"sparse": "factor(site)", "dense": " + ".join(dense)}
    models = {name: Regression(f"{outcome} ~ x + {text}", family) for name, text in terms.items()}

    result = wm.compare(
        models, data.join(dense), criteria="aic,cv", folds=3, detect_dependence=False
    )

    assert_allclose(*result.table[["aic", "cv"]].to_numpy(), atol=1e-4)


@pytest.fixture
def regular_data():
    """Outcomes with less spread, fewer zeros and lighter tails than the simpler families allow."""
    x = np.linspace(-1, 1, 60)
    return pd.DataFrame(
        {"x": x, "count": np.tile([2, 3, 4, 3], 15), "y": x + np.tile([-1, 0, 1], 20)}
    )


@pytest.mark.parametrize(
    "outcome, options, simpler_family, n_boundaries",
    [
        ("count", {"family": "negbin1"}, "poisson", 1),
        ("count", {"family": "negbin", "dispersion": "~ x"}, "poisson", 1),
        ("count", {"family": "poisson", "zero_inflation": "~ 1"}, "poisson", 1),
        ("count", {"family": "negbin", "zero_inflation": "~ x"}, "poisson", 2),
        ("cbind(count, 6 - count)", {"family": "betabinomial"}, "binomial", 1),
        ("y", {"family": "student_t"}, "gaussian", 1),
    ],
)
def test_boundary_gives_supremum(regular_data, outcome, options, simpler_family, n_boundaries):
    fit = wm.fit(Regression(f"{outcome} ~ x", **options), regular_data)

    expected = wm.fit(Regression(f"{outcome} ~ x", simpler_family), regular_data)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-8)
    assert [diagnostic.code for diagnostic in fit.diagnostics] == ["boundary"] * n_boundaries
    assert fit.converged and fit.n_params > len(fit.information()) == expected.n_params


def test_level_without_extra_zeros_is_on_boundary(data):
    data["count"] = np.where(data.g == "c", data["count"] + 1, data["count"])

    fit = wm.fit(Regression("count ~ g", "poisson", zero_inflation="~ g"), data)

    expected = wm.fit(Regression("count ~ 1", "poisson"), data[data.g == "c"]).loglik
    expected += wm.fit(fit.candidate, data[data.g != "c"]).loglik
    assert fit.loglik == pytest.approx(expected, abs=1e-6)
    assert get_diagnostic_codes(fit) == {"boundary", "separation"}


def test_truncated_negative_binomial_reaches_logarithmic_series_limit():
    counts = np.repeat([0, 1, 2, 3, 30, 200], [10, 40, 4, 2, 2, 2])

    fit = wm.fit(Regression("y ~ 1", "negbin", hurdle="~ 1"), {"y": counts})

    expected = optimize.minimize_scalar(
        lambda p: -stats.logser.logpmf(counts[10:], p).sum(), bounds=(0, 1), options={"xatol": 1e-9}
    )
    zeros = 10 * np.log(1 / 6) + 50 * np.log(5 / 6)
    assert fit.loglik == pytest.approx(zeros - expected.fun, abs=1e-5)
    assert get_diagnostic_codes(fit) == {"boundary", "separation"}


def test_tweedie_power_reaches_gamma_limit(rng):
    data = {"y": rng.lognormal(size=80)}

    fit = wm.fit(Regression("y ~ 1", "tweedie"), data)

    assert fit.loglik == pytest.approx(wm.fit(Regression("y ~ 1", "gamma"), data).loglik, abs=1e-4)
    assert get_diagnostic_codes(fit) == {"boundary"} and fit.labelled.values["(power)"] == 2


def test_separated_zero_model_gives_supremum_and_finite_held_out_scores(data):
    data["count"] = np.where(data.g == "c", 0, data["count"])
    model, others = Regression("count ~ x", "poisson", hurdle="~ g"), data[data.g != "c"]

    result = wm.compare({"m": model}, data, criteria="aic,cv", folds=3)

    assert result.table.loglik["m"] == pytest.approx(wm.fit(model, others).loglik, abs=1e-6)
    assert np.isfinite(result.table.cv["m"])
    messages = [item.message for item in result.diagnostics if item.code == "separation"]
    assert any("hurdle formula" in text for text in messages)
    assert any("normal prior" in text for text in messages)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_level_with_one_row_has_finite_held_out_score(data, family):
    data["rating"] = np.where(data.index == 0, 2.5, data.rating)

    result = wm.compare(Regression("rating ~ x", family), data, criteria="aic,cv", folds=3)

    assert abs(result.table.cv - result.table.aic).item() < 15


def test_unbounded_dispersion_formula_cannot_win(data):
    data.loc[0, "g"] = "single"
    models = {"unbounded": Regression("heavy ~ g", dispersion="~ g"), "plain": "heavy ~ g"}

    result = wm.compare(models, data, criteria="aic")

    assert result.best("aic") == "plain"
    assert "unbounded" in result.fits["unbounded"].diagnostics[0].message


def build_count_model(family, **options):
    return Regression("count ~ x", family, **options)


@pytest.mark.parametrize(
    "small, large, relation, method",
    [
        (
            build_count_model("poisson"),
            build_count_model("poisson", zero_inflation="~ 1"),
            "nested",
            "boundary mixture",
        ),
        (
            build_count_model("poisson"),
            build_count_model("negbin", zero_inflation="~ 1"),
            "nested",
            "boundary mixture",
        ),
        (
            build_count_model("poisson", hurdle="~ z"),
            build_count_model("negbin1", hurdle="~ z"),
            "nested",
            "boundary mixture",
        ),
        (
            build_count_model("negbin"),
            build_count_model("negbin", zero_inflation="~ z"),
            "nested",
            None,
        ),
        (
            build_count_model("poisson", zero_inflation="~ z"),
            build_count_model("negbin", zero_inflation="~ x"),
            "overlapping",
            None,
        ),
        (
            build_count_model("poisson"),
            build_count_model("poisson", hurdle="~ x"),
            "overlapping",
            None,
        ),
        (build_count_model("negbin"), build_count_model("negbin1"), "overlapping", None),
        (
            build_count_model("negbin1"),
            build_count_model("negbin", dispersion="~ x"),
            "nested",
            "regular",
        ),
        (
            Regression("count ~ g", "poisson"),
            Regression("count ~ g", "poisson", hurdle="~ g"),
            "nested",
            "regular",
        ),
        (
            Regression("heavy ~ x"),
            Regression("heavy ~ x", "student_t"),
            "nested",
            "boundary mixture",
        ),
        (Regression("heavy ~ x"), Regression("heavy ~ x", dispersion="~ g"), "nested", "regular"),
        (
            Regression("size ~ x", "gamma"),
            Regression("size ~ x", "tweedie"),
            "nested",
            "boundary mixture",
        ),
        (
            Regression("size ~ x", "exponential"),
            Regression("size ~ x", "gamma"),
            "nested",
            "regular",
        ),
        (
            Regression("Surv(time, event) ~ x", "exponential"),
            Regression("Surv(time, event) ~ x", "weibull"),
            "nested",
            "regular",
        ),
        (
            Regression("size ~ x", "weibull"),
            Regression("size ~ x", "loglogistic"),
            "non-nested",
            None,
        ),
        (
            Regression("rating ~ x", "ordinal"),
            Regression("label ~ x", "multinomial"),
            "overlapping",
            None,
        ),
        (
            Regression("rating ~ g", "ordinal"),
            Regression("rating ~ g", "multinomial"),
            "nested",
            "regular",
        ),
        (
            Regression("event ~ x", "binomial"),
            Regression("event ~ x", "ordinal"),
            "equivalent",
            None,
        ),
        (
            Regression("amount ~ x", "gamma", hurdle="~ z"),
            Regression("amount ~ x", "gamma", zero_inflation="~ z"),
            "equivalent",
            None,
        ),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_relation_selects_test(data, small, large, relation, method):
    pair = wm.compare({"small": small, "large": large}, data, criteria="aic").pair("small", "large")

    assert pair.relation == relation
    regular_methods = ("corrected chi-square", "robust F")
    assert ("regular" if pair.lrt_method in regular_methods else pair.lrt_method) == method


def test_boundary_test_halves_chi_square_tail(data):
    models = {"t": Regression("heavy ~ x", "student_t"), "normal": "heavy ~ x"}

    result = wm.compare(models, data, criteria="aic")

    statistic = 2 * (result.fits["t"].loglik - result.fits["normal"].loglik)
    assert result.pair("t", "normal").p_chisq == pytest.approx(stats.chi2.sf(statistic, 1) / 2)


@pytest.mark.parametrize(
    "first, second, pattern",
    [
        (Regression("amount ~ x", "tweedie"), "amount ~ x", "mass at zero.*hurdle"),
        (Regression("count ~ x", "tweedie"), build_count_model("negbin"), "mass at zero"),
        (Regression("rating ~ x", "ordinal"), "rating ~ x", "probability mass"),
        (
            Regression("Surv(time, event) ~ x", "weibull"),
            Regression("time ~ x", "weibull"),
            "censored time is not an event",
        ),
        (
            Regression("rating ~ x", "ordinal"),
            Regression("g ~ x", "multinomial"),
            "models rating where",
        ),
    ],
)
def test_compare_rejects_different_measures_or_outcomes(data, first, second, pattern):
    with pytest.raises(wm.IncomparableError, match=pattern):
        wm.compare([first, second], data, criteria="aic")


@pytest.mark.parametrize(
    "formula, family, column, value, pattern",
    [
        ("share ~ x", "beta", "share", 0, "row 7 has 0.*hurdle.*betabinomial"),
        ("share ~ x", "beta", "share", 35, "row 7 has 35.*percentage"),
        ("size ~ x", "lognormal", "size", 0, "row 7 has 0.*tweedie"),
        ("size ~ x", "weibull", "size", -1, "row 7 has -1.*gaussian"),
        ("amount ~ x", "tweedie", "amount", -1, "row 7 has -1.*gaussian"),
        ("count ~ x", "negbin1", "count", 0.5, "row 7 has 0.5.*tweedie"),
        ("Surv(time, event) ~ x", "weibull", "time", -2, "row 7 has -2.*gaussian"),
        ("Surv(time, event) ~ x", "weibull", "event", 3, "row 7 has 3.*status == 2"),
    ],
)
def test_outcome_outside_support_names_row_and_family(
    data, formula, family, column, value, pattern
):
    data[column] = np.where(data.index == 7, value, data[column])

    with pytest.raises(wm.InputError, match=pattern):
        wm.fit(Regression(formula, family), data)


@pytest.mark.parametrize(
    "formula, options, pattern",
    [
        ("I(0 * x) ~ z", {"family": "ordinal"}, "one level: row 0.*binomial"),
        ("label ~ x", {"family": "ordinal"}, r"order .* is unknown.*ordered\(label, levels"),
        ("heavy ~ x", {"family": "multinomial"}, "149 levels"),
        ("label ~ x", {"family": "binomial"}, "ordinal or multinomial"),
        ("event ~ x", {"family": "betabinomial"}, "one trial"),
        ("event ~ x", {"family": "binomial", "hurdle": "~ 1"}, "one trial"),
        ("rating ~ 0 + x", {"family": "ordinal"}, "cannot remove the intercept"),
        ("label ~ offset(x)", {"family": "multinomial"}, "offset is not supported"),
        ("Surv(time, event) ~ x", {}, "gaussian family does not support Surv.*weibull"),
        ("Surv(time, g) ~ x", {"family": "weibull"}, 'g == "c"'),
        ("Surv(time, 0 * event) ~ x", {"family": "weibull"}, "Every row .* is censored"),
        ("count ~ x", {"family": "poisson", "dispersion": "~ z"}, "no dispersion.*negbin"),
        ("count ~ x", {"family": "poisson", "hurdle": "count ~ z"}, "one-sided formula"),
        ("count ~ x", {"family": "poisson", "hurdle": "~ count"}, "both sides"),
        ("count ~ x", {"family": "poisson", "hurdle": "~ offset(z)"}, "no offset"),
        ("count ~ x", {"family": "poisson", "hurdle": "~ q"}, "no column 'q'"),
        ("count ~ x", {"family": "poisson", "hurdle": "~ 1", "zero_inflation": "~ 1"}, "not both"),
        ("count ~ x", {"family": "poisson", "link": "sqrt", "hurdle": "~ 1"}, "sqrt link"),
        ("rating ~ x", {"family": "ordinal", "zero_inflation": "~ 1"}, "ordinal family"),
    ],
)
def test_unsupported_model_is_refused_by_name(data, formula, options, pattern):
    with pytest.raises(wm.InputError, match=pattern):
        wm.fit(Regression(formula, **options), data)


def test_command_line_and_model_file_set_formulas(data, command, tmp_path):
    path = tmp_path / "models.toml"
    path.write_text('[models.hurdle]\nformula = "count ~ x"\nhurdle = "~ z"\n')

    result = command(
        "compare", DIRECTORY / "outcomes.csv", "--models", path, "--family", "negbin",
        "--dispersion", "~ z", "--criteria", "aic", "--json",
    )  # fmt: skip

    expected = wm.fit(build_count_model("negbin", hurdle="~ z", dispersion="~ z"), data)
    assert json.loads(result.stdout)["models"][0]["loglik"] == pytest.approx(expected.loglik)


def test_biochemists_zero_models_match_pscl(command):
    """The data are Long's (1990), from R's pscl 1.5.9, which gave the log-likelihoods."""
    result = command(
        "compare", DIRECTORY / "biochemists.csv", "-m", "art ~ .", "--family", "poisson,negbin",
        "--zero-inflation", "~ .", "--hurdle", "~ .", "--criteria", "aic,bic", "--json",
    )  # fmt: skip

    output = json.loads(result.stdout)
    expected = [-1651.0563, -1560.9583, -1604.7729, -1549.9909, -1605.3117, -1552.5966]
    assert_allclose([model["loglik"] for model in output["models"]], expected, atol=1e-4)


def test_study_recovers_zero_inflation(data):
    models = {
        "plain": build_count_model("poisson"),
        "zip": build_count_model("poisson", zero_inflation="~ z"),
    }

    study = wm.study(models, wm.fit(models["zip"], data), n=150, draws=4, criteria="bic", n_jobs=1)

    assert study.rates.to_numpy().tolist() == [[0, 1]]
