"""The Diebold-Mariano and Clark-West tests, and the p-values of the model confidence set.

All of them use the comparison's paired errors, and so allow for its groups, times and horizon.
"""

from dataclasses import dataclass
from itertools import combinations
from math import inf, isfinite, nan

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.comparison.forecasts.losses import HeldOutLosses, is_walk_forward
from whichmodel.comparison.relation import classify_relation, is_larger_model
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.exclusion import HasExclusionReason
from whichmodel.core.frequencies import count_cases, sum_cases
from whichmodel.criteria.cross_validation import MeanSquaredError

_SIMULATED_DRAWS = 10_000
_ROUNDING_ERROR = 1e-7
"""Losses that differ by less than this fraction come from the same forecasts."""


@dataclass(frozen=True)
class LossTest:
    """A difference in held-out loss on the criterion's scale, with its paired error and t test.

    `statistic` and `p` are NaN if there are too few independent blocks for an error.
    """

    difference: float
    se: float
    df: float
    statistic: float
    p: float


def _test_differences(
    state: ComparisonState, losses: HeldOutLosses, differences: FloatArray, is_one_sided: bool
) -> LossTest:
    from scipy.special import stdtr

    score = next(iter(losses.scores.values()))
    total = sum_cases(differences, score.frequencies)
    if not isfinite(total):
        return LossTest(total, inf, 1, nan, nan)
    error = state.error_estimator.estimate_error(differences, score.units, score.frequencies)
    statistic = nan if error.se == inf else total / error.se if error.se else 0.0
    p = stdtr(error.df, -statistic) if is_one_sided else 2 * stdtr(error.df, -abs(statistic))
    count = (
        count_cases(len(differences), score.frequencies) if losses.criterion.is_mean_error else 1
    )
    return LossTest(total / count, error.se / count, error.df, statistic, float(p))


def _subtract_losses(losses: HeldOutLosses, a: str, b: str) -> FloatArray:
    first, second = losses.get_pointwise(a), losses.get_pointwise(b)
    with np.errstate(invalid="ignore"):
        differences = first - second
    is_same = np.abs(differences).sum() < _ROUNDING_ERROR * np.abs(first).sum()
    return np.zeros_like(differences) if is_same else differences


def run_diebold_mariano(state: ComparisonState, losses: HeldOutLosses, a: str, b: str) -> LossTest:
    """Test the loss of `a` minus that of `b` against zero, on both sides."""
    return _test_differences(state, losses, _subtract_losses(losses, a, b), is_one_sided=False)


def run_clark_west(
    state: ComparisonState, losses: HeldOutLosses, smaller: str, larger: str
) -> LossTest | None:
    """Test that the extra terms of `larger` have no predictive value, or return None.

    The test adds back the noise of estimating them. It needs a nested pair, squared errors and
    walk-forward folds: where folds train on each other's rows, its variance is too small.
    """
    held_out, fits = losses.held_out, (state.fits[smaller], state.fits[larger])
    if not isinstance(losses.criterion, MeanSquaredError) or not is_walk_forward(state, held_out):
        return None
    if not all(isfinite(fit.loglik) for fit in fits) or not is_larger_model(*fits[::-1]):
        return None
    if any(isinstance(fit, HasExclusionReason) and fit.get_exclusion_reason(False) for fit in fits):
        return None
    plan, first, second = (
        held_out.fold_plan,
        *(held_out.forecasts[name].point for name in (smaller, larger)),
    )
    if classify_relation(*fits) != "nested" or plan is None or plan.case_blocks is not None:
        return None
    assert first is not None and second is not None
    squares = np.square(first - second).reshape(len(first), -1).sum(axis=1)
    counts = np.maximum(np.bincount(plan.test_rows, minlength=plan.n_rows), 1)
    noise = np.bincount(plan.test_rows, squares, plan.n_rows) / counts
    units = losses.scores[smaller].units
    differences = _subtract_losses(losses, smaller, larger) + (
        noise if units is None else noise[units]
    )
    return _test_differences(state, losses, differences, is_one_sided=True)


def compute_confidence_set_p_values(
    state: ComparisonState, losses: HeldOutLosses
) -> dict[str, float]:
    """Return the p-values of Hansen, Lunde and Nason (2011), by their range statistic.

    Its distribution is simulated from the multivariate t that the paired errors imply. The models
    with a p-value above alpha contain the best one with probability 1 - alpha.
    """
    names = sorted(name for name, score in losses.scores.items() if isfinite(score.total))
    p_values, size = dict.fromkeys(losses.scores, 0.0), len(names)
    statistics, errors, df = np.zeros((size, size)), np.zeros((size, size)), inf
    for i, j in combinations(range(size), 2):
        test = run_diebold_mariano(state, losses, names[i], names[j])
        statistics[i, j], statistics[j, i] = test.statistic, -test.statistic
        errors[i, j] = errors[j, i] = test.se
        df = min(df, test.df)
    if size < 2 or np.isnan(statistics).any():
        return p_values | dict.fromkeys(names, 1.0 if size < 2 else nan)
    remaining, order, observed = list(range(size)), [], []
    while remaining:
        worst_statistics = statistics[np.ix_(remaining, remaining)].max(axis=1)
        order.append(remaining.pop(int(worst_statistics.argmax())))
        observed.append(worst_statistics.max())
    centring, rng = np.eye(size) - 1 / size, np.random.default_rng(state.config.seed)
    variances, axes = np.linalg.eigh(-centring @ errors**2 @ centring / 2)
    draws = (axes * np.sqrt(variances.clip(0))) @ rng.standard_normal((size, _SIMULATED_DRAWS))
    draws /= np.sqrt(rng.chisquare(df, _SIMULATED_DRAWS) / df)
    scales, ranges, tails = (
        np.where(errors > 0, errors, inf),
        np.zeros(_SIMULATED_DRAWS),
        np.ones(size),
    )
    for step in range(size - 2, -1, -1):
        model, later = order[step], order[step + 1 :]
        ratios = np.abs(draws[later] - draws[model]) / scales[model, later, None]
        ranges = np.maximum(ranges, ratios.max(axis=0))
        tails[step] = np.mean(ranges >= observed[step])
    running = np.maximum.accumulate(tails).tolist()
    return p_values | {names[model]: p for model, p in zip(order, running, strict=True)}
