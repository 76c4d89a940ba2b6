"""Fit indices, by the conventions of lavaan.

The baseline is independence with free variances (and means, unless the model has none). The
test statistic has no Bartlett correction, and RMSEA uses n, not n - 1. A noncentrality is a
chi-square minus its expectation under a true model, and may be negative.
"""

from collections.abc import Mapping
from math import nan, sqrt

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.families.factor.data.moments import split_moments
from whichmodel.families.factor.data.observations import Observations
from whichmodel.families.factor.data.sample import Sample
from whichmodel.families.factor.data.saturated import estimate_saturated
from whichmodel.families.factor.estimation.estimate import FactorEstimate

_INDEX_NAMES = (
    "chisq",
    "df",
    "pvalue",
    "cfi",
    "tli",
    "rmsea",
    "rmsea_low",
    "rmsea_high",
    "rmsea_pvalue",
    "srmr",
)


def compute_point_indices(estimate: FactorEstimate) -> dict[str, float]:
    """Return the indices that the comparison table shows, without p-values or intervals."""
    observations = estimate.observations
    df = observations.n_moments - estimate.n_params
    chisq = _compute_chisq(observations, observations.n * estimate.solution.value)
    baseline_chisq, baseline_df = compute_baseline_test(observations, estimate.layout.predictors)
    noncentrality, baseline_noncentrality = chisq - df, baseline_chisq - baseline_df
    return {
        "chisq": chisq,
        "df": df,
        "cfi": compute_cfi(noncentrality, baseline_noncentrality),
        "tli": compute_tli(noncentrality, df, baseline_noncentrality, baseline_df),
        "rmsea": compute_rmsea(noncentrality, df, observations.n / len(observations.samples)),
        "srmr": _compute_srmr(estimate),
    }


def add_fit_tests(point_indices: Mapping[str, float], n_per_group: float) -> dict[str, float]:
    """Return `point_indices` with the p-values and RMSEA's interval, in the order of display."""
    tests = compute_fit_tests(point_indices["chisq"], int(point_indices["df"]), n_per_group)
    indices = {**point_indices, **tests}
    return {name: indices[name] for name in _INDEX_NAMES}


def compute_baseline_test(
    observations: Observations, predictors: tuple[str, ...]
) -> tuple[float, int]:
    """Return the chi-square and degrees of freedom of the model where only `predictors` covary."""
    deviance, df, p = 0.0, 0, len(observations.names)
    is_predictor = np.array([name in predictors for name in observations.names])
    is_restricted = np.triu(~np.outer(is_predictor, is_predictor), 1)
    for sample in observations.samples:
        deviance += estimate_baseline(sample, is_predictor, observations.zero_means)[0]
        df += int((is_restricted & (sample.pair_counts[:p, :p] > 0)).sum())
    return _compute_chisq(observations, deviance), df


def estimate_baseline(
    sample: Sample, is_predictor: BoolArray, zero_means: bool
) -> tuple[float, FloatArray]:
    """Return one group's baseline deviance, and the parameters of `build_baseline_layout`."""
    means = sample.pairwise_moments[-1, :-1] * (not zero_means)
    variances = sample.pairwise_moments.diagonal()[:-1] - means**2
    deviances = sample.counts * (np.log(variances) + 1)
    covariances: FloatArray = np.empty(0)
    deviance = float(deviances.sum())
    if len(indices := np.flatnonzero(is_predictor)) > 1:
        joint = estimate_saturated(sample.select_variables(indices), zero_means)
        means[indices], cov = split_moments(joint.moments)
        variances[indices], covariances = cov.diagonal(), cov[np.triu_indices(len(cov), 1)]
        deviance += joint.deviance - float(deviances[indices].sum())
    return deviance, np.concatenate((variances, covariances, [] if zero_means else means))


def compute_cfi(noncentrality: float, baseline_noncentrality: float) -> float:
    denominator = max(noncentrality, baseline_noncentrality)
    return 1 - max(noncentrality, 0) / denominator if denominator > 1e-8 else 1.0


def compute_tli(
    noncentrality: float, df: int, baseline_noncentrality: float, baseline_df: int
) -> float:
    if not (df and baseline_noncentrality):
        return 1.0
    return 1 - noncentrality * baseline_df / (baseline_noncentrality * df)


def compute_rmsea(noncentrality: float, df: int, n_per_group: float) -> float:
    return sqrt(max(noncentrality, 0) / (df * n_per_group)) if df else 0.0


def compute_fit_tests(
    chisq: float, df: int, n_per_group: float, scaling: float = 1.0
) -> dict[str, float]:
    """Return the p-value, RMSEA's 90% interval, and the p-value of RMSEA <= 0.05.

    `chisq` has already been divided by `scaling`. If `df` is 0, the p-values are NaN.
    """
    from scipy.special import chdtrc, chndtr, chndtrinc

    if not df:
        return {"pvalue": nan, "rmsea_low": 0.0, "rmsea_high": 0.0, "rmsea_pvalue": nan}
    p_value = float(chdtrc(df, chisq))
    low, high = (
        compute_rmsea(scaling * float(chndtrinc(chisq, df, level)), df, n_per_group)
        if 1 - p_value > level
        else 0.0
        for level in (0.95, 0.05)
    )
    close_fit_p = 1 - float(chndtr(chisq, df, 0.05**2 * df * n_per_group / scaling))
    return {"pvalue": p_value, "rmsea_low": low, "rmsea_high": high, "rmsea_pvalue": close_fit_p}


def _compute_chisq(observations: Observations, deviance: float) -> float:
    return max(deviance - sum(group.deviance for group in observations.saturated_estimates), 0.0)


def _compute_srmr(estimate: FactorEstimate) -> float:
    """Return the SRMR of Bentler (1995) over covariances alone, averaged over groups by size."""
    observations, total = estimate.observations, 0.0
    for sample, saturated, implied in zip(
        observations.samples, observations.saturated_estimates, estimate.implied, strict=True
    ):
        cov = split_moments(saturated.moments)[1]
        variances = cov.diagonal()
        squares = (cov - split_moments(implied.moments)[1]) ** 2 / variances / variances[:, None]
        is_observed = sample.pair_counts[:-1, :-1] > 0
        sum_of_squares = squares[is_observed].sum() + squares.trace()
        total += sample.n * sqrt(sum_of_squares / (is_observed.sum() + len(cov)))
    return total / observations.n
