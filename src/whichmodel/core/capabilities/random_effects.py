"""Fits with random effects, and the number of observations that inform each parameter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from whichmodel.base.arrays import FloatArray
from whichmodel.core.grouping import GroupingFactor, count_group_coefficients
from whichmodel.core.model import Fit


class HasRandomEffects(ABC):
    """A fit whose likelihood is marginal over the effects of groups of rows.

    Its `pointwise` divides that likelihood among the rows. The sum over a cluster that shares no
    group with the other rows is the cluster's joint log density.
    """

    @property
    @abstractmethod
    def grouping_factors(self) -> Sequence[GroupingFactor]:
        """The distinct grouping factors, fewest groups first."""


class HasFixedDesign(ABC):
    """A fit with a linear predictor, some of whose coefficients may describe whole groups."""

    @property
    @abstractmethod
    def fixed_design(self) -> FloatArray:
        """Columns that span the fixed effects, shape (rank, row)."""


class HasApproximateLikelihood(ABC):
    """A fit whose `loglik` approximates an integral."""

    @property
    @abstractmethod
    def loglik_bias(self) -> float:
        """An estimate of `loglik` minus the exact log-likelihood."""


def get_grouping_factors(fit: Fit) -> Sequence[GroupingFactor]:
    return fit.grouping_factors if isinstance(fit, HasRandomEffects) else ()


def get_loglik_bias(fit: Fit) -> float:
    return fit.loglik_bias if isinstance(fit, HasApproximateLikelihood) else 0.0


def compute_approximation_margin(first: Fit, second: Fit) -> float:
    """Return how much of a gap in deviance between two fits their approximations can explain."""
    return 2 * abs(get_loglik_bias(first) - get_loglik_bias(second))


def count_fixed_effects_by_factor(fit: Fit, factors: Sequence[GroupingFactor]) -> list[int]:
    """Return the number of coefficients of `fit` at the level of each of `factors`."""
    if not (factors and isinstance(fit, HasFixedDesign)):
        return [0] * len(factors)
    design = fit.fixed_design
    projected_grams = [factor.compute_projected_gram(design) for factor in factors]
    return count_group_coefficients(design @ design.T, projected_grams)


def list_parameter_levels(fit: Fit, factors: Sequence[GroupingFactor]) -> list[tuple[float, int]]:
    """Divide `n_params` into (parameter count, sample size) pairs.

    The sample size is the number of groups for a variance of random effects and for a coefficient
    at the level of one of `factors`, and `n_obs` for the other parameters.
    """
    counts = count_fixed_effects_by_factor(fit, factors)
    levels = [
        *((count, factor.group_count) for count, factor in zip(counts, factors, strict=True)),
        *((factor.variance_count, factor.group_count) for factor in get_grouping_factors(fit)),
    ]
    return [*levels, (fit.n_params - sum(count for count, _ in levels), fit.n_obs)]
