"""A factor model that has been fitted to ordered items."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import FitError, InputError
from whichmodel.core.capabilities.nesting import Restriction
from whichmodel.core.model import Fit, Observed
from whichmodel.core.splits import FOLD_NOT_CONVERGED, Forecast, ForecastOutputs, Split
from whichmodel.core.table.columns import get_raw_values
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.families.factor import presentation as shared_presentation
from whichmodel.families.factor.distribution import encode_groups
from whichmodel.families.factor.estimation.estimate import FactorEstimate, Solution
from whichmodel.families.factor.inference.diagnostics import build_identification_warning
from whichmodel.families.factor.inference.indices import add_fit_tests
from whichmodel.families.factor.inference.misfit import CellScores
from whichmodel.families.factor.inference.nesting import has_overlap
from whichmodel.families.factor.inference.releases import ReleaseTest
from whichmodel.families.factor.model import FactorModel
from whichmodel.families.factor.ordinal import diagnostics, nesting, presentation
from whichmodel.families.factor.ordinal.distribution import ResponseScorer, simulate_responses
from whichmodel.families.factor.ordinal.estimation import (
    FOLD_EMPTY_CATEGORY_WEIGHT,
    OrdinalEstimate,
    OrdinalSample,
    estimate_ordinal_model,
)
from whichmodel.families.factor.ordinal.information import LikelihoodDerivatives
from whichmodel.families.factor.ordinal.wlsmv import (
    WeightedFit,
    compute_threshold_release_tests,
    has_fit_indices,
)
from whichmodel.families.factor.solution import FactorRowSolution
from whichmodel.families.factor.specification.layout import Layout
from whichmodel.reading.tables import load_rows
from whichmodel.report.document import MethodSentence

_FOLD_EMPTY_CATEGORY = Diagnostic(
    "empty_category",
    "A held-out row has a category that its training rows lack. Each such category was counted as "
    "half an answer in training.",
)


class OrdinalFit(FactorRowSolution):
    """A `CFA` or `EFA` of ordered items. Derived results are computed when first read.

    Attributes:
        candidate: The model.
        data: The fitted rows.
        estimate: The marginal maximum-likelihood estimate.
        seed: The seed of the restarts and of the integration points.
        loglik: The log probability of all answers.
        loglik_mcse: Its Monte Carlo standard error, which is 0 with one factor.
        n_params: The rank of the Jacobian of the implied thresholds and correlations.
        n_obs: The number of rows.
        converged: Whether the optimiser reached a maximum.
    """

    candidate: FactorModel
    n_params: int

    def __init__(
        self, candidate: FactorModel, data: Dataset, estimate: OrdinalEstimate, seed: int
    ) -> None:
        self.candidate, self.data, self.estimate, self.seed = candidate, data, estimate, seed
        self._responses = responses = estimate.sample.responses
        self._scorer = ResponseScorer(responses, estimate.points, seed)
        self.loglik_mcse = self._scorer.mcse
        self.loglik, self.n_params = float(self.pointwise.sum()), estimate.n_params
        self.n_obs, self.converged = data.n_rows, estimate.converged
        self.grid_index = estimate.normal.grid_index
        self.family_label = f"factor model (ordinal likelihood, {estimate.structure.link.name})"
        outcomes = {name: get_raw_values(data[name]) for name in responses.names}
        self.observed = Observed(data.labels, outcomes, "mass")
        self._derivatives = LikelihoodDerivatives(estimate, seed)
        self._embeddings: dict[OrdinalEstimate, nesting.Embedding | None] = {}

    @cached_property
    def latent_estimate(self) -> FactorEstimate:
        """The estimate as a normal model of the latent responses, without thresholds."""
        estimate, written = self.estimate, self.estimate.written
        theta = estimate.restore_markers(estimate.theta)[: written.layout.n_free]
        if self.candidate.rotation:  # The rotations expect the unique variances and means too.
            theta = np.append(theta, np.repeat([1.0, 0.0], written.layout.p))
            return replace(estimate.normal, solution=Solution(theta, np.nan, self.converged))
        solution = Solution(theta, np.nan, self.converged)
        return replace(
            estimate.normal, structure=written.responses, solution=solution, n_params=len(theta)
        )

    @cached_property
    def diagnostics(self) -> tuple[Diagnostic, ...]:  # type: ignore[override]
        return tuple(self._iterate_diagnostics())

    def _iterate_diagnostics(self) -> Iterator[Diagnostic]:
        estimate, written = self.estimate, self.estimate.written
        yield from self.candidate.collect_specification_diagnostics()
        if not self.candidate.rotation and self.n_params < written.n_free:
            yield build_identification_warning(
                written.layout, written.n_free, self.n_params, self.unidentified
            )
        yield from diagnostics.collect_diagnostics(estimate, self.loglik_mcse)

    @property
    def pointwise(self) -> FloatArray:
        return self._scorer.pointwise

    def log_density(self, data: DataSource) -> FloatArray:
        """Evaluate the log probability of each row's answers, given the row's group.

        Args:
            data: A table or a path with the items, and any group column.

        Returns:
            The log probabilities, shape (row,).

        Raises:
            InputError: A column is absent, or a row's category or group was not fitted.
        """
        rows = load_rows(data, "A probability", self._responses.names)
        responses = self._responses.encode_rows(rows, encode_groups(self._responses.grouping, rows))
        return self._scorer.compute_log_masses(responses)

    def simulate(self, n: int | None, rng: np.random.Generator) -> Dataset:
        """Draw complete rows of answers from the fitted distribution.

        Args:
            n: The number of rows, whose groups are resampled from the fitted rows. None keeps
                the number and the groups of the fitted rows.
            rng: The source of randomness.

        Returns:
            The rows, with any group column. `to_frame()` converts them to a DataFrame.
        """
        return simulate_responses(self._responses, self.estimate.points, n, rng)

    @cached_property
    def _weighted_fit(self) -> WeightedFit:
        return WeightedFit(self.estimate)

    @cached_property
    def _point_indices(self) -> Mapping[str, float]:
        return self._weighted_fit.compute_point_indices()

    @property
    def statistics(self) -> Mapping[str, float]:
        indices = self._point_indices if has_fit_indices(self.estimate) else {}
        return {"loglik_mcse": self.loglik_mcse, **indices}

    @cached_property
    def indices(self) -> Mapping[str, float]:
        """The scaled WLSMV fit indices, under the keys of a normal model's `indices`.

        Raises:
            UnavailableError: There are more than about 100 items.
        """
        return add_fit_tests(self._point_indices, self._weighted_fit.effective_n)

    def compute_indices_by_estimator(self) -> Mapping[str, Mapping[str, float]]:
        return {"WLSMV": self.indices} if has_fit_indices(self.estimate) else {}

    def compute_cell_scores(self, cells: Layout) -> CellScores:
        return self._weighted_fit.compute_cell_scores(cells)

    def compute_release_tests(self, constraints: tuple[str, ...]) -> list[ReleaseTest]:
        tests = super().compute_release_tests(constraints)
        if "thresholds" in constraints:
            tests += compute_threshold_release_tests(self.estimate.structure, self._weighted_fit)
        return tests

    def _compute_residuals(self) -> FloatArray:
        return self._weighted_fit.compute_residual_correlations()

    @property
    def heywood(self) -> tuple[str, ...]:
        """The items whose slope diverged, and the factors whose variance ended at zero."""
        return diagnostics.find_heywood_variables(self.estimate)

    @property
    def unidentified(self) -> tuple[str, ...]:
        """The parameters that can change while the distribution of answers stays the same."""
        return diagnostics.find_unidentified_parameters(self.estimate)

    @property
    def breakdown(self) -> Mapping[str, int]:
        """`n_params` by kind. The entries "rotations" and "not identified" are negative."""
        latent = replace(self.latent_estimate, structure=self.estimate.written.responses)
        is_rotated = bool(self.candidate.rotation)
        return presentation.count_parameters_by_kind(self.estimate, latent, is_rotated)

    @property
    def slopes(self) -> pd.DataFrame:
        """The items' slopes on factors of unit variance, in probits or logits."""
        return presentation.build_slope_table(self.standardised, self.estimate.structure.link.std)

    @property
    def thresholds(self) -> pd.DataFrame:
        """The thresholds of latent responses with unit variance, with a row per item."""
        return presentation.build_threshold_table(self.estimate)

    @property
    def polychorics(self) -> pd.DataFrame:
        """The sample's polychoric correlations, with the groups' matrices stacked."""
        matrices = np.array([group.matrix for group in self.estimate.sample.polychorics])
        return shared_presentation.build_correlation_table(self.estimate.normal, matrices)

    def estimates(self, robust: bool = False) -> pd.DataFrame:
        """Tabulate the estimates, with standard errors from the observed information.

        Args:
            robust: Whether to use the sandwich estimator.

        Returns:
            The table of a normal model's `estimates`, followed by thresholds such as "x1 | t2".
            Residual variances are those of the link: 1 for probit, and pi^2 / 3 for logit.
        """
        estimate, cov = self.estimate, self._derivatives.compute_covariance(robust)
        latent_cov = presentation.convert_covariance(estimate, cov, len(self.latent_estimate.theta))
        table = self._build_estimates(latent_cov)
        thresholds = presentation.build_threshold_estimates(estimate, cov)
        if "standardised" not in table:
            thresholds = presentation.keep_standardised_estimates(thresholds)
        table = pd.concat((table, thresholds))
        if not self.candidate.rotation and self.n_params < estimate.written.n_free:
            table = presentation.clear_unidentified_errors(estimate, table)
        return table

    def describe_methods(self) -> Sequence[MethodSentence]:
        return presentation.describe_estimation(self.estimate, self.candidate.rotation)

    def _count_marginal_parameters(self) -> int:
        return len(self.estimate.structure.threshold_items)

    def contains(self, other: Fit) -> bool | None:
        if not isinstance(other, OrdinalFit):
            return None
        if not nesting.is_comparable(self.estimate, other.estimate):
            return None
        return self._find_embedding(other) is not None

    def get_restriction(self, smaller: Fit) -> Restriction | None:
        assert isinstance(smaller, OrdinalFit)
        embedding = self._find_embedding(smaller)
        return None if embedding is None else embedding.restriction

    def _find_embedding(self, other: OrdinalFit) -> nesting.Embedding | None:
        if other.estimate not in self._embeddings:
            gain = self.loglik - other.loglik + 4 * (self.loglik_mcse + other.loglik_mcse)
            embedding = nesting.find_embedding(self.estimate, other.estimate, gain)
            self._embeddings[other.estimate] = embedding
        return self._embeddings[other.estimate]

    def overlaps_with(self, other: Fit) -> bool | None:
        """Answer for the correlations of the latent responses, since thresholds are free."""
        if not isinstance(other, OrdinalFit):
            return None
        has_same_link = self.estimate.structure.link == other.estimate.structure.link
        return has_same_link and has_overlap(self.estimate.normal, other.estimate.normal)

    def row_scores(self) -> FloatArray:
        return self._derivatives.compute_row_scores()

    def information(self) -> FloatArray:
        """Return the observed information of the identified parameters."""
        return self._derivatives.information

    def forecast(self, split: Split, outputs: ForecastOutputs, seed: int) -> Forecast:
        """Refit from a cold start, with the categories of all rows."""
        training, test = (self._responses.take_rows(rows) for rows in (split.train, split.test))
        if not all(map(len, training.codes_by_group)):
            return Forecast(np.full(len(split.test), np.nan))
        sample = OrdinalSample(training, FOLD_EMPTY_CATEGORY_WEIGHT)
        try:
            estimate = estimate_ordinal_model(
                self.candidate, self.estimate.written, sample, seed, is_fold=True
            )
        except InputError, FitError:
            return Forecast(np.full(len(split.test), np.nan))
        log_masses = ResponseScorer(test, estimate.points, seed, is_fold=True).pointwise
        warnings = [] if estimate.converged else [FOLD_NOT_CONVERGED]
        if test.answer_counts[*training.empty_categories.T].any():
            warnings.append(_FOLD_EMPTY_CATEGORY)
        return Forecast(log_masses, diagnostics=tuple(warnings))
