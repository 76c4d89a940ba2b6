"""The check of the recommended model's outcome distribution, by its quantile residuals.

A misfit is reported only if it is both significant and material, so a large sample does not flag
a trivial one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite

import numpy as np
import pandas as pd
from scipy import special

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic, has_code
from whichmodel.base.text_formatting import format_list
from whichmodel.comparison.checks import residual_tests as tests
from whichmodel.comparison.paired_errors import PairedErrorEstimator
from whichmodel.comparison.recommendation import list_featured_models
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.common import Differentiable
from whichmodel.core.capabilities.residuals import HasQuantileResiduals, OutcomeProbabilities
from whichmodel.core.frequencies import (
    Frequencies,
    average_cases,
    count_cases,
    sample_without_replacement,
    weight_rows,
)
from whichmodel.core.showing.findings import Finding
from whichmodel.report.document import Chart, MethodSentence

MAX_ROWS = 5000
"""More rows are sampled. This many detect every misfit that is well beyond the limits below."""
SIGNIFICANCE_LEVEL = 0.005
_MAX_VARIANCE_RATIO = 1.25
_MAX_SKEWNESS = 0.5
_KURTOSIS_LIMITS = (-0.8, 1.0)
_MAX_ZERO_SHARE_ERROR, _MAX_RELATIVE_ZERO_ERROR = 0.02, 0.1
_MAX_TESTED_CASES = 1e6
"""Every material misfit is significant by then, and the tests' formulas keep their precision."""
_MAX_SCORE_COLUMNS, _MIN_UNEXPLAINED_SHARE = 50, 0.1
_MAX_CHART_POINTS, _TAIL_POINTS = 100, 25
_TITLE = "Quantile residuals"
_METHOD = MethodSentence(
    "The recommended model's randomised quantile residuals (Dunn and Smyth 1996) were checked for "
    "dispersion, zeros, skewness and kurtosis.",
    ("dunn1996",),
)


@dataclass(frozen=True)
class _Misfit:
    summary: str
    evidence: str
    remedy: str


def check_quantile_residuals(
    state: ComparisonState, findings: Sequence[Finding] = ()
) -> Finding | None:
    """Check the recommended model, or else the best. One in `findings` overrides the criteria's."""
    if not any(isinstance(fit, HasQuantileResiduals) for fit in state.fits.values()):
        return None
    name = next(iter(list_featured_models(state, findings)), None)
    if name is None or not isinstance(fit := state.fits[name], HasQuantileResiduals):
        return None
    rng = np.random.default_rng(state.config.seed)
    has_row_units = fit.residual_count == state.aligned.units.row_count
    frequencies = fit.frequencies if has_row_units else None
    case_count = count_cases(fit.residual_count, frequencies)
    rows: IntArray = np.arange(fit.residual_count)
    if len(rows) > MAX_ROWS:
        rows, frequencies = _sample_cases(len(rows), frequencies, rng)
    probabilities = fit.compute_outcome_probabilities(rows, rng)
    if probabilities is None or np.isnan(probabilities.lower + probabilities.upper).any():
        return None
    is_independent = not has_row_units or state.dependence.is_covered_by(fit.modelled_dependence)
    error_estimator = None if is_independent else state.error_estimator
    has_scores = has_row_units and fit.n_params <= _MAX_SCORE_COLUMNS
    differentiable = fit if has_scores and isinstance(fit, Differentiable) else None
    sample = _ResidualSample(
        probabilities, rows, frequencies, case_count, error_estimator, differentiable
    )
    misfits = list(sample.iterate_misfits(fit.n_params, fit.heavy_tail_remedy))
    chart = sample.build_chart(name, rng)
    sentences, diagnostics = [], []
    if misfits:
        subject = f"Even '{name}'" if len(state.fits) > 1 else f"'{name}'"
        summary = format_list(misfit.summary for misfit in misfits)
        sentences.append(f"{subject} fits poorly: the data have {summary} for its distribution.")
        if has_code(fit.diagnostics, "assumed_gaussian"):
            sentences.append("That is the Gaussian, because no family was given: see the note.")
        evidence = format_list(misfit.evidence for misfit in misfits)
        message = f"The quantile residuals show {evidence}. Try {misfits[0].remedy}."
        diagnostics.append(Diagnostic("poor_fit", message, name))
    elif sample.is_testable and len({item.family_label for item in state.fits.values()}) > 1:
        sentences.append(f"The quantile residuals of '{name}' show no clear misfit.")
    return Finding(_TITLE, sentences, charts=[chart], methods=[_METHOD], diagnostics=diagnostics)


def _sample_cases(
    row_count: int, frequencies: Frequencies, rng: np.random.Generator
) -> tuple[IntArray, Frequencies]:
    """Return the rows of `MAX_ROWS` random cases, with the number of cases from each."""
    if frequencies is None:
        return np.sort(rng.choice(row_count, MAX_ROWS, replace=False, shuffle=False)), None
    counts = sample_without_replacement(frequencies, MAX_ROWS, rng)
    return np.flatnonzero(counts), counts[counts > 0]


@dataclass(frozen=True, eq=False)
class _ResidualSample:
    """The checked `rows`, out of `case_count` cases. `error_estimator` is None if independent."""

    probabilities: OutcomeProbabilities
    rows: IntArray
    frequencies: Frequencies
    case_count: int
    error_estimator: PairedErrorEstimator | None
    differentiable: Differentiable | None

    @cached_property
    def size(self) -> int:
        return count_cases(len(self.rows), self.frequencies)

    @cached_property
    def powers(self) -> FloatArray:
        return tests.compute_expected_powers(self.probabilities)

    @cached_property
    def moments(self) -> tests.ResidualMoments:
        return tests.ResidualMoments.from_raw_moments(np.average(self.powers, 1, self.frequencies))

    @cached_property
    def zero_shares(self) -> tuple[float, float] | None:
        """The observed and the expected share of zeros."""
        expected, is_zero = self.probabilities.zero_probabilities, self.probabilities.is_zero
        if expected is None or is_zero is None:
            return None
        observed = average_cases(is_zero.astype(float), self.frequencies)
        return observed, average_cases(expected, self.frequencies)

    @property
    def is_testable(self) -> bool:
        return self._compute_effective_size(self.powers[1]) >= tests.MIN_CASES

    def _compute_effective_size(self, contributions: FloatArray) -> float:
        """Return the number of independent cases that would estimate the mean as precisely."""
        size = float(self.size)
        if self.error_estimator is not None:
            error = self.error_estimator.estimate_error(
                contributions.copy(), self.rows, self.frequencies
            )
            size = size / error.design_effect if isfinite(error.se) else 0.0
        return min(size, _MAX_TESTED_CASES)

    def _is_significant(self, compute_p: tests.Test, value: float, terms: FloatArray) -> bool:
        n = self._compute_effective_size(terms)
        return n >= tests.MIN_CASES and compute_p(value, n) < SIGNIFICANCE_LEVEL

    def iterate_misfits(self, n_params: float, heavy_tail_remedy: str) -> Iterator[_Misfit]:
        """Yield the misfits, beginning with the one whose remedy should be tried first."""
        yield from self._iterate_dispersion_misfits(n_params)
        yield from self._iterate_zero_misfits()
        first, second, third, fourth = self.powers
        skewness, kurtosis = self.moments.skewness, self.moments.excess_kurtosis
        is_discrete = self.zero_shares is not None
        other_family = "another family, or look for a missing predictor"
        if abs(skewness) > _MAX_SKEWNESS and self._is_significant(
            tests.compute_skewness_p, skewness, third - 3 * first
        ):
            side = "right" if skewness > 0 else "left"
            remedy = other_family if is_discrete else "another family, or transform the outcome"
            yield _Misfit(f"too long a {side} tail", f"a skewness of {skewness:.2f}", remedy)
        elif not _KURTOSIS_LIMITS[0] <= kurtosis <= _KURTOSIS_LIMITS[1] and self._is_significant(
            tests.compute_kurtosis_p, kurtosis, fourth - 6 * second
        ):
            summary = f"too {'many' if kurtosis > 0 else 'few'} extreme values"
            is_heavy = kurtosis > 0 and not is_discrete
            remedy = heavy_tail_remedy if is_heavy else other_family
            yield _Misfit(summary, f"an excess kurtosis of {kurtosis:.2f}", remedy)

    def _iterate_dispersion_misfits(self, n_params: float) -> Iterator[_Misfit]:
        variance = self.moments.variance
        evidence = f"{variance:.2f} times the expected variance"
        # Fitting shrinks the residuals, unless the model estimates their variance too.
        inflated = variance * self.case_count / max(self.case_count - n_params, 1e-9)
        if variance > _MAX_VARIANCE_RATIO:
            if self._is_significant(tests.compute_variance_p, variance, self.powers[1]):
                remedy = "a family with a dispersion, such as negbin or betabinomial"
                yield _Misfit("too much spread", evidence, remedy)
        elif inflated < 1 / _MAX_VARIANCE_RATIO and self._is_significant(
            tests.compute_variance_p, inflated, self.powers[1]
        ):
            yield _Misfit("too little spread", evidence, "another family")

    def _iterate_zero_misfits(self) -> Iterator[_Misfit]:
        if self.zero_shares is None:
            return
        (observed, expected), probabilities = self.zero_shares, self.probabilities
        assert probabilities.is_zero is not None and probabilities.zero_probabilities is not None
        limit = max(_MAX_ZERO_SHARE_ERROR, _MAX_RELATIVE_ZERO_ERROR * min(expected, 1 - expected))
        if abs(observed - expected) <= limit:
            return
        errors = probabilities.is_zero - probabilities.zero_probabilities
        precision_gain = 1 / self._compute_unexplained_share(errors)
        if self._is_significant(
            lambda share, n: tests.compute_zero_p(share, expected, n * precision_gain),
            observed,
            errors,
        ):
            is_excess = observed > expected
            yield _Misfit(
                f"too {'many' if is_excess else 'few'} zeros",
                f"{observed:.1%} zeros where {expected:.1%} are expected",
                "zero_inflation or hurdle" if is_excess else "hurdle",
            )

    def _compute_unexplained_share(self, errors: FloatArray) -> float:
        """Return the share of the variance of the sum of `errors` that estimation leaves.

        A fitted dispersion absorbs most of the chance variation in the number of zeros. As in a
        conditional moment test, the part that the scores explain is removed.
        """
        if self.differentiable is None:
            return 1.0
        root_counts = np.sqrt(weight_rows(np.ones(len(errors)), self.frequencies))
        scores = self.differentiable.row_scores()[self.rows] * root_counts[:, None]
        errors, residual_df = errors * root_counts, self.size - scores.shape[1]
        if residual_df < tests.MIN_CASES or not np.isfinite(scores).all():
            return 1.0
        unexplained = errors - scores @ np.linalg.lstsq(scores, errors)[0]
        share = (unexplained @ unexplained) / (errors @ errors) * self.size / residual_df
        return float(np.clip(share, _MIN_UNEXPLAINED_SHARE, 1))

    def build_chart(self, name: str, rng: np.random.Generator) -> Chart:
        """Draw one residual within each case's interval, and keep the tails in full."""
        indices: IntArray = np.arange(len(self.rows))
        if (counts := self.frequencies) is not None:
            if self.size > MAX_ROWS:
                indices, counts = _sample_cases(len(indices), counts, rng)
            indices = np.repeat(indices, 1 if counts is None else counts)
        lower, upper = self.probabilities.lower[indices], self.probabilities.upper[indices]
        uniform = np.sort(lower + rng.random(n := len(indices)) * (upper - lower))
        ranks = np.arange(1, n + 1)
        is_extreme = np.minimum(ranks, n + 1 - ranks) <= _TAIL_POINTS
        ranks = ranks[is_extreme | (ranks % -(-n // _MAX_CHART_POINTS) == 0)]
        quantiles = special.ndtri((ranks - 0.375) / (n + 0.25))
        low, high = special.betaincinv(ranks, n + 1 - ranks, [[0.025], [0.975]])
        table = pd.DataFrame(
            tests.convert_to_residuals(np.array([uniform[ranks - 1], low, high]).T),
            pd.Index(quantiles, name="Normal quantile"),
            pd.Index(["residual", "low", "high"], name="Quantile residual"),
        )
        return Chart("residuals", f"{_TITLE}: {name}", table, self._format_caption())

    def _format_caption(self) -> str:
        moments = self.moments
        caption = (
            "Under the model the points follow the line, with variance 1 and no skewness or excess "
            f"kurtosis. Here those are {moments.variance:.2f}, {moments.skewness:.2f} and "
            f"{moments.excess_kurtosis:.2f}."
        )
        if shares := self.zero_shares:
            caption += f" {shares[0]:.1%} of outcomes are zero, and {shares[1]:.1%} are expected."
        if self.size < self.case_count:
            caption += f" The check used a random sample of {self.size:,} cases."
        return f"{caption} Residuals are clipped at ±{tests.MAX_RESIDUAL:g}."
