"""Many small minimisations within bounds, advanced together by a quasi-Newton method.

A restart, or one model of a search, is a *run*. Each iteration evaluates all unfinished runs in one
call, so the cost of the interpreter is paid per iteration and not per run. The Hessians are
computed at intervals and at the end, and are updated by BFGS in between.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray

_TOLERANCE = 1e-6
_GRADIENT_STEP = 1e-6
_HESSIAN_STEP = 1e-4
_BACKTRACKING_SIZES = np.array([0.3, 0.1, 1e-2, 1e-3])
_MIN_RELATIVE_CURVATURE = 1e-10
_MIN_HESSIAN_INTERVAL = 6
_MAX_STALLED_REDUCTION = 0.01
"""A run whose line search fails has converged if it predicts a smaller reduction than this."""


class BatchObjective(ABC):
    """Functions of equally many parameters, each of which has a scale of about 1.

    In every method, `points` has shape (point, parameter), `runs` has the run that each point
    belongs to, and `values` is the objective at `points`. The default derivatives are forward
    differences, so the objective must extend slightly beyond the upper bounds.
    """

    max_step: float = 1.0
    """The largest change of a parameter in one iteration."""

    @abstractmethod
    def compute_values(self, points: FloatArray, runs: IntArray) -> FloatArray:
        """Return the objective at each point, which is inf or NaN if the point is infeasible."""

    def compute_gradients(
        self, points: FloatArray, runs: IntArray, values: FloatArray
    ) -> FloatArray:
        """Return the gradients, shape (point, parameter)."""
        displaced = self._evaluate_around(points, runs, _GRADIENT_STEP * np.eye(points.shape[1]))
        return (displaced - values[:, None]) / _GRADIENT_STEP

    def compute_hessians(
        self, points: FloatArray, runs: IntArray, values: FloatArray
    ) -> FloatArray:
        """Return the Hessians or approximations to them, shape (point, parameter, parameter)."""
        size = points.shape[1]
        displacements, pair_indices = _build_hessian_stencil(size)
        changes = self._evaluate_around(points, runs, displacements) - values[:, None]
        singles = changes[:, :size]
        return (changes[:, pair_indices] - singles[:, None] - singles[..., None]) / _HESSIAN_STEP**2

    def compute_tolerances(self, runs: IntArray, values: FloatArray) -> FloatArray | float:
        """Return the predicted reduction below which each of `runs` has converged."""
        return _TOLERANCE

    def normalise_points(self, points: FloatArray, runs: IntArray) -> FloatArray:
        """Return points of equal value that are better conditioned, or else `points` itself."""
        return points

    def _evaluate_around(
        self, points: FloatArray, runs: IntArray, displacements: FloatArray
    ) -> FloatArray:
        displaced = (points[:, None] + displacements).reshape(-1, points.shape[1])
        values = self.compute_values(displaced, runs.repeat(len(displacements)))
        return values.reshape(len(points), -1)


@cache
def _build_hessian_stencil(size: int) -> tuple[FloatArray, IntArray]:
    """Return steps along each axis and each pair of axes, and the index of each pair's step."""
    axes, (rows, columns) = _HESSIAN_STEP * np.eye(size), np.triu_indices(size)
    pair_indices = np.empty((size, size), dtype=np.intp)
    pair_indices[rows, columns] = pair_indices[columns, rows] = size + np.arange(len(rows))
    return np.vstack([axes, axes[rows] + axes[columns]]), pair_indices


@dataclass(frozen=True, eq=False)
class BatchResult:
    """The last point of each run, the objective there (inf if infeasible), and its status."""

    points: FloatArray
    values: FloatArray
    converged: BoolArray


def minimise_batch(
    objective: BatchObjective,
    starts: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    max_iterations: int = 300,
) -> BatchResult:
    """Minimise `objective` from each row of `starts`, shape (run, parameter).

    `lower` and `upper` broadcast against `starts`. A run has converged when a freshly computed
    Hessian predicts a reduction below its tolerance. Floating-point warnings are suppressed.
    """
    lower, upper = np.broadcast_to(lower, starts.shape), np.broadcast_to(upper, starts.shape)
    with np.errstate(all="ignore"):
        state = _BatchState(objective, np.clip(starts, lower, upper), lower, upper)
        runs: IntArray = np.flatnonzero(np.isfinite(state.values))
        if not starts.shape[1]:
            state.converged[runs] = True
        elif len(runs):
            state.gradients[runs] = state.compute_gradients(runs)
            for _ in range(max_iterations):
                if not len(runs := state.advance_runs(runs)):
                    break
    values = np.where(np.isfinite(state.values), state.values, np.inf)
    return BatchResult(state.points, values, state.converged)


class _BatchState:
    def __init__(
        self, objective: BatchObjective, points: FloatArray, lower: FloatArray, upper: FloatArray
    ) -> None:
        count, size = points.shape
        self.objective, self.points, self.lower, self.upper = objective, points, lower, upper
        self.values = objective.compute_values(points, np.arange(count))
        self.gradients, self.hessians = np.zeros((count, size)), np.zeros((count, size, size))
        self.converged = np.zeros(count, dtype=bool)
        self.interval = max(_MIN_HESSIAN_INTERVAL, size)
        self.ages = np.full(count, self.interval)
        """The number of updates since each Hessian was computed."""

    def compute_gradients(self, runs: IntArray) -> FloatArray:
        gradients = self.objective.compute_gradients(self.points[runs], runs, self.values[runs])
        return np.where(np.isfinite(gradients), gradients, 0.0)

    def advance_runs(self, runs: IntArray) -> IntArray:
        """Take one step in each of `runs`, and return those that are unfinished."""
        if (is_fresh := self.ages[runs] >= self.interval).any():
            self._normalise_points(runs[is_fresh])
        points, gradients = self.points[runs], self.gradients[runs]
        below, above = self.lower[runs] - points, self.upper[runs] - points
        is_fixed = np.where(gradients > 0, below >= 0, above <= 0)
        if is_fresh.any():
            self._refresh_hessians(runs[is_fresh], is_fixed[is_fresh])
        steps = _solve_bounded_steps(self.hessians[runs], gradients, below, above, is_fixed)
        reductions = -0.5 * np.vecdot(steps, gradients)
        tolerance = self.objective.compute_tolerances(runs, self.values[runs])
        is_moving = reductions > tolerance
        if is_moving.any():
            is_moving[is_moving] = self._search_lines(runs[is_moving], steps[is_moving])
        self.ages[runs[~is_moving]] = self.interval
        is_finished = is_fresh & ~is_moving
        self.converged[runs] = reductions < np.maximum(tolerance, _MAX_STALLED_REDUCTION)
        return np.asarray(runs[~is_finished])

    def _normalise_points(self, runs: IntArray) -> None:
        points = self.points[runs]
        normalised = self.objective.normalise_points(points, runs)
        if len(moved := runs[(normalised != points).any(axis=1)]):
            self.points[runs] = normalised
            self.values[moved] = self.objective.compute_values(self.points[moved], moved)
            self.gradients[moved] = self.compute_gradients(moved)

    def _refresh_hessians(self, runs: IntArray, is_fixed: BoolArray) -> None:
        """Compute the Hessians, and raise each curvature until its step is within `max_step`."""
        hessians = self.objective.compute_hessians(self.points[runs], runs, self.values[runs])
        is_coupled = ~(is_fixed[:, None] | is_fixed[..., None]) | np.eye(
            len(is_fixed.T), dtype=bool
        )
        curvatures, axes = np.linalg.eigh(np.where(is_coupled & np.isfinite(hessians), hessians, 0))
        slopes = np.vecmat(self.gradients[runs], axes)
        curvatures = np.maximum(np.abs(curvatures), np.abs(slopes) / self.objective.max_step)
        floors = _MIN_RELATIVE_CURVATURE * (1 + curvatures.max(axis=1, keepdims=True))
        self.hessians[runs] = (axes * np.maximum(curvatures, floors)[:, None]) @ axes.mT
        self.ages[runs] = 0

    def _search_lines(self, runs: IntArray, steps: FloatArray) -> BoolArray:
        """Move `runs` along `steps`, and return a mask of those whose objective decreased."""
        points, values, objective = self.points[runs], self.values[runs], self.objective
        steps *= np.minimum(1, objective.max_step / np.abs(steps).max(axis=1, keepdims=True))
        trial_values = objective.compute_values(points + steps, runs)
        if (is_rejected := ~(trial_values < values)).any():
            shorter = steps[is_rejected, None] * _BACKTRACKING_SIZES[:, None]
            shorter_values = objective.compute_values(
                (points[is_rejected, None] + shorter).reshape(-1, points.shape[1]),
                runs[is_rejected].repeat(len(_BACKTRACKING_SIZES)),
            ).reshape(len(shorter), -1)
            shorter_values = np.fmin(shorter_values, np.inf)
            steps[is_rejected] *= _BACKTRACKING_SIZES[shorter_values.argmin(axis=1), None]
            trial_values[is_rejected] = shorter_values.min(axis=1)
        is_accepted: BoolArray = trial_values < values
        if len(runs := runs[is_accepted]):
            moved = (points + steps)[is_accepted]
            self.points[runs] = _snap_to_bounds(moved, self.lower[runs], self.upper[runs])
            self.values[runs] = trial_values[is_accepted]
            self._update_hessians(runs, steps[is_accepted])
        return is_accepted

    def _update_hessians(self, runs: IntArray, steps: FloatArray) -> None:
        """Apply the BFGS update, with Powell's damping to keep each Hessian positive definite."""
        gradients, hessians = self.compute_gradients(runs), self.hessians[runs]
        actual, expected = gradients - self.gradients[runs], np.matvec(hessians, steps)
        curvatures = np.vecdot(steps, expected)[:, None]
        ratios = np.vecdot(steps, actual)[:, None] / curvatures
        actual = expected + (actual - expected) * 0.8 / (1 - np.minimum(ratios, 0.2))
        actual /= np.sqrt(curvatures * np.maximum(ratios, 0.2))
        expected /= np.sqrt(curvatures)
        hessians += actual[:, None] * actual[..., None] - expected[:, None] * expected[..., None]
        self.gradients[runs], self.hessians[runs] = gradients, hessians
        self.ages[runs] += np.where(np.isfinite(hessians.sum(axis=(1, 2))), 1, self.interval)


def _snap_to_bounds(points: FloatArray, lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Remove the rounding error of a step to a bound."""
    return np.where(points < lower + 1e-14, lower, np.where(points > upper - 1e-14, upper, points))


def _solve_bounded_steps(
    hessians: FloatArray,
    gradients: FloatArray,
    below: FloatArray,
    above: FloatArray,
    is_fixed: BoolArray,
) -> FloatArray:
    """Return steps between `below` and `above` that reduce each quadratic model.

    A Newton step is followed to the first bound, where that parameter is fixed and the step of the
    others is solved again.
    """
    identity = np.eye(gradients.shape[1])
    # The ridge keeps a Hessian invertible when rounding in the updates has made it singular.
    ridged = hessians * (1 + 1e-12 * identity)
    reduced = np.where(is_fixed[:, None] | is_fixed[..., None], identity, ridged)
    steps = np.linalg.solve(reduced, np.where(is_fixed, 0.0, -gradients)[..., None])[..., 0]
    is_outside = ((steps < below) | (steps > above)) & ~is_fixed
    if len(rows := np.flatnonzero(is_outside.any(axis=1))):
        step, low, high = steps[rows], below[rows], above[rows]
        fractions = np.where(is_outside[rows], np.clip(step, low, high) / step, 1.0)
        fraction = fractions.min(axis=1, keepdims=True)
        step *= fraction
        steps[rows] = step + _solve_bounded_steps(
            hessians[rows],
            gradients[rows] + np.matvec(hessians[rows], step),
            low - step,
            high - step,
            is_fixed[rows] | (fractions <= fraction),
        )
    return steps
