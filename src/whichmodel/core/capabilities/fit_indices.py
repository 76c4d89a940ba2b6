"""Measures of one model's absolute fit, such as RMSEA."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import pandas as pd

from whichmodel.core.model import Fit


class HasFitIndices(ABC):
    @abstractmethod
    def compute_indices_by_estimator(self) -> Mapping[str, Mapping[str, float]]:
        """Return each set of indices that the data allow, under a name such as "robust (MLR)"."""


class LocatesMisfit(ABC):
    @abstractmethod
    def modification_indices(self) -> pd.DataFrame:
        """Return a row per fixed parameter, with its score statistic `mi`, in descending order."""

    @abstractmethod
    def residual_correlations(self) -> pd.DataFrame:
        """Return the observed minus the implied correlations, with a column per variable."""


def build_fit_index_tables(fits: Mapping[str, Fit]) -> dict[str, pd.DataFrame]:
    """Return, by title, a table for each estimator with a row per model."""
    rows_by_title: dict[str, dict[str, Mapping[str, float]]] = {}
    for name, fit in fits.items():
        if isinstance(fit, HasFitIndices):
            for estimator, indices in fit.compute_indices_by_estimator().items():
                rows_by_title.setdefault(f"Fit indices, {estimator}", {})[name] = indices
    return {
        title: pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="model"))
        for title, rows in rows_by_title.items()
    }
