"""The verdict in a few sentences, and the diagnostics that accompany it.

Which model predicts best and which generated the data are different questions, and are answered
separately. A gap that is too small to test is never presented as a win.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import isfinite

from whichmodel.base.diagnostics import Diagnostic, has_code
from whichmodel.base.text_formatting import format_list, format_model_names
from whichmodel.comparison.criterion_selection import (
    filter_active_rankings,
    select_leading_rankings,
    select_verdict_rankings,
)
from whichmodel.comparison.presentation.pair import format_p_value
from whichmodel.comparison.ranking import (
    MIN_TESTABLE_GAP,
    STRONG_EVIDENCE,
    CriterionRanking,
    group_exclusions_by_reason,
)
from whichmodel.comparison.recommendation import find_overriding_recommendation, recommend_model
from whichmodel.comparison.small_sample import is_nearly_saturated
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.showing.findings import Finding, Recommendation
from whichmodel.criteria.cross_validation import LogScore


def collect_diagnostics(
    state: ComparisonState, findings: Sequence[Finding]
) -> tuple[Diagnostic, ...]:
    """Return the distinct diagnostics of the data, the criteria, each model and `findings`."""
    diagnostics = list(state.diagnostics)
    for name, fit in state.fits.items():
        diagnostics += [diagnostic.with_model(name) for diagnostic in fit.diagnostics]
        for ranking in state.rankings.values():
            if (score := ranking.scores.get(name)) is not None:
                diagnostics += [diagnostic.with_model(name) for diagnostic in score.diagnostics]
    diagnostics += [diagnostic for finding in findings for diagnostic in finding.diagnostics]
    return tuple(dict.fromkeys((*diagnostics, *_iterate_grid_edge_diagnostics(state))))


def _iterate_grid_edge_diagnostics(state: ComparisonState) -> Iterator[Diagnostic]:
    indices = {name: fit.grid_index for name, fit in state.fits.items() if fit.grid_index}
    rankings = filter_active_rankings(state)
    for name in dict.fromkeys(ranking.best for ranking in rankings):
        if (index := indices.get(name)) is None or index.is_largest:
            continue
        steps = {other.step for other in indices.values() if other.grid == index.grid}
        if len(steps) > 1 and index.step == max(steps):
            labels = _format_labels([ranking for ranking in rankings if ranking.best == name])
            message = (
                f"By {labels} it wins at the edge of the grid ({index.unit}: {index.step}). "
                "Try more."
            )
            yield Diagnostic("edge_of_grid", message, name)


def list_restated_diagnostics(state: ComparisonState) -> list[Diagnostic]:
    """Return the diagnostics whose reason `format_verdict` gives, and need not be printed again."""
    if len(state.fits) == 1:
        return []
    restated = [diagnostic for diagnostic in state.diagnostics if diagnostic.code == "set_aside"]
    for ranking in select_verdict_rankings(state, "prediction")[:1]:
        if ranking.is_paired and ranking.block_diagnostic:
            restated.append(ranking.block_diagnostic)
    if state.unavailable and not select_leading_rankings(state):
        unavailable = list(state.unavailable.values())
        restated += [
            item.diagnostic for item in unavailable if item.reason == unavailable[0].reason
        ]
    return restated


def format_verdict(state: ComparisonState, findings: Sequence[Finding]) -> str:
    """Return the recommendation, the answers to the two questions, and the findings."""
    recommendation = recommend_model(state, findings)
    diagnostics = collect_diagnostics(state, findings)
    caveats = list(_describe_caveats(state, diagnostics, recommendation))
    if len(state.fits) == 1:
        return " ".join([recommendation.headline, *caveats])
    predictive = select_verdict_rankings(state, "prediction")
    consistent = select_verdict_rankings(state, "truth")
    paragraphs = [[recommendation.headline]]
    if not (predictive or consistent):
        paragraphs.append([item.message for item in islice(state.unavailable.values(), 1)])
    elif find_overriding_recommendation(findings):
        paragraphs.append(list(_describe_leading_choices(state)))
    else:
        separated_pairs = [set(finding.separated_models) for finding in findings]
        paragraphs.append(
            list(_describe_prediction(predictive, separated_pairs)) if predictive else []
        )
        if consistent:
            sentences = _describe_truth(consistent, predictive[0].best if predictive else None)
            disagreement = _describe_disagreement(state, predictive[:1], consistent[0])
            paragraphs.append([*sentences, *disagreement])
    check_sentences = [sentence for finding in findings for sentence in finding.sentences]
    paragraphs.append([*check_sentences, *_describe_exclusions(state), *caveats])
    return "\n\n".join(filter(None, map(" ".join, paragraphs)))


def _describe_leading_choices(state: ComparisonState) -> Iterator[str]:
    """Answer the two questions briefly, where a check has made the recommendation."""
    for ranking in select_leading_rankings(state):
        label, best = ranking.criterion.label, ranking.best
        if ranking.criterion.question == "prediction":
            yield f"'{best}' predicts best by {label}."
        else:
            yield f"{label}, which asks which model generated the data, is lowest for '{best}'."


def _format_labels(rankings: Sequence[CriterionRanking]) -> str:
    return format_list(ranking.criterion.label for ranking in rankings)


def _format_number(value: float) -> str:
    return f"{value:,.1f}" if value >= 1 else f"{value:.2g}"


def _describe_prediction(
    rankings: Sequence[CriterionRanking], separated_pairs: Sequence[set[str]]
) -> Iterator[str]:
    leading, best = rankings[0], rankings[0].best
    agreeing = _format_labels([ranking for ranking in rankings if best in ranking.tied])
    if len(leading.tied) > 1:
        yield f"{format_model_names(leading.tied)} tie for best prediction by {agreeing}."
    elif len(leading.eligible) == 1:
        yield f"'{best}' is the only model that can win by {leading.criterion.label}."
    else:
        yield f"'{best}' predicts best by {agreeing}."

    rivals = set(leading.eligible) - set(leading.tied)
    sorted_rivals = sorted(rivals, key=lambda name: (leading.totals[name], name))
    if not leading.is_paired:
        yield from _describe_unpaired_rivals(leading, sorted_rivals)
    elif leading.block_diagnostic:
        yield leading.block_diagnostic.message
    else:
        yield from _describe_paired_rivals(leading, sorted_rivals, separated_pairs)

    disagreeing = [ranking for ranking in rankings if best not in ranking.tied]
    for rival in dict.fromkeys(ranking.best for ranking in disagreeing):
        supporting = [ranking for ranking in disagreeing if ranking.best == rival]
        verb = "prefers" if len(supporting) == 1 else "prefer"
        yield f"{_format_labels(supporting)} {verb} '{rival}'."


def _describe_paired_rivals(
    ranking: CriterionRanking, rivals: list[str], separated_pairs: Sequence[set[str]]
) -> Iterator[str]:
    plausible = [name for name in rivals if name in ranking.plausible]
    names = format_model_names(plausible)
    if any(pair and pair <= set(ranking.plausible) for pair in separated_pairs):
        # A test can find a difference that is too small to show in prediction.
        if plausible:
            yield f"{names} {'does' if len(plausible) == 1 else 'do'} not predict clearly worse."
    elif plausible:
        yield f"The data cannot separate {'it' if len(ranking.tied) == 1 else 'them'} from {names}."
    if rejected := [name for name in rivals if name not in plausible]:
        nearest, names = rejected[0], format_model_names(rejected)
        margin = _describe_margin(ranking, nearest)
        if len(rejected) == 1:
            yield f"{names} is rejected: it is {margin}."
        else:
            yield f"{names} are rejected: the nearest, '{nearest}', is {margin}."


def _describe_margin(ranking: CriterionRanking, name: str) -> str:
    """Describe the gap of a rejected model, and the test if the paired SE is not the evidence."""
    rejection = ranking.rejections[name]
    gap = f"{_format_number(ranking.differences[name])} behind in {ranking.criterion.label}"
    if (rejection.rival, rejection.test) == (ranking.best, "paired t"):
        return f"{gap}, with a paired SE of {_format_number(ranking.errors[name].se)}"
    return (
        f"{gap}, and predicts worse than '{rejection.rival}' by a {rejection.test} test "
        f"({format_p_value(rejection.p)})"
    )


def _describe_unpaired_rivals(ranking: CriterionRanking, rivals: list[str]) -> Iterator[str]:
    close = [name for name in rivals if ranking.compute_gap(name, ranking.best) < MIN_TESTABLE_GAP]
    if close:
        yield (
            f"Its lead over {format_model_names(close)} is under {MIN_TESTABLE_GAP:g}, too small "
            "to rely on."
        )
    if distant := [name for name in rivals if name not in close]:
        min_gap = _format_number(min(ranking.differences[name] for name in distant))
        yield (
            f"It leads {format_model_names(distant)} by {'at least ' if len(distant) > 1 else ''}"
            f"{min_gap}, but totals alone give no standard error for that."
        )


def _describe_truth(
    rankings: Sequence[CriterionRanking], best_predictor: str | None
) -> Iterator[str]:
    leading, best = rankings[0], rankings[0].best
    opening = f"{leading.criterion.label}, which asks which model generated the data,"
    choice = f"{opening} {'also ' if best == best_predictor else ''}picks '{best}'"
    if len(leading.tied) > 1:
        yield f"{opening} has a tie between {format_model_names(leading.tied)}."
    elif close := [name for name in leading.plausible if name != best]:
        verb = "is" if len(close) == 1 else "are"
        names = format_model_names(close)
        yield f"{choice}, though {names} {verb} within {STRONG_EVIDENCE:g} of it."
    elif margins := [leading.differences[name] for name in leading.eligible if name != best]:
        yield f"{choice}, by {_format_number(min(margins))}."
    else:
        yield f"{choice}."
    if disagreeing := [ranking for ranking in rankings[1:] if best not in ranking.tied]:
        clauses = (f"{ranking.criterion.label} picks '{ranking.best}'" for ranking in disagreeing)
        yield f"{format_list(clauses)}."


def _describe_disagreement(
    state: ComparisonState, predictive: Sequence[CriterionRanking], consistent: CriterionRanking
) -> Iterator[str]:
    """Compare the log-likelihood gain of the predictive choice with what each penalty requires."""
    choices = [ranking.best for ranking in predictive if ranking.best not in consistent.tied]
    if not choices:
        return
    large, small = state.fits[choices[0]], state.fits[consistent.best]
    extra_params, gain = large.n_params - small.n_params, large.loglik - small.loglik
    required_gain = consistent.criterion.compute_required_gain(small, large, state.dependence)
    if not (extra_params > 0 and isfinite(gain) and isfinite(required_gain)):
        return
    verb, conjunction = ("exceeds", "but not") if gain > extra_params else ("falls short of", "and")
    yield (
        f"The criteria differ in their penalty per parameter: '{choices[0]}' gains {gain:z.2f} in "
        f"log-likelihood with {extra_params:g} more, which {verb} the {extra_params:g} that AIC "
        f"demands {conjunction} the {required_gain:.2f} that {consistent.criterion.label} does."
    )


def _describe_exclusions(state: ComparisonState) -> Iterator[str]:
    rankings = state.rankings.values()
    for reason, labels in group_exclusions_by_reason(rankings).items():
        verb = "is" if len(labels) == 1 else "are"
        yield f"{format_list(labels)} {verb} excluded from the verdict, because {reason}."
    has_tried_cv = LogScore.name in (*state.rankings, *state.unavailable)
    if all(ranking.exclusion_reason for ranking in rankings) and not has_tried_cv:
        yield f"Add {LogScore.name} to the criteria for a verdict."


def _describe_saturation(
    state: ComparisonState, rankings: Sequence[CriterionRanking]
) -> Iterator[str]:
    """Name the criteria with a large-sample penalty whose best model is nearly saturated."""
    asymptotic = [ranking for ranking in rankings if ranking.criterion.name in ("aic", "bic")]
    for name in dict.fromkeys(ranking.best for ranking in asymptotic):
        fit = state.fits[name]
        has_smaller_rival = any(rival.n_params < fit.n_params for rival in state.fits.values())
        if has_smaller_rival and is_nearly_saturated(fit):
            labels = _format_labels([ranking for ranking in asymptotic if ranking.best == name])
            yield (
                f"'{name}' has {fit.n_params:g} parameters for n = {fit.n_obs:,}, so its lead in "
                f"{labels} is unreliable: the penalty is too small for so few observations."
            )


def _describe_caveats(
    state: ComparisonState, diagnostics: Sequence[Diagnostic], recommendation: Recommendation
) -> Iterator[str]:
    rankings = [ranking for ranking in state.rankings.values() if not ranking.exclusion_reason]
    failed_models, names_by_cause = set(), dict[tuple[str, str], list[str]]()
    for ranking in rankings:
        for name in sorted(state.fits.keys() - set(ranking.eligible)):
            if name in ranking.scores and (reason := ranking.scores[name].unreliable_reason):
                names_by_cause.setdefault((ranking.criterion.label, reason), []).append(name)
            else:
                failed_models.add(name)
    for (label, reason), names in names_by_cause.items():
        yield f"{format_model_names(names)} cannot win by {label}, because {reason}."
    if names := [name for name in state.fits if name in failed_models]:
        yield (
            f"{format_model_names(names)} cannot win under a criterion where "
            f"{'it' if len(names) == 1 else 'they'} failed, did not converge or gave a held-out "
            "row zero probability."
        )
    yield from _describe_saturation(state, rankings)
    if has_code(diagnostics, "total_or_mean"):
        yield "One figure looks like a mean per row, so check it before trusting any of this."
    edge_models = {item.model for item in diagnostics if item.code == "edge_of_grid"}
    if recommendation.model is not None and recommendation.model in edge_models:
        yield f"'{recommendation.model}' is the largest model tried, so a larger one may do better."
