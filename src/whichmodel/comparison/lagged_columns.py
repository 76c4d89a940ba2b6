"""The columns for `lag(x, k)`, derived from the whole table before any row is dropped."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from whichmodel.base.arrays import IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError, ModelErrorContext
from whichmodel.core.dependence import Dependence
from whichmodel.core.model import Candidate
from whichmodel.core.table.columns import Categories, Column, get_missing_mask
from whichmodel.core.table.dataset import Dataset
from whichmodel.folds.calendar import ROW_NUMBERS, find_times, format_time
from whichmodel.folds.declaration import DependenceDeclaration, ImplicitTime
from whichmodel.formulas.evaluation import Evaluator
from whichmodel.formulas.functions.registry import depends_on_other_rows, validate_calls
from whichmodel.formulas.lags import split_lag_name
from whichmodel.formulas.syntax import parse_expression

_MIN_PANEL_DENSITY = 0.5
_ROW_ORDER = Diagnostic(
    "time_order", "No `time` was given, so lag() takes the rows to be in time order, oldest first."
)


def add_lagged_columns(
    table: Dataset,
    source: object,
    candidates: Mapping[str, Candidate],
    declaration: DependenceDeclaration,
) -> tuple[Dataset, tuple[Diagnostic, ...]]:
    """Return `table`, which was loaded from `source`, with the lags that `candidates` use.

    Raises:
        InputError: A time is repeated within a group, or a lag would use a later value.
    """
    requests = [
        (model, column)
        for model, candidate in candidates.items()
        for column in candidate.needs.columns
        if column not in table.names and split_lag_name(column)
    ]
    if not requests:
        return table, ()
    outcomes = {candidates[model].needs.columns[0] for model, _ in requests}
    with ModelErrorContext(requests[0][0]):
        lags = _LagBuilder(table, source, declaration, outcomes)
    for model, column in requests:
        with ModelErrorContext(model):
            lags.add_column(column)
    return lags.table, lags.diagnostics


class _LagBuilder:
    def __init__(
        self, table: Dataset, source: object, declaration: DependenceDeclaration, outcomes: set[str]
    ) -> None:
        self.table, self._outcomes = table, outcomes
        self.diagnostics: tuple[Diagnostic, ...] = ()
        if declaration.sources.get("time", ImplicitTime.ROW_ORDER) is ImplicitTime.ROW_ORDER:
            times, subject = find_times(table, outcomes)
            declaration = replace(declaration, sources=declaration.sources | {"time": times})
            if subject == ROW_NUMBERS:
                self.diagnostics = (_ROW_ORDER,)
        declaration = declaration.with_source_table(source)
        columns = declaration.get_columns(table)
        self._rows = np.flatnonzero(~np.any(list(map(get_missing_mask, columns.values())), axis=0))
        rows = table.select_columns(()).with_columns(columns).take(self._rows)
        if not rows.n_rows:
            raise InputError("lag() needs rows that have a time and a group.")
        self._dependence = declaration.resolve_dependence(rows, None, rows.n_rows)
        self._keys = _index_steps(self._dependence, rows)

    def add_column(self, name: str) -> None:
        if name in self.table.names or (lag := split_lag_name(name)) is None:
            return
        node, count = parse_expression(lag[0]), lag[1]
        validate_calls(node, ())
        if not node.get_column_names():
            raise InputError(f"{name} names no column.")
        if depends_on_other_rows(node, ()):
            raise InputError(f"{name} summarises the whole column, and so would look ahead.")
        for column in node.get_column_names():
            self.add_column(column)
        groups, steps = map(self._keys.get_level_values, range(2))
        earlier = self._keys.get_indexer(pd.MultiIndex.from_arrays([groups, steps - count]))
        if self._outcomes.intersection(node.get_column_names()):
            self._validate_horizon(name, earlier)
        inputs = self.table.select_columns(node.get_column_names())
        is_present = ~np.any([get_missing_mask(inputs[column]) for column in inputs.names], axis=0)
        inputs = inputs.take(np.flatnonzero(is_present))
        values = Evaluator(inputs, {}).evaluate_column(node, inputs)
        indices = np.full(self.table.n_rows, -1)
        value_indices = np.where(is_present, is_present.cumsum() - 1, -1)
        indices[self._rows] = np.append(value_indices[self._rows], -1)[earlier]
        self.table = self.table.with_derived_columns({name: _take_or_missing(values, indices)})

    def _validate_horizon(self, name: str, earlier: IntArray) -> None:
        timeline, has_lag = self._dependence.timeline, earlier >= 0
        assert timeline is not None
        if (timeline.ends[earlier[has_lag]] > timeline.starts[has_lag]).any():
            raise InputError(
                f"{name} is an outcome that is not yet known at the declared horizon, so it would "
                "look ahead.",
                hint=f"Use a lag of at least {(timeline.ends - timeline.starts).max():,}.",
            )


def _index_steps(dependence: Dependence, rows: Dataset) -> pd.MultiIndex:
    """Return each row's group and step.

    If the groups share their times, as in a panel, a time that one of them lacks is still a step.
    Otherwise each group counts its own times.
    """
    timeline = dependence.timeline
    assert timeline is not None
    steps = timeline.starts
    groups = np.zeros_like(steps) if dependence.groups is None else dependence.groups
    keys = pd.MultiIndex.from_arrays([groups, steps])
    if not keys.is_unique:
        row = keys.duplicated().argmax()
        raise InputError(
            f"lag() needs one row for each time{' in a group' * (dependence.groups is not None)}, "
            f"but {rows.format_row_location(row)} repeats {format_time(timeline.times[row])}.",
            hint="If the rows are several series, name their column as `groups` (--groups).",
        )
    by_group = pd.Series(steps).groupby(groups)
    is_shared = len(steps) > timeline.n_steps * (1 + _MIN_PANEL_DENSITY)
    if is_shared and len(steps) > _MIN_PANEL_DENSITY * (by_group.max() - by_group.min() + 1).sum():
        return keys
    return pd.MultiIndex.from_arrays([groups, by_group.rank().to_numpy(int)])


def _take_or_missing(values: Column, indices: IntArray) -> Column:
    """Return `values` at `indices`, where -1 gives a missing value."""
    if isinstance(values, Categories):
        return replace(values, codes=np.append(values.codes, -1)[indices])
    return np.append(values, np.nan)[indices]
