"""How two ordinal models relate, by the test of Bentler and Satorra (2010).

One model contains another if it reproduces the other's thresholds and correlations at a random
point near the estimate.
"""

from dataclasses import dataclass

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.capabilities.nesting import Restriction
from whichmodel.families.factor.inference.nesting import (
    find_group_pairs,
    is_larger_on_grid,
    match_columns,
)
from whichmodel.families.factor.ordinal.barrier import Barrier
from whichmodel.families.factor.ordinal.diagnostics import has_boundary_factors
from whichmodel.families.factor.ordinal.estimation import OrdinalEstimate
from whichmodel.families.factor.ordinal.least_squares import fit_least_squares

_PERTURBATION_SIZES = (0.1, 0.03, 0.01, 1e-3, 1e-4)
"""Smaller sizes are tried in case a larger one leaves the feasible region."""
_BARRIER_WEIGHTS = (1e-5, 1e-7, 1e-9, 1e-11, 1e-13)
_EXACT_FIT_TOLERANCE = 1e-9
_MAX_LOGLIK_DEFICIT = 2.0
"""A model whose maximum is further below another's cannot contain it."""
_MIN_SINGULAR_VALUE = 2e-3


@dataclass(frozen=True)
class Embedding:
    """The place of a smaller model in a larger; `restriction` is None if it is singular there."""

    restriction: Restriction | None


def is_comparable(first: OrdinalEstimate, second: OrdinalEstimate) -> bool:
    """Return whether the two models have the same items with the same numbers of categories."""
    if (indices := match_columns(second.normal, first.normal)) is None:
        return False
    counts = np.array(second.sample.responses.category_counts)[indices]
    return np.array_equal(counts, first.sample.responses.category_counts)


def find_embedding(
    larger: OrdinalEstimate, smaller: OrdinalEstimate, loglik_gain: float
) -> Embedding | None:
    """Return how `larger` contains `smaller`, or None if it does not. They must be comparable."""
    if larger.structure.link != smaller.structure.link or larger.n_params < smaller.n_params:
        return None
    if is_larger_on_grid(larger.normal, smaller.normal):
        return Embedding(None)
    targets = _convert_moments(smaller, _perturb_estimate(smaller), larger)
    if targets is None or loglik_gain < -_MAX_LOGLIK_DEFICIT:
        return None
    structure, indices = larger.structure, larger.identified_indices
    point = fit_least_squares(
        structure, targets, np.ones_like(targets), larger.theta, indices, _BARRIER_WEIGHTS
    )
    if not point.loss.value < _EXACT_FIT_TOLERANCE:
        return None
    jacobian = np.concatenate(structure.compute_jacobian(point.theta))
    jacobian *= np.maximum(np.abs(point.theta), 1) ** 2  # A steep slope has little effect.
    if np.linalg.svd(jacobian, compute_uv=False)[larger.n_params - 1] < _MIN_SINGULAR_VALUE:
        return Embedding(None)
    is_on_bound = any(map(has_boundary_factors, point.barrier.points))
    return Embedding(Restriction(structure.layout.p, on_bound=is_on_bound))


def _perturb_estimate(estimate: OrdinalEstimate) -> FloatArray:
    """Return a feasible random point near the estimate, which may itself be special."""
    rng, theta = np.random.default_rng(0), estimate.theta
    item_maps = [point.item_map for point in estimate.points]
    for size in _PERTURBATION_SIZES:
        for _ in range(10):
            direction = rng.choice((-1, 1), len(theta)) * rng.uniform(0.3, 1, len(theta))
            perturbed = theta + size * direction * (np.abs(theta) + 0.3)
            if Barrier(item_maps, perturbed).value < np.inf:
                return perturbed
    return theta


def _convert_moments(
    source: OrdinalEstimate, theta: FloatArray, target: OrdinalEstimate
) -> FloatArray | None:
    """Arrange the moments of `source` as those of `target`; None if they vary within a group."""
    indices, items = match_columns(source.normal, target.normal), source.structure.threshold_items
    assert indices is not None
    p = len(indices)
    pairs, positions = np.triu_indices(p, 1), np.zeros((p, p), dtype=int)
    positions[pairs] = positions.T[pairs] = len(items) + np.arange(len(pairs[0]))
    thresholds = [np.flatnonzero(items == index) for index in indices]
    order = np.concatenate((*thresholds, positions[np.ix_(indices, indices)][pairs]))
    moments = source.structure.compute_moments(theta)[:, order]
    source_groups, target_groups = find_group_pairs(source.normal, target.normal).T
    converted = np.empty((target.structure.layout.n_groups, len(order)))
    converted[target_groups] = moments[source_groups]
    return converted if np.allclose(converted[target_groups], moments[source_groups]) else None
