"""A factor model that has been fitted to rows or to a covariance matrix."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import FitError, InputError, UnavailableError
from whichmodel.core.capabilities.common import HasPosterior
from whichmodel.core.capabilities.nesting import (
    Restriction,
)
from whichmodel.core.draws import Posterior
from whichmodel.core.model import Fit, Observed
from whichmodel.core.splits import FOLD_NOT_CONVERGED, Forecast, ForecastOutputs, Split
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.core.table.moments import Moments
from whichmodel.families.factor import presentation
from whichmodel.families.factor.data.observations import Grouping, Observations, merge_groups
from whichmodel.families.factor.distribution import FactorDistribution
from whichmodel.families.factor.estimation.curvature import Curvature
from whichmodel.families.factor.estimation.estimate import FactorEstimate
from whichmodel.families.factor.inference import misfit, nesting
from whichmodel.families.factor.inference.diagnostics import (
    NO_SATURATED_FIT,
    collect_common_diagnostics,
    find_heywood_variables,
    find_unidentified_parameters,
)
from whichmodel.families.factor.inference.indices import add_fit_tests, compute_point_indices
from whichmodel.families.factor.inference.parameters import compute_parameter_cov
from whichmodel.families.factor.inference.robust import compute_robust_indices
from whichmodel.families.factor.model import FactorModel
from whichmodel.families.factor.solution import FactorRowSolution, FactorSolution
from whichmodel.families.factor.specification.layout import Layout
from whichmodel.families.factor.specification.structure import Structure
from whichmodel.report.document import MethodSentence


class FactorFit(FactorSolution):
    """A fitted `CFA`, `EFA` or `Saturated` model. Derived results are computed when first read.

    Attributes:
        candidate: The model.
        data: The fitted rows or covariance matrix.
        estimate: The maximum-likelihood estimate, on the standardised scale.
        seed: The seed of the restarts.
        loglik: The normal log-likelihood of all observed variables, with all constants.
        n_params: The rank of the Jacobian of the implied means and covariances.
        n_obs: The number of rows.
        converged: Whether the optimiser reached a maximum.
    """

    family_label = "factor model"
    candidate: FactorModel
    n_params: int

    def __init__(
        self, candidate: FactorModel, data: Dataset | Moments, estimate: FactorEstimate, seed: int
    ) -> None:
        self.candidate, self.data, self.estimate, self.seed = candidate, data, estimate, seed
        self.loglik, self.n_params = estimate.loglik, estimate.n_params
        self.n_obs, self.converged = estimate.observations.n, estimate.solution.converged
        self.grid_index = estimate.grid_index

    @property
    def latent_estimate(self) -> FactorEstimate:
        return self.estimate

    @property
    def observations(self) -> Observations:
        """The standardised data."""
        return self.estimate.observations

    @cached_property
    def diagnostics(self) -> tuple[Diagnostic, ...]:  # type: ignore[override]
        return (
            *self.candidate.collect_specification_diagnostics(),
            *self.candidate.collect_diagnostics(self.estimate),
            *collect_common_diagnostics(self.estimate),
        )

    @cached_property
    def distribution(self) -> FactorDistribution:
        """The fitted normal distribution of each group."""
        estimate, grouping = self.estimate, self.observations.grouping
        return FactorDistribution.from_implied(estimate.structure, estimate.implied, grouping)

    def log_density(self, data: DataSource) -> FloatArray:
        """Evaluate the log density of each row's observed values, given the row's group.

        Args:
            data: A table or a path with the modelled columns, and any group column.

        Returns:
            The log densities, shape (row,).

        Raises:
            InputError: A column is absent or not numeric, or a row's group was not fitted.
        """
        return self.distribution.log_density(data)

    def simulate(self, n: int | None, rng: np.random.Generator) -> Dataset:
        """Draw complete rows from the fitted distribution.

        Args:
            n: The number of rows, whose groups are resampled from the fitted rows. None keeps
                the number and the groups of the fitted rows.
            rng: The source of randomness.

        Returns:
            The rows, with any group column. `to_frame()` converts them to a DataFrame.
        """
        if n is None and self.observations.grouping is None:
            n = self.n_obs
        return self.distribution.simulate(n, rng)

    @cached_property
    def statistics(self) -> Mapping[str, float]:
        return compute_point_indices(self.estimate) if self.observations.has_saturated_fit else {}

    @cached_property
    def indices(self) -> Mapping[str, float]:
        """The maximum-likelihood fit indices.

        The keys are `chisq`, `df`, `pvalue`, `cfi`, `tli`, `rmsea`, its 90% interval `rmsea_low`
        and `rmsea_high`, `rmsea_pvalue` (of RMSEA <= 0.05) and `srmr`.

        Raises:
            UnavailableError: Missing values leave the saturated model without a maximum.
        """
        if not self.observations.has_saturated_fit:
            raise UnavailableError(NO_SATURATED_FIT.message)
        return add_fit_tests(self.statistics, self.n_obs / self.estimate.layout.n_groups)

    @cached_property
    def robust_indices(self) -> Mapping[str, float]:
        """The `indices` under lavaan's MLR, and the chi-square's `scaling` factor.

        Raises:
            UnavailableError: There are no `indices` or no rows; the scaling factor is not
                positive; or values are missing with over 60 variables or an unobserved pair.
        """
        return compute_robust_indices(self.estimate, self.indices)

    @property
    def heywood(self) -> tuple[str, ...]:
        """The variables whose unexplained variance ended at zero."""
        return find_heywood_variables(self.estimate)

    @property
    def restarts(self) -> tuple[int, int]:
        """The number of starts that reached the best maximum, and the number that were made."""
        return self.estimate.solution.n_best_starts, self.estimate.solution.n_starts

    @property
    def breakdown(self) -> Mapping[str, int]:
        """`n_params` by kind. The entries "rotations" and "not identified" are negative."""
        return presentation.count_parameters_by_kind(self.estimate, bool(self.candidate.rotation))

    @property
    def unidentified(self) -> tuple[str, ...]:
        """The parameters that can change while the implied moments stay the same."""
        return find_unidentified_parameters(self.estimate)

    def estimates(self, robust: bool = False) -> pd.DataFrame:
        """Tabulate the parameter estimates with their standard errors.

        Args:
            robust: Whether to use the sandwich estimator of lavaan's MLR.

        Returns:
            A row per parameter, with `estimate`, `se`, `z` and `p`. An `EFA`'s estimates are
            standardised and rotated; other models add `standardised` and `standardised_se`. `se`
            is NaN for a parameter that is fixed, unidentified or on its bound. Parameters that
            `:=` defines come last.

        Raises:
            UnavailableError: `robust` is true for a covariance matrix, or the model has over
                4,000 parameters.
        """
        return self._build_estimates(compute_parameter_cov(self.estimate, robust))

    def compute_cell_scores(self, cells: Layout) -> misfit.CellScores:
        return misfit.compute_cell_scores(self.estimate, cells)

    def _compute_residuals(self) -> FloatArray:
        return misfit.compute_residual_correlations(self.estimate)

    def _count_marginal_parameters(self) -> int:
        layout = self.estimate.layout
        return layout.p * (2 if layout.has_means else 1)

    def describe_methods(self) -> Sequence[MethodSentence]:
        return presentation.describe_estimation(self.estimate, self.candidate.rotation)

    def compute_indices_by_estimator(self) -> Mapping[str, Mapping[str, float]]:
        indices_by_estimator = {}
        with suppress(UnavailableError):
            indices_by_estimator["ML"] = self.indices
            indices_by_estimator["robust (MLR)"] = self.robust_indices
        return indices_by_estimator

    def contains(self, other: Fit) -> bool | None:
        if not isinstance(other, FactorFit):
            return None
        return nesting.contains_model(self.estimate, other.estimate)

    def overlaps_with(self, other: Fit) -> bool | None:
        if not isinstance(other, FactorFit):
            return None
        return nesting.has_overlap(self.estimate, other.estimate)

    def get_restriction(self, smaller: Fit) -> Restriction | None:
        assert isinstance(smaller, FactorFit)
        return nesting.find_restriction(self.estimate, smaller.estimate)


class FactorRowFit(FactorFit, FactorRowSolution, HasPosterior):
    """A fit to rows, which also allows cross-validation, paired tests and a posterior."""

    candidate: FactorModel
    data: Dataset

    def __init__(
        self, candidate: FactorModel, data: Dataset, estimate: FactorEstimate, seed: int
    ) -> None:
        super().__init__(candidate, data, estimate, seed)
        outcomes = {name: data.numbers(name) for name in self.observations.names}
        self.observed = Observed(data.labels, outcomes, "density")
        if candidate.likelihood_choice and candidate.likelihood_choice.has_ratings:
            self.family_label = "factor model (normal likelihood)"

    @property
    def pointwise(self) -> FloatArray:
        observations = self.observations
        by_group = [
            sample.compute_log_density(implied.moments, observations.scale)
            for sample, implied in zip(observations.samples, self.estimate.implied, strict=True)
        ]
        return merge_groups(by_group, observations.grouping)

    def row_scores(self) -> FloatArray:
        by_group = self.estimate.evaluate_deviance(self.estimate.theta).compute_row_scores()
        scores = merge_groups(by_group, self.observations.grouping)
        return scores[:, self.estimate.identified_indices]

    def information(self) -> FloatArray:
        """Return the observed information of the identified parameters."""
        estimate, indices = self.estimate, self.estimate.identified_indices
        hessian = estimate.evaluate_deviance(estimate.theta).compute_curvature(Curvature.EXACT)
        return np.asarray(hessian[np.ix_(indices, indices)] * self.n_obs / 2)

    def posterior(self, seed: int) -> Posterior:
        model = self.candidate
        sampler = model.posterior_type(self.estimate, self.data, model.prior, model.draws)
        return sampler.sample_draws(seed)

    def _take_grouping(self, rows: IntArray) -> Grouping | None:
        grouping = self.observations.grouping
        return None if grouping is None else grouping.take_rows(rows)

    def _take_observations(self, values: FloatArray, rows: IntArray) -> Observations:
        """Standardise `rows` of the data matrix `values`, which has shape (variable, row)."""
        names, zero_means = self.observations.names, self.observations.zero_means
        return Observations.from_rows(names, values[:, rows], self._take_grouping(rows), zero_means)

    def reorder_units(self, rows: IntArray) -> Fit:
        observations = self._take_observations(self.data.get_matrix(self.observations.names), rows)
        estimate = self.candidate.compute_estimate(observations, self.seed)
        return type(self)(self.candidate, self.data.take(rows), estimate, self.seed)

    def forecast(self, split: Split, outputs: ForecastOutputs, seed: int) -> Forecast:
        """Refit from a cold start, since the full fit's optimum depends on the test rows."""
        values = self.data.get_matrix(self.observations.names)
        try:
            training = self._take_observations(values, split.train)
            structure = Structure(self.estimate.layout, training.shift, training.scale)
            solution = self.candidate.maximise_likelihood(structure, training, seed, is_fold=True)
        except InputError, FitError:
            return Forecast(np.full(len(split.test), np.nan))
        implied = structure.compute_implied(solution.theta)
        log_density = FactorDistribution.from_implied(structure, implied).compute_log_density(
            values[:, split.test], self._take_grouping(split.test)
        )
        diagnostics = () if solution.converged else (FOLD_NOT_CONVERGED,)
        return Forecast(log_density, diagnostics=diagnostics)
