"""Accelerated EM for a mixture whose components belong to one exponential family.

A row's log density in a component is linear in its *terms*, the sufficient statistics: 1, x and the
products of x for a normal component, and 1 and an indicator of each answer for a latent class. Both
therefore share one E step, which is two matrix products.

The whole state of EM is `term_sums`, shape (component, term): each term summed over the rows,
weighted by their membership probabilities. Term 0 is the constant, so `term_sums[:, 0]` holds the
component sizes. `coefficients`, of the same shape, are the natural parameters.

A missing value of a normal component is 0 in the rows. The E step integrates it out of the density,
and adds its conditional moments to the term sums. `missing` is None for complete rows, for which
numba then compiles none of that.
"""

import math
from typing import NamedTuple

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.numerics.compilation import compile_fast_kernel, compile_kernel_callee

CATEGORICAL, FULL, TIED, DIAGONAL, SPHERICAL, TIED_DIAGONAL = range(6)

_THIN_VARIANCE_RATIO = 1e-4
"""A component with less than this fraction of the total variance in some direction is thin. A thin
component is degenerate unless it is a tight cluster: see `ComponentSpecification`."""
_COLLAPSED_VARIANCE_RATIO = 1e-9
"""Below this fraction, a tight cluster is degenerate too."""
_BLOCK_ROWS = 256
_EXP_TAYLOR_COEFFICIENTS = tuple(1 / np.cumprod(np.arange(8.0).clip(1))[::-1])


class ComponentSpecification(NamedTuple):
    """The distribution of a component, and the limits beyond which it is degenerate.

    Attributes:
        kind: `CATEGORICAL`, or the covariance structure of a normal component.
        term_indices: Shape (term, 2). For a normal component, the two columns whose product is the
            term; for a latent class, a column and the code that the term indicates.
        min_sd: For each variable, the lower bound on the SD that its rounding implies.
        total_covariance: The covariance matrix of all rows.
        min_size: A component with fewer rows is degenerate.
        tight_cluster_size: A thin component with at least this many rows is a tight cluster, not
            a spurious optimum, unless its rows are concentrated on one value.
    """

    kind: int
    term_indices: IntArray
    min_sd: FloatArray
    total_covariance: FloatArray
    min_size: float
    tight_cluster_size: float


@compile_fast_kernel
def compute_terms(
    spec: ComponentSpecification, columns: FloatArray, offset: int, n_rows: int, out: FloatArray
) -> None:
    """Write the terms of `n_rows` rows, starting at row `offset`, to `out`, shape (term, row).

    `columns` has shape (1 + variable, row), and its first row is all ones.
    """
    first_row = np.uint64(offset)  # An unsigned index lets the compiler vectorise.
    for term in range(len(spec.term_indices)):
        left, right = spec.term_indices[term, 0], spec.term_indices[term, 1]
        if spec.kind == CATEGORICAL:
            for i in range(n_rows):
                out[term, i] = columns[left, first_row + np.uint64(i)] == right
        else:
            for i in range(n_rows):
                row = first_row + np.uint64(i)
                out[term, i] = columns[left, row] * columns[right, row]


@compile_kernel_callee
def _compute_log_joint(
    coefficients: FloatArray, terms: FloatArray, n_rows: int, out: FloatArray
) -> None:
    """Compute `out = coefficients @ terms`, five terms per pass.

    At these matrix sizes, BLAS takes three times as long.
    """
    for k in range(len(coefficients)):
        for i in range(n_rows):
            out[k, i] = coefficients[k, 0]
    last = len(terms) - 1
    for t in range(1, last + 1, 5):
        u, v, w, x = min(t + 1, last), min(t + 2, last), min(t + 3, last), min(t + 4, last)
        for k in range(len(coefficients)):
            a, b, c = coefficients[k, t], coefficients[k, u] * (u > t), coefficients[k, v] * (v > u)
            d, e = coefficients[k, w] * (w > v), coefficients[k, x] * (x > w)
            for i in range(n_rows):
                partial_sum = a * terms[t, i] + b * terms[u, i] + c * terms[v, i]
                out[k, i] += partial_sum + d * terms[w, i] + e * terms[x, i]


@compile_kernel_callee
def _accumulate_term_sums(
    memberships: FloatArray, terms: FloatArray, n_rows: int, term_sums: FloatArray
) -> None:
    """Compute `term_sums += memberships @ terms.T`, three terms per pass."""
    last = len(terms) - 1
    for t in range(0, last + 1, 3):
        u, v = min(t + 1, last), min(t + 2, last)
        for k in range(len(term_sums)):
            a = b = c = 0.0
            for i in range(n_rows):
                a += memberships[k, i] * terms[t, i]
                b += memberships[k, i] * terms[u, i]
                c += memberships[k, i] * terms[v, i]
            term_sums[k, t] += a
            term_sums[k, u] += b * (u > t)
            term_sums[k, v] += c * (v > u)


@compile_kernel_callee
def _exponentiate_log_joint(
    joint: FloatArray, n_rows: int, row_max: FloatArray, row_sum: FloatArray
) -> None:
    """Replace log p(row, component) in `joint` by its exponential, relative to the row's maximum.

    `row_max` receives each row's largest log value, and `row_sum` the sum of its exponentials.
    The C library's exp is scalar. A Taylor series in x / 64, squared six times, is vectorised and
    agrees with it to 1e-13.
    """
    for i in range(n_rows):
        row_max[i], row_sum[i] = -np.inf, 0.0
    for k in range(len(joint)):
        for i in range(n_rows):
            row_max[i] = max(row_max[i], joint[k, i])
    for k in range(len(joint)):
        for i in range(n_rows):
            x, ratio = max(joint[k, i] - row_max[i], -45.0) / 64, 0.0
            for coefficient in _EXP_TAYLOR_COEFFICIENTS:
                ratio = ratio * x + coefficient
            for _ in range(6):
                ratio *= ratio
            joint[k, i] = ratio
            row_sum[i] += ratio


@compile_kernel_callee
def _sum_weighted_logs(values: FloatArray, weights: FloatArray) -> float:
    """Return `weights @ log(values[: len(weights)])`.

    Rows of weight 1 share one logarithm of their product, unless the product overflows.
    """
    product, n_weighted = 1.0, 0
    for i in range(len(weights)):
        product *= values[i] if weights[i] == 1 else 1.0
        n_weighted += weights[i] != 1
    overflows = product == np.inf
    log_sum = 0.0 if overflows else math.log(product)
    for i in range(len(weights) if n_weighted or overflows else 0):
        if overflows or weights[i] != 1:
            log_sum += weights[i] * math.log(values[i])
    return log_sum


@compile_kernel_callee
def _integrate_independent_values(
    coefficients: FloatArray,
    missing: FloatArray,
    offset: int,
    n_rows: int,
    joint: FloatArray,
    term_sums: FloatArray,
    has_memberships: np.bool_,
) -> None:
    """Do what `_integrate_correlated_values` does, in vectorised loops, for diagonal precisions."""
    n_variables, first_row = len(missing), np.uint64(offset)
    for k in range(len(coefficients)):
        for j in range(n_variables):
            variance = -0.5 / coefficients[k, 1 + n_variables + j]
            mean = coefficients[k, 1 + j] * variance
            if has_memberships:
                count = 0.0
                for i in range(n_rows):
                    count += joint[k, i] * missing[j, first_row + np.uint64(i)]
                term_sums[k, 1 + j] += count * mean
                term_sums[k, 1 + n_variables + j] += count * (mean * mean + variance)
            else:
                log_integral = (mean * mean / variance + math.log(2 * np.pi * variance)) / 2
                for i in range(n_rows):
                    joint[k, i] += log_integral * missing[j, first_row + np.uint64(i)]


@compile_kernel_callee
def _integrate_correlated_values(
    coefficients: FloatArray,
    columns: FloatArray,
    missing: FloatArray,
    offset: int,
    n_rows: int,
    joint: FloatArray,
    term_sums: FloatArray,
    has_memberships: np.bool_,
    work: FloatArray,
    indices: IntArray,
) -> None:
    """Allow for the missing values in `n_rows` rows, starting at row `offset`.

    If `has_memberships`, `joint` holds weighted memberships, and the missing values' conditional
    moments are added to `term_sums`. Otherwise it holds log p(row, component), from which they are
    integrated out. With precision K and missing variables M, their covariance is K_MM^-1.

    `work` has shape (component, variable + 3, variable), and keeps that inverse while consecutive
    rows share M. `indices` has shape (variable + 1, variable): the term of each product, then M.
    """
    d, m = len(missing), 0
    for i in range(n_rows):
        row, count, is_new = offset + i, 0, False
        for j in range(d):
            if missing[j, row]:
                is_new |= indices[d, count] != j
                indices[d, count] = j
                count += 1
        is_new, m = is_new or count != m, count
        for k in range(len(coefficients) if m else 0):
            if is_new:
                for a in range(m):
                    for b in range(m):
                        term = indices[indices[d, a], indices[d, b]]
                        work[k, a, b] = -coefficients[k, term] * (2 if a == b else 1)
                work[k, d + 2, 0] = m * math.log(2 * np.pi) - _invert_in_place(work[k], m)
            for a in range(m):
                slope = coefficients[k, 1 + indices[d, a]]
                for j in range(d):
                    slope += coefficients[k, indices[indices[d, a], j]] * columns[1 + j, row]
                work[k, d, a] = slope
            log_integral = work[k, d + 2, 0]
            for a in range(m):
                mean = 0.0
                for b in range(m):
                    mean += work[k, a, b] * work[k, d, b]
                work[k, d + 1, a] = mean
                log_integral += mean * work[k, d, a]
            if not has_memberships:
                joint[k, i] += log_integral / 2
            for a in range(m if has_memberships else 0):
                weighted_mean = joint[k, i] * work[k, d + 1, a]
                term_sums[k, 1 + indices[d, a]] += weighted_mean
                for j in range(d):
                    term_sums[k, indices[indices[d, a], j]] += weighted_mean * columns[1 + j, row]
                for b in range(a + 1):
                    product = weighted_mean * work[k, d + 1, b] + joint[k, i] * work[k, a, b]
                    term_sums[k, indices[indices[d, a], indices[d, b]]] += product


@compile_fast_kernel
def _integrate_missing_values(
    spec: ComponentSpecification,
    coefficients: FloatArray,
    columns: FloatArray,
    missing: FloatArray,
    offset: int,
    n_rows: int,
    joint: FloatArray,
    term_sums: FloatArray,
    has_memberships: np.bool_,
) -> None:
    if spec.kind != FULL and spec.kind != TIED:
        _integrate_independent_values(
            coefficients, missing, offset, n_rows, joint, term_sums, has_memberships
        )
        return
    d = len(missing)
    work, indices = np.empty((len(coefficients), d + 3, d)), np.empty((d + 1, d), np.int64)
    for term in range(d + 1, len(spec.term_indices)):
        i, j = spec.term_indices[term, 0] - 1, spec.term_indices[term, 1] - 1
        indices[i, j] = indices[j, i] = term
    _integrate_correlated_values(
        coefficients,
        columns,
        missing,
        offset,
        n_rows,
        joint,
        term_sums,
        has_memberships,
        work,
        indices,
    )


@compile_fast_kernel
def run_e_step(
    spec: ComponentSpecification,
    columns: FloatArray,
    missing: FloatArray | None,
    weights: FloatArray,
    coefficients: FloatArray,
    term_sums: FloatArray,
    row_results: FloatArray,
) -> float:
    """Fill `term_sums` with the expected sufficient statistics, and return the log-likelihood.

    `missing`, shape (variable, row), is 1 where a value is missing and 0 elsewhere.
    `weights` holds the frequency of each row. Unless it is empty, `row_results`, shape
    (component + 1, row), receives the membership probabilities and then the log densities.
    """
    n_components, n_terms = coefficients.shape
    width, loglik = _BLOCK_ROWS + 8, 0.0  # A power-of-two width would cause cache conflicts.
    n_cells = (n_terms + n_components + 2) * width
    buffer = np.empty(n_cells + 8)
    aligned_start = (64 - np.int64(buffer.ctypes.data) % 64) // 8
    work = buffer[aligned_start : aligned_start + n_cells].reshape(-1, width)
    terms, joint, row_max, row_sum = work[:n_terms], work[n_terms:-2], work[-2], work[-1]
    term_sums.fill(0.0)
    for offset in range(0, len(weights), _BLOCK_ROWS):
        block_weights = weights[offset : offset + _BLOCK_ROWS]
        n_rows = len(block_weights)
        compute_terms(spec, columns, offset, n_rows, terms)
        _compute_log_joint(coefficients, terms, n_rows, joint)
        if missing is not None:
            _integrate_missing_values(
                spec, coefficients, columns, missing, offset, n_rows, joint, term_sums, np.bool_(0)
            )
        _exponentiate_log_joint(joint, n_rows, row_max, row_sum)
        for i in range(n_rows if len(row_results) else 0):
            row_results[n_components, offset + i] = row_max[i] + math.log(row_sum[i])
            for k in range(n_components):
                row_results[k, offset + i] = joint[k, i] / row_sum[i]
        loglik += _sum_weighted_logs(row_sum, block_weights)
        for i in range(n_rows):
            loglik += block_weights[i] * row_max[i]
            row_sum[i] = block_weights[i] / row_sum[i]
        for k in range(n_components):
            for i in range(n_rows):
                joint[k, i] *= row_sum[i]
        _accumulate_term_sums(joint, terms, n_rows, term_sums)
        if missing is not None:
            _integrate_missing_values(
                spec, coefficients, columns, missing, offset, n_rows, joint, term_sums, np.bool_(1)
            )
    return loglik


@compile_kernel_callee
def _estimate_categorical_coefficients(
    term_indices: IntArray, term_sums: FloatArray, coefficients: FloatArray
) -> bool:
    """Fill `coefficients` with log answer probabilities. Return False if a count is negative.

    Each count is divided by its item's total, which excludes the rows that skipped the item.
    """
    for k in range(len(term_sums)):
        start = 1
        while start < len(term_indices):
            stop, item_total = start, 0.0
            while stop < len(term_indices) and term_indices[stop, 0] == term_indices[start, 0]:
                item_total += max(term_sums[k, stop], 1e-100)
                stop += 1
            for term in range(start, stop):
                if term_sums[k, term] < -1e-9:
                    return False
                coefficients[k, term] = math.log(max(term_sums[k, term], 1e-100) / item_total)
            start = stop
        coefficients[k, 0] = 0.0
    return True


@compile_kernel_callee
def _invert_shifted(
    matrix: FloatArray,
    a: float,
    total_covariance: FloatArray,
    b: float,
    min_sd: FloatArray,
    out: FloatArray,
) -> float:
    """Write the inverse of `matrix + a * total_covariance + b * diag(min_sd**2)` to `out`.

    Return the log determinant of that sum, or NaN if it is not positive definite.
    """
    n_variables = len(matrix)
    for i in range(n_variables):
        for j in range(n_variables):
            out[i, j] = matrix[i, j] + a * total_covariance[i, j]
        out[i, i] += b * min_sd[i] * min_sd[i]
    return _invert_in_place(out, n_variables)


@compile_kernel_callee
def _invert_in_place(out: FloatArray, n_variables: int) -> float:
    """Invert the first `n_variables` rows and columns of `out`, and return the log determinant."""
    log_determinant, product = 0.0, 1.0
    for p in range(n_variables):
        pivot = out[p, p]
        if not pivot > 0:
            return np.nan
        product *= pivot
        if not 1e-200 < product < 1e200:
            log_determinant, product = log_determinant + math.log(product), 1.0
        out[p, p] = 1.0
        for j in range(n_variables):
            out[p, j] /= pivot
        for i in range(n_variables):
            factor = out[i, p]
            if i != p and factor != 0:
                out[i, p] = 0.0
                for j in range(n_variables):
                    out[i, j] -= factor * out[p, j]
    return log_determinant + math.log(product)


@compile_kernel_callee
def _estimate_covariance(
    spec: ComponentSpecification, term_sums: FloatArray, k: int, out: FloatArray
) -> float:
    """Write component `k`'s covariance, before the bound `spec.min_sd` is applied, to `out`.

    Return the number of rows on which the estimate is based.
    """
    n_variables, n_rows, mean_variance = len(out), 0.0, 0.0
    for i in range(n_variables):
        for j in range(n_variables):
            out[i, j] = 0.0
    for c in range(len(term_sums)):
        if c == k or spec.kind in (TIED, TIED_DIAGONAL):
            n_rows += term_sums[c, 0]
            for term in range(n_variables + 1, len(spec.term_indices)):
                i, j = spec.term_indices[term, 0], spec.term_indices[term, 1]
                out[i - 1, j - 1] += (
                    term_sums[c, term] - term_sums[c, i] * term_sums[c, j] / term_sums[c, 0]
                )
    for i in range(n_variables):
        for j in range(i, n_variables):
            out[j, i] = out[i, j] = out[i, j] / n_rows
        mean_variance += out[i, i] / n_variables
    for i in range(n_variables if spec.kind == SPHERICAL else 0):
        out[i, i] = mean_variance
    return n_rows


@compile_kernel_callee
def _orthogonalise_rows(matrix: FloatArray) -> None:
    """Replace the rows of a positive definite `matrix` by its eigenvectors times their eigenvalues.

    This uses the one-sided Jacobi rotations of Hestenes (1958). A call to LAPACK would add seconds
    of compilation.
    """
    size = len(matrix)
    for _ in range(30):
        is_rotated = False
        for p in range(size):
            for q in range(p):
                dot_product = norm_difference = 0.0
                for j in range(size):
                    dot_product += matrix[p, j] * matrix[q, j]
                    norm_difference += matrix[p, j] * matrix[p, j] - matrix[q, j] * matrix[q, j]
                if abs(dot_product) > 1e-14:
                    angle, is_rotated = math.atan(2 * dot_product / norm_difference) / 2, True
                    cos, sin = math.cos(angle), math.sin(angle)
                    for j in range(size):
                        first, second = matrix[p, j], matrix[q, j]
                        matrix[p, j] = cos * first + sin * second
                        matrix[q, j] = cos * second - sin * first
        if not is_rotated:
            return


@compile_kernel_callee
def _apply_min_sd(spec: ComponentSpecification, covariance: FloatArray, work: FloatArray) -> None:
    """Replace `covariance` by the maximum-likelihood estimate under the bound `spec.min_sd`.

    In units of `min_sd`, the estimate has the same eigenvectors, and each eigenvalue v is replaced
    by max(v, 1). They are computed from 1 / (1 + v), which stays well conditioned when an element
    of `min_sd` is near zero.
    """
    n_variables, min_sd = len(covariance), spec.min_sd
    if math.isnan(_invert_shifted(covariance, 0.0, spec.total_covariance, 1.0, min_sd, work)):
        return
    for i in range(n_variables):
        for j in range(n_variables):
            work[i, j] *= min_sd[i] * min_sd[j]
    _orthogonalise_rows(work)
    for v in range(n_variables):
        squared_norm = 0.0
        for j in range(n_variables):
            squared_norm += work[v, j] * work[v, j]
        increment = (2 - 1 / math.sqrt(squared_norm)) / squared_norm
        for i in range(n_variables if squared_norm > 0.25 else 0):
            for j in range(n_variables):
                covariance[i, j] += increment * min_sd[i] * min_sd[j] * work[v, i] * work[v, j]


@compile_kernel_callee
def _is_thin(
    spec: ComponentSpecification, covariance: FloatArray, precision: FloatArray, work: FloatArray
) -> bool:
    """Return whether the variance is under `_THIN_VARIANCE_RATIO` of the total in any direction."""
    trace = 0.0  # An upper bound on the largest eigenvalue, which usually avoids the inversion.
    for i in range(len(precision)):
        for j in range(len(precision)):
            trace += precision[i, j] * spec.total_covariance[i, j]
    if trace * _THIN_VARIANCE_RATIO < 1:
        return False
    total, min_sd = spec.total_covariance, spec.min_sd
    return math.isnan(_invert_shifted(covariance, -_THIN_VARIANCE_RATIO, total, 0.0, min_sd, work))


@compile_kernel_callee
def _estimate_precision(
    spec: ComponentSpecification, term_sums: FloatArray, k: int, work: FloatArray
) -> float:
    """Write component `k`'s precision matrix to `work[0]`.

    Return the log determinant of its covariance, or NaN if the component is degenerate.
    """
    precision, covariance, scratch = work[0], work[1], work[2]
    n_rows = _estimate_covariance(spec, term_sums, k, covariance)
    total, min_sd = spec.total_covariance, spec.min_sd
    is_point_mass = False
    if math.isnan(_invert_shifted(covariance, 0.0, total, -1.0, min_sd, scratch)):
        is_point_mass = math.isnan(_invert_shifted(covariance, 0.0, total, -0.1, min_sd, scratch))
        _apply_min_sd(spec, covariance, scratch)
    log_determinant = _invert_shifted(covariance, 0.0, total, 0.0, min_sd, precision)
    if _is_thin(spec, covariance, precision, scratch) and (
        is_point_mass
        or n_rows < spec.tight_cluster_size
        or math.isnan(
            _invert_shifted(covariance, -_COLLAPSED_VARIANCE_RATIO, total, 0.0, min_sd, scratch)
        )
    ):
        return np.nan
    return log_determinant


@compile_kernel_callee
def _estimate_normal_coefficients(
    spec: ComponentSpecification, term_sums: FloatArray, coefficients: FloatArray, work: FloatArray
) -> bool:
    """Fill `coefficients` with natural parameters. Return False if a component is degenerate."""
    n_variables, log_determinant = len(spec.min_sd), 0.0
    for k in range(len(term_sums)):
        if k == 0 or spec.kind not in (TIED, TIED_DIAGONAL):
            log_determinant = _estimate_precision(spec, term_sums, k, work)
            if math.isnan(log_determinant):
                return False
        coefficients[k, 0] = -(log_determinant + n_variables * math.log(2 * np.pi)) / 2
        for i in range(n_variables):
            slope = 0.0
            for j in range(n_variables):
                slope += work[0, i, j] * term_sums[k, j + 1] / term_sums[k, 0]
            coefficients[k, i + 1] = slope
            coefficients[k, 0] -= slope * term_sums[k, i + 1] / term_sums[k, 0] / 2
        for term in range(n_variables + 1, len(spec.term_indices)):
            i, j = spec.term_indices[term, 0] - 1, spec.term_indices[term, 1] - 1
            coefficients[k, term] = -work[0, i, j] / (2 if i == j else 1)
    return True


@compile_fast_kernel
def run_m_step(
    spec: ComponentSpecification, term_sums: FloatArray, coefficients: FloatArray
) -> bool:
    """Fill `coefficients` with the coefficients of the terms in log p(row, component).

    Return False if a component is degenerate. During the iterations, a component's size may fall
    to half of `spec.min_size`.
    """
    n_rows = 0.0
    for k in range(len(term_sums)):
        if not term_sums[k, 0] > spec.min_size / 2:
            return False
        n_rows += term_sums[k, 0]
    if spec.kind == CATEGORICAL:
        is_valid = _estimate_categorical_coefficients(spec.term_indices, term_sums, coefficients)
    else:
        work = np.empty((3, len(spec.min_sd), len(spec.min_sd)))
        is_valid = _estimate_normal_coefficients(spec, term_sums, coefficients, work)
    for k in range(len(term_sums)):
        coefficients[k, 0] += math.log(term_sums[k, 0] / n_rows)
    return is_valid


@compile_fast_kernel
def _run_em_step(
    spec: ComponentSpecification,
    columns: FloatArray,
    missing: FloatArray | None,
    weights: FloatArray,
    term_sums: FloatArray,
    out: FloatArray,
) -> float:
    """Write the EM update of `term_sums` to `out`.

    Return the log-likelihood at `term_sums`, or -inf if a component is degenerate.
    """
    coefficients = np.empty(term_sums.shape)
    if not run_m_step(spec, term_sums, coefficients):
        return -np.inf
    return run_e_step(spec, columns, missing, weights, coefficients, out, coefficients[:0])


@compile_kernel_callee
def _extrapolate_squarem(start: FloatArray, iterates: FloatArray, max_step_length: float) -> float:
    """Write the SQUAREM point (Varadhan and Roland 2008) to `iterates[2]`; return its step length.

    `iterates[0]` and `iterates[1]` hold the two EM updates that follow `start`.
    """
    change_squares = curvature_squares = 0.0
    for k in range(len(start)):
        for t in range(start.shape[1]):
            change_squares += (iterates[0, k, t] - start[k, t]) ** 2.0
            curvature_squares += (iterates[1, k, t] - 2 * iterates[0, k, t] + start[k, t]) ** 2.0
    step_length = math.sqrt(change_squares / (curvature_squares + 1e-300))
    step_length = min(max(step_length, 1.0), max_step_length)
    for k in range(len(start)):
        for t in range(start.shape[1]):
            change = iterates[0, k, t] - start[k, t]
            curvature = iterates[1, k, t] - iterates[0, k, t] - change
            iterates[2, k, t] = start[k, t] + step_length * (2 * change + step_length * curvature)
    return step_length


@compile_fast_kernel
def run_accelerated_em(
    spec: ComponentSpecification,
    columns: FloatArray,
    missing: FloatArray | None,
    weights: FloatArray,
    starts: FloatArray,
    n_required: int,
    max_cycles: int,
    tolerance: float,
    logliks: FloatArray,
    converged: BoolArray,
) -> int:
    """Optimise `starts` in place and in order, until `n_required` have ended without degenerating.

    `starts` holds term sums, shape (start, component, term). A cycle is two EM steps and a SQUAREM
    extrapolation, which is accepted only if it does not lower the likelihood. A start has converged
    once two consecutive cycles each gain less than `tolerance`.

    Return the number of starts that were run. `logliks` and `converged` receive their results; a
    degenerate start has a log-likelihood of -inf.
    """
    iterates = np.empty((4, starts.shape[1], starts.shape[2]))
    for s in range(len(starts)):
        term_sums, loglik, max_step_length, n_small_gains = starts[s], -np.inf, 2.0, 0
        for cycle in range(max_cycles + 1):
            previous_loglik = loglik
            loglik = _run_em_step(spec, columns, missing, weights, term_sums, iterates[0])
            n_small_gains = n_small_gains + 1 if loglik - previous_loglik < tolerance else 0
            if loglik == -np.inf or n_small_gains == 2 or cycle == max_cycles:
                break
            em_loglik = _run_em_step(spec, columns, missing, weights, iterates[0], iterates[1])
            if em_loglik == -np.inf:
                loglik = em_loglik
                break
            step_length, accepted = _extrapolate_squarem(term_sums, iterates, max_step_length), 1
            if _run_em_step(spec, columns, missing, weights, iterates[2], iterates[3]) >= em_loglik:
                accepted, max_step_length = 3, max(max_step_length, 3 * step_length)
            else:
                max_step_length = max(step_length / 3, 2.0)
            for k in range(len(term_sums)):
                for t in range(term_sums.shape[1]):
                    term_sums[k, t] = iterates[accepted, k, t]
        for k in range(len(term_sums)):
            if term_sums[k, 0] < spec.min_size:
                loglik = -np.inf
        logliks[s], converged[s] = loglik, n_small_gains == 2
        n_required -= loglik > -np.inf
        if n_required == 0:
            return s + 1
    return len(starts)
