"""The interface through which a fit uses its model: exploratory, confirmatory or saturated."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.core.model import Candidate, GridIndex
from whichmodel.core.priors import Prior
from whichmodel.families.factor.data.observations import Observations
from whichmodel.families.factor.estimation.estimate import FactorEstimate, Solution
from whichmodel.families.factor.posterior.sampling import FactorPosterior
from whichmodel.families.factor.specification.identification import identify_layout
from whichmodel.families.factor.specification.layout import Layout
from whichmodel.families.factor.specification.structure import Structure


@dataclass(frozen=True)
class LikelihoodChoice:
    """The likelihood of a comparison's factor models.

    Attributes:
        is_ordinal: Whether it is the ordinal one.
        has_ratings: Whether most variables are rating items, so that there was a choice to make.
        diagnostic: The reason, if the data called for the ordinal likelihood.
    """

    is_ordinal: bool
    has_ratings: bool = False
    diagnostic: Diagnostic | None = None


class FactorModel(Candidate):
    """A mean and covariance structure, with its optimiser and its posterior sampler.

    Attributes:
        mean: "free" or "zero".
        prior: The user's settings of the prior.
        draws: The number of posterior draws in each chain.
        rotation: The rotation of the loadings; None unless the factors are free to rotate.
        ordered: Whether the variables are ordered categories; None leaves that to the default rule.
        link: "probit" or "logit", for ordered categories.
        likelihood_choice: The likelihood that a comparison chose; None before it has.
    """

    posterior_type: ClassVar[type[FactorPosterior]]
    mean: str
    prior: Prior | None
    draws: int
    rotation: str | None = None
    ordered: bool | None = False
    link: str = "probit"
    likelihood_choice: LikelihoodChoice | None = None

    @property
    @abstractmethod
    def variables(self) -> tuple[str, ...]:
        """The modelled columns."""

    @property
    def grid_index(self) -> GridIndex | None:
        return None

    @abstractmethod
    def build_layout(self, n_groups: int) -> Layout:
        """Return the model's cells for `n_groups` groups."""

    @abstractmethod
    def maximise_likelihood(
        self, structure: Structure, observations: Observations, seed: int, is_fold: bool = False
    ) -> Solution:
        """Return the optimum. A model may make fewer starts if `is_fold`, for cross-validation."""

    @abstractmethod
    def collect_diagnostics(self, estimate: FactorEstimate) -> Iterable[Diagnostic]:
        """Return the diagnostics that are specific to this kind of model, if it is normal."""

    @abstractmethod
    def collect_specification_diagnostics(self) -> Iterator[Diagnostic]:
        """Yield the diagnostics that depend on no estimate."""

    def count_parameters(self, layout: Layout, observations: Observations) -> int:
        """Return the identifiable dimension of `layout`, given the pairs that are observed."""
        return identify_layout(layout, observations.coverage).rank

    def compute_estimate(self, observations: Observations, seed: int) -> FactorEstimate:
        """Fit the model to `observations`. `seed` fixes any restarts."""
        layout = self.build_layout(len(observations.samples))
        structure = Structure(layout, observations.shift, observations.scale)
        solution = self.maximise_likelihood(structure, observations, seed)
        n_params = self.count_parameters(layout, observations)
        return FactorEstimate(observations, structure, solution, n_params, self.grid_index)
