"""The least-squares solver, which cross-validates by downdating one decomposition.

A held-out row is scored by the training rows' Student-t posterior predictive under the prior
1 / sigma^2. A plug-in normal density would favour the empty model in small samples.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np
from scipy.special import gammaln

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.draws import Posterior
from whichmodel.core.frequencies import average_cases
from whichmodel.core.priors import Prior
from whichmodel.core.splits import FoldPlan, ForecastOutputs, Split
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.normal import (
    compute_normal_log_density,
    compute_normal_profile_log_density,
)
from whichmodel.distributions.response import Response, ScalarOrArray
from whichmodel.families.regression.basis import CANCELLATION_TOLERANCE
from whichmodel.families.regression.conjugate_posterior import (
    compute_group_loo,
    sample_conjugate_posterior,
)
from whichmodel.families.regression.estimate import Solution
from whichmodel.families.regression.indicators import IndicatorMatrix, Matrix
from whichmodel.families.regression.iterative_downdate import compute_held_out_errors
from whichmodel.families.regression.nested_designs import NestedDesign
from whichmodel.families.regression.solver import (
    NestedForecast,
    NestedRegressionSolver,
    RowCoordinates,
    compute_downdate_whitener,
)
from whichmodel.formulas.design import Encoder

_BLOCK_ROWS = 4096  # Intermediate arrays then stay in the processor's cache.
_FOLD_BATCH_SIZE = 16
_ALL = slice(None)


class LeastSquaresSolver(NestedRegressionSolver):
    """Fits nested Gaussian regressions in closed form.

    The *effects* are the coordinates of the weighted outcome in the basis, as in R's `lm`. A
    model's coefficients are its leading effects, and the other effects add to its residuals.

    Attributes:
        rss: Each model's weighted residual sum of squares; zero if it is only rounding error.
    """

    needs_mcmc = False

    def __init__(
        self, design: NestedDesign, distribution: Distribution, encoder: Encoder, response: Response
    ) -> None:
        # A row enters the decomposition with the total weight of its cases.
        frequencies = response.frequencies
        weights = response.weights if frequencies is None else response.weights * frequencies
        super().__init__(design, distribution, encoder, response, np.sqrt(weights))
        q, target = self.basis.q, (response.y - response.offset) * self.root_weights
        self._effects = q @ target
        residuals = target - self._effects @ q
        total_ss = target @ target
        if residuals @ residuals < CANCELLATION_TOLERANCE**2 * total_ss:
            residuals -= (q @ residuals) @ q  # Reorthogonalise, to remove the rounding error.
        self._full_residuals, self._full_rss = residuals, residuals @ residuals
        self._included_mask = (np.arange(len(q)) < self.ranks[:, None]).astype(float)
        self._excluded_mask = 1 - self._included_mask
        rss = self._full_rss + self._excluded_mask @ np.square(self._effects)
        self.rss: FloatArray = np.where(rss > 1e-28 * total_ss, rss, 0.0)
        with np.errstate(divide="ignore"):
            log_sds = np.log(self.rss[:, None] / self.n_cases) / 2
        self.estimates = [
            self._build_estimate(Solution(self._effects[:rank], (log_sd,)))
            for rank, log_sd in zip(self.ranks.tolist(), log_sds, strict=True)
        ]
        self._no_models = np.zeros(len(self.ranks), dtype=bool)

    def compute_pointwise(self, model_index: int) -> FloatArray:
        residuals = self._compute_residuals(model_index)
        variance = self.rss[model_index] / self.n_cases
        log_jacobian = _compute_log_jacobian(self.response)
        return compute_normal_log_density(residuals, variance, log_jacobian, out=residuals)

    def compute_loglik(self, model_index: int) -> float:
        return self._logliks[model_index]

    def sample_posterior(
        self, model_index: int, prior: Prior | None, n_draws: int, seed: int
    ) -> Posterior:
        return sample_conjugate_posterior(self.estimates[model_index], seed)

    def compute_exact_loo(
        self, model_index: int, groups: IntArray | None
    ) -> tuple[FloatArray, FloatArray]:
        estimate = self.estimates[model_index]
        if groups is not None:
            return compute_group_loo(estimate, groups)
        in_sample = compute_student_log_density(
            self._compute_residuals(model_index),
            self._scale_to_cases((estimate.basis_vectors**2).sum(axis=0), _ALL, 1) + 1,
            self.rss[model_index],
            self.n_cases - estimate.rank,
            self.response,
        )
        return self._loo_log_densities[model_index], in_sample

    @cached_property
    def _logliks(self) -> list[float]:
        with np.errstate(divide="ignore"):
            per_row = compute_normal_profile_log_density(self.rss / self.n_cases)
        per_row += average_cases(_compute_log_jacobian(self.response), self.response.frequencies)
        logliks: list[float] = (self.n_cases * per_row).tolist()
        return logliks

    @cached_property
    def _loo_log_densities(self) -> FloatArray:
        """The log density of each fitted row given the other rows, shape (model, row)."""
        log_density = self._forecast_leave_one_out(ForecastOutputs.DENSITY).log_density
        assert log_density is not None
        return log_density

    def _compute_residuals(self, models: int | slice, rows: slice = _ALL) -> FloatArray:
        """Return one case's weighted residuals, with shape (model, row) if `models` is a slice."""
        excluded_effects = self._excluded_mask[models] * self._effects
        residuals: FloatArray = excluded_effects @ self.basis.q[:, rows]
        residuals += self._full_residuals[rows]
        return self._scale_to_cases(residuals, rows, 0.5)

    def _scale_to_cases(self, values: FloatArray, rows: slice, exponent: float) -> FloatArray:
        """Divide `values` by a power of the frequencies of `rows`, to describe one case."""
        frequencies = self.response.frequencies
        return values if frequencies is None else values / frequencies[rows] ** exponent

    def _refit_rows(self, encoder: Encoder, split: Split) -> Self:
        response = self.response.select_training_cases(split)
        return type(self)(self.design, self.distribution, encoder, response)

    def _forecast_rows(
        self, rows: RowCoordinates, response: Response, outputs: ForecastOutputs
    ) -> NestedForecast:
        coordinates, root_weights = rows.main, np.sqrt(response.weights)
        errors = response.y - response.offset - (self._included_mask * self._effects) @ coordinates
        errors *= root_weights
        return self._build_forecast(
            errors, coordinates * root_weights, self.rss, self.n_cases, response, outputs
        )

    def _build_forecast(
        self,
        errors: FloatArray,
        coordinates: Matrix,
        rss: FloatArray,
        n_train: int,
        response: Response,
        outputs: ForecastOutputs,
    ) -> NestedForecast:
        """Convert weighted prediction `errors`, shape (model, row), to the requested `outputs`.

        `coordinates` are the test rows in a basis that is orthonormal over the training rows.
        """
        log_density = None
        if ForecastOutputs.DENSITY in outputs:
            inflation = self._included_mask @ coordinates**2 + 1
            df = n_train - self.ranks[:, None]
            log_density = compute_student_log_density(errors, inflation, rss[:, None], df, response)
        mean = _recover_predictions(errors, response) if ForecastOutputs.POINT in outputs else None
        return NestedForecast(mean, log_density, self._no_models, self._no_models)

    def _cross_validate(
        self, plan: FoldPlan, outputs: ForecastOutputs, n_jobs: int | None
    ) -> NestedForecast:
        if self.design.is_adaptive:
            return super()._cross_validate(plan, outputs, n_jobs)
        if plan.leave_one_out:
            return self._forecast_leave_one_out(outputs)
        if not self._has_crossed_terms:
            folds = [self._forecast_fold(split, outputs) for split in plan.splits]
        elif outputs is ForecastOutputs.POINT and self.response.frequencies is None:
            batches = batched(plan.splits, _FOLD_BATCH_SIZE, strict=False)
            folds = [fold for splits in batches for fold in self._forecast_iteratively(splits)]
        else:
            return super()._cross_validate(plan, outputs, n_jobs)
        return NestedForecast.concatenate_folds(folds)

    @property
    def _has_crossed_terms(self) -> bool:
        q = self.basis.q
        return isinstance(q, IndicatorMatrix) and q.factor.crossed is not None

    def _forecast_iteratively(self, splits: Sequence[Split]) -> Iterator[NestedForecast]:
        """Yield point forecasts, which unlike densities need no factorisation of the folds."""
        q = self.basis.q
        assert isinstance(q, IndicatorMatrix)
        errors_by_model = [
            compute_held_out_errors(q[:rank], self._compute_residuals(model_index), splits)
            for model_index, rank in enumerate(self.ranks)
        ]
        for split, *errors in zip(splits, *errors_by_model, strict=True):
            if any(model_errors is None for model_errors in errors):
                yield self.forecast_by_refitting(split, ForecastOutputs.POINT)
            else:
                mean = _recover_predictions(np.array(errors), self.response.take_rows(split.test))
                yield NestedForecast(mean, None, self._no_models, self._no_models)

    def _forecast_by_downdating(
        self, split: Split, outputs: ForecastOutputs
    ) -> NestedForecast | None:
        if self.response.frequencies is not None:
            return None
        q = self.basis.q.take(split.withheld, axis=1)
        residuals = self._full_residuals[split.withheld]
        if (whitener := compute_downdate_whitener(q)) is None:
            return None
        correction = whitener @ (q @ residuals)
        full_rss = self._full_rss - residuals.dot(residuals) - correction.dot(correction)
        if full_rss <= CANCELLATION_TOLERANCE * self._full_rss:
            return None
        effects = whitener @ (self._effects - q @ (self._effects @ q)) - correction
        if split.test is not split.withheld:
            q, residuals = self.basis.q.take(split.test, axis=1), self._full_residuals[split.test]
        coordinates = whitener @ q
        errors = (self._excluded_mask * effects + correction) @ coordinates
        errors += residuals
        rss = full_rss + self._excluded_mask.dot(np.square(effects))
        n_train = self.n_rows - len(split.withheld)
        response = self.response.take_rows(split.test)
        return self._build_forecast(errors, coordinates, rss, n_train, response, outputs)

    def _forecast_leave_one_out(self, outputs: ForecastOutputs) -> NestedForecast:
        """Forecast each row from all the others by its leverage; refit where that is inexact."""
        shape = len(self.ranks), self.n_rows
        mean = np.empty(shape) if ForecastOutputs.POINT in outputs else None
        log_density = np.empty(shape) if ForecastOutputs.DENSITY in outputs else None
        total_rss, df = self.rss[:, None], self.n_cases - 1 - self.ranks[:, None]
        needs_refit = np.empty(self.n_rows, dtype=bool)
        # Crossed categories have a cost per block that does not shrink with its rows.
        block_rows = self.n_rows if self._has_crossed_terms else _BLOCK_ROWS
        for start in range(0, self.n_rows, block_rows):
            rows = slice(start, start + block_rows)
            residuals = self._compute_residuals(_ALL, rows)
            leverages = self._included_mask @ self.basis.q[:, rows] ** 2
            leverage_complement = 1 - self._scale_to_cases(leverages, rows, 1)
            # At a leverage of one, no other row determines the prediction.
            leverage_complement[leverage_complement < 1e-13] = np.nan
            errors, response = residuals / leverage_complement, self.response.take_rows(rows)
            rss = total_rss - residuals * errors
            if mean is not None:
                mean[:, rows] = _recover_predictions(errors, response)
            if log_density is not None:
                log_density[:, rows] = compute_student_log_density(
                    errors, 1 / leverage_complement, rss, df, response
                )
            needs_refit[rows] = (
                (leverage_complement < CANCELLATION_TOLERANCE)
                | (rss < CANCELLATION_TOLERANCE * total_rss)
            ).any(axis=0)
        for row in np.flatnonzero(needs_refit)[:, None]:
            refit = self.forecast_by_refitting(
                Split.without_one_case(row, self.n_rows, self.response.frequencies), outputs
            )
            for values, exact in ((mean, refit.mean), (log_density, refit.log_density)):
                if values is not None:
                    values[:, row] = exact
        return NestedForecast(mean, log_density, self._no_models, self._no_models)


def compute_student_log_density(
    errors: FloatArray,
    inflation: FloatArray,
    rss: ScalarOrArray,
    df: IntArray | int,
    response: Response,
) -> FloatArray:
    """Return the Student-t log density of `errors`, with squared scale `inflation * rss / df`.

    The result is NaN where `rss` or `df` is not positive, since the variance is then unknown.
    """
    half_df = 0.5 * df
    with np.errstate(all="ignore"):
        scaled_rss = inflation * np.where(rss > 0, rss, np.nan)
        values: FloatArray = np.square(errors)
        values /= scaled_rss
        values += 1
        np.log(values, out=values)
        values *= -(2 * half_df + 1)
        values -= np.log(scaled_rss, out=scaled_rss)
        values *= 0.5
        log_constant = gammaln(half_df + 0.5) - gammaln(half_df) - 0.5 * np.log(np.pi)
    values += np.where(half_df > 0, log_constant, np.nan) + _compute_log_jacobian(response)
    return values


def _compute_log_jacobian(response: Response) -> ScalarOrArray:
    """Return the log Jacobian from the untransformed outcome to the weighted residual."""
    return 0.5 * np.log(response.weights) + response.log_jacobian


def _recover_predictions(weighted_errors: FloatArray, response: Response) -> FloatArray:
    if isinstance(response.weights, np.ndarray):
        return response.y - weighted_errors / np.sqrt(response.weights)
    return response.y - weighted_errors
