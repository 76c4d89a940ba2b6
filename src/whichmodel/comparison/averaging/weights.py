"""Model weights, and the criterion that gives them by default."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError, UnavailableError
from whichmodel.base.text_formatting import suggest_choice
from whichmodel.comparison.averaging.stacking import compute_stacking_weights
from whichmodel.comparison.ranking import CriterionRanking
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.dependence import Dependence
from whichmodel.core.frequencies import Frequencies, weight_rows
from whichmodel.criteria.criterion import WeightType

METHODS = ("akaike", "stacking", "pseudo_bma")
BOOTSTRAP_DRAWS = 4000
_MAX_BOOTSTRAP_BLOCKS = 500
"""More blocks are merged at random into this many, whose sums have the same total variance."""
_BATCH_CELLS = 1_000_000
_AKAIKE_PREFERENCE: tuple[WeightType, ...] = ("akaike", "pseudo_bma", "consistent", "least_squares")
_HELD_OUT_PREFERENCE: tuple[WeightType, ...] = (
    "pseudo_bma",
    "akaike",
    "consistent",
    "least_squares",
)


@dataclass(frozen=True, eq=False)
class Weighting:
    """A ranking, and the method that turns it into weights."""

    ranking: CriterionRanking
    method: str
    bootstrap: bool

    @property
    def label(self) -> str:
        """The conventional name of the weights."""
        criterion = self.ranking.criterion
        if self.method == "stacking":
            return "stacking"
        if self.bootstrap:
            return "bootstrapped pseudo-BMA"
        labels: dict[WeightType | None, str] = {"akaike": "Akaike", "pseudo_bma": "pseudo-BMA"}
        return labels.get(criterion.weight_type, criterion.label)


def select_weighting(
    state: ComparisonState,
    criterion: str | None = None,
    method: str | None = None,
    bootstrap: bool = False,
) -> Weighting:
    """Fill in the default `criterion` and `method`.

    Held-out scores are preferred, and get the bootstrap: without it, a rival that is 20 behind has
    no weight even if the standard error of that gap is 30.
    """
    ranking = _select_ranking(state, method) if criterion is None else state.get_ranking(criterion)
    if method is not None:
        return Weighting(ranking, method, bootstrap)
    if ranking.criterion.is_mean_error:
        return Weighting(ranking, "stacking", bootstrap)
    if bootstrap or (ranking.criterion.is_held_out and ranking.is_paired):
        return Weighting(ranking, "pseudo_bma", True)
    return Weighting(ranking, "akaike", False)


def _select_ranking(state: ComparisonState, method: str | None) -> CriterionRanking:
    """Return the ranking that best suits `method`, preferring those that are in the verdict."""
    preference = _AKAIKE_PREFERENCE if method == "akaike" else _HELD_OUT_PREFERENCE
    by_priority = sorted(state.rankings.values(), key=lambda ranking: -ranking.criterion.priority)
    rankings = [
        ranking
        for weight_type in preference
        for ranking in by_priority
        if ranking.criterion.weight_type == weight_type
    ]
    return min(
        rankings or by_priority, key=lambda item: (not item.eligible, bool(item.exclusion_reason))
    )


def compute_weights(state: ComparisonState, weighting: Weighting) -> pd.Series:
    """Return a weight per model name. A model that cannot win has weight zero."""
    from scipy.special import softmax

    ranking, method, bootstrap = weighting.ranking, weighting.method, weighting.bootstrap
    _validate_method(ranking, method, bootstrap)
    best, names = ranking.best, sorted(ranking.eligible)
    if ranking.criterion.weight_type == "least_squares":
        weights = _stack_point_forecasts(state, names)
    elif method == "stacking":
        weights = compute_stacking_weights(
            *_sum_log_densities(ranking, names, state.dependence.groups)
        )
    elif bootstrap:
        blocks = _get_bootstrap_blocks(state.dependence)
        weights = _bootstrap_weights(*_sum_log_densities(ranking, names, blocks), state.config.seed)
    else:
        weights = softmax([-ranking.compute_gap(name, best) / 2 for name in names])
    series = pd.Series(weights, index=names, name=f"{method} weight")
    return series.reindex(list(ranking.totals), fill_value=0.0)


def _validate_method(ranking: CriterionRanking, method: str, bootstrap: bool) -> None:
    criterion = ranking.criterion
    if method not in METHODS:
        raise InputError(f"There are no {method!r} weights.", suggest_choice(str(method), METHODS))
    if bootstrap and method != "pseudo_bma":
        raise InputError('The Bayesian bootstrap is for method="pseudo_bma" only.')
    stacks_point_forecasts = criterion.weight_type == "least_squares" and method == "stacking"
    if criterion.is_mean_error and not stacks_point_forecasts:
        raise UnavailableError(
            f"{method!r} weights are unavailable, because {criterion.label} is not a log score.",
            hint='Use method="stacking" with cv_mse.',
        )
    if (bootstrap or method == "stacking") and not ranking.is_paired:
        raise UnavailableError(
            "These weights are unavailable, because they need each row's score, and only totals "
            "are known."
        )
    if method == "stacking" and not criterion.is_held_out:
        raise UnavailableError(
            f"Stacking is unavailable, because {criterion.label} scores rows that the models were "
            "fitted to.",
            hint="Stack by cv or loo.",
        )


def _stack_point_forecasts(state: ComparisonState, names: list[str]) -> FloatArray:
    """Return the convex combination of the held-out predictions with the least squared error."""
    from scipy.optimize import nnls

    observed, fold_plan = state.fits[names[0]].observed, state.held_out.fold_plan
    assert observed is not None and fold_plan is not None
    (outcome,) = observed.outcomes.values()
    points = np.array([state.held_out.forecasts[name].point for name in names])
    actual = outcome[fold_plan.test_rows]
    if points.ndim == 3:  # A probability for each class, as in the Brier score.
        actual = np.equal.outer(actual, range(points.shape[2]))
    errors, blocks = points - actual, fold_plan.case_blocks
    frequencies = state.aligned.units.frequencies if blocks is None else blocks.frequencies
    if frequencies is not None:
        errors *= np.sqrt(frequencies[fold_plan.test_units])
    errors = errors.reshape(len(names), -1)
    errors = errors[:, ~np.isnan(errors).any(axis=0)]
    errors /= np.linalg.norm(errors, axis=1).min() or 1.0
    # The squared error is homogeneous, so a soft constraint on the sum changes only the scale.
    solution = nnls(np.vstack([np.ones(len(names)), errors.T]), np.eye(1, errors.shape[1] + 1)[0])[
        0
    ]
    weights: FloatArray = solution / solution.sum()
    return weights


def _get_bootstrap_blocks(dependence: Dependence) -> IntArray | None:
    """Return a code per unit. Units with equal codes share one bootstrap weight."""
    if (timeline := dependence.timeline) is None:
        # Of crossed factors, the one with the fewest groups leaves the most uncertainty.
        return dependence.clusterings[-1] if dependence.clusterings else None
    return timeline.starts // ceil(max(4 * timeline.horizon, timeline.n_steps ** (1 / 3)))


def _sum_log_densities(
    ranking: CriterionRanking, names: list[str], blocks: IntArray | None
) -> tuple[FloatArray, Frequencies]:
    """Return shape (model, block), and the frequencies. By default each scored unit is a block."""
    log_densities: FloatArray = np.array([ranking.scores[name].pointwise for name in names]) / -2
    frequencies = ranking.scores[names[0]].frequencies
    if blocks is None:
        return log_densities, frequencies
    units = ranking.scored_units
    codes = np.unique(blocks if units is None else blocks[units], return_inverse=True)[1]
    return np.array(
        [np.bincount(codes, row) for row in weight_rows(log_densities, frequencies)]
    ), None


def _bootstrap_weights(
    log_densities: FloatArray, frequencies: Frequencies, seed: int
) -> FloatArray:
    """Return the mean weights over flat Dirichlet reweightings (Yao and others 2018)."""
    from scipy.special import softmax

    rng, n_models = np.random.default_rng(seed), len(log_densities)
    # Blocks are sorted, so that the row order does not determine their random weights.
    order = log_densities.sum(axis=0).argsort()
    relative = (log_densities - log_densities.max(axis=0))[:, order]
    # The exponential weights of a block's identical units sum to a gamma variable.
    shapes = 1.0 if frequencies is None else frequencies[order]
    n_blocks = min(len(order), _MAX_BOOTSTRAP_BLOCKS) if frequencies is None else len(order)
    if n_blocks < relative.shape[1]:
        # Sums are centred, since merged blocks that differ in size would also differ in mean.
        means, codes = relative.mean(axis=1), rng.permutation(relative.shape[1]) % n_blocks
        sums = [np.bincount(codes, row - mean) for row, mean in zip(relative, means, strict=True)]
        relative = np.array(sums) + (means * len(codes) / n_blocks)[:, None]
    batch_size, total = max(_BATCH_CELLS // max(n_blocks, n_models), 1), np.zeros(n_models)
    for start in range(0, BOOTSTRAP_DRAWS, batch_size):
        counts = rng.standard_gamma(shapes, (min(batch_size, BOOTSTRAP_DRAWS - start), n_blocks))
        scale = counts.mean(axis=1, keepdims=True) / np.mean(shapes)
        total += softmax(counts @ relative.T / scale, 1).sum(axis=0)
    return total / BOOTSTRAP_DRAWS
