"""Detection of the resolution at which a column was recorded.

Rounding concentrates rows on a grid, and a narrow component on each grid value has an unbounded
density. Summed over a grid, a normal density with an SD of 0.8 steps is within 7e-6 of 1, so a
component with at least that SD gains no likelihood from the rounding.
"""

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray

MIN_SD_IN_STEPS = 0.8
"""The lower bound on a component's SD, in rounding steps."""
_MAX_RATING_LEVELS = 7
_CLUSTER_SPACING_RATIO = 5
"""A spacing of more than this multiple of the smallest separates two clusters of values."""
_MIN_HEAPS = 3
_MIN_DISTINCT_VALUES_FOR_SPIKE = 20


def estimate_coarse_step(values: FloatArray) -> float:
    """Return the step of any rounding or heaping that makes many `values` equal, or else 0."""
    return _estimate_coarse_step_from_counts(*_count_distinct_values(values))


def estimate_rounding_step(values: FloatArray) -> float:
    """Return the coarse step or, without one, the smallest spacing. It is 0 if there is none."""
    if np.isnan(values).all():
        return 0.0
    levels, counts = _count_distinct_values(values)
    if len(levels) == 1:
        return 0.0
    return max(_estimate_coarse_step_from_counts(levels, counts), float(np.diff(levels).min()))


def find_point_mass(values: FloatArray) -> tuple[float, int] | None:
    """Return the value and count of a spike of over 5% of rows that rounding does not explain."""
    levels, counts = _count_distinct_values(values)
    mode_index = counts.argmax()
    is_spike = _detect_frequency_spikes(counts)[mode_index]
    if (
        not is_spike
        or 20 * counts[mode_index] <= counts.sum()
        or len(levels) < _MIN_DISTINCT_VALUES_FOR_SPIKE
        or _estimate_heaping_step(levels, counts)
    ):
        return None
    return float(levels[mode_index]), int(counts[mode_index])


def is_rating_scale(values: FloatArray) -> bool:
    """Return whether `values` repeat a few levels that do not form well separated clusters."""
    levels, counts = _count_distinct_values(values)
    if len(levels) > _MAX_RATING_LEVELS or 2 * len(levels) > counts.sum():
        return False
    spacings = np.diff(levels)
    breaks = np.flatnonzero(spacings > _CLUSTER_SPACING_RATIO * spacings.min())
    return not (len(breaks) and np.diff(breaks, prepend=-1, append=len(spacings)).min() > 1)


def _count_distinct_values(values: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the sorted distinct `values`, up to floating-point error, and their counts.

    NaNs are omitted.
    """
    sorted_values = np.sort(values)
    sorted_values = sorted_values[: np.searchsorted(sorted_values, np.nan)]
    tolerance = 1e-14 * np.abs(sorted_values[1:]) + 1e-15 * (sorted_values[-1] - sorted_values[0])
    first_indices = np.flatnonzero(np.append(True, np.diff(sorted_values) > tolerance))
    return sorted_values[first_indices], np.diff(first_indices, append=len(sorted_values))


def _detect_frequency_spikes(counts: IntArray) -> BoolArray:
    """Mark the `counts` that exceed twice both neighbours by three Poisson standard errors."""
    padded = np.concatenate([[0], counts, [0]])
    is_spike: BoolArray = counts > 2 * np.maximum(padded[:-2], padded[2:]) + 3 * np.sqrt(counts)
    return is_spike


def _estimate_coarse_step_from_counts(levels: FloatArray, counts: IntArray) -> float:
    return max(_estimate_heaping_step(levels, counts), _estimate_grid_step(levels, counts))


def _estimate_heaping_step(levels: FloatArray, counts: IntArray) -> float:
    """Return the spacing of preferred values, such as weights that end in 0 or 5, or else 0.

    Two other patterns give frequency spikes, and are excluded. Tight clusters leave the midpoints
    between spikes empty. A grid value between two rare off-grid values, as in prorated scale means,
    has equally frequent values between it and the next spike.
    """
    is_spike = _detect_frequency_spikes(counts)
    if is_spike.sum() < _MIN_HEAPS:
        return 0.0
    heaps, heap_counts = levels[is_spike], counts[is_spike]
    is_between = ~is_spike & (levels > heaps[0]) & (levels < heaps[-1])
    relative_positions = np.interp(levels[is_between], heaps, np.arange(len(heaps))) % 1
    n_near_midpoints = counts[is_between][np.abs(relative_positions - 0.5) < 0.2].sum()
    other_counts = np.where(is_spike, 0, counts)
    max_counts_between = np.maximum.reduceat(other_counts, np.flatnonzero(is_spike))[:-1]
    are_adjacent = 2 * max_counts_between < np.minimum(heap_counts[1:], heap_counts[:-1])
    if 4 * n_near_midpoints <= counts[is_between].sum() or are_adjacent.sum() < _MIN_HEAPS - 1:
        return 0.0
    return float(np.median(np.diff(heaps)[are_adjacent]))


def _estimate_grid_step(levels: FloatArray, counts: IntArray) -> float:
    """Return the median spacing of repeated values if a third of the rows repeat, or else 0.

    The median detects the grid despite a single 3.5 among integers, and after a change of units
    such as inches to centimetres.
    """
    repeats = np.minimum(counts[1:], counts[:-1]) - 1
    if 3 * repeats.sum() < counts.sum():
        return 0.0
    return float(np.quantile(np.diff(levels), 0.5, weights=repeats, method="inverted_cdf"))
