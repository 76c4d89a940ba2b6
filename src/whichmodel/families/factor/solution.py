"""What a factor model's fit offers under the normal and the ordinal likelihood alike."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.capabilities.common import Differentiable, Refittable, Simulates
from whichmodel.core.capabilities.fit_indices import HasFitIndices, LocatesMisfit
from whichmodel.core.capabilities.nesting import (
    LearningCoefficient,
    Restricts,
    Singular,
)
from whichmodel.core.model import Fit, RowFit
from whichmodel.core.showing.findings import HasMethodDescription
from whichmodel.families.factor import presentation
from whichmodel.families.factor.estimation.estimate import FactorEstimate
from whichmodel.families.factor.inference import misfit, releases
from whichmodel.families.factor.inference.rotation import get_rotation
from whichmodel.families.factor.model import FactorModel
from whichmodel.families.factor.presentation import StandardisedSolution
from whichmodel.families.factor.specification.layout import Layout
from whichmodel.report.document import Chart


class FactorSolution(
    Fit, Simulates, Restricts, Singular, HasMethodDescription, HasFitIndices, LocatesMisfit
):
    """The loadings, tables and score tests of a fitted factor model."""

    candidate: FactorModel
    n_params: int

    @property
    @abstractmethod
    def latent_estimate(self) -> FactorEstimate:
        """The estimate for the continuous variables: the columns, or their latent responses."""

    @abstractmethod
    def estimates(self, robust: bool = False) -> pd.DataFrame:
        """Tabulate the parameter estimates with their standard errors."""

    @abstractmethod
    def compute_cell_scores(self, cells: Layout) -> misfit.CellScores:
        """Differentiate for a change in each of `cells`, which need not be in the model."""

    @abstractmethod
    def _compute_residuals(self) -> FloatArray:
        """Return the residual correlations, shape (group, variable, variable)."""

    @abstractmethod
    def _count_marginal_parameters(self) -> int:
        """Return the number of parameters that one group has if its variables are independent."""

    def _build_estimates(self, cov: FloatArray) -> pd.DataFrame:
        """Tabulate `latent_estimate`, whose parameters have the covariance `cov`."""
        if self.candidate.rotation and self.latent_estimate.layout.latent:
            rotation = get_rotation(self.candidate.rotation)
            return presentation.build_rotated_table(self.latent_estimate, rotation, cov)
        return presentation.build_parameter_table(self.latent_estimate, cov)

    def modification_indices(self) -> pd.DataFrame:
        """Test each parameter that the model fixes or omits, as lavaan's `modindices` does.

        Returns:
            A row per parameter that would be identified, in descending order of `mi`, the score
            statistic on 1 df. `epc` is its expected change, and `standardised_epc` that in std.all.

        Raises:
            UnavailableError: The fit did not converge, or its information is singular.
        """
        return presentation.build_modification_table(self.latent_estimate, self.compute_cell_scores)

    def residual_correlations(self) -> pd.DataFrame:
        """Subtract the implied correlations from the observed ones.

        Returns:
            A row and a column per observed variable. With groups, the group is the first level of
            the index.

        Raises:
            UnavailableError: Missing values leave the saturated model without a maximum.
        """
        return presentation.build_correlation_table(self.latent_estimate, self._compute_residuals())

    @cached_property
    def standardised(self) -> StandardisedSolution:
        """The standardised solution, under the candidate's rotation if it has one."""
        if self.candidate.rotation:
            return self.rotated(self.candidate.rotation)
        return presentation.build_standardised_solution(self.latent_estimate)

    @property
    def loadings(self) -> pd.DataFrame:
        """The standardised loadings, indicators by factors; NaN where fixed at zero."""
        return self.standardised.loadings

    @property
    def factor_correlations(self) -> pd.DataFrame:
        """The correlation matrix of the factors."""
        return self.standardised.factor_correlations

    @property
    def uniquenesses(self) -> pd.Series:
        """The proportion of each observed variable's variance that is unexplained."""
        return self.standardised.uniquenesses

    def rotated(self, rotation: str) -> StandardisedSolution:
        """Rotate an exploratory solution, without refitting it.

        Args:
            rotation: "oblimin", "geomin", "varimax" or "none".

        Returns:
            The `loadings`, `factor_correlations` and `uniquenesses` under `rotation`.

        Raises:
            InputError: The model is not an `EFA`, or `rotation` is unknown.
        """
        if not self.candidate.rotation:
            raise InputError("Only an exploratory model can be rotated.")
        return presentation.build_rotated_solution(self.latent_estimate, get_rotation(rotation))

    def build_tables(self) -> Mapping[str, pd.DataFrame]:
        return self._tables

    @cached_property
    def _tables(self) -> Mapping[str, pd.DataFrame]:
        return presentation.build_report_tables(self, self.latent_estimate, self.candidate.rotation)

    def build_charts(self) -> Sequence[Chart]:
        if not self.latent_estimate.layout.latent:
            return []
        return presentation.build_loading_charts(self.latent_estimate, self.loadings)

    def get_learning_coefficient(self, truth: Fit) -> LearningCoefficient | None:
        """Bound it for m factors when r are true (Drton and Plummer 2017), and add the margins."""
        model_index, truth_index = self.grid_index, truth.grid_index
        if model_index is None or truth_index is None or model_index.grid != truth_index.grid:
            return None
        p, m, r = self.latent_estimate.layout.p, model_index.step, truth_index.step
        bound = (m * p + r * (p - m + 1)) / 4 + self._count_marginal_parameters() / 2
        return LearningCoefficient(min(bound, self.n_params / 2))


class FactorRowSolution(
    FactorSolution, RowFit, Refittable, Differentiable, releases.HasGroupConstraints
):
    """A `FactorSolution` of rows, which may be in groups."""

    candidate: FactorModel

    def compute_release_tests(self, constraints: tuple[str, ...]) -> list[releases.ReleaseTest]:
        layout = self.candidate.build_layout(self.latent_estimate.layout.n_groups)
        return releases.compute_release_tests(layout, constraints, self.compute_cell_scores)

    @property
    def outcome_classes(self) -> IntArray | None:
        grouping = self.latent_estimate.observations.grouping
        return None if grouping is None else grouping.codes

    @property
    def category_codes(self) -> Mapping[str, IntArray]:
        grouping = self.latent_estimate.observations.grouping
        return {} if grouping is None else {grouping.column: grouping.codes}
