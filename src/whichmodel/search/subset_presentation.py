"""The table, verdict and document of an all-subsets ranking."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.comparison.presentation.averages import UNCONDITIONAL_METHOD, build_average_table
from whichmodel.families.regression.smooth.presentation import SMOOTHING_METHOD
from whichmodel.report.document import (
    Chart,
    Document,
    Heading,
    MethodSentence,
    Table,
    get_default_heading,
)
from whichmodel.search.subset_averages import SubsetAverages
from whichmodel.search.subset_ranking import SubsetRanking

_MAX_PRINTED_ROWS = 15
_SUPPORT_THRESHOLD = 2


def build_ranking_table(ranking: SubsetRanking) -> pd.DataFrame:
    """Return one row per eligible subset, best first, indexed by its free terms."""
    fits, order, criterion_name = ranking.fits, ranking.order, ranking.criterion.name
    columns = {
        "n_params": ranking.n_params[order],
        "loglik": fits.loglik[order],
        criterion_name: ranking.scores[order],
        f"{criterion_name}_diff": ranking.score_differences[order],
        "weight": ranking.weights[order],
    }
    names = fits.pool.free_names
    labels = [" + ".join(compress(names, mask)) or "1" for mask in fits.term_masks[order].tolist()]
    return pd.DataFrame(columns, pd.Index(labels, name="terms"))


def build_ranking_document(
    averages: SubsetAverages,
    *,
    table: pd.DataFrame,
    estimates: pd.DataFrame,
    importance: pd.Series,
    diagnostics: Sequence[Diagnostic],
) -> Document:
    """Assemble the document. The keyword arguments are the `AllSubsets` members of those names."""
    ranking = averages.ranking
    criterion, pool = ranking.criterion, ranking.fits.pool
    full, conditional = (
        build_average_table(
            averages.average_coefficients(is_conditional, with_errors=True),
            is_conditional,
            f"Akaike weights from {criterion.label}",
            averages.error_model,
        )
        for is_conditional in (False, True)
    )
    verdict = _format_verdict(ranking)
    headings = [
        *map(get_default_heading, ("n_params", "loglik")),
        Heading(criterion.name, criterion.label, decimals=1),
        Heading(f"{criterion.name}_diff", "diff", decimals=1),
        Heading("weight", "weight", decimals=3),
    ]

    def build_json_data() -> dict[str, object]:
        return {
            "n_obs": pool.n_cases,
            "models": table.rename_axis("name"),
            "best": {criterion.name: table.index[0]},
            "c_hat": ranking.c_hat,
            "importance": importance.to_dict(),
            "coefficients": full.frame["estimate"].to_dict(),
            "full_averages": full.frame.rename_axis("name"),
            "conditional_averages": conditional.frame.rename_axis("name"),
            "verdict": verdict,
            "diagnostics": diagnostics,
        }

    return Document(
        f"All {format_count(len(table), 'subset')} of {format_count(len(pool.free_terms), 'term')}",
        [
            Table("", table, headings, row_priority=list(table.index[:_MAX_PRINTED_ROWS])),
            Table("Total weight of the models with each term", importance.to_frame()),
            full,
            replace(conditional, in_preview=False),
        ],
        _format_subtitle(ranking),
        verdict,
        diagnostics,
        charts=lambda: [Chart("bars", "Term importance", importance.to_frame())],
        data=build_json_data,
        details=lambda: [Table("Coefficients of each model", estimates)],
        methods=lambda: _describe_methods(ranking),
    )


def _format_subtitle(ranking: SubsetRanking) -> str:
    pool = ranking.fits.pool
    sentences = [f"n = {pool.n_cases:,}."]
    if ranking.c_hat is not None:
        sentences.append(f"c-hat = {ranking.c_hat:.2f}.")
    model = pool.full_model
    options = (f"{option} {getattr(model, option)}" for option in model.auxiliary_formulas)
    if forced := (*pool.forced_names, *map(str, model.parsed_formula.random_terms), *options):
        sentences.append(f"Every model has {format_list(forced)}.")
    if model.parsed_formula.random_terms and ranking.criterion.uses_parameter_levels:
        sentences.append("For a group-level parameter, n is the number of groups.")
    return " ".join(sentences)


def _format_verdict(ranking: SubsetRanking) -> str:
    n_supported = int(np.sum(ranking.score_differences[ranking.order] <= _SUPPORT_THRESHOLD))
    return (
        f"{ranking.best_formula} has the lowest {ranking.criterion.label}, and a weight of "
        f"{ranking.weights.max():.3f}. Within {_SUPPORT_THRESHOLD} of it: {n_supported:,} of "
        f"{len(ranking.order):,} models. These are post-selection scores, which are optimistic "
        "for the best model. To judge prediction, cross-validate the best subsets."
    )


def _describe_methods(ranking: SubsetRanking) -> list[MethodSentence]:
    text = (
        f"Every subset of {ranking.fits.pool.full_model.name} that respects marginality was fitted "
        f"by maximum likelihood and weighted by {ranking.criterion.label} (Burnham and Anderson "
        "2002)."
    )
    smoothing = [SMOOTHING_METHOD] if ranking.fits.additive else []
    return [MethodSentence(text, ("burnham2002",)), *smoothing, UNCONDITIONAL_METHOD]
