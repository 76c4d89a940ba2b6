"""Formula parsing, term expansion and user functions."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import whichmodel as wm
from whichmodel.formulas.terms import parse_formula


@pytest.mark.parametrize(
    "source, expected",
    [
        ("y ~ a * b", "y ~ a + b + a:b"),
        ("y ~ a:b + b:a + a", "y ~ a + a:b"),
        ("y ~ (a + b + c)^2 - a:c", "y ~ a + b + c + a:b + b:c"),
        ("y ~ a / b", "y ~ a + a:b"),
        ("y ~ b %in% a", "y ~ b:a"),
        ("y ~ a - 1", "y ~ 0 + a"),
        ("y~-1+a", "y ~ 0 + a"),
        ("y ~ 0 + a + 1", "y ~ a"),
        ("y ~ I(a ** 2)", "y ~ I(a^2)"),
        ("y ~ (x | g) + a", "y ~ a + (1 + x | g)"),
        ("y ~ (1|a/b) + (0+x||c)", "y ~ 1 + (1 | a) + (1 | a:b) + (0 + x || c)"),
        ("y ~ 0 + diag(a * b | g)", "y ~ 0 + (1 + a + b + a:b || g)"),
        ("y ~ a + (x - 1 | g) + (1 | h) - (1 | h)", "y ~ a + (0 + x | g)"),
        ("y ~ I(a | b)", "y ~ I(a | b)"),
    ],
)
def test_parse_formula_expands_terms_as_in_r(source, expected):
    assert str(parse_formula(source)) == expected


@pytest.mark.parametrize(
    "formula, message_pattern",
    [
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x + x**2", r"I\(x\^2\)"),
        ("y ~ 2 * x", "not a model term"),
        ("y ~ x + 1 | g", "in parentheses"),
        ("y ~ x * (1 | g)", "cannot be in an interaction"),
        ("y ~ (0 | g)", "must name its effects"),
        ("y ~ (1 | 1)", "must name its effects"),
        ("y ~ (y | g)", "both sides"),
        ("y ~ ar1(x | g)", r"ar1\(\) is not supported"),
        ("y ~ __import__('os')", "cannot call __import__"),
        ("y ~ x.tofile('out')", "cannot call x.tofile"),
        ("y ~ I(x).real", "real"),
        ("y ~ x[0]", r"\["),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nesting"),
        ("x + y", "not a formula"),
    ],
)
def test_regression_rejects_misleading_or_executable_formula(formula, message_pattern):
    with pytest.raises(wm.InputError, match=message_pattern):
        wm.Regression(formula)


def test_formula_calls_user_function(plots):
    model = wm.Regression("y ~ hinge(x)", functions={"hinge": lambda x: np.maximum(x - 3, 0)})

    assert_allclose(wm.fit(model, plots).loglik, wm.fit("y ~ pmax(x - 3, 0)", plots).loglik)


FORMULA_TOKENS = (
    "x z g . 1 0 2 1e400 'a' + - * : / ^ ( ) , = ~ | > %in% I( log( poly( ns( bs( factor( c( "
    "offset( scale( cut( cbind( mean( ifelse( relevel( round( df= TRUE ` \\"
)


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(FORMULA_TOKENS.split()), max_size=8).map(" ".join)
    | st.text(max_size=20)
)
def test_fit_returns_finite_loglik_or_raises_for_any_text(text):
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=24) for name in "xyz"} | {"g": ["a", "b", "c"] * 8}
    balanced_text = text + ")" * (text.count("(") - text.count(")"))

    for formula in (f"y ~ {balanced_text}", f"{balanced_text} ~ z"):
        with suppress(wm.WhichModelError):
            assert np.isfinite(wm.fit(formula, data).loglik)
