"""Fitted statsmodels results, compared with native models and with each other."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from diagnostic_helpers import get_diagnostic_codes, get_diagnostic_message
from numpy.testing import assert_allclose
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFPoisson
from statsmodels.genmod import families
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel

import whichmodel as wm
from whichmodel import Regression
from whichmodel.distributions.beta import Beta

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
QUIET = {"disp": False}

EQUIVALENT_MODELS = {
    "ols": (Regression("y ~ x * g"), lambda data: smf.ols("y ~ x * g", data).fit()),
    "glm": (Regression("y ~ x"), lambda data: smf.glm("y ~ x", data).fit()),
    "arrays": (
        Regression("y ~ x"),
        lambda data: sm.OLS(data.y.values, sm.add_constant(data.x.values)).fit(),
    ),
    "no intercept": (Regression("y ~ 0 + x"), lambda data: sm.OLS(data.y, data.x).fit()),
    "aliased": (Regression("y ~ x"), lambda data: smf.ols("y ~ x + I(2 * x)", data).fit()),
    "log": (Regression("log(y) ~ x"), lambda data: smf.ols("np.log(y) ~ x", data).fit()),
    "wls": (
        Regression("y ~ x", weights="t"),
        lambda data: smf.wls("y ~ x", data, weights=data.t).fit(),
    ),
    "weighted glm": (
        Regression("y ~ x", weights="t"),
        lambda data: smf.glm("y ~ x", data, var_weights=data.t).fit(),
    ),
    "gamma": (
        Regression("y ~ x", "gamma", "inverse"),
        lambda data: smf.glm("y ~ x", data, family=families.Gamma()).fit(),
    ),
    "logit": (
        Regression("alive ~ z", "binomial"),
        lambda data: smf.logit("alive ~ z", data).fit(**QUIET),
    ),
    "probit": (
        Regression("alive ~ z", "binomial", "probit"),
        lambda data: smf.probit("alive ~ z", data).fit(**QUIET),
    ),
    "two columns": (
        Regression("cbind(s, f) ~ z", "binomial"),
        lambda data: smf.glm("s + f ~ z", data, family=families.Binomial()).fit(),
    ),
    "trials": (
        Regression("cbind(s, f) ~ z", "binomial"),
        lambda data: smf.glm(
            "share ~ z", data, family=families.Binomial(), var_weights=data.w
        ).fit(),
    ),
    "trials as frequencies": (
        Regression("cbind(s, f) ~ z", "binomial"),
        lambda data: smf.glm(
            "share ~ z", data, family=families.Binomial(), freq_weights=data.w
        ).fit(),
    ),
    "exposure": (
        Regression("count ~ x + offset(log(t))", "poisson"),
        lambda data: smf.poisson("count ~ x", data, exposure=data.t).fit(**QUIET),
    ),
    "frequencies": (
        Regression("count ~ x", "poisson", weights="w"),
        lambda data: smf.glm(
            "count ~ x", data, family=families.Poisson(), freq_weights=data.w
        ).fit(),
    ),
    "quasi": (
        Regression("count ~ x", "poisson"),
        lambda data: smf.glm("count ~ x", data, family=families.Poisson()).fit(scale="X2"),
    ),
    "negbin": (
        Regression("count ~ x", "negbin"),
        lambda data: smf.negativebinomial("count ~ x", data).fit(**QUIET),
    ),
    "fixed alpha": (
        Regression("count ~ x", "negbin"),
        lambda data: smf.glm("count ~ x", data, family=families.NegativeBinomial(alpha=3)).fit(),
    ),
}


@pytest.mark.parametrize(
    "native_model, fit_source", EQUIVALENT_MODELS.values(), ids=EQUIVALENT_MODELS
)
def test_converted_result_matches_native_regression(plots, native_model, fit_source):
    result = wm.compare({"native": native_model, "source": fit_source(plots)}, plots)

    assert_allclose(*result.table[["loglik", "n_params", "bic", "cv"]].to_numpy(), rtol=1e-7)
    assert result.pair("native", "source").relation == "equivalent"


@pytest.mark.parametrize(
    "case, expected_text",
    [("ols", "k = 6 (here 7)"), ("log", "Jacobian"), ("gamma", "shape"), ("quasi", "scale")],
)
def test_converted_result_reports_difference_from_statsmodels(plots, case, expected_text):
    assert expected_text in get_diagnostic_message(
        wm.fit(EQUIVALENT_MODELS[case][1](plots)), "rebuilt"
    )


def test_converted_result_has_no_diagnostics_when_values_agree(plots):
    assert not wm.fit(EQUIVALENT_MODELS["logit"][1](plots)).diagnostics


def test_quasi_poisson_results_share_one_scale(plots):
    fits = [
        smf.glm(formula, plots, family=families.Poisson()).fit(scale="X2")
        for formula in ("count ~ 1", "count ~ x")
    ]

    result = wm.compare(fits)

    assert "quasi_likelihood" in get_diagnostic_codes(result)
    assert_allclose(result.table.c_hat, fits[1].scale, rtol=1e-6)


@pytest.mark.parametrize("build_model", [smf.ols, sm.GeneralizedPoisson.from_formula])
def test_compare_aligns_results_by_row_label(plots, build_model):
    def build_table(second_data):
        models = {"a": build_model("count ~ x", plots), "b": build_model("count ~ z", second_data)}
        fits = {name: model.fit(**QUIET) for name, model in models.items()}
        return wm.compare(fits, folds=3).table

    shuffled = plots.sample(frac=1, random_state=0)

    assert_allclose(build_table(shuffled), build_table(plots), atol=1e-3)


def test_compare_rejects_results_with_different_rows(plots):
    all_rows, first, second = (
        smf.ols("y ~ x", data).fit() for data in (plots, plots[:45], plots[45:])
    )
    renumbered = smf.ols("y ~ x", plots[45:].reset_index()).fit()

    for pair in ([first, second], [first, renumbered], [all_rows, first]):
        with pytest.raises(wm.IncomparableError):
            wm.compare(pair)


def test_conversion_recovers_transformed_outcome_with_missing_rows(plots):
    plots.loc[[3, 40], "x"] = np.nan

    fit = wm.fit(smf.ols("np.sqrt(y) ~ x", plots).fit())

    assert_allclose(fit.loglik, wm.fit("sqrt(y) ~ x", plots).loglik)


def test_formula_results_predict_and_average_like_native_models(plots):
    formulas = ["y ~ x + C(g)", "y ~ x * z + C(g)"]
    converted = wm.compare([smf.ols(formula, plots).fit() for formula in formulas])
    native = wm.compare(formulas, plots)

    new_rows = plots[["x", "z", "g"]][7:2:-1]
    assert_allclose(converted.predict(new_rows), native.predict(new_rows))
    assert_allclose(sorted(converted.coefficients()), sorted(native.coefficients()))
    assert set(converted.importance().index) == {"x", "z", "x:z", "factor(g)"}
    with pytest.raises(wm.InputError, match="cannot encode"):
        converted.predict(plots[["x"]])


@pytest.fixture
def count_data(rng):
    data = pd.DataFrame({"one": 1.0, "x": rng.normal(size=240), "z": rng.normal(size=240)})
    mean = np.exp(1 + 0.5 * data.x) * rng.gamma(4, 1 / 4, 240)
    data["n"] = rng.poisson(mean) * (rng.logistic(size=240) < 1 + data.z)
    return data.assign(size=mean + 1, grade=np.minimum(data.n, 2), some=1.0 * (data.n > 0))


PREDICTORS = ["one", "x"]
DISCRETE_MODELS = {
    "zip": (lambda data: sm.ZeroInflatedPoisson(data.n, data[PREDICTORS], data[["one", "z"]]), 4),
    "zinb": (
        lambda data: sm.ZeroInflatedNegativeBinomialP(data.n, data[PREDICTORS], data[["one", "z"]]),
        5,
    ),
    "hurdle": (lambda data: HurdleCountModel(data.n, data[PREDICTORS], dist="negbin"), 5),
    "probit zip": (
        lambda data: sm.ZeroInflatedPoisson(
            data.n, data[PREDICTORS], data[["one", "z"]], inflation="probit"
        ),
        4,
    ),
    "beta": (lambda data: BetaModel(1 / data["size"], data[PREDICTORS], data[["one", "z"]]), 4),
    "nb1": (lambda data: sm.NegativeBinomial(data.n, data[PREDICTORS], "nb1"), 3),
    "generalised": (lambda data: sm.GeneralizedPoisson(data.n, data[PREDICTORS]), 3),
    "truncated": (lambda data: TruncatedLFPoisson(data.n + 1, data[PREDICTORS]), 2),
    "multinomial": (lambda data: sm.MNLogit(data.grade, data[PREDICTORS]), 4),
    "ordered": (lambda data: OrderedModel(data.grade, data[["x", "z"]], distr="logit"), 4),
}


def fit_to_convergence(model):
    return model.fit(method="bfgs", maxiter=500, gtol=1e-8, **QUIET)


@pytest.mark.parametrize("build_model, n_params", DISCRETE_MODELS.values(), ids=DISCRETE_MODELS)
def test_discrete_results_reach_maximum_and_cross_validate(
    count_data, build_model, n_params, monkeypatch
):
    monkeypatch.setattr(Beta, "variance_slope", None)  # statsmodels' density is the plug-in one.
    train, test = np.arange(160), np.arange(160, 240)
    unconverged = build_model(count_data).fit(method="bfgs", maxiter=5, **QUIET)
    training_result = fit_to_convergence(build_model(count_data[:160]))
    training_params = np.asarray(training_result.params).ravel("F")
    held_out_loglik = unconverged.model.loglike(training_params) - training_result.llf
    restored = pickle.loads(pickle.dumps(wm.fit(unconverged)))

    result = wm.compare({"m": restored}, folds=[(train, test)])

    assert result.table.n_params["m"] == n_params
    assert_allclose(result.table.loglik, fit_to_convergence(build_model(count_data)).llf, atol=1e-5)
    assert_allclose(result.table.cv, -2 * held_out_loglik, atol=5e-3)
    assert "not_converged" not in get_diagnostic_codes(result)


@pytest.mark.parametrize("name", sorted(DISCRETE_MODELS.keys() - {"generalised", "truncated"}))
def test_result_of_native_family_predicts_like_statsmodels(count_data, name):
    source_result = fit_to_convergence(DISCRETE_MODELS[name][0](count_data))
    expected = np.asarray(source_result.predict())

    fit = wm.fit(source_result)

    predict = fit.predict_probabilities if expected.ndim == 2 else fit.predict
    assert_allclose(predict(count_data), expected, atol=1e-4)
    assert "x" in {label.split(": ")[-1] for label in fit.coefficients.index}


def test_zero_inflated_result_is_equivalent_to_native_model(count_data):
    native = Regression("n ~ x", "poisson", zero_inflation="~ z")
    source_result = fit_to_convergence(DISCRETE_MODELS["zip"][0](count_data))

    result = wm.compare({"source": source_result, "native": native}, count_data, criteria="aic")

    assert result.pair("source", "native").relation == "equivalent"


def test_t_linear_model_becomes_student_t_regression(count_data):
    model = TLinearModel(count_data["size"], count_data[PREDICTORS])
    source_result = model.fit(method="bfgs", **QUIET)

    fit = wm.fit(source_result)

    assert fit.candidate.family == "student_t" and fit.n_params == 4
    assert fit.loglik == pytest.approx(source_result.llf, abs=1e-4)


def test_tweedie_glm_estimates_power(count_data):
    data = count_data.assign(amount=count_data["size"] * count_data.some)
    family = families.Tweedie(var_power=1.5)

    fit = wm.fit(smf.glm("amount ~ x", data, family=family).fit())

    assert fit.loglik == pytest.approx(wm.fit(Regression("amount ~ x", "tweedie"), data).loglik)
    assert "the phi and power are estimated" in fit.diagnostics[-1].message


def test_underdispersed_nb1_converges_to_poisson(plots):
    model = smf.negativebinomial("w ~ x", plots.assign(w=3 + plots.alive), loglike_method="nb1")

    fit = wm.fit(model.fit(**QUIET))

    assert_allclose(fit.loglik, sm.Poisson(model.endog, model.exog).fit(**QUIET).llf, atol=1e-2)
    assert fit.converged


def test_gaussian_log_link_glm_uses_ml_variance(count_data):
    family = families.Gaussian(families.links.Log())
    source_result = sm.GLM(count_data["size"] * 1e4, count_data[PREDICTORS], family).fit()

    fit = wm.fit(source_result)

    assert fit.n_params == 3 and fit.converged
    assert_allclose(fit.loglik, -120 * (np.log(2 * np.pi * source_result.deviance / 240) + 1))


def test_compare_prefers_zero_inflated_result_to_native_poisson(count_data):
    inflated = fit_to_convergence(DISCRETE_MODELS["zip"][0](count_data))

    result = wm.compare(
        {"zip": inflated, "plain": Regression("n ~ x + z", "poisson")}, count_data, folds=3
    )

    assert result.plausible("cv") == ["zip"]
    assert result.pair("zip", "plain").p_closer < 0.01


@pytest.mark.parametrize(
    "fit_source, pattern",
    [
        (lambda data: smf.rlm("y ~ x", data).fit(), "RLM.*wm.Reported"),
        (lambda data: smf.gee("y ~ x", "g", data).fit(), "GEE.*wm.Reported"),
        (lambda data: smf.quantreg("y ~ x", data).fit(), "QuantReg"),
        (lambda data: smf.glm("y ~ x", data, family=families.Tweedie()).fit(), "Tweedie"),
        (lambda data: smf.ols("y ~ x", data), "not a fitted result"),
        (lambda data: smf.ols("y ~ x", data).fit_regularized(alpha=1), "penalised"),
        (lambda data: smf.ols("y ~ x + z", data).fit_regularized(alpha=1, refit=True), "penalised"),
        (lambda data: smf.logit("alive ~ z", data).fit_regularized(alpha=1, **QUIET), "penalised"),
        (lambda data: smf.glm("y ~ x + z", data).fit_constrained("x = z"), "constrained"),
        (lambda data: smf.glm("y ~ x", data, family=families.Poisson()).fit(), "whole number"),
    ],
)
def test_conversion_rejects_unsupported_results(plots, fit_source, pattern):
    with pytest.raises(wm.InputError, match=f"Model 'source': .*{pattern}"):
        wm.compare({"source": fit_source(plots)})


def test_pickled_fit_omits_formula_functions_and_unused_columns(plots):
    def halve_values(x):
        return x / 2

    plots["unused"] = "not for the file"
    for build_model in (smf.poisson, sm.GeneralizedPoisson.from_formula):
        fit = wm.fit(build_model("count ~ halve_values(x)", plots).fit(**QUIET))

        pickled = pickle.dumps(fit)

        assert b"not for the file" not in pickled
        restored = pickle.loads(pickled)
        assert_allclose(*(wm.compare([model], folds=3).table.cv for model in (fit, restored)))


def test_compare_does_not_import_statsmodels():
    script = (
        "import sys, whichmodel as wm; wm.compare(['y ~ 1'], {'y': [1, 2, 4, 3]}).verdict;"
        "sys.exit('statsmodels' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
