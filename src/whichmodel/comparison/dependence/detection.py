"""`resolve_undeclared_dependence`: runs the tests, and adds what they find to the dependence."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray, FloatArray
from whichmodel.base.text_formatting import format_count
from whichmodel.comparison.arguments import ComparisonConfig
from whichmodel.comparison.dependence.columns import UnitColumns, iterate_category_codes
from whichmodel.comparison.dependence.duplicates import find_copies
from whichmodel.comparison.dependence.grouped import find_correlation_within_times, find_id_column
from whichmodel.comparison.dependence.residuals import (
    Residuals,
    compute_learner_residuals,
    select_residuals,
)
from whichmodel.comparison.dependence.serial import (
    MIN_STEPS,
    TimeColumn,
    find_correlation_in_row_order,
    find_correlation_over_time,
    list_time_columns,
)
from whichmodel.comparison.dependence.statistics import (
    CRITICAL_Z,
    clip_outliers,
    compute_autocorrelations,
    compute_group_correlation,
    compute_group_means,
    find_decorrelation_lag,
    is_correlated_at_lag,
    is_white_noise,
)
from whichmodel.core.dependence import Dependence, DependenceEvidence, Timeline
from whichmodel.core.table.dataset import Dataset
from whichmodel.criteria.inputs import AlignedFits
from whichmodel.folds.timeline import build_timeline
from whichmodel.formulas.syntax import quote_name

_MIN_UNITS = 20
_MIN_HORIZONS = 10
"""An estimated horizon leaves this many blocks, so that paired errors stay finite."""
_MAX_UNPREDICTABLE_FRACTION = 0.2
_MAX_AUTOCORRELATION_STEPS = 200_000
_MIN_PERSISTENT_CORRELATION = 0.1
"""Serial dependence within an ID gives its rows a small intraclass correlation too."""


@dataclass(frozen=True, eq=False)
class _Detection:
    dependence: Dependence
    evidence: tuple[DependenceEvidence, ...] = ()


def resolve_undeclared_dependence(
    aligned: AlignedFits, table: Dataset | None, config: ComparisonConfig
) -> AlignedFits:
    """Return `aligned` with the dependence that its residuals and rows clearly show.

    `table` is the user's whole table. If a splitter fixes the folds, or a model could not be
    cross-validated under it, the evidence is recorded and the units stay independent.
    """
    declared = aligned.dependence
    if (
        aligned.is_series
        or aligned.units.count < _MIN_UNITS
        or aligned.units.frequencies is not None
    ):
        return aligned
    if declared.timeline is not None:
        return _review_timeline(aligned, declared.timeline, table, config)
    if declared.is_declared or declared.structure is not None or not config.detect_dependence:
        return aligned
    columns, residuals = UnitColumns.from_fits(aligned, table), select_residuals(aligned)
    copies = _detect_copies(columns)
    detection = (
        copies if residuals is None else _detect_in_residuals(aligned, residuals, columns, copies)
    )
    if residuals is not None and detection.evidence != copies.evidence:
        better = compute_learner_residuals(aligned, residuals, detection.dependence, config.seed)
        if better is not None:
            detection = _detect_in_residuals(aligned, better, columns, copies)
    if not detection.evidence:
        return aligned
    is_allowed_for = not config.has_fixed_folds and _can_predict_held_out(
        aligned, detection.dependence
    )
    dependence = detection.dependence if is_allowed_for else declared
    return replace(aligned, dependence=dependence, dependence_evidence=detection.evidence)


def _can_predict_held_out(aligned: AlignedFits, dependence: Dependence) -> bool:
    """Return false if many rows have a level of a term that one group or time block holds whole."""
    spans = [] if dependence.groups is None else [(dependence.groups, 0.0)]
    if (timeline := dependence.timeline) is not None:
        spans.append((timeline.starts, timeline.n_steps / _MIN_HORIZONS))
    for levels in iterate_category_codes(aligned):
        for positions, block_length in spans:
            by_level = pd.Series(positions).groupby(levels)
            extents = by_level.transform("max") - by_level.transform("min")
            if (extents <= block_length).mean() > _MAX_UNPREDICTABLE_FRACTION:
                return False
    return True


def _detect_copies(columns: UnitColumns) -> _Detection:
    if (codes := find_copies(columns.modelled.values())) is None:
        return _Detection(Dependence())
    evidence = DependenceEvidence(
        "duplicate_rows",
        f"The {len(codes):,} rows are copies of {codes.max() + 1:,}, with more identical rows than "
        "chance explains",
        "with the copies of a row as one group",
    )
    return _Detection(Dependence(codes), (evidence,))


def _detect_in_residuals(
    aligned: AlignedFits, residuals: Residuals, columns: UnitColumns, copies: _Detection
) -> _Detection:
    """Prefer an ID to copies, which share it, and a time column to the row order."""
    time_columns = list_time_columns(columns)
    timed = _detect_time_column(residuals, time_columns, columns)
    id_column = find_id_column(residuals, columns, aligned, {item.name for item in time_columns})
    grouped = copies
    if id_column and (not timed or id_column.statistics.correlation > _MIN_PERSISTENT_CORRELATION):
        evidence = DependenceEvidence(
            "group_dependence",
            f"{residuals.subject} are correlated within {id_column.name!r} (intraclass "
            f"correlation {id_column.statistics.correlation:.2f})",
            f"with groups={id_column.name!r}",
            f"To model it and keep AIC and BIC, add (1 | {quote_name(id_column.name)}) to each "
            "regression.",
        )
        grouped = _Detection(Dependence(id_column.codes), (evidence,))
    groups = grouped.dependence.groups
    if timed is None and groups is None:
        timed = _detect_row_order(residuals, columns)
    if timed is None:
        return grouped
    if grouped is copies:  # Copies share their time, and so their fold.
        return _Detection(timed.dependence, (*timed.evidence, *copies.evidence))
    return _Detection(replace(timed.dependence, groups=groups), timed.evidence + grouped.evidence)


def _detect_time_column(
    residuals: Residuals, time_columns: list[TimeColumn], columns: UnitColumns
) -> _Detection | None:
    for time in time_columns:
        if (correlation := find_correlation_over_time(residuals, time, columns)) is not None:
            return _build_serial_detection(residuals, time.times, time.name, correlation)
    for time in time_columns:
        if time.name in columns.modelled:  # Its rows would share any lack of fit.
            continue
        if (correlation := find_correlation_within_times(residuals, time, columns)) is not None:
            evidence = DependenceEvidence(
                "serial_dependence",
                f"{residuals.subject} are correlated among the rows that share a {time.name!r} "
                f"(intraclass correlation {correlation:.2f})",
                f"with time={time.name!r}",
            )
            timeline = build_timeline(time.times, 0.0, 0.0)
            return _Detection(Dependence(timeline=timeline), (evidence,))
    return None


def _detect_row_order(residuals: Residuals, columns: UnitColumns) -> _Detection | None:
    if (correlation := find_correlation_in_row_order(residuals, columns)) is None:
        return None
    times = np.arange(len(residuals.values), dtype=float)
    return _build_serial_detection(residuals, times, None, correlation)


def _build_serial_detection(
    residuals: Residuals, times: AnyArray, name: str | None, correlation: float
) -> _Detection:
    timeline = build_timeline(times, 0.0, 0.0)
    horizon = _estimate_horizon(_compute_step_autocorrelations(residuals, timeline), timeline)
    order = "in row order" if name is None else f"in the order of {name!r}"
    time = "the row order as `time`" if name is None else f"time={name!r}"
    evidence = DependenceEvidence(
        "serial_dependence",
        f"{residuals.subject} are serially dependent {order} (lag-1 correlation {correlation:.2f})",
        f"with {time} and horizon={horizon}",
    )
    return _Detection(Dependence(timeline=timeline.with_min_horizon(horizon)), (evidence,))


def _compute_step_autocorrelations(residuals: Residuals, timeline: Timeline) -> FloatArray:
    series = compute_group_means(residuals.values, timeline.starts)
    return compute_autocorrelations(series[:_MAX_AUTOCORRELATION_STEPS])


def _estimate_horizon(autocorrelations: FloatArray, timeline: Timeline) -> int:
    lag = find_decorrelation_lag(autocorrelations, ceil(timeline.horizon) + 1)
    return min(lag, timeline.n_steps // _MIN_HORIZONS)


def _review_timeline(
    aligned: AlignedFits, timeline: Timeline, table: Dataset | None, config: ComparisonConfig
) -> AlignedFits:
    """Under a declared `time`, record that the residuals are white, or lengthen a short horizon."""
    if timeline.n_steps < MIN_STEPS or (residuals := select_residuals(aligned)) is None:
        return aligned
    autocorrelations = _compute_step_autocorrelations(residuals, timeline)
    if is_white_noise(autocorrelations):
        is_white = _are_panel_rows_uncorrelated(aligned, residuals, timeline, table)
        return replace(aligned, has_white_residuals=is_white)
    lag = ceil(timeline.horizon) + 1
    if not (config.detect_dependence and is_correlated_at_lag(autocorrelations, lag)):
        return aligned
    horizon = _estimate_horizon(autocorrelations, timeline)
    lengthened = replace(aligned.dependence, timeline=timeline.with_min_horizon(horizon))
    if better := compute_learner_residuals(aligned, residuals, lengthened, config.seed):
        residuals, autocorrelations = better, _compute_step_autocorrelations(better, timeline)
        horizon = _estimate_horizon(autocorrelations, timeline)
    if horizon < lag or not is_correlated_at_lag(autocorrelations, lag):
        return aligned
    evidence = DependenceEvidence(
        "short_horizon",
        f"{residuals.subject} are still correlated ({autocorrelations[lag]:.2f}) "
        f"{format_count(lag, 'time step')} apart, which is beyond the declared horizon",
        f"with horizon={horizon}",
    )
    dependence = replace(aligned.dependence, timeline=timeline.with_min_horizon(horizon))
    return replace(aligned, dependence=dependence, dependence_evidence=(evidence,))


def _are_panel_rows_uncorrelated(
    aligned: AlignedFits, residuals: Residuals, timeline: Timeline, table: Dataset | None
) -> bool:
    """Test the rows that share a time or an ID, whose correlation the mean at each time hides."""
    within_times = compute_group_correlation(clip_outliers(residuals.values), timeline.starts)
    if within_times.z > CRITICAL_Z - 1:
        return False
    return find_id_column(residuals, UnitColumns.from_fits(aligned, table), aligned, set()) is None
