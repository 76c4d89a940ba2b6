"""Cholesky and eigenvalue routines for one symmetric matrix.

LAPACK is called directly, because SciPy's wrappers cost more than a small factorisation. This
module does not load numba; `batched_cholesky` has the compiled kernels for stacks of matrices.
"""

from math import log

import numpy as np
from scipy.linalg import lapack

from whichmodel.base.arrays import FloatArray

_MIN_POWER_EIGENVALUE = 1e-12
_BLOCK_CELLS = 32_768  # A block of the design and its weighted copy stay in the L2 cache.
_PANEL_COLUMNS = 128


def is_positive_definite(matrix: FloatArray) -> bool:
    """Return whether the Cholesky factorisation of the symmetric `matrix` succeeds."""
    return not lapack.dpotrf(matrix)[1]


def solve_positive_definite(matrix: FloatArray, right_side: FloatArray) -> FloatArray | None:
    """Solve `matrix @ x = right_side`, or return None if `matrix` is not positive definite."""
    _, solution, error_code = lapack.dposv(matrix, right_side, lower=1)
    return None if error_code else np.asarray(solution)


def invert_triangular(matrix: FloatArray, lower: bool) -> FloatArray:
    """Return the inverse of a lower or upper triangular `matrix`, which may be empty."""
    inverse: FloatArray = lapack.dtrtri(matrix, lower=lower)[0] if matrix.size else matrix
    return inverse


def compute_inverse_cholesky(matrix: FloatArray) -> FloatArray | None:
    """Invert the lower Cholesky factor, or return None if `matrix` is not positive definite."""
    if not matrix.size:
        return matrix
    factor, error_code = lapack.dpotrf(matrix, lower=1)
    return None if error_code else invert_triangular(factor, lower=True)


def invert_with_log_determinant(matrix: FloatArray) -> tuple[FloatArray, float] | None:
    """Return the inverse and log-determinant, or None unless `matrix` is positive definite."""
    factor, error_code = lapack.dpotrf(matrix, lower=1)
    if error_code:
        return None
    inverse_factor = invert_triangular(factor, lower=True)
    log_determinant = 2 * sum(map(log, factor.diagonal().tolist()))
    if not log_determinant < np.inf:
        return None
    return inverse_factor.T @ inverse_factor, log_determinant


def compute_weighted_gram(q: FloatArray, weights: FloatArray) -> FloatArray:
    """Return `q @ diag(weights) @ q.T`.

    Only the panels on and below the diagonal are computed, which halves a wide design's work.
    """
    block_rows = max(_BLOCK_CELLS // max(len(q), 1), 512)
    if len(q) <= _PANEL_COLUMNS and len(weights) <= block_rows:
        return (q * weights) @ q.T
    gram = np.zeros((len(q), len(q)))
    for panel_start in range(0, len(q), _PANEL_COLUMNS):
        panel_end = panel_start + _PANEL_COLUMNS
        panel = gram[panel_start:panel_end, :panel_end]
        for row_start in range(0, len(weights), block_rows):
            rows = slice(row_start, row_start + block_rows)
            block = q[:panel_end, rows]
            panel += (block[panel_start:] * weights[rows]) @ block.T
        gram[:panel_start, panel_start:panel_end] = panel[:, :panel_start].T
    return gram


def compute_matrix_power(matrix: FloatArray, power: float) -> FloatArray:
    """Raise the symmetric `matrix` to `power`, with its eigenvalues clipped below at 1e-12."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    scaled: FloatArray = eigenvectors * np.maximum(eigenvalues, _MIN_POWER_EIGENVALUE) ** power
    return scaled @ eigenvectors.T


def compute_cholesky_whitener(matrix: FloatArray) -> FloatArray:
    """Return W such that W'W is the inverse of the symmetric `matrix`.

    W is the inverse Cholesky factor. If `matrix` is not positive definite, W comes from
    `compute_eigenvalue_whitener` instead, with NaN read as 0.
    """
    whitener = compute_inverse_cholesky(matrix)
    return compute_eigenvalue_whitener(np.nan_to_num(matrix)) if whitener is None else whitener


def compute_eigenvalue_whitener(
    matrix: FloatArray, min_eigenvalue: float | None = None
) -> FloatArray:
    """Return W such that W'W inverts `matrix` after `clip_magnitudes` modifies its eigenvalues.

    W'W is positive definite, so a Newton step that uses it is a descent direction.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    scaled: FloatArray = eigenvectors / np.sqrt(clip_magnitudes(eigenvalues, min_eigenvalue))
    return scaled.T


def clip_magnitudes(values: FloatArray, minimum: float | None = None) -> FloatArray:
    """Return `abs(values)` clipped below at `minimum`, by default 1e-15 times the largest."""
    magnitudes: FloatArray = np.abs(values)
    if minimum is None:
        minimum = max(1e-15 * float(magnitudes.max()), 1e-300)
    return magnitudes.clip(minimum)
