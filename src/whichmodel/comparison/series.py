"""The pipeline's stages for time-series models: one ordered series, common steps, walk-forward.

A sequential model is fitted to every step. Deleting a row would join its neighbours, so the rows
that another model cannot use are only left out of the scores.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from whichmodel.base.arrays import IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import (
    IncomparableError,
    InputError,
    ModelErrorContext,
    UnavailableError,
)
from whichmodel.base.text_formatting import format_count, format_model_names
from whichmodel.comparison.arguments import ComparisonConfig
from whichmodel.comparison.common_rows import select_common_rows
from whichmodel.core.capabilities.sequential import (
    TIME_COLUMN,
    Sequential,
    list_sequential_models,
)
from whichmodel.core.model import Candidate, Fit, RowFit
from whichmodel.core.splits import FoldPlan
from whichmodel.core.table.dataset import Dataset
from whichmodel.criteria.inputs import AlignedFits
from whichmodel.folds.calendar import find_times, read_times, sort_steps
from whichmodel.folds.declaration import DependenceDeclaration, ImplicitTime
from whichmodel.folds.plan import FoldPlanner, check_repeats
from whichmodel.folds.splitter import validate_fold_count
from whichmodel.folds.temporal import WalkForward
from whichmodel.folds.timeline import build_timeline

STEP_COLUMN = "(step)"
"""The column that gives each common row its index in the series."""
_MIN_TRAINING_STEPS_PER_PARAMETER = 2


@dataclass(frozen=True, eq=False)
class OrderedSeries:
    """Every step of a series in time order, and the number of steps ahead that is forecast."""

    data: Dataset
    horizon: int
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def declaration(self) -> DependenceDeclaration:
        """The dependence of the forecast errors, which overlap if `horizon` exceeds 1."""
        overlap = float(self.horizon) if self.horizon > 1 else 0.0
        return DependenceDeclaration({"time": TIME_COLUMN}, overlap)


def order_series(
    table: Dataset,
    source: object,
    models: Mapping[str, Candidate | Fit],
    declaration: DependenceDeclaration,
) -> OrderedSeries:
    """Sort the columns of `table`, which was loaded from `source`, that the candidates use.

    Raises:
        InputError: The times are repeated or irregular, or `declaration` or a model has groups,
            frequency weights or label end times.
    """
    name, sources = list_sequential_models(models)[0], declaration.sources
    if "groups" in sources:
        raise InputError(
            "A time-series model describes one series, so `groups` cannot be given.",
            "Compare the models on each group's rows separately.",
            name,
        )
    if "horizon" in sources:
        message = "For a time-series model, `horizon` is the number of steps ahead, not a column."
        raise InputError(message, model=name)
    columns: dict[str, None] = {}
    for name, model in models.items():
        if isinstance(model, Candidate):
            with ModelErrorContext(name):
                if model.needs.frequency is not None:
                    raise InputError("Frequency weights cannot be used beside a time-series model.")
                table.select_columns(model.needs.columns)  # An error then names this model.
            columns |= dict.fromkeys(model.needs.columns)
    data = table.select_columns(columns)
    if is_implicit := sources.get("time", ImplicitTime.ROW_ORDER) is ImplicitTime.ROW_ORDER:
        times, subject = find_times(table, _list_outcomes(models))
    else:
        declared = declaration.with_source_table(source).get_columns(table)
        data = data.with_columns(declared)
        (time_name,) = declared
        times = read_times(data, time_name)
        subject = f"The times in {time_name!r}" if declaration.column_names else "The times"
    if not data.n_rows:
        raise InputError("The data have no rows.")
    data, order = sort_steps(data, times, subject)
    timeline = build_timeline(data.get_times(TIME_COLUMN), declaration.horizon, 0.0)
    horizon = round(float(np.median(timeline.ends - timeline.starts)))
    if not is_implicit or (np.diff(order) > 0).all():
        return OrderedSeries(data, max(horizon, 1))
    message = f"{subject} put the rows in time order, which differs from their order in the data."
    return OrderedSeries(data, max(horizon, 1), (Diagnostic("time_order", message),))


def select_complete_steps(
    series: OrderedSeries, candidates: Mapping[str, Candidate], missing: str | None
) -> tuple[Dataset, tuple[Diagnostic, ...]]:
    """Return the steps that every candidate can use, with their `STEP_COLUMN`."""
    data, needs = series.data, {name: candidate.needs for name, candidate in candidates.items()}
    reserved = {TIME_COLUMN: data[TIME_COLUMN], STEP_COLUMN: np.arange(data.n_rows, dtype=float)}
    rows, diagnostics = select_common_rows(data, needs, missing, reserved)
    note = "A time-series model keeps their time steps, and forecasts across any gap."
    return rows, series.diagnostics + tuple(
        replace(item, message=f"{item.message} {note}") if item.code == "rows_dropped" else item
        for item in diagnostics
    )


def _list_outcomes(models: Mapping[str, Candidate | Fit]) -> list[str]:
    candidates = (model for model in models.values() if isinstance(model, Candidate))
    return [column for candidate in candidates for column in candidate.needs.columns[:1]]


def select_common_steps(
    fits: Mapping[str, Fit], series: OrderedSeries, common_rows: Dataset
) -> tuple[dict[str, Fit], Dataset, tuple[Diagnostic, ...]]:
    """Reduce `fits` and `common_rows` to the steps that every fit scores.

    Raises:
        IncomparableError: A fit is of another series, or no step is left.
    """
    row_steps = common_rows.numbers(STEP_COLUMN).astype(np.intp)
    steps_by_model = {name: _locate_units(name, fit, series.data) for name, fit in fits.items()}
    located = {name: steps for name, steps in steps_by_model.items() if steps is not None}
    counts = np.bincount(np.concatenate([row_steps, *located.values()]))
    is_scored = counts[row_steps] > len(located)
    if not is_scored.any():
        raise IncomparableError("No time step is scored by every model.")
    steps, rows = row_steps[is_scored], common_rows.take(np.flatnonzero(is_scored))
    selected, observed_by_source = dict(fits), {}
    for name, own_steps in located.items():
        fit = fits[name]
        with ModelErrorContext(name):
            if isinstance(fit, Sequential):
                fit = fit.select_steps(steps, series.horizon)
            elif not np.array_equal(own_steps, steps):
                order = np.argsort(own_steps)
                fit = fit.reorder_units(order[np.searchsorted(own_steps[order], steps)])
        if (observed := fit.observed) is not None and observed.labels is not rows.labels:
            if observed not in observed_by_source:
                observed_by_source[observed] = replace(observed, labels=rows.labels)
            fit = copy(fit)
            fit.observed = observed_by_source[observed]
        selected[name] = fit
    return selected, rows, _describe_prefix(located, row_steps, steps)


def _locate_units(name: str, fit: Fit, data: Dataset) -> IntArray | None:
    """Return the step of each unit of `fit`, or None if it cannot be reduced to fewer steps."""
    if isinstance(fit, Sequential):
        if fit.data.n_rows != data.n_rows:
            raise IncomparableError(
                f"{name!r} was fitted to a series of {fit.data.n_rows:,} steps, and the comparison "
                f"has {data.n_rows:,}, so their likelihoods describe different data.",
                hint="Fit every model to the whole series, without differencing it first.",
            )
        return fit.steps
    if not isinstance(fit, RowFit) or fit.observed is None:
        return None
    labels = fit.observed.labels
    if labels is not None and data.labels.is_unique and labels.nlevels == data.labels.nlevels:
        steps: IntArray = data.labels.get_indexer(labels)
        if steps.min() >= 0 and labels.is_unique:
            return steps
    return np.arange(fit.n_obs) if fit.n_obs == data.n_rows else None


def _describe_prefix(
    steps_by_model: Mapping[str, IntArray], row_steps: IntArray, steps: IntArray
) -> tuple[Diagnostic, ...]:
    if steps[0] == row_steps[0]:
        return ()
    latest = max(own.min() for own in steps_by_model.values())
    names = sorted(name for name, own in steps_by_model.items() if own.min() == latest)
    subject = format_model_names(names) if len(names) <= 2 else f"{len(names):,} of the models"
    message = (
        f"Every model is scored on the same {len(steps):,} steps, from step {steps[0] + 1:,}, "
        f"because {subject} {'conditions' if len(names) == 1 else 'condition'} on the earlier ones."
    )
    return (Diagnostic("conditioning_prefix", message),)


def plan_walk_forward(aligned: AlignedFits, config: ComparisonConfig) -> FoldPlan:
    """Return folds that train only on earlier steps. A number of folds tests the later half.

    Raises:
        InputError: `config.folds` is a splitter that trains on later steps than it tests.
        UnavailableError: The series leaves no step to test.
    """
    folds, count = config.folds, aligned.units.count
    if isinstance(folds, Integral) or (isinstance(folds, str) and folds == "loo"):
        sizes = [fit.n_params for fit in aligned.fits.values() if np.isfinite(fit.n_params)]
        assert aligned.dependence.timeline is not None
        training_count = int(aligned.dependence.timeline.horizon) + int(
            _MIN_TRAINING_STEPS_PER_PARAMETER * max(sizes, default=1) + 1
        )
        test_count = min(count // 2, count - training_count)
        if test_count < 1:
            raise UnavailableError(
                f"the first fold needs {training_count:,} steps to train on, and there are only "
                f"{count:,}."
            )
        fold_count = test_count
        if isinstance(folds, Integral):
            validate_fold_count(folds)
            fold_count = min(int(folds), test_count)
        test_size = -(-test_count // fold_count)
        fits_series = test_size * fold_count <= count - training_count
        folds = WalkForward(fold_count, test_size=test_size if fits_series else test_size - 1)
    plan = FoldPlanner(count, config.seed, None, (), aligned.dependence).build_plan(folds, 1)
    if any(split.train.max() > split.test.min() for split in plan.splits):
        raise InputError(
            f"A time-series model can be trained only on earlier steps, and the folds "
            f"({plan.description}) train on later ones.",
            hint="Give a number of folds, or wm.WalkForward.",
        )
    assert aligned.dependence.timeline is not None
    horizon = max(int(aligned.dependence.timeline.horizon), 1)
    plan.description = plan.description.replace("purged walk-forward", "walk-forward")
    plan.description += f", forecasting {format_count(horizon, 'step')} ahead"
    plan.diagnostics += check_repeats(config.repeats, plan.description)
    return plan
