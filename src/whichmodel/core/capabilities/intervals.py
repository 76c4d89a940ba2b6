"""The interface of fits whose parameters and predictions have standard errors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from whichmodel.core.capabilities.exclusion import SelectedBySearch
from whichmodel.core.coefficient_table import CoefficientTable
from whichmodel.core.intervals import DEFAULT_LEVEL, ErrorModel, Estimates, format_level
from whichmodel.core.table.dataset import DataSource
from whichmodel.report.document import NOTE_ATTRIBUTE


class HasIntervals(ABC):
    """A fit with standard errors, from which tables, intervals and model averages follow."""

    error_model: ErrorModel = ErrorModel()
    """A comparison sets it to the dependence and overdispersion that the likelihood omits."""

    @abstractmethod
    def estimate_parameters(self, errors: ErrorModel) -> Sequence[Estimates]:
        """Return labelled blocks of parameters, with standard errors that allow for `errors`.

        A block without a `scale` is tested against zero. A fit that is also `HasEffects` includes
        every label of its `coefficients`.
        """

    @abstractmethod
    def estimate_predictions(self, data: DataSource, errors: ErrorModel) -> Estimates:
        """Return what `predict` does for `data`, with standard errors that allow for `errors`."""

    def with_error_model(self, errors: ErrorModel) -> Self:
        """Return a shallow copy whose standard errors allow for `errors`."""
        fit = copy(self)
        fit.error_model = errors
        return fit

    def estimates(self, robust: bool = False, level: float = DEFAULT_LEVEL) -> pd.DataFrame:
        """Tabulate the parameter estimates with their standard errors and confidence intervals.

        A fit from `Comparison.fits` allows for that comparison's dependence and overdispersion.

        Args:
            robust: Whether to use a sandwich estimator even if the units are independent.
            level: The coverage of the intervals.

        Returns:
            A row per parameter, with `estimate`, `se`, `low`, `high`, then `z` (or `t` and `df`)
            and `p`. `se` is NaN for a parameter that is aliased, infinite or on its boundary.

        Raises:
            InputError: `level` is not between 0 and 1.
        """
        from scipy.special import stdtr

        errors = replace(self.error_model, is_robust=True) if robust else self.error_model
        blocks = self.estimate_parameters(errors)
        table = pd.concat([block.to_frame("estimate", level) for block in blocks])
        df = np.concatenate([np.broadcast_to(block.df, block.values.shape) for block in blocks])
        is_tested = np.concatenate([np.full(len(item.se), item.scale is None) for item in blocks])
        statistics = (table["estimate"] / table["se"]).where(is_tested)
        if np.isinf(df[statistics.notna()]).all():
            table["z"] = statistics
        else:
            table["t"], table["df"] = statistics, np.where(statistics.notna(), df, np.nan)
        table["p"] = 2 * stdtr(df, -statistics.abs())
        caveat = " They ignore the search for this model." * isinstance(self, SelectedBySearch)
        table = CoefficientTable(table)
        table.attrs[NOTE_ATTRIBUTE] = (
            f"low and high: {format_level(level)} confidence limits. Standard errors are {errors}."
            + caveat
        )
        return table

    def build_prediction_table(self, data: DataSource, level: float) -> pd.DataFrame:
        """Return what `predict(data, interval=True)` does: `prediction`, `se`, `low` and `high`."""
        return self.estimate_predictions(data, self.error_model).to_frame("prediction", level)
