"""Finite coefficients for a training fold in which some diverge, as in a fixed-effects model."""

from dataclasses import replace

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.families.regression.newton import (
    maximise_likelihood,
    maximise_penalised_likelihood,
)
from whichmodel.families.regression.penalised.coordinates import orthonormalise_columns
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.marginal import evaluate_marginal
from whichmodel.families.regression.penalised.problem import PenalisedProblem


def penalise_separated_fold(
    training: PenalisedProblem, estimate: PenalisedEstimate, rank: int
) -> PenalisedEstimate:
    """Return `estimate`, with penalised coefficients in place of any that diverge.

    The random effects, and the curves in the fixed columns from `rank` on, are held as an offset.
    """
    distribution, counts = training.distribution, training.case_counts
    is_separated = estimate.separated or training.has_empty_level
    if not (is_separated or training.may_auxiliary_diverge(estimate.auxiliary)):
        return estimate
    offset = training.response.offset + estimate.coefficients[rank:] @ training.fixed[rank:]
    for grouping, modes in zip(training.groupings, estimate.modes, strict=True):
        offset = offset + (modes[grouping.levels].T * grouping.design).sum(axis=0)
    response = replace(training.response, offset=offset)
    q, to_columns = orthonormalise_columns(training.fixed[:rank], counts)
    matrices: list[FloatArray | None] = []
    converters: list[FloatArray] = []
    for design, is_constant in zip(
        training.auxiliary_designs, training.is_auxiliary_constant, strict=True
    ):
        matrix, converter = orthonormalise_columns(design, counts)
        matrices.append(None if is_constant else matrix)
        converters.append(np.eye(1) if is_constant else converter)
    solution = maximise_likelihood(q, distribution, response, None, matrices)
    if not (is_separated or solution.separated):
        return estimate
    solution = maximise_penalised_likelihood(q, distribution, response, solution, matrices)
    auxiliary = map(np.matmul, converters, solution.auxiliary_coefficients, strict=True)
    estimate = replace(
        estimate,
        coefficients=np.append(to_columns @ solution.coefficients, estimate.coefficients[rank:]),
        auxiliary=np.concatenate([np.empty(0), *auxiliary]),
        converged=estimate.converged or training.has_empty_level,
        separated=True,
    )
    marginal = evaluate_marginal(training, estimate.parameters, estimate.node_count)
    return replace(estimate, loglik=marginal.loglik)
