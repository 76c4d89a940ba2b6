"""`search_arima` and `compare_series`: searches over the models of one series."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Unpack

import pandas as pd

from whichmodel.base import limits
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.validation import validate_integer
from whichmodel.comparison.compare import CompareOptions, compare, list_dependence_columns
from whichmodel.comparison.fitting import prepare_data
from whichmodel.comparison.result import Comparison
from whichmodel.core.capabilities.sequential import TIME_COLUMN
from whichmodel.core.model import Candidate, Fit
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.criteria.registry import parse_criteria
from whichmodel.families.time_series.arima.candidate import ARIMA
from whichmodel.families.time_series.arima.search import DEFAULT_MAX_ORDER, count_required_steps
from whichmodel.families.time_series.selection import ArimaSearch, EtsSearch, FamilySearch
from whichmodel.families.time_series.series import parse_series_formula
from whichmodel.folds.calendar import Calendar
from whichmodel.folds.declaration import DependenceDeclaration
from whichmodel.folds.temporal import TemporalSplitter
from whichmodel.reading.tables import load_rows
from whichmodel.search.series_presentation import describe_order_search, describe_selected_models

_MAX_ORDER = 10
_MAX_PERIOD = 400
_SERIES_FOLDS = 5


def search_arima(
    formula: str,
    data: DataSource,
    period: int | None = None,
    *,
    max_order: int = DEFAULT_MAX_ORDER,
    criteria: str | Iterable[str] | None = None,
    **options: Unpack[CompareOptions],
) -> Comparison:
    """Fit every ARIMA order, differencing included, and compare them on the same steps.

    The orders have p + q + P + Q <= `max_order`, P and Q <= 2, D <= 1 and d + D <= 2. A single
    difference is tried with and without a drift.

    Args:
        formula: The outcome and regressors, as for `ARIMA`, such as `"log(y) ~ 1"`.
        data: As for `compare`.
        period: The number of steps in a season's cycle. By default that of the dates, or else 1.
        max_order: The largest number of ARMA coefficients.
        criteria: By default AICc and BIC, whose best scores are marked as post-selection. With a
            cross-validated criterion, each fold repeats the search, and the comparison has the
            selected model beside the naive benchmarks.
        options: Keywords of `compare`, such as `time`, `horizon` or `seed`.

    Returns:
        The comparison. Its models are named by their orders, as in "ARIMA(0,1,1)(0,1,1)[12]".

    Raises:
        InputError: An argument is invalid, the times are irregular, or the series is too short.
    """
    problem = _prepare_series(formula, data, period, max_order, options)
    return _compare_searches(problem, [problem.arima_search], criteria or ("aicc", "bic"), options)


def compare_series(
    formula: str,
    data: DataSource,
    period: int | None = None,
    *,
    max_order: int = DEFAULT_MAX_ORDER,
    criteria: str | Iterable[str] | None = None,
    **options: Unpack[CompareOptions],
) -> Comparison:
    """Compare the best ARIMA and ETS models of a series with the naive benchmarks.

    Each family's model is selected by BIC, and each walk-forward fold repeats that selection.

    Args:
        formula: A column, a function of one such as `"log(y)"`, or a formula whose regressors the
            ARIMA models use.
        data: As for `compare`.
        period: As for `search_arima`.
        max_order: As for `search_arima`.
        criteria: By default CV and its mean squared error. Without a cross-validated criterion,
            the comparison has every model of both families.
        options: Keywords of `compare`, such as `time` or `horizon`. `folds` is 5 by default.

    Returns:
        The comparison of the two selected models, "naive" and "seasonal naive".

    Raises:
        InputError: An argument is invalid, the times are irregular, or the series is too short.
    """
    options.setdefault("folds", _SERIES_FOLDS)
    problem = _prepare_series(formula, data, period, max_order, options)
    searches = [problem.arima_search, EtsSearch(problem.arima_search.formula, problem.period)]
    return _compare_searches(problem, searches, criteria or ("cv", "cv_mse"), options)


@dataclass(frozen=True, eq=False)
class _SeriesProblem:
    """`steps` has the model's columns of `table` in time order."""

    table: pd.DataFrame | Dataset
    steps: Dataset
    period: int
    arima_search: ArimaSearch
    diagnostics: tuple[Diagnostic, ...]

    def iterate_benchmarks(self) -> Iterator[tuple[str, ARIMA]]:
        outcome = f"{parse_series_formula(self.arima_search.formula).response.text} ~ 1"
        yield "naive", ARIMA(outcome, (0, 1, 0))
        if self.period > 1:
            yield "seasonal naive", ARIMA(outcome, (0, 0, 0), (0, 1, 0), self.period)


def _prepare_series(
    formula: str, data: DataSource, period: int | None, max_order: int, options: CompareOptions
) -> _SeriesProblem:
    limits.check_size_limit(validate_integer(max_order, "max_order", 0), _MAX_ORDER, "coefficients")
    validate_integer(options.get("seed", 0), "seed", minimum=0)
    model = ARIMA(formula, (0, 0, 0))
    columns = (*model.needs.columns, *list_dependence_columns(options))
    # A pandas table stays one, so that a Series as `time` is matched to it by label.
    table = data if isinstance(data, pd.DataFrame) else load_rows(data, "A series", columns)
    folds, time = options.get("folds"), options.get("time")
    if time is None and isinstance(folds, TemporalSplitter):
        time = folds.time
    declaration = DependenceDeclaration.from_arguments(options.get("groups"), time)
    try:
        prepared = prepare_data({formula: model}, table, options.get("missing"), declaration)
    except InputError as error:
        error.model = None
        raise
    resolved = prepared.models[formula]
    assert prepared.series is not None and isinstance(resolved, ARIMA)
    steps, diagnostics = prepared.series.data, list[Diagnostic]()
    is_given = period is not None
    if period is None:
        period = Calendar.from_times(steps.get_times(TIME_COLUMN)).period
    limits.check_size_limit(validate_integer(period, "period"), _MAX_PERIOD, "steps in a period")
    series = resolved.encode_series(steps).series
    required = count_required_steps(period, series)
    if period > 1 and series.observed_count < required:
        message = (
            f"The series is too short for period={period}: it has {series.observed_count:,} "
            f"values, and seasonal models need at least {required:,}."
        )
        if is_given:
            raise InputError(message, hint="Give period=1 to search without seasons.")
        period, diagnostics = 1, [Diagnostic("short_series", f"{message} None was tried.")]
    search = ArimaSearch(resolved.formula, period, max_order)
    return _SeriesProblem(table, steps, period, search, tuple(diagnostics))


def _compare_searches(
    problem: _SeriesProblem,
    searches: Sequence[FamilySearch],
    criteria: str | Iterable[str],
    options: CompareOptions,
) -> Comparison:
    requested, seed = parse_criteria(criteria), options.get("seed", 0)
    models: dict[str, Candidate | Fit] = {}
    is_cross_validated, omitted_count = any(item.is_cross_validated for item in requested), 0
    for search in searches:
        if is_cross_validated:
            selected_fit = search.fit(problem.steps, seed)
            models[selected_fit.selected.label] = selected_fit
            continue
        encoder = search.encode_series(problem.steps)
        result = search.search_series(encoder.series, seed)
        omitted_count += result.omitted_count
        for model, estimate in result.estimates:
            models[model.label] = model.fit_type(model, encoder, estimate, seed)
    benchmarks = dict(problem.iterate_benchmarks())
    if is_cross_validated:
        models |= benchmarks
    elif len(searches) > 1:  # The benchmarks are among the orders, under other names.
        renamed = {benchmark.label: name for name, benchmark in benchmarks.items()}
        models = {renamed.get(name, name): model for name, model in models.items()}
    names = [criterion.name for criterion in requested]
    comparison = compare(models, problem.table, criteria=names, **options)
    for diagnostic in problem.diagnostics:
        comparison.add_diagnostic(diagnostic)
    max_order, state = problem.arima_search.max_order, comparison.state
    if is_cross_validated:
        finding = describe_selected_models(state, list(benchmarks), problem.period, max_order)
    else:
        finding = describe_order_search(state, omitted_count, problem.period, max_order)
    comparison.add_finding(finding, first=True)
    return comparison
