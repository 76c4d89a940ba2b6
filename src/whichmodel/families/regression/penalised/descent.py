"""A quasi-Newton descent that advances a batch of independent minimisations together.

Each evaluation supplies an exact gradient and an approximate Hessian. BFGS updates learn the
approximation's relative error, in the coordinates that it whitens, so convergence is superlinear
while the first steps already have the right scale.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray

_MAX_EVALUATIONS = 200
_RELATIVE_ROUNDING = 1e-13
_MIN_STEP_SIZE = 1e-5
_MAX_STALLED_DECREMENT = 1e-3
_RIDGE = 1e-8  # This stops a parameter that diverges once its gradient is negligible.
_MIN_CURVATURE = 1e-10
_MAX_CURVATURE_RATIO = 20.0
_MAX_FINAL_STEP = 0.05


class LocalModels(NamedTuple):
    """The objective, its gradient and its approximate Hessian, for each member of a batch."""

    values: FloatArray
    gradients: FloatArray
    hessians: FloatArray


@dataclass(frozen=True, eq=False)
class BatchMinimum:
    """The minimisers, shape (batch, parameter), and the last accepted models beside them."""

    parameters: FloatArray
    converged: BoolArray
    models: LocalModels


def _multiply_each(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    products: FloatArray = np.matvec(matrices, vectors)
    return products


def _compute_roots(hessians: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return R and W, with R'R the Hessian made positive definite and W'W its inverse.

    The root is symmetric after diagonal scaling, and so varies smoothly with the Hessian.
    """
    hessians = hessians + _RIDGE * np.eye(hessians.shape[1])
    scales = np.sqrt(np.abs(hessians.diagonal(axis1=1, axis2=2)))[:, None]
    if hessians.shape[1] == 1:
        return scales, 1 / scales
    eigenvalues, eigenvectors = np.linalg.eigh(hessians / scales / scales.mT)
    roots = np.sqrt(np.maximum(np.abs(eigenvalues), _MIN_CURVATURE))[:, None]
    root = (eigenvectors * roots) @ eigenvectors.mT
    return root * scales, (eigenvectors / roots) @ eigenvectors.mT / scales


def _update_corrections(
    corrections: FloatArray, steps: FloatArray, changes: FloatArray, is_accepted: BoolArray
) -> FloatArray:
    """Apply the inverse BFGS update for whitened `steps` and their `changes` in the gradient."""
    curvatures, lengths = np.vecdot(steps, changes), np.vecdot(steps, steps)
    is_usable = is_accepted & (curvatures * _MAX_CURVATURE_RATIO > lengths)
    is_usable &= np.vecdot(changes, changes) < _MAX_CURVATURE_RATIO * curvatures
    scaled = np.where(is_usable[:, None], steps / curvatures[:, None], 0.0)[..., None]
    projections = np.eye(steps.shape[1]) - scaled * changes[:, None]
    updated: FloatArray = projections @ corrections @ projections.mT + scaled * steps[:, None]
    return updated


def _limit_steps(inverses: FloatArray, gradients: FloatArray, max_steps: FloatArray) -> FloatArray:
    """Clip the Newton steps along each eigenvector of the Hessians' `inverses`.

    Shortening a whole step instead would let one flat direction stall all the others.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(inverses / max_steps / max_steps[:, None])
    components = np.abs(eigenvalues) * np.vecmat(gradients * max_steps, eigenvectors)
    return -max_steps * _multiply_each(eigenvectors, components.clip(-1, 1))


def minimise_batch(
    evaluate: Callable[[FloatArray], LocalModels],
    starts: FloatArray,
    max_steps: FloatArray,
    tolerance: float = 1e-6,
    rounding_error: float = 0.0,
) -> BatchMinimum:
    """Minimise each member of a batch. A member that is not finite at its start stays there.

    Args:
        evaluate: Builds the local models at parameters of shape (batch, parameter).
        starts: The initial parameters.
        max_steps: The scale of each parameter to which a step is limited.
        tolerance: The squared Newton decrement below which a member has converged.
        rounding_error: The error of a value, if it is a difference of much larger terms.
    """
    parameters, (batch_size, size) = starts, starts.shape
    models, is_active = _evaluate_finite(evaluate, starts)
    if not size:
        return BatchMinimum(parameters, is_active, models)
    corrections: FloatArray = np.tile(np.eye(size), (batch_size, 1, 1))
    step_sizes, whiteners = np.ones(batch_size), _compute_roots(models.hessians)[1]
    for _ in range(_MAX_EVALUATIONS):
        whitened = _multiply_each(whiteners, models.gradients)
        corrected = _multiply_each(corrections, whitened)
        decrements = np.vecdot(whitened, corrected)
        directions = -_multiply_each(whiteners.mT, corrected)
        lengths = (np.abs(directions) / max_steps).max(axis=1)
        rounding = rounding_error + _RELATIVE_ROUNDING * np.abs(models.values)
        is_converged = decrements < tolerance + rounding
        is_active &= ~is_converged & (step_sizes > _MIN_STEP_SIZE)
        if not is_active.any():
            break
        steps = directions
        if (lengths * is_active).max() > 1:
            inverses = whiteners.mT @ corrections @ whiteners
            limited = _limit_steps(inverses, models.gradients, max_steps)
            steps = np.where(lengths[:, None] > 1, limited, directions)
        steps = steps * (is_active * step_sizes)[:, None]
        trials, is_finite = _evaluate_finite(evaluate, parameters + steps)
        is_accepted = is_active & is_finite & (trials.values < models.values + rounding)
        # The change in the gradient is extrapolated from the middle of the step to its end.
        changes = trials.gradients - models.gradients
        changes += _multiply_each(trials.hessians - models.hessians, steps) / 2
        models = LocalModels(
            np.where(is_accepted, trials.values, models.values),
            np.where(is_accepted[:, None], trials.gradients, models.gradients),
            np.where(is_accepted[:, None, None], trials.hessians, models.hessians),
        )
        parameters = parameters + steps * is_accepted[:, None]
        roots, whiteners = _compute_roots(models.hessians)
        corrections = _update_corrections(
            corrections,
            _multiply_each(roots, steps),
            _multiply_each(whiteners, changes),
            is_accepted,
        )
        corrections[is_active & ~is_accepted] = np.eye(size)
        step_sizes = np.where(is_accepted, np.minimum(3 * step_sizes, 1), step_sizes / 3)
    # Near the minimum, a short Newton step needs no verification.
    is_polished = is_converged & (lengths < _MAX_FINAL_STEP)
    parameters = parameters + directions * is_polished[:, None]
    is_converged |= (step_sizes <= _MIN_STEP_SIZE) & (decrements < _MAX_STALLED_DECREMENT)
    return BatchMinimum(parameters, is_converged & np.isfinite(models.values), models)


def _evaluate_finite(
    evaluate: Callable[[FloatArray], LocalModels], parameters: FloatArray
) -> tuple[LocalModels, BoolArray]:
    """Evaluate, and give a member with any non-finite entry the value inf and zero derivatives."""
    values, gradients, hessians = models = evaluate(parameters)
    is_finite = np.isfinite(values + gradients.sum(axis=1) + hessians.sum(axis=(1, 2)))
    if not is_finite.all():
        models = LocalModels(
            np.where(is_finite, values, np.inf),
            np.where(is_finite[:, None], gradients, 0.0),
            np.where(is_finite[:, None, None], hessians, 0.0),
        )
    return models, is_finite
