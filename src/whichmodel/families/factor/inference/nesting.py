"""How two mean and covariance structures relate, by the test of Bentler and Satorra (2010).

One model contains another if it fits the other's implied moments exactly. The moments are taken
at a random point near the estimate, since the estimate itself may be special, as on a bound.
"""

from collections.abc import Iterator

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.core.capabilities.nesting import Restriction
from whichmodel.families.factor.data.moments import split_moments
from whichmodel.families.factor.data.sample import Sample
from whichmodel.families.factor.estimation.curvature import Curvature
from whichmodel.families.factor.estimation.estimate import FactorEstimate
from whichmodel.families.factor.estimation.likelihood import Deviance
from whichmodel.families.factor.estimation.search import DEVIANCE_TOLERANCE, find_local_minimum
from whichmodel.families.factor.estimation.starts import compute_starting_values
from whichmodel.families.factor.specification.structure import Structure
from whichmodel.numerics.linear_algebra import invert_with_log_determinant
from whichmodel.numerics.newton import NewtonStatus, minimise_newton

_PERTURBATION_SIZES = (0.2, 0.02)
"""The smaller size is tried in case the larger one leaves the feasible region."""
_EXACT_FIT_TOLERANCE = 1e-6
"""Times the squared perturbation size, the largest discrepancy that counts as zero."""
_MIN_CURVATURE = 1e-9
"""For parameters of order 1, a direction with less curvature is unidentified."""
_N_RANDOM_STARTS = 2
_MAX_ITERATIONS = 40


def contains_model(estimate: FactorEstimate, other: FactorEstimate) -> bool | None:
    """Return whether the model of `estimate` contains that of `other`; None if columns differ."""
    if match_columns(other, estimate) is None:
        return None
    return (
        is_larger_on_grid(estimate, other)
        or _is_saturated_for(estimate, other)
        or _find_embedding(estimate, other) is not None
    )


def find_restriction(larger: FactorEstimate, smaller: FactorEstimate) -> Restriction | None:
    """Describe how `smaller` restricts `larger`; None if that leaves a parameter unidentified.

    A surplus factor shows as a loss of rank where the larger model meets the smaller.
    """
    if _is_saturated_for(larger, smaller):
        return Restriction(larger.layout.p)
    embedding = None if is_larger_on_grid(larger, smaller) else _find_embedding(larger, smaller)
    if embedding is None:
        return None
    theta = _refine_embedding(larger.structure, *embedding)
    if not _is_identified_at(larger, theta):
        return None
    on_bound = bool((theta < larger.layout.lower_bounds + 1e-6).any())
    return Restriction(larger.layout.p, on_bound=on_bound)


def has_overlap(estimate: FactorEstimate, other: FactorEstimate) -> bool:
    """Return whether a search from the two estimates finds moments that both models imply.

    Nearly any two models share independence, so most variables must still covary at that point.
    """
    projection = _MomentProjection(estimate, other, is_target=True)
    other_projection = _MomentProjection(other, estimate, is_target=False)
    theta, k = np.concatenate((estimate.theta, other.theta)), len(estimate.theta)
    lower_bounds = np.concatenate((estimate.layout.lower_bounds, other.layout.lower_bounds))
    for _ in range(_MAX_ITERATIONS):
        values, own_jacobian = projection.evaluate_with_jacobian(theta[:k])
        other_values, other_jacobian = other_projection.evaluate_with_jacobian(theta[k:])
        residuals, jacobian = values - other_values, np.hstack((own_jacobian, -other_jacobian))
        if not 1e-22 < residuals @ residuals < 1e6:
            break
        # The damping is the residual norm times the change in each model's moments. The steps
        # then go to the nearest shared point in any parameterisation, and converge quadratically.
        hessian, damping = jacobian.T @ jacobian, np.linalg.norm(residuals)
        hessian[:k, :k] *= 1 + damping
        hessian[k:, k:] *= 1 + damping
        hessian += (1e-3 * damping + 1e-12) * np.eye(len(theta))
        theta = np.maximum(theta - np.linalg.solve(hessian, residuals @ jacobian), lower_bounds)
    if not residuals @ residuals <= 1e-22:
        return False
    covaries_in_both = _find_covarying_variables(estimate, estimate.theta, estimate)
    covaries_in_both &= _find_covarying_variables(other, other.theta, estimate)
    still_covaries = _find_covarying_variables(estimate, theta[:k], estimate)[covaries_in_both]
    return bool(still_covaries.sum() > len(still_covaries) / 2 or not len(still_covaries))


def _find_covarying_variables(
    source: FactorEstimate, theta: FloatArray, target: FactorEstimate
) -> BoolArray:
    """Mark each variable of `target` that covaries with another, in the first group of `source`."""
    conversion = _build_conversion_matrix(source, target)
    moments = conversion @ source.structure.compute_implied(theta)[0].moments @ conversion.T
    covaries: BoolArray = (np.abs(split_moments(moments)[1]) > 1e-5).sum(axis=0) > 1
    return covaries


def is_larger_on_grid(estimate: FactorEstimate, other: FactorEstimate) -> bool:
    """Return whether both are exploratory models of one grid, and `other` has no more factors."""
    first, second = estimate.grid_index, other.grid_index
    return bool(first and second and first.grid == second.grid and first.step >= second.step)


def _is_saturated_for(estimate: FactorEstimate, other: FactorEstimate) -> bool:
    """Return whether `estimate` leaves free every moment that `other` can vary."""
    observations = estimate.observations
    return (
        not estimate.layout.latent
        and estimate.n_params == observations.n_moments
        and (other.observations.zero_means or not observations.zero_means)
        and len(find_group_pairs(other, estimate)) == len(observations.samples)
    )


def match_columns(source: FactorEstimate, target: FactorEstimate) -> list[int] | None:
    """Return the index in `source` of each column of `target`, ignoring case if necessary."""
    source_names, target_names = source.observations.names, target.observations.names
    if set(source_names) != set(target_names):
        source_names, target_names = (
            tuple(name.strip().casefold() for name in names)
            for names in (source_names, target_names)
        )
    if set(source_names) != set(target_names):
        return None
    return [source_names.index(name) for name in target_names]


def _build_conversion_matrix(source: FactorEstimate, target: FactorEstimate) -> FloatArray:
    """Return the matrix that maps the standardised row (z, 1) of `source` to that of `target`."""
    old, new, indices = source.observations, target.observations, match_columns(source, target)
    assert indices is not None
    matrix = np.zeros((len(indices) + 1, len(indices) + 1))
    matrix[np.arange(len(indices)), indices] = old.scale[indices] / new.scale
    matrix[:, -1] = np.append((old.shift[indices] - new.shift) / new.scale, 1.0)
    return matrix


def find_group_pairs(source: FactorEstimate, target: FactorEstimate) -> IntArray:
    """Return each (source group, target group) that some row belongs to, shape (pair, 2)."""
    source_codes, target_codes = (
        np.zeros(1, int) if grouping is None else grouping.codes
        for grouping in (source.observations.grouping, target.observations.grouping)
    )
    n_groups = target.layout.n_groups
    pair_codes = np.flatnonzero(np.bincount(source_codes * n_groups + target_codes))
    return np.column_stack(np.divmod(pair_codes, n_groups))


def _build_implied_samples(
    source: FactorEstimate, theta: FloatArray, target: FactorEstimate
) -> list[Sample] | None:
    """Convert the moments of `source` at `theta` to data for `target`.

    Return None if they are not positive definite, or differ within a group of `target`.
    """
    conversion = _build_conversion_matrix(source, target)
    implied = source.structure.compute_implied(theta)
    moments_by_group: dict[int, FloatArray] = {}
    for source_group, target_group in find_group_pairs(source, target).tolist():
        moments = conversion @ implied[source_group].moments @ conversion.T
        if invert_with_log_determinant(moments) is None:
            return None
        if not np.allclose(moments_by_group.setdefault(target_group, moments), moments):
            return None
    return [Sample.from_moments(moments_by_group[group], 1) for group in sorted(moments_by_group)]


def _find_embedding(
    estimate: FactorEstimate, other: FactorEstimate
) -> tuple[list[Sample], FloatArray] | None:
    """Return generic moments of `other`, and parameters of `estimate` that reproduce them."""
    rng = np.random.default_rng(0)
    signs = np.where(other.layout.lower_bounds == 0, 1, rng.choice((-1, 1), len(other.theta)))
    direction = signs * rng.uniform(0.3, 1, len(signs)) * (np.abs(other.theta) + 0.3)
    # Restart only if the likelihood ratio is consistent with nested or equivalent models.
    ratio, is_larger = 2 * (estimate.loglik - other.loglik), estimate.n_params > other.n_params
    is_plausible = (ratio if is_larger else -abs(ratio)) > -DEVIANCE_TOLERANCE
    for size in _PERTURBATION_SIZES:
        samples = _build_implied_samples(other, other.theta + size * direction, estimate)
        if samples is None:
            continue
        log_dets = [np.linalg.slogdet(sample.scatter)[1] for sample in samples]
        saturated_value = np.mean(log_dets) + estimate.layout.p
        for start in _generate_starts(estimate, samples, rng if is_plausible else None):
            point = find_local_minimum(estimate.structure, samples, start).point
            if point.value - saturated_value < _EXACT_FIT_TOLERANCE * size**2:
                return samples, point.theta
    return None


def _generate_starts(
    estimate: FactorEstimate, samples: list[Sample], rng: np.random.Generator | None
) -> Iterator[FloatArray]:
    """Yield the estimate and then, if `rng` is given, the default start and random starts."""
    yield estimate.theta
    if rng is not None:
        for start_rng in (None, *[rng] * _N_RANDOM_STARTS):
            with np.errstate(all="ignore"):
                start = compute_starting_values(estimate.structure, samples, start_rng)
            yield start


def _refine_embedding(structure: Structure, samples: list[Sample], theta: FloatArray) -> FloatArray:
    """Take full scoring steps, since near a singular point the deviance is too flat to search."""

    def compute_step(point: Deviance) -> FloatArray | NewtonStatus:
        if not point.value < np.inf:
            return NewtonStatus.NON_FINITE
        damping = 0.01 * _MIN_CURVATURE * np.eye(len(theta))
        hessian = point.compute_curvature(Curvature.FISHER) + damping
        return -np.linalg.solve(hessian, point.compute_gradient())

    def check_step_size(step: FloatArray) -> NewtonStatus | None:
        if (step_size := np.abs(step).max()) <= 1e-8:
            return NewtonStatus.CONVERGED
        return None if step_size < 1 else NewtonStatus.STALLED

    def take_full_step(point: Deviance, step: FloatArray) -> Deviance:
        return Deviance(structure, samples, point.theta + step)

    start = Deviance(structure, samples, theta)
    result = minimise_newton(start, compute_step, take_full_step, check_step_size, _MAX_ITERATIONS)
    return result.point.theta


def _is_identified_at(estimate: FactorEstimate, theta: FloatArray) -> bool:
    point = estimate.evaluate_deviance(theta)
    if not point.value < np.inf:
        return False
    eigenvalues = np.linalg.eigvalsh(point.compute_curvature(Curvature.FISHER))
    return bool((eigenvalues > _MIN_CURVATURE).sum() >= estimate.n_params)


class _MomentProjection:
    """The projections a'Mb of a model's moments M, for random a and b that two models share.

    The vectors are drawn in the units of the model for which `is_target` is true.
    """

    def __init__(self, estimate: FactorEstimate, other: FactorEstimate, is_target: bool) -> None:
        source, target = (other, estimate) if is_target else (estimate, other)
        self.structure = estimate.structure
        self.groups = find_group_pairs(source, target)[:, int(is_target)]
        n_projections = len(estimate.theta) + len(other.theta) + 10
        shape = (len(self.groups), 2, n_projections, estimate.layout.p + 1)
        vectors = np.random.default_rng(0).normal(0, n_projections**-0.25, shape)
        self.vectors = vectors if is_target else vectors @ _build_conversion_matrix(source, target)

    def evaluate_with_jacobian(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        implied, values, jacobians = self.structure.compute_implied(theta), [], []
        for group, (a, b) in zip(self.groups.tolist(), self.vectors, strict=True):
            values.append(((a @ implied[group].moments) * b).sum(axis=1))
            block, basis = self.structure.layout.blocks[group], implied[group].basis
            left, right = a @ basis, b @ basis
            by_cell = left[:, block.u] * right[:, block.v] + left[:, block.v] * right[:, block.u]
            jacobians.append(self.structure.apply_chain_rule(group, by_cell))
        return np.concatenate(values), np.concatenate(jacobians)
