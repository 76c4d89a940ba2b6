"""The verdict's statements on pairs: which models are equivalent, and one automatic test.

Neither check examines every pair. Equivalence is tested only where two maxima agree. The tested
pair is the recommended model and its nearest rival.
"""

from bisect import bisect
from collections import deque
from collections.abc import Iterator
from itertools import islice
from math import isfinite

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_model_names
from whichmodel.comparison.criterion_selection import (
    select_leading_rankings,
    select_verdict_rankings,
)
from whichmodel.comparison.forecasts.losses import is_walk_forward
from whichmodel.comparison.pairs.testing import compare_pair
from whichmodel.comparison.presentation.pair import describe_pair_methods, format_pair_conclusion
from whichmodel.comparison.ranking import SIGNIFICANCE_LEVEL
from whichmodel.comparison.recommendation import recommend_by_criteria
from whichmodel.comparison.relation import are_equivalent, compute_loglik_tolerance
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.common import Nests
from whichmodel.core.capabilities.exclusion import SelectedBySearch
from whichmodel.core.model import Fit
from whichmodel.core.showing.findings import Finding

_MAX_REPORTED_GROUPS = 2
_MIN_PRINTED_GAP = 0.05


def check_equivalence(state: ComparisonState) -> Finding | None:
    groups = list(islice(_iterate_equivalent_groups(state), _MAX_REPORTED_GROUPS))
    if not groups:
        return None
    sentences = [sentence for group in groups for sentence in _describe_equivalence(state, group)]
    diagnostics = [
        Diagnostic("equivalent", f"The model is equivalent to '{group[0]}'.", name)
        for group in groups
        for name in group[1:]
    ]
    return Finding("Equivalent models", sentences, diagnostics=diagnostics)


def _describe_equivalence(state: ComparisonState, group: list[str]) -> Iterator[str]:
    yield (
        f"{format_model_names(group)} are equivalent: they are one model written with different "
        "parameters, so they fit alike and no test can choose between them."
    )
    for ranking in state.rankings.values():
        if any(abs(ranking.compute_gap(name, group[0])) > _MIN_PRINTED_GAP for name in group):
            yield (
                f"Their gap in {ranking.criterion.label} comes from how they are written, such as "
                "a bound that binds in one fold, and is no evidence."
            )
            return


def _iterate_equivalent_groups(state: ComparisonState) -> Iterator[list[str]]:
    """Yield the groups in ascending order of AIC."""
    fits = _select_testable_fits(state)
    half_aic = {name: fit.n_params - fit.loglik for name, fit in fits.items()}
    queue = deque(sorted(fits, key=half_aic.__getitem__))
    tolerance = compute_loglik_tolerance(*fits.values())
    while queue:
        first = queue.popleft()
        n_close = bisect(queue, half_aic[first] + tolerance, key=half_aic.__getitem__)
        others = [
            name for name in islice(queue, n_close) if are_equivalent(fits[first], fits[name])
        ]
        for name in others:
            queue.remove(name)
        if others:
            yield sorted([first, *others])


def _select_testable_fits(state: ComparisonState) -> dict[str, Fit]:
    """A searched model represents its search, so it is not equivalent to the selected formula."""
    return {
        name: fit
        for name, fit in state.fits.items()
        if fit.converged
        and isfinite(fit.loglik)
        and isinstance(fit, Nests)
        and not isinstance(fit, SelectedBySearch)
    }


def check_leading_pair(state: ComparisonState) -> Finding | None:
    if is_walk_forward(state, state.held_out):  # The question is then not one of in-sample fit.
        return None
    names = _select_test_pair(state)
    if names is None or any(state.fits[name].is_penalised for name in names):
        return None
    pair = compare_pair(*names, state.fits, state.error_estimator, main_test_only=True)
    if pair.relation == "nested" and not pair.extra_params:
        sentence = (
            f"{format_model_names(names)} would be equivalent but for a bound, such as a variance "
            "held at zero, or a local maximum, and no test applies."
        )
        return Finding("Head to head", [sentence])
    if (p := pair.p_closer if pair.p_lrt is None else pair.p_lrt) is None:
        return None
    sentence, n_models = format_pair_conclusion(pair), len(state.fits)
    # Selecting the pair by its scores can explain a small p, unless it passes Bonferroni's bound.
    if SIGNIFICANCE_LEVEL / (n_models - 1) < p <= SIGNIFICANCE_LEVEL:
        sentence += f" That p does not allow for picking this pair from {n_models} models."
    elif p > SIGNIFICANCE_LEVEL and pair.relation != "nested" and _is_rejected(state, names[1]):
        sentence += " That test concerns fit with unlimited data, and the rejection stands."
    separated_models = names if p <= SIGNIFICANCE_LEVEL else ()
    methods = describe_pair_methods(pair)
    return Finding("Head to head", [sentence], methods=methods, separated_models=separated_models)


def _is_rejected(state: ComparisonState, name: str) -> bool:
    rankings = select_verdict_rankings(state, "prediction")[:1]
    return any(ranking.is_paired and name not in ranking.plausible for ranking in rankings)


def _select_test_pair(state: ComparisonState) -> tuple[str, str] | None:
    """The rival is a leading criterion's other choice, or else the next model by score."""
    fits, model = _select_testable_fits(state), recommend_by_criteria(state).model
    if model not in fits:
        return None
    rankings = select_leading_rankings(state)
    by_score = sorted(rankings[0].eligible, key=lambda name: (rankings[0].totals[name], name))
    for rival in (*(ranking.best for ranking in rankings), *by_score):
        if rival != model and rival in fits and not are_equivalent(fits[model], fits[rival]):
            return model, rival
    return None
