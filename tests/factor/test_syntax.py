"""The lavaan syntax parser and its error messages."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import whichmodel as wm

TWO_FACTORS = "f =~ x1 + x2 + x3\ng =~ x4 + x5 + x6"


@pytest.mark.parametrize(
    "model",
    [
        "f=~x1+x2+x3;g=~x4+x5+x6;",
        "# two factors\r\nf =~ x1 + x2 + ! first\r\n\r\n x3\r\ng =~\n x4\n + x5 + x6",
        "f =~ x1; f =~ x2 + x3; g = ~ x4 + x5 + x6; g ~~ f; f ~~ g",
        "f =~ NA*x1 + start(0.5)*x2 + 0.3?x3; f ~~ 1*f; g =~ -2*x4 + x5 + x6",
        "f =~ x1 + label('a')*x2 + b*x3; g =~ x4 + x5 + x6 + 0*x1; x1 + x2 ~ 1",
        "`my factor` =~ X1 + `x2` + x3; g.2 =~ (1e0)*x4 + x5 + x6",
        "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; g ~ f",
    ],
)
def test_equivalent_syntax_gives_same_fit(model, pupils):
    fit, reference = (wm.fit(wm.CFA(text), pupils) for text in (model, TWO_FACTORS))

    assert fit.n_params == reference.n_params == 19
    assert_allclose(fit.loglik, reference.loglik, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    "model, message",
    [
        (
            "f =~ x1 + x2\ng =~ x3 x4",
            r"Line 2: expected \+ or the end of the line, but found 'x4'",
        ),
        ("\n\nf =~ x1 + + x2", r"Line 3: expected a variable's name, but found '\+'"),
        ("f =~ x1 +", "Line 1: expected a variable's name, but found the end of the line"),
        ("f = x1 + x2", "Line 1: expected =~, ~~ or ~, but found '='"),
        ("f =~ x1 + a*x2\na > 0", r"Line 2: the operator > \(inequality constraints\)"),
        ("f <~ x1 + x2", r"<~ \(composites\)"),
        ("x1 | t1", r"\| \(thresholds\)"),
        ("efa('a')*f =~ x1 + x2", r"efa\(\) is not supported"),
        ("f =~ x1 + 2*x2 + 3*x2", "f =~ x2 is given two different modifiers"),
        ("f =~ x1 + c(a, b)*x2", "modifiers for 2 groups, but there is 1"),
        ("f =~ f + x1", "its own cause"),
        ("x1 ~~ -1*x1", "below zero"),
        ("f =~ x1 + x22", "no column 'x22'. Did you mean 'x2'"),
        ("f =~ x1 + X1 + x2", "spells one column both"),
        ("# nothing", "empty"),
        ("f =~ x1 + 2*3*x2", "two different modifiers"),
        ("f =~ x1 + lower(0)*x2", r"lower\(\) is not supported"),
        ("f =~ x1 + system('ls')*x2", r"system\(\) is not supported"),
        ("f =~ x1 + (1/0)*x2", "no finite result"),
        ("f =~ x1 + 9^9^9*x2", "no finite result"),
        ("f =~ x1 + sqrt(1, 2)*x2", r"sqrt\(\) has invalid arguments"),
        ("f =~ x1 + (2*a)*x2", "'a' is a label"),
        ("f =~ x1 + c(1, b)*x2", "a number among labels"),
        ("f =~ x1 + start(c(1, 2))*x2", "modifiers for 2 groups"),
        ("f =~ x1 + x2 + equal('f=~x4')*x3", "names a parameter that the model does not have"),
        ("f =~ x1 + a*x2 + equal('f=~x2')*x3", "has another label"),
        (f"f =~ x1 + {'(' * 500}1{')' * 500}*x2", "nested parentheses"),
    ],
)
def test_invalid_syntax_raises_descriptive_error(model, message, pupils):
    with pytest.raises(wm.InputError, match=message):
        wm.fit(wm.CFA(model), pupils)


@pytest.mark.parametrize("tilde", ["~", "\u02dc", "\u223c", "\uff5e"])
@pytest.mark.parametrize("model", ["x2 ~ x1\nx3 ~ x2", "f = ~ x1 + x2 + x3", "x1 ~ ~ x2"])
def test_string_is_recognised_as_lavaan_syntax(model, tilde, pupils):
    assert wm.fit(model.replace("~", tilde), pupils).loglik == wm.fit(wm.CFA(model), pupils).loglik


def test_tilde_in_quoted_column_name_stays_a_formula(pupils):
    fit = wm.fit("x1 ~\n `a~~b`", pupils.rename(columns={"x2": "a~~b"}))

    assert fit.n_params == 3


def test_start_value_fixes_marker_and_is_reported_for_free_parameter(pupils):
    fit = wm.fit("f =~ start(2)*x1 + 0.5?x2 + x3", pupils)

    assert fit.estimates().loc["f =~ x1", "estimate"] == pytest.approx(2)
    assert "start_unused" in [diagnostic.code for diagnostic in fit.diagnostics]


def test_group_equal_rejects_different_fixed_values(pupils):
    with pytest.raises(wm.InputError, match="held equal to another fixed value"):
        wm.fit(wm.CFA("f =~ x1 + c(1, 2)*x2 + x3", "school", "metric"), pupils)


@pytest.mark.parametrize("covariances", ["", "x1 ~~ x2"])
def test_growth_model_is_invariant_to_predictor_origin(covariances, pupils):
    syntax = f"i =~ 1*x4 + 1*x5 + 1*x6; i ~ 1 + x1 + x2; {covariances}"
    model = wm.CFA(syntax, mean="zero")

    shifted_fit = wm.fit(model, pupils.assign(x1=pupils.x1 + 50))

    assert shifted_fit.loglik == pytest.approx(wm.fit(model, pupils).loglik)


DATA = pd.DataFrame(
    np.random.default_rng(0).normal(size=(60, 4)) @ np.triu(np.ones((4, 4))), columns=list("wxyz")
)
NAMES = st.sampled_from(["w", "x", "y", "z", "f", "g"])
MODIFIERS = st.sampled_from(["", "", "", "NA*", "a*", "0*", "1*", "-1*", "1e12*", "1e-12*"])
TERMS = st.builds("{}{}".format, MODIFIERS, NAMES | st.just("1"))
STATEMENTS = st.builds(
    lambda left, operator, terms: f"{left} {operator} {' + '.join(terms)}",
    NAMES,
    st.sampled_from(["=~", "~", "~~"]),
    st.lists(TERMS, min_size=1, max_size=2),
)
TOKENS = st.sampled_from([*"wxyf+*;\n#()-,1?`'", "=~", "~~", "~", "NA", "c(", ":=", " ", "0.5"])
MODEL_STRINGS = st.one_of(
    st.text(max_size=30),
    st.lists(TOKENS, max_size=12).map("".join),
    st.lists(STATEMENTS, max_size=3).map(
        lambda lines: "; ".join(["f =~ w + x; g =~ y + z", *lines])
    ),
    st.lists(STATEMENTS, max_size=2).map(lambda lines: "; ".join(["f =~ w + x + y", *lines])),
)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(MODEL_STRINGS)
def test_arbitrary_syntax_fits_or_raises_package_error(text):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            fit = wm.fit(wm.CFA(text), DATA)
        except wm.WhichModelError as error:
            assert error.message
            return
        assert np.isfinite(fit.loglik) and np.isfinite(fit.pointwise).all()
        assert fit.indices["df"] >= 0
        assert sum(fit.breakdown.values()) == fit.n_params
        assert all(diagnostic.message for diagnostic in fit.diagnostics) and fit.build_tables()
