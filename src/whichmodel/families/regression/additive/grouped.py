"""Smooths beside random effects.

REML selects the smoothness jointly with the groups' variances. The curves' penalised parts are then
an offset, and all else is estimated by maximum likelihood, as in any mixed model. So a smooth
without curvature gives exactly the model with a straight line.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from whichmodel.base.arrays import FloatArray
from whichmodel.families.regression.additive.fitting import summarise_estimate
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.fitting import fit_penalised
from whichmodel.families.regression.penalised.inference import compute_information
from whichmodel.families.regression.penalised.problem import PenalisedProblem
from whichmodel.families.regression.smooth.curves import SmoothEstimate
from whichmodel.families.regression.smooth.terms import split_blocks

_MIN_VARIANCE_RATIO = 1e-12  # Stands in for the zero variance of a straight line's curvature.


def fit_grouped_smooths(
    problem: PenalisedProblem, block_sizes: tuple[int, ...]
) -> tuple[PenalisedEstimate, SmoothEstimate]:
    """Fit `problem`, whose fixed columns end in blocks of `block_sizes`.

    The first result has a coefficient for every one of those columns.
    """
    fixed, blocks = split_blocks(problem.fixed, block_sizes)
    restricted = fit_penalised(replace(problem, fixed=fixed, blocks=blocks, restricted=True))
    penalised = np.concatenate(restricted.block_coefficients)
    estimate = fit_penalised(_move_to_offset(problem, penalised))
    coefficients = np.concatenate([estimate.coefficients, penalised])
    smooths = summarise_estimate(restricted, problem.distribution)
    estimate = replace(
        estimate,
        coefficients=coefficients,
        covariance=smooths.covariance,
        converged=estimate.converged and restricted.converged,
    )
    return estimate, replace(smooths, coefficients=coefficients)


def _move_to_offset(problem: PenalisedProblem, coefficients: FloatArray) -> PenalisedProblem:
    """Hold the last fixed columns at `coefficients`."""
    fixed, (columns,) = split_blocks(problem.fixed, (len(coefficients),))
    offset = problem.response.offset + coefficients @ columns
    return replace(problem, fixed=fixed, response=replace(problem.response, offset=offset))


def compute_grouped_information(
    problem: PenalisedProblem, estimate: PenalisedEstimate, rank: int
) -> FloatArray:
    """Return the information of `estimate.parameters`, whose first `rank` are not penalised.

    It is block diagonal, and gives the coefficients their Bayesian covariance under REML.
    """
    conditional = replace(estimate, coefficients=estimate.coefficients[:rank])
    others = compute_information(
        _move_to_offset(problem, estimate.coefficients[rank:]), conditional
    )
    variances = estimate.covariance.diagonal()
    floors = (variances == 0) * _MIN_VARIANCE_RATIO * variances[:rank].min(initial=variances.max())
    scales = np.sqrt(np.outer(variances + floors, variances + floors))
    leading = np.linalg.pinv((estimate.covariance + np.diag(floors)) / scales, hermitian=True)
    information: FloatArray = block_diag(leading / scales, others[rank:, rank:])
    return information
