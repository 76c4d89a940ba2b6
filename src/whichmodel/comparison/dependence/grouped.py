"""Dependence among the rows that share an ID or a time.

A category that the models omit, such as a region, also gives its rows similar residuals, although
they are independent draws. So a column counts as an ID only on further evidence: its name, equal
group sizes, or predictors that were assigned by group.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import sqrt

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.comparison.dependence.columns import (
    UnitColumns,
    encode_groups,
    is_id_name,
    iterate_category_codes,
)
from whichmodel.comparison.dependence.residuals import Residuals
from whichmodel.comparison.dependence.serial import TimeColumn
from whichmodel.comparison.dependence.statistics import (
    CRITICAL_Z,
    GroupCorrelation,
    clip_outliers,
    compute_group_correlation,
    compute_group_means,
)
from whichmodel.core.table.columns import Categories, Column
from whichmodel.criteria.inputs import AlignedFits
from whichmodel.numerics.covariance import MIN_GROUPS

_MIN_UNNAMED_GROUPS = 10
_MIN_CORRELATION = 0.05
_MIN_VARIANCE_INFLATION = 0.25
_MIN_PREDICTOR_CORRELATION = 0.5
_TREND_DEGREE = 3


@dataclass(frozen=True, eq=False)
class IdColumn:
    name: str
    codes: IntArray
    statistics: GroupCorrelation

    @property
    def design_effect_bound(self) -> float:
        """The design effect less its standard error, so that a coarser grouping must add to it."""
        design_effect = 1 + self.statistics.correlation * self.statistics.partner_count
        return design_effect * (1 - sqrt(2 / (self.codes.max() + 1)))


def find_id_column(
    residuals: Residuals, columns: UnitColumns, aligned: AlignedFits, time_names: set[str]
) -> IdColumn | None:
    """Return the ID column whose groups inflate the variance most, or None if none clearly does."""
    id_columns = _iterate_id_columns(residuals, columns, time_names)
    unmodelled = (column for column in id_columns if not _is_category_term(column.codes, aligned))
    return max(unmodelled, key=lambda column: column.design_effect_bound, default=None)


def _iterate_id_columns(
    residuals: Residuals, columns: UnitColumns, time_names: set[str]
) -> Iterator[IdColumn]:
    for name, sample in columns.samples.items():
        is_named = is_id_name(name)
        is_eligible = name not in time_names and (is_named or name not in columns.modelled)
        if not (is_eligible and _has_labels(sample)):
            continue
        min_groups = MIN_GROUPS if is_named else _MIN_UNNAMED_GROUPS
        codes = encode_groups(sample)
        if len(codes) < len(residuals.values):
            if not _may_be_correlated(residuals.values[: len(codes)], codes, min_groups):
                continue
            with suppress(InputError):
                codes = encode_groups(columns.get_column(name))
        if len(codes) < len(residuals.values) or not min_groups <= codes.max() + 1 < len(codes):
            continue
        has_magnitude = not is_named and not isinstance(sample, Categories)
        is_design = is_named or np.ptp(np.bincount(codes)) == 0
        if found := _find_correlation(residuals.values, codes, columns, is_design, has_magnitude):
            yield IdColumn(name, codes, found)


def find_correlation_within_times(
    residuals: Residuals, time: TimeColumn, columns: UnitColumns
) -> float | None:
    """Return the intraclass correlation of the rows that share a time, if it shows dependence."""
    if not _MIN_UNNAMED_GROUPS <= time.n_steps < len(time.steps):
        return None
    found = _find_correlation(residuals.values, time.steps, columns, True, True)
    return None if found is None else found.correlation


def _has_labels(column: Column) -> bool:
    if isinstance(column, Categories):
        return True
    return column.dtype.kind == "f" and not (np.abs(column - np.rint(column)) > 0).any()


def _may_be_correlated(values: FloatArray, codes: IntArray, min_groups: int) -> bool:
    """Screen the leading rows, which may hold only the first few groups of a sorted table."""
    n_groups = codes.max() + 1
    if n_groups < 3 * min_groups and np.count_nonzero(np.diff(codes)) < n_groups:
        return True
    z = compute_group_correlation(clip_outliers(values), codes).z
    return bool(n_groups >= min_groups and z > CRITICAL_Z / 2)


def _find_correlation(
    values: FloatArray, codes: IntArray, columns: UnitColumns, is_design: bool, has_magnitude: bool
) -> GroupCorrelation | None:
    """Return the correlation within `codes` if it is significant, and large enough to matter.

    `is_design` says that the groups are known to be sampling units. `has_magnitude` says that the
    codes may rank a measurement, such as age, whose smooth effect is not dependence.
    """
    found = compute_group_correlation(clip_outliers(values), codes)
    if found.z > CRITICAL_Z and has_magnitude:
        found = compute_group_correlation(clip_outliers(_subtract_trend(values, codes)), codes)
    if not found.z > CRITICAL_Z:
        return None
    if is_design and found.correlation >= _MIN_CORRELATION:
        return found
    predictor_correlation = max(
        (
            compute_group_correlation(clip_outliers(predictor), codes).correlation
            for predictor in columns.predictors.values()
        ),
        default=0.0,
    )
    # Moulton's factor: how much the groups add to the variance of that predictor's coefficient.
    inflation = found.correlation * predictor_correlation * found.partner_count
    is_assigned_by_group = predictor_correlation >= _MIN_PREDICTOR_CORRELATION
    is_material = inflation >= _MIN_VARIANCE_INFLATION and (is_design or is_assigned_by_group)
    return found if is_material else None


def _subtract_trend(values: FloatArray, codes: IntArray) -> FloatArray:
    means = compute_group_means(values, codes)
    basis = np.vander(np.linspace(-1, 1, len(means)), _TREND_DEGREE + 1)
    weights = np.sqrt(np.bincount(codes))
    trend: FloatArray = basis @ np.linalg.lstsq(basis * weights[:, None], means * weights)[0]
    return values - trend[codes]


def _is_category_term(codes: IntArray, aligned: AlignedFits) -> bool:
    """Return whether a model has a term for these groups, and so asks about the same groups."""
    n_groups = codes.max() + 1
    return any(
        len(np.unique(term_codes)) == n_groups == len(np.unique(term_codes * n_groups + codes))
        for term_codes in iterate_category_codes(aligned)
    )
