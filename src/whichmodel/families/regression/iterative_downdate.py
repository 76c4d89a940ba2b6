"""Held-out errors of least squares with crossed categories, by conjugate gradients.

A fold's Gram matrix is that of all rows less that of its withheld rows. Both are sparse, so a few
products replace a factorisation, and all folds share each product. Coefficients have the shape
(column, system), with two adjacent systems per fold: the correction of the fit, and a probe.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.core.splits import Split
from whichmodel.families.regression.indicators import IndicatorMatrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type _LinearMap = Callable[[FloatArray], FloatArray]

_MAX_DIAGONAL_ITERATIONS = 30
_MAX_ITERATIONS = 100
_RELATIVE_TOLERANCE = 1e-9
# A probe's remainder is below the first bound at an estimable row, and above the second otherwise.
_ZERO_BOUND, _NONZERO_BOUND = 1e-6, 1e-3


def compute_held_out_errors(
    q: IndicatorMatrix, residuals: FloatArray, splits: Sequence[Split]
) -> list[FloatArray | None]:
    """Return the errors of each split's test rows, given the `residuals` of the fit to all rows.

    An error is NaN if the training rows do not determine the prediction. A split is None if its
    system is too ill-conditioned to decide that, or did not converge.
    """
    solutions, has_converged = _solve_folds(q, residuals, [split.withheld for split in splits])
    dense_remainders = np.abs(solutions[q.factor.slot_count :, 1::2])
    is_reliable = has_converged.reshape(-1, 2).all(axis=1)
    is_reliable &= (dense_remainders < _ZERO_BOUND * np.linalg.norm(q.values)).all(axis=0)
    changes = _stack_rows(q, [split.test for split in splits]) @ solutions.reshape(-1, 2)
    ends = np.cumsum([len(split.test) for split in splits])[:-1]
    errors: list[FloatArray | None] = []
    for split, change, is_valid in zip(splits, np.split(changes, ends), is_reliable, strict=True):
        remainders = np.abs(change[:, 1] / q.values[split.test])
        is_inestimable = remainders > _ZERO_BOUND
        is_ambiguous = (remainders[is_inestimable] < _NONZERO_BOUND).any()
        fold_errors = np.where(is_inestimable, np.nan, residuals[split.test] + change[:, 0])
        errors.append(fold_errors if is_valid and not is_ambiguous else None)
    return errors


def _stack_rows(q: IndicatorMatrix, row_sets: Sequence[IntArray]) -> csr_array:
    """Return the indicators and dense columns of `row_sets`, interleaving the sets' columns."""
    from scipy.sparse import csr_array

    rows, set_count = q.take(np.concatenate(row_sets), axis=1), len(row_sets)
    width = q.factor.slot_count + len(q.dense_columns)
    offsets = np.repeat(np.arange(set_count), list(map(len, row_sets)))
    dense_slots = np.arange(q.factor.slot_count, width)[:, None]
    indices = np.vstack([rows.codes * set_count + offsets, dense_slots * set_count + offsets]).T
    values = np.vstack([np.broadcast_to(rows.values, rows.codes.shape), rows.dense_columns]).T
    pointers = np.arange(len(offsets) + 1) * indices.shape[1]
    shape = len(offsets), width * set_count
    return csr_array((values.ravel(), indices.ravel(), pointers), shape=shape)


def _solve_folds(
    q: IndicatorMatrix, residuals: FloatArray, withheld_sets: Sequence[IntArray]
) -> tuple[FloatArray, BoolArray]:
    """Return each fold's correction and probe remainder, and whether each system converged.

    The remainder is the part of random coefficients that the training rows cannot recover.
    """
    factor, slot_count = q.factor, q.factor.slot_count
    indicators = _stack_rows(q[: factor.rank], [np.arange(len(residuals))])
    gram, withheld = indicators.T.tocsr() @ indicators, _stack_rows(q, withheld_sets)
    width = slot_count + len(q.dense_columns)
    gram.resize(width, width)

    def multiply_gram(coefficients: FloatArray) -> FloatArray:
        products: FloatArray = gram @ coefficients
        products[slot_count:] = coefficients[slot_count:]
        products -= (withheld.T @ (withheld @ coefficients.reshape(-1, 2))).reshape(width, -1)
        return products

    def solve_full_gram(products: FloatArray) -> FloatArray:
        leading = factor.expand_coordinates(factor.whiten_sums(products.T))
        return np.vstack([leading.T, products[slot_count:]])

    totals = np.concatenate([gram.diagonal()[:slot_count], np.ones(len(q.dense_columns))])[:, None]
    diagonals = totals - withheld.multiply(withheld).sum(axis=0).reshape(width, -1)
    inverses = np.divide(1, diagonals, np.zeros_like(diagonals), where=diagonals > 1e-9 * totals)
    inverses, probes = inverses.repeat(2, axis=1), np.zeros((width, 2 * len(withheld_sets)))
    probes[:, 1::2] = np.random.default_rng(0).normal(size=diagonals.shape)
    probes[slot_count:] *= np.linalg.norm(q.values)
    probes[slot_count - 1] = 0
    # The last slot speeds up convergence, and adds nothing to a span that has the constant.
    inverses[slot_count - 1] *= (q.codes[0] < slot_count - 1).all()
    right_sides = multiply_gram(probes)
    withheld_sums = withheld.T @ residuals[np.concatenate(withheld_sets)]
    right_sides[:, ::2] = withheld_sums.reshape(width, -1)
    tolerances = _RELATIVE_TOLERANCE**2 * _multiply_columns(right_sides, right_sides * inverses)
    # The diagonal suffices if the levels are well connected; otherwise the factor of all rows does.
    solutions = -probes
    for precondition, iteration_limit, scale in (
        (inverses.__mul__, _MAX_DIAGONAL_ITERATIONS, 1.0),
        (solve_full_gram, _MAX_ITERATIONS, 10.0),
    ):
        has_converged = _run_conjugate_gradients(
            multiply_gram, precondition, solutions, right_sides, scale * tolerances, iteration_limit
        )
    return solutions, has_converged


def _run_conjugate_gradients(
    multiply: _LinearMap,
    precondition: _LinearMap,
    solutions: FloatArray,
    residuals: FloatArray,
    tolerances: FloatArray,
    iteration_limit: int,
) -> BoolArray:
    """Update `solutions` and `residuals` of consistent semidefinite systems, one per column."""
    directions = precondition(residuals)
    norms = _multiply_columns(residuals, directions)
    for _ in range(iteration_limit):
        if not (is_active := norms > tolerances).any():
            break
        products = multiply(directions)
        curvatures = _multiply_columns(directions, products)
        is_active &= curvatures > 0
        steps = np.divide(norms, curvatures, np.zeros(len(norms)), where=is_active)
        solutions += steps * directions
        residuals -= steps * products
        preconditioned = precondition(residuals)
        previous_norms, norms = norms, _multiply_columns(residuals, preconditioned)
        directions *= np.divide(norms, previous_norms, np.zeros(len(norms)), where=is_active)
        directions += preconditioned
    return norms <= tolerances


def _multiply_columns(left: FloatArray, right: FloatArray) -> FloatArray:
    products: FloatArray = np.einsum("ij,ij->j", left, right)
    return products
