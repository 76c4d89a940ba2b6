"""`defaults`, `:=`, `==` and observed predictors, against misfit_and_invariance.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import whichmodel as wm

CASES = json.loads((Path(__file__).parent / "misfit_and_invariance.json").read_text())["syntax"]
GROWTH = "i =~ 1*x4 + 1*x5 + 1*x6; s =~ 0*x4 + 1*x5 + -1*x6"


@pytest.mark.parametrize("name", CASES)
def test_indices_and_defined_parameters_match_lavaan(name, fit_case):
    expected = CASES[name]
    fit = fit_case(expected)

    for key, value in expected["indices"].items():
        assert_allclose(fit.indices[key], value, 1e-5, 1e-4, err_msg=key)
    table = fit.estimates().reset_index().set_index("parameter")
    for row in expected["defined"]:
        for column in ("estimate", "se", "standardised", "standardised_se"):
            assert_allclose(table.loc[row["name"], column], row[column], 1e-3, 1e-5)


def test_definition_can_precede_what_it_uses_and_span_lines(pupils):
    table = wm.fit("twice :=\n 2 *\n gap; gap := a -\n b; x4 ~ a*x1 + b*x2", pupils).estimates()

    gap = table.loc["x4 ~ x1", "estimate"] - table.loc["x4 ~ x2", "estimate"]
    assert_allclose(table.loc[["gap", "twice"], "estimate"], [gap, 2 * gap])


def test_definition_outside_its_domain_is_nan(pupils):
    table = wm.fit("x4 ~ a*x1; root := sqrt(-a); same := a", pupils).estimates()

    assert table.loc["root"].isna().all()
    assert_allclose(table.loc["same"], table.loc["x4 ~ x1"])


def test_definition_of_unidentified_parameters_has_no_standard_error(pupils):
    table = wm.fit("f =~ NA*x1 + a*x2 + b*x3; ratio := a/b; total := a + b", pupils).estimates()

    assert table["se"].isna()[["ratio", "total"]].tolist() == [False, True]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("d := a*z", "Line 2: d := a\\*z uses 'z', which labels no parameter"),
        ("a := 2*b", "'a' is already a label"),
        ("d := e; e := d", "circular"),
        ("d :=", "needs an operand on each side"),
        ("2*d := a", "one name on its left"),
        ("d := a b", "expected an arithmetic operator"),
        ("d := c(a, b)", "one number"),
        ("d := system(a)", r"system\(\) is not supported"),
        ("a == 2*b", "constrains a function of the parameters"),
        ("d := a*b; d == 0", "constrains a function of the parameters"),
        ("1 == 1", "has no label"),
        ("a == b; a == 1; b == 2", "contradicts another equality"),
        ("m == 2", "is fixed at 1, but == sets it to 2"),
    ],
)
def test_invalid_label_statement_is_refused(statement, message, pupils):
    with pytest.raises(wm.InputError, match=message):
        wm.fit(f"f =~ m*x1 + a*x2 + b*x3\n{statement}", pupils)


def test_unknown_defaults_are_refused():
    with pytest.raises(wm.InputError, match="growth"):
        wm.CFA(GROWTH, defaults="grwth")


def test_several_levels_of_invariance_in_one_model_are_refused():
    with pytest.raises(wm.InputError, match="whichmodel invariance"):
        wm.CFA(GROWTH, "school", "configural,metric,scalar")


@pytest.mark.parametrize("is_complete", [True, False])
def test_compare_adds_rival_predictors_with_zero_effects(is_complete, pupils, incomplete_pupils):
    data = pupils if is_complete else incomplete_pupils
    regressions = {"none": "", "one": "; i + s ~ x1", "two": "; i + s ~ x1 + x9"}
    models = {name: wm.CFA(GROWTH + text, defaults="growth") for name, text in regressions.items()}

    result = wm.compare(models, data, criteria="bic")

    written = wm.fit(wm.CFA(f"{GROWTH}; i + s ~ x1 + 0*x9", defaults="growth"), data)
    assert result.fits["one"].loglik == pytest.approx(written.loglik, abs=1e-5)
    separate = [wm.fit(model, data) for model in (models["none"], wm.Saturated("x1,x9"))]
    assert result.fits["none"].loglik == pytest.approx(sum(fit.loglik for fit in separate))
    assert np.diff(result.table["n_params"]).tolist() == [2, 2]
    assert result.pair("none", "two").relation == "nested"
    assert "predictors_added" in {item.code for item in result.diagnostics}


def test_compare_adds_rival_predictors_to_a_covariance_matrix(pupils):
    models = ["f =~ x1 + x2 + x3", "f =~ x1 + x2 + x3; f ~ x9"]
    moments = wm.Moments(pupils.loc[:, "x1":"x9"].cov(), n_obs=len(pupils))

    tables = [wm.compare(models, data, criteria="bic").table for data in (moments, pupils)]

    assert_allclose(tables[0]["bic"], tables[1]["bic"])


def test_compare_refuses_models_of_different_outcomes(pupils):
    with pytest.raises(wm.IncomparableError):
        wm.compare(["x4 ~ x1; x5 ~ x4", "x4 ~ x1; x6 ~ x4"], pupils)
