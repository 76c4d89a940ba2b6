"""The observed information, by the identity of Louis (1982), and the estimate's covariance."""

from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.families.factor.data.observations import merge_groups
from whichmodel.families.factor.inference.parameters import invert_information
from whichmodel.families.factor.ordinal.barrier import Barrier
from whichmodel.families.factor.ordinal.estimation import BARRIER_WEIGHT, OrdinalEstimate
from whichmodel.families.factor.ordinal.integration import PointScores, Proposals
from whichmodel.families.factor.ordinal.item_parameters import ItemPoint
from whichmodel.families.factor.ordinal.likelihood import LikelihoodLoss

_TOTAL_POINTS, _POINT_COUNT_BOUNDS = 150_000, (64, 1024)
"""Integration errors average out over rows, so few rows get more points each."""
_MAP_STEP = 1e-5


class LikelihoodDerivatives:
    """The scores and information at `estimate`, for its `identified_indices`."""

    def __init__(self, estimate: OrdinalEstimate, seed: int) -> None:
        self._estimate, self._seed = estimate, seed
        points_per_row = _TOTAL_POINTS / len(estimate.sample.responses.codes)
        self._point_count = 2 ** round(np.log2(np.clip(points_per_row, *_POINT_COUNT_BOUNDS)))

    def _evaluate_loss(self) -> LikelihoodLoss:
        """Not cached, since the scores are larger than the data."""
        patterns, points = self._estimate.sample.patterns, self._estimate.points
        return LikelihoodLoss(patterns, self._point_count, self._seed, points)

    def compute_row_scores(self) -> FloatArray:
        """Return the gradient of each row's log mass, shape (row, parameter)."""
        responses, indices = self._estimate.sample.responses, self._estimate.identified_indices
        by_group = [
            group.compute_pattern_scores()[
                np.ix_(group.patterns.row_patterns[: len(codes)], indices)
            ]
            for group, codes in zip(
                self._evaluate_loss().groups, responses.codes_by_group, strict=True
            )
        ]
        return merge_groups(by_group, responses.grouping)

    @cached_property
    def information(self) -> FloatArray:
        """Minus the Hessian: the scores' outer products minus the masses' relative Hessians."""
        loss, indices = self._evaluate_loss(), self._estimate.identified_indices
        information = loss.compute_curvature()
        for group, point in zip(loss.groups, self._estimate.points, strict=True):
            information -= _sum_relative_hessians(
                group.proposals, point, self._point_count, self._seed
            )
        return np.asarray(information[np.ix_(indices, indices)])

    def compute_covariance(self, robust: bool) -> FloatArray:
        """Return the covariance of all parameters: 0 for those held fixed, and NaN if singular.

        The barrier's curvature holds the estimate on any boundary that it has reached.
        """
        estimate = self._estimate
        block = np.ix_(estimate.identified_indices, estimate.identified_indices)
        barrier = Barrier([point.item_map for point in estimate.points], estimate.theta)
        curvature = BARRIER_WEIGHT * barrier.compute_derivatives()[1][block]
        inverse = invert_information(self.information + curvature)
        if robust:
            influences = self.compute_row_scores() @ inverse
            inverse = influences.T @ influences
        cov = np.zeros((len(estimate.theta),) * 2)
        cov[block] = inverse
        return cov


def _sum_relative_hessians(
    proposals: Proposals, point: ItemPoint, point_count: int, seed: int
) -> FloatArray:
    """Sum, over one group's rows, the Hessian of the mass divided by the mass.

    It is first taken in the flattened slopes and cut points, and then carried to the parameters.
    """
    size = point.items.slopes.size + point.cut_points.size
    gradient, hessian = np.zeros(size), np.zeros((size, size))
    for scores in proposals.iterate_point_scores(point, point_count, seed):
        _add_pattern_derivatives(gradient, hessian, proposals, point, scores)
    jacobian = _compute_map_jacobian(point)
    total: FloatArray = jacobian @ hessian @ jacobian.T
    # The map's own curvature. It is linear in the thresholds.
    parameters, curvature = point.item_map.parameters, np.zeros_like(total)
    for index in parameters:
        step = _MAP_STEP * (np.arange(len(total)) == index)
        displaced = _compute_map_jacobian(ItemPoint(point.item_map, point.theta + step))
        curvature[index] = (displaced - jacobian) @ gradient / _MAP_STEP
    curvature[np.ix_(parameters, parameters)] /= 2
    return total + curvature + curvature.T


def _compute_map_jacobian(point: ItemPoint) -> FloatArray:
    """Differentiate the slopes and cut points, to shape (parameter, slope and cut point)."""
    item_map, derivatives = point.item_map, point.derivatives.coefficients
    structure, slope_count = item_map.structure, point.items.slopes.size
    jacobian = np.zeros((structure.n_free, slope_count + point.cut_points.size))
    by_cut = derivatives[..., -1:] * point.thresholds - derivatives[..., -2:-1]
    jacobian[item_map.parameters, :slope_count] = derivatives[..., :-2].reshape(-1, slope_count)
    jacobian[item_map.parameters, slope_count:] = by_cut.reshape(-1, point.cut_points.size)
    precisions = point.items.coefficients[structure.threshold_items, -1]
    jacobian[structure.threshold_indices[item_map.group], slope_count + point.threshold_cuts] = (
        precisions
    )
    return jacobian


def _add_pattern_derivatives(
    gradient: FloatArray,
    hessian: FloatArray,
    proposals: Proposals,
    point: ItemPoint,
    scores: PointScores,
) -> None:
    """Add the posterior means of the complete-data score s, and of ss' plus the log's Hessian."""
    (p, q), rows, z = point.items.slopes.shape, scores.rows, scores.points
    weights = scores.weights * proposals.patterns.counts[rows, None, None].astype(np.float32)
    cuts = point.find_lower_cuts(proposals.patterns.codes[rows])
    low, high, roots = p * q + cuts, p * q + cuts + 1, np.sqrt(weights)
    lower, upper = scores.lower * roots, scores.upper * roots

    complete = np.zeros((len(gradient), len(rows), z.shape[2]), dtype=np.float32)
    by_slope = complete[: p * q].reshape(p, q, *complete.shape[1:])
    np.multiply((lower - upper).swapaxes(0, 1)[:, None], z.swapaxes(0, 1), out=by_slope)
    row_indices = np.arange(len(rows))[:, None]
    complete[low, row_indices], complete[high, row_indices] = -lower, upper
    flat = complete.reshape(len(gradient), -1)
    gradient += flat @ roots.ravel()
    hessian += flat @ flat.T

    # Each item's log probability has a Hessian in its two cut points, which the slopes both shift.
    link, cut_points = point.item_map.structure.link, point.cut_points.astype(np.float32).ravel()
    predictors = point.items.slopes.astype(np.float32) @ z
    lower_slopes = link.compute_density_slope(cut_points[cuts, None] - predictors)
    upper_slopes = link.compute_density_slope(cut_points[cuts + 1, None] - predictors)
    cross = lower * upper
    by_low, by_high = (
        -lower * (roots * lower_slopes + lower),
        upper * (roots * upper_slopes - upper),
    )
    slopes = np.arange(p * q).reshape(p, q)
    for own, other, values in ((low, high, by_low), (high, low, by_high)):
        np.add.at(hessian, (own, own), values.sum(axis=2))
        np.add.at(hessian, (own, other), cross.sum(axis=2))
        mixed = -(values + cross) @ z.mT
        np.add.at(hessian, (own[..., None], slopes), mixed)
        np.add.at(hessian, (slopes, own[..., None]), mixed)
    products = (z[:, :, None] * z[:, None]).reshape(len(rows), q * q, -1)
    by_slopes = ((by_low + by_high + 2 * cross) @ products.mT).sum(axis=0)
    hessian[slopes[:, :, None], slopes[:, None]] += by_slopes.reshape(p, q, q)
