"""The columns whose coefficients a penalised solver eliminates, and their scaling.

The grouping with the most columns leads. The trailing columns are those of the other groupings,
of the blocks, and last the unpenalised ones. A grouping's columns are ordered level by level.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, hstack

from whichmodel.base import limits
from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.families.regression.penalised.cross_products import (
    CrossProducts,
    DenseCoupling,
    SparseCoupling,
)
from whichmodel.families.regression.penalised.problem import PenalisedProblem, build_slices

_MIN_SPARSE_SIZE = 50_000
_MAX_SPARSE_DENSITY = 0.1


@dataclass(frozen=True)
class Segment:
    """The `columns` of one component, and its `effects` in the block-diagonal factor."""

    columns: slice
    effects: slice
    level_count: int
    effect_count: int

    def get_levels(self, vectors: FloatArray) -> FloatArray:
        """Return this component's part of the last axis, as the two axes (level, effect)."""
        shape = (*vectors.shape[:-1], self.level_count, self.effect_count)
        return vectors[..., self.columns].reshape(shape)


@dataclass(frozen=True, eq=False)
class ColumnLayout:
    """The positions of the components among the columns.

    Attributes:
        segments: One for each grouping, in the problem's order, and then one for each block.
        leading: The leading grouping's segment. Without groupings it has no effects.
        grouped_width: The number of columns that belong to groupings.
        penalised_width: That number with the blocks' columns added.
        width: The number of all columns.
        is_sparse: Whether the coupling is stored as a sparse matrix.
    """

    segments: tuple[Segment, ...]
    leading: Segment
    grouped_width: int
    penalised_width: int
    width: int
    is_sparse: bool

    @classmethod
    def from_problem(cls, problem: PenalisedProblem, unpenalised_count: int) -> ColumnLayout:
        shapes = [(grouping.level_count, len(grouping.design)) for grouping in problem.groupings]
        grouping_count = len(shapes)
        shapes += [(len(block), 1) for block in problem.blocks]
        widths = [level_count * size for level_count, size in shapes]
        order = sorted(range(grouping_count), key=lambda index: -widths[index])
        order += range(grouping_count, len(shapes))
        columns = dict(zip(order, build_slices([widths[index] for index in order]), strict=True))
        segments = tuple(
            Segment(columns[index], problem.effect_slices[index], *shape)
            for index, shape in enumerate(shapes)
        )
        leading = segments[order[0]] if grouping_count else Segment(slice(0, 0), slice(0, 0), 1, 0)
        grouped_width, width = sum(widths[:grouping_count]), sum(widths) + unpenalised_count
        limits.check_size_limit(
            grouped_width - leading.columns.stop,
            limits.DESIGN_COLUMNS,
            "random effects outside the largest grouping factor",
            hint="They need a dense matrix. Remove a grouping factor, or fit fewer of its levels.",
        )
        crossed_effect_count = sum(shapes[index][1] for index in order[1:grouping_count])
        entry_count = problem.row_count * crossed_effect_count
        entry_count += leading.level_count * (width - grouped_width)
        size = leading.level_count * (width - leading.columns.stop)
        is_sparse = size > _MIN_SPARSE_SIZE and entry_count < _MAX_SPARSE_DENSITY * size
        return cls(segments, leading, grouped_width, sum(widths), width, is_sparse)

    @property
    def leading_width(self) -> int:
        return int(self.leading.columns.stop)

    @cached_property
    def column_effects(self) -> IntArray:
        """For each penalised column, its index in the block-diagonal factor."""
        effects = np.empty(self.penalised_width, dtype=np.intp)
        for segment in self.segments:
            indices = np.arange(segment.effects.start, segment.effects.stop)
            effects[segment.columns].reshape(segment.level_count, len(indices))[:] = indices
        return effects

    def sum_outer_products(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Sum over levels the outer products of two batches of vectors, shape (batch, column)."""
        size = self.segments[-1].effects.stop if self.segments else 0
        sums = np.zeros((len(left), size, size))
        for segment in self.segments:
            products = segment.get_levels(left).mT @ segment.get_levels(right)
            sums[:, segment.effects, segment.effects] = products
        return sums


class ColumnScaling:
    """The matrix T that applies a block-diagonal matrix of effects to every level.

    With the covariance factor as that matrix, T maps standard normal variables to coefficients.
    """

    def __init__(
        self, layout: ColumnLayout, factors: FloatArray, unpenalised: FloatArray | None = None
    ) -> None:
        """Take a batch of `factors`, and the matrices for the `unpenalised` columns, if any."""
        self.layout, self.factors = layout, factors
        self._diagonal = np.ones((len(factors), 1, layout.width))
        effects = layout.column_effects
        self._diagonal[:, 0, : len(effects)] = factors.diagonal(axis1=1, axis2=2)[:, effects]
        self._blocks = [
            (segment.columns, factors[:, segment.effects, segment.effects])
            for segment in layout.segments
            if segment.effect_count > 1
        ]
        if unpenalised is not None:
            self._blocks.append((slice(layout.penalised_width, layout.width), unpenalised))

    def multiply_vectors(self, vectors: FloatArray, transposed: bool = False) -> FloatArray:
        """Return Tv, or T'v, for vectors that span all columns or only the trailing ones."""
        start = self.layout.width - vectors.shape[-1]
        products = vectors * self._diagonal[..., start:]
        for columns, matrices in self._blocks:
            if columns.start >= start:
                part = slice(columns.start - start, columns.stop - start)
                stacked = vectors[..., part].reshape(len(vectors), -1, matrices.shape[1])
                product = stacked @ (matrices if transposed else matrices.mT)
                products[..., part] = product.reshape(products[..., part].shape)
        return products

    def multiply_columns(self, matrices: FloatArray, transposed: bool = False) -> FloatArray:
        """Return TM, or T'M, for square `matrices` of the trailing columns."""
        return self.multiply_vectors(matrices.mT, transposed).mT


@dataclass(frozen=True, eq=False)
class _EntryPairs:
    """Products of two entries of a row, and their positions in Z'WZ. Shapes are (pair, row)."""

    rows: IntArray
    columns: IntArray
    products: FloatArray

    def sum_densely(self, weights: FloatArray, shape: tuple[int, int]) -> FloatArray:
        positions = (self.rows * shape[1] + self.columns).ravel()
        sums = np.bincount(positions, (self.products * weights).ravel(), shape[0] * shape[1])
        return sums.astype(float, copy=False).reshape(shape)

    def sum_sparsely(self, weights: FloatArray, shape: tuple[int, int]) -> csr_array:
        positions = (self.rows.ravel(), self.columns.ravel())
        return csr_array(((self.products * weights).ravel(), positions), shape=shape)


@dataclass(frozen=True, eq=False)
class RandomDesign:
    """The matrix Z, in which each row has one entry for each effect of each grouping.

    Attributes:
        layout: The order of the columns.
        indices: The column of each such entry, shape (effect, row).
        values: The entries, with the same shape.
        dense: The columns of the blocks and the unpenalised ones, shape (column, row).
    """

    layout: ColumnLayout
    indices: IntArray
    values: FloatArray
    dense: FloatArray

    @classmethod
    def from_problem(cls, problem: PenalisedProblem, unpenalised: FloatArray) -> RandomDesign:
        layout = ColumnLayout.from_problem(problem, len(unpenalised))
        shape = (sum(len(grouping.design) for grouping in problem.groupings), problem.row_count)
        indices, values = np.empty(shape, dtype=np.intp), np.empty(shape)
        for grouping, segment in zip(problem.groupings, layout.segments, strict=False):
            first_columns = segment.columns.start + np.arange(segment.effect_count)
            offsets = grouping.levels.astype(np.intp) * segment.effect_count
            indices[segment.effects] = first_columns[:, None] + offsets
            values[segment.effects] = grouping.design
        return cls(layout, indices, values, np.concatenate([*problem.blocks, unpenalised]))

    def _sum_grouped(self, row_values: FloatArray) -> FloatArray:
        """Return the groupings' part of Z'v, for `row_values` of shape (vector, row)."""
        sums = np.empty((len(row_values), self.layout.grouped_width))
        if sums.size:
            indices = self.indices.ravel()
            for target, values in zip(sums, row_values, strict=True):
                target[:] = np.bincount(indices, (self.values * values).ravel(), len(target))
        return sums

    @cached_property
    def crossed_effects(self) -> IntArray:
        """The rows of `indices` that belong to trailing groupings."""
        leading = self.layout.leading.effects
        effects = [*range(leading.start), *range(leading.stop, len(self.indices))]
        return np.array(effects, dtype=np.intp)

    def take_rows(self, rows: IntArray) -> RandomDesign:
        arrays = (self.values.take(rows, axis=1), self.dense.take(rows, axis=1))
        return RandomDesign(self.layout, self.indices.take(rows, axis=1), *arrays)

    def multiply_coefficients(self, coefficients: FloatArray) -> FloatArray:
        """Return Zb for `coefficients` of shape (..., column)."""
        products: FloatArray = (coefficients.take(self.indices, axis=-1) * self.values).sum(axis=-2)
        if len(self.dense):
            products += coefficients[..., self.layout.grouped_width :] @ self.dense
        return products

    def sum_rows(self, row_values: FloatArray) -> FloatArray:
        """Return Z'v, shape (vector, column), for `row_values` of shape (row,) or (vector, row)."""
        row_values = np.atleast_2d(row_values)
        grouped = self._sum_grouped(row_values)
        if not len(self.dense):
            return grouped
        return np.concatenate([grouped, row_values @ self.dense.T], axis=-1)

    def compute_cross_products(self, weights: FloatArray) -> CrossProducts:
        """Return Z'WZ, as a batch of one, for the diagonal `weights`."""
        layout, leading = self.layout, self.layout.leading
        split, size = layout.leading_width, leading.effect_count
        width, crossed_width = layout.width - split, layout.grouped_width - split
        weighted = np.concatenate([self.values[leading.effects], self.dense])
        weighted *= weights
        sums = self._sum_grouped(weighted).T
        trailing: FloatArray = np.zeros((width, width))
        if crossed_width:
            trailing = self._crossed_pairs[1].sum_densely(weights, (width, width))
            trailing[:crossed_width, crossed_width:] = sums[split:, size:]
            trailing[crossed_width:, :crossed_width] = sums[split:, size:].T
        trailing[crossed_width:, crossed_width:] = weighted[size:] @ self.dense.T
        blocks = sums[:split, :size].reshape(1, leading.level_count, size, size)
        coupling = self._compute_coupling(weights, sums[:split, size:])
        return CrossProducts(blocks, coupling, trailing[None])

    def _compute_coupling(
        self, weights: FloatArray, dense_sums: FloatArray
    ) -> DenseCoupling | SparseCoupling:
        layout, leading = self.layout, self.layout.leading
        split, crossed_width = layout.leading_width, layout.grouped_width - layout.leading_width
        values = dense_sums
        if crossed_width:
            pairs = self._crossed_pairs[0]
            if layout.is_sparse:
                parts = [pairs.sum_sparsely(weights, (split, crossed_width)), csr_array(dense_sums)]
                return SparseCoupling(hstack(parts, format="csr"), leading.effect_count)
            values = pairs.sum_densely(weights, (split, layout.width - split))
            values[:, crossed_width:] = dense_sums
        shape = (1, leading.level_count, leading.effect_count, layout.width - split)
        return DenseCoupling(np.ascontiguousarray(values).reshape(shape))

    @cached_property
    def _crossed_pairs(self) -> tuple[_EntryPairs, _EntryPairs]:
        """The pairs of the trailing groupings with the leading one, and with each other."""
        crossed, leading = self.crossed_effects, self.layout.leading.effects
        columns, values = self.indices[crossed] - self.layout.leading_width, self.values[crossed]

        def build_pairs(rows: IntArray, row_values: FloatArray) -> _EntryPairs:
            products = row_values.repeat(len(values), axis=0) * np.tile(values, (len(rows), 1))
            return _EntryPairs(
                rows.repeat(len(values), axis=0), np.tile(columns, (len(rows), 1)), products
            )

        return build_pairs(self.indices[leading], self.values[leading]), build_pairs(
            columns, values
        )
