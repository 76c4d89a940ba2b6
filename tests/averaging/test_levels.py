"""Averages and reports of models that code a categorical outcome differently."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import whichmodel as wm

LEVELS = ["low", "mid", "high"]
ORDINAL = wm.Regression('ordered(grade, levels=c("low", "mid", "high")) ~ x', "ordinal")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    rating = np.digitize(x + rng.logistic(size=150), [-1, 0.5])
    columns = {"x": x, "rating": rating, "grade": np.array(LEVELS)[rating]}
    return pd.DataFrame(columns | {"passed": np.where(rating > 0, "yes", "no")})


def test_average_matches_probabilities_by_level(data):
    models = {"ordinal": ORDINAL, "multinomial": wm.Regression("grade ~ x", "multinomial")}
    result, rows = wm.compare(models, data, criteria="aic"), data[:4]
    expected = sum(
        weight * result.fits[name].predict_probabilities(rows)[LEVELS].to_numpy()
        for name, weight in result.weights("aic").items()
    )

    assert_allclose(result.predict(rows), expected)
    table = result.predict(rows, interval=True)
    assert_allclose(table["prediction"].unstack()[LEVELS], expected)


def test_average_matches_classifier_by_level(data):
    models = {"ordinal": ORDINAL, "classifier": wm.Estimator(LogisticRegression(), "grade ~ x")}
    result, rows = wm.compare(models, data, criteria="cv", folds=2, n_jobs=1), data[:4]
    weights, fits = result.weights("cv", "pseudo_bma"), result.fits
    expected = weights["ordinal"] * fits["ordinal"].predict(rows)
    expected += weights["classifier"] * fits["classifier"].predict(rows)[:, [1, 2, 0]]

    assert_allclose(result.predict(rows, "cv", "pseudo_bma"), expected)


def test_average_of_equivalent_binary_models_equals_the_first(data):
    models = {
        "ordinal": wm.Regression('ordered(passed, levels=c("yes", "no")) ~ x', "ordinal"),
        "binomial": wm.Regression("passed ~ x", "binomial"),
    }
    result, rows = wm.compare(models, data, criteria="aic"), data[:4]
    expected = result.fits["ordinal"].predict(rows, interval=True)

    assert_allclose(result.predict(rows), expected["prediction"], rtol=1e-5)
    assert_allclose(result.predict(rows, interval=True), expected, rtol=1e-4)


@pytest.mark.parametrize("interval", [False, True])
def test_mean_rating_is_not_averaged_with_probabilities(data, interval):
    models = wm.cross_families("rating ~ x", "ordinal,multinomial")
    result = wm.compare(models, data, criteria="aic")

    with pytest.raises(wm.UnavailableError, match="'ordinal' predicts the mean"):
        result.predict(data[:3], interval=interval)


def test_success_probability_is_not_averaged_with_mean_count(data):
    models = {
        "binomial": wm.Regression("cbind(rating, 2 - rating) ~ x", "binomial"),
        "poisson": wm.Regression("rating ~ x", "poisson"),
    }
    result = wm.compare(models, data, criteria="aic")

    with pytest.raises(wm.UnavailableError, match="the probability of 'success'"):
        result.predict(data[:3])


def test_multinomial_report_has_no_fitted_curves(data, tmp_path):
    models = [wm.Regression(formula, "multinomial") for formula in ("grade ~ x", "grade ~ 1")]
    wm.compare(models, data, criteria="aic").save(tmp_path / "report.html")

    assert "Fitted curves" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_labelled_outcome_without_family_names_the_families(data):
    with pytest.raises(wm.InputError, match="ordinal or multinomial"):
        wm.fit("grade ~ x", data)


def test_all_subsets_states_the_fixed_zero_model(data):
    result = wm.all_subsets("rating ~ x", data, family="poisson", hurdle="~ .")

    assert "Every model has hurdle ~ x." in str(result)
