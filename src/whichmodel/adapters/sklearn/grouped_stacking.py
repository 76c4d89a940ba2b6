"""Stacking estimators that pass `groups` to their own splitter and to their final estimator's.

scikit-learn does not route `groups` to a stack's `cv`, and passes them to its final estimator even
if that rejects them. This module imports scikit-learn, so it is imported on first use.
"""

from typing import Self, cast

from sklearn.base import BaseEstimator
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.model_selection import GroupKFold
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MethodMapping

from whichmodel.adapters.sklearn.components import (
    find_group_splitter,
    iterate_components,
    requests_groups,
)


class _GroupFilter(BaseEstimator):  # type: ignore[misc]
    """Fit `estimator` in place, with `groups` only if one of its splitters requests them."""

    def __init__(self, estimator: object) -> None:
        self.estimator = estimator

    def __sklearn_tags__(self) -> object:
        return get_tags(self.estimator)

    def fit(self, features: object, y: object, groups: object = None) -> Self:
        params = {} if find_group_splitter(self.estimator) is None else {"groups": groups}
        cast(BaseEstimator, self.estimator).fit(features, y, **params)
        return self


class _GroupRouting:
    """A mixin that replaces a stack's group splitter with its splits during `fit`."""

    cv: object
    final_estimator: object
    final_estimator_: object

    def get_metadata_routing(self) -> object:
        """Declare `fit` a consumer of `groups`, so that an enclosing estimator routes them here."""
        router = super().get_metadata_routing()  # type: ignore[misc]
        mapping = MethodMapping().add(caller="fit", callee="split")
        return router.add(group_splitter=GroupKFold(), method_mapping=mapping)

    def fit(self, features: object, y: object, **params: object) -> Self:
        splitter, final_estimator = self.cv, self.final_estimator
        try:
            if requests_groups(splitter):
                self.cv = list(cast(GroupKFold, splitter).split(features, y, params["groups"]))
            self.final_estimator = _GroupFilter(final_estimator)
            super().fit(features, y, **params)  # type: ignore[misc]
        finally:
            self.cv, self.final_estimator = splitter, final_estimator
        self.final_estimator_ = cast(_GroupFilter, self.final_estimator_).estimator
        return self


class GroupedStackingRegressor(_GroupRouting, StackingRegressor):  # type: ignore[misc]
    """A `StackingRegressor` whose `fit` accepts `groups`."""


class GroupedStackingClassifier(_GroupRouting, StackingClassifier):  # type: ignore[misc]
    """A `StackingClassifier` whose `fit` accepts `groups`."""


_GROUPED_CLASSES: dict[type, type] = {
    StackingRegressor: GroupedStackingRegressor,
    StackingClassifier: GroupedStackingClassifier,
}


def enable_group_routing(estimator: object) -> None:
    """Convert each stack in `estimator`, including those in a search's grid, in place."""
    for component in iterate_components(estimator):
        if grouped_class := _GROUPED_CLASSES.get(type(component)):
            component.__class__ = grouped_class
