"""`MixedFit`: a fitted regression with random effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.validation import validate_simulation_size
from whichmodel.core.capabilities.common import ScoresAllFolds, Simulates
from whichmodel.core.capabilities.nesting import Restriction
from whichmodel.core.capabilities.random_effects import (
    HasApproximateLikelihood,
    get_grouping_factors,
)
from whichmodel.core.capabilities.residuals import HasQuantileResiduals, OutcomeProbabilities
from whichmodel.core.model import Fit
from whichmodel.core.showing.findings import HasMethodDescription
from whichmodel.core.splits import FoldPlan, Forecast, ForecastOutputs, Split
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.distributions.registry import is_default_family
from whichmodel.distributions.response import take_auxiliary_rows
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.diagnostics import collect_diagnostics, validate_estimate
from whichmodel.families.regression.formula_fit import FormulaFit
from whichmodel.families.regression.mixed import presentation
from whichmodel.families.regression.mixed.design import MixedDesign
from whichmodel.families.regression.mixed.diagnostics import diagnose_random_effects
from whichmodel.families.regression.mixed.forecasting import forecast_splits
from whichmodel.families.regression.mixed.inference import MixedInference
from whichmodel.families.regression.mixed.levels import (
    compute_bartlett_factor,
    compute_group_inflation,
    compute_group_variance_z,
    list_strata,
)
from whichmodel.families.regression.mixed.nesting import contains_random_effects
from whichmodel.families.regression.mixed.simulation import resample_groups, sample_outcomes
from whichmodel.families.regression.nesting import build_restriction, contains_model
from whichmodel.families.regression.parts import LabelledEstimates
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.laplace_error import estimate_laplace_error
from whichmodel.families.regression.penalised.marginal import evaluate_marginal
from whichmodel.families.regression.residuals import compute_outcome_probabilities
from whichmodel.families.regression.smooth.presentation import (
    build_smooth_charts,
    build_smooth_tables,
    describe_smoothing,
)
from whichmodel.families.regression.specification import RegressionSpecification
from whichmodel.formulas.design import Encoder
from whichmodel.reading.tables import load_rows
from whichmodel.report.document import Chart, MethodSentence


class MixedFit(
    MixedInference,
    HasApproximateLikelihood,
    Simulates,
    ScoresAllFolds,
    HasQuantileResiduals,
    HasMethodDescription,
):
    """A `Regression` with random effects, fitted by maximum marginal likelihood.

    Attributes:
        candidate: The model that was fitted.
        data: The fitted rows.
        loglik: The maximised log-likelihood, with the random effects integrated out.
        n_params: The fixed effects, the identifiable variances and covariances (at a singular fit
            too), and the distribution's further parameters.
        n_obs: The number of fitted rows, each counted as often as its frequency weight.
        diagnostics: Notes on singular fits, aliased columns, separation and transformations.
        mixed_design: The columns of the fixed and random effects.
        mixed_estimate: All the parameters. `estimate` has those of a group with zero effects.
    """

    modelled_dependence = "groups"

    def __init__(
        self,
        candidate: RegressionSpecification,
        data: Dataset,
        solution: tuple[PenalisedEstimate, FloatArray] | None = None,
    ) -> None:
        """Fit `data`, unless `solution` has the estimate and the fixed columns that it is for."""
        self.candidate, self.data, encoder = candidate, data, Encoder(data, candidate.functions)
        self.mixed_design = design = MixedDesign.from_model(candidate, encoder)
        self.mixed_estimate, smooths = (
            design.fit_problem(design.problem)
            if solution is None
            else (design.convert_estimate(*solution), None)
        )
        self.estimate = design.build_fixed_estimate(self.mixed_estimate, smooths)
        validate_estimate(self.estimate, design.outcome, len(design.fixed.columns))
        self.design, self.outcome, self.observed = (
            design.fixed,
            design.outcome,
            design.outcome.observed,
        )
        parametric = design.smooths.parametric_design if design.smooths else design.fixed
        self.labelled = LabelledEstimates(self.estimate, parametric, encoder)
        self.is_penalised = smooths is not None
        self.n_obs, self.frequencies = self.data.n_cases, self.data.frequencies
        self.n_params = self.estimate.n_params + self._variance_count
        self.loglik, self.converged = self.mixed_estimate.loglik, self.estimate.converged
        self.grid_index = candidate.grid_index
        self.family_label = f"{self.outcome.distribution.label} mixed model"
        self.diagnostics = (
            *collect_diagnostics(self.estimate, self.outcome, self.labelled.list_aliased_labels()),
            *diagnose_random_effects(design.blocks, self.mixed_estimate),
            *(self.outcome.family_advice if is_default_family(candidate.family) else ()),
        )

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached factorisation, which can be much larger than the data."""
        return {key: value for key, value in super().__getstate__().items() if key != "_marginal"}

    @property
    def _variance_count(self) -> int:
        return sum(factor.variance_count for factor in self.grouping_factors)

    @property
    def breakdown(self) -> Mapping[str, float]:
        return {**super().breakdown, "group variances and correlations": self._variance_count}

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """By grouping factor, the conditional modes: a row per group, and a column per effect."""
        return presentation.build_effect_tables(self.mixed_design.blocks, self.mixed_estimate.modes)

    @cached_property
    def _row_logliks(self) -> FloatArray:
        return self._marginal.compute_row_logliks()

    @property
    def pointwise(self) -> FloatArray:
        return self._row_logliks

    @cached_property
    def loglik_bias(self) -> float:
        return -estimate_laplace_error(self.mixed_design.problem, self.mixed_estimate)

    @property
    def residuals(self) -> FloatArray:
        """The outcome minus its mean at the conditional modes of the random effects."""
        eta, auxiliary = self._marginal.mode.eta, self.estimate.auxiliary
        return self.outcome.distribution.compute_residuals(eta, self.response, auxiliary)

    @property
    def residual_count(self) -> int:
        return self.data.n_rows

    def compute_outcome_probabilities(
        self, rows: IntArray, rng: np.random.Generator
    ) -> OutcomeProbabilities | None:
        eta, response = self._marginal.sample_predictor(rng)[rows], self.response.take_rows(rows)
        auxiliary = take_auxiliary_rows(self.estimate.auxiliary, rows)
        distribution = self.outcome.distribution
        return compute_outcome_probabilities(distribution, eta, response, auxiliary, rng)

    def log_density(self, data: DataSource) -> FloatArray:
        """Evaluate the marginal likelihood of `data`, whose groups count as new ones.

        Args:
            data: A table or file with the model's outcome, predictors and grouping columns.

        Returns:
            Each row's share, shape (n_rows,). The rows of a group sum to its joint log density.

        Raises:
            InputError: A column is missing, or an outcome is outside the family's support.
        """
        rows = load_rows(data, "A density", self.candidate.needs.columns)
        design, estimate = self.mixed_design, self.mixed_estimate
        groupings = [block.encode_new_groups(design.encoder, rows) for block in design.blocks]
        frequencies = rows.frequencies
        if frequencies is None and (name := self.candidate.needs.frequency) in rows.names:
            frequencies = rows.numbers(name).astype(int)
        response = replace(self.outcome.read_response(rows), frequencies=frequencies)
        problem = design.encode_new_rows(rows, response, groupings)
        marginal = evaluate_marginal(problem, estimate.parameters, estimate.node_count)
        return marginal.compute_row_logliks()

    def simulate(self, n: int | None, rng: np.random.Generator) -> Dataset:
        """Draw new random effects, and new outcomes given them.

        Args:
            n: The number of rows, which come from whole groups that are resampled with replacement
                and relabelled. None keeps the fitted rows and their labels.
            rng: The source of randomness.

        Returns:
            The rows, with their outcome columns replaced.

        Raises:
            InputError: `n` is invalid, or the outcome or the new groups have no column.
        """
        validate_simulation_size(n, self.frequencies is not None)
        design, data = self.mixed_design, self.data
        rows: IntArray = np.arange(data.n_rows)
        problem = design.problem
        if n is not None:
            rows, data = resample_groups(design, self.candidate, n, rng)
            problem = replace(
                problem.take_rows(rows),
                response=replace(self.response.take_rows(rows), frequencies=data.frequencies),
                groupings=tuple(
                    item.encode_new_groups(design.encoder, data) for item in design.blocks
                ),
            )
        indices, y, frequencies = sample_outcomes(problem, self.mixed_estimate, rng)
        return self._build_simulated_rows(data.take(indices), rows[indices], y, frequencies, rng)

    def forecast(self, split: Split, outputs: ForecastOutputs, seed: int) -> Forecast:
        return forecast_splits(self.mixed_design, self.mixed_estimate, [split], outputs, n_jobs=1)

    def forecast_all_folds(
        self, plan: FoldPlan, outputs: ForecastOutputs, n_jobs: int | None
    ) -> Forecast:
        return forecast_splits(self.mixed_design, self.mixed_estimate, plan.splits, outputs, n_jobs)

    def build_tables(self) -> Mapping[str, pd.DataFrame]:
        tables = presentation.build_estimate_tables(self.estimates(), self.mixed_design.blocks)
        return tables | build_smooth_tables(self.estimate.smooths)

    def build_charts(self, term: str | None = None) -> Sequence[Chart]:
        """Return a chart of each smooth, or of the one whose label is `term`."""
        has_residuals = self.is_penalised and self.mixed_design.problem.is_linear
        residuals = self.residuals if has_residuals else None
        return build_smooth_charts(self.estimate.smooths, residuals, term)

    def describe_methods(self) -> Sequence[MethodSentence]:
        node_count = self.mixed_estimate.node_count
        estimation = presentation.describe_estimation(self.outcome.distribution, node_count)
        return [*estimation, *describe_smoothing(self.estimate.smooths)]

    def contains(self, other: Fit) -> bool | None:
        if not isinstance(other, FormulaFit):
            return None
        if isinstance(other, MixedFit) and not (
            self.outcome.distribution.link == other.outcome.distribution.link
            and contains_random_effects(self.mixed_design.blocks, other.mixed_design.blocks)
        ):
            return False
        return contains_model(self.estimate.remove_penalty(), other.estimate.remove_penalty())

    def get_restriction(self, smaller: Fit) -> Restriction | None:
        assert isinstance(smaller, FormulaFit)
        if self.is_penalised or smaller.is_penalised:
            return None
        is_linear = self.outcome.distribution.supports_least_squares
        fixed = Restriction() if is_linear else build_restriction(self.estimate, smaller.estimate)
        if fixed is None:
            return None
        factors, smaller_factors = self.grouping_factors, get_grouping_factors(smaller)
        extra_variances = [
            factor.variance_count
            - sum(item.variance_count for item in smaller_factors if item.has_same_groups(factor))
            for factor in factors
        ]
        variance_count = self._variance_count - sum(item.variance_count for item in smaller_factors)
        effect_counts = [
            sum(len(item.design) for item in items) for items in (factors, smaller_factors)
        ]
        designs = [Basis(fit.fixed_design).q for fit in (self, smaller)]
        strata, smaller_strata = (list_strata(design, factors, self.n_obs) for design in designs)
        # The strata end with the rows, which is where a factor with a group per row belongs.
        count = len(strata) - 1
        variances = [*(factor.variance_count for factor in factors[:count]), 0]
        extra_counts = [
            large.coefficient_count - small.coefficient_count + extra
            for large, small, extra in zip(
                strata, smaller_strata, [*extra_variances[:count], 0], strict=True
            )
        ]
        group_z = None
        if (
            len(tested := np.flatnonzero(extra_counts)) == 1
            and tested[0] < count
            and not variance_count
        ):
            group_z = self._test_group_variance(int(tested[0]), designs)
        return Restriction(
            # A correlation of zero, unlike a variance of zero, is inside its range.
            on_bound=fixed.on_bound or (variance_count > 0 and effect_counts[0] > effect_counts[1]),
            extra_variance_count=fixed.extra_variance_count + variance_count,
            bartlett_factor=compute_bartlett_factor(strata, smaller_strata),
            group_inflation=compute_group_inflation(strata, variances, extra_counts),
            unequal_group_variance=group_z,
        )

    def _test_group_variance(self, index: int, designs: Sequence[FloatArray]) -> float | None:
        """Return `compute_group_variance_z` if the factor is the first, with only an intercept."""
        factor, prior_sd = self.grouping_factors[index], self.mixed_estimate.factors[index]
        is_intercept = prior_sd.shape == (1, 1) and not np.ptp(factor.design)
        if not (is_intercept and prior_sd.all() and self.frequencies is None) or index:
            return None
        variances = np.square(prior_sd) - self._marginal.compute_mode_covariances()[index]
        squares = np.square(self.mixed_estimate.modes[index]).ravel() / np.maximum(
            variances.ravel(), 1e-300
        )
        return compute_group_variance_z(factor, squares, designs)
