"""The stages that load the data, reduce them to common rows, and fit the candidates."""

from collections.abc import Mapping
from dataclasses import dataclass

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import FitError, InputError, ModelErrorContext
from whichmodel.comparison.common_rows import select_common_rows
from whichmodel.comparison.comparability import detect_positional_pairing, match_coordinates_to_rows
from whichmodel.comparison.lagged_columns import add_lagged_columns
from whichmodel.comparison.row_order import check_row_order
from whichmodel.comparison.series import (
    OrderedSeries,
    order_series,
    select_common_steps,
    select_complete_steps,
)
from whichmodel.core.capabilities.sequential import Sequential, list_sequential_models
from whichmodel.core.model import GROUPS_COLUMN, Candidate, FailedFit, Fit
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.core.table.moments import Moments
from whichmodel.folds.declaration import DependenceDeclaration
from whichmodel.formulas.names import iterate_source_columns
from whichmodel.reading.tables import load_data


@dataclass(frozen=True, eq=False)
class PreparedData:
    models: Mapping[str, Candidate | Fit]
    """The candidates with their columns resolved, and the existing fits with the data's labels."""
    data: Dataset | Moments | None
    """The rows that every candidate can use."""
    diagnostics: tuple[Diagnostic, ...] = ()
    table: Dataset | None = None
    """The whole table, with the rows and columns that no model uses."""
    series: OrderedSeries | None = None
    """If any model is of a time series, every step. `data` is then in time order too."""


@dataclass(frozen=True, eq=False)
class FittedModels:
    fits: Mapping[str, Fit]
    data: Dataset | Moments | None
    """The rows that the candidates were fitted to."""
    diagnostics: tuple[Diagnostic, ...] = ()


def prepare_data(
    models: Mapping[str, Candidate | Fit],
    source: DataSource | Moments | None,
    missing: str | None,
    declaration: DependenceDeclaration,
) -> PreparedData:
    """Load the common rows of `source`. The declared columns are kept, and must be complete."""
    candidates = {name: model for name, model in models.items() if isinstance(model, Candidate)}
    fits = {name: model for name, model in models.items() if isinstance(model, Fit)}
    if source is None and candidates:
        raise InputError("The model needs data to be fitted to.", model=next(iter(candidates)))
    if source is None:
        source = next((fit.data for fit in fits.values() if isinstance(fit, Sequential)), None)
    if source is None:
        check_row_order(fits, None)
        return PreparedData(models, None)

    columns = [column for candidate in candidates.values() for column in candidate.needs.columns]
    columns = [*iterate_source_columns(columns), *declaration.column_names]
    data = load_data(source, tuple(dict.fromkeys(columns)))
    reserved = [name for name in declaration.column_names if not _is_index_level(name, data)]
    lag_diagnostics: tuple[Diagnostic, ...] = ()
    if isinstance(data, Dataset):
        column_count = len(data.names)
        data, lag_diagnostics = add_lagged_columns(data, source, candidates, declaration)
        reserved += data.names[column_count:]
    for name, candidate in candidates.items():
        with ModelErrorContext(name):
            candidates[name] = candidate.resolve_columns(data, reserved)
    rivals = list(candidates.values())
    candidates = {name: candidate.reconcile_with(rivals) for name, candidate in candidates.items()}
    if isinstance(data, Moments):
        return PreparedData({**models, **candidates}, data)

    if list_sequential_models(models):
        models = {**models, **candidates}
        series = order_series(data, source, models, declaration)
        rows, series_diagnostics = select_complete_steps(series, candidates, missing)
        return PreparedData(models, rows, (*data.diagnostics, *series_diagnostics), data, series)

    fits = match_coordinates_to_rows(fits, data)
    check_row_order(fits, data if candidates or declaration.sources else None)
    needs = {name: candidate.needs for name, candidate in candidates.items()}
    declaration = declaration.with_source_table(source)
    declared_columns = declaration.get_columns(data)
    common_rows, row_diagnostics = select_common_rows(data, needs, missing, declared_columns)
    if "groups" in declaration.sources and any(item.groups for item in needs.values()):
        (name,) = DependenceDeclaration({"groups": declaration.sources["groups"]}).get_columns(data)
        common_rows = common_rows.with_columns({GROUPS_COLUMN: common_rows[name]})
    diagnostics = (*data.diagnostics, *lag_diagnostics, *row_diagnostics)
    for resolve_jointly in dict.fromkeys(model.resolve_jointly for model in candidates.values()):
        changed, explanations = resolve_jointly({**fits, **candidates}, common_rows)
        candidates |= changed
        diagnostics += explanations
    return PreparedData({**models, **candidates, **fits}, common_rows, diagnostics, data)


def _is_index_level(name: str, data: Dataset | Moments) -> bool:
    return isinstance(data, Dataset) and name not in data.names and name in data.labels.names


def fit_models(prepared: PreparedData, seed: int) -> FittedModels:
    """Fit the candidates, those of one class together. Existing fits pass through."""
    models, data = prepared.models, prepared.data
    fits = {name: model for name, model in models.items() if isinstance(model, Fit)}
    candidates = {name: model for name, model in models.items() if isinstance(model, Candidate)}
    diagnostics = prepared.diagnostics
    if prepared.series is not None:
        assert isinstance(data, Dataset)
        sequential = {name: candidates.pop(name) for name in list_sequential_models(candidates)}
        fits |= _fit_by_family(sequential, prepared.series.data, seed)
        fits, data, prefix_diagnostics = select_common_steps(fits, prepared.series, data)
        diagnostics += prefix_diagnostics if len(models) > 1 else ()
    if isinstance(data, Moments):
        for name, candidate in candidates.items():
            with ModelErrorContext(name):
                fits[name] = candidate.fit_moments(data, seed)
    elif data is not None:
        fits |= _fit_by_family(candidates, data, seed)
    fits = {name: fits[name] for name in models}
    return FittedModels(fits, data, (*diagnostics, *detect_positional_pairing(fits)))


def _fit_by_family(candidates: Mapping[str, Candidate], data: Dataset, seed: int) -> dict[str, Fit]:
    fits: dict[str, Fit] = {}
    for family in dict.fromkeys(type(candidate) for candidate in candidates.values()):
        batch = {name: model for name, model in candidates.items() if type(model) is family}
        fits |= family.fit_batch(batch, data, seed)
    return fits


def select_successful_fits(fits: Mapping[str, Fit]) -> dict[str, Fit]:
    """Return the fits that did not fail, or raise `FitError` if there are none."""
    successful_fits = {name: fit for name, fit in fits.items() if not isinstance(fit, FailedFit)}
    if not successful_fits:
        name, failed_fit = next(iter(fits.items()))
        raise FitError(failed_fit.diagnostics[0].message, model=name)
    return successful_fits
