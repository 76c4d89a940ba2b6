"""Factor fits against reference values from lavaan, psych and GPArotation, made by from_r.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import whichmodel as wm

FROM_R = json.loads((Path(__file__).parent / "from_r.json").read_text())
CASES = FROM_R["confirmatory"]


@pytest.fixture(params=CASES)
def case(request, pupils, incomplete_pupils):
    expected = CASES[request.param]
    data = {
        "complete": pupils,
        "incomplete": incomplete_pupils,
        "rescaled": pupils.assign(x9=pupils.x9 + 20, x1=pupils.x1 * 10),
        "small": pupils[220:],
    }[expected["data"]]
    options = {
        key: expected[key] for key in ("group", "group_equal", "group_partial") if key in expected
    }
    return wm.fit(wm.CFA(expected["model"], **options), data), expected


def test_cfa_likelihood_and_indices_match_lavaan(case):
    fit, expected = case

    assert fit.n_params == expected["k"]
    assert_allclose(fit.loglik, expected["loglik"], atol=2e-5, rtol=0)
    for key in expected["indices"]:
        assert_allclose(fit.indices[key], expected["indices"][key], atol=5e-5, err_msg=key)


def test_cfa_robust_indices_match_lavaan_mlr(case):
    fit, expected = case

    for key in expected["robust"]:
        assert_allclose(fit.robust_indices[key], expected["robust"][key], 1e-4, 5e-5, err_msg=key)


def test_cfa_estimates_and_standard_errors_match_lavaan(case):
    fit, expected = case
    table = fit.estimates().assign(robust_se=fit.estimates(robust=True)["se"])
    row_names = set(table.index.get_level_values("parameter"))
    rows = [
        name if name in row_names else " ".join(reversed(name.split()))
        for name in expected["parameter"]
    ]
    if "group" in expected:
        schools = [("Pasteur", "Grant-White")[group - 1] for group in expected["in_group"]]
        rows = list(zip(schools, rows, strict=True))

    for column in ("estimate", "se", "robust_se", "standardised"):
        assert_allclose(table.loc[rows, column], expected[column], 1e-3, 1e-4, err_msg=column)
    standard_errors = table.loc[rows, "standardised_se"].fillna(0)
    assert_allclose(standard_errors, expected["standardised_se"], 1e-3, 1e-4)


def match_factors(actual, expected):
    """Return the signed permutation that maps the `expected` loadings to the `actual` ones."""
    return np.round(np.linalg.lstsq(np.array(expected), np.array(actual))[0])


@pytest.mark.parametrize("rotation", ["varimax", "oblimin", "geomin"])
def test_efa_rotations_match_r(rotation, pupils):
    expected = FROM_R["exploratory"][rotation]
    fit = wm.fit(wm.EFA(3, rotation=rotation), pupils)
    permutation = match_factors(fit.loadings, expected["loadings"])

    assert_allclose(fit.loadings, expected["loadings"] @ permutation, atol=1e-4)
    assert_allclose(
        fit.factor_correlations, permutation.T @ expected["correlations"] @ permutation, atol=1e-4
    )


def test_varimax_standard_errors_match_lavaan(pupils):
    expected = FROM_R["exploratory"]["varimax"]["lavaan"]
    fit = wm.fit(wm.EFA(3, rotation="varimax"), pupils)
    permutation = np.abs(match_factors(fit.loadings, expected["loadings"]))

    assert_allclose(fit.estimates()["se"][:27], (expected["se"] @ permutation).T.ravel(), atol=1e-4)


def test_efa_robust_indices_match_lavaan(pupils):
    indices = wm.fit(wm.EFA(3), pupils).robust_indices

    for key, value in FROM_R["exploratory"]["robust"].items():
        assert_allclose(indices[key], value, 1e-4, 5e-5, err_msg=key)
