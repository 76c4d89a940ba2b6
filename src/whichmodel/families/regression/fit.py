"""`RegressionFit`: the facade over a regression's estimate, outcome and solver."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.validation import validate_simulation_size
from whichmodel.core.capabilities.common import (
    Differentiable,
    HasPosterior,
    ScoresAllFolds,
    ScoresInBatch,
    Simulates,
)
from whichmodel.core.capabilities.dispersion import DispersionStatistics, HasDispersionStatistics
from whichmodel.core.capabilities.nesting import Restriction
from whichmodel.core.capabilities.random_effects import HasRandomEffects
from whichmodel.core.draws import Posterior
from whichmodel.core.frequencies import weight_rows
from whichmodel.core.model import Fit
from whichmodel.core.showing.findings import HasMethodDescription
from whichmodel.core.splits import FOLD_NOT_CONVERGED, FoldPlan, Forecast, ForecastOutputs, Split
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.distributions.registry import is_default_family
from whichmodel.families.regression.diagnostics import (
    collect_diagnostics,
    describe_separated_fold,
    validate_estimate,
)
from whichmodel.families.regression.effects import (
    compute_dispersion_statistics,
)
from whichmodel.families.regression.inference import RegressionInference
from whichmodel.families.regression.nesting import build_restriction, contains_model
from whichmodel.families.regression.outcome import Outcome
from whichmodel.families.regression.parts import (
    LabelledEstimates,
)
from whichmodel.families.regression.presentation import (
    build_point_tables,
    describe_errors,
    describe_estimation,
    is_cheap_to_tabulate,
)
from whichmodel.families.regression.simulation import sample_outcomes
from whichmodel.families.regression.smooth.presentation import (
    build_smooth_charts,
    build_smooth_tables,
    describe_smoothing,
)
from whichmodel.families.regression.solver import NestedForecast, NestedRegressionSolver
from whichmodel.families.regression.specification import RegressionSpecification
from whichmodel.formulas.expansion import Design
from whichmodel.reading.tables import load_rows
from whichmodel.report.document import Chart, MethodSentence


class PredictionCapabilities(RegressionInference, Simulates, ScoresAllFolds, ScoresInBatch):
    """The capabilities that apply a regression to new or held-out rows."""


class InferenceCapabilities(
    Differentiable,
    HasPosterior,
    HasDispersionStatistics,
    HasMethodDescription,
):
    """The capabilities that describe a regression's estimate on the fitted rows."""


class RegressionFit(PredictionCapabilities, InferenceCapabilities):
    """A fitted `Regression` without random effects, of any family.

    Attributes:
        candidate: The model that was fitted.
        data: The fitted rows.
        loglik: The maximised log-likelihood, on the scale of the untransformed outcome.
        n_params: The rank of every design, plus one for each constant parameter. Smooths count by
            their corrected effective degrees of freedom.
        n_obs: The number of fitted rows, each counted as often as its frequency weight.
        converged: Whether the solver converged.
        diagnostics: Notes on aliased columns, separation, boundaries and transformations.
        estimate: The parameter values, in an orthonormal basis of the design.
        labelled: The same values, in the terms of the formulas.
        solver: The solver, which is shared with the nested models that were fitted together.
    """

    def __init__(
        self,
        candidate: RegressionSpecification,
        design: Design,
        outcome: Outcome,
        solver: NestedRegressionSolver,
        model_index: int,
    ) -> None:
        self.candidate, self.design, self.outcome = candidate, design, outcome
        self.solver, self._model_index = solver, model_index
        self.estimate = estimate = solver.estimates[model_index]
        validate_estimate(estimate, outcome, len(design.columns))
        self.data, self.observed = solver.encoder.training_data, outcome.observed
        self.n_obs, self.n_params = solver.n_cases, estimate.n_params
        self.frequencies = self.data.frequencies
        self.loglik, self.converged = solver.compute_loglik(model_index), estimate.converged
        self.grid_index, self.needs_mcmc = candidate.grid_index, solver.needs_mcmc
        self.family_label = f"{estimate.distribution.label} regression"
        self.posterior_limitation = solver.posterior_limitation
        if (smooths := estimate.smooths) is not None:
            self.is_penalised, design = True, smooths.design.parametric_design
        self.labelled = LabelledEstimates(estimate, design, solver.encoder)
        aliased_names = self.labelled.list_aliased_labels()
        self.diagnostics = collect_diagnostics(estimate, outcome, aliased_names)
        if is_default_family(candidate.family):
            self.diagnostics += outcome.family_advice

    @property
    def q(self) -> FloatArray:
        """An orthonormal basis for the design, shape (rank, row); weighted for least squares."""
        return self.estimate.q

    @property
    def is_least_squares(self) -> bool:
        return self.estimate.distribution.supports_least_squares

    @property
    def pointwise(self) -> FloatArray:
        return self.solver.compute_pointwise(self._model_index)

    @property
    def residuals(self) -> FloatArray:
        return self.estimate.residuals

    @property
    def statistics(self) -> Mapping[str, float]:
        """R-squared about the mean, for least squares on an untransformed outcome.

        The R-squared of a transformed outcome is not comparable with that of other models.
        """
        outcome = self.outcome
        if not self.is_least_squares or outcome.transformation is not None or not outcome.total_ss:
            return {}
        return {"r2": 1 - self.estimate.dispersion * self.n_obs / outcome.total_ss}

    def build_tables(self) -> Mapping[str, pd.DataFrame]:
        if is_cheap_to_tabulate(self.estimate, self.error_model):
            tables = {"Estimates": self.estimates()}
        else:
            tables = build_point_tables(self.labelled.values.set_axis(self.list_parameter_labels()))
        return tables | build_smooth_tables(self.estimate.smooths)

    def build_charts(self, term: str | None = None) -> Sequence[Chart]:
        """Return a chart of each smooth, or of the one whose label is `term`."""
        residuals = self.residuals if self.is_least_squares and self.is_penalised else None
        return build_smooth_charts(self.estimate.smooths, residuals, term)

    def describe_methods(self) -> Sequence[MethodSentence]:
        distribution, smooths = self.estimate.distribution, self.estimate.smooths
        estimation = describe_smoothing(smooths) or describe_estimation(distribution)
        return [*estimation, describe_errors(self.error_model)]

    def log_density(self, data: DataSource) -> FloatArray:
        """Evaluate the log density of each row at the estimate.

        Args:
            data: A table or file with the model's outcome, predictors, weights and offset.

        Returns:
            The log densities of the untransformed outcome, with all constants, shape (n_rows,).

        Raises:
            InputError: An outcome is outside the family's support, or `predict` would raise.
        """
        rows = load_rows(data, "A density", self.candidate.needs.columns)
        values: FloatArray = self._compute_log_densities([self._model_index], rows)[0]
        return values

    @classmethod
    def compute_batch_logliks(cls, fits: Mapping[str, Self], data: Dataset) -> dict[str, float]:
        names_by_solver: dict[NestedRegressionSolver, list[str]] = {}
        for name, fit in fits.items():
            names_by_solver.setdefault(fit.solver, []).append(name)
        logliks: dict[str, float] = {}
        for names in names_by_solver.values():
            model_indices = [fits[name]._model_index for name in names]
            log_densities = fits[names[0]]._compute_log_densities(model_indices, data)
            logliks.update(
                zip(
                    names,
                    weight_rows(log_densities, data.frequencies).sum(axis=1).tolist(),
                    strict=True,
                )
            )
        return logliks

    def _compute_log_densities(self, model_indices: Sequence[int], data: Dataset) -> FloatArray:
        """Return the log densities under several models of `solver`, shape (model, row)."""
        estimates = [self.solver.estimates[index] for index in model_indices]
        return self.solver.project_rows(max(model_indices), data).compute_log_densities(
            self.estimate.distribution, estimates, self.outcome.read_response(data)
        )

    def simulate(self, n: int | None, rng: np.random.Generator) -> Dataset:
        """Draw new outcomes from the fitted model.

        Args:
            n: The number of rows, whose predictors are resampled from the fitted rows with
                replacement. None keeps the fitted rows.
            rng: The source of randomness.

        Returns:
            The rows, with their outcome columns replaced. Under frequency weights, `n` counts
            cases, and the weights column has the number of identical cases in each row.

        Raises:
            InputError: `n` is negative or exceeds the size limit, or the left side of the formula
                cannot be inverted to data columns.
        """
        validate_simulation_size(n, self.frequencies is not None)
        rows, y, frequencies = sample_outcomes(self.estimate, n, rng)
        return self._build_simulated_rows(self.data.take(rows), rows, y, frequencies, rng)

    def forecast(self, split: Split, outputs: ForecastOutputs, seed: int) -> Forecast:
        return self._select_forecast(self.solver.forecast_by_refitting(split, outputs))

    def forecast_all_folds(
        self, plan: FoldPlan, outputs: ForecastOutputs, n_jobs: int | None
    ) -> Forecast:
        return self._select_forecast(self.solver.forecast_all_folds(plan, outputs, n_jobs))

    def _select_forecast(self, forecasts: NestedForecast) -> Forecast:
        index, diagnostics = self._model_index, []
        if forecasts.separated[index]:
            diagnostics.append(describe_separated_fold(self.estimate.distribution))
        if forecasts.failed[index]:
            diagnostics.append(FOLD_NOT_CONVERGED)
        return Forecast(
            None if forecasts.log_density is None else forecasts.log_density[index],
            None
            if forecasts.mean is None
            else self.outcome.invert_transformation(forecasts.mean[index]),
            tuple(diagnostics),
        )

    @cached_property
    def dispersion_statistics(self) -> DispersionStatistics | None:
        estimate = self.estimate
        return compute_dispersion_statistics(
            estimate.distribution,
            self.response,
            estimate.predictor,
            estimate.likelihood.effective_rank,
        )

    @property
    def has_fixed_dispersion(self) -> bool:
        estimate = self.estimate
        if estimate.distribution.dispersion_name is not None:
            return False
        return (
            estimate.distribution.compute_cumulants(estimate.predictor, self.response) is not None
        )

    def posterior(self, seed: int) -> Posterior:
        prior, n_draws = self.candidate.prior, self.candidate.draws
        return self.solver.sample_posterior(self._model_index, prior, n_draws, seed)

    def compute_exact_loo(self, groups: IntArray | None) -> tuple[FloatArray, FloatArray] | None:
        return self.solver.compute_exact_loo(self._model_index, groups)

    def row_scores(self) -> FloatArray:
        return self.estimate.compute_row_scores()

    def information(self) -> FloatArray:
        return self.estimate.compute_information()

    def contains(self, other: Fit) -> bool | None:
        if not isinstance(other, RegressionFit):
            return False if isinstance(other, HasRandomEffects) else None
        return contains_model(self.estimate.remove_penalty(), other.estimate.remove_penalty())

    def get_restriction(self, smaller: Fit) -> Restriction | None:
        assert isinstance(smaller, RegressionFit)
        if self.is_penalised or smaller.is_penalised:
            return None
        return build_restriction(self.estimate, smaller.estimate)
