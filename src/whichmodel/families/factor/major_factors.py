"""The number of major factors.

Parallel analysis rarely counts too many, but it misses factors that are highly correlated. The
likelihood finds those, and with enough rows every minor factor too. The count therefore starts
from parallel analysis, and rises to the largest solution that meets three conditions:

1. Each added factor improves the likelihood by more than noise would.
2. The last one also stands out from the misfit that remains, as the first of many minor factors
   does not.
3. Every obliquely rotated factor has items of its own, as a pair of like-worded items does not.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.families.factor.data.linearisation import linearise_correlations
from whichmodel.families.factor.data.moments import split_moments
from whichmodel.families.factor.data.observations import Observations
from whichmodel.families.factor.data.sample import Sample
from whichmodel.families.factor.estimation.profile import estimate_loadings
from whichmodel.families.factor.inference.parameters import standardise_exploratory
from whichmodel.families.factor.inference.rotation import get_rotation
from whichmodel.families.factor.ordinal.fit import OrdinalFit

# These constants were chosen by simulation; calibration/counts/factors.py measures the result.
_NOISE_MARGIN = 0.5  # On the scale of the largest eigenvalue's Tracy-Widom law.
_MISFIT_WEIGHT = 2.5
_MIN_ORDINAL_GAIN = 1.3  # In place of the kurtosis ratio, since sparse tables inflate gains too.
_MIN_LOADING, _MIN_ITEMS = 0.25, 3
_MIN_MARKER_RATIO, _MIN_MARKERS = 1.5, 2
_MIN_PAIR_LOADING, _MAX_PAIR_CORRELATION = 0.35, 0.6


@dataclass(frozen=True)
class MajorFactors:
    """The `count` of major factors, and whether a further one is significant."""

    count: int
    has_minor_factors: bool


def count_major_factors(
    observations: Observations, eigenvalue_margins: FloatArray, max_count: int
) -> MajorFactors:
    """Count the major factors of single-group `observations`.

    Args:
        observations: The rows or the covariance matrix.
        eigenvalue_margins: From parallel analysis, each eigenvalue minus its reference value.
        max_count: The largest solution to fit. Parallel analysis alone may exceed it.
    """
    (sample,), (saturated,) = observations.samples, observations.saturated_estimates
    cov = split_moments(saturated.moments if saturated.converged else sample.pairwise_moments)[1]
    correlations: FloatArray = cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
    linear, kurtosis_ratio, n = correlations, 1.0, float(sample.n)
    if sample.rows is not None:
        is_observed = np.ones_like(sample.rows, bool) if sample.missing is None else ~sample.missing
        columns = [sample.rows[is_observed[:, j], j] for j in range(sample.p)]
        linear = linearise_correlations(correlations, columns)
        kurtosis_ratio = _estimate_kurtosis_ratio(sample, correlations)
        n = float(sample.pair_counts[np.triu_indices(sample.p, 1)].mean())
    shifts = (np.linalg.eigvalsh(linear) - np.linalg.eigvalsh(correlations))[::-1]
    count = int(np.append(eigenvalue_margins + shifts > 1e-9, False).argmin())
    if count >= max_count:
        return MajorFactors(count, has_minor_factors=False)
    count = _drop_unmarked_factor(count, lambda m: estimate_loadings(linear, m)[0])
    return _raise_count(count, _iterate_normal_steps(linear, n, count, max_count), kurtosis_ratio)


def count_ordinal_factors(fits: Sequence[OrdinalFit], initial_count: int) -> MajorFactors:
    """Raise `initial_count`, that of parallel analysis, by `fits` of 0, 1, 2, ... factors.

    Skew leaves no trace in the ordinal likelihood, so its gains need no correction.
    """
    if initial_count < len(fits):
        initial_count = _drop_unmarked_factor(initial_count, lambda m: _get_loadings(fits[m]))
    steps = _iterate_ordinal_steps(fits[initial_count:])
    return _raise_count(initial_count, steps, _MIN_ORDINAL_GAIN)


@dataclass(frozen=True, eq=False)
class _Step:
    """A solution with one more factor than the last.

    Attributes:
        loadings: Its standardised, unrotated loadings.
        gain: The fall in chi-square.
        compute_chisq: Returns the chi-square that remains.
    """

    loadings: FloatArray
    gain: float
    compute_chisq: Callable[[], float]


def _drop_unmarked_factor(count: int, get_loadings: Callable[[int], FloatArray]) -> int:
    """Return `count - 1` if a factor has no marker, and one factor fewer gives each its items.

    With thousands of rows, parallel analysis can count a weak factor that consists of small
    loadings on the items of every other factor.
    """
    if count < 2 or _classify_loadings(get_loadings(count))[1].any(axis=0).all():
        return count
    return count - _has_items_for_each_factor(get_loadings(count - 1))


def _raise_count(count: int, steps: Iterable[_Step], min_gain: float) -> MajorFactors:
    """Apply the three conditions. `min_gain` is relative to the gain of noise."""
    significant_count = count
    for step in steps:
        p, m = step.loadings.shape
        gain = step.gain / _compute_noise_gain(p - m + 1)
        if not gain > min_gain:
            break
        misfit = step.compute_chisq() / max(((p - m) ** 2 - p - m) / 2, 1) - 1
        if gain > 1 + _MISFIT_WEIGHT * misfit and _has_items_for_each_factor(step.loadings):
            count = m
        significant_count = m
    return MajorFactors(count, has_minor_factors=significant_count > count)


def _iterate_normal_steps(
    correlations: FloatArray, n: float, count: int, max_count: int
) -> Iterator[_Step]:
    previous_discrepancy = estimate_loadings(correlations, count)[1]
    for m in range(count + 1, max_count + 1):
        loadings, discrepancy = estimate_loadings(correlations, m)
        multiplier = _compute_bartlett_multiplier(n, *loadings.shape)
        gain = multiplier * (previous_discrepancy - discrepancy)
        yield _Step(loadings, gain, partial(float, multiplier * discrepancy))
        previous_discrepancy = discrepancy


def _iterate_ordinal_steps(fits: Sequence[OrdinalFit]) -> Iterator[_Step]:
    for previous, fit in pairwise(fits):
        loadings = _get_loadings(fit)
        correction = _compute_bartlett_multiplier(fit.n_obs, *loadings.shape) / fit.n_obs
        gain = 2 * (fit.loglik - previous.loglik) * correction
        yield _Step(loadings, gain, partial(_get_chisq, fit))


def _get_loadings(fit: OrdinalFit) -> FloatArray:
    return standardise_exploratory(fit.latent_estimate.layout, fit.latent_estimate.theta)[0]


def _get_chisq(fit: OrdinalFit) -> float:
    """Without fit indices the misfit is unknown, and parallel analysis alone decides."""
    return fit.statistics.get("chisq", np.inf)


def _compute_bartlett_multiplier(n: float, p: int, m: int) -> float:
    return n - 1 - (2 * p + 5) / 6 - 2 * m / 3


def _compute_noise_gain(dimension: int) -> float:
    """Return the chi-square that a surplus factor seldom exceeds in `dimension` residual variables.

    The factor fits the largest eigenvalue of their correlations, 1 + x / sqrt(n), and gains about
    x^2 / 2. The centre and scale of x are those of the edge of the semicircle law.
    """
    return float((2 * np.sqrt(dimension - 1) + _NOISE_MARGIN * dimension ** (-1 / 6)) ** 2 / 2)


def _estimate_kurtosis_ratio(sample: Sample, correlations: FloatArray) -> float:
    """Return how much more the residuals' products vary than normal ones do, and at least 1."""
    assert sample.rows is not None
    residuals = sample.rows[:, :-1] @ np.linalg.pinv(correlations, hermitian=True)
    squares = residuals**2 / (residuals**2).mean(axis=0)
    ratios = squares.T @ squares / sample.n
    return max(float(ratios[np.triu_indices(sample.p, 1)].mean()), 1.0)


def _has_items_for_each_factor(unrotated: FloatArray) -> bool:
    """Return whether each oblimin factor has the largest loading of three items.

    Two of them must be markers, which load much less on every other factor. If there are few
    items, two suffice for a factor that is distinct from the rest.
    """
    p, m = unrotated.shape
    primary, is_marker, correlations = _classify_loadings(unrotated)
    is_salient = primary >= _MIN_LOADING
    is_defined = (is_salient.sum(axis=0) >= _MIN_ITEMS) & (is_marker.sum(axis=0) >= _MIN_MARKERS)
    if p <= _MIN_ITEMS * m:
        is_distinct = np.abs(correlations - np.eye(m)).max(axis=0) < _MAX_PAIR_CORRELATION
        is_defined |= is_distinct & ((primary >= _MIN_PAIR_LOADING).sum(axis=0) >= 2)
    return bool(is_defined.all())


def _classify_loadings(unrotated: FloatArray) -> tuple[FloatArray, BoolArray, FloatArray]:
    """Return each item's largest absolute oblimin loading, the markers, and the correlations."""
    rotation = get_rotation("oblimin")
    matrix = rotation.find_optimal_matrix(unrotated)
    loadings = np.abs(rotation.rotate_loadings(unrotated, matrix))
    primary = np.where(loadings == loadings.max(axis=1, keepdims=True), loadings, 0.0)
    is_distinct = primary > _MIN_MARKER_RATIO * (loadings - primary).max(axis=1)[:, None]
    return primary, is_distinct & (primary >= _MIN_LOADING), matrix.T @ matrix
