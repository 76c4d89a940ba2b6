"""The solver of one regression with smooths, on the penalised solver that mixed models share."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import UnavailableError
from whichmodel.core.draws import Posterior
from whichmodel.core.frequencies import sum_cases
from whichmodel.core.priors import Prior
from whichmodel.core.splits import ForecastOutputs, Split
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Response
from whichmodel.families.regression.additive.fitting import fit_smooths
from whichmodel.families.regression.auxiliary import AuxiliaryBases, convert_to_dense
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.least_squares import compute_student_log_density
from whichmodel.families.regression.nested_designs import NestedDesign
from whichmodel.families.regression.newton import maximise_penalised_likelihood
from whichmodel.families.regression.smooth.curves import FittedSmooths
from whichmodel.families.regression.smooth.terms import SmoothDesign
from whichmodel.families.regression.solver import (
    NestedForecast,
    NestedRegressionSolver,
    RowCoordinates,
)
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import Design


class SmoothSolver(NestedRegressionSolver):
    """Fits one model, so every `model_index` is 0. Each fold starts again from the basis."""

    needs_mcmc = True
    posterior_limitation = "has a smooth, and so no posterior. Use cross-validation (cv)"

    def __init__(
        self,
        design: SmoothDesign,
        distribution: Distribution,
        encoder: Encoder,
        response: Response,
        auxiliary_designs: Mapping[str, Design],
    ) -> None:
        widths, penalised_count = np.array([len(design.columns)]), sum(design.block_sizes)
        nested_design = NestedDesign(("",), design.columns, widths, True, None, penalised_count)
        bases = AuxiliaryBases.from_designs(auxiliary_designs, encoder)
        super().__init__(nested_design, distribution, encoder, response, auxiliary_bases=bases)
        assert isinstance(self.basis, Basis)
        solution, estimate = fit_smooths(
            self.basis.q, design.block_sizes, distribution, response, bases.matrices
        )
        self._smooths = FittedSmooths(design, encoder, self.basis, estimate)
        self.estimates = [replace(self._build_estimate(solution), smooths=self._smooths)]

    @cached_property
    def _pointwise(self) -> FloatArray:
        (estimate,) = self.estimates
        eta, auxiliary = estimate.predictor, estimate.auxiliary
        return self.distribution.compute_log_density(eta, self.response, auxiliary)

    def compute_pointwise(self, model_index: int) -> FloatArray:
        return self._pointwise

    def compute_loglik(self, model_index: int) -> float:
        return sum_cases(self._pointwise, self.response.frequencies)

    def sample_posterior(
        self, model_index: int, prior: Prior | None, n_draws: int, seed: int
    ) -> Posterior:
        raise UnavailableError(f"The model {self.posterior_limitation}.")

    def _refit_rows(self, encoder: Encoder, split: Split) -> Self:
        response, designs = self.response.select_training_cases(split), self.auxiliary_bases.designs
        return type(self)(self._smooths.design, self.distribution, encoder, response, designs)

    def _forecast_by_downdating(self, split: Split, outputs: ForecastOutputs) -> None:
        """The knots depend on the training rows, so no fold can be downdated."""

    def _forecast_rows(
        self, rows: RowCoordinates, response: Response, outputs: ForecastOutputs
    ) -> NestedForecast:
        distribution, mean, log_density = self.distribution, None, None
        (estimate,) = self.estimates
        if estimate.separated:  # The smooths stay as they are.
            rank, q = estimate.unpenalised_rank, estimate.q
            offset = estimate.coefficients[rank:] @ q[rank:] + self.response.offset
            solution = maximise_penalised_likelihood(
                q[:rank],
                distribution,
                replace(self.response, offset=offset),
                estimate,
                estimate.auxiliary_matrices,
            )
            estimate = replace(
                estimate,
                coefficients=np.concatenate([solution.coefficients, estimate.coefficients[rank:]]),
                auxiliary_coefficients=solution.auxiliary_coefficients,
            )
        if ForecastOutputs.POINT in outputs:
            mean = rows.compute_predictions(
                distribution, [estimate], response.offset, response.weights
            )
        if ForecastOutputs.DENSITY in outputs and distribution.supports_least_squares:
            log_density = self._compute_student_log_density(convert_to_dense(rows.main), response)
        elif ForecastOutputs.DENSITY in outputs:
            log_density = rows.compute_log_densities(distribution, [estimate], response)
        flags = np.array([[estimate.separated], [not estimate.converged]])
        return NestedForecast(mean, log_density, *flags)

    def _compute_student_log_density(self, rows: FloatArray, response: Response) -> FloatArray:
        """Return the posterior predictive density, which for a line is that of least squares."""
        (estimate,), penalised = self.estimates, self._smooths.estimate
        variance, df = penalised.variance, self.n_cases - estimate.unpenalised_rank
        errors = response.y - response.offset - estimate.coefficients @ rows
        leverages = np.vecdot(rows.T, rows.T @ penalised.covariance) / variance
        errors, inflation = errors * np.sqrt(response.weights), 1 + leverages * response.weights
        return compute_student_log_density(errors, inflation, variance * df, df, response)[None]
