"""The interface and shared logic of solvers that fit a sequence of nested regressions.

Each model uses the leading columns of one design, so the models share one decomposition, and each
cross-validation fold is solved once for all of them. A model is identified by its index in the
sequence. `least_squares` and `newton_solver` have the implementations.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.base.errors import InputError, WhichModelError
from whichmodel.core.draws import Posterior
from whichmodel.core.priors import Prior
from whichmodel.core.splits import FoldPlan, ForecastOutputs, Split
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray
from whichmodel.families.regression.auxiliary import (
    NO_AUXILIARY_BASES,
    AuxiliaryBases,
    OptionMatrices,
    compute_auxiliary,
    select_auxiliary_matrices,
)
from whichmodel.families.regression.basis import CANCELLATION_TOLERANCE
from whichmodel.families.regression.estimate import RegressionEstimate, Solution
from whichmodel.families.regression.indicators import (
    BlockWhitener,
    IndicatorMatrix,
    Matrix,
    MatrixWhitener,
)
from whichmodel.families.regression.nested_designs import NestedDesign
from whichmodel.formulas.design import Encoder
from whichmodel.numerics.linear_algebra import compute_inverse_cholesky
from whichmodel.parallel import seeded_map


@dataclass(frozen=True, eq=False)
class NestedForecast:
    """The held-out forecasts of every model of a solver.

    An output that was not requested is None, and a row that cannot be predicted is NaN.

    Attributes:
        mean: Predictions on the scale of the formula's left side, shape (model, row).
        log_density: Predictive log densities, shape (model, row).
        separated: For each model, whether any training fold was separated.
        failed: For each model, whether any training fold failed to converge.
    """

    mean: FloatArray | None
    log_density: FloatArray | None
    separated: BoolArray
    failed: BoolArray

    @classmethod
    def concatenate_folds(cls, folds: Sequence[NestedForecast]) -> NestedForecast:
        means = [fold.mean for fold in folds if fold.mean is not None]
        log_densities = [fold.log_density for fold in folds if fold.log_density is not None]
        return cls(
            np.concatenate(means, axis=1) if means else None,
            np.concatenate(log_densities, axis=1) if log_densities else None,
            np.logical_or.reduce([fold.separated for fold in folds]),
            np.logical_or.reduce([fold.failed for fold in folds]),
        )


class RowCoordinates(NamedTuple):
    """Rows in the basis of the main formula, shape (rank, row), and in those of the options."""

    main: Matrix
    options: OptionMatrices

    def compute_auxiliary(self, distribution: Distribution, solution: Solution) -> Auxiliary:
        """Return the auxiliary parameters that `solution` gives the rows."""
        q = self.main[: len(solution.coefficients)]
        matrices = select_auxiliary_matrices(distribution, q, self.options)
        return compute_auxiliary(solution.auxiliary_coefficients, matrices)

    def compute_log_densities(
        self, distribution: Distribution, solutions: Sequence[Solution], response: Response
    ) -> FloatArray:
        """Return the log density of `response` under each of `solutions`, shape (model, row)."""
        eta = apply_coefficients(solutions, self.main)
        eta += response.offset
        auxiliary = self._stack_auxiliary(distribution, solutions)
        return distribution.compute_log_density(eta, response, auxiliary)

    def compute_predictions(
        self,
        distribution: Distribution,
        solutions: Sequence[Solution],
        offset: ScalarOrArray,
        weights: ScalarOrArray = 1.0,
    ) -> FloatArray:
        """Return the point predictions of each of `solutions`, shape (model, row, ...)."""
        eta = apply_coefficients(solutions, self.main) + offset
        with np.errstate(all="ignore"):
            auxiliary = self._stack_auxiliary(distribution, solutions)
            return distribution.compute_prediction(eta, auxiliary, weights)

    def _stack_auxiliary(
        self, distribution: Distribution, solutions: Sequence[Solution]
    ) -> Auxiliary:
        by_model = (self.compute_auxiliary(distribution, solution) for solution in solutions)
        return [np.reshape(values, (len(solutions), -1)) for values in zip(*by_model, strict=True)]


class NestedRegressionSolver(ABC):
    """Fits the models of a `NestedDesign` to the training rows of an encoder, on construction.

    Attributes:
        estimates: The estimate of each model.
        ranks: The rank of each model's design.
        root_weights: The factor by which each row is multiplied before the decomposition.
        auxiliary_bases: The designs of the other formulas, which all the models share.
    """

    needs_mcmc: ClassVar[bool]
    posterior_limitation: str | None = None
    estimates: list[RegressionEstimate]

    def __init__(
        self,
        design: NestedDesign,
        distribution: Distribution,
        encoder: Encoder,
        response: Response,
        root_weights: ScalarOrArray = 1.0,
        auxiliary_bases: AuxiliaryBases = NO_AUXILIARY_BASES,
    ) -> None:
        self.design, self.distribution = design, distribution
        self.encoder, self.response, self.root_weights = encoder, response, root_weights
        self.basis, self.auxiliary_bases = (
            design.build_basis(encoder, root_weights),
            auxiliary_bases,
        )
        self.ranks = self.basis.get_ranks(design.widths)
        self.n_rows, self.n_cases = len(response.y), response.n_cases
        self._forecast_cache: tuple[FoldPlan, ForecastOutputs, NestedForecast] | None = None

    @abstractmethod
    def compute_pointwise(self, model_index: int) -> FloatArray:
        """Return the log density of one case of each fitted row."""

    @abstractmethod
    def compute_loglik(self, model_index: int) -> float:
        """Return the sum of `compute_pointwise` over all cases."""

    @abstractmethod
    def sample_posterior(
        self, model_index: int, prior: Prior | None, n_draws: int, seed: int
    ) -> Posterior:
        """Draw from the posterior. `prior` and `n_draws` apply only if `needs_mcmc` is true."""

    def compute_exact_loo(
        self, model_index: int, groups: IntArray | None
    ) -> tuple[FloatArray, FloatArray] | None:
        """Return the result of `HasPosterior.compute_exact_loo`, or None without a closed form."""
        return None

    @abstractmethod
    def _refit_rows(self, encoder: Encoder, split: Split) -> Self:
        """Return a solver for the training cases of `split`, which are those of `encoder`."""

    @abstractmethod
    def _forecast_rows(
        self, rows: RowCoordinates, response: Response, outputs: ForecastOutputs
    ) -> NestedForecast:
        """Forecast new `rows`, whose outcomes are in `response`."""

    @abstractmethod
    def _forecast_by_downdating(
        self, split: Split, outputs: ForecastOutputs
    ) -> NestedForecast | None:
        """Forecast a fold from the basis of all rows; return None if that loses precision."""

    def _build_estimate(self, solution: Solution) -> RegressionEstimate:
        return RegressionEstimate(
            **vars(solution),
            distribution=self.distribution,
            response=self.response,
            basis=self.basis,
            root_weights=self.root_weights,
            auxiliary_bases=self.auxiliary_bases,
        )

    def project_rows(self, model_index: int, data: Dataset) -> RowCoordinates:
        """Express the rows of `data` in the bases of the model `model_index`.

        Raises:
            InputError: The fitted rows do not determine the prediction for some row.
        """
        width = self.design.widths[model_index]
        rows, estimable_widths = self._project_rows(data, width)
        is_undetermined = estimable_widths < width
        if is_undetermined.any():
            raise build_undetermined_error(data, is_undetermined)
        return rows

    def _project_rows(self, data: Dataset, width: int) -> tuple[RowCoordinates, IntArray]:
        """Also return the largest width that can predict each row, which is -1 if none can."""
        coordinates, widths = self.design.project_rows(self.basis, self.encoder, data, width)
        matrices, is_undetermined = self.auxiliary_bases.project_rows(self.encoder, data)
        return RowCoordinates(coordinates, matrices), np.where(is_undetermined, -1, widths)

    def forecast_by_refitting(self, split: Split, outputs: ForecastOutputs) -> NestedForecast:
        """Encode and fit the training rows of `split` from scratch, and forecast its test rows."""
        data = self.encoder.training_data
        try:
            encoder = self.encoder.with_training_data(split.select_training_data(data))
            solver = self._refit_rows(encoder, split)
        except WhichModelError:  # The training rows have too few distinct values for the knots.
            missing = np.full((len(self.ranks), len(split.test)), np.nan)
            no_models = np.zeros(len(self.ranks), dtype=bool)
            mean = None
            if ForecastOutputs.POINT in outputs:
                mean = np.full(missing.shape + self.distribution.prediction_shape, np.nan)
            log_density = missing if ForecastOutputs.DENSITY in outputs else None
            return NestedForecast(mean, log_density, no_models, no_models)
        rows, estimable_widths = solver._project_rows(
            data.take(split.test), len(self.design.columns)
        )
        forecast = solver._forecast_rows(rows, self.response.take_rows(split.test), outputs)
        is_undetermined = estimable_widths < self.design.widths[:, None]
        for values in (forecast.mean, forecast.log_density):
            if values is not None:
                values[is_undetermined] = np.nan
        return forecast

    def forecast_all_folds(
        self, plan: FoldPlan, outputs: ForecastOutputs, n_jobs: int | None
    ) -> NestedForecast:
        """Forecast every fold of `plan`. The result is cached, so that the models share it."""
        if self._forecast_cache is None or self._forecast_cache[:2] != (plan, outputs):
            self._forecast_cache = plan, outputs, self._cross_validate(plan, outputs, n_jobs)
        return self._forecast_cache[2]

    def _cross_validate(
        self, plan: FoldPlan, outputs: ForecastOutputs, n_jobs: int | None
    ) -> NestedForecast:
        folds = seeded_map(
            lambda split, _: self._forecast_fold(split, outputs),
            plan.splits,
            seed=0,
            n_jobs=n_jobs,
            label="Cross-validating",
        )
        return NestedForecast.concatenate_folds(list(folds))

    def _forecast_fold(self, split: Split, outputs: ForecastOutputs) -> NestedForecast:
        is_adaptive = self.design.is_adaptive or self.auxiliary_bases.is_adaptive
        forecast = None if is_adaptive else self._forecast_by_downdating(split, outputs)
        return forecast or self.forecast_by_refitting(split, outputs)


def apply_coefficients(solutions: Sequence[Solution], coordinates: Matrix) -> FloatArray:
    """Return eta without the offset under each of `solutions`, shape (model, row)."""
    coefficients = np.zeros((len(solutions), len(coordinates)))
    for padded, solution in zip(coefficients, solutions, strict=True):
        padded[: len(solution.coefficients)] = solution.coefficients
    return coefficients @ coordinates


def build_undetermined_error(data: Dataset, is_undetermined: BoolArray) -> InputError:
    return InputError(
        "The fitted rows do not determine a prediction for "
        f"{data.format_row_location(is_undetermined.argmax())}.",
        hint="That row has a combination of predictors, such as an empty cell, that the fitted "
        "rows lack.",
    )


def compute_downdate_whitener(withheld: Matrix) -> MatrixWhitener | None:
    """Return the matrix that makes a basis orthonormal again after removing its `withheld` rows.

    The result is None if that would lose too many digits, or if crossed categories make it as
    costly as a refit. Cholesky factors nest as the models do, so one whitener serves all of them.
    """
    if not isinstance(withheld, IndicatorMatrix):
        return _whiten_complement(withheld.dot(withheld.T))
    source, dense_columns = withheld.factor, withheld.dense_columns
    if source.crossed is not None:
        return None
    diagonal = 1 - withheld.project_on_indicators(withheld.values) / source.first_norms
    if diagonal.min() < CANCELLATION_TOLERANCE:
        return None
    target = replace(source, first_norms=source.first_norms * np.sqrt(diagonal))
    projections = -target.whiten_sums(withheld.sum_by_slot(dense_columns))
    schur_whitener = _whiten_complement(
        dense_columns @ dense_columns.T + projections @ projections.T
    )
    if schur_whitener is None:
        return None
    inverse_trace = ((1 + np.square(schur_whitener @ projections).sum(axis=0)) / diagonal).sum()
    if inverse_trace > 1 / CANCELLATION_TOLERANCE:
        return None
    return BlockWhitener(source, target, projections, schur_whitener)


def _whiten_complement(withheld_gram: FloatArray) -> FloatArray | None:
    """Return the whitener of the identity minus `withheld_gram`, or None if ill-conditioned."""
    gram = -withheld_gram
    gram.flat[:: len(gram) + 1] += 1
    whitener = compute_inverse_cholesky(gram)
    if whitener is None or np.vdot(whitener, whitener) > 1 / CANCELLATION_TOLERANCE:
        return None
    return whitener
