"""Marginal maximum likelihood for an ordinal model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from whichmodel.base import limits
from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.families.factor.estimation.estimate import FactorEstimate
from whichmodel.families.factor.estimation.likelihood import MAX_PARAMETERS
from whichmodel.families.factor.model import FactorModel
from whichmodel.families.factor.ordinal import starts
from whichmodel.families.factor.ordinal.barrier import (
    Barrier,
    BarrierPoint,
    SecantCurvature,
    minimise_with_barrier,
)
from whichmodel.families.factor.ordinal.integration import Patterns
from whichmodel.families.factor.ordinal.item_parameters import ItemPoint, build_item_maps
from whichmodel.families.factor.ordinal.least_squares import (
    fit_least_squares,
    select_identified_indices,
)
from whichmodel.families.factor.ordinal.likelihood import LikelihoodLoss, collect_patterns
from whichmodel.families.factor.ordinal.polychoric import Polychorics
from whichmodel.families.factor.ordinal.responses import Responses
from whichmodel.families.factor.ordinal.structure import OrdinalStructure
from whichmodel.families.factor.specification.markers import free_markers, restore_markers
from whichmodel.families.factor.specification.structure import Structure
from whichmodel.numerics.identification import Identification, compute_identification
from whichmodel.numerics.newton import NewtonStatus

EMPTY_CATEGORY_WEIGHT = 0.01
"""The answers that a category is given in a group that lacks it, and so its cost in loglik."""
FOLD_EMPTY_CATEGORY_WEIGHT = 0.5
"""The same in a training fold, whose held-out rows may have the category."""
_MAX_ITERATIONS = 150
_MAX_TRIALS = 4


@dataclass(frozen=True)
class _Stage:
    """One maximisation. It ends the search if its squared decrement is below `final_decrement`.

    The scores have integration error too, which stalls a search where the likelihood is flat.
    """

    point_count: int
    barrier_weight: float
    tolerance: float
    final_decrement: float


BARRIER_WEIGHT = 0.005
_STAGES = (
    _Stage(64, 0.1, 0.1, 0.0),
    _Stage(128, BARRIER_WEIGHT, 0.0, 0.02),
    _Stage(512, BARRIER_WEIGHT, 0.0, 0.05),
    _Stage(2048, BARRIER_WEIGHT, 0.0, 0.5),
)
_FOLD_STAGES = (_Stage(64, 0.05, 0.02, 0.5), _Stage(256, 0.05, 0.02, 2.0))


@dataclass(frozen=True, eq=False)
class OrdinalSample:
    """Responses with their sample moments, which the models of the same items share."""

    responses: Responses
    empty_weight: float = EMPTY_CATEGORY_WEIGHT

    @cached_property
    def polychorics(self) -> list[Polychorics]:
        return [Polychorics(codes) for codes in self.responses.codes_by_group]

    @cached_property
    def patterns(self) -> list[Patterns]:
        return collect_patterns(self.responses, self.empty_weight)

    @property
    def is_observed(self) -> BoolArray:
        """Whether the data cover each pair of items, shape (group, pair)."""
        return np.array([sample.is_observed for sample in self.polychorics])


@dataclass(frozen=True, eq=False)
class OrdinalEstimate:
    """The maximum of the marginal likelihood.

    Attributes:
        sample: The fitted data.
        written: The structure with the markers of the syntax.
        structure: The equivalent structure of `theta`, with fixed factor variances where possible.
        theta: The estimate.
        converged: Whether `theta` is a local maximum.
        n_params: The identifiable dimension.
        normal: The normal model's fit to the polychoric correlations, which gave the start.
    """

    sample: OrdinalSample
    written: OrdinalStructure
    structure: OrdinalStructure
    theta: FloatArray
    converged: bool
    n_params: int
    normal: FactorEstimate

    @cached_property
    def points(self) -> list[ItemPoint]:
        """The item parameters of each group."""
        return [ItemPoint(item_map, self.theta) for item_map in build_item_maps(self.structure)]

    @cached_property
    def identified_indices(self) -> IntArray:
        """The indices of `n_params` parameters that are identified when the others are fixed."""
        return select_identified_indices(self.structure, self.theta, self.n_params)

    def restore_markers(self, theta: FloatArray) -> FloatArray:
        """Convert `theta` from the parameters of `structure` to those of `written`."""
        return _restore_markers(self.written, self.structure, theta)


def estimate_ordinal_model(
    model: FactorModel,
    written: OrdinalStructure,
    sample: OrdinalSample,
    seed: int,
    is_fold: bool = False,
) -> OrdinalEstimate:
    """Fit `written`, the ordinal structure of `model`. A fold gets fewer starts and points."""
    limits.check_size_limit(written.n_free, MAX_PARAMETERS, "parameters")
    responses, layout = sample.responses, model.build_layout(written.layout.n_groups)
    observations = starts.build_latent_observations(responses, sample.polychorics)
    normal_structure = Structure.from_layout(layout)
    solution = model.maximise_likelihood(normal_structure, observations, seed, is_fold)
    normal_count = model.count_parameters(layout, observations)
    normal = FactorEstimate(
        observations, normal_structure, solution, normal_count, model.grid_index
    )
    if model.grid_index is not None and sample.is_observed.all():
        n_params = normal_count - 2 * layout.p + len(written.threshold_items)
    else:
        n_params = identify_structure(written, sample.is_observed).rank

    structure = _free_markers(written)
    thresholds = starts.compute_smoothed_thresholds(structure, responses, sample.empty_weight)
    theta = starts.convert_normal_estimate(structure, normal, thresholds)
    free_indices = select_identified_indices(structure, theta, n_params)
    if layout.n_groups > 1:  # The normal model was fitted to the pooled groups.
        targets = np.hstack((thresholds, [group.correlations for group in sample.polychorics]))
        weights = np.hstack((np.exp(-(thresholds**2) / 2) / 2, sample.is_observed / 2))
        weights *= np.array([len(codes) for codes in responses.codes_by_group])[:, None]
        refined = fit_least_squares(structure, targets, weights, theta, free_indices, [1.0]).theta
        theta = refined if structure.has_ordered_thresholds(refined) else theta
    stages = _FOLD_STAGES if is_fold else _STAGES
    barrier = Barrier(build_item_maps(structure), theta)
    theta, converged = _maximise_likelihood(sample.patterns, barrier, free_indices, stages, seed)
    return OrdinalEstimate(sample, written, structure, theta, converged, n_params, normal)


def identify_structure(structure: OrdinalStructure, is_observed: BoolArray) -> Identification:
    """Return the rank of the implied moments, of which only the pairs `is_observed` count."""
    if is_observed.all():
        return _identify_from_all_pairs(structure)
    is_used = np.pad(is_observed, ((0, 0), (len(structure.threshold_items), 0)), constant_values=1)
    return compute_identification(structure.compute_generic_jacobian()[is_used])


@lru_cache(maxsize=64)
def _identify_from_all_pairs(structure: OrdinalStructure) -> Identification:
    return compute_identification(np.concatenate(structure.compute_generic_jacobian()))


def _maximise_likelihood(
    patterns: Sequence[Patterns],
    barrier: Barrier,
    free_indices: IntArray,
    stages: Sequence[_Stage],
    seed: int,
) -> tuple[FloatArray, bool]:
    """Return the parameters after as many of `stages` as are needed, and whether they converged."""
    curvature = SecantCurvature()
    # Beyond two dimensions, the integration error makes a precise maximum pointless.
    min_tolerance = 2e-4 if barrier.points[0].items.slopes.shape[1] <= 2 else 1e-2
    for stage in stages:
        tolerance = max(stage.tolerance, min_tolerance)
        evaluate_loss = partial(LikelihoodLoss, patterns, stage.point_count, seed)
        start = BarrierPoint(barrier, stage.barrier_weight, evaluate_loss)
        result = minimise_with_barrier(
            start, free_indices, curvature, tolerance, _MAX_ITERATIONS, _MAX_TRIALS
        )
        barrier = result.point.barrier
        if result.status is NewtonStatus.NON_FINITE:
            break
        if result.step is not None and result.step.decrement < stage.final_decrement:
            step = result.step.direction * result.converged  # Too small to need a search.
            return _take_feasible_step(barrier, step), True
    return barrier.theta, False


def _take_feasible_step(barrier: Barrier, step: FloatArray) -> FloatArray:
    item_maps, theta = [point.item_map for point in barrier.points], barrier.theta + step
    is_ordered = item_maps[0].structure.has_ordered_thresholds(theta)
    return theta if is_ordered and Barrier(item_maps, theta).value < np.inf else barrier.theta


@lru_cache(maxsize=64)
def _free_markers(written: OrdinalStructure) -> OrdinalStructure:
    """Fix factor variances in place of markers, unless labels make that a different model."""
    if (layout := free_markers(written.layout)) is written.layout:
        return written
    freed = written.with_layout(layout)
    theta = freed.responses.sample_generic_point(np.random.default_rng(0))
    theta = np.append(theta, np.zeros(freed.n_free - len(theta)))
    restored = written.compute_moments(_restore_markers(written, freed, theta))
    is_equivalent = np.allclose(restored, freed.compute_moments(theta)) and (
        _identify_from_all_pairs(freed).rank == _identify_from_all_pairs(written).rank
    )
    return freed if is_equivalent else written


def _restore_markers(
    written: OrdinalStructure, freed: OrdinalStructure, theta: FloatArray
) -> FloatArray:
    if written is freed:
        return theta
    k = freed.layout.n_free
    return np.append(restore_markers(written.responses, freed.responses, theta[:k]), theta[k:])
