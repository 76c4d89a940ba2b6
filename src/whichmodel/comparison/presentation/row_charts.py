"""The charts that show a comparison row by row."""

from collections.abc import Iterator, Sequence
from math import isfinite

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.base.errors import WhichModelError
from whichmodel.comparison.ranking import CriterionRanking
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.common import Predicts
from whichmodel.core.frequencies import weight_rows
from whichmodel.core.model import RowFit
from whichmodel.core.table.dataset import Dataset
from whichmodel.report.document import Chart

_MAX_POINTS = 20_000
_MAX_STEPS = 2_000
_MAX_LINES = 5
_MAX_SPLITS = 100
_ROW_AXIS_LABEL = "Row, counting from 0"


def _select_even_indices(n: int, max_count: int) -> IntArray:
    """Return evenly spaced indices into `n` items, including the first and the last."""
    return np.linspace(0, n - 1, min(n, max_count)).round().astype(int)


def _find_single_predictor(state: ComparisonState) -> tuple[str, FloatArray] | None:
    """Return the name and values of the models' only predictor, if there is one numeric one."""
    predictors: set[str] = set()
    for fit in state.aligned.fits.values():
        if not (isinstance(fit, RowFit) and isinstance(fit, Predicts) and fit.observed):
            return None
        if len(fit.observed.outcomes) != 1:
            return None
        predictors |= set(fit.candidate.needs.complete) - set(fit.observed.outcomes)
    if (
        len(predictors) != 1
        or state.aligned.is_series
        or not isinstance(state.aligned.data, Dataset)
    ):
        return None
    values = state.aligned.data[name := predictors.pop()]
    return (name, values) if isinstance(values, np.ndarray) and values.dtype.kind == "f" else None


def _has_curve(fit: Predicts, reference: object) -> bool:
    """Return whether `fit` predicts one number per row, on the scale of `reference`'s outcome."""
    assert isinstance(reference, Predicts)
    levels, reference_levels = (item.predicted_levels or (0, 1) for item in (fit, reference))
    return len(levels) == 2 and levels == reference_levels


def iterate_curve_charts(
    state: ComparisonState, models: Sequence[str], include_others: bool
) -> Iterator[Chart]:
    """Draw `models` and, if `include_others`, all others or else the smallest and the largest."""
    if (single_predictor := _find_single_predictor(state)) is None:
        return
    (predictor, x), fits = single_predictor, state.aligned.fits
    by_size = sorted(fits, key=lambda name: fits[name].n_params)
    if include_others:
        models = [*models, *(by_size if len(fits) < _MAX_LINES else [by_size[0], by_size[-1]])]
    grid = np.linspace(x.min(), x.max(), 300)
    curves: dict[str, FloatArray] = {}
    for name in list(dict.fromkeys(models))[:_MAX_LINES]:
        if isinstance(fit := fits.get(name), Predicts) and _has_curve(fit, fits[by_size[0]]):
            try:
                curves[name] = fit.predict({predictor: grid})
            except WhichModelError:  # Such as factor(x), which predicts only its fitted levels.
                continue
    observed = fits[by_size[0]].observed
    if curves and observed is not None:
        ((outcome, y),) = observed.outcomes.items()
        rows = _select_even_indices(len(x), _MAX_POINTS)
        points = pd.DataFrame({0: y[rows]}, index=x[rows])
        table = pd.concat([points, pd.DataFrame(dict(enumerate(curves.values(), 1)), index=grid)])
        table = table.set_axis([outcome, *curves], axis="columns").rename_axis(predictor)
        caption = f"{len(rows):,} of the {len(x):,} rows are drawn." if len(rows) < len(x) else ""
        yield Chart("curves", "Fitted curves", table, caption)


def iterate_pointwise_charts(
    state: ComparisonState, ranking: CriterionRanking, model: str | None
) -> Iterator[Chart]:
    """Draw each unit's difference between the best model and `model`, or its nearest rivals."""
    best, totals = ranking.reference, ranking.totals
    rivals = [
        name
        for name in (sorted(totals, key=totals.__getitem__) if model is None else [model])
        if name != best and name not in ranking.tied and isfinite(totals[name] + totals[best])
    ][:_MAX_LINES]
    if (
        not (rivals and ranking.is_paired)
        or (best_values := ranking.scores[best].pointwise) is None
    ):
        return
    # The terms of a mean are scaled so that they too sum to the difference in the table.
    divisor = ranking.scored_count if ranking.criterion.is_mean_error else 1
    rows = np.arange(len(best_values)) if ranking.scored_units is None else ranking.scored_units
    units, first_indices, codes = np.unique(rows, return_index=True, return_inverse=True)
    differences = {
        name: np.bincount(codes, weight_rows(values - best_values, ranking.scored_frequencies))
        / divisor
        for name in rivals
        if (values := ranking.scores[name].pointwise) is not None
    }
    row_labels = state.get_scored_labels(ranking)[first_indices]
    timeline, label = state.dependence.timeline, ranking.criterion.label
    if timeline is not None:
        sums = pd.DataFrame(differences).groupby(timeline.times[units]).sum().cumsum()
        table = sums.iloc[_select_even_indices(len(sums), _MAX_STEPS)]
        yield Chart(
            "cumulative",
            f"Cumulative difference from '{best}'",
            table.rename_axis(index="Time", columns=f"Cumulative {label} difference"),
            "A line rises while that model scores worse than the best, and ends at its difference "
            "in the table.",
        )
    caption = (
        "Rows above zero favour the best model. All rows add up to the difference in the table."
    )
    if len(units) > _MAX_POINTS:
        caption += " Only the most extreme and a sample of the rest are drawn."
    yield Chart(
        "pointwise",
        f"Row by row: '{rivals[0]}' against '{best}'",
        _build_pointwise_table(state, ranking, differences[rivals[0]], units, row_labels),
        caption,
        in_report=timeline is None,
    )


def _build_pointwise_table(
    state: ComparisonState,
    ranking: CriterionRanking,
    differences: FloatArray,
    units: IntArray,
    row_labels: pd.Index,
) -> pd.DataFrame:
    extremes = np.argsort(-abs(differences))[: _MAX_POINTS // 10]
    indices = np.union1d(_select_even_indices(len(differences), _MAX_POINTS), extremes)
    labels = [f"row {label}" for label in row_labels[indices]]
    axis_label, x = _find_single_predictor(state) or (
        _ROW_AXIS_LABEL,
        np.arange(state.aligned.units.row_count),
    )
    table = pd.DataFrame({"difference": differences[indices], "label": labels})
    table.index = pd.Index(x[units[indices]], name=axis_label)
    return table.rename_axis(columns=f"{ranking.criterion.label} difference")


def iterate_fold_charts(state: ComparisonState) -> Iterator[Chart]:
    plan, dependence = state.held_out.fold_plan, state.dependence
    if not state.held_out.forecasts or plan is None or plan.leave_one_out:
        return
    if any(split.withheld_cases for split in plan.splits):  # A row then has several roles.
        return
    sort_keys: AnyArray
    if dependence.timeline is not None:
        axis_label, sort_keys = "Time", dependence.timeline.times
    elif dependence.groups is not None:
        axis_label, sort_keys = "Rows, by group number", dependence.groups + 1
    else:
        axis_label, sort_keys = _ROW_AXIS_LABEL, np.arange(state.aligned.units.row_count)
    rows = np.argsort(sort_keys, kind="stable")[
        _select_even_indices(state.aligned.units.row_count, _MAX_STEPS)
    ]
    splits = plan.splits[:_MAX_SPLITS]
    table = pd.DataFrame(
        np.array([split.roles[rows] for split in splits]),
        index=pd.RangeIndex(1, len(splits) + 1, name="Split"),
        columns=pd.Index(sort_keys[rows], name=axis_label),
    )
    caption = f"{plan.description[0].upper()}{plan.description[1:]}."
    yield Chart("folds", "Fold layout", table, caption, in_report=dependence.is_declared)
