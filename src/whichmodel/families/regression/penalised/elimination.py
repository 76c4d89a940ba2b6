"""The blocked Cholesky factorisation of penalised cross-products.

The matrix is A = T'Z'WZT + P, with a diagonal P. The leading grouping is eliminated level by
level, and what remains is factorised densely, so the cost is linear in the number of its levels.
Arrays have the leading batch axis of `cross_products`.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from whichmodel.base.arrays import FloatArray
from whichmodel.families.regression.penalised.cross_products import (
    CrossProducts,
    apply_blocks,
    apply_level_blocks,
    multiply_blocks,
)
from whichmodel.families.regression.penalised.design import ColumnScaling, RandomDesign
from whichmodel.numerics.linear_algebra import compute_inverse_cholesky

_MIN_TRIANGULAR_SIZE = 100


def _whiten_levels(blocks: FloatArray) -> FloatArray:
    """Invert the Cholesky factors of `blocks`. There is a NaN unless all are positive definite."""
    if blocks.shape[-1] == 1:
        return 1 / np.sqrt(blocks)
    try:
        return np.linalg.inv(np.linalg.cholesky(blocks))
    except np.linalg.LinAlgError:
        return np.full_like(blocks, np.nan)


class BlockCholesky:
    """The inverse Cholesky factor of A, which has NaN entries unless A is positive definite.

    Attributes:
        level_whiteners: Its diagonal blocks for the leading grouping.
        level_maps: Those blocks times the transpose of that grouping's covariance factor.
        half_scaled: ST, where S is the Schur complement of the unscaled trailing columns.
        schur_complement: T'ST + P.
        whitener: The inverse Cholesky factor of `schur_complement`.
    """

    def __init__(
        self, cross_products: CrossProducts, scaling: ColumnScaling, penalties: FloatArray
    ) -> None:
        """Factorise, with `penalties` as the trailing diagonal of P. The leading one is 1."""
        self.cross_products, self.scaling = cross_products, scaling
        leading = scaling.layout.leading
        factor = scaling.factors[:, None, leading.effects, leading.effects]
        blocks = multiply_blocks(factor.mT, multiply_blocks(cross_products.leading, factor))
        self.level_whiteners = _whiten_levels(blocks + np.eye(leading.effect_count))
        self.level_maps = multiply_blocks(self.level_whiteners, factor.mT)
        gram = cross_products.coupling.compute_gram(self.level_maps)
        reduced = np.subtract(cross_products.trailing, gram, out=gram)
        self.half_scaled = scaling.multiply_vectors(reduced, transposed=True)
        self.schur_complement = scaling.multiply_columns(self.half_scaled, transposed=True)
        np.einsum("bii->bi", self.schur_complement)[...] += penalties
        self.whitener = np.empty(self.schur_complement.shape)
        for index, matrix in enumerate(self.schur_complement):
            whitener = compute_inverse_cholesky(matrix.T)
            self.whitener[index] = np.nan if whitener is None else whitener

    @cached_property
    def level_log_determinants(self) -> FloatArray:
        """The log-determinant of each leading level's block of A, shape (batch, level)."""
        logarithms: FloatArray = np.log(self.level_whiteners.diagonal(axis1=2, axis2=3))
        return -2 * logarithms.sum(axis=2)

    @cached_property
    def log_pivots(self) -> FloatArray:
        """The terms of the log-determinant of `schur_complement`, shape (batch, column)."""
        return -2 * np.log(self.whitener.diagonal(axis1=1, axis2=2))

    def invert_trailing(self, count: int | None = None) -> FloatArray:
        """Invert the first `count` rows and columns of `schur_complement`, padded with zeros."""
        rows = self.whitener[:, :count]
        if rows.shape[1] < _MIN_TRIANGULAR_SIZE:
            return rows.mT @ rows
        inverses = self.whitener.copy()
        inverses[:, rows.shape[1] :] = 0.0
        for inverse in inverses:  # LAPACK skips the zeros, which saves two thirds of the work.
            lapack.dlauum(inverse.T, overwrite_c=True)
        symmetric: FloatArray = inverses + inverses.mT
        np.einsum("bii->bi", symmetric)[...] /= 2
        return symmetric

    def whiten_vectors(self, vectors: FloatArray) -> FloatArray:
        """Multiply `vectors` by the inverse factor. The squared norm of a result is v'A^-1 v."""
        split, coupling = self.cross_products.leading_width, self.cross_products.coupling
        head = apply_blocks(self.level_whiteners, vectors[..., :split])
        if not self.whitener.size:
            return head
        coupled = coupling.multiply_leading(apply_blocks(self.level_maps.mT, head))
        tail = vectors[..., split:] - self.scaling.multiply_vectors(coupled, transposed=True)
        return np.concatenate([head, tail @ self.whitener.mT], axis=-1)

    def substitute_back(self, whitened: FloatArray) -> FloatArray:
        """Multiply by the transposed inverse factor. After `whiten_vectors`, that solves Ax = v."""
        split, coupling = self.cross_products.leading_width, self.cross_products.coupling
        if not self.whitener.size:
            return apply_blocks(self.level_whiteners.mT, whitened)
        tail = whitened[..., split:] @ self.whitener
        coupled = coupling.multiply_trailing(self.scaling.multiply_vectors(tail))
        head = whitened[..., :split] - apply_blocks(self.level_maps, coupled)
        return np.concatenate([apply_blocks(self.level_whiteners.mT, head), tail], axis=-1)

    def scale_inverse(self, inverse: FloatArray) -> FloatArray:
        """Return T `inverse` T', a covariance of the trailing coefficients."""
        return self.scaling.multiply_vectors(self.scaling.multiply_columns(inverse))

    def compute_level_covariances(self, trailing_covariance: FloatArray) -> FloatArray:
        """Return the leading diagonal blocks of A^-1, given the result of `scale_inverse`."""
        forms = self.cross_products.coupling.compute_forms(trailing_covariance)
        maps = multiply_blocks(self.level_whiteners.mT, self.level_maps)
        inverses = multiply_blocks(self.level_whiteners.mT, self.level_whiteners)
        return inverses + multiply_blocks(multiply_blocks(maps, forms), maps.mT)

    def solve_rows(self, design: RandomDesign) -> tuple[FloatArray, FloatArray]:
        """Return A^-1 T'z for each row z of `design`, at the columns in which z has entries.

        The batch must have one member. The rows need not be those that were factorised.

        Returns:
            Arrays with the shapes of `design.values` and `design.dense`.
        """
        layout, crossed, coupling = (
            design.layout,
            design.crossed_effects,
            self.cross_products.coupling,
        )
        leading, dense_start = layout.leading, layout.grouped_width - layout.leading_width
        columns, values = design.indices[crossed] - layout.leading_width, design.values[crossed]
        half_scaled = self.scaling.multiply_vectors(self.invert_trailing())
        matrix = half_scaled[0]  # This is the trailing block of A^-1 T'.
        grouped = np.zeros(design.values.shape)
        dense = matrix[dense_start:, dense_start:] @ design.dense
        for effect, column, value in zip(crossed, columns, values, strict=True):
            grouped[crossed] += value * matrix.take(columns * len(matrix) + column)
            if len(dense):
                dense += value * matrix[dense_start:].take(column, axis=1)
                grouped[effect] += np.einsum("nd,dn->n", matrix[column, dense_start:], design.dense)
        if not leading.effect_count:
            return grouped, dense

        rows = design.indices[leading.effects]
        levels, covariance = rows[0] // len(rows), self.scaling.multiply_columns(half_scaled)
        factor = self.scaling.factors[0, leading.effects, leading.effects]
        scaled = factor.T.dot(design.values[leading.effects])
        blocks = self.compute_level_covariances(covariance)[0]
        grouped[leading.effects] = apply_level_blocks(blocks, levels, scaled)
        if not len(matrix):
            return grouped, dense

        # With the coupling C, the off-diagonal block of A^-1 is -`maps` CT times the trailing one.
        maps = multiply_blocks(self.level_whiteners.mT, self.level_maps)[0]
        mapped = apply_level_blocks(maps.mT, levels, scaled)
        products = coupling.sample_product(matrix, rows[:, None], columns)
        grouped[crossed] -= (mapped[:, None] * products).sum(axis=0)
        coupled = (coupling.sample_product(covariance[0], rows[:, None], columns) * values).sum(
            axis=1
        )
        if len(dense):
            products = coupling.multiply_trailing(half_scaled[:, dense_start:])[0].take(
                rows, axis=1
            )
            dense -= np.einsum("din,in->dn", products, mapped)
            products = coupling.multiply_trailing(covariance[:, dense_start:])[0].take(rows, axis=1)
            coupled += np.einsum("din,dn->in", products, design.dense)
        grouped[leading.effects] -= apply_level_blocks(maps, levels, coupled)
        return grouped, dense
