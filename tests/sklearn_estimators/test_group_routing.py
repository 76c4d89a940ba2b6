"""Declared groups reach every inner splitter. The expected values use explicit splits."""

import numpy as np
import pandas as pd
import pytest
from sklearn import calibration, ensemble, feature_selection, linear_model, preprocessing
from sklearn.model_selection import GridSearchCV, GroupKFold, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import whichmodel as wm

RIDGE, LOGISTIC = linear_model.Ridge(), linear_model.LogisticRegression()
BASE_MODELS = [("ridge", RIDGE), ("neighbours", KNeighborsRegressor(2))]
REGRESSORS = {
    "stack": lambda cv: ensemble.StackingRegressor(BASE_MODELS, cv=cv),
    "stack_in_pipeline": lambda cv: make_pipeline(
        preprocessing.StandardScaler(), ensemble.StackingRegressor(BASE_MODELS, cv=cv)
    ),
    "final_estimator": lambda cv: ensemble.StackingRegressor(
        BASE_MODELS, linear_model.LassoCV(cv=cv, alphas=5), cv=cv
    ),
    "lasso": lambda cv: linear_model.LassoCV(cv=cv, alphas=5),
    "lars": lambda cv: linear_model.LassoLarsCV(cv=cv),
    "ridge": lambda cv: linear_model.RidgeCV(cv=cv),
    "elimination": lambda cv: feature_selection.RFECV(RIDGE, cv=cv),
    "selection": lambda cv: make_pipeline(
        feature_selection.SequentialFeatureSelector(RIDGE, cv=cv), RIDGE
    ),
}
CLASSIFIERS = {
    "stacked_classifier": lambda cv: ensemble.StackingClassifier([("logit", LOGISTIC)], cv=cv),
    "calibration": lambda cv: calibration.CalibratedClassifierCV(LOGISTIC, cv=cv),
    "threshold": lambda cv: TunedThresholdClassifierCV(LOGISTIC, cv=cv, thresholds=5),
}


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    site = np.arange(72) // 6
    x, z, effect = rng.normal(size=(3, 12))[:, site] + 0.3 * rng.normal(size=(3, 72))
    return pd.DataFrame({"x": x, "z": z, "site": site, "y": x + effect, "b": np.arange(72) % 2})


def compare_by_site(estimator, outcome, data):
    model = {"model": wm.Estimator(estimator, f"{outcome} ~ x + z")}
    return wm.compare(model, data, groups="site", folds=2, criteria="cv_mse", n_jobs=1)


@pytest.mark.parametrize("name", REGRESSORS | CLASSIFIERS)
def test_inner_splitter_receives_groups(name, data):
    build_estimator = (REGRESSORS | CLASSIFIERS)[name]
    outcome, features = "y" if name in REGRESSORS else "b", data[["x", "z"]].to_numpy()
    splits = list(GroupKFold(3).split(data, groups=data.site))
    reference = build_estimator(splits).fit(features, data[outcome])

    result = compare_by_site(build_estimator(GroupKFold(3)), outcome, data)

    expected = (
        reference.predict(features) if outcome == "y" else reference.predict_proba(features)[:, 1]
    )
    assert np.isfinite(result.table["cv_mse"].item())
    assert result.fits["model"].predict(data) == pytest.approx(expected)


def test_stack_in_search_receives_groups_of_each_training_fold(data):
    stack = REGRESSORS["stack"](GroupKFold(2))
    search = GridSearchCV(stack, {"ridge__alpha": [1.0]}, cv=GroupKFold(2), error_score="raise")

    actual, expected = (compare_by_site(model, "y", data).table for model in (search, stack))

    assert np.isfinite(expected["cv_mse"].item())
    assert actual["cv_mse"].item() == pytest.approx(expected["cv_mse"].item())


def test_search_in_stack_receives_groups(data):
    """A grid with one point equals its estimator, whatever the inner splits."""
    search = GridSearchCV(RIDGE, {"alpha": [1.0]}, cv=GroupKFold(2))
    stacks = (ensemble.StackingRegressor([("base", base)], cv=3) for base in (search, RIDGE))

    actual, expected = (compare_by_site(stack, "y", data).table for stack in stacks)

    assert actual["cv_mse"].item() == pytest.approx(expected["cv_mse"].item())
