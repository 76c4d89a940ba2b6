"""An estimate of the error of the Laplace approximation, for models that quadrature cannot fit."""

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.marginal import MarginalPoint, evaluate_marginal
from whichmodel.families.regression.penalised.problem import PenalisedProblem

_NODE_COUNTS = {1: 27, 2: 11, 3: 5, 4: 3, 5: 3}  # By the number of effects of a level.
_MAX_PAIR_COUNT, _MIN_SAMPLE_SIZE = 2_000_000, 64
_CHUNK_SIZE = 2**17
_RELATIVE_STEP = 1e-2


@np.errstate(all="ignore")
def estimate_laplace_error(problem: PenalisedProblem, estimate: PenalisedEstimate) -> float:
    """Estimate the exact log-likelihood minus `estimate.loglik`, if that is a Laplace value.

    The estimate begins with the next term of the Laplace expansion (Shun and McCullagh 1995).
    That term alone is poor when levels have little information, so for each grouping, with all
    other coefficients at their modes, its part is replaced by the result of quadrature.
    """
    if problem.distribution.supports_least_squares or estimate.node_count > 1:
        return 0.0
    point = evaluate_marginal(problem, estimate.parameters)
    rows, row_weights = _sample_rows(point)
    error = _compute_next_term(point, rows, row_weights)
    for grouping, modes, factor in zip(
        problem.groupings, point.modes, estimate.factors, strict=True
    ):
        if len(factor) not in _NODE_COUNTS:
            continue
        offset = point.mode.eta - np.einsum("in,ni->n", grouping.design, modes[grouping.levels])
        single = problem.replace_columns(offset, grouping)
        parameters = np.concatenate([estimate.auxiliary, factor[single.factor_mask]])
        laplace = evaluate_marginal(single, parameters)
        error += MarginalPoint(laplace.mode, _NODE_COUNTS[len(factor)]).loglik - laplace.loglik
        error -= _compute_next_term(laplace, rows, row_weights)
    return error


def _sample_rows(point: MarginalPoint) -> tuple[IntArray, FloatArray]:
    """Return rows and their weights, with which a sum over pairs of rows costs linear time."""
    row_count = point.problem.row_count
    size = max(_MAX_PAIR_COUNT // row_count, _MIN_SAMPLE_SIZE)
    if size >= row_count:
        return np.arange(row_count), np.ones(row_count)
    variances = point.predict_rows(point.problem)[1]
    importances = np.abs(_differentiate_weights(point)[0]) * variances**2 + 1e-300
    # Systematic sampling in the order of importance does not depend on the order of the rows.
    order = np.lexsort((point.mode.eta, importances))
    totals = importances[order].cumsum()
    rows = order[totals.searchsorted((np.arange(size) + 0.5) * totals[-1] / size)]
    return rows, totals[-1] / size / importances[rows]


def _differentiate_weights(point: MarginalPoint) -> tuple[FloatArray, FloatArray]:
    """Return the first and second derivatives in eta of the total weight of each row's cases."""
    step, counts = _RELATIVE_STEP * point.predictor_scale, point.problem.case_counts
    above, below = (point.compute_curvatures(point.mode.eta + shift)[0] for shift in (step, -step))
    second = (above - 2 * point.mode.derivatives[1] + below) / step**2
    return counts * (above - below) / (2 * step), counts * second


def _compute_next_term(point: MarginalPoint, rows: IntArray, row_weights: FloatArray) -> float:
    """Return the second-order term, from the conditional covariances of the rows' predictors."""
    integrand, system, row_count = point.mode.integrand, point.mode.system, point.problem.row_count
    variances = point.predict_rows(point.problem)[1]
    first, second = _differentiate_weights(point)
    whitened = system.whiten_vectors(integrand.sum_scaled_rows(first * variances))
    term = (np.vdot(whitened, whitened) - second @ variances**2) / 8
    step = max(_CHUNK_SIZE // row_count, 1)
    for start in range(0, len(rows), step):
        chunk = slice(start, start + step)
        indicators = 1.0 * (rows[chunk, None] == np.arange(row_count))
        solved = system.substitute_back(
            system.whiten_vectors(integrand.sum_scaled_rows(indicators))
        )
        covariances = integrand.design.multiply_coefficients(
            integrand.scaling.multiply_vectors(solved)[0]
        )
        cubes = np.square(covariances) * covariances
        term += (row_weights[chunk] * first[rows[chunk]]) @ (cubes @ first) / 12
    return float(term)
