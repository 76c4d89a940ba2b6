"""Fit a structure to thresholds and correlations by diagonally weighted least squares."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.families.factor.ordinal.barrier import Barrier, BarrierPoint, minimise_with_barrier
from whichmodel.families.factor.ordinal.item_parameters import ItemPoint, build_item_maps
from whichmodel.families.factor.ordinal.structure import OrdinalStructure

_MAX_ITERATIONS = 100


class SquaredLoss:
    """Half the weighted sum of squares of the implied moments minus `targets`."""

    def __init__(
        self, targets: FloatArray, weights: FloatArray, points: Sequence[ItemPoint]
    ) -> None:
        self._structure, self._theta = points[0].item_map.structure, points[0].theta
        self._roots = np.sqrt(weights).ravel()
        self._residuals = (self._structure.compute_moments(self._theta) - targets).ravel()
        self._residuals *= self._roots
        self.value = float(self._residuals @ self._residuals) / 2

    @cached_property
    def _jacobian(self) -> FloatArray:
        jacobian = self._structure.compute_jacobian(self._theta).reshape(len(self._roots), -1)
        return jacobian * self._roots[:, None]

    @cached_property
    def gradient(self) -> FloatArray:
        return self._residuals @ self._jacobian

    def compute_curvature(self) -> FloatArray:
        return self._jacobian.T @ self._jacobian


def fit_least_squares(
    structure: OrdinalStructure,
    targets: FloatArray,
    weights: FloatArray,
    start: FloatArray,
    free_indices: IntArray,
    barrier_weights: Sequence[float],
) -> BarrierPoint:
    """Minimise from the feasible `start` with each barrier weight in turn, to that precision."""
    evaluate_loss = partial(SquaredLoss, targets, weights)
    barrier = Barrier(build_item_maps(structure), start)

    def compute_curvature(point: BarrierPoint) -> FloatArray:
        # Damping in proportion to the gradient vanishes at a minimum, even a singular one.
        damping = 0.1 * np.linalg.norm(point.loss.gradient[free_indices]) + 1e-9
        return np.asarray(point.loss.compute_curvature() + np.diag(damping / (1 + point.theta**2)))

    for weight in barrier_weights:
        initial = BarrierPoint(barrier, weight, evaluate_loss)
        result = minimise_with_barrier(
            initial, free_indices, compute_curvature, weight / 10, _MAX_ITERATIONS
        )
        barrier = result.point.barrier
    return result.point


def select_identified_indices(
    structure: OrdinalStructure, theta: FloatArray, count: int
) -> IntArray:
    """Return `count` parameters that are identified near `theta` when the others are fixed.

    Thresholds and variances are preferred, since a fixed variance could not reach zero.
    """
    if count == structure.n_free:
        return np.arange(count)
    jacobian = structure.compute_jacobian(theta).reshape(-1, structure.n_free)
    information = jacobian.T @ jacobian + 1e-10 * np.eye(structure.n_free)
    scales = np.full(structure.n_free, 10.0)
    scales[: structure.layout.n_free] = np.where(structure.layout.lower_bounds == 0, 10, 1)
    scales /= np.sqrt(information.diagonal() + 1e-6)
    pivots: IntArray = lapack.dpstrf(information * scales * scales[:, None])[1]
    return np.sort(pivots[:count] - 1)
