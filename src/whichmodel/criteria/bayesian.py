"""Bayesian leave-one-out, exact where a closed form exists and otherwise by PSIS, and WAIC.

Under declared groups the unit that is left out is the group, scored by its joint density. That
score is then divided evenly among the group's rows.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import nan
from typing import ClassVar

import numpy as np

from whichmodel.base.arrays import IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.core.capabilities.common import HasPosterior, require_capability
from whichmodel.core.frequencies import take_frequencies
from whichmodel.core.score import Score
from whichmodel.criteria.criterion import Criterion, CriterionScores, select_predictable_rows
from whichmodel.criteria.cross_validation import LogScore
from whichmodel.criteria.inputs import AlignedFits, HeldOutResults
from whichmodel.posterior.estimates import ElpdEstimate, get_chain_statistics
from whichmodel.posterior.reliability import find_unreliable_estimates, validate_masked_units
from whichmodel.report.document import MethodSentence

# The table's columns on the quality of the draws, with their values for a model that lacks one.
_SAMPLING_COLUMNS = {
    "mcse": 0.0,
    "max_k": nan,
    "n_high_k": 0,
    "n_refitted": 0,
    "rhat": nan,
    "ess_bulk": nan,
    "ess_tail": nan,
    "divergences": nan,
}


@dataclass(frozen=True, eq=False)
class _ElpdEstimate:
    elpd: ElpdEstimate
    sampling_statistics: Mapping[str, float] = field(default_factory=dict)
    is_reliable: bool = True


class BayesianCriterion(Criterion):
    """-2 times an estimate of the expected log predictive density, which `Score.details` holds.

    Attributes:
        uses_closed_form: Whether a model's exact leave-one-out replaces its posterior draws.
        uses_importance_sampling: Whether draws are scored by PSIS. If not, they are by WAIC.
        failure_description: The sign that a unit's estimate is unreliable, as a clause.
    """

    question = "prediction"
    weight_type = "pseudo_bma"
    uses_closed_form: ClassVar[bool] = False
    uses_importance_sampling: ClassVar[bool] = True
    failure_description: ClassVar[str] = "Pareto k is too high"

    @property
    def is_held_out(self) -> bool:
        return True

    def check_requirements(self, aligned: AlignedFits) -> None:
        for name, fit in require_capability(HasPosterior, aligned.fits, "has no posterior").items():
            if fit.posterior_limitation is not None:
                raise UnavailableError(f"{name!r} {fit.posterior_limitation}.")

    def allows_dependence(self, aligned: AlignedFits) -> bool:
        """Leaving out whole groups allows for groups, but nothing here allows for time."""
        return aligned.dependence.timeline is None

    def compute_scores(self, aligned: AlignedFits, held_out: HeldOutResults) -> CriterionScores:
        estimates = {name: self._estimate_elpd(name, held_out) for name in aligned.fits}
        groups, frequencies = aligned.dependence.groups, aligned.units.frequencies
        validate_masked_units({name: estimate.elpd for name, estimate in estimates.items()}, groups)
        by_row = {name: estimate.elpd.pointwise for name, estimate in estimates.items()}
        if groups is not None:
            sizes = np.bincount(groups, frequencies)
            by_row = {name: (elpd / sizes)[groups] for name, elpd in by_row.items()}
        is_predictable, diagnostics = select_predictable_rows(by_row, "LOO", frequencies)
        rows = None if is_predictable is None else np.flatnonzero(is_predictable)
        units: IntArray | slice = slice(None)
        if rows is not None:
            units = rows if groups is None else np.unique(groups[rows])
        reported_keys = {key for item in estimates.values() for key in item.sampling_statistics}
        defaults = {key: value for key, value in _SAMPLING_COLUMNS.items() if key in reported_keys}
        contenders = {
            name: estimate.elpd
            for name, estimate in estimates.items()
            if estimate.is_reliable and aligned.fits[name].converged
        }
        reasons = find_unreliable_estimates(contenders, units, self.failure_description)
        scores = {}
        for name, estimate in estimates.items():
            scored = estimate.elpd.take_units(units)
            total = scored.elpd
            details = {
                f"elpd_{self.name}": total,
                f"elpd_{self.name}_se": scored.se,
                f"p_{self.name}": estimate.elpd.n_effective_params,
            }
            for key, default in defaults.items():
                details[key] = estimate.sampling_statistics.get(key, default)
            pointwise = -2 * (by_row[name] if rows is None else by_row[name][rows])
            scores[name] = Score(
                -2 * total,
                pointwise,
                rows,
                details,
                estimate.elpd.diagnostics,
                estimate.is_reliable and name not in reasons,
                reasons.get(name, ""),
                frequencies=take_frequencies(frequencies, rows),
            )
        return CriterionScores(scores, diagnostics)

    def _estimate_elpd(self, name: str, held_out: HeldOutResults) -> _ElpdEstimate:
        if self.uses_closed_form and name in held_out.exact_loo:
            return _ElpdEstimate(held_out.exact_loo[name])
        assessment = held_out.posteriors[name]
        statistics = get_chain_statistics(assessment.convergence, assessment.divergences)
        if not self.uses_importance_sampling:
            return _ElpdEstimate(assessment.waic, statistics, assessment.is_usable)
        return _ElpdEstimate(
            assessment.loo, assessment.loo.psis_statistics | statistics, assessment.is_usable
        )


class PSIS(BayesianCriterion):
    name = "psis"
    label = "PSIS"
    priority = 70
    description = "leave-one-out by Pareto-smoothed importance sampling (PSIS; Vehtari et al. 2024)"
    citation_keys = ("vehtari2024",)


class LOO(BayesianCriterion):
    name = "loo"
    label = "LOO"
    priority = 90
    description = "Bayesian leave-one-out cross-validation (LOO; Vehtari et al. 2017)"
    citation_keys = ("vehtari2017",)
    may_equal = (LogScore.name, PSIS.name)
    is_fallback = True
    uses_closed_form = True

    def is_default(self, aligned: AlignedFits) -> bool:
        fits = aligned.fits.values()
        return all(isinstance(fit, HasPosterior) and not fit.needs_mcmc for fit in fits)

    def describe_scores(self, scores: Mapping[str, Score]) -> Iterator[MethodSentence]:
        is_sampled = [score.details.get("mcse", 0) > 0 for score in scores.values()]
        if not any(is_sampled):
            yield MethodSentence("LOO was computed exactly, in closed form.")
            return
        scope = "" if all(is_sampled) else " where it has no closed form"
        yield MethodSentence(
            "LOO was estimated by Pareto-smoothed importance sampling (Vehtari et al. 2024)"
            f"{scope}.",
            PSIS.citation_keys,
        )


class WAIC(BayesianCriterion):
    name = "waic"
    label = "WAIC"
    priority = 60
    description = "the widely applicable information criterion (WAIC; Watanabe 2010)"
    citation_keys = ("watanabe2010",)
    uses_importance_sampling = False
    failure_description = "the log-likelihood's posterior variance is too high"
