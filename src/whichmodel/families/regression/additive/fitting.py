"""The REML fit of one additive model, as a `Solution` whose likelihood is not penalised."""

from dataclasses import replace

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import InputError
from whichmodel.core.frequencies import average_cases, weight_rows
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Response
from whichmodel.families.regression.additive.degrees_of_freedom import compute_smoothing_correction
from whichmodel.families.regression.auxiliary import (
    OptionMatrices,
    compute_auxiliary,
    select_auxiliary_matrices,
)
from whichmodel.families.regression.estimate import Solution
from whichmodel.families.regression.newton import maximise_likelihood
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.fitting import fit_penalised
from whichmodel.families.regression.penalised.problem import PenalisedProblem
from whichmodel.families.regression.smooth.curves import SmoothEstimate
from whichmodel.families.regression.smooth.terms import split_blocks
from whichmodel.numerics.linear_algebra import compute_weighted_gram

# No link reaches its bound, to the solver's precision, while the predictor varies by less.
_MIN_SEPARATED_RANGE = 4.0
_MIN_CERTAIN_LOG_MASS = -0.01
_EXACT_FIT_TOLERANCE = 1e-13


def fit_smooths(
    q: FloatArray,
    block_sizes: tuple[int, ...],
    distribution: Distribution,
    response: Response,
    option_matrices: OptionMatrices,
) -> tuple[Solution, SmoothEstimate]:
    """Fit `q`, whose orthonormal, unpenalised vectors are followed by blocks of `block_sizes`.

    A Gaussian solution has the variance that maximises the likelihood of its residuals, as least
    squares does. Other auxiliary parameters keep their REML estimates.

    Raises:
        InputError: The family has several formula predictors, there are too few rows, or the
            unpenalised columns reproduce the outcome.
        FitError: The likelihood is not finite.
    """
    fixed, blocks = split_blocks(q, block_sizes)
    if any(parameter.option == "formula" for parameter in distribution.parameters[1:]):
        raise InputError(
            f"s() is not supported in a {distribution.label} regression.",
            hint="Use a spline of fixed size, such as ns(x, 4).",
        )
    if response.n_cases < len(fixed) + 2:
        raise InputError(
            f"A smooth needs at least 2 more rows ({response.n_cases:,}) than the model has "
            f"unpenalised coefficients ({len(fixed):,})."
        )
    if distribution.supports_least_squares:
        return _fit_gaussian(q, block_sizes, distribution, response)
    matrices = select_auxiliary_matrices(distribution, fixed, option_matrices)
    designs = tuple(np.ones((1, q.shape[1])) if matrix is None else matrix for matrix in matrices)
    problem = PenalisedProblem(distribution, response, fixed, (), blocks, designs, restricted=True)
    estimate = fit_penalised(problem)
    coefficients = np.concatenate([estimate.coefficients, *estimate.block_coefficients])
    auxiliary = tuple(estimate.auxiliary[entries] for entries in problem.auxiliary_slices)
    boundary_indices = tuple(
        index
        for index, (parameter, values) in enumerate(
            zip(distribution.parameters[1:], auxiliary, strict=True), start=1
        )
        if parameter.limit is not None and np.all(values == parameter.limit.predictor)
    )
    solution = Solution(coefficients, auxiliary, estimate.converged, False, boundary_indices)
    eta = coefficients @ q
    if problem.has_empty_level:
        solution = replace(solution, separated=True, converged=True)
    elif distribution.is_unconstrained and np.ptp(eta) > _MIN_SEPARATED_RANGE:
        # The penalty keeps the blocks finite, unless a curve separates all rows and it vanishes.
        auxiliary_values = compute_auxiliary(auxiliary, matrices)
        log_masses = distribution.compute_log_density(
            eta + response.offset, response, auxiliary_values
        )
        is_certain = distribution.measure == "mass" and log_masses.min() > _MIN_CERTAIN_LOG_MASS
        unpenalised = maximise_likelihood(fixed, distribution, response, None, matrices)
        if is_certain or (unpenalised.separated and unpenalised.divergent_indices in ((), (0,))):
            solution = replace(solution, separated=True, converged=True)
    if not solution.separated and problem.may_auxiliary_diverge(estimate.auxiliary):
        offset = response.offset + eta - estimate.coefficients @ fixed
        conditional = maximise_likelihood(
            fixed, distribution, replace(response, offset=offset), None, matrices
        )
        if conditional.separated:
            indices = conditional.divergent_indices
            solution = replace(solution, separated=True, converged=True, divergent_indices=indices)
    return solution, summarise_estimate(estimate, distribution)


def summarise_estimate(estimate: PenalisedEstimate, distribution: Distribution) -> SmoothEstimate:
    """Return the part of the REML `estimate` that describes its dense columns."""
    return SmoothEstimate(
        np.concatenate([estimate.coefficients, *estimate.block_coefficients]),
        estimate.covariance,
        estimate.block_scales,
        estimate.block_edfs,
        compute_smoothing_correction(estimate),
        float(np.exp(2 * estimate.auxiliary[0])) if distribution.supports_least_squares else 1.0,
    )


def _fit_gaussian(
    q: FloatArray, block_sizes: tuple[int, ...], distribution: Distribution, response: Response
) -> tuple[Solution, SmoothEstimate]:
    """Fit the residuals on the unpenalised vectors, so that a large mean costs no precision."""
    rank, target = len(q) - sum(block_sizes), response.y - response.offset
    projection = q[:rank] @ target
    residuals = target - projection @ q[:rank]
    if not np.linalg.norm(residuals) > _EXACT_FIT_TOLERANCE * np.linalg.norm(target):
        raise InputError(
            "The model reproduces the outcome exactly, so the likelihood is unbounded.",
            hint="Check for a constant outcome, or a predictor computed from the outcome.",
        )
    rows, reduced = q, replace(response, y=residuals, offset=0.0)
    if len(residuals) > 2 * len(q):
        rows, reduced = _compress_rows(q, reduced)
    fixed, blocks = split_blocks(rows, block_sizes)
    problem = PenalisedProblem(distribution, reduced, fixed, (), blocks, restricted=True)
    estimate = fit_penalised(problem)
    estimate = replace(estimate, coefficients=estimate.coefficients + projection)
    coefficients = np.concatenate([estimate.coefficients, *estimate.block_coefficients])
    squares = np.square(target - coefficients @ q) * response.weights
    log_deviation = np.log([average_cases(squares, response.frequencies)]) / 2
    return Solution(coefficients, (log_deviation,), estimate.converged), summarise_estimate(
        estimate, distribution
    )


def _compress_rows(q: FloatArray, response: Response) -> tuple[FloatArray, Response]:
    """Return a few rows with the same cross-products, and a row of zeros for all other cases."""
    weights = weight_rows(np.full(len(response.y), response.weights), response.frequencies)
    gram = q @ q.T if (weights == 1).all() else compute_weighted_gram(q, weights)
    products = q @ (weights * response.y)
    gram = np.block([[gram, products[:, None]], [products, weights @ np.square(response.y)]])
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(norms, norms))
    root = np.pad(norms[:, None] * eigenvectors * np.sqrt(eigenvalues.clip(0)), ((0, 0), (0, 1)))
    root[gram.diagonal() == 0] = 0
    frequencies = np.append(np.ones(len(gram), dtype=np.int64), response.n_cases - len(gram))
    return root[:-1], Response(root[-1], frequencies=frequencies)
