"""The methods paragraph of a comparison."""

from collections.abc import Iterator, Sequence

import numpy as np

from whichmodel.base.arrays import IntArray
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.comparison.ranking import (
    MIN_TESTABLE_GAP,
    SIGNIFICANCE_LEVEL,
    STRONG_EVIDENCE,
    CriterionRanking,
    group_exclusions_by_reason,
)
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.dependence import Dependence
from whichmodel.core.showing.findings import Finding, HasMethodDescription
from whichmodel.core.table.columns import get_missing_mask
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.moments import Moments
from whichmodel.report.document import MethodSentence


def describe_methods(
    state: ComparisonState, findings: Sequence[Finding], *, has_own_rule: bool = False
) -> list[MethodSentence]:
    """If `has_own_rule`, `findings` reject the models, and the criteria's rules are omitted."""
    fits = [fit for fit in state.fits.values() if isinstance(fit, HasMethodDescription)]
    return [
        *map(MethodSentence, _describe_data(state)),
        *(sentence for fit in fits for sentence in fit.describe_methods()),
        *_describe_criteria(state),
        *(_describe_uncertainty(state) if len(state.fits) > 1 and not has_own_rule else ()),
        *(sentence for finding in findings for sentence in finding.methods),
        MethodSentence(f"The random seed was {state.config.seed}."),
    ]


def describe_fold_plan(state: ComparisonState) -> str:
    """Describe the folds, with the number of scored rows if some were not scored."""
    rankings = (item for item in state.rankings.values() if item.criterion.is_cross_validated)
    count = next((ranking.scored_count for ranking in rankings), state.n_obs)
    coverage = "" if count == state.n_obs else f", scoring {count:,} of the {state.n_obs:,} rows"
    assert state.held_out.fold_plan is not None
    return state.held_out.fold_plan.description + coverage


def _describe_data(state: ComparisonState) -> Iterator[str]:
    data, sample = state.aligned.data, format_count(state.n_obs, "observation")
    if isinstance(data, Moments):
        sample = f"{'correlation' if data.is_correlation else 'covariance'} matrix of {sample}"
    if len(state.fits) > 1 and state.aligned.is_series:
        yield (
            f"We compared {len(state.fits):,} models of one series by their predictive densities "
            f"of the same {sample}, each given the earlier ones."
        )
    elif len(state.fits) > 1:
        yield f"We compared {len(state.fits):,} models, all fitted to the same {sample}."
    else:
        yield f"We assessed one model, fitted to the {sample}."
    fit_diagnostics = (item for fit in state.fits.values() for item in fit.diagnostics)
    for diagnostic in (*state.diagnostics, *fit_diagnostics):
        if diagnostic.code == "rows_dropped":
            yield diagnostic.message
    if isinstance(data, Dataset):
        is_missing = np.array([get_missing_mask(data[name]) for name in data.names])
        if is_missing.any():
            yield (
                f"Of the observations used, {is_missing.any(axis=0).sum():,} lacked some values "
                f"({is_missing.sum():,} of {is_missing.size:,} in all), taken to be missing at "
                "random."
            )
    if state.dependence.is_declared:
        yield f"The observations were treated as {state.dependence}."


def _describe_criteria(state: ComparisonState) -> Iterator[MethodSentence]:
    rankings = state.rankings.values()
    criteria = [ranking.criterion for ranking in rankings]
    descriptions = format_list((criterion.description for criterion in criteria), len(criteria))
    citation_keys = tuple(key for criterion in criteria for key in criterion.citation_keys)
    yield MethodSentence(f"Each model was scored by {descriptions}.", citation_keys)
    if not all(criterion.is_mean_error for criterion in criteria):
        yield MethodSentence(
            "Likelihood-based scores are on the deviance scale, where smaller is better."
        )
    if state.held_out.forecasts:
        plan = describe_fold_plan(state)
        yield MethodSentence(f"In cross-validation all models shared one plan: {plan}.")
        yield from _describe_purging(state)
    for ranking in rankings:
        yield from ranking.criterion.describe_scores(ranking.scores)
    for reason, labels in group_exclusions_by_reason(rankings).items():
        excluded = format_list(labels, conjunction="or")
        yield MethodSentence(f"We did not choose by {excluded}, because {reason}.")


def _describe_purging(state: ComparisonState) -> Iterator[MethodSentence]:
    timeline, plan = state.dependence.timeline, state.held_out.fold_plan
    if timeline is None or plan is None or plan.leave_one_out:
        return
    clauses = []
    if any(split.purged is not None and split.purged.size for split in plan.splits):
        horizon = _format_step_count(timeline.ends - timeline.starts)
        clauses.append(
            f"training rows whose labels ({horizon}) overlapped a test period were purged"
        )
    if any(split.embargoed is not None and split.embargoed.size for split in plan.splits):
        embargo = _format_step_count(timeline.embargo_ends - timeline.ends)
        clauses.append(f"an embargo ({embargo}) followed each test period")
    if clauses:
        text = f"Following López de Prado (2018), {format_list(clauses)}."
        yield MethodSentence(text, ("lopezdeprado2018",))


def _format_step_count(lengths: IntArray) -> str:
    if lengths.min() == lengths.max():
        return format_count(int(lengths[0]), "time step")
    return f"{lengths.mean():.1f} time steps on average"


def _describe_uncertainty(state: ComparisonState) -> Iterator[MethodSentence]:
    rankings = [ranking for ranking in state.rankings.values() if not ranking.exclusion_reason]
    paired = [
        item for item in rankings if item.criterion.question == "prediction" and item.is_paired
    ]
    if reason := next(filter(None, (ranking.block_shortage for ranking in paired)), None):
        yield MethodSentence(f"No model could be rejected, because {reason}.")
    elif paired:
        yield _describe_standard_errors(state.dependence)
        yield from _describe_rejection_rule(paired, state.dependence)
    if labels := [item.criterion.label for item in rankings if item.criterion.question == "truth"]:
        yield MethodSentence(
            f"A difference in {format_list(labels, conjunction='or')} of more than "
            f"{STRONG_EVIDENCE:g} was read as strong evidence (Kass and Raftery 1995).",
            ("kass1995",),
        )


def _describe_standard_errors(dependence: Dependence) -> MethodSentence:
    estimators, citation_keys = [], []
    if dependence.groups is not None:
        estimators.append(
            "cluster-robust (CR2, Bell and McCaffrey 2002, with the degrees of freedom of "
            "Imbens and Kolesár 2016)"
        )
        citation_keys += ["bell2002", "imbens2016"]
    if len(dependence.clusterings) > 1:
        estimators.append("combined over the crossed factors (Cameron, Gelbach and Miller 2011)")
        citation_keys.append("cameron2011")
    if dependence.timeline is not None:
        estimators.append(
            "robust to serial dependence (equal-weighted cosine; Lazarus et al. 2018)"
        )
        citation_keys.append("lazarus2018")
    robustness = f", and are {' and '.join(estimators)}" if estimators else ""
    text = f"Standard errors of differences were paired by observation{robustness}."
    return MethodSentence(text, tuple(citation_keys))


def _describe_rejection_rule(
    rankings: Sequence[CriterionRanking], dependence: Dependence
) -> Iterator[MethodSentence]:
    yield MethodSentence(
        f"A model was rejected if a rival predicted better at the {SIGNIFICANCE_LEVEL:.0%} level, "
        "with an adjustment for the number of rivals, by Holm's (1979) stepdown except for "
        "cross-validated mixtures.",
        ("holm1979",),
    )
    if labels := [ranking.criterion.label for ranking in rankings if ranking.can_test_nested_pairs]:
        yield MethodSentence(
            f"Under {format_list(labels)}, a model that was regularly nested in a rival was tested "
            "against the noncentral F or chi-square distribution at which the two "
            "predict equally well (after Wallace 1972).",
            ("wallace1972",),
        )
    yield MethodSentence(
        "Pairs of any kind were compared by a two-sided paired t test, with and without the worse "
        f"model's largest losses winsorised, if they lay at least {MIN_TESTABLE_GAP:g} deviance "
        "units apart, below which the normal approximation is unreliable (Sivula et al. 2020).",
        ("sivula2020",),
    )
    if dependence.is_declared and not dependence.is_modelled:
        yield MethodSentence("That bound was multiplied by the design effect of the dependence.")
    if any(ranking.has_error_floor for ranking in rankings):
        yield MethodSentence(
            "Where known, twice a model's extra optimism was the least variance allowed for its "
            "gap in a held-out log score."
        )
    conversions = [
        f"{'' if factor == 1 else f'{factor:g}'}n log(ratio) for {ranking.criterion.label}"
        for ranking in rankings
        if (factor := ranking.criterion.deviance_per_log) is not None
    ]
    if conversions:
        yield MethodSentence(f"A gap in deviance units was taken as {format_list(conversions)}.")
