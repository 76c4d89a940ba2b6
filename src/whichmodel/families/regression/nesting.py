"""The relation between two regressions, determined from the fitted rows and not the formulas.

One model contains another if it can reproduce the other's distribution at a generic point.
That single test covers recoded columns, offsets, links, families and rescaled outcomes.
"""

from typing import NamedTuple

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.capabilities.nesting import Restriction
from whichmodel.core.frequencies import average_cases, count_cases, take_frequencies
from whichmodel.distributions.base import Predictors
from whichmodel.distributions.response import ScalarOrArray
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.estimate import RegressionEstimate
from whichmodel.families.regression.indicators import Matrix

# A basis keeps a column whose residual is 1e-9 of its norm, so its vectors can be off by 1e-7.
_SPAN_TOLERANCE = 1e-6
_ROUNDING_TOLERANCE = 1e-12


class _AffineMap(NamedTuple):
    slope: float
    intercept: float


_IDENTITY_MAP = _AffineMap(1.0, 0.0)


def contains_model(estimate: RegressionEstimate, other: RegressionEstimate) -> bool:
    """Return whether the model of `estimate` can give every distribution that `other`'s can."""
    if estimate.basis is other.basis:
        return estimate.rank >= other.rank
    if (points := _convert_generic_points(other, estimate)) is None:
        return False
    (baseline, _), (perturbed, auxiliary) = points
    return _is_in_span(estimate.basis_vectors, estimate, perturbed, perturbed - baseline) and all(
        map(_can_give_auxiliary, estimate.auxiliary_matrices, auxiliary, strict=True)
    )


def overlaps_model(estimate: RegressionEstimate, other: RegressionEstimate) -> bool | None:
    """Return whether the two models have a distribution in common, or None if that is unknown."""
    first, second = estimate.distribution, other.distribution
    if first.simplest_type is not second.simplest_type:
        return False
    if _find_outcome_map(estimate, other) is None:
        return False
    points = _convert_generic_points(other, estimate) if first.link == second.link else None
    if points is None and first.link == second.link:
        points = _convert_generic_points(estimate, other)
        estimate, other = other, estimate
    if points is None or first.is_categorical:
        return True if _allows_constant_mean(estimate) and _allows_constant_mean(other) else None
    (baseline, _), (perturbed, _) = points
    if _is_in_span(estimate.basis_vectors, estimate, baseline, perturbed - baseline):
        return True
    designs = np.concatenate([estimate.q / estimate.root_weights, other.q / other.root_weights])
    joint_basis = Basis(designs, estimate.root_weights)
    return _is_in_span(joint_basis.q, estimate, baseline, perturbed - baseline)


def build_restriction(
    larger: RegressionEstimate, smaller: RegressionEstimate
) -> Restriction | None:
    """Describe how `smaller` restricts `larger`, which contains it, for the likelihood ratio.

    The result is None if a parameter with slopes is at its limit, where they have no effect.
    """
    if larger.distribution.supports_least_squares and smaller.distribution.supports_least_squares:
        response = larger.response
        return Restriction(
            unequal_variance=_compute_heteroscedasticity_z(larger, smaller),
            is_squared_error=not (np.ptp(response.weights) or np.ptp(response.log_jacobian)),
        )
    if larger.basis is smaller.basis:
        return Restriction()
    points = _convert_generic_points(smaller, larger)
    assert points is not None
    ranks_at_limit = [
        len(coefficients)
        for parameter, values, coefficients in zip(
            larger.distribution.parameters[1:],
            points[1][1],
            larger.auxiliary_coefficients,
            strict=True,
        )
        if parameter.limit is not None and np.all(np.equal(values, parameter.limit.predictor))
    ]
    if max(ranks_at_limit, default=1) > 1:
        return None
    return Restriction(on_bound=bool(ranks_at_limit), extra_variance_count=len(ranks_at_limit))


def _find_outcome_map(estimate: RegressionEstimate, other: RegressionEstimate) -> _AffineMap | None:
    """Return the map from the outcome of `other` to that of `estimate`.

    The result is None if the weights or outcomes differ in a way that the distribution's
    parameters cannot absorb.
    """
    distribution = estimate.distribution
    weights, other_weights = estimate.response.weights, other.response.weights
    if distribution.measure == "mass":
        return _IDENTITY_MAP if np.all(weights == other_weights) else None
    weight_ratios = np.divide(weights, np.maximum(other_weights, 1e-300))
    if np.ptp(weight_ratios) > _SPAN_TOLERANCE * weight_ratios.max():
        return None
    y, other_y = estimate.response.y, other.response.y
    if y is other_y or np.array_equal(y, other_y):
        return _IDENTITY_MAP
    if not distribution.is_scale_family:
        return None
    centre, other_centre = (y.mean(), other_y.mean()) if distribution.is_location_family else (0, 0)
    y, other_y = y - centre, other_y - other_centre
    slope = float(y @ other_y / (other_y @ other_y))
    if np.linalg.norm(y - slope * other_y) > _SPAN_TOLERANCE * np.linalg.norm(y):
        return None
    return _AffineMap(slope, float(centre - slope * other_centre))


def _convert_generic_points(
    source: RegressionEstimate, target: RegressionEstimate
) -> list[Predictors] | None:
    """Return the predictors, less the offset, at which `target` matches two points of `source`.

    The first point is a valid baseline. The second adds a generic change of every coefficient. The
    result is None if the family of `target` lacks the distributions of `source`.
    """
    if (outcome_map := _find_outcome_map(target, source)) is None:
        return None
    rng, distribution = np.random.default_rng(0), source.distribution

    def draw_change(q: Matrix | None) -> FloatArray:
        if q is None:
            return rng.uniform(0.5, 1, 1)
        change = (rng.uniform(1, 2, len(q)) * rng.choice([-1, 1], len(q))) @ q
        return change / max(np.abs(change).max(), _ROUNDING_TOLERANCE)

    change = draw_change(source.basis_vectors) / source.root_weights
    if distribution.is_unconstrained:
        baseline: FloatArray = np.zeros(source.n_rows) + source.response.offset
        change *= distribution.compute_predictor_scale(source.auxiliary)
    else:
        baseline = source.predictor
        change *= 0.9 * max(baseline.min(), 1e-3 * baseline.mean())
    auxiliary = list(map(draw_change, source.auxiliary_matrices))
    points: list[Predictors] = []
    for eta in (baseline, baseline + change):
        with np.errstate(all="ignore"):
            if outcome_map != _IDENTITY_MAP:
                mean = (
                    distribution.link.compute_mean(eta) * outcome_map.slope + outcome_map.intercept
                )
                eta = distribution.link.compute_predictor(mean)
            point = target.distribution.convert_predictors(
                distribution, eta, auxiliary, source.response.weights
            )
        if point is None:
            return None
        points.append((point[0] - target.response.offset, point[1]))
    return points


def _can_give_auxiliary(q: FloatArray | None, values: ScalarOrArray) -> bool:
    """Return whether the orthonormal design `q`, or a constant for None, spans `values`."""
    if not np.isfinite(values).all():
        return False
    vector = np.full(np.size(values) if q is None else q.shape[1], values)
    fitted = vector.mean() if q is None else (q @ vector) @ q
    return bool(np.abs(vector - fitted).max() <= _SPAN_TOLERANCE)


def _allows_constant_mean(estimate: RegressionEstimate) -> bool:
    """Return whether the design spans both the constant and the offset."""
    required = (np.ones(estimate.n_rows), np.zeros(estimate.n_rows) + estimate.response.offset)
    return all(_is_in_span(estimate.basis_vectors, estimate, vector, vector) for vector in required)


def _is_in_span(
    q: Matrix, estimate: RegressionEstimate, vector: FloatArray, reference: FloatArray
) -> bool:
    """Return whether the residual of `vector` on `q` is negligible relative to `reference`.

    Both vectors are first multiplied by the root weights of `estimate`.
    """
    if not np.isfinite(vector).all():
        return False
    vector, reference = vector * estimate.root_weights, reference * estimate.root_weights
    tolerance = _SPAN_TOLERANCE * (np.linalg.norm(reference) or np.linalg.norm(vector))
    tolerance += _ROUNDING_TOLERANCE * np.linalg.norm(vector)
    return bool(np.linalg.norm(vector - (q @ vector) @ q) <= tolerance)


def _compute_heteroscedasticity_z(larger: RegressionEstimate, smaller: RegressionEstimate) -> float:
    """Return Koenker's (1981) statistic as a z, in the direction that makes the F test liberal.

    That direction is a variance that increases with a row's leverage on the extra coefficients.
    If that leverage is constant, a test of one coefficient is unaffected, and a test of several is
    affected by any difference in variance between cells.
    """
    frequencies = larger.response.frequencies
    counts = 1 if frequencies is None else frequencies
    leverages, smaller_leverages = (
        (estimate.basis_vectors**2).sum(axis=0) / counts for estimate in (larger, smaller)
    )
    rows = leverages < 1 - _SPAN_TOLERANCE
    extra_leverages, frequencies = (
        (leverages - smaller_leverages)[rows],
        take_frequencies(frequencies, rows),
    )
    squares = (np.square(larger.residuals * larger.root_weights) / counts)[rows]
    squares /= 1 - leverages[rows]
    squares -= average_cases(squares, frequencies)
    tolerance = _SPAN_TOLERANCE * np.abs(extra_leverages).max() + _ROUNDING_TOLERANCE / np.max(
        counts
    )
    is_balanced = np.ptp(extra_leverages) <= tolerance
    if not squares.any() or (is_balanced and larger.rank - smaller.rank == 1):
        return -np.inf
    if not is_balanced:
        covariance = np.cov(extra_leverages, squares, fweights=frequencies)
        n = count_cases(len(squares), frequencies)
        return float(covariance[0, 1] * np.sqrt(n / covariance.diagonal().prod()))
    scaled_squares = squares if frequencies is None else squares * np.sqrt(frequencies)
    explained_ss = np.square(larger.basis_vectors[:, rows] @ scaled_squares).sum()
    df = larger.rank - 1
    return float((explained_ss / average_cases(squares**2, frequencies) - df) / np.sqrt(2 * df))
