"""Ordinal factor models against lavaan and mirt. from_r.R makes the expected values."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ordinal_data import TWO_FACTORS, load_ratings

import whichmodel as wm

EXPECTED = json.loads(Path(__file__).with_name("from_r.json").read_text())
UNGROUPED = {"correlated": TWO_FACTORS, "residual_covariance": f"{TWO_FACTORS}; x1 ~~ x6"}


@pytest.mark.parametrize("case", EXPECTED["wlsmv"])
def test_indices_match_lavaan_wlsmv(case):
    model = wm.CFA(UNGROUPED[case]) if case in UNGROUPED else wm.CFA(TWO_FACTORS, "group", case)

    indices = wm.fit(model, load_ratings()).indices

    for name, expected in EXPECTED["wlsmv"][case].items():
        assert_allclose(indices[name], expected, rtol=1e-4, atol=1e-4, err_msg=name)


def test_polychorics_match_lavaan():
    fit = wm.fit(TWO_FACTORS, load_ratings())

    assert_allclose(fit.polychorics, EXPECTED["polychorics"], atol=1e-5)


def test_graded_model_matches_mirt():
    fit = wm.fit(wm.CFA("f =~ NA*x1 + x2 + x3 + x4; f ~~ 1*f", link="logit"), load_ratings())
    table = fit.estimates()
    names = [[f"f =~ x{j}", *(f"x{j} | t{c}" for c in (1, 2, 3))] for j in range(1, 5)]
    expected = EXPECTED["graded"]

    assert_allclose(fit.loglik, expected["loglik"], atol=2e-3)
    assert fit.loglik_mcse == 0
    estimates = np.reshape(table.loc[np.ravel(names), "estimate"], (4, 4)) * [1, -1, -1, -1]
    assert_allclose(estimates, expected["estimates"], atol=5e-3)
    assert_allclose(table.loc[np.ravel(names), "se"], np.ravel(expected["se"]), rtol=5e-3)
    assert_allclose(fit.slopes["f"], estimates[:, 0])


def test_exploratory_loglik_matches_mirt():
    fit = wm.fit(wm.EFA(2, "x1:x8", link="logit"), load_ratings())

    assert_allclose(fit.loglik, EXPECTED["exploratory_loglik"], atol=0.05)
    assert fit.breakdown == {"loadings": 16, "rotations": -1, "thresholds": 24}
    assert fit.estimates()["se"].notna().all()
