"""The solver for regressions without a closed form, which warm-starts every model and fold."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.core.draws import Posterior
from whichmodel.core.frequencies import sum_cases
from whichmodel.core.priors import Prior
from whichmodel.core.splits import ForecastOutputs, Split
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Auxiliary, Response, take_auxiliary_rows
from whichmodel.families.regression.auxiliary import (
    AuxiliaryBases,
    AuxiliaryMatrices,
    project_auxiliary,
    select_auxiliary_matrices,
)
from whichmodel.families.regression.estimate import Solution
from whichmodel.families.regression.glm_posterior import sample_glm_posterior
from whichmodel.families.regression.nested_designs import NestedDesign
from whichmodel.families.regression.newton import (
    can_warm_start,
    is_plain_glm,
    maximise_likelihood,
    maximise_penalised_likelihood,
)
from whichmodel.families.regression.predictive import compute_predictive_log_density
from whichmodel.families.regression.solver import (
    NestedForecast,
    NestedRegressionSolver,
    RowCoordinates,
    compute_downdate_whitener,
)
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import Design

_POSTERIOR_LIMITATION = "has no posterior, which only a GLM with a constant dispersion has"


class _WarmStart(NamedTuple):
    """A model's fit to all rows, restricted to the training rows of a fold."""

    eta: FloatArray
    auxiliary: Auxiliary


class NewtonSolver(NestedRegressionSolver):
    """Fits nested regressions by Newton's method.

    If the likelihood has one maximum, each model starts from the previous model's solution or, in a
    fold, from its own fit to all rows. Otherwise that start could leak into the optimum.
    """

    needs_mcmc = True

    def __init__(
        self,
        design: NestedDesign,
        distribution: Distribution,
        encoder: Encoder,
        response: Response,
        auxiliary_designs: Mapping[str, Design],
        warm_starts: Sequence[_WarmStart | None] = (),
    ) -> None:
        auxiliary_bases = AuxiliaryBases.from_designs(auxiliary_designs, encoder)
        super().__init__(design, distribution, encoder, response, auxiliary_bases=auxiliary_bases)
        self._rows = RowCoordinates(self.basis.q, auxiliary_bases.matrices)
        solutions = self._solve_models(self._rows, response, warm_starts)
        self.estimates = list(map(self._build_estimate, solutions))
        self._pointwise_cache: dict[int, FloatArray] = {}
        if not is_plain_glm(distribution):
            self.posterior_limitation = _POSTERIOR_LIMITATION

    def compute_pointwise(self, model_index: int) -> FloatArray:
        if model_index not in self._pointwise_cache:
            estimate = self.estimates[model_index]
            self._pointwise_cache[model_index] = self.distribution.compute_log_density(
                estimate.predictor, self.response, estimate.auxiliary
            )
        return self._pointwise_cache[model_index]

    def compute_loglik(self, model_index: int) -> float:
        return sum_cases(self.compute_pointwise(model_index), self.response.frequencies)

    def sample_posterior(
        self, model_index: int, prior: Prior | None, n_draws: int, seed: int
    ) -> Posterior:
        if self.posterior_limitation is not None:
            raise UnavailableError(f"The model {self.posterior_limitation}.")
        return sample_glm_posterior(self.estimates[model_index], prior, n_draws, seed)

    def _solve_models(
        self, rows: RowCoordinates, response: Response, warm_starts: Sequence[_WarmStart | None]
    ) -> list[Solution]:
        solutions: list[Solution] = []
        for model_index, rank in enumerate(self.ranks):
            q, start = rows.main[:rank], None
            matrices = select_auxiliary_matrices(self.distribution, q, rows.options)
            if warm_starts and (warm_start := warm_starts[model_index]) is not None:
                auxiliary_coefficients = project_auxiliary(warm_start.auxiliary, matrices)
                start = Solution(q @ (warm_start.eta - response.offset), auxiliary_coefficients)
            elif solutions and can_warm_start(self.distribution, solutions[-1]):
                start = _pad_solution(solutions[-1], rank, matrices)
            solutions.append(maximise_likelihood(q, self.distribution, response, start, matrices))
        return solutions

    def _build_warm_starts(self, train_rows: IntArray) -> list[_WarmStart | None]:
        return [
            _WarmStart(
                estimate.predictor[train_rows], take_auxiliary_rows(estimate.auxiliary, train_rows)
            )
            if self.distribution.is_unconstrained and can_warm_start(self.distribution, estimate)
            else None
            for estimate in self.estimates
        ]

    def _refit_rows(self, encoder: Encoder, split: Split) -> Self:
        response = self.response.select_training_cases(split)
        designs, warm_starts = self.auxiliary_bases.designs, self._build_warm_starts(split.train)
        return type(self)(self.design, self.distribution, encoder, response, designs, warm_starts)

    def _forecast_by_downdating(
        self, split: Split, outputs: ForecastOutputs
    ) -> NestedForecast | None:
        whitener = compute_downdate_whitener(self.basis.q.take(split.withheld, axis=1))
        if whitener is None:
            return None
        option_matrices = {}
        for option, q in self._rows.options.items():
            option_whitener = compute_downdate_whitener(q.take(split.withheld, axis=1))
            if option_whitener is None:
                return None
            option_matrices[option] = option_whitener @ q
        train, test = (
            RowCoordinates(
                whitener @ self.basis.q.take(rows, axis=1),
                {option: q.take(rows, axis=1) for option, q in option_matrices.items()},
            )
            for rows in (split.train, split.test)
        )
        response = self.response.select_training_cases(split)
        solutions = self._solve_models(train, response, self._build_warm_starts(split.train))
        test_response = self.response.take_rows(split.test)
        return self._build_forecast(solutions, train, response, test, test_response, outputs)

    def _forecast_rows(
        self, rows: RowCoordinates, response: Response, outputs: ForecastOutputs
    ) -> NestedForecast:
        return self._build_forecast(
            self.estimates, self._rows, self.response, rows, response, outputs
        )

    def _penalise_separated(
        self, solutions: Sequence[Solution], rows: RowCoordinates, response: Response
    ) -> list[Solution]:
        """Replace each separated solution by a penalised one, whose coefficients are finite."""
        penalised = []
        for solution, rank in zip(solutions, self.ranks, strict=True):
            if solution.separated:
                q, distribution = rows.main[:rank], self.distribution
                matrices = select_auxiliary_matrices(distribution, q, rows.options)
                solution = maximise_penalised_likelihood(
                    q, distribution, response, solution, matrices
                )
            penalised.append(solution)
        return penalised

    def _build_forecast(
        self,
        solutions: Sequence[Solution],
        train: RowCoordinates,
        train_response: Response,
        rows: RowCoordinates,
        response: Response,
        outputs: ForecastOutputs,
    ) -> NestedForecast:
        solutions = self._penalise_separated(solutions, train, train_response)
        distribution, mean, log_density = self.distribution, None, None
        if ForecastOutputs.POINT in outputs:
            mean = rows.compute_predictions(
                distribution, solutions, response.offset, response.weights
            )
        if ForecastOutputs.DENSITY in outputs and distribution.variance_slope is None:
            log_density = rows.compute_log_densities(distribution, solutions, response)
        elif ForecastOutputs.DENSITY in outputs:
            arguments = train.main, train_response, rows, response
            log_density = np.array(
                [
                    compute_predictive_log_density(distribution, item, *arguments)
                    for item in solutions
                ]
            )
        return NestedForecast(
            mean,
            log_density,
            np.array([solution.separated for solution in solutions]),
            np.array([not solution.converged for solution in solutions]),
        )


def _pad_solution(solution: Solution, rank: int, matrices: AuxiliaryMatrices) -> Solution:
    """Give the further basis vectors of a larger model coefficients of zero."""

    def pad_coefficients(values: FloatArray, size: int) -> FloatArray:
        return np.concatenate([values, np.zeros(size - len(values))])

    pairs = zip(solution.auxiliary_coefficients, matrices, strict=True)
    return Solution(
        pad_coefficients(solution.coefficients, rank),
        tuple(values if q is None else pad_coefficients(values, len(q)) for values, q in pairs),
    )
