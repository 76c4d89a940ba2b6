"""Select and run the tests that are valid for the relation between two models."""

from collections.abc import Mapping
from dataclasses import replace
from math import isfinite

from whichmodel.base.diagnostics import has_code
from whichmodel.base.errors import UnavailableError
from whichmodel.comparison.likelihood_ratio import LikelihoodRatioTest
from whichmodel.comparison.nested_errors import select_nested_estimator
from whichmodel.comparison.paired_errors import PairedErrorEstimator
from whichmodel.comparison.pairs.bootstrap import compute_bootstrap_p
from whichmodel.comparison.pairs.statistics import PairStatistics
from whichmodel.comparison.ranking import SIGNIFICANCE_LEVEL
from whichmodel.comparison.relation import (
    LOGLIK_TOLERANCE,
    classify_relation,
    compute_loglik_tolerance,
    is_larger_model,
)
from whichmodel.comparison.row_differences import MAX_PARAMS, RowDifferences
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.exclusion import HasExclusionReason
from whichmodel.core.capabilities.nesting import Restricts
from whichmodel.core.capabilities.random_effects import get_grouping_factors
from whichmodel.core.model import Fit, RowFit
from whichmodel.criteria.registry import CRITERIA

_NO_DERIVATIVES = f"that needs both models' derivatives, and {MAX_PARAMS:,} parameters at most"
_PENALISED_NOTES = (
    "There is no test, because a smooth's likelihood is penalised. Rely on cross-validation.",
    "There is no chi-square test, because a smooth's likelihood is penalised. The valid test is a "
    "parametric bootstrap: pair(a, b, replicates=999).",
)


def compare_pair(
    a: str,
    b: str,
    fits: Mapping[str, Fit],
    error_estimator: PairedErrorEstimator,
    main_test_only: bool = False,
) -> PairStatistics:
    """Test `a` against `b`. `main_test_only` skips a nested pair's other tests, which are slow."""
    for name in (a, b):
        if not isfinite(fits[name].loglik):
            raise UnavailableError(
                f"A head-to-head test is unavailable, because {name!r} has no maximised likelihood."
            )
    smaller, larger = (b, a) if is_larger_model(fits[a], fits[b]) else (a, b)
    small, large = fits[smaller], fits[larger]
    gains = {
        name: item.compute_required_gain(small, large, error_estimator.dependence)
        for name, item in CRITERIA.items()
    }
    pair = PairStatistics(
        a,
        b,
        classify_relation(small, large),
        larger,
        large.n_params - small.n_params,
        large.loglik - small.loglik,
        {name: gain for name, gain in gains.items() if isfinite(gain)},
    )
    if note := _check_testability(pair, fits, error_estimator):
        return replace(pair, note=note)
    if small.is_penalised or large.is_penalised:
        return replace(pair, note=_PENALISED_NOTES[pair.relation == "nested"])
    first, second, rows = fits[a], fits[b], None
    if isinstance(first, RowFit) and isinstance(second, RowFit):
        if pair.relation == "nested":
            error_estimator = select_nested_estimator(large, error_estimator)
        rows = RowDifferences(first, second, error_estimator)
        pair = replace(pair, omega2=rows.sum_of_squares / (rows.n - 1))
    if pair.relation == "nested":
        pair = _add_nested_tests(pair, small, large, rows, main_test_only)
    else:
        pair = _add_non_nested_tests(pair, rows)
    return pair if pair.note else _add_boundary_note(pair, fits)


def add_bootstrap_test(
    pair: PairStatistics, state: ComparisonState, replicates: int
) -> PairStatistics:
    """Compare the likelihood ratio with its values on data simulated from the smaller model."""
    if pair.relation != "nested" or not (pair.extra_params or state.fits[pair.larger].is_penalised):
        raise UnavailableError(
            "The bootstrap tests a model against one with more parameters that contains it, and "
            f"{pair.a!r} and {pair.b!r} are no such pair."
        )
    small, large = state.fits[pair.smaller], state.fits[pair.larger]
    if not state.dependence.is_covered_by(large.modelled_dependence):
        raise UnavailableError("The bootstrap simulates independent rows, and these are not.")
    if note := _check_testability(pair, state.fits, state.error_estimator):
        raise UnavailableError(note)
    p = compute_bootstrap_p(small, large, replicates, state.config.seed, state.config.n_jobs)
    return replace(pair, p_bootstrap=p, note="")


def _check_testability(
    pair: PairStatistics, fits: Mapping[str, Fit], error_estimator: PairedErrorEstimator
) -> str | None:
    """Return a note on why no test is valid, or None."""
    if pair.relation == "equivalent":
        return "They are one model written in two ways, so no data can favour either."
    for name in (pair.a, pair.b):
        fit = fits[name]
        if not fit.converged:
            return f"There is no test, because '{name}' did not converge."
        if isinstance(fit, HasExclusionReason) and (
            reason := fit.get_exclusion_reason(refits=False)
        ):
            return f"There is no test, because {reason}."
    if reason := error_estimator.check_block_count(None):
        return f"There is no test, because {reason}."
    return None


def _add_boundary_note(pair: PairStatistics, fits: Mapping[str, Fit]) -> PairStatistics:
    for name in (pair.a, pair.b):
        if has_code(fits[name].diagnostics, "heywood", "separation"):
            note = (
                f"'{name}' has an estimate at the edge of its range, so the tests are approximate."
            )
            return replace(pair, note=note)
    return pair


def _add_nested_tests(
    pair: PairStatistics, small: Fit, large: Fit, rows: RowDifferences | None, main_test_only: bool
) -> PairStatistics:
    from whichmodel.comparison.pairs.vuong import compute_distinguishability_p

    if not pair.extra_params:
        reason = "they are of equal size, and only bounds or a local maximum set them apart"
        return replace(pair, note=f"There is no test, because {reason}.")
    if pair.gain < -compute_loglik_tolerance(small, large):
        reason = f"'{pair.larger}' fits worse than a model it contains, and so missed its maximum"
        return replace(pair, note=f"There is no test, because {reason}.")
    restriction = large.get_restriction(small) if isinstance(large, Restricts) else None
    if restriction is None:
        note = (
            f"There is no chi-square test: if '{pair.smaller}' is right, '{pair.larger}' can "
            "have a surplus factor, class, state, zero model or lag, whose parameters no data "
            "identify. The valid test is a parametric bootstrap: pair(a, b, replicates=999)."
        )
        return replace(pair, note=note)
    test = LikelihoodRatioTest(small, large, restriction, rows)
    p_lrt, method = test.select_p_value(SIGNIFICANCE_LEVEL)
    pair = replace(pair, p_lrt=p_lrt, lrt_method=method)
    if rows is None or rows.is_independent or (rows.is_modelled and get_grouping_factors(large)):
        pair = replace(pair, p_chisq=test.p_chisq, p_f=test.p_f)
    if rows is None:
        return replace(pair, note="Without rows, the test must assume that the data are normal.")
    if main_test_only:
        return pair
    if not rows.has_scores:
        return replace(pair, note=f"There is no scaled test, because {_NO_DERIVATIVES}.")
    scale, p_scaled = test.compute_scaled_test(rows) or (None, None)
    p_distinguishable = compute_distinguishability_p(rows)
    return replace(pair, scale=scale, p_scaled=p_scaled, p_distinguishable=p_distinguishable)


def _add_non_nested_tests(pair: PairStatistics, rows: RowDifferences | None) -> PairStatistics:
    from scipy.special import ndtri, stdtrit

    from whichmodel.comparison.pairs import vuong

    if rows is None:
        return replace(pair, note="There is no test, because only totals are known.")
    if rows.sum_of_squares < LOGLIK_TOLERANCE**2:
        note = "There is no test, because both fits give every row the same density."
        return replace(pair, p_distinguishable=1.0, note=note)
    if pair.relation == "unknown" and not rows.has_scores:
        return replace(pair, note="There is no test, because one may be nested in the other.")
    if rows.has_scores:
        pair = replace(
            pair,
            p_distinguishable=vuong.compute_distinguishability_p(rows),
            p_closer=vuong.compute_closeness_p(rows),
            closer=pair.a if vuong.compute_corrected_gain(rows) > 0 else pair.b,
        )
    else:
        note = f"z is not corrected, because {_NO_DERIVATIVES}. Rely on cross-validation."
        pair = replace(pair, note=note)
    if pair.relation == "unknown":
        return replace(pair, note="There is no z, because one may be nested in the other.")
    quantile = ndtri(0.975) if rows.is_independent else stdtrit(rows.error_df, 0.975)
    margin = float(2 * quantile * rows.se)
    sign = 1 if pair.a == pair.larger else -1
    aic, bic = (2 * (sign * pair.demanded[name] - rows.total) for name in ("aic", "bic"))
    return replace(
        pair,
        z=rows.total / rows.se,
        ci_aic=(aic - margin, aic + margin),
        ci_bic=(bic - margin, bic + margin),
    )
