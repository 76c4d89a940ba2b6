"""An orthonormal basis for a design, which reveals its rank and preserves its column order.

The leading vectors of the basis span the leading columns of the design, so one decomposition
serves a whole sequence of nested models. Matrices have shape (column, row).
"""

import numpy as np
from scipy.linalg import lapack

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.numerics.linear_algebra import invert_triangular

ALIASING_TOLERANCE = 1e-9
"""A column is aliased if its residual on the earlier columns is this fraction of its norm.

R uses 1e-7 on uncentred columns, and so drops real predictors such as timestamps.
"""

CANCELLATION_TOLERANCE = 1e-6
"""A downdate that leaves less than this fraction of a sum of squares is replaced by a refit."""

_SPAN_TOLERANCE = 1e-6


class Basis:
    """A rank-revealing QR decomposition without pivoting.

    Attributes:
        q: The vectors, shape (rank, row). They are orthonormal, except for any penalised columns,
            which follow the others unchanged.
        kept_columns: The indices of the columns that are not aliased.
        aliased_columns: The indices of the columns that earlier columns determine.
    """

    def __init__(
        self,
        matrix: FloatArray,
        root_weights: FloatArray | float = 1.0,
        overwrite: bool = False,
        projected_ss: FloatArray | float = 0.0,
        penalised_count: int = 0,
    ) -> None:
        """Decompose `matrix` after multiplying each data row by `root_weights`.

        `overwrite` allows `matrix` to be destroyed. `projected_ss` is the sum of squares that an
        earlier projection removed from each column, which counts towards the column's norm. The
        last `penalised_count` columns are never aliased, because their penalty identifies them.
        """
        weighted = np.multiply(matrix, root_weights, out=matrix if overwrite else None)
        width = len(matrix) - penalised_count
        self._decompose_columns(weighted[:width], root_weights, projected_ss)
        if penalised_count:
            self._append_penalised_columns(weighted, width)

    def _decompose_columns(
        self,
        weighted: FloatArray,
        root_weights: FloatArray | float,
        projected_ss: FloatArray | float,
    ) -> None:
        self.q, triangle = _decompose_qr(weighted)
        norms = np.sqrt(np.square(triangle).sum(axis=0) + projected_ss)
        self.kept_columns: IntArray = np.arange(len(weighted))
        self.aliased_columns: IntArray = self.kept_columns[:0]
        self._aliased_coordinates, self._aliased_scales = triangle[:, :0], norms[:0]
        diagonal = np.abs(triangle.diagonal())
        if len(diagonal) < len(weighted) or (diagonal <= ALIASING_TOLERANCE * norms).any():
            triangle = self._drop_aliased_columns(triangle, norms)
            total_weight = np.mean(root_weights**2) * weighted.shape[1]
            self._aliased_scales = norms[self.aliased_columns] / np.sqrt(total_weight)
        self._design_to_basis = invert_triangular(triangle, lower=False).T

    def _append_penalised_columns(self, weighted: FloatArray, width: int) -> None:
        """Append the columns of `weighted` from `width` on, and reuse its memory for `q`."""
        rank, count = len(self.q), len(weighted) - width
        weighted[width - rank : width] = self.q
        self.q = weighted[width - rank :]
        self.kept_columns = np.concatenate([self.kept_columns, width + np.arange(count)])
        self._aliased_coordinates = np.pad(self._aliased_coordinates, ((0, count), (0, 0)))
        design_to_basis = np.eye(rank + count)
        design_to_basis[:rank, :rank] = self._design_to_basis
        self._design_to_basis = design_to_basis

    def _drop_aliased_columns(self, triangle: FloatArray, norms: FloatArray) -> FloatArray:
        """Run Gram-Schmidt on `triangle`, whose diagonal is unreliable after the first alias."""
        rotation = np.empty((len(triangle), len(triangle)))
        kept_indices: list[int] = []
        for column_index, column in enumerate(triangle.T):
            vectors = rotation[: len(kept_indices)]
            residual = column - (vectors @ column) @ vectors
            residual -= (vectors @ residual) @ vectors
            norm = np.linalg.norm(residual)
            if norm > ALIASING_TOLERANCE * norms[column_index] and len(kept_indices) < len(
                residual
            ):
                rotation[len(kept_indices)] = residual / norm
                kept_indices.append(column_index)
        rotation = rotation[: len(kept_indices)]
        self.aliased_columns = np.delete(self.kept_columns, kept_indices)
        self.kept_columns = self.kept_columns[kept_indices]
        self.q, triangle = rotation @ self.q, rotation @ triangle
        self._aliased_coordinates = triangle[:, self.aliased_columns]
        return np.triu(triangle[:, self.kept_columns])

    def get_ranks(self, widths: IntArray) -> IntArray:
        """Return the rank of the first `width` columns, for each of `widths`."""
        return self.kept_columns.searchsorted(widths)

    def project_rows(self, matrix: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return the coordinates of new rows, and the largest width that can predict each."""
        coordinates = self.compute_coordinates(matrix)
        return coordinates, self.compute_estimable_widths(matrix, coordinates)

    def compute_coordinates(self, matrix: FloatArray) -> FloatArray:
        """Express unweighted rows of the design's leading columns in this basis."""
        rank = int(self.kept_columns.searchsorted(len(matrix)))
        independent = matrix if rank == len(matrix) else matrix[self.kept_columns[:rank]]
        return self._design_to_basis[:rank, :rank] @ independent

    def compute_estimable_widths(self, matrix: FloatArray, coordinates: FloatArray) -> IntArray:
        """Return, for each new row, the largest number of leading columns that can predict it.

        A row that violates a linear dependence among the training columns, as an unseen level
        does, is not estimable by a model that includes the dependent column.
        """
        aliased = self.aliased_columns[self.aliased_columns < len(matrix)]
        if not len(aliased):
            return np.full(matrix.shape[1], len(matrix))
        implied = self._aliased_coordinates[: len(coordinates), : len(aliased)].T @ coordinates
        scales = np.abs(matrix[aliased]) + self._aliased_scales[: len(aliased), None]
        is_violated = np.abs(matrix[aliased] - implied) > _SPAN_TOLERANCE * scales
        widths: IntArray = np.where(is_violated, aliased[:, None], len(matrix)).min(axis=0)
        return widths

    def find_inestimable_rows(self, matrix: FloatArray) -> BoolArray:
        """Return a mask of the new rows that the model with all the columns cannot predict."""
        return self.project_rows(matrix)[1] < len(matrix)

    def recover_coefficients(self, basis_coefficients: FloatArray) -> FloatArray:
        """Convert coefficients of the basis vectors to coefficients of the kept columns."""
        rank = len(basis_coefficients)
        return basis_coefficients @ self._design_to_basis[:rank, :rank]


def _decompose_qr(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return Q' and R, overwriting `matrix`. SciPy's wrappers cost more than a small QR."""
    if not len(matrix):
        return matrix, np.empty((0, 0))
    size, workspace_size = min(matrix.shape), 64 * len(matrix)
    packed, reflectors, *_ = lapack.dgeqrf(matrix.T, lwork=workspace_size, overwrite_a=True)
    triangle = np.triu(packed[:size])
    q = lapack.dorgqr(packed[:, :size], reflectors, lwork=workspace_size, overwrite_a=True)[0]
    return q.T, triangle
