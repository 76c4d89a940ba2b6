"""The degrees of freedom of fixed effects, which depend on the level at which they vary.

A predictor that is constant within groups is estimated from the groups, however many rows they
have. In a balanced Gaussian design these are the error strata of the analysis of variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.grouping import GroupingFactor, find_group_directions


@dataclass(frozen=True, eq=False)
class Stratum:
    """The coefficients that are estimated from the groups of one factor, or from the rows.

    Attributes:
        size: The number of groups or rows that coarser strata leave.
        coefficient_count: The number of coefficients at this level.
        effect_count: The number of random effects among which they are divided.
        directions: A basis, shape (coefficient, direction), of this and the earlier strata.
    """

    size: int
    coefficient_count: int
    effect_count: int
    directions: FloatArray

    @property
    def df(self) -> float:
        return max(self.size - self.coefficient_count / self.effect_count, 1.0)


def list_strata(
    design: FloatArray, factors: Sequence[GroupingFactor], n_cases: int
) -> list[Stratum]:
    """Return a stratum for each of `factors`, which have the fewest groups first, then the rows."""
    factors = [factor for factor in factors if factor.group_count < n_cases]
    projected_grams = [factor.compute_projected_gram(design) for factor in factors]
    bases = find_group_directions(design @ design.T, projected_grams)
    strata, count = [], 0
    for index, (factor, basis) in enumerate(zip(factors, bases, strict=True)):
        outer_counts = (item.group_count for item in factors[:index] if factor.is_nested_in(item))
        size = max(factor.group_count - max(outer_counts, default=0), 1)
        strata.append(Stratum(size, basis.shape[1] - count, len(factor.design), basis))
        count = basis.shape[1]
    effect_count = max((item.group_count * len(item.design) for item in factors), default=0)
    size = n_cases - effect_count if effect_count < n_cases else n_cases
    return [*strata, Stratum(size, len(design) - count, 1, np.eye(len(design)))]


def compute_bartlett_factor(larger: Sequence[Stratum], smaller: Sequence[Stratum]) -> float:
    """Return the factor that gives a likelihood ratio between two designs its chi-square mean.

    Each extra coefficient has the factor of a normal regression on the units of its stratum.
    """
    extra_count, expected_ratio = 0, 0.0
    for large, small in zip(larger, smaller, strict=True):
        if (extra := large.coefficient_count - small.coefficient_count) > 0:
            mean_count = (large.coefficient_count - extra / 2) / large.effect_count
            if (factor := 1 - (1 + mean_count) / large.size) <= 0:
                return 0.0
            extra_count, expected_ratio = extra_count + extra, expected_ratio + extra / factor
    return extra_count / expected_ratio if extra_count else 1.0


def compute_group_inflation(
    strata: Sequence[Stratum], variance_counts: Sequence[int], extra_counts: Sequence[int]
) -> float:
    """Return the mean, over the extra parameters, of the squared small-sample factor of AICc.

    Each argument has an entry per stratum. A stratum counts as having two spare units at least, so
    that a very large gain is still evidence.
    """
    factors = [
        max(item.size / max(item.size - item.coefficient_count - count - 1, 2), 1) ** 2
        for item, count in zip(strata, variance_counts, strict=True)
    ]
    weights = np.maximum(extra_counts, 0)
    return float(weights @ factors / weights.sum()) if weights.any() else 1.0


def compute_group_variance_z(
    factor: GroupingFactor, squared_residuals: FloatArray, designs: Sequence[FloatArray]
) -> float:
    """Return Koenker's (1981) statistic as a z, for the groups of `factor`.

    It is positive if the groups' `squared_residuals` rise with their leverage on the columns that
    the first of the two orthonormal `designs` adds to the second, which makes a model-based test
    liberal.
    """
    leverages, smaller_leverages = factor.sum_by_group(
        np.array([np.square(design).sum(axis=0) for design in designs])
    )
    extra = leverages - smaller_leverages
    if np.ptp(extra) < 1e-6 * extra.max():  # Balance protects a test of one coefficient only.
        return -np.inf if len(designs[0]) - len(designs[1]) == 1 else np.inf
    if not np.ptp(squared_residuals) > 0:
        return np.inf
    squares = squared_residuals / np.maximum(1 - extra, 1e-6)
    return float(np.corrcoef(extra, squares)[0, 1] * np.sqrt(len(extra)))


def adjust_variances(
    jacobian: FloatArray, covariance: FloatArray, strata: Sequence[Stratum], is_gaussian: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the variance and Satterthwaite's degrees of freedom of each row of `jacobian`.

    The variance is divided among the strata. For a Gaussian outcome each part is multiplied by
    size / df, which undoes the bias of maximum likelihood. Other outcomes have no residual
    variance to estimate, so their rows have infinite degrees of freedom.
    """
    information = np.linalg.pinv(covariance, hermitian=True)
    variances, reciprocal_df, previous = np.zeros((3, len(jacobian)))
    for stratum in strata:
        basis, projected = stratum.directions, jacobian @ stratum.directions
        inverse = np.linalg.pinv(basis.T @ information @ basis, hermitian=True)
        cumulative = ((projected @ inverse) * projected).sum(axis=1)
        part = (cumulative - previous) * (stratum.size / stratum.df if is_gaussian else 1)
        variances, previous = variances + part, cumulative
        if is_gaussian or stratum is not strata[-1]:
            reciprocal_df = reciprocal_df + part**2 / stratum.df
    with np.errstate(all="ignore"):
        df = variances**2 / reciprocal_df
    return variances, np.where(df < 1e6, df, np.inf)
