"""Starting values, from the normal model's fit to the polychoric correlations.

That fit makes its own restarts, which cost little, so the marginal likelihood needs only one start.
"""

from collections.abc import Sequence

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import FitError
from whichmodel.families.factor.data.moments import augment_moments, split_moments
from whichmodel.families.factor.data.observations import Observations
from whichmodel.families.factor.data.sample import Sample
from whichmodel.families.factor.estimation.estimate import FactorEstimate
from whichmodel.families.factor.ordinal.barrier import Barrier
from whichmodel.families.factor.ordinal.item_parameters import build_item_maps
from whichmodel.families.factor.ordinal.polychoric import Polychorics, compute_thresholds
from whichmodel.families.factor.ordinal.responses import Responses
from whichmodel.families.factor.ordinal.structure import OrdinalStructure
from whichmodel.families.factor.specification.layout import COVARIANCE, INTERCEPT
from whichmodel.families.factor.specification.markers import rescale_variables

_MIN_EIGENVALUE = 0.1
_MIN_UNIQUENESS = 0.08
_MAX_SHRINKAGE_STEPS = 60


def build_latent_observations(
    responses: Responses, polychorics: Sequence[Polychorics]
) -> Observations:
    """Give every group the pooled polychoric matrix, shrunk to be well conditioned."""
    sizes, p = [len(codes) for codes in responses.codes_by_group], len(responses.names)
    pooled = np.average([sample.matrix for sample in polychorics], axis=0, weights=sizes)
    ridge = max(_MIN_EIGENVALUE - np.linalg.eigvalsh(pooled)[0], 0)
    moments = augment_moments(np.zeros(p), (pooled + ridge * np.eye(p)) / (1 + ridge))
    samples = [Sample.from_moments(moments, max(size, 1)) for size in sizes]
    return Observations(
        responses.names, np.zeros(p), np.ones(p), samples, False, responses.grouping
    )


def compute_smoothed_thresholds(
    structure: OrdinalStructure, responses: Responses, empty_weight: float
) -> FloatArray:
    """Return the sample thresholds, shape (group, threshold), with no category left empty."""
    counts = responses.answer_counts.astype(float)
    counts[*responses.empty_categories.T] = empty_weight
    return compute_thresholds(counts)[:, structure.threshold_items, structure.threshold_ranks + 1]


def convert_normal_estimate(
    structure: OrdinalStructure, normal: FactorEstimate, thresholds: FloatArray
) -> FloatArray:
    """Rescale `normal` to unit residual variances, and append the standardised `thresholds`.

    The two layouts have the same cells, and may fix different ones.
    """
    layout, p, target = structure.layout, structure.layout.p, structure.responses
    values = normal.structure.compute_cell_values(normal.theta) * normal.structure.cell_units
    values = np.where(layout.kind == INTERCEPT, 0.0, values)
    multipliers = np.ones((layout.n_groups, len(layout.names)))
    cells = np.flatnonzero(layout.is_variance & (layout.row < p))
    residual_std = np.sqrt(np.maximum(values[cells], _MIN_UNIQUENESS))
    multipliers[layout.group[cells], layout.row[cells]] = structure.link.std / residual_std
    values[cells] = residual_std**2
    for factor, cell in layout.scaling_cells.items():
        is_cell = (layout.row == layout.row[cell]) & (layout.col == layout.col[cell])
        is_fixed = is_cell & (layout.kind == layout.kind[cell]) & (layout.parameter < 0)
        groups, fixed = layout.group[is_fixed], layout.value[is_fixed]
        if layout.is_variance[cell]:
            ratios = np.sqrt(fixed / np.maximum(values[is_fixed], 1e-12))
        else:
            ratios = multipliers[groups, layout.row[cell]] * values[is_fixed] / fixed
        multipliers[:, factor] = ratios[0]
        multipliers[groups, factor] = ratios
    theta = rescale_variables(target, values, multipliers) if layout.n_free else np.empty(0)
    return _make_feasible(structure, np.nan_to_num(theta), thresholds)


def _make_feasible(
    structure: OrdinalStructure, theta: FloatArray, thresholds: FloatArray
) -> FloatArray:
    """Shrink covariances and paths until every margin is well above zero."""
    layout, item_maps = structure.layout, build_item_maps(structure)
    is_variance = layout.lower_bounds == 0
    is_covariance = layout.kind[layout.first_cells] == COVARIANCE
    theta = np.where(is_variance, np.maximum(theta, 0.02), theta)
    for attempt in range(_MAX_SHRINKAGE_STEPS):
        barrier = Barrier(item_maps, _append_thresholds(structure, theta, thresholds))
        # Inflated covariances must be feasible too, unless the syntax itself is on a boundary.
        inflated = np.where(is_covariance & ~is_variance, 1.02 * theta, theta)
        is_interior = Barrier(item_maps, np.append(inflated, barrier.theta[len(theta) :])).value
        if barrier.value < np.inf and (is_interior < np.inf or attempt > 10):
            return barrier.theta
        path_shrinkage = 0.9 if attempt > 5 else 1.0
        theta = theta * np.where(is_variance, 1, np.where(is_covariance, 0.92, path_shrinkage))
    raise FitError(
        "No parameter values were found for which the factors have a valid covariance matrix and "
        "each item has a residual.",
        hint="Check the fixed loadings, variances and covariances.",
    )


def _append_thresholds(
    structure: OrdinalStructure, theta: FloatArray, standardised: FloatArray
) -> FloatArray:
    """Append thresholds in the latent responses' units: the mean of the groups that share one."""
    implied = structure.responses.compute_implied(theta)
    variances = np.array([split_moments(group.moments)[1].diagonal() for group in implied])
    if len(np.unique(structure.threshold_numbers)) < standardised.size:
        # Pooling all of them keeps partly shared thresholds in order.
        standardised = np.broadcast_to(standardised.mean(axis=0), standardised.shape)
        variances = np.broadcast_to(variances.mean(axis=0), variances.shape)
    thresholds = np.empty(structure.n_free - len(theta))
    std = np.sqrt(np.abs(variances))[:, structure.threshold_items]
    thresholds[structure.threshold_numbers] = standardised * std
    return np.append(theta, thresholds)
