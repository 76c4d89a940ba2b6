"""The standard error of a difference between two models' scores on the same units.

Under groups the variance is cluster-robust, in several ways if they are crossed. Under time it is
the equal-weighted cosine estimate of Lazarus, Lewis, Stock and Watson (2018), over the sums at each
time. Each comes with the degrees of freedom of its t distribution, which keep a test at its
nominal size.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf, sqrt

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.text_formatting import format_count
from whichmodel.core.dependence import INDEPENDENT, Dependence
from whichmodel.core.frequencies import (
    Frequencies,
    count_cases,
    select_order_statistics,
    sum_cases,
    weight_rows,
)
from whichmodel.numerics.covariance import MIN_GROUPS, MIN_HORIZONS, compute_cosine_coefficients

_WINSORISED_QUANTILE = 0.9


@dataclass(frozen=True)
class PairedError:
    se: float
    """The standard error of the sum of the differences."""
    df: float
    design_effect: float = 1.0
    """The ratio of the variance to that of independent units; at least 1."""


UNKNOWN_ERROR = PairedError(inf, 1)


@dataclass(frozen=True, eq=False)
class PairedErrorEstimator:
    """In each method, `units` are the indices of the scored units, or None for all.

    `frequencies` are the numbers of identical units that share each value.
    """

    dependence: Dependence = INDEPENDENT

    @property
    def is_independent(self) -> bool:
        return not self.dependence.is_declared

    def estimate_error(
        self, differences: FloatArray, units: IntArray | None, frequencies: Frequencies = None
    ) -> PairedError:
        """Return the error of the sum of `differences`, which are centred in place.

        The error is infinite where `check_block_count` fails.
        """
        n = count_cases(len(differences), frequencies)
        if n < 2 or self.check_block_count(units):
            return UNKNOWN_ERROR
        differences -= sum_cases(differences, frequencies) / n
        independent_variance = (
            float(weight_rows(differences, frequencies) @ differences) * n / (n - 1)
        )
        if self.is_independent or not independent_variance:
            return PairedError(sqrt(independent_variance), n - 1)
        error = self._estimate_robust_error(differences, units, frequencies)
        if self.dependence.is_modelled:  # A marginal likelihood counts no evidence twice.
            return error
        return replace(error, design_effect=max(error.se**2 / independent_variance, 1.0))

    def _estimate_robust_error(
        self, centred: FloatArray, units: IntArray | None, frequencies: Frequencies
    ) -> PairedError:
        partitions = self._get_clusterings(units)
        errors = [_estimate_cluster_error(centred, groups, frequencies) for groups in partitions]
        if (steps := self._get_steps(units)) is not None:
            coefficients = compute_cosine_coefficients(
                np.bincount(steps, weight_rows(centred, frequencies)), self._horizon
            )
            errors.append(PairedError(sqrt(coefficients @ coefficients), len(coefficients)))
            partitions.append(steps)
        if len(errors) == 1:
            return errors[0]
        return _combine_crossed_errors(errors, partitions, weight_rows(centred, frequencies))

    def pool_within_clusters(
        self, values: FloatArray, units: IntArray | None, frequencies: Frequencies = None
    ) -> FloatArray:
        """Replace `values` by their cluster's mean, if a likelihood scores each cluster whole.

        How such a likelihood is divided among a cluster's rows is a convention, so only the sums
        may affect a test.
        """
        if not self.dependence.is_modelled or len(self.dependence.clusterings) != 1:
            return values
        (groups,) = self._get_clusterings(units)
        sums = np.bincount(groups, weight_rows(values, frequencies))
        pooled: FloatArray = (sums / np.bincount(groups, frequencies))[groups]
        return pooled

    def estimate_covariance(
        self, values: FloatArray, frequencies: Frequencies = None
    ) -> FloatArray:
        """Return the covariance of the column sums of `values`, which has shape (unit, k).

        It is positive semi-definite, and its diagonal is the square of what `estimate_error`
        gives. `check_block_count` must have passed.
        """
        n, centred = (
            count_cases(len(values), frequencies),
            values - np.average(values, 0, frequencies),
        )
        roots = [
            np.array([_compute_adjusted_sums(column, groups, frequencies) for column in centred.T])
            for groups in self.dependence.clusterings
        ]
        if (steps := self._get_steps(None)) is not None:
            sums = np.array(
                [np.bincount(steps, column) for column in weight_rows(centred.T, frequencies)]
            )
            roots.append(compute_cosine_coefficients(sums, self._horizon))
        root = (
            np.hstack(roots)
            if roots
            else centred.T * np.sqrt(weight_rows(np.array(n / (n - 1)), frequencies))
        )
        if len(roots) > 1:  # Rescale, since subtracting the cells' matrix may leave it indefinite.
            errors = np.array(
                [self.estimate_error(column.copy(), None, frequencies).se for column in centred.T]
            )
            norms = np.linalg.norm(root, axis=1)
            root *= (errors / np.where(norms > 0, norms, 1))[:, None]
        covariance: FloatArray = root @ root.T
        return covariance

    def check_block_count(self, units: IntArray | None) -> str | None:
        """Return why `units` hold too few independent blocks for a standard error, or None."""
        group_counts = (int(groups.max()) + 1 for groups in self._get_clusterings(units))
        if (n_groups := min(group_counts, default=MIN_GROUPS)) < MIN_GROUPS:
            return (
                f"the scored rows fall in only {format_count(n_groups, 'group')}, and a standard "
                f"error needs {MIN_GROUPS} or more"
            )
        if (steps := self._get_steps(units)) is not None:
            n_steps = int(steps.max()) + 1
            if (n_blocks := int(n_steps / self._horizon)) < MIN_HORIZONS:
                return (
                    f"the {format_count(n_steps, 'scored time')} hold only "
                    f"{format_count(n_blocks, 'independent block')} as long as a label, and a "
                    f"standard error needs {MIN_HORIZONS} or more"
                )
        return None

    @property
    def _horizon(self) -> float:
        assert self.dependence.timeline is not None
        return max(self.dependence.timeline.horizon, 1.0)

    def _get_clusterings(self, units: IntArray | None) -> list[IntArray]:
        return [_renumber_codes(groups, units) for groups in self.dependence.clusterings]

    def _get_steps(self, units: IntArray | None) -> IntArray | None:
        timeline = self.dependence.timeline
        return None if timeline is None else _renumber_codes(timeline.starts, units)


def winsorise_losses(differences: FloatArray, frequencies: Frequencies = None) -> FloatArray | None:
    """Cap the largest `differences`, or return None if none exceeds the cap.

    A model's few huge losses inflate the error of its gap as much as the gap. Capping only lowers
    the mean, so a positive mean after it implies one before. The cap is at least the size of the
    most negative difference, so it never makes the left tail the longer, where t is liberal.
    """
    index = np.array(int(_WINSORISED_QUANTILE * count_cases(len(differences), frequencies)))
    cap = max(
        -float(differences.min()), float(select_order_statistics(differences, index, frequencies))
    )
    return np.minimum(differences, cap) if differences.max() > cap else None


def _renumber_codes(codes: IntArray, units: IntArray | None) -> IntArray:
    """Return the codes of `units`, made consecutive from 0 with their order kept."""
    if units is None:
        return codes
    renumbered: IntArray = (np.cumsum(np.bincount(codes[units]) > 0) - 1)[codes[units]]
    return renumbered


def _compute_adjusted_sums(
    centred: FloatArray, groups: IntArray, frequencies: Frequencies
) -> FloatArray:
    """Apply Bell and McCaffrey's CR2. For G equal groups it is the usual factor G / (G - 1)."""
    sums, sizes = (
        np.bincount(groups, weight_rows(centred, frequencies)),
        np.bincount(groups, frequencies),
    )
    adjusted: FloatArray = sums / np.sqrt(1 - sizes / sizes.sum())
    return adjusted


def _estimate_cluster_error(
    centred: FloatArray, groups: IntArray, frequencies: Frequencies
) -> PairedError:
    row_sums = weight_rows(centred, frequencies)
    sums, sizes = np.bincount(groups, row_sums), np.bincount(groups, frequencies).astype(float)
    variance = np.square(_compute_adjusted_sums(centred, groups, frequencies)).sum()
    sum_of_squares, n_pairs = row_sums @ centred, sizes @ (sizes - 1)
    correlation = 0.0
    if sum_of_squares and n_pairs:
        correlation = (sums @ sums / sum_of_squares - 1) * sizes.sum() / n_pairs
    df = _compute_effective_df(sizes, min(max(correlation, 0.0), 1.0))
    return PairedError(sqrt(variance), df)


def _compute_effective_df(sizes: FloatArray, correlation: float) -> float:
    """Return Satterthwaite's df for equicorrelated groups (Imbens and Kolesár 2016).

    It is G - 1 for equal groups, and less where a few large groups dominate. The adjusted group
    sums have the covariance diag(d) + u w' + w u', so its traces need no G x G matrix.
    """
    proportions, variances = sizes / sizes.sum(), sizes * (1 + correlation * (sizes - 1))
    adjustment = 1 / np.sqrt(1 - proportions)
    d, w = variances * adjustment**2, proportions * adjustment
    u = variances.sum() / 2 * w - variances * adjustment
    trace = d.sum() + 2 * (u @ w)
    trace_of_square = d @ d + 4 * (d * u) @ w + 2 * (u @ w) ** 2 + 2 * (u @ u) * (w @ w)
    return float(trace**2 / trace_of_square)


def _combine_crossed_errors(
    errors: list[PairedError], partitions: list[IntArray], centred_sums: FloatArray
) -> PairedError:
    """Add the variances and subtract the cells that two count, but stay above each alone."""
    variances = [error.se**2 for error in errors]
    variance = sum(variances)
    for first, second in pairwise(partitions):
        cells = np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
        variance -= np.square(np.bincount(cells, centred_sums)).sum()
    return PairedError(sqrt(max(*variances, variance)), min(error.df for error in errors))
