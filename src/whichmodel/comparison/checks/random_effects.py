"""What a comparison with mixed models predicted, counted as its units, and approximated."""

from collections.abc import Iterator, Sequence

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_list
from whichmodel.comparison.criterion_selection import select_leading_rankings
from whichmodel.comparison.recommendation import recommend_by_criteria
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.random_effects import HasApproximateLikelihood, get_loglik_bias
from whichmodel.core.grouping import GroupingFactor, GroupStructure
from whichmodel.core.showing.findings import Finding, Recommendation
from whichmodel.folds.external_splitters import has_group_leakage
from whichmodel.report.document import MethodSentence

_MIN_REPORTED_BIAS = 1.0
"""In deviance units, between two models."""


def check_grouping(state: ComparisonState) -> Finding | None:
    if (structure := state.dependence.structure) is None:
        return None
    sentences = list(_describe_target(state, structure))
    methods = list(map(MethodSentence, sentences))
    notes = []
    if (clusters := state.aligned.units.clusters) is not None:
        notes.append(
            f"The units are the {clusters.group_count:,} groups of {clusters.name}, not their "
            f"{state.n_obs:,} rows."
        )
    elif structure.clusterings:
        notes.append(f"Paired errors cluster on {_format_names(structure.clusterings)}.")
    elif structure.factors:
        notes.append("There are too few groups to cluster on, so errors are paired by row.")
    rankings = state.rankings.values()
    labels = [item.criterion.label for item in rankings if item.criterion.uses_parameter_levels]
    if labels and structure.factors and not structure.has_parameter_levels:
        notes.append(
            f"In {format_list(labels)}, n is the number of rows for every parameter, because some "
            "model does not say which of its parameters describe groups."
        )
        methods.append(MethodSentence(notes[-1]))
    elif labels and structure.factors:
        counts = format_list(f"{item.group_count:,} for {item.name}" for item in structure.factors)
        rule = (
            f"In {format_list(labels)}, n is the number of groups for a group-level parameter "
            f"({counts}), and {state.n_obs:,} for the rest"
        )
        notes.append(f"{rule}.")
        methods.append(MethodSentence(f"{rule} (Delattre et al. 2014).", ("delattre2014",)))
    diagnostics = [Diagnostic("cluster_units", " ".join(notes))]
    return Finding("Groups", sentences, methods=methods, diagnostics=diagnostics)


def _format_names(factors: Sequence[GroupingFactor]) -> str:
    return format_list(factor.name for factor in factors)


def _describe_target(state: ComparisonState, structure: GroupStructure) -> Iterator[str]:
    """State the question from the splits themselves, since a splitter may have made them."""
    if (plan := state.held_out.fold_plan) is None or not state.held_out.forecasts:
        return
    new = [
        factor
        for factor in structure.held_out_factors
        if not has_group_leakage(plan.splits, factor.codes)
    ]
    known = [
        factor
        for factor in structure.factors or structure.clusterings
        if not any(factor.is_nested_in(other) for other in new)
    ]
    if new:
        condition = f", within known groups of {_format_names(known)}" if known else ""
        yield f"Cross-validation predicted new groups of {_format_names(new)}{condition}."
    else:
        reason = structure.row_hold_out_reason
        cause = f", because {reason}" if reason else ""
        yield (
            f"Cross-validation predicted new rows of known groups of {_format_names(known)}{cause}."
        )


def check_approximation_bias(state: ComparisonState) -> Finding | None:
    """Recommend by corrected scores if an approximation's bias alone explains the leading model."""
    if not any(isinstance(fit, HasApproximateLikelihood) for fit in state.fits.values()):
        return None
    model = recommend_by_criteria(state).model
    if model is None or len(state.fits) == 1:
        return None
    rankings = select_leading_rankings(state)
    ranking = rankings[-1]
    if ranking.criterion.is_mean_error or ranking.best != model or not rankings[0].is_paired:
        return None
    rivals = [name for name in rankings[0].plausible if name in ranking.plausible]
    biases = {name: 2 * get_loglik_bias(state.fits[name]) for name in (model, *rivals)}
    if not any(biases.values()):
        return None
    winner = min(biases, key=lambda name: (ranking.totals[name] + biases[name], name != model))
    if (advantage := biases[model] - biases[winner]) < _MIN_REPORTED_BIAS:
        return None
    label, lead = ranking.criterion.label, ranking.compute_gap(winner, model)
    sentence = (
        f"The Laplace approximation favours '{model}' over '{winner}' by an estimated "
        f"{advantage:.1f}, more than its lead of {lead:.1f} in {label}."
    )
    headline = f"Use '{winner}': it has the lowest {label} once the Laplace error is allowed for."
    return Finding(
        "Laplace error",
        [sentence],
        methods=[MethodSentence(sentence)],
        diagnostics=[Diagnostic("laplace_error", sentence)],
        recommendation=Recommendation(winner, headline),
    )
