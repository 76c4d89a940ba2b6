"""A comparison as the document from which its text, figures and files are rendered."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from whichmodel.base.text_formatting import format_list
from whichmodel.comparison.presentation.averages import iterate_average_tables
from whichmodel.comparison.presentation.charts import iterate_charts
from whichmodel.comparison.presentation.methods import describe_fold_plan, describe_methods
from whichmodel.comparison.presentation.tables import (
    build_elpd_tables,
    build_finding_table,
    build_main_table,
    build_weighted_frame,
    iterate_estimate_tables,
    iterate_fit_index_tables,
)
from whichmodel.comparison.presentation.verdict import (
    collect_diagnostics,
    format_verdict,
    list_restated_diagnostics,
)
from whichmodel.comparison.recommendation import recommend_model
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.components import HasComponents
from whichmodel.core.showing.findings import Finding
from whichmodel.criteria.bayesian import BayesianCriterion
from whichmodel.report.document import Document

_MAX_MAIN_TABLE_ROWS = 12
_MAX_TITLE_ITEMS = 3


def build_document(state: ComparisonState, findings: Sequence[Finding]) -> Document:
    recommendation = recommend_model(state, findings)
    main_table, elpd_tables = build_main_table(state, recommendation), build_elpd_tables(state)
    tables, detail_tables = [main_table], []
    if all(isinstance(item.criterion, BayesianCriterion) for item in state.rankings.values()):
        tables = [replace(main_table, in_preview=False), *elpd_tables]
    elif state.held_out.posteriors:
        tables += [replace(table, in_preview=False) for table in elpd_tables]
    else:  # Exact LOO has no sampling diagnostics, and its elpd is only LOO / -2.
        detail_tables += elpd_tables
    for finding in findings:
        if finding.table is not None:
            table = build_finding_table(state, finding.title, finding.table)
            if finding.is_requested:
                tables.append(table)
            elif table.row_priority or len(table.frame) <= _MAX_MAIN_TABLE_ROWS:
                tables.append(replace(table, in_preview=False))
            else:
                detail_tables.append(table)
    groups = (f"{item.group_count:,} of {item.name}" for item in state.dependence.grouping_factors)
    subtitle = f"n = {state.n_obs:,}."
    if group_counts := format_list(groups):
        subtitle = f"{state.n_obs:,} rows. Groups: {group_counts}."
    if state.held_out.forecasts:
        subtitle += f" Cross-validation: {describe_fold_plan(state)}."
    restated = list_restated_diagnostics(state)
    diagnostics = [item for item in collect_diagnostics(state, findings) if item not in restated]
    document = Document(
        title=_format_title(state),
        subtitle=subtitle,
        tables=tables,
        verdict=format_verdict(state, findings),
        diagnostics=diagnostics,
        supplements=partial(iterate_fit_index_tables, state),
        details=lambda: [
            *detail_tables,
            *iterate_estimate_tables(state, findings),
            *iterate_average_tables(state),
        ],
        charts=partial(iterate_charts, state, findings),
        methods=partial(describe_methods, state, findings),
        data=partial(_build_json_data, state, findings),
        opens_with_verdict=True,
    )
    if recommendation.count is None:
        return document
    # Most models on a grid of counts are too large, and their warnings would bury the others.
    relevant = [item for item in diagnostics if item.model in (None, recommendation.model)]
    return replace(
        document,
        diagnostics=list(dict.fromkeys([*relevant, *diagnostics])),
        max_terminal_notes=len({item.message for item in relevant}),
    )


def _format_title(state: ComparisonState) -> str:
    """Return a title such as "Comparison of 3 models of y: Gaussian regression"."""
    fits = state.aligned.fits.values()
    title = f"Comparison of {len(state.fits):,} models" if len(state.fits) > 1 else "One model"
    observations = (fit.observed for fit in fits if fit.observed and fit.observed.outcomes)
    if observed := next(observations, None):
        title += f" of {format_list(observed.outcomes, _MAX_TITLE_ITEMS)}"
    if families := dict.fromkeys(filter(None, (fit.family_label for fit in fits))):
        title += f": {format_list(families, _MAX_TITLE_ITEMS)}"
    return title


def _build_json_data(state: ComparisonState, findings: Sequence[Finding]) -> dict[str, object]:
    recommendation = recommend_model(state, findings)
    has_count = recommendation.count is not None or any(
        isinstance(fit, HasComponents) for fit in state.fits.values()
    )
    count = {"recommended_count": recommendation.count} if has_count else {}
    return {
        "recommended": recommendation.model,
        **count,
        "n_obs": state.aligned.units.reported_count,
        "models": build_weighted_frame(state).rename_axis("name"),
        "best": {name: item.best for name, item in state.rankings.items() if item.eligible},
        "verdict": format_verdict(state, findings),
        "diagnostics": collect_diagnostics(state, findings),
        "findings": [
            {"title": finding.title, "sentences": finding.sentences, "table": finding.table}
            for finding in findings
        ],
    }
