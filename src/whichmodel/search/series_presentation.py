"""What a search over the models of a series adds to its comparison's verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.comparison.criterion_selection import select_verdict_rankings
from whichmodel.comparison.ranking import CriterionRanking
from whichmodel.comparison.recommendation import list_featured_models
from whichmodel.comparison.result import Comparison
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.showing.findings import Finding, Recommendation
from whichmodel.core.showing.shown import Shown
from whichmodel.core.table.dataset import DataSource
from whichmodel.families.time_series.fit import TimeSeriesFit
from whichmodel.families.time_series.selection import SelectedSeriesFit
from whichmodel.report.document import Document, MethodSentence, Table

_TITLE = "Search"
_DEFAULT_FORECAST_STEPS = 12
_NEGLIGIBLE_GAP = 4.0
"""A simpler model whose held-out deviance is this close to the best is recommended instead."""


def _describe_orders(period: int, max_order: int) -> MethodSentence:
    orders, differences = "p + q", "up to two differences"
    if period > 1:
        orders = "p + q + P + Q"
        differences += f", of which one could be seasonal (period {period})"
    return MethodSentence(
        f"The search covered the ARIMA orders with {orders} up to {max_order} that the series was "
        f"long enough for, and {differences}. It left out fits that did not converge, or in which "
        "an MA root on the unit circle nearly cancelled an AR root."
    )


def describe_order_search(
    state: ComparisonState, omitted_count: int, period: int, max_order: int
) -> Finding:
    """Mark the scores of a comparison of every searched model as post-selection."""
    message = (
        f"The best of {len(state.fits):,} models was chosen on the steps that score it, so its "
        "lead is optimistic. Add cv to the criteria to repeat the search in each fold."
    )
    diagnostics = [Diagnostic("post_selection", message)]
    if omitted_count:
        message = (
            f"The table leaves out {format_count(omitted_count, 'further order')} whose AR and MA "
            "roots nearly cancel on the unit circle, or whose fit did not converge."
        )
        diagnostics.append(Diagnostic("orders_omitted", message))
    return Finding(_TITLE, methods=[_describe_orders(period, max_order)], diagnostics=diagnostics)


def describe_selected_models(
    state: ComparisonState, benchmarks: Sequence[str], period: int, max_order: int
) -> Finding:
    """Recommend one of the selected models and `benchmarks`, and say whether it beats those."""
    counts = format_list(
        f"{fit.model_count:,} {fit.family_label}"
        for fit in state.fits.values()
        if isinstance(fit, SelectedSeriesFit)
    )
    selection = f"BIC selected from {counts} models, and each fold repeated that search."
    methods = [_describe_orders(period, max_order), MethodSentence(selection)]
    ranking = next(iter(select_verdict_rankings(state, "prediction")), None)
    if ranking is None:
        return Finding(_TITLE, methods=methods)
    close = [
        name
        for name in ranking.plausible
        if ranking.compute_gap(name, ranking.best) < _NEGLIGIBLE_GAP
    ]
    model = min(
        close,
        key=lambda name: (name not in benchmarks, state.fits[name].n_params, ranking.totals[name]),
    )
    if model in benchmarks:
        headline = f"No model beats the benchmark: use '{model}'."
    elif model in ranking.tied:
        headline = f"Use '{model}': it forecasts best."
    else:
        headline = f"Use '{model}': it forecasts about as well as '{ranking.best}', and is simpler."
    sentences = [*_compare_with_rivals(ranking), selection]
    return Finding(
        _TITLE, sentences, methods=methods, recommendation=Recommendation(model, headline)
    )


def _compare_with_rivals(ranking: CriterionRanking) -> Iterator[str]:
    rivals = [name for name in ranking.eligible if name not in ranking.tied]
    rejected = [f"'{name}'" for name in rivals if name not in ranking.plausible]
    retained = [f"'{name}'" for name in rivals if name in ranking.plausible]
    if rejected:
        verb = "forecasts" if len(rejected) == 1 else "forecast"
        yield f"{format_list(rejected)} {verb} clearly worse."
    if retained:
        yield f"The data cannot separate {format_list(retained)} from the best."


@dataclass(frozen=True, eq=False, repr=False)
class ForecastComparison(Shown):
    """A comparison of the models of a series, with the recommended model's forecast.

    Attributes:
        comparison: The comparison.
        step_count: The number of steps to forecast. If it or `future` is given, the forecast is the
            main table; otherwise a short one follows the comparison.
        level: The probability of the prediction intervals.
        future: The regressors of the future steps.
    """

    comparison: Comparison
    step_count: int | None
    level: float
    future: DataSource | None

    @property
    def document(self) -> Document:
        comparison = self.comparison
        document, name = (
            comparison.document,
            list_featured_models(comparison.state, comparison.findings)[0],
        )
        fit, is_requested = comparison.fits[name], (self.step_count or self.future) is not None
        assert isinstance(fit, TimeSeriesFit)
        if fit.encoder.regressor_columns and not is_requested:
            return document
        step_count = self.step_count
        if not is_requested:
            step_count = max(fit.horizon, _DEFAULT_FORECAST_STEPS)
        forecast = fit.forecast(step_count, data=self.future, level=self.level)
        table = Table(f"Forecast by {name}", forecast.display_table, note=forecast.note)
        chart = replace(forecast.chart, title=f"Forecast: {name}")
        assert document.data is not None
        get_data = document.data
        return replace(
            document,
            tables=[table, *document.tables] if is_requested else [*document.tables, table],
            charts=lambda: [
                chart,
                *(item for item in document.charts() if item.kind != "forecast"),
            ],
            data=lambda: {**get_data(), "level": self.level, "forecast": forecast.display_table},
        )
