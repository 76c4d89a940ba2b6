"""A basis whose first vectors span the indicators of categories, which are stored as codes.

It implements the products of a dense (column, row) array that least squares and Newton's method
use, so that both solvers accept either representation.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, overload

import numpy as np

from whichmodel.base import limits
from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.families.regression.indicator_factor import (
    IndicatorFactor,
    combine_slots,
    sum_by_slot,
)
from whichmodel.numerics.linear_algebra import compute_cholesky_whitener, compute_weighted_gram

_UNIT_LEVERAGE_TOLERANCE = 1e-9
_MAX_BLOCK_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class IndicatorMatrix:
    """Linear combinations of indicator columns, followed by dense columns.

    `take` has the name and signature of the NumPy method that it stands in for.

    Attributes:
        factor: The map from the indicators to the leading columns.
        codes: Each row's nonzero indicator in each categorical term, shape (term, row).
        values: For each row, the value of those indicators.
        dense_columns: The remaining columns, shape (column, row).
    """

    factor: IndicatorFactor
    codes: IntArray
    values: FloatArray
    dense_columns: FloatArray

    __array_ufunc__ = None  # Makes NumPy defer `array @ self` to `__rmatmul__`.

    def __len__(self) -> int:
        return self.factor.rank + len(self.dense_columns)

    def __getitem__(self, key: slice | tuple[slice, slice | BoolArray]) -> IndicatorMatrix:
        """Support `[:width]` and `[:width, rows]`, for a width that includes every indicator."""
        columns, rows = key if isinstance(key, tuple) else (key, slice(None))
        dense_count = columns.indices(len(self))[1] - self.factor.rank
        assert dense_count >= 0
        dense_columns = self.dense_columns[:dense_count, rows]
        return IndicatorMatrix(self.factor, self.codes[:, rows], self.values[rows], dense_columns)

    def take(self, rows: IntArray, axis: Literal[1]) -> IndicatorMatrix:
        codes, dense_columns = self.codes.take(rows, axis), self.dense_columns.take(rows, axis)
        return IndicatorMatrix(self.factor, codes, self.values[rows], dense_columns)

    def __mul__(self, row_scales: FloatArray | float) -> IndicatorMatrix:
        return IndicatorMatrix(
            self.factor, self.codes, self.values * row_scales, self.dense_columns * row_scales
        )

    def __pow__(self, exponent: Literal[2]) -> SquaredEntries:
        leverages = self.factor.compute_leverages(self.codes) * np.square(self.values)
        # Callers recognise a row that only its own indicators determine by a leverage of one.
        leverages[np.abs(leverages - 1) < _UNIT_LEVERAGE_TOLERANCE] = 1.0
        return SquaredEntries(leverages, np.square(self.dense_columns))

    def __matmul__(self, right: FloatArray) -> FloatArray:
        return np.concatenate([self.project_on_indicators(right), self.dense_columns @ right])

    def __rmatmul__(self, left: FloatArray) -> FloatArray:
        rank = self.factor.rank
        product = self.combine_indicators(left[..., :rank])
        if len(self.dense_columns):
            product += left[..., rank:] @ self.dense_columns
        return product

    def sum_by_slot(self, vectors: FloatArray) -> FloatArray:
        """Return the products of `vectors` (..., row) with the indicators, shape (..., slot)."""
        sums = np.empty((*vectors.shape[:-1], self.factor.slot_count))
        for total, vector in zip(np.atleast_2d(sums), np.atleast_2d(vectors), strict=True):
            total[:] = sum_by_slot(self.codes, self.values * vector, len(total))
        return sums

    def project_on_indicators(self, vectors: FloatArray) -> FloatArray:
        """Return the products of `vectors` (..., row) with the leading columns."""
        return self.factor.whiten_sums(self.sum_by_slot(vectors))

    def combine_indicators(self, coordinates: FloatArray) -> FloatArray:
        """Return the linear combinations of the leading columns, shape (..., row)."""
        combination = combine_slots(self.codes, self.factor.expand_coordinates(coordinates))
        combination *= self.values
        return combination

    def compute_hat_blocks(self, rows: IntArray) -> FloatArray:
        """Return `self[:, members].T @ self[:, members]` for each `members` in `rows`."""
        values, dense_rows = self.values[rows][..., None], self.dense_columns.T[rows]
        blocks = self.factor.compute_hat_blocks(self.codes[:, rows]) * values * values.mT
        blocks += dense_rows @ dense_rows.mT
        return blocks

    @cached_property
    def array(self) -> FloatArray:
        """The equivalent dense array. Reading it raises `InputError` past the size limit."""
        limits.check_design_size(
            len(self), len(self.values), "This computation needs a dense column for every level."
        )
        return np.vstack([self.combine_indicators(np.eye(self.factor.rank)), self.dense_columns])


type Matrix = FloatArray | IndicatorMatrix


@dataclass(frozen=True, eq=False)
class SquaredEntries:
    """The squares of an `IndicatorMatrix`, with those of the leading columns already summed."""

    indicator_sums: FloatArray
    dense_squares: FloatArray

    __array_ufunc__ = None

    def sum(self, axis: Literal[0]) -> FloatArray:
        total: FloatArray = self.indicator_sums + self.dense_squares.sum(axis=axis)
        return total

    def __rmatmul__(self, masks: FloatArray) -> FloatArray:
        """Sum over the columns in each of `masks`, which include all the leading ones."""
        dense_masks = masks[..., masks.shape[-1] - len(self.dense_squares) :]
        return self.indicator_sums + dense_masks @ self.dense_squares


@dataclass(frozen=True, eq=False)
class BlockWhitener:
    """The inverse Cholesky factor of a Gram matrix of the columns of an `IndicatorMatrix`.

    Attributes:
        source: The factor of that matrix.
        target: The factor that makes the indicators orthonormal under the Gram matrix.
        projections: The coordinates of the dense columns under `target`.
        schur_whitener: The whitener of the dense columns' residuals on the indicators.
    """

    source: IndicatorFactor
    target: IndicatorFactor
    projections: FloatArray
    schur_whitener: FloatArray

    __array_ufunc__ = None

    @overload
    def __matmul__(self, right: FloatArray) -> FloatArray: ...
    @overload
    def __matmul__(self, right: IndicatorMatrix) -> IndicatorMatrix: ...
    def __matmul__(self, right: Matrix) -> Matrix:
        """Multiply by a vector, or by rows of the matrix whose factor is `source`."""
        if isinstance(right, IndicatorMatrix):
            whitened = replace(right, factor=self.target)
            residuals = right.dense_columns - whitened.combine_indicators(self.projections)
            return replace(whitened, dense_columns=self.schur_whitener @ residuals)
        rank = self.source.rank
        leading = self.target.whiten_sums(self.source.recover_sums(right[:rank]))
        dense_part = self.schur_whitener @ (right[rank:] - self.projections @ leading)
        return np.concatenate([leading, dense_part])

    def __rmatmul__(self, left: FloatArray) -> FloatArray:
        rank = self.source.rank
        dense_part = left[rank:] @ self.schur_whitener
        coefficients = self.target.expand_coordinates(left[:rank] - dense_part @ self.projections)
        return np.concatenate([self.source.recover_coordinates(coefficients), dense_part])


type MatrixWhitener = FloatArray | BlockWhitener


def project_vectors(q: Matrix, vectors: FloatArray) -> FloatArray:
    """Return the product of each of `vectors` (vector, row) with each column of `q`."""
    if not isinstance(q, IndicatorMatrix):
        return vectors @ q.T
    return np.hstack([q.project_on_indicators(vectors), vectors @ q.dense_columns.T])


def split_columns(column_count: int, row_count: int) -> list[IntArray]:
    """Return the indices of blocks of columns that are small enough to hold as dense arrays."""
    block_size = max(_MAX_BLOCK_CELLS // max(row_count, 1), 1)
    return np.split(np.arange(column_count), range(block_size, column_count, block_size))


def compute_gram(q: Matrix, weights: FloatArray) -> FloatArray:
    """Return `q @ diag(weights) @ q.T` as a dense array, without expanding all the indicators."""
    if not isinstance(q, IndicatorMatrix):
        return compute_weighted_gram(q, weights)
    identity, blocks = np.eye(len(q)), split_columns(len(q), len(q.values))
    return np.vstack([project_vectors(q, (identity[block] @ q) * weights) for block in blocks])


def compute_gram_whitener(q: Matrix, weights: FloatArray) -> MatrixWhitener:
    """Return W such that W'W inverts `q @ diag(weights) @ q.T`, made positive definite."""
    if not isinstance(q, IndicatorMatrix):
        return compute_cholesky_whitener(compute_weighted_gram(q, weights))
    factor = q.factor.with_weights(q.codes, weights * np.square(q.values))
    projections = factor.whiten_sums(q.sum_by_slot(q.dense_columns * weights))
    schur = compute_weighted_gram(q.dense_columns, weights) - projections @ projections.T
    return BlockWhitener(q.factor, factor, projections, compute_cholesky_whitener(schur))
