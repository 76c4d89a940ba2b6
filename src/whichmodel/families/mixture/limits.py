"""Limits on the number of components: the absolute maximum, and the default end of a grid."""

from collections.abc import Sequence
from contextlib import suppress
from math import inf, log, prod

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import FitError
from whichmodel.base.limits import check_size_limit
from whichmodel.base.validation import validate_integer
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.mixture.dimension import count_nominal_parameters
from whichmodel.families.mixture.em import REFIT_CONFIG, SolutionPath
from whichmodel.families.mixture.normal import (
    NormalEncoding,
    count_normal_parameters,
    validate_measurements,
)
from whichmodel.families.mixture.sample import count_distinct_rows

_MAX_COMPONENTS = 100
_MIN_GRID_END, _SURPLUS_COUNTS, _MAX_FAILED_COUNTS = 4, 2, 3
_MIN_SIZE_MULTIPLE = 3
"""A default grid allows each normal component this multiple of its minimum number of rows."""


def validate_component_count(count: object, parameter: str) -> int:
    """Return `count` as an int from 1 to `_MAX_COMPONENTS`, or raise an error about `parameter`."""
    n_components = validate_integer(
        count, parameter, hint="To compare several counts, make a model for each."
    )
    check_size_limit(n_components, _MAX_COMPONENTS, parameter)
    return n_components


def compute_max_components(
    data: Dataset, columns: Sequence[str], covariances: Sequence[str], upper_bound: int
) -> int:
    """Return the largest count in a default grid of Gaussian mixtures of `columns`.

    It is the count that the rows support by `_MIN_SIZE_MULTIPLE`, or 2 if that is larger.
    It is limited by `upper_bound` and by the number of distinct rows. With several `covariances`,
    it is also at most `_SURPLUS_COUNTS` above the count that BIC selects in a short search.
    """
    values = data.get_matrix(columns)
    values = values[:, ~np.isnan(values).all(axis=0)]
    n_row_equivalents = int(np.isfinite(values).sum()) // len(columns)
    n_supported = n_row_equivalents // (_MIN_SIZE_MULTIPLE * (len(columns) + 1))
    n_distinct = len(count_distinct_rows(values)[1]) if n_supported else 2
    max_count = min(upper_bound, max(n_supported, 2), n_distinct)
    if len(covariances) == 1 or max_count <= _MIN_GRID_END:
        return max_count
    validate_measurements(values, columns, is_correlated=False)
    pilot_count = _estimate_component_count(values, covariances, max_count)
    return min(max_count, max(pilot_count + _SURPLUS_COUNTS, _MIN_GRID_END))


def _estimate_component_count(
    values: FloatArray, covariances: Sequence[str], max_count: int
) -> int:
    """Return BIC's count in a short search, which ends after `_MAX_FAILED_COUNTS` failures."""
    paths = {}
    for covariance in covariances:
        with suppress(FitError):  # The comparison reports a singular covariance matrix.
            encoding = NormalEncoding(values, covariance)
            sample = encoding.encode_distinct_rows(values)
            log_jacobian = float(encoding.compute_log_jacobians(values).sum())
            paths[covariance] = SolutionPath(sample, 0, REFIT_CONFIG), log_jacobian
    n_variables, n_rows = values.shape
    best_bic, best_count = inf, 1
    for count in range(1, max_count + 1):
        if count > best_count + _MAX_FAILED_COUNTS:
            break
        for covariance, (path, log_jacobian) in paths.items():
            loglik = path.get_solution(count).loglik + log_jacobian
            n_params = sum(count_normal_parameters(count, n_variables, covariance).values())
            if (bic := n_params * log(n_rows) - 2 * loglik) < best_bic:
                best_bic, best_count = bic, count
    return best_count


def compute_max_classes(data: Dataset, columns: Sequence[str], upper_bound: int) -> int:
    """Return the largest count in a default grid of latent class models of `columns`.

    It is the first count with as many nominal parameters as the contingency table has free cells.
    It is limited by `upper_bound` and by the number of distinct rows.
    """
    items = [data.categories(name) for name in columns]
    level_counts = np.array([len(item.levels) for item in items])
    n_free_cells = prod(level_counts.tolist()) - 1
    saturated_counts = (
        k
        for k in range(2, upper_bound)
        if count_nominal_parameters(k, level_counts) >= n_free_cells
    )
    codes = np.array([item.codes for item in items])
    answered_codes = codes[:, (codes >= 0).any(axis=0)]
    n_distinct = len(count_distinct_rows(answered_codes)[1]) if answered_codes.size else 1
    return min(next(saturated_counts, upper_bound), n_distinct)
