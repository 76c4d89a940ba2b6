"""What follows from a `PenalisedEstimate`: its information, and the densities of new rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.families.regression.penalised.coordinates import (
    FactorCoordinates,
    orthonormalise_columns,
)
from whichmodel.families.regression.penalised.cross_products import apply_level_blocks
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.marginal import MarginalPoint, evaluate_marginal
from whichmodel.families.regression.penalised.modes import Integrand
from whichmodel.families.regression.penalised.problem import (
    Grouping,
    PenalisedProblem,
    build_slices,
)
from whichmodel.numerics.finite_differences import approximate_jacobian

_DIFFERENCE_STEP = 1e-3
_PREDICTIVE_NODE_COUNT = 43


@np.errstate(all="ignore")
def compute_information(problem: PenalisedProblem, estimate: PenalisedEstimate) -> FloatArray:
    """Return the observed information of `estimate.parameters`, for an unrestricted `problem`.

    The analytic gradient is differenced along directions that are whitened, so that the accuracy
    depends on the units of no column. A parameter at its distribution's limit has no information.
    """
    parameters, counts = estimate.parameters, problem.case_counts
    mode = evaluate_marginal(problem, parameters).mode
    weights = counts * max(np.abs(mode.derivatives[1]).mean(), 1e-300)
    directions, start = np.zeros((len(parameters), len(parameters))), 0
    designs = [
        (problem.fixed, weights),
        *((design, counts) for design in problem.auxiliary_designs),
    ]
    for design, row_weights in designs:
        part = slice(start, start := start + len(design))
        directions[part, part] = orthonormalise_columns(design, row_weights)[1]
    # Whitening mixes the rows of a factor. Entries above the diagonal must remain zero.
    whitener = FactorCoordinates.from_problem(problem, weights).whitener
    rows, columns = problem.factor_mask.nonzero()
    directions[start:, start:] = whitener.T[rows[:, None], rows] * (columns[:, None] == columns)
    directions[start:, start:] /= 10

    def compute_gradient(vector: FloatArray) -> FloatArray:
        moved = Integrand(problem, mode.integrand.design, vector).find_mode(mode)
        return MarginalPoint(moved, estimate.node_count).gradient @ directions

    whitened = approximate_jacobian(compute_gradient, parameters, _DIFFERENCE_STEP, directions)
    inverse = np.linalg.inv(directions)
    return -inverse.T @ (whitened + whitened.T) @ inverse / 2


def compute_predictive_log_density(
    new: PenalisedProblem, estimate: PenalisedEstimate, mean: FloatArray, variance: FloatArray
) -> FloatArray:
    """Return the log density of one case of each row of `new`, with a normal eta integrated out.

    `mean` and `variance` are those of eta, from `MarginalPoint.predict_rows`.
    """
    deviations = np.sqrt(np.maximum(variance, 0))[None]
    grouping = Grouping(np.arange(new.row_count), new.row_count, deviations, (1,))
    single_cases = replace(new, response=replace(new.response, frequencies=None))
    problem = single_cases.replace_columns(mean, grouping)
    node_count = _PREDICTIVE_NODE_COUNT if problem.supports_quadrature else 1
    point = evaluate_marginal(problem, np.append(estimate.auxiliary, 1.0), node_count)
    return point.compute_row_logliks()


def evaluate_new_groups(
    problem: PenalisedProblem, row_sets: Sequence[IntArray], estimates: Sequence[PenalisedEstimate]
) -> list[FloatArray]:
    """Return the marginal log-likelihood of each of `row_sets` under its own estimate, by row.

    The sets become the independent parts of one problem, whose columns carry their parameters.
    That problem has only the levels that occur in them. It must have no blocks.
    """
    if not row_sets:
        return []
    if len(row_sets) > 1 and len(problem.groupings) > 1:  # Their dense parts would add up.
        pairs = zip(row_sets, estimates, strict=True)
        return [evaluate_new_groups(problem, [rows], [estimate])[0] for rows, estimate in pairs]
    sizes = [len(rows) for rows in row_sets]
    stacked = problem.take_rows(np.concatenate(row_sets))
    set_indices = np.repeat(np.arange(len(sizes)), sizes)
    coefficients = np.array([estimate.coefficients for estimate in estimates])[set_indices]
    auxiliary = np.array([estimate.auxiliary for estimate in estimates])[set_indices]
    factors = np.array([estimate.factor for estimate in estimates])
    groupings = []
    for grouping, effects in zip(stacked.groupings, problem.effect_slices, strict=True):
        keys = set_indices * grouping.level_count + grouping.levels
        labels, levels = np.unique(keys, return_inverse=True)
        design = apply_level_blocks(factors[:, effects, effects].mT, set_indices, grouping.design)
        groupings.append(Grouping(levels, len(labels), design, grouping.term_sizes))
    offset = np.vecdot(coefficients, stacked.fixed.T) + stacked.response.offset
    predictors = tuple(
        np.vecdot(auxiliary[:, part], design.T)[None]
        for part, design in zip(stacked.auxiliary_slices, stacked.auxiliary_designs, strict=True)
    )
    joined = replace(stacked.replace_columns(offset, *groupings), auxiliary=predictors)
    parameters = np.append(np.ones(len(predictors)), np.eye(factors.shape[1])[problem.factor_mask])
    node_count = max(estimate.node_count for estimate in estimates)
    values = evaluate_marginal(joined, parameters, node_count).compute_row_logliks()
    return [values[part] for part in build_slices(sizes)]
