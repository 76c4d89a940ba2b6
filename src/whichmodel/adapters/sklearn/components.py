"""Inspect the parts of a composite estimator: its steps, base estimators, splitters and grids."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from whichmodel.base.errors import InputError
from whichmodel.folds.grouped import GroupKFold
from whichmodel.folds.kfold import KFold

_DATAFRAME_STEP_SUFFIXES = ("ColumnTransformer", "FunctionTransformer", "Encoder")
# Meta-estimators that pass a DataFrame on unchanged. Others, such as bagging, convert it to floats.
_TRANSPARENT_WRAPPER_PATTERN = re.compile(
    r"Pipeline|\w+SearchCV|Voting\w+|TransformedTargetRegressor|CalibratedClassifierCV"
    r"|\w+ThresholdClassifier(CV)?"
)


def iterate_components(value: object) -> Iterator[object]:
    """Yield each estimator and splitter in `value`, including those in a search's grid.

    `get_params(deep=True)` would omit the grid.
    """
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from iterate_components(item)
    elif isinstance(value, type):
        return
    elif hasattr(value, "get_params"):
        yield value
        yield from iterate_components(value.get_params(deep=False))
    elif hasattr(value, "get_n_splits"):
        yield value


def validate_refittable(estimator: object) -> None:
    """Raise `InputError` if a part of `estimator` keeps a fit that may have seen the test rows."""
    from sklearn.frozen import FrozenEstimator

    for component in iterate_components(estimator):
        name = type(component).__name__
        if isinstance(component, FrozenEstimator):
            subject = f"{name}({type(component.estimator).__name__})"
            hint = "Pass the estimator that it wraps."
        elif getattr(component, "prefit", False) is True:
            subject, hint = f"{name}(prefit=True)", "Set prefit=False."
        elif isinstance(cv := getattr(component, "cv", None), str) and cv == "prefit":
            subject, hint = f"{name}(cv='prefit')", "Set cv to a number of folds."
        else:
            continue
        raise InputError(
            f"{subject} is already fitted and cannot be refitted in each fold, so it may have been "
            "trained on the test rows.",
            hint,
        )


def set_default_final_estimators(estimator: object) -> None:
    """Make a stack's default `final_estimator` explicit, so that it has `predict` before a fit."""
    for component in iterate_components(estimator):
        if getattr(component, "final_estimator", False) is None:
            from sklearn.ensemble import StackingClassifier, StackingRegressor
            from sklearn.linear_model import LogisticRegression, RidgeCV

            if isinstance(component, StackingRegressor):
                component.set_params(final_estimator=RidgeCV())
            elif isinstance(component, StackingClassifier):
                component.set_params(final_estimator=LogisticRegression())


def set_missing_seeds(estimator: object, seed: int) -> None:
    """Give `seed` to each part of `estimator` whose `random_state` or `seed` is None, in place."""
    for component in iterate_components(estimator):
        # An estimator stores each parameter as an attribute, and a splitter has no `set_params`.
        if hasattr(component, "random_state") and component.random_state is None:
            component.random_state = seed
        cv = getattr(component, "cv", None)
        if hasattr(component, "cv") and isinstance(cv, KFold | GroupKFold) and cv.seed is None:
            component.cv = replace(cv, seed=seed)


def has_missing_seed(estimator: object) -> bool:
    """Return whether `set_missing_seeds` may have any effect on `estimator`."""
    return any(
        getattr(component, "random_state", False) is None
        or isinstance(component, KFold | GroupKFold)
        for component in iterate_components(estimator)
    )


def find_group_splitter(estimator: object) -> object | None:
    """Return the first inner splitter of `estimator` that requests `groups`, or None."""
    return next(filter(requests_groups, iterate_components(estimator)), None)


def requests_groups(component: object) -> bool:
    """Return whether `component` is a splitter whose `split` requests `groups`."""
    from sklearn.utils.metadata_routing import get_routing_for_object

    is_splitter = hasattr(component, "get_n_splits")
    return is_splitter and bool(get_routing_for_object(component).consumes("split", ["groups"]))


def requires_dataframe(estimator: object) -> bool:
    """Return whether a part of `estimator` may select columns by name or encode categories."""
    return any(map(_reads_dataframe, iterate_components(estimator)))


def _reads_dataframe(component: object) -> bool:
    component_class = type(component)
    if component_class.__name__.endswith(_DATAFRAME_STEP_SUFFIXES):
        return True
    if not isinstance(getattr(component, "categorical_features", None), str | None):
        return True
    if isinstance(getattr(component, "monotonic_cst", None), Mapping):
        return True
    is_transformer = hasattr(component_class, "transform") and not hasattr(
        component_class, "predict"
    )
    return is_transformer and not component_class.__module__.startswith("sklearn.")


def infers_categories_from_dtype(estimator: object) -> bool:
    """Return whether each estimator in `estimator` reads pandas' category dtype or passes it on."""
    return all(
        _TRANSPARENT_WRAPPER_PATTERN.fullmatch(type(component).__name__)
        or str(getattr(component, "categorical_features", None)) == "from_dtype"
        or getattr(component, "enable_categorical", None) is True  # XGBoost
        or type(component).__module__.startswith("lightgbm.")
        for component in iterate_components(estimator)
        if hasattr(component, "get_params")
    )
