"""Maximum likelihood for one regression on an orthonormal design `q`.

A GLM needs only the derivatives in eta. `joint_newton` extends the step to several predictors.
"""

from dataclasses import dataclass, replace

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.frequencies import sum_cases, weight_rows
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Auxiliary, Response
from whichmodel.families.regression.auxiliary import (
    AuxiliaryMatrices,
    project_auxiliary,
    select_auxiliary_matrices,
)
from whichmodel.families.regression.convergence import (
    MAX_ITERATIONS,
    STALLED_DECREMENT,
    check_termination,
)
from whichmodel.families.regression.estimate import Solution
from whichmodel.families.regression.indicators import Matrix, compute_gram_whitener
from whichmodel.families.regression.joint_newton import maximise_jointly, maximise_with_prior
from whichmodel.families.regression.likelihood import RegressionLikelihood
from whichmodel.numerics.newton import (
    NewtonStatus,
    backtrack_step,
    minimise_newton,
    solve_newton_step,
)

_MAX_STEP_TRIALS = 60
# Both are relative to the mean count.
_BARRIER_FRACTIONS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)
_ZERO_MEAN_FRACTION = 1e-6


def maximise_likelihood(
    q: Matrix,
    distribution: Distribution,
    response: Response,
    start: Solution | None,
    auxiliary_matrices: AuxiliaryMatrices | None = None,
) -> Solution:
    """Maximise over the coefficients of every predictor, from `start` if it is given.

    Without `auxiliary_matrices`, which must be orthonormal, the auxiliary parameters are constant.
    """
    likelihood = _build_likelihood(q, distribution, response, auxiliary_matrices)
    with np.errstate(all="ignore"):
        solution = start or _compute_initial_solution(likelihood)
        if not is_plain_glm(distribution):
            return maximise_jointly(likelihood, solution, is_warm=start is not None)
        if distribution.is_unconstrained or response.y.all():
            solution = _maximise_alternately(q, distribution, response, response, solution)
        else:
            solution = _maximise_with_barrier(q, distribution, response, solution)
    limit = distribution.parameters[-1].limit
    if limit is not None and solution.get_auxiliary() == (limit.predictor,):
        return replace(solution, boundary_indices=(1,))
    return solution


def is_plain_glm(distribution: Distribution) -> bool:
    """Return whether the coefficients of eta and a constant dispersion can be fitted in turn."""
    is_constant = len(distribution.parameters) <= 2 and not distribution.has_varying_dispersion
    return distribution.is_glm and is_constant


def can_warm_start(distribution: Distribution, solution: Solution) -> bool:
    """Return whether another fit that starts at `solution` reaches the same maximum as ever."""
    if not (distribution.is_unimodal and solution.converged) or solution.separated:
        return False
    if solution.boundary_indices:  # The joint solver finds no slope there.
        return is_plain_glm(distribution)
    return all(abs(values[0]) < np.inf for values in solution.auxiliary_coefficients if len(values))


def maximise_penalised_likelihood(
    q: Matrix,
    distribution: Distribution,
    response: Response,
    solution: Solution,
    auxiliary_matrices: AuxiliaryMatrices | None = None,
) -> Solution:
    """Return finite coefficients in place of the separated `solution`."""
    likelihood = _build_likelihood(q, distribution, response, auxiliary_matrices)
    with np.errstate(all="ignore"):
        start = _compute_initial_solution(likelihood)
        if not is_plain_glm(distribution):
            return maximise_with_prior(likelihood, start)
        start = Solution(start.coefficients, solution.auxiliary_coefficients)
        return _maximise_firth_likelihood(q, distribution, response, start)


def _build_likelihood(
    q: Matrix, distribution: Distribution, response: Response, matrices: AuxiliaryMatrices | None
) -> RegressionLikelihood:
    if matrices is None:
        matrices = select_auxiliary_matrices(distribution, q, {})
    return RegressionLikelihood(distribution, response, q, matrices)


def _maximise_with_barrier(
    q: Matrix, distribution: Distribution, response: Response, solution: Solution
) -> Solution:
    """Find a maximum at which the mean of a zero count may be zero, as with the identity link.

    Newton steps stall at that bound. Adding a pseudo-count to each zero is a logarithmic barrier,
    and the maximum is the limit as the pseudo-count vanishes.
    """
    mean_count = distribution.estimate_marginal_mean(response)
    for fraction in _BARRIER_FRACTIONS:
        augmented = replace(response, y=response.y + (response.y == 0) * fraction * mean_count)
        solution = _maximise_alternately(q, distribution, response, augmented, solution)
    means = distribution.compute_mean(solution.coefficients @ q + response.offset)
    return replace(solution, separated=bool(means.min() < _ZERO_MEAN_FRACTION * mean_count))


def _maximise_alternately(
    q: Matrix,
    distribution: Distribution,
    response: Response,
    augmented: Response,
    solution: Solution,
) -> Solution:
    """Fit the coefficients to `augmented` and the dispersion to `response`, in turn.

    The two are orthogonal parameters, so a few rounds suffice.
    """
    for _ in range(MAX_ITERATIONS):
        solution = _run_newton_iterations(q, distribution, augmented, solution)
        if distribution.dispersion_name is None or not solution.converged:
            return solution
        eta = solution.coefficients @ q + response.offset
        (previous_dispersion,) = solution.get_auxiliary()
        dispersion = distribution.estimate_dispersion(eta, response, previous_dispersion)
        solution = replace(solution, auxiliary_coefficients=(np.array([dispersion]),))
        if not 1e-6 < abs(dispersion - previous_dispersion) < np.inf:
            return solution
    return replace(solution, converged=False)


def _maximise_firth_likelihood(
    q: Matrix, distribution: Distribution, response: Response, solution: Solution
) -> Solution:
    """Apply Firth's (1993) penalty, from `solution`, whose dispersion is held fixed.

    Each case gains half its leverage of each extreme outcome, which is exactly that penalty for the
    logit link and for the Poisson's log link.
    """
    frequencies, auxiliary = response.frequencies, solution.get_auxiliary()
    leverages: FloatArray = (q**2).sum(axis=0) / (1 if frequencies is None else frequencies)
    for _ in range(MAX_ITERATIONS):
        augmented = distribution.add_pseudo_observations(response, leverages)
        solution = _run_newton_iterations(q, distribution, augmented, solution)
        eta = solution.coefficients @ q + response.offset
        hessian_weights = np.abs(distribution.compute_derivatives(eta, response, auxiliary)[1])
        whitened = compute_gram_whitener(q, weight_rows(hessian_weights, frequencies)) @ q
        previous_leverages, leverages = leverages, hessian_weights * (whitened**2).sum(axis=0)
        if weight_rows(np.abs(leverages - previous_leverages), frequencies).max() < 1e-6:
            break
    return replace(solution, separated=True)


def _compute_initial_solution(likelihood: RegressionLikelihood) -> Solution:
    """Project the initial predictor on `q`, or a constant if that would give an invalid mean."""
    q, distribution, response = likelihood.q, likelihood.distribution, likelihood.response
    eta = distribution.compute_initial_predictor(response)
    coefficients = q @ (eta - response.offset)
    if not distribution.is_unconstrained and (coefficients @ q + response.offset).min() <= 0:
        coefficients = q @ np.full(len(eta), eta.mean() - np.min(response.offset))
    if not likelihood.auxiliary_matrices:
        return Solution(coefficients)
    auxiliary = distribution.compute_initial_auxiliary(coefficients @ q + response.offset, response)
    return Solution(coefficients, project_auxiliary(auxiliary, likelihood.auxiliary_matrices))


@dataclass(eq=False, slots=True)
class _Point:
    coefficients: FloatArray
    eta: FloatArray
    score: FloatArray
    hessian_weights: FloatArray


@dataclass(eq=False, slots=True)
class _Step:
    direction: FloatArray
    decrement: float
    eta_change: FloatArray
    max_eta_change: float
    """Relative to eta, if eta must stay positive."""


@dataclass(eq=False, slots=True)
class _CoefficientProblem:
    """The descent and search of `minimise_newton`, for the coefficients at a fixed dispersion."""

    q: Matrix
    distribution: Distribution
    response: Response
    auxiliary: Auxiliary

    def evaluate_point(self, coefficients: FloatArray, eta: FloatArray) -> _Point:
        response, frequencies = self.response, self.response.frequencies
        score, curvature = self.distribution.compute_derivatives(eta, response, self.auxiliary)
        return _Point(
            coefficients, eta, weight_rows(score, frequencies), weight_rows(curvature, frequencies)
        )

    def compute_step(self, point: _Point) -> _Step:
        whitener = compute_gram_whitener(self.q, point.hessian_weights)
        direction, decrement, _ = solve_newton_step(whitener, self.q @ point.score)
        eta_change = direction @ self.q
        scaled = eta_change if self.distribution.is_unconstrained else eta_change / point.eta
        return _Step(direction, decrement, eta_change, float(max(scaled.max(), -scaled.min())))

    def take_step(self, point: _Point, step: _Step) -> _Point | NewtonStatus:
        """Return the next point. The likelihood is evaluated only if the step might overshoot."""
        trial = self.evaluate_point(
            point.coefficients + step.direction, point.eta + step.eta_change
        )
        if self.distribution.is_unconstrained and (
            step.max_eta_change < 0.5 or 0 <= trial.score @ step.eta_change < np.inf
        ):
            return trial
        step_size = self._find_step_size(point.eta, step.eta_change)
        if isinstance(step_size, NewtonStatus):
            return step_size
        if step_size == 1:
            return trial
        return self.evaluate_point(
            point.coefficients + step_size * step.direction, point.eta + step_size * step.eta_change
        )

    def _find_step_size(self, eta: FloatArray, eta_change: FloatArray) -> float | NewtonStatus:
        """Return the largest of 1, 1/2, 1/4, ... that does not decrease the likelihood."""
        compute_log_kernel = self.distribution.compute_log_kernel
        frequencies = self.response.frequencies
        current = compute_log_kernel(eta, self.response, self.auxiliary)
        rounding_error = 1e-15 * sum_cases(np.abs(current), frequencies)

        def try_step(step_size: float) -> float | None:
            trial = compute_log_kernel(eta + step_size * eta_change, self.response, self.auxiliary)
            return step_size if sum_cases(trial - current, frequencies) >= -rounding_error else None

        return backtrack_step(try_step, _MAX_STEP_TRIALS)


def _check_termination(step: _Step) -> NewtonStatus | None:
    return check_termination(step.decrement, step.max_eta_change, len(step.eta_change))


def _run_newton_iterations(
    q: Matrix, distribution: Distribution, response: Response, start: Solution
) -> Solution:
    """Maximise over the coefficients, with the dispersion fixed at that of `start`."""
    problem = _CoefficientProblem(q, distribution, response, start.get_auxiliary())
    result = minimise_newton(
        problem.evaluate_point(start.coefficients, start.coefficients @ q + response.offset),
        problem.compute_step,
        problem.take_step,
        _check_termination,
        MAX_ITERATIONS,
    )
    coefficients, step = result.point.coefficients, result.step
    assert step is not None
    if result.status is NewtonStatus.CONVERGED:
        return Solution(coefficients + step.direction, start.auxiliary_coefficients)
    if result.status is NewtonStatus.UNBOUNDED:
        return Solution(coefficients, start.auxiliary_coefficients, separated=True)
    converged = result.status is NewtonStatus.STALLED and step.decrement < STALLED_DECREMENT
    return Solution(coefficients, start.auxiliary_coefficients, converged)
