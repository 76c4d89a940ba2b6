"""The arguments and names of formulas, and the types that survive refitting."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import whichmodel as wm

RNG = np.random.default_rng(3)
DATA = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["y", "x", "z"]).assign(
    g=["a", "b", "c"] * 20,
    k=[2, 4, 10, 25] * 15,
    flag=RNG.random(60) < 0.5,
    positive=RNG.uniform(1, 3, 60),
)


@pytest.mark.parametrize(
    "terms, message_pattern",
    [
        ("log(positive, 2, 3)", "no use for 3"),
        ("I(x^2, 3)", "no use for 3"),
        ("scale(x, TRUE, TRUE, 1)", "no use for 1"),
        ("scale(x, centre=FALSE)", "no argument 'centre'"),
        ("scale(x, center=c(1, 2))", "single value"),
        ("scale(x, center=z)", "single value"),
        ("poly(x, degree=2, degree=3)", "'degree' twice"),
        ("poly(x, z, 2)", "name the degree"),
        ("poly(x, 2, raw='yes')", "TRUE or FALSE"),
        ("poly(x, z, degree=4000)", "more than 5,000 columns"),
        ("ns(x, degree=2)", "no argument 'degree'"),
        ("ns(x, df=5, knots=0)", "knots give df=2"),
        ("bs(x, Boundary.knots=c(-3, 0, 3))", "two numbers"),
        ("C(g, contr.sum)", "no use for contr.sum"),
        ("offset(x, scale=2)", "one argument"),
        ("x - offset(z)", r"write \+ offset\(-z\)"),
        ("x + offset(z) - offset(z)", "cannot be subtracted"),
        ("cut(x)", "needs the argument 'breaks'"),
        ("cut(x, 1)", "number of intervals"),
        ("cut(x, c(0, 0, 1))", "distinct"),
        ("cut(x, z)", "must be a list"),
        ("cut(x, 3, labels=c('a', 'b'))", "2 labels for 3 intervals"),
        ("cut(x, quantile(x))", "include.lowest"),
        ("factor(g, labels=c('a', 'b'))", "2 labels for 3 levels"),
        ("factor(g, levels=c('a', 'a'))", "distinct"),
        ("relevel(g, 'd')", "no level 'd'"),
        ("round(x, 0.5)", "whole number"),
        ("as.numeric(g)", r"apply factor\(\)"),
        ("I(g > 'a')", r"ordered\(\)"),
        ("I(ordered(g) > 'd')", "'d' is not a level"),
        ("I(x * c(1, 2))", "2 and 60 values"),
        ("I(x:z)", r"Multiply with \*"),
        ("months(x)", "must hold dates"),
        (". - flga", "Did you mean 'flag'"),
    ],
)
def test_fit_rejects_invalid_argument_by_name(terms, message_pattern):
    with pytest.raises(wm.InputError, match=message_pattern):
        wm.fit(f"y ~ {terms}", DATA)


@pytest.mark.parametrize("name", ["Mkt-RF", "x-z", "x-lag", "dose-1", "km/h", "log(income)"])
def test_unquoted_column_name_error_recommends_backticks(name):
    data = DATA.assign(**{name: DATA.positive})

    with pytest.raises(wm.InputError, match="backticks"):
        wm.fit(f"y ~ {name}", data)
    assert_allclose(wm.fit(f"y ~ `{name}`", data).loglik, wm.fit("y ~ positive", data).loglik)


@pytest.mark.parametrize("name", ["आयु", "น้ำหนัก", "e\u0301te\u0301", "T", "NA", "Inf", "pi"])
def test_column_name_needs_no_backticks(name):
    fit = wm.fit(f"y ~ {name} + I({name}^2)", DATA.rename(columns={"x": name}))

    assert_allclose(fit.loglik, wm.fit("y ~ poly(x, 2)", DATA).loglik)


def test_comparison_with_t_ignores_lower_case_column():
    fit = wm.fit("y ~ I(flag == T)", DATA.assign(t=DATA.x))

    assert_allclose(fit.loglik, wm.fit("y ~ flag", DATA).loglik)


def test_coefficient_names_follow_r():
    fit = wm.fit("y ~ flag + cut(k, c(0, 4, Inf)) + poly(x, z, degree=2)", DATA)

    assert list(fit.coefficients.index[1:3]) == ["flag[TRUE]", "cut(k, c(0, 4, Inf))[(4,Inf]]"]
    assert [name[-3:] for name in fit.coefficients.index[3:]] == ["1.0", "2.0", "0.1", "1.1", "0.2"]


def test_predict_accepts_zero_and_one_for_boolean():
    fit = wm.fit("y ~ flag / x", DATA)

    assert_allclose(fit.predict(DATA.astype({"flag": int})), fit.predict(DATA))


@pytest.mark.parametrize("outcome", ["as.numeric(factor(g))", "I(g == 'a')", "as.numeric(f)"])
def test_outcome_accepts_numbers_derived_from_categories(outcome):
    codes = np.arange(60) % 3
    data = DATA.assign(
        f=pd.Categorical(10**codes), expected=codes == 0 if "==" in outcome else codes
    )

    assert_allclose(wm.fit(f"{outcome} ~ x", data).loglik, wm.fit("expected ~ x", data).loglik)


@pytest.mark.parametrize(
    "outcome, equivalent",
    [("log(base=2, x=positive)", "log(positive)"), ("scale(center=F, x=positive)", "positive")],
)
def test_jacobian_follows_named_arguments(outcome, equivalent):
    actual, expected = (wm.fit(f"{left} ~ x", DATA).loglik for left in (outcome, equivalent))

    assert_allclose(actual, expected)


def test_cbind_outcome_accepts_labels():
    named, plain = (
        wm.fit(wm.Regression(f"cbind({arguments}) ~ x", "binomial"), DATA).loglik
        for arguments in ("hits=k, misses=30 - k", "k, 30 - k")
    )

    assert named == plain


def test_simulated_rows_keep_boolean_type():
    simulated = wm.fit("y ~ flag / x", DATA).simulate(None, np.random.default_rng(0))

    assert wm.fit("y ~ flag / x", simulated).n_params == 5


def test_rows_outside_levels_are_dropped_for_every_model():
    result = wm.compare(["y ~ x", "y ~ factor(g, levels=c('a', 'b'))"], DATA, n_jobs=1)

    assert [fit.n_obs for fit in result.fits.values()] == [40, 40]
    assert "rows_dropped" in [diagnostic.code for diagnostic in result.diagnostics]


def test_imputing_formula_keeps_incomplete_rows_in_folds():
    data = DATA.assign(x=DATA.x.where(DATA.index >= 10))
    formula = "y ~ is.na(x) + ifelse(is.na(x), mean(x, na.rm=TRUE), x)"

    result = wm.compare(["y ~ z", formula], data, criteria="cv", n_jobs=1)

    assert result.n_obs == 60 and np.isfinite(result.table["cv"]).all()
