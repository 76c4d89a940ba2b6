"""The ranking of the models under one criterion: the best, the gaps, and the plausible set."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import hypot, inf, isfinite, log, sqrt

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import UnavailableError
from whichmodel.comparison.likelihood_ratio import LikelihoodRatioTest
from whichmodel.comparison.nested_rivals import NestedRivals, screen_rivals
from whichmodel.comparison.paired_errors import (
    UNKNOWN_ERROR,
    PairedError,
    PairedErrorEstimator,
    winsorise_losses,
)
from whichmodel.comparison.relation import are_equivalent
from whichmodel.comparison.small_sample import compute_optimism_factor
from whichmodel.comparison.stepdown import Rejection, run_stepdown
from whichmodel.core.capabilities.components import HasComponents
from whichmodel.core.capabilities.exclusion import SelectedBySearch
from whichmodel.core.capabilities.random_effects import compute_approximation_margin
from whichmodel.core.frequencies import Frequencies, count_cases, sum_cases
from whichmodel.core.model import Fit
from whichmodel.core.score import Score
from whichmodel.criteria.criterion import Criterion
from whichmodel.criteria.information import InformationCriterion

SIGNIFICANCE_LEVEL = 0.05
MIN_TESTABLE_GAP = 8.0
"""Under 4 elpd the normal approximation to a difference fails (Sivula and others 2020).

Dependent rows repeat their evidence, so there the gap is multiplied by the design effect.
"""
MIN_WINSORISED_GAP = 2 * MIN_TESTABLE_GAP
"""Below this, a second test of the same pair would only add false rejections at small n."""
STRONG_EVIDENCE = 6.0
"""Kass and Raftery's (1995) threshold, on the deviance scale."""
TIE_TOLERANCE = 1e-4
MAX_TESTED_RIVALS = 10
"""Per model and kind of test, so that the cost is linear in the number of models."""


@dataclass(frozen=True, eq=False)
class CriterionRanking:
    criterion: Criterion
    scores: Mapping[str, Score]
    fits: Mapping[str, Fit]
    """By model name, including the failed fits, which have no score."""
    error_estimator: PairedErrorEstimator
    exclusion_reason: str | None = None
    """If the criterion is only shown: completes "excluded from the verdict, because"."""
    nested_rivals: NestedRivals | None = None
    """None if a likelihood ratio does not bear on what the criterion measures."""
    _paired_tests: dict[str, Rejection | None] = field(default_factory=dict, init=False)

    @cached_property
    def totals(self) -> dict[str, float]:
        return {name: self.scores[name].total if name in self.scores else inf for name in self.fits}

    @cached_property
    def eligible(self) -> list[str]:
        """The models that can win."""
        return [
            name
            for name, score in self.scores.items()
            if score.is_reliable and self.fits[name].converged and isfinite(score.total)
        ]

    def compute_gap(self, name: str, reference: str) -> float:
        """Return how far `name` is behind `reference`, in deviance units."""
        return self._convert_to_gap(self.totals[name], reference)

    def _convert_to_gap(self, total: float, reference: str) -> float:
        reference_total = self.totals[reference]
        deviance_per_log = self.criterion.deviance_per_log
        if deviance_per_log is None or total == reference_total:
            return total - reference_total
        if min(total, reference_total) == 0:
            return inf if total else -inf
        return deviance_per_log * self.scored_count * log(total / reference_total)

    @cached_property
    def reference(self) -> str:
        """The best model or, if none can win, the lowest. A tie goes to fewer parameters."""
        names = self.eligible or list(self.scores)
        lowest = min(names, key=self.totals.__getitem__)
        tied = [name for name in names if name == lowest or self._is_tied(name, lowest)]
        if len(tied) == 1:
            return lowest
        fits = {name: self.fits[name] for name in tied}
        # A smooth that is estimated to be a line has the line's count, but is the larger model.
        sizes = {
            name: (round(fit.n_params, 2) if isfinite(fit.n_params) else inf, fit.is_penalised)
            for name, fit in fits.items()
        }
        return min(tied, key=lambda name: (sizes[name], name))

    @property
    def best(self) -> str:
        if not self.eligible:
            raise UnavailableError(
                f"No model can win by {self.criterion.label}: each failed, did not converge or has "
                "an unreliable score."
            )
        return self.reference

    @cached_property
    def tied(self) -> list[str]:
        """The best model, and those that equal it in score or are equivalent to it."""
        return [
            name
            for name in self.eligible
            if self._is_tied(name, self.reference) or self._is_same_model(name, self.reference)
        ]

    def _is_tied(self, name: str, reference: str) -> bool:
        margin = self._compute_monte_carlo_margin(name, reference)
        return self.compute_gap(name, reference) < TIE_TOLERANCE + margin

    def _compute_monte_carlo_margin(self, name: str, rival: str) -> float:
        """Return three standard errors of the gap between two simulated deviances."""
        return 6 * hypot(self.fits[name].loglik_mcse, self.fits[rival].loglik_mcse)

    def _is_same_model(self, name: str, other: str) -> bool:
        """Refits can separate two parameterisations of one model, as when a bound is active.

        A searched model is a procedure, whose refits rightly differ from the fixed formula's.
        """
        if not (self.criterion.is_cross_validated or self._compute_monte_carlo_margin(name, other)):
            return False
        pair = self.fits[name], self.fits[other]
        return not any(isinstance(fit, SelectedBySearch) for fit in pair) and are_equivalent(*pair)

    @property
    def differences(self) -> dict[str, float]:
        """Each total minus that of `reference`, on the criterion's own scale."""
        lowest = self.totals[self.reference]
        return {
            name: total - lowest if total != lowest else 0.0 for name, total in self.totals.items()
        }

    @property
    def is_paired(self) -> bool:
        """Whether every score is known by unit."""
        return all(score.by_unit is not None for score in self.scores.values())

    @property
    def scored_units(self) -> IntArray | None:
        """The indices of the scored units, or None if all were scored."""
        return next(iter(self.scores.values())).units

    @property
    def scored_frequencies(self) -> Frequencies:
        """The number of units that share each pointwise value, or None for one."""
        return next(iter(self.scores.values())).frequencies

    @cached_property
    def scored_count(self) -> int:
        """The number of scored units."""
        units, n_obs = self.scored_units, self.fits[next(iter(self.scores))].n_obs
        return n_obs if units is None else count_cases(len(units), self.scored_frequencies)

    @cached_property
    def block_shortage(self) -> str | None:
        """If there are too few independent blocks to reject any model: completes "because"."""
        return self.error_estimator.check_block_count(self.scored_units)

    @property
    def block_diagnostic(self) -> Diagnostic | None:
        if self.block_shortage is None:
            return None
        return Diagnostic(
            "too_few_blocks", f"No model can be rejected, because {self.block_shortage}."
        )

    @cached_property
    def errors(self) -> dict[str, PairedError]:
        """The paired error of each of `differences`."""
        reference = self.scores[self.reference]
        if not self.is_paired or (reference_values := reference.pointwise) is None:
            raise UnavailableError(
                f"A paired error for {self.criterion.label} is unavailable, because it needs each "
                "row's score, and only totals are known."
            )
        errors = dict.fromkeys(self.totals, UNKNOWN_ERROR)
        for name, score in self.scores.items():
            if isfinite(score.total + reference.total) and (values := score.pointwise) is not None:
                errors[name] = self._estimate_error(values - reference_values)
        errors[self.reference] = PairedError(0.0, 1)
        return errors

    def _estimate_error(self, differences: FloatArray) -> PairedError:
        """Return the error on the criterion's own scale. `differences` are centred in place."""
        error = self.error_estimator.estimate_error(
            differences, self.scored_units, self.scored_frequencies
        )
        if self.criterion.is_mean_error:
            return replace(error, se=error.se / self.scored_count)
        return error

    @cached_property
    def plausible(self) -> list[str]:
        """The models that no rival beats. The best is among them."""
        best = self.best
        if self.criterion.question == "truth":
            return [
                name
                for name in self.eligible
                if (gap := self.compute_gap(name, best)) <= STRONG_EVIDENCE
                or gap <= STRONG_EVIDENCE + self._compute_approximation_margin(name, best)
            ]
        return [name for name in self.eligible if name not in self.rejections]

    @cached_property
    def rejections(self) -> dict[str, Rejection]:
        """Under a predictive criterion, the rival and test that reject each implausible model."""
        tied = set(self.tied)
        candidates = [name for name in self.errors if name in self._ranks and name not in tied]
        if self.block_shortage:
            return {}
        finders = (
            self._test_against_best,
            self._find_paired_rejection,
            self._find_nested_rejection,
        )
        # A surplus component is unstable across folds, which the paired error does not see, so the
        # t test of two cross-validated mixtures is liberal and cannot afford a raised level.
        is_single_step = self.criterion.is_cross_validated and any(
            isinstance(fit, HasComponents) for fit in self.fits.values()
        )
        return run_stepdown(
            candidates, len(self.eligible), finders, SIGNIFICANCE_LEVEL, is_single_step
        )

    @cached_property
    def _sorted_names(self) -> list[str]:
        """The eligible models, best first. Only an earlier model can reject a later one."""
        return sorted(self.eligible, key=lambda name: (name != self.best, self.totals[name], name))

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {name: rank for rank, name in enumerate(self._sorted_names)}

    def _test_against_best(self, name: str, level: float) -> Rejection | None:
        difference = self.totals[name] - self.totals[self.best]
        p = self._compute_paired_p(name, self.best, difference, self.errors[name], MIN_TESTABLE_GAP)
        return Rejection(self.best, "paired t", p) if p <= level else None

    def _find_paired_rejection(self, name: str, level: float) -> Rejection | None:
        if name not in self._paired_tests:
            tests = self._iterate_paired_tests(name)
            self._paired_tests[name] = min(tests, key=lambda test: test.p, default=None)
        test = self._paired_tests[name]
        return test if test and test.p <= level else None

    def _iterate_paired_tests(self, name: str) -> Iterator[Rejection]:
        for rival in self._sorted_names[: min(self._ranks[name], MAX_TESTED_RIVALS)]:
            if self.compute_gap(name, rival) < MIN_TESTABLE_GAP or self._is_same_model(name, rival):
                continue
            values, rival_values = self.scores[name].pointwise, self.scores[rival].pointwise
            assert values is not None and rival_values is not None
            differences = values - rival_values
            pooled = self.error_estimator.pool_within_clusters(
                differences, self.scored_units, self.scored_frequencies
            )
            winsorised = winsorise_losses(pooled, self.scored_frequencies)
            p = self._test_differences(name, rival, differences, MIN_TESTABLE_GAP)
            yield Rejection(rival, "paired t", p)
            if winsorised is not None:
                p = self._test_differences(name, rival, winsorised, MIN_WINSORISED_GAP)
                yield Rejection(rival, "winsorised paired t", p)

    def _test_differences(
        self, name: str, rival: str, differences: FloatArray, min_gap: float
    ) -> float:
        difference = sum_cases(differences, self.scored_frequencies)
        difference /= self.scored_count if self.criterion.is_mean_error else 1
        return self._compute_paired_p(
            name, rival, difference, self._estimate_error(differences), min_gap
        )

    def _compute_paired_p(
        self, name: str, rival: str, difference: float, error: PairedError, min_gap: float
    ) -> float:
        """Return 1 if the gap is under `min_gap` times the design effect.

        The test is two-sided, because the data chose which model leads: one-sided tests would
        separate two equally good models twice as often.
        """
        from scipy.special import stdtr

        if self.compute_gap(name, rival) < min_gap * error.design_effect:
            return 1.0
        difference -= self._compute_penalty_shortfall(name, rival)
        difference -= self._compute_approximation_margin(name, rival)
        if not difference > 0:
            return 1.0
        gap = self._convert_to_gap(self.totals[rival] + difference, rival)
        if gap < min_gap * error.design_effect:
            return 1.0
        se = max(error.se, self._compute_min_se(name, rival, gap))
        return float(2 * stdtr(error.df, -difference / se)) if se else 0.0

    def _compute_approximation_margin(self, name: str, rival: str) -> float:
        if self.criterion.is_mean_error:
            return 0.0
        margin = compute_approximation_margin(self.fits[name], self.fits[rival])
        return margin + self._compute_monte_carlo_margin(name, rival)

    def _compute_penalty_shortfall(self, name: str, rival: str) -> float:
        """Return how much of the lead of `rival` is optimism that a fixed penalty does not cover.

        Near saturation a model fits every row well, so the paired error does not reveal this bias.
        Under dependence, a parameter's optimism is multiplied by its design effect.
        """
        criterion, fits = self.criterion, (self.fits[name], self.fits[rival])
        if not isinstance(criterion, InformationCriterion) or fits[0].n_params >= fits[1].n_params:
            return 0.0
        own, rivals = (
            2 * fit.n_params * compute_optimism_factor(fit)
            - criterion.compute_penalty(fit.n_params, fit.n_obs)
            for fit in fits
        )
        shortfall = inf if rivals == inf else max(rivals - max(own, 0.0), 0.0)
        if not self.error_estimator.is_independent and (test := self.get_nested_test(name, rival)):
            shortfall += 2 * (test.effective_df - test.df)
        return shortfall

    @property
    def has_error_floor(self) -> bool:
        """Whether the criterion is a log score whose optimism is measured and not fixed."""
        return not (
            isinstance(self.criterion, InformationCriterion) or self.criterion.is_mean_error
        )

    def _compute_min_se(self, name: str, rival: str, gap: float) -> float:
        """Return the standard error that the extra optimism of `name` implies for its `gap`.

        A larger model whose extra estimates are near zero loses a little on every row, so its
        paired error is smallest just when it is unlucky. Each effective parameter adds 4 to the
        variance.
        """
        if not self.has_error_floor or self.scored_count < self.fits[name].n_obs:
            return 0.0
        optimism = gap + 2 * (self.fits[name].loglik - self.fits[rival].loglik)
        return sqrt(2 * optimism) if 0 < optimism < inf else 0.0

    @property
    def can_test_nested_pairs(self) -> bool:
        """Whether the criterion allows the test of nested pairs, and two models could have one."""
        if self.nested_rivals is None or not self.eligible:
            return False
        sizes = self._fit_table[1]
        return len(set(sizes[sizes >= 0])) > 1

    def get_nested_test(self, name: str, rival: str) -> LikelihoodRatioTest | None:
        """Return the test of `name` within `rival`, or None if this criterion cannot use it."""
        test = None if self.nested_rivals is None else self.nested_rivals.get_test(name, rival)
        if test and self.criterion.is_mean_error and not test.restriction.is_squared_error:
            return None
        return test

    @cached_property
    def _fit_table(self) -> FloatArray:
        assert self.nested_rivals is not None
        return self.nested_rivals.tabulate_fits(self._sorted_names)

    def _find_nested_rejection(self, name: str, level: float) -> Rejection | None:
        if self.nested_rivals is None:
            return None
        for rank, min_p in screen_rivals(self._fit_table, self._ranks[name], MAX_TESTED_RIVALS):
            rival = self._sorted_names[rank]
            test = self.get_nested_test(name, rival) if min_p <= level else None
            if test and test.p_prediction <= level:
                return Rejection(rival, "nested-model", test.p_prediction)
        return None


def group_exclusions_by_reason(rankings: Iterable[CriterionRanking]) -> dict[str, list[str]]:
    """Map each `exclusion_reason` in `rankings` to the labels of the excluded criteria."""
    labels_by_reason: dict[str, list[str]] = {}
    for ranking in rankings:
        if reason := ranking.exclusion_reason:
            labels_by_reason.setdefault(reason, []).append(ranking.criterion.label)
    return labels_by_reason
