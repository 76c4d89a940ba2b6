"""Newton's method over the coefficients of all the predictors of a regression together.

The block of eta is factorised as in a GLM, and the others enter through their Schur complement,
so a sparse design stays sparse. Auxiliary parameters are unconstrained on the link scale, where a
boundary lies at infinity. Once the steps head for a parameter's `Limit`, it is fixed there.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.frequencies import average_cases, sum_cases, weight_rows
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.families.regression.auxiliary import project_auxiliary
from whichmodel.families.regression.convergence import (
    MAX_ITERATIONS,
    MIN_DIVERGENT_CHANGE,
    STALLED_DECREMENT,
    check_termination,
)
from whichmodel.families.regression.estimate import Solution
from whichmodel.families.regression.indicators import IndicatorMatrix, compute_gram_whitener
from whichmodel.families.regression.likelihood import RegressionLikelihood
from whichmodel.numerics.linear_algebra import compute_cholesky_whitener, is_positive_definite
from whichmodel.numerics.newton import (
    NewtonResult,
    NewtonStatus,
    backtrack_step,
    minimise_newton,
    solve_newton_step,
)

PRIOR_SD = 2.5
"""The standard deviation of the prior that keeps separated, standardised coefficients finite."""

_MAX_CHANGE = 3.0  # A longer step could land on the plateau that leads to a limit.
_MAX_STEP_TRIALS, _QUADRATIC_DECREMENT = 30, 1e-3
_MAX_PRECISION = 1e14
_LIMIT_TOLERANCE = 1e-7
_RESTART_PREDICTOR = 4.0
_MIN_SUBSAMPLE_ROWS, _MAX_SUBSAMPLE_ITERATIONS, _MIN_SAMPLED_SHARE = 2500, 15, 1 / 16


@dataclass(eq=False, slots=True)
class _Point:
    theta: FloatArray
    predictors: list[FloatArray | float]
    derivatives: JointDerivatives


@dataclass(eq=False, slots=True)
class _Step:
    direction: FloatArray
    decrement: float
    changes: dict[int, FloatArray | float]
    """The change in each free predictor. That of eta is relative to its scale."""
    predictors: list[FloatArray | float]
    max_change: float


@dataclass(eq=False)
class _JointProblem:
    """The descent, search and termination test of `minimise_newton`.

    Attributes:
        likelihood: The function to maximise.
        prior_means: By index, the constant towards which a weak prior shrinks each predictor.
        stops_for_limits: Whether to stop as soon as a constant parameter heads for its limit.
        is_degenerate: Set once the density of some row is becoming infinite.
    """

    likelihood: RegressionLikelihood
    prior_means: dict[int, FloatArray | float]
    stops_for_limits: bool = True
    is_degenerate: bool = False

    def evaluate_point(self, theta: FloatArray) -> _Point:
        distribution, response = self.likelihood.distribution, self.likelihood.response
        eta, auxiliary = self.likelihood.compute_predictors(theta)
        derivatives = distribution.compute_joint_derivatives(eta, response, auxiliary)
        point = _Point(theta, [eta, *auxiliary], derivatives)
        return self._add_prior(point) if self.prior_means else point

    def _add_prior(self, point: _Point) -> _Point:
        """Penalise each predictor's mean square, and so its standardised coefficients."""
        derivatives = point.derivatives
        precision = 1 / (PRIOR_SD**2 * self.likelihood.response.n_cases)
        log_density, scores = derivatives.log_density, list(derivatives.scores)
        for index, mean in self.prior_means.items():
            deviations = point.predictors[index] - mean
            log_density = log_density - precision / 2 * deviations**2
            scores[index] = scores[index] - precision * deviations

        def compute_curvature(j: int, k: int) -> FloatArray:
            return derivatives.get_curvature(j, k) + precision * (j == k and j in self.prior_means)

        return replace(point, derivatives=JointDerivatives(log_density, scores, compute_curvature))

    def compute_step(self, point: _Point) -> _Step | NewtonStatus:
        likelihood, derivatives = self.likelihood, point.derivatives
        curvature, rank = derivatives.get_curvature(0, 0), len(likelihood.q)
        gradient = likelihood.compute_gradient(derivatives)
        self.is_degenerate = self._is_density_unbounded(point, curvature)
        if self.is_degenerate or not np.isfinite(gradient).all():
            return NewtonStatus.NON_FINITE
        weights = weight_rows(curvature, likelihood.response.frequencies)
        whitener = compute_gram_whitener(likelihood.q, weights)
        cross, trailing = likelihood.compute_auxiliary_information(derivatives)
        for column in cross.T:
            column[:] = whitener @ column
        leading = whitener @ gradient[:rank]
        auxiliary_direction, decrement, _ = solve_newton_step(
            compute_cholesky_whitener(trailing - cross.T @ cross), gradient[rank:] - leading @ cross
        )
        direction = np.concatenate(
            [(leading - cross @ auxiliary_direction) @ whitener, auxiliary_direction]
        )
        changes = {j: likelihood.compute_predictor(direction, j) for j in likelihood.slices}
        changes[0] *= 2 / likelihood.distribution.compute_predictor_scale(point.predictors[1:])
        if not likelihood.distribution.is_unconstrained:
            changes[0] /= point.predictors[0]
        max_change = float(np.max([np.abs(values).max() for values in changes.values()]))
        decrement += float(leading @ leading)
        return _Step(direction, decrement, changes, point.predictors, max_change)

    def _is_density_unbounded(self, point: _Point, curvature: FloatArray) -> bool:
        distribution = self.likelihood.distribution
        if distribution.is_degenerate(point.predictors[1:]):
            return True
        if distribution.measure == "mass" or not distribution.is_unconstrained:
            return False
        unit = self.likelihood.response.typical_deviation if distribution.is_location_family else 1
        return bool(not unit or curvature.max() * unit**2 > _MAX_PRECISION)

    def take_step(self, point: _Point, step: _Step) -> _Point | NewtonStatus:
        frequencies, current = self.likelihood.response.frequencies, point.derivatives.log_density
        rounding_error = 1e-15 * sum_cases(np.abs(current), frequencies)
        excess = max(
            (
                np.max(np.abs(change) / (_MAX_CHANGE + np.abs(point.predictors[index])))
                for index, change in step.changes.items()
                if index or not self.likelihood.distribution.is_location_family
            ),
            default=1.0,
        )

        def try_step(step_size: float) -> _Point | None:
            trial = self.evaluate_point(point.theta + step_size / max(excess, 1) * step.direction)
            gain = sum_cases(trial.derivatives.log_density - current, frequencies)
            return trial if -rounding_error <= gain < np.inf else None

        # With large counts, the rounding error of the densities exceeds the gain of a last step.
        if step.decrement < _QUADRATIC_DECREMENT and step.max_change < MIN_DIVERGENT_CHANGE:
            rounding_error = _QUADRATIC_DECREMENT
        return backtrack_step(
            try_step, 3 if step.decrement < STALLED_DECREMENT else _MAX_STEP_TRIALS
        )

    def check_termination(self, step: _Step) -> NewtonStatus | None:
        if self.stops_for_limits and self.find_approached_limits(step):
            return NewtonStatus.UNBOUNDED
        return check_termination(step.decrement, step.max_change, len(self.likelihood.response.y))

    def find_approached_limits(self, step: _Step) -> list[int]:
        """Return the constant parameters whose maximum, by a quadratic model, is past their limit.

        Near a limit the log-likelihood is a quadratic in exp(-|predictor|). The Newton step is 1/2
        if its maximum is at the limit, and tends to 1 if it is beyond.
        """
        indices = []
        for index, change in step.changes.items():
            limit = self.likelihood.distribution.parameters[index].limit
            if limit is not None and isinstance(change, float):
                advance = change * np.sign(limit.predictor)
                is_near = step.predictors[index] / limit.predictor > 0.7
                if (0.9 < advance < 1.1 and step.decrement < 0.05) or (advance > 0 and is_near):
                    indices.append(index)
        return indices

    def solve(self, theta: FloatArray) -> NewtonResult[_Point, _Step]:
        start = self.evaluate_point(theta)
        return minimise_newton(
            start, self.compute_step, self.take_step, self.check_termination, MAX_ITERATIONS
        )


def maximise_jointly(likelihood: RegressionLikelihood, start: Solution, is_warm: bool) -> Solution:
    """Maximise `likelihood` from `start`, which `is_warm` says is already near the maximum."""
    theta = likelihood.join_coefficients(start.coefficients, start.auxiliary_coefficients)
    if not is_warm:
        theta = _improve_on_subsample(likelihood, theta)
    best = _solve_with_limits(likelihood, theta)
    solution = best.solution
    if likelihood.distribution.is_unimodal or (solution.converged and not solution.separated):
        return solution
    for restart in _iterate_restarts(likelihood, start):
        result = _solve_with_limits(likelihood, restart)
        is_better = result.loglik > best.loglik + _LIMIT_TOLERANCE or not best.solution.converged
        if result.solution.converged and is_better:
            best = result
    return best.solution


def _iterate_restarts(likelihood: RegressionLikelihood, start: Solution) -> Iterator[FloatArray]:
    """Yield a start at each submodel's maximum, so that none fits better than the whole model.

    A submodel has one parameter at its limit, which the start moves a little inside its range.
    """
    for index, parameter in enumerate(likelihood.distribution.parameters):
        if parameter.limit is None:
            continue
        submodel = replace(likelihood, boundary_indices=(index,))
        theta = submodel.join_coefficients(start.coefficients, start.auxiliary_coefficients)
        solution = _solve_with_limits(submodel, theta).solution
        blocks = list(solution.auxiliary_coefficients)
        for j in solution.boundary_indices:
            limit, matrix = (
                likelihood.distribution.parameters[j].limit,
                likelihood.auxiliary_matrices[j - 1],
            )
            assert limit is not None
            interior = np.sign(limit.predictor) * _RESTART_PREDICTOR
            (blocks[j - 1],) = project_auxiliary([interior], [matrix])
        yield likelihood.join_coefficients(solution.coefficients, blocks)


def maximise_with_prior(likelihood: RegressionLikelihood, start: Solution) -> Solution:
    """Return the finite posterior mode under a weak prior, centred on the averages of `start`."""
    response = likelihood.response
    theta = likelihood.join_coefficients(start.coefficients, start.auxiliary_coefficients)
    means: dict[int, FloatArray | float] = {
        index: average_cases(likelihood.compute_predictor(theta, index), response.frequencies)
        for index in likelihood.slices
    }
    means[0] = means[0] + response.offset
    if likelihood.distribution.is_location_family or not likelihood.distribution.is_unconstrained:
        del means[0]  # Its units are those of the outcome.
    problem = _JointProblem(likelihood, means, stops_for_limits=False)
    return replace(_build_solution(problem, problem.solve(theta)), separated=True)


def _improve_on_subsample(likelihood: RegressionLikelihood, theta: FloatArray) -> FloatArray:
    """Take the first, longest steps on a quarter of the rows, recursively, if they are enough."""
    n_rows = len(likelihood.response.y)
    n_sampled, is_dense = n_rows // 4, not isinstance(likelihood.q, IndicatorMatrix)
    is_enough = n_sampled >= max(_MIN_SUBSAMPLE_ROWS, 50 * len(theta))
    if not (is_enough and is_dense) or likelihood.response.frequencies is not None:
        return theta
    rows = np.sort(np.random.default_rng(0).choice(n_rows, n_sampled, replace=False, shuffle=False))
    sample = likelihood.take_rows(rows)
    pairs = zip(
        (sample.q, *sample.auxiliary_matrices),
        (likelihood.q, *likelihood.auxiliary_matrices),
        strict=True,
    )
    for sampled, q in pairs:  # A rare level may be missing from the sample.
        if not (isinstance(q, np.ndarray) and isinstance(sampled, np.ndarray)):
            continue
        if not is_positive_definite(sampled @ sampled.T - _MIN_SAMPLED_SHARE * (q @ q.T)):
            return theta

    def check_precision(step: _Step) -> NewtonStatus | None:
        """After such a step the error is below the sampling error. A diverging step is longer."""
        is_close = step.decrement < 10 * len(theta) and step.max_change < 0.8
        return NewtonStatus.CONVERGED if is_close else None

    problem = _JointProblem(sample, {})
    result = minimise_newton(
        problem.evaluate_point(_improve_on_subsample(sample, theta)),
        problem.compute_step,
        problem.take_step,
        check_precision,
        _MAX_SUBSAMPLE_ITERATIONS,
    )
    if not result.converged or result.step is None:
        return theta
    return result.point.theta + result.step.direction


class _Maximum(NamedTuple):
    solution: Solution
    loglik: float


def _solve_with_limits(likelihood: RegressionLikelihood, theta: FloatArray) -> _Maximum:
    problem = _JointProblem(likelihood, {})
    while True:
        result = problem.solve(theta)
        theta, step = result.point.theta, result.step
        if result.converged or step is None or problem.is_degenerate:
            break
        if (index := _find_attained_limit(problem, result)) is not None:
            theta = np.delete(theta, problem.likelihood.slices[index])
            boundary_indices = tuple(sorted((*problem.likelihood.boundary_indices, index)))
            problem = _JointProblem(replace(likelihood, boundary_indices=boundary_indices), {})
        elif problem.stops_for_limits and problem.find_approached_limits(step):
            problem.stops_for_limits = False
        else:
            break
    loglik = sum_cases(result.point.derivatives.log_density, likelihood.response.frequencies)
    return _Maximum(_build_solution(problem, result), loglik)


def _find_attained_limit(problem: _JointProblem, result: NewtonResult[_Point, _Step]) -> int | None:
    """Return a free predictor that can move to its limit without lowering the likelihood."""
    likelihood, point = problem.likelihood, result.point
    assert result.step is not None
    is_early = problem.stops_for_limits and problem.find_approached_limits(result.step)
    for index in is_early or likelihood.free_indices:
        limit = likelihood.distribution.parameters[index].limit
        if limit is None or not _spans_constant(likelihood.auxiliary_matrices[index - 1]):
            continue
        fixed = replace(likelihood, boundary_indices=(*likelihood.boundary_indices, index))
        theta = np.delete(point.theta, likelihood.slices[index])
        gains = fixed.compute_derivatives(theta).log_density - point.derivatives.log_density
        is_past = np.min(point.predictors[index] / limit.predictor) > 1
        if is_past or sum_cases(gains, likelihood.response.frequencies) > -_LIMIT_TOLERANCE:
            return index
    return None


def _spans_constant(q: FloatArray | None) -> bool:
    return q is None or bool(np.abs(q.sum(axis=1) @ q - 1).max() < 1e-6)


def _build_solution(problem: _JointProblem, result: NewtonResult[_Point, _Step]) -> Solution:
    likelihood, theta, step = problem.likelihood, result.point.theta, result.step
    is_stationary = step is not None and step.decrement < STALLED_DECREMENT
    converged = result.converged or (is_stationary and result.status is not NewtonStatus.NON_FINITE)
    divergent_indices: tuple[int, ...] = ()
    if step is not None and result.converged:
        theta = theta + step.direction
    elif step is not None and converged:
        divergent_indices = tuple(
            j for j, change in step.changes.items() if np.abs(change).max() > MIN_DIVERGENT_CHANGE
        )
    at_limits = project_auxiliary(
        likelihood.compute_predictors(theta)[1], likelihood.auxiliary_matrices
    )
    return Solution(
        theta[likelihood.slices[0]],
        tuple(
            theta[likelihood.slices[index]] if index in likelihood.slices else values
            for index, values in enumerate(at_limits, start=1)
        ),
        converged,
        separated=bool(divergent_indices),
        boundary_indices=likelihood.boundary_indices,
        divergent_indices=divergent_indices,
        is_degenerate=problem.is_degenerate,
    )
