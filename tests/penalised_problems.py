"""Simulated problems, and their marginal likelihoods by dense algebra."""

from dataclasses import replace

import numpy as np
from scipy import linalg, optimize

from whichmodel.distributions.registry import create_distribution
from whichmodel.distributions.response import Response
from whichmodel.distributions.zeros import ZeroInflated
from whichmodel.families.regression.penalised.problem import Grouping, PenalisedProblem

# Each grouping is (level count, term sizes). The second entry has the widths of the blocks.
STRUCTURES = {
    "intercept": ([(12, (1,))], []),
    "slopes": ([(10, (2,))], []),
    "uncorrelated": ([(10, (1, 1))], []),
    "crossed": ([(5, (1,)), (12, (1,)), (4, (1,))], []),
    "crossed_slopes": ([(6, (2,)), (9, (2, 1))], []),
    "blocks": ([], [5, 3]),
    "everything": ([(9, (2,)), (5, (1,))], [4]),
}


def simulate_problem(structure, family="gaussian", link=None, seed=0, row_count=120, **changes):
    """Draw a problem with an offset. A `family` that ends in "+zeros" is zero-inflated."""
    rng = np.random.default_rng(seed)
    grouping_shapes, block_widths = STRUCTURES[structure]

    def draw_design(width):
        return np.vstack([np.ones(row_count), rng.normal(0.3, 1, (width - 1, row_count))])

    fixed, offset = draw_design(3), rng.normal(0, 0.1, row_count)
    groupings = tuple(
        Grouping(rng.integers(count, size=row_count), count, draw_design(sum(sizes)), sizes)
        for count, sizes in grouping_shapes
    )
    blocks = tuple(rng.normal(size=(width, row_count)) / width for width in block_widths)
    eta = np.array([0.6, 0.3, 0]) @ fixed + offset
    for grouping in groupings:
        effects = rng.normal(0, 0.5, (len(grouping.design), grouping.level_count))
        eta += (effects[:, grouping.levels] * grouping.design).sum(axis=0)
    for block in blocks:
        eta += rng.normal(size=len(block)) @ block
    distribution = create_distribution(family.removesuffix("+zeros"), link)
    weights = 1.0
    if distribution.weight_type != "frequency":
        weights = rng.integers(1, 5, row_count).astype(float)
    true_auxiliary = [-0.5 if distribution.is_location_family else 1.0, 1.5]
    true_auxiliary = true_auxiliary[: len(distribution.parameters) - 1]
    y = distribution.sample_response(eta, weights, true_auxiliary, rng)
    auxiliary = ()
    if family.endswith("+zeros"):
        auxiliary = (*[fixed[:1]] * len(true_auxiliary), fixed[:2])
        distribution, y = ZeroInflated(distribution), y * (rng.random(row_count) > 0.25)
    response = Response(y, weights, offset)
    problem = PenalisedProblem(distribution, response, fixed, groupings, blocks, auxiliary)
    return replace(problem, **changes)


def draw_parameters(problem, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 0.6, problem.parameter_count)


def build_scaled_columns(problem, factor):
    """Return ZT as a dense matrix of shape (variable, row), in the problem's order."""
    parts = []
    for grouping, effects in zip(problem.groupings, problem.effect_slices, strict=False):
        indicators = np.eye(grouping.level_count)[:, grouping.levels]
        parts.append(linalg.khatri_rao(indicators, factor[effects, effects].T @ grouping.design))
    scales = factor.diagonal()[len(factor) - len(problem.blocks) :]
    return np.vstack([*parts, *map(np.multiply, problem.blocks, scales, strict=True)])


def compute_normal_covariance(problem, parameters):
    _, (log_deviation,), factor = problem.split_parameters(parameters)
    columns = build_scaled_columns(problem, factor)
    variances = np.exp(2 * log_deviation) / problem.response.weights * np.ones(problem.row_count)
    return columns.T @ columns + np.diag(variances)


def compute_normal_loglik(problem, parameters):
    """Return the multivariate normal log density, or Harville's restricted one."""
    covariance, fixed = compute_normal_covariance(problem, parameters), problem.fixed
    residuals = problem.response.y - problem.response.offset - parameters[: len(fixed)] @ fixed
    deviance = np.linalg.slogdet(2 * np.pi * covariance)[1]
    deviance += residuals @ np.linalg.solve(covariance, residuals)
    if problem.restricted:
        information = fixed @ np.linalg.solve(covariance, fixed.T)
        deviance += np.linalg.slogdet(information / (2 * np.pi))[1]
    return -deviance / 2


def compute_dense_laplace(problem, parameters):
    """Return the Laplace approximation, with the mode from SciPy's root finder."""
    coefficients, auxiliary, factor = problem.split_parameters(parameters)
    distribution, response = problem.distribution, problem.response
    auxiliary, columns = problem.predict_auxiliary(auxiliary), build_scaled_columns(problem, factor)
    penalties = np.ones(len(columns))
    if problem.restricted:
        columns, penalties = np.vstack([columns, problem.fixed]), [*penalties, 0, 0, 0]
    offset = coefficients @ problem.fixed + response.offset

    def compute_loss(variables):
        eta = offset + variables @ columns
        loss = -distribution.compute_log_density(eta, response, auxiliary).sum()
        return loss + np.dot(penalties, variables**2) / 2

    def differentiate(variables):
        eta = offset + variables @ columns
        scores, weights = distribution.compute_derivatives(eta, response, auxiliary)
        hessian = columns * weights @ columns.T + np.diag(penalties)
        return penalties * variables - columns @ scores, hessian

    start = optimize.minimize(
        compute_loss, np.zeros(len(columns)), jac=lambda x: differentiate(x)[0], method="L-BFGS-B"
    ).x
    mode = optimize.root(differentiate, start, jac=True, tol=1e-12).x
    constant = problem.restricted * len(problem.fixed) * np.log(2 * np.pi)
    return -compute_loss(mode) + (constant - np.linalg.slogdet(differentiate(mode)[1])[1]) / 2
