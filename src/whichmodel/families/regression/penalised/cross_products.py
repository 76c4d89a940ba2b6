"""The cross-products of a design whose leading columns belong to one grouping factor.

They form three blocks: a block-diagonal one for the leading grouping, a dense one for all the
trailing columns, and the coupling between the two. Arrays have a leading batch axis, on which
length 1 broadcasts. Vectors have shape (batch, vector, column).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from whichmodel.base.arrays import FloatArray, IntArray


def multiply_blocks(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return `left @ right`. For scalar effects, that is a far cheaper elementwise product."""
    return left * right if left.shape[-1] == 1 else left @ right


def apply_blocks(blocks: FloatArray, vectors: FloatArray) -> FloatArray:
    """Multiply `vectors` by the block-diagonal matrix of `blocks`, shape (batch, level, q, q)."""
    level_count, size = blocks.shape[1:3]
    if size == 1:
        return blocks[:, None, :, 0, 0] * vectors
    by_level = vectors.reshape(*vectors.shape[:2], level_count, size).transpose(0, 2, 3, 1)
    products = (blocks @ by_level).transpose(0, 3, 1, 2)
    return products.reshape(*products.shape[:2], level_count * size)


def apply_level_blocks(blocks: FloatArray, levels: IntArray, values: FloatArray) -> FloatArray:
    """Multiply each row's `values`, shape (effect, row), by the block of the row's level."""
    by_row = blocks.transpose(1, 2, 0).take(levels, axis=2)
    products: FloatArray = by_row[0] * values if len(values) == 1 else (by_row * values).sum(axis=1)
    return products


@dataclass(frozen=True, eq=False)
class DenseCoupling:
    """The coupling C, with shape (batch, level, effect, trailing column)."""

    values: FloatArray

    @property
    def matrices(self) -> FloatArray:
        batch_size, level_count, size, width = self.values.shape
        return self.values.reshape(batch_size, level_count * size, width)

    def multiply_trailing(self, vectors: FloatArray) -> FloatArray:
        return vectors @ self.matrices.mT

    def multiply_leading(self, vectors: FloatArray) -> FloatArray:
        return vectors @ self.matrices

    def compute_gram(self, blocks: FloatArray) -> FloatArray:
        """Return (BC)'BC, for the block-diagonal matrix B of `blocks`."""
        product = DenseCoupling(multiply_blocks(blocks, self.values)).matrices
        return product.mT @ product

    def compute_forms(self, matrices: FloatArray) -> FloatArray:
        """Return the diagonal blocks of CMC', for the symmetric `matrices` M."""
        products = (self.matrices @ matrices).reshape(len(matrices), *self.values.shape[1:])
        forms: FloatArray = np.einsum("blir,bljr->blij", self.values, products)
        return forms

    def sample_product(self, right: FloatArray, rows: IntArray, columns: IntArray) -> FloatArray:
        """Return `(C @ right.T)[rows, columns]`, for a batch of one."""
        entries: FloatArray = (self.matrices[0] @ right.T).take(rows * len(right) + columns)
        return entries


@dataclass(frozen=True, eq=False)
class SparseCoupling:
    """A coupling with mostly zeros, for a batch of one. See `DenseCoupling` for the methods."""

    matrix: csr_array
    effect_count: int

    def multiply_trailing(self, vectors: FloatArray) -> FloatArray:
        return np.asarray(self.matrix @ vectors[0].T).T[None]

    def multiply_leading(self, vectors: FloatArray) -> FloatArray:
        return np.asarray(self.matrix.T @ vectors[0].T).T[None]

    def compute_gram(self, blocks: FloatArray) -> FloatArray:
        from whichmodel.families.regression.penalised.sparse_kernels import accumulate_gram

        gram = np.zeros((1, self.matrix.shape[1], self.matrix.shape[1]))
        accumulate_gram(*self._arrays, multiply_blocks(blocks[0].mT, blocks[0]), gram[0])
        return gram

    def compute_forms(self, matrices: FloatArray) -> FloatArray:
        size, (starts, columns, values) = self.effect_count, self._arrays
        row_count = len(starts) - 1
        rows = np.repeat(np.arange(row_count), np.diff(starts))
        level_rows = rows - rows % size + np.arange(size)[:, None]
        terms = self.sample_product(matrices[0], level_rows, columns) * values
        forms = np.stack([np.bincount(rows, part, row_count) for part in terms], axis=1)
        return forms.reshape(1, row_count // size, size, size)

    def sample_product(self, right: FloatArray, rows: IntArray, columns: IntArray) -> FloatArray:
        from whichmodel.families.regression.penalised.sparse_kernels import sample_product

        positions = np.array(np.broadcast_arrays(rows, columns), dtype=np.intp, order="C")
        products = np.empty(positions.shape[1:])
        right = np.ascontiguousarray(right)
        sample_product(*self._arrays, right, positions.reshape(2, -1), products.reshape(-1))
        return products

    @cached_property
    def _arrays(self) -> tuple[IntArray, IntArray, FloatArray]:
        """The CSR arrays, with one index type, so that each kernel is compiled once."""
        matrix = self.matrix
        return matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """The symmetric matrix Z'WZ.

    Attributes:
        leading: The diagonal blocks of the leading grouping, shape (batch, level, effect, effect).
        coupling: The products of the leading columns with the trailing ones.
        trailing: The products of the trailing columns, shape (batch, column, column).
    """

    leading: FloatArray
    coupling: DenseCoupling | SparseCoupling
    trailing: FloatArray

    @property
    def leading_width(self) -> int:
        return int(self.leading.shape[1] * self.leading.shape[2])

    def multiply_vectors(self, vectors: FloatArray) -> FloatArray:
        head, tail = vectors[..., : self.leading_width], vectors[..., self.leading_width :]
        head_product = apply_blocks(self.leading, head) + self.coupling.multiply_trailing(tail)
        tail_product = self.coupling.multiply_leading(head) + tail @ self.trailing
        return np.concatenate([head_product, tail_product], axis=-1)

    def subtract_each(self, parts: Sequence[CrossProducts]) -> CrossProducts:
        """Return the batch of differences from each of `parts`. A sparse batch has one part."""
        coupling, others = self.coupling, [part.coupling for part in parts]
        if isinstance(coupling, DenseCoupling):
            values = [other.values for other in others if isinstance(other, DenseCoupling)]
            coupling = DenseCoupling(coupling.values - np.concatenate(values))
        else:
            (matrix,) = (other.matrix for other in others if isinstance(other, SparseCoupling))
            coupling = SparseCoupling(coupling.matrix - matrix, coupling.effect_count)
        return CrossProducts(
            self.leading - np.concatenate([part.leading for part in parts]),
            coupling,
            self.trailing - np.concatenate([part.trailing for part in parts]),
        )
