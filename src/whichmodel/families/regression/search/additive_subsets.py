"""Subsets of a formula with smooths. Each is fitted alone, and selects its own smoothness."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray, BoolArray
from whichmodel.base.errors import FitError
from whichmodel.core.capabilities.random_effects import get_grouping_factors, list_parameter_levels
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.fit import RegressionFit
from whichmodel.families.regression.mixed.fit import MixedFit
from whichmodel.families.regression.search.pool import TermPool
from whichmodel.parallel import seeded_map


class SubsetSummary(NamedTuple):
    """What is kept of a fit, which is itself as large as the data.

    Attributes:
        parameter_levels: Pairs of a parameter count and its sample size, as BIC needs them.
    """

    loglik: float
    converged: bool
    separated: bool
    parameter_levels: Sequence[tuple[float, int]]
    coefficients: pd.Series


@dataclass(frozen=True, eq=False)
class AdditiveSubsets:
    """The summary of each of `term_masks`."""

    pool: TermPool
    term_masks: BoolArray
    summaries: Sequence[SubsetSummary]

    @classmethod
    def from_masks(cls, pool: TermPool, term_masks: BoolArray, n_jobs: int | None) -> Self:
        task = partial(_summarise_subset, pool)
        results = seeded_map(task, list(term_masks), seed=0, n_jobs=n_jobs, label="Fitting subsets")
        return cls(pool, term_masks, list(results))

    def tabulate_estimates(self) -> tuple[AnyArray, ...]:
        """Return the fields of `SubsetFits` from `coefficients`, which are NaN, to `separated`."""
        masks = self.pool.build_column_masks(self.term_masks)
        ranks = np.array([len(Basis(self.pool.matrix[mask]).q) for mask in masks])
        columns = zip(*(summary[:3] for summary in self.summaries), strict=True)
        return np.full(masks.shape, np.nan), ranks, *map(np.array, columns)

    def build_fit(self, index: int) -> RegressionFit | MixedFit:
        """Fit subset `index` again."""
        return _fit_subset(self.pool, self.term_masks[index])


def _fit_subset(pool: TermPool, term_mask: BoolArray) -> RegressionFit | MixedFit:
    model = replace(pool.full_model, formula=pool.format_formula(term_mask))
    return model.fit(pool.encoder.training_data, seed=0)


def _summarise_subset(pool: TermPool, term_mask: BoolArray, _seed: int) -> SubsetSummary:
    try:
        fit = _fit_subset(pool, term_mask)
    except FitError:
        return SubsetSummary(-np.inf, False, False, (), pd.Series(dtype=float))
    levels = list_parameter_levels(fit, get_grouping_factors(fit))
    return SubsetSummary(
        fit.loglik, fit.converged, fit.estimate.separated, levels, fit.coefficients
    )
