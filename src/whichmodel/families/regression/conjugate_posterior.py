"""The exact posterior of a Gaussian regression under the prior p(beta, sigma^2) = 1 / sigma^2."""

import numpy as np
from scipy.special import gammaln

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.draws import ComputedDraws, Posterior
from whichmodel.core.frequencies import weight_rows
from whichmodel.distributions.response import ScalarOrArray
from whichmodel.families.regression.auxiliary import convert_to_dense
from whichmodel.families.regression.basis import CANCELLATION_TOLERANCE
from whichmodel.families.regression.estimate import RegressionEstimate
from whichmodel.families.regression.indicators import IndicatorMatrix, Matrix
from whichmodel.families.regression.presentation import describe_conjugate_posterior

N_DRAWS = 4000
_UNIT_LEVERAGE_TOLERANCE = 1e-10


def sample_conjugate_posterior(estimate: RegressionEstimate, seed: int) -> Posterior:
    """Return `N_DRAWS` independent draws, whose log-likelihoods are computed on demand."""
    rng = np.random.default_rng(seed)
    q, response, distribution = estimate.q, estimate.response, estimate.distribution
    rank, n_rows = q.shape
    n_cases, root_weights = response.n_cases, np.broadcast_to(estimate.root_weights, n_rows)
    variances = estimate.dispersion * n_cases / rng.chisquare(n_cases - rank, (N_DRAWS, 1))
    coefficients = estimate.coefficients + np.sqrt(variances) * rng.standard_normal((N_DRAWS, rank))

    def compute_block(rows: slice) -> FloatArray:
        block_response = response.take_rows(rows)
        eta = coefficients @ (q[:, rows] / root_weights[rows]) + block_response.offset
        return distribution.compute_log_density(eta, block_response, (np.log(variances) / 2,)).T

    return Posterior(
        ComputedDraws((1, N_DRAWS, n_rows), compute_block),
        is_independent=True,
        methods=describe_conjugate_posterior(N_DRAWS),
        frequencies=response.frequencies,
    )


def compute_group_loo(
    estimate: RegressionEstimate, groups: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return each group's multivariate Student-t log density, given the others and given all.

    `groups` has one code per row, counted from 0.
    """
    q, response, root_weights = estimate.basis_vectors, estimate.response, estimate.root_weights
    residuals = (response.y - response.offset) * root_weights - estimate.coefficients @ q
    sizes, sorted_rows = np.bincount(groups), groups.argsort(kind="stable")
    log_densities, starts = np.empty((2, len(sizes))), sizes.cumsum() - sizes
    case_counts = np.bincount(groups, response.frequencies).astype(int)
    for size in np.unique(sizes):
        group_indices = np.flatnonzero(sizes == size)
        rows = sorted_rows[starts[group_indices, None] + np.arange(size)]
        log_densities[:, group_indices] = _score_equal_size_groups(
            q, residuals, rows, case_counts[group_indices], response.n_cases - len(q)
        )
    log_jacobian = np.broadcast_to(
        0.5 * np.log(response.weights) + response.log_jacobian, len(groups)
    )
    log_densities += np.bincount(groups, weight_rows(log_jacobian, response.frequencies))
    return log_densities[0], log_densities[1]


def _score_equal_size_groups(
    q: Matrix, residuals: FloatArray, rows: IntArray, size: IntArray, df: int
) -> FloatArray:
    """Return the held-out and in-sample log densities of the groups in `rows` (group, member).

    Each group's block of the hat matrix is diagonalised, and its eigenvalues act as leverages.
    `size` is each group's number of cases, and `df` the residual degrees of freedom of all groups.
    """
    rss = residuals @ residuals
    axes, leverages = _diagonalise_hat_blocks(q, rows)
    group_residuals = residuals[rows]
    axis_ss = np.square(np.einsum("gm,gma->ga", group_residuals, axes))
    orthogonal_ss = (np.square(group_residuals).sum(axis=1) - axis_ss.sum(axis=1)).clip(0)

    def compute_squared_distances(variances: FloatArray) -> FloatArray:
        distances: FloatArray = orthogonal_ss + (axis_ss / variances).sum(axis=1)
        return distances

    complements = np.where(1 - leverages > _UNIT_LEVERAGE_TOLERANCE, 1 - leverages, np.nan)
    held_out_distances = compute_squared_distances(complements)
    training_rss = rss - held_out_distances
    for group_index in np.flatnonzero(training_rss < CANCELLATION_TOLERANCE * rss):
        training_rss[group_index] = _compute_rss_without_rows(q, residuals, rows[group_index])
    training_rss = np.where(training_rss > 0, training_rss, np.nan)
    held_out = _compute_student_log_kernel(held_out_distances, training_rss, df - size, size)
    in_sample = _compute_student_log_kernel(compute_squared_distances(1 + leverages), rss, df, size)
    held_out += np.log(complements).sum(axis=1) / 2
    in_sample -= np.log1p(leverages).sum(axis=1) / 2
    return np.array([held_out, in_sample])


def _diagonalise_hat_blocks(q: Matrix, rows: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the eigenvectors (group, member, axis) and eigenvalues of each group's block."""
    if isinstance(q, IndicatorMatrix) and len(q) > rows.shape[1]:
        leverages, axes = np.linalg.eigh(q.compute_hat_blocks(rows))
        return axes, leverages
    axes, singular_values, _ = np.linalg.svd(convert_to_dense(q).T[rows], full_matrices=False)
    return axes, np.square(singular_values)


def _compute_student_log_kernel(
    squared_distances: FloatArray, rss: ScalarOrArray, df: IntArray | int, size: IntArray
) -> FloatArray:
    """Return the `size`-variate Student-t log density without its determinant; NaN if `df` <= 0."""
    log_constant = gammaln((df + size) / 2) - gammaln(np.where(df > 0, df, np.nan) / 2)
    log_tail = (df + size) / 2 * np.log1p(squared_distances / rss)
    values: FloatArray = -size / 2 * np.log(np.pi * rss) - log_tail
    values += log_constant
    return values


def _compute_rss_without_rows(q: Matrix, residuals: FloatArray, rows: IntArray) -> float:
    design, target = np.delete(convert_to_dense(q), rows, axis=1).T, np.delete(residuals, rows)
    return float(np.square(target - design @ np.linalg.lstsq(design, target)[0]).sum())
