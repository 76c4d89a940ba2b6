"""The last stages of a comparison: score the fits by each criterion, and rank them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import UnavailableError
from whichmodel.base.text_formatting import format_list
from whichmodel.comparison.arguments import ComparisonConfig
from whichmodel.comparison.evaluation import EvaluationPlan
from whichmodel.comparison.nested_rivals import NestedRivals
from whichmodel.comparison.paired_errors import PairedErrorEstimator
from whichmodel.comparison.ranking import CriterionRanking, group_exclusions_by_reason
from whichmodel.comparison.state import ComparisonState, UnavailableCriterion
from whichmodel.criteria.criterion import Criterion, CriterionScores
from whichmodel.criteria.cross_validation import MeanSquaredError
from whichmodel.criteria.inputs import AlignedFits, HeldOutResults


@dataclass(frozen=True, eq=False)
class ScoredModels:
    scores: Mapping[Criterion, CriterionScores]
    unavailable: tuple[UnavailableCriterion, ...]


def compute_scores(
    aligned: AlignedFits, plan: EvaluationPlan, held_out: HeldOutResults
) -> ScoredModels:
    """Score the fits by each criterion of `plan`. Raise `UnavailableError` if none is available."""
    reasons = {**plan.unavailable_reasons, **held_out.unavailable_reasons}
    scores = {}
    for criterion in plan.criteria:
        if criterion.name not in reasons:
            try:
                scores[criterion] = criterion.compute_scores(aligned, held_out)
            except UnavailableError as error:
                reasons[criterion.name] = str(error)
    unavailable = tuple(
        UnavailableCriterion(criterion, reasons[criterion.name])
        for criterion in plan.criteria
        if criterion.name in reasons
    )
    if not scores:
        raise UnavailableError(" ".join(item.message for item in unavailable))
    return ScoredModels(scores, unavailable)


def rank_models(
    aligned: AlignedFits, held_out: HeldOutResults, scored: ScoredModels, config: ComparisonConfig
) -> ComparisonState:
    error_estimator = PairedErrorEstimator(aligned.dependence)
    nested_rivals = NestedRivals(aligned.fits, error_estimator)
    rankings = {
        criterion.name: CriterionRanking(
            criterion,
            scores.by_model,
            aligned.all_fits,
            error_estimator,
            criterion.get_exclusion_reason(aligned),
            nested_rivals if _allows_nested_test(criterion, aligned, held_out) else None,
        )
        for criterion, scores in scored.scores.items()
    }
    diagnostics = (
        *aligned.diagnostics,
        *(() if held_out.fold_plan is None else held_out.fold_plan.diagnostics),
        *(diagnostic for scores in scored.scores.values() for diagnostic in scores.diagnostics),
        *(item.diagnostic for item in scored.unavailable),
        *_iterate_exclusion_diagnostics(rankings),
    )
    unavailable = {item.criterion.name: item for item in scored.unavailable}
    return ComparisonState(
        config, aligned, held_out, error_estimator, rankings, unavailable, diagnostics
    )


def _allows_nested_test(
    criterion: Criterion, aligned: AlignedFits, held_out: HeldOutResults
) -> bool:
    """Return whether `criterion` estimates, over all units, the loss that the fits minimise.

    A likelihood ratio says nothing about absolute error, or about a plan that tests only some
    units, as a walk-forward or a single test set does.
    """
    if criterion.is_mean_error and not isinstance(criterion, MeanSquaredError):
        return False
    if not criterion.is_cross_validated:
        return True
    if aligned.dependence.predicts_known_groups:  # A marginal likelihood scores new groups.
        return False
    assert held_out.fold_plan is not None
    plan = held_out.fold_plan
    return bool(np.bincount(plan.test_units, minlength=plan.unit_count).all())


def _iterate_exclusion_diagnostics(
    rankings: Mapping[str, CriterionRanking],
) -> Iterator[Diagnostic]:
    for reason, labels in group_exclusions_by_reason(rankings.values()).items():
        subject = f"{format_list(labels, max_items=20)} {'is' if len(labels) == 1 else 'are'}"
        yield Diagnostic("set_aside", f"{subject} excluded from the verdict, because {reason}.")
    yield from filter(None, (ranking.block_diagnostic for ranking in rankings.values()))
