"""The charts of a comparison. Each is computed only when the iteration reaches it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, isfinite, nan

import numpy as np
import pandas as pd

from whichmodel.base.validation import validate_choice
from whichmodel.comparison.criterion_selection import list_winners, select_featured_rankings
from whichmodel.comparison.presentation.row_charts import (
    iterate_curve_charts,
    iterate_fold_charts,
    iterate_pointwise_charts,
)
from whichmodel.comparison.presentation.tables import assign_marks
from whichmodel.comparison.ranking import STRONG_EVIDENCE, CriterionRanking
from whichmodel.comparison.recommendation import list_featured_models
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.showing.findings import Finding
from whichmodel.report.document import Chart

_MAX_MODELS = 30


def iterate_charts(
    state: ComparisonState,
    findings: Sequence[Finding],
    criterion: str | None = None,
    model: str | None = None,
) -> Iterator[Chart]:
    """`model` is the one to draw, or to compare with the best; by default the recommended one."""
    if model is not None:
        validate_choice(model, state.fits, "model")
    rankings = (
        select_featured_rankings(state) if criterion is None else [state.get_ranking(criterion)]
    )
    models = list_featured_models(state, findings) if criterion is None else list_winners(rankings)
    if model is not None:
        models = [model]
    leading_kinds = {item.leading_chart_kind for item in findings if item.leading_chart_kind}
    if leading_kinds:
        yield from (
            item for item in _iterate_fit_charts(state, models) if item.kind in leading_kinds
        )
    if len(state.fits) > 1:
        yield from map(_build_difference_chart, rankings)
        all_rankings = list(state.rankings.values())
        yield from _iterate_complexity_charts(state, rankings if criterion else all_rankings)
    yield from iterate_curve_charts(state, models, include_others=model is None)
    yield from (
        item for item in _iterate_fit_charts(state, models) if item.kind not in leading_kinds
    )
    yield from iterate_pointwise_charts(state, rankings[0], model)
    yield from iterate_fold_charts(state)
    if model is None:
        yield from (chart for finding in findings for chart in finding.charts)
    elif model in state.held_out.posteriors:
        yield _add_model_to_title(
            state.held_out.posteriors[model].loo.build_pareto_k_chart(), model
        )


def _iterate_fit_charts(state: ComparisonState, models: Sequence[str]) -> Iterator[Chart]:
    for name in models:
        yield from (_add_model_to_title(chart, name) for chart in state.fits[name].build_charts())


def _add_model_to_title(chart: Chart, model: str) -> Chart:
    return replace(chart, title=f"{chart.title}: {model}")


def _build_difference_chart(ranking: CriterionRanking) -> Chart:
    label, differences = ranking.criterion.label, ranking.differences
    finite_names = [name for name, difference in differences.items() if isfinite(difference)]
    nearest_names = set(sorted(finite_names, key=differences.__getitem__)[:_MAX_MODELS])
    names = [name for name in finite_names if name in nearest_names]
    has_errors = ranking.is_paired and ranking.criterion.question == "prediction"
    marks = assign_marks(ranking)
    table = pd.DataFrame(
        {
            "diff": [differences[name] for name in names],
            "se": [ranking.errors[name].se if has_errors else nan for name in names],
            "mark": [marks.get(name, "") for name in names],
        },
        index=names,
    ).replace({"se": {inf: nan}})
    if ranking.exclusion_reason:
        caption = f"{label} is excluded from the verdict, because {ranking.exclusion_reason}."
    elif ranking.criterion.question == "truth":
        caption = f"A model within {STRONG_EVIDENCE:g} of the best is plausible."
    elif table["se"].gt(0).any():
        caption = "Bars reach one (thick) and two (thin) paired standard errors."
    else:
        caption = "These differences have no standard errors."
    if len(names) < len(differences):
        caption += f" The nearest {len(names)} of {len(differences):,} models are drawn."
    table.columns.name = f"{label} minus the best {label}"
    return Chart("differences", f"Differences from the best by {label}", table, caption)


def _iterate_complexity_charts(
    state: ComparisonState, rankings: Sequence[CriterionRanking]
) -> Iterator[Chart]:
    fits = {name: fit for name, fit in state.fits.items() if fit.converged}
    sizes = {name: fit.n_params for name, fit in fits.items() if isfinite(fit.n_params)}
    if (n_sizes := len(set(sizes.values()))) < 2:
        return
    # Only totals over all the rows share a scale with each other, and with the fitted deviance.
    deviance_rankings = [
        ranking
        for ranking in rankings
        if not ranking.criterion.is_mean_error and ranking.scored_count == state.n_obs
    ]
    columns = {
        ranking.criterion.label: [
            ranking.totals[name] if name in ranking.eligible else nan for name in sizes
        ]
        for ranking in deviance_rankings or rankings[:1]
    }
    table = pd.DataFrame(columns, pd.Index(list(sizes.values()), name="Parameters"))
    table = table.dropna(axis="columns", how="all")
    if table.empty:
        return
    caption = "A ring marks each criterion's choice."
    table.columns.name = "Deviance scale" if deviance_rankings else table.columns[0]
    if deviance_rankings:
        deviances = np.array([-2 * fits[name].loglik for name in sizes])
        table["in sample"] = np.where(np.isfinite(deviances), deviances, nan)
        caption += " The in-sample deviance, -2 log-likelihood, has no penalty for a parameter."
    in_report = n_sizes > 2 and len(sizes) == len(fits)
    yield Chart("complexity", "Criteria against complexity", table, caption, in_report=in_report)
