"""The interface of a target density, and its Laplace approximation as a whitening transform."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import FitError
from whichmodel.numerics.finite_differences import approximate_hessian
from whichmodel.numerics.linear_algebra import compute_eigenvalue_whitener, compute_matrix_power
from whichmodel.numerics.newton import (
    BacktrackingSearch,
    DecrementTest,
    WhitenedDescent,
    minimise_newton,
)

_MAX_ITERATIONS = 60
_MIN_EIGENVALUE = 1e-2
_DECREMENT_TOLERANCE = 1e-3
_MAX_START_ATTEMPTS = 40


class TargetDensity(ABC):
    """A log posterior density over unconstrained parameters, each of order 1.

    Every method takes `points` of shape (point, parameter).
    """

    has_bounded_support: bool = False
    """Whether the density can be high on the boundary of its support.

    If so, a trajectory that leaves the support is rejected but does not count as a divergence.
    """

    hessian_step: float = 1e-6
    """The step for differences of the gradient. It must exceed the gradient's rounding error."""

    @abstractmethod
    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Return each point's log density up to a constant; -inf or NaN outside the support."""

    @abstractmethod
    def compute_gradient(self, points: FloatArray) -> FloatArray:
        """Return the gradients of the log density, with the shape of `points`."""

    def compute_value_and_gradient(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log densities and their gradients. Override this to share their work."""
        return self.compute_log_density(points), self.compute_gradient(points)

    def regularise_mode(self) -> TargetDensity:
        """Return a similar density whose mode is in the interior of the support."""
        return self


@dataclass(frozen=True, eq=False)
class WhiteningTransform:
    """An affine change of coordinates in which a posterior is approximately standard normal.

    Attributes:
        centre: The origin of the whitened coordinates, of shape (parameter,).
        axes: The direction of one whitened coordinate in each row. The implied covariance is
            `axes.T @ axes`.
    """

    centre: FloatArray
    axes: FloatArray

    @property
    def n_params(self) -> int:
        return len(self.centre)

    def unwhiten_points(self, whitened: FloatArray) -> FloatArray:
        """Map `whitened`, of shape (..., parameter), to the coordinates of the target."""
        return self.centre + whitened @ self.axes

    def match_moments(self, mean: FloatArray, covariance: FloatArray) -> WhiteningTransform:
        """Return the transform that whitens `mean` and `covariance`, in whitened coordinates."""
        axes = compute_matrix_power(covariance, 0.5) @ self.axes
        return WhiteningTransform(self.unwhiten_points(mean), axes)

    def sample_starts(
        self, target: TargetDensity, n_chains: int, rng: np.random.Generator
    ) -> FloatArray:
        """Return an overdispersed starting point for each chain, in whitened coordinates.

        A point at which the density of `target` is negligible is redrawn with a decreasing scale.
        If that fails, all chains start at the centre.
        """
        starts = 1.5 * rng.standard_normal((n_chains, self.n_params))
        min_log_density = target.compute_log_density(self.centre[None]) - 5 * self.n_params - 10
        for attempt in range(_MAX_START_ATTEMPTS):
            is_rejected = ~(
                target.compute_log_density(self.unwhiten_points(starts)) > min_log_density
            )
            if not is_rejected.any():
                return starts
            starts[is_rejected] = 0.7**attempt * rng.standard_normal(starts[is_rejected].shape)
        return np.zeros_like(starts)


class _PosteriorPoint:
    """The negative log density of `target` at `theta`."""

    def __init__(self, target: TargetDensity, theta: FloatArray) -> None:
        self._target, self.theta = target, theta
        self.value: float = -target.compute_log_density(theta[None])[0]

    def compute_derivatives(self) -> tuple[FloatArray, FloatArray] | None:
        gradient, hessian = approximate_hessian(
            lambda points: -self._target.compute_gradient(points),
            self.theta,
            self._target.hessian_step,
        )
        return (gradient, hessian) if np.isfinite(hessian).all() else None


def fit_laplace_approximation(target: TargetDensity, start: FloatArray) -> WhiteningTransform:
    """Approximate `target` by a normal at its mode, which Newton's method finds from `start`.

    The tolerance is loose, because the sampler corrects the remaining error.

    Raises:
        FitError: If the log density at `start` is not finite.
    """
    evaluate = partial(_PosteriorPoint, target)
    initial_point = evaluate(start)
    if not np.isfinite(initial_point.value):
        raise FitError("No starting point was found at which the posterior density is positive.")
    result = minimise_newton(
        initial_point,
        WhitenedDescent(partial(compute_eigenvalue_whitener, min_eigenvalue=_MIN_EIGENVALUE)),
        BacktrackingSearch(evaluate),
        DecrementTest(_DECREMENT_TOLERANCE),
        _MAX_ITERATIONS,
    )
    axes = np.eye(len(start)) if result.step is None else result.step.whitener
    return WhiteningTransform(result.point.theta, axes)
