"""The standard errors of one fitted subset, rebuilt from its stored coefficients."""

from dataclasses import dataclass

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.intervals import ErrorModel
from whichmodel.families.regression.auxiliary import (
    OptionMatrices,
    compute_auxiliary,
    select_auxiliary_matrices,
)
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.intervals import compute_covariance, compute_residual_df
from whichmodel.families.regression.likelihood import RegressionLikelihood
from whichmodel.families.regression.parts import LinearisedPredictors
from whichmodel.families.regression.search.enumeration import SubsetFits
from whichmodel.numerics.covariance import ParameterCovariance, UnitScores


@dataclass(frozen=True, eq=False)
class SubsetUncertainty:
    """The covariance of subset `index` of `fits`, in the orthonormal `basis` of its `columns`.

    `slices` gives the parameters of each predictor that has any.
    """

    fits: SubsetFits
    index: int
    columns: IntArray
    basis: Basis
    slices: dict[int, slice]
    covariance: ParameterCovariance

    @classmethod
    def from_fits(cls, fits: SubsetFits, index: int, errors: ErrorModel) -> SubsetUncertainty:
        """`errors` must describe independent rows."""
        pool = fits.pool
        distribution = pool.distribution
        columns = np.flatnonzero(pool.build_column_masks(fits.term_masks[[index]])[0])
        if pool.is_least_squares:  # The triangular factor has the cross-products of all the rows.
            triangle, norms = pool.scaled_triangle
            basis = Basis((triangle[:, columns] * norms[columns]).T)
            rank, variance = len(basis.q), np.exp(2 * fits.auxiliary_coefficients[0][index, 0])
            df, factor = compute_residual_df(distribution, pool.n_cases, rank)
            covariance = ParameterCovariance(
                np.eye(rank) / variance, errors, _refuse_scores, df=df, variance_factor=factor
            )
            return cls(fits, index, columns, basis, {0: slice(0, rank)}, covariance)
        basis = Basis(pool.matrix[columns])
        matrices = select_auxiliary_matrices(distribution, basis.q, pool.auxiliary_bases.matrices)
        boundary_indices = tuple(np.flatnonzero(fits.is_at_limit[index]).tolist())
        likelihood = RegressionLikelihood(
            distribution, pool.response, basis.q, matrices, boundary_indices
        )
        first, *others = (
            basis.q @ (values[index] @ pool.matrix) if matrix is basis.q else values[index]
            for values, matrix in zip(fits.blocks, (basis.q, *matrices), strict=True)
        )
        theta = likelihood.join_coefficients(first, others)
        covariance = compute_covariance(likelihood, theta, errors, separated=fits.separated[index])
        return cls(fits, index, columns, basis, likelihood.slices, covariance)

    def compute_coefficient_errors(self) -> tuple[FloatArray, FloatArray]:
        """Return the standard error and df of each column of `fits.compute_raw_coefficients()`."""
        blocks, size = [], max(entries.stop for entries in self.slices.values())
        for part, recoding in self.fits.recodings:
            if part.has_main_formula:
                recoding = self.basis.compute_coordinates(recoding[self.columns])
            blocks.append(np.zeros((recoding.shape[1], size)))
            if part.predictor_index in self.slices:
                blocks[-1][:, self.slices[part.predictor_index]] = recoding.T
        return self.covariance.compute_errors(np.vstack(blocks))

    def linearise_predictors(
        self, matrix: FloatArray, option_matrices: OptionMatrices, offset: FloatArray | float
    ) -> LinearisedPredictors:
        """Return the predictors of the rows that `fits.encode_rows` gave these arguments for."""
        distribution = self.fits.pool.distribution
        first, *others = (values[self.index] for values in self.fits.blocks)
        auxiliary = compute_auxiliary(
            others, select_auxiliary_matrices(distribution, matrix, option_matrices)
        )
        q, jacobians = self.basis.compute_coordinates(matrix[self.columns]), []
        designs = q, *select_auxiliary_matrices(distribution, q, option_matrices)
        for index, design in enumerate(designs):
            entries = self.slices.get(index, slice(0, 0))
            design = np.ones((1, q.shape[1])) if design is None else design
            jacobians.append((entries, design[: entries.stop - entries.start]))
        return LinearisedPredictors(first @ matrix + offset, auxiliary, jacobians)


def _refuse_scores() -> UnitScores:
    raise AssertionError("All subsets assume independent rows, which need no sandwich estimator.")
