"""The tables of a comparison, with their headings, marks and row priority."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from math import isfinite

import pandas as pd

from whichmodel.base.text_formatting import format_list
from whichmodel.comparison.averaging.weights import (
    compute_weights,
    select_weighting,
)
from whichmodel.comparison.criterion_selection import (
    get_grid_models,
    list_winners,
    select_featured_rankings,
)
from whichmodel.comparison.ranking import STRONG_EVIDENCE, CriterionRanking
from whichmodel.comparison.recommendation import list_featured_models
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.common import Predicts
from whichmodel.core.capabilities.fit_indices import build_fit_index_tables
from whichmodel.core.showing.findings import Finding, Recommendation
from whichmodel.core.showing.variable_labels import add_variable_labels, build_variable_table
from whichmodel.criteria.bayesian import BayesianCriterion
from whichmodel.report.document import Heading, Mark, Table, get_default_heading
from whichmodel.report.number_formatting import choose_decimals

_MAX_COUNT_PREVIEW_ROWS = 10
_SECONDARY_STATISTICS = (["tli", "srmr"], ["reached"], ["chisq", "df"])
_SAMPLING_COLUMN_GROUPS = {
    "importance sampling": ("mcse", "max_k", "n_high_k", "n_refitted"),
    "chains": ("rhat", "ess_bulk", "ess_tail", "divergences"),
}


def assign_marks(ranking: CriterionRanking) -> dict[str, Mark]:
    """Return the mark of each model that has one. An excluded criterion marks no winner."""
    marks: dict[str, Mark] = dict.fromkeys(ranking.totals.keys() - ranking.eligible, "barred")
    if len(ranking.totals) > 1 and ranking.eligible and ranking.exclusion_reason is None:
        if ranking.is_paired or ranking.criterion.question == "truth":
            marks |= dict.fromkeys(ranking.plausible, "close")
        marks |= dict.fromkeys(ranking.tied, "best")
    return marks


def sort_by_best_rank(state: ComparisonState) -> list[str]:
    """Return every model name, ordered by its best rank under any criterion."""
    best_ranks: dict[str, int] = {}
    for ranking in state.rankings.values():
        names = sorted(ranking.eligible, key=ranking.totals.__getitem__)
        for rank, name in [*enumerate(names), (-1, ranking.reference)]:
            best_ranks[name] = min(rank, best_ranks.get(name, rank))
    return sorted(state.fits, key=lambda name: best_ranks.get(name, len(state.fits)))


def build_weighted_frame(state: ComparisonState) -> pd.DataFrame:
    """Return `state.table` with the weights that `predict` uses, if the models can be averaged.

    Under `time`, rows repeat their evidence, so only weights that resample time blocks are shown.
    """
    weighting = select_weighting(state)
    criterion = weighting.ranking.criterion
    if (
        len(state.fits) > 1
        and weighting.ranking.eligible
        and not criterion.is_mean_error
        and (weighting.bootstrap or state.dependence.timeline is None)
        and all(isinstance(fit, Predicts) for fit in state.aligned.fits.values())
    ):
        return state.table.assign(**{f"{criterion.name}_weight": compute_weights(state, weighting)})
    return state.table


def build_main_table(state: ComparisonState, recommendation: Recommendation) -> Table:
    frame, rankings = build_weighted_frame(state), state.rankings
    criterion_columns = {
        f"{name}{suffix}" for name in rankings for suffix in ("", "_diff", "_se", "_weight")
    }
    for ranking in rankings.values():
        criterion_columns.update(ranking.scores[ranking.reference].details)
    headings = [get_default_heading(key) for key in frame if key not in criterion_columns]
    for ranking in rankings.values():
        headings += _iterate_criterion_headings(ranking, frame, select_weighting(state).label)
    note = "Smaller is better."
    if excluded := [item.criterion.label for item in rankings.values() if item.exclusion_reason]:
        note += f" Not in the verdict: {format_list(excluded)}."
    marks: dict[tuple[Hashable, Hashable], Mark] = {
        (model, criterion): mark
        for criterion, ranking in rankings.items()
        for model, mark in assign_marks(ranking).items()
    }
    # One criterion with its weights is printed best first, as in papers, unless it spans a grid.
    is_sorted = [f"{name}_weight" in frame for name in rankings] == [True]
    is_sorted &= all(fit.grid_index is None for fit in state.fits.values())
    legend, priority = _build_legend(state), sort_by_best_rank(state)
    is_count = recommendation.count is not None
    if not is_sorted:
        priority = _prioritise_recommended_rows(state, recommendation, priority)
    optional_columns = list(_iterate_optional_columns(state, frame, is_count))
    table = Table("", frame, headings, marks, legend, note, priority, is_sorted, optional_columns)
    return replace(table, max_preview_rows=_MAX_COUNT_PREVIEW_ROWS) if is_count else table


def _prioritise_recommended_rows(
    state: ComparisonState, recommendation: Recommendation, names: list[str]
) -> list[str]:
    """Put the recommended model first. For a count, the winners and nearest counts follow it."""
    if (model := recommendation.model) is None:
        return names
    first = [model]
    if recommendation.count is not None and (index := state.fits[model].grid_index):
        grid_models = get_grid_models(state, model)
        steps = sorted(grid_models, key=lambda step: abs(step - index.step))
        first += [*list_winners(state.rankings.values()), *(grid_models[step] for step in steps)]
    return list(dict.fromkeys([*first, *names]))


def _iterate_optional_columns(
    state: ComparisonState, frame: pd.DataFrame, is_count: bool
) -> Iterator[list[str]]:
    """Yield the sets of columns that a narrow display omits, least important first."""
    leading = {ranking.criterion.name for ranking in select_featured_rankings(state)}
    secondary = [ranking for name, ranking in state.rankings.items() if name not in leading]
    secondary.sort(key=lambda item: (not item.exclusion_reason, item.criterion.priority))
    names = [ranking.criterion.name for ranking in secondary]
    yield [f"{name}_se" for name in names]
    yield [f"{name}_diff" for name in names]
    statistics = [key for key in next(iter(state.aligned.fits.values())).statistics if key in frame]
    yield from _SECONDARY_STATISTICS
    # A requested criterion is always displayed, except among the many that a count command uses.
    if is_count or not state.config.criteria:
        for ranking in secondary:
            yield [ranking.criterion.name, *ranking.scores[ranking.reference].details]
    yield from ([key] for key in reversed(statistics))


def _iterate_criterion_headings(
    ranking: CriterionRanking, frame: pd.DataFrame, weight_label: str
) -> Iterator[Heading]:
    criterion, decimals = ranking.criterion, 1
    name, label = criterion.name, criterion.label
    if criterion.is_mean_error:
        decimals = choose_decimals(sorted(ranking.totals.values())[:3], digits=4)
    if len(frame) == 1:
        yield Heading(name, label, decimals=decimals)
    else:
        yield Heading(name, "value", label, decimals)
        yield Heading(f"{name}_diff", "diff", label, decimals, definition="from the best")
        # A consistent criterion is read against a fixed threshold, not against its error.
        if ranking.is_paired and criterion.question == "prediction":
            yield Heading(f"{name}_se", "SE", label, decimals, definition="paired, of diff")
        if (key := f"{name}_weight") in frame:
            yield Heading(key, "weight", label, 3, definition=weight_label)
    if not isinstance(criterion, BayesianCriterion):
        details = ranking.scores[ranking.reference].details
        yield from (get_default_heading(key, label) for key in details if key in frame)


def _build_legend(state: ComparisonState) -> dict[Mark, str]:
    criteria = [item.criterion for item in state.rankings.values() if not item.exclusion_reason]
    consistent = [criterion.label for criterion in criteria if criterion.question == "truth"]
    if len(consistent) == len(criteria):
        close = f"within {STRONG_EVIDENCE:g} of the best"
    else:
        close = "not separable from the best"
        if consistent:
            close += f" ({format_list(consistent)}: within {STRONG_EVIDENCE:g} of it)"
    return {"best": "best", "close": close, "barred": "cannot win"}


def build_elpd_tables(state: ComparisonState) -> list[Table]:
    """Return the Bayesian criteria on the elpd scale in one table, or no table without any."""
    rankings = {
        name: ranking
        for name, ranking in state.rankings.items()
        if isinstance(ranking.criterion, BayesianCriterion)
    }
    if not rankings:
        return []
    frame = state.table.copy()
    for name in rankings:
        frame[f"elpd_{name}_diff"] = frame[f"{name}_diff"] / -2
        frame[f"elpd_{name}_diff_se"] = frame[f"{name}_se"] / 2
    headings = [item for ranking in rankings.values() for item in _iterate_elpd_headings(ranking)]
    headings += [
        get_default_heading(key, group)
        for group, keys in _SAMPLING_COLUMN_GROUPS.items()
        for key in keys
        if key in frame
    ]
    marks: dict[tuple[Hashable, Hashable], Mark] = {
        (model, f"elpd_{name}"): mark
        for name, ranking in rankings.items()
        for model, mark in assign_marks(ranking).items()
    }
    table = Table(
        "Expected log predictive density",
        frame[[heading.key for heading in headings]],
        headings,
        marks,
        _build_legend(state),
        "Larger elpd is better.",
        sort_by_best_rank(state),
    )
    return [table]


def _iterate_elpd_headings(ranking: CriterionRanking) -> Iterator[Heading]:
    name, group = ranking.criterion.name, ranking.criterion.label
    labels = {f"elpd_{name}": "elpd", f"elpd_{name}_se": "SE"}
    if len(ranking.totals) > 1:
        labels |= {f"elpd_{name}_diff": "diff", f"elpd_{name}_diff_se": "diff SE"}
    yield from (Heading(key, label, group, 1) for key, label in labels.items())
    yield Heading(f"p_{name}", "p_eff", group, 1, definition="effective parameters")


def build_finding_table(state: ComparisonState, title: str, frame: pd.DataFrame) -> Table:
    """A table with a row per model is truncated to the same rows as the main table."""
    is_by_model = all(label in state.fits for label in frame.index)
    frame = add_variable_labels(frame, state.aligned.data)
    return Table(title, frame, row_priority=sort_by_best_rank(state) if is_by_model else ())


def iterate_fit_index_tables(state: ComparisonState) -> Iterator[Table]:
    for title, indices in build_fit_index_tables(state.fits).items():
        yield Table(title, indices, note="The interval for RMSEA is 90%.")


def iterate_estimate_tables(state: ComparisonState, findings: Sequence[Finding]) -> Iterator[Table]:
    """Yield every model's parameter counts, then the recommended model's estimates.

    Any variable labels come first.
    """
    if len(variables := build_variable_table(state.aligned.data)):
        yield Table("Variables", variables)
    counts = {name: fit.breakdown for name, fit in state.fits.items() if fit.breakdown}
    if counts:
        frame = pd.DataFrame(list(counts.values()), pd.Index(list(counts), name="model")).fillna(0)
        frame["total"] = [state.fits[name].n_params for name in counts]
        note = "What the data cannot identify is subtracted." if (frame < 0).any(axis=None) else ""
        priority = [name for name in sort_by_best_rank(state) if name in counts]
        yield Table("Parameter counts", frame, note=note, row_priority=priority)
    for name in list_featured_models(state, findings):
        if isfinite(state.fits[name].loglik):
            for title, estimates in state.fits[name].build_tables().items():
                yield Table(f"{title}: {name}", add_variable_labels(estimates, state.aligned.data))
