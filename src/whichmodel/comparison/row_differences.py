"""Two fits' row log densities and score vectors, on which every test of a pair is based."""

from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.comparison.paired_errors import PairedErrorEstimator
from whichmodel.core.capabilities.common import Differentiable
from whichmodel.core.frequencies import sum_cases, weight_rows
from whichmodel.core.model import RowFit

MAX_PARAMS = 2500
"""The limit for both fits together. The work on their score vectors grows as its cube."""
_MIN_CURVATURE = 1e-10


class RowDifferences:
    """Each row's log density under `first`, minus that under `second`.

    Attributes:
        total: The sum of the differences.
        sum_of_squares: Their sum of squares about the mean.
        se: The standard error of `total`, under the declared dependence.
        error_df: The degrees of freedom of `se`.
        df: `error_df`, reduced for the kurtosis of the differences.
        effective_n: The row count divided by the design effect.
    """

    def __init__(
        self, first: RowFit, second: RowFit, error_estimator: PairedErrorEstimator
    ) -> None:
        self.fits, self.n, self._error_estimator = (first, second), first.n_obs, error_estimator
        self.is_independent = error_estimator.is_independent
        self.is_modelled = error_estimator.dependence.is_modelled
        self._frequencies = frequencies = first.frequencies
        differences = first.pointwise - second.pointwise
        self.total = sum_cases(differences, frequencies)
        self.sum_of_squares = sum_cases(np.square(differences - self.total / self.n), frequencies)
        pooled = error_estimator.pool_within_clusters(differences, None, frequencies)
        squares = np.square(pooled - self.total / self.n)
        error = error_estimator.estimate_error(pooled, None, frequencies)
        self.se, self.error_df = error.se, error.df
        self.effective_n, self.df = float(self.n), error.df
        if pooled_ss := sum_cases(squares, frequencies):
            self.effective_n /= max(self.se**2 / pooled_ss * (1 - 1 / self.n), 1)
            kurtosis = float(self.n * (weight_rows(squares, frequencies) @ squares) / pooled_ss**2)
            # A variance that a few rows dominate is less precise than `error_df` implies.
            self.df = 1 / (1 / error.df + (kurtosis - 1) / self.effective_n)

    @property
    def has_scores(self) -> bool:
        """Whether both fits have score vectors, with at most `MAX_PARAMS` parameters together."""
        is_within_limit = sum(fit.n_params for fit in self.fits) <= MAX_PARAMS
        return is_within_limit and all(isinstance(fit, Differentiable) for fit in self.fits)

    @property
    def _scores(self) -> list[FloatArray]:
        """Not cached, since they are as large as the data and a comparison keeps many pairs."""
        return [fit.row_scores() for fit in self.fits if isinstance(fit, Differentiable)]

    @cached_property
    def _whiteners(self) -> list[FloatArray]:
        fits = (fit for fit in self.fits if isinstance(fit, Differentiable))
        return [_compute_whitener(fit.information()) for fit in fits]

    @cached_property
    def signs(self) -> FloatArray:
        """1 for a whitened score of the first fit, and -1 for one of the second."""
        return np.repeat([1.0, -1.0], [whitener.shape[1] for whitener in self._whiteners])

    @cached_property
    def score_products(self) -> FloatArray:
        """The sum over rows of the whitened scores' outer products."""
        first, second = self._scores
        left, right = (weight_rows(scores.T, self._frequencies) for scores in self._scores)
        cross = left @ second
        products = np.block([[left @ first, cross], [cross.T, right @ second]])
        return self._whiten_matrix(products)

    @cached_property
    def score_covariance(self) -> FloatArray:
        """The covariance of the whitened scores' sums, under the declared dependence."""
        if self.is_independent:
            return self.score_products
        covariance = self._error_estimator.estimate_covariance(
            np.hstack(self._scores), self._frequencies
        )
        return self._whiten_matrix(covariance)

    def _whiten_matrix(self, matrix: FloatArray) -> FloatArray:
        """Multiply on both sides by the block-diagonal matrix of the two whiteners."""
        first, second = self._whiteners
        for _ in range(2):
            blocks = matrix[:, : len(first)] @ first, matrix[:, len(first) :] @ second
            matrix = np.hstack(blocks).T
        return matrix

    @property
    def effective_params(self) -> tuple[float, float]:
        """Takeuchi's trace for each fit. It estimates `n_params` if the model is correct."""
        diagonal = self.score_covariance.diagonal()
        return float(diagonal[self.signs > 0].sum()), float(diagonal[self.signs < 0].sum())


def _compute_whitener(information: FloatArray) -> FloatArray:
    """Return W such that W' information W is the identity.

    A direction with no curvature, as under separation or at a bound, is omitted.
    """
    scale = np.sqrt(np.abs(information.diagonal()))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    is_curved = values > _MIN_CURVATURE
    whitener: FloatArray = vectors[:, is_curved] / np.sqrt(values[is_curved]) / scale[:, None]
    return whitener
