"""The Cholesky factor of the Gram matrix of several categorical terms' indicator columns.

The indicators of one term are orthogonal, so the largest term's block is diagonal. Only the other,
*crossed* terms need a dense factor, of their Schur complement. No array has a size of rows times
levels.

Every indicator has a *slot*. `codes`, shape (term, row), holds each row's slot in each term. The
last slot receives the rows in which all of a term's indicators are zero, and is never kept.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import lapack

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.numerics.linear_algebra import clip_magnitudes

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The squared residual of an unweighted indicator on the others, relative to its squared norm, is
# either rounding error (below 1e-11) or at least 1 / (its rows * the diameter of the level graph).
_PIVOT_TOLERANCE = 1e-9
_RIDGES = (0.0, 1e-13, 1e-10, 1e-7, 1e-4, 1.0)
_MIN_DENSE_FRACTION = 0.05
_BLOCK_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class CrossedBlock:
    """The part of an `IndicatorFactor` that belongs to the terms after the first.

    Attributes:
        slots: The kept indicators, in pivot order.
        projections: Their products with the first term's normalised indicators.
        triangle: The lower Cholesky factor of their Schur complement. Its upper part is unused.
    """

    slots: IntArray
    projections: csr_array
    triangle: FloatArray

    def solve_triangle(self, vectors: FloatArray, transposed: bool) -> FloatArray:
        """Solve for each of `vectors`, shape (..., len(slots))."""
        solution: FloatArray = lapack.dtrtrs(self.triangle, vectors.T, lower=1, trans=transposed)[0]
        return solution.T


@dataclass(frozen=True, eq=False)
class IndicatorFactor:
    """Maps the indicators to orthonormal vectors, whose coefficients are called coordinates.

    Every method accepts one vector or a stack of them, shape (vector, length).

    Attributes:
        slot_count: The number of indicators, plus one.
        first_slots: The kept indicators of the first term.
        first_norms: Their weighted norms.
        crossed: The block of the other terms, or None if they add nothing to the rank.
    """

    slot_count: int
    first_slots: IntArray
    first_norms: FloatArray
    crossed: CrossedBlock | None = None

    @classmethod
    def from_rows(
        cls, codes: IntArray, first_count: int, slot_count: int, weights: FloatArray | float
    ) -> IndicatorFactor:
        """Factorise the independent indicators. The first term has `first_count` slots."""
        row_weights = np.broadcast_to(weights, codes.shape[1])
        totals = np.bincount(codes[0], row_weights, slot_count)[:first_count]
        first_slots = np.flatnonzero(totals)
        factor = cls(slot_count, first_slots, np.sqrt(totals[first_slots]))
        if len(codes) == 1:
            return factor
        if not np.all(row_weights == 1):  # Unequal weights would blur the rank.
            unweighted = cls.from_rows(codes[:, row_weights > 0], first_count, slot_count, 1.0)
            return unweighted.with_weights(codes, row_weights)
        slots = np.flatnonzero(np.bincount(codes[1:].ravel(), minlength=slot_count)[:-1])
        if not len(slots):
            return factor
        projections, schur, norms = factor._compute_schur_complement(codes, row_weights, slots)
        if schur.diagonal().max() <= _PIVOT_TOLERANCE:  # LAPACK always accepts the first pivot.
            return factor
        # Pivoting doubles the cost, and only a singular matrix needs it.
        triangle, error_code = lapack.dpotrf(schur, lower=1, clean=0)
        if error_code or triangle.diagonal().min() ** 2 < 1e3 * _PIVOT_TOLERANCE:
            triangle, pivots, rank, _ = lapack.dpstrf(
                schur, _PIVOT_TOLERANCE, lower=1, overwrite_a=1
            )
            kept, triangle = pivots[:rank] - 1, np.asfortranarray(triangle[:rank, :rank])
            slots, projections, norms = slots[kept], projections[kept], norms[kept]
        triangle *= norms[:, None]
        return replace(factor, crossed=CrossedBlock(slots, projections, triangle))

    def with_weights(self, codes: IntArray, weights: FloatArray) -> IndicatorFactor:
        """Factorise the same indicators under other `weights`.

        A Gram matrix that is not positive definite is modified, as a Newton step requires.
        """
        if self.crossed is not None:
            weights = np.nan_to_num(weights, posinf=0.0, neginf=0.0)
            if (factor := self._factorise_crossed(codes, weights, 0.0)) is not None:
                return factor
            weights = clip_magnitudes(weights)
            return next(filter(None, (self._factorise_crossed(codes, weights, r) for r in _RIDGES)))
        totals = np.bincount(codes[0], weights, self.slot_count)[self.first_slots]
        totals = np.where(totals > 0, totals, clip_magnitudes(totals))
        return IndicatorFactor(self.slot_count, self.first_slots, np.sqrt(totals))

    def _factorise_crossed(
        self, codes: IntArray, weights: FloatArray, ridge: float
    ) -> IndicatorFactor | None:
        assert self.crossed is not None
        slots, totals = self.crossed.slots, sum_by_slot(codes, weights, self.slot_count)
        if not totals[self.kept_slots].min() > 0:
            return None
        factor = replace(self, first_norms=np.sqrt(totals[self.first_slots]))
        projections, schur, norms = factor._compute_schur_complement(codes, weights, slots)
        schur[np.diag_indices(len(slots))] += ridge
        triangle, error_code = lapack.dpotrf(schur, lower=1, overwrite_a=1, clean=0)
        if error_code:
            return None
        triangle *= norms[:, None]
        return replace(factor, crossed=CrossedBlock(slots, projections, triangle))

    def _compute_schur_complement(
        self, codes: IntArray, weights: FloatArray, slots: IntArray
    ) -> tuple[csr_array, FloatArray, FloatArray]:
        """Return the projections of `slots`, their Schur complement at unit norm, and the norms."""
        from scipy.sparse import csr_array

        indices, first_indices = self._index_slots(slots, codes[1:]), self._index_first(codes)
        is_kept = indices >= 0
        row_weights = np.broadcast_to(weights, indices.shape)
        norms = np.sqrt(np.bincount(indices[is_kept], row_weights[is_kept], len(slots)))
        is_paired = is_kept & (first_indices >= 0)
        rows, columns = indices[is_paired], np.broadcast_to(first_indices, indices.shape)[is_paired]
        projections = csr_array(
            (row_weights[is_paired] / self.first_norms[columns], (rows, columns)),
            shape=(len(slots), len(self.first_slots)),
        )
        scaled = projections.copy()
        scaled.data /= np.repeat(norms, np.diff(scaled.indptr))
        if scaled.nnz > _MIN_DENSE_FRACTION * len(slots) * len(self.first_slots):
            dense = scaled.toarray()
            schur = -(dense @ dense.T)
        else:
            schur = (-scaled @ scaled.T).toarray()
        schur[np.diag_indices(len(slots))] += 1
        for later in range(len(indices)):
            for earlier in range(later):
                is_shared = is_kept[later] & is_kept[earlier]
                left, right = indices[later, is_shared], indices[earlier, is_shared]
                products = weights[is_shared] / (norms[left] * norms[right])
                np.add.at(schur, (left, right), products)
                np.add.at(schur, (right, left), products)
        return projections, schur.T, norms

    def _index_slots(self, slots: IntArray, codes: IntArray) -> IntArray:
        """Return the index in `slots` of each of `codes`, or -1."""
        indices = np.full(self.slot_count, -1)
        indices[slots] = np.arange(len(slots))
        return indices[codes]

    def _index_first(self, codes: IntArray) -> IntArray:
        return self._index_slots(self.first_slots, codes[0])

    @cached_property
    def kept_slots(self) -> IntArray:
        if self.crossed is None:
            return self.first_slots
        return np.concatenate([self.first_slots, self.crossed.slots])

    @property
    def rank(self) -> int:
        return len(self.kept_slots)

    def whiten_sums(self, sums: FloatArray) -> FloatArray:
        """Convert products with the indicators to products with the orthonormal vectors."""
        first: FloatArray = sums.take(self.first_slots, axis=-1) / self.first_norms
        if (crossed := self.crossed) is None:
            return first
        residuals = sums.take(crossed.slots, axis=-1) - (crossed.projections @ first.T).T
        return np.concatenate([first, crossed.solve_triangle(residuals, False)], axis=-1)

    def expand_coordinates(self, coordinates: FloatArray) -> FloatArray:
        """Convert `coordinates` to a coefficient per slot. This is `whiten_sums` transposed."""
        coefficients = np.zeros((*coordinates.shape[:-1], self.slot_count))
        first = coordinates[..., : len(self.first_slots)]
        if (crossed := self.crossed) is not None:
            later = crossed.solve_triangle(coordinates[..., len(self.first_slots) :], True)
            coefficients[..., crossed.slots] = later
            first = first - (crossed.projections.T @ later.T).T
        coefficients[..., self.first_slots] = first / self.first_norms
        return coefficients

    def recover_sums(self, whitened: FloatArray) -> FloatArray:
        """Invert `whiten_sums` for one vector. Slots that are not kept are zero."""
        from scipy.linalg.blas import dtrmv

        sums, first = np.zeros(self.slot_count), whitened[: len(self.first_slots)]
        sums[self.first_slots] = first * self.first_norms
        if (crossed := self.crossed) is not None:
            later = dtrmv(crossed.triangle, whitened[len(first) :], lower=1)
            sums[crossed.slots] = later + crossed.projections @ first
        return sums

    def recover_coordinates(self, coefficients: FloatArray) -> FloatArray:
        """Invert `expand_coordinates` for one vector."""
        from scipy.linalg.blas import dtrmv

        first: FloatArray = coefficients[self.first_slots] * self.first_norms
        if (crossed := self.crossed) is None:
            return first
        later = coefficients[crossed.slots]
        first += crossed.projections.T @ later
        return np.concatenate([first, dtrmv(crossed.triangle, later, lower=1, trans=1)])

    def compute_leverages(self, codes: IntArray) -> FloatArray:
        """Return the squared norm of the coordinates of each row of `codes`, at unit weight."""
        leverages: FloatArray = self._level_leverages[codes[0]]
        if self.crossed is None:
            return leverages
        inverse, slopes = self._schur_inverse, self._level_slopes
        indices = self._index_slots(self.crossed.slots, codes[1:])
        for left in indices:
            for right in indices:
                leverages += inverse[left, right]
        levels, level_indices = np.unique(self._index_first(codes), return_inverse=True)
        block_size = max(_BLOCK_CELLS // len(inverse), 1)
        for start in range(0, len(levels), block_size):
            block = slopes[levels[start : start + block_size]]
            products = block @ inverse
            rows = np.flatnonzero((level_indices >= start) & (level_indices < start + block_size))
            offsets = level_indices[rows] - start
            leverages[rows] += block.multiply(products).sum(axis=1)[offsets]
            leverages[rows] -= 2 * products[offsets, indices[:, rows]].sum(axis=0)
        return leverages

    def compute_hat_blocks(self, codes: IntArray) -> FloatArray:
        """Return the products of the coordinates of each group's rows, at unit weight.

        `codes` has the shape (term, group, member), and the result (group, member, member).
        """
        from scipy.sparse import csr_array

        first = codes[0][..., None]
        blocks: FloatArray = (first == first.mT) * self._level_leverages[first]
        if self.crossed is None:
            return blocks
        inverse, indices = self._schur_inverse, self._index_slots(self.crossed.slots, codes[1:])
        indices = indices.reshape(len(indices), -1).T % len(inverse)
        pointers = np.arange(0, indices.size + 1, indices.shape[1])
        shape = len(indices), len(inverse)
        residuals = csr_array((np.ones(indices.size), indices.ravel(), pointers), shape=shape)
        residuals -= self._level_slopes[self._index_first(codes).ravel()]
        member_count = codes.shape[2]
        for index, block in enumerate(blocks):
            rows = residuals[index * member_count : (index + 1) * member_count]
            block += rows @ (rows @ inverse).T
        return blocks

    @cached_property
    def _level_leverages(self) -> FloatArray:
        leverages = np.zeros(self.slot_count)
        leverages[self.first_slots] = self.first_norms**-2
        return leverages

    @cached_property
    def _schur_inverse(self) -> FloatArray:
        """The inverse Schur complement, with a last row and column of zeros for the index -1."""
        assert self.crossed is not None
        packed = lapack.dpotri(self.crossed.triangle, lower=1)[0]
        inverse = np.zeros((len(packed) + 1, len(packed) + 1))
        inverse[:-1, :-1] = packed.T
        np.copyto(inverse[:-1, :-1], packed, where=np.tri(len(packed), dtype=bool))
        return inverse

    @cached_property
    def _level_slopes(self) -> csr_array:
        """The mean of the crossed indicators in each first level, padded as `_schur_inverse` is."""
        assert self.crossed is not None
        slopes = self.crossed.projections.T.tocsr()
        slopes.data /= np.repeat(self.first_norms, np.diff(slopes.indptr))
        slopes.resize(slopes.shape[0] + 1, slopes.shape[1] + 1)
        return slopes


def sum_by_slot(codes: IntArray, vector: FloatArray, slot_count: int) -> FloatArray:
    """Return the product of `vector` with each indicator."""
    sums: FloatArray = np.bincount(codes[0], vector, slot_count).astype(float, copy=False)
    for term_codes in codes[1:]:
        sums += np.bincount(term_codes, vector, slot_count)
    return sums


def combine_slots(codes: IntArray, coefficients: FloatArray) -> FloatArray:
    """Return the combinations of the indicators with `coefficients`, shape (..., row)."""
    combination: FloatArray = coefficients.take(codes[0], axis=-1)
    for term_codes in codes[1:]:
        combination += coefficients.take(term_codes, axis=-1)
    return combination
