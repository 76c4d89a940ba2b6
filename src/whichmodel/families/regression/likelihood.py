"""The log-likelihood of a regression with a linear predictor for each parameter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.frequencies import weight_rows
from whichmodel.distributions.base import Distribution, Predictors
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.response import Response
from whichmodel.families.regression.auxiliary import (
    AuxiliaryMatrices,
    compute_auxiliary,
    convert_to_dense,
)
from whichmodel.families.regression.indicators import IndicatorMatrix, Matrix, compute_gram

_MAX_PENALTY_RATIO = 1e12  # Stands in for the infinite penalty of a smooth that is a straight line.


@dataclass(frozen=True, eq=False)
class RegressionLikelihood:
    """Row densities and their derivatives, as functions of one parameter vector `theta`.

    `theta` concatenates the coefficients of the predictors in `free_indices`. Predictor 0 is eta.

    Attributes:
        distribution: The response distribution.
        response: The outcome of the rows.
        q: The design of eta, shape (rank, row).
        auxiliary_matrices: The design of each auxiliary parameter, or None for a constant.
        boundary_indices: The predictors that are held at their parameter's limit.
        penalty: The prior precisions of the last coefficients of eta, which belong to smooths.
            Only the information includes them.
        shrinkage: The degrees of freedom that `penalty` removes.
    """

    distribution: Distribution
    response: Response
    q: Matrix
    auxiliary_matrices: AuxiliaryMatrices
    boundary_indices: tuple[int, ...] = ()
    penalty: FloatArray | None = None
    shrinkage: float = 0

    @property
    def effective_rank(self) -> float:
        return len(self.q) - self.shrinkage

    @cached_property
    def slices(self) -> dict[int, slice]:
        """The entries of `theta` that belong to each free predictor."""
        slices, start = {}, 0
        for index, matrix in enumerate([self.q, *self.auxiliary_matrices]):
            if index not in self.boundary_indices:
                slices[index] = slice(
                    start, start := start + (1 if matrix is None else len(matrix))
                )
        return slices

    @property
    def free_indices(self) -> list[int]:
        return list(self.slices)

    def take_rows(self, rows: IntArray) -> RegressionLikelihood:
        return replace(
            self,
            response=self.response.take_rows(rows),
            q=self.q.take(rows, axis=1),
            auxiliary_matrices=[
                None if matrix is None else matrix.take(rows, axis=1)
                for matrix in self.auxiliary_matrices
            ],
        )

    def join_coefficients(
        self, coefficients: FloatArray, auxiliary_coefficients: Sequence[FloatArray]
    ) -> FloatArray:
        """Return `theta`, given the coefficients of every predictor."""
        blocks = [coefficients, *auxiliary_coefficients]
        return np.concatenate([blocks[index] for index in self.slices])

    def compute_predictor(self, theta: FloatArray, index: int) -> FloatArray | float:
        """Return the free predictor `index`, without any offset."""
        values = theta[self.slices[index]]
        if index == 0:
            return values @ self.q
        return compute_auxiliary([values], [self.auxiliary_matrices[index - 1]])[0]

    def compute_predictors(self, theta: FloatArray) -> Predictors:
        auxiliary = [
            parameter.limit.predictor
            if parameter.limit is not None and index in self.boundary_indices
            else self.compute_predictor(theta, index)
            for index, parameter in enumerate(self.distribution.parameters[1:], start=1)
        ]
        return theta[self.slices[0]] @ self.q + self.response.offset, auxiliary

    def compute_log_density(self, theta: FloatArray) -> FloatArray:
        """Return the log density of one case of each row."""
        eta, auxiliary = self.compute_predictors(theta)
        return self.distribution.compute_log_density(eta, self.response, auxiliary)

    def compute_derivatives(self, theta: FloatArray) -> JointDerivatives:
        """Return each row's derivatives in the predictors, which the methods below combine."""
        eta, auxiliary = self.compute_predictors(theta)
        with np.errstate(all="ignore"):
            return self.distribution.compute_joint_derivatives(eta, self.response, auxiliary)

    def compute_gradient(self, derivatives: JointDerivatives) -> FloatArray:
        """Return the gradient of the log-likelihood in `theta`."""
        return np.concatenate(
            [
                self._sum_rows(index, self._weight(derivatives.scores[index]))
                for index in self.slices
            ]
        )

    def compute_row_scores(self, derivatives: JointDerivatives) -> FloatArray:
        """Return the gradient of one case's log density in each row, shape (row, parameter)."""
        matrices = [convert_to_dense(self.q), *self.auxiliary_matrices]
        scores = np.empty((self.slices[self.free_indices[-1]].stop, len(self.response.y)))
        for index, entries in self.slices.items():
            matrix = matrices[index]
            np.multiply(1 if matrix is None else matrix, derivatives.scores[index], scores[entries])
        return scores.T

    def compute_information(self, derivatives: JointDerivatives) -> FloatArray:
        """Return the negated Hessian of the log-likelihood in `theta`."""
        weights = self._weight(derivatives.get_curvature(0, 0))
        leading = compute_gram(self.q, weights)
        if self.penalty is not None:
            indices = np.arange(len(leading) - len(self.penalty), len(leading))
            max_penalty = _MAX_PENALTY_RATIO * np.abs(leading[indices, indices]).max() or 1.0
            leading[indices, indices] += np.minimum(self.penalty, max_penalty)
        cross, trailing = self.compute_auxiliary_information(derivatives)
        return np.block([[leading, cross], [cross.T, trailing]])

    def compute_auxiliary_information(
        self, derivatives: JointDerivatives
    ) -> tuple[FloatArray, FloatArray]:
        """Return the auxiliary columns of the information: the rows of eta, and the others."""
        rank, size = len(self.q), self.slices[self.free_indices[-1]].stop
        columns = np.empty((size, size - rank))
        for k in self.free_indices[1:]:
            entries = slice(self.slices[k].start - rank, self.slices[k].stop - rank)
            matrix = self.auxiliary_matrices[k - 1]
            for j in (index for index in self.slices if index <= k):
                weights = self._weight(derivatives.get_curvature(j, k))
                block = self._sum_rows(j, weights[None] if matrix is None else matrix * weights)
                columns[self.slices[j], entries] = block
                if j:
                    transposed = slice(self.slices[j].start - rank, self.slices[j].stop - rank)
                    columns[self.slices[k], transposed] = block.T
        return columns[:rank], columns[rank:]

    def _weight(self, values: FloatArray) -> FloatArray:
        return weight_rows(values, self.response.frequencies)

    def _sum_rows(self, index: int, values: FloatArray) -> FloatArray:
        """Multiply the design of predictor `index` by `values`, shape (row,) or (column, row)."""
        matrix = self.auxiliary_matrices[index - 1] if index else self.q
        if matrix is None:
            return np.array([values.sum(axis=-1)])
        if isinstance(matrix, IndicatorMatrix) and values.ndim > 1:
            return np.transpose([matrix @ column for column in values])
        return matrix @ values.T
