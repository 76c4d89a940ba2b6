"""Validation and standardisation of numeric columns for normal components."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from whichmodel.base.arrays import AnyArray, FloatArray
from whichmodel.base.errors import FitError, InputError
from whichmodel.base.limits import check_size_limit
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.core.frequencies import Frequencies
from whichmodel.families.mixture import kernels
from whichmodel.families.mixture.em import Solution
from whichmodel.families.mixture.encoding import Encoding
from whichmodel.families.mixture.resolution import (
    MIN_SD_IN_STEPS,
    estimate_rounding_step,
    is_rating_scale,
)
from whichmodel.families.mixture.sample import Sample, count_distinct_rows

COVARIANCE_STRUCTURES = {
    "full": kernels.FULL,
    "tied": kernels.TIED,
    "diag": kernels.DIAGONAL,
    "spherical": kernels.SPHERICAL,
    "tied_diag": kernels.TIED_DIAGONAL,
}
"""The kernels' code for each covariance structure."""
CORRELATED_STRUCTURES = ("full", "tied")
"""The covariance structures that have off-diagonal elements."""
TIED_STRUCTURES = ("tied", "tied_diag")
"""The covariance structures in which all components share one matrix."""
_MAX_VARIABLES = 200
_MIN_RATING_LEVELS = 4
_MIN_CORRELATION_EIGENVALUE = 1e-8


def count_normal_parameters(n_components: int, n_variables: int, covariance: str) -> dict[str, int]:
    """Return a Gaussian mixture's number of parameters of each kind."""
    n_pairs = n_variables * (n_variables - 1) // 2
    n_variances, n_covariances = {
        "full": (n_components * n_variables, n_components * n_pairs),
        "tied": (n_variables, n_pairs),
        "diag": (n_components * n_variables, 0),
        "spherical": (n_components, 0),
        "tied_diag": (n_variables, 0),
    }[covariance]
    return {
        "proportions": n_components - 1,
        "means": n_components * n_variables,
        "variances": n_variances,
        "covariances": n_covariances,
    }


def validate_measurements(values: FloatArray, columns: Sequence[str], is_correlated: bool) -> None:
    """Raise `InputError` unless `values`, shape (variable, row), can have a normal density.

    If `is_correlated`, the components have full covariance matrices, so `values` need full rank.
    """
    check_size_limit(len(columns), _MAX_VARIABLES, "columns in a Gaussian mixture")
    if values.shape[1] <= len(columns):
        raise InputError(
            f"A component over {format_count(len(columns), 'column')} needs "
            f"{len(columns) + 1} rows, and there are only {values.shape[1]}."
        )
    observed_columns = [column[~np.isnan(column)] for column in values]
    for name, column in zip(columns, observed_columns, strict=True):
        _validate_column(name, column)
    _validate_rating_items(dict(zip(columns, observed_columns, strict=True)))
    complete_values = values[:, ~np.isnan(values).any(axis=0)]
    has_enough_rows = complete_values.shape[1] > min(2 * len(columns), values.shape[1] - 1)
    if is_correlated and len(columns) > 1 and has_enough_rows and np.ptp(complete_values, 1).all():
        eigenvalues, eigenvectors = np.linalg.eigh(np.corrcoef(complete_values))
        if eigenvalues[0] < _MIN_CORRELATION_EIGENVALUE:
            dependent_indices = np.flatnonzero(np.abs(eigenvectors[:, 0]) > 1e-3).tolist()
            names = format_list(repr(columns[j]) for j in dependent_indices)
            raise InputError(
                f"Columns {names} are linearly dependent, and have no joint density.",
                hint="Leave one of them out.",
            )


def _validate_rating_items(columns: Mapping[str, FloatArray]) -> None:
    """Refuse a lone rating item, and one so coarse that the bound on a component's SD hides groups.

    Three values suffice for an item of a longer scale, whose other answers were not given.
    """
    counts = {
        name: len(np.unique(column)) for name, column in columns.items() if is_rating_scale(column)
    }
    has_longer_scale = 2 * sum(count >= _MIN_RATING_LEVELS for count in counts.values()) > len(
        counts
    )
    for name, count in counts.items():
        if len(columns) == 1 or count < _MIN_RATING_LEVELS - has_longer_scale:
            raise InputError(
                f"Column {name!r} has only {count} distinct values, so normal components would "
                f"find the values and not groups. A rating item needs {_MIN_RATING_LEVELS} values "
                "or more, and other columns beside it.",
                hint="Leave it out, or use LatentClass (whichmodel classes).",
            )


def _validate_column(name: str, column: FloatArray) -> None:
    if not estimate_rounding_step(column):
        problem = "is constant" if len(column) else "has no values"
        raise InputError(f"Column {name!r} {problem}, so it has no density.", hint="Leave it out.")
    max_magnitude = np.abs(column).max()
    if not 1e-140 < max_magnitude < 1e140:
        raise InputError(
            f"The largest magnitude in column {name!r} is {max_magnitude:.3g}, and must lie "
            "between 1e-140 and 1e140.",
            hint="Rescale it.",
        )


class NormalEncoding(Encoding):
    """Centres and scales the columns, so that the search does not depend on their units.

    Spherical components assume one unit for all columns, and so get a common scale.

    Attributes:
        covariance: A key of `COVARIANCE_STRUCTURES`.
        rounding_steps: Each column's rounding step, in its own units.
        centre: Each column's mean.
        scale: Each column's divisor.
        spec: The distribution of a component, on the standardised scale.
    """

    def __init__(self, values: FloatArray, covariance: str) -> None:
        n_variables, n_rows = values.shape
        self.covariance = covariance
        self.rounding_steps = np.array([estimate_rounding_step(column) for column in values])
        if not self.rounding_steps.all():
            raise FitError("A column is constant.")
        self.centre, self.scale = np.nanmean(values, axis=1), np.nanstd(values, axis=1)
        min_sd = MIN_SD_IN_STEPS * self.rounding_steps
        if covariance == "spherical":
            self.scale[:], min_sd[:] = np.sqrt(np.mean(self.scale**2)), min_sd.max()
        standardised, is_missing = self.standardise_values(values), np.isnan(values)
        standardised[is_missing] = 0.0
        root_counts = np.sqrt(n_rows - is_missing.sum(axis=1))
        linear_terms = [(0, j) for j in range(n_variables + 1)]
        quadratic_terms = [
            (i, j)
            for i in range(1, n_variables + 1)
            for j in range(i, n_variables + 1 if covariance in CORRELATED_STRUCTURES else i + 1)
        ]
        self.spec = kernels.ComponentSpecification(
            kind=COVARIANCE_STRUCTURES[covariance],
            term_indices=np.array(linear_terms + quadratic_terms),
            min_sd=min_sd / self.scale,
            total_covariance=standardised @ standardised.T / np.outer(root_counts, root_counts),
            min_size=n_variables + 1 - 1e-6,
            tight_cluster_size=float(min(max(10 * (n_variables + 1), n_rows / 50), n_rows - 0.5)),
        )

    def standardise_values(self, values: FloatArray) -> FloatArray:
        standardised: FloatArray = values - self.centre[:, None]
        standardised /= self.scale[:, None]
        return standardised

    def compute_log_jacobians(self, values: AnyArray) -> FloatArray:
        log_scales = np.log(self.scale)
        if not (is_missing := np.isnan(values)).any():
            return np.full(values.shape[1], -log_scales.sum())
        return np.asarray(-log_scales @ ~is_missing)

    def refit_encoding(self, values: AnyArray, frequencies: Frequencies = None) -> Self:
        return type(self)(values, self.covariance)

    def encode_rows(self, values: AnyArray) -> Sample:
        return Sample.from_values(self.spec, self.standardise_values(values).clip(-1e100, 1e100))

    def encode_distinct_rows(self, values: AnyArray, frequencies: Frequencies = None) -> Sample:
        distinct_values, counts = count_distinct_rows(values, frequencies)
        if (is_missing := np.isnan(distinct_values)).any():
            order = np.lexsort(is_missing)  # Consecutive rows of one pattern share an inverse.
            distinct_values, counts = distinct_values[:, order], counts[order]
        return Sample.from_values(self.spec, self.standardise_values(distinct_values), counts)

    def compute_standardised_moments(self, solution: Solution) -> tuple[FloatArray, FloatArray]:
        """Return the components' means and covariances, on the standardised scale.

        Their shapes are (component, variable) and (component, variable, variable).
        """
        n_variables = len(self.scale)
        i, j = self.spec.term_indices[n_variables + 1 :].T - 1
        half_precisions = np.zeros((solution.n_components, n_variables, n_variables))
        half_precisions[:, i, j] = -solution.coefficients[:, n_variables + 1 :]
        means = solution.term_sums[:, 1 : n_variables + 1] / solution.term_sums[:, :1]
        return means, np.linalg.inv(half_precisions + half_precisions.swapaxes(1, 2))

    def generate_replicates(
        self, solution: Solution, template: AnyArray, rng: np.random.Generator
    ) -> Iterator[AnyArray]:
        standardised_means, standardised_covariances = self.compute_standardised_moments(solution)
        means = (standardised_means * self.scale + self.centre)[..., None]
        cholesky_factors = np.linalg.cholesky(standardised_covariances) * self.scale[:, None]
        while True:
            replicate = rng.standard_normal(template.shape)
            components = solution.sample_components(template.shape[1], rng)
            for k, (factor, mean) in enumerate(zip(cholesky_factors, means, strict=True)):
                np.copyto(replicate, factor @ replicate + mean, where=components == k)
            replicate[np.isnan(template)] = np.nan
            yield replicate

    def impute_values(
        self, solution: Solution, values: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Draw each missing value under `solution`, and move it to the nearest observed value.

        That keeps each column's support and rounding.
        """
        is_missing, imputed = np.isnan(values), self.standardise_values(values)
        means, covariances = self.compute_standardised_moments(solution)
        precisions = np.linalg.inv(covariances)
        memberships, _ = self.encode_rows(values).evaluate_mixture(solution.coefficients)
        order = np.lexsort(values)  # The draws do not depend on the order of the rows.
        for row in order[is_missing.any(axis=0)[order]]:
            k = rng.choice(len(means), p=memberships[:, row] / memberships[:, row].sum())
            gaps, residuals = is_missing[:, row], np.nan_to_num(imputed[:, row] - means[k])
            covariance = np.linalg.inv(precisions[k][np.ix_(gaps, gaps)])
            noise = np.linalg.cholesky(covariance) @ rng.standard_normal(len(covariance))
            imputed[gaps, row] = (
                means[k, gaps] - covariance @ precisions[k, gaps] @ residuals + noise
            )
        completed = values.copy()
        draws = imputed * self.scale[:, None] + self.centre[:, None]
        for column, gaps, column_draws in zip(completed, is_missing, draws, strict=True):
            levels = np.unique(column[~gaps])
            column[gaps] = levels[
                np.searchsorted((levels[1:] + levels[:-1]) / 2, column_draws[gaps])
            ]
        return completed
