"""Rank fitted subsets by an information criterion, and average over them by Akaike weight."""

from dataclasses import dataclass
from itertools import starmap

import numpy as np

from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import UnavailableError
from whichmodel.base.text_formatting import format_count
from whichmodel.comparison.ranking import TIE_TOLERANCE
from whichmodel.criteria.information import InformationCriterion
from whichmodel.criteria.quasi_likelihood import QAICc
from whichmodel.families.regression.search.enumeration import SubsetFits

type SubsetCriterion = InformationCriterion | QAICc


@dataclass(frozen=True, eq=False)
class SubsetRanking:
    """The scores and weights of every subset. The arrays, except `order`, follow `fits`.

    Attributes:
        fits: The fitted subsets.
        criterion: The criterion that scored them.
        c_hat: The dispersion by which QAICc divides the deviance; None for other criteria.
        n_params: The rank of each design, plus one if the family has a dispersion.
        scores: The value of `criterion`; NaN for a subset with too many parameters.
        score_differences: Each score minus the lowest eligible score.
        weights: The Akaike weights; zero for an ineligible subset.
        order: The indices of the eligible subsets, best first. A subset is eligible if it
            converged and has a score. Ties go to the subset with fewer terms.
        diagnostics: The counts of ineligible and separated subsets.
    """

    fits: SubsetFits
    criterion: SubsetCriterion
    c_hat: float | None
    n_params: AnyArray
    scores: FloatArray
    score_differences: FloatArray
    weights: FloatArray
    order: IntArray
    diagnostics: tuple[Diagnostic, ...]

    @property
    def best_formula(self) -> str:
        return self.fits.pool.format_formula(self.fits.term_masks[self.order[0]])


def rank_subsets(
    fits: SubsetFits, criterion: SubsetCriterion, c_hat: float | None
) -> SubsetRanking:
    """Score `fits` by `criterion`, with each deviance divided by `c_hat` unless it is None.

    Raises:
        UnavailableError: No subset is eligible.
    """
    n_params, scores = fits.n_params, _compute_penalties(fits, criterion)
    is_unscored = np.isnan(scores)
    scores -= 2 * fits.loglik / (c_hat or 1.0)
    diagnostics = []
    for code, is_affected, description in (
        ("boundary", fits.is_singular, "singular, with every variance still counted in k"),
        ("unavailable", is_unscored, f"left out, with too many parameters for {criterion.label}"),
        ("not_converged", ~fits.converged, "left out, because the solver did not converge"),
        ("separation", fits.separated, "separated, so some fitted means are at a bound"),
    ):
        if count := int(is_affected.sum()):
            subject = f"{format_count(count, 'model')} {'is' if count == 1 else 'are'}"
            diagnostics.append(Diagnostic(code, f"{subject} {description}."))
    eligible = np.flatnonzero(fits.converged & ~is_unscored)
    if not len(eligible):
        raise UnavailableError(f"No subset has a value of {criterion.label}. {diagnostics[-1]}")
    differences = scores - scores[eligible].min()
    term_counts = fits.term_masks[eligible].sum(axis=1)
    rounded_differences = np.round(differences[eligible] / TIE_TOLERANCE**2)
    order = eligible[np.lexsort((term_counts, rounded_differences))]
    weights = np.zeros(len(differences))
    weights[eligible] = np.exp(-differences[eligible] / 2)
    weights /= weights.sum()
    return SubsetRanking(
        fits, criterion, c_hat, n_params, scores, differences, weights, order, tuple(diagnostics)
    )


def _compute_penalties(fits: SubsetFits, criterion: SubsetCriterion) -> FloatArray:
    n_cases, n_params, penalise = fits.pool.n_cases, fits.n_params, criterion.compute_penalty
    if fits.additive is not None:
        if not criterion.uses_parameter_levels:
            return np.array([penalise(count, n_cases) for count in n_params.tolist()])
        by_subset = (summary.parameter_levels for summary in fits.additive.summaries)
        return np.array([sum(starmap(penalise, pairs)) for pairs in by_subset], dtype=float)
    by_count = np.array([penalise(count, n_cases) for count in range(n_params.max() + 1)], float)
    has_levels = criterion.uses_parameter_levels
    levels = fits.mixed.count_group_parameters() if fits.mixed and has_levels else []
    penalties: FloatArray = by_count[n_params.astype(int) - sum(counts for counts, _ in levels)]
    for counts, group_count in levels:
        penalties += [penalise(count, group_count) for count in counts.tolist()]
    return penalties
