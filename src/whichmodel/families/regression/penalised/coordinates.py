"""The coordinates in which covariance factors are optimised.

Each term's columns are whitened, so that an average level has unit information, and no result
depends on their units or origin. The whitened factor has the diagonal sinh(c_jj) and, below it,
c_ij cosh(c_jj). A large variance is thereby on a log scale, on which the likelihood is nearly
quadratic. A zero variance is an ordinary stationary point at c_jj = 0, so no bounds are needed.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.penalised.design import ColumnLayout
from whichmodel.families.regression.penalised.problem import (
    PenalisedProblem,
    build_factor_mask,
    build_slices,
)
from whichmodel.numerics.linear_algebra import compute_eigenvalue_whitener

_MIN_COLD_DIAGONAL = 1.5
_MIN_WARM_DIAGONAL = 0.3  # Zero is stationary, so a warm start must not begin there.
_MIN_DIAGONAL = 1e-7
_MIN_COLUMN_NORM = 1e-3  # This is a variance of 1e-6 times that of a level's own estimate.


def orthonormalise_columns(
    matrix: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return a basis of `matrix` that is orthonormal under `weights`, shape (rank, row).

    Also return the triangular matrix that converts its coefficients to those of `matrix`, with
    shape (column, rank). An aliased column gets the coefficient 0.
    """
    root_weights = np.sqrt(weights)
    basis = Basis(matrix, root_weights)
    to_columns = np.zeros((len(matrix), len(basis.q)))
    to_columns[basis.kept_columns] = basis.recover_coefficients(np.eye(len(basis.q))).T
    return basis.q / root_weights, to_columns


def _whiten_term(design: FloatArray, weights: FloatArray, level_count: int) -> FloatArray:
    """Return the lower triangular matrix that gives `design` unit information per level."""
    weighted = design * np.sqrt(weights / level_count)
    if len(design) == 1:
        return np.array([[1 / (np.linalg.norm(weighted) or 1.0)]])
    triangle = np.zeros((len(design), len(design)))
    triangle[: design.shape[1]] = np.linalg.qr(weighted.T, mode="r")
    norms = np.linalg.norm(triangle, axis=0)
    aliased = np.flatnonzero(np.abs(triangle.diagonal()) <= 1e-12 * norms)
    triangle[aliased, aliased] = np.where(norms[aliased] > 0, norms[aliased], 1.0)
    return np.linalg.inv(triangle).T


@dataclass(frozen=True, eq=False)
class FactorCoordinates:
    """The map from coordinates to block-diagonal factors. Arrays have a leading batch axis.

    Attributes:
        term_sizes: The sizes of the diagonal blocks.
        whitener: The block-diagonal matrix that was applied to the effects' columns.
        level_counts: For each effect, the number of levels with rows; infinite for a block.
    """

    term_sizes: tuple[int, ...]
    whitener: FloatArray
    level_counts: FloatArray

    @classmethod
    def from_problem(cls, problem: PenalisedProblem, weights: FloatArray) -> FactorCoordinates:
        """Whiten the terms of `problem`, whose rows have the information `weights`."""
        whitener = np.zeros(problem.factor_mask.shape)
        level_counts = np.full(len(whitener), np.inf)
        terms = iter(build_slices(problem.term_sizes))
        for grouping in problem.groupings:
            level_count = int(np.count_nonzero(np.bincount(grouping.levels)))
            for effects in build_slices(grouping.term_sizes):
                level_counts[term := next(terms)] = level_count
                whitener[term, term] = _whiten_term(grouping.design[effects], weights, level_count)
        for block, term in zip(problem.blocks, terms, strict=True):
            information = np.einsum("kn,kn->n", block, block) @ weights / len(block)
            whitener[term, term] = (information or 1.0) ** -0.5
        return cls(problem.term_sizes, whitener, level_counts)

    @cached_property
    def positions(self) -> tuple[IntArray, IntArray]:
        """The row and the column of each coordinate."""
        rows, columns = build_factor_mask(self.term_sizes).nonzero()
        return rows, columns

    @cached_property
    def diagonal_indices(self) -> IntArray:
        return np.flatnonzero(np.equal(*self.positions))

    def whiten_problem(self, problem: PenalisedProblem) -> PenalisedProblem:
        whiteners = [self.whitener[effects, effects] for effects in problem.effect_slices]
        groupings = tuple(
            replace(grouping, design=whitener @ grouping.design)
            for grouping, whitener in zip(problem.groupings, whiteners, strict=False)
        )
        blocks = tuple(map(np.multiply, problem.blocks, whiteners[len(groupings) :], strict=True))
        return replace(problem, groupings=groupings, blocks=blocks)

    def compute_start(self, factor: FloatArray | None, information: float) -> FloatArray:
        """Return one vector of coordinates near the unwhitened `factor`, or a default.

        `information` is that of all rows about a typical effect, in units of its size.
        """
        rows, columns = self.positions
        if factor is None:
            diagonal = np.arcsinh(np.sqrt(information / self.level_counts)).clip(_MIN_COLD_DIAGONAL)
            return np.where(rows == columns, diagonal[rows], 0.0)
        whitened = self._triangularise(np.linalg.solve(self.whitener.T, factor)[None])[0]
        diagonal = np.maximum(np.arcsinh(whitened.diagonal()), _MIN_WARM_DIAGONAL)
        start: FloatArray = whitened[rows, columns] / np.cosh(diagonal)[columns]
        start[self.diagonal_indices] = diagonal
        return start

    def build_factors(self, coordinates: FloatArray) -> FloatArray:
        """Return the whitened factors. They are invertible, as `convert_derivatives` requires."""
        rows, columns = self.positions
        diagonal = coordinates[:, self.diagonal_indices]
        entries = coordinates * np.cosh(diagonal)[:, columns]
        entries[:, self.diagonal_indices] = np.sinh(np.where(diagonal == 0, 1e-12, diagonal))
        factors = np.zeros((len(coordinates), *self.whitener.shape))
        factors[:, rows, columns] = entries
        return factors

    def round_factors(self, coordinates: FloatArray) -> FloatArray:
        """Return the whitened factors, with exact zeros where they converged to the boundary."""
        factors = self.build_factors(coordinates)
        diagonals = np.einsum("bii->bi", factors)
        diagonals[np.abs(diagonals) < _MIN_DIAGONAL] = 0.0
        is_kept = np.square(factors).sum(axis=1, keepdims=True) > _MIN_COLUMN_NORM**2
        return np.where(is_kept, factors, 0.0)

    def restore_factors(self, factors: FloatArray) -> FloatArray:
        """Convert whitened factors to lower triangular ones in the original units."""
        restored = self._triangularise(self.whitener.T @ factors)
        is_zero = factors.diagonal(axis1=1, axis2=2) == 0
        if is_zero.any():  # The rotation can turn an exact zero into rounding error.
            norms = np.linalg.norm(restored, axis=2)
            diagonals = np.einsum("bii->bi", restored)
            diagonals[is_zero.any(axis=1, keepdims=True) & (diagonals < 1e-12 * norms)] = 0.0
        return restored

    def restore_coefficients(self, layout: ColumnLayout, vectors: FloatArray) -> list[FloatArray]:
        """Split whitened coefficients by component, each with shape (batch, level, effect)."""
        return [
            segment.get_levels(vectors) @ self.whitener[segment.effects, segment.effects]
            for segment in layout.segments
        ]

    def restore_dense_columns(
        self, layout: ColumnLayout, vectors: FloatArray, to_columns: FloatArray
    ) -> FloatArray:
        """Convert coefficients of (blocks, fixed basis) to those of (fixed columns, blocks)."""
        scales = self.whitener.diagonal()[layout.column_effects[layout.grouped_width :]]
        fixed = vectors[..., len(scales) :] @ to_columns.T
        return np.concatenate([fixed, vectors[..., : len(scales)] * scales], axis=-1)

    def _triangularise(self, factors: FloatArray) -> FloatArray:
        """Rotate each term's factor, in place, to a lower triangle with a non-negative diagonal."""
        for term in build_slices(self.term_sizes):
            if term.stop - term.start > 1:
                factors[:, term, term] = np.linalg.qr(factors[:, term, term].mT, mode="r").mT
        signs = np.where(factors.diagonal(axis1=1, axis2=2) < 0, -1.0, 1.0)
        return factors * signs[:, None] + 0.0

    def compute_tangents(self, coordinates: FloatArray) -> FloatArray:
        """Differentiate the factors, with shape (batch, coordinate, effect, effect)."""
        rows, columns = self.positions
        indices, diagonal = np.arange(len(rows)), coordinates[:, self.diagonal_indices]
        tangents = np.zeros((*coordinates.shape, *self.whitener.shape))
        pivots = self.diagonal_indices[columns]
        tangents[:, pivots, rows, columns] = coordinates * np.sinh(diagonal)[:, columns]
        tangents[:, indices, rows, columns] = np.cosh(diagonal)[:, columns]
        return tangents

    def convert_derivatives(
        self, factors: FloatArray, tangents: FloatArray, factor_gradients: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Convert the gradient of a loss in all entries of the factors to one in the coordinates.

        Also return the part of the Hessian that arises because the covariance is not linear in
        the coordinates. At a singular optimum it is all the curvature that there is. Its negative
        part, which vanishes at every optimum, is dropped, so that no saddle attracts the search.
        """
        gradients = np.einsum("bcij,bij->bc", tangents, factor_gradients)
        if max(self.term_sizes, default=1) == 1:
            ratios = np.einsum("bii->bi", factor_gradients) / np.einsum("bii->bi", factors)
            weighted = np.maximum(ratios, 0)[:, None, :, None] * tangents
        else:
            mask = build_factor_mask(self.term_sizes)
            lower = np.nan_to_num(np.linalg.solve(factors.mT, factor_gradients.mT)) * mask
            eigenvalues, eigenvectors = np.linalg.eigh(lower)
            positive = (eigenvectors * np.maximum(eigenvalues, 0)[:, None]) @ eigenvectors.mT
            weighted = positive[:, None] @ tangents
        curvatures = np.einsum("bcij,bdij->bcd", tangents, weighted)
        column_sums = np.maximum((factor_gradients * factors).sum(axis=1), 0)
        curvatures[:, self.diagonal_indices, self.diagonal_indices] += column_sums
        return gradients, curvatures


def compute_working_coefficients(
    layout: ColumnLayout, factors: FloatArray, tangents: FloatArray, scores: FloatArray
) -> FloatArray:
    """Multiply each coordinate's derivative of the covariance by the coefficients' `scores`.

    Z times the result gives the working variates of the average information (Gilmour, Thompson
    and Cullis 1995). `scores` has shape (batch, column), and the result has shape
    (batch, coordinate, column).
    """
    half = tangents @ factors.mT[:, None]
    derivatives = half + half.mT
    working = np.zeros((*tangents.shape[:2], layout.width))
    for segment in layout.segments:
        blocks = derivatives[:, :, segment.effects, segment.effects]
        by_level = segment.get_levels(scores)[:, None]
        products = by_level * blocks if segment.effect_count == 1 else by_level @ blocks
        working[..., segment.columns] = products.reshape(*working.shape[:2], -1)
    return working


def compute_smoothing_hessian(hessian: FloatArray, block_coordinates: FloatArray) -> FloatArray:
    """Profile a Hessian whose last coordinates are the blocks', and convert it to log penalties."""
    split = len(hessian) - len(block_coordinates)
    profiled = hessian[split:, split:]
    if split:
        whitened = (
            compute_eigenvalue_whitener(hessian[:split, :split], 1e-6) @ hessian[:split, split:]
        )
        profiled = profiled - whitened.T @ whitened
    is_positive = np.abs(np.sinh(block_coordinates)) > _MIN_COLUMN_NORM
    slopes = is_positive * np.tanh(block_coordinates) / 2
    converted: FloatArray = profiled * slopes * slopes[:, None]
    return converted
