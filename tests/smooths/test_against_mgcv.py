"""Smooths against mgcv's fits by REML, which from_mgcv.R recorded."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import whichmodel as wm

DIRECTORY = Path(__file__).parent
DATA = pd.read_csv(DIRECTORY / "curves.csv")
REFERENCE = json.loads((DIRECTORY / "from_mgcv.json").read_text())
NEW_ROWS = pd.DataFrame(REFERENCE["new"])


@pytest.mark.parametrize("expected", REFERENCE["fits"], ids=lambda case: case["formula"])
def test_fit_matches_mgcv(expected):
    model = wm.Regression(expected["formula"], expected["family"], weights=expected["weights"])

    fit = wm.fit(model, DATA)

    assert fit.loglik == pytest.approx(expected["loglik"], abs=5e-3)
    assert_allclose(fit.build_tables()["Smooths"]["edf"], expected["edf"], atol=2e-3)
    # The second term of mgcv's correction depends on its basis, and is a little larger.
    assert expected["n_params"] - 0.3 < fit.n_params < expected["n_params"] + 0.01
    predictions = fit.predict(NEW_ROWS, interval=True)
    assert_allclose(predictions["prediction"], expected["prediction"], rtol=1e-3, atol=1e-3)
    assert_allclose(predictions["se"], expected["se"], rtol=0.01)


def test_smooth_chart_matches_mgcv_terms():
    expected = REFERENCE["fits"][0]

    table = wm.fit(expected["formula"], DATA).build_charts()[0].table

    curve = table.dropna(subset="estimate")
    actual = np.interp(NEW_ROWS.x[1:], curve.index, curve["estimate"])
    assert_allclose(actual, expected["curve"][1:], atol=2e-3)
    assert table["residual"].count() == len(DATA)


def test_smooth_beside_random_intercept_matches_mgcv():
    expected = REFERENCE["mixed"]

    fit = wm.fit("y_site ~ s(x) + (1 | site)", DATA)

    predictions = fit.predict(NEW_ROWS, target="typical", interval=True)
    assert fit.build_tables()["Smooths"]["edf"].item() == pytest.approx(expected["edf"], abs=2e-3)
    # The line is estimated by maximum likelihood, where mgcv uses REML's variances.
    assert_allclose(predictions["prediction"], expected["prediction"], atol=2e-3)
    assert_allclose(predictions["se"], expected["se"], rtol=1e-3)
