"""The test of one level of invariance against the last, and the search for a partial level.

A significance test alone rejects trivial differences in large samples. The change in CFI alone is
noisy in small ones, and shrinks as items are added, so that it misses one biased item among many.
A step therefore fails if it is significant and either CFI or one parameter changes materially.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, takewhile
from math import nan

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import FitError, UnavailableError
from whichmodel.comparison.likelihood_ratio import LikelihoodRatioTest, compute_chi_square_tail
from whichmodel.comparison.ranking import SIGNIFICANCE_LEVEL
from whichmodel.comparison.row_differences import RowDifferences
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.nesting import Restriction
from whichmodel.core.model import Fit, RowFit
from whichmodel.families.factor.confirmatory import CFA
from whichmodel.families.factor.inference.releases import HasGroupConstraints, ReleaseTest
from whichmodel.families.factor.specification.defaults import parse_specification
from whichmodel.families.factor.specification.syntax import parse_syntax
from whichmodel.formulas.lavaan_tokens import quote_name

MAX_CFI_FALL = 0.01
"""The cut-off of Cheung and Rensvold (2002)."""
MAX_DIFFERENCE = 0.2
"""The largest standardised group difference in one parameter that counts as small."""
CONSTRAINTS_BY_LEVEL = {
    "metric": ("loadings", "thresholds"),
    "scalar": ("intercepts",),
    "strict": ("residuals",),
}
"""What each level holds equal, beyond the level before it."""
_MIN_INVARIANT_INDICATORS = 2
"""Fewer cannot show that a factor has the same scale in each group."""
_POST_SELECTION = Diagnostic(
    "post_selection",
    "The released parameters were chosen by a search of these rows, so fit, test and criteria are "
    "optimistic, and the recommended model is a full level.",
)


@dataclass(frozen=True, eq=False)
class Step:
    """The model `name`, at `level`, against the less constrained model `reference_name`."""

    level: str
    name: str
    fit: RowFit
    reference_name: str
    reference: RowFit
    state: ComparisonState

    @property
    def df(self) -> int:
        return int(self.reference.n_params - self.fit.n_params)

    @cached_property
    def _test(self) -> LikelihoodRatioTest:
        rows = RowDifferences(self.reference, self.fit, self.state.error_estimator)
        return LikelihoodRatioTest(self.fit, self.reference, Restriction(), rows)

    @cached_property
    def scaling(self) -> float | None:
        """Satorra and Bentler's (2001) scaling factor; None unless it is known and positive."""
        rows = self._test.rows
        if self.df <= 0 or rows is None or not rows.has_scores:
            return None
        scaled_test = self._test.compute_scaled_test(rows)
        return None if scaled_test is None else scaled_test[0]

    @property
    def statistic(self) -> float:
        return max(2 * (self.reference.loglik - self.fit.loglik), 0.0) / (self.scaling or 1.0)

    @property
    def p(self) -> float:
        """NaN if the step adds no testable constraint.

        Under dependence the scaling factor is noisy, so the robust test must reject as well.
        """
        if self.df <= 0:
            return nan
        p = compute_chi_square_tail(self.statistic, self.df)
        if self.state.error_estimator.is_independent:
            return p
        return max(p, self._test.select_p_value(SIGNIFICANCE_LEVEL)[0])

    @property
    def is_significant(self) -> bool:
        return self.p < SIGNIFICANCE_LEVEL

    def compute_index_change(self, name: str) -> float:
        return self.fit.statistics.get(name, nan) - self.reference.statistics.get(name, nan)

    @cached_property
    def release_tests(self) -> list[ReleaseTest]:
        """The scaled score tests of the step's constraints, in descending order."""
        assert isinstance(self.fit, HasGroupConstraints)
        tests: list[ReleaseTest] = []
        with suppress(UnavailableError):
            tests = self.fit.compute_release_tests(CONSTRAINTS_BY_LEVEL[self.level])
        scaled = (replace(test, statistic=test.statistic / (self.scaling or 1.0)) for test in tests)
        return sorted(scaled, key=lambda test: -test.statistic)

    @property
    def material_tests(self) -> list[ReleaseTest]:
        """The `release_tests` that are not small, and are significant by Bonferroni's rule."""
        level = SIGNIFICANCE_LEVEL / max(len(self.release_tests), 1)
        return [
            test
            for test in self.release_tests
            if test.difference >= MAX_DIFFERENCE and compute_release_p(test) < level
        ]

    @property
    def holds(self) -> bool:
        """Without CFI or score tests nothing shows that a significant difference is small."""
        return not self.is_significant or (
            self.compute_index_change("cfi") >= -MAX_CFI_FALL
            and bool(self.release_tests)
            and not self.material_tests
        )


@dataclass(frozen=True, eq=False)
class PartialSearch:
    """The releases that were tried at one level.

    Attributes:
        step: The test of the last model. It holds if the search succeeded.
        releases: Each released parameter's test, as it was just before its release.
        blocked: A contradicted constraint whose release would leave too few invariant indicators.
    """

    step: Step
    releases: tuple[ReleaseTest, ...]
    blocked: ReleaseTest | None = None


@dataclass(frozen=True, eq=False)
class InvarianceLadder:
    """The four full levels in `state`, their `steps`, and the `searches` after a failure."""

    state: ComparisonState
    group: str
    binary_items: tuple[str, ...]
    """The ordered items with two categories, whose residual variances every step holds equal."""
    steps: tuple[Step, ...]
    searches: tuple[PartialSearch, ...]

    @classmethod
    def from_state(
        cls, state: ComparisonState, group: str, binary_items: Sequence[str]
    ) -> InvarianceLadder:
        steps = tuple(_iterate_steps(state))
        return cls(state, group, tuple(binary_items), steps, tuple(_search_partial_levels(steps)))

    @property
    def reached_steps(self) -> tuple[Step, ...]:
        """The `steps` up to and including the first that fails."""
        return self.steps[: sum(1 for _ in takewhile(lambda step: step.holds, self.steps)) + 1]

    @property
    def partial_steps(self) -> list[Step]:
        return [search.step for search in self.searches if search.step not in self.steps]

    @property
    def all_steps(self) -> list[Step]:
        return [*self.steps, *self.partial_steps]

    @property
    def fits(self) -> Mapping[str, Fit]:
        return {**self.state.fits, **{step.name: step.fit for step in self.partial_steps}}

    @property
    def highest_level(self) -> str | None:
        """The last full level that holds; None if the first step cannot be tested."""
        if not self.steps:
            return None
        # Fixed loadings are equal by construction, but binary items cannot show strict invariance.
        passed = (s.name for s in self.reached_steps if s.holds and (s.df or s.level == "metric"))
        return ["configural", *passed][-1]


def compute_release_p(test: ReleaseTest) -> float:
    return compute_chi_square_tail(test.statistic, test.df)


def _iterate_steps(state: ComparisonState) -> Iterator[Step]:
    """Test each level in `state` against the last, up to the first that did not converge."""
    for (reference_name, reference), (name, fit) in pairwise(state.fits.items()):
        if not (reference.converged and fit.converged):
            return
        assert isinstance(reference, RowFit)
        assert isinstance(fit, RowFit)
        yield Step(name, name, fit, reference_name, reference, state)


def _search_partial_levels(steps: Sequence[Step]) -> Iterator[PartialSearch]:
    """Release constraints from the first of `steps` that fails, and carry them to later levels."""
    releases: tuple[ReleaseTest, ...] = ()
    previous: Step | None = None
    for step in steps:
        if previous is not None:
            if step.df <= 0:
                continue
            if (partial_step := _refit_step(step, releases)) is None:
                return
            step = replace(partial_step, reference_name=previous.name, reference=previous.fit)
        elif step.holds:
            continue
        search = _release_constraints(step, releases)
        yield search
        if not search.step.holds:
            return
        previous, releases = search.step, (*releases, *search.releases)


def _release_constraints(step: Step, earlier: tuple[ReleaseTest, ...]) -> PartialSearch:
    """Release one constraint at a time, since each release changes the tests of the others."""
    releases: tuple[ReleaseTest, ...] = ()
    labelled: set[str] = set()
    while not step.holds:
        significant = (t for t in step.release_tests if compute_release_p(t) < SIGNIFICANCE_LEVEL)
        candidates = (*step.material_tests, *significant)
        if (test := next((t for t in candidates if t.parameter not in labelled), None)) is None:
            break
        if not _keeps_enough_indicators(step, (*earlier, *releases, test)):
            return PartialSearch(step, releases, test)
        if (next_step := _refit_step(step, (*earlier, *releases, test))) is None:
            break
        if next_step.fit.n_params > step.fit.n_params:
            step, releases = next_step, (*releases, test)
        else:  # A label in the syntax still holds the parameter equal.
            labelled.add(test.parameter)
    return PartialSearch(step, releases)


def _keeps_enough_indicators(step: Step, releases: Sequence[ReleaseTest]) -> bool:
    """Require half of all indicators to stay invariant, and two of each factor's.

    Residual variances do not affect a factor's scale, so they are counted apart.
    """
    indicators_by_factor = _list_indicators(_get_model(step))
    indicators = set().union(*indicators_by_factor.values())
    is_strict = step.level == "strict"
    released = {t.indicator for t in releases if (t.constraint == "residuals") == is_strict}
    return 2 * len(released) <= len(indicators) and all(
        is_strict or not names & released or len(names - released) >= _MIN_INVARIANT_INDICATORS
        for names in indicators_by_factor.values()
    )


def _list_indicators(model: CFA) -> Mapping[str, set[str]]:
    specification = parse_specification(model.model)
    loadings = [term for term in specification.terms if term.operator == "=~"]
    return {
        factor: {term.right for term in loadings if term.left == factor}
        for factor in specification.latent
    }


def _get_model(step: Step) -> CFA:
    assert isinstance(step.fit.candidate, CFA)
    return step.fit.candidate


def _format_exemption(model: CFA, test: ReleaseTest) -> str:
    """Return the entry of `group_partial`. A marker whose value is written needs `NA*`."""
    if test.constraint == "thresholds":
        return test.parameter
    (target,), _ = parse_syntax(test.parameter)
    written = (term for term in parse_specification(model.model).terms if term.key == target.key)
    if any(term.operator == "=~" and term.modifiers.values for term in written):
        return f"{quote_name(target.left)} =~ NA*{quote_name(target.right)}"
    return test.parameter


def _refit_step(step: Step, releases: Sequence[ReleaseTest]) -> Step | None:
    """Return `step` with `releases` exempt, or None if that model has no estimate.

    An item whose loading differs has no common origin, so its intercept is released with it.
    """
    model = _get_model(step)
    exemptions = [*model.group_partial, *(_format_exemption(model, test) for test in releases)]
    exemptions += [
        f"{quote_name(test.indicator)} ~ 1"
        for test in releases
        if test.constraint == "loadings" and step.level != "metric"
        if test.indicator in model.variables
    ]
    partial_model = replace(model, group_partial=tuple(dict.fromkeys(exemptions)))
    try:
        fit = partial_model.fit(step.fit.data, step.fit.seed)
    except FitError:
        return None
    fit.diagnostics = (*fit.diagnostics, _POST_SELECTION)
    return replace(step, name=f"partial {step.level}", fit=fit) if fit.converged else None
