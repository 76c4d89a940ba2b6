"""Minimise a loss over the parameters for which the model exists.

The factors' covariance must be positive definite, and each item needs some residual variance. The
optimum is often on such a boundary, as when two factors are one, and the boundaries are curved. A
logarithmic barrier follows them, and costs at most its weight for each one that is active.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Protocol

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.families.factor.ordinal.item_parameters import ItemMap, ItemPoint
from whichmodel.numerics.linear_algebra import compute_cholesky_whitener, compute_inverse_cholesky
from whichmodel.numerics.newton import (
    DecrementTest,
    NewtonResult,
    NewtonStatus,
    NewtonStep,
    minimise_newton,
    solve_newton_step,
)

_MAX_HALVINGS = 30


class Loss(Protocol):
    """A loss at one parameter vector, on the scale of a negative log-likelihood."""

    @property
    def value(self) -> float: ...

    @property
    def gradient(self) -> FloatArray: ...

    def compute_curvature(self) -> FloatArray:
        """Return a positive semidefinite approximation to the Hessian."""


class Barrier:
    """Minus the logarithms of all margins at `theta`, as `value`; infinite if one is violated.

    Attributes:
        points: The item parameters of each group.
    """

    def __init__(self, item_maps: Sequence[ItemMap], theta: FloatArray) -> None:
        self.theta, self.value = theta, np.inf
        self.points: list[ItemPoint] = []
        self._whiteners: list[FloatArray] = []
        total = 0.0
        for item_map in item_maps:
            try:
                with np.errstate(all="ignore"):
                    point = ItemPoint(item_map, theta)
            except np.linalg.LinAlgError:  # A cycle of paths has no equilibrium.
                return
            margins = point.items.uniqueness_margins
            whitener = compute_inverse_cholesky(point.items.factor_margins)
            if whitener is None or not (margins > 0).all() or not np.isfinite(whitener).all():
                return
            total += 2 * np.log(whitener.diagonal()).sum() - np.log(margins).sum()
            self.points.append(point)
            self._whiteners.append(whitener)
        self.value = float(total)

    def compute_derivatives(self) -> tuple[FloatArray, FloatArray]:
        """Return the gradient, and the Hessian that the barrier has if the margins are linear."""
        gradient, hessian = np.zeros(len(self.theta)), np.zeros((len(self.theta),) * 2)
        for point, whitener in zip(self.points, self._whiteners, strict=True):
            parameters = point.item_map.parameters
            by_item = point.derivatives.uniqueness_margins / point.items.uniqueness_margins
            by_factor = whitener @ point.derivatives.factor_margins @ whitener.T
            gradient[parameters] -= by_item.sum(axis=1) + np.trace(by_factor, axis1=1, axis2=2)
            rows = np.hstack((by_item, by_factor.reshape(len(parameters), whitener.size)))
            hessian[np.ix_(parameters, parameters)] += rows @ rows.T
        return gradient, hessian


@dataclass(frozen=True, eq=False)
class BarrierPoint:
    """A loss plus `weight` times the barrier. The loss is evaluated only at feasible points."""

    barrier: Barrier
    weight: float
    evaluate_loss: Callable[[Sequence[ItemPoint]], Loss]

    @property
    def theta(self) -> FloatArray:
        return self.barrier.theta

    @cached_property
    def loss(self) -> Loss:
        return self.evaluate_loss(self.barrier.points)

    @property
    def value(self) -> float:
        if self.barrier.value == np.inf:
            return np.inf
        return self.loss.value + self.weight * self.barrier.value


@dataclass(eq=False)
class SecantCurvature:
    """The loss's own curvature at the first point, and then damped BFGS updates (Powell 1978).

    An instance keeps its matrix from one minimisation to the next, whose loss may differ slightly.
    """

    matrix: FloatArray | None = None
    _previous: BarrierPoint | None = field(default=None, init=False)

    def __call__(self, point: BarrierPoint) -> FloatArray:
        previous, self._previous = self._previous, point
        if self.matrix is None:
            self.matrix = add_ridge(point.loss.compute_curvature(), point.theta)
        elif previous is not None and previous.evaluate_loss is point.evaluate_loss:
            step, change = (
                point.theta - previous.theta,
                point.loss.gradient - previous.loss.gradient,
            )
            expected = self.matrix @ step
            curvature, observed = step @ expected, step @ change
            if observed < 0.2 * curvature:
                change = expected + 0.8 * curvature / (curvature - observed) * (change - expected)
            if curvature > 0:
                self.matrix += np.outer(change, change / (step @ change))
                self.matrix -= np.outer(expected, expected / curvature)
        return self.matrix


def add_ridge(curvature: FloatArray, theta: FloatArray) -> FloatArray:
    """Add a little information to each parameter, since few rows or a zero loading give none."""
    return np.asarray(curvature + np.diag(0.01 * curvature.diagonal() + 0.5 / (1 + theta**2)))


def minimise_with_barrier(
    start: BarrierPoint,
    free_indices: IntArray,
    compute_curvature: Callable[[BarrierPoint], FloatArray],
    tolerance: float,
    max_iterations: int,
    max_trials: int = 20,
) -> NewtonResult[BarrierPoint, NewtonStep[FloatArray]]:
    """Change the parameters `free_indices` until the squared decrement is below `tolerance`.

    A step is halved until it is feasible, and the loss is then evaluated up to `max_trials` times.
    """
    item_maps = [point.item_map for point in start.barrier.points]
    block = np.ix_(free_indices, free_indices)

    def evaluate_point(theta: FloatArray) -> BarrierPoint:
        return BarrierPoint(Barrier(item_maps, theta), start.weight, start.evaluate_loss)

    def compute_step(point: BarrierPoint) -> NewtonStep[FloatArray] | NewtonStatus:
        barrier_gradient, barrier_hessian = point.barrier.compute_derivatives()
        gradient = point.loss.gradient + point.weight * barrier_gradient
        hessian = compute_curvature(point) + point.weight * barrier_hessian
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            return NewtonStatus.NON_FINITE
        step = solve_newton_step(compute_cholesky_whitener(hessian[block]), -gradient[free_indices])
        direction = np.zeros_like(gradient)
        direction[free_indices] = step.direction
        # A longer step would leave the region in which the curvature holds.
        relative_size = (np.abs(direction) / (0.5 + 0.5 * np.abs(point.theta))).max()
        return step._replace(direction=direction / max(relative_size, 1))

    def search_line(
        point: BarrierPoint, step: NewtonStep[FloatArray]
    ) -> BarrierPoint | NewtonStatus:
        trials = (evaluate_point(point.theta + step.direction / 2**i) for i in range(_MAX_HALVINGS))
        feasible = islice((trial for trial in trials if trial.value < np.inf), max_trials)
        return next(
            (trial for trial in feasible if trial.value < point.value), NewtonStatus.STALLED
        )

    return minimise_newton(
        start, compute_step, search_line, DecrementTest(tolerance), max_iterations
    )
