"""What tests and criteria need to know about a model and another that is nested in it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from whichmodel.core.capabilities.common import Nests
from whichmodel.core.model import Fit


@dataclass(frozen=True)
class Restriction:
    """The smaller model fixes some of the larger one's parameters, and all stay identified."""

    n_outcomes: int = 1
    """The outcomes per unit. The small-sample correction uses parameters per outcome."""
    on_bound: bool = False
    """Whether a parameter is fixed on the boundary of its range, as a variance of zero is."""
    unequal_variance: float | None = None
    """A z statistic for heteroskedasticity, given only where an exact F test exists."""
    extra_variance_count: int = 0
    """How many of the fixed parameters are dispersions or (co)variances of random effects."""
    is_squared_error: bool = False
    """Whether both fits minimise the unweighted squared error of the untransformed outcome."""
    bartlett_factor: float | None = None
    """The small-sample factor of the likelihood ratio, where parameters differ in sample size."""
    group_inflation: float = 1.0
    """How many times its asymptotic cost an extra parameter has, given the number of groups."""
    unequal_group_variance: float | None = None
    """As `unequal_variance`, for the groups' effects, if every extra parameter is group-level."""


class Restricts(Nests):
    """A fit whose nested pairs can have a chi-square test."""

    @abstractmethod
    def get_restriction(self, smaller: Fit) -> Restriction | None:
        """Describe the nested model `smaller`; None if it leaves a parameter unidentified."""


@dataclass(frozen=True)
class LearningCoefficient:
    """The log marginal likelihood is loglik - value log n + (multiplicity - 1) log log n."""

    value: float
    """Half the parameter count for a regular model, and less for a singular one."""
    multiplicity: int = 1


class Singular(ABC):
    """A fit on a grid, such as the number of factors, that contains the grid's smaller models."""

    @abstractmethod
    def get_learning_coefficient(self, truth: Fit) -> LearningCoefficient | None:
        """Return the coefficient when `truth`, this model or a smaller one, generated the data.

        Return None if it is unknown.
        """
